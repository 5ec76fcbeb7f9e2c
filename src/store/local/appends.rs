//! Appends entries in batches. All that are waiting share one lock, one write and one sync.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::folder::{LOG, loss_not_accepted};
use super::handle::{Append, Attempted, LocalStore, SyncStats, Wait};
use super::index::EntrySummary;
use super::log::{AppendLock, Body, Reader, Writer};
use super::queue::Seat;
use super::view::View;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::model::http::HttpEvent;
use crate::model::{Entry, Event, OperationId};
use crate::store::locks::Role;
use crate::store::position::Seq;
use crate::store::{Appended, Commit, LockGuard, LockName, Queued, Version};
use crate::wait::{WaitLimit, lock};

/// How long a batch waits for the append lock. Its entries are then handed back, since some of them
/// may turn out to be replays, which a stopped process must not hold up.
const BATCH_LIMIT: Duration = Duration::from_millis(50);

/// How often a process waits for another's sync, and how long each time.
const MAX_WAITS: usize = 8;
const WAIT_LIMITS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

impl Append {
    /// Without a version, the entry must be its operation's first.
    pub(super) fn of(entry: &Entry, after: Option<Version>, how: Commit) -> Result<Arc<Self>> {
        let mut json = Vec::with_capacity(1000);
        serde_json::to_writer(&mut json, entry).expect("an entry is JSON");
        let leads_to_effect = entry.events.iter().any(|event| {
            matches!(event, Event::Intent(_) | Event::Staging { .. } | Event::Executing(_))
                || matches!(event, Event::Http(HttpEvent::Sending(_)))
        });
        Ok(Arc::new(Self {
            body: Body::new(json, how == Commit::Outcome)?,
            summary: EntrySummary::of(entry),
            unchanged_since: after.map(|Version(since)| Seq(since as u64)),
            leads_to_effect,
            unless_paused: entry.unless_paused.clone(),
        }))
    }
}

impl Appended {
    fn seq(&self) -> Seq {
        Seq(self.version.0 as u64)
    }
}

impl Queued for Seat<Attempted> {
    fn needs_leader(&self) -> bool {
        self.is_first()
    }

    fn is_done(&mut self, waker: &Waker) -> bool {
        Seat::is_done(self, waker)
    }

    fn wait(self: Box<Self>) -> Attempted {
        match Seat::wait(*self) {
            Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::DiskFull) => Ok(None),
            other => other,
        }
    }
}

impl LocalStore {
    pub(super) fn append_entry(&self, append: &Arc<Append>, how: Commit) -> Attempted {
        let alone = |wait| self.write_all(std::slice::from_ref(append), wait).remove(0);
        match how {
            Commit::Written => alone(Wait::UpTo(self.lock_limit)),
            Commit::Optional => alone(Wait::UnlessStuck).inspect(|appended| {
                let last = &mut lock(&self.sync_stats).last_optional_note;
                let note = appended.as_ref().filter(|_| append.summary.state.is_none());
                *last = note.map_or(*last, |note| note.seq().max(*last));
            }),
            Commit::Durable | Commit::Outcome => {
                let wait_limit = WaitLimit::new(self.lock_limit);
                loop {
                    match self.queue.submit(append.clone(), |all| self.commit_all(&all)) {
                        Err(error) if error.kind() == ErrorKind::Busy && wait_limit.pause() => {}
                        other => return other,
                    }
                }
            }
        }
    }

    pub(super) fn commit_all(&self, appends: &[Arc<Append>]) -> Vec<Attempted> {
        let mut results = self.write_all(appends, Wait::UpTo(BATCH_LIMIT.min(self.lock_limit)));
        if let Some(last) = results.iter().flatten().flatten().map(Appended::seq).max()
            && let Err(error) = self.make_durable_shared(last)
        {
            for result in results.iter_mut().filter(|result| result.is_ok()) {
                *result = Err(error.clone());
            }
        }
        results.iter().filter_map(|it| it.as_ref().err()).for_each(|it| self.note_error(it));
        results
    }

    fn write_all(&self, appends: &[Arc<Append>], wait: Wait) -> Vec<Attempted> {
        if lock(&self.sync_stats).is_contended {
            self.read_ahead(); // This leaves less to read while holding the lock.
        }
        let mut results = Vec::with_capacity(appends.len());
        // Each write takes the lock again, which cuts off whatever a failed write has torn.
        while let rest @ [_, ..] = &appends[results.len()..] {
            let write =
                |view: &mut _, writer: &mut _, held: &_| self.write_some(view, writer, held, rest);
            match self.with_append_lock(wait, write) {
                Ok(some) => results.extend(some),
                // An operation that was only presumed to be new may need no append at all.
                Err(error) => results.extend(rest.iter().map(|append| {
                    self.note_error(&error);
                    append.unchanged_since.map_or(Ok(None), |_| Err(error.clone()))
                })),
            }
        }
        let written = || results.iter().flatten().flatten().map(Appended::seq);
        if let Some((first, last)) = written().next().zip(written().next_back()) {
            let mut stats = lock(&self.sync_stats);
            stats.is_contended = stats.last != Seq::default() && stats.last.next() != first;
            stats.last = last;
        }
        results
    }

