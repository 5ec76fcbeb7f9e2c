//! The store in PostgreSQL, shared by any number of machines.
//!
//! A transaction is sent whole, so a stopped client blocks no other, and a pooler may give each to
//! another session. Each can also be sent again after a lost connection.

mod address;
mod append;
mod backward;
mod batches;
mod blobs;
mod cancel;
mod chain;
mod connection;
mod counts;
mod entries;
mod fault;
mod folder;
mod libpq;
mod locks;
mod loss;
mod marks;
mod parameter;
mod pool;
mod prune;
mod repair;
mod schema;
mod server_certificate;
mod servers;
mod settings;
mod socket;
mod tls;
mod writer;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

pub(super) use self::address::{
    Address, for_settings, misleading_variables, pinned, without_password,
};
use self::connection::Connection;
use self::entries::Scan;
use self::fault::Fault;
use self::folder::{LastJournal, MachineFolder};
use self::locks::Locks;
use self::loss::LossDetector;
use self::pool::Pool;
pub(super) use self::settings::settings;
use self::writer::Writer;
use super::local::{Mode, RepairReport, Settings};
use super::{
    BackupMarker, Commit, Cursor, Detail, Freed, Inheritable, LockGuard, LockName, StateCounts,
    Store, Version,
};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Claim, Digest, Entry, Host, Moment, OperationId};
use crate::sys::{Access, Disk};

const CLOCK: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// The flag says whether this call created the journal.
pub(super) fn open(
    disk: &dyn Disk,
    address: &Address,
    settings: &Settings,
) -> Result<(Box<dyn Store>, bool)> {
    let opened = PostgresStore::open(disk, address, settings.mode);
    let (store, was_created) = opened.map_err(|fault| fault.into_error(&address.shown))?;
    Ok((Box::new(store), was_created))
}

pub(super) fn repair(
    disk: &dyn Disk,
    address: &Address,
    accept_loss: bool,
    now: Timestamp,
) -> Result<RepairReport> {
    let opened = PostgresStore::open(disk, address, Mode::Existing);
    let (store, _) = opened.map_err(|fault| fault.into_error(&address.shown))?;
    repair::repair(&store, &store.pool, accept_loss, now)
}

#[derive(Debug)]
struct PostgresStore {
    pool: Arc<Pool>,
    locks: Arc<Locks>,
    writer: Writer,
}

impl PostgresStore {
    fn open(disk: &dyn Disk, address: &Address, mode: Mode) -> Result<(Self, bool), Fault> {
        let (mut connection, is_writable) = (Connection::open(address)?, mode != Mode::ReadOnly);
        if is_writable && !connection.syncs && !address.allows_fsync_off {
            return Err(Fault::Refused {
                kind: ErrorKind::NotAJournal,
                why: "the server has `fsync` off, so after a power cut operations could run again"
                    .to_owned(),
                hint: "turn `fsync` on, or for a test server add `allow_fsync_off=true` to the URL",
            });
        }
        let (journal, was_created) = schema::open(&mut connection, address, mode)?;
        let access = if is_writable { Access::ReadWrite } else { Access::Read };
        let folder = MachineFolder::open(disk, address, journal.id, access)?;
        let mut losses = LossDetector::new(journal.id, &folder)?;
        if is_writable {
            losses.notice_copy(&mut connection, &folder)?;
            let last = LastJournal::open(disk, address)?;
            losses.check_with(&mut connection, &last.marks_of_other(disk, address, journal.id)?)?;
            last.set(journal.id)?;
        }
        let pool = Pool::new(address, connection, journal, losses, is_writable)?;
        let (locks, writer) =
            (Locks::open(disk, pool.clone(), &folder)?, Writer::new(pool.clone()));
        Ok((Self { pool, locks, writer }, was_created))
    }
}

impl Store for PostgresStore {
    fn journal_id(&self) -> Uuid {
        self.pool.journal
    }

    fn load(&self, id: &OperationId, detail: Detail) -> Result<(Vec<Entry>, Version)> {
        entries::load(&self.pool, id, detail)
    }

    fn has_version(&self, id: &OperationId, version: Version) -> Result<bool> {
        entries::has_version(&self.pool, id, version)
    }

    fn position_of_attempt(&self, id: &OperationId, attempt: u32) -> Result<Option<u64>> {
        entries::position_of_attempt(&self.pool, id, attempt)
    }

