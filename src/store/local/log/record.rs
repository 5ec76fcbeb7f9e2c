//! One record: a line of JSON that carries its own hash.
//!
//! ```text
//! {"seq":7,"durable":6,"prev":"<32 hex digits>",…the body's fields…,"hash":"<32 hex digits>"}\n
//! ```
//!
//! `hash` is the first 16 bytes of the BLAKE3 of all that precedes `,"hash"`, and `prev` is the
//! hash of the record before. `durable` is the last record known to be durable when this one was
//! written. JSON holds no raw NUL or newline, so zeros always mean "never written", and a reader
//! can find the next record after damage without trusting a length.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::pack::Pack;
use crate::model::{Claim, Entry, OperationId, State};
use crate::store::position::{Bookmark, ChainHash, Place, Seq};
use crate::store::stored::fields_of_record;

/// Limits what a reader buffers. Large values are stored as blobs, so records stay far smaller.
pub(super) const MAX_RECORD_BYTES: usize = 160 << 10;

/// The most that [`frame`] adds to a body.
pub(super) const FRAME_BYTES: usize = 160;

const START: &str = "{\"seq\":";
/// Arguments can contain text that looks like a record's start. This limits the hashing per line.
const MAX_STARTS: usize = 16;
const HASH_KEY: &[u8] = b",\"hash\":\"";
const END: &[u8] = b"\"}\n";
const SUFFIX_BYTES: usize = HASH_KEY.len() + 32 + END.len();

/// The fields that the store itself reads. A record has one of `op`, `pruned`, `segment` and `next`.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct Head {
    pub(crate) seq: Seq,
    pub(crate) durable: Seq,
    pub(crate) prev: ChainHash,
    pub(crate) hash: ChainHash,
    pub(crate) op: Option<OperationId>,
    pub(crate) state: Option<State>,
    #[serde(default)]
    pub(crate) open: bool,
    #[serde(default)]
    pub(crate) claims: Vec<Claim>,
    pub(super) pruned: Option<Pack>,
    /// Set on the first record of each segment.
    pub(crate) segment: Option<Header>,
    /// Set on the seal, a full segment's last record: the number of its successor.
    pub(crate) next: Option<u32>,
    /// Set on the seal of a segment that was rewritten: the `prev` of its successor's header.
    pub(crate) anchor: Option<ChainHash>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) format: u32,
    pub(crate) journal: Uuid,
    /// Starts at 1, and goes up each time the segment is rewritten, which moves its records.
    pub(crate) generation: u32,
    pub(crate) number: u32,
    /// The size of the file, which never changes.
    pub(crate) bytes: u32,
}

impl Head {
    pub(super) fn parse(line: &[u8]) -> serde_json::Result<Self> {
        Self::of_usual_entry(line).map_or_else(|| serde_json::from_slice(line), Ok)
    }

    /// Reads no more than the start of an entry that is spelled as nearly all are. Every process
    /// reads every other's records, and parsing them whole would take longer than hashing them.
    fn of_usual_entry(line: &[u8]) -> Option<Self> {
        let mut rest = Rest(line);
        let seq = rest.number(START.as_bytes())?;
        let durable = rest.number(b",\"durable\":")?;
        let prev = ChainHash::from_digits(rest.text(b",\"prev\":\"")?)?;
        let op = OperationId::stored(str::from_utf8(rest.text(b",\"op\":\"")?).ok()?);
        rest.text(b",\"at\":\"")?;
        if rest.text(b",\"uptime\":{\"boot\":\"").is_some() {
            rest.text(b",\"micros\":\"")?;
            rest.skip(b"}")?;
        }
        let state = match rest.text(b",\"state\":\"")? {
            b"executing" => State::Executing,
            b"done" => State::Done,
            _ => return None,
        };
        let open = rest.skip(b",\"open\":true").is_some();
        rest.skip(b",\"events\":[").or_else(|| rest.skip(b",\"context\":{"))?;
        let hash = ChainHash::from_digits(line.strip_suffix(END)?.last_chunk::<32>()?)?;
        let (op, state) = (Some(op), Some(state));
        Some(Self { seq, durable, prev, hash, op, state, open, ..Self::default() })
    }

    /// An unknown record is not safe to skip. It might say that earlier records were lost.
    pub(super) fn is_known(&self) -> bool {
        self.has_entries() || self.segment.is_some() || self.next.is_some()
    }

    pub(super) fn has_entries(&self) -> bool {
        self.op.is_some() || self.pruned.is_some()
    }

    /// The tombstones in it, if it is a pack at `place`. Each has its own number in its place.
    pub(crate) fn packed(&self, place: Place) -> impl Iterator<Item = (Place, &Entry)> {
        self.pruned.iter().flat_map(|pack| &pack.0).map(move |(back, entry)| {
            (Place { seq: Seq(place.seq.0.saturating_sub(*back)), ..place }, entry)
        })
    }

    /// The lowest number that it takes up.
    pub(super) fn first_seq(&self) -> Seq {
        let place = Place { seq: self.seq, ..Place::default() };
        self.packed(place).next().map_or(self.seq, |(first, _)| first.seq)
    }

    /// The `prev` of the record that follows.
    pub(crate) fn link(&self) -> ChainHash {
        self.anchor.unwrap_or(self.hash)
    }
}

