//! The steps of a call. A driver takes them one at a time, and does the waiting and the user's work.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::authorize::{Authorized, Occasion};
use super::committer::Enqueued;
use super::effect::Effect;
use super::ending::{EffectError, Ending};
use super::handle::Engine;
use super::locked::{Draft, LockedOperation};
use super::notice::Notice;
use super::outcome::Outcome;
use super::policy_input::Action;
use super::preparation::{Preparation, PrepareError, Prepared};
use super::proposal::Proposal;
use super::question::{Answer, Approver, Question};
use super::reconciler::{Inquiry, Verdict};
use super::recovery::{Examination, OpenInquiry, Progress};
use super::repeats::{self, Judged};
use super::request::Naming;
use super::running::Running;
use super::span::SpanEnd;
use crate::effects::{AbortSignal, Evidence};
use crate::error::{ErrorKind, Result};
use crate::model::{
    Admission, Authority, DecisionBasis, Event, Execution, OperationState, State, Witness, admit,
};
use crate::store::{Appended, fits_inline};
use crate::sys::now;

/// A call on its way to an outcome, for a runtime that does its own waiting and runs the effect
/// where it likes. [`Journal::run`](crate::Journal::run) is this loop:
///
/// ```
/// use action_journal::{Journal, Operation, Step};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// let mut call = journal.call(Operation::new("refund:17", "refund", &5000)?)?;
/// let outcome = loop {
///     call = match call.next()? {
///         Step::Run(running) => break running.finish(Ok("receipt-1".to_owned()))?,
///         Step::Reconcile(reconcile) => reconcile.ask_reconciler(),
///         Step::Ask(ask) => ask.ask_approver(),
///         Step::Wait(wait) => wait.block(),
///         Step::Finished(outcome) => break outcome,
///     }
/// };
/// assert_eq!(outcome.name(), "done");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// [`next`](Self::next) and the methods that finish an attempt read and sync the journal, so an async
/// driver runs them on a thread that may block, or tries [`submit`](Self::submit) first. They never run your code, and never wait for another
/// call or for a person. Dropping a call leaves the record as it is.
#[must_use]
pub struct Call(Stage);

enum Stage {
    Proposed(Box<Proposal>),
    Reconciled(Box<Reconcile>, Evidence),
    Answered(Box<Proposal>, Answer),
    /// The effect has asked to prepare again later.
    Preparing(Preparation),
}

/// What the driver of a [`Call`] is to do next.
#[must_use]
pub enum Step<T> {
    /// Run the effect, and say how it ended.
    Run(Running),
    /// Find out whether an earlier attempt applied.
    Reconcile(Box<Reconcile>),
    /// Put a question to a person. It is already on record.
    Ask(Ask),
    /// Let some time pass.
    Wait(Wait),
    /// The call is over, and it ran nothing.
    Finished(Outcome<T>),
}

/// A call that needs a verdict on an earlier attempt. It holds that operation's lock.
#[must_use]
pub struct Reconcile {
    locked: Box<LockedOperation>,
    proposal: Box<Proposal>,
    open: OpenInquiry,
}

/// A call that needs a person's answer. It holds no operation's lock, so anyone can answer meanwhile.
#[must_use]
pub struct Ask {
    proposal: Box<Proposal>,
    question: Box<Question>,
    attempts: u32,
    notice: PendingNotice,
}

/// The notice of a new question. It is reported when it is dropped, unless an answer has come.
struct PendingNotice(Option<(Engine, Box<Notice>)>);

impl Drop for PendingNotice {
    fn drop(&mut self) {
        if let Some((engine, notice)) = self.0.take() {
            engine.notifier.report(*notice);
            engine.notifier.deliver();
        }
    }
}

/// A call that is waiting for another caller, for an answer or for a settle time.
#[must_use]
pub struct Wait {
    call: Call,
    until: Instant,
    abort: AbortSignal,
}

type Prepare<'a> = Option<&'a mut dyn FnMut(&mut Preparation) -> Result<(), PrepareError>>;

impl Call {
    pub(crate) fn new(mut proposal: Box<Proposal>) -> Self {
        proposal.start_span();
        Self(Stage::Proposed(proposal))
    }

