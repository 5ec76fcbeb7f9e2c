//! Scans the log without taking a lock.

use std::collections::VecDeque;
use std::sync::Arc;

use super::commit::Mark;
use super::reader::Reader;
use super::record::{self, Head};
use super::segment::{self, Segments, name_of};
use crate::error::{ErrorKind, Result};
use crate::model::Entry;
use crate::progress;
use crate::store::position::{Bookmark, Cursor, Place};

pub(crate) const READING: &str = "reading the log";

/// Yields every entry of the log. At damage it yields one error, and then the intact records.
pub(crate) struct Scan {
    segments: Arc<Segments>,
    mark: Arc<Mark>,
    step: Step,
    ready: VecDeque<Result<(Cursor, Entry)>>,
    /// The last durable record when the scan began, for reporting progress.
    total: u64,
}

enum Step {
    Start(Bookmark),
    Chain(Reader),
    /// Salvages this segment from this offset on.
    Salvage(u32, u32),
    End,
}

impl Scan {
    pub(crate) fn new(segments: Arc<Segments>, mark: Arc<Mark>, after: Bookmark) -> Self {
        let total = mark.seq().0;
        Self { segments, mark, step: Step::Start(after), ready: VecDeque::new(), total }
    }

    fn advance(&mut self) -> Result<()> {
        match &mut self.step {
            &mut Step::Start(after) => {
                self.step = Step::Chain(Reader::after(self.segments.clone(), after)?);
            }
            Step::Chain(reader) => {
                let more = reader.visit_next(&self.mark, |record| {
                    let cursor = Cursor(Bookmark { place: record.place, hash: record.head.link() });
                    self.ready.extend(unpack(&record.head, cursor));
                    if record.head.op.is_some() {
                        self.ready.push_back(record.parse().map(|entry| (cursor, entry)));
                    } else if record.head.next.is_some() {
                        progress::report(READING, cursor.position().min(self.total), self.total);
                    }
                })?;
                if !more {
                    self.step = Step::End;
                }
            }
            &mut Step::Salvage(from, offset) => {
                self.step = Step::End;
                if let Some(number) = self.segments.numbers()?.into_iter().find(|&n| n >= from) {
                    self.salvage(number, if number == from { offset } else { 0 })?;
                    self.step = Step::Salvage(number + 1, 0);
                }
            }
            Step::End => {}
        }
        Ok(())
    }

    fn salvage(&mut self, number: u32, start: u32) -> Result<()> {
        let (bytes, path) =
            (self.segments.read_whole(number)?, self.segments.path.join(name_of(number)));
        for (offset, line) in record::intact_lines(bytes.get(start as usize..).unwrap_or_default())
        {
            let offset = start + offset as u32;
            let head = segment::parse_head(line, &path, offset)?;
            let place = Place { seq: head.seq, segment: number, offset, len: line.len() as u32 };
            let cursor = Cursor(Bookmark { place, hash: head.hash });
            self.ready.extend(unpack(&head, cursor));
            if head.op.is_some() {
                let entry = segment::parse(line, &path, offset);
                self.ready.push_back(entry.map(|entry| (cursor, entry)));
            }
        }
        Ok(())
    }
}

fn unpack(head: &Head, Cursor(pack): Cursor) -> impl Iterator<Item = Result<(Cursor, Entry)>> {
    let at = move |place| Cursor(Bookmark { place, ..pack });
    head.packed(pack.place).map(move |(place, entry)| Ok((at(place), entry.clone())))
}

impl Iterator for Scan {
    type Item = Result<(Cursor, Entry)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !matches!(self.step, Step::End) {
            let Err(error) = self.advance() else { continue };
            self.step = match (&self.step, error.kind()) {
                (Step::Start(last) | Step::Chain(Reader { last, .. }), ErrorKind::Damaged) => {
                    Step::Salvage(last.place.segment, last.place.end())
                }
                _ => Step::End,
            };
            self.ready.push_back(Err(error));
        }
        self.ready.pop_front()
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        progress::report(READING, self.total, self.total);
    }
}
