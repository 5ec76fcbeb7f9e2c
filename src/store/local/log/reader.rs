//! Follows the chain of records, from segment to segment, for as long as it holds.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::draft::Draft;
use super::record::{self, Bookmark, Head, Header, MAX_RECORD_BYTES, Place};
use super::segment::{self, Segment, Segments, damage};
use crate::error::{Error, Result};

/// Needs no lock: a record that is whole and chained is never changed or cut.
#[derive(Debug)]
pub(crate) struct Reader {
    pub(super) segments: Arc<Segments>,
    /// The segment that holds `last`.
    pub(super) segment: Arc<Segment>,
    pub(super) last: Bookmark,
    /// The successor, if `last` is a seal.
    sealed_for: Option<u32>,
    /// Bytes read ahead. Those from `consumed` on come right after `last`.
    ahead: Vec<u8>,
    consumed: usize,
    stopped_at_zero: bool,
}

pub(crate) struct Record<'a> {
    pub(crate) place: Place,
    pub(crate) head: Head,
    pub(super) line: &'a [u8],
    segment: &'a Segment,
}

impl Record<'_> {
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        segment::parse(self.line, &self.segment.path, self.place.offset)
    }
}

impl Reader {
    /// Starts after the record that `bookmark` names, once the log is found to hold it.
    pub(crate) fn after(segments: Arc<Segments>, bookmark: Bookmark) -> Result<Self> {
        let place = bookmark.place;
        let mut reader = Self::within(segments, place.segment.max(1))?;
        if bookmark == Bookmark::default() {
            return Ok(Self { last: bookmark, ..reader });
        }
        let Self { segment, segments, .. } = &reader;
        let line = segment.read(place.offset, place.len as usize)?;
        let head = segment::is_record(&line, place.seq)
            .then(|| segment::parse::<Head>(&line, &segment.path, place.offset));
        match (head.transpose()?, segment.header.is_rewritten()) {
            (Some(head), _) if head.link() == bookmark.hash => {
                (reader.last, reader.sealed_for) = (bookmark, head.next);
            }
            (_, true) => reader.skip_through(place)?,
            (None, false) => return Err(segments.unreadable(place)),
            (Some(_), false) => {
                let what = "this is not the record that the index saw here";
                return Err(damage(&segment.path, place.offset, what));
            }
        }
        Ok(reader)
    }

    /// Starts after the header of a segment.
    pub(crate) fn within(segments: Arc<Segments>, number: u32) -> Result<Self> {
        let segment = Arc::new(segments.open_to_follow(number)?);
        let last = segment.start.0;
        Ok(Self {
            segments,
            segment,
            last,
            sealed_for: None,
            ahead: Vec::new(),
            consumed: 0,
            stopped_at_zero: false,
        })
    }

    /// Finds a place again by its number, since the record may have moved or been left out.
    fn skip_through(&mut self, place: Place) -> Result<()> {
        while self.last.place.seq < place.seq {
            let before = self.last;
            if self.is_at_seal() || self.next()?.is_none() {
                return Err(self.segments.unreadable(place));
            }
            if self.last.place.seq > place.seq {
                self.sealed_for = None;
                self.move_past(before);
                break;
            }
        }
        Ok(())
    }

    /// The start of a replacement for the present segment.
    pub(crate) fn draft_of_replacement(&self) -> Draft {
        let Segment { header, start: (start, prev), .. } = *self.segment;
        let header = Header { generation: header.generation + 1, bytes: 0, ..header };
        Draft::new(header, start.place.seq, prev)
    }

    pub(crate) fn segment_bytes(&self) -> u32 {
        self.segment.header.bytes
    }

    pub(crate) fn last(&self) -> Bookmark {
        self.last
    }

    /// Whether the present segment is still found under the path that it was opened by.
    pub(crate) fn is_in_place(&self) -> std::io::Result<bool> {
        Ok(self.segment.file.is_at(&self.segment.path)? == Some(true))
    }

