//! Views of what operations did to files.

mod diff;
mod events;
mod history;
mod operations;
mod tracked;

pub use diff::PathCheck;
pub use events::{FileEvent, FileHistory, OutsideChange, RecentCommand};
pub(crate) use tracked::TrackedChanges;
