//! What is done to stored JSON before it is shown.

use serde_json::Value;

use crate::error::{ErrorKind, Result};
use crate::model::{
    Bytes, Event, Hidden, Payload, Salvage, Secrets, is_encoded, mask_stored, mask_text,
};
use crate::store::Store;

/// A caller's JSON, such as arguments or a result, with the positions that a view must hide.
pub(super) type Stored<'a> = (&'a Payload, &'a Hidden);

pub(super) fn args_in(event: &Event) -> Option<Stored<'_>> {
    match event {
        Event::Intent(intent) | Event::Salvaged(Salvage { intent: Some(intent), .. }) => {
            Some((&intent.args, &intent.hidden))
        }
        _ => None,
    }
}

/// An event's result, or the output of a command that did not succeed.
pub(super) fn result_in(event: &Event) -> Option<Stored<'_>> {
    match event {
        Event::Done { result, hidden, .. } | Event::Salvaged(Salvage { result, hidden, .. }) => {
            Some((result.as_ref()?, hidden))
        }
        Event::Failed { output, .. } | Event::Unknown { output, .. } => {
            Some((output.as_ref()?, Hidden::NONE))
        }
        _ => None,
    }
}

/// Reads a caller's JSON, and masks it.
pub(super) fn shown(store: &(dyn Store + 'static), (payload, hidden): Stored<'_>) -> Result<Value> {
    match store.get_value(payload) {
        Ok(value) => Ok(mask_stored(&value, hidden)),
        Err(error) if error.kind() == ErrorKind::NewerFormat => Ok("[too deep to show]".into()),
        Err(error) => Err(error),
    }
}

/// Masks our own JSON, by shape alone: a question's `token` is no secret.
pub(super) fn mask_strings(value: &mut Value) {
    each_string(value, "", &|name, text| match name {
        // IDs are never masked, and these others are ours.
        "op" | "event" | "by" | "tool" | "fingerprint" | "attempt_id" | "locks" | "blake3" => {}
        // With it, a reader could try out guesses at the value of an environment variable.
        "environment_key" => *text = "[masked]".to_owned(),
        _ if is_encoded(name) => mask_encoded(text),
        _ => *text = mask_text(text),
    });
}

/// One stray byte turns a command's whole output into Base64, and that hides nothing.
fn mask_encoded(text: &mut String) {
    let Ok(Bytes(bytes)) = Bytes::from_base64(text) else { return *text = mask_text(text) };
    let masked = Secrets::default().mask_bytes(&bytes);
    if *masked != *bytes {
        *text = Bytes(masked.into_owned()).to_base64();
    }
}

fn each_string(value: &mut Value, name: &str, visit: &impl Fn(&str, &mut String)) {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
        Value::String(text) => visit(name, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, name, visit)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, item)| each_string(item, name, visit));
        }
    }
}
