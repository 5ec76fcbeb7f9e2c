//! What a path should hold according to the journal, and whether it does.

use std::collections::HashSet;
use std::io;

use super::object::{Content, hash};
use super::{ChangeKind, FileChange, FileEffect, Root, Step};
use crate::model::Digest;
use crate::sys::{self, Access, FileReader, Kind};

#[derive(Debug)]
pub(crate) struct Expected {
    content: Expectation,
    /// Known only if the last change set it.
    mode: Option<u32>,
}

impl From<Expectation> for Expected {
    fn from(content: Expectation) -> Self {
        Self { content, mode: None }
    }
}

#[derive(Debug)]
enum Expectation {
    Nothing,
    /// A call to make the file was refused. If there is content, only a file with that content is
    /// suspect. If not, the file was to be new, and any file here is suspect.
    Refused(Option<Content>),
    FolderOrLink(Content),
    /// A file that ends with its last piece. Appends to a file that the journal did not make, or
    /// that others append to as well, leave gaps of which nothing is known.
    File(Vec<Piece>),
    /// A file that has this piece, whatever has come after it.
    Contains(Piece),
}

#[derive(Debug)]
struct Piece {
    offset: u64,
    bytes: u64,
    blake3: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    AsExpected,
    Missing,
    Changed,
    Present,
}

impl Expected {
    pub(crate) fn nothing() -> Self {
        Self::from(Expectation::Nothing)
    }

    pub(crate) fn holding(content: &Content) -> Self {
        Self::from(match *content {
            Content::File { blake3, bytes } => {
                Expectation::File(vec![Piece { offset: 0, bytes, blake3 }])
            }
            _ => Expectation::FolderOrLink(content.clone()),
        })
    }

    pub(crate) fn after(change: &FileChange, before: Option<Self>) -> Self {
        Self { mode: change.mode(), ..Self::content_after(change, before) }
    }

    fn content_after(change: &FileChange, before: Option<Self>) -> Self {
        let Content::File { blake3, bytes } = change.content else {
            return Self::from(Expectation::FolderOrLink(change.content.clone()));
        };
        let mut pieces = match (change.kind, before) {
            (ChangeKind::Appended, Some(Self { content: Expectation::File(pieces), .. })) => pieces,
            _ => Vec::new(),
        };
        let offset = change.offset.unwrap_or(0);
        // The file was cut short before this append, as by log rotation.
        if pieces.last().is_some_and(|last| last.offset + last.bytes > offset) {
            pieces.clear();
        }
        pieces.push(Piece { offset, bytes, blake3 });
        Self::from(Expectation::File(pieces))
    }

    /// What follows from one change when later ones are not known. Others may have appended since.
    pub(crate) fn of_alone(change: &FileChange) -> Self {
        match (&change.content, change.offset) {
            (&Content::File { blake3, bytes }, Some(offset)) => {
                Self::from(Expectation::Contains(Piece { offset, bytes, blake3 }))
            }
            _ => Self::after(change, None),
        }
    }

    /// The paths at which `effect`, had it not been refused, would have made a file.
    pub(crate) fn if_refused(effect: &FileEffect) -> impl Iterator<Item = (&str, Self)> {
        // A path that an earlier step names may have been there all along.
        let mut named = HashSet::new();
        let is_first = move |step: &&Step| {
            let before = named.len();
            named.extend(step.paths().into_iter().map(str::to_owned));
            named.len() > before
        };
        effect.steps.iter().filter(is_first).filter_map(|step| match step {
            Step::Create { path, .. } => {
                Some((path.as_str(), Self::from(Expectation::Refused(None))))
            }
            Step::Write { path, content, expect: None, .. } => {
                Some((path, Self::from(Expectation::Refused(Some(Content::of_bytes(&content.0))))))
            }
            _ => None,
        })
    }

    /// For a path at which a refused call would have made a new file.
    pub(crate) fn never_made() -> Self {
        Self::from(Expectation::Refused(None))
    }

    pub(crate) fn is_absence(&self) -> bool {
        matches!(self.content, Expectation::Nothing | Expectation::Refused(_))
    }

    pub(crate) fn was_refused(&self) -> bool {
        matches!(self.content, Expectation::Refused(_))
    }

    pub(crate) fn check(&self, root: &Root, path: &str) -> io::Result<Found> {
        let changed_unless = |same| if same { Found::AsExpected } else { Found::Changed };
        Ok(match (&self.content, root.stat(path)?) {
            (_, Some(stat)) if self.mode.is_some_and(|mode| mode != stat.mode) => Found::Changed,
            (Expectation::Nothing | Expectation::Refused(_), None) => Found::AsExpected,
            (Expectation::Refused(Some(content)), Some(_)) if !content.is_at(root, path)? => {
                Found::AsExpected
            }
            // The name has been made again in another case, which is a path with its own record.
            (Expectation::Nothing, Some(_))
                if sys::FOLDS_NAMES && root.stored_spelling(path)? != path =>
            {
                Found::AsExpected
            }
            (Expectation::Nothing | Expectation::Refused(_), Some(_)) => Found::Present,
            (_, None) => Found::Missing,
            (Expectation::Contains(piece), Some(stat)) => changed_unless(
                stat.kind == Kind::File && holds(root, path, std::slice::from_ref(piece))?,
            ),
            (Expectation::FolderOrLink(content), Some(_)) => {
                changed_unless(content.is_at(root, path)?)
            }
            (Expectation::File(pieces), Some(stat)) => {
                let end = pieces.last().map(|last| last.offset + last.bytes);
                changed_unless(
                    stat.kind == Kind::File && end == Some(stat.len) && holds(root, path, pieces)?,
                )
            }
        })
    }
}

fn holds(root: &Root, path: &str, pieces: &[Piece]) -> io::Result<bool> {
    for Piece { offset, bytes, blake3 } in pieces {
        let file = root.open_file(path, Access::Read)?;
        if hash(FileReader::new(file, *offset..offset + bytes))?.0 != *blake3 {
            return Ok(false);
        }
    }
    Ok(true)
}
