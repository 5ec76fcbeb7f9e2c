//! The error of planning or staging a file effect.

use std::io;

use crate::error::Error;

pub(super) const CHANGED_MEANWHILE: &str =
    "was changed by someone else meanwhile, and was left alone";

/// Why a file effect does not go ahead. Nothing has been changed.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// The effect would leave the root, or touch a protected path.
    Denied(String),
    /// The files are not in the state that the effect needs.
    Failed(String),
    Journal(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Journal(error)
    }
}

pub(super) trait OrFail<T> {
    fn or_fail(self, action: &str, path: &str) -> Result<T, Refusal>;
}

impl<T> OrFail<T> for io::Result<T> {
    fn or_fail(self, action: &str, path: &str) -> Result<T, Refusal> {
        self.map_err(|error| Refusal::Failed(format!("cannot {action} {path:?}: {error}")))
    }
}

pub(super) fn fail<T>(path: &str, what: impl std::fmt::Display) -> Result<T, Refusal> {
    let path = if path.is_empty() { "." } else { path };
    Err(Refusal::Failed(format!("{path:?} {what}")))
}
