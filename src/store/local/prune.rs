//! Compacts the log in place, beside live writers.
//!
//! An operation's last change becomes its tombstone, under the same number, and its earlier records
//! are left out. Each segment is replaced whole, from the newest to the oldest, so a record is never
//! gone before the tombstone that stands in for it is durable. Nothing else has to be remembered:
//! after a crash, the next prune finds the tombstones and drops what they have made needless.

use std::collections::HashMap;

use jiff::Timestamp;

use super::log::{Draft, Reader, Seq};
use super::{LocalStore, sweep};
use crate::error::Result;
use crate::model::{Entry, Event, OperationId, Tombstone};
use crate::progress;
use crate::store::{Detail, Freed, op_state_of};

/// What is to become of one operation's records in the segment at hand.
enum Fate {
    Stay,
    /// This record is to be its tombstone.
    Bury(Seq, Box<Entry>),
    /// It has one here already.
    Buried(Seq),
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
        if let Some(Compacted { draft, tombstones, bytes_before }) = compact(store, number, cutoff)?
        {
            freed.freed_bytes +=
                u64::from(bytes_before.saturating_sub(store.segments.install(&draft)?));
            freed.operations += tombstones;
        }
        progress::report("pruning the log", (sealed - number + 1).into(), sealed.into());
    }
    sweep::sweep(store, &mut freed)?;
    freed.freed_bytes = freed.freed_bytes.saturating_sub(added.into());
    store.rebuild_index()?;
    Ok(freed)
}

struct Compacted {
    draft: Draft,
    tombstones: u64,
    bytes_before: u32,
}

/// `None` if the segment would stay as it is.
fn compact(store: &LocalStore, number: u32, cutoff: Timestamp) -> Result<Option<Compacted>> {
    let mut reader = Reader::within(store.segments.clone(), number)?;
    let (mut draft, bytes_before) = (reader.draft_of_replacement(), reader.segment_bytes());
    let (mut fates, mut tombstones, mut dropped) = (HashMap::new(), 0, 0);
    while !reader.is_at_seal()
        && let Some(record) = reader.next()?
    {
        let seq = record.place.seq;
        let Some(id) = &record.head.op else { continue };
        let entry: Entry = record.parse()?;
        if id.is_of_hour() && entry.at <= cutoff {
            dropped += 1;
            continue;
        }
        if id.is_internal() || entry.at > cutoff || matches!(entry.events[..], [Event::Pruned(_)]) {
            draft.keep(&record);
            continue;
        }
        if !fates.contains_key(id) {
            fates.insert(id.clone(), fate(store, id, number, cutoff)?);
        }
        match (&fates[id], entry.state) {
            (Fate::Bury(last, tombstone), _) if seq == *last => {
                draft.add(seq, tombstone);
                tombstones += 1;
            }
            (Fate::Bury(last, _) | Fate::Buried(last), Some(_)) if seq < *last => dropped += 1,
            (Fate::Bury(..) | Fate::Buried(_), None) => dropped += 1,
            (Fate::Bury(..) | Fate::Buried(_), Some(_)) | (Fate::Stay, _) => draft.keep(&record),
        }
    }
    if reader.is_at_seal() {
        draft.seal(reader.last());
    } else if store.with_view(|view| Ok(view.reader.last().place.segment))? > number {
        // Either it was sealed a moment ago, or its end is damaged.
        return match reader.next()? {
            Some(_) => compact(store, number, cutoff),
            None => Err(reader.broken_chain()),
        };
    }
    Ok((tombstones + dropped > 0).then_some(Compacted { draft, tombstones, bytes_before }))
}

fn fate(store: &LocalStore, id: &OperationId, segment: u32, cutoff: Timestamp) -> Result<Fate> {
    let (places, entries): (Vec<_>, Vec<_>) =
        store.records_of(id, Detail::State)?.0.into_iter().unzip();
    let (Some(first), Some(last)) = (places.first(), places.last()) else { return Ok(Fate::Stay) };
    let (is_buried, at) =
        (matches!(entries[0].events[..], [Event::Pruned(_)]), entries[entries.len() - 1].at);
    let is_due = at <= cutoff && !(is_buried && entries.len() == 1);
    let tombstone = op_state_of(id, &entries)?.filter(|_| is_due).as_ref().and_then(Tombstone::of);
    Ok(match tombstone {
        Some(tombstone) if last.segment <= segment => {
            let (op, state, events) =
                (id.clone(), Some(tombstone.state), vec![Event::Pruned(tombstone)]);
            Fate::Bury(last.seq, Box::new(Entry::plain(op, at, state, events)))
        }
        _ if is_buried => Fate::Buried(first.seq),
        _ => Fate::Stay,
    })
}
