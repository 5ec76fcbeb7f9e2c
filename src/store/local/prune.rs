//! Compacts the log and removes unused blobs, while other processes write.
//!
//! An operation's last change becomes its tombstone, under the same number, and its earlier records
//! are dropped. Tombstones that are next to each other share a record, a *pack*.
//!
//! Segments are replaced atomically, from the newest to the oldest, so a tombstone is
//! durable before the records that it replaces are gone. No other state is kept. After a crash, the
//! next prune finds the tombstones and drops the records before them.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use super::blobs;
use super::handle::LocalStore;
use super::log::{Reader, Record, SegmentBuilder, packable};
use crate::error::Result;
use crate::model::{Digest, Entry, Event, Execution, OperationId, Payload, Tombstone, Witness};
use crate::store::interface::tombstone_entry;
use crate::store::position::Seq;
use crate::store::stored::time_in;
use crate::store::{Cursor, Detail, Freed, replay_entries};
use crate::{parallel, progress};

/// What to do with one operation's records in the segment that is being compacted.
enum Action {
    Keep,
    /// Replace this record with the tombstone, and drop the earlier ones.
    Replace(Seq, Box<Entry>),
    /// This record is a tombstone already. Drop the earlier ones.
    Pruned(Seq),
}

pub(super) fn prune(store: &LocalStore, cutoff: Timestamp) -> Result<Freed> {
    let _held = store.locks.exclude_backups()?;
    let mut freed = Freed::default();
    let active = store.with_view(|view| Ok(view.reader.last().place.segment))?;
    // Only a sealed segment is replaced, because nobody writes to one.
    let (mut sealed, mut added) = (active - 1, 0);
    if compact(store, active, cutoff)?.is_some() {
        (sealed, added) = (active, store.seal(active)?);
    }
    for number in (1..=sealed).rev() {
        if let Some(Compacted { builder, tombstones, bytes_before }) =
            compact(store, number, cutoff)?
        {
            freed.freed_bytes +=
                u64::from(bytes_before.saturating_sub(store.segments.install(&builder)?));
            freed.operations += tombstones;
        }
        progress::report("pruning the log", (sealed - number + 1).into(), sealed.into());
    }
    sweep(store, &mut freed)?;
    freed.freed_bytes = freed.freed_bytes.saturating_sub(added.into());
    store.rebuild_index()?;
    store.folder.remove_old_index()?;
    Ok(freed)
}

/// An entry in the segment that is being compacted.
enum Found {
    Kept(Vec<u8>),
    Dropped,
    Packed(Box<Entry>),
    /// A tombstone that an earlier release has left in a record of its own.
    Unpacked(Box<Entry>),
    /// It is old enough, and goes by its operation's [`Action`].
    Old {
        id: OperationId,
        is_note: bool,
        line: Vec<u8>,
    },
}

