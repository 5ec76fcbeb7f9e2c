//! Works out which programs a command line would run, and which files it would write.
//!
//! Nothing is run or expanded. Whatever the text does not show is marked as opaque, so that it is
//! asked about and never allowed by mistake.

mod documents;
mod line;
mod parser;
mod script;
mod syntax;
mod variables;
mod wrappers;

pub(crate) use line::ShellLine;
pub(crate) use script::{Action, CommandKind, Script};
pub(crate) use wrappers::journal_subcommand;
