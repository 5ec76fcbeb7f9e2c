//! The planned content of a file, as a list of ranges of content that already exists. However
//! large the file is, only the caller's own bytes are in memory.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::Root;
use crate::error::with_causes;
use crate::model::Digest;
use crate::store::{Store, VerifyingReader};
use crate::sys::{Access, FileReader};

#[derive(Clone, Debug)]
pub(super) struct PieceTable(Vec<(Origin, Range<u64>)>);

#[derive(Clone, Debug)]
enum Origin {
    Memory(Arc<[u8]>),
    File(String),
    /// A blob in the journal, and its whole length.
    Blob(Digest, u64),
    /// Content that is kept somewhere else, and its whole length.
    Elsewhere(Opener, Digest, u64),
}

/// Opens stored content by its hash. What it gives is checked against that hash.
#[derive(Clone)]
pub(crate) struct Opener(pub(crate) Arc<Open>);

type Open = dyn Fn(Digest) -> io::Result<Box<dyn Read>> + Send + Sync;

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opener").finish_non_exhaustive()
    }
}

/// Where pieces are read from. Only an undo needs the store.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub(super) root: &'a Root,
    pub(super) store: Option<&'a dyn Store>,
}

impl PieceTable {
    pub(super) fn of_bytes(bytes: &[u8]) -> Self {
        Self(vec![(Origin::Memory(bytes.into()), 0..bytes.len() as u64)])
    }

    pub(super) fn of_file(path: &str, len: u64) -> Self {
        Self(vec![(Origin::File(path.to_owned()), 0..len)])
    }

    pub(super) fn of_blob(digest: Digest, len: u64) -> Self {
        Self(vec![(Origin::Blob(digest, len), 0..len)])
    }

    /// Without `open`, the copy is a blob.
    pub(super) fn of_copy(digest: Digest, len: u64, open: Option<&Opener>) -> Self {
        let Some(open) = open else { return Self::of_blob(digest, len) };
        Self(vec![(Origin::Elsewhere(open.clone(), digest, len), 0..len)])
    }

    pub(super) fn len(&self) -> u64 {
        self.0.iter().map(|(_, range)| range.end - range.start).sum()
    }

    pub(super) fn slice(&self, wanted: Range<u64>) -> Self {
        let mut next = 0;
        let pieces = self.0.iter().filter_map(|(origin, range)| {
            let at = next;
            next += range.end - range.start;
            let (start, end) = (wanted.start.max(at), wanted.end.min(next));
            (start < end)
                .then(|| (origin.clone(), range.start + start - at..range.start + end - at))
        });
        Self(pieces.collect())
    }

    pub(super) fn concat(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub(super) fn reader<'a>(&self, sources: Sources<'a>) -> impl Read + use<'a> {
        PieceReader { sources, pieces: self.0.clone().into_iter(), current: Box::new(io::empty()) }
    }

    pub(super) fn to_vec(&self, sources: Sources<'_>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(sources).read_to_end(&mut bytes).map(|_| bytes)
    }
}

struct PieceReader<'a> {
    sources: Sources<'a>,
    pieces: std::vec::IntoIter<(Origin, Range<u64>)>,
    current: Box<dyn Read + 'a>,
}

impl Read for PieceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            // Some file systems cannot replace an open file, and a blob may be copied onto itself.
            self.current = Box::new(io::empty());
            let Some((origin, range)) = self.pieces.next() else { return Ok(0) };
            self.current = match origin {
                Origin::Memory(bytes) => {
                    let mut bytes = io::Cursor::new(bytes);
                    bytes.set_position(range.start);
                    Box::new(bytes.take(range.end - range.start))
                }
                Origin::File(path) => {
                    let file = self.sources.root.open_file(&path, Access::Read)?;
                    Box::new(FileReader::new(file, range))
                }
                Origin::Blob(digest, len) => {
                    let store = self.sources.store.ok_or(io::ErrorKind::Unsupported)?;
                    let blob = store.open_blob(digest);
                    part_of(
                        blob.map_err(|error| io::Error::other(with_causes(&error)))?,
                        len,
                        range,
                    )?
                }
                Origin::Elsewhere(Opener(open), digest, len) => {
                    let name = "the stored copy".to_owned();
                    part_of(VerifyingReader::new(open(digest)?, digest, name), len, range)?
                }
            };
        }
    }
}

fn part_of(
    mut copy: impl Read + 'static,
    len: u64,
    range: Range<u64>,
) -> io::Result<Box<dyn Read>> {
    io::copy(&mut copy.by_ref().take(range.start), &mut io::sink())?;
    // A copy is checked against its hash only by a read that meets its end.
    Ok(Box::new(copy.take(if range.end == len { u64::MAX } else { range.end - range.start })))
}
