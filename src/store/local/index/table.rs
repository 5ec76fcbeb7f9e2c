//! A table: a file of sorted keys and their values, which never changes once it is written.
//!
//! It is a tree of four levels. The *root*, which the checkpoint holds, points to *branches*, those
//! to *twigs*, and those to *leaves*, which have the keys. Each pointer is filed under a lower bound
//! of the keys that it leads to. A twig also has a Bloom filter of its keys. Twigs are kept in memory
//! once they are read, so looking for an absent key usually reads nothing.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};

use super::block::{BlockReader, KeyHash, Pointer, checksum, take_bytes};
use super::fault::{Fault, ensure};
use crate::sys::File;

/// Enough for the twigs of about twelve million operations. Others are read each time.
const CACHE_BYTES: usize = 24 << 20;

/// What the checkpoint says of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TableRoot {
    /// The number in its file's name.
    pub(super) number: u64,
    pub(super) bytes: u64,
    pub(super) block: Vec<u8>,
}

/// How many bytes of twigs some tables keep in memory together.
pub(super) type CacheSize = Arc<AtomicUsize>;

pub(super) struct Table {
    pub(super) root: TableRoot,
    file: Box<dyn File>,
    branches: Children<Children<Vec<u8>>>,
    cache_size: CacheSize,
}

/// The pointers in a root or a branch, each with what it leads to once that is in memory.
struct Children<T>(Vec<(Vec<u8>, Pointer, OnceBox<T>)>);

impl<T> Children<T> {
    fn decode(block: &[u8]) -> Result<Self, Fault> {
        let (mut block, mut children) = (BlockReader::new(block), Vec::new());
        while block.advance()? {
            children.push((block.key().to_vec(), Pointer::decode(block.value())?, OnceBox::new()));
        }
        Ok(Self(children))
    }

    /// The child that has `key`, if any has.
    fn find(&self, key: &[u8]) -> usize {
        self.0.partition_point(|(bound, ..)| **bound <= *key).saturating_sub(1)
    }
}

/// A twig's place in its table: the number of its branch, and its own number in that.
type TwigPlace = (usize, usize);

impl Table {
    pub(super) fn new(
        file: Box<dyn File>,
        root: TableRoot,
        cache_size: &CacheSize,
    ) -> Result<Self, Fault> {
        let (branches, cache_size) = (Children::decode(&root.block)?, cache_size.clone());
        Ok(Self { root, file, branches, cache_size })
    }

    pub(super) fn file(&self) -> &dyn File {
        &*self.file
    }

    /// The rows whose keys are `start` or greater.
    pub(super) fn rows_from(&self, start: &[u8]) -> Result<Rows<'_>, Fault> {
        self.seek(start, None)
    }

    /// Like [`rows_from`](Self::rows_from), but there may be none if no key has this `hash`.
    pub(super) fn rows_like(&self, start: &[u8], hash: KeyHash) -> Result<Rows<'_>, Fault> {
        self.seek(start, Some(hash))
    }

    fn seek(&self, start: &[u8], hash: Option<KeyHash>) -> Result<Rows<'_>, Fault> {
        let branch = self.branches.find(start);
        let place = (branch, self.branch(branch)?.map_or(0, |twigs| twigs.find(start)));
        let (leaves, leaf) = Default::default();
        let mut rows = Rows { table: self, twig: place, leaves, leaf, is_at_end: true };
        let Some(twig) = self.twig(place)? else { return Ok(rows) };
        let (filter, pointers) = split_twig(&twig)?;
        if hash.is_some_and(|hash| !hash.may_be_in(filter)) {
            return Ok(rows);
        }
        rows.leaves = leaves_from(pointers, start)?;
        rows.is_at_end = false;
        while rows.advance()? && rows.key() < start {}
        Ok(rows)
    }

    fn branch(&self, number: usize) -> Result<Option<&Children<Vec<u8>>>, Fault> {
        let Some((_, pointer, kept)) = self.branches.0.get(number) else { return Ok(None) };
        kept.get_or_try_init(|| Children::decode(&self.read(*pointer)?).map(Box::new)).map(Some)
    }

    fn twig(&self, (branch, twig): TwigPlace) -> Result<Option<Cow<'_, [u8]>>, Fault> {
        let Some((_, pointer, kept)) = self.branch(branch)?.and_then(|it| it.0.get(twig)) else {
            return Ok(None);
        };
        if kept.get().is_none() {
            let bytes = self.read(*pointer)?;
            if self.cache_size.load(Relaxed) >= CACHE_BYTES {
                return Ok(Some(Cow::Owned(bytes)));
            }
            if kept.set(Box::new(bytes)).is_ok() {
                self.cache_size.fetch_add(pointer.len as usize, Relaxed);
            }
        }
        Ok(kept.get().map(|bytes| Cow::Borrowed(&bytes[..])))
    }

    fn read(&self, pointer: Pointer) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; pointer.len as usize];
        let is_whole =
            self.file.read_at(pointer.offset, &mut bytes).map_err(Fault::unsound)? == bytes.len();
        ensure(is_whole && checksum(&bytes) == pointer.checksum, "a block fails its checksum")?;
        Ok(bytes)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let branches = self.branches.0.iter().filter_map(|(.., branch)| branch.get());
        let twigs = branches.flat_map(|branch| &branch.0).filter_map(|(.., twig)| twig.get());
        self.cache_size.fetch_sub(twigs.map(Vec::len).sum(), Relaxed);
    }
}

/// A twig's filter, and its block of pointers.
fn split_twig(mut twig: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    Ok((take_bytes(&mut twig)?, twig))
}

/// The leaves of a twig that may have `start` or greater keys, the last one first.
fn leaves_from(pointers: &[u8], start: &[u8]) -> Result<Vec<Pointer>, Fault> {
    let (mut block, mut leaves) = (BlockReader::new(pointers), Vec::with_capacity(64));
    while block.advance()? {
        if block.key() <= start {
            leaves.clear();
        }
        leaves.push(Pointer::decode(block.value())?);
    }
    leaves.reverse();
    Ok(leaves)
}

/// A position in a table. Unless it is at the end, it is at a row.
pub(super) struct Rows<'a> {
    table: &'a Table,
    twig: TwigPlace,
    /// The twig's unread leaves, the last one first.
    leaves: Vec<Pointer>,
    leaf: BlockReader<Vec<u8>>,
    is_at_end: bool,
}

impl Rows<'_> {
    pub(super) fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    pub(super) fn key(&self) -> &[u8] {
        self.leaf.key()
    }

    pub(super) fn value(&self) -> &[u8] {
        self.leaf.value()
    }

    /// Returns `false` at the end.
    pub(super) fn advance(&mut self) -> Result<bool, Fault> {
        while !self.is_at_end && !self.leaf.advance()? {
            match self.leaves.pop() {
                Some(leaf) => self.leaf = BlockReader::new(self.table.read(leaf)?),
                None => self.enter_next_twig()?,
            }
        }
        Ok(!self.is_at_end)
    }

    fn enter_next_twig(&mut self) -> Result<(), Fault> {
        let (branch, twig) = self.twig;
        for place in [(branch, twig + 1), (branch + 1, 0)] {
            if let Some(twig) = self.table.twig(place)? {
                (self.twig, self.leaves) = (place, leaves_from(split_twig(&twig)?.1, b"")?);
                return Ok(());
            }
        }
        self.is_at_end = true;
        Ok(())
    }
}
