//! An attempt, from the right to start one to its recorded outcome.
//!
//! The types keep the order. [`Admitted`] holds the operation's lock. [`Running`] exists only once
//! `executing` is durable, and holds the lock until the outcome is.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::Outcome;
use super::call::Call;
use super::gate::Bounds;
use super::ledger::{Ledger, note};
use crate::effects::{AbortSignal, Evidence};
use crate::error::{Error, ErrorKind, Result, with_causes};
use crate::operation::{
    Authority, Claim, Event, Execution, Finding, Grounds, Judgement, Payload, Phase, Secrets,
    Source, State, Witness,
};
use crate::store::Commit;
use crate::wait::Patience;

/// How long an outcome waits for a stopped process to let go of the log. Giving up loses it.
const OUTCOME_LIMIT: Duration = Duration::from_secs(60 * 60);

/// The largest result that may use the room held back for outcomes.
const MAX_RESERVED_RESULT_BYTES: usize = 512;

/// What an effect is told about the attempt that it is running in.
#[derive(Clone, Debug)]
pub struct Attempt {
    id: String,
    number: u32,
    idempotency_key: String,
    pub(super) abort: AbortSignal,
}

impl Attempt {
    /// The operation ID.
    pub fn operation_id(&self) -> &str {
        &self.id
    }

    /// Which attempt this is under its ID, counting from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// A key to send to a provider: 32 hexadecimal digits, made from the ID and the fingerprint
    /// alone, and so the same for every attempt.
    pub fn idempotency_key(&self) -> &str {
        &self.idempotency_key
    }

    /// Whether the caller has withdrawn the call. If the effect can still stop cleanly, it should
    /// return [`EffectError::not_applied`].
    pub fn is_aborted(&self) -> bool {
        self.abort.is_aborted()
    }
}

/// An effect did not succeed.
///
/// Any error converts into this with `?`, and leaves the operation `unknown`: an error is no proof
/// that nothing happened. Only [`not_applied`](Self::not_applied) makes it `failed`.
///
/// ```
/// use action_journal::{EffectError, Journal, Operation, Outcome};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// let mail = |id| Operation::new(id, "send_mail", "hello");
/// let refused = journal.run::<()>(mail("a")?, |_| Err(EffectError::not_applied("connection refused")))?;
/// assert!(matches!(refused, Outcome::Failed(_)));
/// let no_reply = journal.run::<()>(mail("b")?, |_| Err("timed out".into()))?;
/// assert!(matches!(no_reply, Outcome::Unknown(_)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct EffectError {
    cause: Box<dyn StdError + Send + Sync>,
    not_applied: bool,
}

impl EffectError {
    /// Says that no part of the effect happened, and that none can happen later. The operation
    /// becomes `failed`, and the next call runs it again.
    pub fn not_applied(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { cause: cause.into(), not_applied: true }
    }

    pub(super) fn evidence(&self) -> Evidence {
        match self.not_applied {
            true => Evidence::not_applied(self.to_string()),
            false => Evidence::unknown(self.to_string()),
        }
    }

    pub(crate) fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("it panicked: {text}").into()
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for EffectError {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), not_applied: false }
    }
}

impl fmt::Display for EffectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_causes(&*self.cause))
    }
}

#[must_use]
pub(super) struct Admitted {
    pub(super) ledger: Ledger,
    pub(super) call: Box<Call>,
    /// The intent and its authorization, waiting to share a record with what follows.
    pub(super) pending: Vec<Event>,
    /// What the authorization holds for, if anything judged the call.
    pub(super) bounds: Option<Bounds>,
    /// What the policy says now of a call that was approved earlier.
    pub(super) judgement: Option<Judgement>,
    is_repeat: bool,
}

#[must_use]
pub(super) struct Running {
    pub(super) ledger: Ledger,
    pub(super) attempt: Attempt,
    pub(super) attempt_id: Uuid,
    pub(super) secrets: Secrets,
}

