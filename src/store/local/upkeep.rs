//! Decides when the index is written, and writes it out of the callers' way.

use std::thread::JoinHandle;

use super::index::Indexer;
use super::log::Seq;
use super::view::View;
use crate::error::Result;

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
    running: Option<JoinHandle<Result<bool>>>,
}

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
        let update = move || indexer.update(durable, anew);
        if !self.schedule.in_background {
            return update().map(|_| self.adopt(view));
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
        if let Some(Ok(result)) = self.running.take().map(JoinHandle::join) {
            result?;
            self.adopt(view);
        }
        Ok(())
    }

    pub(super) fn adopt(&self, view: &mut View) {
        if !view.index_is_unsound {
            view.adopt_index(&self.indexer.home, self.indexer.journal);
        }
    }
}
