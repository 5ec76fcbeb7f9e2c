//! The edge of what a model may do, counted in files on disk.

use std::fs;

use action_journal::{Answer, FileEffect, Inspector, ModelCall, Policy, Tool, Toolbox};
use serde_json::{Value, json};

use crate::support::{World, call, outcome};

const ID: &str = "save_review_plan:study:m1";

fn study(world: &World, answer: fn() -> Answer) -> Toolbox {
    let schema = json!({
        "type": "object",
        "properties": {"title": {}, "note_ids": {}, "date": {}, "minutes": {"type": "integer", "minimum": 1, "maximum": 120}},
        "required": ["title", "note_ids", "date", "minutes"],
    });
    let saved = std::sync::atomic::AtomicU32::new(0);
    // Each run would make another file, so a second one cannot go unseen.
    let save = move |plan: Value| {
        let number = saved.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        Ok(FileEffect::create_file(format!("plan-{number}.json"), plan.to_string()))
    };
    let toolbox =
        Toolbox::new(world.journal(), Policy::new(), &world.root).approver(world.approver(answer));
    toolbox.register(Tool::files("save_review_plan", "", schema, save).once_per_turn()).unwrap()
}

fn save(name: &str, value: Value) -> ModelCall {
    let mut plan =
        json!({"title": "../../Week 3", "note_ids": ["n4"], "date": "2027-01-18", "minutes": 30});
    plan[name] = value;
    call("save_review_plan", plan).session("study").message_id("m1")
}

fn valid() -> ModelCall {
    save("minutes", json!(30))
}

fn plans(world: &World) -> usize {
    fs::read_dir(&world.root).unwrap().count()
}

#[test]
fn unknown_tool_extra_field_and_wrong_type_are_invalid_before_anyone_is_asked() {
    let world = World::new();
    let toolbox = study(&world, Answer::approve);
    for (bad, cause) in [
        (
            call("send_message", json!({})),
            "there is no tool \"send_message\"; the tools are: save_review_plan",
        ),
        (save("path", json!("x")), "'path' was unexpected"),
        (save("minutes", json!(true)), "/minutes: the value is not of type \"integer\""),
        (save("minutes", json!(121)), "maximum of 120"),
        (ModelCall::new("save_review_plan", r#"{"minutes": 1, "minutes": 999}"#), "twice"),
        (ModelCall::new("bad\nname", "{"), "there is no tool"),
    ] {
        let reply = toolbox.call(bad).unwrap();
        assert!(reply.is_error() && reply.text().contains(cause), "{}", reply.text());
        assert_eq!(world.story(reply.outcome().report().id()), "intent invalid");
    }
    assert_eq!((world.asked(), plans(&world)), (0, 0));
    assert_eq!(outcome(&toolbox, valid()), "done");
}

#[test]
fn cancelled_by_the_approver_is_on_record_and_saves_nothing_in_a_folder() {
    let world = World::new();
    assert_eq!(outcome(&study(&world, Answer::cancel), valid()), "cancelled");
    assert_eq!(
        (world.asked(), plans(&world), world.story(ID)),
        (1, 0, "intent asked cancelled".into())
    );

    fs::write(world.root.join("plan-0.json"), "made some other way").unwrap();
    let verification = Inspector::open(&world.state).unwrap().verify().unwrap();
    assert_eq!(verification.mismatches()[0].kind(), action_journal::MismatchKind::Unexpected);
}

#[test]
fn approved_plan_is_saved_once_through_a_retried_turn_and_a_deleted_file() {
    let world = World::new();
    let toolbox = study(&world, Answer::approve);
    assert_eq!(outcome(&toolbox, valid()), "done");
    assert_eq!((world.asked(), plans(&world)), (1, 1));
    assert!(world.read("plan-0.json").contains("../../Week 3"));

    assert!(toolbox.call(save("minutes", json!(30.0))).unwrap().text().contains("already done"));
    assert_eq!((world.asked(), plans(&world)), (1, 1));

    fs::remove_file(world.root.join("plan-0.json")).unwrap();
    let verification = Inspector::open(&world.state).unwrap().verify().unwrap();
    assert!(verification.mismatches()[0].path().ends_with("plan-0.json"));
    assert_eq!((outcome(&toolbox, valid()), plans(&world)), ("done", 0));
}

#[test]
fn call_under_a_new_id_where_no_tool_is_allowed_is_denied() {
    let world = World::new();
    let toolbox = study(&world, Answer::approve);
    assert_eq!(outcome(&toolbox, valid().only(&["save_review_plan"])), "done");
    assert_eq!(outcome(&toolbox, valid().id("closing").only(&[])), "denied");
    assert_eq!(
        (world.asked(), plans(&world), world.story("closing")),
        (1, 1, "intent denied".into())
    );
}
