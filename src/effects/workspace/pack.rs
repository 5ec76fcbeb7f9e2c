//! The copies of a workspace's files, one after another in a single file that only grows.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::model::Digest;
use crate::sys::{Access, Dir, File, unless_present};

pub(super) const PACK: &str = "content";

/// Where some content lies in the pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Packed {
    pub(super) blake3: Digest,
    pub(super) offset: u64,
    pub(super) len: u32,
}

/// Several threads can add to it at once. The workspace's lock excludes other processes.
#[derive(Debug)]
pub(super) struct Pack {
    file: Box<dyn File>,
    len: AtomicU64,
    synced: AtomicU64,
}

impl Pack {
    pub(super) fn open(workspace: &dyn Dir) -> io::Result<Self> {
        unless_present(workspace.create(PACK, 0o600))?;
        let file = workspace.open(PACK, Access::ReadWrite)?;
        let len = file.stat()?.len;
        Ok(Self { file, len: len.into(), synced: len.into() })
    }

    /// An empty pack that has no name, and so is gone when it is dropped.
    pub(super) fn temporary(dir: &dyn Dir) -> io::Result<Self> {
        let name = format!("{}.tmp", uuid::Uuid::now_v7());
        let file = dir.create(&name, 0o600)?;
        dir.remove_file(&name).map(|()| Self { file, len: 0.into(), synced: 0.into() })
    }

    pub(super) fn len(&self) -> u64 {
        self.len.load(Relaxed)
    }

    /// Adds `content`, unless it is what `earlier` holds.
    pub(super) fn add(&self, content: &[u8], earlier: Option<Packed>) -> io::Result<Packed> {
        let blake3 = Digest::of(content);
        if let Some(same) = earlier.filter(|earlier| earlier.blake3 == blake3) {
            return Ok(same);
        }
        let offset = self.len.fetch_add(content.len() as u64, Relaxed);
        self.file.write_at(offset, content)?;
        Ok(Packed { blake3, offset, len: content.len() as u32 })
    }

    /// `None` if what lies there does not match its hash.
    pub(super) fn read(&self, copy: Packed) -> io::Result<Option<Vec<u8>>> {
        let mut content = vec![0; copy.len as usize];
        self.file.read_at(copy.offset, &mut content)?;
        Ok((Digest::of(&content) == copy.blake3).then_some(content))
    }

    /// Otherwise a power cut could leave an index that names copies which are not there.
    pub(super) fn sync(&self) -> io::Result<()> {
        if self.synced.swap(self.len(), Relaxed) == self.len() {
            return Ok(());
        }
        self.file.sync_data()
    }

    /// Frees what has been added since the last sync. Nothing may refer to it.
    pub(super) fn discard_unsynced(&self) -> io::Result<()> {
        self.len.store(self.synced.load(Relaxed), Relaxed);
        self.file.set_len(self.len())
    }
}
