//! Reads an export. A first pass checks and indexes all of it, before an import writes anything.

use std::collections::HashMap;
use std::io::{self, BufRead as _, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::export::FORMAT;
use crate::error::{Error, IoContext as _, Result};
use crate::inspect::masking::pseudonym_of_journal;
use crate::model::{Bytes, Digest, Entry, ExportName, OperationId, PSEUDONYM_START, State};
use crate::store::BackupMarker;

/// An entry of a masked export holds its arguments and its result, of up to 64 MiB each.
const MAX_LINE_BYTES: u64 = 256 << 20;

pub(super) enum Line {
    Header(Header),
    /// The flag says whether the entry is masked.
    Entry(Box<Entry>, bool),
    BlobChunk(BlobChunk),
    End(End),
}

#[derive(Deserialize)]
pub(super) struct BlobChunk {
    blake3: Digest,
    offset: u64,
    last: bool,
    base64: String,
}

#[derive(Deserialize)]
pub(super) struct End {
    blake3: Digest,
}

#[derive(Deserialize)]
struct RawLine {
    export: Option<Header>,
    op: Option<IgnoredAny>,
    blob: Option<BlobChunk>,
    end: Option<End>,
    #[serde(default)]
    masked: bool,
}

#[derive(Deserialize)]
pub(super) struct Header {
    format: u32,
    journal: Uuid,
    at: Timestamp,
    masked: bool,
    backup: Option<BackupMarker>,
}

pub(super) struct LineReader<R> {
    input: BufReader<R>,
    /// Where the next line starts.
    pub(super) offset: u64,
    /// The line that was read last, as `journal export` wrote it, without its newline.
    text: String,
}

/// Reads a blob from consecutive chunk lines.
pub(super) struct BlobReader<'a, R> {
    lines: &'a mut LineReader<R>,
    chunk: io::Cursor<Vec<u8>>,
    is_last: bool,
}

impl<R: Read + Seek> LineReader<R> {
    pub(super) fn new(mut input: R) -> Result<Self> {
        let offset = input.stream_position().doing("read", Path::new("the export"))?;
        Ok(Self { input: BufReader::new(input), offset, text: String::new() })
    }

    pub(super) fn seek(&mut self, offset: u64) -> Result<()> {
        if std::mem::replace(&mut self.offset, offset) != offset {
            self.input.seek(SeekFrom::Start(offset)).doing("read", Path::new("the export"))?;
        }
        Ok(())
    }

    pub(super) fn blob_at(&mut self, offset: u64) -> Result<BlobReader<'_, R>> {
        self.seek(offset)?;
        Ok(BlobReader { lines: self, chunk: io::Cursor::default(), is_last: false })
    }

    /// An editor or a shell may have added a byte order mark, carriage returns or blank lines.
    pub(super) fn next(&mut self) -> Result<Option<Line>> {
        let (mut line, mut start) = (String::new(), self.offset);
        while line.trim().is_empty() {
            (line, start) = (String::new(), self.offset);
            let read = self.input.by_ref().take(MAX_LINE_BYTES).read_line(&mut line);
            let unreadable = |cause| format!("it cannot be read at byte {start}: {cause}");
            match read.map_err(|cause| invalid_export(&unreadable(cause)))? {
                0 => return Ok(None),
                read => self.offset += read as u64,
            }
        }
        self.text = line.trim_start_matches('\u{feff}').trim_end().to_owned();
        let bad_line = |why: &str| invalid_export(&format!("the line at byte {start} {why}"));
        let malformed = |cause| bad_line(&format!("is cut short or is no part of one ({cause})"));
        Ok(Some(match serde_json::from_str(&self.text).map_err(malformed)? {
            RawLine { export: Some(header @ Header { format: FORMAT, .. }), .. } => {
                Line::Header(header)
            }
            RawLine { export: Some(Header { format, .. }), .. } => {
                return Err(Error::newer_format(format_args!("the export is in format {format}")));
            }
            RawLine { op: Some(_), masked, .. } => {
                Line::Entry(serde_json::from_str(&self.text).map_err(malformed)?, masked)
            }
            RawLine { blob: Some(chunk), .. } => Line::BlobChunk(chunk),
            RawLine { end: Some(end), .. } => Line::End(end),
            RawLine { .. } => return Err(bad_line("is no part of one")),
        }))
    }
}

