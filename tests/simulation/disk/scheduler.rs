//! Runs real threads one system call at a time, in an order that a seed picks.
//!
//! [`Turns`](super::turns::Turns) cannot do this for threads that share a journal. They also wait
//! for each other on mutexes, condition variables and channels, which the simulated kernel does not
//! see. So this scheduler asks Linux which threads are asleep. It lets the next system call go
//! ahead once every thread is either asleep or waiting to make one.
//!
//! A seed does not fix what happens between system calls. Two threads that are woken together
//! race for the next mutex, and a thread that polls for a lock wakes by the real clock. Every such
//! order is one that the journal must survive, so this limits replay and causes no false failure.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::simulation::random::Random;

/// How often to look whether the running thread has fallen asleep.
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// Without `/proc`, a thread counts as asleep once it has made no system call for this long.
const ASLEEP_AFTER: Duration = Duration::from_millis(2);

/// Longer than any of the journal's waits for a lock, so that those are reported as its errors.
const DEADLOCKED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    run: Mutex<Option<Run>>,
    chosen: Condvar,
    /// How many threads are waiting for `run`. They look asleep, and are about to make a call.
    arriving: AtomicUsize,
}

#[derive(Debug)]
struct Run {
    /// The test's own thread, which is never held back.
    supervisor: ThreadId,
    threads: Vec<Thread>,
    /// Thread numbers, by priority. A thread that is preempted goes to the end.
    priorities: Vec<usize>,
    /// Each turn so far: a thread's number, and how many system calls it made.
    turns: Vec<(usize, usize)>,
    last_call: Instant,
}

#[derive(Debug)]
struct Thread {
    id: Option<ThreadId>,
    status: Status,
    proc_stat: Option<File>,
    random: Random,
    /// It is preempted at one system call in this many.
    preemption_odds: usize,
    /// Whether it is preempted at each sync too. On a real disk, that is where threads pile up.
    has_slow_syncs: bool,
    is_preempted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    NotStarted,
    Waiting,
    Chosen,
    /// In the journal's code, where it may have fallen asleep or exited.
    Released,
}

impl Scheduler {
    /// From now on, other threads stop at each system call. None goes on until `count` have come.
    pub(crate) fn start(&self, count: usize, seed: u64) {
        let mut random = Random::new(seed);
        let threads = Vec::from_iter((0..count).map(|_| Thread::new(random.next())));
        let mut priorities = Vec::from_iter(0..count);
        priorities.sort_by_cached_key(|_| random.next());
        let (supervisor, last_call) = (thread::current().id(), Instant::now());
        *self.lock() = Some(Run { supervisor, threads, priorities, turns: Vec::new(), last_call });
    }

    /// Lets this thread run whenever it can, for as long as it can.
    pub(crate) fn favor(&self, number: usize) {
        let mut guard = self.lock();
        let Run { threads, priorities, .. } = guard.as_mut().expect("it has started");
        (threads[number].preemption_odds, threads[number].has_slow_syncs) = (usize::MAX, false);
        priorities.sort_by_key(|&other| other != number);
    }

    /// Gives the calling thread its number, and waits for its first turn. The last number is for a
    /// thread that the journal starts, which takes it with its first system call.
    pub(crate) fn enter(&self, number: usize) {
        self.lock().as_mut().expect("it has started").threads[number].attach();
        self.step(false);
    }

    /// Schedules the threads until `is_done`. Returns their turns, as an error after a deadlock.
    pub(crate) fn supervise(&self, is_done: impl Fn() -> bool) -> Result<String, String> {
        let mut is_deadlocked = false;
        while !is_done() && !is_deadlocked {
            thread::sleep(POLL_INTERVAL);
            let mut guard = self.lock();
            let run = guard.as_mut().expect("it has started");
            // Twice, since a thread may wake one that was just looked at, and then fall asleep.
            if self.is_idle(run) && self.is_idle(run) && run.choose().is_some() {
                self.chosen.notify_all();
            }
            is_deadlocked = run.last_call.elapsed() > DEADLOCKED_AFTER;
        }
        let turns = self.lock().take().expect("it has started").turns;
        self.chosen.notify_all();
        let turns = Vec::from_iter(turns.iter().map(|(number, calls)| format!("{number}x{calls}")));
        if is_deadlocked { Err(turns.join(" ")) } else { Ok(turns.join(" ")) }
    }

