//! An attempt under way, up to its recorded outcome.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use uuid::Uuid;

use super::attempt::Attempt;
use super::committer::Enqueued;
use super::ending::{EffectError, Ending};
use super::http::Recording;
use super::locked::{Draft, LockedOperation, note};
use super::outcome::Outcome;
use super::proposal::Proposal;
use super::span::{CallSpan, SpanEnd};
use crate::effects::{AbortSignal, Evidence};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{
    Duplicate, Event, Finding, Hidden, Intent, Liveness, OperationState, Phase, ReasonCode, Repeat,
    Secrets, Source, State, json,
};
use crate::store::{Appended, Commit, MAX_INLINE_BYTES, inline_json};
use crate::sys::{describe_process, now, process_liveness};
use crate::wait::{WaitLimit, millis};

/// How long an outcome waits for a server, or for a stopped process to let go of the log. Giving up
/// loses it.
const OUTCOME_LIMIT: Duration = Duration::from_secs(60 * 60);

/// The largest result that may use the room held back for outcomes.
const MAX_RESERVED_RESULT_BYTES: usize = 512;

/// An attempt whose `executing` record is durable. See [`Call`](crate::Call) for an example.
///
/// It holds the operation's lock. Keep it for as long as the effect can act, because dropping it
/// says that the executor is gone. To let the effect go on elsewhere, [`detach`](Self::detach) it.
#[must_use]
pub struct Running(pub(crate) Box<Execution>);

pub(crate) struct Execution {
    /// First, so that no request can leave once the lock is released.
    http: Option<Recording>,
    pub(crate) locked: Box<LockedOperation>,
    pub(crate) attempt: Attempt,
    /// What a command's processes are known by.
    pub(crate) attempt_id: Uuid,
    /// What this attempt runs. Others may revise the operation if they take it for failed.
    intent: Intent,
    pub(crate) args: Option<Arc<Value>>,
    pub(crate) secrets: Secrets,
    repeat: Repeat,
    /// Whether sending its HTTP requests again could settle it.
    may_resend: bool,
    /// Whether it gave up its lock for a while, so that others may have settled it.
    is_late: bool,
    /// Whether it ended well past its longest run, so that others may have looked too early.
    has_overrun: bool,
    lacks_secrets: bool,
    pub(crate) span: CallSpan,
    has_lasting_locks: bool,
}

impl Running {
    /// `executing` is the last thing that `locked` has made durable.
    pub(super) fn new(locked: Box<LockedOperation>, proposal: Proposal, attempt_id: Uuid) -> Self {
        let has_lasting_locks = proposal.has_lasting_locks();
        let (state, Proposal { request, args, span, .. }) = (locked.state(), proposal);
        let mut attempt = Attempt::new(&locked.id, state.attempts, &state.intent, request.abort);
        (attempt.trace, attempt.deadline) = (request.trace, request.deadline);
        let is_recorded = state.doubt().is_some_and(|doubt| doubt.latest.execution.http);
        let http = request.http.filter(|_| is_recorded).map(|it| {
            Recording::start(&locked, it, request.repeat, &request.secrets, request.deadline)
        });
        attempt.http = http.as_ref().map(|it| it.0.clone());
        attempt.key_number = state.http.first_key;
        let (intent, args, secrets) = (state.intent.clone(), Some(args), request.secrets);
        let (is_late, lacks_secrets) = (false, false);
        Self(Box::new(Execution {
            http,
            locked,
            attempt,
            attempt_id,
            intent,
            args,
            secrets,
            repeat: request.repeat,
            may_resend: false,
            is_late,
            has_overrun: false,
            lacks_secrets,
            span,
            has_lasting_locks,
        }))
    }