impl Admitted {
    pub(super) fn new(call: Box<Call>, mut ledger: Ledger, is_repeat: bool) -> Box<Self> {
        ledger.context = call.request.context.clone();
        Box::new(Self {
            ledger,
            call,
            pending: Vec::new(),
            bounds: None,
            judgement: None,
            is_repeat,
        })
    }

    pub(super) fn next_attempt(&self) -> u32 {
        self.ledger.standing.as_ref().map_or(0, |standing| standing.attempts) + 1
    }

    /// A protection comes before any authority, so an authorization that is not yet on record lapses.
    pub(super) fn deny<T: DeserializeOwned>(mut self, reason: &str) -> Result<Outcome<T>> {
        self.pending.retain(|event| !matches!(event, Event::Authorized { .. }));
        let reason = storable(&self.call.request.secrets, reason);
        self.conclude(vec![Event::Denied {
            by: Authority::Protection,
            reason,
            grounds: Grounds::default(),
        }])
    }

    pub(super) fn cancel<T: DeserializeOwned>(self) -> Result<Outcome<T>> {
        // Withdrawing a repeat does not erase the doubt about the attempt before it.
        if self.is_repeat {
            return self.ledger.outcome();
        }
        self.conclude(vec![Event::Cancelled { reason: "the caller withdrew it".into(), how: None }])
    }

    /// The journal failed before the effect began. Takes away any stages, if it still can.
    pub(super) fn give_up(self, error: Error) -> Error {
        if self.ledger.standing.as_ref().is_some_and(|standing| {
            standing.state() == State::Authorized && standing.stages.is_some()
        }) {
            let _ = self
                .conclude::<()>(vec![Event::Cancelled { reason: with_causes(&error), how: None }]);
        }
        error
    }

    /// Records an attempt that failed in preparing, before it could change anything.
    pub(super) fn fail<T: DeserializeOwned>(self, reason: &str) -> Result<Outcome<T>> {
        let reason = storable(&self.call.request.secrets, reason);
        let failed = Event::Failed { by: Source::Effect, reason, output: None };
        let events = vec![Event::Executing(self.execution(None)), failed];
        self.conclude(events)
    }

    /// Names temporary files. It needs no sync: if a power cut loses it, the retry names them again.
    pub(super) fn stage(&mut self, stages: Payload, claims: Vec<Claim>) -> Result<()> {
        self.record(vec![Event::Staging { stages, claims }], Commit::Written)
    }

    /// Makes `executing` durable, unless the call has been withdrawn.
    pub(super) fn start<T: DeserializeOwned>(
        mut self,
        witness: Option<Witness>,
    ) -> Result<std::result::Result<Running, Outcome<T>>> {
        let abort = self.call.request.abort.clone();
        if abort.is_aborted() {
            return self.cancel().map(Err);
        }
        let execution = self.execution(witness);
        let (number, attempt_id) = (execution.attempt, execution.attempt_id);
        if let Err(error) = self.record(vec![Event::Executing(execution)], Commit::Durable) {
            return Err(self.give_up(error));
        }

        let Self { ledger, call, .. } = self;
        let (id, idempotency_key) =
            (ledger.id.as_str().to_owned(), call.fingerprint.idempotency_key(&ledger.id));
        let attempt = Attempt { id, number, idempotency_key, abort };
        Ok(Ok(Running { ledger, attempt, attempt_id, secrets: call.request.secrets }))
    }

    /// Ends the call without an effect.
    pub(super) fn conclude<T: DeserializeOwned>(
        mut self,
        events: Vec<Event>,
    ) -> Result<Outcome<T>> {
        self.record(events, Commit::Outcome)?;
        self.ledger.tidy_if_possible();
        self.ledger.outcome()
    }

    pub(super) fn record(&mut self, events: Vec<Event>, how: Commit) -> Result<()> {
        self.ledger.record([std::mem::take(&mut self.pending), events].concat(), how)
    }

