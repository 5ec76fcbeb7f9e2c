//! One operation's record, held under its lock. Every change of state goes through here.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::{Journal, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Context, Entry, Event, Moment, OperationId, OperationState, Uptime, apply};
use crate::store::{Commit, LockGuard, LockName, Store, Version};
pub(super) use crate::sys::now;
use crate::wait::WaitLimit;

/// Holding one excludes every executor, reconciler and resolver of the operation.
#[derive(Debug)]
pub(super) struct LockedOperation {
    /// First, so that it is released before the journal closes.
    _lock: Box<dyn LockGuard>,
    pub(super) journal: Journal,
    pub(super) id: OperationId,
    pub(super) op_state: Option<OperationState>,
    version: Version,
    /// Goes on the next entry, and is not repeated on those after it.
    pub(super) context: Context,
}

/// Stands in for the lock of a ledger that was opened without one.
#[derive(Debug)]
struct NoLock;

impl LockGuard for NoLock {}

impl LockedOperation {
    /// `None` if someone else holds the operation.
    pub(super) fn try_open(journal: &Journal, id: &OperationId) -> Result<Option<Self>> {
        let Some(lock) = journal.store().try_lock(&[LockName::Operation(id)])? else {
            return Ok(None);
        };
        Self::load(journal, id, lock).map(Some)
    }

    /// For a person's word, which must not wait on a holder that is slow or stopped. The store
    /// appends only to an operation that is unchanged, so either this ledger's record or the
    /// holder's next one is refused. It must not be used to start or to look into an attempt.
    pub(super) fn open_without_lock(journal: &Journal, id: &OperationId) -> Result<Self> {
        Self::load(journal, id, Box::new(NoLock))
    }

    fn load(journal: &Journal, id: &OperationId, lock: Box<dyn LockGuard>) -> Result<Self> {
        let (op_state, version) = journal.store().op_state(id)?;
        let (journal, id, context) = (journal.clone(), id.clone(), Context::default());
        Ok(Self { _lock: lock, journal, id, op_state, version, context })
    }

    /// Durably records an operation's first events. `None` if it is not new, or is held.
    pub(super) fn begin(
        journal: &Journal,
        id: &OperationId,
        context: &Context,
        events: Vec<Event>,
    ) -> Result<Option<Self>> {
        let (entry, op_state) = extend(journal, id, None, context, events);
        Ok(journal.store().lock_and_begin(&entry)?.map(|(lock, version)| {
            trace(id, &op_state);
            let (journal, id, context) = (journal.clone(), entry.op, Context::default());
            Self { _lock: lock, journal, id, op_state: Some(op_state), version, context }
        }))
    }

    pub(super) fn store(&self) -> &(dyn Store + 'static) {
        self.journal.store()
    }

    /// For use once something is known to be on record.
    pub(super) fn op_state(&self) -> &OperationState {
        self.op_state.as_ref().expect("the operation is on record")
    }

    /// Like `try_open`, but outwaits a holder that is only looking or recording an answer.
    pub(super) fn open_soon(journal: &Journal, id: &OperationId) -> Result<Option<Self>> {
        let wait_limit = WaitLimit::new(Duration::from_secs(1));
        loop {
            match Self::try_open(journal, id)? {
                None if wait_limit.pause() => {}
                locked => return Ok(locked),
            }
        }
    }

    pub(super) fn outcome<T: DeserializeOwned>(&self) -> Result<Outcome<T>> {
        Outcome::on_record(self.store(), &self.id, self.op_state())
    }

    pub(super) fn reload(&mut self) -> Result<()> {
        (self.op_state, self.version) = self.journal.store().op_state(&self.id)?;
        Ok(())
    }

    /// Fails with [`ErrorKind::InProgress`] if someone has changed the operation despite our lock,
    /// as a person's word can, and anyone once the lock file is deleted or a connection lost.
    pub(super) fn record(&mut self, events: Vec<Event>, how: Commit) -> Result<()> {
        let (entry, op_state) =
            extend(&self.journal, &self.id, self.op_state.clone(), &self.context, events);
        let Some(version) = self.store().append(&entry, self.version, how)? else {
            let message = format!("{} was changed by someone else during this call", self.id);
            return Err(Error::new(
                ErrorKind::InProgress,
                message,
                "repeat the call with the same ID",
            ));
        };
        if entry.state != self.op_state.as_ref().map(OperationState::state) {
            trace(&self.id, &op_state);
        }
        (self.op_state, self.version, self.context) = (Some(op_state), version, Context::default());
        Ok(())
    }
}

impl Journal {
    pub(super) fn moment_to_record(&self) -> Moment {
        let (now, shared) = (now(), self.store().spans_machines());
        Moment { uptime: now.uptime.map(|uptime| Uptime { shared, ..uptime }), ..now }
    }
}

/// The entry that adds `events` to an operation, and where they leave it.
fn extend(
    journal: &Journal,
    id: &OperationId,
    before: Option<OperationState>,
    context: &Context,
    events: Vec<Event>,
) -> (Entry, OperationState) {
    let at = journal.moment_to_record();
    let apply =
        |op_state, event| Some(apply(op_state, event, at).expect("we propose only legal events"));
    let op_state = events.iter().fold(before, apply).expect("there is an event");
    let entry = Entry {
        op: id.clone(),
        at: at.wall,
        uptime: at.uptime.filter(|_| op_state.is_open() || op_state.intent.origin.is_some()),
        state: Some(op_state.state()),
        open: op_state.is_open(),
        claims: op_state.claims().to_vec(),
        context: context.clone(),
        events,
    };
    (entry, op_state)
}

fn trace(id: &OperationId, op_state: &OperationState) {
    let (id, tool, attempts) = (id.as_str(), &op_state.intent.tool, op_state.attempts);
    tracing::info!(id, tool, attempts, "{}", op_state.state());
}

/// Adds to an operation's story without changing its state.
pub(super) fn note(
    journal: &Journal,
    id: &OperationId,
    context: &Context,
    event: Event,
) -> Result<()> {
    debug_assert!(event.is_note());
    // A late outcome is worth waiting for. The note of a repeated call is not.
    let is_optional = matches!(event, Event::Replayed | Event::Conflict { .. });
    let how = if is_optional { Commit::Optional } else { Commit::Durable };
    let entry = Entry {
        context: context.clone(),
        ..Entry::plain(id.clone(), now().wall, None, vec![event])
    };
    match journal.store().append(&entry, Version::ANY, how) {
        // The answer that goes with the note is on record already, and must not be withheld.
        Err(error) if error.kind() == ErrorKind::DiskFull => {
            tracing::warn!(id = id.as_str(), "the disk is full, so this call is not recorded");
            Ok(())
        }
        Err(error) if error.kind() == ErrorKind::Busy && is_optional => {
            tracing::warn!(id = id.as_str(), "this call is not recorded, because {error}");
            Ok(())
        }
        other => other.map(drop),
    }
}
