//! Writes a [table](super::table) from its leaves up, in one pass and in bounded memory.

use std::io;

use super::block::{BlockBuilder, KeyHash, Pointer, checksum, put_bytes, shared_len};
use super::table::TableRoot;
use crate::sys::File;

/// Tests get all the levels of the tree from a few keys.
const LEAF_BYTES: usize = if cfg!(test) { 64 } else { 2048 };
const CHILDREN: usize = if cfg!(test) { 2 } else { 64 };

const WRITE_BYTES: usize = 256 << 10;

const LEAF: usize = 0;
const TWIG: usize = 1;
const ROOT: usize = 3;

pub(super) struct TableWriter<'a> {
    file: &'a dyn File,
    written: u64,
    unwritten: Vec<u8>,
    /// The unfinished block of each level, with a lower bound of the keys below it.
    levels: [(BlockBuilder, Vec<u8>); ROOT + 1],
    /// Those of the unfinished twig's keys.
    hashes: Vec<KeyHash>,
    last_key: Vec<u8>,
}

impl<'a> TableWriter<'a> {
    pub(super) fn new(file: &'a dyn File) -> Self {
        let (unwritten, levels, hashes, last_key) = Default::default();
        Self { file, written: 0, unwritten, levels, hashes, last_key }
    }

    /// Each key must be greater than the one before.
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        assert!(*self.last_key < *key, "a table's keys are in order");
        if self.levels[LEAF].0.bytes.len() + value.len() > LEAF_BYTES {
            self.end_block(LEAF)?;
        }
        let (leaf, bound) = &mut self.levels[LEAF];
        if leaf.keys == 0 {
            *bound = key[..=shared_len(&self.last_key, key)].to_vec();
        }
        leaf.push(key, value);
        self.hashes.push(KeyHash::of(key));
        key.clone_into(&mut self.last_key);
        Ok(())
    }

    /// Writes what is left. It does not sync.
    pub(super) fn finish(mut self, number: u64) -> io::Result<TableRoot> {
        (LEAF..ROOT).try_for_each(|level| self.end_block(level))?;
        self.write()?;
        let block = std::mem::take(&mut self.levels[ROOT].0.bytes);
        Ok(TableRoot { number, bytes: self.written, block })
    }

    fn end_block(&mut self, level: usize) -> io::Result<()> {
        let [(block, bound), (parent, parent_bound), ..] = &mut self.levels[level..] else {
            unreachable!("the root is not written to the file");
        };
        if block.keys == 0 {
            return Ok(());
        }
        let start = self.unwritten.len();
        if level == TWIG {
            put_bytes(&mut self.unwritten, &KeyHash::filter_of(&self.hashes));
            self.hashes.clear();
        }
        self.unwritten.extend_from_slice(&block.bytes);
        block.clear();
        let (bytes, offset) = (&self.unwritten[start..], self.written + start as u64);
        let len = bytes.len().try_into().map_err(io::Error::other)?;
        if parent.keys == 0 {
            parent_bound.clone_from(bound);
        }
        parent.push(bound, &Pointer { offset, len, checksum: checksum(bytes) }.encode());
        if parent.keys == CHILDREN && level + 1 < ROOT {
            self.end_block(level + 1)?;
        }
        if self.unwritten.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> io::Result<()> {
        self.file.write_at(self.written, &self.unwritten)?;
        self.written += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::super::table::{CacheSize, Table};
    use super::*;
    use crate::sys::{Disk as _, SystemDisk};

    fn key() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(0..4_u8, 1..7)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn table_answers_as_a_sorted_map_does(
            map in prop::collection::btree_map(key(), prop::collection::vec(any::<u8>(), 0..90), 0..120),
            starts in prop::collection::vec(key(), 20),
        ) {
            let dir = tempfile::tempdir().unwrap();
            let file = SystemDisk.open_dir(dir.path()).unwrap().create("table", 0o600).unwrap();
            let mut writer = TableWriter::new(&*file);
            map.iter().for_each(|(key, value)| writer.push(key, value).unwrap());
            let root = writer.finish(1).unwrap();
            let table = Table::new(file, root, &CacheSize::default()).unwrap();

            for start in starts.iter().chain(map.keys()) {
                let (mut rows, mut found) = (table.rows_from(start).unwrap(), BTreeMap::new());
                while !rows.is_at_end() {
                    found.insert(rows.key().to_vec(), rows.value().to_vec());
                    rows.advance().unwrap();
                }
                prop_assert_eq!(found, map.clone().split_off(start));

                // The filter lets through each key, and each start of keys that ends at its first zero.
                let group = start.split_inclusive(|&byte| byte == 0).next().unwrap();
                let is_of_group = |key: &&Vec<u8>| *key == group || group.ends_with(&[0]) && key.starts_with(group);
                if let Some(first) = map.keys().find(is_of_group) {
                    let rows = table.rows_like(group, KeyHash::of(group)).unwrap();
                    prop_assert_eq!((rows.is_at_end(), rows.key()), (false, &first[..]));
                }
            }
        }
    }
}
