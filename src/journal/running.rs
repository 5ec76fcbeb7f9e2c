//! An attempt under way, up to its recorded outcome.

use std::sync::OnceLock;
use std::time::Duration;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::call::Call;
use super::ledger::{Ledger, note};
use super::{Attempt, Outcome};
use crate::effects::Evidence;
use crate::error::{Error, ErrorKind, Result, with_causes};
use crate::operation::{Event, Finding, Phase, Secrets, Source, State};
use crate::store::Commit;
use crate::wait::Patience;

/// How long an outcome waits for a server, or for a stopped process to let go of the log. Giving up
/// loses it.
const OUTCOME_LIMIT: Duration = Duration::from_secs(60 * 60);

/// The largest result that may use the room held back for outcomes.
const MAX_RESERVED_RESULT_BYTES: usize = 512;

/// Exists only once `executing` is durable, and holds the lock until the outcome is.
#[must_use]
pub(super) struct Running {
    pub(super) ledger: Ledger,
    pub(super) attempt: Attempt,
    pub(super) attempt_id: Uuid,
    pub(super) revision: u32,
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
    /// `executing` is the last thing that `ledger` has made durable.
    pub(super) fn new(ledger: Ledger, call: Call, attempt_id: Uuid) -> Self {
        let (id, standing) = (&ledger.id, ledger.standing());
        let attempt = Attempt {
            id: id.clone(),
            number: standing.attempts,
            fingerprint: call.fingerprint,
            idempotency_key: OnceLock::new(),
            abort: call.request.abort,
        };
        let (revision, secrets) = (standing.revision, call.request.secrets);
        Self { ledger, attempt, attempt_id, revision, secrets }
    }

    /// Makes the outcome durable, and then gives up the lock.
    pub(super) fn finish<T: DeserializeOwned>(
        mut self,
        mut ending: Ending<T>,
    ) -> Result<Outcome<T>> {
        let result = ending.evidence.result.clone().filter(|text| Outcome::<T>::would_quote(text));
        self.conclude(&mut ending)?;
        let (ledger, standing) = (&self.ledger, self.ledger.standing());
        match (ending.value, standing.state()) {
            (Some(value), State::Done) => {
                Ok(Outcome::fresh(&ledger.id, standing, value, result.as_deref())
                    .masked(&self.secrets))
            }
            _ => ledger.outcome().map_err(Error::after_effect),
        }
    }

    /// Makes the outcome durable.
    pub(super) fn conclude<T>(&mut self, ending: &mut Ending<T>) -> Result<()> {
        self.record(ending).map_err(Error::after_effect)?;
        self.ledger.tidy_if_possible();
        Ok(())
    }

    fn record<T>(&mut self, ending: &mut Ending<T>) -> Result<()> {
        let (patience, mut is_stale) = (Patience::new(OUTCOME_LIMIT), false);
        loop {
            let result = ending.evidence.result.as_ref();
            let is_small = result.is_none_or(|text| text.len() <= MAX_RESERVED_RESULT_BYTES);
            let how = if is_small { Commit::Outcome } else { Commit::Durable };
            let Err(error) = self.try_record(ending, how, is_stale) else { return Ok(()) };
            let may_pass = match error.kind() {
                ErrorKind::Busy | ErrorKind::Unreachable => true,
                // A server holds no room back for outcomes.
                ErrorKind::DiskFull => self.ledger.store().spans_machines(),
                _ => false,
            };
            match error.kind() {
                ErrorKind::DiskFull if !is_small => {
                    ending.evidence.lose_result(&"the disk was full")
                }
                _ if may_pass && patience.pause() => {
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
            self.ledger.reload()?;
            if !self.still_has_a_say(evidence.finding) {
                return self.record_too_late(evidence.finding);
            }
        }
        let mut events =
            vec![self.ledger.verdict(evidence, Source::Effect, *gone, &self.secrets)?];
        let standing = self.ledger.standing();
        let has_stages = standing.stages.is_some() && standing.attempts == self.attempt.number;
        events.extend((*clean && has_stages).then(|| Event::Cleaned { left: Vec::new() }));
        self.ledger.record(events, how)
    }

    /// Whether its word counts, after others have recorded something meanwhile. That it applied
    /// always does, or the effect would be run again.
    pub(super) fn still_has_a_say(&self, finding: Finding) -> bool {
        let standing = self.ledger.standing();
        let is_proof = finding == Finding::Applied && standing.revision == self.revision;
        match standing.doubt() {
            Some(_) => is_proof || standing.attempts == self.attempt.number,
            None => is_proof && standing.state() == State::Failed,
        }
    }

    /// Others have settled this attempt. If they agree with it, nothing is wrong.
    pub(super) fn record_too_late(&self, finding: Finding) -> Result<()> {
        let outcome = match finding {
            Finding::Applied => State::Done,
            Finding::NotApplied => State::Failed,
            Finding::Unknown => State::Unknown,
        };
        let (ledger, attempt) = (&self.ledger, self.attempt.number);
        note(&ledger.journal, &ledger.id, &ledger.context, Event::Late { attempt, outcome })?;
        match (&ledger.standing().phase, finding) {
            (Phase::Done { .. }, _) | (_, Finding::NotApplied) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::WrongState,
                format!(
                    "{} was settled by others while attempt {attempt} ran, which ended {outcome}",
                    ledger.id
                ),
                "`journal inspect` shows both; check whether the effect happened more than once",
            )),
        }
    }
}

impl Ledger {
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
                Event::Done { by, result, reason: (!evidence.reason.is_empty()).then(reason) }
            }
            Finding::NotApplied => Event::Failed { by, reason: reason(), output: result },
            Finding::Unknown => Event::Unknown { by, reason: reason(), output: result, gone },
        })
    }
}
