//! Repair makes a journal usable, and reads no loss as "it did not happen".

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use action_journal::{
    EffectError, ErrorKind, Grant, Journal, Loss, OpenOptions, Operation, Pause, Query, Reopening,
    Repaired, Resolution, Result,
};

use crate::storage::{end_of, overwrite, segments};
use crate::support::{World, files_under, is_fresh, is_replay, op};

fn run_all(world: &World, ids: std::ops::Range<usize>) {
    let journal = world.open();
    assert!(ids.into_iter().all(|n| is_fresh(&world.run(&journal, op(&format!("op-{n}"))))));
}

fn repair(world: &World, loss: Loss) -> Result<Repaired> {
    OpenOptions::new().repair(world.path(), loss)
}

fn everything(world: &World) -> Vec<(Vec<u8>, PathBuf)> {
    files_under(&world.path().join("log"))
        .into_iter()
        .map(|path| (fs::read(&path).unwrap(), path))
        .collect()
}

fn index(world: &World) -> PathBuf {
    world.path().join("index/checkpoint")
}

/// Spoils the `nth` record that holds `text`.
fn spoil(world: &World, text: &str, nth: usize) {
    let places = segments(world).into_iter().flat_map(|path| {
        let content = fs::read_to_string(&path).unwrap();
        content.match_indices(text).map(|(at, _)| (path.clone(), at)).collect::<Vec<_>>()
    });
    let (path, at) = places.collect::<Vec<_>>().swap_remove(nth);
    overwrite(&path, at, b"#");
}

/// Repeats every ID, and returns how many ran again.
fn repeats(world: &World, count: usize) -> usize {
    let (journal, before) = (world.open(), world.effects().len());
    for n in 0..count {
        let outcome = world.run(&journal, op(&format!("op-{n}")));
        assert!(matches!(outcome.name(), "done" | "unknown"), "{}", outcome.message());
    }
    world.inspector().verify().unwrap();
    world.effects().len() - before
}

#[test]
fn zeros_in_the_middle_need_the_loss_accepted_and_only_what_vanished_runs_again() {
    let world = World::new();
    run_all(&world, 0..100);
    overwrite(&segments(&world)[0], 8192, &[0; 4096]);
    let (damaged, inspector) = (everything(&world), world.inspector());
    let readable = inspector.operations(&Query::new()).flatten().count();

    assert_eq!(repair(&world, Loss::Refuse).unwrap_err().kind(), ErrorKind::LossNotAccepted);
    assert!(everything(&world) == damaged);
    assert_eq!(Journal::open(world.path()).unwrap_err().kind(), ErrorKind::Damaged);

    let repaired = repair(&world, Loss::Accept).unwrap();
    assert!(fs::read(&repaired.kept()[0]).unwrap() == damaged[0].0);
    assert!(repaired.gaps().len() == 1 && repaired.gaps()[0].is_blind());
    assert_eq!(world.inspector().gaps().unwrap(), repaired.gaps());
    assert!(readable < 100 && repeats(&world, 100) == 100 - readable);
    assert!(!repair(&world, Loss::Refuse).unwrap().was_damaged());
}

#[test]
fn index_names_what_was_lost_so_nothing_runs_again() {
    let damages: [fn(&World); 4] = [
        |world| overwrite(&segments(world)[0], 8192, &[0; 4096]),
        |world| overwrite(&segments(world)[0], 0, &[b'x'; 5000]),
        |world| fs::remove_file(&segments(world)[0]).unwrap(),
        |world| {
            fs::File::options()
                .write(true)
                .open(&segments(world)[0])
                .unwrap()
                .set_len(9000)
                .unwrap()
        },
    ];
    for (damage, pruned) in damages.into_iter().flat_map(|damage| [(damage, false), (damage, true)])
    {
        let world = World::new();
        run_all(&world, 0..400);
        if pruned {
            world.open().prune(Duration::ZERO).unwrap();
        }
        damage(&world);
        let repaired = repair(&world, Loss::Refuse).unwrap();
        assert!(repaired.unknown().is_empty() && !repaired.done().is_empty());
        assert_eq!(repeats(&world, 400), 0);
    }
}

