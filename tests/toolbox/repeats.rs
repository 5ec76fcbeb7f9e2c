//! Tools that have no business ID.

use std::sync::{Mutex, mpsc};

use action_journal::{AbortSignal, Inspector, ModelCall, Outcome, Policy, Reply, Tool, Toolbox};
use serde_json::{Value, json};

use crate::support::{PATIENT, World, call, outcome};

const BYPASS: &str = "mode = 'bypass'\n[[rule]]\ndecision = 'allow'\ncommand = 'cat *'";

/// Has `edit_file`, `command`, and `check`, which fails unless the file `flag` says "on".
fn toolbox(world: &World, policy: &str, check: fn(Tool) -> Tool) -> Toolbox {
    let root = world.root.clone();
    let run = move |_: Value, _: &_| {
        let runs = std::fs::read_to_string(root.join("runs")).unwrap_or_default();
        std::fs::write(root.join("runs"), runs + "x")?;
        match std::fs::read_to_string(root.join("flag"))?.as_str() {
            "on" => Ok("it passes"),
            other => Err(format!("the flag is {other}").into()),
        }
    };
    let tools = [
        check(Tool::new("check", "Runs the tests.", json!({"type": "object"}), run)),
        Tool::built_in("edit_file").guard_retries(),
        Tool::built_in("command").guard_retries(),
    ];
    let toolbox = Toolbox::new(world.journal(), Policy::parse(policy).unwrap(), &world.root);
    tools.into_iter().try_fold(toolbox, Toolbox::register).unwrap()
}

fn in_turn(tool: &str, args: Value) -> ModelCall {
    call(tool, args).session("chat").message_id("m1")
}

fn check() -> ModelCall {
    in_turn("check", json!({}))
}

fn edit(old: &str, new: &str) -> ModelCall {
    in_turn("edit_file", json!({"path": "flag", "old": old, "new": new}))
}

fn release(held: &Reply) -> ModelCall {
    let args = json!({"id": held.outcome().report().id(), "reason": "I have looked"});
    in_turn("action_journal_release", args)
}

fn with_flag(flag: &str) -> World {
    let world = World::new();
    std::fs::write(world.root.join("flag"), flag).unwrap();
    world
}

