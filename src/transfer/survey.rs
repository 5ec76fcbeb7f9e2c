//! The first pass over an export, which checks all of it before anything is written.

use std::collections::HashMap;
use std::io::{Read, Seek};

use jiff::Timestamp;

use super::lines::{Line, Lines, unfit};
use crate::error::{Error, Result};
use crate::model::{Digest, Entry, OperationId, PSEUDONYM_START, State};

#[derive(Default)]
pub(super) struct Survey {
    pub(super) stories: HashMap<OperationId, Story>,
    /// Where each blob starts.
    pub(super) blobs: HashMap<Digest, u64>,
    pub(super) end: u64,
}

/// One operation's entries, from its last restatement on.
#[derive(Default)]
pub(super) struct Story {
    /// Where the first of them starts.
    pub(super) offset: u64,
    pub(super) changes: Vec<Change>,
    is_masked: bool,
    is_open: bool,
}

/// What tells an entry from the others of its operation, even once it is masked or a tombstone.
pub(super) type Change = (Timestamp, State);

pub(super) fn change(entry: &Entry) -> Option<Change> {
    Some((entry.at, entry.state?))
}

impl Survey {
    pub(super) fn of(lines: &mut Lines<impl Read + Seek>) -> Result<Self> {
        let (mut survey, mut hasher) = (Self::default(), blake3::Hasher::new());
        let Some(Line::Header) = lines.next()? else {
            return Err(unfit("its first line is missing"));
        };
        let end = loop {
            hasher.update(lines.text.as_bytes()).update(b"\n");
            let offset = lines.offset;
            match lines.next()? {
                Some(Line::Entry(entry, is_masked)) => survey.add(&entry, offset, is_masked)?,
                Some(Line::Piece(piece)) => {
                    survey.blobs.extend((piece.offset == 0).then_some((piece.blake3, offset)))
                }
                Some(Line::End(end)) => break end,
                Some(Line::Header) | None => return Err(unfit("its last line is missing")),
            }
        };
        if end.blake3 != hasher.finalize().into() {
            return Err(unfit("it does not match the hash in its last line"));
        }
        survey.end = lines.offset;
        if lines.next()?.is_some() {
            return Err(unfit("it goes on after its last line"));
        }
        // Recovery would go by what masking has changed.
        let in_doubt = survey.stories.iter().filter(|(_, story)| story.is_masked && story.is_open);
        match in_doubt.map(|(id, _)| id).min() {
            None => Ok(survey),
            Some(id) => Err(Error::invalid(
                format!("{id} is not settled, and the export has masked a part of it"),
                "settle it first, or export with `--unmasked`",
            )),
        }
    }

    fn add(&mut self, entry: &Entry, offset: u64, is_masked: bool) -> Result<()> {
        let Some(change) = change(entry).filter(|_| !entry.op.is_internal()) else { return Ok(()) };
        if is_masked && entry.op.as_str().contains(PSEUDONYM_START) {
            return Err(Error::invalid(
                format!(
                    "the export has masked a hash in the ID {}, so it cannot keep that operation from running again",
                    entry.op
                ),
                "export with `--unmasked`",
            ));
        }
        let story = self.stories.entry(OperationId::new(entry.op.as_str())?).or_default();
        if story.changes.is_empty() || entry.is_restatement() {
            *story = Story { offset, changes: Vec::with_capacity(2), ..Story::default() };
        }
        story.changes.push(change);
        (story.is_masked, story.is_open) = (story.is_masked || is_masked, entry.open);
        Ok(())
    }
}
