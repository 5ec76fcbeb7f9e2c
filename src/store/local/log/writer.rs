//! Appends to the log, beside any number of other processes.
//!
//! An append takes the lock, reads what others added, writes, and releases the lock. The sync
//! comes after, outside the lock, and is shared.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::commit::GroupCommit;
use super::mark::Mark;
use super::reader::{Reader, Record};
use super::record::{self, Bookmark, FRAME_BYTES, MAX_RECORD_BYTES, Place};
use super::segment::name_of;
use super::tail::{self, CUTTING, Tail};
use crate::disk::{Access, File, Lock};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::wait::Patience;

/// Appends take microseconds, so a process that holds the lock this long is stopped or stuck.
pub(crate) const LOCK_LIMIT: Duration = Duration::from_secs(30);

/// Enough for the seal, and for a successor's header.
const SEAL_BYTES: u32 = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) first_segment: u32,
    pub(crate) largest_segment: u32,
    /// The end of each segment that only outcomes may use, and only if no new one can be made.
    pub(crate) reserve: u32,
}

#[derive(Debug)]
pub(crate) struct Writer {
    pub(crate) commit: Arc<GroupCommit>,
    /// The log directory itself, which unlike a lock file nobody deletes as stale.
    lock: Arc<dyn File>,
    sizes: Sizes,
    /// The segment in which this handle has rewritten what was not yet durable.
    adopted: u32,
}

/// The fields of a record that is yet to be written, as a JSON object.
#[derive(Debug)]
pub(crate) struct Body {
    json: Vec<u8>,
    may_use_reserve: bool,
}

impl Body {
    pub(crate) fn new(json: Vec<u8>, may_use_reserve: bool) -> Result<Self> {
        if json.len() + FRAME_BYTES > MAX_RECORD_BYTES {
            let message = format!("a record of {} bytes is too large for the log", json.len());
            return Err(Error::invalid(message, "split the work into several operations"));
        }
        Ok(Self { json, may_use_reserve })
    }

    fn bytes(&self) -> u32 {
        (self.json.len() + FRAME_BYTES) as u32
    }
}

/// The append lock.
#[must_use]
pub(crate) struct Turn(Arc<dyn File>);

impl Turn {
    pub(crate) fn take(
        lock: Arc<dyn File>,
        patience: &Patience,
        path: &std::path::Path,
    ) -> Result<Self> {
        if patience.until(|| lock.try_lock(&Lock::Whole)).doing("lock", path)? {
            return Ok(Self(lock));
        }
        Err(Error::new(
            ErrorKind::Busy,
            format!("another process has held {} locked for {LOCK_LIMIT:?}", path.display()),
            "find the stopped or stuck process that has it open, and continue or end it",
        ))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Err(error) = self.0.unlock(&Lock::Whole) {
            tracing::warn!(%error, "the append lock is held until the journal is closed");
        }
    }
}

impl Writer {
    pub(crate) fn new(reader: &Reader, mark: Arc<Mark>, sizes: Sizes) -> Result<Self> {
        let segments = &reader.segments;
        let lock = segments.dir.open_for_locks(".", Access::Read).doing("open", &segments.path)?;
        let commit = GroupCommit::new(mark, reader.last, reader.segment.clone());
        Ok(Self { commit: Arc::new(commit), lock: lock.into(), sizes, adopted: 0 })
    }

