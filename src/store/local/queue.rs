//! A batching queue. One thread, the leader, does the jobs of all the threads that are waiting.

use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::wait::lock;

/// A thread that finds no leader becomes the leader at once, so a lone caller never waits.
#[derive(Debug)]
pub(super) struct Queue<Job, Done>(Mutex<QueueState<Job, Done>>);

#[derive(Debug)]
struct QueueState<Job, Done> {
    waiting: Vec<(Job, SyncSender<Wakeup<Job, Done>>)>,
    has_leader: bool,
}

/// The message that wakes a waiting thread.
enum Wakeup<Job, Done> {
    Done(Done),
    /// The thread is the next leader, and gets its job back.
    BecomeLeader(Job),
}

/// Appoints the next leader when dropped, so that even a panic leaves no thread waiting forever.
struct LeaderGuard<'a, Job, Done>(&'a Queue<Job, Done>);

impl<Job, Done> Queue<Job, Done> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(QueueState { waiting: Vec::new(), has_leader: false }))
    }

    /// Returns the result of `job`. The leader's `work` must return one result per job, in order.
    pub(super) fn submit(&self, job: Job, work: impl FnOnce(Vec<Job>) -> Vec<Done>) -> Done {
        let mut state = lock(&self.0);
        let job = if std::mem::replace(&mut state.has_leader, true) {
            let (sender, wakeup) = sync_channel(1);
            state.waiting.push((job, sender));
            drop(state);
            let job = match wakeup.recv().expect("a thread panicked inside the journal") {
                Wakeup::Done(done) => return done,
                Wakeup::BecomeLeader(job) => job,
            };
            state = lock(&self.0);
            job
        } else {
            job
        };
        let (mut jobs, others): (Vec<_>, Vec<_>) = state.waiting.drain(..).unzip();
        drop(state);
        jobs.insert(0, job);

        let leader = LeaderGuard(self);
        let mut results = work(jobs).into_iter();
        drop(leader); // Done first, so that the disk is busy again while we wake the others.
        let own = results.next().expect("each job has a result");
        for (other, done) in others.iter().zip(results) {
            let _ = other.send(Wakeup::Done(done)); // It cannot have stopped waiting.
        }
        own
    }
}

impl<Job, Done> Drop for LeaderGuard<'_, Job, Done> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.has_leader = !state.waiting.is_empty();
        if state.has_leader {
            let (job, next) = state.waiting.remove(0);
            drop(state);
            let _ = next.send(Wakeup::BecomeLeader(job));
        }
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
        std::thread::scope(|scope| {
            queue.submit(0, |jobs| {
                for job in 1..=8 {
                    scope.spawn(move || assert_eq!(queue.submit(job, double), 2 * job));
                }
                while lock(&queue.0).waiting.len() < 8 {
                    std::thread::yield_now();
                }
                double(jobs)
            });
        });
        assert_eq!(*lock(batches), [1, 8]);
    }
}
