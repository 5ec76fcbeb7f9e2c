//! Follows the chain of records from segment to segment. Where the chain stops, this tells a torn
//! tail, which no caller was told about, from damage, which may have lost a reported record.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::commit::Mark;
use super::record::{self, Head, Header, MAX_RECORD_BYTES};
use super::rewrite::SegmentBuilder;
use super::segment::{self, Segment, Segments, damage, name_of};
use crate::error::{Error, IoContext as _, Result};
use crate::store::position::{Bookmark, Place, Seq};
use crate::wait::WaitLimit;

/// A reader needs no lock, because a complete and chained record is never changed or cut.
#[derive(Debug)]
pub(crate) struct Reader {
    pub(super) segments: Arc<Segments>,
    /// The segment that holds `last`.
    pub(super) segment: Arc<Segment>,
    pub(super) last: Bookmark,
    /// The next segment's number, if `last` is a seal.
    pub(super) sealed_for: Option<u32>,
    /// The entry that it started after. That may have become part of a pack, which is read whole.
    pub(super) floor: Seq,
    /// Bytes read ahead. Those from `consumed` on come right after `last`.
    ahead: Vec<u8>,
    consumed: usize,
    /// How much to read at first: a little more than there was last time.
    first_read: usize,
    stopped_at_zero: bool,
}

pub(crate) struct Record<'a> {
    pub(crate) place: Place,
    pub(crate) head: Head,
    pub(crate) line: &'a [u8],
    segment: &'a Segment,
}

impl Record<'_> {
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        segment::parse(self.line, &self.segment.path, self.place.offset)
    }
}

