//! Crashes in situations that the small workloads do not reach. Most are the reason for a sync.

use std::path::Path;
use std::slice::from_ref;

use super::approval::Decision;
use super::caller::{JOURNAL, ROOT};
use super::disk::{DataLoss, Fault, Item};
use super::effort::{seed, stride, tries};
use super::outsider::OutsideChange;
use super::random::Random;
use super::tally::Tally;
use super::task::Payment::Traceable;
use super::task::{Job, Step, Task};
use super::trial::{any_crash, crashes};
use super::workloads::{IN_A_BLOB, PAY, with_journal};
use super::world::{World, settings};
use crate::sys::Disk as _;

#[test]
fn file_in_a_folder_that_a_killed_process_made_survives_a_power_cut() {
    let mut tally = Tally::default();
    let tasks =
        [Task::files(0, &[Step::CreateDir("new")]), Task::files(1, &[Step::Create("new/x")])];
    for mut killed in with_journal(true, None).kills(false, &tasks[..1], (1, 0)) {
        killed.run_process(false, &tasks[1..]);
        killed.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut tally);
    }
    tally.finish(8);
}

#[test]
fn file_taken_from_an_outbox_is_not_written_again() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks = [Task::new("mail", Job::Files(vec![Step::Create("dir/mail")]))];
    for birth_times in [false, true] {
        for killed in with_journal(birth_times, None).kills(false, &tasks, (1, seed())) {
            for crash in crashes(&mut random) {
                let mut world = killed.after(crash);
                world.take("dir/mail");
                world.finish_trial(&tasks, &mut tally);
            }
        }
    }
    tally.finish(50);
}

#[test]
pub(super) fn journal_whose_creation_was_interrupted_keeps_every_promise() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks = [Task::new(1, Job::Pay(Traceable, 8))];
    for killed in World::new(true, settings(None)).kills(false, &[], (1, seed())) {
        for crash in [None, Some(DataLoss::KeepMetadata), Some(DataLoss::Mixed(random.next()))] {
            let mut world = killed.after(crash);
            world.run_process(false, &[]);
            for killed in world.kills(false, &tasks, (1, seed())) {
                killed.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut tally);
            }
        }
    }
    tally.finish(300);
}

#[test]
pub(super) fn batch_is_whole_or_absent_after_a_power_cut_at_any_io() {
    let mut tally = Tally::default();
    let steps = vec![Step::Write("b"), Step::Delete("dir/c"), Step::Create("dir/new/w")];
    let tasks = [Task::new(1, Job::Files(steps))];
    for mut killed in with_journal(false, None).kills(false, &tasks, (1, seed())) {
        killed.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut tally);
        killed.run_process(true, &[]);
        killed.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut tally);
    }
    tally.finish(40);
}

#[test]
pub(super) fn append_is_finished_durably_and_taken_back_durably() {
    let mut tally = Tally::default();
    let tasks = [1, 2].map(|id| Task::new(id, Job::Files(vec![Step::Append("a")])));
    let start = with_journal(true, None);
    for fault in [Fault::Kill, Fault::NoSpace { lasting: false }] {
        for mut world in
            start.at_each_io(fault, (1, seed()), |world| world.run_process(false, &tasks))
        {
            if fault == Fault::Kill {
                // With all that was unsynced gone, the file is untouched or has the whole append.
                let mut lost = world.after(Some(DataLoss::LoseAll));
                let caller = lost.open().expect("there is no fault");
                if lost.recover(&caller) != Some(Vec::new()) {
                    lost.fail("an append needs a person");
                }
            }
            world.run_process(true, &[]);
            for number in 0..if fault == Fault::Kill { 1 } else { 6 } {
                world.after(Some(DataLoss::Mixed(number))).finish_trial(&tasks, &mut tally);
            }
        }
    }
    tally.finish(40);
}

#[test]
fn crash_while_the_index_is_written_forgets_nothing() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks: Vec<_> = (0..4).map(|number| Task::new(number, PAY)).collect();
    for killed in with_journal(true, Some(4)).kills(false, &tasks, (stride(3), seed())) {
        killed.after(any_crash(&mut random)).finish_trial(&tasks, &mut tally);
    }
    tally.finish(20);
}

