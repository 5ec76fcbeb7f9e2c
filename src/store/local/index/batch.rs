//! Turns a stretch of the log into the rows of a new table.

use std::collections::{BTreeMap, HashMap};
use std::io;

use super::memory::{Change, EntrySummary, OpenOperations};
use super::rows::{self, Item, TIMES, TimedSpan};
use super::table_writer::TableWriter;
use crate::model::{OperationId, State};
use crate::store::position::{Place, Seq, Span};
use crate::store::stored::Stored;

/// Two records with one name share a span if no more than this lies between them.
const MAX_GAP_BYTES: u32 = 4 << 10;

/// What the index needs of one piece of the log. Any thread can work it out.
pub(super) struct PieceSummary {
    entries: Vec<(EntrySummary, Place)>,
    /// The rows for searches, by their keys up to the zero byte.
    values: Vec<(Vec<u8>, Vec<u8>)>,
}

impl PieceSummary {
    pub(super) fn of(entries: Vec<Stored>) -> Self {
        let (mut by_name, mut by_state) = (HashMap::new(), BTreeMap::new());
        let mut times: Option<TimedSpan> = None;
        for entry in &entries {
            let span = Span::of(entry.place());
            entry.visit_names(|field, name| {
                extend(by_name.entry(rows::name_key(field, name)).or_default(), span);
            });
            // An operation is open for as long as it is in one of the others.
            if let Some(state) = entry.state.filter(|state| state.can_be_settled()) {
                extend(by_state.entry(state).or_default(), span);
            }
            let at = entry
                .time()
                .map_or(i64::MIN..=i64::MAX, |at| at.as_microsecond()..=at.as_microsecond());
            let TimedSpan(all, range) = times.get_or_insert(TimedSpan(span, at.clone()));
            all.absorb(span, u32::MAX);
            *range = *range.start().min(at.start())..=*range.end().max(at.end());
        }
        let by_state = by_state.into_iter().map(|(state, spans)| (rows::state_key(state), spans));
        let values = by_name.into_iter().chain(by_state).map(|(key, spans)| (key, value(&spans)));
        let values = values.chain(times.map(|times| (TIMES.to_vec(), value(&[times])))).collect();
        let entries = entries.into_iter().map(|entry| {
            let place = entry.place();
            let Stored { id: op, state, claims_if_open, .. } = entry;
            (EntrySummary { op, state, claims_if_open }, place)
        });
        Self { entries: entries.collect(), values }
    }
}

fn extend(spans: &mut Vec<Span>, span: Span) {
    if !spans.last_mut().is_some_and(|last| last.absorb(span, MAX_GAP_BYTES)) {
        spans.push(span);
    }
}

fn value<'a, T: Item + 'a>(items: impl IntoIterator<Item = &'a T>) -> Vec<u8> {
    let mut value = Vec::new();
    items.into_iter().for_each(|item| item.put(&mut value));
    value
}

/// The rows for some consecutive pieces of the log.
#[derive(Default)]
pub(super) struct Batch {
    /// In the order of the log.
    changes: Vec<(OperationId, Change)>,
    /// All the other rows, by their keys up to the zero byte.
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    pub(super) entries: usize,
}

impl Batch {
    /// Also brings `open` up to date.
    pub(super) fn add(&mut self, piece: PieceSummary, open: &mut OpenOperations) {
        self.entries += piece.entries.len();
        for (EntrySummary { op, state, claims_if_open }, place) in piece.entries {
            let Some(state) = state else {
                place.put(self.values.entry(rows::notes_key(&op)).or_default());
                continue;
            };
            match claims_if_open {
                Some(claims) => open.insert(op.clone(), claims),
                None => open.remove(&op),
            };
            self.changes.push((op, Change { place, state }));
        }
        for (key, value) in piece.values {
            self.values.entry(key).or_default().extend(value);
        }
    }

    /// The operations that have changed, the latest first. One can come several times.
    pub(super) fn latest(&self) -> impl Iterator<Item = &OperationId> {
        self.changes.iter().rev().map(|(id, _)| id)
    }

    /// Writes the rows, and returns the last state of each operation that has changed. `last` is a
    /// record's number that no other batch ends with.
    pub(super) fn write(
        mut self,
        table: &mut TableWriter<'_>,
        last: Seq,
    ) -> io::Result<Vec<(OperationId, State)>> {
        self.changes.sort_by(|(a, _), (b, _)| a.cmp(b));
        let after_operations = self.values.split_off(rows::OPERATIONS);
        let write_all = |table: &mut TableWriter<'_>, values: BTreeMap<Vec<u8>, Vec<u8>>| {
            values.into_iter().try_for_each(|(key, it)| table.push(&rows::numbered(key, last), &it))
        };
        write_all(table, self.values)?;
        let mut states = Vec::new();
        for changes in self.changes.chunk_by(|(a, _), (b, _)| a == b) {
            let (id, Change { state, .. }) = &changes[changes.len() - 1];
            table.push(&rows::operation_key(id), &value(changes.iter().map(|(_, it)| it)))?;
            states.push((id.clone(), *state));
        }
        write_all(table, after_operations).map(|()| states)
    }
}
