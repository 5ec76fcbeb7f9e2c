//! Hides secrets in what the views show.
//!
//! Every view masks stored JSON. The web page and the export are meant to be shared, so they also
//! replace hashes. A fingerprint is a hash of a call's arguments: if a page shows it beside every
//! argument but a PIN, ten thousand guesses find the PIN. The same holds for an idempotency key, a
//! hash inside an ID, and the hash of a file. Each such hash gets a pseudonym, made with a key that
//! the view does not show. Equal hashes get equal pseudonyms, so equal calls still look equal.

use std::collections::{HashMap, HashSet};
use std::io::Read as _;
use std::ops::Range;

use serde_json::Value;
use uuid::Uuid;

use crate::effects::files::diff::MAX_DIFFED_BYTES;
use crate::effects::files::{Content, FileWitness, readable};
use crate::effects::workspace::holds_credentials;
use crate::error::{ErrorKind, Result};
use crate::model::{
    Bytes, DecisionBasis, Digest, Entry, Event, Execution, Fingerprint, Hidden, Intent,
    OperationId, PSEUDONYM_START, Payload, Salvage, ScalarKind, Secrets, Syntax, holds_mask,
    is_encoded, is_shown_as_stored, mask_stored, mask_text, rewrite_scalars, spans_by_shape,
};
use crate::store::{Cursor, Store};

/// A caller's JSON, such as arguments or a result, with the positions that a view must hide.
pub(crate) type CallerJson<'a> = (&'a Payload, &'a Hidden);

pub(crate) fn args_in(event: &Event) -> Option<CallerJson<'_>> {
    match event {
        Event::Intent(intent) | Event::Salvaged(Salvage { intent: Some(intent), .. }) => {
            Some((&intent.args, &intent.hidden))
        }
        _ => None,
    }
}

/// An event's result, or the output of a command that did not succeed.
pub(crate) fn result_in(event: &Event) -> Option<CallerJson<'_>> {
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
pub(super) fn read_masked(store: &(dyn Store + 'static), json: CallerJson<'_>) -> Result<Value> {
    let (payload, hidden) = json;
    match store.get_value(payload) {
        Ok(value) => Ok(mask_stored(&value, hidden)),
        Err(error) if error.kind() == ErrorKind::NewerFormat => Ok("[too deep to show]".into()),
        Err(error) => Err(error),
    }
}

fn key_of(journal: Uuid) -> [u8; 32] {
    blake3::derive_key("action-journal pseudonyms", journal.as_bytes())
}

pub(crate) fn pseudonym_of_journal(journal: Uuid) -> Uuid {
    let hash = blake3::keyed_hash(&key_of(journal), b"journal");
    Uuid::from_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

/// Whether masking is sure to leave `entry` as it is, and it brings no hash that needs a pseudonym.
///
/// Most entries are so, and this is much faster than masking them. It names every field, so that a
/// new one has to be considered here.
fn is_plain(entry: &Entry) -> bool {
    let Entry {
        op,
        context,
        events,
        at: _,
        uptime: _,
        state: _,
        open: _,
        claims: _,
        unless_paused: _,
    } = entry;
    !op.is_internal() && context.masked() == *context && events.iter().all(is_plain_event)
}

fn is_plain_event(event: &Event) -> bool {
    let is_plain_text = |text: &String| spans_by_shape(text.as_bytes(), Syntax::Unknown).is_empty();
    let is_plain_json = |payload: &Payload, hidden: &Hidden| {
        *hidden == Hidden::default()
            && matches!(payload, Payload::Json(it) if is_shown_as_stored(it))
    };
    match event {
        Event::Intent(Intent {
            args,
            hidden,
            masked,
            scope,
            outward,
            tool: _,
            fingerprint: _,
            declaration: _,
            origin: _,
            read_only: _,
        }) => !masked && scope.is_null() && outward.is_empty() && is_plain_json(args, hidden),
        Event::Authorized { reason, grounds: DecisionBasis { judgement, grant, how }, by: _ } => {
            let is_plain_decision = |decision: &Value| {
                let mut masked = decision.clone();
                mask_strings(&mut masked);
                masked == *decision
            };
            [reason, grant, how].into_iter().flatten().all(is_plain_text)
                && judgement.iter().all(|it| is_plain_decision(&it.decision))
        }
        Event::Executing(Execution {
            host,
            judgement,
            witness,
            attempt: _,
            attempt_id: _,
            pid: _,
            locks: _,
            repeat: _,
            http: _,
            longest_run: _,
        }) => judgement.is_none() && witness.is_none() && is_plain_text(host),
        Event::Done { result, reason, hidden, by: _ } => {
            result.as_ref().is_some_and(|result| is_plain_json(result, hidden))
                && reason.iter().all(is_plain_text)
        }
        Event::Replayed => true,
        _ => false,
    }
}

/// Masks the journal's own JSON. Only values that look like secrets are masked, whatever the field
/// is called, since a question's `token` is not a secret.
pub(crate) fn mask_strings(value: &mut Value) {
    mask_field("", value);
}

fn mask_field(name: &str, value: &mut Value) {
    match (value, name) {
        (Value::Null | Value::Bool(_) | Value::Number(_), _) => {}
        (Value::Array(items), _) => items.iter_mut().for_each(|item| mask_field(name, item)),
        (Value::Object(map), _) => map.iter_mut().for_each(|(name, item)| mask_field(name, item)),
        // IDs are never masked, and the journal generates the other fields itself.
        (_, "op" | "event" | "by" | "tool" | "fingerprint" | "attempt_id" | "locks" | "blake3") => {
        }
        // This key would let a reader test guesses at an environment variable's value.
        (Value::String(text), "environment_key") => *text = "[masked]".to_owned(),
        // It may be all that is needed to fetch the result from an MCP server.
        (Value::String(text), "task_id") => *text = "[masked]".to_owned(),
        (Value::String(text), _) if is_encoded(name) => mask_encoded(text),
        (Value::String(text), _) => *text = mask_text(text),
    }
}

/// Masks inside Base64. One non-UTF-8 byte makes a command's whole output Base64, which is easy to
/// decode.
fn mask_encoded(text: &mut String) {
    let Ok(Bytes(bytes)) = Bytes::from_base64(text) else { return *text = mask_text(text) };
    let masked = Secrets::default().mask_bytes(&bytes);
    if *masked != *bytes {
        *text = Bytes(masked.into_owned()).to_base64();
    }
}

/// A hash is recognized by this many of its first digits, since a provider may quote only a part.
const PREFIX_DIGITS: usize = 16;
const DIGEST_DIGITS: usize = 64;

pub(crate) struct Pseudonyms<'a> {
    store: &'a (dyn Store + 'static),
    key: [u8; 32],
    /// The number of digits of each hash that must be replaced, by its prefix.
    hashes: HashMap<u64, usize>,
    /// The operations whose arguments hold a secret.
    secret_calls: HashSet<OperationId>,
    /// The operations that write a secret argument into a file.
    secret_writes: HashSet<OperationId>,
}

