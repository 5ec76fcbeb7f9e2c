//! Folders that are moved or deleted whole, and changes of mode.

use super::disk::DataLoss;
use super::effort::seed;
use super::random::Random;
use super::tally::Tally;
use super::task::Step::{Append, Create, CreateDir, DeleteAll, Edit, MoveFolder, SetMode, Write};
use super::task::Task;
use super::workloads::with_journal;
use super::world::World;

fn with_deep_folder(birth_times: bool) -> World {
    let mut world = with_journal(birth_times, None);
    world.run_process(false, &[Task::files(0, &[Create("dir/sub/d"), CreateDir("dir/empty")])]);
    world
}

#[test]
fn folder_or_mode_changes_once_through_two_crashes_and_so_does_its_undo() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for steps in [
        &[DeleteAll("dir")][..],
        &[MoveFolder("dir", "new/dir")],
        &[SetMode("a", 0o755)],
        &[Edit("dir/c"), MoveFolder("dir", "x"), DeleteAll("x/sub"), SetMode("b", 0o600)],
    ] {
        let start = with_deep_folder(random.one_in(2));
        start.crash_twice_with_undo(Task::files(1, steps), &mut random, &mut tally);
    }
    tally.finish(100);
}

/// Each pair is tried in both orders.
#[test]
fn interrupted_work_inside_a_folder_and_on_the_folder_do_not_disturb_each_other() {
    let mut tally = Tally::default();
    for pair in [[Write("dir/sub/d"), MoveFolder("dir", "x")], [Append("dir/c"), DeleteAll("dir")]]
    {
        for [first, second] in [pair, [pair[1], pair[0]]] {
            let tasks = [Task::files(1, &[first]), Task::files(2, &[second])];
            for mut killed in with_deep_folder(true).kills(false, &tasks[..1], (1, seed())) {
                killed.run_process(false, &tasks[1..]);
                killed.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut tally);
            }
        }
    }
    tally.finish(50);
}