    /// Goes as far as it can without the driver.
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`](crate::Journal::run).
    pub fn next<T: DeserializeOwned>(self) -> Result<Step<T>> {
        self.advance(None)?.unless_out_of_time()
    }

    /// Like [`next`](Self::next), and has `effect` prepare before its attempt is recorded. Give the
    /// same effect to [`Running::apply`].
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`](crate::Journal::run).
    pub fn next_for<E: Effect>(self, effect: &mut E) -> Result<Step<E::Output>> {
        self.advance(Some(&mut |preparation| effect.prepare(preparation)))?.unless_out_of_time()
    }

    /// Queues the first entry, if this is the usual call. Whatever is wrong with another is left for
    /// [`next`](Self::next) to say.
    pub(super) fn enqueue_start(self) -> Result<(Enqueued, Box<Proposal>, Box<Draft>), Self> {
        let Stage::Proposed(mut proposal) = self.0 else { return Err(self) };
        let is_named = proposal.engine.store().has_queue()
            && matches!(proposal.fill_template(), Ok(Ok(())))
            && matches!(proposal.request.naming, Naming::Given);
        if is_named
            && let Ok(Some(first)) = proposal.draft_if_usual()
            && let Some(queued) = proposal.engine.enqueue(&first.entry, None)
        {
            return Ok((queued, proposal, first));
        }
        Err(Self(Stage::Proposed(proposal)))
    }

    /// Takes a step, and then tells whoever listens what has come of it.
    fn advance<T: DeserializeOwned>(self, prepare: Prepare<'_>) -> Result<Step<T>> {
        let proposal = self.proposal();
        let (engine, span) = (proposal.engine.clone(), proposal.span.clone());
        let has_lasting_locks = proposal.has_lasting_locks();
        let step = self.step(prepare);
        let is_free_of_locks = match &step {
            Ok(Step::Run(_) | Step::Reconcile(_)) => false,
            Ok(Step::Ask(_)) => true,
            Ok(Step::Wait(wait)) => !matches!(wait.call.0, Stage::Preparing(_)),
            Ok(Step::Finished(outcome)) => {
                span.end(|| SpanEnd::of_outcome(outcome));
                !has_lasting_locks
            }
            Err(error) => {
                span.end(|| SpanEnd::of_error(error));
                !has_lasting_locks
            }
        };
        if is_free_of_locks {
            engine.notifier.deliver();
        }
        step
    }

    fn proposal(&self) -> &Proposal {
        match &self.0 {
            Stage::Proposed(proposal) | Stage::Answered(proposal, _) => proposal,
            Stage::Reconciled(reconcile, _) => &reconcile.proposal,
            Stage::Preparing(preparation) => &preparation.0.proposal,
        }
    }

    fn step<T: DeserializeOwned>(self, prepare: Prepare<'_>) -> Result<Step<T>> {
        match self.0 {
            Stage::Proposed(proposal) => proposal.name(prepare),
            Stage::Reconciled(reconcile, evidence) => {
                let Reconcile { mut locked, mut proposal, open } = *reconcile;
                let input = proposal.recovery_input();
                let progress = locked.settle(locked.weigh(open, evidence, &input, true)?)?;
                if !matches!(proposal.request.naming, Naming::ByRepeatRule(_)) {
                    return proposal.after_recovery(locked, progress, prepare);
                }
                // It was about an earlier call, which this one may be a retry of.
                if locked.state().state() == State::Done {
                    return proposal.replay(&locked.id, locked.state()).map(Step::Finished);
                }
                drop(locked);
                proposal.has_reconciled = true;
                proposal.name(prepare)
            }
            Stage::Answered(proposal, answer) => {
                match proposal.engine.answer(&proposal.request.id, &answer) {
                    // Somebody else has answered first, and the record shows what they said.
                    Err(error) if error.kind() == ErrorKind::WrongState => {}
                    other => other?,
                }
                // The person took their time, so the driver gets to see whether its caller has left.
                Ok(proposal.wait(Duration::ZERO))
            }
            Stage::Preparing(preparation) => start(preparation, prepare),
        }
    }
}

impl<T: DeserializeOwned> Step<T> {
    /// Fails an attempt whose longest run has gone by while it was being recorded.
    fn unless_out_of_time(self) -> Result<Self> {
        let Self::Run(running) = self else { return Ok(self) };
        match running.may_start() {
            Ok(()) => Ok(Self::Run(running)),
            Err(error) => running.end(Ending::of_error(&error)).map(Self::Finished),
        }
    }
}

