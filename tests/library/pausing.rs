//! A pause stops new attempts everywhere, and costs a paused call nothing.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use action_journal::{
    Effect, Ending, FileEffect, Journal, Loss, OpenOptions, Operation, Pause, Preparation,
    PrepareError, ReadFile, ReasonCode, Resolution, Running, Step,
};

use crate::support::{World, is_fresh, is_replay, op};

#[test]
fn pause_stops_a_handle_that_is_open_and_lets_all_else_go_on() {
    let world = World::new();
    let (worker, person) = (world.open(), world.open());
    assert!(is_fresh(&world.run(&worker, op("earlier"))));
    world.run_into_doubt(&worker, op("doubtful"));
    let Step::<String>::Run(running) = worker.call(op("running")).unwrap().next().unwrap() else {
        panic!("it is new")
    };

    person.pause(Pause::all().user("ops").reason("the bank is down")).unwrap();
    let paused = world.run(&worker, op("new"));
    assert_eq!((paused.name(), paused.report().code()), ("paused", ReasonCode::Paused));
    assert!(paused.message().contains("by ops") && paused.message().contains("the bank is down"));
    assert!(world.inspector().history("new").is_err());
    assert_eq!(world.run(&worker, op("doubtful").idempotent()).name(), "paused");

    assert!(is_replay(&world.run(&worker, op("earlier"))));
    assert_eq!(running.finish(world.act("running")).unwrap().name(), "done");
    assert_eq!(worker.recover().unwrap().len(), 1);
    person.resolve("doubtful", Resolution::failed("it is not there")).unwrap();
    assert_eq!(world.run(&worker, op("doubtful")).name(), "paused");
    let read = Operation::read_file("look", &world.dir, ReadFile::new("effects")).unwrap();
    assert_eq!(worker.read_file(read).unwrap().name(), "done");
    assert_eq!(world.effects(), ["earlier", "doubtful", "running"]);

    assert_eq!(person.unpause(Pause::all()).unwrap().len(), 1);
    assert!(is_fresh(&world.run(&worker, op("new"))));
    assert_eq!(world.story("new"), "intent authorized executing done");
}

#[test]
fn pause_of_one_tool_leaves_the_others_and_covers_a_batch_that_uses_it() {
    let world = World::new();
    let journal = world.open();
    for tool in ["tool", "create_file"] {
        journal.pause(Pause::tool(tool)).unwrap();
    }
    assert_eq!(world.run(&journal, op("a")).name(), "paused");
    assert!(is_fresh(&world.run(&journal, Operation::new("b", "Tool", &()).unwrap())));
    let batch =
        FileEffect::batch([FileEffect::create_file("x", ""), FileEffect::write_file("y", "")]);
    let batch = Operation::files("c", &world.dir, batch).unwrap();
    assert_eq!(journal.run_files(batch.clone()).unwrap().name(), "paused");

    journal.unpause(Pause::tool("create_file")).unwrap();
    assert_eq!(journal.run_files(batch).unwrap().name(), "done");
    assert_eq!(world.run(&journal, op("a")).name(), "paused");
}

#[test]
fn no_attempt_starts_once_pause_has_returned_and_lifting_it_troubles_no_call() {
    let world = World::new();
    let (worker, person) = (world.open(), world.open());
    let (is_over, calls) = (AtomicBool::new(false), AtomicU32::new(0));
    let started = || world.inspector().overview().unwrap().counts().values().sum::<u64>();
    let let_some_calls_pass = || {
        let enough = calls.load(SeqCst) + 12;
        while calls.load(SeqCst) < enough {
            std::thread::yield_now();
        }
    };
    let (counts, names) = std::thread::scope(|scope| {
        let work = || {
            let mut names = Vec::new();
            while !is_over.load(SeqCst) {
                let id = calls.fetch_add(1, SeqCst).to_string();
                names.push(worker.run(op(&id), |_| Ok(())).map(|outcome| outcome.name()));
            }
            names
        };
        let workers = [(); 3].map(|()| scope.spawn(work));
        let counts = [(); 8].map(|()| {
            let_some_calls_pass();
            person.pause(Pause::all()).unwrap();
            let at_once = started();
            let_some_calls_pass();
            let later = started();
            person.unpause(Pause::all()).unwrap();
            (at_once, later)
        });
        is_over.store(true, SeqCst);
        (counts, workers.map(|worker| worker.join().unwrap()).concat())
    });
    assert!(counts.iter().all(|(at_once, later)| at_once == later), "{counts:?}");
    assert!(names.into_iter().all(|name| matches!(name.unwrap(), "done" | "paused")));
}

#[test]
fn file_effect_that_a_pause_overtakes_leaves_no_temporary_file_and_runs_once_later() {
    let (world, root) = (World::new(), tempfile::tempdir().unwrap());
    let (worker, person) = (world.open(), world.open());
    let create = |name: String| {
        let effect = FileEffect::create_file(&name, "x");
        worker.run_files(Operation::files(&name, root.path(), effect).unwrap()).unwrap()
    };
    let files = || std::fs::read_dir(root.path()).unwrap().count();
    for round in 0..10 {
        let first = std::thread::scope(|scope| {
            let call = scope.spawn(|| create(round.to_string()));
            // Its temporary file shows that it has passed the first look for a pause.
            while files() == round && !call.is_finished() {
                std::thread::yield_now();
            }
            person.pause(Pause::all()).unwrap();
            call.join().unwrap()
        });
        assert!(matches!(first.name(), "done" | "paused"), "{}", first.message());
        assert_eq!(files(), round + usize::from(is_fresh(&first)));
        person.unpause(Pause::all()).unwrap();
        assert_eq!(is_fresh(&create(round.to_string())), first.name() == "paused");
    }
    assert!(worker.recover().unwrap().is_empty());
}

