//! The append lock, and what can be said of a process that does not let go of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::sys::{File, Lock};
use crate::wait::WaitLimit;

/// Appends take microseconds, so a process that holds the lock this long is stopped or stuck.
pub(crate) const LOCK_LIMIT: Duration = Duration::from_secs(30);

/// Holds the lock until it is dropped.
#[must_use]
pub(crate) struct Turn(Arc<dyn File>);

impl Turn {
    /// Waits for up to `limit`. `lock` is the open folder at `path`.
    pub(crate) fn take(lock: &Arc<dyn File>, limit: Duration, path: &Path) -> Result<Self> {
        let wait_limit = WaitLimit::new(limit);
        loop {
            match Self::try_take(lock, path)? {
                Some(turn) => return Ok(turn),
                None if wait_limit.pause() => {}
                None => return Err(busy(&**lock, path)),
            }
        }
    }

    pub(super) fn try_take(lock: &Arc<dyn File>, path: &Path) -> Result<Option<Self>> {
        Ok(lock.try_lock(&Lock::Whole).doing("lock", path)?.then(|| Self(lock.clone())))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Err(error) = self.0.unlock(&Lock::Whole) {
            tracing::warn!(%error, "the append lock is held until the journal is closed");
        }
    }
}

/// The error for a caller that has given up waiting for the lock.
pub(super) fn busy(lock: &dyn File, path: &Path) -> Error {
    let (who, hint) = match lock.lock_holder() {
        Some(holder) if holder.is_stopped => {
            let hint = format!("continue it with `kill -CONT {}`, or end it", holder.pid);
            (holder.to_string(), hint)
        }
        Some(holder) => (holder.to_string(), "find out why it is stuck, or end it".to_owned()),
        None => (
            "another process".to_owned(),
            "it may be in a paused container; `lsof` on the host shows who has the folder open. \
             Continue it or end it"
                .to_owned(),
        ),
    };
    Error::new(
        ErrorKind::Busy,
        format!("{who} holds the lock on {} and has not let go", path.display()),
        format!("{hint}, then repeat the call with the same ID"),
    )
}
