//! Pruning frees space, and no ID runs again.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use action_journal::{
    EffectError, ErrorKind, FileEffect, Journal, Operation, Outcome, Query, Resolution,
};

use crate::support::{World, files_under, is_fresh, is_replay, op};

fn size(world: &World) -> u64 {
    match world.path() {
        url if !url.is_absolute() => crate::store::stored(&url).len() as u64,
        dir => files_under(&dir).iter().map(|path| fs::metadata(path).unwrap().len()).sum(),
    }
}

fn holds(world: &World, text: &str) -> bool {
    crate::store::stored(&world.path()).contains(text)
}

fn run_large(world: &World, journal: &Journal, id: &str) -> Outcome<String> {
    journal.run(op(id), |_| Ok(world.act(id)?.repeat(10_000))).unwrap()
}

#[test]
fn size_falls_the_unknown_stays_and_an_old_id_does_not_run_again() {
    let world = World::new();
    let journal = world.open();
    let ids = || (0..400).map(|n| format!("old-{n}"));
    assert!(ids().take(50).all(|id| is_fresh(&run_large(&world, &journal, &id))));
    world.run_into_doubt(&journal, Operation::new("open", "tool", "still wanted").unwrap());
    assert!(ids().skip(50).all(|id| is_fresh(&world.run(&journal, op(&id)))));
    drop(journal);

    let (journal, before) = (world.open(), size(&world));
    let pruned = journal.prune(Duration::ZERO).unwrap();
    assert_eq!((pruned.operations(), pruned.blobs()), (400, 50));
    assert!(size(&world) < before / 2 && pruned.freed_bytes() > before / 2);
    assert_eq!(journal.prune(Duration::ZERO).unwrap().operations(), 0);

    let reopened = || {
        if world.path().is_absolute() {
            fs::remove_dir_all(world.path().join("index")).unwrap();
        }
        world.open()
    };
    for journal in [journal, world.open(), reopened()] {
        assert!(ids().all(|id| is_replay(&world.run(&journal, op(&id)))));
    }
    assert_eq!(world.effects().len(), 401);
    assert_eq!(world.inspector().history("open").unwrap().args(), "still wanted");
    assert_eq!(world.story("open"), "intent authorized executing unknown");
    world.open().resolve("open", Resolution::done("seen")).unwrap();
    assert_eq!(world.inspector().operations(&Query::new()).map(Result::unwrap).count(), 401);
}

#[test]
fn pruned_operation_keeps_its_answers_and_none_of_its_text() {
    let world = World::new();
    let journal = world.open();
    let call = |id, args: &str| Operation::new(id, "tool", args).unwrap();
    assert!(is_fresh(
        &journal.run(call("done", "private-a"), |_| Ok("private-b".to_owned())).unwrap()
    ));
    assert_eq!(world.run(&journal, call("done", "private-c")).name(), "conflict");
    let failed =
        journal.run::<()>(call("failed", "x"), |_| Err(EffectError::not_applied("private-d")));
    assert_eq!(failed.unwrap().name(), "failed");
    assert!(holds(&world, "private-c"));

    assert_eq!(journal.prune(Duration::from_secs(3600)).unwrap().operations(), 0);
    assert_eq!(journal.prune(Duration::ZERO).unwrap().operations(), 2);
    assert!(!holds(&world, "private"));

    let replay = world.run(&journal, call("done", "private-a"));
    assert!(is_replay(&replay) && replay.message().contains("pruned"), "{}", replay.message());
    let conflict = world.run(&journal, call("done", "other"));
    assert!(conflict.message().contains("no longer on record"), "{}", conflict.message());
    assert_eq!(world.run(&journal, call("failed", "y")).report().attempts(), 2);
    assert_eq!(world.effects(), ["failed"]);
}