    pub(crate) fn is_at_seal(&self) -> bool {
        self.sealed_for.is_some()
    }

    /// The next record, or `None` where the chain stops. That may be the end of the log, an
    /// append in progress, a tear or damage: [`examine`](super::tail::examine) tells which.
    pub(crate) fn next(&mut self) -> Result<Option<Record<'_>>> {
        let (segment, offset) = match self.sealed_for {
            Some(next) => {
                self.forget_ahead();
                (Arc::new(self.segments.open_to_follow(next)?), 0)
            }
            None => (self.segment.clone(), self.last.place.end()),
        };
        let head = self.chained_head(&segment, offset);
        let Ok(Some((head, len))) = head else {
            self.stopped_at_zero = self.ahead.get(self.consumed) == Some(&0);
            self.forget_ahead(); // It may be an append in progress, and read differently next time.
            return match head? {
                None if offset != 0 => Ok(None),
                _ => Err(damage(&segment.path, 0, "the segment does not continue the chain")),
            };
        };
        let place =
            Place { seq: head.seq, segment: segment.header.number, offset, len: len as u32 };
        self.last = Bookmark { place, hash: head.link() };
        self.segment = segment;
        self.sealed_for = head.next;
        self.consumed += len;
        let line = &self.ahead[self.consumed - len..self.consumed];
        Ok(Some(Record { place, head, line, segment: &self.segment }))
    }

    /// The error for a chain that stops here, although it is known to go on.
    pub(crate) fn broken_chain(&self) -> Error {
        let what = format!("record {} cannot be read", self.last.place.seq.next().0);
        damage(&self.segment.path, self.last.place.end(), what)
    }

    /// Moves to just after a record of this segment, such as one that this process has written.
    pub(super) fn move_past(&mut self, record: Bookmark) {
        self.forget_ahead();
        self.last = record;
    }

    /// Whether the byte at which the chain last stopped was zero, as it is unless something went wrong.
    pub(super) fn stopped_at_zero(&self) -> bool {
        self.stopped_at_zero
    }

    fn chained_head(&mut self, segment: &Segment, offset: u32) -> Result<Option<(Head, usize)>> {
        let Some(len) = self.read_line(segment, offset)? else { return Ok(None) };
        let line = &self.ahead[self.consumed..self.consumed + len];
        if !record::is_intact(line) {
            return Ok(None);
        }
        let head: Head = segment::parse(line, &segment.path, offset)?;
        // It could be anything, such as word that earlier records were lost.
        if head.op.is_none() && head.segment.is_none() && head.next.is_none() {
            let path = segment.path.display();
            return Err(Error::newer_format(format_args!(
                "{path} has an unknown kind of record at offset {offset}"
            )));
        }
        let follows = head.seq > self.last.place.seq && head.prev == self.last.hash;
        Ok(follows.then_some((head, len)))
    }

    /// Reads ahead until a line is whole, and returns its length.
    fn read_line(&mut self, segment: &Segment, offset: u32) -> Result<Option<usize>> {
        let mut fresh = self.consumed == self.ahead.len();
        loop {
            let unread = &self.ahead[self.consumed..];
            match memchr::memchr2(b'\n', 0, unread) {
                Some(at) if unread[at] == b'\n' => return Ok(Some(at + 1)),
                // Zeros that were read some time ago may have been written over since.
                Some(_) if !fresh => self.forget_ahead(),
                Some(_) => return Ok(None),
                None if unread.len() > MAX_RECORD_BYTES => return Ok(None),
                None => {}
            }
            // Usually nothing is new, so start small; a long run of records doubles the size.
            let size = (2 * self.ahead.len()).clamp(512, 256 << 10);
            self.ahead.drain(..std::mem::take(&mut self.consumed));
            let more = segment.read(offset + self.ahead.len() as u32, size)?;
            if more.is_empty() {
                return Ok(None);
            }
            self.ahead.extend(more);
            fresh = true;
        }
    }

    fn forget_ahead(&mut self) {
        self.ahead.clear();
        self.consumed = 0;
    }
}
