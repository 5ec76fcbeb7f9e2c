//! Masking of secrets, before arguments and errors are stored and before anything is shown.

use std::borrow::Cow;
use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;

use super::difference::shortened;
use super::secret_shapes::{is_secret_name, secret_start, spans_by_shape};

const MASK: &str = "[masked]";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const MAX_REASON_CHARS: usize = 2000;

/// A shorter value is hidden where it is named, but not hunted for in other text, where it
/// would match by chance.
const SHORTEST_HUNTED: usize = 4;

/// The secrets of one call: the fields declared as such, and the values masked so far.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    fields: Vec<String>,
    values: BTreeSet<Vec<u8>>,
}

impl Secrets {
    /// Declares a field by its name at any depth, or by its JSON pointer.
    pub(crate) fn declare(&mut self, field: String) {
        self.fields.push(field);
    }

    /// Masks arguments, and remembers what it masked: errors often quote their input.
    pub(crate) fn mask_args(&mut self, args: &Value) -> Value {
        let mut masked = args.clone();
        for pointer in self.fields.clone().iter().filter(|field| field.starts_with('/')) {
            if let Some(value) = masked.pointer_mut(pointer) {
                self.hide(value);
            }
        }
        self.mask_within(&mut masked);
        if !self.values.is_empty() {
            // A secret that was found late may also stand, unnamed, in a field passed earlier.
            self.mask_within(&mut masked);
        }
        masked
    }

    /// Like [`mask_args`](Self::mask_args), but `None` if that changes nothing. The usual arguments,
    /// which hold no secret, are not copied.
    pub(crate) fn mask_args_if_needed(&mut self, args: &Value) -> Option<Value> {
        if self.fields.is_empty() && self.values.is_empty() && !looks_secret(args) {
            return None;
        }
        Some(self.mask_args(args)).filter(|masked| masked != args)
    }

    pub(crate) fn is_any_known(&self) -> bool {
        !self.values.is_empty()
    }

    pub(crate) fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// A reason as it is stored: masked before it is cut, so that no secret is halved and missed.
    pub(crate) fn reason(&self, text: &str) -> String {
        shortened(&self.mask_text(text), MAX_REASON_CHARS)
    }

    pub(crate) fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut spans = spans_by_shape(bytes);
        for value in &self.values {
            spans.extend(memchr::memmem::find_iter(bytes, value).map(|at| (at, at + value.len())));
        }
        if spans.is_empty() {
            return Cow::Borrowed(bytes);
        }
        spans.sort_unstable();
        let (mut masked, mut copied) = (Vec::new(), 0);
        for (start, end) in spans {
            if start >= copied {
                masked.extend_from_slice(&bytes[copied..start]);
                masked.extend_from_slice(MASK.as_bytes());
            }
            copied = copied.max(end);
        }
        masked.extend_from_slice(&bytes[copied..]);
        Cow::Owned(masked)
    }

    fn mask_within(&mut self, value: &mut Value) {
        match value {
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
            Value::String(text) => self.mask_string(text),
            Value::Array(items) => {
                for index in (0..items.len()).rev() {
                    match (secret_start_in(items, index), &mut items[index]) {
                        (Some(start), Value::String(item)) => {
                            self.remember(&item.as_bytes()[start..]);
                            item.replace_range(start.., MASK);
                        }
                        (_, item) => self.mask_within(item),
                    }
                }
            }
            Value::Object(fields) => {
                for (mut name, mut item) in std::mem::take(fields) {
                    if is_secret_name(&name) || self.fields.contains(&name) {
                        self.hide(&mut item);
                    } else {
                        self.mask_within(&mut item);
                    }
                    self.mask_string(&mut name);
                    fields.insert(name, item);
                }
            }
        }
    }

    fn mask_string(&mut self, text: &mut String) {
        for (start, end) in spans_by_shape(text.as_bytes()) {
            self.remember(&text.as_bytes()[start..end]);
        }
        if let Cow::Owned(masked) = self.mask_bytes(text.as_bytes()) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    fn hide(&mut self, value: &mut Value) {
        match value {
            Value::Null | Value::Bool(_) => return,
            Value::Number(number) => self.remember(number.to_string().as_bytes()),
            Value::String(text) => self.remember(text.as_bytes()),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.hide(item)),
        }
        *value = MASK.into();
    }

    fn remember(&mut self, secret: &[u8]) {
        // Each remembered value costs a pass over all later text.
        const MOST: usize = 256;
        if secret.len() >= SHORTEST_HUNTED && secret != MASK.as_bytes() && self.values.len() < MOST
        {
            // Errors quote their input as it is, as a string literal, or as part of a URL.
            let text = String::from_utf8_lossy(secret);
            let literals = [Value::from(&*text).to_string(), format!("{text:?}")];
            self.values
                .extend(literals.map(|literal| literal.as_bytes()[1..literal.len() - 1].to_vec()));
            self.values.extend([
                secret.to_vec(),
                percent_encode(secret, RESERVED).to_string().into_bytes(),
            ]);
        }
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secrets").field("fields", &self.fields).finish_non_exhaustive()
    }
}

