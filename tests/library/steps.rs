//! The engine's steps, driven from outside: detached attempts, witnesses, prompts and reason codes.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use action_journal::{
    Answer, Approver, Effect, EffectError, Ending, ErrorKind, Journal, Operation, Outcome, Policy,
    Preparation, PrepareError, ReasonCode, Reconciler, Running, Step, ToolSpec, Verdict,
};
use serde_json::json;

use crate::support::{PATIENT, World, is_fresh, is_replay, op};

fn finds_nothing() -> Reconciler {
    Reconciler::new(Duration::ZERO, |_| Ok(Verdict::<String>::NotApplied))
}

fn start(journal: &Journal, operation: Operation) -> Running {
    let Step::<String>::Run(running) = journal.call(operation).unwrap().next().unwrap() else {
        panic!("it does not run")
    };
    running
}

/// A process that lives until its input is closed.
fn owner() -> Child {
    Command::new("cat").stdin(Stdio::piped()).spawn().unwrap()
}

#[test]
fn detached_attempt_is_finished_by_another_process() {
    if let Some(world) = World::as_worker() {
        let token = std::fs::read_to_string(world.dir.join("token")).unwrap();
        let running = world.open().attach(&token).unwrap();
        return assert!(is_fresh(&running.finish(world.act("by the worker")).unwrap()));
    }
    let (world, mut owner) = (World::new(), owner());
    let token = start(&world.open(), op("a")).detach(owner.id(), PATIENT).unwrap();
    std::fs::write(world.dir.join("token"), token + "\n").unwrap();

    let journal = world.open();
    assert_eq!(world.run(&journal, op("a").reconciler(finds_nothing())).name(), "in_progress");
    assert_eq!(world.run(&journal, op("a").idempotent()).name(), "in_progress");
    assert!(journal.recover().unwrap()[0].is_in_progress());
    assert!(world.inspector().history("a").unwrap().summary().is_running());

    world.spawn_worker().finish();
    assert!(world.run(&journal, op("a")).message().contains("by the worker"));
    assert_eq!(world.effects(), ["by the worker"]);
    assert_eq!(world.story("a"), "intent authorized executing detached done replayed");
    owner.wait().unwrap();
}

