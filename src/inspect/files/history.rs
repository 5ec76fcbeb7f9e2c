//! Asking for the story of a file.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::FileHistory;
use super::lineage::Lineage;
use super::steps::Steps;
use super::trail::Trail;
use crate::error::{Error, IoContext as _, Result};
use crate::inspect::{Inspector, Query};

impl Inspector {
    /// What file effects did to `path`, or to anything below it, and what they were kept from
    /// doing. It follows each file that was ever there through its moves, earlier and later, and
    /// marks the changes that were made outside the journal. It reads the whole log.
    ///
    /// `query` chooses among the events by their operations. A [status](Query::status) stands for
    /// the states that it occurs in.
    ///
    /// ```
    /// use action_journal::{FileEffect, Inspector, Journal, Operation, Query};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// for (id, effect) in [("a", FileEffect::create_file("draft", "hi\n")), ("b", FileEffect::move_file("draft", "final"))] {
    ///     assert_eq!(journal.run_files(Operation::files(id, root.path(), effect)?)?.name(), "done");
    /// }
    /// std::fs::write(root.path().join("final"), "hello\n")?;
    ///
    /// let inspector = Inspector::open(journal.path())?;
    /// let history = inspector.file_history_with_diffs(root.path().join("final"), &Query::new())?;
    /// let [created, moved] = history.events() else { panic!() };
    /// assert_eq!(created.diff(), Some(&*inspector.diff("a")?));
    /// assert!(moved.outside_change().unwrap().diff().unwrap().ends_with("-hi\n+hello\n"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `path` is empty. Trouble with the journal is no error: see [`FileHistory::damage`].
    pub fn file_history(&self, path: impl AsRef<Path>, query: &Query) -> Result<FileHistory> {
        self.trace(path.as_ref(), query, false)
    }

    /// Like [`file_history`](Self::file_history), with a masked diff for each change.
    ///
    /// # Errors
    ///
    /// As for [`file_history`](Self::file_history).
    pub fn file_history_with_diffs(
        &self,
        path: impl AsRef<Path>,
        query: &Query,
    ) -> Result<FileHistory> {
        self.trace(path.as_ref(), query, true)
    }

    fn trace(&self, path: &Path, query: &Query, with_diffs: bool) -> Result<FileHistory> {
        let mut trail = Trail::new(self, self.spellings(path)?, with_diffs);
        // The period applies to events, and an outside change may fall within it when the
        // operation before it does not.
        let mut timeless = query.clone();
        let period = std::mem::take(&mut timeless.period);

        let (store, mut steps, mut lineage) = (&*self.store, Steps::default(), Lineage::default());
        let mut survey = self.survey(&timeless, |entry| {
            if let Ok(Some(step)) = steps.add(store, entry) {
                trail.spot(&step, &mut lineage);
            }
        });
        trail.read(|error| survey.note_error(error));

        let pruned_until = trail.pruned_until;
        let mut events = trail.finish();
        events.retain(|event| {
            let outside = event.outside_change.as_ref();
            let end = outside.map_or(event.at, |it| it.noticed_at.unwrap_or_else(Timestamp::now));
            period.overlaps(event.at, end) && survey.entries(survey.key(&event.id)).is_some()
        });
        events.sort_by_key(|event| event.at);
        Ok(FileHistory { events, pruned_until, damage: survey.errors.into_iter().next() })
    }

    /// The journal records paths without links, but it may be a copy from a machine with other
    /// links, and a link can itself be moved or deleted.
    fn spellings(&self, path: &Path) -> Result<Vec<PathBuf>> {
        if path.as_os_str().is_empty() {
            return Err(Error::invalid("the path is empty", "name a file or a folder"));
        }
        let typed = std::path::absolute(path).doing("find", path)?;
        let real = |path| self.disk.real_path(path).ok();
        let link = typed.parent().and_then(real).zip(typed.file_name());
        let others = [real(&typed), link.map(|(folder, name)| folder.join(name))];
        Ok(others.into_iter().flatten().chain([typed.clone()]).collect())
    }
}
