//! Two processes at once. One is paused at each of its system calls in turn while the other runs,
//! and then they take turns at random.

use super::caller::{Answer, Caller, Luck};
use super::disk::Fault;
use super::effort::{seed, share, stride, tries};
use super::oracle::Claim;
use super::random::Random;
use super::tally::Tally;
use super::task::Payment::Traceable;
use super::task::{Job, Step, Task};
use super::trial::any_crash;
use super::workloads::{IN_A_BLOB, PAY, of_length, singles, with_journal};
use super::world::{World, settings};
use crate::Result;

/// What a runner does, between opening the journal and closing it.
#[derive(Clone, Debug)]
pub(super) enum Errand {
    Call(Task),
    Recover,
}

impl Errand {
    fn task(&self) -> Option<&Task> {
        let Self::Call(task) = self else { return None };
        Some(task)
    }

    /// `None` if the process was killed.
    fn run(&self, world: &World) -> Option<Result<Option<Answer>>> {
        let process = world.machine.start();
        let caller = Caller::open(process.clone(), &world.bank, world.settings);
        let result = caller.and_then(|caller| match self {
            Self::Call(task) => caller.call(task, Luck::Good).result.map(Some),
            Self::Recover => caller.journal.recover().map(|_| None),
        });
        process.is_alive().then_some(result)
    }
}

impl World {
    /// Returns `false` if the errands did not overlap.
    fn race(&mut self, errands: &[Errand; 2], slices: &[usize]) -> bool {
        self.tell(format_args!("{errands:?} take turns of {slices:?}"));
        let race = self.machine.turns().race(slices, |runner| errands[runner].run(self));
        let Some(results) = race else { return false };
        self.tell(format_args!("{:.600}", format!("{results:?}")));

        // They may have applied in either order.
        let tasks = errands.iter().filter_map(Errand::task);
        for task in tasks.clone().chain(tasks) {
            self.past.tasks.insert(task.id.clone(), task.clone());
            self.hear(task, Claim::MayHaveApplied);
        }
        let mut has_run = self.past.oracle.told_done.clone();
        for (errand, result) in errands.iter().zip(results) {
            match (errand.task(), result) {
                (_, Some(Err(error))) => self.fail(format_args!("unexpected error: {error:?}")),
                (Some(task), Some(Ok(Some(Answer::Done { replayed, receipt })))) => {
                    self.check_receipt(task, replayed, &receipt);
                    if !replayed && !has_run.insert(task.id.clone()) {
                        self.fail(format_args!("{} ran twice", task.id));
                    }
                    self.hear(task, Claim::AppliedBefore);
                }
                (Some(task), Some(Ok(Some(Answer::Failed(_))))) => {
                    self.hear(task, Claim::NotApplied)
                }
                (Some(task), None) => drop(self.past.interrupted.insert(task.id.clone())),
                // Whether `unknown` is due shows in the reckoning.
                (Some(_), Some(Ok(_))) | (None, _) => {}
            }
        }
        let files = self.files();
        self.past.oracle.glimpse(&files, false);
        true
    }
}

/// Pauses the first errand at every `stride`th system call. Then tries some random turns, with a
/// kill among them.
pub(super) fn race_every_way(
    start: &World,
    errands: &[Errand; 2],
    usual_stride: usize,
    tally: &mut Tally,
) {
    let mut random = Random::new(seed() + tally.get("trials") as u64);
    let called = errands.iter().filter_map(Errand::task);
    let tasks = Vec::from_iter(start.past.tasks.values().chain(called).cloned());
    let mut try_turns = |slices: &[usize], kill: Option<usize>, random: &mut Random| {
        let mut world = start.copy();
        kill.into_iter().for_each(|to_pass| world.plan(Fault::Kill, to_pass, random.next()));
        let has_overlapped = world.race(errands, slices);
        world.mend();
        if has_overlapped {
            tally.count("races", 1);
            world.after(any_crash(random)).reckon(&tasks, tally);
        }
        has_overlapped
    };
    let stride = stride(usual_stride);
    let mut pause = random.below(stride);
    while try_turns(&[pause], None, &mut random) {
        pause += stride;
    }
    for _ in 0..tries(1, 100) {
        let longest = 1 + random.below(pause + 1);
        let slices = Vec::from_iter((0..40).map(|_| random.below(longest)));
        try_turns(&slices, Some(random.below(60)), &mut random);
    }
}

#[test]
fn two_callers_of_one_operation_run_it_once() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        race_every_way(&start, &[Errand::Call(task.clone()), Errand::Call(task)], 97, &mut tally);
    }
    tally.finish(50);
}

#[test]
fn recovery_leaves_a_live_caller_alone() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        race_every_way(&start, &[Errand::Call(task), Errand::Recover], 97, &mut tally);
    }
    tally.finish(50);
}

#[test]
fn two_operations_at_once_do_what_one_after_the_other_would() {
    let mut tally = Tally::default();
    let pairs = of_length(2).into_iter().filter(|tasks| !matches!(tasks[1].job, Job::Undo(_)));
    for (tasks, number) in share(pairs.zip(0..), 23) {
        let errands = [0, 1].map(|runner| Errand::Call(tasks[runner].clone()));
        race_every_way(&with_journal(number % 2 == 0, None), &errands, 47, &mut tally);
    }
    tally.finish(20);
}

#[test]
fn recovering_twice_at_once_or_beside_a_retry_equals_recovering_once() {
    let mut tally = Tally::default();
    let batch = Task::files(1, &[Step::Write("b"), Step::Delete("dir/c"), Step::Create("new/w")]);
    for task in
        [batch, Task::files(1, &[Step::Append("a")]), Task::new(1, Job::Pay(Traceable, IN_A_BLOB))]
    {
        let killed =
            with_journal(true, None).kills(false, std::slice::from_ref(&task), (stride(5), seed()));
        for (killed, other) in
            killed.iter().zip([Errand::Recover, Errand::Call(task)].iter().cycle())
        {
            race_every_way(killed, &[Errand::Recover, other.clone()], 97, &mut tally);
        }
    }
    tally.finish(20);
}

#[test]
fn two_processes_can_create_the_journal_or_write_its_index_at_once() {
    let mut tally = Tally::default();
    let errands = [1, 2].map(|id| Errand::Call(Task::new(id, PAY)));
    race_every_way(&World::new(true, settings(None)), &errands, 5, &mut tally);
    race_every_way(&with_journal(true, Some(3)), &errands, 97, &mut tally);
    tally.finish(20);
}
