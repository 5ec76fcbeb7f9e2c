//! What settles an `unknown` operation, and what does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use action_journal::{EffectError, ErrorKind, Outcome, Reconciler, Resolution, State, Verdict};

use crate::support::{PATIENT, World, is_fresh, is_replay, op};

fn answering(settle: Duration, verdict: Verdict<&'static str>) -> Reconciler {
    Reconciler::new(settle, move |_| Ok(verdict.clone()))
}

#[test]
fn panic_is_unknown() {
    let world = World::new();
    let journal = world.open();
    let outcome = journal.run::<()>(op("a"), |_| panic!("boom")).unwrap();
    assert!(matches!(&outcome, Outcome::Unknown(report) if report.reason().contains("boom")));
    assert_eq!(world.run(&journal, op("a")).name(), "unknown");
    assert!(world.effects().is_empty());
}

#[test]
fn not_applied_is_not_believed_within_the_settle_time() {
    let world = World::new();
    let journal = world.open();
    world.run_into_doubt(&journal, op("a"));
    let early = world.run(&journal, op("a").reconciler(answering(PATIENT, Verdict::NotApplied)));
    assert!(matches!(&early, Outcome::Unknown(report) if report.reason().contains("settle time")));

    let arrived =
        world.run(&journal, op("a").reconciler(answering(PATIENT, Verdict::Applied("late"))));
    assert!(matches!(arrived, Outcome::Done(done) if done.value().unwrap() == "late"));
    assert_eq!(world.effects().len(), 1);
}

#[test]
fn caller_who_waits_out_the_settle_time_runs_again() {
    let world = World::new();
    let journal = world.open();
    assert_eq!(journal.run::<()>(op("a"), |_| Err("lost".into())).unwrap().name(), "unknown");
    let reconciler = answering(Duration::from_millis(200), Verdict::NotApplied);
    assert!(is_fresh(&world.run(&journal, op("a").reconciler(reconciler).wait(PATIENT))));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn reconciler_that_fails_proves_nothing() {
    let world = World::new();
    let journal = world.open();
    world.run_into_doubt(&journal, op("a"));
    for reconciler in [
        Reconciler::new::<()>(Duration::ZERO, |_| {
            Err(EffectError::not_applied("connection refused"))
        }),
        Reconciler::new::<()>(Duration::ZERO, |_| panic!("boom")),
        answering(Duration::ZERO, Verdict::Unknown("the search lags".into())),
    ] {
        assert_eq!(world.run(&journal, op("a").reconciler(reconciler)).name(), "unknown");
    }
    assert_eq!(world.effects().len(), 1);
}

#[test]
fn declared_safe_repeat_runs_with_the_same_key_and_only_within_its_window() {
    let world = World::new();
    let journal = world.open();
    let call = |operation| {
        let outcome = journal.run::<()>(operation, |attempt| {
            world.act(attempt.idempotency_key())?;
            Err("timed out".into())
        });
        outcome.unwrap().report().attempts()
    };
    let closed = op("a").idempotent_for(Duration::from_nanos(1));
    let attempts =
        [op("a"), op("a").idempotent_for(PATIENT), closed, op("a").idempotent()].map(call);
    assert_eq!(attempts, [1, 2, 2, 3]);
    let key = world.inspector().history("a").unwrap().idempotency_key().unwrap().to_owned();
    assert_eq!(world.effects(), [&*key; 3]);
}

#[test]
fn failed_repeat_does_not_erase_the_doubt() {
    let world = World::new();
    let journal = world.open();
    world.run_into_doubt(&journal, op("a"));
    let repeat =
        journal.run::<()>(op("a").idempotent(), |_| Err(EffectError::not_applied("refused")));
    assert_eq!(repeat.unwrap().name(), "unknown");
    assert_eq!(world.run(&world.open(), op("a")).name(), "unknown");
    assert_eq!(world.effects().len(), 1);
}

#[test]
fn recovery_twice_and_twice_at_once_equals_once_and_starts_nothing() {
    let world = World::new();
    let journal = world.open();
    for id in ["applied", "absent", "obscure"] {
        world.run_into_doubt(&journal, op(id));
    }
    let settled = Arc::new(AtomicU32::new(0));
    let count = settled.clone();
    let reconciler = Reconciler::new(Duration::ZERO, move |inquiry| {
        count.fetch_add((inquiry.operation_id() != "obscure").into(), SeqCst);
        Ok(match inquiry.operation_id() {
            "applied" => Verdict::Applied("found"),
            "absent" => Verdict::NotApplied,
            _ => Verdict::Unknown("no trace".into()),
        })
    });
    journal.register_reconciler("tool", reconciler);
    let dry: Vec<_> = journal.recover_dry_run().unwrap().iter().map(|one| one.state()).collect();
    assert_eq!(dry, [State::Failed, State::Done, State::Unknown]);
    assert_eq!(world.story("applied"), "intent authorized executing unknown");

    settled.store(0, SeqCst);
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| journal.recover().unwrap())))
    });
    let left: Vec<_> = journal.recover().unwrap().iter().map(|one| one.id().to_owned()).collect();
    assert_eq!(
        (left, settled.load(SeqCst), world.effects().len()),
        (vec!["obscure".to_owned()], 2, 3)
    );
    for (id, end) in [("applied", "done"), ("absent", "failed"), ("obscure", "unknown")] {
        assert_eq!(world.story(id), format!("intent authorized executing unknown {end}"));
    }
}