    /// Writes the first of `appends`, and as many more as can share that write.
    fn write_some(
        &self,
        view: &mut View,
        writer: &mut Writer,
        held: &AppendLock,
        appends: &[Arc<Append>],
    ) -> Result<Vec<Attempted>> {
        let (mut bodies, mut locks, mut changing) = (Vec::new(), Vec::new(), HashSet::new());
        let mut is_checked = false;
        for append in appends {
            let Append { body, summary, unchanged_since, leads_to_effect, unless_paused } =
                &**append;
            if unless_paused.iter().any(|claim| view.memory.paused().contains(claim))
                || (summary.state.is_some() && appends.len() > 1 && !changing.insert(&summary.op))
            {
                break;
            }
            let lock = match *unchanged_since {
                Some(since)
                    if summary.state.is_some() && view.changed_since(&summary.op, since)? =>
                {
                    break;
                }
                Some(_) => None,
                None => match self.lock_if_new(view, &summary.op) {
                    None => break,
                    lock => lock,
                },
            };
            if *leads_to_effect && !is_checked {
                match self.check_not_replaced(&view.reader, writer) {
                    Ok(()) => is_checked = true,
                    Err(refusal) if bodies.is_empty() => return Ok(vec![Err(refusal)]),
                    Err(_) => break,
                }
            }
            bodies.push(body);
            locks.push(lock);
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
            Err(error) => return Ok(bodies.iter().map(|_| Err(error.clone())).collect()),
        };
        let written = appends.iter().zip(places).zip(locks).map(|((append, place), lock)| {
            view.memory.add(append.summary.clone(), place);
            Ok(Some(Appended { version: Version(place.seq.0.into()), lock }))
        });
        Ok(written.collect())
    }

    fn lock_if_new(&self, view: &View, id: &OperationId) -> Option<Box<dyn LockGuard>> {
        let is_new = view.is_known_to_be_new(id);
        is_new.then(|| self.locks.try_lock(&[LockName::Operation(id)]))?.ok()?
    }

    /// Returns once record `seq` is durable, by this process's sync or by another's.
    ///
    /// One process at a time syncs for all of them. This is only an optimization: after a few
    /// waits a process syncs for itself, so a stopped process cannot block the others.
    #[cfg_attr(test, track_caller)]
    fn make_durable_shared(&self, seq: Seq) -> Result<()> {
        let SyncStats { is_contended, sync_time, .. } = *lock(&self.sync_stats);
        let Some(commit) = &self.commit else { return Ok(()) };
        if !is_contended {
            return commit.wait_without_mark(seq);
        }
        let mut held = None;
        for _ in 0..MAX_WAITS {
            let is_covered = self.mark.seq() >= seq;
            if !is_covered {
                held = self.locks.try_become(Role::Syncer).ok().flatten();
            }
            if is_covered || held.is_some() {
                self.read_ahead();
                break;
            }
            // A wake-up that comes just before this is missed, which costs one short wait.
            self.mark.await_change((8 * sync_time).clamp(WAIT_LIMITS.0, WAIT_LIMITS.1));
        }
        let start = Instant::now();
        let synced = commit.wait_for(seq);
        if let Some(held) = held {
            drop(held);
            self.mark.wake_waiters();
            lock(&self.sync_stats).sync_time = (3 * sync_time + start.elapsed()) / 4;
        }
        synced
    }

    /// Reads what others have appended and synced. An error here will recur when it matters.
    fn read_ahead(&self) {
        let marked = self.mark.read();
        if let (Ok(()), Some(commit)) = (self.with_view(|_| Ok(())), &self.commit) {
            commit.note_mark(marked);
        }
    }

    /// Refuses new effects if this journal may not know every operation that has run.
    ///
    /// A backup lacks whatever came after it. If a journal is moved aside, other processes start a
    /// new one at its path. Both still allow replays, recovery and the outcomes of attempts.
    ///
    /// The caller holds the append lock, so `reader` is in the last segment, which pruning keeps.
    fn check_not_replaced(&self, reader: &Reader, writer: &Writer) -> Result<()> {
        let path = &self.folder.path;
        if !unless_denied(reader.is_in_place(), true).doing("examine", path)? {
            return Err(moved(path));
        }
        // A link that was only removed, as with an old release's folder, leads to no other journal.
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

/// Returns `assumed` if access is denied. A process that has dropped its privileges may be unable
/// to see the journal's path, and that does not mean the journal has moved.
fn unless_denied<T>(result: io::Result<T>, assumed: T) -> io::Result<T> {
    match result {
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