    /// Waits until it is the calling thread's turn.
    pub(super) fn step(&self, is_at_sync: bool) {
        self.arriving.fetch_add(1, SeqCst);
        let mut guard = self.lock();
        self.arriving.fetch_sub(1, SeqCst);
        let Some(run) = guard.as_mut().filter(|run| run.supervisor != thread::current().id())
        else {
            return;
        };
        let number = run.arrive(is_at_sync);
        if self.is_idle(run) && run.choose() != Some(number) {
            self.chosen.notify_all();
        }
        let must_wait = |run: &mut Option<Run>| {
            run.as_ref().is_some_and(|run| run.threads[number].status == Status::Waiting)
        };
        guard = self.chosen.wait_while(guard, must_wait).unwrap_or_else(PoisonError::into_inner);
        if let Some(run) = guard.as_mut() {
            (run.threads[number].status, run.last_call) = (Status::Released, Instant::now());
        }
    }

    /// Whether no thread can go on unless it is chosen.
    fn is_idle(&self, run: &Run) -> bool {
        let is_idle = |thread: &Thread| match thread.status {
            Status::NotStarted | Status::Chosen => false,
            Status::Waiting => true,
            Status::Released => {
                thread.is_asleep().unwrap_or_else(|| run.last_call.elapsed() > ASLEEP_AFTER)
            }
        };
        run.threads.iter().all(is_idle) && self.arriving.load(SeqCst) == 0
    }

    fn lock(&self) -> MutexGuard<'_, Option<Run>> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Run {
    /// Notes that the calling thread is about to make a system call, and returns its number.
    fn arrive(&mut self, is_at_sync: bool) -> usize {
        let id = Some(thread::current().id());
        let number = self.threads.iter().position(|thread| thread.id == id).unwrap_or_else(|| {
            let last = self.threads.len() - 1;
            self.threads[last].attach();
            last
        });
        let thread = &mut self.threads[number];
        thread.status = Status::Waiting;
        thread.is_preempted =
            thread.random.one_in(thread.preemption_odds) || is_at_sync && thread.has_slow_syncs;
        number
    }

    fn choose(&mut self) -> Option<usize> {
        // Here and not on arrival, since threads that were woken together arrive in any order.
        self.priorities.sort_by_key(|&number| self.threads[number].is_preempted);
        self.threads.iter_mut().for_each(|thread| thread.is_preempted = false);
        let is_waiting = |number: &usize| self.threads[*number].status == Status::Waiting;
        let number = self.priorities.iter().copied().find(is_waiting)?;
        self.threads[number].status = Status::Chosen;
        match self.turns.last_mut() {
            Some((last, calls)) if *last == number => *calls += 1,
            _ => self.turns.push((number, 1)),
        }
        Some(number)
    }
}

impl Thread {
    fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        Self {
            id: None,
            status: Status::NotStarted,
            proc_stat: None,
            preemption_odds: random.pick(&[8, 40, 1000]),
            has_slow_syncs: !random.one_in(4),
            is_preempted: false,
            random,
        }
    }

    fn attach(&mut self) {
        assert_eq!(self.id.replace(thread::current().id()), None, "there is one thread too many");
        self.proc_stat = File::open("/proc/thread-self/stat").ok();
    }

    /// A thread that only lacks a processor is not asleep, so load does not change the order. One
    /// that has exited is. `None` without `/proc`.
    fn is_asleep(&self) -> Option<bool> {
        let mut start = [0; 48];
        let has_exited = self.proc_stat.as_ref()?.read_at(&mut start, 0).is_err();
        // The line begins "PID (NAME) STATE".
        let state = start.iter().rposition(|&byte| byte == b')').map(|at| start[at + 2]);
        Some(has_exited || state == Some(b'S'))
    }
}
