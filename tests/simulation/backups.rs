//! A backup that crashes, fails or races is a whole journal, or plainly none.

use std::cell::Cell;

use super::disk::{DataLoss, Fault};
use super::effort::{seed, stride};
use super::race::{Action, race_every_way};
use super::random::Random;
use super::tally::Tally;
use super::task::Payment::Traceable;
use super::task::{Job, Step, Task};
use super::trial::crashes;
use super::workloads::{IN_A_BLOB, aged, with_journal};
use super::world::World;

/// Injects a fault at every `stride`th I/O of a backup, and checks it then and after power cuts.
fn inject_at_each_io(start: &World, fault: Fault, stride: usize, tally: &mut Tally) {
    let (mut random, is_made) = (Random::new(seed()), Cell::new(false));
    let back_up = |world: &mut World| is_made.set(world.back_up());
    let without_fault = std::iter::once_with(|| {
        let mut world = start.copy();
        back_up(&mut world);
        world
    });
    for world in start.at_each_io(fault, (stride, seed()), back_up).chain(without_fault) {
        for crash in crashes(&mut random) {
            let crashed = world.after(crash);
            crashed.check_backup(is_made.get());
            tally.count_trial(&crashed.past);
        }
    }
}

#[test]
pub(super) fn backup_is_whole_or_no_journal_after_a_crash_at_any_io() {
    let (mut tally, mut start) = (Tally::default(), with_journal(true, None));
    start.run_process(false, &[Task::new(1, Job::Pay(Traceable, IN_A_BLOB))]);
    inject_at_each_io(&start, Fault::Kill, 1, &mut tally);
    // A power cut cannot take the copy away whole if its folder was there before.
    start.make_backup_folder();
    inject_at_each_io(&start.after(Some(DataLoss::KeepAll)), Fault::Kill, 1, &mut tally);
    tally.finish(100);
}

#[test]
fn backup_of_a_pruned_journal_is_whole_or_no_journal_whichever_io_fails() {
    let (mut tally, mut start) = (Tally::default(), aged(Some(25)));
    let caller = start.open().unwrap();
    start.prune(&caller);
    for lasting in [false, true] {
        inject_at_each_io(&start, Fault::Io { lasting }, stride(17), &mut tally);
        inject_at_each_io(&start, Fault::NoSpace { lasting }, stride(7), &mut tally);
    }
    tally.finish(100);
}

#[test]
fn backup_is_whole_beside_a_writer_or_a_prune() {
    let (mut tally, start) = (Tally::default(), aged(None));
    // Large enough to start a segment.
    let payment = Task::new("next", Job::Pay(Traceable, 7000));
    let edit = Task::files("next", &[Step::Edit("dir/c")]);
    for other in [Action::Call(payment), Action::Call(edit), Action::Prune] {
        for actions in [[Action::BackUp, other.clone()], [other, Action::BackUp]] {
            race_every_way(&start, &actions, &[], 127, &mut tally);
        }
    }
    tally.finish(10);
}
