//! A kill or a power cut at every I/O, and again at every I/O of what follows.

use std::slice::from_ref;

use super::disk::{Fate, Fault};
use super::effort::{self, seed, share, stride};
use super::random::Random;
use super::task::{Job, Step, Task};
use super::trial::Tally;
use super::workloads::{PAY, of_length, singles, with_journal};
use super::world::{World, settings};

/// A kill alone, and power cuts of each kind.
fn crashes(random: &mut Random) -> Vec<Option<Fate>> {
    let mixed = (0..effort::factor().min(8)).map(|_| Fate::Mixed(random.next()));
    let cuts = [Fate::LoseAll, Fate::KeepMetadata].into_iter().chain(mixed);
    cuts.map(Some).chain([None]).collect()
}

fn any_crash(random: &mut Random) -> Option<Fate> {
    let all = crashes(random);
    random.pick(&all)
}

/// The worlds that a kill leaves at every `stride`th I/O of one process, and at its end.
fn kills(
    start: &World,
    recovers: bool,
    tasks: &[Task],
    (stride, seed): (usize, u64),
) -> Vec<World> {
    let life = |world: &mut World| world.live(recovers, tasks);
    let mut unharmed = start.copy();
    life(&mut unharmed);
    start.at_each_io(Fault::Kill, (stride, seed), life).chain([unharmed]).collect()
}

#[test]
fn one_operation_runs_once_through_a_crash_at_any_io() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for (start, task) in singles(None) {
        for killed in kills(&start, false, from_ref(&task), (1, seed())) {
            let mut crashes = crashes(&mut random);
            if effort::factor() == 1 {
                crashes = vec![random.pick(&crashes[..crashes.len() - 1]), None];
            }
            for crash in crashes {
                killed.after(crash).reckon(from_ref(&task), &mut tally);
            }
        }
    }
    tally.finish(1000);
}

#[test]
fn one_operation_runs_once_through_a_second_crash_in_its_recovery_or_retry() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for (start, task) in singles(None) {
        for killed in kills(&start, false, from_ref(&task), (stride(2), seed())) {
            let crashed = killed.after(Some(Fate::Mixed(random.next())));
            let crashed = if random.one_in(2) { crashed } else { killed };
            let share = (stride(61), random.next() >> 16);
            for killed in kills(&crashed, random.one_in(2), from_ref(&task), share) {
                killed.after(any_crash(&mut random)).reckon(from_ref(&task), &mut tally);
            }
        }
    }
    tally.finish(300);
}

#[test]
fn what_a_killed_process_left_in_the_page_cache_is_made_durable_before_it_is_reported() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        for mut killed in kills(&start, false, from_ref(&task), (1, seed())) {
            killed.live(false, from_ref(&task));
            killed.after(Some(Fate::LoseAll)).reckon(from_ref(&task), &mut tally);
        }
    }
    tally.finish(250);
}

/// The first operation is interrupted, and the others run before it is retried.
fn overtake(tasks: &[Task], random: &mut Random, tally: &mut Tally) {
    let start = with_journal(random.one_in(2), None);
    for killed in kills(&start, false, &tasks[..1], (1, seed())) {
        let cut = random.one_in(3).then(|| Fate::Mixed(random.next()));
        let mut world = killed.after(cut);
        world.live(false, &tasks[1..]);
        let mixed = Fate::Mixed(random.next());
        world.after(Some(random.pick(&[Fate::LoseAll, mixed]))).reckon(tasks, tally);
    }
}

#[test]
fn later_operations_do_not_disturb_an_interrupted_one_or_depend_on_what_it_left_unsynced() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for tasks in share(of_length(2), 19).chain(share(of_length(3), 997)) {
        overtake(&tasks, &mut random, &mut tally);
    }
    tally.finish(100);
}

#[test]
fn two_or_three_operations_run_once_through_a_crash_at_any_io() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for tasks in share(of_length(2), 59).chain(share(of_length(3), 997)) {
        let start = with_journal(random.one_in(2), None);
        for killed in kills(&start, false, &tasks, (1, seed())) {
            killed.after(any_crash(&mut random)).reckon(&tasks, &mut tally);
        }
    }
    tally.finish(100);
}

#[test]
fn file_in_a_folder_that_a_killed_process_made_survives_a_power_cut() {
    let mut tally = Tally::default();
    let tasks = [Step::CreateDir("new"), Step::Create("new/x")].map(|step| Job::Files(vec![step]));
    let tasks = [0, 1].map(|number| Task::new(number, tasks[number].clone()));
    for mut killed in kills(&with_journal(true, None), false, &tasks[..1], (1, 0)) {
        killed.live(false, &tasks[1..]);
        killed.after(Some(Fate::LoseAll)).reckon(&tasks, &mut tally);
    }
    tally.finish(8);
}

