//! Searches entries for a text.

use memchr::memmem::Finder;
use serde_json::Value;

use super::masking::{CallerJson, args_in, result_in};
use super::summary::call_in;
use crate::error::{ErrorKind, Result};
use crate::model::{Context, Entry, Event, Fingerprint, is_encoded, mask_stored, mask_text};
use crate::store::{Store, Stored};

/// A shorter text would match many hashes by chance, as an order's number would.
const SHORTEST_IN_HASH: usize = 8;

/// Only masked text may decide a match. Otherwise a secret could be guessed letter by letter.
#[derive(Clone, Debug)]
pub(super) struct TextSearch {
    folded: String,
    /// Whether the text could match part of a mask. If not, masking cannot create a match, so most
    /// values are ruled out without the cost of masking them.
    may_match_a_mask: bool,
    /// Whether the text may be a fragment of displayed JSON, such as `"cents":5000`.
    may_be_json: bool,
}

impl TextSearch {
    pub(super) fn new(text: &str) -> Self {
        let (folded, may_be_json) =
            (fold_case(text), text.contains(['"', ',', '[', ']', '{', '}']));
        Self { may_match_a_mask: may_be_json || "masked".contains(&folded), may_be_json, folded }
    }

    /// A test that rules out most entries by their bytes, and none that has the text.
    pub(super) fn quick_test(&self) -> impl Fn(&Stored) -> bool + Send + Sync + use<> {
        // JSON spells some characters as escapes, and a space may stand between a list's items.
        let is_respelled = |letter: char| letter.is_control() || " \"\\".contains(letter);
        let first_digits = self.folded.as_bytes().first_chunk::<SHORTEST_IN_HASH>();
        let may_be_key =
            first_digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
        // A hash also matches if a hyphen and more text follow it.
        let wanted = self.folded.split('-').next().filter(|_| may_be_key).unwrap_or(&self.folded);
        let word = wanted.split(is_respelled).max_by_key(|word| word.len());
        let word = Finder::new(word.unwrap_or_default()).into_owned();
        let (blob, fingerprint) = (Finder::new(r#""blob":""#), Finder::new(r#""fingerprint":""#));
        let search = self.clone();
        move |entry| {
            let Some(Ok(text)) = entry.text().map(str::from_utf8) else { return true };
            // An idempotency key is not stored, but made from the ID and the fingerprint.
            let is_key = |at: usize| {
                let stored = text[at + fingerprint.needle().len()..].split('"').next();
                let key =
                    Fingerprint::stored(stored.unwrap_or_default()).idempotency_key(&entry.id);
                search.is_in_hash(&key)
            };
            search.may_match_a_mask
                || word.find(fold_case(text).as_bytes()).is_some()
                || blob.find(text.as_bytes()).is_some()
                || (may_be_key && fingerprint.find_iter(text.as_bytes()).any(is_key))
        }
    }

    pub(super) fn is_in(&self, store: &(dyn Store + 'static), entry: &Entry) -> Result<bool> {
        let Context { session, agent, user, call_id, message_id, .. } = &entry.context;
        let mut callers = [session, agent, user, call_id, message_id].into_iter().flatten();
        let is_in_call = call_in(entry).is_some_and(|(tool, fingerprint)| {
            self.is_in_text(tool)
                || self.is_in_hash(fingerprint.as_str())
                || self.is_in_hash(&fingerprint.idempotency_key(&entry.op))
        });
        let is_in_id = self.is_in_text(entry.op.as_str());
        let is_trace = entry.context.trace_id.as_deref().is_some_and(|it| self.is_in_hash(it));
        if is_in_call || is_in_id || is_trace || callers.any(|it| self.is_in_masked(it)) {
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

    fn is_in_payload(&self, store: &(dyn Store + 'static), json: CallerJson<'_>) -> Result<bool> {
        let (payload, hidden) = json;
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
                // Joined, so that a command line is found as it was typed.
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
        fold_case(&value.to_string()).contains(&compact)
    }

    /// Matches only a long prefix.
    fn is_in_hash(&self, hash: &str) -> bool {
        let digits = hash.rsplit(':').next().unwrap_or(hash);
        let starts = |text: &str| fold_case(text).starts_with(&self.folded);
        let is_request_key = self.folded.split_once('-').is_some_and(|(first, _)| first == hash);
        self.folded.len() >= SHORTEST_IN_HASH && (starts(hash) || starts(digits) || is_request_key)
    }

    fn is_in_text(&self, text: &str) -> bool {
        fold_case(text).contains(&self.folded)
    }
}

fn reason_in(event: &Event) -> Option<&str> {
    match event {
        Event::Done { reason, .. } | Event::Authorized { reason, .. } => reason.as_deref(),
        Event::Failed { reason, .. }
        | Event::Unknown { reason, .. }
        | Event::Invalid { reason }
        | Event::Reopened { reason }
        | Event::Explained { reason }
        | Event::Dismissed { reason }
        | Event::Denied { reason, .. }
        | Event::Cancelled { reason, .. } => Some(reason),
        _ => None,
    }
}

/// Folds each letter separately, so that part of a word folds as it does within the word.
fn fold_case(text: &str) -> String {
    match text.is_ascii() {
        true => text.to_ascii_lowercase(),
        false => text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect(),
    }
}