impl<R: Read + Seek> Read for BlobReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 && !self.is_last {
            let Some(Line::BlobChunk(chunk)) = self.lines.next().map_err(io::Error::other)? else {
                return Err(io::Error::other("a blob is cut short"));
            };
            let Bytes(bytes) = Bytes::from_base64(&chunk.base64).map_err(io::Error::other)?;
            (self.chunk, self.is_last) = (io::Cursor::new(bytes), chunk.last);
        }
        self.chunk.read(buffer)
    }
}

fn invalid_export(why: &str) -> Error {
    Error::invalid(
        format!("this is not a whole export: {why}"),
        "give exactly what `journal export` printed. If that exited 8, repair its journal first",
    )
}

#[derive(Default)]
pub(super) struct ExportIndex {
    pub(super) operations: HashMap<OperationId, IndexedOperation>,
    /// Where each blob starts.
    pub(super) blobs: HashMap<Digest, u64>,
    pub(super) end: u64,
    pub(super) name: ExportName,
    /// Set if the exported journal is a backup.
    pub(super) backup: Option<BackupMarker>,
}

/// One operation's entries, since it was last pruned or repaired.
#[derive(Default)]
pub(super) struct IndexedOperation {
    /// Where the first of them starts.
    pub(super) offset: u64,
    pub(super) changes: Vec<StateChange>,
    is_masked: bool,
    is_open: bool,
}

/// Identifies an entry within its operation, even after masking or pruning.
pub(super) type StateChange = (Timestamp, State);

pub(super) fn change(entry: &Entry) -> Option<StateChange> {
    Some((entry.at, entry.state?))
}

impl ExportIndex {
    pub(super) fn of(lines: &mut LineReader<impl Read + Seek>) -> Result<Self> {
        let Some(Line::Header(Header { journal, at, masked, backup, .. })) = lines.next()? else {
            return Err(invalid_export("its first line is missing"));
        };
        let journal = if masked { journal } else { pseudonym_of_journal(journal) };
        let name = ExportName { journal, at };
        let (mut index, mut hasher) =
            (Self { name, backup, ..Self::default() }, blake3::Hasher::new());
        let end = loop {
            hasher.update(lines.text.as_bytes()).update(b"\n");
            let offset = lines.offset;
            match lines.next()? {
                Some(Line::Entry(entry, is_masked)) => index.add(&entry, offset, is_masked)?,
                Some(Line::BlobChunk(chunk)) => {
                    index.blobs.extend((chunk.offset == 0).then_some((chunk.blake3, offset)))
                }
                Some(Line::End(end)) => break end,
                Some(Line::Header(_)) | None => {
                    return Err(invalid_export("its last line is missing"));
                }
            }
        };
        if end.blake3 != hasher.finalize().into() {
            return Err(invalid_export("it does not match the hash in its last line"));
        }
        index.end = lines.offset;
        if lines.next()?.is_some() {
            return Err(invalid_export("it goes on after its last line"));
        }
        // Recovery of a masked, unsettled operation would rely on altered evidence.
        let in_doubt = index.operations.iter().filter(|(_, op)| op.is_masked && op.is_open);
        let Some(id) = in_doubt.map(|(id, _)| id).min() else { return Ok(index) };
        let message = format!("{id} is not settled, and the export has masked a part of it");
        Err(Error::invalid(message, "settle it first, or export with `--unmasked`"))
    }

    fn add(&mut self, entry: &Entry, offset: u64, is_masked: bool) -> Result<()> {
        let Some(change) = change(entry).filter(|_| !entry.op.is_internal()) else { return Ok(()) };
        if is_masked && entry.op.as_str().contains(PSEUDONYM_START) {
            let id = &entry.op;
            let message = format!(
                "the export has masked a hash in the ID {id}, so it cannot keep that operation from running again"
            );
            return Err(Error::invalid(message, "export with `--unmasked`"));
        }
        let op = self.operations.entry(OperationId::new(entry.op.as_str())?).or_default();
        if op.changes.is_empty() || entry.is_restatement() {
            *op = IndexedOperation {
                offset,
                changes: Vec::with_capacity(2),
                ..IndexedOperation::default()
            };
        }
        op.changes.push(change);
        (op.is_masked, op.is_open) = (op.is_masked || is_masked, entry.open);
        Ok(())
    }
}