#[test]
fn file_taken_from_an_outbox_is_not_written_again() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks = [Task::new("mail", Job::Files(vec![Step::Create("dir/mail")]))];
    for birth_times in [false, true] {
        for killed in kills(&with_journal(birth_times, None), false, &tasks, (1, seed())) {
            for crash in crashes(&mut random) {
                let mut world = killed.after(crash);
                world.take("dir/mail");
                world.reckon(&tasks, &mut tally);
            }
        }
    }
    tally.finish(50);
}

#[test]
pub(super) fn journal_whose_creation_was_interrupted_keeps_every_promise() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks = [Task::new(1, Job::Pay { has_reconciler: true, receipt_bytes: 8 })];
    for killed in kills(&World::new(true, settings(None)), false, &[], (1, seed())) {
        for crash in [None, Some(Fate::KeepMetadata), Some(Fate::Mixed(random.next()))] {
            let mut world = killed.after(crash);
            world.live(false, &[]);
            for killed in kills(&world, false, &tasks, (1, seed())) {
                killed.after(Some(Fate::LoseAll)).reckon(&tasks, &mut tally);
            }
        }
    }
    tally.finish(300);
}

#[test]
fn crashes_while_a_torn_record_is_being_cut_do_not_damage_the_log() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let long = Task::new("long", Job::Pay { has_reconciler: true, receipt_bytes: 1400 });
    let tasks = [Task::new("next", PAY), long];
    let is_torn = |world: &World| {
        let mut opened = world.copy();
        opened.live(false, &[]);
        opened.machine.tree(super::caller::JOURNAL).contains_key("log/torn")
    };
    let killed = kills(&with_journal(true, None), false, &tasks[1..], (1, seed()));
    let cuts = (0..).map(|n| killed[n % killed.len()].after(Some(Fate::Mixed(n as u64 + seed()))));
    for torn in cuts.filter(is_torn).take(3 * effort::factor()) {
        for fault in [Fault::Kill, Fault::NoSpace { lasting: false }] {
            for mut world in torn.at_each_io(fault, (1, seed()), |world| world.live(false, &[])) {
                // The next record is written over what was cut, and is not yet synced.
                let caller = world.open().expect("there is no fault");
                world.plan(Fault::Kill, 1, 0);
                world.call(&caller, &tasks[0]);
                for _ in 0..6 {
                    world.after(Some(Fate::Mixed(random.next()))).reckon(&tasks[..1], &mut tally);
                }
            }
        }
    }
    tally.finish(100);
}

#[test]
pub(super) fn batch_is_whole_or_absent_after_a_power_cut_at_any_io() {
    let mut tally = Tally::default();
    let steps = vec![Step::Write("b"), Step::Delete("dir/c"), Step::Create("dir/new/w")];
    let tasks = [Task::new(1, Job::Files(steps))];
    for mut killed in kills(&with_journal(false, None), false, &tasks, (1, seed())) {
        killed.after(Some(Fate::LoseAll)).reckon(&tasks, &mut tally);
        killed.live(true, &[]);
        killed.after(Some(Fate::LoseAll)).reckon(&tasks, &mut tally);
    }
    tally.finish(40);
}

#[test]
pub(super) fn append_is_finished_durably_and_taken_back_durably() {
    let mut tally = Tally::default();
    let tasks = [1, 2].map(|id| Task::new(id, Job::Files(vec![Step::Append("a")])));
    let start = with_journal(true, None);
    for fault in [Fault::Kill, Fault::NoSpace { lasting: false }] {
        for mut world in start.at_each_io(fault, (1, seed()), |world| world.live(false, &tasks)) {
            if fault == Fault::Kill {
                // With all that was unsynced gone, the file is untouched or has the whole append.
                let mut lost = world.after(Some(Fate::LoseAll));
                let caller = lost.open().expect("there is no fault");
                if lost.recover(&caller) != Some(Vec::new()) {
                    lost.fail("an append needs a person");
                }
            }
            world.live(true, &[]);
            for number in 0..if fault == Fault::Kill { 1 } else { 6 } {
                world.after(Some(Fate::Mixed(number))).reckon(&tasks, &mut tally);
            }
        }
    }
    tally.finish(40);
}

#[test]
fn crash_while_the_index_is_written_forgets_nothing() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks: Vec<_> = (0..4).map(|number| Task::new(number, PAY)).collect();
    for killed in kills(&with_journal(true, Some(4)), false, &tasks, (stride(3), seed())) {
        killed.after(any_crash(&mut random)).reckon(&tasks, &mut tally);
    }
    tally.finish(20);
}