impl Proposal {
    /// Gives the call its operation ID, if it came without one.
    fn name<T: DeserializeOwned>(mut self: Box<Self>, prepare: Prepare<'_>) -> Result<Step<T>> {
        if let Err(why) = self.fill_template()? {
            return Ok(Step::Finished(Outcome::without_id(&why)));
        }
        match repeats::judge(&mut self)? {
            Judged::Named => self.admit(prepare),
            Judged::Answer(outcome) => Ok(Step::Finished(outcome)),
            Judged::Wait(outcome) => Ok(self.wait_or(outcome)),
            Judged::Pause(pause) => Ok(self.wait(pause)),
            Judged::Inquire(locked, open) => {
                Ok(Step::Reconcile(Box::new(Reconcile { locked, proposal: self, open: *open })))
            }
        }
    }

    /// Looks at what is on record under the call's ID.
    fn admit<T: DeserializeOwned>(mut self: Box<Self>, prepare: Prepare<'_>) -> Result<Step<T>> {
        if prepare.is_none()
            && let Some(first) = self.draft_if_usual()?
            && let Some(locked) = LockedOperation::begin(&self.engine, first)?
        {
            return Ok(Step::Run(Running::new(locked, *self, Uuid::nil())));
        }
        // A replay needs no lock, unless there are temporary files to remove.
        if !self.engine.store().expects_new_operation()
            && let Some(state) = self.engine.store().state(&self.request.id)?
            && admit(Some(&state), &self.fingerprint) == Admission::Replay
            && state.stages.is_none()
        {
            return self.replay(&self.request.id, &state).map(Step::Finished);
        }
        if let Some(pause) = self.next_pause()
            && self.is_still_unanswered()?
        {
            return Ok(self.wait(pause));
        }
        let Some(mut locked) = LockedOperation::try_open(&self.engine, &self.request.id)? else {
            return self.beside_the_lock_holder();
        };
        locked.tidy_if_possible();
        self.match_older_record(locked.recorded.as_ref())?;
        let needs_recovery = locked.recorded.as_ref().is_some_and(|state| {
            admit(Some(state), &self.fingerprint) == Admission::Recover
                // Whatever its arguments, an intent that was abandoned or has expired gives way.
                || matches!(state.state(), State::Intent | State::Authorized)
        });
        if !needs_recovery {
            return self.after_recovery(locked, Progress::Settled, prepare);
        }
        match locked.examine(&self.recovery_input(), true)? {
            Examination::Inquire(open) => {
                Ok(Step::Reconcile(Box::new(Reconcile { locked, proposal: self, open: *open })))
            }
            Examination::Decided(decided) => {
                let progress = locked.settle(decided)?;
                self.after_recovery(locked, progress, prepare)
            }
        }
    }

    /// The first entry of the usual call, which is new and which nothing judges. The store can take
    /// that in one step. Otherwise there are three: to lock the operation, to load it, and to append.
    fn draft_if_usual(&mut self) -> Result<Option<Box<Draft>>> {
        let (engine, request) = (&self.engine, &self.request);
        let is_usual = !std::mem::replace(&mut self.was_presumed_new, true)
            && engine.store().expects_new_operation()
            && matches!(self.action, Action::Custom)
            && request.gate.policy.is_none()
            && !(request.gate.is_question || request.gate.resumes || request.abort.is_aborted())
            && request.about.invalid.is_none()
            && request.about.written_by.is_none()
            && fits_inline(self.stored_args());
        if !is_usual {
            return Ok(None);
        }
        let longest_run = self.request.start_longest_run(self.engine.store())?;
        let (engine, request) = (&self.engine, &self.request);
        let (by, grounds) = (Authority::Caller, DecisionBasis::default());
        let authorized = Event::Authorized { by, reason: None, grounds };
        let (http, witness) =
            (request.http.is_some(), request.about.witness.clone().map(Witness::Custom));
        let execution = Execution { http, witness, longest_run, ..engine.execution(1) };
        let events = vec![self.intent()?, authorized, Event::Executing(execution)];
        Ok(Some(Draft::first(engine, &request.id, &request.context, events, self.stopped_by())))
    }

    /// The inner error is the call, if it has to go step by step after all.
    pub(super) fn after_queued_start(
        self: Box<Self>,
        first: Box<Draft>,
        appended: Result<Option<Appended>>,
    ) -> Result<Result<Running, Call>> {
        match appended.inspect_err(|error| self.span.clone().end(|| SpanEnd::of_error(error)))? {
            Some(Appended { version, lock: Some(lock) }) => {
                let locked = LockedOperation::begun(&self.engine, first, lock, version);
                Ok(Ok(Running::new(locked, *self, Uuid::nil())))
            }
            _ => Ok(Err(Call(Stage::Proposed(self)))),
        }
    }

