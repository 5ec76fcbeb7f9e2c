//! An attempt under way, up to its recorded outcome.

use std::sync::OnceLock;
use std::time::Duration;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::call::Call;
use super::ledger::{LockedOperation, note};
use super::{Attempt, Outcome};
use crate::effects::Evidence;
use crate::error::{Error, ErrorKind, Result, with_causes};
use crate::model::{Event, Finding, Hidden, Intent, OperationState, Phase, Secrets, Source, State};
use crate::store::Commit;
use crate::wait::WaitLimit;

/// How long an outcome waits for a server, or for a stopped process to let go of the log. Giving up
/// loses it.
const OUTCOME_LIMIT: Duration = Duration::from_secs(60 * 60);

/// The largest result that may use the room held back for outcomes.
const MAX_RESERVED_RESULT_BYTES: usize = 512;

/// Exists only once `executing` is durable, and holds the lock until the outcome is.
#[must_use]
pub(super) struct Running {
    pub(super) locked: LockedOperation,
    pub(super) attempt: Attempt,
    pub(super) attempt_id: Uuid,
    /// What this attempt runs. Others may revise the operation if they take it for failed.
    pub(super) intent: Intent,
    pub(super) secrets: Secrets,
}

/// How an attempt ended, by its own account.
pub(super) struct Ending<T> {
    pub(super) evidence: Evidence,
    /// The result, for the caller who is still waiting. It is theirs even if it cannot be stored.
    pub(super) value: Option<T>,
    /// Whether the attempt has nothing left running.
    pub(super) gone: bool,
    /// Whether it is known to have left no temporary file.
    pub(super) clean: bool,
}

impl<T> Ending<T> {
    pub(super) fn new(evidence: Evidence, value: Option<T>) -> Self {
        Self { evidence, value, gone: true, clean: false }
    }
}

impl Running {
    /// `executing` is the last thing that `locked` has made durable.
    pub(super) fn new(locked: LockedOperation, call: Call, attempt_id: Uuid) -> Self {
        let (id, op_state) = (&locked.id, locked.op_state());
        let attempt = Attempt {
            id: id.clone(),
            number: op_state.attempts,
            fingerprint: call.fingerprint,
            idempotency_key: OnceLock::new(),
            abort: call.request.abort,
        };
        let (intent, secrets) = (op_state.intent.clone(), call.request.secrets);
        Self { locked, attempt, attempt_id, intent, secrets }
    }

    /// Makes the outcome durable, and then gives up the lock.
    pub(super) fn finish<T: DeserializeOwned>(
        mut self,
        mut ending: Ending<T>,
    ) -> Result<Outcome<T>> {
        let result = ending.evidence.result.clone().filter(|text| Outcome::<T>::would_quote(text));
        self.conclude(&mut ending)?;
        let (locked, op_state) = (&self.locked, self.locked.op_state());
        match (ending.value, op_state.state()) {
            (Some(value), State::Done) => {
                Ok(Outcome::fresh(&locked.id, op_state, value, result.as_deref())
                    .masked(&self.secrets))
            }
            _ => locked.outcome().map_err(Error::after_effect),
        }
    }

    /// Makes the outcome durable.
    pub(super) fn conclude<T>(&mut self, ending: &mut Ending<T>) -> Result<()> {
        self.record(ending).map_err(Error::after_effect)?;
        self.locked.tidy_if_possible();
        Ok(())
    }

    fn record<T>(&mut self, ending: &mut Ending<T>) -> Result<()> {
        let (wait_limit, mut is_stale) = (WaitLimit::new(OUTCOME_LIMIT), false);
        loop {
            let result = ending.evidence.result.as_ref();
            let is_small = result.is_none_or(|text| text.len() <= MAX_RESERVED_RESULT_BYTES);
            let how = if is_small { Commit::Outcome } else { Commit::Durable };
            let Err(error) = self.try_record(ending, how, is_stale) else { return Ok(()) };
            let may_pass = match error.kind() {
                ErrorKind::Busy | ErrorKind::Unreachable => true,
                // A server holds no room back for outcomes.
                ErrorKind::DiskFull => self.locked.store().spans_machines(),
                _ => false,
            };
            match error.kind() {
                ErrorKind::DiskFull if !is_small => {
                    ending.evidence.lose_result(&"the disk was full")
                }
                _ if may_pass && wait_limit.pause() => {
                    tracing::warn!(%error, "an outcome is waiting to be recorded")
                }
                ErrorKind::InProgress => is_stale = true,
                _ => return Err(error),
            }
        }
    }