    /// Takes up an attempt that has given up its lock, so that it can say how it ended. `secrets` is
    /// `None` if the call had some that this process does not know.
    pub(crate) fn late(
        locked: Box<LockedOperation>,
        number: u32,
        intent: Intent,
        secrets: Option<Secrets>,
    ) -> Self {
        Self(Box::new(Execution {
            attempt: Attempt::new(&locked.id, number, &intent, AbortSignal::new()),
            http: None,
            attempt_id: Uuid::nil(),
            args: None,
            repeat: Repeat::Never,
            may_resend: false,
            is_late: true,
            has_overrun: false,
            lacks_secrets: secrets.is_none(),
            secrets: secrets.unwrap_or_default(),
            span: CallSpan::none(),
            has_lasting_locks: false,
            locked,
            intent,
        }))
    }

    /// What the effect is told.
    pub fn attempt(&self) -> &Attempt {
        &self.0.attempt
    }

    /// Says whether there is still time to start the effect. A driver that hands the effect to another
    /// thread or an event loop asks there, at the last moment.
    ///
    /// # Errors
    ///
    /// If the attempt's [longest run](crate::Operation::longest_run) is over. Give the error to
    /// [`finish`](Self::finish) in place of running the effect. The operation is then `failed`.
    pub fn may_start(&self) -> Result<(), EffectError> {
        match self.0.attempt.deadline.filter(|deadline| deadline.has_passed()) {
            Some(deadline) => Err(EffectError::not_applied(format!(
                "its longest run of {:?} was over before it could start",
                deadline.longest_run
            ))),
            None => Ok(()),
        }
    }

    /// Makes the outcome durable, and then gives up the lock.
    ///
    /// # Errors
    ///
    /// If the outcome cannot be recorded, or others have settled the operation the other way.
    pub fn finish<T: Serialize + DeserializeOwned>(
        self,
        result: Result<T, EffectError>,
    ) -> Result<Outcome<T>> {
        self.end(result.into())
    }

    /// Like [`finish`](Self::finish) with a result, for a driver that needs no outcome.
    ///
    /// # Errors
    ///
    /// As for [`finish`](Self::finish).
    pub fn succeed(mut self, result: &impl Serialize) -> Result<()> {
        let recorded = self.0.conclude(&mut Ending::from(Ok(result)));
        self.0.release(|attempt| match &recorded {
            Ok(()) => SpanEnd::of_success(attempt),
            Err(error) => SpanEnd::of_error(error),
        });
        recorded
    }

    /// Lets the effect go on in the process `owner`, and gives up the lock. Any process can finish
    /// the attempt later, by giving the token to [`Journal::attach`](crate::Journal::attach).
    ///
    /// The attempt counts as running for as long as its owner lives. Once `deadline` has passed it is
    /// `unknown` instead. Unless it is finished, it can become `failed` only after the owner has ended.
    ///
    /// ```
    /// use std::time::Duration;
    /// use action_journal::{Journal, Operation, Step};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    ///
    /// let push = Operation::new("push:v1", "push", "v1")?;
    /// let Step::<()>::Run(running) = journal.call(push.clone())?.next()? else { panic!() };
    /// let token = running.detach(std::process::id(), Duration::from_secs(600))?;
    /// assert_eq!(journal.run(push.clone(), |_| Ok(()))?.name(), "in_progress");
    ///
    /// journal.attach(&token)?.succeed(&())?;
    /// assert_eq!(journal.run::<()>(push, |_| unreachable!())?.name(), "done");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `owner` is not running, or if it cannot be recorded. Do not start the effect then, since nothing would cover it.
    pub fn detach(self, owner: u32, deadline: Duration) -> Result<String> {
        self.detach_to(Some(owner), deadline)
    }

    /// With no `owner`, its process cannot be seen from here, and so is never taken for gone.
    pub(crate) fn detach_to(mut self, owner: Option<u32>, deadline: Duration) -> Result<String> {
        self.refuse_if_attached()?;
        if self.0.http.is_some() {
            let message = "an attempt that records its HTTP requests cannot be detached";
            return Err(Error::invalid(message, "leave out `http`, or run the effect here"));
        }
        let Execution { locked, secrets, .. } = &mut *self.0;
        let process = describe_process(owner.unwrap_or(0));
        if let Some(owner) = owner
            && (!matches!(i32::try_from(owner), Ok(1..))
                || process_liveness(&process) == Liveness::Gone)
        {
            return Err(Error::invalid(
                format!("there is no process {owner}"),
                "name one on this machine",
            ));
        }
        let (lifetime_ms, has_secrets, key) =
            (millis(deadline), !secrets.is_empty(), Uuid::now_v7());
        let detached = Event::Detached { owner: process, lifetime_ms, has_secrets, key };
        // It needs no sync, because a power cut ends the owner too.
        locked.record(vec![detached], Commit::Written)?;
        Ok(format!("{}@{}", key.simple(), locked.id.as_str()))
    }

