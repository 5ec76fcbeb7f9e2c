//! Decides when the index is written, and writes it out of the callers' way.

use std::thread::JoinHandle;

use super::index::{Indexer, Sieve};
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
    running: Option<JoinHandle<Updated>>,
}

/// What an update brings back: a sieve, if one was wanted and could be made.
type Updated = Result<Option<(Sieve, Seq)>>;

impl Upkeep {
    pub(super) fn new(indexer: Indexer, schedule: Schedule) -> Self {
        Self { indexer, schedule, tried: Seq::default(), running: None }
    }

    /// Collects an update that has finished, and starts one if it is due.
    pub(super) fn tick(&mut self, view: &mut View, durable: Seq) -> Result<()> {
        if self.running.as_ref().is_some_and(JoinHandle::is_finished) {
            self.collect(view)?;
        }
        let behind = durable.0.saturating_sub(view.indexed.max(self.tried).0);
        if self.running.is_some() || behind < self.schedule.while_open {
            return Ok(());
        }
        self.tried = durable;
        let (indexer, anew) = (self.indexer.clone(), std::mem::take(&mut view.index_is_unsound));
        let wants_sieve = view.wants_sieve();
        let update = move || {
            indexer.update(durable, anew)?;
            Ok(wants_sieve.then(|| Sieve::of_index(&*indexer.home.dir, indexer.journal)).flatten())
        };
        if !self.schedule.in_background {
            return self.finish(view, update());
        }
        // If no thread can be had, the index stays behind until the next time.
        self.running = std::thread::Builder::new().name("journal-index".into()).spawn(update).ok();
        Ok(())
    }

    pub(super) fn indexer(&self) -> Indexer {
        self.indexer.clone()
    }

    pub(super) fn close(&mut self, view: &mut View, durable: Seq) -> Result<()> {
        self.collect(view)?;
        if view.index_is_unsound
            || durable.0.saturating_sub(view.indexed.0) >= self.schedule.on_close
        {
            self.indexer.update(durable, view.index_is_unsound)?;
        }
        Ok(())
    }

    fn collect(&mut self, view: &mut View) -> Result<()> {
        match self.running.take().map(JoinHandle::join) {
            Some(Ok(updated)) => self.finish(view, updated),
            Some(Err(_)) | None => Ok(()),
        }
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
