//! Searching for text.
//!
//! Only masked text may decide a match. Otherwise a secret could be found out letter by letter.

use serde_json::Value;

use super::masking::{Stored, args_in, result_in};
use super::summary::call_in;
use crate::error::{ErrorKind, Result};
use crate::model::{Context, Entry, Event, is_encoded, mask_stored, mask_text};
use crate::store::Store;

#[derive(Clone, Debug)]
pub(super) struct Needle {
    folded: String,
    /// Whether it could match part of a mask. If not, whatever has it once masked had it before,
    /// so nearly everything is ruled out without the cost of masking.
    may_match_a_mask: bool,
    /// Whether it may be a piece of JSON as that is shown, such as `"cents":5000`.
    may_be_json: bool,
}

impl Needle {
    pub(super) fn new(text: &str) -> Self {
        let (folded, may_be_json) = (fold(text), text.contains(['"', ',', '[', ']', '{', '}']));
        Self { may_match_a_mask: may_be_json || "masked".contains(&folded), may_be_json, folded }
    }

    pub(super) fn is_in(&self, store: &(dyn Store + 'static), entry: &Entry) -> Result<bool> {
        let Context { session, agent, user, call_id, message_id } = &entry.context;
        let mut callers = [session, agent, user, call_id, message_id].into_iter().flatten();
        let is_in_call = call_in(entry).is_some_and(|(tool, fingerprint)| {
            self.is_in_text(tool)
                || self.is_in_hash(fingerprint.as_str())
                || self.is_in_hash(&fingerprint.idempotency_key(&entry.op))
        });
        if is_in_call
            || self.is_in_text(entry.op.as_str())
            || callers.any(|it| self.is_in_masked(it))
        {
            return Ok(true);
        }
        for event in &entry.events {
            if reason_in(event).is_some_and(|reason| self.is_in_masked(reason)) {
                return Ok(true);
            }
            for stored in args_in(event).into_iter().chain(result_in(event)) {
                if self.is_in_payload(store, stored)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn is_in_masked(&self, text: &str) -> bool {
        (self.may_match_a_mask || self.is_in_text(text)) && self.is_in_text(&mask_text(text))
    }

    fn is_in_payload(
        &self,
        store: &(dyn Store + 'static),
        (payload, hidden): Stored<'_>,
    ) -> Result<bool> {
        let value = match store.get_value(payload) {
            Err(error) if error.kind() == ErrorKind::NewerFormat => return Ok(false), // Too deep.
            other => other?,
        };
        if !self.may_match_a_mask && !self.is_in_value(&value) {
            return Ok(false);
        }
        let value = mask_stored(&value, hidden);
        Ok(self.is_in_value(&value) || (self.may_be_json && self.is_in_json(&value)))
    }

    fn is_in_value(&self, value: &Value) -> bool {
        match value {
            Value::Null | Value::Bool(_) => false,
            Value::Number(number) => self.is_in_text(&number.to_string()),
            Value::String(text) => self.is_in_text(text),
            Value::Array(items) => {
                // A command line is looked for as it was typed.
                let words = items.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
                match words {
                    Some(words) => self.is_in_text(&words.join(" ")),
                    None => items.iter().any(|item| self.is_in_value(item)),
                }
            }
            Value::Object(fields) => fields.iter().any(|(name, item)| match item {
                Value::String(_) if is_encoded(name) => false,
                _ if name == "blake3" => item.as_str().is_some_and(|hash| self.is_in_hash(hash)),
                _ => self.is_in_text(name) || self.is_in_value(item),
            }),
        }
    }

    fn is_in_json(&self, value: &Value) -> bool {
        let compact = self.folded.replace("\": ", "\":").replace(", \"", ",\"");
        fold(&value.to_string()).contains(&compact)
    }

    /// An order number would otherwise turn up in one hash out of a few.
    fn is_in_hash(&self, hash: &str) -> bool {
        const SHORTEST: usize = 8;
        let digits = hash.rsplit(':').next().unwrap_or(hash);
        let starts = |text: &str| fold(text).starts_with(&self.folded);
        self.folded.len() >= SHORTEST && (starts(hash) || starts(digits))
    }

    fn is_in_text(&self, text: &str) -> bool {
        fold(text).contains(&self.folded)
    }
}

fn reason_in(event: &Event) -> Option<&str> {
    match event {
        Event::Done { reason, .. } | Event::Authorized { reason, .. } => reason.as_deref(),
        Event::Failed { reason, .. }
        | Event::Unknown { reason, .. }
        | Event::Invalid { reason }
        | Event::Denied { reason, .. }
        | Event::Cancelled { reason, .. } => Some(reason),
        _ => None,
    }
}

/// Letter by letter, so that a piece of a word folds as it does within the word.
fn fold(text: &str) -> String {
    match text.is_ascii() {
        true => text.to_ascii_lowercase(),
        false => text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect(),
    }
}
