//! Lets one thread do the work of all that are waiting, so that they share its cost.

use std::fmt;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::wait::lock;

/// A thread that finds no leader leads at once, so a lone caller never waits for company.
pub(super) struct Queue<Job, Done>(Mutex<Line<Job, Done>>);

struct Line<Job, Done> {
    waiting: Vec<(Job, SyncSender<Word<Job, Done>>)>,
    is_led: bool,
}

/// What a waiting thread is woken with.
enum Word<Job, Done> {
    Done(Done),
    /// It is to lead, and has its job back.
    Lead(Job),
}

/// Passes the lead on when it is dropped, so that not even a panic leaves the others waiting.
struct Lead<'a, Job, Done>(&'a Queue<Job, Done>);

impl<Job, Done> Queue<Job, Done> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Line { waiting: Vec::new(), is_led: false }))
    }

    /// Has `job` done by some thread's `work`, which gives a result for each job, in order.
    pub(super) fn submit(&self, job: Job, work: impl FnOnce(Vec<Job>) -> Vec<Done>) -> Done {
        let mut line = lock(&self.0);
        let job = if std::mem::replace(&mut line.is_led, true) {
            let (sender, word) = sync_channel(1);
            line.waiting.push((job, sender));
            drop(line);
            let job = match word.recv().expect("a thread panicked inside the journal") {
                Word::Done(done) => return done,
                Word::Lead(job) => job,
            };
            line = lock(&self.0);
            job
        } else {
            job
        };
        let (mut jobs, others): (Vec<_>, Vec<_>) = line.waiting.drain(..).unzip();
        drop(line);
        jobs.insert(0, job);

        let lead = Lead(self);
        let mut results = work(jobs).into_iter();
        drop(lead); // First, so that the disk is busy again while we wake the others.
        let own = results.next().expect("each job has a result");
        for (other, done) in others.iter().zip(results) {
            let _ = other.send(Word::Done(done)); // It cannot have stopped waiting.
        }
        own
    }
}

impl<Job, Done> Drop for Lead<'_, Job, Done> {
    fn drop(&mut self) {
        let mut line = lock(&self.0.0);
        line.is_led = !line.waiting.is_empty();
        if line.is_led {
            let (job, next) = line.waiting.remove(0);
            drop(line);
            let _ = next.send(Word::Lead(job));
        }
    }
}

impl<Job, Done> fmt::Debug for Queue<Job, Done> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").finish_non_exhaustive()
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