    /// Reads the records that others have added. They may be in the page cache alone.
    pub(crate) fn catch_up(
        &mut self,
        reader: &mut Reader,
        mut visit: impl FnMut(Record<'_>),
    ) -> Result<()> {
        loop {
            if reader.is_at_seal() {
                // Whoever wrote the seal may have died before syncing it. A power cut would then
                // cut off the successor, and all that we are about to put in it.
                self.adopt(reader)?;
                self.commit.wait_for(reader.last.place.seq)?;
            }
            let Some(record) = reader.next()? else { return self.adopt(reader) };
            let seen = Bookmark { place: record.place, hash: record.head.link() };
            self.commit.note_record(seen, record.head.durable);
            visit(record);
        }
    }

    /// Takes on the duty to sync all that `reader` has read.
    ///
    /// If a sync failed before we opened this segment, its pages still read well, count as clean,
    /// and will never be written. Writing them again puts them into our next sync.
    fn adopt(&mut self, reader: &Reader) -> Result<()> {
        let (segment, last) = (&reader.segment, reader.last.place);
        if self.adopted != last.segment {
            let marked @ Bookmark { place: mark, .. } = self.commit.mark.read();
            self.commit.note_mark(marked);
            if self.commit.durable()? < last.seq && mark.segment <= last.segment {
                let start =
                    if mark.segment == last.segment { mark.end().min(last.offset) } else { 0 };
                segment.write(start, &segment.read(start, (last.end() - start) as usize)?)?;
            }
            self.adopted = last.segment;
        }
        self.commit.note_written(reader.last, segment);
        Ok(())
    }

    /// Takes the append lock, catches up, and makes sure that the log ends cleanly.
    ///
    /// A power cut can leave pieces anywhere past the end, so a new handle looks `thoroughly`.
    /// After that only a kill can tear the log, and that shows in the very next byte.
    pub(crate) fn take_turn(
        &mut self,
        reader: &mut Reader,
        patience: &Patience,
        thoroughly: bool,
        visit: impl FnMut(Record<'_>),
    ) -> Result<Turn> {
        self.commit.durable()?;
        let turn = Turn::take(self.lock.clone(), patience, &reader.segments.path)?;
        let marked = self.commit.mark.read();
        self.catch_up(reader, visit)?;
        if (thoroughly || marked.place.seq > reader.last.place.seq || !reader.stopped_at_zero())
            && let Tail::Torn(bytes) = tail::examine(reader, marked.place.seq)?
        {
            self.cut(reader, &bytes)?;
        }
        self.commit.note_mark(marked);
        Ok(turn)
    }

    fn cut(&self, reader: &Reader, torn: &[u8]) -> Result<()> {
        let (segment, offset) = (&reader.segment, reader.last.place.end());
        let prefix = format!("{}.{offset}", name_of(segment.header.number));
        let kept = reader.segments.path.join(reader.segments.set_aside("torn", &prefix, torn)?);
        // If we die or the sync fails, the zeros read well and the disk still has the old pieces.
        // So the tail stays torn until they are durable, and whoever cuts it next clears it all.
        let mut cleared = vec![0; (segment.header.bytes - offset) as usize];
        cleared[..CUTTING.len()].copy_from_slice(CUTTING);
        segment.write(offset, &cleared)?;
        // Otherwise a power cut could mix the old pieces into the next record, which reads as damage.
        self.commit.sync_now()?;
        segment.write(offset, &[0; CUTTING.len()])?;
        let (bytes, kept) = (torn.len(), kept.display());
        tracing::warn!(bytes, %kept, "cut an unfinished record from the end of the log");
        Ok(())
    }

    /// Makes room for the first of `bodies`, and returns how many of them there is room for.
    pub(crate) fn make_room(
        &mut self,
        _turn: &Turn,
        reader: &mut Reader,
        bodies: &[&Body],
    ) -> Result<usize> {
        let room = |reader: &Reader| reader.segment.header.bytes - reader.last.place.end();
        let (needed, reserve) = (bodies[0].bytes() + SEAL_BYTES, self.sizes.reserve);
        if room(reader) < needed + reserve {
            let bytes =
                reader.segment.header.bytes.saturating_mul(2).min(self.sizes.largest_segment);
            match self.start_segment(reader, bytes.max(needed + reserve + SEAL_BYTES)) {
                Err(error) if error.kind() == ErrorKind::DiskFull => {
                    if !bodies[0].may_use_reserve || reader.is_at_seal() || room(reader) < needed {
                        return Err(error);
                    }
                }
                other => other?,
            }
        }
        let mut left = room(reader).checked_sub(needed + reserve);
        let more = bodies[1..].iter().take_while(|body| {
            left = left.and_then(|left| left.checked_sub(body.bytes()));
            left.is_some()
        });
        Ok(1 + more.count())
    }

    /// Writes records for which there is room. After an error, any number of them may be in the log.
    pub(crate) fn append(
        &mut self,
        _turn: &Turn,
        reader: &mut Reader,
        bodies: &[&Body],
    ) -> Result<Vec<Place>> {
        let (mut last, durable) = (reader.last, self.commit.durable()?);
        let mut lines = Vec::with_capacity(bodies.iter().map(|body| body.bytes() as usize).sum());
        let frame = |body: &&Body| {
            last = record::append(&mut lines, &last, durable, &body.json);
            last
        };
        let records: Vec<_> = bodies.iter().map(frame).collect();
        reader.segment.write(reader.last.place.end(), &lines)?;
        reader.move_past(last);
        records.iter().for_each(|&record| self.commit.note_record(record, durable));
        self.commit.note_written(last, &reader.segment);
        Ok(records.iter().map(|record| record.place).collect())
    }

    /// Seals the present segment before it is full. Returns the size of its successor.
    pub(crate) fn seal(&mut self, _turn: &Turn, reader: &mut Reader) -> Result<u32> {
        self.start_segment(reader, self.sizes.first_segment).map(|()| self.sizes.first_segment)
    }

    /// The successor is durable before the seal names it, and the seal before the successor is used.
    fn start_segment(&mut self, reader: &mut Reader, bytes: u32) -> Result<()> {
        let (header, last) = (reader.segment.header, reader.last.place);
        let (mut line, durable) = (Vec::new(), self.commit.durable()?);
        let seal = record::append(
            &mut line,
            &reader.last,
            durable,
            json!({ "next": header.number + 1 }).to_string().as_bytes(),
        );
        reader.segments.create(header.journal, &seal, durable, bytes)?;
        reader.segment.write(last.end(), &line)?;
        self.catch_up(reader, |_| {})
    }
}