impl<'a> Pseudonyms<'a> {
    /// Reads the whole log, because a later operation can reveal that an earlier hash depends on a
    /// secret. Unreadable entries are skipped here, and the view reports them.
    pub(crate) fn of(store: &'a (dyn Store + 'static)) -> Self {
        Self::and_plain_entries(store, |_| {})
    }

    /// Like [`of`](Self::of). It calls `visit` with the position of each entry that is
    /// [plain](is_plain), and is stored just as this release would write it.
    pub(crate) fn and_plain_entries(
        store: &'a (dyn Store + 'static),
        mut visit: impl FnMut(u64),
    ) -> Self {
        let key = key_of(store.journal_id());
        let (hashes, secret_calls, secret_writes) = Default::default();
        let mut pseudonyms = Self { store, key, hashes, secret_calls, secret_writes };
        let entries = store.map_entries(Cursor::default(), |stored| {
            let (entry, mut json) = (stored.entry()?, Vec::with_capacity(1000));
            let is_plain = is_plain(&entry)
                && serde_json::to_writer(&mut json, &entry).is_ok()
                && stored.fields() == json.get(1..json.len() - 1);
            Ok(Some((stored, is_plain)))
        });
        for (entry, is_plain) in entries.flatten() {
            if is_plain {
                visit(entry.cursor.position());
            }
            if !is_plain || pseudonyms.secret_calls.contains(&entry.id) {
                entry.into_entry().iter().for_each(|entry| pseudonyms.collect(entry));
            }
        }
        pseudonyms
    }

    /// Collects the hashes in `entry` that depend on a secret. A view calls this again for each
    /// entry that it shows, since the log may have grown.
    pub(crate) fn collect(&mut self, entry: &Entry) {
        let mut has_secret_file = false;
        for event in &entry.events {
            match event {
                Event::Intent(intent) | Event::Salvaged(Salvage { intent: Some(intent), .. }) => {
                    self.collect_call(&entry.op, intent);
                }
                // Its arguments are gone, so nothing shows that they held no secret.
                Event::Pruned(_) | Event::Salvaged(_) => self.collect_id(&entry.op, ""),
                Event::Conflict { differences, .. } => {
                    let inputs = differences.iter().filter(|it| it.field() == "stdin");
                    inputs.for_each(|it| self.collect_digests_in(&it.to_string()));
                }
                Event::Asked(asked) => {
                    let shown = self.store.get::<Value>(&asked.shown).unwrap_or_default();
                    has_secret_file |= holds_mask(&shown.to_string());
                }
                Event::Executing(execution) => {
                    let witness = FileWitness::of(self.store, execution.witness.as_ref());
                    has_secret_file |= witness
                        .iter()
                        .flatten()
                        .any(|it| it.paths().any(holds_credentials) || self.displaces_a_secret(it));
                }
                _ => {}
            }
        }
        if has_secret_file || self.secret_calls.contains(&entry.op) {
            self.collect_all_digests(entry);
        }
    }

    /// Collects the hashes of all the files, questions and blobs that `entry` names.
    pub(crate) fn collect_all_digests(&mut self, entry: &Entry) {
        for mut event in entry.events.iter().cloned() {
            // `collect_call` decides about an intent's hashes.
            if matches!(event, Event::Intent(_) | Event::Pruned(_)) {
                continue;
            }
            if let Event::Asked(asked) = &event {
                self.collect_hash(&asked.binding.to_string());
            }
            for payload in event.payloads() {
                let stored = self.store.get::<Value>(payload).unwrap_or_default();
                self.collect_digests_in(&stored.to_string());
            }
        }
    }

    /// Whether a [plain](is_plain) entry of `id`, with this JSON, has to do with any pseudonym.
    pub(crate) fn concern(&self, id: &OperationId, json: &[u8]) -> bool {
        !self.hashes.is_empty()
            && (self.secret_calls.contains(id) || self.replace_in(json).is_some())
    }

    pub(crate) fn writes_a_secret(&self, id: &OperationId) -> bool {
        self.secret_writes.contains(id)
    }

    /// Whether a call's idempotency key would give a secret away.
    pub(crate) fn replaces(&self, hash: &str) -> bool {
        prefix(hash.as_bytes()).is_some_and(|prefix| self.hashes.contains_key(&prefix))
    }

    /// The pseudonym of a fingerprint, whether or not it is known to depend on a secret.
    pub(crate) fn of_fingerprint(&self, fingerprint: &Fingerprint) -> String {
        let (scheme, digits) = fingerprint.as_str().split_once(':').unwrap_or_default();
        match prefix(digits.as_bytes()) {
            Some(prefix) => format!("{scheme}:{}", self.label(prefix)),
            None => fingerprint.as_str().to_owned(),
        }
    }

    /// Returns whether it replaced anything.
    pub(crate) fn replace_within(&self, value: &mut Value) -> bool {
        if self.hashes.is_empty() {
            return false;
        }
        let mut is_changed = false;
        rewrite_scalars(value, &mut |scalar| {
            if matches!(scalar.kind, ScalarKind::Number) {
                return None;
            }
            let new = self.replace_digest(scalar.bytes).or_else(|| self.replace_in(scalar.bytes));
            is_changed |= new.is_some();
            new
        });
        is_changed
    }

    pub(crate) fn replace_in_text(&self, text: &str) -> String {
        let new = self.replace_in(text.as_bytes());
        new.map_or_else(|| text.to_owned(), |new| String::from_utf8_lossy(&new).into_owned())
    }

    /// A field that holds a BLAKE3 hash and nothing else must still read as one.
    fn replace_digest(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let prefix = Digest::from_hex(bytes).and_then(|_| prefix(bytes))?;
        self.hashes.contains_key(&prefix).then(|| self.keyed(prefix).to_string().into_bytes())
    }

    fn replace_in(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (mut new, mut copied, mut at) = (Vec::new(), 0, 0);
        while at < bytes.len() {
            let found = prefix(&bytes[at..]).and_then(|it| Some((it, *self.hashes.get(&it)?)));
            let Some((prefix, count)) = found else {
                at += 1;
                continue;
            };
            let end = at + digits(&bytes[at..]).take(count).last().map_or(1, |(last, _)| last + 1);
            new.extend_from_slice(&bytes[copied..at]);
            new.extend_from_slice(self.label(prefix).as_bytes());
            (copied, at) = (end, end);
        }
        (copied > 0).then(|| [&new, &bytes[copied..]].concat())
    }

    fn label(&self, prefix: u64) -> String {
        format!("{PSEUDONYM_START}{:.12}]", self.keyed(prefix))
    }

    fn keyed(&self, prefix: u64) -> Digest {
        blake3::keyed_hash(&self.key, &prefix.to_le_bytes()).into()
    }

    fn collect_call(&mut self, id: &OperationId, intent: &Intent) {
        let args = self.store.get_value(&intent.args).ok();
        let shown = args.as_deref().map(|args| mask_stored(args, &intent.hidden));
        // A command's input is not stored, so it may be a secret.
        let input = intent.scope["stdin"].as_str();
        let is_shown_whole = args.is_some() && shown.as_ref() == args.as_deref();
        if is_shown_whole && !intent.masked && input.is_none() {
            return;
        }
        self.secret_calls.insert(id.clone());
        self.secret_writes.extend(intent.hidden.in_files.then(|| id.clone()));
        self.collect_digests_in(intent.fingerprint.as_str());
        self.collect_hash(&intent.fingerprint.idempotency_key(id));
        input.into_iter().for_each(|hash| self.collect_hash(hash));
        self.collect_id(id, &shown.unwrap_or_default().to_string());
    }

    /// A hash in an ID may come from the arguments, as with `{$args}`. A hash that is visible in
    /// the masked arguments, such as a commit's, does not.
    fn collect_id(&mut self, id: &OperationId, shown_args: &str) {
        // A shorter run without a letter is more likely an order's number.
        const SHORTEST_WITHOUT_LETTER: usize = 24;
        let id = id.as_str();
        for run in hex_runs(id).filter(|run| !is_from_repeat_rule(id, run)).map(|run| &id[run]) {
            let has_letter = run.bytes().any(|byte| byte.is_ascii_alphabetic());
            if (has_letter || run.len() >= SHORTEST_WITHOUT_LETTER) && !shown_args.contains(run) {
                self.collect_hash(run);
            }
        }
    }

    fn collect_digests_in(&mut self, text: &str) {
        let digests = hex_runs(text).filter(|run| run.len() == DIGEST_DIGITS);
        digests.for_each(|run| self.collect_hash(&text[run]));
    }

    fn collect_hash(&mut self, hash: &str) {
        self.hashes.extend(prefix(hash.as_bytes()).map(|prefix| (prefix, hash.len())));
    }

    /// Large files are skipped. No view shows their content, so there would be too much to guess.
    fn displaces_a_secret(&self, witness: &FileWitness) -> bool {
        witness.displaced().into_iter().any(|(path, content)| {
            let &Content::File { blake3, bytes: ..=MAX_DIFFED_BYTES } = content else {
                return false;
            };
            let mut copy = Vec::new();
            let is_read =
                self.store.open_blob(blake3).is_ok_and(|mut it| it.read_to_end(&mut copy).is_ok());
            !is_read || !spans_by_shape(&readable(&copy, None), Syntax::of_file(path)).is_empty()
        })
    }
}

