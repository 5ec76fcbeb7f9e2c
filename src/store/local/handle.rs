//! One open handle to a local journal: opening it, keeping up with the log, and closing it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use uuid::Uuid;

use super::folder::JournalFolder;
use super::index::{Checkpoint, EntrySummary, Index, Indexer, Places, Update};
use super::log::{AppendLock, Body, GroupCommit, LOCK_LIMIT, Mark, Reader, Scan, Segments, Writer};
use super::queue::Queue;
use super::scheduler::Scheduler;
use super::settings::{Mode, Settings};
use super::view::{View, count_states};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Claim, Entry, OperationId};
use crate::store::locks::{LockFile, Locks, Role};
use crate::store::position::{Place, Seq};
use crate::store::{Appended, Cursor, Detail, StateCounts};
use crate::sys::{Access, Disk, ForkGuard};
use crate::wait::{WaitLimit, lock};

#[derive(Debug)]
pub(crate) struct LocalStore {
    pub(super) folder: Arc<JournalFolder>,
    pub(super) journal: Uuid,
    pub(super) segments: Arc<Segments>,
    pub(super) mark: Arc<Mark>,
    pub(super) locks: Arc<Locks>,
    /// `None` if read-only.
    pub(super) commit: Option<Arc<GroupCommit>>,
    pub(super) queue: Queue<Arc<Append>, Attempted>,
    /// Whether the operation that was last asked for was new.
    pub(super) expects_new: AtomicBool,
    pub(super) sync_stats: Mutex<SyncStats>,
    /// `None` until first needed, so that a read-only handle opens even if the log is damaged.
    state: Mutex<Option<State>>,
    /// The first damage that this handle met. Every later call fails with it.
    damage: OnceLock<Error>,
    /// Whether this journal is a backup whose loss nobody had accepted when last checked.
    pub(super) is_backup: AtomicBool,
    /// The path that the caller gave, if it leads through a link.
    pub(super) given_path: Option<PathBuf>,
    pub(super) lock_limit: Duration,
    fork: ForkGuard,
    /// Keeps a repair from changing the log under this handle.
    _writer: Option<LockFile>,
}

/// How long to wait for the append lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    UpTo(Duration),
    /// Gives up as soon as one process seems to be stuck holding the lock.
    UnlessStuck,
}

#[derive(Debug)]
struct State {
    view: View,
    writing: Option<(Writer, Scheduler)>,
}

#[derive(Debug)]
pub(super) struct Append {
    pub(super) body: Body,
    pub(super) summary: EntrySummary,
    /// `None` if the operation has to be new, and is to be locked.
    pub(super) unchanged_since: Option<Seq>,
    pub(super) leads_to_effect: bool,
    pub(super) unless_paused: Vec<Claim>,
}

/// `None` if the entry's operation had changed, or its tool was paused.
pub(super) type Attempted = Result<Option<Appended>>;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SyncStats {
    /// The last record that this handle has appended.
    pub(super) last: Seq,
    /// It may not have been synced.
    pub(super) last_optional_note: Seq,
    /// Whether another handle appended between this handle's last two appends.
    pub(super) is_contended: bool,
    pub(super) sync_time: Duration,
}

impl LocalStore {
    /// `path` is absolute.
    pub(crate) fn open(disk: &dyn Disk, path: &Path, settings: &Settings) -> Result<Self> {
        let writable = settings.mode != Mode::ReadOnly;
        let access = if writable { Access::ReadWrite } else { Access::Read };
        let folder = Arc::new(JournalFolder::open(disk, path, settings)?);
        let locks = Arc::new(Locks::open(Some(&*folder.dir), &folder.path, access)?);
        let _writer = if writable { locks.share(Role::Writer, "a repair")? } else { None };
        let segments = Arc::new(folder.segments(access)?);
        let journal = match segments.journal_id() {
            Err(error) if !writable && error.kind() == ErrorKind::Damaged => Uuid::nil(),
            other => other?,
        };
        let mut store = Self {
            mark: Arc::new(folder.mark(journal, access)?),
            commit: None,
            queue: Queue::new(),
            expects_new: false.into(),
            sync_stats: Mutex::default(),
            state: Mutex::new(None),
            damage: OnceLock::new(),
            is_backup: (writable && folder.is_backup()?).into(),
            given_path: None,
            lock_limit: settings.lock_limit,
            fork: ForkGuard::new(),
            _writer,
            locks,
            folder,
            journal,
            segments,
        };
        if writable {
            store.start_writing(settings)?;
        }
        Ok(store)
    }

