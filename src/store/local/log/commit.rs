//! Makes the log durable. One thread syncs for all that have written, and the others wait for it.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use serde::Deserialize;
use uuid::Uuid;

use super::record;
use super::segment::Segment;
use crate::error::{Error, ErrorKind, Result};
use crate::store::position::{Bookmark, ChainHash, Place, Seq};
use crate::sys::File;
use crate::wait::lock;

#[derive(Debug)]
pub(crate) struct GroupCommit {
    pub(super) mark: Arc<Mark>,
    progress: Mutex<Progress>,
    synced: Condvar,
}

#[derive(Debug)]
struct Progress {
    /// The last record that this handle has written or read. All earlier segments are durable.
    written: (Bookmark, Arc<Segment>),
    durable: Seq,
    /// The records after `durable` that this handle has seen, in order.
    seen: VecDeque<Bookmark>,
    /// Only one sync runs at a time. With two on one file, only one would be told of a failure.
    syncing: bool,
    /// Whether a thread waits for that sync. Notifying costs a system call even if none does.
    is_awaited: bool,
    failure: Option<Error>,
}

impl Progress {
    fn advance(&mut self, durable: Seq) {
        self.durable = self.durable.max(durable);
        while self.seen.front().is_some_and(|record| record.place.seq <= self.durable) {
            self.seen.pop_front();
        }
    }

    /// Compares the hash as well as the number. If the disk lost one of our records, another
    /// process may have synced its own in that place, and only our own sync would tell us.
    fn trust_mark(&mut self, marked: Bookmark) {
        let at = self.seen.binary_search_by_key(&marked.place.seq, |record| record.place.seq);
        if at.is_ok_and(|at| self.seen[at] == marked) {
            self.advance(marked.place.seq);
        }
    }
}

impl GroupCommit {
    pub(super) fn new(mark: Arc<Mark>, last: Bookmark, segment: Arc<Segment>) -> Self {
        let (written, durable, seen) = ((last, segment), Seq::default(), [last].into());
        let progress =
            Progress { written, durable, seen, syncing: false, is_awaited: false, failure: None };
        Self { mark, progress: Mutex::new(progress), synced: Condvar::new() }
    }

    /// The last record known to be durable, or the failure that has ended this handle's use.
    pub(crate) fn durable(&self) -> Result<Seq> {
        let progress = lock(&self.progress);
        progress.failure.clone().map_or(Ok(progress.durable), Err)
    }

    pub(super) fn note_written(&self, last: Bookmark, segment: &Arc<Segment>) {
        lock(&self.progress).written = (last, segment.clone());
    }

    /// Notes the next record in the chain, and how far it says that the log was `durable`.
    pub(super) fn note_record(&self, record: Bookmark, durable: Seq) {
        let mut progress = lock(&self.progress);
        progress.seen.push_back(record);
        progress.advance(durable);
    }

    /// Trusts the mark, if it names a record that this handle has seen.
    pub(crate) fn note_mark(&self, marked: Bookmark) {
        lock(&self.progress).trust_mark(marked);
    }

    /// Returns once record `seq`, which has been noted as written, is durable.
    #[cfg_attr(test, track_caller)]
    pub(crate) fn wait_for(&self, seq: Seq) -> Result<()> {
        if self.durable()? < seq {
            self.note_mark(self.mark.read());
        }
        self.wait_without_mark(seq)
    }

    /// Like [`wait_for`](Self::wait_for), for a record that no other process is likely to sync.
    #[cfg_attr(test, track_caller)]
    pub(crate) fn wait_without_mark(&self, seq: Seq) -> Result<()> {
        let progress = self.wait_until_idle(|progress| progress.durable >= seq)?;
        if progress.durable >= seq { Ok(()) } else { self.run_sync(progress) }
    }

    /// Syncs the current segment, for a write that is not a record.
    #[cfg_attr(test, track_caller)]
    pub(super) fn sync_now(&self) -> Result<()> {
        self.run_sync(self.wait_until_idle(|_| false)?)
    }

    fn wait_until_idle(
        &self,
        served: impl Fn(&Progress) -> bool,
    ) -> Result<MutexGuard<'_, Progress>> {
        let progress = self.synced.wait_while(lock(&self.progress), |progress| {
            let must_wait = progress.syncing && !served(progress);
            progress.is_awaited |= must_wait;
            must_wait
        });
        let progress = progress.expect("nothing panics under this lock");
        progress.failure.clone().map_or(Ok(progress), Err)
    }

    #[cfg_attr(test, track_caller)]
    fn run_sync(&self, mut progress: MutexGuard<'_, Progress>) -> Result<()> {
        progress.syncing = true;
        let (last, segment) = progress.written.clone();
        drop(progress);

        let result = self.sync(last, &segment);

        let mut progress = lock(&self.progress);
        progress.syncing = false;
        match &result {
            Ok(()) => progress.advance(last.place.seq),
            Err(failure) => progress.failure = Some(failure.clone()),
        }
        let is_awaited = std::mem::take(&mut progress.is_awaited);
        drop(progress);
        if is_awaited {
            self.synced.notify_all();
        }
        result
    }

    #[cfg_attr(test, track_caller)]
    fn sync(&self, last: Bookmark, segment: &Segment) -> Result<()> {
        // Without this, a power cut could lose a reported outcome, or an `executing` whose effect
        // ran. A failure is final: the pages then count as clean, so a second sync would succeed.
        segment.file.sync_data().map_err(|cause| {
            let message = format!("cannot sync {}", segment.path.display());
            let hint = "check the disk, then open the journal again and repeat the call";
            Error::new(ErrorKind::StaleHandle, message, hint).because(cause)
        })?;
        // Never move the mark back. It may be the only evidence that the log has lost its end.
        if self.mark.seq() < last.place.seq
            && let Err(error) = self.mark.write(last)
        {
            tracing::debug!(%error, "the durable mark lags");
        }
        Ok(())
    }
}