#[test]
fn person_settles_either_way_but_cannot_overturn_an_outcome() {
    let world = World::new();
    let journal = world.open();
    world.run_into_doubt(&journal, op("yes"));
    world.run_into_doubt(&journal, op("no"));
    let refusal = |id, resolution| journal.resolve(id, resolution).unwrap_err().kind();
    assert_eq!(refusal("yes", Resolution::done(" ")), ErrorKind::InvalidInput);
    assert_eq!(refusal("other", Resolution::done("seen")), ErrorKind::NoSuchOperation);
    for _ in 0..2 {
        journal.resolve("yes", Resolution::done("seen").user("ops")).unwrap();
    }
    assert_eq!(refusal("yes", Resolution::failed("not seen").force()), ErrorKind::WrongState);
    journal.resolve("no", Resolution::failed("reversed by hand")).unwrap();

    let replay = world.run(&journal, op("yes"));
    assert!(is_replay(&replay) && matches!(replay, Outcome::Done(done) if done.value().is_none()));
    assert!(is_fresh(&world.run(&journal, op("no"))));
    assert_eq!(world.effects(), ["yes", "no", "no"]);
    assert_eq!(world.inspector().history("yes").unwrap().events()[4].user(), Some("ops"));
}

#[test]
fn reconciler_never_looks_anything_up_by_masked_text() {
    let world = World::new();
    let journal = world.open();
    let args = serde_json::json!({"invoice": "INV-USDC-17", "token": "USDC", "cents": 5});
    let pay = |id| action_journal::Operation::new(id, "pay", &args).unwrap();
    let look_up = Reconciler::new(Duration::ZERO, |inquiry| {
        assert_eq!(inquiry.arg("/cents")?, 5);
        assert_eq!(inquiry.args().is_ok(), inquiry.arg("/invoice").is_ok());
        Ok(if inquiry.arg("/invoice")? == "INV-USDC-17" {
            Verdict::Applied("paid")
        } else {
            Verdict::NotApplied
        })
    });
    journal.register_reconciler("pay", look_up);
    world.run_into_doubt(&journal, pay("a"));
    assert!(journal.recover().unwrap()[0].reason().contains("masked"));
    assert!(is_replay(&world.run(&journal, pay("a"))));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn wrong_failed_can_be_corrected_and_a_retried_resolve_spares_a_later_attempt() {
    let world = World::new();
    let journal = world.open();
    let not_there = || Resolution::failed("not there").attempt(1);
    world.run_into_doubt(&journal, op("a"));
    journal.resolve("a", not_there()).unwrap();
    world.run_into_doubt(&journal, op("a"));
    assert_eq!(journal.resolve("a", not_there()).unwrap_err().kind(), ErrorKind::WrongState);

    journal.resolve("a", not_there().attempt(2)).unwrap();
    assert!(journal.resolve("a", Resolution::done("it is there after all")).is_err());
    journal.resolve("a", Resolution::done("it is there after all").force()).unwrap();
    assert!(is_replay(&world.run(&journal, op("a"))));
}

#[test]
fn lost_blob_costs_its_own_content_and_nothing_else_in_a_folder() {
    let world = World::new();
    let journal = world.open();
    let large = "x".repeat(100_000);
    world.run_into_doubt(&journal, action_journal::Operation::new("a", "tool", &large).unwrap());
    world.run_into_doubt(&journal, op("b"));
    assert!(is_fresh(&journal.run(op("c"), |_| Ok([large.clone()])).unwrap()));
    crate::support::files_under(&world.path().join("blobs"))
        .iter()
        .for_each(|blob| std::fs::remove_file(blob).unwrap());

    journal.register_reconciler("tool", answering(Duration::ZERO, Verdict::Applied("found")));
    assert_eq!(journal.recover().unwrap_err().kind(), ErrorKind::Damaged);
    assert!(world.story("b").ends_with("done"));
    assert!(is_replay(&world.run(&journal, op("c"))));
}
