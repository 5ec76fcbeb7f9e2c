//! Decides when to update the index, and does it on a background thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;

use super::index::{BloomFilter, Indexer};
use super::settings::Schedule;
use super::view::View;
use crate::error::{ErrorKind, Result};
use crate::store::position::Seq;

#[derive(Debug)]
pub(super) struct IndexScheduler {
    pub(super) indexer: Indexer,
    schedule: Schedule,
    /// The record that the last update aimed to reach, whether or not it succeeded.
    tried: Seq,
    worker: Worker<Updated>,
    /// Tells a running update to stop building its Bloom filter.
    is_closing: Arc<AtomicBool>,
}

/// The result of an update: a Bloom filter, if one was wanted and could be built.
type Updated = Result<Option<(BloomFilter, Seq)>>;

impl IndexScheduler {
    pub(super) fn new(indexer: Indexer, schedule: Schedule) -> Self {
        let (worker, is_closing) = (Worker::new(), Arc::default());
        Self { indexer, schedule, tried: Seq::default(), worker, is_closing }
    }

    /// Collects an update that has finished, and starts one if it is due.
    pub(super) fn tick(&mut self, view: &mut View, durable: Seq) -> Result<()> {
        if let Some(updated) = self.worker.collect() {
            self.finish(view, updated)?;
        }
        let behind = durable.0.saturating_sub(view.indexed.max(self.tried).0);
        if self.worker.is_busy() || behind < self.schedule.while_open {
            return Ok(());
        }
        self.tried = durable;
        let (indexer, rebuild) = (self.indexer.clone(), std::mem::take(&mut view.index_is_unsound));
        let (wants_bloom, is_closing) = (view.wants_bloom(), self.is_closing.clone());
        let update = move || {
            indexer.update(durable, rebuild)?;
            let (folder, is_wanted) = (&*indexer.folder.dir, || !is_closing.load(Relaxed));
            Ok(wants_bloom
                .then(|| BloomFilter::of_index(folder, indexer.journal, is_wanted))
                .flatten())
        };
        if !self.schedule.in_background {
            return self.finish(view, update());
        }
        // If no thread can be started, the index stays behind until the next update is due.
        self.worker.start(update);
        Ok(())
    }

    pub(super) fn close(&mut self, view: &mut View, durable: Seq) -> Result<()> {
        self.is_closing.store(true, Relaxed);
        if let Some(updated) = self.worker.finish() {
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
            Ok(Some((bloom, through))) => view.adopt_bloom(bloom, through),
            Ok(None) => {}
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

type Job<T> = Box<dyn FnOnce() -> T + Send>;

/// One thread that runs a handle's jobs, one at a time.
///
/// The thread is kept between jobs. glibc's allocator gives each new thread another arena, and each
/// arena would keep as much memory as a job needs.
#[derive(Debug)]
struct Worker<T> {
    thread: Option<Thread<T>>,
    is_busy: bool,
}

#[derive(Debug)]
struct Thread<T> {
    jobs: Sender<Job<T>>,
    results: Receiver<T>,
    handle: JoinHandle<()>,
}

impl<T: Send + 'static> Worker<T> {
    fn new() -> Self {
        Self { thread: None, is_busy: false }
    }

    /// Whether a job has been started, and not yet collected.
    fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// If no thread can be started, the job is dropped.
    fn start(&mut self, job: impl FnOnce() -> T + Send + 'static) {
        self.thread = self.thread.take().or_else(Thread::spawn);
        self.is_busy = self.thread.as_ref().is_some_and(|it| it.jobs.send(Box::new(job)).is_ok());
    }

    /// The job's result, if it has finished. One that panicked has none.
    fn collect(&mut self) -> Option<T> {
        let result = self.thread.as_ref().filter(|_| self.is_busy)?.results.try_recv();
        self.is_busy = matches!(result, Err(TryRecvError::Empty));
        if matches!(result, Err(TryRecvError::Disconnected)) {
            self.thread = None;
        }
        result.ok()
    }

    /// Waits for the job, if there is one, and ends the thread.
    fn finish(&mut self) -> Option<T> {
        let Thread { jobs, results, handle } = self.thread.take()?;
        self.is_busy = false;
        drop(jobs);
        handle.join().ok().and(results.try_recv().ok())
    }
}

impl<T: Send + 'static> Thread<T> {
    fn spawn() -> Option<Self> {
        let ((jobs, inbox), (outbox, results)) = (mpsc::channel::<Job<T>>(), mpsc::channel());
        let serve = move || inbox.into_iter().for_each(|job| _ = outbox.send(job()));
        let handle = std::thread::Builder::new().name("journal-index".into()).spawn(serve).ok()?;
        Some(Self { jobs, results, handle })
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{ThreadId, current, yield_now};

    use super::*;

    fn run(worker: &mut Worker<ThreadId>, job: fn() -> ThreadId) -> Option<ThreadId> {
        worker.start(job);
        loop {
            match worker.collect() {
                None if worker.is_busy() => yield_now(),
                result => return result,
            }
        }
    }

    #[test]
    fn jobs_share_one_thread_until_one_panics() {
        let mut worker = Worker::new();
        let first = run(&mut worker, || current().id()).unwrap();
        assert_ne!(first, current().id());
        assert_eq!(run(&mut worker, || current().id()), Some(first));

        assert_eq!(run(&mut worker, || panic!("on purpose")), None);
        assert_ne!(run(&mut worker, || current().id()).unwrap(), first);
    }

    #[test]
    fn finishing_waits_for_the_job() {
        let (mut worker, (go, told)) = (Worker::new(), mpsc::channel());
        worker.start(move || told.recv().unwrap());
        assert_eq!(worker.collect(), None);
        assert!(worker.is_busy());
        go.send(7).unwrap();
        assert_eq!(worker.finish(), Some(7));
        assert_eq!(worker.finish(), None);
    }
}
