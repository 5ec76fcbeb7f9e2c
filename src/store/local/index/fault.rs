//! Why the index cannot answer. The log always can.

use std::fmt::Display;
use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// The index is corrupt or belongs to another journal, and must be rebuilt.
    #[error("{0}")]
    Unsound(String),
    /// The index cannot be read now, but may be later.
    #[error("{0}")]
    Unavailable(String),
}

impl Fault {
    pub(super) fn unsound(why: impl Display) -> Self {
        Self::Unsound(why.to_string())
    }

    pub(super) fn malformed() -> Self {
        Self::unsound("a block is malformed")
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// Declares the index unsound unless `condition` holds.
pub(super) fn ensure(condition: bool, otherwise: &str) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(Fault::unsound(otherwise)) }
}
