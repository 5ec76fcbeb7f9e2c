//! An in-memory index of one stretch of the log, usually the records after the checkpoint.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::error::Result;
use crate::model::{Claim, Entry, OperationId, State};
use crate::store::interface::{LATEST, StateCounts};
use crate::store::local::log::{EntryReader, Head, Reader, Record, Segments};
use crate::store::position::{Place, Seq};

/// The operations that need recovery, each with the files that it claims.
pub(crate) type OpenOperations = BTreeMap<OperationId, Vec<Claim>>;

#[derive(Debug, Default)]
pub(crate) struct MemoryIndex {
    pub(crate) places: HashMap<OperationId, Places>,
    /// Covers the whole log up to the last record, and not only this stretch.
    pub(crate) open: OpenOperations,
}

/// One operation's records, oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Places {
    pub(crate) changes: Vec<Change>,
    pub(crate) notes: Vec<Place>,
}

/// A record that is not a note, and the state that it led to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) place: Place,
    pub(crate) state: State,
}

/// The fields of an entry that the index needs.
#[derive(Clone, Debug)]
pub(crate) struct EntrySummary {
    pub(crate) op: OperationId,
    pub(crate) state: Option<State>,
    pub(super) claims_if_open: Option<Vec<Claim>>,
}

impl EntrySummary {
    pub(crate) fn of(entry: &Entry) -> Self {
        let claims_if_open = entry.open.then(|| entry.claims.clone());
        Self { op: entry.op.clone(), state: entry.state, claims_if_open }
    }
}

impl MemoryIndex {
    /// Adds the records up to `end`, which is known to exist.
    pub(crate) fn read_through(&mut self, reader: &mut Reader, end: Seq) -> Result<()> {
        while reader.last().place.seq < end {
            match reader.next()? {
                Some(record) => self.add_record(record),
                None => return Err(reader.broken_chain()),
            }
        }
        Ok(())
    }

    pub(crate) fn add_record(&mut self, record: Record<'_>) {
        self.add_head(record.place, record.head);
    }

    pub(crate) fn add_head(&mut self, place: Place, head: Head) {
        for (place, tombstone) in head.packed(place) {
            self.add(EntrySummary::of(tombstone), place);
        }
        let Head { op, state, open, claims, .. } = head;
        if let Some(op) = op {
            self.add(EntrySummary { op, state, claims_if_open: open.then_some(claims) }, place);
        }
    }

    pub(crate) fn add(&mut self, summary: EntrySummary, place: Place) {
        let EntrySummary { op, state, claims_if_open } = summary;
        let Some(state) = state else {
            return self.places.entry(op).or_default().notes.push(place);
        };
        match claims_if_open {
            Some(claims) => self.open.insert(op.clone(), claims),
            None => self.open.remove(&op),
        };
        self.places.entry(op).or_default().changes.push(Change { place, state });
    }

    /// The claims of the pauses that are in force. Their key sorts before every operation's.
    pub(crate) fn paused(&self) -> &[Claim] {
        let first = self.open.first_key_value().filter(|(key, _)| key.is_of_pauses());
        first.map_or(&[], |(_, claims)| claims)
    }

    /// The operations that have changed, the latest first.
    pub(crate) fn latest(&self) -> impl Iterator<Item = &OperationId> {
        let changed = self.places.iter().filter_map(|(id, it)| Some((it.changes.last()?, id)));
        let mut changed = Vec::from_iter(changed);
        changed.sort_unstable_by_key(|(change, _)| Reverse(change.place.seq));
        changed.into_iter().map(|(_, id)| id)
    }

    pub(crate) fn forget_through(&mut self, seq: Seq) {
        self.places.retain(|_, places| {
            places.retain(|place| place.seq > seq);
            !(places.changes.is_empty() && places.notes.is_empty())
        });
    }
}

impl Places {
    pub(crate) fn retain(&mut self, keep: impl Fn(&Place) -> bool) {
        self.changes.retain(|change| keep(&change.place));
        self.notes.retain(keep);
    }

    /// Reads the records from the last restatement on, oldest first. The inner error is the place
    /// of a change that is missing, although no restatement replaces it.
    pub(crate) fn read(self, segments: &Segments) -> Result<Result<Vec<(Place, Entry)>, Place>> {
        let changes = self.changes.iter().map(|change| (change.place, false));
        let mut places = Vec::from_iter(changes.chain(self.notes.iter().map(|&it| (it, true))));
        places.sort_by_key(|(place, _)| Reverse(place.seq));
        places.dedup_by_key(|(place, _)| place.seq);
        let (mut records, mut log) = (Vec::with_capacity(places.len()), EntryReader::new(segments));
        for (place, is_note) in places {
            match log.read(place)? {
                Some(entry) if entry.is_restatement() => {
                    records.push((place, entry));
                    break;
                }
                Some(entry) => records.push((place, entry)),
                None if is_note => {}
                None => return Ok(Err(place)),
            }
        }
        records.reverse();
        Ok(Ok(records))
    }

    pub(crate) fn state(&self) -> Option<State> {
        self.changes.last().map(|change| change.state)
    }
}

impl StateCounts {
    /// Counts one operation's change of state. `from` is `None` for a new operation.
    pub(crate) fn count(&mut self, id: &OperationId, from: Option<State>, to: Option<State>) {
        let Some(to) = to.filter(|_| !id.is_internal()) else { return };
        *self.counts.entry(to).or_default() += 1;
        if let Some(count) = from.and_then(|from| self.counts.get_mut(&from)) {
            *count -= 1;
        }
        self.counts.retain(|_, count| *count > 0);
    }

    /// `changed` has the latest first, and can have an operation several times.
    pub(crate) fn note_latest<'a>(&mut self, changed: impl Iterator<Item = &'a OperationId>) {
        let earlier = std::mem::take(&mut self.latest);
        for id in changed.cloned().chain(earlier).filter(|id| !id.is_internal()) {
            if !self.latest.contains(&id) {
                self.latest.push(id);
            }
            if self.latest.len() == LATEST {
                break;
            }
        }
    }
}
