//! Appends to the log, concurrently with any number of other processes.
//!
//! An append takes the lock, reads what others added, writes, and releases the lock. The sync comes
//! after, outside the lock, and is shared.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::commit::{GroupCommit, Mark};
use super::reader::{CUTTING, Reader, Record, Tail};
use super::record::{self, FRAME_BYTES, MAX_RECORD_BYTES};
use super::segment::name_of;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::store::position::{Bookmark, Place, Seq};
use crate::sys::{Access, File, Lock};
use crate::wait::WaitLimit;

/// Appends take microseconds, so a process that holds the lock this long is stopped or stuck.
pub(crate) const LOCK_LIMIT: Duration = Duration::from_secs(30);

/// The lock's holder counts as stuck once the log has not advanced for this long. Creating a
/// segment on a busy disk can take much of this time.
const STUCK_AFTER: Duration = Duration::from_secs(2);

/// The same, for a holder that the system says is stopped.
const STOPPED_AFTER: Duration = Duration::from_millis(50);

/// Enough for the seal, and for a successor's header.
const SEAL_BYTES: u32 = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) first_segment: u32,
    pub(crate) largest_segment: u32,
    /// Bytes at the end of each segment, used only for outcomes when no new segment can be made.
    pub(crate) reserve: u32,
}

#[derive(Debug)]
pub(crate) struct Writer {
    pub(crate) commit: Arc<GroupCommit>,
    /// The log directory itself is locked, because a person might delete a lock file as stale.
    lock: Arc<dyn File>,
    sizes: Sizes,
    /// The segment in which this handle has rewritten what was not yet durable.
    rewritten_segment: u32,
    /// Whether this handle has examined all the bytes past the end of the log.
    has_examined_tail: bool,
    /// How far the log was durable when this handle began to wait for the lock, and when that was.
    waiting: Option<(Seq, Instant)>,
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

impl Writer {
    pub(crate) fn new(reader: &Reader, mark: Arc<Mark>, sizes: Sizes) -> Result<Self> {
        let segments = &reader.segments;
        let lock = segments.dir.open_for_locks(".", Access::Read).doing("open", &segments.path)?;
        let commit = GroupCommit::new(mark, reader.last, reader.segment.clone());
        Ok(Self {
            commit: Arc::new(commit),
            lock: lock.into(),
            sizes,
            rewritten_segment: 0,
            has_examined_tail: false,
            waiting: None,
        })
    }