    /// Every commit is durable, because the server can crash while this process keeps running.
    fn append(
        &self,
        entry: &Entry,
        unchanged_since: Version,
        _: Commit,
    ) -> Result<Option<Version>> {
        let append = |lock| self.writer.append(entry, unchanged_since, lock);
        self.locks.releasing_if_last(entry, unchanged_since, append)
    }

    fn lock_and_begin(&self, first: &Entry) -> Result<Option<(Box<dyn LockGuard>, Version)>> {
        self.locks.try_lock_with(&first.op, |lock| self.writer.begin(first, lock))
    }

    fn append_after_unconfirmed(&self, entry: &Entry, unchanged_since: Version, next: &Entry) {
        self.writer.append_after_unconfirmed(entry, unchanged_since, next);
    }

    fn scan(&self, after: Cursor) -> Box<dyn Iterator<Item = Result<(Cursor, Entry)>> + Send> {
        Box::new(Scan::new(self.pool.clone(), after))
    }

    fn scan_back(
        &self,
        before: u64,
        _: Option<&super::leads::Leads>,
    ) -> super::Items<(u64, Entry)> {
        Box::new(backward::BackwardScan::new(self.pool.clone(), before))
    }

    fn end(&self) -> Result<Cursor> {
        entries::end(&self.pool)
    }

    fn check_beyond_scan(&self) -> Result<()> {
        entries::check_each_operation_has_entries(&self.pool)
    }

    fn state_counts(&self) -> Result<StateCounts> {
        counts::state_counts(&self.pool)
    }

    /// Does nothing, because each operation's chain is verified whenever it is loaded.
    fn mark_suspect(&self) {}

    fn open_operations(&self, claiming: Option<&BTreeSet<Claim>>) -> Result<Vec<OperationId>> {
        counts::open_operations(&self.pool, claiming)
    }

    fn try_lock(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>> {
        self.locks.try_lock(names)
    }

    fn try_share(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>> {
        self.locks.kernel.try_share(names)
    }

    fn is_locked(&self, name: LockName<'_>) -> Result<bool> {
        self.locks.is_locked(name)
    }

    fn outwait_dead_holder(&self, id: &OperationId) -> Result<bool> {
        self.locks.outwait_dead_holder(id)
    }

    fn lock_for_children(&self, attempt: Uuid) -> Result<Box<dyn Inheritable>> {
        self.locks.kernel.lock_for_children(attempt)
    }

    fn lock_set(&self) -> &str {
        &self.locks.set
    }

    fn spans_machines(&self) -> bool {
        true
    }

    fn clock(&self) -> Result<Moment> {
        self.pool.run(|connection| {
            let micros: i64 = connection.query_one(CLOCK, &[])?.try_get(0)?;
            Ok(Timestamp::from_microsecond(micros).map_err(Error::newer_format)?.into())
        })
    }

    fn shares_folder(&self, host: Option<&Host>, folder: &str) -> bool {
        host.is_some_and(|host| self.locks.is_here(host))
            || self.pool.address.shared_roots.iter().any(|root| Path::new(folder).starts_with(root))
    }

    fn put_blob(&self, owner: &OperationId, content: &mut dyn Read) -> Result<Digest> {
        blobs::put(&self.pool, owner, content)
    }

    fn keep_blob(&self, digest: Digest) -> Result<()> {
        blobs::keep(&self.pool, digest)
    }

    fn open_blob(&self, digest: Digest) -> Result<Box<dyn Read + Send>> {
        blobs::open(&self.pool, digest)
    }

    fn remove_blob(&self, digest: Digest) -> Result<()> {
        blobs::remove(&self.pool, digest)
    }

    /// Does nothing, since the writer may only be disconnected. Pruning removes the pieces.
    fn discard_partial_blob(&self, _: &OperationId) -> Result<()> {
        Ok(())
    }

    fn prune(&self, cutoff: Timestamp) -> Result<Freed> {
        prune::prune(&self.pool, cutoff).map_err(|fault| fault.into_error(&self.pool.address.shown))
    }

    fn back_up(&self, _: &dyn Disk, _: &Path) -> Result<()> {
        let schema = &self.pool.address.schema;
        Err(Error::invalid(
            "a journal in PostgreSQL is backed up with PostgreSQL's own tools",
            format!(
                "use `pg_dump --schema={schema}`, or `pg_basebackup` and an archive of the WAL"
            ),
        ))
    }

    fn backup_marker(&self) -> Result<Option<BackupMarker>> {
        let has_loss = !self.pool.is_version_1()?
            && self.pool.run(|connection| self.pool.losses.check_as_reader(connection))?;
        Ok(has_loss.then_some(BackupMarker { at: None, is_rolled_back: true }))
    }
}
