//! Masking of secrets, before arguments and errors are stored and before anything is shown.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

const MASK: &str = "[masked]";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A shorter value is hidden where it is named, but not hunted for in other text, where it
/// would match by chance.
const SHORTEST_HUNTED: usize = 4;

/// A name that ends in one of these, case and punctuation aside, holds a secret.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "cardnumber",
    "cvv",
    "cvc",
];

/// Text that is a secret by its look. Where a shape has groups, only the one that matched is masked.
struct Shape {
    /// Lower-case pieces, one of which every match contains. Compiling a pattern costs more than
    /// a whole operation, so it is put off until some text could match.
    cues: &'static [&'static str],
    pattern: LazyLock<Regex>,
}

macro_rules! shape {
    ($cues:expr, $($pattern:expr),+) => {
        Shape { cues: $cues, pattern: LazyLock::new(|| compile(concat!($($pattern),+))) }
    };
}

static SHAPES: [Shape; 5] = [
    // Tokens of well-known providers, and JSON Web Tokens.
    shape!(
        &[
            "sk-",
            "k_live_",
            "k_test_",
            "whsec_",
            "ghp_",
            "gho_",
            "ghu_",
            "ghs_",
            "ghr_",
            "github_pat_",
            "glpat-",
            "xox",
            "akia",
            "asia",
            "aiza",
            "npm_",
            "hf_",
            "pypi-",
            "eyj",
        ],
        r"\b(?:sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{8,}|whsec_\w{16,}|gh[pousr]_\w{20,}",
        r"|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[a-z]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}\b",
        r"|AIza[\w-]{30,}|(?:npm|hf)_[0-9A-Za-z]{30,}|pypi-[\w-]{40,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    ),
    shape!(
        &["private key"],
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----",
        r"((?:(?:\s|\\[nr])+(?:[0-9A-Za-z+/=]{16,}|(?:Proc-Type|DEK-Info): [\w,-]+))+",
        r"(?:(?:\s|\\[nr])+[0-9A-Za-z+/]*=+)?)"
    ),
    // The password in a URL, or in curl's `-u user:password`.
    shape!(
        &["://", "-u", "--user"],
        r#"://[^\s/:@"']*:([^\s/"']+)@|(?:^|\s)(?:-u ?|--user[ =])["']?[^\s:"']+:([^\s"']+)"#
    ),
    // HTTP credentials.
    shape!(
        &["bearer ", "authorization", "cookie"],
        r#"(?i)authorization["']?\s*[:=]\s*["']?(?:(?:bearer|basic|token) +)?([^\s"']+)"#,
        r#"|\bbearer +([\w.~+/=-]{12,})|\bcookie: *([^\r\n"']+)"#
    ),
    // `NAME=value`, `"name": "value"`, `?name=value` and `--name value`.
    shape!(
        &["pass", "secret", "token", "key", "credential"],
        r"(?i)(?:(?:pass(?:word|wd|phrase)|_pass|secret|token|credentials?|(?:api|access|secret|private)[_-]?key)",
        r#"\\?["']?[ \t]*[:=][ \t]*|[?&]key=|--[\w-]*(?:password|passphrase|secret|token|api-?key) +)"#,
        r#"(?:\\?"([^"\\\r\n]+)|'([^'\r\n]+)|([^\s"'&;,\\]+))"#
    ),
];

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the patterns are tested")
}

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

    pub(crate) fn is_any_known(&self) -> bool {
        !self.values.is_empty()
    }

    pub(crate) fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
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
                let is_pair = items.len() == 2;
                for index in (0..items.len()).rev() {
                    let before = index.checked_sub(1).and_then(|before| items[before].as_str());
                    let start =
                        items[index].as_str().and_then(|item| secret_start(before, item, is_pair));
                    match (start, &mut items[index]) {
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

/// Masks what is a secret by its name or shape.
pub(crate) fn mask_json(value: &Value) -> Value {
    Secrets::default().mask_args(value)
}

/// Masks what is a secret by its shape.
pub(crate) fn mask_text(text: &str) -> String {
    Secrets::default().mask_text(text)
}

/// Whether masking has been at this text.
pub(crate) fn holds_mask(text: &str) -> bool {
    text.contains(MASK)
}

/// Where a secret starts that runs to the end of one item of a command line, or of a pair such as
/// an HTTP header.
fn secret_start(before: Option<&str>, item: &str, is_pair: bool) -> Option<usize> {
    let before = before.unwrap_or_default();
    let is_value = before.starts_with('-') && !before.contains('=') && !item.starts_with('-');
    let is_login = matches!(before, "-u" | "--user") && item.contains(':');
    if is_login || ((is_value || is_pair) && is_secret_name(before)) {
        return Some(0);
    }
    // After `-c` comes a whole shell line, of which an assignment is only the start.
    let is_line = before.starts_with('-') && !before.starts_with("--") && before.ends_with('c');
    let is_word = |name: &str| !name.contains(|c: char| c.is_whitespace() || c == '/');
    let (name, _) = item.split_once('=').filter(|(name, _)| !is_line && is_word(name))?;
    is_secret_name(name).then_some(name.len() + 1)
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let letters: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
    name.ends_with("_pass") || SECRET_ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

fn spans_by_shape(bytes: &[u8]) -> Vec<(usize, usize)> {
    let lower = String::from_utf8_lossy(bytes).to_ascii_lowercase();
    let shapes = SHAPES.iter().filter(|shape| shape.cues.iter().any(|cue| lower.contains(cue)));
    let matches = shapes.flat_map(|shape| shape.pattern.captures_iter(bytes));
    let secrets = matches.filter_map(|groups| groups.iter().flatten().last());
    let spans = secrets
        .map(|secret| (secret.start(), secret.start() + before_shell_code(secret.as_bytes())));
    spans.filter(|(start, end)| start < end).collect()
}

/// How much of a value is literal text. `$TOKEN` only refers to a secret, and `$(…)` runs something
/// that a reader must get to see.
fn before_shell_code(value: &[u8]) -> usize {
    let is_name = |name: &[u8]| name.iter().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    if value.strip_prefix(b"$").is_some_and(|rest| rest.starts_with(b"{") || is_name(rest)) {
        return 0;
    }
    let code = [memchr::memchr(b'`', value), memchr::memmem::find(value, b"$(")];
    code.into_iter().flatten().min().unwrap_or(value.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