    /// A replay or a conflict needs no lock. Anything else waits for it.
    fn beside_the_lock_holder<T: DeserializeOwned>(mut self: Box<Self>) -> Result<Step<T>> {
        let recorded = self.engine.store().state(&self.request.id)?;
        self.match_older_record(recorded.as_ref())?;
        let (store, id) = (self.engine.store(), &self.request.id);
        let outcome = match (admit(recorded.as_ref(), &self.fingerprint), recorded) {
            (Admission::Replay, Some(state)) => return self.replay(id, &state).map(Step::Finished),
            (Admission::Conflict, Some(state)) => return self.conflict(&state).map(Step::Finished),
            (Admission::Continue, Some(state)) => Outcome::on_record(store, id, &state)?,
            (_, state) => self.in_progress(state.as_ref(), "another caller is running it"),
        };
        Ok(self.wait_or(outcome))
    }

    fn after_recovery<T: DeserializeOwned>(
        mut self: Box<Self>,
        locked: Box<LockedOperation>,
        progress: Progress,
        prepare: Prepare<'_>,
    ) -> Result<Step<T>> {
        self.match_older_record(locked.recorded.as_ref())?;
        self.take_shown_args(locked.recorded.as_ref())?;
        let is_wanted = !self.request.abort.is_aborted();
        let occasion = match (progress, admit(locked.recorded.as_ref(), &self.fingerprint)) {
            (Progress::Settled, Admission::Begin) => Occasion::Begin,
            (Progress::Settled, Admission::Continue) => Occasion::Continue,
            (Progress::Settled, Admission::Replay) => {
                return self.replay(&locked.id, locked.state()).map(Step::Finished);
            }
            (Progress::Settled, Admission::Conflict) => {
                return self.conflict(locked.state()).map(Step::Finished);
            }
            (Progress::Settled, Admission::Recover) => unreachable!("recovery has settled it"),
            (Progress::StillRunning, _) => {
                let why = match locked.state().doubt().is_some_and(|it| it.latest.owner.is_some()) {
                    true => "the process that it was handed to is still running",
                    false => "processes that it started are still running",
                };
                let outcome = self.in_progress(locked.recorded.as_ref(), why);
                return Ok(self.wait_or(outcome));
            }
            _ if is_wanted && self.request.may_repeat(locked.state(), now()) => Occasion::Repeat,
            (Progress::Unknown { settles_in: Some(time) }, _)
                if is_wanted
                    && time <= self.wait_limit.left()
                    && Instant::now().checked_add(time).is_some() =>
            {
                return Ok(self.wait(time));
            }
            (Progress::Unknown { .. } | Progress::DiskFailed, _) => {
                return locked.outcome().map(Step::Finished);
            }
        };
        match self.authorize(locked, occasion)? {
            Authorized::Yes(preparation) => start(preparation, prepare),
            Authorized::No(outcome) => Ok(Step::Finished(outcome)),
            Authorized::Asked(proposal, outcome, notice) => {
                Ok(proposal.await_answer(outcome, notice))
            }
        }
    }

    fn await_answer<T>(
        mut self: Box<Self>,
        outcome: Outcome<T>,
        notice: Option<Box<Notice>>,
    ) -> Step<T> {
        let report = outcome.report();
        let Some(question) = report.question() else { return Step::Finished(outcome) };
        self.numbering_lock = None;
        if self.awaiting.replace(question.token().to_owned()).as_deref() != Some(question.token()) {
            let (question, attempts) = (Box::new(question.clone()), report.attempts());
            let notice = PendingNotice(notice.map(|notice| (self.engine.clone(), notice)));
            return Step::Ask(Ask { proposal: self, question, attempts, notice });
        }
        // The next step records that an aborted call is withdrawn.
        if self.request.abort.is_aborted() {
            self.wait(Duration::ZERO)
        } else {
            self.wait_or(outcome)
        }
    }

    /// Looks without the lock, which whoever answers will need.
    fn is_still_unanswered(&self) -> Result<bool> {
        let Some(token) = &self.awaiting else { return Ok(false) };
        let recorded = self.engine.store().state(&self.request.id)?;
        let question = recorded.as_ref().and_then(|state| state.open_question(now()));
        Ok(question.is_some_and(|asked| asked.token == *token))
    }

    fn in_progress<T>(&self, recorded: Option<&OperationState>, why: &str) -> Outcome<T> {
        Outcome::in_progress(&self.request.id, recorded.map_or(0, |state| state.attempts), why)
    }

