//! Views of what operations did to files.

mod diff;
mod events;
mod history;
mod operations;

pub use diff::PathCheck;
pub use events::{FileEvent, FileHistory, OutsideChange, RecentCommand};
