//! Strict reading and the canonical form, against a second reader.

use serde_json::Value;

use super::json_model::{Model, Verdict};
use crate::model::json::{parse, write_canonical};

/// Reads the input as JSON text.
pub fn json(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let model = Model::read(text);
    let value = match (parse(text), model.as_ref().map_or(Verdict::Refuse, Model::verdict)) {
        (Ok(value), Verdict::Accept | Verdict::Either) => value,
        (Err(_), Verdict::Refuse | Verdict::Either) => return,
        (Ok(value), Verdict::Refuse) => panic!("it was read, as {value}"),
        (Err(error), Verdict::Accept) => panic!("it was refused: {error}"),
    };
    let (model, form) = (model.expect("it was accepted"), canonical(&value));
    assert_eq!(form, model.canonical());

    let respelled = parse(&model.respelled()).expect("spelling makes no difference");
    assert_eq!(canonical(&respelled), form, "spelling made a difference");

    let stored = parse(&value.to_string()).expect("what is stored reads back");
    assert_eq!(canonical(&stored), form, "storing changed the fingerprint");

    // `1e30` is written out in full, which as input would be an integer beyond 64 bits.
    match parse(&form) {
        Ok(again) => assert_eq!(canonical(&again), form, "the form is not a fixed point"),
        Err(error) => assert_eq!(model.verdict(), Verdict::Either, "{form}: {error}"),
    }
}

fn canonical(value: &Value) -> String {
    let mut out = Vec::new();
    write_canonical(value, &mut out).expect("a vector takes any bytes");
    String::from_utf8(out).expect("JSON is text")
}
