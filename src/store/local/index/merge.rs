//! Reads several tables as one, and decides which tables to merge.

use std::sync::Arc;

use super::fault::Fault;
use super::table::{Rows, Table};

/// The rows of several tables, in order. The values of one key are joined, the oldest table's first.
pub(super) struct MergedRows<'a> {
    /// Each with its table's age. The one to read next is last.
    #[allow(clippy::vec_box, reason = "they are large, and change places at every row")]
    sources: Vec<Box<(Rows<'a>, usize)>>,
    pub(super) key: Vec<u8>,
    pub(super) value: Vec<u8>,
}

impl<'a> MergedRows<'a> {
    /// It starts before the first row whose key is `start` or greater.
    pub(super) fn new(tables: &'a [Arc<Table>], start: &[u8]) -> Result<Self, Fault> {
        let mut merged = Self { sources: Vec::new(), key: Vec::new(), value: Vec::new() };
        for (age, table) in tables.iter().enumerate() {
            merged.insert(Box::new((table.rows_from(start)?, age)));
        }
        Ok(merged)
    }

    /// Returns `false` at the end.
    pub(super) fn advance(&mut self) -> Result<bool, Fault> {
        let Some(first) = self.sources.last() else { return Ok(false) };
        first.0.key().clone_into(&mut self.key);
        self.value.clear();
        while let Some(mut source) = self.sources.pop_if(|source| source.0.key() == self.key) {
            self.value.extend_from_slice(source.0.value());
            source.0.advance()?;
            self.insert(source);
        }
        Ok(true)
    }

    fn insert(&mut self, source: Box<(Rows<'a>, usize)>) {
        if !source.0.is_at_end() {
            let order = (source.0.key(), source.1);
            let at = self.sources.partition_point(|other| (other.0.key(), other.1) > order);
            self.sources.insert(at, source);
        }
    }
}

/// The first table that is no larger than all the newer ones together. Merging from there on keeps
/// the number of tables, and the number of times that a row is copied, near the logarithm of the size.
pub(super) fn first_to_merge(tables: &[Arc<Table>]) -> Option<usize> {
    let mut newer: u64 = tables.iter().map(|table| table.root.bytes).sum();
    tables.iter().position(|table| {
        newer -= table.root.bytes;
        table.root.bytes <= newer
    })
}
