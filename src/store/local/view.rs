//! One handle's view of the log: the index on disk up to its checkpoint, and memory after that.

use std::sync::Arc;

use super::index::{Checkpoint, Fault, Index, Indexer, MemoryIndex, Places};
use super::log::{Mark, Reader, Segments};
use crate::error::Result;
use crate::model::OperationId;
use crate::store::position::{Bookmark, Seq};
use crate::store::{Cursor, Detail, StateCounts};

#[derive(Debug)]
pub(super) struct View {
    pub(super) reader: Reader,
    /// Covers all that `reader` has read after `indexed`.
    pub(super) memory: MemoryIndex,
    pub(super) indexed: Seq,
    /// Set once the index has given a wrong answer, until it has been rebuilt.
    pub(super) index_is_unsound: bool,
    pub(super) index: Option<Arc<Index>>,
    segments: Arc<Segments>,
}

/// A lookup that has its in-memory part. The index's part can then be read outside the mutex.
pub(super) struct Lookup {
    index: Option<(Arc<Index>, Seq)>,
    memory: Places,
}

impl Lookup {
    pub(super) fn finish(self, id: &OperationId, detail: Detail) -> Result<Places, Fault> {
        let indexed = self.index.map(|(index, through)| index.places(id, detail, through));
        let mut places = indexed.transpose()?.unwrap_or_default();
        places.changes.extend(self.memory.changes);
        places.notes.extend(self.memory.notes);
        Ok(places)
    }
}

impl View {
    pub(super) fn new(segments: Arc<Segments>, index: Option<(Index, Checkpoint)>) -> Result<Self> {
        let (index, checkpoint) = index.unzip();
        let Checkpoint { last, open, .. } = checkpoint.unwrap_or_default();
        // This fails if the index is ahead of the log, which shows that the log has lost records.
        let reader = Reader::after(segments.clone(), last)?;
        let (memory, indexed) = (MemoryIndex { open, ..MemoryIndex::default() }, last.place.seq);
        let index = index.map(Arc::new);
        Ok(Self { reader, memory, indexed, index_is_unsound: false, index, segments })
    }

    pub(super) fn end(&self) -> Seq {
        self.reader.last().place.seq
    }

    pub(super) fn look_up(&self, id: &OperationId, detail: Detail) -> Lookup {
        let memory = self.memory.places.get(id).map(|Places { changes, notes }| Places {
            changes: changes.clone(),
            notes: if detail == Detail::WithNotes { notes.clone() } else { Vec::new() },
        });
        let index = self.index.clone().map(|index| (index, self.indexed));
        Lookup { index, memory: memory.unwrap_or_default() }
    }

    /// Reads the log if the index fails.
    pub(super) fn places(&mut self, id: &OperationId, detail: Detail) -> Result<Places> {
        loop {
            match self.look_up(id, detail).finish(id, detail) {
                Ok(places) => return Ok(places),
                Err(fault) => self.fall_back_to_log(&fault)?,
            }
        }
    }

    /// `false` too if the index cannot say.
    pub(super) fn is_known_to_be_new(&self, id: &OperationId) -> bool {
        let places = self.look_up(id, Detail::State).finish(id, Detail::State);
        places.is_ok_and(|places| places.changes.is_empty())
    }

    pub(super) fn changed_since(&mut self, id: &OperationId, since: Seq) -> Result<bool> {
        let last = match since >= self.indexed {
            true => self.memory.places.get(id).and_then(|places| places.changes.last().copied()),
            false => self.places(id, Detail::State)?.changes.pop(),
        };
        Ok(last.is_some_and(|change| change.place.seq > since))
    }

    /// Switches to the index as it now is on disk, and forgets from memory what that covers.
    pub(super) fn adopt_index(&mut self, indexer: &Indexer) {
        let opened = Index::open(&*indexer.folder.dir, indexer.journal, self.index.as_deref());
        if let Ok(Some((index, checkpoint))) = opened {
            let indexed = checkpoint.last.place.seq.min(self.end());
            if indexed >= self.indexed {
                self.memory.forget_through(indexed);
                (self.index, self.indexed) = (Some(Arc::new(index)), indexed);
            }
        }
    }

    fn fall_back_to_log(&mut self, fault: &Fault) -> Result<()> {
        tracing::warn!(why = %fault, "the index failed, so the log is read instead until a writer rebuilds it");
        let mut whole = MemoryIndex::default();
        let mut reader = Reader::after(self.segments.clone(), Bookmark::default())?;
        whole.read_through(&mut reader, self.end())?;
        (self.memory, self.index, self.indexed) = (whole, None, Seq::default());
        self.index_is_unsound = matches!(fault, Fault::Unsound(_));
        Ok(())
    }
}

/// Counts operations by state, and finds the end of the log. It corrects the checkpoint's counts
/// for the records after it, so a long history does not slow it down.
pub(super) fn count_states(
    segments: &Arc<Segments>,
    mark: &Mark,
    index: Option<(Index, Checkpoint)>,
) -> Result<(StateCounts, Cursor)> {
    let counted = |(index, mut checkpoint): (Index, Checkpoint)| {
        index.count_if_stale(&mut checkpoint).ok().map(|()| (index, checkpoint))
    };
    let (index, checkpoint) = index.and_then(counted).unzip();
    let Checkpoint { last, mut state_counts, .. } = checkpoint.unwrap_or_default();
    let (mut reader, mut memory) = (Reader::after(segments.clone(), last)?, MemoryIndex::default());
    while reader.visit_next(mark, |record| memory.add_record(record))? {}

    for (id, places) in &memory.places {
        let indexed = index.as_ref().map(|index| index.places(id, Detail::State, last.place.seq));
        let Ok(before) = indexed.transpose() else { return count_states(segments, mark, None) };
        state_counts.count(id, before.and_then(|before| before.state()), places.state());
    }
    state_counts.note_latest(memory.latest());
    Ok((state_counts, Cursor(reader.last())))
}
