//! The adapter to redb. It runs redb on the [`File`] interface, limits its waits, checksums its
//! values, and turns its errors and panics into a [`Fault`].

use std::fmt::Display;
use std::io;
use std::io::ErrorKind::{InvalidData, TimedOut, UnexpectedEof};
use std::ops::{Bound, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use redb::{BackendError, ConcurrencyMode, StorageBackend};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::{File, Lock};
use crate::wait::WaitLimit;

type IoResult<T> = Result<T, BackendError>;

/// redb holds its blocking locks for microseconds. A process that holds one this long is paused,
/// and reading the log is faster than waiting for it.
const LOCK_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Backend(pub(super) Box<dyn File>);

impl Backend {
    fn acquire(&self, lock: Lock) -> IoResult<()> {
        let is_locked = WaitLimit::new(LOCK_LIMIT).until(|| self.0.try_lock(&lock))?;
        if is_locked { Ok(()) } else { Err(io::Error::from(TimedOut).into()) }
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> IoResult<u64> {
        Ok(self.0.stat()?.len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> IoResult<()> {
        let is_whole = self.0.read_at(offset, out)? == out.len();
        if is_whole { Ok(()) } else { Err(io::Error::from(UnexpectedEof).into()) }
    }

    fn set_len(&self, len: u64) -> IoResult<()> {
        Ok(self.0.set_len(len)?)
    }

    fn sync_data(&self) -> IoResult<()> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> IoResult<()> {
        Ok(self.0.write_at(offset, data)?)
    }

    fn close(&self) -> IoResult<()> {
        self.unlock_range(Bound::Unbounded, Bound::Unbounded)
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> IoResult<bool> {
        Ok(self.0.try_lock(&Lock::Exclusive(range(start, end)))?)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> IoResult<bool> {
        Ok(self.0.try_lock(&Lock::Shared(range(start, end)))?)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> IoResult<()> {
        self.acquire(Lock::Exclusive(range(start, end)))
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> IoResult<()> {
        self.acquire(Lock::Shared(range(start, end)))
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> IoResult<()> {
        Ok(self.0.unlock(&Lock::Exclusive(range(start, end)))?)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> IoResult<bool> {
        Ok(self.0.is_locked(range(start, end))?)
    }
}

fn range(start: Bound<u64>, end: Bound<u64>) -> Range<u64> {
    let start = match start {
        Bound::Unbounded => 0,
        Bound::Included(first) => first,
        Bound::Excluded(before) => before.saturating_add(1),
    };
    let end = match end {
        Bound::Unbounded => u64::MAX,
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(after) => after,
    };
    start..end
}

/// redb's default is 1 GiB.
const CACHE_BYTES: usize = 4 << 20;

pub(super) fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(CACHE_BYTES);
    builder
}

/// Why the index cannot answer. The log always can.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// The index is corrupt or belongs to another journal, and must be rebuilt.
    #[error("{0}")]
    Unsound(String),
    /// The index cannot be read now, but may be later.
    #[error("{0}")]
    Unavailable(String),
}

impl Fault {
    pub(super) fn unsound(why: impl Display) -> Self {
        Self::Unsound(why.to_string())
    }
}

/// Declares the index unsound unless `condition` holds.
pub(super) fn ensure(condition: bool, otherwise: &str) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(Fault::unsound(otherwise)) }
}

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        use redb::Error::{
            DatabaseAlreadyOpen, Io, LockProtocolMismatch, PreviousIo, RepairAborted,
        };
        match error.into() {
            Io(error) if matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Self::unsound(error)
            }
            error @ (Io(_) | PreviousIo | RepairAborted | DatabaseAlreadyOpen
            | LockProtocolMismatch) => Self::Unavailable(error.to_string()),
            error => Self::unsound(error),
        }
    }
}

/// redb may panic on a damaged file, and a library must not bring down its host program.
pub(super) fn catch_panic<T, E: From<Fault>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Fault::unsound("it is damaged").into()))
}

const CHECKSUM_BYTES: usize = 8;

/// Changing it makes every existing index fail its checksums, and so be rebuilt.
const LAYOUT: &[u8] = b"3";

/// Encodes a value with bincode, and adds a checksum that also covers the key. redb verifies its
/// own checksums only during a repair, so a flipped bit would otherwise go unnoticed.
pub(super) fn encode(key: u128, value: &impl Serialize) -> Vec<u8> {
    let encoded = bincode::serde::encode_to_vec(value, bincode::config::standard());
    let mut bytes = encoded.expect("index values are plain data");
    bytes.extend(checksum(key, &bytes));
    bytes
}

pub(super) fn decode<T: DeserializeOwned>(key: u128, bytes: &[u8]) -> Result<T, Fault> {
    let checked = bytes.split_last_chunk().filter(|(body, sum)| **sum == checksum(key, body));
    let (body, _) = checked.ok_or_else(|| Fault::unsound("a value fails its checksum"))?;
    let decoded = bincode::serde::decode_from_slice(body, bincode::config::standard());
    decoded.map(|(value, _)| value).map_err(Fault::unsound)
}

fn checksum(key: u128, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut sum = [0; CHECKSUM_BYTES];
    let mut hasher = blake3::Hasher::new();
    hasher.update(LAYOUT).update(&key.to_le_bytes()).update(body).finalize_xof().fill(&mut sum);
    sum
}