#[test]
fn edit_and_test_loop_runs_every_step_and_leaves_nothing_for_a_person() {
    let world = with_flag("off");
    let toolbox = toolbox(&world, BYPASS, |tool| tool.guard_retries().closed_world());
    let cat = || in_turn("command", json!({"argv": ["cat", "flag"]}));
    for _ in 0..2 {
        assert!(toolbox.call(check()).unwrap().text().contains("the flag is off"));
        assert_eq!(outcome(&toolbox, edit("off", "on")), "done");
        assert_eq!(toolbox.call(check()).unwrap().text(), "it passes");
        assert!(toolbox.call(cat()).unwrap().text().contains(r#""stdout":"on""#));
        assert_eq!(outcome(&toolbox, edit("on", "off")), "done");
        assert!(toolbox.call(cat()).unwrap().text().contains(r#""stdout":"off""#));
    }
    assert_eq!(world.read("runs"), "xxxx");
    assert!(Inspector::open(&world.state).unwrap().overview().unwrap().unsettled().is_empty());
}

#[test]
fn retry_after_an_error_is_held_until_the_model_releases_it() {
    let world = with_flag("off");
    let toolbox =
        toolbox(&world, "[[rule]]\ndecision = 'allow'\ntool = 'check'", Tool::guard_retries);
    assert!(toolbox.definitions().iter().any(|tool| tool.name() == "action_journal_release"));
    assert_eq!(outcome(&toolbox, check()), "unknown");
    assert_eq!(outcome(&toolbox, check()), "held");
    let held = toolbox.call(check()).unwrap();
    assert!(held.is_error() && held.text().contains("the flag is off"), "{}", held.text());
    assert_eq!(world.read("runs"), "x");

    assert_eq!(outcome(&toolbox, release(&held).user("other")), "failed");
    assert_eq!(outcome(&toolbox, release(&held)), "done");
    assert_eq!([(); 2].map(|()| outcome(&toolbox, check())), ["unknown", "held"]);
    assert_eq!(world.read("runs"), "xx");
}

#[test]
fn result_is_shown_to_its_own_user_and_session_alone() {
    let world = with_flag("on");
    let toolbox = toolbox(&world, BYPASS, Tool::hold_repeats);
    for call in [check(), check().user("bob"), check().session("other")] {
        assert_eq!(outcome(&toolbox, call), "done");
    }
    let reply = toolbox.call(check()).unwrap();
    assert!(matches!(reply.outcome(), Outcome::Held(held) if held.earlier_result().is_some()));
    assert!(reply.text().ends_with("it passes"));
    assert_eq!(world.read("runs"), "xxx");
}

#[test]
fn explicit_id_and_template_keep_their_meaning() {
    let world = with_flag("on");
    let guarded = toolbox(&world, BYPASS, Tool::guard_retries);
    let templated = toolbox(&world, BYPASS, |tool| tool.id("check:{$session}:{$message}:{$args}"));
    for _ in 0..2 {
        assert_eq!(outcome(&guarded, check().id("check:1")), "done");
        assert_eq!(outcome(&templated, check()), "done");
    }
    assert_eq!(world.read("runs"), "xx");
}

#[test]
fn call_that_the_host_stopped_waiting_for_is_not_run_again() {
    let world = World::new();
    let ((started, has_started), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
    let (path, may_finish) = (world.root.join("sent"), Mutex::new(may_finish));
    let send = Tool::new("send", "Sends.", json!({"type": "object"}), move |_: Value, _| {
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap_or_default() + "x")?;
        started.send(())?;
        Ok(may_finish.lock().unwrap().recv_timeout(PATIENT)?)
    });
    let toolbox = world.toolbox(BYPASS).register(send.guard_retries()).unwrap();
    let (abort, send) = (AbortSignal::new(), || in_turn("send", json!({})));
    std::thread::scope(|scope| {
        scope.spawn(|| outcome(&toolbox, send().abort_on(&abort)));
        has_started.recv().unwrap();
        abort.abort();
        finish.send(()).unwrap();
    });
    assert_eq!(outcome(&toolbox, send()), "held");
    assert_eq!(world.read("sent"), "x");
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn async_repeat_runs_unless_the_first_future_was_dropped() {
    let (world, (started, mut has_started)) =
        (World::new(), tokio::sync::mpsc::unbounded_channel());
    let gate = std::sync::Arc::new(tokio::sync::Semaphore::new(2));
    let permits = gate.clone();
    let send = Tool::new_async("send", "Sends.", json!({"type": "object"}), move |_: Value, _| {
        let (started, gate) = (started.clone(), gate.clone());
        async move {
            started.send(())?;
            gate.acquire().await?.forget();
            Ok(())
        }
    });
    let toolbox = tokio::task::spawn_blocking(move || (world.toolbox(BYPASS), world));
    let (toolbox, _world) = toolbox.await.unwrap();
    let toolbox = toolbox.register(send.guard_retries()).unwrap();
    let send = || toolbox.call_async(in_turn("send", json!({})).wait(PATIENT));
    for _ in 0..2 {
        assert_eq!(send().await.unwrap().outcome().name(), "done");
        has_started.recv().await;
    }
    tokio::select! { _ = send() => panic!("it cannot finish"), _ = has_started.recv() => {} }
    permits.add_permits(2);
    assert_eq!(send().await.unwrap().outcome().name(), "held");
    assert!(has_started.is_empty());
}

#[test]
fn tenants_share_neither_an_id_nor_a_held_call() {
    let world = with_flag("off");
    let toolbox = toolbox(&world, BYPASS, Tool::guard_retries).register(world.transfer()).unwrap();
    for tenant in ["north", "south"] {
        for expected in ["unknown", "held"] {
            assert_eq!(outcome(&toolbox, check().tenant(tenant)), expected);
        }
        let transfer = || call("transfer", json!({"ref": "a", "cents": 5})).tenant(tenant);
        assert_eq!(toolbox.call(transfer()).unwrap().text(), "sent");
        assert!(toolbox.call(transfer().id("transfer:a")).unwrap().text().contains("already done"));
    }
    assert_eq!((world.read("runs"), world.read("transfers")), ("xx".into(), "5\n5\n".into()));
}
