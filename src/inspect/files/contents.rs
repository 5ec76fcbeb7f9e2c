//! Finds what files held before and after an operation.
//!
//! The journal keeps a copy of what is replaced, but only the hash of what replaces it. That
//! content is looked for wherever it may be, and believed only if it has the hash.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use super::steps::effect_of;
use crate::effects::files::diff::{self, MAX_DIFFED_BYTES};
use crate::effects::files::{ChangeKind, Content, FileChange, FileWitness, Step};
use crate::inspect::Inspector;
use crate::model::{Digest, Intent};
use crate::sys::{Access, FileReader, Kind};

const HOLDS_SECRET: &str = "not shown, since it holds a secret";

pub(super) struct Contents<'a> {
    inspector: &'a Inspector,
    witness: &'a FileWitness,
    /// What the arguments come to.
    made: HashMap<Digest, Vec<u8>>,
    /// Whether the operation wrote a secret argument. The journal does not know that secret, so it
    /// cannot be masked, and none of the content is shown.
    pub(super) holds_secret: bool,
}

impl<'a> Contents<'a> {
    pub(super) fn new(inspector: &'a Inspector, intent: &Intent, witness: &'a FileWitness) -> Self {
        let holds_secret = intent.hidden.in_files;
        let mut contents = Self { inspector, witness, made: HashMap::new(), holds_secret };
        if let Some(effect) = effect_of(&*inspector.store, intent) {
            let made = contents.play(effect.steps).into_values();
            contents.made = made.map(|bytes| (Digest::of(&bytes), bytes)).collect();
        }
        contents
    }

    /// A file's bytes, if they are few enough and can still be found. `path` is where it was.
    pub(super) fn get(&self, content: &Content, path: &str) -> Option<Vec<u8>> {
        let &Content::File { blake3, bytes: ..=MAX_DIFFED_BYTES } = content else { return None };
        let kept = || read_small(self.inspector.store.open_blob(blake3).ok()?);
        let on_disk = || self.inspector.read_file(&Path::new(&self.witness.root).join(path));
        let found = self.made.get(&blake3).cloned().or_else(kept).or_else(on_disk);
        found.filter(|bytes| !self.holds_secret && Digest::of(bytes) == blake3)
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
                return diff::appended(path, change.offset.unwrap_or(0), bytes);
            }
            (ChangeKind::Moved, _)
            | (_, Content::Dir | Content::Link { .. } | Content::Special) => {
                return format!("{change}\n");
            }
            (ChangeKind::Deleted, _) => (Some(content), None),
            (ChangeKind::Created | ChangeKind::Replaced, _) => {
                (self.witness.replaced(path), Some(content))
            }
        };
        let lengths = [old, new].map(|side| side.and_then(Content::len));
        let [old, new] = [old, new].map(|side| side.map(|content| self.get(content, path)));
        match (old, new) {
            _ if lengths.iter().flatten().any(|&len| len > MAX_DIFFED_BYTES) => {
                diff::in_a_line(path, lengths, "too large to show")
            }
            _ if self.holds_secret => diff::in_a_line(path, lengths, HOLDS_SECRET),
            (Some(None), _) | (_, Some(None)) => diff::in_a_line(path, lengths, "no copy is kept"),
            (old, new) => diff::unified(path, old.flatten().as_deref(), new.flatten().as_deref()),
        }
    }

    /// What the steps make of the files that were displaced. A wrong guess fails the hash.
    fn play(&self, steps: Vec<Step>) -> HashMap<String, Vec<u8>> {
        let displaced = self.witness.displaced();
        let original = |path: &str| {
            // Through a link, the step knows the file by another name.
            let only = displaced.first().filter(|_| displaced.len() == 1);
            let (path, content) = displaced.iter().find(|(name, _)| *name == path).or(only)?;
            self.get(content, path)
        };
        let mut files = HashMap::new();
        for step in steps {
            let mut take = |path: &str| files.remove(path).or_else(|| original(path));
            let made = match step {
                Step::Create { path, content } | Step::Write { path, content, .. } => {
                    Some((path, content.0))
                }
                Step::Append { path, content } => {
                    Some((take(&path).unwrap_or_default(), content.0))
                        .map(|(old, more)| (path, [old, more].concat()))
                }
                Step::Edit { path, old, new } => take(&path).and_then(|mut bytes| {
                    let at = memchr::memmem::find(&bytes, &old.0)?;
                    bytes.splice(at..at + old.0.len(), new.0);
                    Some((path, bytes))
                }),
                Step::Move { from, to } => take(&from).map(|bytes| (to, bytes)),
                Step::Delete { path } => Some((path, Vec::new())),
                Step::CreateDir { .. } => None,
            };
            files.extend(made);
        }
        files
    }
}

impl Inspector {
    /// `None` unless it is a plain file that is small enough for a diff.
    pub(super) fn read_file(&self, path: &Path) -> Option<Vec<u8>> {
        let (dir, name) = (self.disk.open_dir(path.parent()?).ok()?, path.file_name()?.to_str()?);
        dir.stat(name).ok()?.filter(|it| it.kind == Kind::File && it.len <= MAX_DIFFED_BYTES)?;
        read_small(FileReader::whole(dir.open(name, Access::Read).ok()?))
    }
}

fn read_small(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let len = reader.take(MAX_DIFFED_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (len as u64 <= MAX_DIFFED_BYTES).then_some(bytes)
}
