//! Reads the log in large pieces, and checks and parses them on several threads.
//!
//! It handles only the usual case. At the first thing that is not an intact record of the chain, it
//! stops without a word, and a [`Reader`] takes over to find out what that is.

use std::sync::Arc;

use super::reader::Reader;
use super::record::{self, Head};
use super::segment::{Segment, Segments};
use crate::parallel::{Job, MapInOrder};
use crate::store::position::{Bookmark, ChainHash, Cursor, Place, Seq, Span};
use crate::store::stored::{Piece, Stored};

/// More than the largest record. In tests, a few records make several pieces.
const PIECE_BYTES: usize = 256 << 10;
const WANTED_BYTES: usize = if cfg!(test) { 2 << 10 } else { PIECE_BYTES };

/// Yields what `work` makes of each piece's entries, with the piece's last record.
pub(crate) struct ReadAhead<T> {
    pieces: Option<MapInOrder<Pieces, Option<(Ends, T)>>>,
    last: Bookmark,
    sealed_for: Option<u32>,
    until: Seq,
}

/// How a piece joins its neighbours.
struct Ends {
    first: Place,
    prev: ChainHash,
    last: Bookmark,
    sealed_for: Option<u32>,
}

impl<T: Send + 'static> ReadAhead<T> {
    /// Goes on from `reader`, and stops once it has reached the record `until`.
    pub(crate) fn new(reader: Reader, until: Seq, work: Job<Vec<Stored>, T>) -> Self {
        let Reader { segments, segment, last, sealed_for, floor, .. } = reader;
        let offset = if sealed_for.is_some() { segment.header.bytes } else { last.place.end() };
        let pieces = Pieces { segments, segment, offset };
        let check = move |piece| check(piece, floor, until).map(|(ends, all)| (ends, work(all)));
        Self { pieces: Some(MapInOrder::new(pieces, Arc::new(check))), last, sealed_for, until }
    }
}

impl<T: Send + 'static> Iterator for ReadAhead<T> {
    type Item = (Bookmark, T);

    fn next(&mut self) -> Option<Self::Item> {
        let mut pieces = self.pieces.take().filter(|_| self.last.place.seq < self.until)?;
        let (Ends { first, prev, last, sealed_for }, value) = pieces.next()??;
        let expected = match self.sealed_for {
            Some(next) => (next, 0),
            None => (self.last.place.segment.max(1), self.last.place.end()),
        };
        let follows = prev == self.last.hash && first.seq > self.last.place.seq;
        if !follows || (first.segment, first.offset) != expected {
            return None;
        }
        (self.pieces, self.last, self.sealed_for) = (Some(pieces), last, sealed_for);
        Some((last, value))
    }
}

/// Cuts the log into pieces of whole lines. It takes any segment's end for its seal.
struct Pieces {
    segments: Arc<Segments>,
    segment: Arc<Segment>,
    offset: u32,
}

impl Iterator for Pieces {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        loop {
            let mut bytes = self.segment.read(self.offset, PIECE_BYTES).ok()?;
            let (wanted, rest) = bytes.split_at(bytes.len().min(WANTED_BYTES));
            let later = || memchr::memchr(b'\n', rest).map(|at| wanted.len() + at);
            let Some(end) = memchr::memrchr(b'\n', wanted).or_else(later) else {
                let next = self.segments.open_to_follow(self.segment.header.number + 1).ok()?;
                (self.segment, self.offset) = (Arc::new(next), 0);
                continue;
            };
            bytes.truncate(end + 1);
            let (segment, path, offset) =
                (self.segment.header.number, self.segment.path.clone(), self.offset);
            self.offset += bytes.len() as u32;
            return Some(Piece { path, segment, offset, bytes });
        }
    }
}

/// The entries after `floor`, as far as the record `until` or a seal. `None` unless all those records are
/// intact and chained.
fn check(piece: Piece, floor: Seq, until: Seq) -> Option<(Ends, Vec<Stored>)> {
    let (piece, mut start) = (Arc::new(piece), 0);
    let (mut ends, mut entries) = (None::<Ends>, Vec::with_capacity(piece.bytes.len() / 400));
    for end in memchr::memchr_iter(b'\n', &piece.bytes) {
        let (line, offset) = (&piece.bytes[start..=end], piece.offset + start as u32);
        start = end + 1;
        let head = record::is_intact(line).then(|| Head::parse(line))?.ok()?;
        let place = Place { seq: head.seq, segment: piece.segment, offset, len: line.len() as u32 };
        let (last, sealed_for) = (Bookmark { place, hash: head.link() }, head.next);
        let follows = |it: &Ends| head.prev == it.last.hash && head.seq > it.last.place.seq;
        if !head.is_known() || !ends.as_ref().is_none_or(follows) {
            return None;
        }
        let (first, prev) = ends.map_or((place, head.prev), |ends| (ends.first, ends.prev));
        ends = Some(Ends { first, prev, last, sealed_for });
        for (place, entry) in head.packed(place).filter(|(place, _)| place.seq > floor) {
            entries.push(Stored::parsed(Cursor(Bookmark { place, ..last }), entry.clone()));
        }
        if let Head { op: Some(id), state, open, claims, .. } = head {
            entries.push(Stored::in_piece(Cursor(last), id, state, open.then_some(claims), &piece));
        }
        if place.seq >= until || sealed_for.is_some() {
            break;
        }
    }
    Some((ends?, entries))
}

impl Segments {
    /// `None` if the span is not as the index saw it, because it is damaged or has been pruned.
    pub(crate) fn read_span(&self, Span { start, last }: Span) -> Option<Vec<Stored>> {
        let segment = self.open(start.segment).ok()?;
        let bytes = segment.read(start.offset, start.len as usize).ok()?;
        let piece =
            Piece { path: segment.path, segment: start.segment, offset: start.offset, bytes };
        let (_, mut entries) = check(piece, Seq(start.seq.0 - 1), last)?;
        entries.retain(|entry| entry.place().seq <= last);
        let [first, end] = [entries.first()?, entries.last()?].map(Stored::place);
        (first.seq == start.seq && end.seq == last && end.end() == start.end()).then_some(entries)
    }
}
