//! Several threads on one handle, and the indexer on its own thread beside them.
//!
//! The threads share the handle's append queue, group commit, view of the log and map of locks. For
//! each workload, a search tries several schedules. Under each, it injects a fault at one I/O after
//! another, and then checks the world as after any other trial.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::caller::{Answer, BankBehavior, Called, Caller, JOURNAL};
use super::disk::{DataLoss, Fault};
use super::effort::{seed, share, stride, tries};
use super::race::{Action, Reply};
use super::random::Random;
use super::tally::Tally;
use super::task::Payment::{Idempotent, Traceable};
use super::task::{Job, Task};
use super::trial::any_crash;
use super::workloads::{IN_A_BLOB, PAY, aged, of_length, singles, with_journal};
use super::world::{World, settings};

/// The indexer is started for every this many records. A payment makes two.
const INDEX_EVERY: u64 = 3;

#[derive(Debug, Default)]
struct Workload {
    /// What each thread on the shared handle does, in order.
    threads: Vec<Vec<Action>>,
    /// What a second process does meanwhile, if anything.
    other_process: Vec<Action>,
    indexer: Option<Indexer>,
    /// Leaves out every fault but a kill at a sync of the log, which pays for more schedules.
    only_kills_at_log_syncs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Indexer {
    /// It is scheduled like any other thread, so many records are written during one update.
    Slow,
    /// It finishes each update before a writer makes another system call, even a sync.
    Fast,
}

/// The I/Os that a fault is injected at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    AnyIo,
    /// Just before one of these, the most is written and not yet durable.
    LogSyncs,
    IndexSyncs,
}

const FAILS_ONCE: Fault = Fault::Io { lasting: false };

/// Each fault, and one in how many of its targets is tried: by default, and at full effort.
const INJECTIONS: [(Fault, Target, usize, usize); 7] = [
    (Fault::Kill, Target::LogSyncs, 1, 1),
    (FAILS_ONCE, Target::LogSyncs, 1, 1),
    (Fault::Kill, Target::IndexSyncs, 5, 1),
    (FAILS_ONCE, Target::IndexSyncs, 5, 1),
    (Fault::Kill, Target::AnyIo, 23, 1),
    (FAILS_ONCE, Target::AnyIo, 97, 11),
    (Fault::NoSpace { lasting: true }, Target::AnyIo, 47, 5),
];

impl World {
    /// Opens the shared handle. With an indexer, it returns once that has been given its first job.
    fn open_shared(&mut self, has_indexer: bool) -> Caller {
        let mut settings = settings(has_indexer.then_some(INDEX_EVERY));
        settings.schedule.in_background = has_indexer;
        let caller = Caller::open(self.machine.start(), &self.bank, settings);
        let caller = caller.unwrap_or_else(|error| self.fail(error));
        // The scheduler cannot see a thread before its first system call. So these calls start the
        // indexer's thread, and it waits at that call for the others.
        if has_indexer {
            for id in ["first", "second"] {
                self.call(&caller, &Task::new(id, PAY));
            }
        }
        caller
    }

    /// Runs the threads in the order that `schedule` picks, and judges their replies. `inject`
    /// plans a fault once the journal is open.
    fn run_threads(&mut self, workload: &Workload, schedule: u64, inject: impl FnOnce(&mut Self)) {
        let Workload { threads, other_process, indexer, .. } = workload;
        self.log(format_args!("{workload:?}, schedule {schedule}"));
        let (machine, has_other) = (self.machine.clone(), !other_process.is_empty());
        let count = threads.len() + usize::from(has_other) + usize::from(indexer.is_some());
        machine.scheduler().start(count, schedule);
        if *indexer == Some(Indexer::Fast) {
            machine.scheduler().favor(count - 1);
        }
        // The last thread to finish closes the handle, so closing is scheduled too.
        let shared = Arc::new(self.open_shared(indexer.is_some()));
        let mut callers = vec![shared; threads.len()];
        callers.extend(has_other.then(|| Arc::new(self.open().expect("there is no fault"))));
        let lists = threads.iter().chain([other_process]);
        let actions = Vec::from_iter(lists.clone().flatten().cloned());
        if actions.iter().any(|action| matches!(action, Action::Prune)) {
            self.expect_pruning();
        }
        inject(self);

        // Not scoped, so that the test can fail while they are deadlocked.
        let spawn = |(number, (caller, actions)): (usize, (Arc<Caller>, &Vec<Action>))| {
            let (machine, actions, cutoff) = (machine.clone(), actions.clone(), self.past.cutoff);
            thread::spawn(move || {
                machine.scheduler().enter(number);
                Vec::from_iter(actions.iter().map(|action| run(action, &caller, cutoff)))
            })
        };
        let handles = Vec::from_iter(callers.into_iter().zip(lists).enumerate().map(spawn));
        match machine.scheduler().supervise(|| handles.iter().all(JoinHandle::is_finished)) {
            Ok(turns) => self.log(format_args!("turns, as thread x system calls: {turns}")),
            Err(turns) => self.fail(format_args!("the threads are deadlocked after {turns}")),
        }
        let join = |handle: JoinHandle<_>| {
            handle.join().unwrap_or_else(|_| self.fail("a thread panicked"))
        };
        let replies = Vec::from_iter(handles.into_iter().flat_map(join));
        self.check_progress(&actions, &replies);
        self.check_concurrent_replies(&actions, replies);
    }

