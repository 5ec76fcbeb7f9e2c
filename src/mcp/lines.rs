//! The stdio transport: one message a line.

use std::io::{self, BufRead, Read, Write};
use std::sync::Mutex;

use super::envelope::Envelope;
use crate::operation::json::MAX_BYTES;
use crate::wait::lock;

pub(super) enum Line {
    /// With its line end, if it had one.
    Whole(Vec<u8>),
    TooLong(Envelope),
}

/// Ends with its input, or at an error.
pub(super) struct Lines<R>(pub(super) R);

impl<R: BufRead> Iterator for Lines<R> {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line).ok()?;
        if line.len() <= MAX_BYTES || line.ends_with(b"\n") {
            return (!line.is_empty()).then_some(Line::Whole(line));
        }
        // Some senders put the ID last, so all of it is read, though none of it is kept.
        let mut rest = RestOfLine { input: &mut self.0, has_ended: false };
        let envelope = Envelope::skim(io::BufReader::new(line.chain(&mut rest)));
        io::copy(&mut rest, &mut io::sink()).ok()?;
        Some(Line::TooLong(envelope))
    }
}

struct RestOfLine<'a, R> {
    input: &'a mut R,
    has_ended: bool,
}

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.has_ended {
            return Ok(0);
        }
        let ready = self.input.fill_buf()?;
        let ready = &ready[..ready.len().min(into.len())];
        let end = memchr::memchr(b'\n', ready);
        let count = end.map_or(ready.len(), |at| at + 1);
        into[..count].copy_from_slice(&ready[..count]);
        self.input.consume(count);
        self.has_ended = end.is_some();
        Ok(count)
    }
}

/// Where any thread can send whole lines.
pub(super) struct Outlet(Mutex<Option<Box<dyn Write + Send>>>);

impl Outlet {
    pub(super) fn new(output: Box<dyn Write + Send>) -> Self {
        Self(Mutex::new(Some(output)))
    }

    /// Returns `false` only if none of it can have been sent.
    pub(super) fn send(&self, line: impl AsRef<[u8]>) -> bool {
        let (mut outlet, line) = (lock(&self.0), line.as_ref());
        let Some(output) = outlet.as_mut() else { return false };
        let sent = match line.ends_with(b"\n") {
            true => output.write_all(line),
            false => output.write_all(&[line, b"\n"].concat()),
        };
        if sent.and_then(|()| output.flush()).is_err() {
            *outlet = None;
        }
        true
    }

    pub(super) fn close(&self) {
        *lock(&self.0) = None;
    }
}
