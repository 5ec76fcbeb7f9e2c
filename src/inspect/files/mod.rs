//! What was done to files.

mod contents;
mod history;
mod known;
mod lineage;
mod meanwhile;
mod steps;
mod story;
mod trail;
mod wording;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::contents::Contents;
use self::steps::{Step, Steps};
pub use self::story::{FileEvent, FileHistory, OutsideChange, RecentCommand};
use super::{Inspector, MismatchKind};
use crate::effects::files::{ChangeKind, Expected, Found};
use crate::error::Result;
use crate::model::Entry;

/// Whether a path is still as one operation left it. See [`History::files`](super::History::files).
///
/// Later operations are not taken into account. [`Inspector::file_history`] tells their changes
/// from those made outside the journal.
#[derive(Clone, Debug, Serialize)]
pub struct PathCheck {
    path: PathBuf,
    mismatch: Option<MismatchKind>,
}

impl Inspector {
    /// What an operation's last attempt did or set out to do to files, as a unified diff with
    /// secrets masked. It is empty unless a file effect has started. See
    /// [`file_history`](Self::file_history) for an example.
    ///
    /// # Errors
    ///
    /// As for [`history`](Self::history).
    pub fn diff(&self, id: impl AsRef<str>) -> Result<String> {
        self.diff_of(&self.look_up(id.as_ref())?.1)
    }

    pub(super) fn diff_of(&self, entries: &[Entry]) -> Result<String> {
        let Some(step) = self.unless_pruned(entries, Steps::last(&*self.store, entries))? else {
            return Ok(String::new());
        };
        let Some(witness) = &step.witness else { return Ok(String::new()) };
        let contents = Contents::new(self, &step.intent, witness);
        Ok(witness.changes().changes().iter().map(|change| contents.diff(change)).collect())
    }

    pub(super) fn check_files(&self, entries: &[Entry]) -> Result<Vec<PathCheck>> {
        let step = self.unless_pruned(entries, Steps::last(&*self.store, entries))?;
        let Some(witness) = step.as_ref().and_then(Step::applied) else { return Ok(Vec::new()) };
        let mut expected = BTreeMap::new();
        for change in witness.changes().changes() {
            let absolute = |path| Path::new(&witness.root).join(path);
            // Another file may have taken the place of one that left.
            if let Some(left) = lineage::departure(change) {
                expected.entry(absolute(left)).or_insert_with(Expected::nothing);
            }
            if change.kind() != ChangeKind::Deleted {
                expected.insert(absolute(change.path()), Expected::of_alone(change));
            }
        }
        let check = |(path, expected): (PathBuf, _)| PathCheck {
            mismatch: self.mismatch(&expected, &path),
            path,
        };
        Ok(expected.into_iter().map(check).collect())
    }

    fn mismatch(&self, expected: &Expected, path: &Path) -> Option<MismatchKind> {
        match self.check(expected, path) {
            Ok(Found::AsExpected) => None,
            Ok(Found::Missing) => Some(MismatchKind::Missing),
            Ok(Found::Changed) => Some(MismatchKind::Changed),
            Ok(Found::Present) => Some(MismatchKind::Unexpected),
            Err(_) => Some(MismatchKind::Unreadable),
        }
    }
}

impl PathCheck {
    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How it differs, if it does. A file that has only grown since an append does not.
    pub fn mismatch(&self) -> Option<MismatchKind> {
        self.mismatch
    }
}
