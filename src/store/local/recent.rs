//! Where the records of a stretch of the log lie: the part of the index that is kept in memory.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::log::{Head, Place, Reader, Record, Segments, Seq};
use crate::error::Result;
use crate::model::{Claim, Entry, OperationId, State};

/// The operations that recovery has work on, each with the files that it claims.
pub(super) type OpenOperations = BTreeMap<OperationId, Vec<Claim>>;

#[derive(Debug, Default)]
pub(super) struct Recent {
    pub(super) places: HashMap<OperationId, Places>,
    /// As of the last record, over the whole log and not only this stretch.
    pub(super) open: OpenOperations,
}

/// One operation's records, oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Places {
    pub(super) changes: Vec<Change>,
    pub(super) notes: Vec<Place>,
}

/// A record that is not a note, and the state that it led to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    pub(super) place: Place,
    pub(super) state: State,
}

/// What is kept of an entry, besides its place.
#[derive(Clone, Debug)]
pub(super) struct EntrySummary {
    pub(super) op: OperationId,
    pub(super) state: Option<State>,
    claims_if_open: Option<Vec<Claim>>,
}

impl EntrySummary {
    pub(super) fn of(entry: &Entry) -> Self {
        let claims_if_open = entry.open.then(|| entry.claims.clone());
        Self { op: entry.op.clone(), state: entry.state, claims_if_open }
    }
}

impl Recent {
    pub(super) fn new(open: OpenOperations) -> Self {
        Self { places: HashMap::new(), open }
    }

    /// Adds the records up to `end`, which is known to exist.
    pub(super) fn read_through(&mut self, reader: &mut Reader, end: Seq) -> Result<()> {
        while reader.last().place.seq < end {
            match reader.next()? {
                Some(record) => self.add_record(record),
                None => return Err(reader.broken_chain()),
            }
        }
        Ok(())
    }

    pub(super) fn add_record(&mut self, record: Record<'_>) {
        self.add_head(record.place, record.head);
    }

    pub(super) fn add_head(&mut self, place: Place, Head { op, state, open, claims, .. }: Head) {
        if let Some(op) = op {
            self.add(EntrySummary { op, state, claims_if_open: open.then_some(claims) }, place);
        }
    }

    pub(super) fn add(
        &mut self,
        EntrySummary { op, state, claims_if_open }: EntrySummary,
        place: Place,
    ) {
        let Some(state) = state else {
            return self.places.entry(op).or_default().notes.push(place);
        };
        match claims_if_open {
            Some(claims) => self.open.insert(op.clone(), claims),
            None => self.open.remove(&op),
        };
        self.places.entry(op).or_default().changes.push(Change { place, state });
    }

    pub(super) fn forget_through(&mut self, seq: Seq) {
        self.places.retain(|_, places| {
            places.retain(|place| place.seq > seq);
            !(places.changes.is_empty() && places.notes.is_empty())
        });
    }
}

impl Places {
    pub(super) fn retain(&mut self, keep: impl Fn(&Place) -> bool) {
        self.changes.retain(|change| keep(&change.place));
        self.notes.retain(keep);
    }

    /// Reads the records back to the last restatement, and returns them oldest first. The inner
    /// error is a change that is gone although no restatement was found to stand in for it.
    pub(super) fn read(self, segments: &Segments) -> Result<Result<Vec<(Place, Entry)>, Place>> {
        let changes = self.changes.iter().map(|change| (change.place, false));
        let places = changes.chain(self.notes.iter().map(|&place| (place, true)));
        let places: BTreeMap<_, _> =
            places.map(|(place, is_note)| (place.seq, (place, is_note))).collect();
        let mut records = Vec::new();
        for (place, is_note) in places.into_values().rev() {
            match segments.read_record::<Entry>(place)? {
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

    pub(super) fn state(&self) -> Option<State> {
        self.changes.last().map(|change| change.state)
    }
}
