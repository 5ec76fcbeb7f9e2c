//! Seven calls at the edge of what a model may do, with one tool that saves a review plan. The model
//! and the approver are scripted, and each scenario counts the files on disk.
//!
//!     cargo run --example boundary_scenarios

use std::error::Error;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use action_journal::{
    Answer, Approver, FileEffect, Inspector, Journal, ModelCall, Policy, Tool, Toolbox,
};
use serde_json::{Value, json};

fn save_review_plan() -> Tool {
    let schema = json!({
        "type": "object",
        "properties": {
            "title": { "type": "string" },
            "note_ids": { "type": "array", "items": { "type": "string" } },
            "date": { "type": "string", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}$" },
            "minutes": { "type": "integer", "minimum": 1, "maximum": 120 },
        },
        "required": ["title", "note_ids", "date", "minutes"],
    });
    // The title is text in the file, and never part of its path.
    let save = |plan: Value| {
        let name = blake3::hash(plan.to_string().as_bytes()).to_hex();
        Ok(FileEffect::create_file(format!("plans/{name:.12}.json"), plan.to_string()))
    };
    Tool::files("save_review_plan", "Saves a plan for reviewing notes.", schema, save)
        .once_per_turn()
}

fn plan(changes: Value) -> String {
    let mut plan = json!({ "title": "../Week 3", "note_ids": ["n4", "n7"], "date": "2027-01-18", "minutes": 30 });
    for (name, value) in changes.as_object().into_iter().flatten() {
        plan[name] = value.clone();
    }
    plan.to_string()
}

fn call(tool: &str, args: String) -> ModelCall {
    ModelCall::new(tool, args).session("study").message_id("m1")
}

/// Returns how often the approver was asked, how many plans there are, and the last call's state.
fn play(
    answer: fn() -> Answer,
    calls: Vec<ModelCall>,
) -> Result<(usize, usize, String), Box<dyn Error>> {
    let (state, root, asked) =
        (tempfile::tempdir()?, tempfile::tempdir()?, Arc::new(AtomicUsize::new(0)));
    let count = asked.clone();
    let approver = Approver::new(move |_question| {
        count.fetch_add(1, Ordering::SeqCst);
        Some(answer().user("student"))
    });
    let toolbox = Toolbox::new(Journal::open(state.path())?, Policy::new(), root.path());
    let toolbox = toolbox.register(save_review_plan())?.approver(approver);

    let mut on_record = String::new();
    for (call, number) in calls.into_iter().zip(1..) {
        let reply = toolbox.call(call.call_id(format!("call_{number}")))?;
        println!("   the model reads: {}", reply.text().replace('\n', " "));
        let history = Inspector::open(state.path())?.history(reply.outcome().report().id())?;
        let summary = history.summary();
        on_record =
            format!("{}{}", summary.state(), if summary.replays() > 0 { ", replayed" } else { "" });
    }
    let plans = fs::read_dir(root.path().join("plans")).map_or(0, Iterator::count);
    Ok((asked.load(Ordering::SeqCst), plans, on_record))
}

fn main() -> Result<(), Box<dyn Error>> {
    let save = |changes| call("save_review_plan", plan(changes));
    let valid = || save(json!({}));
    let [approve, cancel] = [Answer::approve, Answer::cancel];
    let scenarios = [
        (
            "A tool that is not offered",
            approve,
            vec![call("send_message", "{}".into())],
            (0, 0, "invalid"),
        ),
        ("An extra field", approve, vec![save(json!({ "path": "/etc/x" }))], (0, 0, "invalid")),
        (
            "A value of the wrong type",
            approve,
            vec![save(json!({ "minutes": true }))],
            (0, 0, "invalid"),
        ),
        ("The approver cancels", cancel, vec![valid()], (1, 0, "cancelled")),
        ("The approver approves", approve, vec![valid()], (1, 1, "done")),
        (
            "The summary times out, and the turn is retried",
            approve,
            vec![valid(), valid()],
            (1, 1, "done, replayed"),
        ),
        (
            "The closing reply calls it again",
            approve,
            vec![valid(), valid().id("closing").only(&[])],
            (1, 1, "denied"),
        ),
    ];
    for ((title, answer, calls, expected), number) in scenarios.into_iter().zip(1..) {
        println!("{number}. {title}");
        let (asked, plans, state) = play(answer, calls)?;
        println!("   asked: {asked}, plans: {plans}, state: {state}\n");
        assert_eq!((asked, plans, state.as_str()), expected);
    }
    Ok(())
}
