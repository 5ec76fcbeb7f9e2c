//! Executors that are paused, killed and forked, and many at once.

use std::time::Duration;

use action_journal::{ErrorKind, Operation, Reconciler, Resolution, State, Verdict};
use rustix::process::Signal;

use crate::store::await_release;
use crate::support::{PATIENT, World, is_fresh, is_replay, op, pause};

fn finds_nothing() -> Reconciler {
    Reconciler::new(Duration::ZERO, |_| Ok(Verdict::<String>::NotApplied))
}

/// In a worker, pauses between `executing` and the effect.
fn pause_before_the_effect(world: &World) {
    let outcome = world.open().run(op("a"), |_| {
        pause();
        world.act("by the worker")
    });
    assert!(is_fresh(&outcome.unwrap()));
}

#[test]
fn paused_worker_stays_in_progress_and_its_late_result_is_kept() {
    if let Some(world) = World::as_worker() {
        return pause_before_the_effect(&world);
    }
    let world = World::new();
    let mut worker = world.spawn_worker();
    worker.await_pause();
    worker.signal(Signal::STOP);

    let journal = world.open();
    journal.register_reconciler("tool", finds_nothing());
    assert!(journal.recover().unwrap()[0].is_in_progress());
    assert_eq!(world.run(&journal, op("a").idempotent()).name(), "in_progress");
    let forced = journal.resolve("a", Resolution::failed("impatience").force());
    assert_eq!(forced.unwrap_err().kind(), ErrorKind::InProgress);
    assert!(world.inspector().history("a").unwrap().summary().is_running());

    worker.signal(Signal::CONT);
    worker.finish();
    assert!(world.run(&journal, op("a")).message().contains("by the worker"));
    assert_eq!(world.effects(), ["by the worker"]);
}

#[test]
fn killed_worker_is_known_dead_at_once_but_runs_again_only_on_evidence() {
    if let Some(world) = World::as_worker() {
        return pause_before_the_effect(&world);
    }
    let world = World::new();
    let mut worker = world.spawn_worker();
    worker.await_pause();
    drop(worker);
    await_release(&world.inspector(), "a");

    let summary = world.inspector().history("a").unwrap().summary().clone();
    assert_eq!((summary.state(), summary.is_running()), (State::Executing, false));
    let journal = world.open();
    assert_eq!(world.run(&journal, op("a")).name(), "unknown");
    assert!(is_fresh(&world.run(&journal, op("a").reconciler(finds_nothing()))));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn deleting_the_locks_does_not_make_a_live_executor_look_dead_in_a_folder() {
    if let Some(world) = World::as_worker() {
        return pause_before_the_effect(&world);
    }
    let world = World::new();
    let mut worker = world.spawn_worker();
    worker.await_pause();
    std::fs::remove_dir_all(world.path().join("locks")).unwrap();

    let journal = world.open();
    assert_eq!(world.run(&journal, op("a").reconciler(finds_nothing())).name(), "unknown");
    assert_eq!(
        journal.resolve("a", Resolution::failed("a guess")).unwrap_err().kind(),
        ErrorKind::InProgress
    );
    worker.finish();
    assert!(is_replay(&world.run(&journal, op("a"))));
    assert_eq!(world.effects(), ["by the worker"]);
}

#[test]
fn busy_journal_opened_by_16_new_processes_runs_each_operation_once() {
    let ids = || (0..300).map(|n| format!("op-{n:03}"));
    if let Some(world) = World::as_worker() {
        pause();
        let journal = world.open();
        for id in ids().cycle().skip(std::process::id() as usize % 7 * 40).take(300) {
            assert_eq!(world.run(&journal, op(&id).wait(PATIENT)).name(), "done");
        }
        return;
    }
    let world = World::new();
    let mut workers: Vec<_> = (0..16).map(|_| world.spawn_worker()).collect();
    workers.iter_mut().for_each(|worker| worker.await_pause());
    workers.iter_mut().for_each(|worker| worker.release());
    workers.into_iter().for_each(|worker| worker.finish());

    let mut effects = world.effects();
    effects.sort();
    assert_eq!(effects, ids().collect::<Vec<_>>());
    let inspector = world.inspector();
    assert!(ids().all(|id| inspector.history(id).unwrap().summary().replays() == 15));
}

#[test]
#[allow(unsafe_code)]
fn forked_child_neither_keeps_the_locks_of_its_dead_parent_nor_uses_its_handle() {
    if let Some(world) = World::as_worker() {
        let journal = world.open();
        let never_ends = journal.run(op("a"), |_| {
            // SAFETY: this worker runs one test, and its other thread holds no lock.
            if unsafe { libc::fork() } == 0 {
                let refused = journal
                    .run(op("b"), |_| world.act("b"))
                    .is_err_and(|e| e.kind() == ErrorKind::StaleHandle);
                world.act(if refused { "refused" } else { "not refused" })?;
                pause();
                // SAFETY: it only ends the process.
                unsafe { libc::_exit(0) }
            }
            std::thread::sleep(PATIENT);
            Ok(())
        });
        panic!("{never_ends:?}");
    }
    let world = World::new();
    let mut worker = world.spawn_worker();
    worker.await_pause();
    let keeps_the_child_alive = worker.child.stdin.take();
    drop(worker);
    await_release(&world.inspector(), "a");

    assert_eq!(world.run(&world.open(), op("a")).name(), "unknown");
    assert_eq!(world.effects(), ["refused"]);
    drop(keeps_the_child_alive);
}

#[test]
fn replay_is_answered_while_a_stopped_process_holds_the_append_lock_in_a_folder() {
    if let Some(world) = World::as_worker() {
        let log = std::fs::File::open(world.path().join("log")).unwrap();
        log.lock().unwrap();
        return pause();
    }
    let world = World::new();
    assert!(is_fresh(&world.run(&world.open(), op("a"))));
    let mut worker = world.spawn_worker();
    worker.await_pause();
    worker.signal(Signal::STOP);

    let journal = world.open();
    std::thread::scope(|scope| {
        let new_call = scope.spawn(|| world.run(&journal, op("b")));
        for _ in 0..20 {
            assert!(is_replay(&world.run(&journal, op("a"))));
            let other = Operation::new("a", "tool", "other arguments").unwrap();
            assert_eq!(world.run(&journal, other).name(), "conflict");
        }
        assert!(!new_call.is_finished());
        worker.signal(Signal::CONT);
        worker.finish();
        assert!(is_fresh(&new_call.join().unwrap()));
    });
    assert!(is_replay(&world.run(&journal, op("a"))));
    assert!(world.story("a").ends_with("replayed"));
    assert_eq!(world.effects(), ["a", "b"]);
}
