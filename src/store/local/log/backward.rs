//! Scans the log from newer records to older ones, one segment at a time and without a lock.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::record::{self, Head};
use super::segment::{self, Segments, damage, name_of};
use crate::error::{Error, Result};
use crate::model::Entry;
use crate::store::position::{ChainHash, Place, Seq};

/// Yields entries with their numbers. Where the chain is broken, it yields an error and goes on.
pub(crate) struct BackwardScan {
    segments: Arc<Segments>,
    before: Seq,
    /// The number of the segment that is being read.
    number: u32,
    path: PathBuf,
    bytes: Vec<u8>,
    /// Where the segment's unread records lie in `bytes`.
    lines: Vec<Range<usize>>,
    /// The unread tombstones of the last record that was read.
    packed: Vec<(u64, Entry)>,
    /// The hash that the record after the next one names as its `prev`.
    expected: Option<ChainHash>,
}

impl BackwardScan {
    /// Starts at the last record before `before`.
    pub(crate) fn new(segments: Arc<Segments>, before: Seq) -> Result<Self> {
        // A segment whose header is unreadable may hold anything, so it is not skipped.
        let starts_in_time = |&number: &u32| {
            let segment = segments.open_at_any_length(number).ok();
            segment.is_none_or(|segment| segment.start.0.place.seq < before)
        };
        let numbers = segments.numbers()?;
        let last = numbers[..numbers.partition_point(starts_in_time)].last();
        let (number, bytes, lines) = (last.map_or(0, |last| last + 1), Vec::new(), Vec::new());
        Ok(Self {
            segments,
            before,
            number,
            path: PathBuf::new(),
            bytes,
            lines,
            packed: Vec::new(),
            expected: None,
        })
    }

    fn read_earlier_segment(&mut self) -> Result<()> {
        self.number -= 1;
        self.path = self.segments.path.join(name_of(self.number));
        self.bytes = Vec::new(); // So that two segments are never in memory together.
        self.bytes = self.segments.read_whole(self.number)?;
        let lines = record::intact_lines(&self.bytes).map(|(at, line)| at..at + line.len());
        let mut lines: Vec<_> = lines.collect();
        let head = |line: &Range<usize>| Head::parse(&self.bytes[line.clone()]).ok();
        let is_wanted = |head: Head| head.first_seq() < self.before;
        let wanted = lines.partition_point(|line| head(line).is_none_or(is_wanted));
        // A scan that resumes checks the chain from where the last one stopped.
        let resumed_at =
            lines.get(wanted).and_then(head).filter(|it| it.first_seq() == self.before);
        self.expected = resumed_at.map(|head| head.prev).or(self.expected);
        lines.truncate(wanted);
        self.lines = lines;
        Ok(())
    }

    /// Returns `None` for a header, a seal or a pack.
    fn read_record(&mut self, line: Range<usize>) -> Result<Option<(u64, Entry)>> {
        let (bytes, offset) = (&self.bytes[line.clone()], line.start as u32);
        let head = segment::parse_head(bytes, &self.path, offset)?;
        if self.expected.take().is_some_and(|expected| expected != head.link()) {
            let error = self.lost_after(&head, &line);
            self.lines.push(line);
            return Err(error);
        }
        self.expected = Some(head.prev);
        let packed = head.packed(Place { seq: head.seq, ..Place::default() });
        let packed = packed.filter(|(place, _)| place.seq < self.before);
        self.packed = packed.map(|(place, entry)| (place.seq.0, entry.clone())).collect();
        head.op.map(|_| Ok((head.seq.0, segment::parse(bytes, &self.path, offset)?))).transpose()
    }

    fn lost_after(&self, head: &Head, line: &Range<usize>) -> Error {
        let what = format!("record {} cannot be read", head.seq.next().0);
        damage(&self.path, line.end, what)
    }
}

impl Iterator for BackwardScan {
    type Item = Result<(u64, Entry)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(tombstone) = self.packed.pop() {
                return Some(Ok(tombstone));
            }
            let read = match self.lines.pop() {
                Some(line) => self.read_record(line),
                None if self.number > 1 => self.read_earlier_segment().map(|()| None),
                None => return None,
            };
            if let Some(item) = read.transpose() {
                return Some(item);
            }
        }
    }
}
