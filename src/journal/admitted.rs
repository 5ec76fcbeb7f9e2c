//! A call that holds its operation's lock, and may start an attempt.

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::call::Call;
use super::gate::Bounds;
use super::ledger::{LockedOperation, now};
use super::running::Running;
use super::{Journal, Outcome};
use crate::error::{Error, ErrorKind, Result, with_causes};
use crate::model::{
    Authority, CallerEvent, Claim, DecisionBasis, Entry, Event, Execution, Host, OperationId,
    Payload, RecordedDecision, Source, State, Witness,
};
use crate::store::{Commit, Version};

#[must_use]
pub(super) struct Admitted {
    pub(super) locked: LockedOperation,
    pub(super) call: Box<Call>,
    /// The intent and its authorization, waiting to share a record with what follows.
    pub(super) pending: Vec<Event>,
    /// What the authorization holds for, if anything judged the call.
    pub(super) bounds: Option<Bounds>,
    /// What the policy says now of a call that was approved earlier.
    pub(super) judgement: Option<RecordedDecision>,
    is_repeat: bool,
}

impl Admitted {
    pub(super) fn new(call: Box<Call>, mut locked: LockedOperation, is_repeat: bool) -> Box<Self> {
        locked.context = call.request.context.clone();
        Box::new(Self {
            locked,
            call,
            pending: Vec::new(),
            bounds: None,
            judgement: None,
            is_repeat,
        })
    }

    pub(super) fn next_attempt(&self) -> u32 {
        self.locked.op_state.as_ref().map_or(0, |op_state| op_state.attempts) + 1
    }

    /// A protection comes before any authority, so an authorization that is not yet on record lapses.
    pub(super) fn deny<T: DeserializeOwned>(mut self, reason: &str) -> Result<Outcome<T>> {
        self.pending.retain(|event| !matches!(event, Event::Authorized { .. }));
        let reason = self.call.request.secrets.reason(reason);
        self.conclude(vec![Event::Denied {
            by: Authority::Protection,
            reason,
            grounds: DecisionBasis::default(),
        }])
    }

    pub(super) fn cancel<T: DeserializeOwned>(self) -> Result<Outcome<T>> {
        // Withdrawing a repeat does not erase the doubt about the attempt before it.
        if self.is_repeat {
            return self.locked.outcome();
        }
        self.conclude(vec![Event::Cancelled { reason: "the caller withdrew it".into(), how: None }])
    }

    /// The journal failed before the effect began. Takes away any stages, if it still can.
    pub(super) fn give_up(self, error: Error) -> Error {
        if self.locked.op_state.as_ref().is_some_and(|op_state| {
            op_state.state() == State::Authorized && op_state.stages.is_some()
        }) {
            let _ = self
                .conclude::<()>(vec![Event::Cancelled { reason: with_causes(&error), how: None }]);
        }
        error
    }

    /// Records an attempt that failed in preparing, before it could change anything.
    pub(super) fn fail<T: DeserializeOwned>(self, reason: &str) -> Result<Outcome<T>> {
        let reason = self.call.request.secrets.reason(reason);
        let failed = Event::Failed { by: Source::Effect, reason, output: None };
        let events = vec![Event::Executing(self.execution(None)), failed];
        self.conclude(events)
    }

    /// Names temporary files. It needs no sync: if a power cut loses it, the retry names them again.
    pub(super) fn stage(&mut self, stages: Payload, claims: Vec<Claim>) -> Result<()> {
        let (name, locks) = (&self.locked.journal.0.host_and_pid.0, self.locked.store().lock_set());
        let host = Some(Host { name: name.clone(), locks: locks.to_owned() });
        self.record(vec![Event::Staging { stages, claims, host }], Commit::Written)
    }

    /// Makes `executing` durable, unless the call has been withdrawn.
    pub(super) fn start<T: DeserializeOwned>(
        mut self,
        witness: Option<Witness>,
    ) -> Result<std::result::Result<Running, Outcome<T>>> {
        if self.call.request.abort.is_aborted() {
            return self.cancel().map(Err);
        }
        let execution = self.execution(witness);
        let attempt_id = execution.attempt_id;
        let started = (self.note_write())
            .and_then(|()| self.record(vec![Event::Executing(execution)], Commit::Durable));
        if let Err(error) = started {
            return Err(self.give_up(error));
        }
        Ok(Ok(Running::new(self.locked, *self.call, attempt_id)))
    }

    /// Tells the repeat rule that something may change. The sync of `executing` covers it.
    fn note_write(&self) -> Result<()> {
        let Some((client, scope)) = self.call.request.about.writes_in else { return Ok(()) };
        let began =
            CallerEvent::Began { op: self.locked.id.clone(), tool: self.call.tool.clone(), scope };
        let at = now().wall;
        let entry =
            Entry::plain(OperationId::of_hour(client, at), at, None, vec![Event::Caller(began)]);
        self.locked.store().append(&entry, Version::ANY, Commit::Written).map(drop)
    }

    /// Ends the call without an effect.
    pub(super) fn conclude<T: DeserializeOwned>(
        mut self,
        events: Vec<Event>,
    ) -> Result<Outcome<T>> {
        self.record(events, Commit::Outcome)?;
        self.locked.tidy_if_possible();
        self.locked.outcome()
    }

    pub(super) fn record(&mut self, events: Vec<Event>, how: Commit) -> Result<()> {
        self.pending.extend(events);
        let recorded = self.locked.record(std::mem::take(&mut self.pending), how);
        if recorded.as_ref().is_err_and(|error| error.kind() == ErrorKind::InProgress) {
            self.locked.remove_unused_stages()?;
        }
        recorded
    }

    fn execution(&self, witness: Option<Witness>) -> Execution {
        let is_command = matches!(witness, Some(Witness::Command(_)));
        Execution {
            attempt_id: is_command.then(Uuid::now_v7).unwrap_or_default(),
            repeat: self.is_repeat,
            judgement: self.judgement.clone(),
            witness,
            ..self.locked.journal.execution(self.next_attempt())
        }
    }
}

impl Journal {
    /// An attempt at the caller's own code, by this process.
    pub(super) fn execution(&self, attempt: u32) -> Execution {
        let ((host, pid), locks) =
            (self.0.host_and_pid.clone(), self.store().lock_set().to_owned());
        let (attempt_id, repeat, judgement, witness) = Default::default();
        Execution { attempt, attempt_id, host, pid, locks, repeat, judgement, witness }
    }
}