/// Worlds whose log a power cut has torn, in a record of this task.
fn torn_logs(long: &Task) -> impl Iterator<Item = World> {
    let is_torn = |world: &World| {
        let mut opened = world.copy();
        opened.run_process(false, &[]);
        opened.machine.tree(JOURNAL).contains_key("log/torn")
    };
    let killed = with_journal(true, None).kills(false, from_ref(long), (1, seed()));
    let cut =
        move |n: usize| killed[n % killed.len()].after(Some(DataLoss::Mixed(n as u64 + seed())));
    (0..).map(cut).filter(is_torn)
}

#[test]
pub(super) fn crashes_while_a_torn_record_is_being_cut_do_not_damage_the_log() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let (long, next) = (Task::new("long", Job::Pay(Traceable, 1400)), Task::new("next", PAY));
    for torn in torn_logs(&long).take(tries(3, 60)) {
        for fault in [Fault::Kill, Fault::NoSpace { lasting: false }] {
            for mut world in
                torn.at_each_io(fault, (1, seed()), |world| world.run_process(false, &[]))
            {
                // The next record is written over what was cut, and is not yet synced.
                let caller = world.open().expect("there is no fault");
                world.plan(Fault::Kill, 1, 0);
                world.call(&caller, &next);
                for _ in 0..6 {
                    world
                        .after(Some(DataLoss::Mixed(random.next())))
                        .finish_trial(from_ref(&next), &mut tally);
                }
            }
        }
    }
    tally.finish(100);
}

#[test]
pub(super) fn what_is_cut_from_the_log_is_kept_through_a_power_cut() {
    for mut world in torn_logs(&Task::new("long", Job::Pay(Traceable, 1400))).take(1) {
        world.run_process(false, &[]);
        let kept = |world: &World| world.machine.tree(&format!("{JOURNAL}/log/torn"));
        let cut = world.after(Some(DataLoss::LoseAll));
        if kept(&cut).len() != 1 || kept(&cut) != kept(&world) {
            cut.fail("the torn record is neither in the log nor kept aside");
        }
    }
}

#[test]
pub(super) fn long_result_survives_a_power_cut() {
    let mut tally = Tally::default();
    let tasks = [Task::new(1, Job::Pay(Traceable, IN_A_BLOB))];
    for killed in with_journal(true, None).kills(false, &tasks, (1, seed())) {
        killed.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut tally);
    }
    tally.finish(8);
}

#[test]
pub(super) fn file_that_its_maker_never_synced_survives_with_what_was_appended() {
    let mut world = with_journal(true, None);
    let root = world.machine.start().open_dir(Path::new(ROOT)).unwrap();
    root.create_dir("new", 0o755).unwrap();
    root.open_dir("new").unwrap().create("z", 0o644).unwrap().write_at(0, b"theirs").unwrap();
    world.past.oracle.see_put("new", Some(&Item::Dir));
    world.past.oracle.see_put("new/z", Some(&Item::File { mode: 0o644, bytes: b"theirs".into() }));
    let tasks = [Task::files(1, &[Step::Append("new/z")])];
    world.run_process(false, &tasks);
    world.after(Some(DataLoss::LoseAll)).finish_trial(&tasks, &mut Tally::default());
}

#[test]
pub(super) fn batch_that_cannot_go_forward_goes_back_through_any_crash() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks = [Task::files(1, &[Step::Delete("dir/c"), Step::Create("x"), Step::Create("y")])];
    let mut killed = with_journal(true, None).kills(false, &tasks, (1, 0)).into_iter();
    let mut halfway = killed.find(|world| !world.files().contains_key("dir/c")).unwrap();
    assert!(halfway.change_from_outside("x", OutsideChange::Overwrite));
    for killed in halfway.kills(true, &[], (1, seed())) {
        for crash in crashes(&mut random) {
            killed.after(crash).finish_trial(&tasks, &mut tally);
        }
    }
    tally.finish(30);
}