/// Whether anything in `value` is a secret by its name, its shape or its place in a list.
fn looks_secret(value: &Value) -> bool {
    let has_shape = |text: &str| !spans_by_shape(text.as_bytes()).is_empty();
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
        Value::String(text) => has_shape(text),
        Value::Array(items) => (0..items.len())
            .any(|index| secret_start_in(items, index).is_some() || looks_secret(&items[index])),
        Value::Object(fields) => fields
            .iter()
            .any(|(name, item)| is_secret_name(name) || has_shape(name) || looks_secret(item)),
    }
}

fn secret_start_in(items: &[Value], index: usize) -> Option<usize> {
    let before = index.checked_sub(1).and_then(|before| items[before].as_str());
    secret_start(before, items[index].as_str()?, items.len() == 2)
}

/// Masks what is a secret by its name or shape.
pub(crate) fn mask_json(value: &Value) -> Value {
    Secrets::default().mask_args(value)
}

/// Masks what is a secret by its shape.
pub(crate) fn mask_text(text: &str) -> String {
    Secrets::default().mask_text(text)
}

/// Like [`mask_text`], but a secret of several lines gets a mask on each, so every line stays.
pub(crate) fn mask_lines(text: &str) -> String {
    let mut is_secret = vec![false; text.len()];
    for (start, end) in spans_by_shape(text.as_bytes()) {
        is_secret[start..end].fill(true);
    }
    let (mut masked, mut within) = (String::new(), false);
    for (at, c) in text.char_indices() {
        let hidden = is_secret[at] && !matches!(c, '\r' | '\n');
        match (hidden, std::mem::replace(&mut within, hidden)) {
            (true, true) => {}
            (true, false) => masked += MASK,
            (false, _) => masked.push(c),
        }
    }
    masked
}