    pub(super) fn scan_log(&self, after: Cursor) -> Scan {
        Scan::new(self.segments.clone(), self.mark.clone(), after.0)
    }

    fn start_writing(&mut self, settings: &Settings) -> Result<()> {
        if self.check_if_suspect()? {
            self.folder.clear_suspect()?;
        }
        let indexer = Indexer {
            folder: self.folder.clone(),
            segments: self.segments.clone(),
            locks: self.locks.clone(),
            journal: self.journal,
        };
        let mut index = Index::open(&*self.folder.dir, self.journal, None);
        let indexed = index.iter().flatten().next().map_or(0, |(_, point)| point.last.place.seq.0);
        let durable = self.mark.seq();
        // An update repairs what a killed indexer left. Also, if the index is far behind, updating
        // it takes less memory than reading that much of the log into the view.
        if index.is_err() || durable.0 > indexed + 2 * settings.schedule.while_open {
            indexer.update(Update { min_records: 0, ..Update::up_to(&|| durable) })?;
            index = Index::open(&*self.folder.dir, self.journal, None);
        }
        let mut view = View::new(self.segments.clone(), index.ok().flatten())?;
        let mut writer = Writer::new(&view.reader, self.mark.clone(), settings.sizes)?;
        let View { reader, memory, .. } = &mut view;
        writer.catch_up(reader, |record| memory.add_record(record))?;
        // The lock's holder may be stopped, and a replay need not wait for it. In that case only
        // check the end of the log for damage. The first append cuts off whatever is torn.
        if writer.try_lock(reader, |record| memory.add_record(record))?.is_none() {
            Reader::after(self.segments.clone(), reader.last())?.visit_next(&self.mark, |_| {})?;
        }

        self.commit = Some(writer.commit.clone());
        let writing = Some((writer, Scheduler::new(indexer, settings.schedule, &view)));
        self.state = Mutex::new(Some(State { view, writing }));
        Ok(())
    }

    /// Reads the whole log if it is marked as suspect. Returns `true` if it was, and is intact.
    fn check_if_suspect(&self) -> Result<bool> {
        if !self.folder.is_suspect()? {
            return Ok(false);
        }
        self.scan_log(Cursor::default()).try_for_each(|entry| entry.map(drop)).map(|()| true)
    }

    pub(super) fn counts_and_end(&self) -> Result<(StateCounts, Cursor)> {
        self.check_if_suspect()?;
        self.stop_on_damage(|| count_states(&self.segments, &self.mark, self.index()))
    }

    /// The index as it now is on disk, if it can be used.
    pub(super) fn index(&self) -> Option<(Index, Checkpoint)> {
        Index::open(&*self.folder.dir, self.journal, None).ok().flatten()
    }

    pub(super) fn check_usable(&self) -> Result<()> {
        if self.fork.is_in_child() {
            return Err(Error::forked());
        }
        self.damage.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs `work`, and stops new effects if it meets damage.
    pub(super) fn stop_on_damage<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_usable()?;
        work().inspect_err(|error| self.note_error(error))
    }

    pub(super) fn note_error(&self, error: &Error) {
        if error.kind() == ErrorKind::Damaged && self.commit.is_some() {
            let _ = self.damage.set(error.clone());
            self.folder.mark_suspect();
        }
    }

    /// Runs `work` on a view that has every record written before this call.
    pub(super) fn with_view<T>(&self, work: impl FnOnce(&mut View) -> Result<T>) -> Result<T> {
        let mut state = lock(&self.state);
        let State { view, writing } = match &mut *state {
            Some(state) => state,
            None => {
                let mut view = View::new(self.segments.clone(), self.index())?;
                let View { reader, memory, .. } = &mut view;
                while reader.visit_next(&self.mark, |record| memory.add_record(record))? {}
                state.insert(State { view, writing: None })
            }
        };
        let View { reader, memory, .. } = view;
        match writing {
            Some((writer, _)) => writer.catch_up(reader, |record| memory.add_record(record))?,
            None => reader.visit_new(&self.mark, |record| memory.add_record(record))?,
        }
        work(view)
    }

    fn with_writer<T>(
        &self,
        work: impl FnOnce(&mut View, &mut Writer, &mut Scheduler) -> Result<T>,
    ) -> Result<T> {
        let mut state = lock(&self.state);
        let Some(State { view, writing: Some((writer, scheduler)) }) = &mut *state else {
            unreachable!("only a journal writes, and it opens its store for writing");
        };
        work(view, writer, scheduler)
    }

