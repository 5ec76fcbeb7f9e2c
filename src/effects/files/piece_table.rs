//! The planned content of a file, as a list of ranges of content that already exists. However
//! large the file is, only the caller's own bytes are in memory.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::Root;
use crate::error::with_causes;
use crate::model::Digest;
use crate::store::Store;
use crate::sys::{Access, FileReader};

#[derive(Clone, Debug)]
pub(super) struct PieceTable(Vec<(Origin, Range<u64>)>);

#[derive(Clone, Debug)]
enum Origin {
    Memory(Arc<[u8]>),
    File(String),
    /// A blob in the journal, and its whole length.
    Blob(Digest, u64),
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

    pub(super) fn reader<'a>(&'a self, sources: Sources<'a>) -> impl Read + 'a {
        PieceReader { sources, pieces: self.0.iter(), current: Box::new(io::empty()) }
    }

    pub(super) fn to_vec(&self, sources: Sources<'_>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(sources).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Returns how often `needle` occurs, overlaps included, and the offset of the first match.
    pub(super) fn find(
        &self,
        sources: Sources<'_>,
        needle: &[u8],
    ) -> io::Result<(u64, Option<u64>)> {
        let chunk = needle.len().max(256 << 10) as u64;
        let (finder, mut reader) = (memchr::memmem::Finder::new(needle), self.reader(sources));
        let (mut window, mut window_offset, mut count, mut first) = (Vec::new(), 0, 0, None);
        while reader.by_ref().take(chunk).read_to_end(&mut window)? > 0 {
            let mut from = 0;
            while let Some(at) = finder.find(&window[from..]) {
                first.get_or_insert(window_offset + (from + at) as u64);
                count += 1;
                from += at + 1;
                if count == MOST_COUNTED {
                    return Ok((count, first));
                }
            }
            // What stays is too short to hold a match, so none is counted twice.
            let done = window.len().saturating_sub(needle.len() - 1);
            window.drain(..done);
            window_offset += done as u64;
        }
        Ok((count, first))
    }
}

/// Counting stops here, since overlapping matches can take quadratic time.
pub(super) const MOST_COUNTED: u64 = 10_000;

struct PieceReader<'a> {
    sources: Sources<'a>,
    pieces: std::slice::Iter<'a, (Origin, Range<u64>)>,
    current: Box<dyn Read + 'a>,
}

impl Read for PieceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            let Some((origin, range)) = self.pieces.next() else { return Ok(0) };
            self.current = match origin {
                Origin::Memory(bytes) => Box::new(&bytes[range.start as usize..range.end as usize]),
                Origin::File(path) => {
                    let file = self.sources.root.open_file(path, Access::Read)?;
                    Box::new(FileReader::new(file, range.clone()))
                }
                Origin::Blob(digest, len) => {
                    let store = self.sources.store.ok_or(io::ErrorKind::Unsupported)?;
                    let mut blob = store
                        .open_blob(*digest)
                        .map_err(|error| io::Error::other(with_causes(&error)))?;
                    io::copy(&mut blob.by_ref().take(range.start), &mut io::sink())?;
                    // A blob is checked against its hash only by a read that meets its end.
                    let limit = if range.end == *len { u64::MAX } else { range.end - range.start };
                    Box::new(blob.take(limit))
                }
            };
        }
    }
}
