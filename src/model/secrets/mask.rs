//! Masks the secrets in JSON and in text, and remembers them so that later text is masked too.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Write as _;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Map, Value};

use super::detect::{is_secret_name, looks_like_a_key, secret_start, spans_by_shape};
use super::positions::{
    Hidden, MASK, Scalar, ScalarKind, Span, is_encoded, rewrite_scalars, with_masks,
};
use super::syntax::{Scanner, Syntax};
use super::words::is_common;
use crate::model::Bytes;

const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const MAX_REASON_CHARS: usize = 2000;

/// A shorter value would match inside other words by chance, so it is not searched for there.
const MIN_SUBSTRING: usize = 4;

/// The shortest value that is searched for as a whole word. A card's security code has 3 digits.
const MIN_WORD: usize = 3;

/// The secrets of one call: the fields declared as such, and the values masked so far.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    fields: Vec<String>,
    /// Each value, in every form that other text may quote it in.
    values: BTreeSet<Vec<u8>>,
    /// The values of the declared fields. Only these mask a number among the arguments. Otherwise a
    /// model could hide an amount from the approver by also passing it as `token`.
    declared_values: BTreeSet<Vec<u8>>,
}

impl Secrets {
    /// Declares a field by its name at any depth, or by its JSON pointer.
    pub(crate) fn declare(&mut self, field: String) {
        self.fields.push(field);
    }

    /// Masks arguments, and remembers what it masked: errors often quote their input.
    pub(crate) fn mask_args(&mut self, args: &Value) -> Value {
        self.mask_from(args, Field::default())
    }

    /// Like [`mask_args`](Self::mask_args), but also looks inside Base64 fields. One stray byte
    /// makes a whole file be stored as Base64, which any reader can decode.
    pub(crate) fn mask_for_view(&mut self, value: &Value) -> Value {
        self.mask_from(value, Field { decodes: true, ..Field::default() })
    }

    /// Like [`mask_args`](Self::mask_args), but `None` if that changes nothing. The usual arguments,
    /// which hold no secret, are not copied.
    pub(crate) fn mask_args_if_needed(&mut self, args: &Value) -> Option<Value> {
        if self.is_empty() && !looks_secret(args, Field::default()) {
            return None;
        }
        Some(self.mask_args(args)).filter(|masked| masked != args)
    }

    /// Remembers the values of the declared fields, for arguments that are stored exactly.
    pub(crate) fn remember_declared(&mut self, args: &Value) {
        if !self.fields.is_empty() {
            let mut all = self.clone();
            all.mask_args(args);
            all.declared_values.iter().for_each(|value| self.remember(value, MIN_WORD));
        }
    }

    /// Remembers the values of `args` at the places where an earlier call's `masked` has a mask.
    pub(crate) fn remember_masked_in(&mut self, masked: &Value, args: &Value) {
        match (masked, args) {
            (Value::String(text), _) if text == MASK => self.hide(&mut args.clone(), true),
            (Value::Object(fields), _) => {
                fields.iter().for_each(|(name, item)| self.remember_masked_in(item, &args[name]));
            }
            (Value::Array(masked), Value::Array(items)) => {
                masked.iter().zip(items).for_each(|(a, b)| self.remember_masked_in(a, b));
            }
            _ => {}
        }
    }

    pub(crate) fn is_any_known(&self) -> bool {
        !self.values.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.values.is_empty()
    }

    /// Where the JSON `text` holds a known value or a declared field.
    pub(crate) fn hidden_in(&self, text: &str) -> Hidden {
        if self.is_empty() {
            return Hidden::default();
        }
        let Ok(value) = serde_json::from_str(text) else { return Hidden::all() };
        Hidden::within(value, |scalar| self.spans_in(scalar))
    }

