//! A stretch of the log that damage has destroyed. Part of the lasting format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Records that a repair found to be lost. The journal keeps each gap on record for good.
///
/// It displays as a phrase, such as `between records 17 and 25`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub(crate) after: u64,
    pub(crate) before: u64,
    pub(crate) blind: bool,
}

impl Gap {
    /// The number of the last record before the gap, or 0 if it is at the start.
    pub fn after(&self) -> u64 {
        self.after
    }

    /// The number of the first record after the gap.
    pub fn before(&self) -> u64 {
        self.before
    }

    /// Whether nothing says which operations the lost records were about. An operation that had
    /// no other record is then forgotten, and would run again.
    pub fn is_blind(&self) -> bool {
        self.blind
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.after <= other.after && other.before <= self.before
    }

    /// Whether it may have held a record that came between these two.
    pub(crate) fn lies_between(&self, earlier: u64, later: u64) -> bool {
        earlier < self.before && self.after < later
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "between records {} and {}", self.after, self.before)
    }
}
