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

use crate::model::{Claim, OperationId, State};
use crate::store::position::{Bookmark, ChainHash, Place, Seq};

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

/// The fields that the store itself reads. A record has one of `op`, `segment` and `next`.
#[derive(Debug, Deserialize)]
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
    /// The `prev` of the record that follows.
    pub(crate) fn link(&self) -> ChainHash {
        self.anchor.unwrap_or(self.hash)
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

/// The body of an intact line, including any fields that this release does not know.
pub(super) fn fields(line: &[u8]) -> &[u8] {
    let framed = &line[..line.len() - SUFFIX_BYTES];
    framed.splitn(4, |&byte| byte == b',').nth(3).unwrap_or_default()
}

/// The text that record `seq` starts with.
pub(super) fn start_of(Seq(seq): Seq) -> String {
    format!("{START}{seq},")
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