    pub(super) fn refuse_if_attached(&self) -> Result<()> {
        let message = || {
            format!(
                "attempt {} of {} has started elsewhere",
                self.0.attempt.number, self.0.locked.id
            )
        };
        if self.0.is_late { Err(Error::wrong_state(message(), "only finish it")) } else { Ok(()) }
    }

    pub(crate) fn end<T: DeserializeOwned>(mut self, ending: Ending<T>) -> Result<Outcome<T>> {
        let outcome = self.record_outcome(ending);
        self.0.release(|_| outcome.as_ref().map_or_else(SpanEnd::of_error, SpanEnd::of_outcome));
        outcome
    }

    /// Queues the entry of a success, if nothing more has to be read or written for that.
    pub(super) fn enqueue_success(
        &self,
        result: &impl Serialize,
    ) -> Option<(Enqueued, Box<Draft>)> {
        let Execution { http, locked, secrets, is_late, has_lasting_locks, .. } = &*self.0;
        let is_usual = locked.store().has_queue()
            && !(http.is_some() || *is_late || *has_lasting_locks)
            && locked.state().stages.is_none();
        let text = is_usual.then(|| json::to_text_within(result, MAX_INLINE_BYTES))?.ok()?;
        let (result, hidden) = (Some(inline_json(&text)?), secrets.hidden_in(&text));
        locked.enqueue(vec![Event::Done { by: Source::Effect, result, hidden, reason: None }])
    }

    pub(super) fn after_queued_success<T>(
        mut self,
        done: Box<Draft>,
        appended: Result<Appended>,
        value: T,
    ) -> Result<Outcome<T>> {
        let recorded = appended.and_then(|it| self.0.locked.adopt(done, it.version));
        let outcome = recorded.map(|()| self.0.fresh_outcome(value)).map_err(Error::after_effect);
        // It has queued no notice, and another call's must not be delivered on an event loop.
        let Execution { locked, span, .. } = *self.0;
        drop(locked);
        span.end(|| outcome.as_ref().map_or_else(SpanEnd::of_error, SpanEnd::of_outcome));
        outcome
    }

    fn record_outcome<T: DeserializeOwned>(&mut self, mut ending: Ending<T>) -> Result<Outcome<T>> {
        let execution = &mut *self.0;
        let is_first_report = execution.locked.state().state() != State::Done;
        execution.conclude(&mut ending)?;
        let (locked, state) = (&execution.locked, execution.locked.state());
        match (ending.value, state.state()) {
            (Some(value), State::Done) if is_first_report => Ok(execution.fresh_outcome(value)),
            (_, State::Unknown)
                if execution.repeat.is_safe(state, now())
                    || (execution.may_resend && state.resend_is_safe(now())) =>
            {
                locked.outcome().map(Outcome::safe_to_retry).map_err(Error::after_effect)
            }
            _ => locked.outcome().map_err(Error::after_effect),
        }
    }
}

impl Execution {
    fn fresh_outcome<T>(&self, value: T) -> Outcome<T> {
        let locked = &self.locked;
        Outcome::fresh(&locked.id, locked.state(), value, !self.lacks_secrets).masked(&self.secrets)
    }

    /// Gives up the lock, and then tells whoever listens how the call has ended.
    fn release(self: Box<Self>, span_end: impl FnOnce(&Attempt) -> SpanEnd) {
        let Self { http, locked, attempt, span, has_lasting_locks, .. } = *self;
        let engine = locked.engine.clone();
        drop((http, locked));
        span.end(|| span_end(&attempt));
        if !has_lasting_locks {
            engine.notifier.deliver();
        }
    }