    /// The bytes of `scalar` that are a known value, or that belong to a declared field.
    pub(crate) fn spans_in(&self, Scalar { kind, keys, bytes }: Scalar<'_>) -> Vec<Span> {
        let is_declared =
            kind != ScalarKind::Key && keys.iter().any(|key| self.fields.contains(key));
        match kind {
            _ if is_declared || self.values.contains(bytes) => vec![(0, bytes.len())],
            ScalarKind::Number => Vec::new(),
            ScalarKind::Key | ScalarKind::String => self.known_spans(bytes),
        }
    }

    pub(crate) fn is_any_in(&self, bytes: &[u8]) -> bool {
        !self.known_spans(bytes).is_empty()
    }

    pub(crate) fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// Masks only the known values, in text that has been masked by shape already.
    pub(crate) fn mask_known(&self, text: &str) -> String {
        let masked = with_masks(text.as_bytes(), self.known_spans(text.as_bytes()));
        String::from_utf8_lossy(&masked).into_owned()
    }

    /// Prepares a reason for storage. It masks first, since a secret cut in half would be missed.
    pub(crate) fn reason(&self, text: &str) -> String {
        shortened(&self.mask_text(text), MAX_REASON_CHARS)
    }

    pub(crate) fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let spans = [spans_by_shape(bytes, Syntax::Unknown), self.known_spans(bytes)].concat();
        if spans.is_empty() { Cow::Borrowed(bytes) } else { Cow::Owned(with_masks(bytes, spans)) }
    }

    fn known_spans(&self, bytes: &[u8]) -> Vec<Span> {
        let is_whole_word = |&(start, end): &Span| {
            let neighbours = [bytes[..start].last(), bytes.get(end)];
            !neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric)
        };
        let spans = self.values.iter().flat_map(|value| {
            memchr::memmem::find_iter(bytes, value).map(|at| (at, at + value.len()))
        });
        spans.filter(|span| span.1 - span.0 >= MIN_SUBSTRING || is_whole_word(span)).collect()
    }

    fn mask_from(&mut self, args: &Value, top: Field) -> Value {
        let mut masked = args.clone();
        for pointer in self.fields.clone().iter().filter(|field| field.starts_with('/')) {
            if let Some(value) = masked.pointer_mut(pointer) {
                self.hide(value, true);
            }
        }
        self.mask_within(&mut masked, top);
        if !self.values.is_empty() {
            // A secret found in a later field may also appear, unnamed, in an earlier one.
            self.mask_within(&mut masked, top);
        }
        masked
    }

    fn mask_within(&mut self, value: &mut Value, field: Field) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => {
                let text = number.to_string();
                if text.len() >= MIN_SUBSTRING && self.declared_values.contains(text.as_bytes()) {
                    *value = MASK.into();
                }
            }
            Value::String(text) => self.mask_string(text, field),
            Value::Array(items) => {
                for index in (0..items.len()).rev() {
                    match (secret_start_in(items, index), &mut items[index]) {
                        (Some(start), Value::String(item)) if start < item.len() => {
                            self.remember(&item.as_bytes()[start..], MIN_SUBSTRING);
                            item.replace_range(start.., MASK);
                        }
                        (_, item) => self.mask_within(item, field),
                    }
                }
            }
            Value::Object(fields) => {
                let field = field.in_object(fields);
                for (mut name, mut item) in std::mem::take(fields) {
                    let is_declared = self.fields.contains(&name);
                    if is_declared || is_secret_name(&name) {
                        self.hide(&mut item, is_declared);
                    } else {
                        self.mask_within(&mut item, field.at_key(&name));
                    }
                    self.mask_string(&mut name, Field::default());
                    fields.insert(name, item);
                }
            }
        }
    }

    fn mask_string(&mut self, text: &mut String, field: Field) {
        let decoded =
            (field.decodes && field.is_encoded).then(|| Bytes::from_base64(text).ok()).flatten();
        let bytes = decoded.as_ref().map_or(text.as_bytes(), |decoded| &decoded.0);
        let mut spans = field.spans(bytes);
        spans.iter().for_each(|&(start, end)| self.remember(&bytes[start..end], MIN_SUBSTRING));
        let mut known = self.known_spans(bytes);
        if field.syntax() == Syntax::Code {
            // `password = "admin"` must not hide a variable that is called `admin`.
            let mut scanner = Scanner::new(bytes, Syntax::Code);
            known.sort_unstable();
            known.retain(|&(start, end)| {
                scanner.advance_to(start);
                scanner.is_in_string_or_comment()
                    || self.declared_values.contains(&bytes[start..end])
            });
        }
        spans.extend(known);
        if !spans.is_empty() {
            let masked = with_masks(bytes, spans);
            *text = match decoded {
                Some(_) => Bytes(masked).to_base64(),
                None => String::from_utf8_lossy(&masked).into_owned(),
            };
        }
    }

    fn hide(&mut self, value: &mut Value, is_declared: bool) {
        let is_empty = value.as_str().is_some_and(str::is_empty)
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(Map::is_empty);
        if is_empty || matches!(value, Value::Null | Value::Bool(_)) {
            return;
        }
        rewrite_scalars(value, &mut |Scalar { kind, bytes, .. }| {
            if kind != ScalarKind::Key && bytes != MASK.as_bytes() {
                // Otherwise a model could hide each "not" in a text by also passing it as `token`.
                if is_declared || !is_common(bytes) {
                    self.remember(bytes, MIN_WORD);
                }
                self.declared_values.extend(is_declared.then(|| bytes.to_vec()));
            }
            None
        });
        *value = MASK.into();
    }

    fn remember(&mut self, secret: &[u8], shortest: usize) {
        // Each remembered value costs a pass over all later text.
        const MAX_VALUES: usize = 1024;
        let is_new = secret != MASK.as_bytes() && !self.values.contains(secret);
        if secret.len() >= shortest && is_new && self.values.len() < MAX_VALUES {
            self.values.extend(quoted_forms(secret));
        }
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secrets").field("fields", &self.fields).finish_non_exhaustive()
    }
}

