//! Builds the segments that a prune or a repair puts in the place of others.

use serde::Serialize;
use serde_json::json;

use super::pack::PackBuilder;
use super::record::{self, Header};
use super::segment::{FORMAT_WITH_PACKS, Segments, name_of};
use crate::error::{IoContext as _, Result};
use crate::model::Entry;
use crate::store::position::{Bookmark, ChainHash, Seq};
use crate::store::stored::fields_of_record;
use crate::sys;

impl Segments {
    /// Writes a segment durably, and returns its size. A reader that has the replaced segment open
    /// goes on reading the old file.
    pub(crate) fn install(&self, builder: &SegmentBuilder) -> Result<u32> {
        let (name, content) = (name_of(builder.header.number), builder.content());
        sys::install(&*self.dir, "draft.tmp", |file| {
            file.write_at(0, &content).map(|()| name.clone())
        })
        .doing("write", &self.path.join(&name))?;
        Ok(content.len() as u32)
    }
}

/// A whole segment, built in memory to replace another. Its records keep their numbers and get new
/// hashes. Its header and seal keep the original links, so its neighbours need not change.
#[derive(Debug)]
pub(crate) struct SegmentBuilder {
    pub(super) header: Header,
    seq: Seq,
    pub(super) prev: ChainHash,
    records: Vec<(Seq, Vec<u8>)>,
    /// The tombstones that came after the last record.
    pack: PackBuilder,
}

impl SegmentBuilder {
    /// `seq` and `prev` are the header's.
    pub(super) fn new(header: Header, seq: Seq, prev: ChainHash) -> Self {
        Self { header, seq, prev, records: Vec::new(), pack: PackBuilder::default() }
    }

    pub(crate) fn keep(&mut self, seq: Seq, line: &[u8]) {
        self.end_pack();
        if record::is_pack(line) {
            self.header.format = FORMAT_WITH_PACKS;
        }
        self.records.push((seq, fields_of_record(line).to_vec()));
    }

    pub(crate) fn add(&mut self, seq: Seq, body: &impl Serialize) {
        self.end_pack();
        self.records.push((seq, fields_of(body)));
    }

    /// Only for a segment that will be sealed.
    pub(crate) fn add_tombstone(&mut self, seq: Seq, tombstone: &Entry) {
        if !self.pack.push(seq, tombstone) {
            self.add(seq, tombstone);
        } else if self.pack.is_full() {
            self.end_pack();
        }
    }

    fn end_pack(&mut self) {
        if let Some(seq) = self.pack.seq() {
            self.header.format = FORMAT_WITH_PACKS;
            self.records.push((seq, fields_of(&std::mem::take(&mut self.pack))));
        }
    }

    /// `original` is the seal that the successor's header follows.
    pub(crate) fn seal(&mut self, original: Bookmark) {
        let seal = json!({ "next": self.header.number + 1, "anchor": original.hash });
        self.add(original.place.seq, &seal);
    }

    /// The file's content: the records, and then `header.bytes` of room for more.
    fn content(&self) -> Vec<u8> {
        // The header contains the size, so measure it with the longest possible size.
        let bytes = (self.lines(u32::MAX).len() as u32).saturating_add(self.header.bytes);
        let mut content = self.lines(bytes);
        content.resize(bytes as usize, 0);
        content
    }

    fn lines(&self, bytes: u32) -> Vec<u8> {
        let header = (self.seq, fields_of(&json!({ "segment": Header { bytes, ..self.header } })));
        let (mut lines, mut prev) = (Vec::new(), self.prev);
        for (seq, fields) in [&header].into_iter().chain(&self.records) {
            // The file appears atomically, so each record can declare those before it durable.
            prev = record::frame(&mut lines, (*seq, Seq(seq.0 - 1), prev), fields);
        }
        lines
    }
}

fn fields_of(body: &impl Serialize) -> Vec<u8> {
    let object = serde_json::to_vec(body).expect("a record is JSON");
    object[1..object.len() - 1].to_vec()
}
