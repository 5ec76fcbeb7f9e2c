//! A prune that crashes, fails or races. No old ID runs again, and what is not old stays whole.

use super::caller::{Answer, JOURNAL};
use super::disk::{DataLoss, Fault};
use super::effort::{seed, stride, tries};
use super::race::{Action, race_every_way};
use super::random::Random;
use super::tally::Tally;
use super::task::{Job, Step, Task};
use super::trial::{any_crash, any_cut};
use super::workloads::{PAY, aged, with_journal};
use super::world::{World, settings};

fn undo_of_the_recent() -> Task {
    Task::new("", Job::Undo("new-delete".into()))
}

fn everything(world: &World) -> Vec<Task> {
    world.past.tasks.values().cloned().chain([undo_of_the_recent()]).collect()
}

/// One process prunes, and another that has had the journal open all along carries on.
fn prune_beside_a_bystander(world: &mut World) {
    let bystander = world.open();
    prune(world);
    let tasks = [Task::new("next", PAY), world.past.tasks["late"].clone()];
    for task in &tasks {
        if let Some(bystander) = bystander.as_ref().filter(|it| it.process.is_alive()) {
            world.call(bystander, task);
        }
    }
}

fn prune(world: &mut World) {
    if let Some(caller) = world.open() {
        world.prune(&caller);
    }
}

#[test]
fn prune_forgets_nothing_through_a_crash_at_any_io() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for (index_every, usual) in [(None, 1), (Some(25), 7)] {
        for killed in aged(index_every).kills_in((stride(usual), seed()), prune_beside_a_bystander)
        {
            for _ in 0..tries(1, 20) {
                killed.after(any_crash(&mut random)).finish_trial(&everything(&killed), &mut tally);
            }
        }
    }
    tally.finish(30);
}

#[test]
fn prune_forgets_nothing_whichever_io_fails() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for start in [None, Some(25)].map(aged) {
        for (fault, usual) in [false, true]
            .into_iter()
            .flat_map(|lasting| [(Fault::Io { lasting }, 61), (Fault::NoSpace { lasting }, 11)])
        {
            for world in start.at_each_io(fault, (stride(usual), seed()), prune_beside_a_bystander)
            {
                world.after(any_crash(&mut random)).finish_trial(&everything(&world), &mut tally);
            }
        }
    }
    tally.finish(30);
}

#[test]
fn prune_that_was_cut_short_is_finished_by_the_next_through_a_second_crash() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let stored = |world: &World| {
        let names = world.machine.tree(JOURNAL).into_keys();
        Vec::from_iter(names.filter(|name| name.starts_with("blobs/") || name.ends_with(".tmp")))
    };
    let start = aged(None);
    let mut undisturbed = start.copy();
    prune(&mut undisturbed);
    assert!(stored(&undisturbed).len() < stored(&start).len());
    for killed in start.kills_in((stride(3), seed()), prune) {
        let crashed = killed.after(any_crash(&mut random));
        for killed in crashed.kills_in((stride(7), random.next() >> 16), prune) {
            let mut world = killed.after(Some(any_cut(&mut random)));
            let caller = world.open().unwrap();
            world.prune(&caller);
            let replay = world.call(&caller, &start.past.tasks["old"]);
            let is_buried = matches!(replay, Some(Answer::Done { receipt: None, .. }));
            if !is_buried || stored(&world) != stored(&undisturbed) {
                world.fail(format_args!("the prune is not finished: {:?}", stored(&world)));
            }
            world.after(None).finish_trial(&everything(&start), &mut tally);
        }
    }
    tally.finish(10);
}

#[test]
pub(super) fn result_that_was_pruned_does_not_come_back_after_a_power_cut() {
    let (mut world, task) = (with_journal(true, None), Task::new(1, PAY));
    world.run_process(false, std::slice::from_ref(&task));
    world.age();
    prune(&mut world);
    world.cut_power(DataLoss::LoseAll);
    let caller = world.open().unwrap();
    if !matches!(world.call(&caller, &task), Some(Answer::Done { receipt: None, .. })) {
        world.fail("the result is back");
    }
}

#[test]
pub(super) fn index_of_what_a_killed_prune_left_holds_after_a_power_cut() {
    let (mut tally, start) = (Tally::default(), aged(None));
    let log = |world: &World| world.stored_in("log");
    let is_unsynced = |world: &World| log(world) != log(&world.after(Some(DataLoss::LoseAll)));
    let has_no_draft = |world: &World| log(world).keys().all(|name| name.ends_with(".log"));
    let killed = start.kills_in((1, seed()), prune).into_iter();
    for mut world in killed.filter(has_no_draft).filter(is_unsynced) {
        world.settings = settings(Some(4));
        world.run_process(false, &[]);
        world.settings = start.settings;
        world.machine.sync_names_in(JOURNAL);
        world.after(Some(DataLoss::LoseAll)).finish_trial(&everything(&start), &mut tally);
    }
    tally.finish(2);
}

#[test]
fn prune_harms_nobody_who_works_beside_it() {
    let mut tally = Tally::default();
    for (index_every, usual) in [(None, 211), (Some(25), 499)] {
        let start = aged(index_every);
        let again = |id: &str| Action::Call(start.past.tasks[id].clone());
        let undo = |id: &str| Task::new("", Job::Undo(id.into()));
        let mut restored = start.copy();
        restored.run_process(false, &[undo("old-edit")]);
        restored.age();
        for (start, other, afterwards) in [
            (&start, again("old-long"), None),
            (&start, again("failed"), None),
            (&start, Action::Call(undo("old-edit")), None),
            (&start, Action::Call(undo_of_the_recent()), None),
            (&start, Action::Recover, None),
            (&start, Action::Prune, None),
            // It stores a blob that the prune is about to remove.
            (
                &restored,
                Action::Call(Task::files("reuse", &[Step::Delete("dir/c")])),
                Some(undo("reuse")),
            ),
        ] {
            for actions in [[Action::Prune, other.clone()], [other, Action::Prune]] {
                race_every_way(start, &actions, afterwards.as_slice(), usual, &mut tally);
            }
        }
    }
    tally.finish(30);
}
