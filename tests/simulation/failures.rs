//! The nth I/O fails, for every n, and the disk fills up.

use std::slice::from_ref;

use super::caller::Answer;
use super::disk::{DataLoss, Fault};
use super::effort::{seed, share, stride};
use super::random::Random;
use super::tally::Tally;
use super::task::Payment::Untraceable;
use super::task::{Job, Step, Task};
use super::workloads::{IN_A_BLOB, PAY, of_length, singles, with_journal};
use super::world::{World, settings};

/// Each fault, and one in how many of its I/Os is tried by default.
const FAULTS: [(Fault, usize); 4] = [
    (Fault::Io { lasting: false }, 7),
    (Fault::Io { lasting: true }, 17),
    (Fault::NoSpace { lasting: false }, 1),
    (Fault::NoSpace { lasting: true }, 3),
];

/// Fails I/Os of a process that calls `tasks`. Another then repeats them, and the power is cut,
/// which shows whatever the failure left in the page cache alone.
fn fail_each_io(start: &World, tasks: &[Task], thinning: usize, tally: &mut Tally) {
    let mut random = Random::new(seed() + tally.get("trials") as u64);
    for (fault, usual) in FAULTS {
        let share = (stride(usual * thinning), random.next() >> 16);
        for mut world in start.at_each_io(fault, share, |world| world.run_process(false, tasks)) {
            if !random.one_in(4) {
                world.run_process(false, tasks);
            }
            let mixed = DataLoss::Mixed(random.next());
            world.after(Some(random.pick(&[DataLoss::LoseAll, mixed]))).finish_trial(tasks, tally);
        }
    }
}

#[test]
fn one_operation_runs_once_whichever_io_fails() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        fail_each_io(&start, &[task], 3, &mut tally);
    }
    tally.finish(300);
}

#[test]
fn any_two_operations_run_once_whichever_io_of_the_second_fails() {
    let mut tally = Tally::default();
    for (tasks, number) in share(of_length(2).into_iter().zip(0..), 29) {
        let mut start = with_journal(number % 2 == 0, None);
        start.run_process(false, &tasks[..1]);
        fail_each_io(&start, &tasks[1..], 3, &mut tally);
    }
    tally.finish(50);
}

#[test]
fn failure_during_recovery_is_made_good_by_the_next() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        let run = |world: &mut World| world.run_process(false, from_ref(&task));
        for killed in start.at_each_io(Fault::Kill, (stride(11).max(5), seed()), run) {
            fail_each_io(&killed, from_ref(&task), 11, &mut tally);
        }
    }
    tally.finish(200);
}

#[test]
fn failure_while_a_later_operation_recovers_a_batch_does_not_leave_it_torn() {
    let mut tally = Tally::default();
    let jobs = [vec![Step::Write("a"), Step::Delete("b")], vec![Step::Write("a")]];
    let tasks = [0, 1].map(|number| Task::new(number, Job::Files(jobs[number].clone())));
    let start = with_journal(true, None);
    let is_halfway = |world: &World| world.machine.read("/files/b").is_none();
    let mut killed =
        start.at_each_io(Fault::Kill, (1, 0), |world| world.run_process(false, &tasks[..1]));
    let halfway = killed.find(is_halfway).expect("the batch deletes the file");
    let overtake = |world: &mut World| world.run_process(false, &tasks[1..]);
    for world in halfway.at_each_io(Fault::Io { lasting: false }, (1, seed()), overtake) {
        world.finish_trial(&tasks, &mut tally);
    }
    tally.finish(100);
}

#[test]
fn journal_is_created_and_indexed_whichever_io_fails() {
    let mut tally = Tally::default();
    let tasks: Vec<_> = (0..4).map(|number| Task::new(number, PAY)).collect();
    fail_each_io(&World::new(true, settings(None)), &tasks, 1, &mut tally);
    fail_each_io(&with_journal(true, Some(4)), &tasks, 7, &mut tally);
    tally.finish(100);
}

#[test]
fn failed_read_of_a_large_result_is_not_taken_for_damage() {
    let (mut start, mut tally) = (with_journal(true, None), Tally::default());
    let tasks = [Task::new(1, Job::Pay(Untraceable, IN_A_BLOB))];
    start.run_process(false, &tasks);
    let replay = |world: &mut World| world.run_process(false, &tasks);
    for world in start.at_each_io(Fault::Io { lasting: false }, (1, seed()), replay) {
        world.finish_trial(&tasks, &mut tally);
    }
    tally.finish(20);
}

#[test]
fn one_operation_runs_once_wherever_the_disk_fills_up() {
    let mut tally = Tally::default();
    for (start, task) in singles(None) {
        for room in share((0..20).map(|step| 50 * step * step), 4) {
            let mut world = start.copy();
            world.leave_room(room);
            world.run_process(false, from_ref(&task));
            if world.clear_faults() {
                world
                    .after(Some(DataLoss::Mixed(room as u64)))
                    .finish_trial(from_ref(&task), &mut tally);
            }
        }
    }
    tally.finish(20);
}

#[test]
fn effect_that_starts_on_a_full_disk_has_room_for_its_outcome() {
    for receipt_bytes in [8, 400, 3000, IN_A_BLOB] {
        let mut world = with_journal(true, None);
        world.leave_room(0);
        let caller = world.open().expect("opening takes no room");
        let tasks = (0..).map(|n| Task::new(n, Job::Pay(Untraceable, receipt_bytes)));
        let is_done = |task: &Task| matches!(world.call(&caller, task), Some(Answer::Done { .. }));
        let done: Vec<_> = tasks.take_while(is_done).collect();
        assert!(!done.is_empty());
        assert_eq!(world.bank.times_paid(&done.len().to_string()), 0);
        world.clear_faults();
        world.after(Some(DataLoss::LoseAll)).finish_trial(&done, &mut Tally::default());
    }
}
