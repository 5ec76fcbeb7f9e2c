//! A batching queue. For each batch of jobs, one thread, its leader, does them all.
//!
//! A batch stays open for new jobs while the one before it is being done. So a lone caller never
//! waits, and under load the batches grow by themselves.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::Waker;

use crate::wait::lock;

#[derive(Debug)]
pub(super) struct Queue<Job, Done> {
    open: Mutex<OpenBatch<Job, Done>>,
    /// Held while a batch is being done.
    turn: Mutex<()>,
}

#[derive(Debug)]
struct OpenBatch<Job, Done> {
    jobs: Vec<Job>,
    batch: Arc<Batch<Done>>,
    /// Whether a thread that has joined it is going to lead it.
    has_leader: bool,
}

#[derive(Debug)]
struct Batch<Done> {
    /// Setting it wakes all the threads that wait, with one system call.
    results: OnceLock<Vec<Mutex<Option<Done>>>>,
    wakers: Mutex<Vec<Waker>>,
}

/// A job's place in its batch.
#[derive(Debug)]
pub(super) struct Seat<Done> {
    batch: Arc<Batch<Done>>,
    number: usize,
    waker: Option<Waker>,
}

/// Ends a batch when it is dropped, so that even a panic leaves nobody waiting forever.
struct Ending<Done>(Arc<Batch<Done>>, Vec<Done>);

impl<Job, Done> Queue<Job, Done> {
    pub(super) fn new() -> Self {
        Self { open: Mutex::new(OpenBatch::new()), turn: Mutex::new(()) }
    }

    /// Blocks until `job` is done, by this thread or another. `work` is as for [`lead`](Self::lead).
    pub(super) fn submit(&self, job: Job, work: impl FnOnce(Vec<Job>) -> Vec<Done>) -> Done {
        let mut open = lock(&self.open);
        let (seat, has_leader) = (open.add(job), std::mem::replace(&mut open.has_leader, true));
        drop(open);
        if !has_leader {
            self.lead_if(|open| Arc::ptr_eq(&open.batch, &seat.batch), work);
        }
        seat.wait()
    }

    /// Does not block. If the seat [is the first](Seat::is_first), some thread must then `lead`.
    pub(super) fn join(&self, job: Job) -> Seat<Done> {
        lock(&self.open).add(job)
    }

    /// Does the open batch unless it has a leader, and returns its size. `work` must return one result per job, in order.
    pub(super) fn lead(&self, work: impl FnOnce(Vec<Job>) -> Vec<Done>) -> usize {
        // Otherwise that leader could wait for its turn long after its job was done.
        self.lead_if(|open| !open.has_leader && !open.jobs.is_empty(), work)
    }

    fn lead_if(
        &self,
        is_wanted: impl FnOnce(&OpenBatch<Job, Done>) -> bool,
        work: impl FnOnce(Vec<Job>) -> Vec<Done>,
    ) -> usize {
        let turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut open) = Some(lock(&self.open)).filter(|open| is_wanted(open)) else {
            return 0;
        };
        let OpenBatch { jobs, batch, .. } = std::mem::replace(&mut *open, OpenBatch::new());
        drop(open);
        let mut ending = Ending(batch, Vec::new());
        ending.1 = work(jobs);
        drop(turn); // Done first, so that the disk is busy again while we wake the others.
        ending.1.len()
    }
}

impl<Job, Done> OpenBatch<Job, Done> {
    fn new() -> Self {
        let batch = Arc::new(Batch { results: OnceLock::new(), wakers: Mutex::default() });
        Self { jobs: Vec::new(), batch, has_leader: false }
    }

    fn add(&mut self, job: Job) -> Seat<Done> {
        self.jobs.push(job);
        Seat { batch: self.batch.clone(), number: self.jobs.len() - 1, waker: None }
    }
}

impl<Done> Drop for Ending<Done> {
    fn drop(&mut self) {
        let Self(batch, results) = self;
        let _ = batch.results.set(results.drain(..).map(|it| Mutex::new(Some(it))).collect());
        let wakers = std::mem::take(&mut *lock(&batch.wakers));
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl<Done> Seat<Done> {
    pub(super) fn is_first(&self) -> bool {
        self.number == 0
    }

    /// Whether the job is done. If not, `waker` is woken once it is.
    pub(super) fn is_done(&mut self, waker: &Waker) -> bool {
        let Batch { results, wakers } = &*self.batch;
        if results.get().is_none() && !self.waker.as_ref().is_some_and(|it| it.will_wake(waker)) {
            lock(wakers).push(self.waker.insert(waker.clone()).clone());
        }
        results.get().is_some()
    }

    /// Blocks until the job is done.
    pub(super) fn wait(self) -> Done {
        let result = self.batch.results.wait().get(self.number).and_then(|it| lock(it).take());
        result.expect("a thread panicked inside the journal")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_come_during_a_turn_share_the_next_and_each_gets_its_own_result() {
        let (queue, batches) = (&Queue::new(), &Mutex::new(Vec::new()));
        let double = |jobs: Vec<u32>| {
            lock(batches).push(jobs.len());
            jobs.iter().map(|job| 2 * job).collect()
        };
        let submit = move |job| assert_eq!(queue.submit(job, double), 2 * job);
        std::thread::scope(|scope| {
            queue.join(0);
            queue.lead(|jobs| {
                (1..=8).for_each(|job| _ = scope.spawn(move || submit(job)));
                while lock(&queue.open).jobs.len() < 8 {
                    std::thread::yield_now();
                }
                double(jobs)
            });
        });
        assert_eq!(*lock(batches), [1, 8]);
    }

    #[test]
    fn leader_that_panics_leaves_nobody_waiting_and_the_next_batch_is_done() {
        let queue = Queue::<u32, u32>::new();
        let mut seat = queue.join(1);
        assert!(!seat.is_done(Waker::noop()));
        let lead = std::panic::AssertUnwindSafe(|| queue.lead(|_| panic!("on purpose")));
        assert!(std::panic::catch_unwind(lead).is_err());
        assert!(seat.is_done(Waker::noop()));

        assert_eq!(queue.submit(2, |jobs| jobs), 2);
    }

    #[test]
    fn thread_that_blocks_does_not_wait_for_another_to_lead() {
        let queue = Queue::new();
        let first = queue.join(1);
        assert_eq!(queue.submit(2, |jobs| jobs), 2);
        assert_eq!((first.wait(), queue.lead(|jobs| jobs)), (1, 0));
    }
}
