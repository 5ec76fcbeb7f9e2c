//! Naming, hooks, the context, and what the model is told.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use action_journal::{
    Answer, EffectError, FileEffect, Inspector, ModelCall, Outcome, Policy, Prepared, Tool,
    ToolContext, Toolbox,
};
use serde_json::{Value, json};

use crate::support::{World, call, outcome, transfer};

const BYPASS: &str = "mode = 'bypass'";

fn tool<T: serde::Serialize>(
    execute: impl Fn(&ToolContext) -> Result<T, EffectError> + Send + Sync + 'static,
) -> Tool {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    Tool::new("t", "A tool.", schema, move |_: Value, context| execute(context))
}

fn counter() -> Tool {
    let runs = AtomicU32::new(0);
    tool(move |_| Ok(runs.fetch_add(1, SeqCst) + 1))
}

fn t() -> ModelCall {
    ModelCall::new("t", "")
}

fn value(toolbox: &Toolbox, call: ModelCall) -> Value {
    match toolbox.call(call).unwrap().outcome() {
        Outcome::Done(done) => done.value().unwrap().clone(),
        other => other.name().into(),
    }
}

#[test]
fn each_way_of_naming_says_which_calls_are_the_same() {
    let turn = |message, n: u32| call("t", json!({"n": n})).session("s").message_id(message);
    for (tool, expected) in [
        (counter().once_per_turn(), json!([1, 1, "conflict", 2])),
        (counter().always_new(), json!([1, 2, 3, 4])),
        (counter().id("t:{$session}:{$args}"), json!([1, 1, 2, 1])),
        (counter().id("t").read_only(), json!([1, 2, 3, 4])),
    ] {
        let world = World::new();
        let toolbox = world.toolbox(BYPASS).register(tool).unwrap();
        let results = [turn("m1", 1), turn("m1", 1), turn("m1", 2), turn("m2", 1)]
            .map(|call| value(&toolbox, call));
        assert_eq!(json!(results), expected);
    }
}

#[test]
fn call_that_cannot_be_named_does_not_run() {
    let world = World::new();
    for tool in [counter(), counter().once_per_turn()] {
        assert!(world.toolbox(BYPASS).register(tool).unwrap().call(t()).is_err());
    }
    for reference in ["", "a ", "a\nb", &"x".repeat(600)] {
        assert_eq!(
            outcome(
                &world.toolbox(BYPASS),
                call("transfer", json!({"ref": reference, "cents": 1}))
            ),
            "invalid"
        );
    }
    assert_eq!(world.read("transfers"), "");
}

