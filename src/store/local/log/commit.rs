//! Group commit: one thread syncs for all that have written, and the others wait for it.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::mark::Mark;
use super::record::{Bookmark, Seq};
use super::segment::Segment;
use crate::error::{Error, ErrorKind, Result};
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
    /// Only one sync runs at a time: of two on one file, the kernel tells just one of a failure.
    syncing: bool,
    /// Whether a thread waits for that sync. Waking nobody would cost a system call.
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

    /// Its number alone would not do. If the disk has lost a record of ours, another process may
    /// have synced one of its own in that place, and only our own sync would tell us.
    fn believe(&mut self, marked: Bookmark) {
        if self.seen.contains(&marked) {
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

    /// Takes the word of the next record in the chain, which says how far the log was `durable`.
    pub(super) fn note_record(&self, record: Bookmark, durable: Seq) {
        let mut progress = lock(&self.progress);
        progress.seen.push_back(record);
        progress.advance(durable);
    }

    /// Takes the word of the mark, if it names a record that has been noted.
    pub(crate) fn note_mark(&self, marked: Bookmark) {
        lock(&self.progress).believe(marked);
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
        let progress = self.wait_for_turn(|progress| progress.durable >= seq)?;
        if progress.durable >= seq { Ok(()) } else { self.lead(progress) }
    }

    /// Syncs the current segment, for a write that is not a record.
    #[cfg_attr(test, track_caller)]
    pub(super) fn sync_now(&self) -> Result<()> {
        self.lead(self.wait_for_turn(|_| false)?)
    }

    fn wait_for_turn(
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
    fn lead(&self, mut progress: MutexGuard<'_, Progress>) -> Result<()> {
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
        // Otherwise a power cut could take an `executing` whose effect ran, or a reported outcome.
        // A failure is final: the pages now count as clean, and a second sync would succeed.
        segment.file.sync_data().map_err(|cause| {
            let message = format!("cannot sync {}", segment.path.display());
            let hint = "check the disk, then open the journal again and repeat the call";
            Error::new(ErrorKind::StaleHandle, message, hint).because(cause)
        })?;
        // A mark that is further on may be all that shows the log to have lost its end.
        if self.mark.seq() < last.place.seq
            && let Err(error) = self.mark.write(last)
        {
            tracing::debug!(%error, "the durable mark lags");
        }
        Ok(())
    }
}