/// Every write of the mark is this long, so that it overwrites all of the previous one.
const MARK_BYTES: usize = 320;

/// The last four bytes change with each sync, so that other processes can wait on them.
const COUNTER_AT: usize = MARK_BYTES - 4;

/// The durable mark: a small file that names the last record known to be durable.
///
/// It is written after each sync and never synced itself, so it may lag but is never ahead. It
/// reveals a log that has lost its end, lets processes share syncs, and saves a new handle from
/// rewriting what is already durable. A mark that cannot be read counts as absent.
#[derive(Debug)]
pub(crate) struct Mark {
    file: Option<Box<dyn File>>,
    journal: Uuid,
    /// The bytes that were last read or written, which are usually the next to be read.
    known: Mutex<([u8; MARK_BYTES], Option<MarkContent>)>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
struct MarkContent {
    journal: Uuid,
    place: Place,
    link: ChainHash,
}

impl MarkContent {
    /// As JSON. Serde would take a tenth of a whole call's processor time for this.
    fn fields(self) -> Vec<u8> {
        let (mut fields, place) = (Vec::with_capacity(MARK_BYTES), self.place);
        fields.extend_from_slice(b"\"journal\":\"");
        fields.extend_from_slice(self.journal.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
        for (key, number) in [
            ("\",\"place\":{\"seq\":", place.seq.0),
            (",\"segment\":", place.segment.into()),
            (",\"offset\":", place.offset.into()),
            (",\"len\":", place.len.into()),
        ] {
            fields.extend_from_slice(key.as_bytes());
            fields.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        let rest: [&[u8]; _] = [b"},\"link\":\"", &self.link.digits(), b"\""];
        rest.iter().for_each(|part| fields.extend_from_slice(part));
        fields
    }
}

impl Mark {
    pub(crate) fn new(file: Option<Box<dyn File>>, journal: Uuid) -> Self {
        Self { file, journal, known: Mutex::new(([0; MARK_BYTES], None)) }
    }

    /// Returns the marked record, or the start of the log if there is no mark.
    pub(crate) fn read(&self) -> Bookmark {
        let ours = self.content().ok().flatten().filter(|content| content.journal == self.journal);
        ours.map(|MarkContent { place, link, .. }| Bookmark { place, hash: link })
            .unwrap_or_default()
    }

    /// Returns the mark's journal ID and record number, and reports a failed read. A repair that
    /// mistook a failed read for an absent mark would reuse the numbers of lost records.
    pub(crate) fn try_read(&self) -> io::Result<Option<(Uuid, Seq)>> {
        Ok(self.content()?.map(|content| (content.journal, content.place.seq)))
    }

    fn content(&self) -> io::Result<Option<MarkContent>> {
        let (Some(file), mut bytes) = (&self.file, [0; MARK_BYTES]) else { return Ok(None) };
        file.read_at(0, &mut bytes)?;
        let mut known = lock(&self.known);
        if known.0 != bytes {
            let line = record::intact_lines(&bytes).next();
            *known = (bytes, line.and_then(|(_, line)| serde_json::from_slice(line).ok()));
        }
        Ok(known.1)
    }

    pub(crate) fn seq(&self) -> Seq {
        self.read().place.seq
    }

    /// Waits until a process that has synced [wakes](Self::wake_waiters) us, or for `limit`. It
    /// returns at once if the mark has changed since it was last read.
    pub(crate) fn await_change(&self, limit: Duration) {
        let known = *lock(&self.known).0.last_chunk().expect("the mark is longer");
        match &self.file {
            Some(file) => file.await_change(COUNTER_AT as u64, known, limit),
            None => std::thread::sleep(limit),
        }
    }

    pub(crate) fn wake_waiters(&self) {
        self.file.iter().for_each(|file| file.wake_waiters(COUNTER_AT as u64));
    }

    pub(crate) fn write(&self, Bookmark { place, hash: link }: Bookmark) -> io::Result<()> {
        let (content, mut bytes) =
            (MarkContent { journal: self.journal, place, link }, [0; MARK_BYTES]);
        let mut line = Vec::with_capacity(MARK_BYTES);
        record::frame(&mut line, (Seq(1), Seq(0), ChainHash::default()), &content.fields());
        bytes[..line.len()].copy_from_slice(&line);
        let counter = (place.seq.0 as u16).to_be_bytes();
        hex::encode_to_slice(counter, &mut bytes[COUNTER_AT..]).expect("it has four digits");
        *lock(&self.known) = (bytes, Some(content));
        self.file.as_ref().map_or(Ok(()), |file| file.write_at(0, &bytes))
    }
}
