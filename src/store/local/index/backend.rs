//! Runs redb on the disk seam, and puts a limit on its waits.

use std::io;
use std::ops::{Bound, Range};
use std::time::Duration;

use redb::{BackendError, StorageBackend};

use crate::sys::{File, Lock};
use crate::wait::WaitLimit;

/// redb holds its blocking locks for microseconds. Past this, the holder is paused, and reading
/// the log is better than waiting for it.
const LOCK_LIMIT: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, BackendError>;

#[derive(Debug)]
pub(super) struct Backend(pub(super) Box<dyn File>);

impl Backend {
    fn acquire(&self, lock: Lock) -> Result<()> {
        match WaitLimit::new(LOCK_LIMIT).until(|| self.0.try_lock(&lock))? {
            true => Ok(()),
            false => Err(io::Error::from(io::ErrorKind::TimedOut).into()),
        }
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64> {
        Ok(self.0.stat()?.len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self.0.read_at(offset, out)? == out.len() {
            true => Ok(()),
            false => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
        }
    }

    fn set_len(&self, len: u64) -> Result<()> {
        Ok(self.0.set_len(len)?)
    }

    fn sync_data(&self) -> Result<()> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        Ok(self.0.write_at(offset, data)?)
    }

    fn close(&self) -> Result<()> {
        self.unlock_range(Bound::Unbounded, Bound::Unbounded)
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        Ok(self.0.try_lock(&Lock::Exclusive(range(start, end)))?)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        Ok(self.0.try_lock(&Lock::Shared(range(start, end)))?)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.acquire(Lock::Exclusive(range(start, end)))
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.acquire(Lock::Shared(range(start, end)))
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        Ok(self.0.unlock(&Lock::Exclusive(range(start, end)))?)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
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
