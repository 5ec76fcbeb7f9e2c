//! Removes the blobs that no entry names.
//!
//! An entry is taken to name every hash that it spells out, so a field that is added later cannot
//! be overlooked. A blob that a writer has put and not yet recorded is pinned by a lock.

use std::collections::HashSet;

use super::{LocalStore, blobs};
use crate::error::Result;
use crate::model::{Digest, Entry, Event, Execution, Payload, Witness};
use crate::store::{Cursor, Freed, Store};

/// A writer that wants one of them waits for them all, and the kernel's list of locks stays short.
const BATCH: usize = 128;

pub(super) fn sweep(store: &LocalStore, freed: &mut Freed) -> Result<()> {
    let mut sweep =
        Sweep { store, unnamed: blobs::list(&store.home)?.collect(), read: Cursor::default() };
    sweep.catch_up()?;
    let mut candidates: Vec<_> = sweep.unnamed.iter().copied().collect();
    candidates.sort_unstable();
    for batch in candidates.chunks(BATCH) {
        let mut unpinned = batch.to_vec();
        let _excluded = store.locks.exclude_pins(&mut unpinned)?;
        // Whoever pinned one and has let go since has recorded it by now, or never will.
        sweep.catch_up()?;
        for &blob in unpinned.iter().filter(|blob| sweep.unnamed.contains(blob)) {
            freed.freed_bytes += blobs::remove(&store.home, blob)?;
            freed.blobs += 1;
        }
    }
    Ok(())
}

struct Sweep<'a> {
    store: &'a LocalStore,
    unnamed: HashSet<Digest>,
    read: Cursor,
}

impl Sweep<'_> {
    fn catch_up(&mut self) -> Result<()> {
        let mut entries = self.store.scan(self.read);
        while !self.unnamed.is_empty()
            && let Some((cursor, entry)) = entries.next().transpose()?
        {
            self.spare(&serde_json::to_vec(&entry).expect("an entry is JSON"));
            for witness in witness_blobs(&entry) {
                // One that is lost can no longer lead anyone to the blobs that it named.
                self.spare(&blobs::read_if_intact(&self.store.home, witness)?.unwrap_or_default());
            }
            self.read = cursor;
        }
        Ok(())
    }

    fn spare(&mut self, json: &[u8]) {
        for blob in json.split(|&byte| byte == b'"').filter_map(Digest::from_hex) {
            self.unnamed.remove(&blob);
        }
    }
}

/// The only blobs that name other blobs: a large batch's witness lists its undo copies.
fn witness_blobs(entry: &Entry) -> impl Iterator<Item = Digest> {
    entry.events.iter().filter_map(|event| match event {
        Event::Executing(Execution {
            witness: Some(Witness::Files(Payload::Blob(blob))), ..
        }) => Some(*blob),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::super::{Mode, Settings};
    use super::*;
    use crate::model::OperationId;
    use crate::store::LockName;
    use crate::sys::SystemDisk;

    #[test]
    fn blob_that_no_entry_names_stays_while_its_owner_is_locked_or_its_handle_keeps_it() {
        let dir = tempfile::tempdir().unwrap();
        let open = || LocalStore::open(&SystemDisk, dir.path(), &Settings::new(Mode::Create));
        let (writer, other) = (open().unwrap(), open().unwrap());
        let swept = |store: &LocalStore| store.prune(Timestamp::MAX).unwrap().blobs;

        let id = OperationId::new("a").unwrap();
        let held = writer.try_lock(&[LockName::Operation(&id)]).unwrap();
        writer.put_blob(&id, &mut &b"arguments"[..]).unwrap();
        writer.keep_blob(writer.put_blob(&id, &mut &b"settings"[..]).unwrap()).unwrap();
        assert_eq!((swept(&writer), swept(&other)), (0, 0));
        drop(held);
        assert_eq!(swept(&other), 1);
        drop(writer);
        assert_eq!(swept(&other), 1);
    }
}