#[test]
fn handles_that_were_open_before_carry_on() {
    let world = World::new();
    let (idle, informed, inspector) = (world.open(), world.open(), world.inspector());
    let ids = |round| (0..300).map(move |n| format!("{round}-{n}"));
    for round in 0..3 {
        let journal = world.open();
        assert!(ids(round).all(|id| is_fresh(&world.run(&journal, op(&id)))));
        assert!(is_replay(&world.run(&informed, op(&format!("{round}-0")))));
        assert_eq!(inspector.history(format!("{round}-1")).unwrap().events().len(), 4);
        assert_eq!(journal.prune(Duration::ZERO).unwrap().operations(), 300);
        assert_eq!(inspector.history(format!("{round}-1")).unwrap().events().len(), 1);
    }
    for journal in [idle, informed] {
        assert!((0..3).flat_map(ids).step_by(7).all(|id| is_replay(&world.run(&journal, op(&id)))));
    }
    assert_eq!(world.effects().len(), 900);
}

#[test]
fn writers_beside_a_prune_run_each_id_once_and_lose_no_blob() {
    let (world, stop) = (World::new(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let pruner = scope.spawn(|| {
            let (journal, mut pruned) = (world.open(), 0);
            while !stop.load(Ordering::Relaxed) {
                pruned += journal.prune(Duration::ZERO).unwrap().operations();
            }
            pruned
        });
        let writers = [0, 1].map(|_| {
            scope.spawn(|| {
                let (journal, args) = (world.open(), "the same blob each time".repeat(1000));
                for n in 0..60 {
                    let id = format!("op-{n}");
                    let call = Operation::new(&id, "tool", &args).unwrap();
                    let outcome = journal.run(call.wait(crate::support::PATIENT), |_| {
                        assert_eq!(world.inspector().history(&id).unwrap().args(), &args);
                        world.act(&id)
                    });
                    assert_eq!(outcome.unwrap().name(), "done");
                }
            })
        });
        let results = writers.map(|writer| writer.join());
        stop.store(true, Ordering::Relaxed);
        assert!(results.iter().all(Result::is_ok) && pruner.join().unwrap() > 0);
    });
    assert_eq!(world.effects().len(), 60);
}

#[test]
fn running_operation_keeps_its_blob() {
    let world = World::new();
    let journal = world.open();
    let args = "large".repeat(10_000);
    let outcome = journal.run(Operation::new("a", "tool", &args).unwrap(), |_| {
        assert_eq!(world.open().prune(Duration::ZERO).unwrap().blobs(), 0);
        world.act("a")
    });
    assert!(is_fresh(&outcome.unwrap()));
    assert_eq!(journal.prune(Duration::ZERO).unwrap().blobs(), 1);
}

#[test]
fn undo_copies_go_with_their_operation_and_stay_for_a_newer_one() {
    let (world, root) = (World::new(), tempfile::tempdir().unwrap());
    let journal = world.open();
    let delete = |id: &str, names: Vec<String>| {
        names.iter().for_each(|name| fs::write(root.path().join(name), name).unwrap());
        let batch = FileEffect::batch(names.iter().map(FileEffect::delete_file));
        assert!(is_fresh(
            &journal.run_files(Operation::files(id, root.path(), batch).unwrap()).unwrap()
        ));
    };
    delete("old", vec!["only-old".into(), "file-0".into()]);
    journal.prune(Duration::ZERO).unwrap();
    assert!(!holds(&world, "only-old"));
    // So many that the witness, which names the copies, is a blob itself.
    delete("new", (0..100).map(|n| format!("file-{n}")).collect());
    assert_eq!(journal.prune(Duration::from_secs(3600)).unwrap().blobs(), 0);

    let error = journal.undo(Operation::undo("old").unwrap()).unwrap_err();
    assert!(
        error.kind() == ErrorKind::WrongState && error.to_string().contains("pruned"),
        "{error}"
    );
    assert!(is_fresh(&journal.undo(Operation::undo("new").unwrap()).unwrap()));
    assert_eq!(fs::read_to_string(root.path().join("file-0")).unwrap(), "file-0");
}