#[test]
fn detached_attempt_whose_owner_has_ended_is_settled_only_by_evidence() {
    let (world, mut owner) = (World::new(), owner());
    let journal = world.open();
    start(&journal, op("a")).detach(owner.id(), PATIENT).unwrap();
    owner.wait().unwrap();

    let outcome = world.run(&journal, op("a"));
    assert_eq!((outcome.name(), outcome.report().code()), ("unknown", ReasonCode::NoEvidence));
    assert!(world.effects().is_empty());
    assert!(is_fresh(&world.run(&journal, op("a").reconciler(finds_nothing()))));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn owner_past_its_deadline_may_still_act_so_nothing_is_repeated() {
    let (world, mut owner) = (World::new(), owner());
    let journal = world.open();
    let token = start(&journal, op("a")).detach(owner.id(), Duration::ZERO).unwrap();
    let shown = || serde_json::to_string(&world.inspector().history("a").unwrap()).unwrap();
    assert!(shown().contains("may still act") && !shown().contains("died"), "{}", shown());

    let outcome = world.run(&journal, op("a").reconciler(finds_nothing()));
    assert!(!shown().contains("died"), "{}", shown());
    assert_eq!((outcome.name(), outcome.report().code()), ("unknown", ReasonCode::OutOfReach));
    assert!(is_fresh(&journal.attach(&token).unwrap().finish(world.act("late")).unwrap()));
    assert!(is_replay(&world.run(&journal, op("a"))));
    assert_eq!(world.effects(), ["late"]);
    owner.wait().unwrap();
}

#[test]
fn owner_that_reports_a_failure_frees_the_id_and_its_token_cannot_undo_a_later_success() {
    let (world, mut owner) = (World::new(), owner());
    let journal = world.open();
    let token = start(&journal, op("a")).detach(owner.id(), PATIENT).unwrap();
    let refuse = || {
        journal
            .attach(&token)
            .unwrap()
            .finish::<String>(Err(EffectError::not_applied("no")))
            .unwrap()
    };
    assert_eq!(refuse().name(), "failed");
    assert!(is_fresh(&world.run(&journal, op("a"))));
    assert_eq!(refuse().name(), "done");
    assert!(is_replay(&world.run(&journal, op("a"))));
    assert_eq!(world.effects(), ["a"]);
    owner.wait().unwrap();
}

#[test]
fn only_a_detached_attempt_can_be_attached() {
    let world = World::new();
    let journal = world.open();
    world.run_into_doubt(&journal, op("a"));
    for token in ["1@a", "2@a", "1@b", "a", ""] {
        assert_eq!(
            journal.attach(token).err().unwrap().kind(),
            ErrorKind::NoSuchOperation,
            "{token}"
        );
    }
}

#[test]
fn process_that_attaches_does_not_show_a_secret_that_was_only_expected_in_the_result() {
    let world = World::new();
    let journal = world.open();
    let token = start(&journal, op("a").secret("pin")).detach(std::process::id(), PATIENT).unwrap();
    journal.attach(&token).unwrap().succeed(&json!({"pin": "plum-4711"})).unwrap();
    let shown = serde_json::to_string(&world.inspector().history("a").unwrap()).unwrap();
    assert!(shown.contains("done") && !shown.contains("plum-4711"), "{shown}");
}

#[test]
fn process_that_attaches_does_not_show_a_secret_that_it_never_knew() {
    let world = World::new();
    let journal = world.open();
    let operation =
        Operation::new("a", "tool", &json!({"pin": "plum-4711"})).unwrap().secret("pin");
    let token = start(&journal, operation).detach(std::process::id(), PATIENT).unwrap();
    journal.attach(&token).unwrap().succeed(&"accepted plum-4711").unwrap();
    let shown = serde_json::to_string(&world.inspector().history("a").unwrap()).unwrap();
    assert!(shown.contains("done") && !shown.contains("plum-4711"), "{shown}");
}

/// Prepares with these results in turn, and panics after it has acted.
struct Crashing<'a>(&'a World, Vec<Option<PrepareError>>);

impl Effect for Crashing<'_> {
    type Output = String;

    fn prepare(&mut self, preparation: &mut Preparation) -> Result<(), PrepareError> {
        self.1.remove(0).map_or_else(|| preparation.witness(&self.0.effects().len()), Err)
    }

    fn apply(&mut self, _: &mut Running) -> Ending<String> {
        self.0.act("acted").unwrap();
        panic!("it dies here")
    }
}

#[test]
fn effect_prepares_until_it_can_start_and_its_witness_reaches_the_reconciler() {
    let world = World::new();
    let (journal, results) =
        (world.open(), [PrepareError::failed("no disk"), PrepareError::later("busy")]);
    let mut effect = Crashing(&world, results.into_iter().map(Some).chain([None]).collect());
    assert_eq!(journal.run_effect(op("a"), &mut effect).unwrap().name(), "failed");
    let crash = std::panic::AssertUnwindSafe(|| journal.run_effect(op("a"), &mut effect).is_ok());
    assert!(std::panic::catch_unwind(crash).is_err());

    let reconciler = Reconciler::new(Duration::ZERO, |it| {
        Ok(Verdict::Applied(format!("after {}", it.witness()?)))
    });
    let Outcome::Done(done) = world.run(&world.open(), op("a").reconciler(reconciler)) else {
        panic!()
    };
    assert_eq!(done.value().unwrap(), "after 0");
    assert_eq!(world.effects(), ["acted"]);
}

