//! A question is durable, bound to what was shown, used once, and expires.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use action_journal::{
    AbortSignal, Answer, Approver, EffectError, ErrorKind, Operation, Policy, State,
};
use action_journal::{FileEffect, Prepared, Tool};
use serde_json::{Value, json};

use crate::support::{PATIENT, World, call, outcome, transfer};

const ID: &str = "transfer:a";
const DENY: &str = "[[rule]]\nid = 'frozen'\ndecision = 'deny'\ntool = 'transfer'";

fn pending(world: &World) -> &World {
    assert_eq!(outcome(&world.toolbox(""), transfer(100)), "awaiting_approval");
    world
}

#[test]
fn changed_after_approval_is_a_conflict_and_nothing_runs() {
    let world = World::new();
    pending(&world).journal().answer(ID, Answer::approve()).unwrap();
    assert_eq!(outcome(&world.toolbox("mode = 'bypass'"), transfer(50)), "conflict");
    assert_eq!(world.read("transfers"), "");
    assert_eq!(outcome(&world.toolbox(""), transfer(100)), "done");
    assert_eq!(world.read("transfers"), "100\n");
}

#[test]
fn question_survives_a_restart_is_decided_once_and_runs_once() {
    let world = World::new();
    assert_eq!(pending(pending(&world)).journal().recover().unwrap()[0].state(), State::Intent);
    let questions = world.journal().pending_questions().unwrap();
    assert_eq!((questions.len(), questions[0].id(), questions[0].preview()), (1, ID, "a transfer"));
    assert_eq!(world.toolbox("").resume(ID).unwrap().outcome().name(), "awaiting_approval");

    world
        .journal()
        .answer(ID, Answer::approve().user("ops").how("chat").reason("expected"))
        .unwrap();
    assert!(
        world
            .journal()
            .answer(ID, Answer::approve())
            .unwrap_err()
            .to_string()
            .contains("already decided")
    );
    assert_eq!(world.journal().recover().unwrap()[0].state(), State::Authorized);
    std::thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(|| world.toolbox("").resume(ID).unwrap())))
    });
    assert_eq!(world.read("transfers"), "100\n");
    let approval = &world.events(ID)[2];
    assert_eq!([&approval["by"], &approval["user"], &approval["how"]], ["person", "ops", "chat"]);
    assert!(approval["reason"].as_str().unwrap().contains("expected"));
}

#[test]
fn stale_approval_yields_to_a_new_deny_and_both_are_on_record() {
    let world = World::new();
    pending(&world).journal().answer(ID, Answer::approve()).unwrap();
    let reply = world.toolbox(DENY).resume(ID).unwrap();
    assert!(reply.outcome().name() == "denied" && reply.text().contains("frozen"));
    assert_eq!(world.story(ID), "intent asked authorized denied");
    assert_eq!(
        world.journal().answer(ID, Answer::approve()).unwrap_err().kind(),
        ErrorKind::WrongState
    );
    assert_eq!(world.toolbox("mode = 'bypass'").resume(ID).unwrap().outcome().name(), "denied");
    assert_eq!(world.read("transfers"), "");
}

#[test]
fn looser_mode_or_no_policy_does_not_get_round_an_open_question() {
    let world = World::new();
    assert_eq!(
        outcome(&pending(&world).toolbox("mode = 'bypass'"), transfer(100)),
        "awaiting_approval"
    );
    let bare = Operation::new(ID, "transfer", &json!({"ref": "a", "cents": 100})).unwrap();
    assert_eq!(
        world.journal().run::<()>(bare, |_| unreachable!()).unwrap().name(),
        "awaiting_approval"
    );
    // The bare call has no preview, so it is a question of its own.
    assert_eq!(world.story(ID), "intent asked cancelled intent asked");
}

