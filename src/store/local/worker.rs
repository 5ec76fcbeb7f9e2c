//! A background thread for a handle's housekeeping.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;

type Job<T> = Box<dyn FnOnce() -> T + Send>;

/// One thread that runs a handle's jobs, one at a time.
///
/// The thread is kept between jobs. glibc's allocator gives each new thread another arena, and each
/// arena would keep as much memory as a job needs.
#[derive(Debug)]
pub(super) struct Worker<T> {
    name: &'static str,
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
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, thread: None, is_busy: false }
    }

    /// Whether a job has been started, and not yet collected.
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// If no thread can be started, the job is dropped.
    pub(super) fn start(&mut self, job: impl FnOnce() -> T + Send + 'static) {
        self.thread = self.thread.take().or_else(|| Thread::spawn(self.name));
        self.is_busy = self.thread.as_ref().is_some_and(|it| it.jobs.send(Box::new(job)).is_ok());
    }

    /// The job's result, if it has finished. One that panicked has none.
    pub(super) fn collect(&mut self) -> Option<T> {
        let result = self.thread.as_ref().filter(|_| self.is_busy)?.results.try_recv();
        self.is_busy = matches!(result, Err(TryRecvError::Empty));
        if matches!(result, Err(TryRecvError::Disconnected)) {
            self.thread = None;
        }
        result.ok()
    }

    /// Waits for the job, if there is one, and ends the thread.
    pub(super) fn finish(&mut self) -> Option<T> {
        let Thread { jobs, results, handle } = self.thread.take()?;
        self.is_busy = false;
        drop(jobs);
        handle.join().ok().and(results.try_recv().ok())
    }
}

impl<T: Send + 'static> Thread<T> {
    fn spawn(name: &str) -> Option<Self> {
        let ((jobs, inbox), (outbox, results)) = (mpsc::channel::<Job<T>>(), mpsc::channel());
        let serve = move || inbox.into_iter().for_each(|job| _ = outbox.send(job()));
        let handle = std::thread::Builder::new().name(name.into()).spawn(serve).ok()?;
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
        let mut worker = Worker::new("test");
        let first = run(&mut worker, || current().id()).unwrap();
        assert_ne!(first, current().id());
        assert_eq!(run(&mut worker, || current().id()), Some(first));

        assert_eq!(run(&mut worker, || panic!("on purpose")), None);
        assert_ne!(run(&mut worker, || current().id()).unwrap(), first);
    }

    #[test]
    fn finishing_waits_for_the_job() {
        let (mut worker, (go, told)) = (Worker::new("test"), mpsc::channel());
        worker.start(move || told.recv().unwrap());
        assert_eq!(worker.collect(), None);
        assert!(worker.is_busy());
        go.send(7).unwrap();
        assert_eq!(worker.finish(), Some(7));
        assert_eq!(worker.finish(), None);
    }
}