/// The hexadecimal digits at the start of `bytes`, each with its position. It passes over single
/// hyphens between them, since a key is often sent to a provider in the form of a UUID.
fn digits(bytes: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let is_hyphen = |at: usize| at > 0 && bytes[at] == b'-' && bytes[at - 1] != b'-';
    let places = (0..bytes.len()).filter(move |&at| !is_hyphen(at));
    places.map_while(|at| Some((at, char::from(bytes[at]).to_digit(16)?.into())))
}

fn prefix(bytes: &[u8]) -> Option<u64> {
    let first = digits(bytes).take(PREFIX_DIGITS);
    let (count, number) =
        first.fold((0, 0), |(count, all), (_, digit)| (count + 1, all << 4 | digit));
    (count == PREFIX_DIGITS).then_some(number)
}

/// Whether `run` is the hash in an ID that ends like `0123456789abcdef-01234567:1`. The repeat rule
/// names calls so, and it hashes their arguments only after masking them.
fn is_from_repeat_rule(id: &str, run: &Range<usize>) -> bool {
    let ending = id[run.end..].strip_prefix('-').and_then(|rest| rest.split_once(':'));
    run.len() == 16
        && ending.is_some_and(|(scope, number)| scope.len() == 8 && number.parse::<u64>().is_ok())
}

fn hex_runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    let runs = text.as_bytes().split(|byte| !byte.is_ascii_hexdigit()).map(move |run| {
        let start = next;
        next += run.len() + 1;
        start..start + run.len()
    });
    runs.filter(|run| run.len() >= PREFIX_DIGITS)
}