#[test]
fn persons_denial_stands_until_a_person_approves_that_very_question() {
    let world = World::new();
    let (journal, bypass) = (pending(&world).journal(), world.toolbox("mode = 'bypass'"));
    let first = journal.question(ID).unwrap();
    journal.answer(ID, Answer::deny().reason("too much")).unwrap();
    assert!(bypass.call(transfer(100)).unwrap().text().contains("too much"));
    assert_eq!(outcome(&world.toolbox("mode = 'dont_ask'"), transfer(98)), "denied");
    assert_eq!(outcome(&bypass, transfer(99)), "awaiting_approval");

    for stale in [Answer::approve(), Answer::approve().token(first.token())] {
        assert_eq!(journal.answer(ID, stale).unwrap_err().kind(), ErrorKind::WrongState);
    }
    journal.answer(ID, Answer::deny()).unwrap();
    journal.answer(ID, Answer::approve().token(journal.question(ID).unwrap().token())).unwrap();
    assert_eq!((outcome(&bypass, transfer(99)), world.read("transfers")), ("done", "99\n".into()));
}

#[test]
fn approval_is_used_once() {
    let world = World::new();
    let journal = world.journal();
    let run = |operation: Operation, error: EffectError| {
        let operation = operation.policy(&Policy::new()).approver(world.approver(Answer::approve));
        journal.run::<()>(operation, |_| Err(error)).unwrap().report().attempts()
    };
    let op = |id| Operation::new(id, "t", &()).unwrap();
    assert_eq!([1, 2].map(|_| run(op("a"), EffectError::not_applied("refused"))), [1, 2]);
    assert_eq!(world.asked(), 2);
    // A repeat needs no new answer only if the person was told that there might be one.
    assert_eq!([op("b"), op("b").idempotent()].map(|op| run(op, "lost".into())), [1, 1]);
    assert_eq!([1, 2].map(|_| run(op("c").idempotent(), "lost".into())), [1, 2]);
    assert_eq!(world.asked(), 4);
}

#[test]
fn denied_repeat_stays_unknown() {
    let world = World::new();
    let run = |policy| {
        let operation = Operation::new("a", "transfer", &())
            .unwrap()
            .idempotent()
            .policy(&Policy::parse(policy).unwrap());
        world.journal().run::<()>(operation, |_| Err("lost".into())).unwrap().name()
    };
    assert_eq!(["mode = 'bypass'", DENY].map(run), ["unknown", "unknown"]);
    assert_eq!(world.story("a"), "intent authorized executing unknown denied");
}

#[test]
fn question_and_approval_expire() {
    let world = World::new();
    let brief = world.toolbox("approval_expires = '2s'");
    let other = || call("transfer", json!({"ref": "b", "cents": 1}));
    assert_eq!(
        [transfer(100), other()].map(|call| outcome(&brief, call)),
        ["awaiting_approval"; 2]
    );
    let journal = world.journal();
    journal.answer(ID, Answer::approve()).unwrap();
    let end = journal.question(ID).unwrap().expires_at();
    std::thread::sleep(end.duration_since(std::time::SystemTime::now()).unwrap_or_default());

    assert!(journal.pending_questions().unwrap().is_empty());
    assert!(
        journal
            .answer("transfer:b", Answer::approve())
            .unwrap_err()
            .to_string()
            .contains("expired")
    );
    assert!(brief.resume(ID).unwrap().text().contains("approval expired"));
    assert_eq!(
        [transfer(100), other()].map(|call| outcome(&brief, call)),
        ["awaiting_approval"; 2]
    );
    assert_eq!(world.read("transfers"), "");
}

#[test]
fn waiting_call_goes_by_the_answer_and_does_not_ask_again() {
    for (answer, end) in
        [(Answer::approve(), "done"), (Answer::deny(), "denied"), (Answer::cancel(), "cancelled")]
    {
        let world = World::new();
        let (asked, was_asked) = std::sync::mpsc::channel();
        let elsewhere = Approver::new(move |_| asked.send(()).ok().and(None));
        let toolbox = world.toolbox("").approver(elsewhere);
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| outcome(&toolbox, transfer(100).wait(PATIENT)));
            was_asked.recv().unwrap();
            let watcher = scope.spawn(|| world.journal().wait_for_answer(ID, PATIENT).unwrap());
            assert_eq!(
                world.journal().wait_for_answer(ID, Duration::from_millis(5)).unwrap(),
                State::Intent
            );
            world.journal().answer(ID, answer).unwrap();
            assert_eq!(caller.join().unwrap(), end);
            assert_ne!(watcher.join().unwrap(), State::Intent);
        });
        assert_eq!(
            (was_asked.try_iter().count(), world.read("transfers").is_empty()),
            (0, end != "done")
        );
    }
}

