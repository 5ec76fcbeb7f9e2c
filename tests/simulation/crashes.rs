//! A kill or a power cut at every I/O, and again at every I/O of what follows.

use std::slice::from_ref;

use super::disk::DataLoss;
use super::effort::{seed, stride, tries};
use super::random::Random;
use super::tally::Tally;
use super::task::Task;
use super::trial::{any_crash, any_cut, crashes};
use super::workloads::{longer, singles, with_journal};

#[test]
fn one_operation_runs_once_through_a_crash_at_any_io() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for (start, task) in singles(None) {
        for killed in start.kills(false, from_ref(&task), (1, seed())) {
            let mut crashes = crashes(&mut random);
            let first = random.below(crashes.len());
            crashes.rotate_left(first);
            for crash in crashes.into_iter().take(tries(2, usize::MAX)) {
                killed.after(crash).finish_trial(from_ref(&task), &mut tally);
            }
        }
    }
    tally.finish(1000);
}

#[test]
fn one_operation_runs_once_through_a_second_crash_in_its_recovery_or_retry() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for (start, task) in singles(None) {
        for killed in start.kills(false, from_ref(&task), (stride(2), seed())) {
            let crashed = killed.after(Some(DataLoss::Mixed(random.next())));
            let crashed = if random.one_in(2) { crashed } else { killed };
            let share = (stride(61), random.next() >> 16);
            for killed in crashed.kills(random.one_in(2), from_ref(&task), share) {
                killed.after(any_crash(&mut random)).finish_trial(from_ref(&task), &mut tally);
            }
        }
    }
    tally.finish(300);
}

#[test]
fn what_a_killed_process_left_in_the_page_cache_is_made_durable_before_it_is_reported() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        for mut killed in start.kills(false, from_ref(&task), (1, seed())) {
            killed.run_process(false, from_ref(&task));
            killed.after(Some(DataLoss::LoseAll)).finish_trial(from_ref(&task), &mut tally);
        }
    }
    tally.finish(250);
}

/// The first operation is interrupted, and the others run before it is retried.
fn overtake(tasks: &[Task], random: &mut Random, tally: &mut Tally) {
    let start = with_journal(random.one_in(2), None);
    for killed in start.kills(false, &tasks[..1], (1, seed())) {
        let cut = random.one_in(3).then(|| DataLoss::Mixed(random.next()));
        let mut world = killed.after(cut);
        world.run_process(false, &tasks[1..]);
        let mixed = DataLoss::Mixed(random.next());
        world.after(Some(random.pick(&[DataLoss::LoseAll, mixed]))).finish_trial(tasks, tally);
    }
}

#[test]
fn later_operations_do_not_disturb_an_interrupted_one_or_depend_on_what_it_left_unsynced() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for tasks in longer(19, 997) {
        overtake(&tasks, &mut random, &mut tally);
    }
    tally.finish(100);
}

#[test]
fn any_two_or_three_operations_run_once_through_a_power_cut_at_any_io() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for tasks in longer(59, 997) {
        let start = with_journal(random.one_in(2), None);
        for killed in start.kills(false, &tasks, (1, seed())) {
            killed.after(Some(any_cut(&mut random))).finish_trial(&tasks, &mut tally);
        }
    }
    tally.finish(100);
}

/// A crash in an earlier operation leaves what a crash in a shorter workload does.
#[test]
fn any_two_or_three_operations_run_once_through_a_second_crash_at_any_io_of_recovery() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for tasks in longer(109, 1999) {
        let (earlier, last) = tasks.split_at(tasks.len() - 1);
        let mut start = with_journal(random.one_in(2), None);
        start.run_process(false, earlier);
        for killed in start.kills(false, last, (1, seed())) {
            let crashed = killed.after(any_crash(&mut random));
            for killed in crashed.kills(true, &[], (stride(2), random.next() >> 16)) {
                killed.after(Some(any_cut(&mut random))).finish_trial(&tasks, &mut tally);
            }
        }
    }
    tally.finish(50);
}
