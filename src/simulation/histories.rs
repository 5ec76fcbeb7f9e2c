//! Long seeded histories, in which several processes share a journal and everything goes wrong.

use super::caller::{Answer, Caller};
use super::disk::{Fate, Fault};
use super::effort;
use super::random::Random;
use super::task::{Job, Step, Task};
use super::trial::Tally;
use super::workloads::jobs;
use super::world::{World, settings};

const HISTORIES: u64 = 4;
const STEPS: usize = 150;

struct History {
    world: World,
    random: Random,
    callers: [Option<Caller>; 3],
    tasks: Vec<Task>,
    crashes: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let index_every = random.pick(&[None, Some(25), Some(60)]);
        let world = World::new(random.one_in(2), settings(index_every));
        Self { world, random, callers: Default::default(), tasks: Vec::new(), crashes: 0 }
    }

    fn step(&mut self) {
        let fault = match self.random.below(10) {
            0..=2 => Some((Fault::Kill, 24)),
            3 => Some((Fault::Io { lasting: self.random.one_in(4) }, 150)),
            4 => Some((Fault::NoSpace { lasting: self.random.one_in(4) }, 24)),
            _ => None,
        };
        if let Some((fault, within)) = fault {
            self.world.plan(fault, self.random.below(within), self.random.next());
        }
        let slot = self.random.below(self.callers.len());
        self.world.tell(format_args!("process {slot}:"));
        let caller = self.callers[slot].take().or_else(|| self.world.open());
        self.callers[slot] = caller.filter(|caller| self.act(caller));

        let has_struck = self.world.machine.mend();
        self.crashes += usize::from(has_struck && matches!(fault, Some((Fault::Kill, _))));
        if self.random.one_in(if has_struck { 4 } else { 20 }) {
            self.world.cut_power(Fate::Mixed(self.random.next()));
            self.callers = Default::default();
            self.crashes += 1;
        }
    }

    /// Returns whether the caller keeps its handle.
    fn act(&mut self, caller: &Caller) -> bool {
        let task = match self.random.below(16) {
            0 => return false,
            1 | 2 => return self.world.recover(caller).is_some(),
            3..=6 if !self.tasks.is_empty() => {
                self.random.pick(&self.tasks[self.tasks.len().saturating_sub(4)..])
            }
            7 if !self.tasks.is_empty() => self.random.pick(&self.tasks),
            _ => self.new_task(),
        };
        match self.world.call(caller, &task) {
            Some(Answer::Unknown(_)) if self.random.one_in(2) && self.has_no_fault() => {
                self.world.resolve(caller, &task);
                true
            }
            answer => answer.is_some() || caller.process.is_alive() && self.random.one_in(2),
        }
    }

    /// Calls off a fault that has yet to strike.
    fn has_no_fault(&self) -> bool {
        !self.world.machine.has_struck() && !self.world.machine.mend()
    }

    fn new_task(&mut self) -> Task {
        let last = self.tasks.last().filter(|task| matches!(task.job, Job::Files(_)));
        let job = match (last, self.random.below(8)) {
            (Some(last), 0) => Job::Undo(last.id.clone()),
            // These free the names that the other jobs use up, and bring back those they remove.
            (_, 1) => {
                Job::Files(vec![Step::Delete(self.random.pick(&["new/x", "dir/y", "new/z"]))])
            }
            (_, 2) => Job::Files(vec![Step::Write(self.random.pick(&["a", "dir/c"]))]),
            _ => self.random.pick(&jobs()),
        };
        let task = Task::new(self.tasks.len(), job);
        self.tasks.push(task.clone());
        task
    }
}

#[test]
fn every_promise_holds_through_long_histories_of_several_processes() {
    let (mut tally, mut crashes) = (Tally::default(), 0);
    for seed in (effort::seed()..).take(HISTORIES as usize * effort::factor()) {
        let mut history = History::new(seed);
        history.world.name(format_args!("SIMULATION_SEED={seed} replays this history"));
        (0..STEPS).for_each(|_| history.step());
        history.world.copy().reckon(&history.tasks, &mut tally);
        crashes += history.crashes;
    }
    println!("{crashes} crashes");
    tally.finish(HISTORIES as usize);
}
