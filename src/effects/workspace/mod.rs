//! Finds what a call changed in a folder of ordinary files, its *workspace*, and keeps the old content.
//!
//! 1. A *snapshot* is an `index` of the workspace and a `pack` with a copy of each file.
//! 2. A *scan* brings the snapshot up to date before and after each call. `walk` finds what differs,
//!    and `compare` lists the changes.
//! 3. `tracker` gives those changes to the `calls` that are open. If none is, they are a person's,
//!    and are only taken into the snapshot.
//! 4. When a call ends, its changes and their old content become one blob, its `record`.
//!
//! An undo needs only the record, from which `restore` plans it.
//! So a snapshot can be thrown away whenever no call is open.

mod calls;
mod compare;
mod diff;
mod exclusions;
mod index;
mod pack;
mod reader;
mod record;
mod restore;
mod space;
mod tracker;
mod walk;

pub(crate) use calls::{Background, OpenCall};
pub(crate) use diff::{contents_for, holds_credentials};
pub(crate) use record::{Change, Record, net_changes};
pub(crate) use restore::Restore;
pub(crate) use tracker::{Afterwards, Tracker};

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// `path` and the folders above it, nearest first, without the root.
fn with_ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}
