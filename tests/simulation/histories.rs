//! Long seeded histories, in which several processes share a journal and everything goes wrong.
//! proptest makes each from one seed, and shrinks one that fails to the steps that matter.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree as _;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::approval::Decision;
use super::caller::{Answer, BankBehavior, Caller, JOURNAL};
use super::disk::{DataLoss, Fault, Item};
use super::effort;
use super::outsider::OutsideChange;
use super::tally::Tally;
use super::task::{Job, Payment, Step, Task};
use super::workloads::jobs;
use super::world::{World, settings};

const PROCESSES: usize = 3;
const PATHS: [&str; 6] = ["a", "b", "dir/c", "dir/y", "new/x", "new/z"];

#[derive(Clone, Debug)]
struct Script {
    birth_times: bool,
    index_every: Option<u64>,
    lines: Vec<Line>,
}

#[derive(Clone, Debug)]
struct Line {
    process: usize,
    action: Action,
    /// With how many I/Os pass before it.
    fault: Option<(Fault, usize)>,
    then_power_cut: bool,
    seed: u64,
}

/// A number counts back from the latest task of the right kind.
#[derive(Clone, Debug)]
enum Action {
    Begin {
        job: Job,
        needs_approval: bool,
        behavior: BankBehavior,
    },
    Repeat(usize, BankBehavior),
    /// A person settles it, if a repeat finds it `unknown`.
    Resolve(usize),
    Undo(usize),
    ChangeAmount(usize),
    /// A person answers, and the call may then be repeated at once.
    Say(usize, Decision, bool),
    ChangeFromOutside(&'static str, OutsideChange),
    /// Whatever is done by now is old enough for the next prune.
    Age,
    Prune,
    BackUp,
    Recover,
    Close,
}

fn script() -> impl Strategy<Value = Script> {
    let (index_every, lines) =
        (select(&[None, Some(25), Some(60)]), prop::collection::vec(line(), 0..250));
    (any::<bool>(), index_every, lines).prop_map(|(birth_times, index_every, lines)| Script {
        birth_times,
        index_every,
        lines,
    })
}

fn line() -> impl Strategy<Value = Line> {
    let lasting = || prop::bool::weighted(0.25);
    let fault = prop_oneof![
        6 => Just(None),
        4 => (0..16_usize).prop_map(|at| Some((Fault::Kill, at))),
        1 => (lasting(), 0..150_usize).prop_map(|(lasting, at)| Some((Fault::Io { lasting }, at))),
        1 => (lasting(), 0..24_usize).prop_map(|(lasting, at)| Some((Fault::NoSpace { lasting }, at))),
    ];
    (0..PROCESSES, action(), fault, prop::bool::weighted(0.12), any::<u64>().no_shrink()).prop_map(
        |(process, action, fault, then_power_cut, seed)| Line {
            process,
            action,
            fault,
            then_power_cut,
            seed,
        },
    )
}

fn action() -> impl Strategy<Value = Action> {
    use Action::*;
    // These free the names that the other jobs use up, and bring back those that they remove.
    let renewals = ["new/x", "dir/y", "new/z"].map(Step::Delete).into_iter();
    let renewals = renewals.chain(["a", "b", "dir/c"].map(Step::Write));
    let payments = [Payment::Untraceable, Payment::Idempotent].map(|kind| Job::Pay(kind, 8));
    let jobs =
        jobs().into_iter().chain(renewals.map(|step| Job::Files(vec![step]))).chain(payments);
    let behavior = || {
        use BankBehavior::{Declined, Good, ReplyIsLost, RequestIsLost};
        select(&[Good, Good, Good, Declined, RequestIsLost, ReplyIsLost])
    };
    let back = || prop_oneof![3 => 0..3_usize, 1 => 0..100_usize];
    let decision = select(&[
        Decision::Approve,
        Decision::Approve,
        Decision::Approve,
        Decision::Deny,
        Decision::Cancel,
    ]);
    prop_oneof![
        6 => select(vec![Recover, Recover, BackUp, Close, Age, Prune]),
        10 => (select(Vec::from_iter(jobs)), prop::bool::weighted(0.2), behavior())
            .prop_map(|(job, needs_approval, behavior)| Begin { job, needs_approval, behavior }),
        6 => (back(), behavior()).prop_map(|(back, behavior)| Repeat(back, behavior)),
        2 => back().prop_map(Resolve),
        2 => back().prop_map(Undo),
        1 => back().prop_map(ChangeAmount),
        4 => (back(), decision, any::<bool>()).prop_map(|(back, it, now)| Say(back, it, now)),
        2 => (select(&PATHS), select(&OutsideChange::ALL))
            .prop_map(|(path, how)| ChangeFromOutside(path, how)),
    ]
}

struct History<'a> {
    world: World,
    callers: [Option<Caller>; PROCESSES],
    tasks: Vec<Task>,
    tally: &'a mut Tally,
}

impl<'a> History<'a> {
    fn play(script: &Script, tally: &'a mut Tally) -> Self {
        let world = World::new(script.birth_times, settings(script.index_every));
        let mut history = Self { world, callers: Default::default(), tasks: Vec::new(), tally };
        script.lines.iter().for_each(|line| history.follow(line));
        history
    }

