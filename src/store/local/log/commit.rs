//! Group commit: one thread syncs for all that have written, and the others wait for it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::mark::Mark;
use super::record::{Place, Seq};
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
    written: (Place, Arc<Segment>),
    durable: Seq,
    /// Only one sync runs at a time: of two on one file, the kernel tells just one of a failure.
    syncing: bool,
    failure: Option<Error>,
}

impl GroupCommit {
    pub(super) fn new(mark: Arc<Mark>, last: Place, segment: Arc<Segment>) -> Self {
        let (written, durable) = ((last, segment), Seq::default());
        let progress = Progress { written, durable, syncing: false, failure: None };
        Self { mark, progress: Mutex::new(progress), synced: Condvar::new() }
    }

    /// The last record known to be durable, or the failure that has ended this handle's use.
    pub(crate) fn durable(&self) -> Result<Seq> {
        let progress = lock(&self.progress);
        progress.failure.clone().map_or(Ok(progress.durable), Err)
    }

    pub(super) fn note_written(&self, place: Place, segment: &Arc<Segment>) {
        lock(&self.progress).written = (place, segment.clone());
    }

    /// Takes the word of a record or of the mark.
    pub(super) fn note_durable(&self, seq: Seq) {
        let mut progress = lock(&self.progress);
        progress.durable = progress.durable.max(seq);
    }

    /// Returns once record `seq`, which has been noted as written, is durable.
    #[cfg_attr(test, track_caller)]
    pub(crate) fn wait_for(&self, seq: Seq) -> Result<()> {
        let progress = self.wait_for_turn(|progress| progress.durable >= seq)?;
        if progress.durable >= seq { Ok(()) } else { self.lead(progress, Some(seq)) }
    }

    /// Syncs the current segment, for a write that is not a record.
    #[cfg_attr(test, track_caller)]
    pub(super) fn sync_now(&self) -> Result<()> {
        self.lead(self.wait_for_turn(|_| false)?, None)
    }

    fn wait_for_turn(
        &self,
        served: impl Fn(&Progress) -> bool,
    ) -> Result<MutexGuard<'_, Progress>> {
        let progress = self.synced.wait_while(lock(&self.progress), |p| p.syncing && !served(p));
        let progress = progress.expect("nothing panics under this lock");
        progress.failure.clone().map_or(Ok(progress), Err)
    }

    #[cfg_attr(test, track_caller)]
    fn lead(&self, mut progress: MutexGuard<'_, Progress>, wanted: Option<Seq>) -> Result<()> {
        progress.syncing = true;
        let (place, segment) = progress.written.clone();
        drop(progress);

        let marked = self.mark.seq();
        let synced_by_another = wanted.is_some_and(|wanted| marked >= wanted);
        let result = if synced_by_another { Ok(marked) } else { self.sync(place, &segment) };

        let mut progress = lock(&self.progress);
        progress.syncing = false;
        match &result {
            Ok(durable) => progress.durable = progress.durable.max(*durable),
            Err(failure) => progress.failure = Some(failure.clone()),
        }
        drop(progress);
        self.synced.notify_all();
        result.map(drop)
    }

    #[cfg_attr(test, track_caller)]
    fn sync(&self, place: Place, segment: &Segment) -> Result<Seq> {
        // Otherwise a power cut could take an `executing` whose effect ran, or a reported outcome.
        // A failure is final: the pages now count as clean, and a second sync would succeed.
        segment.file.sync_data().map_err(|cause| {
            let message = format!("cannot sync {}", segment.path.display());
            let hint = "check the disk, then open the journal again and repeat the call";
            Error::new(ErrorKind::StaleHandle, message, hint).because(cause)
        })?;
        if let Err(error) = self.mark.write(place) {
            tracing::debug!(%error, "the durable mark lags");
        }
        Ok(place.seq)
    }
}
