//! A grant answers an ask within its limits, and nothing more.

use std::time::Duration;

use action_journal::{Answer, Grant, Inspector, ModelCall, Query};
use serde_json::json;

use crate::support::{World, call, outcome, transfer};

const ASKS: &str = "awaiting_approval";

fn send(reference: impl ToString, to: Option<&str>) -> ModelCall {
    let mut args = json!({"ref": reference.to_string(), "cents": 1});
    to.into_iter().for_each(|to| args["to"] = to.into());
    call("transfer", args).session("s")
}

fn write(path: &str) -> ModelCall {
    call("write_file", json!({"path": path, "content": "x"})).session("s")
}

#[test]
fn uses_are_counted_exactly_under_a_race() {
    let world = World::new();
    let id = world.journal().add_grant(Grant::new("s").tool("transfer").max_uses(5)).unwrap();
    assert_eq!(world.journal().grants(None).unwrap()[0].uses_left(), Some(5));
    let start = std::sync::Barrier::new(16);
    std::thread::scope(|scope| {
        for n in 0..16 {
            let (toolbox, start) = (world.toolbox(""), &start);
            scope.spawn(move || (start.wait(), outcome(&toolbox, send(n, None))));
        }
    });
    assert_eq!(
        (
            world.read("transfers").lines().count(),
            world.journal().pending_questions().unwrap().len()
        ),
        (5, 11)
    );
    assert!(world.journal().grants(Some("s")).unwrap().is_empty());
    assert_eq!(
        (0..16).filter(|n| world.events(&format!("transfer:{n}"))[1]["grant"] == *id).count(),
        5
    );
    assert_eq!(Inspector::open(&world.state).unwrap().operations(&Query::new()).count(), 16);
}

#[test]
fn grant_is_for_one_user_session_tool_and_set_of_objects_and_destinations() {
    let world = World::new();
    let grant = Grant::new("s")
        .user("ann")
        .tool("transfer")
        .arg("/ref", "inv-*")
        .destination("*@example.test");
    world.journal().add_grant(grant).unwrap();
    let toolbox = world.toolbox("");
    for (call, expected) in [
        (send("inv-1", Some("a@example.test")).user("ann"), "done"),
        (send("inv-2", Some("a@elsewhere.test")).user("ann"), ASKS),
        (send("gift", Some("a@example.test")).user("ann"), ASKS),
        (send("inv-6", None).user("ann"), ASKS),
        (send("inv-3", Some("a@example.test")).user("bob"), ASKS),
        (send("inv-4", Some("a@example.test")), ASKS),
        (send("inv-5", Some("a@example.test")).user("ann").session("t"), ASKS),
        (write("a").user("ann"), ASKS),
    ] {
        assert_eq!(outcome(&toolbox, call), expected);
    }
    assert_eq!(world.read("transfers"), "1\n");
}

#[test]
fn grant_without_destinations_allows_none() {
    let world = World::new();
    world.journal().add_grant(Grant::new("s").tool("*")).unwrap();
    assert_eq!(
        [send(1, None), send(2, Some("x"))].map(|call| outcome(&world.toolbox(""), call)),
        ["done", ASKS]
    );
}

#[test]
fn paths_are_resolved_and_counted_once_each() {
    let world = World::new();
    let grant = Grant::new("s").tool("write_file").path(&world.root, "notes/*").max_paths(2);
    world.journal().add_grant(grant).unwrap();
    let toolbox = world.toolbox("");
    let paths = ["notes/a", "notes/../secret", "notes/./a", "notes/b", "notes/c", "notes/b"];
    assert_eq!(
        paths.map(|path| outcome(&toolbox, write(path))),
        ["done", ASKS, "done", "done", ASKS, "done"]
    );

    let batch = |tool, args| {
        call("file_batch", json!({"steps": [{"tool": tool, "args": args}]})).session("s")
    };
    assert_eq!(
        outcome(&toolbox, batch("write_file", json!({"path": "notes/a", "content": "y"}))),
        "done"
    );
    assert_eq!(outcome(&toolbox, batch("delete_file", json!({"path": "notes/a"}))), ASKS);
    assert_eq!(world.read("notes/a"), "y");
}

#[test]
fn grant_answers_an_open_question_and_dont_ask_but_lifts_no_deny() {
    let world = World::new();
    let journal = world.journal();
    assert_eq!(
        [send(1, None), transfer(1).session("s")].map(|call| outcome(&world.toolbox(""), call)),
        [ASKS; 2]
    );
    journal.answer("transfer:a", Answer::deny()).unwrap();
    journal.add_grant(Grant::new("s").tool("*")).unwrap();

    assert_eq!(outcome(&world.toolbox(""), send(1, None)), "done");
    assert_eq!(outcome(&world.toolbox("mode = 'dont_ask'"), send(2, None)), "done");
    assert_eq!(outcome(&world.toolbox("mode = 'plan'"), send(3, None)), "denied");
    assert_eq!(
        [1, 2].map(|cents| outcome(&world.toolbox(""), transfer(cents).session("s"))),
        ["denied", ASKS]
    );
    assert_eq!(world.read("transfers"), "1\n1\n");
}

#[test]
fn grant_ends_by_time_by_revoking_and_with_its_session() {
    let world = World::new();
    let (journal, toolbox) = (world.journal(), world.toolbox(""));
    let grant = |session| Grant::new(session).tool("transfer");
    journal.add_grant(grant("s").lasts(Duration::ZERO)).unwrap();
    assert_eq!(outcome(&toolbox, send(1, None)), ASKS);

    let id = journal.add_grant(grant("s").lasts(Duration::MAX)).unwrap();
    assert_eq!(outcome(&toolbox, send(2, None)), "done");
    journal.revoke_grant("s", &id).unwrap();
    assert!(journal.revoke_grant("s", &id).is_err());
    assert_eq!(outcome(&toolbox, send(3, None)), ASKS);

    for session in ["s", "s", "t"] {
        journal.add_grant(grant(session)).unwrap();
    }
    assert_eq!(journal.end_session("s").unwrap(), 2);
    assert_eq!(
        [send(4, None), send(5, None).session("t")].map(|call| outcome(&toolbox, call)),
        [ASKS, "done"]
    );
}

#[test]
fn grant_that_makes_no_sense_is_refused() {
    let world = World::new();
    let grant = || Grant::new("s").tool("*");
    for bad in [
        Grant::new("s"),
        Grant::new("").tool("*"),
        grant().tool("["),
        grant().max_uses(0),
        grant().arg("ref", "x"),
        grant().path("a", "*").path("b", "*"),
    ] {
        assert_eq!(
            world.journal().add_grant(bad).unwrap_err().kind(),
            action_journal::ErrorKind::InvalidInput
        );
    }
}

#[test]
fn grant_does_not_answer_for_a_line_that_could_hide_what_a_rule_denies() {
    let world = World::new();
    world.journal().add_grant(Grant::new("s").tool("command")).unwrap();
    let toolbox = world.toolbox("[[rule]]\ndecision = 'deny'\ncommand = 'touch *'\n[[rule]]\ndecision = 'deny'\ncommand = 'git clean *'");
    let run =
        |line| outcome(&toolbox, call("command", json!({"argv": ["sh", "-c", line]})).session("s"));
    assert_eq!(
        ["echo a", "touch a", "P=touch; $P a", "echo; git -C . clean", "V=clean; git $V"].map(run),
        ["done", "denied", ASKS, "denied", ASKS]
    );
    assert!(!world.root.join("a").exists());
}