    /// `is_stale` says that others have recorded something meanwhile.
    fn try_record<T>(&mut self, ending: &mut Ending<T>, how: Commit, is_stale: bool) -> Result<()> {
        let Ending { evidence, gone, clean, .. } = ending;
        if is_stale {
            self.locked.reload()?;
            if !self.still_has_a_say(evidence.finding) {
                return self.record_too_late(evidence.finding);
            }
        }
        let op_state = self.locked.op_state();
        let mut events = Vec::from_iter(withdraw_retry(op_state));
        events.extend(self.is_revised().then(|| Event::Intent(self.intent.clone())));
        events.push(self.locked.verdict(evidence, Source::Effect, *gone, &self.secrets)?);
        let has_stages = op_state.stages.is_some() && op_state.attempts == self.attempt.number;
        events.extend((*clean && has_stages).then(|| Event::Cleaned { left: Vec::new() }));
        self.locked.record(events, how)
    }

    /// Whether its word counts, after others have recorded something meanwhile. That it applied
    /// always does, or the effect would be run again.
    pub(super) fn still_has_a_say(&self, finding: Finding) -> bool {
        let op_state = self.locked.op_state();
        let applied = finding == Finding::Applied;
        match op_state.state() {
            State::Done => false,
            State::Executing | State::Unknown => {
                let is_latest = op_state.attempts == self.attempt.number;
                op_state.doubt().is_some() && (is_latest || (applied && !self.is_revised()))
            }
            // Another revision's temporary files must be removed before ours can take its place.
            _ => applied && !(self.is_revised() && op_state.stages.is_some()),
        }
    }

    fn is_revised(&self) -> bool {
        self.locked.op_state().intent.fingerprint != self.intent.fingerprint
    }

    /// Others have settled this attempt. If they agree with it, nothing is wrong.
    pub(super) fn record_too_late(&mut self, finding: Finding) -> Result<()> {
        let outcome = match finding {
            Finding::Applied => State::Done,
            Finding::NotApplied => State::Failed,
            Finding::Unknown => State::Unknown,
        };
        let (locked, attempt) = (&mut self.locked, self.attempt.number);
        let event = Event::Late { attempt, outcome };
        if outcome == State::Done && locked.op_state().doubt().is_some() {
            locked.record(vec![event], Commit::Outcome)?;
        } else {
            note(&locked.journal, &locked.id, &locked.context, event)?;
        }
        match (&locked.op_state().phase, finding) {
            (Phase::Done { .. }, _) | (_, Finding::NotApplied) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::WrongState,
                format!(
                    "{} was settled by others while attempt {attempt} ran, which ended {outcome}",
                    locked.id
                ),
                "`journal inspect` shows both; check whether the effect happened more than once",
            )),
        }
    }
}

/// The event that withdraws a retry which has not started, because an earlier attempt applied.
pub(super) fn withdraw_retry(op_state: &OperationState) -> Option<Event> {
    matches!(op_state.state(), State::Intent | State::Authorized).then(|| Event::Cancelled {
        reason: "an earlier attempt turned out to have applied".to_owned(),
        how: None,
    })
}

impl LockedOperation {
    /// What views must hide of a result. It is worked out here because the journal does not keep
    /// the secrets themselves.
    fn hidden_in(&self, result: &str, by: Source, secrets: &Secrets) -> Hidden {
        let op_state = self.op_state();
        let is_from_reconciler = by == Source::Recovery
            && op_state.doubt().is_some_and(|doubt| doubt.latest.execution.witness.is_none());
        // Outside a repeated call, nobody knows the secret that the result may repeat.
        match is_from_reconciler && op_state.intent.masked && !secrets.is_any_known() {
            true => Hidden::all(),
            false => secrets.hidden_in(result),
        }
    }

    /// The event that records `evidence`.
    pub(super) fn verdict(
        &self,
        evidence: &mut Evidence,
        by: Source,
        gone: bool,
        secrets: &Secrets,
    ) -> Result<Event> {
        let stored =
            evidence.result.as_ref().map(|text| self.store().put_json(&self.id, text)).transpose();
        let result = match stored {
            Ok(result) => result,
            Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
            Err(error) => {
                evidence.lose_result(&with_causes(&error));
                None
            }
        };
        let reason = || secrets.reason(&evidence.reason);
        Ok(match evidence.finding {
            Finding::Applied => {
                let hidden = evidence.result.as_ref().map(|text| self.hidden_in(text, by, secrets));
                let hidden = hidden.unwrap_or_default();
                Event::Done {
                    by,
                    result,
                    hidden,
                    reason: (!evidence.reason.is_empty()).then(reason),
                }
            }
            Finding::NotApplied => Event::Failed { by, reason: reason(), output: result },
            Finding::Unknown => Event::Unknown { by, reason: reason(), output: result, gone },
        })
    }
}
