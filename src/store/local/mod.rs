//! The store in a local directory, shared by any number of threads and processes.
//!
//! Locks are taken in this order: an operation's, its files', this handle's mutex, the append lock.

mod appends;
mod background;
mod backup;
mod blobs;
mod census;
mod home;
mod index;
mod log;
mod prune;
mod queue;
mod recent;
mod repair;
mod replaced;
mod sharing;
mod sweep;
#[cfg(test)]
mod tests;
mod upkeep;
mod view;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use self::appends::{Append, Appended};
use self::home::Home;
#[cfg(feature = "postgres")]
pub(super) use self::home::create_dirs;
pub(crate) use self::home::locate;
use self::index::{Checkpoint, Index, Indexer};
pub(super) use self::log::Bookmark;
pub(crate) use self::log::Sizes;
use self::log::{GroupCommit, LOCK_LIMIT, Mark, Place, Reader, Scan, Segments, Seq, Turn, Writer};
use self::queue::Queue;
pub(crate) use self::repair::{Findings, repair};
use self::sharing::Sharing;
pub(crate) use self::upkeep::Schedule;
use self::upkeep::Upkeep;
use self::view::View;
use super::locks::{Locks, Role, Unlocking};
use super::{
    Commit, Cursor, Detail, Freed, Inheritable, LockGuard, LockName, StateCounts, Store, Version,
};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Claim, Digest, Entry, OperationId};
use crate::sys::{Access, Disk, ForkGuard};
use crate::wait::{WaitLimit, lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Create,
    Existing,
    /// Changes no byte, and opens a damaged journal too.
    ReadOnly,
    /// Takes a journal whose whole log is missing for one all the same.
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

#[derive(Debug)]
pub(crate) struct LocalStore {
    home: Arc<Home>,
    journal: Uuid,
    segments: Arc<Segments>,
    mark: Arc<Mark>,
    locks: Arc<Locks>,
    /// `None` if read-only.
    commit: Option<Arc<GroupCommit>>,
    queue: Queue<Append, Appended>,
    sharing: Sharing,
    /// `None` until first needed, so that a read-only handle can open whatever state the log is in.
    state: Mutex<Option<State>>,
    /// Damage, once met, stops this handle for good.
    damage: OnceLock<Error>,
    /// Set while this is known as a backup whose loss nobody has accepted.
    is_backup: AtomicBool,
    /// The path that the caller gave, if it leads through a link.
    given_path: Option<PathBuf>,
    lock_limit: Duration,
    fork: ForkGuard,
    /// Keeps a repair from changing the log under this handle.
    _writer: Option<Unlocking>,
}

/// How long to wait for the append lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wait {
    UpToLimit,
    /// Only while the lock is passing from one process to another.
    UnlessHeldUp,
}

#[derive(Debug)]
struct State {
    view: View,
    writing: Option<(Writer, Upkeep)>,
}

impl LocalStore {
    /// `path` is absolute.
    pub(crate) fn open(disk: &dyn Disk, path: &Path, settings: &Settings) -> Result<Self> {
        let writable = settings.mode != Mode::ReadOnly;
        let access = if writable { Access::ReadWrite } else { Access::Read };
        let home = Arc::new(Home::open(disk, path, settings)?);
        let locks = Arc::new(Locks::open(Some(&*home.dir), &home.path, access)?);
        let _writer = if writable { locks.share(Role::Writer, "a repair")? } else { None };
        let segments = Arc::new(home.segments(access)?);
        let journal = match segments.journal_id() {
            Err(error) if !writable && error.kind() == ErrorKind::Damaged => Uuid::nil(),
            other => other?,
        };
        let mut store = Self {
            mark: Arc::new(home.mark(journal, access)?),
            commit: None,
            queue: Queue::new(),
            sharing: Sharing::default(),
            state: Mutex::new(None),
            damage: OnceLock::new(),
            is_backup: (writable && replaced::is_backup(&home)?).into(),
            given_path: None,
            lock_limit: settings.lock_limit,
            fork: ForkGuard::new(),
            _writer,
            locks,
            home,
            journal,
            segments,
        };
        if writable {
            store.start_writing(settings)?;
        }
        Ok(store)
    }

    pub(crate) fn was_created(&self) -> bool {
        self.home.created
    }

    /// Has new effects stop if `path` comes to lead to another journal.
    pub(crate) fn watch_path(&mut self, path: &Path) {
        self.given_path = (path != self.home.path).then(|| path.to_owned());
    }

