//! Which calls are one operation: tenants, ID templates, and parameters that were added later.

use std::time::Duration;

use action_journal::{Operation, Reconciler, ToolSpec, Verdict};
use serde_json::{Value, json};

use crate::support::{World, is_fresh, is_replay, op};

#[test]
fn each_tenant_has_its_own_operation_however_the_call_is_named() {
    let world = World::new();
    let journal = world.open();
    let spec = ToolSpec::new("refund").unwrap().id("{order}").unwrap();
    for (tenant, id) in [("a", "b/17"), ("a/b", "17"), ("a%2Fb", "17"), ("北", "17")] {
        let args = json!({ "order": id });
        let of_tool = || Operation::of(&spec, &args.to_string()).unwrap();
        assert!(is_fresh(&world.run(&journal, of_tool().tenant(tenant).unwrap())));
        for again in [
            Operation::new(id, "refund", &args).unwrap().tenant(tenant),
            of_tool().with_id(id).unwrap().tenant(tenant),
            of_tool().tenant(tenant).unwrap().with_id(id),
        ] {
            assert!(is_replay(&world.run(&journal, again.unwrap())));
        }
    }
    assert_eq!(
        world.effects(),
        ["tenant:a/b/17", "tenant:a%2Fb/17", "tenant:a%252Fb/17", "tenant:北/17"]
    );
    for unfit in ["", " a", "a\n", &"x".repeat(510)] {
        assert!(op("17").tenant(unfit).is_err(), "{unfit:?}");
    }
    assert!(op("17").tenant("a").unwrap().tenant("b").is_err());
}

#[test]
fn conflict_names_the_template_only_where_that_is_the_cause() {
    let world = World::new();
    let journal = world.open();
    let spec = ToolSpec::new("link").unwrap().id("{a}:{b}").unwrap();
    let run = |args: Value| world.run(&journal, Operation::of(&spec, &args.to_string()).unwrap());
    assert!(is_fresh(&run(json!({"a": "x:y", "b": "z", "n": 1}))));

    let collision = run(json!({"a": "x", "b": "y:z", "n": 1}));
    assert_eq!(collision.name(), "conflict");
    assert!(collision.message().contains(r#"template "{a}:{b}" gives the same ID"#));
    let other_arguments = run(json!({"a": "x:y", "b": "z", "n": 2}));
    assert!(
        other_arguments.name() == "conflict" && !other_arguments.message().contains("template")
    );
    assert_eq!(world.effects(), ["x:y:z"]);
}

fn refund(id: &str, args: Value, at_default: &[&str]) -> Operation {
    let operation = Operation::new(id, "refund", &args).unwrap();
    at_default.iter().copied().fold(operation, Operation::at_default)
}

#[test]
fn added_parameter_at_its_default_matches_older_records_even_pruned_ones() {
    let world = World::new();
    let journal = world.open();
    assert!(is_fresh(&world.run(&journal, refund("a", json!({"cents": 5, "fee": 0}), &[]))));
    let newer = |cents, at_default| {
        let args = json!({"cents": cents, "fee": 0, "notify": true});
        world.run(&journal, refund("a", args, at_default))
    };
    assert_eq!(newer(6, &["/fee", "/notify"]).report().reason(), "cents: 5 then, 6 now");
    for pruned in [0, 1] {
        if pruned == 1 {
            assert_eq!(journal.prune(Duration::ZERO).unwrap().operations(), 1);
        }
        assert!(is_replay(&newer(5, &["/fee", "/notify"])));
        assert_eq!(newer(5, &["/fee"]).name(), "conflict");
        assert_eq!(newer(6, &["/fee", "/notify"]).name(), "conflict");
    }
    assert_eq!(world.effects(), ["a"]);
}

#[test]
fn older_attempt_in_doubt_keeps_its_key_and_its_doubt_under_an_added_parameter() {
    let world = World::new();
    let journal = world.open();
    let send = |operation| {
        journal.run::<()>(operation, |attempt| {
            world.act(attempt.idempotency_key())?;
            Err("timed out".into())
        })
    };
    let newer = || refund("a", json!({"cents": 5, "notify": true}), &["/notify"]);
    assert_eq!(send(refund("a", json!({"cents": 5}), &[])).unwrap().name(), "unknown");
    assert_eq!(send(newer()).unwrap().name(), "unknown");
    assert_eq!(world.effects().len(), 1);
    assert_eq!(send(newer().idempotent()).unwrap().name(), "unknown");
    assert_eq!(world.effects(), [world.effects()[0].as_str(); 2]);

    let nothing = Reconciler::new(Duration::ZERO, |_| Ok(Verdict::<String>::NotApplied));
    assert!(is_fresh(&world.run(&journal, newer().reconciler(nothing))));
    assert!(is_replay(&world.run(&journal, newer())));
}

#[test]
fn unknown_outcome_invites_a_retry_only_if_that_would_run() {
    let world = World::new();
    let journal = world.open();
    for (operation, is_safe) in [
        (op("a").idempotent(), true),
        (op("b").idempotent_for(Duration::from_secs(3600)), true),
        (op("c").idempotent_for(Duration::ZERO), false),
        (op("d"), false),
    ] {
        let outcome = journal.run::<()>(operation.clone(), |_| Err("timed out".into())).unwrap();
        assert_eq!((outcome.name(), outcome.report().retry_is_safe()), ("unknown", is_safe));
        assert_eq!(outcome.message().contains("A retry is safe"), is_safe);
        assert_eq!(outcome.message().contains("Do not repeat"), !is_safe);
        assert_eq!(is_fresh(&world.run(&journal, operation)), is_safe);
    }
}
