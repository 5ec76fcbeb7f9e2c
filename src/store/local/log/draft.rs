//! A whole segment, put together in memory to take the place of another.

use serde::Serialize;
use serde_json::json;

use super::reader::Record;
use super::record::{self, Bookmark, ChainHash, Header, Seq};

/// Its records keep their numbers, and are chained anew. The header and the seal tie it to its
/// neighbours just as the original was tied, so that they need not change.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(super) header: Header,
    seq: Seq,
    pub(super) prev: ChainHash,
    records: Vec<(Seq, Vec<u8>)>,
}

impl Draft {
    /// `seq` and `prev` are the header's.
    pub(super) fn new(header: Header, seq: Seq, prev: ChainHash) -> Self {
        Self { header, seq, prev, records: Vec::new() }
    }

    pub(crate) fn keep(&mut self, record: &Record<'_>) {
        self.keep_line(record.place.seq, record.line);
    }

    pub(super) fn keep_line(&mut self, seq: Seq, line: &[u8]) {
        self.records.push((seq, record::fields(line).to_vec()));
    }

    pub(crate) fn add(&mut self, seq: Seq, body: &impl Serialize) {
        self.records.push((seq, fields_of(body)));
    }

    /// `original` is the seal that the successor's header follows.
    pub(crate) fn seal(&mut self, original: Bookmark) {
        let seal = json!({ "next": self.header.number + 1, "anchor": original.hash });
        self.add(original.place.seq, &seal);
    }

    /// The file's content: the records, and then `header.bytes` of room for more.
    pub(super) fn content(&self) -> Vec<u8> {
        // The header gives the size, so it is measured with as many digits as a size can have.
        let bytes = (self.lines(u32::MAX).len() as u32).saturating_add(self.header.bytes);
        let mut content = self.lines(bytes);
        content.resize(bytes as usize, 0);
        content
    }

    fn lines(&self, bytes: u32) -> Vec<u8> {
        let header = (self.seq, fields_of(&json!({ "segment": Header { bytes, ..self.header } })));
        let (mut lines, mut prev) = (Vec::new(), self.prev);
        for (seq, fields) in [&header].into_iter().chain(&self.records) {
            // The file appears whole or not at all, so each record vouches for those before it.
            prev = record::frame(&mut lines, (*seq, Seq(seq.0 - 1), prev), fields);
        }
        lines
    }
}

fn fields_of(body: &impl Serialize) -> Vec<u8> {
    let object = serde_json::to_vec(body).expect("a record is JSON");
    object[1..object.len() - 1].to_vec()
}
