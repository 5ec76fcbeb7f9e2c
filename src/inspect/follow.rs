//! Watching the log as it grows.

use std::fmt;

use serde::Serialize;

use super::query::Met;
use super::timeline::timeline;
use super::{Inspector, Query, Summary, TimelineEvent};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Entry;
use crate::store::{Cursor, Detail};

/// What has happened to the operations that match a query. See [`Inspector::follow`].
///
/// It never waits for news. `None` means that there is nothing more for now, and it can be asked again.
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
    /// What happens from now on, or from the query's [`since`](Query::since), to the operations
    /// that match at the time.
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
        let (mut story, _) = store.load(&entry.op, Detail::WithNotes)?;
        // The operation may have gone further since, or have been pruned.
        let is_this = |other: &Entry| {
            (other.at, other.state, &other.context) == (entry.at, entry.state, &entry.context)
        };
        let Some(at) = story.iter().rposition(is_this) else { return Ok(None) };
        story.truncate(at + 1);

        let mut met = Met::default();
        story.iter().try_for_each(|entry| query.note(store, entry, &mut met))?;
        let summary = Summary::of(&story).filter(|found| query.may_match(met, found.state()));
        let Some(summary) = summary.map(|found| self.inspector.with_status(found)) else {
            return Ok(None);
        };
        let events = timeline(&story).split_off(timeline(&story[..at]).len());
        Ok((query.confirms(&summary) && !events.is_empty()).then_some(Update { summary, events }))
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
            // A writer is slow to commit, and what comes after its record has to wait for that.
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
    /// Where these events left the operation.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The events, oldest first.
    pub fn events(&self) -> &[TimelineEvent] {
        &self.events
    }
}
