//! A file that no other can replace, and that is overwritten where it is.

use super::disk::{DataLoss, Fault};
use super::effort::seed;
use super::random::Random;
use super::tally::Tally;
use super::task::Step::{Create, Delete, Edit, Move, SetMode, Write};
use super::task::{MOUNTED, Task};
use super::workloads::with_journal;
use super::world::World;

fn with_mounted_file() -> World {
    let mut world = with_journal(true, None);
    world.run_process(false, &[Task::files(0, &[Edit("a"), Move("a", MOUNTED)])]);
    world
}

#[test]
fn file_is_overwritten_once_through_two_crashes_and_so_is_its_undo() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for steps in [&[Edit(MOUNTED)][..], &[Write(MOUNTED), SetMode(MOUNTED, 0o600)]] {
        with_mounted_file().crash_twice_with_undo(Task::files(1, steps), &mut random, &mut tally);
    }
    tally.finish(50);
}

#[test]
fn batch_with_a_file_that_is_overwritten_is_whole_or_absent_after_a_kill_or_a_full_disk() {
    let mut tally = Tally::default();
    let tasks = [Task::files(1, &[Edit(MOUNTED), Delete("b"), Create("x")])];
    let start = with_mounted_file();
    for fault in [Fault::Kill, Fault::NoSpace { lasting: false }] {
        for world in start.at_each_io(fault, (1, seed()), |it| it.run_process(false, &tasks)) {
            world.finish_trial(&tasks, &mut tally);
        }
    }
    tally.finish(50);
}

#[test]
pub(super) fn change_in_place_survives_a_power_cut() {
    let (mut world, tasks) = (with_mounted_file(), [Task::files(1, &[Edit(MOUNTED)])]);
    world.run_process(false, &tasks);
    world.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut Tally::default());
}
