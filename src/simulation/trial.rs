//! The parts that every test is made of: a process's life, a fault at each of its I/Os, and the
//! reckoning afterwards.

use super::caller::{Answer, JOURNAL, ROOT};
use super::disk::{Fate, Fault};
use super::task::Task;
use super::world::World;

/// Counts what a test has covered. `cargo test -- --nocapture` shows it.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) trials: usize,
    /// Interrupted operations that leave evidence, and how many of them needed a person.
    with_evidence: usize,
    needed_a_person: usize,
}

impl World {
    /// One process opens the journal, recovers if told to, makes its calls and closes it.
    pub(super) fn live(&mut self, recovers: bool, tasks: &[Task]) {
        let Some(caller) = self.open() else { return };
        if recovers {
            self.recover(&caller);
        }
        for task in tasks {
            if caller.process.is_alive() {
                self.call(&caller, task);
            }
        }
    }

    /// The worlds that `life` leaves if `fault` strikes one I/O, for every `stride`th I/O.
    pub(super) fn at_each_io<'a>(
        &'a self,
        fault: Fault,
        (stride, seed): (usize, u64),
        life: impl Fn(&mut Self) + 'a,
    ) -> impl Iterator<Item = Self> + 'a {
        (seed as usize % stride..).step_by(stride).map_while(move |to_pass| {
            let mut world = self.copy();
            world.plan(fault, to_pass, (seed << 16) + to_pass as u64);
            life(&mut world);
            world.machine.mend().then_some(world)
        })
    }

    /// The same world after a power cut, or with `None` after no more than a kill.
    pub(super) fn after(&self, cut: Option<Fate>) -> Self {
        let mut world = self.copy();
        cut.into_iter().for_each(|fate| world.cut_power(fate));
        world
    }

    /// Recovers, has a person settle the rest, and repeats `tasks`. Everything must then have
    /// happened once, with no litter, and must stay so through a power cut.
    pub(super) fn reckon(mut self, tasks: &[Task], tally: &mut Tally) {
        // A power cut can take the record that names a stage. Only a retry removes that stage, and
        // only if no other operation has changed which stages it needs.
        let names_every_stage = !self.past.has_lost_power && !self.past.has_failed_io;
        let retry_names_them = tasks.len() == 1 && !self.past.has_failed_io;
        let caller = self.open().expect("there is no fault");
        for task in self.recover(&caller).expect("there is no fault") {
            self.resolve(&caller, &task);
        }
        if names_every_stage {
            self.check_for_litter();
        }
        let mut all_ran = true;
        for task in tasks {
            match self.call(&caller, task) {
                Some(Answer::Unknown(why)) => self.fail(why),
                Some(Answer::Failed(_)) | None => all_ran = false,
                Some(Answer::Done { .. }) => {}
            }
        }
        self.cut_power(Fate::LoseAll);
        self.inspect_files();

        let caller = self.open().expect("there is no fault");
        if self.recover(&caller).is_none_or(|unknown| !unknown.is_empty()) {
            self.fail("a settled operation is unknown again");
        }
        for task in tasks {
            if self.past.oracle.told_done.contains(&task.id) {
                self.call(&caller, task);
            }
        }
        self.inspect_files();
        if names_every_stage || all_ran && retry_names_them {
            self.check_for_litter();
        }
        if self.machine.read(&format!("{JOURNAL}/.gitignore")).as_deref() != Some(b"*\n") {
            self.fail("Git would not ignore the journal");
        }
        tally.add(&self);
    }

    fn check_for_litter(&self) {
        if let Some(path) = self.machine.tree(ROOT).keys().find(|path| path.ends_with(".tmp")) {
            self.fail(format_args!("{path} was left behind"));
        }
    }
}

impl Tally {
    fn add(&mut self, World { past, .. }: &World) {
        self.trials += 1;
        for id in past.interrupted.iter().filter(|id| past.tasks[*id].leaves_evidence()) {
            self.with_evidence += 1;
            self.needed_a_person += usize::from(past.resolved.contains(id));
        }
    }

    /// Prints the counts, and fails if a test has covered less than it is meant to.
    pub(super) fn finish(self, fewest_trials: usize) {
        println!("{self:?}");
        assert!(self.trials >= fewest_trials, "only {} trials", self.trials);
    }
}
