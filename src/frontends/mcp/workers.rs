//! Gives each call a thread at once, and keeps a few for the next calls: they are slow to start.

use std::io;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, Weak};

use crate::wait::lock;

const MOST_IDLE: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

/// One for each thread that waits for a job.
type Idle = Mutex<Vec<Sender<Job>>>;

/// Its idle threads end when it is dropped, and the others after their jobs.
#[derive(Default)]
pub(super) struct WorkerPool(Arc<Idle>);

impl WorkerPool {
    pub(super) fn start(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        if let Some(thread) = lock(&self.0).pop() {
            thread.send(Box::new(job)).expect("a thread is listed only while it waits");
            return Ok(());
        }
        let idle = Arc::downgrade(&self.0);
        let serve = move || {
            job();
            while let Some(job) = next_job(&idle) {
                job();
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }
}

fn next_job(idle: &Weak<Idle>) -> Option<Job> {
    let (sender, jobs) = channel();
    match &mut *lock(&*idle.upgrade()?) {
        idle if idle.len() < MOST_IDLE => idle.push(sender),
        _ => return None,
    }
    jobs.recv().ok()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;
    use std::thread::{ThreadId, current, yield_now};

    use super::*;

    /// Returns only if they all run at once.
    fn run_together(workers: &WorkerPool, jobs: usize) -> HashSet<ThreadId> {
        let (all, (sender, threads)) = (Arc::new(Barrier::new(jobs)), channel());
        for _ in 0..jobs {
            let (all, sender) = (all.clone(), sender.clone());
            let job = move || {
                all.wait();
                sender.send(current().id()).unwrap();
            };
            workers.start(job).unwrap();
        }
        threads.iter().take(jobs).collect()
    }

    #[test]
    fn no_job_waits_for_another_and_only_a_few_threads_are_kept() {
        let workers = WorkerPool::default();
        let first = run_together(&workers, 3 * MOST_IDLE);
        // Each thread that is left has one.
        while Arc::weak_count(&workers.0) > MOST_IDLE {
            yield_now();
        }
        let second = run_together(&workers, 3 * MOST_IDLE);
        assert_eq!(first.intersection(&second).count(), MOST_IDLE);
    }
}