    /// Without a fault, no call is left in doubt. It is in progress only if another has its ID.
    fn check_progress(&self, actions: &[Action], replies: &[Reply]) {
        for (action, reply) in actions.iter().zip(replies) {
            let (Some(task), Some(Ok(Some(answer)))) = (action.task(), reply) else { continue };
            let may_hold_it = |other: &&Action| other.task().is_none_or(|it| it.id == task.id);
            let is_explained = match answer {
                Answer::Done { .. } => true,
                Answer::InProgress => actions.iter().filter(may_hold_it).count() > 1,
                Answer::Failed(_) if matches!(task.job, Job::Files(_)) => true,
                Answer::Failed(_) | Answer::Unknown(_) => self.machine.has_injected_fault(),
                Answer::AwaitingApproval | Answer::Denied | Answer::Conflict => false,
            };
            if !is_explained {
                self.fail(format_args!("nothing explains {answer:?} for {}", task.id));
            }
        }
    }
}

fn run(action: &Action, caller: &Caller, cutoff: jiff::Timestamp) -> Reply {
    let (result, has_run) = match action {
        Action::Call(task) => {
            let Called { result, has_run } = caller.call(task, BankBehavior::Good);
            (result.map(Some), has_run)
        }
        Action::Recover => (caller.journal.recover().map(|_| None), false),
        Action::Prune => (caller.journal.prune_before(cutoff).map(|_| None), false),
        Action::BackUp | Action::Inspect => unreachable!("it opens a handle of its own"),
    };
    let reply = caller.process.is_alive().then_some(result);
    if let Some(Err(error)) = &reply {
        assert!(!has_run || error.effect_may_have_run(), "{error:?} denies that the effect ran");
    }
    reply
}

/// Tries `schedules` orders of the threads. Under each, it injects every fault at a share of its
/// I/Os, which `thinning` divides, until a run ends before the fault is reached.
fn search(
    start: &World,
    workload: &Workload,
    (schedules, thinning): (usize, usize),
    tally: &mut Tally,
) {
    // From the workload and not the tally, so that a run that differs leaves the later ones alone.
    let name = format!("{} {workload:?}", seed());
    let mut seeds =
        Random::new(name.bytes().fold(0, |sum, it| Random::new(sum).next() ^ it as u64));
    let mut check = |mut world: World, cut: Option<DataLoss>| {
        let has_injected_fault = world.clear_faults();
        let tasks = Vec::from_iter(world.past.tasks.values().cloned());
        tally.count(
            if workload.indexer.is_some() { "runs_with_indexer" } else { "runs_of_threads" },
            1,
        );
        world.after(cut).finish_trial(&tasks, tally);
        has_injected_fault
    };
    for _ in 0..schedules {
        let schedule = seeds.next();
        for (fault, target, usual, least) in INJECTIONS {
            if target == Target::IndexSyncs && workload.indexer.is_none()
                || workload.only_kills_at_log_syncs
                    && (fault, target) != (Fault::Kill, Target::LogSyncs)
            {
                continue;
            }
            let (mut random, stride) =
                (Random::new(seeds.next()), stride(usual * thinning).max(least));
            for to_pass in (random.below(stride)..).step_by(stride) {
                let mut world = start.copy();
                world.run_threads(workload, schedule, |world| {
                    world.plan(fault, to_pass, random.next());
                    world.log(format_args!("the fault counts {target:?}"));
                    match target {
                        Target::AnyIo => {}
                        Target::LogSyncs => {
                            world.machine.target_syncs_in(&format!("{JOURNAL}/log"))
                        }
                        Target::IndexSyncs => world.machine.target_syncs_in(JOURNAL),
                    }
                });
                let cut =
                    if random.one_in(2) { Some(DataLoss::LoseAll) } else { any_crash(&mut random) };
                if !check(world, cut) {
                    break;
                }
            }
        }
    }
}

