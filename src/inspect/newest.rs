//! Lists operations newest first, a batch at a time, at a cost that does not grow with history.
//!
//! It reads the log backwards, and looks an operation up on meeting one of its *leads*: an entry
//! that meets the query's narrowest condition. The operation is listed at its oldest lead. New
//! entries do not move that, so no operation is listed twice, and a position is all that a caller
//! needs in order to go on.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::inspector::is_obsolete;
use super::listing::Accumulator;
use super::query::Matched;
use super::{Inspector, Query, Summary};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Entry, OperationId, State};
use crate::store::Detail;
use crate::store::leads::Leads;

/// How many entries one batch reads at most.
const MAX_ENTRIES: usize = 8192;

/// Some of the operations that match a query, newest first. See [`Inspector::newest`].
#[derive(Clone, Debug)]
pub struct Batch {
    operations: Vec<Summary>,
    progress: Progress,
}

/// How far a backward scan has come.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    /// The position of the oldest entry that was read, unless the log has no older one.
    pub(super) next: Option<u64>,
    /// The time of that entry.
    pub(super) reached: Option<Timestamp>,
    pub(super) damage: Option<Error>,
}

impl Inspector {
    /// Up to `limit` matching operations, newest first. To go on, pass the batch's
    /// [`next`](Batch::next) as `before`.
    ///
    /// One call reads at most 8,192 entries of the log. A batch can therefore be short or empty
    /// although older operations match. Operations are in the order in which they began. Under a
    /// filter by text, caller, time or state, the order may be that in which they first matched.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation, Query};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// for id in ["mail:1", "mail:2", "mail:3"] {
    ///     assert_eq!(journal.run(Operation::new(id, "send_mail", id)?, |_| Ok(()))?.name(), "done");
    /// }
    ///
    /// let inspector = Inspector::open(journal.path())?;
    /// let first = inspector.newest(&Query::new(), None, 2)?;
    /// assert_eq!(first.operations()[0].id(), "mail:3");
    /// let second = inspector.newest(&Query::new(), first.next(), 2)?;
    /// assert_eq!((second.operations()[0].id(), second.next()), ("mail:1", None));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the query asks for duplicates or for what was never retried, since those depend on the
    /// whole log; and if the journal cannot be read. Damage is no error: see [`Batch::damage`].
    pub fn newest(&self, query: &Query, before: Option<u64>, limit: usize) -> Result<Batch> {
        let (found, progress) = self.newest_with_entries(query, before, limit, |it, _| it)?;
        Ok(Batch { operations: found, progress })
    }

    /// Like [`newest`](Self::newest), for a view that needs more than each operation's summary.
    pub(super) fn newest_with_entries<T>(
        &self,
        query: &Query,
        before: Option<u64>,
        limit: usize,
        view: impl Fn(Summary, &[Entry]) -> T,
    ) -> Result<(Vec<T>, Progress)> {
        if query.duplicates || query.never_retried {
            let message = "duplicates, and what was never retried, cannot be listed newest first";
            return Err(Error::invalid(
                message,
                "`journal inspect` lists them, from the whole log",
            ));
        }
        let mut search = Search { inspector: self, query, before, salvaged: None, damage: None };
        let (mut found, mut matches) = (Vec::new(), HashMap::new());
        let mut progress = self.read_back(before, query.leads().as_ref(), |entry| {
            if !entry.op.is_internal() && search.is_lead(&entry)? {
                if !matches.contains_key(&entry.op) {
                    matches.insert(entry.op.clone(), search.look_up(&entry.op, &view)?);
                }
                let is_oldest_lead = |(lead, _): &mut (_, T)| *lead == (entry.at, entry.state);
                let listed = matches.get_mut(&entry.op).and_then(|it| it.take_if(is_oldest_lead));
                found.extend(listed.map(|(_, it)| it));
            }
            Ok(found.len() < limit)
        })?;
        progress.damage = progress.damage.or(search.damage);
        Ok((found, progress))
    }