impl Found {
    fn of(record: &Record<'_>, cutoff: Timestamp) -> Result<Option<Self>> {
        let (Some(id), line) = (&record.head.op, record.line) else { return Ok(None) };
        // Parsing each record here would take a third of the time.
        let may_be_tombstone = memchr::memmem::find(line, br#""event":"pruned""#).is_some();
        let entry = may_be_tombstone.then(|| record.parse::<Entry>()).transpose()?;
        let is_old = time_in(line).is_some_and(|at| at <= cutoff);
        Ok(Some(match entry.filter(|entry| matches!(entry.events[..], [Event::Pruned(_)])) {
            Some(tombstone) if packable(&tombstone).is_some() => Self::Unpacked(tombstone.into()),
            None if is_old && id.is_for_notes() => Self::Dropped,
            None if is_old && !id.is_internal() => Self::Old {
                id: id.clone(),
                is_note: record.head.state.is_none(),
                line: line.into(),
            },
            _ => Self::Kept(line.into()),
        }))
    }
}

struct Compacted {
    builder: SegmentBuilder,
    tombstones: u64,
    bytes_before: u32,
}

/// `None` if the segment would stay as it is.
fn compact(store: &LocalStore, number: u32, cutoff: Timestamp) -> Result<Option<Compacted>> {
    let mut reader = Reader::within(store.segments.clone(), number)?;
    let (mut builder, bytes_before) = (reader.start_replacement(), reader.segment_bytes());
    let mut records = Vec::new();
    while !reader.is_at_seal()
        && let Some(record) = reader.next()?
    {
        let packed = record.head.packed(record.place);
        records.extend(packed.map(|(place, it)| (place.seq, Found::Packed(Box::new(it.clone())))));
        records.extend(Found::of(&record, cutoff)?.map(|found| (record.place.seq, found)));
    }
    let old = records.iter().filter_map(|(_, found)| match found {
        Found::Old { id, .. } => Some(id),
        _ => None,
    });
    let ids = Vec::from_iter(BTreeSet::from_iter(old));
    let actions = parallel::map_slice(&ids, |id| action_for(store, id, number, cutoff));
    let actions = actions.into_iter().collect::<Result<Vec<_>>>()?;

    let (mut tombstones, mut is_changed) = (0, false);
    for &(seq, ref found) in &records {
        match found {
            Found::Kept(line) => builder.keep(seq, line),
            Found::Dropped => is_changed = true,
            Found::Packed(tombstone) => builder.add_tombstone(seq, tombstone),
            Found::Unpacked(tombstone) => {
                builder.add_tombstone(seq, tombstone);
                is_changed = true;
            }
            Found::Old { id, is_note, line } => {
                match &actions[ids.binary_search(&id).expect("it was collected above")] {
                    Action::Replace(last, tombstone) if seq == *last => {
                        builder.add_tombstone(seq, tombstone);
                        (tombstones, is_changed) = (tombstones + 1, true);
                    }
                    Action::Replace(last, _) | Action::Pruned(last) if *is_note || seq < *last => {
                        is_changed = true;
                    }
                    _ => builder.keep(seq, line),
                }
            }
        }
    }
    if reader.is_at_seal() {
        builder.seal(reader.last());
    } else if store.with_view(|view| Ok(view.reader.last().place.segment))? > number {
        // Either it was sealed a moment ago, or its end is damaged.
        return match reader.next()? {
            Some(_) => compact(store, number, cutoff),
            None => Err(reader.broken_chain()),
        };
    }
    Ok(is_changed.then_some(Compacted { builder, tombstones, bytes_before }))
}

fn action_for(
    store: &LocalStore,
    id: &OperationId,
    segment: u32,
    cutoff: Timestamp,
) -> Result<Action> {
    let (places, entries): (Vec<_>, Vec<_>) =
        store.records_of(id, Detail::State)?.0.into_iter().unzip();
    let (Some(first), Some(last)) = (places.first(), places.last()) else {
        return Ok(Action::Keep);
    };
    let is_pruned = matches!(entries[0].events[..], [Event::Pruned(_)]);
    let at = entries[entries.len() - 1].at;
    let is_due = at <= cutoff && !(is_pruned && entries.len() == 1);
    let tombstone =
        replay_entries(id, &entries)?.filter(|_| is_due).as_ref().and_then(Tombstone::of);
    Ok(match tombstone {
        Some(tombstone) if last.segment <= segment => {
            Action::Replace(last.seq, Box::new(tombstone_entry(id, at, tombstone)))
        }
        _ if is_pruned => Action::Pruned(first.seq),
        _ => Action::Keep,
    })
}

/// Blobs locked at a time. More would keep writers waiting and lengthen the kernel's lock list.
const BATCH: usize = 128;

/// Removes the blobs that no entry refers to.
///
/// Every hash in an entry's JSON counts as a reference, so a field that is added later cannot be
/// overlooked. A blob that a writer has stored but not yet recorded is pinned by a lock.
fn sweep(store: &LocalStore, freed: &mut Freed) -> Result<()> {
    let mut sweep = Sweep {
        store,
        unreferenced: blobs::list(&store.folder)?.collect(),
        read: Cursor::default(),
    };
    sweep.catch_up()?;
    let mut candidates: Vec<_> = sweep.unreferenced.iter().copied().collect();
    candidates.sort_unstable();
    for batch in candidates.chunks(BATCH) {
        let mut unpinned = batch.to_vec();
        let _excluded = store.locks.exclude_pins(&mut unpinned)?;
        // A writer that has released its pin has recorded the blob by now, or never will.
        sweep.catch_up()?;
        for &blob in unpinned.iter().filter(|blob| sweep.unreferenced.contains(blob)) {
            freed.freed_bytes += blobs::remove(&store.folder, blob)?;
            freed.blobs += 1;
        }
    }
    Ok(())
}

struct Sweep<'a> {
    store: &'a LocalStore,
    unreferenced: HashSet<Digest>,
    read: Cursor,
}

impl Sweep<'_> {
    fn catch_up(&mut self) -> Result<()> {
        let mut entries = self.store.scan_log(self.read);
        while !self.unreferenced.is_empty()
            && let Some((cursor, entry)) = entries.next().transpose()?
        {
            self.keep_referenced(&serde_json::to_vec(&entry).expect("an entry is JSON"));
            for witness in witness_blobs(&entry) {
                // If the witness is lost, nothing can reach the blobs that it referred to.
                self.keep_referenced(
                    &blobs::read_if_intact(&self.store.folder, witness)?.unwrap_or_default(),
                );
            }
            self.read = cursor;
        }
        Ok(())
    }

    fn keep_referenced(&mut self, json: &[u8]) {
        for blob in json.split(|&byte| byte == b'"').filter_map(Digest::from_hex) {
            self.unreferenced.remove(&blob);
        }
    }
}

/// The only blobs that refer to other blobs: a large batch's witness lists its undo copies.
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
    use super::super::{Mode, Settings};
    use super::*;
    use crate::store::{LockName, Store};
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