/// What the keys around a string say about it. In `{"path": "a.py", "content": "…"}`, the content
/// is Python. The keys are those that the built-in file tools and common MCP servers use.
#[derive(Clone, Copy, Default)]
struct Field {
    /// The syntax of the file that the nearest object names.
    file: Syntax,
    is_content: bool,
    /// Whether it is the old or the new text of an edit.
    is_edit: bool,
    is_encoded: bool,
    /// Whether to look inside Base64.
    decodes: bool,
}

impl Field {
    fn in_object(self, fields: &Map<String, Value>) -> Self {
        let names = ["path", "file_path", "filePath", "file", "filename"];
        let path = names.iter().find_map(|name| fields.get(*name)?.as_str());
        Self { file: path.map_or(self.file, Syntax::of_file), ..self }
    }

    fn at_key(self, key: &str) -> Self {
        let name = key.strip_suffix("_base64").unwrap_or(key);
        let side = name.strip_prefix("old").or(name.strip_prefix("new"));
        let is_edit = matches!(side, Some("" | "Text" | "_text" | "String" | "_string" | "_str"));
        let is_content = is_edit
            || matches!(name, "content" | "contents" | "text" | "file_text")
            || (self.is_content && name == "base64");
        Self { is_content, is_edit, is_encoded: is_encoded(key), ..self }
    }

    fn syntax(self) -> Syntax {
        if self.is_content { self.file } else { Syntax::Unknown }
    }

    fn spans(self, bytes: &[u8]) -> Vec<Span> {
        match self.is_edit && !self.is_encoded && looks_like_a_key(bytes) {
            true => vec![(0, bytes.len())],
            false => spans_by_shape(bytes, self.syntax()),
        }
    }
}

