//! What is known about programs: their subcommands and flags, which forms only read, and which
//! run another command. The facts are the constants in `table`, so nothing is parsed at start-up.

mod invocation;
mod paths;
mod program;
mod read_only;
#[cfg(feature = "policy")]
pub(super) mod shell;
mod synonyms;
mod table;
mod word;

pub(crate) use invocation::{Flag, Invocation};
pub(super) use paths::{MAX_PATH_BYTES, NamedPath, NamedPaths, Search, Usage};
pub(crate) use read_only::only_reads;
#[cfg(feature = "policy")]
pub(crate) use shell::ShellLine;
pub(super) use synonyms::{Reading, likely_spelling, plain_path, signal_number};
pub(super) use word::{Expansion, Word};
