//! The [`Store`] trait, which is all that the rest of the crate knows of storage.

use std::any::Any;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug, Display};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::leads::Leads;
use super::position::Cursor;
use super::stored::Stored;
use crate::error::{Error, Result, with_causes};
use crate::model::{
    Claim, Digest, Entry, Event, Host, Moment, OperationId, OperationState, Payload, State,
    Tombstone, json, replay,
};
use crate::parallel::Job;
use crate::sys::{Disk, now};

/// Larger JSON goes into a blob, which costs two more syncs.
pub(crate) const MAX_INLINE_BYTES: usize = 16 << 10;

/// How many operations a [`StateCounts`] names.
pub(super) const LATEST: usize = 20;

/// What a scan yields. An error takes the place of entries that cannot be read.
pub(crate) type Items<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// What a job has made of some entries. A trait object's methods cannot be generic over it.
pub(super) type AnyResult = Box<dyn Any + Send>;

pub(crate) trait Store: Debug + Send + Sync {
    /// The ID that distinguishes this journal from every other.
    fn journal_id(&self) -> Uuid;

    /// Returns an operation's entries from its last restatement on, oldest first. A writable store
    /// makes them durable first.
    fn load(&self, id: &OperationId, detail: Detail) -> Result<(Vec<Entry>, Version)>;

    /// Like `load` with notes, but gives the position of the first entry. `None` if there is no
    /// entry, if there are more than `most`, or if the store has no [`leads`](Self::leads).
    fn load_if_short(&self, _id: &OperationId, _most: usize) -> Result<Option<(u64, Vec<Entry>)>> {
        Ok(None)
    }

    /// Whether the entry that gave an operation this version is still on record. It is always so in
    /// a store that cannot go back in time under an open handle.
    fn has_version(&self, _id: &OperationId, _version: Version) -> Result<bool> {
        Ok(true)
    }

    /// The [position](Cursor::position) of the entry that started an attempt, if that is on record.
    fn position_of_attempt(&self, id: &OperationId, attempt: u32) -> Result<Option<u64>>;

    /// Appends `entry`. Returns `None` instead if its operation's state has changed since
    /// `unchanged_since`. A note is always appended.
    ///
    /// A backup, or a journal that was moved, refuses any entry that leads to an effect.
    ///
    /// After an error the entry may or may not be on record.
    fn append(
        &self,
        entry: &Entry,
        unchanged_since: Version,
        how: Commit,
    ) -> Result<Option<Version>>;

    /// Locks an operation and appends its first entry, in one step. Returns `None` if the operation
    /// has entries or is locked, or if anything else calls for going step by step.
    fn lock_and_begin(&self, first: &Entry) -> Result<Option<(Box<dyn LockGuard>, Version)>>;

    /// Whether `lock_and_begin` is worth trying for the next call.
    fn expects_new_operation(&self) -> bool {
        true
    }

    /// Whether it can [`enqueue`](Self::enqueue).
    fn has_queue(&self) -> bool {
        false
    }

    /// Starts a durable `append`, or without a version `lock_and_begin`, and does not block.
    fn enqueue(&self, _entry: &Entry, _after: Option<Version>) -> Option<Box<dyn Queued>> {
        None
    }

    /// Appends all that is in the queue, and returns how many entries that was.
    fn lead_queue(&self) -> usize {
        0
    }

    /// For when appending `entry` has ended in an error. If it went in all the same, this tries once
    /// to append `next` after it, and does not wait for that to be durable.
    fn append_after_unconfirmed(&self, _entry: &Entry, _unchanged_since: Version, _next: &Entry) {}

    /// Yields the entries after `after`, oldest first, each with the cursor that resumes after it.
    /// An error takes the place of entries that cannot be read.
    fn scan(&self, after: Cursor) -> Box<dyn Iterator<Item = Result<(Cursor, Entry)>> + Send>;

    /// Like `scan`, but yields what `work` makes of each run of entries, on any thread.
    fn scan_runs(&self, after: Cursor, work: Job<Vec<Stored>, AnyResult>) -> Items<AnyResult> {
        let run = move |(cursor, entry)| work(vec![Stored::parsed(cursor, entry)]);
        Box::new(self.scan(after).map(move |item| item.map(&run)))
    }

    /// The `leads` that an index knows of, oldest first, and the cursor after which a search has to
    /// scan. `None` if the store has no index that makes looking up many operations fast.
    ///
    /// An error among them may only mean that the index is out of date.
    fn leads(&self, _leads: Option<&Leads>) -> Option<(Items<Stored>, Cursor)> {
        None
    }

