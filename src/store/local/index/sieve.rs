//! A Bloom filter of the IDs in the index, which spares a busy handle the look-up of a new one.
//!
//! It lives in memory alone, and is made only from a scan that proves it has seen every row. So it
//! may take a new ID for an old one, and never the reverse.

use std::fmt;

use uuid::Uuid;

use super::{Fault, Index, Row};
use crate::model::OperationId;
use crate::store::local::log::Seq;
use crate::sys::Dir;

/// When it is full, about one new ID in a hundred is looked up in vain.
const BITS_PER_ID: usize = 10;
/// Bounds its memory to 10 MiB.
const MOST_IDS: u64 = 4 << 20;

pub(crate) struct BloomFilter {
    filter: fastbloom::BloomFilter,
    room: usize,
}

impl BloomFilter {
    /// With the last record that it covers. `None` if the index is unsound, changing or too large,
    /// or if the sieve stops being wanted.
    pub(crate) fn of_index(
        home: &dyn Dir,
        journal: Uuid,
        is_wanted: impl Fn() -> bool,
    ) -> Option<(Self, Seq)> {
        let (index, checkpoint) = Index::open(home, journal).ok()??;
        let ids: u64 = checkpoint.census.counts.values().sum();
        if ids > MOST_IDS {
            return None;
        }
        // Room for as many again, so that all its scans together cost no more than twice the last.
        let (room, through) = (2 * ids.max(64) as usize, checkpoint.last.place.seq);
        let filter = fastbloom::BloomFilter::with_num_bits(room * BITS_PER_ID).expected_items(room);
        let mut sieve = Self { filter, room };
        let add = |row: Row| {
            sieve.add(&row.id);
            is_wanted().then_some(()).ok_or_else(|| Fault::Unavailable("it was closed".to_owned()))
        };
        index.visit_rows(through, add).ok()?;
        Some((sieve, through))
    }

    pub(crate) fn add(&mut self, id: &OperationId) {
        let was_there = self.filter.insert(id);
        self.room = self.room.saturating_sub(usize::from(!was_there));
    }

    pub(crate) fn rules_out(&self, id: &OperationId) -> bool {
        !self.filter.contains(id)
    }

    /// It is still right then, and rules out less and less.
    pub(crate) fn is_full(&self) -> bool {
        self.room == 0
    }
}

impl fmt::Debug for BloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sieve").field("room", &self.room).finish_non_exhaustive()
    }
}
