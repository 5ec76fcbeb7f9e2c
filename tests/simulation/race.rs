//! Runs two processes at once. One is paused at each of its system calls in turn while the other
//! runs, and then they take turns at random.

use std::path::Path;
use std::sync::Arc;

use super::backup::back_up;
use super::caller::{Answer, BankBehavior, Caller, JOURNAL, ROOT};
use super::disk::{Fault, Process};
use super::effort::{seed, stride, tries};
use super::oracle::Claim;
use super::random::Random;
use super::tally::Tally;
use super::task::Task;
use super::trial::any_crash;
use super::world::World;
use crate::store::local::Settings;
use crate::{Error, ErrorKind, Inspector, Query, Result};

/// What a runner does, between opening the journal and closing it.
#[derive(Clone, Debug)]
pub(super) enum Action {
    Call(Task),
    Recover,
    Prune,
    BackUp,
    /// Fails if `verify`, or the history of the files, speaks of a change from outside.
    Inspect,
}

/// `None` if the process was killed. Only a call has an answer.
pub(super) type Reply = Option<Result<Option<Answer>>>;

impl Action {
    pub(super) fn task(&self) -> Option<&Task> {
        let Self::Call(task) = self else { return None };
        Some(task)
    }

    fn run(&self, world: &World) -> Reply {
        let process = world.machine.start();
        let open = || Caller::open(process.clone(), &world.bank, world.settings);
        let result = match self {
            Self::Call(task) => {
                open().and_then(|it| it.call(task, BankBehavior::Good).result.map(Some))
            }
            Self::Recover => open().and_then(|it| it.journal.recover().map(|_| None)),
            Self::Prune => {
                open().and_then(|it| it.journal.prune_before(world.past.cutoff).map(|_| None))
            }
            Self::BackUp => back_up(&process, world.settings).map(|()| None),
            Self::Inspect => inspect(&process, world.settings).map(|()| None),
        };
        process.is_alive().then_some(result)
    }
}

fn inspect(process: &Process, settings: Settings) -> Result<()> {
    let inspector = Inspector::on(Arc::new(process.clone()), Path::new(JOURNAL), settings)?;
    let mut alarms =
        Vec::from_iter(inspector.verify()?.mismatches().iter().map(|it| it.to_string()));
    let events = inspector.file_history(ROOT, &Query::new())?;
    let changes = events.events().iter().filter_map(|event| event.outside_change());
    alarms.extend(changes.map(|change| format!("{change:?}")));
    alarms.extend(events.damage().map(ToString::to_string));
    alarms.pop().map_or(Ok(()), |alarm| Err(Error::invalid(alarm, "this is a false alarm")))
}

impl World {
    /// Returns `false` if the actions did not overlap.
    fn race(&mut self, actions: &[Action; 2], slices: &[usize]) -> bool {
        self.log(format_args!("{actions:?} take turns of {slices:?}"));
        if actions.iter().any(|action| matches!(action, Action::Prune)) {
            self.expect_pruning();
        }
        let race = self.machine.turns().race(slices, |runner| actions[runner].run(self));
        let Some(results) = race else { return false };
        if let Some(runner) = actions.iter().position(|action| matches!(action, Action::BackUp)) {
            self.check_backup(matches!(results[runner], Some(Ok(_))));
        }

        self.check_concurrent_replies(actions, results.into());
        true
    }

    /// Judges the replies to actions that ran at the same time.
    pub(super) fn check_concurrent_replies(&mut self, actions: &[Action], replies: Vec<Reply>) {
        for (action, reply) in actions.iter().zip(&replies) {
            self.log(format_args!("{action:?}: {:.300}", format!("{reply:?}")));
        }
        let keeps_pruners_out = |action: &&Action| matches!(action, Action::Prune | Action::BackUp);
        let may_be_busy = actions.iter().filter(keeps_pruners_out).count() > 1;
        let tasks = Vec::from_iter(actions.iter().filter_map(Action::task));
        if self.is_failing() {
            self.past.unrecorded.extend(tasks.iter().map(|task| task.id.clone()));
        }
        // They may have applied in any order.
        for &task in tasks.iter().cycle().take(tasks.len().pow(2)) {
            self.past.tasks.insert(task.id.clone(), task.clone());
            self.check_claim(task, Claim::MayHaveApplied);
        }
        let mut has_run = self.past.oracle.told_done.clone();
        for (action, reply) in actions.iter().zip(replies) {
            match (action.task(), reply) {
                (_, Some(Err(error))) if may_be_busy && error.kind() == ErrorKind::Busy => {}
                (Some(task), Some(Err(error))) if self.is_rightly_refused_undo(task, &error) => {}
                (task, Some(Err(error))) if self.is_failing() => {
                    self.check_error(&error);
                    self.past.interrupted.extend(task.map(|task| task.id.clone()));
                }
                (_, Some(Err(error))) => self.fail(format_args!("unexpected error: {error:?}")),
                (Some(task), Some(Ok(Some(Answer::Done { replayed, receipt })))) => {
                    self.check_receipt(task, replayed, &receipt);
                    if !replayed && !has_run.insert(task.id.clone()) {
                        self.fail(format_args!("{} ran twice", task.id));
                    }
                    self.check_claim(task, Claim::AppliedBefore);
                }
                (Some(task), Some(Ok(Some(Answer::Failed(_))))) => {
                    // If a fault failed this call, another call with its ID may have succeeded.
                    let calls = tasks.iter().filter(|other| other.id == task.id).count();
                    if calls == 1 || !self.is_failing() {
                        self.check_claim(task, Claim::NotApplied);
                    }
                }
                (Some(task), Some(Ok(Some(Answer::Unknown(_))))) if self.is_failing() => {
                    self.past.interrupted.insert(task.id.clone());
                }
                (Some(task), None) => drop(self.past.interrupted.insert(task.id.clone())),
                // Whether `unknown` is due is checked when the trial ends.
                (Some(_), Some(Ok(_))) | (None, _) => {}
            }
        }
        let files = self.files();
        self.past.oracle.observe_files(&files, false);
    }
}

/// Pauses the first action at every `stride`th system call. Then tries some random turns, with a
/// kill among them. Each trial then repeats every call, and makes those in `afterwards`.
pub(super) fn race_every_way(
    start: &World,
    actions: &[Action; 2],
    afterwards: &[Task],
    usual_stride: usize,
    tally: &mut Tally,
) {
    let mut random = Random::new(seed() + tally.get("trials") as u64);
    let called = actions.iter().filter_map(Action::task);
    let tasks = Vec::from_iter(start.past.tasks.values().chain(called).chain(afterwards).cloned());
    let mut try_turns = |slices: &[usize], kill: Option<usize>, random: &mut Random| {
        let mut world = start.copy();
        kill.into_iter().for_each(|to_pass| world.plan(Fault::Kill, to_pass, random.next()));
        let has_overlapped = world.race(actions, slices);
        world.clear_faults();
        if has_overlapped {
            tally.count("races", 1);
            world.after(any_crash(random)).finish_trial(&tasks, tally);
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
