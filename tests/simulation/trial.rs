//! The parts that every test is made of: one run of a process, a fault at each of its I/Os, and the
//! checks afterwards.

use std::slice::from_ref;

use super::approval::Decision;
use super::caller::{Answer, Caller, JOURNAL};
use super::disk::{DataLoss, Fault};
use super::effort::{seed, stride, tries};
use super::random::Random;
use super::tally::Tally;
use super::task::{Job, Payment, Task};
use super::world::World;

/// A kill alone, and power cuts of each kind.
pub(super) fn crashes(random: &mut Random) -> Vec<Option<DataLoss>> {
    let mixed = (0..tries(1, 8)).map(|_| DataLoss::Mixed(random.next()));
    let cuts = [DataLoss::LoseAll, DataLoss::KeepMetadata, DataLoss::KeepLatestName]
        .into_iter()
        .chain(mixed);
    cuts.map(Some).chain([None]).collect()
}

pub(super) fn any_cut(random: &mut Random) -> DataLoss {
    let mixed = DataLoss::Mixed(random.next());
    random.pick(&[
        DataLoss::LoseAll,
        DataLoss::KeepMetadata,
        DataLoss::KeepLatestName,
        mixed,
        mixed,
    ])
}

pub(super) fn any_crash(random: &mut Random) -> Option<DataLoss> {
    (!random.one_in(3)).then(|| any_cut(random))
}

impl World {
    /// One process opens the journal, recovers if told to, makes its calls and closes it.
    pub(super) fn run_process(&mut self, recovers: bool, tasks: &[Task]) {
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

    /// The worlds that `run` leaves with `fault` at one I/O, for every `stride`th I/O.
    pub(super) fn at_each_io<'a>(
        &'a self,
        fault: Fault,
        (stride, seed): (usize, u64),
        run: impl Fn(&mut Self) + 'a,
    ) -> impl Iterator<Item = Self> + 'a {
        (seed as usize % stride..).step_by(stride).map_while(move |to_pass| {
            let mut world = self.copy();
            world.plan(fault, to_pass, (seed << 16) + to_pass as u64);
            run(&mut world);
            world.clear_faults().then_some(world)
        })
    }

    /// The worlds that a kill leaves at every `stride`th I/O of one process, and at its end.
    pub(super) fn kills(&self, recovers: bool, tasks: &[Task], share: (usize, u64)) -> Vec<Self> {
        self.kills_in(share, |world| world.run_process(recovers, tasks))
    }

    pub(super) fn kills_in(&self, share: (usize, u64), run: impl Fn(&mut Self)) -> Vec<Self> {
        let mut without_fault = self.copy();
        run(&mut without_fault);
        self.at_each_io(Fault::Kill, share, run).chain([without_fault]).collect()
    }

    /// Crashes `task` at each I/O, and again at a share of the I/Os of its recovery. Then does the
    /// same to its undo.
    pub(super) fn crash_twice_with_undo(
        mut self,
        task: Task,
        random: &mut Random,
        tally: &mut Tally,
    ) {
        for task in [task.clone(), Task::new("", Job::Undo(task.id))] {
            for killed in self.kills(false, from_ref(&task), (1, seed())) {
                let crashed = killed.after(any_crash(random));
                for killed in crashed.kills(true, &[], (stride(23), random.next() >> 16)) {
                    killed.after(any_crash(random)).finish_trial(from_ref(&task), tally);
                }
            }
            self.run_process(false, from_ref(&task));
            assert!(self.is_told_done(&task.id), "{task:?}");
        }
    }

    /// The same world after a power cut, or with `None` after no more than a kill.
    pub(super) fn after(&self, cut: Option<DataLoss>) -> Self {
        let mut world = self.copy();
        cut.into_iter().for_each(|loss| world.cut_power(loss));
        world
    }

    /// Ends a trial.
    pub(super) fn finish_trial(self, tasks: &[Task], tally: &mut Tally) {
        tally.count_trial(&self.past);
        self.settle(tasks, tally);
    }

    /// Recovers, has a person settle the rest, and repeats `tasks`. Everything must then have
    /// happened once, with no stage left behind, and must stay so through a power cut.
    pub(super) fn settle(mut self, tasks: &[Task], tally: &mut Tally) {
        // A power cut can take the record that names a stage. Only a retry removes that stage, and
        // only if no other operation has changed which stages it needs.
        let is_orderly = !self.past.has_failed_io && self.past.obscured.is_empty();
        let names_every_stage = is_orderly && !self.past.has_lost_power;
        let retry_names_them = is_orderly && tasks.len() == 1;
        let caller = self.open().expect("there is no fault");
        for task in self.recover(&caller).expect("there is no fault") {
            if !matches!(task.job, Job::Pay(Payment::Idempotent, _)) {
                self.resolve(&caller, &task);
            }
        }
        if names_every_stage && self.past.approvals.is_empty() {
            self.check_no_stage_is_left();
        }
        let ran = tasks.iter().filter(|task| self.call_until_done(&caller, task)).count();
        self.cut_power(DataLoss::LoseAll);
        self.inspect_files();

        let caller = self.open().expect("there is no fault");
        if self.recover(&caller).is_none_or(|unknown| !unknown.is_empty()) {
            self.fail("a settled operation is unknown again");
        }
        for task in tasks {
            if self.is_told_done(&task.id) {
                self.call(&caller, task);
            }
        }
        self.inspect_files();
        if names_every_stage || ran == tasks.len() && retry_names_them {
            self.check_no_stage_is_left();
        }
        if self.machine.read(&format!("{JOURNAL}/.gitignore")).as_deref() != Some(b"*\n") {
            self.fail("Git would not ignore the journal");
        }
        tally.count_operations(&self.past);
    }

    /// Calls, and approves if asked. Returns whether the task is done.
    fn call_until_done(&mut self, caller: &Caller, task: &Task) -> bool {
        match self.call(caller, task) {
            Some(Answer::Unknown(why)) => self.fail(why),
            Some(Answer::AwaitingApproval) => {
                self.say(caller, task, Decision::Approve) && self.call_until_done(caller, task)
            }
            answer => matches!(answer, Some(Answer::Done { .. })),
        }
    }

    fn check_no_stage_is_left(&self) {
        if let Some(path) = self.stages().first() {
            self.fail(format_args!("{path} was left behind"));
        }
    }
}
