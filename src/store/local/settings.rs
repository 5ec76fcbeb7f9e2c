//! The options with which a store is opened.

use std::time::Duration;

use super::log::{LOCK_LIMIT, Sizes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Create,
    Existing,
    /// Writes nothing, and opens even a damaged journal.
    ReadOnly,
    /// Opens a journal even if its whole log is missing.
    Repair,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) mode: Mode,
    pub(crate) allow_remote: bool,
    /// How long an append waits for another process.
    pub(crate) lock_limit: Duration,
    pub(crate) sizes: Sizes,
    pub(crate) schedule: Schedule,
}

impl Settings {
    pub(crate) fn new(mode: Mode) -> Self {
        Self {
            mode,
            allow_remote: false,
            lock_limit: LOCK_LIMIT,
            sizes: Sizes { first_segment: 256 << 10, largest_segment: 4 << 20, reserve: 64 << 10 },
            schedule: Schedule { while_open: 8192, on_close: 512, in_background: true },
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// Records between updates while a handle is open. A larger batch costs less for each key.
    pub(crate) while_open: u64,
    /// The most records that a closing handle leaves for the next one to read.
    pub(crate) on_close: u64,
    /// A simulation turns this off, so that its I/O comes in a repeatable order.
    pub(crate) in_background: bool,
}
