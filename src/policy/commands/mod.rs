//! The table of known commands: what their endings prove, how to look for their effects, and which
//! of them others would see repeated. `shipped.toml` has the entries, and `journal.toml` adds more.

mod entry;
mod known;
mod table;

pub(in crate::policy) use entry::{Entry, Key, Section};
pub(crate) use entry::{Expression, Method};
pub(crate) use known::KnownCommand;
pub(crate) use table::{CommandTable, Conduct, sole_command};
