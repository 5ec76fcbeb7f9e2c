//! Works out which programs a command line would run, and which files it would write.
//!
//! Nothing is run or expanded. Whatever the text does not show is marked as opaque, so that it is
//! asked about and never allowed by mistake.

mod parser;
mod programs;
mod script;
mod syntax;

pub(super) use programs::journal_subcommand;
pub(super) use script::{Action, CommandKind, Script, Word};