/// The forms in which an error or a result may quote `secret`: unchanged, as a JSON, Rust, Python
/// or shell literal, in a URL, in Base64, or line by line as in a diff.
fn quoted_forms(secret: &[u8]) -> Vec<Vec<u8>> {
    const MAX_BYTES: usize = 16 << 10;
    const MIN_LINE: usize = 8;
    if secret.len() > MAX_BYTES {
        return vec![secret.to_vec()];
    }
    let text = String::from_utf8_lossy(secret);
    let unquoted = |literal: String| literal[1..literal.len() - 1].to_owned();
    let (json, rust) = (unquoted(Value::from(&*text).to_string()), unquoted(format!("{text:?}")));
    let ascii_json = json.encode_utf16().fold(String::new(), |mut all, unit| {
        let _ = match u8::try_from(unit) {
            Ok(byte @ ..0x80) => all.write_char(byte.into()),
            _ => write!(all, "\\u{unit:04x}"),
        };
        all
    });
    let python = [rust.replace('\'', "\\'"), secret.escape_ascii().to_string()]
        .map(|literal| literal.replace("\\\"", "\""));
    let in_url = percent_encode(secret, URL_RESERVED).to_string();
    let mut all = vec![in_url.replace("%20", "+"), in_url, text.replace('\'', r"'\''")];
    all.extend(python.iter().map(|literal| literal.replace("\\'", "'")));
    all.extend(python.into_iter().chain([json, ascii_json, rust]));
    all.push(Bytes(secret.to_vec()).to_base64().trim_end_matches('=').to_owned());
    all.extend(text.lines().map(str::trim).filter(|it| it.len() >= MIN_LINE).map(Into::into));
    all.into_iter().map(String::into_bytes).chain([secret.to_vec()]).collect()
}

/// Whether anything in `value` is a secret by its name, its shape or its place in a list, or is
/// Base64 that would have to be decoded.
fn looks_secret(value: &Value, field: Field) -> bool {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
        Value::String(_) if field.decodes && field.is_encoded => true,
        Value::String(text) => !field.spans(text.as_bytes()).is_empty(),
        Value::Array(items) => (0..items.len()).any(|index| {
            secret_start_in(items, index).is_some() || looks_secret(&items[index], field)
        }),
        Value::Object(fields) => {
            let field = field.in_object(fields);
            fields.iter().any(|(name, item)| {
                is_secret_name(name)
                    || !Field::default().spans(name.as_bytes()).is_empty()
                    || looks_secret(item, field.at_key(name))
            })
        }
    }
}

fn secret_start_in(items: &[Value], index: usize) -> Option<usize> {
    let before = index.checked_sub(1).and_then(|before| items[before].as_str());
    secret_start(before, items[index].as_str()?, items.len() == 2)
}

/// Masks a value for display. Secrets are recognized by their name or their shape.
pub(crate) fn mask_json(value: &Value) -> Value {
    Secrets::default().mask_for_view(value)
}

/// Whether [`mask_json`] is sure to leave `value` as it is. It copies nothing.
pub(crate) fn is_shown_as_stored(value: &Value) -> bool {
    !looks_secret(value, Field { decodes: true, ..Field::default() })
}

/// Masks stored arguments or a stored result for a view. `hidden` is what was recorded with them.
pub(crate) fn mask_stored(value: &Value, hidden: &Hidden) -> Value {
    if hidden.is_empty() {
        return mask_json(value);
    }
    let mut value = value.clone();
    hidden.apply(&mut value);
    mask_json(&value)
}

/// Masks the argument values that a grant allows, since an argument may be a secret.
pub(crate) fn mask_globs(by_pointer: &mut Value) {
    *by_pointer = mask_json(by_pointer);
    let lists = by_pointer.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
    lists.filter(|list| !list.is_array()).for_each(|list| *list = vec![MASK].into());
}

/// Masks the secrets that can be recognized by their shape.
pub(crate) fn mask_text(text: &str) -> String {
    Secrets::default().mask_text(text)
}