impl Reader {
    /// Checks that the log holds the record that `bookmark` names, and starts after it.
    pub(crate) fn after(segments: Arc<Segments>, bookmark: Bookmark) -> Result<Self> {
        let place = bookmark.place;
        let mut reader = Self::within(segments, place.segment.max(1))?;
        if bookmark == Bookmark::default() {
            return Ok(Self { last: bookmark, ..reader });
        }
        reader.floor = place.seq;
        let Self { segment, segments, .. } = &reader;
        let line = segment.read(place.offset, place.len as usize)?;
        let head = segment::is_record(&line, place.seq)
            .then(|| segment::parse_head(&line, &segment.path, place.offset));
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
            floor: Seq::default(),
            ahead: Vec::new(),
            consumed: 0,
            first_read: 512,
            stopped_at_zero: false,
        })
    }

    /// Finds a record by its number, since a rewrite may have moved it or left it out.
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
    pub(crate) fn start_replacement(&self) -> SegmentBuilder {
        let Segment { header, start: (start, prev), .. } = *self.segment;
        let header = Header { generation: header.generation + 1, bytes: 0, ..header };
        SegmentBuilder::new(header, start.place.seq, prev)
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
    /// append in progress, a tear or damage: `examine_tail` tells which.
    pub(crate) fn next(&mut self) -> Result<Option<Record<'_>>> {
        let (segment, offset) = match self.sealed_for {
            Some(next) => {
                self.forget_ahead();
                (Arc::new(self.segments.open_to_follow(next)?), 0)
            }
            None => (self.segment.clone(), self.last.place.end()),
        };
        let head = self.chained_head(&segment, offset);
        let Ok(Some((mut head, len))) = head else {
            self.stopped_at_zero = self.ahead.get(self.consumed) == Some(&0);
            self.first_read = ((self.first_read + 2 * self.consumed) / 2).clamp(512, 16 << 10);
            self.forget_ahead(); // It may be an append in progress, and read differently next time.
            return match head? {
                None if offset != 0 => Ok(None),
                _ => Err(damage(&segment.path, 0, "the segment does not continue the chain")),
            };
        };
        let place =
            Place { seq: head.seq, segment: segment.header.number, offset, len: len as u32 };
        if let Some(pack) = &mut head.pruned {
            pack.0.retain(|(back, _)| place.seq.0.saturating_sub(*back) > self.floor.0);
        }
        self.last = Bookmark { place, hash: head.link() };
        self.segment = segment;
        self.sealed_for = head.next;
        self.consumed += len;
        let line = &self.ahead[self.consumed - len..self.consumed];
        Ok(Some(Record { place, head, line, segment: &self.segment }))
    }

    /// Like [`next`](Self::next), but the end of the chain is an error if it is damage.
    /// Returns whether there was a record to `visit`.
    pub(crate) fn visit_next(
        &mut self,
        mark: &Mark,
        visit: impl FnOnce(Record<'_>),
    ) -> Result<bool> {
        // Another process's unfinished append can look like damage. Real damage persists, so it is
        // reported only if a check that starts after the wait still finds it. On a busy machine,
        // one check can take longer than the whole wait.
        let wait_limit = WaitLimit::new(Duration::from_millis(50));
        let (mut verdict, mut is_last_look) = (None, false);
        loop {
            if let Some(record) = self.next()? {
                visit(record);
                return Ok(true);
            }
            match verdict {
                Some(Ok(_)) => return Ok(false),
                Some(Err(error)) if is_last_look => return Err(error),
                Some(Err(_)) => is_last_look = !wait_limit.pause(),
                None => {}
            }
            verdict = Some(self.examine_tail(mark.seq()));
        }
    }

    /// Visits all new records, for a reader that has found the end of the log clean before. Only a
    /// kill can have torn the log since, and that shows in the very next byte.
    pub(crate) fn visit_new(
        &mut self,
        mark: &Mark,
        mut visit: impl FnMut(Record<'_>),
    ) -> Result<()> {
        let marked = mark.seq();
        while let Some(record) = self.next()? {
            visit(record);
        }
        if marked > self.last.place.seq || !self.stopped_at_zero() {
            while self.visit_next(mark, &mut visit)? {}
        }
        Ok(())
    }

    /// Examines everything past the point where the reader stopped. `durable` is a record that was
    /// known to be synced before the reader stopped.
    pub(super) fn examine_tail(&self, durable: Seq) -> Result<Tail> {
        check_segments(self)?;
        // A rewritten segment is created whole, with its seal, so it cannot be torn.
        if self.segment.header.is_rewritten() {
            return Err(self.broken_chain());
        }
        let (missing, offset) = (self.last.place.seq.next(), self.last.place.end());
        let rest = written_part(self, offset)?;
        let what = match classify(&rest, offset as usize, missing, durable) {
            Ok(()) if rest.is_empty() => return Ok(Tail::Clean),
            Ok(()) => return Ok(Tail::Torn(rest)),
            Err(Damage::WasDurable) => "was durable, and cannot be read",
            Err(Damage::NotATear) => "is altered",
        };
        Err(damage(&self.segment.path, offset, format_args!("record {} {what}", missing.0)))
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

    /// Whether the chain last stopped at a zero byte, as it does at a clean end.
    pub(super) fn stopped_at_zero(&self) -> bool {
        self.stopped_at_zero
    }

    fn chained_head(&mut self, segment: &Segment, offset: u32) -> Result<Option<(Head, usize)>> {
        let Some(len) = self.read_line(segment, offset)? else { return Ok(None) };
        let line = &self.ahead[self.consumed..self.consumed + len];
        if !record::is_intact(line) {
            return Ok(None);
        }
        let head = segment::parse_head(line, &segment.path, offset)?;
        if !head.is_known() {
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
            // Usually nothing is new, so start small. A long run of records increases the size.
            let size = (4 * self.ahead.len()).clamp(self.first_read, 256 << 10);
            self.ahead.drain(..std::mem::take(&mut self.consumed));
            let more = segment.read(offset + self.ahead.len() as u32, size)?;
            if more.is_empty() {
                return Ok(None);
            }
            self.ahead.extend_from_slice(&more);
            fresh = true;
        }
    }

    fn forget_ahead(&mut self) {
        self.ahead.clear();
        self.consumed = 0;
    }
}

/// The unit that a disk writes whole or not at all.
const SECTOR: usize = 512;

/// Written at the end of the chain while a torn tail is being cleared. Every record starts with
/// this byte, so the tail still reads as torn whatever else remains of it.
pub(super) const CUTTING: &[u8] = b"{";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Tail {
    Clean,
    /// What an interrupted append left, from the end of the chain to the last byte that is not zero.
    Torn(Vec<u8>),
}

/// Whether `rest`, which runs from `offset` to the end of a file, shows that nothing is lost.
pub(super) fn is_harmless(rest: &[u8], offset: usize, missing: Seq, durable: Seq) -> bool {
    let written = written_len(rest);
    // Without a zero at its end, the file may have been cut short in the middle of its records.
    written < rest.len() && classify(&rest[..written], offset, missing, durable).is_ok()
}

#[derive(Debug, PartialEq, Eq)]
enum Damage {
    WasDurable,
    NotATear,
}

/// `rest` starts at `offset`, where record `missing` would be, and has no zeros at its end.
fn classify(rest: &[u8], offset: usize, missing: Seq, durable: Seq) -> Result<(), Damage> {
    // Records that share a sync reach the disk in any order. So an intact record after the gap
    // proves damage only if it says that the missing record was durable.
    let vouches =
        |line| serde_json::from_slice(line).is_ok_and(|head: Head| head.durable >= missing);
    if durable >= missing || record::intact_lines(rest).any(|(_, line)| vouches(line)) {
        return Err(Damage::WasDurable);
    }
    // A tear leaves zeros where a write did not reach the disk. Any other flaw is an alteration of
    // written bytes, and the record may be the `executing` of an effect that ran.
    let is_tear = match memchr::memchr2(0, b'\n', rest) {
        None => {
            !rest.split_last().is_some_and(|(_, most)| record::is_intact(&[most, b"\n"].concat()))
        }
        Some(at) if rest[at] == b'\n' => false,
        Some(hole) => {
            let starts_a_write_or_sector =
                hole <= CUTTING.len() || (offset + hole).is_multiple_of(SECTOR);
            let to_sector_end = SECTOR - (offset + hole) % SECTOR;
            starts_a_write_or_sector && rest[hole..].iter().take(to_sector_end).all(|&b| b == 0)
        }
    };
    if is_tear { Ok(()) } else { Err(Damage::NotATear) }
}

fn written_part(reader: &Reader, offset: u32) -> Result<Vec<u8>> {
    const CHUNK: usize = 64 << 10;
    static ZEROS: [u8; CHUNK] = [0; CHUNK];
    let mut len = 0;
    let (segment, mut buffer) = (&reader.segment, vec![0; CHUNK]);
    for start in (offset..segment.header.bytes).step_by(CHUNK) {
        let wanted = &mut buffer[..CHUNK.min((segment.header.bytes - start) as usize)];
        let read = segment.file.read_at(start.into(), wanted).doing("read", &segment.path)?;
        if buffer[..read] != ZEROS[..read] {
            len = (start - offset) as usize + written_len(&buffer[..read]);
        }
    }
    // A writer may have cut the tail since it was measured.
    let mut rest = reader.segment.read(offset, len)?;
    rest.truncate(written_len(&rest));
    Ok(rest)
}

/// Listing more would make opening slower as the log grows. In a longer log, an old segment that is
/// missing is found as any old damage is: when one of its records is wanted, or by a scan.
const MOST_LISTED_SEGMENTS: u32 = 64;

/// Every segment up to the current one must exist. A crash between creating the next one and
/// sealing this one leaves one more, which must hold only its header.
fn check_segments(reader: &Reader) -> Result<()> {
    let (segments, current) = (&reader.segments, reader.segment.header.number);
    let (mut numbers, mut first) = (Vec::new(), 1);
    if current <= MOST_LISTED_SEGMENTS {
        numbers = segments.numbers()?;
    } else {
        first = current;
        for number in current..=current + 2 {
            numbers.extend(segments.exists(number)?.then_some(number));
        }
    }
    if let Some(missing) = (first..=current).find(|number| numbers.binary_search(number).is_err()) {
        return Err(Error::missing(&segments.path.join(name_of(missing))));
    }
    for &number in numbers.iter().filter(|&&number| number > current) {
        let bytes = segments.open(number)?.read(0, usize::MAX)?;
        let after_header = bytes.iter().skip_while(|&&byte| byte != b'\n').skip(1);
        if number > current + 1 || after_header.into_iter().any(|&byte| byte != 0) {
            let what = format_args!("the chain stops here, but {} goes on", name_of(number));
            return Err(damage(&reader.segment.path, reader.last.place.end(), what));
        }
    }
    Ok(())
}

/// The length of `bytes` without the zeros at its end.
fn written_len(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::super::record::encode;
    use super::*;

    const OFFSET: usize = 300;

    /// Record `seq`, some sectors long.
    fn line(seq: u64, durable: u64) -> Vec<u8> {
        let place = Place { seq: Seq(seq - 1), ..Place::default() };
        let body = format!(r#"{{"op":"{}"}}"#, "x".repeat(1500));
        encode(&Bookmark { place, ..Bookmark::default() }, Seq(durable), &body)
    }

    fn verdict(mut rest: Vec<u8>, durable: u64) -> Result<(), Damage> {
        rest.truncate(written_len(&rest));
        classify(&rest, OFFSET, Seq(5), Seq(durable))
    }

    fn without_sector(mut bytes: Vec<u8>, sector: usize) -> Vec<u8> {
        let end = bytes.len().min((sector + 1) * SECTOR - OFFSET);
        bytes[(sector * SECTOR).saturating_sub(OFFSET)..end].fill(0);
        bytes
    }

    #[test]
    fn every_prefix_and_every_lost_sector_is_a_tear() {
        for len in 0..line(5, 4).len() {
            assert_eq!(verdict(line(5, 4)[..len].to_vec(), 4), Ok(()));
        }
        for sector in 0..4 {
            let both = [line(5, 4), line(6, 4)].concat();
            assert_eq!(verdict(without_sector(both, sector), 4), Ok(()));
        }
    }

    #[test]
    fn the_same_holes_are_damage_once_anything_says_the_record_was_durable() {
        assert_eq!(verdict(Vec::new(), 5), Err(Damage::WasDurable));
        for sector in 0..3 {
            let both = [line(5, 4), line(6, 5)].concat();
            assert_eq!(verdict(without_sector(both, sector), 4), Err(Damage::WasDurable));
        }
    }

    #[test]
    fn a_changed_byte_in_the_last_record_is_damage() {
        let mut without_newline = line(5, 4);
        *without_newline.last_mut().unwrap() ^= 1;
        assert_eq!(verdict(without_newline, 4), Err(Damage::NotATear));
        for at in 0..line(5, 4).len() - 1 {
            for change in [|byte: u8| byte ^ 1, |_| 0] {
                let mut rest = line(5, 4);
                rest[at] = change(rest[at]);
                assert_eq!(verdict(rest, 4), Err(Damage::NotATear), "at {at}");
            }
        }
    }
}