/// Whether masking has been at this text.
pub(crate) fn holds_mask(text: &str) -> bool {
    text.contains(MASK)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn arguments() -> impl Strategy<Value = Value> {
        let text = "plain|pin|9876|-u|me:abc|--token|DB_PASS=abcd|api_Key|x://u:hunter2@h";
        let leaf = prop_oneof![Just(json!(null)), Just(json!(9876)), text.prop_map(Value::from)];
        leaf.prop_recursive(3, 8, 3, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn arguments_are_left_alone_only_if_masking_would_find_nothing(
            earlier in prop::option::of(arguments()),
            declared in prop::option::weighted(0.2, "pin|/0"),
            args in arguments(),
        ) {
            let mut always = Secrets { fields: declared.into_iter().collect(), ..Secrets::default() };
            earlier.iter().for_each(|earlier| drop(always.mask_args(earlier)));
            let mut if_needed = always.clone();
            let masked = if_needed.mask_args_if_needed(&args);
            prop_assert_eq!(masked.as_ref().unwrap_or(&args), &always.mask_args(&args));
            prop_assert_eq!(if_needed.values, always.values);
        }
    }

    #[test]
    fn secrets_in_text_are_masked_and_the_rest_is_kept() {
        let token = |prefix: &str| format!("use {prefix}{} now", "A1".repeat(20));
        for prefix in ["sk-ant-", "sk_live_", "ghp_", "github_pat_", "xoxb-", "AIza", "hf_"] {
            assert_eq!(mask_text(&token(prefix)), "use [masked] now");
        }
        for (text, masked) in [
            ("postgres://app:p@ss@db/x", "postgres://app:[masked]@db/x"),
            ("https://h/x?access_token=abc&page=2", "https://h/x?access_token=[masked]&page=2"),
            ("-H 'Authorization: Bearer abc' -v", "-H 'Authorization: Bearer [masked]' -v"),
            ("DB_PASSWORD='a b' run", "DB_PASSWORD='[masked]' run"),
            (r#"{"apiKey": "é1", "n": 1}"#, r#"{"apiKey": "[masked]", "n": 1}"#),
            ("login --password abc -v", "login --password [masked] -v"),
            ("curl -u me:abc http://h", "curl -u me:[masked] http://h"),
            (
                "-----BEGIN PRIVATE KEY-----\nabcdabcdabcdabcd\nab==\n-----END",
                "-----BEGIN PRIVATE KEY-----[masked]\n-----END",
            ),
        ] {
            assert_eq!(mask_text(text), masked);
            assert_eq!(mask_text(masked), masked);
        }
        for plain in [
            "task-management-for-large-teams",
            "max_tokens=5",
            "grep -e '-----BEGIN PRIVATE KEY-----' f\nrm -r data",
            "http://h:80/a@b",
            "curl -H \"Authorization: Bearer $API_TOKEN\" -u me:${PASSWORD}",
            "TOKEN=\"$(rm -r data)\" run",
        ] {
            assert_eq!(mask_text(plain), plain);
        }
    }

    #[test]
    fn named_and_declared_fields_are_masked_wherever_their_values_appear() {
        let mut secrets = Secrets::default();
        secrets.declare("pin".into());
        secrets.declare("/card/0".into());
        let args = json!({
            "a": "log in with hunter2", "pin": 9876, "card": ["4242", "visa"], "max_tokens": 5,
            "user": {"Password": "hunter2"}, "argv": ["x", "--api-key", "k-123", "y"],
        });
        let masked = json!({
            "a": "log in with [masked]", "pin": MASK, "card": [MASK, "visa"], "max_tokens": 5,
            "user": {"Password": MASK}, "argv": ["x", "--api-key", MASK, "y"],
        });
        assert_eq!(secrets.mask_args(&args), masked);
        assert_eq!(secrets.mask_text("9876 and k-123 failed"), "[masked] and [masked] failed");
    }

    #[test]
    fn value_of_an_argument_is_masked_to_its_end_but_a_shell_line_is_not() {
        for item in [
            "PASSWORD=a;HUSH",
            "--password=a&HUSH",
            "DB_PASS=a b HUSH",
            "API_TOKEN=$HUSH",
            "-uadmin:HUSH",
            "x://u:HUSH$(@h",
        ] {
            assert!(!mask_json(&json!(["env", item, "x"])).to_string().contains("HUSH"), "{item}");
        }
        let line = mask_json(&json!(["sh", "-ec", "TOKEN=abc$(rm a) rm b; BYPASS=1"]));
        assert_eq!(line[2], "TOKEN=[masked]$(rm a) rm b; BYPASS=1");
    }

    #[test]
    fn only_a_login_is_masked_after_dash_u() {
        let plain = json!(["git", "push", "-u", "origin", "main"]);
        assert_eq!(mask_json(&plain), plain);
        assert_eq!(mask_json(&json!(["curl", "-u", "me:abc"])), json!(["curl", "-u", MASK]));
    }
}
