//! The index's tables, and lookups in them.

use std::collections::BTreeMap;
use std::fmt;

use redb::{ReadOnlyDatabase, ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::backend::{Backend, Fault, builder, catch_panic, decode, ensure};
use super::counts::{self, COUNTS};
use super::memory::{Change, OpenOperations, Places};
use crate::model::OperationId;
use crate::store::local::folder::INDEX;
use crate::store::position::{Bookmark, Seq};
use crate::store::{Detail, StateCounts};
use crate::sys::{Access, Dir, if_present};

/// A [`Row`] for each operation, by the hash of its ID.
pub(super) const OPERATIONS: TableDefinition<u128, &[u8]> = TableDefinition::new("operations");
/// Notes, by the hash of the ID and the record's number. In a row, replays would make it grow.
pub(super) const NOTES: TableDefinition<(u128, u64), &[u8]> = TableDefinition::new("notes");
pub(super) const CHECKPOINT: TableDefinition<(), &[u8]> = TableDefinition::new("checkpoint");

/// How far the index goes. It is written in the same transaction as the rows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(super) journal: Uuid,
    pub(crate) last: Bookmark,
    pub(crate) open: OpenOperations,
    pub(crate) state_counts: StateCounts,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    /// The ID and the states let a repair tell which operation a lost record was about.
    pub(crate) id: OperationId,
    pub(crate) changes: Vec<Change>,
}

/// Opened read-only, which costs no write and no sync.
pub(crate) struct Index(ReadOnlyDatabase);

impl Index {
    /// `None` if there is no index.
    pub(crate) fn open(
        folder: &dyn Dir,
        journal: Uuid,
    ) -> Result<Option<(Self, Checkpoint)>, Fault> {
        catch_panic(|| {
            let Some(file) = if_present(folder.open_for_locks(INDEX, Access::Read))? else {
                return Ok(None);
            };
            let database = builder().open_read_only_with_backend(Backend(file))?;
            let checkpoint =
                read_checkpoint(&database.begin_read()?.open_table(CHECKPOINT)?, journal)?;
            let checkpoint = checkpoint.ok_or_else(|| Fault::unsound("it has no checkpoint"))?;
            Ok(Some((Self(database), checkpoint)))
        })
    }

    /// The records up to `through`, which a checkpoint of this index has reached.
    pub(crate) fn places(
        &self,
        id: &OperationId,
        detail: Detail,
        through: Seq,
    ) -> Result<Places, Fault> {
        catch_panic(|| {
            let (key, transaction) = (key_of(id), self.0.begin_read()?);
            let count = counts::in_bucket(&transaction.open_table(COUNTS)?, key, through)?;
            let changes = checked_row(&transaction.open_table(OPERATIONS)?, key, count)?;
            let mut places = Places { changes, notes: Vec::new() };
            if detail == Detail::WithNotes {
                for note in transaction.open_table(NOTES)?.range((key, 0)..=(key, u64::MAX))? {
                    places.notes.push(decode(key, note?.1.value())?);
                }
            }
            // Another process may have taken the index further.
            places.retain(|place| place.seq <= through);
            Ok(places)
        })
    }

    /// Calls `visit` on each row. Then fails if any record up to `through` was missing.
    pub(crate) fn visit_rows(
        &self,
        through: Seq,
        mut visit: impl FnMut(Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        catch_panic(|| {
            let (transaction, mut found, mut last) = (self.0.begin_read()?, 0, None);
            for row in transaction.open_table(OPERATIONS)?.iter()? {
                let (key, value) = row?;
                // A page that appears twice could hide a missing one from the count.
                ensure(last.replace(key.value()) < Some(key.value()), "its rows are out of order")?;
                let row: Row = decode(key.value(), value.value())?;
                found += row.changes.len() as u64;
                visit(row)?;
            }
            let expected = counts::in_all(&transaction.open_table(COUNTS)?, through)?;
            ensure(found == expected, "a row is missing or out of date")
        })
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

pub(super) fn key_of(id: &OperationId) -> u128 {
    let mut hash = [0; 16];
    blake3::Hasher::new().update(id.as_str().as_bytes()).finalize_xof().fill(&mut hash);
    u128::from_be_bytes(hash)
}

/// Checks that the bucket of `key` has `count` records, and returns the changes in its row.
fn checked_row(
    table: &impl ReadableTable<u128, &'static [u8]>,
    key: u128,
    count: u64,
) -> Result<Vec<Change>, Fault> {
    let mut rows = BTreeMap::<u128, Row>::new();
    for row in table.range(counts::bucket(key))? {
        let (found, value) = row?;
        rows.insert(found.value(), decode(found.value(), value.value())?);
    }
    let found: usize = rows.range(counts::bucket(key)).map(|(_, row)| row.changes.len()).sum();
    ensure(found as u64 == count, "a row is missing or out of date")?;
    Ok(rows.remove(&key).map(|row| row.changes).unwrap_or_default())
}

pub(super) fn read_checkpoint(
    table: &impl ReadableTable<(), &'static [u8]>,
    journal: Uuid,
) -> Result<Option<Checkpoint>, Fault> {
    let Some(value) = table.get(())? else { return Ok(None) };
    let checkpoint: Checkpoint = decode(0, value.value())?;
    ensure(checkpoint.journal == journal, "it belongs to another journal")?;
    Ok(Some(checkpoint))
}

/// A full filter then has about one false positive in a hundred.
const BITS_PER_ID: usize = 10;
/// Limits the filter's memory to 10 MiB.
const MAX_IDS: u64 = 4 << 20;

/// A Bloom filter of the IDs in the index. It saves a busy handle the lookup of each new ID.
///
/// It exists only in memory, and is built from a scan that is proven to have seen every row. So it
/// may mistake a new ID for an old one, but never the reverse.
pub(crate) struct BloomFilter {
    filter: fastbloom::BloomFilter,
    room: usize,
}

impl BloomFilter {
    /// Returns the filter and the last record that it covers. Returns `None` if the index is
    /// unsound, changing or too large, or once `is_wanted` returns `false`.
    pub(crate) fn of_index(
        folder: &dyn Dir,
        journal: Uuid,
        is_wanted: impl Fn() -> bool,
    ) -> Option<(Self, Seq)> {
        let (index, checkpoint) = Index::open(folder, journal).ok()??;
        let ids: u64 = checkpoint.state_counts.counts.values().sum();
        if ids > MAX_IDS {
            return None;
        }
        // Double the capacity, so that all rebuilds together cost at most twice the last one.
        let (room, through) = (2 * ids.max(64) as usize, checkpoint.last.place.seq);
        let filter = fastbloom::BloomFilter::with_num_bits(room * BITS_PER_ID).expected_items(room);
        let mut bloom = Self { filter, room };
        let add = |row: Row| {
            bloom.add(&row.id);
            is_wanted().then_some(()).ok_or_else(|| Fault::Unavailable("it was closed".to_owned()))
        };
        index.visit_rows(through, add).ok()?;
        Some((bloom, through))
    }

    pub(crate) fn add(&mut self, id: &OperationId) {
        let was_there = self.filter.insert(id);
        self.room = self.room.saturating_sub(usize::from(!was_there));
    }

    pub(crate) fn rules_out(&self, id: &OperationId) -> bool {
        !self.filter.contains(id)
    }

    /// A full filter is still correct, but its false positives increase.
    pub(crate) fn is_full(&self) -> bool {
        self.room == 0
    }
}

impl fmt::Debug for BloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomFilter").field("room", &self.room).finish_non_exhaustive()
    }
}
