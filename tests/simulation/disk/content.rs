//! A file's bytes: what reads show, what the disk holds, and the versions in between.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::loss::{DataLoss, Unsynced};

pub(crate) const SECTOR: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    cached: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    /// Each version that a sector has had since the last sync. Any one may have been written back.
    dirty: BTreeMap<usize, Vec<Vec<u8>>>,
    lengths: Vec<usize>,
}

impl Content {
    pub(super) fn durably(bytes: Vec<u8>) -> Self {
        let bytes = Arc::new(bytes);
        Self { cached: bytes.clone(), durable: bytes, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.cached
    }

    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        if !bytes.is_empty() {
            self.set_len(end.max(self.cached.len()));
            Arc::make_mut(&mut self.cached)[offset..end].copy_from_slice(bytes);
            self.mark_dirty(offset..end);
        }
    }

    pub(super) fn set_len(&mut self, len: usize) {
        let before = self.cached.len();
        if len != before {
            resize(&mut self.cached, len);
            self.lengths.push(len);
            // Growing over what was cut off earlier must hide it.
            let stale = self.dirty.keys().next_back().map_or(0, |last| (last + 1) * SECTOR);
            self.mark_dirty(before..len.min(stale.max(self.durable.len())));
        }
    }

    pub(super) fn sync(&mut self) {
        self.write_back(0, DataLoss::KeepAll, self.cached.len());
    }

    /// Every sector counts as clean afterwards, whether or not it reached the disk.
    pub(super) fn fail_sync(&mut self, node: usize, loss: DataLoss) {
        self.write_back(node, loss, self.surviving_len(node, loss));
        self.lengths.push(self.cached.len());
    }

    pub(super) fn cut_power(&mut self, node: usize, loss: DataLoss) {
        self.write_back(node, loss, self.surviving_len(node, loss));
        self.cached = self.durable.clone();
    }

    fn surviving_len(&self, node: usize, loss: DataLoss) -> usize {
        let kept = loss.survivors(node, Unsynced::Length, self.lengths.len());
        self.lengths[..kept].last().copied().unwrap_or(self.durable.len())
    }

    fn write_back(&mut self, node: usize, loss: DataLoss, len: usize) {
        resize(&mut self.durable, len);
        self.lengths.clear();
        for (sector, versions) in std::mem::take(&mut self.dirty) {
            let kept = loss.survivors(node, Unsynced::Sector(sector), versions.len());
            let start = sector * SECTOR;
            if let Some(version) = versions[..kept].last().filter(|_| start < len) {
                let len = version.len().min(len - start);
                Arc::make_mut(&mut self.durable)[start..start + len]
                    .copy_from_slice(&version[..len]);
            }
        }
    }

    fn mark_dirty(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        for sector in range.start / SECTOR..range.end.div_ceil(SECTOR) {
            let bytes = &self.cached[sector * SECTOR..self.cached.len().min((sector + 1) * SECTOR)];
            self.dirty.entry(sector).or_default().push(bytes.to_vec());
        }
    }
}

/// `Vec::resize` fills byte by byte in a debug build.
fn resize(bytes: &mut Arc<Vec<u8>>, len: usize) {
    match len.checked_sub(bytes.len()) {
        Some(0) => {}
        Some(more) => Arc::make_mut(bytes).extend_from_slice(&vec![0; more]),
        None => Arc::make_mut(bytes).truncate(len),
    }
}
