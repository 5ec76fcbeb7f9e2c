//! Follows the log as it grows.

use std::fmt;

use serde::Serialize;

use super::query::Matched;
use super::timeline::timeline;
use super::{Inspector, Query, Summary, TimelineEvent};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Entry;
use crate::store::{Cursor, Detail};

/// An iterator over new events of the operations that match a query. See [`Inspector::follow`].
///
/// It never blocks. `None` means that there is nothing new yet, so call `next` again later.
pub struct Follow<'a> {
    inspector: &'a Inspector,
    query: Query,
    read: Cursor,
    scan: Option<Scan>,
}

type Scan = Box<dyn Iterator<Item = Result<(Cursor, Entry)>> + Send>;

/// Events of one operation that were recorded together. As JSON it is a line of
/// `journal inspect --follow --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Update {
    #[serde(flatten)]
    summary: Summary,
    events: Vec<TimelineEvent>,
}

impl Inspector {
    /// Follows the log from now on, or from the query's [`since`](Query::since). An event is
    /// included if its operation matched the query when the event was recorded.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation, Query, State};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// let inspector = Inspector::open(journal.path())?;
    /// let mut done = inspector.follow(&Query::new().state(State::Done))?;
    /// assert!(done.next().is_none());
    ///
    /// let outcome = journal.run(Operation::new("mail:17", "send_mail", "hello")?, |_| Ok(()))?;
    /// assert_eq!(outcome.name(), "done");
    /// assert_eq!(done.next().unwrap()?.summary().id(), "mail:17");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the query asks for duplicates, or the journal is damaged or cannot be read.
    pub fn follow(&self, query: &Query) -> Result<Follow<'_>> {
        if query.duplicates {
            return Err(Error::invalid("duplicates cannot be followed", "list them instead"));
        }
        let end = self.store.end()?;
        let read = if query.period.since.is_some() { Cursor::default() } else { end };
        Ok(Follow { inspector: self, query: query.clone(), read, scan: None })
    }
}

impl Follow<'_> {
    fn update(&self, entry: &Entry) -> Result<Option<Update>> {
        let (store, query) = (&*self.inspector.store, &self.query);
        if entry.op.is_internal() || !query.period.overlaps(entry.at, entry.at) {
            return Ok(None);
        }
        let (mut entries, _) = store.load(&entry.op, Detail::WithNotes)?;
        // The operation may have gone further since, or have been pruned.
        let is_this = |other: &Entry| {
            (other.at, other.state, &other.context) == (entry.at, entry.state, &entry.context)
        };
        let Some(at) = entries.iter().rposition(is_this) else { return Ok(None) };
        entries.truncate(at + 1);

        let mut matched = Matched::default();
        entries.iter().try_for_each(|entry| query.match_entry(store, entry, &mut matched))?;
        let summary = Summary::of(&entries).filter(|found| query.may_match(matched, found.state()));
        let Some(summary) = summary else { return Ok(None) };
        let summary = self.inspector.with_status(summary);
        let events = timeline(&entries).split_off(timeline(&entries[..at]).len());
        let is_wanted = query.matches_status(&summary) && !events.is_empty();
        Ok(is_wanted.then_some(Update { summary, events }))
    }
}

impl Iterator for Follow<'_> {
    type Item = Result<Update>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let scan = self.scan.get_or_insert_with(|| self.inspector.store.scan(self.read));
            let Some(item) = scan.next() else {
                self.scan = None;
                return None;
            };
            // A writer has not committed yet. Later records must wait for it, to stay in order.
            if item.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy) {
                continue;
            }
            let update = item.and_then(|(cursor, entry)| {
                self.read = cursor;
                self.update(&entry)
            });
            if let Some(update) = update.transpose() {
                return Some(update);
            }
        }
    }
}

impl fmt::Debug for Follow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follow").field("query", &self.query).finish_non_exhaustive()
    }
}

impl Update {
    /// The operation's summary after these events.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The events, oldest first.
    pub fn events(&self) -> &[TimelineEvent] {
        &self.events
    }
}
