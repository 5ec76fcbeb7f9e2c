//! The result of a file effect.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::object::Content;

/// What a file effect did, path by path. It is empty if nothing needed changing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChanges {
    pub(super) changes: Vec<FileChange>,
}

/// What happened to one path. It displays as `created notes/a.txt`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    #[serde(rename = "change")]
    pub(crate) kind: ChangeKind,
    pub(crate) path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) from: Option<String>,
    /// For an append, where the new bytes start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<u64>,
    /// For an append, it describes only the new bytes. For a delete, it describes what was there.
    #[serde(flatten)]
    pub(crate) content: Content,
}

/// The kinds of [`FileChange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// A file, a folder or a link was made.
    Created,
    /// A file got new content.
    Replaced,
    /// A file grew in place.
    Appended,
    /// A file or a link came here from another path.
    Moved,
    /// A file, a folder or a link was removed.
    Deleted,
}

impl FileChanges {
    /// The changes, ordered by path.
    pub fn changes(&self) -> &[FileChange] {
        &self.changes
    }

    /// A sentence for an outcome's message.
    pub(crate) fn summary(&self) -> String {
        const MOST_NAMED: usize = 10;
        let named = Vec::from_iter(self.changes.iter().take(MOST_NAMED).map(ToString::to_string));
        let named = named.join(", ");
        match self.changes.len() {
            0 => "Nothing needed changing.".to_owned(),
            1..=MOST_NAMED => format!("It {named}."),
            all => format!("It {named}, and made {} more changes.", all - MOST_NAMED),
        }
    }
}

impl FileChange {
    /// What happened.
    pub fn kind(&self) -> ChangeKind {
        self.kind
    }

    /// The path, relative to the root and with links resolved.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The old path of something that was moved.
    pub fn moved_from(&self) -> Option<&str> {
        self.from.as_deref()
    }

    /// The BLAKE3 of the whole file now at the path, to give as `expect` to a later write.
    /// `None` after an append or a delete, and for a folder or a link.
    pub fn blake3(&self) -> Option<String> {
        match (&self.content, self.kind) {
            (_, ChangeKind::Appended | ChangeKind::Deleted) => None,
            (Content::File { blake3, .. }, _) => Some(blake3.to_string()),
            (Content::Link { .. } | Content::Dir | Content::Special, _) => None,
        }
    }
}

impl fmt::Display for FileChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, slash) = (&self.path, if self.content == Content::Dir { "/" } else { "" });
        match self.kind {
            ChangeKind::Created => write!(f, "created {path}{slash}"),
            ChangeKind::Replaced => write!(f, "replaced {path}"),
            ChangeKind::Appended => write!(f, "appended to {path}"),
            ChangeKind::Moved => {
                write!(f, "moved {} to {path}", self.moved_from().unwrap_or_default())
            }
            ChangeKind::Deleted => write!(f, "deleted {path}{slash}"),
        }
    }
}