#[test]
fn whole_log_or_its_end_lost_is_salvaged_from_the_index() {
    let losses: [fn(&World); 3] = [
        |world| fs::remove_dir_all(world.path().join("log")).unwrap(),
        |world| fs::remove_file(segments(world).last().unwrap()).unwrap(),
        |world| {
            let last = segments(world).pop().unwrap();
            overwrite(&last, end_of(&last) - 2000, &[0; 2000]);
        },
    ];
    for lose in losses {
        let world = World::new();
        run_all(&world, 0..400);
        lose(&world);
        assert_eq!(repair(&world, Loss::Refuse).unwrap_err().kind(), ErrorKind::LossNotAccepted);
        repair(&world, Loss::Accept).unwrap();
        assert_eq!(repeats(&world, 400), 0);
    }
}

#[test]
fn lost_header_or_seal_loses_no_operation() {
    for (text, nth) in [("\"segment\"", 0), ("\"segment\"", 1), ("\"next\"", 0)] {
        let world = World::new();
        run_all(&world, 0..400);
        fs::remove_file(index(&world)).unwrap();
        spoil(&world, text, nth);
        let repaired = repair(&world, Loss::Refuse).unwrap();
        assert!(repaired.was_damaged() && repaired.gaps().is_empty() && repaired.done().is_empty());
        assert_eq!(repeats(&world, 400), 0);
    }
}

