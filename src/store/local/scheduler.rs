//! Decides when to update the index and to prepare a segment, and does both on background threads.

use super::index::{Indexer, Update};
use super::log::Writer;
use super::settings::Schedule;
use super::view::View;
use super::worker::Worker;
use crate::error::{ErrorKind, Result};
use crate::store::locks::Role;
use crate::store::position::Seq;

#[derive(Debug)]
pub(super) struct Scheduler {
    pub(super) indexer: Indexer,
    schedule: Schedule,
    /// How far the log was durable when an update was last due.
    tried: Seq,
    indexing: Worker<Result<()>>,
    filling: Worker<()>,
    /// The segment that the last spare was asked for in, or else the one that the handle opened in.
    /// A handle that never fills a segment needs no spare.
    spare_asked_in: u32,
}

impl Scheduler {
    pub(super) fn new(indexer: Indexer, schedule: Schedule, view: &View) -> Self {
        let (indexing, filling) = (Worker::new("journal-index"), Worker::new("journal-spare"));
        let spare_asked_in = view.reader.last().place.segment;
        Self { indexer, schedule, tried: Seq::default(), indexing, filling, spare_asked_in }
    }

    /// Collects the work that has finished, and starts what is due.
    pub(super) fn tick(&mut self, view: &mut View, writer: &Writer) -> Result<()> {
        let (durable, Schedule { while_open, .. }) = (writer.commit.durable()?, self.schedule);
        self.prepare_spare_if_due(view, writer);
        if let Some(updated) = self.indexing.collect() {
            self.finish(view, updated)?;
        }
        if durable.0.saturating_sub(view.indexed.max(self.tried).0) < while_open {
            return Ok(());
        }
        self.tried = durable;
        if self.indexing.is_busy() {
            self.adopt(view); // A long merge indexes new records as it goes.
            return Ok(());
        }
        let (indexer, rebuild) = (self.indexer.clone(), std::mem::take(&mut view.index_is_unsound));
        let (commit, earlier) = (writer.commit.clone(), view.index.clone());
        let update = move || {
            let (durable, earlier) = (&|| commit.durable().unwrap_or(durable), earlier.as_deref());
            // Another process may have just done it.
            let min_records = while_open.div_ceil(2);
            indexer.update(Update { durable, min_records, rebuild, earlier }).map(drop)
        };
        if !self.schedule.in_background {
            return self.finish(view, update());
        }
        // If no thread can be started, the index stays behind until the next update is due.
        self.indexing.start(update);
        Ok(())
    }

    fn prepare_spare_if_due(&mut self, view: &View, writer: &Writer) {
        let segment = view.reader.last().place.segment;
        let Some(bytes) = writer.spare_wanted(&view.reader) else { return };
        if std::mem::replace(&mut self.spare_asked_in, segment) == segment {
            return;
        }
        let Indexer { segments, locks, .. } = self.indexer.clone();
        let prepare = move || {
            if let Ok(Some(_held)) = locks.try_become(Role::Filler)
                && let Err(error) = segments.prepare_spare(bytes)
            {
                tracing::debug!(%error, "the next segment is made when it is needed");
            }
        };
        self.filling.collect();
        if !self.schedule.in_background {
            prepare();
        } else if !self.filling.is_busy() {
            self.filling.start(prepare);
        }
    }

    pub(super) fn close(&mut self, view: &mut View, durable: Seq) -> Result<()> {
        self.filling.finish();
        if let Some(updated) = self.indexing.finish() {
            self.finish(view, updated)?;
        }
        let (min_records, rebuild) = (self.schedule.on_close, view.index_is_unsound);
        if rebuild || durable.0.saturating_sub(view.indexed.0) >= min_records {
            let (durable, earlier) = (&|| durable, view.index.as_deref());
            self.indexer.update(Update { durable, min_records, rebuild, earlier })?;
        }
        Ok(())
    }

    fn finish(&self, view: &mut View, updated: Result<()>) -> Result<()> {
        match updated {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => return Err(error),
            // The append that collects this result may be an outcome, and must not fail for it.
            Err(error) => tracing::warn!(%error, "the index stays behind"),
        }
        self.adopt(view);
        Ok(())
    }

    pub(super) fn adopt(&self, view: &mut View) {
        if !view.index_is_unsound {
            view.adopt_index(&self.indexer);
        }
    }
}
