//! Freeing what settled operations no longer need.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::Journal;
use super::ledger::now;
use crate::error::Result;
use crate::store::Freed;

/// What [`Journal::prune`] did. As JSON it is what `journal prune --json` prints.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Pruned(Freed);

impl Pruned {
    /// How many operations this call turned into tombstones.
    pub fn operations(&self) -> u64 {
        self.0.operations
    }

    /// How many stored arguments, results and undo copies it removed from `blobs/`.
    pub fn blobs(&self) -> u64 {
        self.0.blobs
    }

    /// By how much the log and the blobs shrank.
    pub fn freed_bytes(&self) -> u64 {
        self.0.freed_bytes
    }
}

impl Journal {
    /// Frees the arguments, results, timelines and undo copies of the operations that were settled
    /// more than `older_than` ago, and compacts the log.
    ///
    /// Each leaves a tombstone, so its ID is protected for good: a repeat of a `done` operation is
    /// a replay without a value, and other arguments are a conflict. Unsettled operations stay
    /// whole, and so does a call that a person denied and may yet approve.
    ///
    /// It is safe beside running operations and under a crash. Calling it again finishes the work.
    ///
    /// ```
    /// use std::time::Duration;
    /// use action_journal::{Journal, Operation, Outcome};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    ///
    /// let refund = Operation::new("refund:order-17", "refund", &5000)?;
    /// assert_eq!(journal.run(refund.clone(), |_| Ok("receipt".to_owned()))?.name(), "done");
    /// assert_eq!(journal.prune(Duration::ZERO)?.operations(), 1);
    ///
    /// let outcome = journal.run::<String>(refund, |_| unreachable!())?;
    /// assert!(matches!(outcome, Outcome::Done(done) if done.value().is_none()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Busy`](crate::ErrorKind::Busy) if another prune or a backup is under way, and
    /// if the journal is damaged or cannot be written. It needs up to 5 MiB of free space to start.
    pub fn prune(&self, older_than: Duration) -> Result<Pruned> {
        self.prune_before(now().wall.checked_sub(older_than).unwrap_or(Timestamp::MIN))
    }

    pub(crate) fn prune_before(&self, cutoff: Timestamp) -> Result<Pruned> {
        let freed = self.store().prune(cutoff)?;
        tracing::info!(operations = freed.operations, bytes = freed.freed_bytes, "pruned");
        Ok(Pruned(freed))
    }
}
