//! Positions in a journal's history.

use serde::{Deserialize, Serialize, Serializer};

/// A record's number. The first is 1, and only rewriting a segment leaves gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Seq(pub(crate) u64);

impl Seq {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) struct ChainHash(#[serde(deserialize_with = "hex::deserialize")] pub(super) [u8; 16]);

impl ChainHash {
    pub(super) fn from_digits(digits: &[u8]) -> Option<Self> {
        const_hex::decode_to_array(digits).ok().map(Self)
    }

    pub(super) fn digits(self) -> [u8; 32] {
        let mut digits = [0; 32];
        const_hex::encode_to_slice(self.0, &mut digits).expect("each byte has two digits");
        digits
    }
}

impl Serialize for ChainHash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.digits()).expect("digits are text"))
    }
}

/// Where a record lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) seq: Seq,
    pub(crate) segment: u32,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Place {
    pub(super) fn end(self) -> u32 {
        self.offset + self.len
    }
}

/// Consecutive records of one segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    /// The first entry's number, and where all the records lie.
    pub(super) start: Place,
    /// The last entry's number.
    pub(super) last: Seq,
}

impl Span {
    /// Joining spans stops here, since a span is read into memory whole.
    const MAX_BYTES: u32 = 256 << 10;

    pub(super) fn of(place: Place) -> Self {
        Self { start: place, last: place.seq }
    }

    /// Takes in a span that starts no earlier, if they overlap or no more than `max_gap` bytes lie
    /// between them. Returns whether it has.
    pub(super) fn absorb(&mut self, next: Self, max_gap: u32) -> bool {
        let (start, end) = (self.start.offset, self.start.end().max(next.start.end()));
        let is_near = next.start.offset.saturating_sub(self.start.end()) <= max_gap
            && end - start <= Self::MAX_BYTES;
        let joins =
            self.start.segment == next.start.segment && (is_near || next.start.seq <= self.last);
        if joins {
            (self.start.len, self.last) = (end - start, self.last.max(next.last));
        }
        joins
    }
}

/// A record's place and hash. The hash covers all earlier records. The default is the log's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub(crate) place: Place,
    pub(crate) hash: ChainHash,
}

/// A point in a scan. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor(pub(super) Bookmark);

impl Cursor {
    /// For a store that has no segments.
    pub(super) fn new(seq: u64, hash: [u8; 16]) -> Self {
        Self(Bookmark { place: Place { seq: Seq(seq), ..Place::default() }, hash: ChainHash(hash) })
    }

    /// Grows from each entry to the next, and stays the same through pruning.
    pub(crate) fn position(self) -> u64 {
        self.0.place.seq.0
    }

    /// The hash of the entry as it is stored.
    pub(crate) fn hash(&self) -> &[u8] {
        &self.0.hash.0
    }
}
