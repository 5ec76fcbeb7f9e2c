//! Writes the whole journal as JSON Lines. Like the log, this is a stable format. `docs/export.md`
//! describes it.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read as _, Write};
use std::path::Path;

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::{Deserialize as _, Serialize};
use serde_json::{Value, json};

use crate::effects::files::FileWitness;
use crate::error::{Error, IoContext as _, Result, unless_damaged};
use crate::inspect::masking::{Pseudonyms, args_in, mask_strings, pseudonym_of_journal, result_in};
use crate::inspect::{Inspector, is_obsolete};
use crate::model::{
    Bytes, Context, Digest, Entry, Event, GrantEvent, Hidden, MASK, OperationId, Payload, Salvage,
    Tombstone, json, mask_globs, mask_json, mask_stored, mask_text,
};
use crate::store::{Cursor, Store, Stored, unreadable};

pub(super) const FORMAT: u32 = 1;
const BUFFER_BYTES: usize = 64 << 10;
const CHUNK_BYTES: u64 = 48 << 10;

/// Remembering every blob would take memory in proportion to history.
const REMEMBERED_BLOBS: usize = 50_000;

/// Where an event holds a payload.
const PAYLOADS: [(&str, PayloadKind); 8] = [
    ("/args", PayloadKind::Arguments),
    ("/intent/args", PayloadKind::Arguments),
    ("/result", PayloadKind::Result),
    ("/output", PayloadKind::Result),
    ("/shown", PayloadKind::Internal),
    ("/stages", PayloadKind::Internal),
    ("/witness/files", PayloadKind::Internal),
    ("/witness/command", PayloadKind::Internal),
];

/// In a caller's arguments or result, a field's name can mark a secret. In internal JSON it cannot.
#[derive(Clone, Copy)]
enum PayloadKind {
    Arguments,
    Result,
    Internal,
}

impl Inspector {
    /// Writes every entry of the log as a line of JSON, with secrets masked. Arguments and results
    /// are inline, however large they are. Undo copies are left out. Each hash from which a secret
    /// could be guessed is replaced by a pseudonym.
    ///
    /// The first line names the format. The last is written only if nothing is missing.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation};
    /// use serde_json::{Value, json};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// let outcome = journal.run(Operation::new("key:ci", "issue", &())?, |_| Ok(json!({"token": "abc123"})))?;
    /// assert_eq!(outcome.name(), "done");
    ///
    /// let mut lines = Vec::new();
    /// Inspector::open(journal.path())?.export(&mut lines)?;
    /// let lines: Vec<Value> = serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>()?;
    /// assert_eq!(lines[0]["export"]["format"], 1);
    /// assert_eq!(lines[2]["events"][0]["result"]["json"]["token"], "[masked]");
    /// assert_eq!(lines[3]["end"]["entries"], 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `out` fails. Also if the journal is damaged or unreadable, after writing all that it can.
    pub fn export(&self, out: impl Write) -> Result<()> {
        Exporter::new(&*self.store, out, true).run()
    }

    /// Like [`export`](Self::export), with everything exactly as it is stored, undo copies too.
    /// Results and file contents may hold secrets, so guard it like the journal itself.
    ///
    /// # Errors
    ///
    /// As for [`export`](Self::export).
    pub fn export_unmasked(&self, out: impl Write) -> Result<()> {
        Exporter::new(&*self.store, out, false).run()
    }
}

struct Exporter<'a, W: Write> {
    store: &'a (dyn Store + 'static),
    out: W,
    /// The lines that are not yet hashed or written. Hashing many at once is several times as fast.
    buffer: Vec<u8>,
    masked: bool,
    hasher: blake3::Hasher,
    blobs: HashSet<Digest>,
    /// The first read error.
    error: Option<Error>,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    entry: &'a Entry,
    /// Whether masking changed the entry. Moving a payload inline does not count.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    masked: bool,
}

