//! Appends entries: as many as are waiting with one turn at the lock, one write and one sync.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::folder::{LOG, loss_not_accepted};
use super::handle::{Append, Appended, LocalStore, SyncStats, Wait};
use super::index::EntrySummary;
use super::log::{AppendLock, Body, Reader, Writer};
use super::view::View;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::model::{Entry, Event};
use crate::store::locks::Role;
use crate::store::position::Seq;
use crate::store::{Commit, Version};
use crate::wait::lock;

const MAX_PAUSES: usize = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

impl LocalStore {
    pub(super) fn append_entry(
        &self,
        entry: &Entry,
        Version(since): Version,
        how: Commit,
    ) -> Appended {
        let mut json = Vec::with_capacity(1000);
        serde_json::to_writer(&mut json, entry).expect("an entry is JSON");
        let body = Body::new(json, how == Commit::Outcome)?;
        let leads_to_effect = entry.events.iter().any(|event| {
            matches!(event, Event::Intent(_) | Event::Staging { .. } | Event::Executing(_))
        });
        let (summary, unchanged_since) = (EntrySummary::of(entry), Seq(since as u64));
        let append = Append { body, summary, unchanged_since, leads_to_effect };
        match (how, entry.state) {
            (Commit::Written, _) => self.write_all(&[append], Wait::UpToLimit).remove(0),
            (Commit::Optional, Some(_)) => self.write_all(&[append], Wait::UnlessStuck).remove(0),
            // It stays out of the queue, whose leader may be waiting for a stopped process.
            (Commit::Optional, None) => self.commit_all(&[append], Wait::UnlessStuck).remove(0),
            (Commit::Durable | Commit::Outcome, _) => {
                self.queue.submit(append, |all| self.commit_all(&all, Wait::UpToLimit))
            }
        }
    }

    fn commit_all(&self, appends: &[Append], wait: Wait) -> Vec<Appended> {
        let mut results = self.write_all(appends, wait);
        if let Some(&last) = results.iter().flatten().flatten().max()
            && let Err(error) = self.make_durable_shared(last)
        {
            results
                .iter_mut()
                .filter(|result| result.is_ok())
                .for_each(|result| *result = Err(error.clone()));
        }
        results
    }

    fn write_all(&self, appends: &[Append], wait: Wait) -> Vec<Appended> {
        if lock(&self.sync_stats).is_contended {
            self.read_ahead(); // So that less is left to read while the others wait for the lock.
        }
        let mut results = Vec::with_capacity(appends.len());
        // Each write has a turn of its own, in which what a failed one has torn is cut.
        while let rest @ [_, ..] = &appends[results.len()..] {
            match self.with_append_lock(wait, |view, writer, held| {
                write_some(self, view, writer, held, rest)
            }) {
                Ok(some) => results.extend(some),
                Err(error) => results.resize(appends.len(), Err(error)),
            }
        }
        let written = || results.iter().flatten().flatten();
        if let Some((&first, &last)) = written().next().zip(written().last()) {
            let mut stats = lock(&self.sync_stats);
            stats.is_contended = stats.last != Seq::default() && stats.last.next() != first;
            stats.last = last;
        }
        results
    }

    /// Returns once record `seq` is durable, by this process's sync or by another's.
    ///
    /// Lets processes share syncs, by having one at a time sync what all of them have written.
    ///
    /// It is advice only. Whoever has waited its few pauses syncs anyway, so a stopped process slows the
    /// others and blocks none of them.
    #[cfg_attr(test, track_caller)]
    fn make_durable_shared(&self, seq: Seq) -> Result<()> {
        let SyncStats { is_contended, sync_time, .. } = *lock(&self.sync_stats);
        let Some(commit) = &self.commit else { return Ok(()) };
        if !is_contended {
            return commit.wait_without_mark(seq);
        }
        let mut held = None;
        for _ in 0..MAX_PAUSES {
            let is_covered = self.mark.seq() >= seq;
            if !is_covered {
                held = self.locks.try_become(Role::Syncer).ok().flatten();
            }
            if is_covered || held.is_some() {
                self.read_ahead();
                break;
            }
            std::thread::sleep(sync_time.min(LONGEST_PAUSE));
        }
        let start = Instant::now();
        commit.wait_for(seq)?;
        if held.is_some() {
            lock(&self.sync_stats).sync_time = (3 * sync_time + start.elapsed()) / 4;
        }
        Ok(())
    }

    /// Learns what others have appended and synced. Whatever fails here will again when it matters.
    fn read_ahead(&self) {
        let marked = self.mark.read();
        if let (Ok(()), Some(commit)) = (self.with_view(|_| Ok(())), &self.commit) {
            commit.note_mark(marked);
        }
    }

    /// Stops new effects in a journal that may not know all that has run.
    ///
    /// That is so of a backup, which has forgotten what came after it. It is also so of a journal that
    /// was moved aside, because other processes then start a new one at its path. Replays, recovery and
    /// the outcomes of running attempts go on in both.
    ///
    /// The caller holds the append lock, so `reader` is in the last segment, which no prune replaces.
    fn check_not_replaced(&self, reader: &Reader, writer: &Writer) -> Result<()> {
        let path = &self.folder.path;
        if !unless_denied(reader.is_in_place(), true).doing("examine", path)? {
            return Err(moved(path));
        }
        // A link that is merely gone, as with an old release's folder, leads nobody elsewhere.
        if let Some(given) = &self.given_path
            && unless_denied(writer.is_at(&given.join(LOG)), None).doing("examine", given)?
                == Some(false)
        {
            return Err(moved(given));
        }
        if self.is_backup.load(Relaxed) {
            if self.folder.is_backup()? {
                return Err(loss_not_accepted(path));
            }
            self.is_backup.store(false, Relaxed);
        }
        Ok(())
    }
}

/// Deals with the first of `appends`, and with as many more as can share its write.
fn write_some(
    store: &LocalStore,
    view: &mut View,
    writer: &mut Writer,
    held: &AppendLock,
    appends: &[Append],
) -> Result<Vec<Appended>> {
    let (mut bodies, mut changing) = (Vec::new(), HashSet::new());
    let mut is_checked = false;
    for Append { body, summary, unchanged_since, leads_to_effect } in appends {
        if *leads_to_effect && !is_checked {
            match store.check_not_replaced(&view.reader, writer) {
                Ok(()) => is_checked = true,
                Err(refusal) if bodies.is_empty() => return Ok(vec![Err(refusal)]),
                Err(_) => break,
            }
        }
        if summary.state.is_some()
            && ((appends.len() > 1 && !changing.insert(&summary.op))
                || view.changed_since(&summary.op, *unchanged_since)?)
        {
            break;
        }
        bodies.push(body);
    }
    if bodies.is_empty() {
        return Ok(vec![Ok(None)]);
    }
    match writer.make_room(held, &mut view.reader, &bodies) {
        Ok(count) => bodies.truncate(count),
        Err(error) => return Ok(vec![Err(error)]),
    }
    let places = match writer.append(held, &mut view.reader, &bodies) {
        Ok(places) => places,
        Err(error) => return Ok(vec![Err(error); bodies.len()]),
    };
    appends
        .iter()
        .zip(&places)
        .for_each(|(append, &place)| view.memory.add(append.summary.clone(), place));
    Ok(places.iter().map(|place| Ok(Some(place.seq))).collect())
}

/// A process that has given up privileges since it opened the journal may no longer see its path.
/// That says nothing of a move.
fn unless_denied<T>(looked: io::Result<T>, assumed: T) -> io::Result<T> {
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
