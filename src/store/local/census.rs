//! Counts operations by state: the index's own count, corrected for the records after it.

use std::cmp::Reverse;
use std::sync::Arc;

use super::index::{Checkpoint, Index};
use super::log::{Mark, Reader, Segments};
use super::recent::Recent;
use crate::error::Result;
use crate::model::{OperationId, State};
use crate::store::{Cursor, Detail, LATEST, StateCounts};

/// With the end of the log. It takes no longer in a journal with a long history.
pub(super) fn take(
    segments: &Arc<Segments>,
    mark: &Mark,
    index: Option<(Index, Checkpoint)>,
) -> Result<(StateCounts, Cursor)> {
    let (index, checkpoint) = index.unzip();
    let Checkpoint { last, mut census, .. } = checkpoint.unwrap_or_default();
    let (mut reader, mut recent) = (Reader::after(segments.clone(), last)?, Recent::default());
    while reader.visit_next(mark, |record| recent.add_record(record))? {}

    for (id, places) in &recent.places {
        let indexed = index.as_ref().map(|index| index.places(id, Detail::State, last.place.seq));
        let Ok(before) = indexed.transpose() else { return take(segments, mark, None) };
        census.count(id, before.and_then(|before| before.state()), places.state());
    }
    census.note_latest(&recent);
    Ok((census, Cursor(reader.last())))
}

impl StateCounts {
    /// Moves one operation from a state, or from nowhere, into another.
    pub(super) fn count(&mut self, id: &OperationId, from: Option<State>, to: Option<State>) {
        let Some(to) = to.filter(|_| !id.is_internal()) else { return };
        *self.counts.entry(to).or_default() += 1;
        if let Some(count) = from.and_then(|from| self.counts.get_mut(&from)) {
            *count -= 1;
        }
        self.counts.retain(|_, count| *count > 0);
    }

    pub(super) fn note_latest(&mut self, recent: &Recent) {
        let operations = recent.places.iter().filter(|(id, _)| !id.is_internal());
        let mut changed: Vec<_> =
            operations.filter_map(|(id, places)| Some((places.changes.last()?, id))).collect();
        changed.sort_unstable_by_key(|(change, _)| Reverse(change.place.seq));
        let mut latest: Vec<_> = changed.iter().take(LATEST).map(|&(_, id)| id.clone()).collect();
        self.latest.retain(|id| !latest.contains(id));
        latest.append(&mut self.latest);
        latest.truncate(LATEST);
        self.latest = latest;
    }
}
