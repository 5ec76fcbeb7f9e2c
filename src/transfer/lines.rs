//! Reading the lines of an export, from any point in it.

use std::io::{self, BufRead as _, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Error, IoContext as _, Result};
use crate::inspect::export::FORMAT;
use crate::model::{Bytes, Digest, Entry};

/// An entry of a masked export holds its arguments and its result, of up to 64 MiB each.
const MAX_LINE_BYTES: u64 = 256 << 20;

pub(super) enum Line {
    Header,
    /// With whether it is masked.
    Entry(Box<Entry>, bool),
    Piece(Piece),
    End(End),
}

#[derive(Deserialize)]
pub(super) struct Piece {
    pub(super) blake3: Digest,
    pub(super) offset: u64,
    last: bool,
    base64: String,
}

#[derive(Deserialize)]
pub(super) struct End {
    pub(super) blake3: Digest,
}

#[derive(Deserialize)]
struct Keys {
    export: Option<Header>,
    op: Option<IgnoredAny>,
    blob: Option<Piece>,
    end: Option<End>,
    #[serde(default)]
    masked: bool,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

pub(super) struct Lines<R> {
    input: BufReader<R>,
    /// Where the next line starts.
    pub(super) offset: u64,
    /// The last line, as `journal export` wrote it but for its newline.
    pub(super) text: String,
}

/// A blob, from the line that is next.
pub(super) struct Blob<'a, R> {
    lines: &'a mut Lines<R>,
    piece: io::Cursor<Vec<u8>>,
    is_last: bool,
}

impl<R: Read + Seek> Lines<R> {
    pub(super) fn new(mut input: R) -> Result<Self> {
        let offset = input.stream_position().doing("read", Path::new("the export"))?;
        Ok(Self { input: BufReader::new(input), offset, text: String::new() })
    }

    pub(super) fn go_to(&mut self, offset: u64) -> Result<()> {
        if std::mem::replace(&mut self.offset, offset) != offset {
            self.input.seek(SeekFrom::Start(offset)).doing("read", Path::new("the export"))?;
        }
        Ok(())
    }

    pub(super) fn blob_at(&mut self, offset: u64) -> Result<Blob<'_, R>> {
        self.go_to(offset)?;
        Ok(Blob { lines: self, piece: io::Cursor::default(), is_last: false })
    }

    /// An editor or a shell may have added a byte order mark, carriage returns or blank lines.
    pub(super) fn next(&mut self) -> Result<Option<Line>> {
        let (mut line, mut start) = (String::new(), self.offset);
        while line.trim().is_empty() {
            (line, start) = (String::new(), self.offset);
            match self.input.by_ref().take(MAX_LINE_BYTES).read_line(&mut line) {
                Ok(0) => return Ok(None),
                Ok(read) => self.offset += read as u64,
                Err(cause) => {
                    return Err(unfit(format_args!("it cannot be read at byte {start}: {cause}")));
                }
            }
        }
        self.text = line.trim_start_matches('\u{feff}').trim_end().to_owned();
        let malformed = |cause| {
            unfit(format_args!(
                "the line at byte {start} is cut short or is no part of one ({cause})"
            ))
        };
        Ok(Some(match serde_json::from_str(&self.text).map_err(malformed)? {
            Keys { export: Some(Header { format: FORMAT }), .. } => Line::Header,
            Keys { export: Some(Header { format }), .. } => {
                return Err(Error::newer_format(format_args!("the export is in format {format}")));
            }
            Keys { op: Some(_), masked, .. } => {
                Line::Entry(serde_json::from_str(&self.text).map_err(malformed)?, masked)
            }
            Keys { blob: Some(piece), .. } => Line::Piece(piece),
            Keys { end: Some(end), .. } => Line::End(end),
            Keys { .. } => {
                return Err(unfit(format_args!("the line at byte {start} is no part of one")));
            }
        }))
    }
}

impl<R: Read + Seek> Read for Blob<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 && !self.is_last {
            let Some(Line::Piece(piece)) = self.lines.next().map_err(io::Error::other)? else {
                return Err(io::Error::other("a blob is cut short"));
            };
            let Bytes(bytes) = Bytes::from_base64(&piece.base64).map_err(io::Error::other)?;
            (self.piece, self.is_last) = (io::Cursor::new(bytes), piece.last);
        }
        self.piece.read(buffer)
    }
}

pub(super) fn unfit(why: impl std::fmt::Display) -> Error {
    Error::invalid(
        format!("this is not a whole export: {why}"),
        "give exactly what `journal export` printed. If that exited 8, repair its journal first",
    )
}