    fn start_writing(&mut self, settings: &Settings) -> Result<()> {
        if self.check_if_suspect()? {
            self.home.set_suspect(false)?;
        }
        let indexer = Indexer {
            home: self.home.clone(),
            segments: self.segments.clone(),
            locks: self.locks.clone(),
            journal: self.journal,
        };
        let mut index = Index::open(&*self.home.dir, self.journal);
        let indexed = index.iter().flatten().next().map_or(0, |(_, point)| point.last.place.seq.0);
        let durable = self.mark.seq();
        // Opening for writing repairs what a killed indexer left. And a long stretch of log takes
        // less memory on its way into the index than in ours.
        if index.is_err() || durable.0 > indexed + 2 * settings.schedule.while_open {
            indexer.update(durable, false)?;
            index = Index::open(&*self.home.dir, self.journal);
        }
        let mut view = View::new(self.segments.clone(), index.ok().flatten())?;
        let mut writer = Writer::new(&view.reader, self.mark.clone(), settings.sizes)?;
        let View { reader, recent, .. } = &mut view;
        writer.catch_up(reader, |record| recent.add_record(record))?;
        // The holder of the lock may be stopped, and a replay need not wait for it. So the end of the
        // log is then only checked for damage, and the first append cuts whatever is torn.
        if writer.try_turn(reader, |record| recent.add_record(record))?.is_none() {
            Reader::after(self.segments.clone(), reader.last())?.visit_next(&self.mark, |_| {})?;
        }

        self.commit = Some(writer.commit.clone());
        let writing = Some((writer, Upkeep::new(indexer, settings.schedule)));
        self.state = Mutex::new(Some(State { view, writing }));
        Ok(())
    }

    /// Reads the whole log if damage has been met in it. Returns whether it did, and found none.
    fn check_if_suspect(&self) -> Result<bool> {
        if !self.home.is_suspect()? {
            return Ok(false);
        }
        self.scan(Cursor::default()).try_for_each(|entry| entry.map(drop)).map(|()| true)
    }

    fn take_census(&self) -> Result<(StateCounts, Cursor)> {
        self.check_if_suspect()?;
        self.watchfully(|| census::take(&self.segments, &self.mark, self.index()))
    }

    /// The index as it now is on disk, if it can be used.
    fn index(&self) -> Option<(Index, Checkpoint)> {
        Index::open(&*self.home.dir, self.journal).ok().flatten()
    }

    fn check_usable(&self) -> Result<()> {
        if self.fork.is_in_child() {
            return Err(Error::forked());
        }
        self.damage.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs `work`, and stops new effects if it meets damage.
    fn watchfully<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_usable()?;
        work().inspect_err(|error| {
            if error.kind() == ErrorKind::Damaged && self.commit.is_some() {
                let _ = self.damage.set(error.clone());
                self.raise_suspicion();
            }
        })
    }

    /// Runs `work` on a view that has every record written before this call.
    fn with_view<T>(&self, work: impl FnOnce(&mut View) -> Result<T>) -> Result<T> {
        let mut state = lock(&self.state);
        let State { view, writing } = match &mut *state {
            Some(state) => state,
            None => {
                let mut view = View::new(self.segments.clone(), self.index())?;
                let View { reader, recent, .. } = &mut view;
                while reader.visit_next(&self.mark, |record| recent.add_record(record))? {}
                state.insert(State { view, writing: None })
            }
        };
        let View { reader, recent, .. } = view;
        match writing {
            Some((writer, _)) => writer.catch_up(reader, |record| recent.add_record(record))?,
            None => reader.visit_new(&self.mark, |record| recent.add_record(record))?,
        }
        work(view)
    }

    fn with_writer<T>(
        &self,
        work: impl FnOnce(&mut View, &mut Writer, &mut Upkeep) -> Result<T>,
    ) -> Result<T> {
        let mut state = lock(&self.state);
        let Some(State { view, writing: Some((writer, upkeep)) }) = &mut *state else {
            unreachable!("only a journal writes, and it opens its store for writing");
        };
        work(view, writer, upkeep)
    }

    /// Runs `work` under the append lock, on a view that has every record.
    ///
    /// It pauses outside this handle's mutex, so that other threads can go on reading meanwhile.
    fn in_turn<T>(
        &self,
        wait: Wait,
        mut work: impl FnMut(&mut View, &mut Writer, &Turn) -> Result<T>,
    ) -> Result<T> {
        let wait_limit = WaitLimit::new(self.lock_limit);
        loop {
            let done = self.with_writer(|view, writer, upkeep| {
                upkeep.tick(view, writer.commit.durable()?)?;
                let View { reader, recent, .. } = view;
                if let Some(turn) = writer.try_turn(reader, |record| recent.add_record(record))? {
                    return work(view, writer, &turn).map(Some);
                }
                let gives_up = wait_limit.left().is_zero()
                    || wait == Wait::UnlessHeldUp && writer.is_held_up();
                if gives_up { Err(writer.busy(reader)) } else { Ok(None) }
            })?;
            if let Some(done) = done {
                return Ok(done);
            }
            wait_limit.pause();
        }
    }

    /// An operation's records from its last restatement on, oldest first, and the end of the log.
    fn records_of(&self, id: &OperationId, detail: Detail) -> Result<(Vec<(Place, Entry)>, Seq)> {
        // A prune may bury the operation between our reading its last record and those before it.
        let mut tries = 0..2;
        loop {
            let (lookup, end) =
                self.with_view(|view| Ok((view.look_up(id, detail), view.end())))?;
            let (places, end) = match lookup.finish(id, detail) {
                Ok(places) => (places, end),
                Err(_) => self.with_view(|view| Ok((view.places(id, detail)?, view.end())))?,
            };
            match places.read(&self.segments)? {
                Ok(records) => return Ok((records, end)),
                Err(_) if tries.next().is_some() => {}
                Err(missing) => return Err(self.segments.unreadable(missing)),
            }
        }
    }

