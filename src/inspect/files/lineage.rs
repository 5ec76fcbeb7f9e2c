//! Tells one file from another as they move. Reading the log again gives each the same number.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::effects::files::{ChangeKind, FileChange};

/// One file, under all the names that it has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Line(u64);

#[derive(Default)]
pub(super) struct Lineage {
    at: HashMap<PathBuf, Line>,
    count: u64,
}

impl Lineage {
    /// Takes in the changes of one operation, and returns the file that each was made to.
    pub(super) fn apply(&mut self, root: &str, changes: &[FileChange]) -> Vec<Line> {
        let absolute = |path| Path::new(root).join(path);
        // Departures first, because files may have traded places.
        let mut leave = |change| self.at.remove(&absolute(departure(change)?));
        let departed: Vec<_> = changes.iter().map(&mut leave).collect();

        let arrive = |(change, departed): (&FileChange, Option<Line>)| {
            let path = Path::new(root).join(change.path());
            let known = match change.kind() {
                ChangeKind::Created => None,
                ChangeKind::Replaced | ChangeKind::Appended => self.of(&path),
                ChangeKind::Moved | ChangeKind::Deleted => departed,
            };
            self.count += 1;
            let line = known.unwrap_or(Line(self.count));
            if change.kind() != ChangeKind::Deleted {
                self.at.insert(path, line);
            }
            line
        };
        changes.iter().zip(departed).map(arrive).collect()
    }

    pub(super) fn of(&self, path: &Path) -> Option<Line> {
        self.at.get(path).copied()
    }
}

/// The path that a change leaves empty.
pub(super) fn departure(change: &FileChange) -> Option<&str> {
    change.moved_from().or((change.kind() == ChangeKind::Deleted).then_some(change.path()))
}
