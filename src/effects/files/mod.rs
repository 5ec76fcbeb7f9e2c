//! File effects.
//!
//! Any list of steps comes down to a *plan*: what each path holds now, and what it is to hold.
//! New content is *staged* under temporary names and made durable. The *witness*, recorded with
//! `executing`, then lists the renames that carry out the plan, and the files that they move.
//! Since a rename is atomic, where each file is found after a crash tells how far the work got.
//!
//! An append to an existing file is the one effect that is not a rename.

mod append;
mod body;
mod change;
pub(crate) mod diff;
mod effect;
mod exchange;
mod expected;
mod object;
mod plan;
mod position;
mod preview;
mod renames;
mod root;
mod secret_edits;
mod session_undo;
mod stage;
mod tidy;
mod undo;
mod witness;

use std::io;

pub use change::{ChangeKind, FileChange, FileChanges};
pub use effect::FileEffect;
pub(crate) use effect::{Step, TOOLS};
pub(crate) use expected::{Expected, Found};
pub(crate) use object::Content;
pub(crate) use plan::{Plan, StartingPoint, Work, claims_of};
pub use preview::Preview;
pub(crate) use root::Root;
pub(crate) use secret_edits::secrets_in_steps;
pub use session_undo::SessionUndo;
pub(crate) use stage::{Stages, stage};
pub(crate) use tidy::{Leftovers, tidy};
pub(crate) use undo::obstacles;
pub(crate) use witness::FileWitness;

use crate::error::Error;

/// Why a file effect does not go ahead. Nothing has been changed.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// It would leave the root, or touch what is protected.
    Denied(String),
    /// The files are not as it needs them.
    Failed(String),
    Journal(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Journal(error)
    }
}

trait OrFail<T> {
    fn or_fail(self, action: &str, path: &str) -> Result<T, Refusal>;
}

impl<T> OrFail<T> for io::Result<T> {
    fn or_fail(self, action: &str, path: &str) -> Result<T, Refusal> {
        self.map_err(|error| Refusal::Failed(format!("cannot {action} {path:?}: {error}")))
    }
}

fn fail<T>(path: &str, what: impl std::fmt::Display) -> Result<T, Refusal> {
    let path = if path.is_empty() { "." } else { path };
    Err(Refusal::Failed(format!("{path:?} {what}")))
}