    /// Reads the records that others have added. They may be in the page cache alone.
    pub(crate) fn catch_up(
        &mut self,
        reader: &mut Reader,
        mut visit: impl FnMut(Record<'_>),
    ) -> Result<()> {
        loop {
            if reader.is_at_seal() {
                // The seal's writer may have died before syncing it. A power cut would then make
                // the next segment unreachable, with everything that we are about to put in it.
                self.include_in_sync(reader)?;
                self.commit.wait_for(reader.last.place.seq)?;
            }
            let Some(record) = reader.next()? else { return self.include_in_sync(reader) };
            let seen = Bookmark { place: record.place, hash: record.head.link() };
            self.commit.note_record(seen, record.head.durable);
            visit(record);
        }
    }

    /// Makes this handle's next sync cover all that `reader` has read.
    ///
    /// If a sync failed before we opened this segment, its pages are still readable, but count as
    /// clean and will never reach the disk. Writing them again puts them into our next sync.
    fn include_in_sync(&mut self, reader: &Reader) -> Result<()> {
        let (segment, last) = (&reader.segment, reader.last.place);
        if self.rewritten_segment != last.segment {
            let marked @ Bookmark { place: mark, .. } = self.commit.mark.read();
            self.commit.note_mark(marked);
            if self.commit.durable()? < last.seq && mark.segment <= last.segment {
                let start =
                    if mark.segment == last.segment { mark.end().min(last.offset) } else { 0 };
                segment.write(start, &segment.read(start, (last.end() - start) as usize)?)?;
            }
            self.rewritten_segment = last.segment;
        }
        self.commit.note_written(reader.last, segment);
        Ok(())
    }

    /// Takes the append lock, catches up, and makes sure that the log ends cleanly. Returns `None`
    /// at once if another process has the lock.
    ///
    /// A power cut can leave fragments anywhere past the end, so the first call examines all of it.
    /// After that only a kill can tear the log, and that shows in the very next byte.
    pub(crate) fn try_lock(
        &mut self,
        reader: &mut Reader,
        visit: impl FnMut(Record<'_>),
    ) -> Result<Option<AppendLock>> {
        self.commit.durable()?;
        let Some(held) = AppendLock::try_take(&self.lock, &reader.segments.path)? else {
            return Ok(None);
        };
        self.waiting = None;
        let marked = self.commit.mark.read();
        self.catch_up(reader, visit)?;
        if (!self.has_examined_tail
            || marked.place.seq > reader.last.place.seq
            || !reader.stopped_at_zero())
            && let Tail::Torn(bytes) = reader.examine_tail(marked.place.seq)?
        {
            self.cut(reader, &bytes)?;
        }
        self.has_examined_tail = true;
        self.commit.note_mark(marked);
        Ok(Some(held))
    }

    /// Call this after `try_lock` has failed. Returns whether one process is keeping the lock, as
    /// opposed to many taking turns with it.
    pub(crate) fn is_holder_stuck(&mut self) -> bool {
        let durable = self.commit.mark.seq();
        self.waiting.take_if(|(seen, _)| *seen != durable);
        let waited = self.waiting.get_or_insert((durable, Instant::now())).1.elapsed();
        waited >= STUCK_AFTER
            || waited >= STOPPED_AFTER && self.lock.lock_holder().is_some_and(|it| it.is_stopped)
    }

    /// The error that names the holder of the lock.
    pub(crate) fn busy(&self, reader: &Reader) -> Error {
        busy(&*self.lock, &reader.segments.path)
    }

    /// Whether `path` leads to the folder of this log. `None` if it leads nowhere.
    pub(crate) fn is_at(&self, path: &Path) -> std::io::Result<Option<bool>> {
        self.lock.is_at(path)
    }

    fn cut(&self, reader: &Reader, torn: &[u8]) -> Result<()> {
        let (segment, offset) = (&reader.segment, reader.last.place.end());
        let prefix = format!("{}.{offset}", name_of(segment.header.number));
        let kept = reader.segments.path.join(reader.segments.set_aside("torn", &prefix, torn)?);
        // After a kill or a failed sync, reads show zeros while the disk has the old fragments. So
        // the tail stays marked as torn until the zeros are durable, and the next cut starts over.
        let mut cleared = vec![0; (segment.header.bytes - offset) as usize];
        cleared[..CUTTING.len()].copy_from_slice(CUTTING);
        segment.write(offset, &cleared)?;
        // Otherwise a power cut could mix old fragments into the next record, which reads as damage.
        self.commit.sync_now()?;
        segment.write(offset, &[0; CUTTING.len()])?;
        let (bytes, kept) = (torn.len(), kept.display());
        tracing::warn!(bytes, %kept, "cut an unfinished record from the end of the log");
        Ok(())
    }

    /// Makes room for the first of `bodies`, and returns how many of them there is room for.
    pub(crate) fn make_room(
        &mut self,
        _held: &AppendLock,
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
        _held: &AppendLock,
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

    /// The size of the next segment, if the log is at its largest size and this one is half full.
    pub(crate) fn spare_wanted(&self, reader: &Reader) -> Option<u32> {
        let (bytes, used) = (reader.segment.header.bytes, reader.last.place.end());
        (bytes == self.sizes.largest_segment && used > bytes / 2).then_some(bytes)
    }

    /// Seals the present segment before it is full. Returns the size of its successor.
    pub(crate) fn seal(&mut self, _held: &AppendLock, reader: &mut Reader) -> Result<u32> {
        reader.segments.remove_spare()?;
        self.start_segment(reader, self.sizes.first_segment).map(|()| self.sizes.first_segment)
    }

    /// Makes the next segment durable, then the seal that names it. Only then is the segment used.
    fn start_segment(&mut self, reader: &mut Reader, bytes: u32) -> Result<()> {
        let (header, last) = (reader.segment.header, reader.last.place);
        let (mut line, durable) = (Vec::new(), self.commit.durable()?);
        let body = json!({ "next": header.number + 1 }).to_string();
        let seal = record::append(&mut line, &reader.last, durable, body.as_bytes());
        reader.segments.create(header.journal, &seal, durable, bytes)?;
        reader.segment.write(last.end(), &line)?;
        self.catch_up(reader, |_| {})
    }
}

/// Holds the append lock until it is dropped.
#[must_use]
pub(crate) struct AppendLock(Arc<dyn File>);

impl AppendLock {
    /// Waits for up to `limit`. `lock` is the open folder at `path`.
    pub(crate) fn take(lock: &Arc<dyn File>, limit: Duration, path: &Path) -> Result<Self> {
        let wait_limit = WaitLimit::new(limit);
        loop {
            match Self::try_take(lock, path)? {
                Some(held) => return Ok(held),
                None if wait_limit.pause() => {}
                None => return Err(busy(&**lock, path)),
            }
        }
    }

    fn try_take(lock: &Arc<dyn File>, path: &Path) -> Result<Option<Self>> {
        Ok(lock.try_lock(&Lock::Whole).doing("lock", path)?.then(|| Self(lock.clone())))
    }
}

impl Drop for AppendLock {
    fn drop(&mut self) {
        if let Err(error) = self.0.unlock(&Lock::Whole) {
            tracing::warn!(%error, "the append lock is held until the journal is closed");
        }
    }
}

/// The error for a caller that has given up waiting for the lock.
fn busy(lock: &dyn File, path: &Path) -> Error {
    let (who, hint) = match lock.lock_holder() {
        Some(holder) if holder.is_stopped => {
            let hint = format!("continue it with `kill -CONT {}`, or end it", holder.pid);
            (holder.to_string(), hint)
        }
        Some(holder) => (holder.to_string(), "find out why it is stuck, or end it".to_owned()),
        None => (
            "another process".to_owned(),
            "it may be in a paused container; `lsof` on the host shows who has the folder open. \
             Continue it or end it"
                .to_owned(),
        ),
    };
    Error::new(
        ErrorKind::Busy,
        format!("{who} holds the lock on {} and has not let go", path.display()),
        format!("{hint}, then repeat the call with the same ID"),
    )
}
