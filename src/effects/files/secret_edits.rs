//! Finds the secrets in a file effect that could not be recognized later, when it is shown.
//!
//! An edit of `hunter2` into `hunter3` changes a password if the line is `PASSWORD=hunter2`. Only
//! the file shows that, and the file may have changed by the time the edit is shown.

use std::collections::{BTreeSet, HashMap};
use std::io::Read as _;
use std::path::Path;

use serde_json::Value;

use super::diff::MAX_DIFFED_BYTES;
use super::{Root, Step, readable};
use crate::model::{Hidden, Secrets, Span, Syntax, mask_lines, spans_by_shape};
use crate::sys::{Access, FileReader, Kind};

/// How much text on each side of an edit is looked at. It is enough for a private key.
const CONTEXT_BYTES: usize = 16 << 10;

/// How much of a file is read. An edit that lies beyond it counts as one that is not found.
const MOST_READ_BYTES: u64 = 16 * MAX_DIFFED_BYTES;

/// What must be hidden when `args` is shown. `args` holds the stored arguments of the call.
pub(crate) fn secrets_in_steps(
    open_root: impl FnOnce() -> Option<Root>,
    journal: &Path,
    steps: &[Step],
    args: &Value,
    secrets: &Secrets,
) -> Hidden {
    let root = steps.iter().any(|step| matches!(step, Step::Edit { .. })).then(open_root).flatten();
    let in_edits = root.map(|root| secrets_in_edits(&root, journal, steps)).unwrap_or_default();
    if in_edits.is_empty() && !secrets.is_any_known() {
        return Hidden::default();
    }
    let mut hidden = Hidden::within(args.clone(), |scalar| {
        let in_edit = in_edits.get(scalar.bytes).cloned().unwrap_or_default();
        [in_edit, secrets.spans_in(scalar)].concat()
    });
    hidden.in_files = secrets.is_any_known() && steps.iter().any(|step| would_show(step, secrets));
    hidden
}

/// Whether a diff of `step`, masked by name and shape alone, would show one of `secrets`.
fn would_show(step: &Step, secrets: &Secrets) -> bool {
    let (path, texts) = match step {
        Step::Create { path, content, .. }
        | Step::Append { path, content, .. }
        | Step::Write { path, content, .. } => (path, vec![content]),
        Step::Edit { path, old, new, .. } => (path, vec![old, new]),
        Step::Move { .. } | Step::Delete { .. } | Step::CreateDir { .. } | Step::SetMode { .. } => {
            return false;
        }
    };
    texts.iter().any(|text| {
        let shown = mask_lines(&String::from_utf8_lossy(&text.0), Syntax::of_file(path));
        secrets.is_any_in(shown.as_bytes())
    })
}

/// The secret bytes of each `old` and `new` in `steps` that has any, by its text.
fn secrets_in_edits<'a>(
    root: &Root,
    journal: &Path,
    steps: &'a [Step],
) -> HashMap<&'a [u8], Vec<Span>> {
    let (mut files, mut found) = (HashMap::<&str, Vec<u8>>::new(), HashMap::<_, Vec<_>>::new());
    let is_edited = |path: &str| {
        steps.iter().any(|step| matches!(step, Step::Edit { path: edited, .. } if edited == path))
    };
    for step in steps {
        let mut take = |path: &str| {
            let read = || readable(&read(root, journal, path), step.named_encoding()).into_owned();
            files.remove(path).unwrap_or_else(read)
        };
        let (path, text) = match step {
            Step::Edit { path, old, new, replace_all, .. } => {
                let mut text = take(path);
                if old.0.contains(&b'\n') && !old.0.contains(&b'\r') {
                    text.retain(|byte| *byte != b'\r'); // The edit matches either line end.
                }
                let spans = edit(&mut text, Syntax::of_file(path), [&old.0, &new.0], *replace_all);
                for (side, spans) in [old, new].into_iter().zip(spans) {
                    found.entry(&side.0[..]).or_default().extend(spans);
                }
                (path, text)
            }
            Step::Create { path, content, .. } | Step::Write { path, content, .. }
                if is_edited(path) =>
            {
                (path, content.0.clone())
            }
            Step::Append { path, content, .. } if is_edited(path) => {
                (path, [&take(path), &content.0[..]].concat())
            }
            Step::Move { from, to } if is_edited(to) => (to, take(from)),
            _ => continue,
        };
        files.insert(path, text);
    }
    found.retain(|_, spans| !spans.is_empty());
    found
}

/// Makes the edit in `text`, and returns the secret bytes of `old` and of `new`.
fn edit(text: &mut Vec<u8>, syntax: Syntax, [old, new]: [&[u8]; 2], all: bool) -> [Vec<Span>; 2] {
    let matches = memchr::memmem::find_iter(text, old).take(if all { usize::MAX } else { 1 });
    let matches = Vec::from_iter(matches.filter(|_| !old.is_empty()));
    if matches.is_empty() {
        // The edit will fail. In a file with secrets, a single word may be a secret's old value.
        let has_secrets = !spans_by_shape(text, syntax).is_empty();
        let is_bare = |side: &[u8]| {
            !side.is_empty() && !side.trim_ascii().iter().any(u8::is_ascii_whitespace)
        };
        return [old, new]
            .map(|side| Vec::from_iter((has_secrets && is_bare(side)).then_some((0, side.len()))));
    }
    let (mut edited, mut starts, mut next) = (Vec::new(), Vec::new(), 0);
    for &at in &matches {
        edited.extend(&text[std::mem::replace(&mut next, at + old.len())..at]);
        starts.push(edited.len());
        edited.extend(new);
        if edited.len() as u64 > 2 * MOST_READ_BYTES {
            break;
        }
    }
    edited.extend(&text[next..]);
    let before = secrets_within(text, syntax, &matches, old.len());
    *text = edited;
    [before, secrets_within(text, syntax, &starts, new.len())]
}

/// The secret bytes of `text` that lie in the `len` bytes from one of `starts`, counted from there.
fn secrets_within(text: &[u8], syntax: Syntax, starts: &[usize], len: usize) -> Vec<Span> {
    let from = starts[0].saturating_sub(CONTEXT_BYTES);
    let context = &text[from..text.len().min(starts[starts.len() - 1] + len + CONTEXT_BYTES)];
    let mut found = BTreeSet::new();
    for (start, end) in spans_by_shape(context, syntax) {
        let (start, end) = (from + start, from + end);
        let touching = &starts[starts.partition_point(|at| at + len <= start)..];
        for &at in touching.iter().take_while(|at| **at < end) {
            found.insert((start.max(at) - at, end.min(at + len) - at));
        }
    }
    found.into_iter().filter(|(start, end)| start < end).collect()
}

/// A file that cannot be read counts as empty. The edit itself reports why.
fn read(root: &Root, journal: &Path, path: &str) -> Vec<u8> {
    let mut text = Vec::new();
    if let Ok(real) = root.resolve(path, true, journal, |_| None)
        && let Ok(Some(stat)) = root.stat(&real)
        && stat.kind == Kind::File
        && let Ok(file) = root.open_file(&real, Access::Read)
    {
        let _ = FileReader::new(file, 0..stat.len.min(MOST_READ_BYTES)).read_to_end(&mut text);
    }
    text
}
