//! The blob that holds all that one call changed. It is part of the stored format.
//!
//! Its first line is a [`Record`] as JSON. The contents that it lists follow, one after another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead as _, BufReader, Read};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::compare::Difference;
use super::index::Node;
use super::pack::{Pack, Packed};
use crate::effects::files::Content;
use crate::effects::files::diff::MAX_DIFFED_BYTES;
use crate::error::{Error, Result, unless_damaged};
use crate::model::{ChangedPath, Digest, Exclusion, PathChange, Uncovered};
use crate::store::{Store, unreadable};

/// New content is kept only for diffs, so one call keeps no more of it than this.
const MAX_NEW_BYTES: u64 = 8 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    /// Random, so that no two calls share a blob, and its name says nothing of its content.
    salt: Uuid,
    /// In the order in which they were seen. A path comes more than once only if calls overlapped.
    pub(crate) changes: Vec<Change>,
    contents: Vec<(Digest, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) path: String,
    /// The scan that saw it. Calls that overlap can have the same change, with the same scan.
    pub(crate) scan: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) before: Option<PathState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) after: Option<PathState>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PathState {
    #[serde(flatten)]
    pub(crate) content: Content,
    /// A link has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<u32>,
}

/// Files' contents, by hash.
pub(crate) type Contents = HashMap<Digest, Vec<u8>>;

/// A record that is ready to be stored.
pub(super) struct Draft<'a> {
    pub(super) record: Record,
    pack: &'a Pack,
    copies: Vec<Packed>,
}

impl<'a> Draft<'a> {
    /// A change whose old content is not intact in the pack is added to `uncovered` instead.
    pub(super) fn new(
        pack: &'a Pack,
        found: Vec<(i64, Difference)>,
        uncovered: &mut Vec<Uncovered>,
    ) -> io::Result<Self> {
        let (mut changes, mut copies, mut kept) = (Vec::new(), Vec::new(), HashSet::new());
        let mut room_for_new = MAX_NEW_BYTES;
        for (scan, Difference { path, before, after }) in found {
            let mut state = |node: Node, is_needed: bool| -> io::Result<Option<PathState>> {
                let (content, mode) = match node {
                    Node::File { mode, copy } => {
                        let bytes = u64::from(copy.len);
                        let is_wanted = is_needed || bytes <= MAX_DIFFED_BYTES.min(room_for_new);
                        if is_wanted && !kept.contains(&copy.blake3) {
                            if pack.read(copy)?.is_some() {
                                room_for_new -= if is_needed { 0 } else { bytes };
                                kept.insert(copy.blake3);
                                copies.push(copy);
                            } else if is_needed {
                                return Ok(None);
                            }
                        }
                        (Content::File { blake3: copy.blake3, bytes }, Some(mode))
                    }
                    Node::Link { target } => match pack.read(target)?.map(String::from_utf8) {
                        Some(Ok(target)) => (Content::Link { target }, None),
                        Some(Err(_)) | None => return Ok(None),
                    },
                    Node::Dir { mode } => (Content::Dir, Some(mode)),
                    Node::Excluded(_) => (Content::Special, None),
                };
                Ok(Some(PathState { content, mode: mode.map(u32::from) }))
            };
            let old = before.map(|node| state(node, true)).transpose()?;
            let new = after.map(|node| state(node, false)).transpose()?;
            if old == Some(None) || new == Some(None) {
                let change = PathChange::between(before, after);
                uncovered.push(Uncovered { change, path, why: Exclusion::CopyDamaged });
            } else {
                changes.push(Change { path, scan, before: old.flatten(), after: new.flatten() });
            }
        }
        changes.sort_by(|a, b| (a.scan, &a.path).cmp(&(b.scan, &b.path)));
        let contents = copies.iter().map(|copy| (copy.blake3, copy.len.into())).collect();
        Ok(Self { record: Record { salt: Uuid::now_v7(), changes, contents }, pack, copies })
    }

    /// The blob's length, and its bytes.
    pub(super) fn into_blob(self) -> (u64, impl Read + 'a) {
        let mut line = serde_json::to_vec(&self.record).expect("our types are JSON");
        line.push(b'\n');
        let len = line.len() as u64 + self.record.contents.iter().map(|(_, len)| len).sum::<u64>();
        let (piece, rest) = (io::Cursor::new(line), self.copies.into_iter());
        (len, Pieces { pack: self.pack, piece, rest })
    }
}

struct Pieces<'a> {
    pack: &'a Pack,
    piece: io::Cursor<Vec<u8>>,
    rest: std::vec::IntoIter<Packed>,
}

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.fill_buf()?.is_empty()
            && let Some(copy) = self.rest.next()
        {
            self.piece = io::Cursor::new(self.pack.read(copy)?.ok_or(io::ErrorKind::InvalidData)?);
        }
        self.piece.read(buffer)
    }
}

impl Record {
    /// Reads only the list of changes, and so cannot check the blob's hash. It is for views.
    /// `None` if the blob has been dropped or is damaged.
    pub(crate) fn peek(store: &dyn Store, blob: Digest) -> Result<Option<Self>> {
        unless_damaged(Self::open(store, blob).map(|(record, _)| record))
    }

    /// Reads and checks the whole blob, and passes each content to `keep`. `None` if the blob has
    /// been dropped or is damaged.
    pub(crate) fn read(
        store: &dyn Store,
        blob: Digest,
        mut keep: impl FnMut(Digest, Vec<u8>) -> Result<()>,
    ) -> Result<Option<Self>> {
        unless_damaged(Self::open(store, blob).and_then(|(record, mut rest)| {
            for &(blake3, len) in &record.contents {
                let mut content = Vec::new();
                let read = rest.by_ref().take(len).read_to_end(&mut content);
                read.map_err(|cause| unreadable(blob, cause))?;
                keep(blake3, content)?;
            }
            io::copy(&mut rest, &mut io::sink()).map_err(|cause| unreadable(blob, cause))?;
            Ok(record)
        }))
    }

    fn open(store: &dyn Store, blob: Digest) -> Result<(Self, impl Read + use<>)> {
        let (mut bytes, mut line) = (BufReader::new(store.open_blob(blob)?), Vec::new());
        bytes.read_until(b'\n', &mut line).map_err(|cause| unreadable(blob, cause))?;
        Ok((serde_json::from_slice(&line).map_err(Error::damaged)?, bytes))
    }
}

impl Change {
    /// The path as it is shown, and what became of it.
    pub(crate) fn summary(&self) -> ChangedPath {
        let (before, after) = (self.before.as_ref(), self.after.as_ref());
        let is_dir = [before, after].into_iter().flatten().all(|it| it.content == Content::Dir);
        let path = format!("{}{}", self.path, if is_dir { "/" } else { "" });
        ChangedPath { change: PathChange::between(before, after), path }
    }
}

/// One change for each path, in the order of the paths. `changes` are in the order of time.
pub(crate) fn net_changes<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<Change> {
    let mut net = BTreeMap::<&str, Change>::new();
    for change in changes {
        let so_far = net.entry(&change.path).or_insert_with(|| change.clone());
        (so_far.scan, so_far.after) = (change.scan, change.after.clone());
    }
    net.into_values().filter(|change| change.before != change.after).collect()
}