    /// Visits one batch of entries, newest first, for as long as `visit` returns `true`. With
    /// `leads`, it may pass over the others.
    pub(super) fn read_back(
        &self,
        before: Option<u64>,
        leads: Option<&Leads>,
        mut visit: impl FnMut(Entry) -> Result<bool>,
    ) -> Result<Progress> {
        let (mut progress, mut room) = (Progress::default(), MAX_ENTRIES);
        for item in self.store.scan_back(before.unwrap_or(u64::MAX), leads) {
            match item {
                Ok(_) if room == 0 => return Ok(progress),
                Ok((position, entry)) => {
                    (progress.next, progress.reached) = (Some(position), Some(entry.at));
                    room = if visit(entry)? { room - 1 } else { 0 };
                }
                Err(error) => note_damage(&mut progress.damage, error)?,
            }
        }
        Ok(Progress { next: None, ..progress })
    }
}

/// Tells one entry of an operation from its others.
type EntryKey = (Timestamp, Option<State>);

struct Search<'a> {
    inspector: &'a Inspector,
    query: &'a Query,
    before: Option<u64>,
    /// What is left of this batch's operations, once a look-up has met damage.
    salvaged: Option<HashMap<OperationId, Vec<Entry>>>,
    damage: Option<Error>,
}

impl Search<'_> {
    fn is_lead(&mut self, entry: &Entry) -> Result<bool> {
        let is_lead = self.query.is_lead(&*self.inspector.store, entry);
        is_lead.or_else(|error| self.pass_over(entry, error).map(|()| false))
    }

    /// If the operation matches, returns its oldest lead and its view.
    fn look_up<T>(
        &mut self,
        id: &OperationId,
        view: impl Fn(Summary, &[Entry]) -> T,
    ) -> Result<Option<(EntryKey, T)>> {
        let (entries, mut matched, mut lead) = (self.load(id)?, Matched::default(), None);
        for entry in &entries {
            let checked = self.query.match_entry(&*self.inspector.store, entry, &mut matched);
            checked.or_else(|error| self.pass_over(entry, error))?;
            if lead.is_none() && self.is_lead(entry)? {
                lead = Some((entry.at, entry.state));
            }
        }
        let summary = self.inspector.checked_summary(self.query, &entries, matched);
        Ok(lead.zip(summary.map(|summary| view(summary, &entries))))
    }

    fn load(&mut self, id: &OperationId) -> Result<Vec<Entry>> {
        if self.salvaged.is_none() {
            match self.inspector.store.load(id, Detail::WithNotes) {
                Ok((entries, _)) => return Ok(entries),
                Err(error) => note_damage(&mut self.damage, error)?,
            }
            self.salvaged = Some(self.salvage()?);
        }
        Ok(self.salvaged.as_mut().and_then(|all| all.remove(id)).unwrap_or_default())
    }

    /// Reads the whole log once, for all the operations that this batch could list.
    fn salvage(&self) -> Result<HashMap<OperationId, Vec<Entry>>> {
        let mut ids = HashSet::new();
        self.inspector.read_back(self.before, self.query.leads().as_ref(), |entry| {
            ids.insert(entry.op);
            Ok(true)
        })?;
        let mut salvaged = HashMap::<_, Vec<Entry>>::new();
        for entry in self.inspector.entries().flatten().filter(|entry| ids.contains(&entry.op)) {
            Accumulator::add(salvaged.entry(entry.op.clone()).or_default(), entry);
        }
        Ok(salvaged)
    }

    /// Goes on without a blob of `entry` that is damaged, or that a prune has just removed.
    fn pass_over(&mut self, entry: &Entry, error: Error) -> Result<()> {
        match is_obsolete(&*self.inspector.store, entry) {
            true => Ok(()),
            false => note_damage(&mut self.damage, error),
        }
    }
}

/// Keeps the first damage, and returns any other error.
fn note_damage(first: &mut Option<Error>, error: Error) -> Result<()> {
    if error.kind() != ErrorKind::Damaged {
        return Err(error);
    }
    first.get_or_insert(error);
    Ok(())
}

impl Batch {
    /// The operations, newest first.
    pub fn operations(&self) -> &[Summary] {
        &self.operations
    }

    /// Where the next batch starts, or `None` if this one reached the start of the log. The position
    /// stays valid while the log grows or is pruned, and in any handle of the same journal.
    pub fn next(&self) -> Option<u64> {
        self.progress.next
    }

    /// Set if this batch met damage. It then lists what could still be read.
    pub fn damage(&self) -> Option<&Error> {
        self.progress.damage.as_ref()
    }
}
