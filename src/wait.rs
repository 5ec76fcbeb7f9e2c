//! Waiting with a time limit. Kernel locks have no timed wait, so they are polled.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// Pauses that start short and grow, until a time limit is used up.
#[derive(Debug)]
pub(crate) struct WaitLimit {
    start: Instant,
    limit: Duration,
}

impl WaitLimit {
    const SHORTEST: Duration = Duration::from_micros(20);
    const LONGEST: Duration = Duration::from_millis(20);

    pub(crate) fn new(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    /// The same wait, with another limit.
    pub(crate) fn with_limit(&self, limit: Duration) -> Self {
        Self { limit, ..*self }
    }

    pub(crate) fn left(&self) -> Duration {
        self.limit.saturating_sub(self.start.elapsed())
    }

    /// How long to pause before the next try: a fraction of the time waited so far, so that
    /// polling adds little to any wait. `None` once the limit is reached.
    pub(crate) fn next_pause(&self) -> Option<Duration> {
        let pause = (self.start.elapsed() / 4).clamp(Self::SHORTEST, Self::LONGEST);
        Some(pause.min(self.left())).filter(|pause| !pause.is_zero())
    }

    /// Sleeps before the next try. Returns `false` instead if the limit is reached.
    pub(crate) fn pause(&self) -> bool {
        self.next_pause().map(std::thread::sleep).is_some()
    }

    /// Repeats `attempt` until it returns `true`. Returns `false` if the limit is reached first.
    pub(crate) fn until<E>(&self, mut attempt: impl FnMut() -> Result<bool, E>) -> Result<bool, E> {
        while !attempt()? {
            if !self.pause() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Locks a mutex. No caller's code runs under our mutexes, so only our own bug can poison one.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a thread panicked inside the journal")
}

/// A duration in milliseconds, as it is recorded.
pub(crate) fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
