//! The [`Store`] trait, which is all that the rest of the crate knows of storage.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::position::Cursor;
use crate::error::{Error, Result, with_causes};
use crate::model::{
    Claim, Digest, Entry, Host, OperationId, OperationState, Payload, State, json, replay,
};
use crate::sys::Disk;

/// Larger JSON goes into a blob, which costs two more syncs.
const MAX_INLINE_BYTES: usize = 16 << 10;

/// How many operations a [`StateCounts`] names.
pub(super) const LATEST: usize = 20;

pub(crate) trait Store: Debug + Send + Sync {
    /// Tells this journal from every other.
    fn journal_id(&self) -> Uuid;

    /// An operation's entries from its last restatement on, oldest first. A store that can write
    /// makes them durable first.
    fn load(&self, id: &OperationId, detail: Detail) -> Result<(Vec<Entry>, Version)>;

    /// Appends `entry`, unless its operation's state has changed since `unchanged_since`, in
    /// which case it returns `None`. A note goes in regardless.
    ///
    /// A store that may not know all that has run refuses an entry that leads to an effect.
    ///
    /// After an error the entry may or may not be on record.
    fn append(
        &self,
        entry: &Entry,
        unchanged_since: Version,
        how: Commit,
    ) -> Result<Option<Version>>;

    /// Locks an operation and appends its first entry, in one step. `None` if it has entries
    /// already or is locked, and from a store for which that would save nothing.
    fn lock_and_begin(&self, _first: &Entry) -> Result<Option<(Box<dyn LockGuard>, Version)>> {
        Ok(None)
    }

    /// Every entry after `after` that can be read, oldest first, with an error in place of those
    /// that cannot. Each comes with the cursor that resumes after it.
    fn scan(&self, after: Cursor) -> Box<dyn Iterator<Item = Result<(Cursor, Entry)>> + Send>;

    /// The cursor after the last entry.
    fn end(&self) -> Result<Cursor>;

    /// Looks for the damage that a scan cannot see.
    fn check_beyond_scan(&self) -> Result<()> {
        Ok(())
    }

    fn state_counts(&self) -> Result<StateCounts>;

    /// Makes each handle that opens later check everything first, if the store can be written. It is
    /// for damage that was found where they would not look.
    fn raise_suspicion(&self);

    /// The operations that recovery has work on, or only those that claim one of some files.
    fn open_operations(&self, claiming: Option<&BTreeSet<Claim>>) -> Result<Vec<OperationId>>;

