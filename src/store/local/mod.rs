//! The store in a local directory, shared by any number of threads and processes.
//!
//! Locks are taken in this order: the operation, its files, the handle's mutex, the append lock.

mod appends;
mod backup;
mod blobs;
mod folder;
mod handle;
mod index;
mod log;
mod prune;
mod queue;
mod repair;
mod scheduler;
mod search;
mod settings;
#[cfg(test)]
mod tests;
mod view;
mod worker;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use uuid::Uuid;

#[cfg(feature = "postgres")]
pub(super) use self::folder::create_dirs;
pub(crate) use self::folder::{locate, wait_for_append_lock};
use self::handle::Append;
pub(crate) use self::handle::LocalStore;
pub(crate) use self::repair::{RepairReport, repair};
pub(crate) use self::settings::{Mode, Settings};
#[cfg(test)]
pub(crate) use self::{log::Sizes, settings::Schedule};
use super::interface::AnyResult;
use super::leads::Leads;
use super::position::Seq;
use super::{
    BackupMarker, Commit, Cursor, Detail, Freed, Inheritable, Items, LockGuard, LockName, Queued,
    StateCounts, Store, Stored, Version,
};
use crate::error::{IoContext as _, Result};
use crate::model::{Claim, Digest, Entry, OperationId};
use crate::parallel::Job;
use crate::sys::Disk;

/// Opens the journal at `path`, which the caller named as `given`. The flag says whether this call
/// created it.
pub(super) fn open(
    disk: &dyn Disk,
    path: &Path,
    given: &Path,
    settings: &Settings,
) -> Result<(Box<dyn Store>, bool)> {
    let mut store = LocalStore::open(disk, path, settings)?;
    store.given_path = (given != path).then(|| given.to_owned());
    let created = store.folder.created;
    Ok((Box::new(store), created))
}

impl Store for LocalStore {
    fn journal_id(&self) -> Uuid {
        self.journal
    }

    fn load(&self, id: &OperationId, detail: Detail) -> Result<(Vec<Entry>, Version)> {
        self.stop_on_damage(|| {
            let (records, Seq(end)) = self.records_of(id, detail)?;
            if !id.is_internal() {
                self.expects_new.store(records.is_empty(), Relaxed);
            }
            // A record from a killed process may exist only in the page cache.
            self.make_durable(records.last().map_or(Seq::default(), |(place, _)| place.seq))?;
            Ok((records.into_iter().map(|(_, entry)| entry).collect(), Version(end.into())))
        })
    }

    fn load_if_short(&self, id: &OperationId, most: usize) -> Result<Option<(u64, Vec<Entry>)>> {
        let (places, _) = self.places_of(id, Detail::WithNotes)?;
        let is_short = places.changes.len() + places.notes.len() <= most;
        let records = is_short.then(|| places.read(&self.segments)).transpose()?;
        let records = records.and_then(Result::ok).unwrap_or_default();
        let first = records.first().map(|(place, _)| place.seq.0);
        Ok(first.map(|first| (first, records.into_iter().map(|(_, entry)| entry).collect())))
    }

    fn position_of_attempt(&self, id: &OperationId, attempt: u32) -> Result<Option<u64>> {
        let (records, _) = self.stop_on_damage(|| self.records_of(id, Detail::State))?;
        let start = records.iter().find(|(_, entry)| entry.starts_attempt(attempt));
        Ok(start.map(|(place, _)| place.seq.0))
    }

    fn append(
        &self,
        entry: &Entry,
        unchanged_since: Version,
        how: Commit,
    ) -> Result<Option<Version>> {
        let append = Append::of(entry, Some(unchanged_since), how)?;
        Ok(self.stop_on_damage(|| self.append_entry(&append, how))?.map(|it| it.version))
    }

    fn lock_and_begin(&self, first: &Entry) -> Result<Option<(Box<dyn LockGuard>, Version)>> {
        let append = Append::of(first, None, Commit::Durable)?;
        let appended = self.stop_on_damage(|| self.append_entry(&append, Commit::Durable))?;
        Ok(appended.and_then(|it| Some((it.lock?, it.version))))
    }

    fn expects_new_operation(&self) -> bool {
        self.expects_new.load(Relaxed)
    }

    fn has_queue(&self) -> bool {
        self.check_usable().is_ok()
    }

    fn enqueue(&self, entry: &Entry, after: Option<Version>) -> Option<Box<dyn Queued>> {
        Some(Box::new(self.queue.join(Append::of(entry, after, Commit::Durable).ok()?)))
    }

    fn lead_queue(&self) -> usize {
        self.queue.lead(|all| self.commit_all(&all))
    }

    fn scan(&self, after: Cursor) -> Box<dyn Iterator<Item = Result<(Cursor, Entry)>> + Send> {
        Box::new(self.scan_log(after))
    }

    fn scan_runs(&self, after: Cursor, work: Job<Vec<Stored>, AnyResult>) -> Items<AnyResult> {
        self.scan_pieces(after, work)
    }

    fn leads(&self, leads: Option<&Leads>) -> Option<(Items<Stored>, Cursor)> {
        self.find_spans(leads).map(|(spans, indexed)| (self.scan_spans(spans), indexed))
    }

    fn scan_back(&self, before: u64, leads: Option<&Leads>) -> Items<(u64, Entry)> {
        self.scan_backward(before, leads)
    }

    fn state_counts(&self) -> Result<StateCounts> {
        self.counts_and_end().map(|(state_counts, _)| state_counts)
    }

    fn end(&self) -> Result<Cursor> {
        self.counts_and_end().map(|(_, end)| end)
    }

    fn mark_suspect(&self) {
        self.folder.mark_suspect();
    }

    fn open_operations(&self, claiming: Option<&BTreeSet<Claim>>) -> Result<Vec<OperationId>> {
        let wanted =
            |claims: &[Claim]| claiming.is_none_or(|some| claims.iter().any(|c| some.contains(c)));
        self.stop_on_damage(|| {
            self.with_view(|view| {
                let open = view
                    .memory
                    .open
                    .iter()
                    .filter(|(id, claims)| !id.is_internal() && wanted(claims));
                Ok(open.map(|(id, _)| id.clone()).collect())
            })
        })
    }

    fn try_lock(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>> {
        self.check_usable()?;
        self.locks.try_lock(names)
    }

    fn try_share(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>> {
        self.locks.try_share(names)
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
        blobs::put(&self.folder, &self.locks, owner, content)
    }

    fn keep_blob(&self, digest: Digest) -> Result<()> {
        self.locks.pin(None, digest)
    }

    fn open_blob(&self, digest: Digest) -> Result<Box<dyn Read + Send>> {
        blobs::open(&self.folder, digest)
    }

    fn remove_blob(&self, digest: Digest) -> Result<()> {
        blobs::remove(&self.folder, digest).map(drop)
    }

    fn discard_partial_blob(&self, owner: &OperationId) -> Result<()> {
        blobs::discard_partial(&self.folder, owner)
    }

    fn prune(&self, cutoff: Timestamp) -> Result<Freed> {
        self.stop_on_damage(|| prune::prune(self, cutoff))
    }

    fn back_up(&self, disk: &dyn Disk, to: &Path) -> Result<()> {
        backup::back_up(self, disk, to)
    }

    fn backup_marker(&self) -> Result<Option<BackupMarker>> {
        backup::read_marker(&*self.folder.dir).doing("examine", &self.segments.path)
    }
}