    fn follow(&mut self, Line { process, action, fault, then_power_cut, seed }: &Line) {
        if let Some((fault, to_pass)) = *fault {
            self.world.plan(fault, to_pass, *seed);
        }
        self.world.log(format_args!("process {process}:"));
        let caller = self.callers[*process].take().or_else(|| self.world.open());
        // After an error, some callers open the journal again and some carry on.
        let stays_open = |caller: &Caller| self.act(caller, action) || seed % 2 == 0;
        self.callers[*process] = caller.filter(stays_open).filter(|it| it.process.is_alive());

        let has_failed = self.world.is_failing();
        let was_killed = self.world.clear_faults() && !has_failed;
        if *then_power_cut {
            self.world.cut_power(DataLoss::Mixed(*seed));
            self.callers = Default::default();
        }
        self.tally.count("failures", has_failed.into());
        self.tally.count("crashes", (was_killed || *then_power_cut).into());
    }

    /// Returns whether all went well.
    fn act(&mut self, caller: &Caller, action: &Action) -> bool {
        match *action {
            Action::Begin { ref job, needs_approval, behavior } => {
                // One approval covers every repeat of these, which the model of consent leaves out.
                let needs_approval =
                    needs_approval && !matches!(job, Job::Pay(Payment::Idempotent, _));
                let task = Task { needs_approval, ..Task::new(self.tasks.len(), job.clone()) };
                self.begin(caller, task, behavior)
            }
            Action::Repeat(back, behavior) => self
                .earlier(back, |_| true)
                .is_none_or(|task| self.world.call_with(caller, &task, behavior).is_some()),
            Action::Resolve(back) => {
                let is_in_doubt = |task: &Task| self.world.past.interrupted.contains(&task.id);
                if let Some(task) = self.earlier(back, is_in_doubt)
                    && let Some(Answer::Unknown(_)) = self.world.call(caller, &task)
                    && !self.world.machine.has_injected_fault()
                {
                    self.world.resolve(caller, &task);
                }
                true
            }
            Action::Undo(back) => {
                self.earlier(back, |task| matches!(task.job, Job::Files(_))).is_none_or(|task| {
                    self.begin(caller, Task::new("", Job::Undo(task.id)), BankBehavior::Good)
                })
            }
            Action::ChangeAmount(back) => self
                .earlier(back, |task| matches!(task.job, Job::Pay(..)))
                .is_none_or(|task| self.world.call_with_another_amount(caller, &task)),
            Action::Say(back, decision, repeats) => {
                self.earlier(back, |task| task.needs_approval).is_none_or(|task| {
                    self.world.say(caller, &task, decision)
                        && (!repeats || self.world.call(caller, &task).is_some())
                })
            }
            Action::ChangeFromOutside(path, how) => {
                let has_changed =
                    self.world.sync_files_if_idle() && self.world.change_from_outside(path, how);
                self.tally.count("outside_changes", has_changed.into());
                true
            }
            Action::Age => {
                self.world.age();
                true
            }
            Action::Prune => {
                let pruned = self.world.prune(caller);
                self.tally.count("tombstones", pruned.unwrap_or_default() as usize);
                pruned.is_some()
            }
            // On the side, so that the disk does not fill with copies.
            Action::BackUp => {
                let mut side = self.world.copy();
                let is_made = side.back_up();
                side.check_backup(is_made);
                true
            }
            Action::Recover => self.world.recover(caller).is_some(),
            Action::Close => false,
        }
    }

    fn begin(&mut self, caller: &Caller, task: Task, behavior: BankBehavior) -> bool {
        self.tasks.push(task.clone());
        self.world.call_with(caller, &task, behavior).is_some()
    }

    fn earlier(&self, back: usize, is_fit: impl Fn(&Task) -> bool) -> Option<Task> {
        let fit: Vec<_> = self.tasks.iter().rev().filter(|task| is_fit(task)).collect();
        back.checked_rem(fit.len()).map(|back| fit[back].clone())
    }

    fn finish_trial(self) {
        self.world.copy().settle(&self.tasks, self.tally);
        self.tally.count("trials", 1);
        self.tally.count("histories", 1);
    }
}

fn runner(seed: u64) -> TestRunner {
    let rng_seed = RngSeed::Fixed(seed);
    TestRunner::new(Config {
        cases: 1,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 500,
        ..Config::default()
    })
}

#[test]
fn every_promise_holds_through_long_histories_of_several_processes() {
    let tally = std::cell::RefCell::new(Tally::default());
    for seed in (effort::seed()..).take(effort::tries(6, 2000)) {
        let result = runner(seed).run(&script(), |script| {
            History::play(&script, &mut tally.borrow_mut()).finish_trial();
            Ok(())
        });
        if let Err(failure) = result {
            panic!("SIMULATION_SEED={seed} replays this history, which has been shrunk\n{failure}");
        }
    }
    tally.into_inner().finish(6);
}

/// Times and UUIDs differ from run to run, but nothing that decides where a fault is injected.
#[test]
fn seed_replays_its_history_exactly() {
    let course = || {
        let mut script = script().new_tree(&mut runner(effort::seed())).unwrap().current();
        script.lines.truncate(60);
        let mut tally = Tally::default();
        let History { world, .. } = History::play(&script, &mut tally);
        let written = |item| match item {
            Item::File { bytes, .. } => bytes.iter().rposition(|&byte| byte != 0),
            Item::Dir => None,
        };
        let log = world.machine.tree(&format!("{JOURNAL}/log"));
        let segments = log.into_iter().filter(|(name, _)| name.ends_with(".log"));
        (
            world.machine.ios(),
            world.files(),
            Vec::from_iter(segments.map(|(_, item)| written(item))),
        )
    };
    assert_eq!(course(), course());
}