#[test]
fn faulty_definition_is_refused_when_it_is_registered() {
    let world = World::new();
    let with = |name, schema| Tool::new(name, "", schema, |_: Value, _| Ok(()));
    let keyed = json!({"type": "object", "required": ["api_key"]});
    for (tool, cause) in [
        (world.transfer(), "twice"),
        (counter().id("t:{n}"), "not a required argument"),
        (counter().id("t:{n"), "unclosed"),
        (with("t", keyed).id("t:{api_key}"), "secret"),
        (with("t", json!({"type": "object", "properties": {"a": {"type": "text"}}})), "not valid"),
        (with("t", json!({"type": "array"})), "\"object\""),
        (with("two words", json!({"type": "object"})), "needs a name"),
        (with("edit_file", json!({"type": "object"})), "built-in"),
        (Tool::built_in("list_files"), "not built in"),
        (Tool::built_in("edit_file").read_only(), "read-only"),
    ] {
        let error = world.toolbox("").register(tool).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn read_file_needs_no_id_is_never_replayed_and_leaves_its_name_to_a_hosts_own_tool() {
    let world = World::new();
    let toolbox = world.toolbox("").register(Tool::built_in("read_file")).unwrap();
    let read = || ModelCall::new("read_file", r#"{"path": "a", "limit": null}"#);
    for text in ["one", "two"] {
        std::fs::write(world.root.join("a"), text).unwrap();
        let reply: Value = serde_json::from_str(toolbox.call(read()).unwrap().text()).unwrap();
        assert_eq!(reply["content"], text);
    }
    let own = Tool::new("read_file", "", json!({"type": "object"}), |_: Value, _| Ok("own"));
    let toolbox = world.toolbox("").register(own.read_only()).unwrap();
    assert_eq!(toolbox.call(ModelCall::new("read_file", "{}")).unwrap().text(), "own");
}

#[test]
fn definitions_are_those_that_the_policy_offers_with_closed_schemas() {
    let world = World::new();
    let definitions = world.toolbox("tools = ['transfer', 'command', 'other']").definitions();
    assert_eq!(
        definitions.iter().map(|tool| tool.name()).collect::<Vec<_>>(),
        ["command", "transfer"]
    );
    assert_eq!(json!(definitions[1])["input_schema"]["additionalProperties"], false);
    assert_eq!(definitions[1].to_function()["function"]["description"], "Sends money.");
    assert_eq!(outcome(&world.toolbox("mode = 'bypass'\ntools = []"), transfer(1)), "denied");
}

#[test]
fn read_only_tool_runs_in_plan_mode_and_its_error_is_failed() {
    let world = World::new();
    let toolbox = world
        .toolbox("mode = 'plan'")
        .register(tool::<()>(|_| Err("not found".into())).read_only())
        .unwrap();
    assert_eq!([t(), transfer(1)].map(|call| outcome(&toolbox, call)), ["failed", "denied"]);
}

#[test]
fn prepare_can_refuse_and_its_paths_are_judged() {
    let world = World::new();
    let prepare = |args: Value| match args["n"].as_u64() {
        Some(1) => Err("no such note".to_owned()),
        Some(2) => panic!("boom"),
        n => Ok(Prepared::new().path(["../outside", "keys/a", "a"][n.unwrap() as usize - 3])),
    };
    let toolbox =
        world.toolbox("mode = 'bypass'\n[[rule]]\nid = 'k'\ndecision = 'deny'\npath = 'keys/*'");
    let toolbox = toolbox.register(counter().always_new().prepare(prepare)).unwrap();
    let results = [1, 2, 3, 4, 5].map(|n| value(&toolbox, call("t", json!({"n": n}))));
    assert_eq!(json!(results), json!(["invalid", "invalid", "denied", "denied", 1]));
}

#[test]
fn effect_that_does_not_read_back_is_unknown() {
    let world = World::new();
    let tool = counter().id("t").read_back(|_, _| Err(EffectError::not_applied("it is not there")));
    let toolbox = world.toolbox(BYPASS).register(tool).unwrap();
    assert_eq!([t(), t()].map(|call| outcome(&toolbox, call)), ["unknown"; 2]);
    assert_eq!(world.story("t"), "intent authorized executing unknown");
}

#[test]
fn accept_edits_allows_a_file_tool_of_the_hosts_own_but_not_its_deleting() {
    let world = World::new();
    let plan = |args: Value| {
        Ok(if args["n"] == 1 {
            FileEffect::create_file("a", "x")
        } else {
            FileEffect::delete_file("a")
        })
    };
    let tool =
        Tool::files("t", "", json!({"type": "object", "properties": {"n": {}}}), plan).always_new();
    let toolbox = world.toolbox("mode = 'accept_edits'").register(tool).unwrap();
    assert_eq!(
        [1, 2].map(|n| outcome(&toolbox, call("t", json!({"n": n})))),
        ["done", "awaiting_approval"]
    );
    assert_eq!(world.read("a"), "x");
}

#[test]
fn context_is_lent_and_only_its_ids_are_stored() {
    let world = World::new();
    let look = tool(|c| {
        Ok(json!([
            c.session(),
            c.message_id(),
            c.call_id(),
            c.agent(),
            c.user(),
            c.metadata() == "LENT",
            c.history().len()
        ]))
    });
    let toolbox = Toolbox::new(world.journal(), Policy::new(), &world.root)
        .approver(world.approver(Answer::approve));
    let call = t()
        .session("s")
        .message_id("m")
        .call_id("c")
        .agent("a")
        .user("u")
        .metadata("LENT".into())
        .history([json!("LENT")]);
    assert_eq!(
        value(&toolbox.register(look.id("t")).unwrap(), call),
        json!(["s", "m", "c", "a", "u", true, 1])
    );
    assert_eq!(world.events("t")[0]["message_id"], "m");
    assert!(!crate::store::stored(&world.state).contains("LENT"));
}

#[test]
fn tools_own_question_is_durable_needs_a_person_and_each_yes_is_used_once() {
    let world = World::new();
    let twice = tool(|context| {
        ["first?", "first?"]
            .map(|text| context.ask(text))
            .into_iter()
            .try_for_each(|r| r)
            .map_err(EffectError::not_applied)
    });
    let toolbox = world.toolbox(BYPASS).register(twice.id("t")).unwrap();
    assert!(toolbox.call(t()).unwrap().text().contains("waiting for a person's approval"));
    let questions = world.journal().pending_questions().unwrap();
    assert_eq!((questions.len(), questions[0].preview()), (1, "first?"));

    world.journal().answer(questions[0].id(), Answer::approve()).unwrap();
    assert_eq!(outcome(&toolbox.approver(world.approver(Answer::approve)), t()), "done");
    assert_eq!(world.asked(), 1);
}

#[test]
fn output_is_bounded_for_the_model_and_kept_whole() {
    let world = World::new();
    let long = format!("start {} end", "é".repeat(50_000));
    let result = long.clone();
    let toolbox = world
        .toolbox(BYPASS)
        .output_limit(2000)
        .register(tool(move |_| Ok(result.clone())).id("t"))
        .unwrap();
    for _ in 0..2 {
        let reply = toolbox.call(t()).unwrap();
        assert!(reply.is_truncated() && reply.text().len() <= 2000);
        assert!(
            reply.text().contains("start é")
                && reply.text().contains("left out")
                && reply.text().ends_with("é end")
        );
    }
    assert_eq!(Inspector::open(&world.state).unwrap().history("t").unwrap().result(), &json!(long));
}

#[test]
fn model_sees_the_output_of_a_command_that_failed() {
    let world = World::new();
    let toolbox = world.toolbox("").approver(world.approver(Answer::approve));
    let reply = toolbox
        .call(call("command", json!({"argv": ["sh", "-c", "echo no such target >&2; exit 2"]})))
        .unwrap();
    assert!(reply.is_error() && reply.text().contains("no such target"));
}

#[test]
fn number_in_a_result_keeps_every_digit() {
    let (world, digits) = (World::new(), "0.10000000000000000001");
    let rate = Tool::new("rate", "Gives a rate.", json!({"type": "object"}), move |_: Value, _| {
        Ok(serde_json::value::RawValue::from_string(digits.to_owned())?)
    });
    let policy = Policy::new().with_mode(action_journal::Mode::Bypass);
    let journal = action_journal::Journal::open(&world.state).unwrap();
    let toolbox = action_journal::Toolbox::new(journal, policy, &world.root)
        .register(rate.id("rate"))
        .unwrap();
    for _ in 0..2 {
        assert!(toolbox.call(ModelCall::new("rate", "{}")).unwrap().text().ends_with(digits));
    }
}

#[test]
fn error_under_an_id_that_nothing_will_retry_needs_nobody_unless_a_reply_was_lost() {
    for (template, error, listed) in [
        ("t:{$new}", "no such order", 0),
        ("t:{$new}", "timed out", 1),
        ("t:17", "no such order", 1),
    ] {
        let world = World::new();
        let failing = tool(move |_| Err::<(), _>(error.into())).id(template);
        let toolbox = world.toolbox(BYPASS).register(failing).unwrap();
        assert_eq!(outcome(&toolbox, t()), "unknown");
        assert_eq!(world.journal().recover().unwrap().len(), listed, "{template} {error}");
    }
    let world = World::new();
    let toolbox = world.toolbox("[[rule]]\ndecision = 'allow'\ntool = 'command'");
    let failing = json!({"argv": ["mkdir", "."], "cwd": null, "env": null, "timeout": 60});
    assert_eq!(outcome(&toolbox, call("command", failing)), "unknown");
    assert!(world.journal().recover().unwrap().is_empty());
}