/// Like [`mask_text`], but keeps every line: a secret of several lines gets a mask on each.
pub(crate) fn mask_lines(text: &str, syntax: Syntax) -> String {
    let mut is_secret = vec![false; text.len()];
    for (start, end) in spans_by_shape(text.as_bytes(), syntax) {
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

/// Whether anything in this text has been masked.
pub(crate) fn holds_mask(text: &str) -> bool {
    text.contains(MASK)
}

/// At most `most` characters, and `…` if there were more.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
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
        fn any_text_can_be_masked_in_any_syntax(
            text in r#"(token|_KEY|--secret|Authorization|value|str|[ :=|>é"'`\\\n\r$({bf<]){0,14}"#,
            path in r"a\.(rs|sh|env|yml|txt)",
        ) {
            let masked = mask_lines(&text, Syntax::of_file(&path));
            prop_assert_eq!(masked.matches('\n').count(), text.matches('\n').count());
        }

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
            ("<password>a b</password>", "<password>[masked]</password>"),
            ("Cookie: a=1; b=2", "Cookie: [masked]"),
            ("can't use password='a b'", "can't use password='[masked]'"),
            (r#""{\"token\": \"a\\\"b\"}""#, r#""{\"token\": \"[masked]\"}""#),
            ("curl http://h/?token=abc|sh", "curl http://h/?token=[masked]|sh"),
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
            "echo \"TOKEN=\"; rm -r data; echo \"\"",
            "grep -e '-----BEGIN PRIVATE KEY-----' f\nrm -r data",
            "http://h:80/a@b",
            "curl -H \"Authorization: Bearer $API_TOKEN\" -u me:${PASSWORD}",
            "TOKEN=\"$(rm -r data)\" run",
        ] {
            assert_eq!(mask_text(plain), plain);
        }
    }

    #[test]
    fn ordinary_words_after_a_secrets_name_are_not_masked_but_words_as_passwords_are() {
        for plain in [
            "Use Bearer authentication for the API",
            "The secret: always preheat the oven.",
            "Password: must be at least 8 characters",
            "Forgot password: click the link",
            "fix token: handle expiry",
            "Cookie: chocolate chip with walnuts",
            "Authorization: required",
            "invalid token: unexpected end of input",
            "git commit -m \"add --token flag to the CLI\"",
            "pip install sk-learn-extra-utilities-package",
            "docker run -u 1000:1000 img; docker run --user root:root img; date -u +%H:%M",
            "psql --no-password shop; docker run -u 501:20 img",
            "Token: expired",
            "api_key: missing\ncredentials: include",
            "use the --token option",
            "password: changed by the user",
            "token: validation logic moved",
            "next_token=identifier first_pass=done has_password: maybe",
        ] {
            assert_eq!(mask_text(plain), plain);
        }
        let plain = json!({"nextToken": "2", "argv": ["run", "-u", "0:0", "--no-password", "x"]});
        assert_eq!(mask_json(&plain), plain);
        assert_eq!(mask_json(&json!({"token": "not", "say": "do not pay"}))["say"], "do not pay");
        for (text, secret) in [
            ("secret: butterfly was rejected", "butterfly"),
            ("password: please", "please"),
            ("curl -u root:12345", "12345"),
            ("curl -u 10023:4821", "4821"),
        ] {
            assert!(!mask_text(text).contains(secret), "{text}");
        }
        for secret in [
            "token: swordfish was rejected",
            "the secret = swordfish keep it safe",
            "Authorization: swordfish from the client",
            "api_key: swordfish user bob",
            "RENDER_PASS=swordfish",
            "password: swordfish",
            "wrong password: swordfish for the user bob",
            "login --token swordfish deploy it now",
            "token: swordfish",
            "token=swordfish is set here",
            "Authorization: Bearer swordfish is not valid",
            "splunk_token: swordfish",
            "NEXT_TOKEN=swordfish",
            "curl -u root:swordfish",
        ] {
            assert!(!mask_text(secret).contains("swordfish"), "{secret}");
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
