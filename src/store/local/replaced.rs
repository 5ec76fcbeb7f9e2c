//! Stops new effects in a journal that may not know all that has run.
//!
//! That is so of a backup, which has forgotten what came after it. It is also so of a journal that
//! was moved aside, because other processes then start a new one at its path. Replays, recovery and
//! the outcomes of running attempts go on in both.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;

use super::LocalStore;
use super::home::{Home, LOG};
use super::log::{Reader, Writer};
use super::repair::{Findings, revocations};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::model::triage::{self, Losses};
use crate::model::{Entry, Event, Gap, OperationId, State};
use crate::store::{Commit, Cursor, Detail, Store as _};
use crate::sys::if_present;

/// An empty file among a backup's segments, so that it goes wherever the log is put.
pub(super) const BACKUP_MARKER: &str = "backup";

pub(super) fn is_backup(home: &Home) -> Result<bool> {
    let marker = home.dir.open_dir(LOG).and_then(|log| log.stat(BACKUP_MARKER));
    Ok(marker.doing("examine", &home.path.join(LOG))?.is_some())
}

pub(super) fn loss_not_accepted(path: &Path) -> Error {
    Error::new(
        ErrorKind::LossNotAccepted,
        format!(
            "the journal at {} is a backup. It has forgotten all that happened after it was taken, \
             and those operations would run again if they were repeated. It starts no new effect \
             until a person accepts that loss",
            path.display()
        ),
        "put the original back if it still exists. Otherwise drain the queues that could repeat \
         those calls, then run `journal repair --accept-loss` on this journal, or in Rust \
         `OpenOptions::repair` with `Loss::Accept`",
    )
}

impl LocalStore {
    /// The caller holds the append lock, so `reader` is in the last segment, which no prune replaces.
    pub(super) fn check_not_replaced(&self, reader: &Reader, writer: &Writer) -> Result<()> {
        let path = &self.home.path;
        if !unless_hidden(reader.is_in_place(), true).doing("examine", path)? {
            return Err(moved(path));
        }
        // A link that is merely gone, as with an old release's folder, leads nobody elsewhere.
        if let Some(given) = &self.given_path
            && unless_hidden(writer.is_at(&given.join(LOG)), None).doing("examine", given)?
                == Some(false)
        {
            return Err(moved(given));
        }
        if self.is_backup.load(Relaxed) {
            if is_backup(&self.home)? {
                return Err(loss_not_accepted(path));
            }
            self.is_backup.store(false, Relaxed);
        }
        Ok(())
    }

    /// Records what a backup has lost as a gap, and then lets new effects start. If it is cut short,
    /// the marker is still there and it can be run again.
    pub(super) fn accept_loss(&self, now: Timestamp, findings: &mut Findings) -> Result<()> {
        let after = self.end()?.position();
        let gap = Gap { after, before: after + 1, blind: true };
        let (repairs, events) = (
            OperationId::of_repairs(),
            vec![Event::Repaired { gaps: vec![gap], kept: Vec::new() }],
        );
        let entry = Entry::plain(repairs.clone(), now, Some(State::Done), events);
        self.append_after_reading(&repairs, |_| Some(entry))?;
        findings.gaps.push(gap);

        let mut sessions = BTreeSet::new();
        for item in self.scan(Cursor::default()) {
            sessions.extend(Some(item?.1.op).filter(|key| key.session().is_some()));
        }
        // Since the backup, any grant may have been revoked or used up.
        for session in &sessions {
            self.append_after_reading(session, |entries| {
                let survivors = Vec::from_iter(entries.into_iter().map(|entry| (after, entry)));
                let grants =
                    triage::doubtful_grants(&survivors, Losses { gaps: &[gap], listed: &[] });
                findings.revoked_grants.extend_from_slice(&grants);
                revocations(session, now, grants)
            })?;
        }
        // If a power cut brings the marker back, a person is only asked again.
        let removed = self.home.dir.open_dir(LOG).and_then(|log| log.remove_file(BACKUP_MARKER));
        if_present(removed).doing("write to", self.segments.path())?;
        findings.was_restored = true;
        Ok(())
    }

    fn append_after_reading(
        &self,
        key: &OperationId,
        next: impl FnOnce(Vec<Entry>) -> Option<Entry>,
    ) -> Result<()> {
        let (entries, version) = self.load(key, Detail::State)?;
        let Some(entry) = next(entries) else { return Ok(()) };
        self.append(&entry, version, Commit::Durable)?.map(drop).ok_or_else(|| {
            let message = "another process changed the journal while its loss was being recorded";
            Error::new(ErrorKind::Busy, message, "try again")
        })
    }
}

/// A process that has given up privileges since it opened the journal may no longer see its path.
/// That says nothing of a move.
fn unless_hidden<T>(looked: io::Result<T>, assumed: T) -> io::Result<T> {
    match looked {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(assumed),
        other => other,
    }
}

fn moved(path: &Path) -> Error {
    Error::new(
        ErrorKind::StaleHandle,
        format!(
            "the journal at {} was moved or replaced while it was open. This handle starts no \
             further effect, because a journal now at that path could run the same operation",
            path.display()
        ),
        "move the journal back, or open it where it now is. A new journal at the old path \
         remembers no operation",
    )
}
