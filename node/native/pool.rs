//! The threads that do a journal's work.
//!
//! libuv's four threads will not do. Calls that have no [ticket](crate::tickets) share a sync only while
//! each waits for it on a thread, and a program's own file and DNS work must neither hold up an outcome nor wait behind one.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::lock;

const IDLE_LIFETIME: Duration = Duration::from_secs(10);

/// A lone caller's next job usually comes within this time. Waking a thread for it takes longer.
const POLLING_TIME: Duration = Duration::from_micros(150);

type Job = Box<dyn FnOnce() + Send>;

/// Each kind of job has its own limit, so that none waits for a thread behind jobs that wait for it.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// Recording how an attempt ended, which frees its lock.
    Outcome,
    Step,
    /// Queries, answers and the like.
    Request,
    /// What may wait for a program, a person or JavaScript.
    Slow,
}

const LANES: [Lane; 4] = [Lane::Outcome, Lane::Step, Lane::Request, Lane::Slow];

impl Lane {
    fn most_threads(self) -> usize {
        match self {
            Self::Outcome | Self::Step => 64,
            Self::Request => 16,
            Self::Slow => 1024,
        }
    }
}

/// Threads start when they are needed, and end when they are idle. Clones share them.
///
/// Only one thread at a time is called to the queues, and it calls the next if it leaves a job there.
/// The event loop then wakes one thread for a burst of jobs, and a thread that is just ending its job
/// takes another without sleeping first.
#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    /// Counts the jobs ever queued, for a thread that polls without the lock.
    queued: AtomicUsize,
}

#[derive(Default)]
struct State {
    queues: [VecDeque<Job>; LANES.len()],
    running: [usize; LANES.len()],
    threads: usize,
    /// The threads that wait on `has_work`.
    sleeping: usize,
    /// Whether one of those is to wake.
    is_notified: bool,
    /// Whether a thread is starting, waking or polling, and so will soon look at the queues.
    is_thread_coming: bool,
}

impl Pool {
    /// Fails only if there is no thread and none can be started.
    pub(crate) fn run(&self, lane: Lane, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut state = lock(&self.0.state);
        state.queues[lane as usize].push_back(Box::new(job));
        let called = self.0.call_thread_if_needed(state);
        self.0.queued.fetch_add(1, Ordering::Release);
        called
    }
}

impl Shared {
    /// If there is no thread and none can be started, it drops the job that is queued.
    fn call_thread_if_needed(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> io::Result<()> {
        let Some(at) = state.ready_lane().filter(|_| !state.is_thread_coming) else {
            return Ok(());
        };
        if state.sleeping > 0 {
            (state.is_notified, state.is_thread_coming) = (true, true);
            drop(state);
            self.has_work.notify_one();
            return Ok(());
        }
        let shared = self.clone();
        match thread::Builder::new().name("journal".into()).spawn(move || shared.work()) {
            Ok(_) => (state.threads, state.is_thread_coming) = (state.threads + 1, true),
            Err(_) if state.threads > 0 => {}
            Err(error) => {
                state.queues[at].pop_back();
                return Err(error);
            }
        }
        Ok(())
    }

    fn work(self: Arc<Self>) {
        let mut state = lock(&self.state);
        state.is_thread_coming = false;
        let mut has_just_worked = false;
        loop {
            if let Some((at, job)) = state.next_job() {
                let _ = self.call_thread_if_needed(state); // It cannot fail while this thread lives.
                job();
                state = lock(&self.state);
                state.running[at] -= 1;
                has_just_worked = true;
            } else if std::mem::take(&mut has_just_worked) && state.is_quiet() {
                state = self.poll(state);
            } else if let Some(woken) = self.sleep(state) {
                state = woken;
            } else {
                return;
            }
        }
    }

    fn poll<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let (queued, start) = (self.queued.load(Ordering::Acquire), Instant::now());
        state.is_thread_coming = true;
        drop(state);
        while self.queued.load(Ordering::Acquire) == queued && start.elapsed() < POLLING_TIME {
            thread::yield_now();
        }
        let mut state = lock(&self.state);
        state.is_thread_coming = false;
        state
    }

    /// Returns `None` if the thread is to end.
    fn sleep<'a>(&self, mut state: MutexGuard<'a, State>) -> Option<MutexGuard<'a, State>> {
        state.sleeping += 1;
        let waited = self.has_work.wait_timeout_while(state, IDLE_LIFETIME, |it| !it.is_notified);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.sleeping -= 1;
        if !std::mem::take(&mut state.is_notified) {
            state.threads -= 1;
            return None;
        }
        state.is_thread_coming = false;
        Some(state)
    }
}

impl State {
    /// The first lane that has a job, and room for it to run.
    fn ready_lane(&self) -> Option<usize> {
        LANES.into_iter().find_map(|lane| {
            let at = lane as usize;
            (self.running[at] < lane.most_threads() && !self.queues[at].is_empty()).then_some(at)
        })
    }

    fn next_job(&mut self) -> Option<(usize, Job)> {
        let at = self.ready_lane()?;
        self.running[at] += 1;
        self.queues[at].pop_front().map(|job| (at, job))
    }

    /// Whether polling would take no processor from our other threads.
    fn is_quiet(&self) -> bool {
        !self.is_thread_coming && self.running.iter().all(|&count| count == 0)
    }
}
