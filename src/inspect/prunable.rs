//! Works out what a prune would take, without changing anything.

use std::time::Duration;

use jiff::Timestamp;

use super::listing::Accumulator;
use super::{Inspector, Query};
use crate::error::Result;
use crate::model::{Entry, Event, Tombstone};
use crate::store::replay_entries;
use crate::sys::now;

/// The entries that changed an operation's state. Their number does not grow with its replays.
struct StateChanges(Vec<Entry>);

impl Accumulator for StateChanges {
    fn starting_with(_: &Entry) -> Self {
        Self(Vec::new())
    }

    fn add(&mut self, entry: Entry) {
        if entry.state.is_some() {
            Accumulator::add(&mut self.0, entry);
        }
    }
}

impl StateChanges {
    fn is_prunable(&self, cutoff: Timestamp) -> Result<bool> {
        let Some(last) = self.0.last().filter(|last| last.at <= cutoff) else { return Ok(false) };
        if matches!(last.events[..], [Event::Pruned(_)]) {
            return Ok(false);
        }
        Ok(replay_entries(&last.op, &self.0)?.as_ref().and_then(Tombstone::of).is_some())
    }
}

impl Inspector {
    /// How many operations [`Journal::prune`](crate::Journal::prune) would turn into tombstones
    /// now. It reads the whole log.
    ///
    /// ```
    /// use std::time::Duration;
    /// use action_journal::{Inspector, Journal, Operation};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// assert_eq!(journal.run(Operation::new("mail:17", "send_mail", "hello")?, |_| Ok(()))?.name(), "done");
    ///
    /// let inspector = Inspector::open(journal.path())?;
    /// assert_eq!(inspector.prunable(Duration::from_secs(3600))?, 0);
    /// assert_eq!(inspector.prunable(Duration::ZERO)?, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the journal cannot be read, or is damaged.
    pub fn prunable(&self, older_than: Duration) -> Result<u64> {
        let cutoff = now().wall.checked_sub(older_than).unwrap_or(Timestamp::MIN);
        let all = self.list::<StateChanges>(self.select(&Query::new()));
        all.map(|changes| changes?.is_prunable(cutoff).map(u64::from)).sum()
    }
}
