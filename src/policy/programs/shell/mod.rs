//! Works out which programs a command line would run, and which files it would write.
//!
//! Nothing is run or expanded. Whatever the text does not show is marked as opaque, so that it is
//! asked about and never allowed by mistake.

mod cmd;
mod cmdlets;
mod documents;
mod line;
mod parser;
mod plain_line;
mod powershell;
mod script;
mod syntax;
mod variables;
mod windows_programs;
mod wrappers;

pub(crate) use line::ShellLine;
pub(crate) use script::{Action, CommandKind, Script};
pub(crate) use wrappers::journal_subcommand;
