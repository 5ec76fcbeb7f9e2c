//! Shows what one operation did to files: its diff, and whether its paths are still as it left them.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use serde::Serialize;

use super::operations::{FileOperation, FileOperations, effect_of};
use crate::effects::files::diff::{self, MAX_DIFFED_BYTES};
use crate::effects::files::{
    ChangeKind, Content, Expected, FileChange, FileWitness, Step, content_after,
};
use crate::effects::workspace::holds_credentials;
use crate::error::Result;
use crate::inspect::verify::vacated_path;
use crate::inspect::{Inspector, MismatchKind};
use crate::model::visible::visible_line;
use crate::model::{Digest, Entry, Intent};
use crate::sys::{Access, FileReader, Kind, path_below};

/// Whether a path is still as one operation left it. See [`History::files`](crate::History::files).
///
/// Later operations are not taken into account. [`Inspector::file_history`] tells their changes
/// from those made outside the journal.
#[derive(Clone, Debug, Serialize)]
pub struct PathCheck {
    path: PathBuf,
    mismatch: Option<MismatchKind>,
}

impl Inspector {
    /// What an operation's last attempt did or set out to do to files, as a unified diff with
    /// secrets masked. It is empty unless a file effect has started. See
    /// [`file_history`](Self::file_history) for an example.
    ///
    /// # Errors
    ///
    /// As for [`history`](Self::history).
    pub fn diff(&self, id: impl AsRef<str>) -> Result<String> {
        self.diff_of(&self.load_operation(id.as_ref())?.1)
    }

    pub(crate) fn diff_of(&self, entries: &[Entry]) -> Result<String> {
        let op = self.unless_pruned(entries, FileOperations::last(&*self.store, entries))?;
        let Some(FileOperation { intent, witness: Some(witness), .. }) = &op else {
            return self.tracked_diff(entries);
        };
        let contents = Contents::new(self, intent, witness);
        Ok(witness.changes().changes().iter().map(|change| contents.diff(change)).collect())
    }

    pub(crate) fn check_files(&self, entries: &[Entry]) -> Result<Vec<PathCheck>> {
        let op = self.unless_pruned(entries, FileOperations::last(&*self.store, entries))?;
        let Some(witness) = op.as_ref().and_then(FileOperation::applied) else {
            return Ok(Vec::new());
        };
        let mut expected = BTreeMap::new();
        for change in witness.changes().changes() {
            let absolute = |path| path_below(&witness.root, path);
            // Another file may have taken the place of one that left.
            if let Some(left) = vacated_path(change) {
                expected.entry(absolute(left)).or_insert_with(Expected::nothing);
            }
            if change.kind() != ChangeKind::Deleted {
                expected.insert(absolute(change.path()), Expected::of_alone(change));
            }
        }
        let checks = expected.into_iter().map(|(path, it)| (self.mismatch(&it, &path), path));
        Ok(checks.map(|(mismatch, path)| PathCheck { path, mismatch }).collect())
    }

    /// Returns `None` unless `path` is a regular file that is small enough for a diff.
    pub(super) fn read_file(&self, path: &Path) -> Option<Vec<u8>> {
        let (dir, name) = (self.disk.open_dir(path.parent()?).ok()?, path.file_name()?.to_str()?);
        dir.stat(name).ok()?.filter(|it| it.kind == Kind::File && it.len <= MAX_DIFFED_BYTES)?;
        read_small(FileReader::whole(dir.open(name, Access::Read).ok()?))
    }
}

impl PathCheck {
    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How it differs, if it does. A file that has only grown since an append does not.
    pub fn mismatch(&self) -> Option<MismatchKind> {
        self.mismatch
    }
}

const HOLDS_SECRET: &str = "not shown, since it holds a secret";

/// Finds what files held before and after an operation. The journal keeps a copy of the old content,
/// but only the hash of the new. So the new content is sought in the arguments, the blobs and the
/// disk, and is used only if it matches that hash.
pub(super) struct Contents<'a> {
    inspector: &'a Inspector,
    witness: &'a FileWitness,
    /// The contents that the arguments would produce, by hash.
    made: HashMap<Digest, Vec<u8>>,
    /// The encodings that the arguments name, by path.
    encodings: HashMap<String, &'static Encoding>,
    /// What a lone append was given, before it was put into the file's encoding.
    appended_text: Option<Vec<u8>>,
    /// Whether the operation wrote a secret argument. The journal does not know that secret, so it
    /// cannot be masked, and none of the content is shown.
    pub(super) holds_secret: bool,
    /// An undo can bring back a `.env` file that no caller ever passed to the journal.
    is_undo: bool,
}