    /// Runs `work` under the append lock, on a view that has every record.
    ///
    /// It pauses outside this handle's mutex, so that other threads can go on reading meanwhile.
    pub(super) fn with_append_lock<T>(
        &self,
        wait: Wait,
        mut work: impl FnMut(&mut View, &mut Writer, &AppendLock) -> Result<T>,
    ) -> Result<T> {
        let limit = if let Wait::UpTo(limit) = wait { limit } else { self.lock_limit };
        let wait_limit = WaitLimit::new(limit);
        loop {
            let done = self.with_writer(|view, writer, scheduler| {
                scheduler.tick(view, writer)?;
                let View { reader, memory, .. } = view;
                if let Some(held) = writer.try_lock(reader, |record| memory.add_record(record))? {
                    return work(view, writer, &held).map(Some);
                }
                let gives_up = wait_limit.left().is_zero()
                    || wait == Wait::UnlessStuck && writer.is_holder_stuck();
                if gives_up { Err(writer.busy(reader)) } else { Ok(None) }
            })?;
            if let Some(done) = done {
                return Ok(done);
            }
            wait_limit.pause();
        }
    }

    /// Where an operation's records lie, and the end of the log.
    pub(super) fn places_of(&self, id: &OperationId, detail: Detail) -> Result<(Places, Seq)> {
        let (lookup, end) = self.with_view(|view| Ok((view.look_up(id, detail), view.end())))?;
        match lookup.finish(id, detail) {
            Ok(places) => Ok((places, end)),
            Err(_) => self.with_view(|view| Ok((view.places(id, detail)?, view.end()))),
        }
    }

    /// An operation's records from its last restatement on, oldest first, and the end of the log.
    pub(super) fn records_of(
        &self,
        id: &OperationId,
        detail: Detail,
    ) -> Result<(Vec<(Place, Entry)>, Seq)> {
        // A prune may remove an operation's earlier records just after we have read its last one.
        let mut tries = 0..2;
        loop {
            let (places, end) = self.places_of(id, detail)?;
            match places.read(&self.segments)? {
                Ok(records) => return Ok((records, end)),
                Err(_) if tries.next().is_some() => {}
                Err(missing) => return Err(self.segments.unreadable(missing)),
            }
        }
    }

    /// Seals a segment, unless it has filled up meanwhile. Returns by how much the log grew.
    pub(super) fn seal(&self, segment: u32) -> Result<u32> {
        self.with_append_lock(Wait::UpTo(self.lock_limit), |view, writer, held| {
            match view.reader.last().place.segment == segment {
                true => writer.seal(held, &mut view.reader),
                false => Ok(0),
            }
        })
    }

    /// An index that lists pruned records is still correct, but is larger and slower.
    pub(super) fn rebuild_index(&self) -> Result<()> {
        let (indexer, durable) = self.with_writer(|_, writer, scheduler| {
            Ok((scheduler.indexer.clone(), writer.commit.durable()?))
        })?;
        if self.index().is_some() {
            let durable = || durable;
            let update = Update { rebuild: true, ..Update::up_to(&durable) };
            WaitLimit::new(LOCK_LIMIT).until(|| indexer.update(update))?;
        }
        self.with_writer(|view, _, scheduler| {
            scheduler.adopt(view);
            Ok(())
        })
    }

    #[cfg_attr(test, track_caller)]
    pub(super) fn make_durable(&self, seq: Seq) -> Result<()> {
        let Some(commit) = &self.commit else { return Ok(()) };
        commit.wait_for(seq)
    }
}

impl Drop for LocalStore {
    fn drop(&mut self) {
        let Some(mut state) = self.state.get_mut().ok().and_then(Option::take) else { return };
        if self.fork.is_in_child() {
            return std::mem::forget(state); // Its thread and its locks are the parent's.
        }
        if let Some((writer, scheduler)) = &mut state.writing {
            let last_optional_note =
                self.sync_stats.get_mut().map(|stats| stats.last_optional_note);
            // Otherwise a power cut could lose the notes of replays long after they were answered.
            if let Err(error) = writer.commit.wait_for(last_optional_note.unwrap_or_default()) {
                tracing::debug!(%error, "the last notes may not be durable");
            }
            let durable = writer.commit.durable().unwrap_or_default();
            if let Err(error) = self.stop_on_damage(|| scheduler.close(&mut state.view, durable)) {
                tracing::debug!(%error, "the index was not brought up to date");
            }
        }
    }
}
