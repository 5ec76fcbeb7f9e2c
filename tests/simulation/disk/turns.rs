//! Two processes at once, repeatably: each has a thread, and only one of them runs at a time.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A process that is refused a lock this often is waiting for it, and not just asking.
const REFUSALS: usize = 3;

#[derive(Debug, Default)]
pub(crate) struct Turns {
    race: Mutex<Option<Race>>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Race {
    running: usize,
    /// How many more steps each turn has, the present one last. After those, a turn has no limit.
    slices: Vec<usize>,
    refusals: usize,
    has_finisher: bool,
    has_overlapped: bool,
}

/// Ends a runner's part, after a panic too.
struct Finish<'a>(&'a Turns);

impl Turns {
    /// The runners take turns, of so many system calls each, beginning with the first. One that
    /// waits for a lock gives up its turn. `None` if the first had finished within its first turn.
    pub(crate) fn race<T: Send>(
        &self,
        slices: &[usize],
        run: impl Fn(usize) -> T + Sync,
    ) -> Option<[T; 2]> {
        let slices = slices.iter().rev().copied().collect();
        *self.lock() = Some(Race { slices, ..Race::default() });
        let run = |runner| {
            self.wait(self.lock(), runner);
            let _finish = Finish(self);
            run(runner)
        };
        let results = std::thread::scope(|scope| {
            let second = scope.spawn(|| run(1));
            [run(0), second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))]
        });
        self.lock().take().is_some_and(|race| race.has_overlapped).then_some(results)
    }

    pub(super) fn step(&self) {
        self.hand_over_if(|race| match race.slices.last_mut() {
            Some(0) => race.slices.pop().is_some(),
            Some(left) => {
                *left -= 1;
                false
            }
            None => false,
        });
    }

    pub(super) fn refuse(&self) {
        self.hand_over_if(|race| {
            race.refusals += 1;
            race.refusals >= REFUSALS
        });
    }

    fn hand_over_if(&self, is_over: impl FnOnce(&mut Race) -> bool) {
        let mut guard = self.lock();
        if let Some(race) = guard.as_mut().filter(|race| !race.has_finisher)
            && is_over(race)
        {
            let runner = race.running;
            (race.running, race.refusals, race.has_overlapped) = (1 - runner, 0, true);
            self.changed.notify_all();
            self.wait(guard, runner);
        }
    }

    fn wait(&self, guard: MutexGuard<'_, Option<Race>>, runner: usize) {
        let is_waiting = |race: &mut Option<Race>| race.as_ref().unwrap().running != runner;
        drop(self.changed.wait_while(guard, is_waiting));
    }

    fn lock(&self) -> MutexGuard<'_, Option<Race>> {
        self.race.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        if let Some(race) = self.0.lock().as_mut() {
            (race.running, race.has_finisher) = (1 - race.running, true);
        }
        self.0.changed.notify_all();
    }
}