    fn execution(&self, witness: Option<Witness>) -> Execution {
        Execution {
            attempt: self.next_attempt(),
            attempt_id: Uuid::now_v7(),
            host: self.ledger.journal.0.host.clone(),
            pid: std::process::id(),
            locks: self.ledger.store().lock_set().to_owned(),
            repeat: self.is_repeat,
            judgement: self.judgement.clone(),
            witness,
        }
    }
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
    /// Makes the outcome durable, and then gives up the lock.
    pub(super) fn finish<T: DeserializeOwned>(
        mut self,
        mut ending: Ending<T>,
    ) -> Result<Outcome<T>> {
        let result = ending.evidence.result.clone().filter(|text| Outcome::<T>::would_quote(text));
        self.record(&mut ending).map_err(Error::after_effect)?;
        self.ledger.tidy_if_possible();
        let (ledger, standing) = (&self.ledger, self.ledger.standing());
        match (ending.value, standing.state()) {
            (Some(value), State::Done) => {
                Ok(Outcome::fresh(&ledger.id, standing, value, result.as_deref())
                    .masked(&self.secrets))
            }
            _ => ledger.outcome().map_err(Error::after_effect),
        }
    }

    fn record<T>(&mut self, Ending { evidence, gone, clean, .. }: &mut Ending<T>) -> Result<()> {
        let patience = Patience::new(OUTCOME_LIMIT);
        loop {
            let is_small =
                evidence.result.as_ref().is_none_or(|text| text.len() <= MAX_RESERVED_RESULT_BYTES);
            let mut events =
                vec![self.ledger.verdict(evidence, Source::Effect, *gone, &self.secrets)];
            events.extend(clean.then(|| Event::Cleaned { left: Vec::new() }));
            let Err(error) = self
                .ledger
                .record(events, if is_small { Commit::Outcome } else { Commit::Durable })
            else {
                return Ok(());
            };
            match error.kind() {
                ErrorKind::DiskFull if !is_small => evidence.lose_result(&"the disk was full"),
                ErrorKind::Busy if patience.pause() => {
                    tracing::warn!(%error, "an outcome is waiting to be recorded")
                }
                ErrorKind::InProgress => {
                    self.ledger.reload()?;
                    let standing = self.ledger.standing();
                    if standing.doubt().is_none() || standing.attempts != self.attempt.number {
                        return self.record_too_late(evidence.finding);
                    }
                }
                _ => return Err(error),
            }
        }
    }

    /// Others have settled this attempt. If they agree with it, nothing is wrong.
    fn record_too_late(&self, finding: Finding) -> Result<()> {
        let outcome = match finding {
            Finding::Applied => State::Done,
            Finding::NotApplied => State::Failed,
            Finding::Unknown => State::Unknown,
        };
        let (ledger, attempt) = (&self.ledger, self.attempt.number);
        note(&ledger.journal, &ledger.id, &ledger.context, Event::Late { attempt, outcome })?;
        match (&ledger.standing().phase, finding) {
            (Phase::Done { .. }, _) | (Phase::Failed { .. }, Finding::NotApplied) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::WrongState,
                format!(
                    "{} was settled by force while attempt {attempt} ran, which ended {outcome}",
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
    ) -> Event {
        let stored =
            evidence.result.as_ref().map(|text| self.store().put_json(&self.id, text)).transpose();
        let result = stored.unwrap_or_else(|error| {
            evidence.lose_result(&with_causes(&error));
            None
        });
        let reason = storable(secrets, &evidence.reason);
        match evidence.finding {
            Finding::Applied => {
                Event::Done { by, result, reason: Some(reason).filter(|r| !r.is_empty()) }
            }
            Finding::NotApplied => Event::Failed { by, reason, output: result },
            Finding::Unknown => Event::Unknown { by, reason, output: result, gone },
        }
    }
}

/// A reason as it is stored: masked first, so that no secret is cut in half and missed.
pub(super) fn storable(secrets: &Secrets, reason: &str) -> String {
    const MAX_CHARS: usize = 2000;
    let masked = secrets.mask_text(reason);
    match masked.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &masked[..end]),
        None => masked,
    }
}