    /// Seals a segment, unless it has filled up meanwhile. Returns by how much the log grew.
    fn seal(&self, segment: u32) -> Result<u32> {
        self.in_turn(Wait::UpToLimit, |view, writer, turn| {
            match view.reader.last().place.segment == segment {
                true => writer.seal(turn, &mut view.reader),
                false => Ok(0),
            }
        })
    }

    /// An index that lists pruned records still answers rightly, but is larger and slower.
    fn rebuild_index(&self) -> Result<()> {
        let (indexer, durable) =
            self.with_writer(|_, writer, upkeep| Ok((upkeep.indexer(), writer.commit.durable()?)))?;
        if self.index().is_some() {
            WaitLimit::new(LOCK_LIMIT).until(|| indexer.update(durable, true))?;
        }
        self.with_writer(|view, _, upkeep| {
            upkeep.adopt(view);
            Ok(())
        })
    }

    #[cfg_attr(test, track_caller)]
    fn make_durable(&self, seq: Seq) -> Result<()> {
        let Some(commit) = &self.commit else { return Ok(()) };
        commit.wait_for(seq)
    }
}

impl Store for LocalStore {
    fn journal_id(&self) -> Uuid {
        self.journal
    }

    fn load(&self, id: &OperationId, detail: Detail) -> Result<(Vec<Entry>, Version)> {
        self.watchfully(|| {
            let (records, Seq(end)) = self.records_of(id, detail)?;
            // What a killed process wrote may be in the page cache alone.
            self.make_durable(records.last().map_or(Seq::default(), |(place, _)| place.seq))?;
            Ok((records.into_iter().map(|(_, entry)| entry).collect(), Version(end.into())))
        })
    }

    fn append(
        &self,
        entry: &Entry,
        unchanged_since: Version,
        how: Commit,
    ) -> Result<Option<Version>> {
        let seq = self.watchfully(|| self.append_entry(entry, unchanged_since, how))?;
        Ok(seq.map(|Seq(seq)| Version(seq.into())))
    }

    fn scan(&self, after: Cursor) -> Box<dyn Iterator<Item = Result<(Cursor, Entry)>> + Send> {
        Box::new(Scan::new(self.segments.clone(), self.mark.clone(), after.0))
    }

    fn state_counts(&self) -> Result<StateCounts> {
        self.take_census().map(|(census, _)| census)
    }

    fn end(&self) -> Result<Cursor> {
        self.take_census().map(|(_, end)| end)
    }

    fn raise_suspicion(&self) {
        // If this fails too, other handles find the damage when they come to read it.
        let _ = self.home.set_suspect(true);
    }

    fn open_operations(&self, claiming: Option<&BTreeSet<Claim>>) -> Result<Vec<OperationId>> {
        let wanted =
            |claims: &[Claim]| claiming.is_none_or(|some| claims.iter().any(|c| some.contains(c)));
        self.watchfully(|| {
            self.with_view(|view| {
                let open = view.recent.open.iter().filter(|(_, claims)| wanted(claims));
                Ok(open.map(|(id, _)| id.clone()).collect())
            })
        })
    }

    fn try_lock(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>> {
        self.check_usable()?;
        self.locks.try_lock(names)
    }

    fn is_locked(&self, name: LockName<'_>) -> Result<bool> {
        self.locks.is_locked(name)
    }

    fn lock_for_children(&self, attempt: Uuid) -> Result<Box<dyn Inheritable>> {
        self.locks.lock_for_children(attempt)
    }

    fn lock_set(&self) -> &str {
        &self.locks.token
    }

    fn put_blob(&self, owner: &OperationId, content: &mut dyn Read) -> Result<Digest> {
        blobs::put(&self.home, &self.locks, owner, content)
    }

    fn keep_blob(&self, digest: Digest) -> Result<()> {
        self.locks.pin(None, digest)
    }

    fn open_blob(&self, digest: Digest) -> Result<Box<dyn Read + Send>> {
        blobs::open(&self.home, digest)
    }

    fn discard_partial_blob(&self, owner: &OperationId) -> Result<()> {
        blobs::discard_partial(&self.home, owner)
    }

    fn prune(&self, cutoff: Timestamp) -> Result<Freed> {
        self.watchfully(|| prune::prune(self, cutoff))
    }

    fn back_up(&self, disk: &dyn Disk, to: &Path) -> Result<()> {
        backup::back_up(self, disk, to)
    }
}

impl Drop for LocalStore {
    fn drop(&mut self) {
        let Some(mut state) = self.state.get_mut().ok().and_then(Option::take) else { return };
        if self.fork.is_in_child() {
            return std::mem::forget(state); // Its thread and its locks are the parent's.
        }
        if let Some((writer, upkeep)) = &mut state.writing {
            let durable = writer.commit.durable().unwrap_or_default();
            if let Err(error) = self.watchfully(|| upkeep.close(&mut state.view, durable)) {
                tracing::debug!(%error, "the index was not brought up to date");
            }
        }
    }
}