/// The unread part of a line.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    fn skip(&mut self, expected: &[u8]) -> Option<()> {
        self.0.strip_prefix(expected).map(|rest| self.0 = rest)
    }

    fn number(&mut self, before: &[u8]) -> Option<Seq> {
        self.skip(before)?;
        let digits = self.0.split_off(..self.0.iter().position(|it| !it.is_ascii_digit())?)?;
        str::from_utf8(digits).ok()?.parse().ok().map(Seq)
    }

    /// Reads a string that has no escapes. Otherwise it reads nothing.
    fn text(&mut self, before: &[u8]) -> Option<&'a [u8]> {
        let rest = self.0.strip_prefix(before)?;
        let (text, rest) = rest.split_at(memchr::memchr2(b'"', b'\\', rest)?);
        self.0 = rest.strip_prefix(b"\"")?;
        Some(text)
    }
}

impl Header {
    pub(crate) fn is_rewritten(self) -> bool {
        self.generation > 1
    }
}

/// Adds `body`, a JSON object with at least one field, to `lines` as the record that follows `prev`
/// in its segment.
pub(super) fn append(lines: &mut Vec<u8>, prev: &Bookmark, durable: Seq, body: &[u8]) -> Bookmark {
    let (start, seq) = (lines.len(), prev.place.seq.next());
    let hash = frame(lines, (seq, durable, prev.hash), &body[1..body.len() - 1]);
    let (offset, len) = (prev.place.end(), (lines.len() - start) as u32);
    Bookmark { place: Place { seq, offset, len, ..prev.place }, hash }
}

/// Like [`append`], for a line by itself.
pub(super) fn encode(prev: &Bookmark, durable: Seq, body: &str) -> Vec<u8> {
    let mut line = Vec::with_capacity(body.len() + FRAME_BYTES);
    append(&mut line, prev, durable, body.as_bytes());
    line
}

/// Adds a record to `lines`, given its `seq`, `durable` and `prev`, and returns its hash.
pub(super) fn frame(
    lines: &mut Vec<u8>,
    (Seq(seq), Seq(durable), prev): (Seq, Seq, ChainHash),
    fields: &[u8],
) -> ChainHash {
    let start = lines.len();
    for (key, number) in [(START, seq), (",\"durable\":", durable)] {
        lines.extend_from_slice(key.as_bytes());
        lines.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
    let rest: [&[u8]; _] = [b",\"prev\":\"", &prev.digits(), b"\",", fields];
    rest.iter().for_each(|part| lines.extend_from_slice(part));
    let hash = hash(&lines[start..]);
    [HASH_KEY, &hash.digits(), END].iter().for_each(|part| lines.extend_from_slice(part));
    hash
}

/// The number that a line starts with, whether or not it is intact.
pub(super) fn seq_of(line: &[u8]) -> Option<Seq> {
    Rest(line).number(START.as_bytes())
}

/// Whether an intact line is a pack.
pub(super) fn is_pack(line: &[u8]) -> bool {
    fields_of_record(line).starts_with(b"\"pruned\":")
}

/// Whether `line` is a whole record that matches its own hash. The chain is not checked.
pub(super) fn is_intact(line: &[u8]) -> bool {
    let Some(at) = line.len().checked_sub(SUFFIX_BYTES) else { return false };
    let (covered, suffix) = line.split_at(at);
    let digits = suffix.strip_prefix(HASH_KEY).and_then(|rest| rest.strip_suffix(END));
    digits == Some(&hash(covered).digits())
}

/// The intact records among `bytes`, with their offsets, whatever lies between them.
pub(super) fn intact_lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', bytes).filter_map(move |newline| {
        let from = std::mem::replace(&mut start, newline + 1)
            .max(newline.saturating_sub(MAX_RECORD_BYTES));
        // Damage may have destroyed the newline before a record.
        let starts = memchr::memmem::find_iter(&bytes[from..newline], START).take(MAX_STARTS);
        starts.map(|at| (from + at, &bytes[from + at..=newline])).find(|(_, line)| is_intact(line))
    })
}

fn hash(bytes: &[u8]) -> ChainHash {
    let hash = blake3::hash(bytes);
    ChainHash(std::array::from_fn(|index| hash.as_bytes()[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_the_start_of_an_entry_gives_what_parsing_all_of_it_does() {
        let uptime = r#","uptime":{"boot":"00","micros":"1"}"#;
        let shared = r#","uptime":{"boot":"00","micros":"1","shared":true}"#;
        let states = ["", r#","state":"done""#, r#","state":"executing","open":true"#];
        let claims = r#","claims":["0011223344556677"]"#;
        let mut quick = 0;
        for op in ["a", "é", r#"a\"b"#, r"\u001f", r#"\",\"state\":\"done"#] {
            for (uptime, state) in ["", uptime, shared].iter().flat_map(|a| states.map(|b| (a, b)))
            {
                for rest in ["", claims, r#","context":{"user":"u"}"#] {
                    let body =
                        format!(r#"{{"op":"{op}","at":"t"{uptime}{state}{rest},"events":[]}}"#);
                    let line = encode(&Bookmark::default(), Seq(7), &body);
                    let whole: Head = serde_json::from_slice(&line).unwrap();
                    assert_eq!(format!("{:?}", Head::parse(&line).unwrap()), format!("{whole:?}"));
                    quick += usize::from(Head::of_usual_entry(&line).is_some());
                }
            }
        }
        assert_eq!(quick, 16);
    }
}