impl<'a, W: Write> Exporter<'a, W> {
    fn new(store: &'a (dyn Store + 'static), out: W, masked: bool) -> Self {
        let (buffer, hasher, blobs) = Default::default();
        Self { store, out, buffer, masked, hasher, blobs, error: None }
    }

    fn run(mut self) -> Result<()> {
        let written = self.write_all().and_then(|()| self.pass_on());
        written.and_then(|()| self.out.flush()).doing("write", Path::new("the export"))?;
        self.error.map_or(Ok(()), Err)
    }

    fn write_all(&mut self) -> io::Result<()> {
        let (at, masked) = (Timestamp::now(), self.masked);
        let mut plain = PlainEntries::new();
        let mut pseudonyms = masked
            .then(|| Pseudonyms::and_plain_entries(self.store, |position| plain.add(position)));
        // The journal's UUID must stay hidden, since it keys the pseudonyms and question tokens.
        let journal = self.store.journal_id();
        let journal = if masked { pseudonym_of_journal(journal) } else { journal };
        let mut header =
            json!({ "format": FORMAT, "journal": journal, "at": at, "masked": masked });
        if let Some(backup) = self.ok_or_record(self.store.backup_marker()).flatten() {
            header["backup"] = json!(backup);
        }
        self.write(&json!({ "export": header }))?;

        let mut entries = 0_u64;
        let lines = self.store.map_entries(Cursor::default(), move |stored| {
            let line = match masked {
                true => plain.line_of(&stored),
                false => Some(stored.entry()?).filter(names_no_blob).as_ref().map(line_of),
            };
            Ok(Some((stored, line)))
        });
        for item in lines {
            let Some((stored, line)) = self.ok_or_record(item) else { continue };
            entries += 1;
            if let Some(line) = line
                && !pseudonyms.as_ref().is_some_and(|it| it.concern(&stored.id, &line))
            {
                debug_assert!(self.gives_by_the_long_way(&stored, pseudonyms.as_ref(), &line));
                self.write_line(&line)?;
                continue;
            }
            let Some(entry) = self.ok_or_record(stored.into_entry()) else { continue };
            let earlier_error = self.error.take();
            if let Some(pseudonyms) = &mut pseudonyms {
                pseudonyms.collect(&entry);
                let mut shown = entry.clone();
                let masked = self.mask(&mut shown, pseudonyms);
                self.write(&Line { entry: &shown, masked })?;
            } else {
                self.blobs_of(&entry).into_iter().try_for_each(|blob| self.write_blob(blob))?;
                self.write(&entry)?;
            }
            let error = self.error.take().filter(|_| !is_obsolete(self.store, &entry));
            self.error = earlier_error.or(error);
        }
        if self.error.is_some() {
            return Ok(());
        }
        self.pass_on()?;
        let blake3 = Digest::from(self.hasher.finalize());
        self.write(&json!({ "end": { "entries": entries, "blake3": blake3 } }))
    }

    /// Whether an entry that was taken to need no work does need none.
    fn gives_by_the_long_way(
        &mut self,
        stored: &Stored,
        pseudonyms: Option<&Pseudonyms<'_>>,
        line: &[u8],
    ) -> bool {
        let Ok(mut entry) = stored.entry() else { return false };
        let needs_work = match pseudonyms {
            Some(pseudonyms) => self.mask(&mut entry, pseudonyms),
            None => !self.blobs_of(&entry).is_empty(),
        };
        !needs_work && line_of(&entry) == line
    }

    fn write(&mut self, line: &impl Serialize) -> io::Result<()> {
        self.write_line(&line_of(line))
    }

    fn write_line(&mut self, line: &[u8]) -> io::Result<()> {
        self.buffer.extend_from_slice(line);
        if self.buffer.len() >= BUFFER_BYTES { self.pass_on() } else { Ok(()) }
    }

    fn pass_on(&mut self) -> io::Result<()> {
        self.hasher.update(&self.buffer);
        self.out.write_all(&self.buffer).map(|()| self.buffer.clear())
    }

    fn ok_or_record<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.error.get_or_insert(error)).ok()
    }

    /// Returns whether anything was masked.
    fn mask(&mut self, entry: &mut Entry, pseudonyms: &Pseudonyms<'_>) -> bool {
        let mut is_masked = false;
        for event in &mut entry.events {
            is_masked |= self.mask_event(event, &entry.op, pseudonyms);
        }
        let id = match entry.op.session() {
            Some(session) => entry.op.as_str().replace(session, &mask_text(session)),
            None => pseudonyms.replace_in_text(entry.op.as_str()),
        };
        let mut context = json!(entry.context.masked());
        pseudonyms.replace_within(&mut context);
        let context = Context::deserialize(context).expect("masking changes only free text");
        is_masked |= id != entry.op.as_str() || context != entry.context;
        entry.op = OperationId::deserialize(Value::from(id)).expect("an ID is any text");
        entry.context = context;
        is_masked
    }

    /// Works on the event's JSON, so that fields added in future are masked too.
    fn mask_event(&mut self, event: &mut Event, id: &OperationId, pseudonyms: &Pseudonyms) -> bool {
        let mut value = serde_json::to_value(&*event).expect("an event is JSON");
        let payloads = PAYLOADS.map(|(pointer, _)| value.pointer_mut(pointer).map(Value::take));
        let mut changed = changes(&mut value, mask_strings);
        let mut moved = false;
        for ((pointer, kind), payload) in PAYLOADS.into_iter().zip(payloads) {
            let Some((slot, payload)) = value.pointer_mut(pointer).zip(payload) else { continue };
            moved |= payload.get("blob").is_some();
            let stored = match kind {
                PayloadKind::Arguments => args_in(event),
                PayloadKind::Result => result_in(event),
                PayloadKind::Internal => None,
            };
            let hidden = stored.map_or(Hidden::NONE, |(_, hidden)| hidden);
            let (mut inner, is_exact) = self.inline(payload, hidden);
            changed |= !is_exact;
            changed |= changes(&mut inner, |inner| match kind {
                PayloadKind::Internal => mask_own_payload(inner, pseudonyms.writes_a_secret(id)),
                _ if is_exact => *inner = mask_stored(inner, hidden),
                _ => {}
            });
            *slot = Value::from_iter([("json", inner)]);
        }
        match event {
            // Their arguments are not on record, so nothing shows that they held no secret.
            Event::Pruned(Tombstone { fingerprint, .. }) | Event::Conflict { fingerprint, .. } => {
                value["fingerprint"] = pseudonyms.of_fingerprint(fingerprint).into();
                changed = true;
            }
            // With these hashes, a reader could test a guess at a secret in the request.
            Event::Http(_) => {
                value.as_object_mut().iter_mut().for_each(|fields| {
                    fields.retain(|name, _| name != "target" && name != "content")
                });
                changed = true;
            }
            Event::Grant(GrantEvent::Added { .. }) => {
                changed |= changes(&mut value["terms"]["args"], mask_globs);
            }
            _ => {}
        }
        changed |= pseudonyms.replace_within(&mut value);
        if changed || moved {
            *event = Event::deserialize(value).expect("masking changes only free text");
        }
        // The recorded positions are those of the text before it was masked.
        if let Event::Done { hidden, .. } | Event::Salvaged(Salvage { hidden, .. }) = event {
            *hidden = Hidden::default();
        }
        if let Event::Intent(intent) | Event::Salvaged(Salvage { intent: Some(intent), .. }) = event
        {
            intent.masked |= changed;
            intent.hidden.forget_positions();
        }
        changed
    }

    /// A payload's JSON, and whether it is exact. What a `Value` cannot hold comes as masked text.
    fn inline(&mut self, mut payload: Value, hidden: &Hidden) -> (Value, bool) {
        let Ok(digest) = Digest::deserialize(&payload["blob"]) else {
            return (payload["json"].take(), true);
        };
        let mut text = String::new();
        let read = self.store.open_blob(digest).and_then(|mut blob| {
            blob.read_to_string(&mut text).map_err(|cause| unreadable(digest, cause))
        });
        match self.ok_or_record(read).map(|_| json::parse_lossless(&text)) {
            Some(Ok(value)) => (value, true),
            Some(Err(_)) => match serde_json::from_str(&text) {
                Ok(value) => (mask_stored(&value, hidden).to_string().into(), false),
                Err(_) => (mask_stored(&text.into(), hidden), false),
            },
            None => (Value::Null, false),
        }
    }

    fn blobs_of(&mut self, entry: &Entry) -> Vec<Digest> {
        let BlobRefs { payloads, settings } = BlobRefs::of(entry);
        let copies = self.ok_or_record(undo_copies(self.store, entry)).unwrap_or_default();
        let is_kept =
            |blob: &Digest| !matches!(unless_damaged(self.store.open_blob(*blob)), Ok(None));
        [payloads, settings, copies, tracked_changes(entry).filter(is_kept).collect()].concat()
    }

    fn write_blob(&mut self, digest: Digest) -> io::Result<()> {
        if self.blobs.len() == REMEMBERED_BLOBS {
            self.blobs.clear();
        }
        if !self.blobs.insert(digest) {
            return Ok(());
        }
        let Some(mut blob) = self.ok_or_record(self.store.open_blob(digest)) else { return Ok(()) };
        for offset in (0_u64..).step_by(CHUNK_BYTES as usize) {
            let mut chunk = Bytes::default();
            let read = blob.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk.0);
            let read = read.map_err(|cause| unreadable(digest, cause));
            let Some(len) = self.ok_or_record(read) else { break };
            let (last, base64) = ((len as u64) < CHUNK_BYTES, chunk.to_base64());
            let piece =
                json!({ "blake3": digest, "offset": offset, "last": last, "base64": base64 });
            self.write(&json!({ "blob": piece }))?;
            if last {
                break;
            }
        }
        Ok(())
    }
}