#[test]
fn abort_withdraws_the_question() {
    let (world, abort) = (World::new(), AbortSignal::new());
    let signal = abort.clone();
    let toolbox = world.toolbox("").approver(Approver::new(move |_| {
        signal.abort();
        None
    }));
    assert_eq!(outcome(&toolbox, transfer(100).wait(PATIENT).abort_on(&abort)), "cancelled");
    assert!(world.journal().pending_questions().unwrap().is_empty());
}

#[test]
fn lost_update_while_awaiting_approval_keeps_the_persons_version() {
    let world = World::new();
    fs::write(world.root.join("a"), "old\n").unwrap();
    let reply = world
        .toolbox("")
        .call(call("write_file", json!({"path": "a", "content": "agent\n"})).id("w"))
        .unwrap();
    let question = reply.outcome().report().question().unwrap();
    assert!(question.paths() == ["a"] && question.preview().ends_with("-old\n+agent\n"));

    fs::write(world.root.join("a"), "person\n").unwrap();
    world.journal().answer("w", Answer::approve()).unwrap();
    let reply = world.toolbox("").resume("w").unwrap();
    assert!(
        reply.outcome().name() == "failed" && reply.text().contains("changed since the preview")
    );
    assert_eq!(world.read("a"), "person\n");
}

#[test]
fn link_repointed_after_approval_is_asked_about_again() {
    let world = World::new();
    symlink("harmless", world.root.join("link")).unwrap();
    let write = || call("write_file", json!({"path": "link", "content": "x"})).id("w");
    assert_eq!(outcome(&world.toolbox(""), write()), "awaiting_approval");
    world.journal().answer("w", Answer::approve()).unwrap();

    fs::remove_file(world.root.join("link")).unwrap();
    symlink("precious", world.root.join("link")).unwrap();
    assert_eq!(outcome(&world.toolbox("mode = 'bypass'"), write()), "awaiting_approval");
    assert_eq!(world.journal().question("w").unwrap().paths(), ["precious"]);
    assert!(!world.root.join("precious").exists());
}

#[test]
fn batch_cannot_reach_a_denied_path_through_a_link_that_it_moves() {
    let world = World::new();
    symlink("precious", world.root.join("link")).unwrap();
    let policy = "mode = 'bypass'\n[[rule]]\nid = 'keep'\ndecision = 'deny'\npath = 'precious'";
    let steps = json!([
        {"tool": "move_file", "args": {"from": "link", "to": "plain"}},
        {"tool": "write_file", "args": {"path": "plain", "content": "x"}},
    ]);
    assert_eq!(
        outcome(&world.toolbox(policy), call("file_batch", json!({"steps": steps}))),
        "failed"
    );
    assert!(!world.root.join("precious").exists());
}

#[test]
fn call_with_a_secret_is_not_resumed_from_its_masked_record() {
    let world = World::new();
    let with_pin = || call("transfer", json!({"ref": "a", "cents": 1, "pin": "HUSH"}));
    assert_eq!(outcome(&world.toolbox(""), with_pin()), "awaiting_approval");
    assert_eq!(world.journal().question(ID).unwrap().args()["pin"], "[masked]");
    world.journal().answer(ID, Answer::approve()).unwrap();
    assert!(world.toolbox("").resume(ID).unwrap_err().to_string().contains("secret"));
    assert_eq!(
        (outcome(&world.toolbox(""), with_pin()), world.read("transfers")),
        ("done", "1\n".into())
    );
}