/// Pauses the journal at the last moment before its attempt would be recorded.
struct PausedMeanwhile<'a>(&'a Journal);

impl Effect for PausedMeanwhile<'_> {
    type Output = String;

    fn prepare(&mut self, _: &mut Preparation) -> Result<(), PrepareError> {
        Ok(self.0.pause(Pause::all()).map(drop)?)
    }

    fn apply(&mut self, _: &mut Running) -> Ending<String> {
        unreachable!("it is paused")
    }
}

#[cfg(feature = "policy")]
#[test]
fn paused_call_keeps_its_approval_and_its_use_of_a_grant() {
    use action_journal::{Answer, Grant, Policy};

    let world = World::new();
    let (journal, policy) = (world.open(), Policy::new());
    let (approved, granted) = (op("a").policy(&policy), op("b").policy(&policy).session("s"));
    assert_eq!(world.run(&journal, approved.clone()).name(), "awaiting_approval");
    journal.answer("a", Answer::approve()).unwrap();
    journal.add_grant(Grant::new("s").tool("tool").max_uses(1)).unwrap();

    for call in [approved, granted] {
        let late = journal.run_effect(call.clone(), &mut PausedMeanwhile(&journal)).unwrap();
        assert_eq!([late.name(), world.run(&journal, call.clone()).name()], ["paused"; 2]);
        journal.unpause(Pause::all()).unwrap();
        assert!(is_fresh(&world.run(&journal, call)));
    }
    let another = op("c").policy(&policy).session("s");
    assert_eq!(world.run(&journal, another).name(), "awaiting_approval");
}

#[test]
fn pause_survives_a_prune_and_an_export() {
    let (world, elsewhere) = (World::new(), World::new());
    let journal = world.open();
    assert!(is_fresh(&world.run(&journal, op("a"))));
    let pause =
        journal.pause(Pause::tool("tool").user("ops").reason("password=hunter2hunter2")).unwrap();
    assert!(!pause.to_string().contains("hunter2"));
    journal.prune(Duration::ZERO).unwrap();
    assert_eq!(world.run(&world.open(), op("b")).name(), "paused");

    let (mut export, moved) = (Vec::new(), elsewhere.open());
    world.inspector().export_unmasked(&mut export).unwrap();
    moved.import(std::io::Cursor::new(&export)).unwrap();
    assert_eq!(moved.pauses().unwrap(), [pause]);
    assert_eq!(elsewhere.run(&moved, op("b")).name(), "paused");
    moved.unpause(Pause::all()).unwrap();
    moved.import(std::io::Cursor::new(&export)).unwrap();
    assert!(is_fresh(&elsewhere.run(&moved, op("b"))));
}

/// An export whose second reading fails halfway.
struct Faltering(std::io::Cursor<Vec<u8>>, usize);

impl std::io::Read for Faltering {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1 += read;
        let is_too_much = self.1 > self.0.get_ref().len() * 3 / 2;
        if is_too_much { Err(std::io::Error::other("unplugged")) } else { Ok(read) }
    }
}

impl std::io::Seek for Faltering {
    fn seek(&mut self, to: std::io::SeekFrom) -> std::io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn interrupted_import_lets_nothing_run_until_it_is_finished() {
    let (world, elsewhere, unrelated) = (World::new(), World::new(), World::new());
    let (journal, moved) = (world.open(), elsewhere.open());
    let export_of = |world: &World| {
        let mut export = Vec::new();
        world.inspector().export_unmasked(&mut export).unwrap();
        std::io::Cursor::new(export)
    };
    assert!(is_fresh(&world.run(&journal, op("op-0"))));
    let (earlier, mut masked_later) = (export_of(&world), Vec::new());
    (1..60).for_each(|n| assert!(is_fresh(&world.run(&journal, op(&format!("op-{n}"))))));
    let export = export_of(&world);
    world.inspector().export(&mut masked_later).unwrap();
    assert!(is_fresh(&unrelated.run(&unrelated.open(), op("unrelated"))));

    assert!(moved.import(Faltering(export, 0)).is_err());
    moved.import(earlier).unwrap();
    moved.import(export_of(&unrelated)).unwrap();
    assert!(is_replay(&elsewhere.run(&moved, op("op-0"))));
    let refused = elsewhere.run(&elsewhere.open(), op("op-59"));
    assert_eq!((refused.name(), elsewhere.effects().len()), ("paused", 0));
    assert!(refused.message().contains("has not finished"), "{}", refused.message());

    let persons = moved.pause(Pause::all()).unwrap();
    assert_eq!(moved.pauses().unwrap().len(), 2);
    assert!(moved.import(std::io::Cursor::new(masked_later)).unwrap().conflicts().is_empty());
    assert_eq!(moved.unpause(Pause::all()).unwrap(), [persons]);
    assert!(is_replay(&elsewhere.run(&moved, op("op-59"))));
    assert!(is_fresh(&elsewhere.run(&moved, op("new"))));
    assert_eq!(elsewhere.effects().len(), 1);
}

#[test]
fn pause_survives_a_backup() {
    if std::env::var_os("TEST_POSTGRES").is_some() {
        return; // The server's own tools back it up.
    }
    let (world, copy) = (World::new(), World::new());
    world.open().pause(Pause::all()).unwrap();
    world.inspector().backup(copy.path()).unwrap();
    OpenOptions::new().repair(copy.path(), Loss::Accept).unwrap();
    assert_eq!(copy.run(&copy.open(), op("a")).name(), "paused");
}