/// The entries that need no masking, and so can be copied without being parsed again.
struct PlainEntries {
    /// A bit for each position, in words by their numbers.
    words: HashMap<u64, u64>,
    tombstone: Finder<'static>,
}

impl PlainEntries {
    fn new() -> Self {
        Self { words: HashMap::new(), tombstone: Finder::new(r#""event":"pruned""#) }
    }

    fn add(&mut self, position: u64) {
        *self.words.entry(position / 64).or_default() |= 1 << (position % 64);
    }

    fn line_of(&self, entry: &Stored) -> Option<Vec<u8>> {
        let (position, fields) = (entry.cursor.position(), entry.fields()?);
        let was_plain = self.words.get(&(position / 64))? >> (position % 64) & 1 == 1;
        // Only a prune puts something else at a position.
        (was_plain && self.tombstone.find(fields).is_none())
            .then(|| [b"{", fields, b"}\n"].concat())
    }
}

fn line_of(value: &impl Serialize) -> Vec<u8> {
    let mut line = Vec::with_capacity(1000);
    serde_json::to_writer(&mut line, value).expect("our types are JSON");
    line.push(b'\n');
    line
}

/// A quick answer for the usual entries. It is `false` for any other.
fn names_no_blob(entry: &Entry) -> bool {
    entry.events.iter().all(|event| match event {
        Event::Intent(intent) => matches!(intent.args, Payload::Json(_)),
        Event::Authorized { grounds, .. } => grounds.judgement.is_none(),
        Event::Executing(it) => it.judgement.is_none() && it.witness.is_none(),
        Event::Done { result, .. } => !matches!(result, Some(Payload::Blob(_))),
        Event::Replayed | Event::Pruned(_) => true,
        _ => false,
    })
}

/// The blobs that an entry refers to directly.
#[derive(Default)]
pub(super) struct BlobRefs {
    pub(super) payloads: Vec<Digest>,
    /// The policy that was in force, which many operations share.
    pub(super) settings: Vec<Digest>,
}

impl BlobRefs {
    pub(super) fn of(entry: &Entry) -> Self {
        let mut refs = Self::default();
        for event in &entry.events {
            let value = serde_json::to_value(event).expect("an event is JSON");
            let payloads = PAYLOADS.iter().filter_map(|(pointer, _)| value.pointer(pointer));
            refs.payloads.extend(payloads.filter_map(|it| Digest::deserialize(&it["blob"]).ok()));
            refs.settings.extend(Digest::deserialize(&value["judgement"]["settings"]));
        }
        refs
    }
}

/// The blobs with what a tracked call changed. They may have been dropped to make room.
pub(super) fn tracked_changes(entry: &Entry) -> impl Iterator<Item = Digest> {
    entry.tracked().filter_map(|tracked| tracked.blob)
}

/// The blobs that an entry's witness names.
pub(super) fn undo_copies(store: &(dyn Store + 'static), entry: &Entry) -> Result<Vec<Digest>> {
    let mut copies = Vec::new();
    for event in &entry.events {
        let Event::Executing(execution) = event else { continue };
        let witness = FileWitness::of(store, execution.witness.as_ref())?;
        copies.extend(witness.iter().flat_map(FileWitness::copies));
    }
    Ok(copies)
}

/// Appended content is the only part of an internal payload that comes from the caller's file.
fn mask_own_payload(payload: &mut Value, writes_a_secret: bool) {
    let append = payload.get_mut("append").map(Value::take);
    mask_strings(payload);
    if let Some(mut append) = append.as_ref().map(mask_json) {
        // A secret in UTF-16 has zero bytes between its letters, so its shape is not recognized.
        let bytes = Bytes::deserialize(&append["content"]);
        if writes_a_secret || bytes.is_ok_and(|bytes| bytes.0.contains(&0)) {
            append["content"] = MASK.into();
        }
        payload["append"] = append;
    }
}

fn changes(value: &mut Value, change: impl FnOnce(&mut Value)) -> bool {
    let before = value.clone();
    change(value);
    *value != before
}
