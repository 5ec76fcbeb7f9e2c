//! One handle's knowledge of the log: the index up to a point, and memory from there to the end.

use std::sync::Arc;

use uuid::Uuid;

use super::home::Home;
use super::index::{BloomFilter, Checkpoint, Fault, Index};
use super::log::{Bookmark, Reader, Segments, Seq};
use super::recent::{Places, Recent};
use crate::error::Result;
use crate::model::OperationId;
use crate::store::Detail;

#[derive(Debug)]
pub(super) struct View {
    pub(super) reader: Reader,
    /// Covers all that `reader` has read after `indexed`.
    pub(super) recent: Recent,
    pub(super) indexed: Seq,
    /// Set once the index has given a wrong answer, until it has been rebuilt.
    pub(super) index_is_unsound: bool,
    index: Option<Arc<Index>>,
    /// Has every ID with a record up to `indexed`.
    sieve: Option<BloomFilter>,
    segments: Arc<Segments>,
}

/// What a view knows of one operation, but for the index's part, which can be read without it.
pub(super) struct Lookup {
    index: Option<(Arc<Index>, Seq)>,
    recent: Places,
}

impl Lookup {
    pub(super) fn finish(self, id: &OperationId, detail: Detail) -> Result<Places, Fault> {
        let indexed = self.index.map(|(index, through)| index.places(id, detail, through));
        let mut places = indexed.transpose()?.unwrap_or_default();
        places.changes.extend(self.recent.changes);
        places.notes.extend(self.recent.notes);
        Ok(places)
    }
}

impl View {
    pub(super) fn new(segments: Arc<Segments>, index: Option<(Index, Checkpoint)>) -> Result<Self> {
        let (index, checkpoint) = index.unzip();
        let Checkpoint { last, open, .. } = checkpoint.unwrap_or_default();
        // An index that is ahead of the log shows that the log has lost records, and fails here.
        let reader = Reader::after(segments.clone(), last)?;
        let (recent, indexed) = (Recent::new(open), last.place.seq);
        Ok(Self {
            reader,
            recent,
            indexed,
            index_is_unsound: false,
            index: index.map(Arc::new),
            sieve: None,
            segments,
        })
    }

    pub(super) fn end(&self) -> Seq {
        self.reader.last().place.seq
    }

    pub(super) fn look_up(&self, id: &OperationId, detail: Detail) -> Lookup {
        let recent = self.recent.places.get(id).map(|Places { changes, notes }| Places {
            changes: changes.clone(),
            notes: if detail == Detail::WithNotes { notes.clone() } else { Vec::new() },
        });
        let is_ruled_out = self.sieve.as_ref().is_some_and(|sieve| sieve.rules_out(id));
        let index = self.index.as_ref().filter(|_| !is_ruled_out);
        Lookup {
            index: index.map(|index| (index.clone(), self.indexed)),
            recent: recent.unwrap_or_default(),
        }
    }

    /// Reads the log if the index fails.
    pub(super) fn places(&mut self, id: &OperationId, detail: Detail) -> Result<Places> {
        loop {
            match self.look_up(id, detail).finish(id, detail) {
                Ok(places) => return Ok(places),
                Err(fault) => self.do_without_index(&fault)?,
            }
        }
    }

    pub(super) fn changed_since(&mut self, id: &OperationId, since: Seq) -> Result<bool> {
        let last = match since >= self.indexed {
            true => self.recent.places.get(id).and_then(|places| places.changes.last().copied()),
            false => self.places(id, Detail::State)?.changes.pop(),
        };
        Ok(last.is_some_and(|change| change.place.seq > since))
    }

    /// Switches to the index as it now is on disk, and forgets from memory what that covers.
    pub(super) fn adopt_index(&mut self, home: &Home, journal: Uuid) {
        if let Ok(Some((index, checkpoint))) = Index::open(&*home.dir, journal) {
            let indexed = checkpoint.last.place.seq.min(self.end());
            if indexed >= self.indexed {
                if let Some(sieve) = &mut self.sieve {
                    self.recent.places.keys().for_each(|id| sieve.add(id));
                }
                self.recent.forget_through(indexed);
                (self.index, self.indexed) = (Some(Arc::new(index)), indexed);
            }
        }
    }

    pub(super) fn wants_sieve(&self) -> bool {
        self.sieve.as_ref().is_none_or(BloomFilter::is_full)
    }

    pub(super) fn adopt_sieve(&mut self, sieve: BloomFilter, through: Seq) {
        if through >= self.indexed {
            self.sieve = Some(sieve);
        }
    }

    fn do_without_index(&mut self, fault: &Fault) -> Result<()> {
        tracing::warn!(why = %fault, "the index failed, so the log is read instead until a writer rebuilds it");
        let mut whole = Recent::default();
        let mut reader = Reader::after(self.segments.clone(), Bookmark::default())?;
        whole.read_through(&mut reader, self.end())?;
        (self.recent, self.index, self.indexed) = (whole, None, Seq::default());
        self.index_is_unsound = matches!(fault, Fault::Unsound(_));
        Ok(())
    }
}