#[test]
fn record_that_strays_over_a_seal_takes_no_other_with_it() {
    for spoils_header_too in [false, true] {
        let world = World::new();
        run_all(&world, 0..400);
        fs::remove_file(index(&world)).unwrap();
        let [first, second] = &segments(&world)[..] else { panic!("it has two segments") };
        let later = fs::read_to_string(second).unwrap();
        // An outcome, so that the two records after it are all that the next operation has.
        let mut outcomes = later.split_inclusive('\n').filter(|line| line.contains(r#""done""#));
        let seal = fs::read_to_string(first).unwrap().rfind(r#"{"seq""#).unwrap();
        overwrite(first, seal, outcomes.nth(10).unwrap().as_bytes());
        if spoils_header_too {
            overwrite(second, 0, b"#");
        }

        let gaps = repair(&world, Loss::Accept).unwrap().gaps().to_vec();
        // With nothing to say where the segment ends, the stray is believed, and the loss is owned up to.
        let admitted: u64 = gaps.iter().map(|gap| gap.before() - gap.after() - 1).sum();
        let forgotten = repeats(&world, 400) as u64;
        assert!(
            2 * forgotten <= admitted && (forgotten == 0 || spoils_header_too),
            "{forgotten}, {gaps:?}"
        );
    }
}

#[test]
fn failure_that_a_lost_retry_may_have_followed_is_unknown_until_a_person_says() {
    let world = World::new();
    let journal = world.open();
    for id in ["retried", "left"] {
        assert_eq!(
            journal.run::<()>(op(id), |_| Err(EffectError::not_applied("no"))).unwrap().name(),
            "failed"
        );
    }
    journal.add_grant(Grant::new("session").tool("tool")).unwrap();
    assert!(
        is_fresh(&world.run(&journal, op("retried")))
            && is_fresh(&world.run(&journal, op("later")))
    );
    drop(journal);
    (0..2).for_each(|_| spoil(&world, "\"op\":\"retried\"", 2));

    let repaired = repair(&world, Loss::Accept).unwrap();
    assert_eq!(
        (repaired.unknown(), repaired.revoked_grants().len()),
        (&["left".to_owned(), "retried".into()][..], 1)
    );
    let journal = world.open();
    assert_eq!(world.run(&journal, op("retried").idempotent()).name(), "unknown");
    assert!(journal.grants(None).unwrap().is_empty() && journal.recover().unwrap().len() == 2);

    journal.resolve("retried", Resolution::done("it is in the file")).unwrap();
    journal.resolve("left", Resolution::failed("it is not")).unwrap();
    assert!(
        is_replay(&world.run(&journal, op("retried")))
            && is_fresh(&world.run(&journal, op("left")))
    );
    assert_eq!(world.effects(), ["retried", "later", "left"]);
}

#[test]
fn done_is_not_pinned_on_arguments_that_a_lost_record_replaced() {
    let world = World::new();
    let journal = world.open();
    let call = |cents: u32| Operation::new("pay", "tool", &cents).unwrap();
    assert_eq!(
        journal.run::<()>(call(1), |_| Err(EffectError::not_applied("no"))).unwrap().name(),
        "failed"
    );
    assert!(is_fresh(&world.run(&journal, call(2))));
    drop(journal);
    (0..2).for_each(|_| spoil(&world, "\"op\":\"pay\"", 1));

    assert_eq!(repair(&world, Loss::Accept).unwrap().done(), ["pay"]);
    assert!(is_replay(&world.run(&world.open(), call(2))));
}

#[test]
fn unsettled_operation_that_has_lost_its_blob_can_be_resolved() {
    let world = World::new();
    world
        .run_into_doubt(&world.open(), Operation::new("big", "tool", &"x".repeat(20_000)).unwrap());
    fs::remove_file(&files_under(&world.path().join("blobs"))[0]).unwrap();
    assert_eq!(repair(&world, Loss::Refuse).unwrap().unknown(), ["big"]);
    assert!(!repair(&world, Loss::Refuse).unwrap().was_damaged());
    world.open().resolve("big", Resolution::done("seen")).unwrap();
}

#[test]
fn log_of_another_history_under_the_same_index_is_noticed() {
    let (world, other) = (World::new(), World::new());
    run_all(&world, 0..1);
    world.inspector().backup(other.path()).unwrap();
    repair(&other, Loss::Accept).unwrap();
    run_all(&world, 1..300);
    run_all(&other, 300..700);
    for segment in segments(&other) {
        fs::copy(&segment, world.path().join("log").join(segment.file_name().unwrap())).unwrap();
    }
    assert_eq!(repair(&world, Loss::Refuse).unwrap_err().kind(), ErrorKind::LossNotAccepted);
    repair(&world, Loss::Accept).unwrap();
    assert_eq!(repeats(&world, 700), 0);
}

#[test]
fn index_of_a_pruned_log_is_dropped_if_a_segment_from_before_comes_back() {
    let world = World::new();
    run_all(&world, 0..400);
    let (first, journal) = (&segments(&world)[0], world.open());
    let before = fs::read(first).unwrap();
    journal.prune(Duration::ZERO).unwrap();
    drop(journal);
    fs::write(first, before).unwrap();
    assert!(repair(&world, Loss::Refuse).unwrap().was_damaged());
    assert_eq!(repeats(&world, 400), 0);
}

#[test]
fn sound_journal_is_left_alone_and_an_open_one_is_refused() {
    let world = World::new();
    run_all(&world, 0..400);
    world.open().prune(Duration::ZERO).unwrap();
    run_all(&world, 400..410);
    let before = everything(&world);
    assert!(!repair(&world, Loss::Accept).unwrap().was_damaged() && everything(&world) == before);
    let _journal = world.open();
    assert_eq!(repair(&world, Loss::Accept).unwrap_err().kind(), ErrorKind::Busy);
}

/// Enough records that closing the journal indexes those before them.
fn index_so_far(world: &World) {
    run_all(world, 1000..1300);
    assert!(index(world).exists());
}

#[test]
fn lost_record_of_a_reopening_does_not_bring_the_done_back() {
    let world = World::new();
    run_all(&world, 0..1);
    world.open().reopen("op-0", Reopening::new("it never arrived")).unwrap();
    index_so_far(&world);
    spoil(&world, "it never arrived", 0);
    assert_eq!(repair(&world, Loss::Refuse).unwrap().unknown(), ["op-0"]);
    assert_eq!(world.run(&world.open(), op("op-0")).name(), "unknown");
}

#[test]
fn pause_outlasts_a_repair_even_if_its_own_record_is_lost() {
    for spoiled in ["op-1000", "the bank is down"] {
        let world = World::new();
        world.open().pause(Pause::tool("refund").reason("the bank is down")).unwrap();
        index_so_far(&world);
        spoil(&world, spoiled, 0);
        repair(&world, Loss::Refuse).unwrap();
        let refund = Operation::new("a", "refund", &()).unwrap();
        assert_eq!(world.run(&world.open(), refund).name(), "paused");
    }
}
