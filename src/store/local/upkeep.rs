//! Decides when the index is written, and writes it out of the callers' way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::background::Background;
use super::index::{BloomFilter, Indexer};
use super::log::Seq;
use super::view::View;
use crate::error::{ErrorKind, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// Records between updates while a handle is open. A larger batch costs less for each key.
    pub(crate) while_open: u64,
    /// The most records that a closing handle leaves for the next one to read.
    pub(crate) on_close: u64,
    /// A simulation turns this off, so that its I/O comes in a repeatable order.
    pub(crate) in_background: bool,
}

#[derive(Debug)]
pub(super) struct Upkeep {
    indexer: Indexer,
    schedule: Schedule,
    /// How far the last update was to go, whether or not it did.
    tried: Seq,
    background: Background<Updated>,
    /// Tells an update that no sieve is wanted any more.
    is_closing: Arc<AtomicBool>,
}

/// What an update brings back: a sieve, if one was wanted and could be made.
type Updated = Result<Option<(BloomFilter, Seq)>>;

impl Upkeep {
    pub(super) fn new(indexer: Indexer, schedule: Schedule) -> Self {
        let (background, is_closing) = (Background::new(), Arc::default());
        Self { indexer, schedule, tried: Seq::default(), background, is_closing }
    }

    /// Collects an update that has finished, and starts one if it is due.
    pub(super) fn tick(&mut self, view: &mut View, durable: Seq) -> Result<()> {
        if let Some(updated) = self.background.collect() {
            self.finish(view, updated)?;
        }
        let behind = durable.0.saturating_sub(view.indexed.max(self.tried).0);
        if self.background.is_busy() || behind < self.schedule.while_open {
            return Ok(());
        }
        self.tried = durable;
        let (indexer, anew) = (self.indexer.clone(), std::mem::take(&mut view.index_is_unsound));
        let (wants_sieve, is_closing) = (view.wants_sieve(), self.is_closing.clone());
        let update = move || {
            indexer.update(durable, anew)?;
            let (home, is_wanted) = (&*indexer.home.dir, || !is_closing.load(Relaxed));
            Ok(wants_sieve
                .then(|| BloomFilter::of_index(home, indexer.journal, is_wanted))
                .flatten())
        };
        if !self.schedule.in_background {
            return self.finish(view, update());
        }
        // If no thread can be had, the index stays behind until the next time.
        self.background.start(update);
        Ok(())
    }

    pub(super) fn indexer(&self) -> Indexer {
        self.indexer.clone()
    }

    pub(super) fn close(&mut self, view: &mut View, durable: Seq) -> Result<()> {
        self.is_closing.store(true, Relaxed);
        if let Some(updated) = self.background.finish() {
            self.finish(view, updated)?;
        }
        if view.index_is_unsound
            || durable.0.saturating_sub(view.indexed.0) >= self.schedule.on_close
        {
            self.indexer.update(durable, view.index_is_unsound)?;
        }
        Ok(())
    }

    fn finish(&self, view: &mut View, updated: Updated) -> Result<()> {
        match updated {
            Ok(Some((sieve, through))) => view.adopt_sieve(sieve, through),
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => return Err(error),
            // It says nothing of the append that happens to collect it, which may be an outcome.
            Err(error) => tracing::warn!(%error, "the index stays behind"),
        }
        self.adopt(view);
        Ok(())
    }

    pub(super) fn adopt(&self, view: &mut View) {
        if !view.index_is_unsound {
            view.adopt_index(&self.indexer.home, self.indexer.journal);
        }
    }
}