    /// Waits if the caller still allows it, and otherwise answers with `outcome`.
    fn wait_or<T>(self: Box<Self>, outcome: Outcome<T>) -> Step<T> {
        self.next_pause().map_or(Step::Finished(outcome), |pause| self.wait(pause))
    }

    fn wait<T>(self: Box<Self>, pause: Duration) -> Step<T> {
        let (until, abort) = (Instant::now() + pause, self.request.abort.clone());
        Step::Wait(Wait { call: Call(Stage::Proposed(self)), until, abort })
    }

    fn next_pause(&self) -> Option<Duration> {
        self.wait_limit.next_pause().filter(|_| self.request.abort.allows_waiting())
    }
}

fn start<T: DeserializeOwned>(
    mut preparation: Preparation,
    prepare: Prepare<'_>,
) -> Result<Step<T>> {
    let result = prepare.map_or(Ok(()), |prepare| prepare(&mut preparation));
    Ok(match preparation.conclude(result)? {
        Prepared::Started(running) => Step::Run(running),
        Prepared::Ended(outcome) => Step::Finished(outcome),
        Prepared::Later(preparation, pause) => {
            let (until, abort) = (Instant::now() + pause, preparation.request().abort.clone());
            Step::Wait(Wait { call: Call(Stage::Preparing(preparation)), until, abort })
        }
    })
}

impl Reconcile {
    /// What is to be looked up.
    pub fn inquiry(&self) -> &Inquiry {
        &self.open.inquiry
    }

    /// Gives the driver's own verdict. An error counts as [`Verdict::Unknown`].
    pub fn answer<T: serde::Serialize>(
        self: Box<Self>,
        verdict: Result<Verdict<T>, EffectError>,
    ) -> Call {
        Call(Stage::Reconciled(self, Verdict::evidence(verdict)))
    }

    /// Gives the verdict of the operation's [`Reconciler`](crate::Reconciler), which runs on this thread.
    pub fn ask_reconciler(self: Box<Self>) -> Call {
        let ask = || self.open.reconciler.ask(&self.open.inquiry);
        let evidence = self.proposal.span.in_scope(ask);
        Call(Stage::Reconciled(self, evidence))
    }
}

impl Ask {
    /// What the person is asked.
    pub fn question(&self) -> &Question {
        &self.question
    }

    /// Gives the person's answer, which the next step records. With `None` the question stays open, and the call waits for an
    /// answer from elsewhere for as long as [`Operation::wait`](crate::Operation::wait) allows.
    pub fn answer(mut self, answer: Option<Answer>) -> Call {
        self.notice.0.take_if(|_| answer.is_some());
        Call(match answer {
            Some(mut answer) => {
                answer.lifts_denial = false;
                Stage::Answered(self.proposal, answer.token(self.question.token()))
            }
            None => Stage::Proposed(self.proposal),
        })
    }

    /// Gives the answer of the operation's [`Approver`], which runs on this thread, if it has one.
    pub fn ask_approver(self) -> Call {
        let approver: Option<&Approver> = self.proposal.request.gate.approver.as_ref();
        let answer = approver.and_then(|approver| approver.ask(&self.question));
        self.answer(answer)
    }

    /// Ends the call at once, and leaves the question open.
    pub fn leave<T>(self) -> Outcome<T> {
        let outcome = Outcome::awaiting(&self.proposal.request.id, self.attempts, *self.question);
        self.proposal.span.clone().end(|| SpanEnd::of_outcome(&outcome));
        outcome
    }
}

impl Wait {
    /// How long to sleep before asking again, or `None` once the wait is over. Each pause is
    /// short, so that an abort is noticed.
    pub fn pause(&self) -> Option<Duration> {
        let left = self.until.checked_duration_since(Instant::now());
        left.filter(|_| !self.abort.is_aborted()).map(|left| left.min(Duration::from_millis(20)))
    }

    /// The call's operation, once it has been named.
    pub(crate) fn operation(&self) -> Option<&crate::model::OperationId> {
        let request = &self.call.proposal().request;
        matches!(request.naming, Naming::Given).then_some(&request.id)
    }

    /// Goes on with the call. Doing so too early does no harm.
    pub fn resume(self) -> Call {
        self.call
    }

    /// Sleeps on this thread until the wait is over.
    pub fn block(self) -> Call {
        while let Some(pause) = self.pause() {
            std::thread::sleep(pause);
        }
        self.call
    }
}