    /// Yields the entries whose [position](Cursor::position) is below `before`, newest first, each
    /// with its position. With `leads`, it may leave out others.
    fn scan_back(&self, before: u64, leads: Option<&Leads>) -> Items<(u64, Entry)>;

    /// The cursor after the last entry.
    fn end(&self) -> Result<Cursor>;

    /// Looks for the damage that a scan cannot see.
    fn check_beyond_scan(&self) -> Result<()> {
        Ok(())
    }

    fn state_counts(&self) -> Result<StateCounts>;

    /// Makes every handle that opens later check the whole log first, if the store is writable.
    /// Call it on finding damage in a part that opening does not read.
    fn mark_suspect(&self);

    /// The operations that need recovery. With `claiming`, only those that claim one of its files.
    fn open_operations(&self, claiming: Option<&BTreeSet<Claim>>) -> Result<Vec<OperationId>>;

    /// Takes all the locks or none, without waiting. They last until dropped or the process dies. A
    /// lock on a server can be lost sooner, so only `append` decides who wins.
    fn try_lock(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>>;

    /// Like `try_lock`, but others may share the locks too. They hold only on this machine.
    fn try_share(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>>;

    fn is_locked(&self, name: LockName<'_>) -> Result<bool>;

    /// For an operation that could not be locked. If its lock could have outlived its holder, this
    /// waits until that is clear. Returns whether the lock has ended.
    fn outwait_dead_holder(&self, _id: &OperationId) -> Result<bool> {
        Ok(false)
    }

    /// Takes the lock that a command's processes inherit. It lasts until the last of them is gone.
    fn lock_for_children(&self, attempt: Uuid) -> Result<Box<dyn Inheritable>>;

    /// Identifies the set of locks that this handle uses. It is recorded with each attempt.
    fn lock_set(&self) -> &str;

    /// Whether executors may be on other machines, and each call to the store crosses a network.
    fn spans_machines(&self) -> bool {
        false
    }

    /// The time by the one clock that all the store's users share. It is read during this call.
    fn clock(&self) -> Result<Moment> {
        Ok(now())
    }

    /// Whether `folder` is the same folder here as on `host`. `None` means on every host.
    fn shares_folder(&self, host: Option<&Host>, folder: &str) -> bool {
        // An attempt that was imported from a server may have run on any of its machines.
        host.and_then(Host::token_among_several).is_none()
            // `C:/work` is not absolute on Unix, nor `/work` on Windows.
            && std::path::Path::new(folder).is_absolute()
    }

    /// Stores content durably. The caller must hold the lock of `owner`. Until that is released,
    /// pruning keeps the blob even if no entry refers to it.
    fn put_blob(&self, owner: &OperationId, content: &mut dyn Read) -> Result<Digest>;

    /// Protects a blob that was just stored from pruning, for as long as this handle is open.
    fn keep_blob(&self, digest: Digest) -> Result<()>;

    /// Reading fails at the end if the content does not match `digest`.
    fn open_blob(&self, digest: Digest) -> Result<Box<dyn Read + Send>>;

    /// Removes a blob whose entries allow for its loss. It is no error if the blob is gone.
    fn remove_blob(&self, digest: Digest) -> Result<()>;

    /// Removes what a killed `put_blob` left. The caller holds the lock of `owner`.
    fn discard_partial_blob(&self, owner: &OperationId) -> Result<()>;

    /// Replaces each operation that was settled by `cutoff` with a tombstone, and removes the blobs
    /// that no entry refers to.
    fn prune(&self, cutoff: Timestamp) -> Result<Freed>;

    /// Makes the empty or missing folder `to` a copy of the store as it was at one moment.
    fn back_up(&self, disk: &dyn Disk, to: &Path) -> Result<()>;

    /// Returns the marker if this journal is a backup or was rolled back, and nobody has accepted that.
    fn backup_marker(&self) -> Result<Option<BackupMarker>> {
        Ok(None)
    }
}

/// Says that a journal is a backup, and lacks whatever came after it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct BackupMarker {
    /// When the backup was made, if that is on record.
    pub(crate) at: Option<Timestamp>,
    /// Whether it is on a server that lacks records which a machine saw.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_rolled_back: bool,
}

impl Display for BackupMarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_rolled_back {
            return f.write_str("missing the records that a failover or a restore has lost");
        }
        let made = self.at.map(|at| format!(" made at {at:.0}")).unwrap_or_default();
        write!(f, "a backup{made}, and lacks whatever happened after it was taken")
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Freed {
    pub(crate) operations: u64,
    pub(crate) blobs: u64,
    pub(crate) freed_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Only the entries that change the state. Their number does not grow with replays.
    State,
    WithNotes,
}

/// What a store needs to tell whether an operation has changed since it was loaded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version(pub(super) u128);

impl Version {
    /// The version of an operation with no entries.
    pub(crate) const NEW: Self = Self(0);

    /// For a note, which depends on nothing.
    pub(crate) const ANY: Self = Self(u128::MAX);
}

/// How many operations are in each state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StateCounts {
    /// A state that no operation is in is left out.
    pub(crate) counts: BTreeMap<State, u64>,
    /// The operations that most recently changed state, newest first.
    pub(crate) latest: Vec<OperationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Commit {
    /// Survives a kill. Becomes durable with the next durable entry.
    Written,
    Durable,
    /// Durable, and may use the room that is held back for outcomes on a full disk.
    Outcome,
    /// For an entry that the caller's answer does not depend on. The append fails with
    /// [`Busy`](crate::ErrorKind::Busy) as soon as another process is stuck holding the log.
    /// Otherwise the entry is written. A note is also made durable, at the latest on closing.
    Optional,
}

/// An entry that is waiting to be appended.
pub(crate) trait Queued: Send {
    /// Whether it is the first of its batch, so that some thread must call [`Store::lead_queue`].
    fn needs_leader(&self) -> bool;

    /// Whether `wait` would return at once. If not, `waker` is woken when it would.
    fn is_done(&mut self, waker: &Waker) -> bool;

    /// `None` if it was not appended, and is to be tried in the blocking way.
    fn wait(self: Box<Self>) -> Result<Option<Appended>>;
}

#[derive(Debug)]
pub(crate) struct Appended {
    pub(crate) version: Version,
    /// The operation's lock, if the entry was its first.
    pub(crate) lock: Option<Box<dyn LockGuard>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum LockName<'a> {
    /// Held by whoever executes, reconciles or resolves the operation.
    Operation(&'a OperationId),
    File(Claim),
    /// Held by the processes that an attempt started.
    Children(Uuid),
}

pub(crate) trait LockGuard: Debug + Send + Sync {}

pub(crate) trait Inheritable: Debug + Send + Sync {
    fn descriptor(&self) -> io::Result<crate::sys::Descriptor<'_>>;
}

impl dyn Store {
    /// A whole [`scan`](Store::scan), without the cursors.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Result<Entry>> + Send + use<> {
        self.map_entries(Cursor::default(), |entry| entry.into_entry().map(Some))
    }

    /// Yields what `work` makes of each entry after `after`, in order. It runs on several threads.
    pub(crate) fn map_entries<T: Send + 'static>(
        &self,
        after: Cursor,
        work: impl Fn(Stored) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> Items<T> {
        self.map_runs(after, move |run| {
            run.into_iter().filter_map(|it| work(it).transpose()).collect()
        })
    }

    /// Like [`map_entries`](Self::map_entries), for work on a run of entries at a time.
    pub(crate) fn map_runs<T: Send + 'static>(
        &self,
        after: Cursor,
        work: impl Fn(Vec<Stored>) -> Vec<Result<T>> + Send + Sync + 'static,
    ) -> Items<T> {
        let work = move |run| -> AnyResult { Box::new(work(run)) };
        Box::new(self.scan_runs(after, Arc::new(work)).flat_map(|run| match run {
            Ok(run) => *run.downcast::<Vec<Result<T>>>().expect("the job above has made it"),
            Err(error) => vec![Err(error)],
        }))
    }

    pub(crate) fn state_and_version(
        &self,
        id: &OperationId,
    ) -> Result<(Option<OperationState>, Version)> {
        let (entries, version) = self.load(id, Detail::State)?;
        Ok((replay_entries(id, &entries)?, version))
    }

    pub(crate) fn state(&self, id: &OperationId) -> Result<Option<OperationState>> {
        Ok(self.state_and_version(id)?.0)
    }

    pub(crate) fn existing_state(&self, id: &OperationId) -> Result<OperationState> {
        self.state(id)?.ok_or_else(|| id.not_found())
    }

    /// The name of the machine that has an operation's files or ran its command. `None` if this
    /// machine can examine them itself.
    pub(crate) fn remote_host(&self, state: &OperationState) -> Option<String> {
        let scope = &state.intent.scope;
        let folder = scope["root"].as_str().or(scope["cwd"].as_str())?;
        state.hosts().find(|host| !self.shares_folder(Some(host), folder)).map(|host| host.name)
    }

    /// Stores arguments, which were checked when they came in.
    pub(crate) fn put_args(&self, owner: &OperationId, args: &Arc<Value>) -> Result<Payload> {
        if fits_inline(args) { Ok(Payload::Json(args.clone())) } else { self.put(owner, args) }
    }

    /// Stores JSON text so that it reads back exactly.
    pub(crate) fn put_json(&self, owner: &OperationId, text: &str) -> Result<Payload> {
        let in_blob = || self.put_blob(owner, &mut text.as_bytes()).map(Payload::Blob);
        inline_json(text).map_or_else(in_blob, Ok)
    }

    /// Stores one of our own types.
    pub(crate) fn put(&self, owner: &OperationId, value: &impl Serialize) -> Result<Payload> {
        self.put_json(owner, &serde_json::to_string(value).expect("our types are JSON"))
    }

    /// The inner error means that the JSON is intact, but is not a `T`.
    pub(crate) fn try_get<T: DeserializeOwned>(
        &self,
        payload: &Payload,
    ) -> Result<serde_json::Result<T>> {
        let digest = match payload {
            Payload::Json(value) => return Ok(T::deserialize(&**value)),
            Payload::Blob(digest) => *digest,
        };
        let mut text = Vec::new();
        let read = self.open_blob(digest)?.read_to_end(&mut text);
        read.map_err(|cause| unreadable(digest, cause))?;
        Ok(serde_json::from_slice(&text))
    }

    /// Reads one of our own types.
    pub(crate) fn get<T: DeserializeOwned>(&self, payload: &Payload) -> Result<T> {
        self.try_get(payload)?.map_err(Error::newer_format)
    }

    pub(crate) fn get_value<'a>(&self, payload: &'a Payload) -> Result<Cow<'a, Value>> {
        match payload {
            Payload::Json(value) => Ok(Cow::Borrowed(value)),
            Payload::Blob(_) => self.get(payload).map(Cow::Owned),
        }
    }
}

