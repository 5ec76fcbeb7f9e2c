//! Reads the log without a lock, and whatever is still intact after damage.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::mark::Mark;
use super::reader::{Reader, Record};
use super::record::{self, Bookmark, Head, Place};
use super::segment::{self, Segments, name_of};
use super::tail;
use crate::error::{ErrorKind, Result};
use crate::model::Entry;
use crate::progress;
use crate::store::Cursor;
use crate::wait::WaitLimit;

const READING: &str = "reading the log";

impl Reader {
    /// Like [`next`](Self::next), but the end of the chain is an error if it is damage.
    /// Returns whether there was a record to `visit`.
    pub(crate) fn visit_next(
        &mut self,
        mark: &Mark,
        visit: impl FnOnce(Record<'_>),
    ) -> Result<bool> {
        // Caught in mid-copy, another process's append can look like anything. Damage stays,
        // so it is believed only if a look that begins after the wait still finds it. One look can
        // outlast the whole wait on a busy machine.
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
            verdict = Some(tail::examine(self, mark.seq()));
        }
    }

    /// Like [`visit_next`](Self::visit_next) until the end, for a reader that has found the end
    /// clean before. Only a kill can have torn it since, and that shows in the very next byte.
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
}

/// Every entry of the log. After damage, it gives one error and goes on with the intact records.
pub(crate) struct Scan {
    segments: Arc<Segments>,
    mark: Arc<Mark>,
    step: Step,
    ready: VecDeque<Result<(Cursor, Entry)>>,
    /// How far the log went at the start, to report progress by.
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
            let Head { seq, hash, op, .. } = segment::parse(line, &path, offset)?;
            if op.is_some() {
                let place = Place { seq, segment: number, offset, len: line.len() as u32 };
                let entry = segment::parse(line, &path, offset);
                self.ready.push_back(entry.map(|entry| (Cursor(Bookmark { place, hash }), entry)));
            }
        }
        Ok(())
    }
}

impl Iterator for Scan {
    type Item = Result<(Cursor, Entry)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !matches!(self.step, Step::End) {
            let Err(error) = self.advance() else { continue };
            self.step = match (&self.step, error.kind()) {
                (Step::Start(after), ErrorKind::Damaged) => {
                    Step::Salvage(after.place.segment, after.place.end())
                }
                (Step::Chain(reader), ErrorKind::Damaged) => {
                    Step::Salvage(reader.last.place.segment, reader.last.place.end())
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