/// A payment for each letter. No reconciler can look these up, so a lost record always shows.
fn payments(ids: &str) -> Vec<Action> {
    ids.chars().map(|id| Action::Call(Task::new(id, PAY))).collect()
}

/// The journal has one payment, and an index that no power cut can remove.
fn after_paying_z() -> World {
    let mut world = with_journal(true, Some(2));
    world.run_process(false, &[Task::new("z", PAY)]);
    world.machine.sync_names_in(JOURNAL);
    world.settings = settings(None);
    world
}

fn on_one_handle(threads: impl Into<Vec<Vec<Action>>>) -> Workload {
    Workload { threads: threads.into(), ..Workload::default() }
}

#[test]
fn threads_that_share_a_sync_act_and_answer_only_after_it() {
    let mut tally = Tally::default();
    let workload = on_one_handle(["ab", "cd", "e", "f"].map(payments));
    search(&with_journal(true, None), &workload, (tries(2, 60), 1), &mut tally);
    tally.finish(10);
}

#[test]
fn threads_replay_only_an_outcome_that_is_durable() {
    let mut tally = Tally::default();
    let workload = on_one_handle(["ab", "zaz", "zba"].map(payments));
    search(&after_paying_z(), &workload, (tries(3, 60), 1), &mut tally);
    tally.finish(10);
}

#[test]
fn threads_that_call_and_recover_one_operation_run_it_once() {
    let mut tally = Tally::default();
    for (start, task) in share(singles(None), 5) {
        let call = vec![Action::Call(task)];
        let workload = on_one_handle([call.clone(), call, vec![Action::Recover]]);
        search(&start, &workload, (tries(1, 3), 3), &mut tally);
    }
    tally.finish(10);
}

#[test]
fn operations_on_two_threads_do_what_one_after_the_other_would() {
    let mut tally = Tally::default();
    let pairs = of_length(2).into_iter().filter(|tasks| !matches!(tasks[1].job, Job::Undo(_)));
    for (tasks, number) in share(pairs.zip(0..), 47) {
        let [first, second] = [0, 1].map(|thread| vec![Action::Call(tasks[thread].clone())]);
        let workload = on_one_handle([first, second, payments("a")]);
        search(&with_journal(number % 2 == 0, None), &workload, (1, 3), &mut tally);
    }
    tally.finish(10);
}

#[test]
fn threads_share_the_log_with_another_process() {
    let mut tally = Tally::default();
    let mut workload = on_one_handle(["ab", "c", "d"].map(payments));
    let jobs = [("long", Job::Pay(Traceable, IN_A_BLOB)), ("safe", Job::Pay(Idempotent, 8))];
    let [long, safe] = jobs.map(|(id, job)| Action::Call(Task::new(id, job)));
    workload.threads[1].push(long.clone());
    workload.threads[2].push(safe.clone());
    workload.other_process = [payments("ea"), vec![safe, long]].concat();
    search(&with_journal(true, None), &workload, (tries(1, 20), 2), &mut tally);
    tally.finish(5);
}

#[test]
fn background_indexer_hides_no_record_that_is_written_during_an_update() {
    let mut tally = Tally::default();
    // Each thread repeats calls, whose records the index has taken over in the meantime.
    let threads = ["abcdae", "efgecb", "hihfa"].map(payments);
    let workload = Workload { indexer: Some(Indexer::Slow), ..on_one_handle(threads) };
    search(&with_journal(true, None), &workload, (tries(2, 10), 5), &mut tally);
    tally.finish(10);
}

#[test]
fn background_indexer_does_not_run_ahead_of_the_durable_log() {
    let mut tally = Tally::default();
    // The note of a replay bypasses the queue, so it can be written while another record is synced.
    let threads = ["abca", "zzzz", "zdz"].map(payments);
    let mut workload = Workload { indexer: Some(Indexer::Fast), ..on_one_handle(threads) };
    search(&after_paying_z(), &workload, (tries(1, 8), 5), &mut tally);
    workload.only_kills_at_log_syncs = true;
    search(&after_paying_z(), &workload, (tries(5, 60), 2), &mut tally);
    tally.finish(5);
}

#[test]
fn background_indexer_runs_beside_a_prune_and_another_process() {
    let mut tally = Tally::default();
    let old = Action::Call(Task::new("old", PAY));
    let threads = vec![vec![Action::Prune, old.clone()], [vec![old], payments("abca")].concat()];
    let workload = Workload {
        other_process: payments("db"),
        indexer: Some(Indexer::Slow),
        ..on_one_handle(threads)
    };
    search(&aged(None), &workload, (tries(1, 3), 13), &mut tally);
    tally.finish(5);
}