    /// Makes the outcome durable.
    fn conclude<T>(&mut self, ending: &mut Ending<T>) -> Result<()> {
        self.has_overrun = self.attempt.deadline.is_some_and(|deadline| deadline.is_overrun());
        if let Some(http) = self.http.take() {
            self.may_resend = http.close(&mut self.locked, &mut ending.evidence);
        }
        self.record(ending).map_err(Error::after_effect)?;
        self.locked.tidy_if_possible();
        Ok(())
    }

    fn record<T>(&mut self, ending: &mut Ending<T>) -> Result<()> {
        let (wait_limit, mut is_stale) = (WaitLimit::new(OUTCOME_LIMIT), self.is_late);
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
            if !self.can_settle(evidence.finding) {
                return self.record_too_late(evidence);
            }
        }
        let (state, mut events) = (self.locked.state(), self.events_to_take_its_place());
        let attempt = self.attempt.number;
        if state.attempts != attempt || self.brings_doubt_back(evidence.finding) {
            events.push(Event::Late { attempt, outcome: outcome_of(evidence.finding) });
        }
        // An effect speaks only for its own attempt, but the record of requests covers them all.
        let covers_all = evidence.finding == Finding::NotApplied
            && !is_stale
            && state.requests_did_nothing()
            && state.doubt().is_some_and(|doubt| !doubt.earlier.is_empty());
        let by = if covers_all { Source::Recovery } else { Source::Effect };
        let mut verdict = self.locked.verdict(evidence, by, *gone, &self.secrets)?;
        if self.lacks_secrets {
            hide_all(&mut verdict);
        }
        events.push(verdict);
        events.extend(is_stale.then(|| self.as_duplicate(evidence)).flatten());
        let has_stages = state.stages.is_some() && state.attempts == self.attempt.number;
        events.extend((*clean && has_stages).then(|| Event::Cleaned { left: Vec::new() }));
        self.locked.record(events, how)
    }

    /// Whether its word counts, after others have recorded something meanwhile. That it applied
    /// always does, or the effect would be run again.
    fn can_settle(&self, finding: Finding) -> bool {
        let state = self.locked.state();
        let applied = finding == Finding::Applied;
        match state.state() {
            State::Done => false,
            State::Executing | State::Unknown => {
                let is_latest = state.attempts == self.attempt.number;
                state.doubt().is_some() && (is_latest || (applied && !self.is_revised()))
            }
            _ if self.brings_doubt_back(finding) => true,
            _ => applied && self.can_take_its_place(),
        }
    }

    fn is_revised(&self) -> bool {
        self.locked.state().intent.fingerprint != self.intent.fingerprint
    }

    /// Whether it was taken for failed, and no retry has started, but it ran on and cannot say what
    /// it did. The evidence must then be read again.
    fn brings_doubt_back(&self, finding: Finding) -> bool {
        let overruled = self.locked.state().overruled.as_ref().map(|it| &it.latest.execution);
        let can_look_again = overruled.is_some_and(|it| it.attempt == self.attempt.number);
        finding == Finding::Unknown && self.has_overrun && can_look_again
    }

    /// Whether it ran on and cannot say what it did, while the record says that nothing applied and
    /// has no evidence left to read. Another retry must then wait for a person.
    fn leaves_doubt_to_a_person(&self, finding: Finding) -> bool {
        let state = self.locked.state();
        let would_run_again =
            !matches!(state.state(), State::Executing | State::Unknown | State::Done);
        finding == Finding::Unknown
            && self.has_overrun
            && would_run_again
            && self.can_take_its_place()
            && !self.is_harmless_to_repeat()
    }

    /// Another revision's temporary files must be removed before ours can take its place.
    fn can_take_its_place(&self) -> bool {
        !(self.is_revised() && self.locked.state().stages.is_some())
    }

    fn is_harmless_to_repeat(&self) -> bool {
        !self.is_revised() && self.repeat.is_safe(self.locked.state(), now())
    }

    /// The events that withdraw a retry which has not started, and put this attempt's arguments back.
    fn events_to_take_its_place(&self) -> Vec<Event> {
        let intent = self.is_revised().then(|| Event::Intent(self.intent.clone()));
        withdraw_retry(self.locked.state()).into_iter().chain(intent).collect()
    }

    /// The event that calls for a person, if both this attempt and a retry may have applied.
    fn as_duplicate(&self, evidence: &Evidence) -> Option<Event> {
        let (state, attempt) = (self.locked.state(), self.attempt.number);
        let may_have_acted = match evidence.finding {
            Finding::Applied => true,
            // If it kept its time, the verdict that overruled it has seen all that it did.
            Finding::Unknown => self.has_overrun,
            Finding::NotApplied => false,
        };
        let others = state.late.rivals_of(attempt, state.attempts);
        (may_have_acted && !self.is_harmless_to_repeat() && !others.is_empty()).then(|| {
            let (outcome, result) = (outcome_of(evidence.finding), self.shown_result(evidence));
            Event::Duplicate(Duplicate { attempt, outcome, others, result })
        })
    }

    /// What a person needs to find the extra effect, such as a receipt. A file effect's result is
    /// left out, since its hashes could give a secret away.
    fn shown_result(&self, evidence: &Evidence) -> Option<String> {
        let may_show = !self.lacks_secrets && self.intent.scope.get("root").is_none();
        let result = serde_json::from_str(evidence.result.as_ref().filter(|_| may_show)?).ok()?;
        Some(self.secrets.reason(&self.secrets.clone().mask_for_view(&result).to_string()))
    }

    /// Others have settled this attempt. If they agree with it, nothing is wrong.
    fn record_too_late(&mut self, evidence: &Evidence) -> Result<()> {
        let (finding, duplicate) = (evidence.finding, self.as_duplicate(evidence));
        let (attempt, outcome) = (self.attempt.number, outcome_of(finding));
        let late = Event::Late { attempt, outcome };
        if self.leaves_doubt_to_a_person(finding) {
            let events = self.events_to_take_its_place().into_iter().chain([late]).collect();
            return self.locked.record(events, Commit::Outcome);
        }
        let locked = &mut self.locked;
        let state = locked.state();
        let changes_state = match finding {
            Finding::Applied => state.doubt().is_some(),
            Finding::NotApplied => state.late.duplicate.is_some(),
            Finding::Unknown => false,
        };
        if changes_state || duplicate.is_some() {
            locked.record([late].into_iter().chain(duplicate).collect(), Commit::Outcome)?;
        } else {
            note(&locked.engine, &locked.id, &locked.context, late)?;
        }
        let has_kept_its_time = self.attempt.deadline.is_some() && !self.has_overrun;
        match (&locked.state().phase, finding) {
            (Phase::Done { .. }, _) | (_, Finding::NotApplied) => Ok(()),
            (_, Finding::Unknown) if has_kept_its_time => Ok(()),
            _ => Err(Error::wrong_state(
                format!(
                    "{} was settled by others while attempt {attempt} ran, which ended {outcome}",
                    locked.id
                ),
                "`journal inspect` shows both; check whether the effect happened more than once",
            )),
        }
    }
}

fn outcome_of(finding: Finding) -> State {
    match finding {
        Finding::Applied => State::Done,
        Finding::NotApplied => State::Failed,
        Finding::Unknown => State::Unknown,
    }
}

/// For a process that has attached an attempt, and so does not know the secrets in its arguments.
fn hide_all(verdict: &mut Event) {
    match verdict {
        Event::Done { hidden, .. } => *hidden = Hidden::all(),
        Event::Failed { reason, .. } | Event::Unknown { reason, .. } => {
            *reason = "it gave an error, which is not kept since it may repeat a secret".to_owned()
        }
        _ => {}
    }
}

/// The event that withdraws a retry which has not started, because an earlier attempt applied.
pub(crate) fn withdraw_retry(state: &OperationState) -> Option<Event> {
    matches!(state.state(), State::Intent | State::Authorized)
        .then(|| Event::cancelled(ReasonCode::AppliedEarlier))
}
