//! A file system that carries out every rename as a plain one, whatever it was asked for, and one
//! that refuses any other kind.

use std::slice::from_ref;

use super::caller::ROOT;
use super::effort::{seed, stride};
use super::outsider::OutsideChange;
use super::random::Random;
use super::tally::Tally;
use super::task::{Step, Task};
use super::trial::any_crash;
use super::workloads::with_journal;
use super::world::World;

fn world(birth_times: bool) -> World {
    let world = with_journal(birth_times, None);
    world.machine.ignore_rename_flags();
    world
}

#[test]
fn file_is_replaced_once_through_a_crash_at_any_io_and_another_in_its_recovery() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let batch = [Step::Write("b"), Step::Edit("dir/c"), Step::Move("a", "x")];
    for (steps, birth_times) in [(&[Step::Edit("a")][..], true), (&batch, false)] {
        let task = Task::files(1, steps);
        for killed in world(birth_times).kills(false, from_ref(&task), (1, seed())) {
            let crashed = killed.after(any_crash(&mut random));
            for killed in crashed.kills(true, &[], (stride(17), random.next() >> 16)) {
                killed.after(any_crash(&mut random)).finish_trial(from_ref(&task), &mut tally);
            }
        }
    }
    tally.finish(50);
}

#[test]
fn batch_runs_once_through_a_crash_at_any_io_where_rename_flags_are_refused() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let steps = [Step::Write("b"), Step::Create("x"), Step::Move("a", "y"), Step::DeleteAll("dir")];
    let (task, start) = (Task::files(1, &steps), with_journal(true, None));
    start.machine.refuse_rename_flags();
    for killed in start.kills(false, from_ref(&task), (1, seed())) {
        killed.after(any_crash(&mut random)).finish_trial(from_ref(&task), &mut tally);
    }
    tally.finish(30);
}

/// The batch is stopped at each I/O, and a person then saves a file that it has yet to reach.
#[test]
fn persons_file_stays_and_the_replaced_file_comes_back_when_a_batch_is_blocked() {
    let tasks = [Task::files(1, &[Step::Write("a"), Step::Create("x")])];
    let start = world(true);
    let mut taken_back = 0;
    for mut killed in start.kills(false, &tasks, (1, seed())) {
        if killed.files().contains_key("x") {
            continue;
        }
        taken_back += usize::from(killed.files().get("a") != start.files().get("a"));
        assert!(killed.change_from_outside("x", OutsideChange::Overwrite));
        let mut expected = start.files();
        expected.insert("x".to_owned(), killed.files()["x"].clone());
        killed.open().expect("there is no fault").journal.recover().unwrap();
        assert_eq!(killed.machine.tree(ROOT), expected);
    }
    assert!(taken_back > 0);
}