/// The error for a blob that could be opened but not read.
pub(crate) fn unreadable(blob: Digest, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::InvalidData => Error::damaged(with_causes(&cause)),
        _ => Error::io("read the blob", Path::new(&blob.to_string()), cause),
    })
}

pub(super) fn tombstone_entry(id: &OperationId, at: Timestamp, tombstone: Tombstone) -> Entry {
    Entry::plain(id.clone(), at, Some(tombstone.state), vec![Event::Pruned(tombstone)])
}

/// `None` if the JSON needs a blob. If it is too deep or too precise for a `Value`, it would make its
/// record unreadable.
pub(crate) fn inline_json(text: &str) -> Option<Payload> {
    let value = (text.len() <= MAX_INLINE_BYTES).then(|| json::parse_lossless(text))?.ok()?;
    Some(Payload::Json(value.into()))
}

pub(crate) fn fits_inline(value: &Value) -> bool {
    json::fits(value, MAX_INLINE_BYTES)
}

pub(crate) fn replay_entries(
    id: &OperationId,
    entries: &[Entry],
) -> Result<Option<OperationState>> {
    replay(entries).map_err(|illegal| Error::damaged(format_args!("{id} has {illegal}")))
}

/// Reads a blob, and fails at the end if the content does not match its hash.
pub(crate) struct VerifyingReader<R> {
    content: R,
    hasher: blake3::Hasher,
    digest: Digest,
    name: String,
}

impl<R: Read + Send + 'static> VerifyingReader<R> {
    pub(super) fn boxed(content: R, digest: Digest, name: String) -> Box<dyn Read + Send> {
        Box::new(Self::new(content, digest, name))
    }
}

impl<R> VerifyingReader<R> {
    pub(crate) fn new(content: R, digest: Digest, name: String) -> Self {
        Self { content, hasher: blake3::Hasher::new(), digest, name }
    }
}

impl<R: Read> Read for VerifyingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.content.read(buffer)?;
        self.hasher.update(&buffer[..read]);
        if read == 0 && !buffer.is_empty() && Digest::from(self.hasher.finalize()) != self.digest {
            let message = format!("{} does not match its hash", self.name);
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(read)
    }
}