#[test]
fn question_and_answer_survive_a_crash_at_any_io() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for job in [PAY, Job::Files(vec![Step::Write("a")])] {
        for decision in [Decision::Approve, Decision::Deny, Decision::Cancel] {
            let task = Task { needs_approval: true, ..Task::new(1, job.clone()) };
            let run = |world: &mut World| {
                let Some(caller) = world.open() else { return };
                if world.call(&caller, &task).is_some() && world.say(&caller, &task, decision) {
                    world.call(&caller, &task);
                }
            };
            for killed in with_journal(true, None).kills_in((1, seed()), run) {
                for _ in 0..tries(1, 20) {
                    killed.after(any_crash(&mut random)).finish_trial(from_ref(&task), &mut tally);
                }
            }
        }
    }
    tally.finish(50);
}

/// No promise rests on the index. But a journal that lost it at each power cut would have to read
/// its whole history to open.
#[test]
pub(super) fn index_survives_a_power_cut() {
    let mut world = with_journal(true, Some(4));
    world.run_process(false, &Vec::from_iter((0..2).map(|number| Task::new(number, PAY))));
    // Nothing hurries its name to the disk: a new index is small, and soon made again.
    world.machine.sync_names_in(JOURNAL);
    let index = |world: &World| world.machine.tree(&format!("{JOURNAL}/index"));
    assert!(index(&world).len() > 1);
    for cut in [DataLoss::LoseAll, DataLoss::KeepMetadata].map(|loss| world.after(Some(loss))) {
        if index(&world).iter().any(|(name, file)| index(&cut).get(name) != Some(file)) {
            cut.fail("the index was lost");
        }
    }
}

/// Its zeros must be on the disk before the append lock is taken, or it would save no time.
#[test]
pub(super) fn spare_segment_survives_a_power_cut() {
    let mut world = with_journal(true, None);
    let caller = world.open().unwrap();
    let spare = |world: &World| world.machine.read(&format!("{JOURNAL}/log/spare"));
    for task in (0..20).map(|number| Task::new(number, PAY)) {
        if spare(&world).is_none() {
            world.call(&caller, &task);
        }
    }
    assert!(spare(&world).is_some());
    for cut in [DataLoss::LoseAll, DataLoss::KeepMetadata].map(|loss| world.after(Some(loss))) {
        if spare(&cut) != spare(&world) {
            cut.fail("the spare was lost");
        }
    }
}

#[test]
fn process_that_fills_several_segments_keeps_every_promise_through_any_crash() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    let tasks = Vec::from_iter((0..20).map(|number| Task::new(number, PAY)));
    let mut with_spare = 0;
    for killed in with_journal(true, Some(8)).kills(false, &tasks, (stride(11), seed())) {
        with_spare += usize::from(killed.machine.read(&format!("{JOURNAL}/log/spare")).is_some());
        for _ in 0..tries(1, 8) {
            killed.after(any_crash(&mut random)).finish_trial(&tasks, &mut tally);
        }
    }
    assert!(with_spare > 0);
    tally.finish(20);
}

#[test]
fn first_index_gets_finished_by_processes_that_are_each_killed_before_the_end() {
    let tasks = Vec::from_iter((0..60).map(|number| Task::new(number, PAY)));
    let mut world = with_journal(true, None);
    world.run_process(false, &tasks);
    world.settings = settings(Some(4));
    let checkpoint = |world: &World| world.machine.read(&format!("{JOURNAL}/index/checkpoint"));
    let killed = world.kills(false, &[], (5, 0));
    let whole = checkpoint(killed.last().unwrap());
    let partial = killed.iter().filter(|it| checkpoint(it).is_some() && checkpoint(it) != whole);
    let mut tally = Tally::default();
    for world in partial.step_by(3) {
        let disk = std::sync::Arc::new(world.machine.start());
        let inspector = crate::Inspector::on(disk, Path::new(JOURNAL), world.settings).unwrap();
        assert_eq!(inspector.overview().unwrap().counts()[&crate::State::Done], 60);
        world.copy().finish_trial(&tasks, &mut tally);
    }
    tally.finish(2);
}

#[test]
pub(super) fn note_of_a_replay_survives_a_power_cut_once_its_handle_has_closed() {
    let mut world = with_journal(true, None);
    world.run_process(false, &[Task::new(0, PAY), Task::new(0, PAY)]);
    let log = |world: &World| world.stored_in("log");
    let cut = world.after(Some(DataLoss::LoseAll));
    if log(&cut) != log(&world) {
        cut.fail("the note was lost");
    }
}
