//! What the last operation on a path left there, to compare with what the next one finds.

use super::meanwhile::Moment;
use crate::effects::files::diff::MAX_DIFFED_BYTES;
use crate::effects::files::{Content, Expected, FileChange};
use crate::inspect::MismatchKind;
use crate::model::Digest;

pub(super) struct Known {
    /// The path, below its root.
    pub(super) name: String,
    /// Which event of the story left it so.
    pub(super) event: usize,
    pub(super) moment: Moment,
    pub(super) expected: Expected,
    left: Left,
    /// A file's content, if it is small and could be found.
    bytes: Option<Vec<u8>>,
}

enum Left {
    Nothing,
    Content(Content),
    /// An append does not hash the file.
    Length(u64),
}

/// What an operation recorded of a path before changing it.
#[derive(Clone, Copy)]
pub(super) enum Seen<'a> {
    Nothing,
    Content(&'a Content),
    Length(u64),
}

impl Known {
    pub(super) fn nothing(name: &str, event: usize, moment: Moment) -> Self {
        let (name, expected) = (name.to_owned(), Expected::nothing());
        Self { name, event, moment, expected, left: Left::Nothing, bytes: None }
    }

    pub(super) fn put(
        change: &FileChange,
        bytes: Option<Vec<u8>>,
        event: usize,
        moment: Moment,
    ) -> Self {
        let (expected, left) = (Expected::after(change, None), change.content.clone());
        let nothing = Self::nothing(change.path(), event, moment);
        Self { expected, left: Left::Content(left), bytes, ..nothing }
    }

    pub(super) fn appended(
        change: &FileChange,
        more: &[u8],
        before: Option<Self>,
        event: usize,
        moment: Moment,
    ) -> Self {
        let len = change.offset.unwrap_or(0) + more.len() as u64;
        let (expected, bytes) = before.map(|before| (before.expected, before.bytes)).unzip();
        let mut bytes = bytes.flatten().filter(|_| len <= MAX_DIFFED_BYTES);
        bytes.iter_mut().for_each(|bytes| bytes.extend(more));
        let nothing = Self::nothing(change.path(), event, moment);
        Self {
            expected: Expected::after(change, expected),
            left: Left::Length(len),
            bytes,
            ..nothing
        }
    }

    /// Forgets the content if it must not be shown.
    pub(super) fn hidden_if(self, holds_secret: bool) -> Self {
        Self { bytes: self.bytes.filter(|_| !holds_secret), ..self }
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        self.bytes.as_deref()
    }

    pub(super) fn into_bytes(self) -> Option<Vec<u8>> {
        self.bytes
    }

    pub(super) fn mismatch(&self, seen: Seen<'_>) -> Option<MismatchKind> {
        let is_same = match (&self.left, seen) {
            (Left::Nothing, Seen::Nothing) => true,
            (Left::Nothing, _) => return Some(MismatchKind::Unexpected),
            (_, Seen::Nothing) => return Some(MismatchKind::Missing),
            (Left::Content(left), Seen::Content(seen)) => left == seen,
            (Left::Content(left), Seen::Length(seen)) => left.len() == Some(seen),
            (Left::Length(left), Seen::Length(seen)) => *left == seen,
            (Left::Length(left), Seen::Content(Content::File { blake3, bytes })) => {
                left == bytes && self.bytes().is_none_or(|known| Digest::of(known) == *blake3)
            }
            (Left::Length(_), Seen::Content(_)) => false,
        };
        (!is_same).then_some(MismatchKind::Changed)
    }
}