impl<'a> Contents<'a> {
    pub(super) fn new(inspector: &'a Inspector, intent: &Intent, witness: &'a FileWitness) -> Self {
        let holds_secret = intent.hidden.in_files;
        let (made, encodings, appended_text) = Default::default();
        let is_undo = intent.tool == "undo";
        let mut contents =
            Self { inspector, witness, made, encodings, appended_text, holds_secret, is_undo };
        if let Some(effect) = effect_of(&*inspector.store, intent) {
            let named = |step: &Step| Some((step.paths()[0].to_owned(), step.named_encoding()?));
            contents.encodings = effect.steps.iter().filter_map(named).collect();
            if let [Step::Append { content, .. }] = &effect.steps[..] {
                contents.appended_text = Some(content.0.clone());
            }
            let made = contents.simulate(effect.steps).into_values();
            contents.made = made.map(|bytes| (Digest::of(&bytes), bytes)).collect();
        }
        contents
    }

    /// A file's bytes, if it is small enough and can still be found. `path` is where it was.
    pub(super) fn get(&self, content: &Content, path: &str) -> Option<Vec<u8>> {
        let &Content::File { blake3, bytes: ..=MAX_DIFFED_BYTES } = content else { return None };
        let kept = || read_small(self.inspector.store.open_blob(blake3).ok()?);
        let on_disk = || self.inspector.read_file(&path_below(&self.witness.root, path));
        let found = self.made.get(&blake3).cloned().or_else(kept).or_else(on_disk);
        found.filter(|bytes| !self.hides(path) && Digest::of(bytes) == blake3)
    }

    fn hides(&self, path: &str) -> bool {
        self.holds_secret || self.is_undo && holds_credentials(path)
    }

    pub(super) fn diff(&self, change: &FileChange) -> String {
        let (path, content) = (change.path(), &change.content);
        let (old, new) = match (change.kind(), content) {
            (ChangeKind::Appended, _) if self.holds_secret => {
                let added = self.witness.appended().unwrap_or_default().len() as u64;
                let lengths = [change.offset, change.offset.map(|offset| offset + added)];
                return diff::in_a_line(path, lengths, HOLDS_SECRET);
            }
            (ChangeKind::Appended, _) => {
                let bytes = self.witness.appended().unwrap_or_default();
                let text = self.appended_text.as_deref().unwrap_or(bytes);
                return diff::appended(path, change.offset.unwrap_or(0), bytes, text);
            }
            (ChangeKind::Moved | ChangeKind::ModeChanged, _)
            | (_, Content::Dir | Content::Link { .. } | Content::Special) => {
                return format!("{}\n", visible_line(&change.to_string()));
            }
            (ChangeKind::Deleted, _) => (Some(content), None),
            (ChangeKind::Created | ChangeKind::Replaced, _) => {
                (self.witness.replaced(path), Some(content))
            }
        };
        let lengths = [old, new].map(|side| side.and_then(Content::len));
        let [old, new] = [old, new].map(|side| side.map(|content| self.get(content, path)));
        let encoding = self.encodings.get(path).copied();
        let lines = match (old, new) {
            _ if lengths.iter().flatten().any(|&len| len > MAX_DIFFED_BYTES) => {
                diff::in_a_line(path, lengths, "too large to show")
            }
            _ if self.hides(path) => diff::in_a_line(path, lengths, HOLDS_SECRET),
            (Some(None), _) | (_, Some(None)) => diff::in_a_line(path, lengths, "no copy is kept"),
            (old, new) => {
                diff::unified_in(encoding, path, old.flatten().as_deref(), new.flatten().as_deref())
            }
        };
        match change.mode() {
            Some(_) => format!("{lines}{}\n", visible_line(&change.to_string())),
            None => lines,
        }
    }

    /// Applies `steps` in memory to the saved originals. A wrong result fails the hash check later.
    fn simulate(&self, steps: Vec<Step>) -> HashMap<String, Vec<u8>> {
        let displaced = self.witness.displaced();
        let original = |path: &str| {
            // A step that went through a symbolic link names the file differently.
            let only = displaced.first().filter(|_| displaced.len() == 1);
            let (path, content) = displaced.iter().find(|(name, _)| *name == path).or(only)?;
            self.get(content, path)
        };
        let mut files = HashMap::new();
        for step in steps {
            let mut take = |path: &str| files.remove(path).or_else(|| original(path));
            let made = match &step {
                Step::Create { path, .. } => content_after(&step, &[]).map(|it| (path.clone(), it)),
                Step::Write { path, .. } | Step::Append { path, .. } | Step::Edit { path, .. } => {
                    let old = take(path).unwrap_or_default();
                    content_after(&step, &old).map(|bytes| (path.clone(), bytes))
                }
                Step::Move { from, to } => take(from).map(|bytes| (to.clone(), bytes)),
                Step::Delete { path, .. } => Some((path.clone(), Vec::new())),
                Step::CreateDir { .. } | Step::SetMode { .. } => None,
            };
            files.extend(made);
        }
        files
    }
}

fn read_small(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let len = reader.take(MAX_DIFFED_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (len as u64 <= MAX_DIFFED_BYTES).then_some(bytes)
}
