//! Record counts, which prove that a lookup has missed nothing.
//!
//! redb verifies its checksums only during a repair. A lost write, or a flipped bit in a page
//! number, can expose a stale page. Its rows have valid checksums, but lack their latest records or
//! are missing altogether. Rows only grow, so a stale page always has too few records.
//!
//! Keys are grouped into buckets by their first bits. A tree of counts gives the number of records
//! in each bucket, and its root gives the last record that the index covers.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;

use redb::{ReadableTable, Table, TableDefinition};
use serde::{Deserialize, Serialize};

use super::backend::{Fault, decode, encode, ensure};
use crate::store::position::Seq;

/// The nodes of the tree. A node's key is a 1 bit, followed by the bits that lead to the node.
pub(super) const COUNTS: TableDefinition<u128, &[u8]> = TableDefinition::new("counts");

/// With a million operations, a bucket holds about four.
const LEVELS: u32 = 3;
const BITS_PER_LEVEL: u32 = 6;
const ROOT: u128 = 1;

#[derive(Serialize, Deserialize)]
struct Node {
    /// The last record that the index had when this was written.
    through: Seq,
    children: Vec<u64>,
}

/// The keys that share a bucket with `key`.
pub(super) fn bucket(key: u128) -> RangeInclusive<u128> {
    let rest = u128::MAX >> (LEVELS * BITS_PER_LEVEL);
    key & !rest..=key | rest
}

/// How many records the bucket of `key` must have, in an index that goes to `through` or further.
pub(super) fn in_bucket(
    table: &impl ReadableTable<u128, &'static [u8]>,
    key: u128,
    through: Seq,
) -> Result<u64, Fault> {
    let mut count = 0;
    for (id, child) in path(key) {
        let node = read(table, id)?;
        let is_current = match id {
            ROOT => node.through >= through,
            _ => node.children.iter().sum::<u64>() == count,
        };
        ensure(is_current, "its counts are out of date")?;
        count = node.children[child];
    }
    Ok(count)
}

/// How many records all the rows must have together, in an index that goes to `through`.
pub(super) fn in_all(
    table: &impl ReadableTable<u128, &'static [u8]>,
    through: Seq,
) -> Result<u64, Fault> {
    let root = read(table, ROOT)?;
    ensure(root.through == through, "its counts are out of date")?;
    Ok(root.children.iter().sum())
}

/// Adds the records in `span`, given as a count for each key. A stale count stays too small after
/// an addition, so only the root needs checking.
pub(super) fn add(
    table: &mut Table<'_, u128, &'static [u8]>,
    span: RangeInclusive<Seq>,
    records: impl Iterator<Item = (u128, usize)>,
) -> Result<(), Fault> {
    let mut nodes = BTreeMap::from([(ROOT, read(table, ROOT)?)]);
    ensure(nodes[&ROOT].through == *span.start(), "its counts and its checkpoint disagree")?;
    for (key, count) in records {
        for (id, child) in path(key) {
            let node = match nodes.entry(id) {
                Entry::Occupied(node) => node.into_mut(),
                Entry::Vacant(place) => place.insert(read(table, id)?),
            };
            node.children[child] += count as u64;
        }
    }
    for (id, node) in nodes {
        table.insert(id, &*encode(id, &Node { through: *span.end(), ..node }))?;
    }
    Ok(())
}

/// Each node on the way to the bucket of `key`, and the child to take.
fn path(key: u128) -> impl Iterator<Item = (u128, usize)> {
    (1..=LEVELS).map(move |level| {
        let bits = level * BITS_PER_LEVEL;
        let child = (ROOT << bits) | (key >> (u128::BITS - bits));
        (child >> BITS_PER_LEVEL, (child % (1 << BITS_PER_LEVEL)) as usize)
    })
}

fn read(table: &impl ReadableTable<u128, &'static [u8]>, id: u128) -> Result<Node, Fault> {
    match table.get(id)? {
        Some(value) => decode(id, value.value()),
        None => Ok(Node { through: Seq::default(), children: vec![0; 1 << BITS_PER_LEVEL] }),
    }
}
