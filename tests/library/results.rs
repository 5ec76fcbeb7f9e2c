//! A result comes back exactly, and one that cannot never turns a finished effect into a failure.

use std::collections::HashMap;
use std::fmt::Debug;

use action_journal::{Operation, Outcome};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::{World, is_replay, op};

/// Runs an effect that returns `value`, and gives what a replay from a new handle has.
fn replayed<T: Serialize + DeserializeOwned + Clone>(value: &T) -> Option<T> {
    let world = World::new();
    let fresh = world.open().run(op("a"), |_| Ok(value.clone())).unwrap();
    assert!(matches!(fresh, Outcome::Done(done) if done.value().is_some()));
    match world.open().run::<T>(op("a"), |_| unreachable!()).unwrap() {
        Outcome::Done(done) => done.into_value(),
        other => panic!("{}", other.message()),
    }
}

fn round_trips<T: Serialize + DeserializeOwned + Clone + PartialEq + Debug>(value: T) {
    assert_eq!(replayed(&value), Some(value));
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

#[test]
fn results_come_back_exactly() {
    round_trips(());
    round_trips(None::<u8>);
    round_trips((u128::MAX, i64::MIN, 0.1 + 0.2, -0.0_f64, 1e300));
    round_trips("line\n\0\u{1b}é\"}".to_owned());
    round_trips("x".repeat(3 << 20));
    round_trips(nested(125));
}

#[test]
fn result_that_cannot_be_stored_or_read_leaves_the_operation_done() {
    assert_eq!(replayed(&HashMap::from([((1, 2), 3)])), None);
    assert_eq!(replayed(&f64::NAN), None);
    assert_eq!(replayed(&nested(200)), None);
    assert_eq!(replayed(&"x".repeat(65 << 20)), None);
}

#[test]
fn result_of_another_type_is_still_a_replay() {
    let world = World::new();
    let journal = world.open();
    let _ = world.run(&journal, op("a"));
    let replay = journal.run::<u32>(op("a"), |_| unreachable!()).unwrap();
    assert!(is_replay(&replay) && replay.message().contains("no longer"));
}

#[test]
fn arguments_at_the_limits_are_stored_and_compared() {
    let world = World::new();
    let journal = world.open();
    for (id, args) in [("deep", nested(64)), ("large", json!(["x".repeat(1 << 20)]))] {
        let names = [&args, &args, &json!([2])]
            .map(|args| world.run(&journal, Operation::new(id, "t", args).unwrap()).name());
        assert_eq!(names, ["done", "done", "conflict"]);
        assert_eq!(world.inspector().history(id).unwrap().args(), &args);
    }
    assert_eq!(world.effects(), ["deep", "large"]);
}

#[test]
fn numbers_that_a_float_would_round_are_refused_and_printed_floats_are_not() {
    let world = World::new();
    let journal = world.open();
    let pay = |id: &str, amount: &str| {
        let operation = Operation::from_json(id, "pay", &format!(r#"{{"amount": {amount}}}"#));
        operation.map_or("refused", |operation| world.run(&journal, operation).name())
    };
    for amount in ["0.10000000000000000001", "0.10000000000000000002", "1e-400"] {
        assert_eq!(pay("a", amount), "refused", "{amount}");
    }
    for amount in ["0.1", "0.30000000000000004", "0.10000000000000001", "1e21"] {
        assert_eq!([pay(amount, amount), pay(amount, amount)], ["done"; 2]);
    }
    assert_eq!(world.effects().len(), 4);
}

#[test]
fn numbers_in_a_result_keep_every_digit() {
    for number in ["0.10000000000000000001", "0.10000000000000001", "1e-400"] {
        let raw = RawValue::from_string(format!("[{number}]")).unwrap();
        assert_eq!(replayed(&raw).unwrap().get(), raw.get());
        let fresh = World::new().open().run(op("a"), |_| Ok(raw.clone())).unwrap();
        assert!(!fresh.message().contains("Result") || fresh.message().contains(number));
    }
}