    /// Takes all the locks or none, without waiting. They last until dropped or the process dies.
    /// Against other machines they can be lost sooner, so `append` is what decides.
    fn try_lock(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>>;

    fn is_locked(&self, name: LockName<'_>) -> Result<bool>;

    /// Takes the lock that a command's processes inherit. It lasts until the last of them is gone.
    fn lock_for_children(&self, attempt: Uuid) -> Result<Box<dyn Inheritable>>;

    /// Names the set of locks that this handle works in, to be recorded with each attempt.
    fn lock_set(&self) -> &str;

    /// Whether executors may be on other machines, and each call to the store crosses a network.
    fn spans_machines(&self) -> bool {
        false
    }

    /// Whether `folder` is, from here, the one that `host` meant by it. `None` is any host.
    fn sees(&self, host: Option<&Host>, _folder: &str) -> bool {
        // What was imported from a server may have run on any of its machines.
        host.and_then(Host::token_among_several).is_none()
    }

    /// Stores content durably. The caller holds the lock of `owner`, and until it lets go, pruning
    /// leaves the blob alone although no entry names it.
    fn put_blob(&self, owner: &OperationId, content: &mut dyn Read) -> Result<Digest>;

    /// Has pruning leave a blob that was just put alone for as long as this handle is open.
    fn keep_blob(&self, digest: Digest) -> Result<()>;

    /// Reading fails at the end if the content does not match `digest`.
    fn open_blob(&self, digest: Digest) -> Result<Box<dyn Read + Send>>;

    /// Removes what a killed `put_blob` left. The caller holds the lock of `owner`.
    fn discard_partial_blob(&self, owner: &OperationId) -> Result<()>;

    /// Leaves only a tombstone of each operation that was settled by `cutoff`, and removes the
    /// blobs that no entry names.
    fn prune(&self, cutoff: Timestamp) -> Result<Freed>;

    /// Makes the empty or missing folder `to` a copy of the store as it was at one moment.
    fn back_up(&self, disk: &dyn Disk, to: &Path) -> Result<()>;
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Freed {
    pub(crate) operations: u64,
    pub(crate) blobs: u64,
    pub(crate) freed_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Only the entries that bear on the state. Their number does not grow with replays.
    State,
    WithNotes,
}

/// What a store needs to tell whether an operation has changed since it was loaded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version(pub(super) u128);

impl Version {
    /// For a note, which depends on nothing.
    pub(crate) const ANY: Self = Self(u128::MAX);
}

/// The operations of a store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StateCounts {
    /// A state that no operation is in is left out.
    pub(crate) counts: BTreeMap<State, u64>,
    /// The last few to change state, newest first.
    pub(crate) latest: Vec<OperationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Commit {
    /// Survives the process. Becomes durable with the next entry that does.
    Written,
    Durable,
    /// Durable, and may use the room that is held back for outcomes on a full disk.
    Outcome,
    /// For what an answer can do without. It fails with [`Busy`](crate::ErrorKind::Busy) as soon as
    /// another process is seen to hold up the log. If it goes in, a note is durable, and any
    /// other entry is only written.
    Optional,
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
    fn descriptor(&self) -> io::Result<BorrowedFd<'_>>;
}

impl dyn Store {
    /// A whole [`scan`](Store::scan), without the cursors.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Result<Entry>> + Send + use<> {
        self.scan(Cursor::default()).map(|item| item.map(|(_, entry)| entry))
    }

    pub(crate) fn op_state(&self, id: &OperationId) -> Result<(Option<OperationState>, Version)> {
        let (entries, version) = self.load(id, Detail::State)?;
        Ok((op_state_of(id, &entries)?, version))
    }

    /// The name of the machine that has an operation's files or ran its command, if what they show
    /// cannot be seen from here.
    pub(crate) fn elsewhere(&self, op_state: &OperationState) -> Option<String> {
        let scope = &op_state.intent.scope;
        let folder = scope["root"].as_str().or(scope["cwd"].as_str())?;
        op_state.hosts().find(|host| !self.sees(Some(host), folder)).map(|host| host.name)
    }

    /// Stores arguments, which were checked when they came in.
    pub(crate) fn put_args(&self, owner: &OperationId, args: &Arc<Value>) -> Result<Payload> {
        match fits_inline(args) {
            true => Ok(Payload::Json(args.clone())),
            false => self.put(owner, args),
        }
    }

    /// Stores JSON text so that it reads back exactly.
    pub(crate) fn put_json(&self, owner: &OperationId, text: &str) -> Result<Payload> {
        // What is too deep or too exact for a `Value` would make the whole record unreadable.
        match (text.len() <= MAX_INLINE_BYTES).then(|| json::parse_lossless(text)) {
            Some(Ok(value)) => Ok(Payload::Json(value.into())),
            Some(Err(_)) | None => self.put_blob(owner, &mut text.as_bytes()).map(Payload::Blob),
        }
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

/// Why a blob that was opened could not be read.
pub(crate) fn unreadable(blob: Digest, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::InvalidData => Error::damaged(with_causes(&cause)),
        _ => Error::io("read the blob", Path::new(&blob.to_string()), cause),
    })
}

pub(crate) fn fits_inline(value: &Value) -> bool {
    json::fits(value, MAX_INLINE_BYTES)
}

pub(crate) fn op_state_of(id: &OperationId, entries: &[Entry]) -> Result<Option<OperationState>> {
    replay(entries).map_err(|illegal| Error::damaged(format_args!("{id} has {illegal}")))
}

/// Reads a blob, and fails at the end if the content does not match its hash.
pub(super) struct VerifyingReader<R> {
    content: R,
    hasher: blake3::Hasher,
    digest: Digest,
    name: String,
}

impl<R: Read + Send + 'static> VerifyingReader<R> {
    pub(super) fn boxed(content: R, digest: Digest, name: String) -> Box<dyn Read + Send> {
        Box::new(Self { content, hasher: blake3::Hasher::new(), digest, name })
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