#[test]
fn authorization_refers_to_a_stored_snapshot_of_the_settings_in_a_folder() {
    let world = World::new();
    let policy = "model = 'model-7'\n[[rule]]\nid = 'small'\ndecision = 'allow'\ntool = 'transfer'";
    assert_eq!(outcome(&world.toolbox(policy), transfer(1)), "done");
    let judgement = &world.events(ID)[1]["judgement"];
    assert_eq!(judgement["decision"]["rule"], "small");
    let snapshot =
        fs::read_to_string(world.state.join("blobs").join(judgement["settings"].as_str().unwrap()))
            .unwrap();
    assert!(snapshot.contains("model-7") && snapshot.contains("small"));
}

#[test]
fn approval_covers_the_preview_the_content_and_the_user_that_were_shown() {
    let world = World::new();
    let toolbox = |preview: &'static str, content: &'static str| {
        let tool = Tool::files("t", "", json!({"type": "object"}), move |_: Value| {
            Ok(FileEffect::write_file("a", content))
        });
        world
            .toolbox("")
            .register(tool.prepare(move |_: Value| Ok(Prepared::new().preview(preview))))
            .unwrap()
    };
    for (id, preview, content, user, expected) in [
        ("preview", "9999", "10", "ann", "awaiting_approval"),
        ("content", "10", "9999", "ann", "awaiting_approval"),
        ("user", "10", "10", "bob", "awaiting_approval"),
        ("same", "10", "10", "ann", "done"),
    ] {
        let call = |user| call("t", json!({})).id(id).user(user);
        assert_eq!(outcome(&toolbox("10", "10"), call("ann")), "awaiting_approval");
        world.journal().answer(id, Answer::approve()).unwrap();
        assert_eq!(outcome(&toolbox(preview, content), call(user)), expected);
        assert_eq!(world.read("a"), if expected == "done" { "10" } else { "" });
    }
    assert_eq!(world.events("same")[3]["judgement"]["decision"]["decision"], "ask");
}

#[test]
fn unused_approval_can_be_turned_into_a_denial() {
    let world = World::new();
    let journal = pending(&world).journal();
    for answer in [Answer::approve(), Answer::deny()] {
        journal.answer(ID, answer).unwrap();
    }
    assert_eq!(outcome(&world.toolbox("mode = 'bypass'"), transfer(100)), "denied");
    assert_eq!(world.read("transfers"), "");
}

#[test]
fn caller_whose_question_is_replaced_stops_waiting_and_does_not_ask_again() {
    let world = World::new();
    let (asked, was_asked) = std::sync::mpsc::channel();
    let toolbox = world.toolbox("").approver(Approver::new(move |_| asked.send(()).ok().and(None)));
    std::thread::scope(|scope| {
        let first =
            scope.spawn(|| outcome(&toolbox, transfer(1).user("ann").wait(Duration::from_secs(5))));
        was_asked.recv().unwrap();
        assert_eq!(outcome(&toolbox, transfer(1).user("bob")), "awaiting_approval");
        assert_eq!(first.join().unwrap(), "awaiting_approval");
    });
    assert_eq!(world.journal().question(ID).unwrap().user(), Some("bob"));
}

#[test]
fn amounts_that_differ_beyond_a_floats_digits_are_invalid_and_nobody_is_asked() {
    let world = World::new();
    let schema = json!({"type": "object", "properties": {"amount": {"type": "number"}}});
    let pay = Tool::new("pay", "", schema, |args: Value, _| Ok(args));
    let toolbox = world.toolbox("").register(pay).unwrap();
    let toolbox = toolbox.approver(world.approver(Answer::approve));
    for amount in ["0.10000000000000000001", "0.10000000000000000002"] {
        let call = action_journal::ModelCall::new("pay", format!(r#"{{"amount": {amount}}}"#));
        assert_eq!(outcome(&toolbox, call.id("pay:1")), "invalid");
    }
    assert_eq!(world.asked(), 0);
}