#[test]
fn yes_at_a_prompt_does_not_lift_a_denial_that_came_while_it_was_open() {
    let world = World::new();
    let (journal, other) = (world.open(), world.open());
    let approver = Approver::new(move |question| {
        other.answer(question.id(), Answer::deny().reason("fraud")).unwrap();
        Some(Answer::approve())
    });
    let outcome = world.run(&journal, op("a").policy(&Policy::new()).approver(approver));
    assert_eq!((outcome.name(), outcome.report().code()), ("denied", ReasonCode::DecidedByPerson));
    assert!(world.effects().is_empty());
}

#[test]
fn approval_that_comes_while_a_prompt_is_open_counts_though_the_prompt_gives_no_answer() {
    let world = World::new();
    let (journal, other) = (world.open(), world.open());
    let approver = Approver::new(move |question| {
        other.answer(question.id(), Answer::approve()).err().map(|_| Answer::cancel())
    });
    assert!(is_fresh(&world.run(&journal, op("a").policy(&Policy::new()).approver(approver))));
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn tool_spec_names_its_calls_and_every_outcome_has_one_json_form() {
    let world = World::new();
    let (journal, tool) =
        (world.open(), ToolSpec::new("refund").unwrap().id("refund:{order}").unwrap());
    let call = |args| json!(world.run(&journal, Operation::of(&tool, args).unwrap()));
    let (first, again) = (call(r#"{"order": 17}"#), call(r#"{"order": 17.0}"#));
    assert_eq!((&first["code"], &first["replayed"]), (&json!("reported_by_effect"), &json!(false)));
    assert_eq!((&again["result"], &again["replayed"]), (&json!("refund:17"), &json!(true)));
    let conflict = call(r#"{"order": 17, "cents": 1}"#);
    assert_eq!(
        (&conflict["outcome"], &conflict["code"]),
        (&json!("conflict"), &json!("other_arguments"))
    );
    assert_eq!(call("{}")["code"], "invalid_call");
    assert_eq!(world.effects(), ["refund:17"]);
}

#[test]
fn reconciler_gets_the_witness_of_the_first_attempt_in_doubt() {
    let world = World::new();
    for _ in 0..2 {
        let run = || {
            world.open().run_effect(op("a").idempotent(), &mut Crashing(&world, vec![None])).is_ok()
        };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).is_err());
    }
    let reconciler =
        Reconciler::new(Duration::ZERO, |it| Ok(Verdict::Applied(it.witness()?.to_string())));
    let Outcome::Done(done) = world.run(&world.open(), op("a").reconciler(reconciler)) else {
        panic!()
    };
    assert_eq!(done.value().unwrap(), "0");
}

#[test]
fn token_gives_no_right_to_start_the_effect() {
    let world = World::new();
    let journal = world.open();
    let token = start(&journal, op("a")).detach(std::process::id(), PATIENT).unwrap();
    let applied = journal.attach(&token).unwrap().apply(&mut Crashing(&world, vec![]));
    assert_eq!(applied.unwrap_err().kind(), ErrorKind::WrongState);
    assert!(world.effects().is_empty());
}

#[test]
fn attempt_is_not_handed_to_a_process_that_does_not_exist() {
    let (world, mut owner) = (World::new(), owner());
    owner.wait().unwrap();
    for (id, pid) in [("a", owner.id()), ("b", 0), ("c", u32::MAX)] {
        let error = start(&world.open(), op(id)).detach(pid, PATIENT).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn token_fits_only_its_own_attempt_and_a_second_report_gets_the_first_result() {
    let (ours, theirs) = (World::new(), World::new());
    let [token, _] = [&ours, &theirs]
        .map(|it| start(&it.open(), op("a")).detach(std::process::id(), PATIENT).unwrap());
    assert_eq!(theirs.open().attach(&token).err().unwrap().kind(), ErrorKind::NoSuchOperation);

    let report =
        |text: &str| ours.open().attach(&token).unwrap().finish(Ok(text.to_owned())).unwrap();
    assert!(is_fresh(&report("first")));
    let Outcome::Done(again) = report("second") else { panic!() };
    assert_eq!((again.replayed(), again.value().unwrap().as_str()), (true, "first"));
}
