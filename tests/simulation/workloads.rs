//! The operations that the exhaustive tests combine. They share paths, so that they interfere.

use super::caller::BankBehavior;
use super::effort;
use super::task::Payment::{Idempotent, Traceable, Untraceable};
use super::task::Step::{Append, Create, CreateDir, Delete, Edit, Move, Write};
use super::task::{Job, Task};
use super::world::{World, settings};

pub(super) const PAY: Job = Job::Pay(Untraceable, 8);

/// The length of a receipt that is too long for a record.
pub(super) const IN_A_BLOB: usize = 17 << 10;

pub(super) fn jobs() -> Vec<Job> {
    let files = [
        &[Create("new/x")][..],
        &[Create("dir/y")],
        &[Append("a")],
        &[Append("new/z")],
        &[Write("a")],
        &[Edit("dir/c")],
        &[Move("a", "dir/y")],
        &[Delete("a")],
        &[CreateDir("new")],
        &[Write("b"), Delete("dir/c"), Create("new/deep/w")],
        &[Move("a", "t"), Move("b", "a"), Move("t", "b")],
    ];
    let payments = [PAY, Job::Pay(Traceable, 1500), Job::Pay(Traceable, IN_A_BLOB)];
    payments.into_iter().chain(files.map(|steps| Job::Files(steps.to_vec()))).collect()
}

/// Every workload of `len` operations. Any but the first may be the undo of the first.
pub(super) fn of_length(len: usize) -> Vec<Vec<Task>> {
    let Some(shorter) = len.checked_sub(1) else { return vec![Vec::new()] };
    let extend = |tasks: Vec<Task>| {
        let undo = tasks.first().filter(|first| matches!(first.job, Job::Files(_)));
        let undo = undo.map(|first| Job::Undo(first.id.clone()));
        let undo = undo.filter(|undo| tasks.iter().all(|task| task.job != *undo));
        let next = jobs().into_iter().chain(undo).map(move |job| Task::new(len, job));
        next.map(move |task| [&tasks[..], &[task]].concat())
    };
    of_length(shorter).into_iter().flat_map(extend).collect()
}

/// A share of the workloads of two operations and of three, one in so many of each.
pub(super) fn longer(of_two: usize, of_three: usize) -> impl Iterator<Item = Vec<Task>> {
    effort::share(of_length(2), of_two).chain(effort::share(of_length(3), of_three))
}

/// A world with an empty journal.
pub(super) fn with_journal(birth_times: bool, index_every: Option<u64>) -> World {
    let mut world = World::new(birth_times, settings(index_every));
    world.run_process(false, &[]);
    world
}

/// Each single operation, the undo of each and an idempotent payment, with the world that it starts from.
pub(super) fn singles(index_every: Option<u64>) -> Vec<(World, Task)> {
    let undos = of_length(2).into_iter().filter(|tasks| matches!(tasks[1].job, Job::Undo(_)));
    let idempotent = vec![Task::new(1, Job::Pay(Idempotent, 8))];
    let workloads = of_length(1).into_iter().chain(undos).chain([idempotent]).enumerate();
    let start = |(number, mut tasks): (usize, Vec<Task>)| {
        let mut world =
            with_journal((number as u64 + effort::seed()).is_multiple_of(2), index_every);
        let task = tasks.pop().expect("no workload is empty");
        world.run_process(false, &tasks);
        (world, task)
    };
    workloads.map(start).collect()
}

/// A journal of several segments, with old operations in every state and some recent ones.
pub(super) fn aged(index_every: Option<u64>) -> World {
    let mut world = with_journal(true, index_every);
    let caller = world.open().unwrap();
    let asks = |id| Task { needs_approval: true, ..Task::new(id, PAY) };
    for (task, behavior) in [
        (Task::new("old", PAY), BankBehavior::Good),
        (Task::new("late", PAY), BankBehavior::Declined),
        (Task::new("old-long", Job::Pay(Traceable, IN_A_BLOB)), BankBehavior::Good),
        (Task::files("old-write", &[Write("b")]), BankBehavior::Good),
        (Task::new("", Job::Undo("old-write".into())), BankBehavior::Good),
        (Task::files("old-edit", &[Edit("dir/c")]), BankBehavior::Good),
        (Task::new("failed", PAY), BankBehavior::Declined),
        (Task::new("unknown", PAY), BankBehavior::ReplyIsLost),
        (asks("asked"), BankBehavior::Good),
        (Task::new("old", PAY), BankBehavior::Good),
        // Its records lie far apart.
        (Task::new("late", PAY), BankBehavior::Good),
    ] {
        world.call_with(&caller, &task, behavior);
    }
    world.age();
    world.call(&caller, &Task::new("new-long", Job::Pay(Traceable, IN_A_BLOB)));
    // Its undo copy is the same blob as that of `old-write`.
    world.call(&caller, &Task::files("new-delete", &[Delete("b")]));
    world
}
