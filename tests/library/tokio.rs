//! The async twins.

use std::sync::Arc;
use std::time::Duration;

use action_journal::{Journal, Reconciler, State, Verdict};
use tokio::sync::{Notify, oneshot};

use crate::support::{PATIENT, World, is_replay, op};

async fn run(
    world: &World,
    journal: &Journal,
    operation: action_journal::Operation,
) -> action_journal::Outcome<String> {
    let world = world.clone();
    journal
        .run_async(operation, |attempt| async move { world.act(attempt.operation_id()) })
        .await
        .unwrap()
}

#[tokio::test]
async fn dropped_call_runs_on_and_its_late_result_is_recorded() {
    let world = World::new();
    let journal = Journal::open_async(world.path()).await.unwrap();
    let ((started, has_started), release) = (oneshot::channel(), Arc::new(Notify::new()));
    let (inside, released) = (world.clone(), release.clone());
    let call = journal.run_async(op("a"), |_| async move {
        started.send(()).unwrap();
        released.notified().await;
        inside.act("late")
    });
    tokio::select! {
        _ = call => panic!("the effect was not released"),
        _ = has_started => {}
    }
    assert_eq!(run(&world, &journal, op("a")).await.name(), "in_progress");
    release.notify_one();
    assert!(is_replay(&run(&world, &journal, op("a").wait(PATIENT)).await));
    assert_eq!(world.effects(), ["late"]);
}

/// If waiting held a thread of the blocking pool, the executor could never record its outcome.
#[test]
fn many_waiters_do_not_starve_the_executor() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .max_blocking_threads(1)
        .build()
        .unwrap();
    let world = World::new();
    let journal = world.open();
    let calls = (0..100).map(|_| {
        let (world, journal) = (world.clone(), journal.clone());
        runtime.spawn(async move { run(&world, &journal, op("a").wait(PATIENT)).await.name() })
    });
    for call in calls.collect::<Vec<_>>() {
        assert_eq!(runtime.block_on(call).unwrap(), "done");
    }
    assert_eq!(world.effects(), ["a"]);
}

/// The append lock is released by the runtime's only thread, so a call that blocked it would fail.
#[tokio::test]
async fn runtime_thread_is_free_while_the_journal_is_held_up_in_a_folder() {
    let world = World::new();
    let journal = world.open();
    let append_lock = std::fs::File::open(world.path().join("log")).unwrap();
    append_lock.lock().unwrap();
    let (outcome, ()) = tokio::join!(run(&world, &journal, op("a")), async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(world.effects().is_empty());
        append_lock.unlock().unwrap();
    });
    assert_eq!(outcome.name(), "done");
}

#[tokio::test]
async fn panic_is_unknown_and_an_async_reconciler_settles_it() {
    let world = World::new();
    let journal = world.open();
    let outcome = journal.run_async::<(), _>(op("a"), |_| async { panic!("boom") }).await.unwrap();
    assert!(outcome.name() == "unknown" && outcome.message().contains("boom"));

    let reconciler = Reconciler::new_async(Duration::ZERO, |_| async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok(Verdict::Applied("found"))
    });
    journal.register_reconciler("tool", reconciler);
    assert_eq!(journal.recover_async().await.unwrap()[0].state(), State::Done);
}

#[test]
fn runtime_that_shuts_down_in_mid_effect_leaves_it_unknown() {
    let world = World::new();
    let journal = world.open();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ((started, has_started), handle) = (oneshot::channel(), journal.clone());
    let effect = |_| async move {
        started.send(()).unwrap();
        std::future::pending().await
    };
    runtime.spawn(async move { handle.run_async::<(), _>(op("a"), effect).await });
    has_started.blocking_recv().unwrap();
    drop(runtime);
    assert_eq!(world.run(&journal, op("a")).name(), "unknown");
}

#[tokio::test]
async fn yes_that_comes_after_the_caller_has_left_starts_nothing() {
    let world = World::new();
    let (journal, (asked, gate)) =
        (world.open(), (Arc::new(Notify::new()), Arc::new(Notify::new())));
    let (tell, wait) = (asked.clone(), gate.clone());
    let approver = action_journal::Approver::new_async(move |_| {
        let (tell, wait) = (tell.clone(), wait.clone());
        async move {
            tell.notify_one();
            wait.notified().await;
            Some(action_journal::Answer::approve())
        }
    });
    let operation = op("a").policy(&action_journal::Policy::new());
    tokio::select! {
        _ = run(&world, &journal, operation.clone().approver(approver)) => panic!("nobody has answered"),
        () = asked.notified() => gate.notify_one(),
    }
    while tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
        tokio::task::yield_now().await;
    }
    assert!(world.effects().is_empty());
    assert_eq!(run(&world, &journal, operation).await.name(), "done");
}

#[tokio::test(start_paused = true)]
async fn paused_clock_does_not_run_ahead_during_a_commit() {
    let world = World::new();
    let journal = Journal::open_async(world.path()).await.unwrap();
    for n in 0..20 {
        let call = run(&world, &journal, op(&format!("op-{n}")));
        let outcome = tokio::time::timeout(Duration::from_secs(1), call).await;
        assert_eq!(outcome.expect("no time has passed").name(), "done");
    }
    assert_eq!(world.effects().len(), 20);
}
