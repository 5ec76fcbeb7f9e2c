//! Maps an iterator or a slice on several threads, and keeps its order.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle, ScopedJoinHandle};

/// A short job is over before threads would pay for themselves.
const ITEMS_BEFORE_THREADS: usize = if cfg!(test) { 16 } else { 8 };

/// One reader cannot keep more busy, and each holds some items in memory.
const MAX_THREADS: usize = 4;
const ITEMS_PER_THREAD: usize = 3;

pub(crate) type Job<T, U> = Arc<dyn Fn(T) -> U + Send + Sync>;

fn threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}

/// For jobs of some microseconds each. If no thread can be started, the caller's does the work.
pub(crate) fn map_slice<T: Sync, U: Send>(items: &[T], job: impl Fn(&T) -> U + Sync) -> Vec<U> {
    const FEWEST_PER_THREAD: usize = 128;
    let map = |share: &[T]| Vec::from_iter(share.iter().map(&job));
    if items.len() <= FEWEST_PER_THREAD {
        return map(items);
    }
    thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(threads()).max(FEWEST_PER_THREAD));
        let start = |share| (share, thread::Builder::new().spawn_scoped(scope, move || map(share)));
        let finish = |(share, thread): (_, io::Result<ScopedJoinHandle<'_, _>>)| match thread {
            Ok(thread) => thread.join().expect("a thread panicked inside the journal"),
            Err(_) => map(share),
        };
        Vec::from_iter(shares.map(start)).into_iter().flat_map(finish).collect()
    })
}

/// The source is read on the caller's thread, a few items ahead.
pub(crate) struct MapInOrder<I: Iterator, U> {
    source: std::iter::Fuse<I>,
    job: Job<I::Item, U>,
    taken: usize,
    workers: Vec<Worker<I::Item, U>>,
    /// The worker that has each item in flight, the oldest first.
    in_flight: VecDeque<usize>,
}

struct Worker<T, U> {
    items: Sender<T>,
    results: Receiver<U>,
    thread: JoinHandle<()>,
}

impl<I: Iterator<Item: Send + 'static>, U: Send + 'static> MapInOrder<I, U> {
    pub(crate) fn new(source: I, job: Job<I::Item, U>) -> Self {
        let (source, workers, in_flight) = (source.fuse(), Vec::new(), VecDeque::new());
        Self { source, job, taken: 0, workers, in_flight }
    }

    /// If no thread can be started, the caller's does the work.
    fn start_workers(&mut self) {
        for _ in 0..Some(threads()).filter(|&threads| threads > 1).unwrap_or(0) {
            let ((items, inbox), (outbox, results), job) = (channel(), channel(), self.job.clone());
            let work = move || _ = inbox.into_iter().try_for_each(|item| outbox.send(job(item)));
            let thread = thread::Builder::new().name("journal-scan".into()).spawn(work);
            self.workers.extend(thread.map(|thread| Worker { items, results, thread }));
        }
    }
}

impl<I: Iterator<Item: Send + 'static>, U: Send + 'static> Iterator for MapInOrder<I, U> {
    type Item = U;

    fn next(&mut self) -> Option<U> {
        if self.taken == ITEMS_BEFORE_THREADS && self.workers.is_empty() {
            self.start_workers();
        }
        if self.workers.is_empty() {
            self.taken += 1;
            return self.source.next().map(&*self.job);
        }
        while self.in_flight.len() < ITEMS_PER_THREAD * self.workers.len()
            && let Some(item) = self.source.next()
        {
            self.taken += 1;
            let worker = self.taken % self.workers.len();
            let _ = self.workers[worker].items.send(item); // Its panic is reported below.
            self.in_flight.push_back(worker);
        }
        let results = &self.workers[self.in_flight.pop_front()?].results;
        Some(results.recv().expect("a thread panicked inside the journal"))
    }
}

impl<I: Iterator, U> Drop for MapInOrder<I, U> {
    fn drop(&mut self) {
        for Worker { items, results, thread } in self.workers.drain(..) {
            drop((items, results));
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_comes_once_and_in_order() {
        for len in [0, ITEMS_BEFORE_THREADS, ITEMS_BEFORE_THREADS + 1, 500] {
            let mapped = MapInOrder::new(0..len, Arc::new(|number| 2 * number));
            let expected = Vec::from_iter((0..len).map(|number| 2 * number));
            assert_eq!(Vec::from_iter(mapped), expected);
            assert_eq!(map_slice(&Vec::from_iter(0..len), |number| 2 * number), expected);
        }
    }
}
