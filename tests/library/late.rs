//! An attempt that was taken for failed, and then reports that it succeeded.

use std::sync::mpsc;
use std::time::Duration;

use action_journal::{
    Answer, EffectError, Journal, Operation, Outcome, Policy, Reconciler, Resolution, Verdict,
};

use crate::support::{World, is_replay};

fn pay(cents: u32) -> Operation {
    Operation::new("a", "pay", &cents).unwrap()
}

/// Runs `meanwhile` after the attempt at `pay(1)` is taken for failed, and before it succeeds.
fn succeeds_late(world: &World, meanwhile: impl FnOnce(&Journal)) -> action_journal::Result<()> {
    let ((began, has_begun), first) = (mpsc::channel(), world.open());
    std::thread::scope(|scope| {
        let (release, released) = mpsc::channel();
        let attempt = scope.spawn(move || {
            first.run(pay(1), |_| {
                began.send(())?;
                world.act(released.recv()?)
            })
        });
        has_begun.recv().unwrap();
        std::fs::remove_dir_all(world.path().join("locks")).unwrap();
        let journal = world.open();
        journal.resolve("a", Resolution::failed("not there").force()).unwrap();
        meanwhile(&journal);
        release.send("late").unwrap();
        attempt.join().unwrap().map(|outcome| assert_eq!(outcome.name(), "done"))
    })
}

#[test]
fn late_success_is_done_whatever_became_of_the_retry_in_a_folder() {
    let answers = [None, Some(Answer::approve()), Some(Answer::deny()), Some(Answer::cancel())];
    for (answer, cents) in answers.iter().flat_map(|answer| [(answer, 1), (answer, 2)]) {
        let world = World::new();
        let retry = || pay(cents).policy(&Policy::new());
        let meanwhile = |journal: &Journal| {
            assert_eq!(world.run(journal, retry()).name(), "awaiting_approval");
            answer.iter().for_each(|answer| journal.answer("a", answer.clone()).unwrap());
        };
        succeeds_late(&world, meanwhile).unwrap();

        let journal = world.open();
        assert!(journal.pending_questions().unwrap().is_empty());
        assert!(journal.answer("a", Answer::approve()).is_err());
        let replay = world.run(&journal, pay(1));
        assert!(matches!(replay, Outcome::Done(done) if done.value().unwrap() == "late"));
        assert_eq!(world.run(&journal, pay(2)).name(), "conflict");
        assert_eq!(world.effects(), ["late"]);
    }
}

#[test]
fn late_success_is_done_after_an_invalid_or_a_failed_revision_in_a_folder() {
    let meanwhiles: [fn(&World, &Journal); 2] = [
        |world, journal| {
            let call = Operation::tool_call("a", &world.dir, "no_such_tool", "{}").unwrap();
            assert_eq!(journal.run_tool(call).unwrap().name(), "invalid");
        },
        |_, journal| {
            let refused = journal.run::<()>(pay(2), |_| Err(EffectError::not_applied("refused")));
            assert_eq!(refused.unwrap().name(), "failed");
        },
    ];
    for meanwhile in meanwhiles {
        let world = World::new();
        succeeds_late(&world, |journal| meanwhile(&world, journal)).unwrap();
        assert!(is_replay(&world.run(&world.open(), pay(1))));
        assert_eq!(world.effects(), ["late"]);
    }
}

#[test]
fn late_success_is_not_forgotten_when_a_revision_in_doubt_is_cleared_in_a_folder() {
    let world = World::new();
    let lost = |journal: &Journal| drop(journal.run::<()>(pay(2), |_| Err("lost".into())));
    assert!(succeeds_late(&world, lost).unwrap_err().hint().contains("more than once"));

    let journal = world.open();
    let finds_nothing = Reconciler::new(Duration::ZERO, |_| Ok(Verdict::<()>::NotApplied));
    journal.register_reconciler("pay", finds_nothing);
    assert!(journal.recover().unwrap()[0].reason().contains("other arguments"));
    assert_eq!([1, 2].map(|cents| world.run(&journal, pay(cents)).name()), ["conflict", "unknown"]);
    assert_eq!(world.effects(), ["late"]);
}

#[test]
fn person_can_correct_a_wrong_failed_while_its_retry_awaits_approval() {
    let world = World::new();
    let journal = world.open();
    world.run_into_doubt(&journal, pay(1));
    journal.resolve("a", Resolution::failed("not there")).unwrap();
    assert_eq!(world.run(&journal, pay(1).policy(&Policy::new())).name(), "awaiting_approval");

    assert!(journal.resolve("a", Resolution::done("it is there")).is_err());
    journal.resolve("a", Resolution::done("it is there").force()).unwrap();
    assert!(journal.pending_questions().unwrap().is_empty());
    assert!(is_replay(&world.run(&journal, pay(1))));
}
