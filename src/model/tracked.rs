//! The summary of what a call changed in its workspace. It is part of the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Digest;
use super::event_data::Host;
use super::json::stored::is_default;

/// A phrase names no more paths than this.
const MOST_NAMED: u64 = 4;

/// What one tracked call changed. It displays as a phrase, such as `changed a.txt, removed src/`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tracked {
    pub(crate) root: String,
    /// When the call's last change was seen, in microseconds since 1970. It only grows in a workspace.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) scan: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) added: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) changed: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) removed: u64,
    /// The first few of those paths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) paths: Vec<ChangedPath>,
    /// Every change, with the old content. It is dropped when newer changes need the space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) blob: Option<Digest>,
    /// The first few of the paths that the call touched, and that an undo cannot restore.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) uncovered: Vec<Uncovered>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) more_uncovered: u64,
    /// The first few of the other calls that may have made these changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) overlaps: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) end: CallEnd,
    /// Why the call's changes, or some of them, are not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) not_tracked: Option<String>,
    /// Set if several machines share the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) host: Option<Host>,
}

/// How a tracked call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallEnd {
    #[default]
    Seen,
    /// The call returned, and its command goes on.
    Background,
    /// The call was found later to have stopped. A person may have changed files in between.
    Unseen,
}

/// A path relative to the root. A folder's ends in `/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ChangedPath {
    pub(crate) change: PathChange,
    pub(crate) path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PathChange {
    Added,
    Changed,
    Removed,
}

/// A path that a call touched, and whose earlier state is not kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Uncovered {
    pub(crate) change: PathChange,
    pub(crate) path: String,
    pub(crate) why: Exclusion,
}

/// Why a path is not covered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Exclusion {
    Repository,
    Generated,
    TooLarge,
    Unreadable,
    Special,
    NotUtf8,
    Outside,
    CopyDamaged,
}

impl Tracked {
    /// Adds up the notes of an operation's attempts. A path counts once for each that changed it.
    pub(crate) fn sum<'a>(notes: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        notes.into_iter().cloned().reduce(|sum, next| Self {
            added: sum.added + next.added,
            changed: sum.changed + next.changed,
            removed: sum.removed + next.removed,
            end: if sum.end == CallEnd::Seen || sum.count() == 0 { next.end } else { sum.end },
            paths: [sum.paths, next.paths].concat(),
            uncovered: [sum.uncovered, next.uncovered].concat(),
            more_uncovered: sum.more_uncovered + next.more_uncovered,
            overlaps: [sum.overlaps, next.overlaps].concat(),
            not_tracked: sum.not_tracked.or(next.not_tracked),
            ..next
        })
    }

    /// Whether the call is known to have changed nothing, as far as tracking can see.
    pub(crate) fn is_empty(&self) -> bool {
        self.count() == 0
            && self.uncovered.is_empty()
            && self.not_tracked.is_none()
            && self.end != CallEnd::Background
    }

    /// How many paths an undo would restore.
    pub(crate) fn count(&self) -> u64 {
        self.added + self.changed + self.removed
    }

    /// Why the changes may not all be this call's, if they may not.
    pub(crate) fn unsure(&self) -> Option<String> {
        let overlap = (!self.overlaps.is_empty())
            .then(|| format!("{} ran at the same time", self.overlaps.join(", ")));
        let end = match self.end {
            CallEnd::Unseen if self.count() > 0 => {
                Some("nobody saw the call end, so some changes may have been made after it")
            }
            CallEnd::Background => {
                Some("it went on in the background, and its later changes are not recorded")
            }
            CallEnd::Seen | CallEnd::Unseen => None,
        };
        let reasons = Vec::from_iter(overlap.as_deref().into_iter().chain(end));
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }

    /// A phrase for each thing that an undo leaves as it is, or is unsure of.
    pub(crate) fn caveats(&self) -> Vec<String> {
        let uncovered = self.uncovered.iter().map(|path| format!("not covered: {path}"));
        let more = (self.more_uncovered > 0)
            .then(|| format!("not covered: {} more paths", self.more_uncovered));
        let unsure = self.unsure().map(|why| format!("attribution is unsure: {why}"));
        let not_tracked = self.not_tracked.as_ref().map(|why| format!("not tracked: {why}"));
        not_tracked.into_iter().chain(unsure).chain(uncovered).chain(more).collect()
    }

    /// The changes alone, without the caveats.
    pub(crate) fn phrase(&self) -> String {
        let counts = [("added", self.added), ("changed", self.changed), ("removed", self.removed)];
        let phrases: Vec<_> = match self.count() {
            0 if self.not_tracked.is_some() => return "its changes are not known".to_owned(),
            0 if self.uncovered.is_empty() => return "changed no file".to_owned(),
            0 => return "changed no covered file".to_owned(),
            1..=MOST_NAMED => self.paths.iter().map(ToString::to_string).collect(),
            _ => (counts.iter().filter(|(_, count)| *count > 0))
                .map(|(verb, n)| format!("{verb} {n} {}", if *n == 1 { "path" } else { "paths" }))
                .collect(),
        };
        phrases.join(", ")
    }

    /// Like `phrase`, but it names the first few paths even if there are many.
    pub(crate) fn phrase_with_names(&self) -> String {
        if self.count() <= MOST_NAMED {
            return self.phrase();
        }
        let first = self.paths.iter().take(MOST_NAMED as usize).map(|it| it.path.as_str());
        format!("{}: {}, …", self.phrase(), Vec::from_iter(first).join(", "))
    }
}

impl fmt::Display for Tracked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_known = self.not_tracked.is_none() || self.count() > 0;
        let phrases = is_known.then(|| self.phrase()).into_iter().chain(self.caveats());
        f.write_str(&Vec::from_iter(phrases).join("; "))
    }
}

impl PathChange {
    pub(crate) fn between<T>(before: Option<T>, after: Option<T>) -> Self {
        match (before, after) {
            (None, _) => Self::Added,
            (_, None) => Self::Removed,
            _ => Self::Changed,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

impl fmt::Display for ChangedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.change.name(), self.path)
    }
}

impl fmt::Display for Uncovered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.why {
            Exclusion::Repository => "a repository's own data, which undo never touches",
            Exclusion::Generated => "a dependency or build folder",
            Exclusion::TooLarge => "larger than 16 MiB",
            Exclusion::Unreadable => "it could not be read",
            Exclusion::Special => "a pipe, a socket or a device",
            Exclusion::NotUtf8 => "its name or target is not UTF-8",
            Exclusion::Outside => "outside the workspace",
            Exclusion::CopyDamaged => "the journal's copy of it was damaged",
        };
        write!(f, "{} {} ({why})", self.change.name(), self.path)
    }
}
