//! What a call comes to.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::ser::SerializeMap as _;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::message::Message;
use super::question::Question;
use crate::effects::command::CommandOutput;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{
    Difference, Hidden, OperationId, OperationState, PauseStatus, Payload, Phase, ReasonCode,
    Secrets, Source, State,
};
use crate::store::Store;

/// What became of a call.
///
/// Each outcome has a [`message`](Self::message) that is fit to hand to a model as the tool's
/// result. It never invites a repeat of something that may have happened, unless that is declared safe.
///
/// As JSON it has `id`, `outcome` (its [`name`](Self::name)), `code` (a [`ReasonCode`]), `replayed`,
/// `attempts`, `message`, `reason` and `result`. For a command that did not succeed, `result` is its
/// output. A conflict also has `differences`, and a call that awaits approval has its `question`.
/// An unknown outcome has `"retry_is_safe": true` if [that is so](Report::retry_is_safe).
///
/// ```
/// use action_journal::{Journal, Operation, Outcome};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// let outcome = journal.run(Operation::new("pay:17", "pay", &5000)?, |_| Ok(()))?;
/// assert_eq!(outcome.name(), "done");
/// match journal.run(Operation::new("pay:17", "pay", &500)?, |_| Ok(()))? {
///     Outcome::Done(done) => println!("{:?}", done.value()),
///     other => assert!(other.message().contains("5000 then, 500 now")),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the effect may not have happened, or may be in doubt"]
pub enum Outcome<T> {
    /// The effect applied, in this call or an earlier one.
    Done(Done<T>),
    /// No attempt has applied. Another call will run it again.
    Failed(Report),
    /// An attempt may have applied. It stays so until evidence or a person settles it.
    Unknown(Report),
    /// It is running, or is held up by something that is. Ask again with the same ID.
    InProgress(Report),
    /// A person must answer first. [`Report::question`] is what they are asked. Nothing ran.
    AwaitingApproval(Report),
    /// The ID is taken by a call with another tool or other arguments. Nothing ran.
    Conflict(Report),
    /// The call is not allowed. Nothing ran.
    Denied(Report),
    /// The tool or its arguments make no sense. Nothing ran.
    Invalid(Report),
    /// The call was withdrawn before its effect began.
    Cancelled(Report),
    /// The call has no business ID, and may be a blind retry of an earlier one. Nothing ran. The
    /// message tells a model how to go on.
    Held(Held<T>),
    /// A person has [paused](crate::Journal::pause) new effects. This call ran nothing and used
    /// nothing up. Make it again later, with the same ID.
    Paused(Report),
}

/// A call that was not run, because it may be a retry. Its [`Report`] is about the earlier call.
#[derive(Clone, Debug)]
pub struct Held<T> {
    report: Report,
    earlier_result: Option<T>,
}

impl<T> Held<T> {
    /// The earlier call's result, if it succeeded and this caller may see it.
    pub fn earlier_result(&self) -> Option<&T> {
        self.earlier_result.as_ref()
    }
}

/// An effect that applied.
#[derive(Clone, Debug)]
pub struct Done<T> {
    report: Report,
    replayed: bool,
    value: Option<T>,
}

/// The particulars of an outcome.
#[derive(Clone, Debug)]
pub struct Report {
    id: String,
    attempts: u32,
    code: ReasonCode,
    message: Message,
    reason: String,
    retry_is_safe: bool,
    differences: Vec<Difference>,
    output: Option<Box<CommandOutput>>,
    question: Option<Box<Question>>,
}

impl<T> Outcome<T> {
    /// `"done"`, `"failed"`, `"unknown"`, `"in_progress"`, `"awaiting_approval"`, `"conflict"`,
    /// `"denied"`, `"invalid"`, `"cancelled"`, `"held"` or `"paused"`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Done(_) => "done",
            Self::Failed(_) => "failed",
            Self::Unknown(_) => "unknown",
            Self::InProgress(_) => "in_progress",
            Self::AwaitingApproval(_) => "awaiting_approval",
            Self::Conflict(_) => "conflict",
            Self::Denied(_) => "denied",
            Self::Invalid(_) => "invalid",
            Self::Cancelled(_) => "cancelled",
            Self::Held(_) => "held",
            Self::Paused(_) => "paused",
        }
    }

    /// What happened, in words for a model or a person. Secrets are masked.
    pub fn message(&self) -> &str {
        self.report().message()
    }

    /// The particulars, whichever outcome this is.
    pub fn report(&self) -> &Report {
        match self {
            Self::Done(Done { report, .. })
            | Self::Held(Held { report, .. })
            | Self::Failed(report)
            | Self::Unknown(report)
            | Self::InProgress(report)
            | Self::AwaitingApproval(report)
            | Self::Conflict(report)
            | Self::Denied(report)
            | Self::Invalid(report)
            | Self::Cancelled(report)
            | Self::Paused(report) => report,
        }
    }

    /// Converts the result, and keeps everything else.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Done(Done { report, replayed, value }) => {
                Outcome::Done(Done { report, replayed, value: value.map(convert) })
            }
            Self::Failed(report) => Outcome::Failed(report),
            Self::Unknown(report) => Outcome::Unknown(report),
            Self::InProgress(report) => Outcome::InProgress(report),
            Self::AwaitingApproval(report) => Outcome::AwaitingApproval(report),
            Self::Conflict(report) => Outcome::Conflict(report),
            Self::Denied(report) => Outcome::Denied(report),
            Self::Invalid(report) => Outcome::Invalid(report),
            Self::Cancelled(report) => Outcome::Cancelled(report),
            Self::Paused(report) => Outcome::Paused(report),
            Self::Held(Held { report, earlier_result }) => {
                Outcome::Held(Held { report, earlier_result: earlier_result.map(convert) })
            }
        }
    }

    /// Puts a built-in effect's own words in place of its quoted result.
    pub(crate) fn summed_up(mut self, summary: impl FnOnce(&T) -> String) -> Self {
        if let Self::Done(Done { report, replayed, value: Some(value) }) = &mut self {
            let id = format!("\"{}\"", report.id);
            let message = format!("{} {}", done_message(&id, *replayed), summary(value));
            report.message = message.trim_end().to_owned().into();
        }
        self
    }

    /// Rewords an unknown outcome for a call that would run again if it were repeated.
    pub(crate) fn safe_to_retry(mut self) -> Self {
        if let Self::Unknown(report) = &mut self {
            report.retry_is_safe = true;
            report.message = format!(
                "It is not known whether \"{}\" took effect: {}. A retry is safe: repeat the same \
                 call with the same arguments, and do not do it another way.",
                report.id,
                clause(&report.reason)
            )
            .into();
        }
        self
    }

    /// Adds to a conflict that two different operations were given one ID, and why.
    pub(crate) fn caused_by_template(mut self, cause: &str) -> Self {
        if let Self::Conflict(report) = &mut self {
            report.reason += &format!("; {cause}");
            report.message = format!(
                "{} The cause is that {cause}. This call is another operation and has not been \
                 done, so tell the user that it needs an ID of its own.",
                report.message()
            )
            .into();
        }
        self
    }

    /// A result may echo the call's own secrets.
    pub(crate) fn masked(mut self, secrets: &Secrets) -> Self {
        if let Self::Done(Done { report, .. }) = &mut self {
            report.message.mask(secrets);
        }
        self
    }

    /// The outcome for the caller whose attempt has just succeeded.
    pub(crate) fn fresh(
        id: &OperationId,
        state: &OperationState,
        value: T,
        may_quote: bool,
    ) -> Self {
        let mut report = Report::of(id, state, done_message(id, false));
        if let Phase::Done { result: Some(Payload::Json(result)), hidden, .. } = &state.phase {
            report = report.quoting(may_quote.then_some(result), hidden);
        }
        Self::Done(Done { report, replayed: false, value: Some(value) })
    }

    pub(crate) fn in_progress(id: &OperationId, attempts: u32, why: &str) -> Self {
        let message = format!(
            "{id} is in progress: {why}. Its outcome is not known yet, so do not try to get the \
             same thing done another way."
        );
        Self::InProgress(Report::new(id.as_str(), attempts, ReasonCode::Running, message, why))
    }

    pub(crate) fn paused(id: &OperationId, attempts: u32, pause: &PauseStatus) -> Self {
        let reason = pause.to_string();
        let message = format!(
            "This call did not start {id}, because {}. Make the same call again once the pause is \
             lifted, and do not try to get the same thing done another way.",
            clause(&reason)
        );
        Self::Paused(Report::new(id.as_str(), attempts, ReasonCode::Paused, message, &reason))
    }

    /// `earlier` is the outcome of the operation `id`, if the caller may see it.
    pub(crate) fn held(
        id: &OperationId,
        attempts: u32,
        message: String,
        reason: &str,
        earlier: Option<Self>,
    ) -> Self {
        let output = earlier.as_ref().and_then(|earlier| earlier.report().output.clone());
        let earlier_result = if let Some(Self::Done(done)) = earlier { done.value } else { None };
        let report = Report {
            output,
            ..Report::new(id.as_str(), attempts, ReasonCode::PossibleRetry, message, reason)
        };
        Self::Held(Held { report, earlier_result })
    }

    /// For a call that is refused without going on record, as in a preview.
    pub(crate) fn unrecorded(id: &OperationId, state: State, reason: &str) -> Self {
        let code = match state {
            State::Invalid => ReasonCode::InvalidCall,
            State::Denied => ReasonCode::DeniedByProtection,
            _ => ReasonCode::ReportedByEffect,
        };
        Self::without_effect(state, Report::new(id.as_str(), 0, code, String::new(), reason))
    }

    /// The outcome of a call that `error` stopped before it had an ID, as when its arguments do
    /// not fill the tool's ID template. Without an ID, nothing goes on record.
    pub fn invalid(error: &Error) -> Self {
        Self::without_id(&format!("{error}; {}", error.hint()))
    }

    /// For a call whose arguments make no ID.
    pub(crate) fn without_id(reason: &str) -> Self {
        let message = format!("The call is invalid, and nothing ran: {reason}.");
        Self::Invalid(Report::new("", 0, ReasonCode::InvalidCall, message, reason))
    }

    /// Words the report of an operation that is in `state`, and has applied nothing.
    fn without_effect(state: State, report: Report) -> Self {
        let (variant, what): (fn(Report) -> Self, _) = match state {
            State::Invalid => (Self::Invalid, "is invalid"),
            State::Denied => (Self::Denied, "was denied"),
            State::Cancelled => (Self::Cancelled, "was cancelled before it began"),
            _ => (Self::Failed, "failed and had no effect"),
        };
        let message = format!("\"{}\" {what}: {}.", report.id, clause(&report.reason));
        variant(Report { message: message.into(), ..report })
    }

    pub(crate) fn awaiting(id: &OperationId, attempts: u32, question: Question) -> Self {
        let message = format!(
            "{id} has not run, and is waiting for a person's approval. Tell the user, and do not \
             try to get the same thing done another way."
        );
        let report = Report::new(
            id.as_str(),
            attempts,
            ReasonCode::NeedsApproval,
            message,
            question.reason(),
        );
        Self::AwaitingApproval(Report { question: Some(Box::new(question)), ..report })
    }

    pub(crate) fn conflict(
        id: &OperationId,
        state: &OperationState,
        differences: Vec<Difference>,
    ) -> Self {
        let reason = differences.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        let recorded = state.state();
        let message = format!(
            "{id} is already on record as {recorded} with other arguments, so this call did nothing ({reason})."
        );
        Self::Conflict(Report {
            differences,
            ..Report::new(id.as_str(), state.attempts, ReasonCode::OtherArguments, message, &reason)
        })
    }
}

impl<T: DeserializeOwned> Outcome<T> {
    /// The outcome that the record shows. If that is `done`, this call is not the one that did it.
    pub(crate) fn on_record(
        store: &(dyn Store + 'static),
        id: &OperationId,
        state: &OperationState,
    ) -> Result<Self> {
        let why = clause(state.reason().unwrap_or_default());
        let report = |message: String, output: Option<&Payload>| {
            let output = output.and_then(|output| store.get(output).ok());
            Report { output, ..Report::of(id, state, message) }
        };
        match &state.phase {
            Phase::Done { by, result, hidden, .. } => {
                let (value, lost) =
                    match result.as_ref().map(|result| store.try_get(result)).transpose() {
                        Err(error) if error.kind() == ErrorKind::Damaged => (None, Some(error)),
                        other => (other?, None),
                    };
                lost.iter().for_each(
                    |error| tracing::warn!(id = id.as_str(), %error, "a replay has no result"),
                );
                let rest = match (&value, result, by) {
                    _ if lost.is_some() => {
                        " Its stored result has been lost from the journal.".to_owned()
                    }
                    (Some(Err(_)), ..) => {
                        " Its stored result no longer has the form that is expected.".to_owned()
                    }
                    (_, Some(_), _) => String::new(),
                    (_, None, Source::Person) => {
                        format!(" A person confirmed it ({why}), so there is no result.")
                    }
                    (_, None, Source::Effect | Source::Recovery) => {
                        format!(" There is no result: {why}.")
                    }
                };
                let quoted = match result {
                    Some(Payload::Json(result)) if rest.is_empty() => Some(result),
                    _ => None,
                };
                let report = report(done_message(id, true) + &rest, None).quoting(quoted, hidden);
                Ok(Self::Done(Done {
                    report,
                    replayed: true,
                    value: value.and_then(|value| value.ok()),
                }))
            }
            Phase::Unknown { .. } | Phase::Lost { .. } => {
                let message = format!(
                    "It is not known whether {id} took effect: {why}. Do not repeat it or do it \
                     another way; tell the user, so that it can be checked."
                );
                let output = state.doubt().and_then(|doubt| doubt.latest.output.as_ref());
                Ok(Self::Unknown(report(message, output)))
            }
            Phase::Failed { output, .. } => {
                Ok(Self::without_effect(State::Failed, report(String::new(), output.as_ref())))
            }
            Phase::Denied { .. } | Phase::Invalid { .. } | Phase::Cancelled { .. } => {
                Ok(Self::without_effect(state.state(), report(String::new(), None)))
            }
            Phase::Intent => {
                Ok(Self::awaiting(id, state.attempts, Question::on_record(store, id, state)?))
            }
            Phase::Authorized | Phase::Executing(_) => {
                Ok(Self::in_progress(id, state.attempts, "another caller is running it"))
            }
        }
    }
}

impl<T: Serialize> Serialize for Outcome<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (report, mut map) = (self.report(), serializer.serialize_map(None)?);
        map.serialize_entry("id", &report.id)?;
        map.serialize_entry("outcome", self.name())?;
        map.serialize_entry("code", &report.code)?;
        map.serialize_entry("replayed", &matches!(self, Self::Done(done) if done.replayed))?;
        map.serialize_entry("attempts", &report.attempts)?;
        map.serialize_entry("message", report.message())?;
        map.serialize_entry("reason", &report.reason)?;
        match self {
            Self::Done(done) => map.serialize_entry("result", &done.value)?,
            _ => map.serialize_entry("result", &report.output)?,
        }
        match self {
            Self::Conflict(_) => map.serialize_entry("differences", &report.differences)?,
            Self::Unknown(_) if report.retry_is_safe => {
                map.serialize_entry("retry_is_safe", &true)?
            }
            Self::AwaitingApproval(_) => map.serialize_entry("question", &report.question)?,
            _ => {}
        }
        map.end()
    }
}

impl<T> Done<T> {
    /// The effect's result.
    ///
    /// A replay has none if the result could not be stored, no longer deserializes as `T`, or a
    /// person settled the operation without giving one. It is done all the same, and the message says which.
    pub fn value(&self) -> Option<&T> {
        self.value.as_ref()
    }

    /// Like [`value`](Self::value), by value.
    pub fn into_value(self) -> Option<T> {
        self.value
    }

    /// Whether an earlier call did the work, and this one only reports it.
    pub fn replayed(&self) -> bool {
        self.replayed
    }

    /// The same as [`Outcome::message`].
    pub fn message(&self) -> &str {
        self.report.message()
    }
}

impl Report {
    fn new(id: &str, attempts: u32, code: ReasonCode, message: String, reason: &str) -> Self {
        let (id, reason) = (id.to_owned(), reason.to_owned());
        let (retry_is_safe, differences, output, question) = Default::default();
        Self {
            id,
            attempts,
            code,
            message: message.into(),
            reason,
            retry_is_safe,
            differences,
            output,
            question,
        }
    }

    fn of(id: &OperationId, state: &OperationState, message: String) -> Self {
        Self::new(
            id.as_str(),
            state.attempts,
            state.code,
            message,
            state.reason().unwrap_or_default(),
        )
    }

    fn quoting(mut self, result: Option<&Arc<Value>>, hidden: &Hidden) -> Self {
        self.message = self.message.quoting(result, hidden);
        self
    }

    /// Why the call came to this outcome, for a program to branch on.
    pub fn code(&self) -> ReasonCode {
        self.code
    }

    /// The operation ID.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// How many attempts have started under this ID.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The same as [`Outcome::message`].
    pub fn message(&self) -> &str {
        self.message.as_str()
    }

    /// The cause alone, such as the effect's error, masked. It may be empty.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// For an unknown outcome, whether the same call may be repeated, because its tool is idempotent.
    /// The message then says so.
    pub fn retry_is_safe(&self) -> bool {
        self.retry_is_safe
    }

    /// The text to give a model in place of a replayed `result`. With the bare result, it would
    /// report that it has just done the work.
    pub fn replay_text(result: &str) -> String {
        format!("This was already done, and was not run again. The result then was:\n{result}")
    }

    /// For a conflict, the first fields that differ.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    /// For a call that is awaiting approval, what the person is asked.
    pub fn question(&self) -> Option<&Question> {
        self.question.as_deref()
    }

    /// For a command that ran and did not succeed, how it ended and what it printed, masked.
    pub fn command_output(&self) -> Option<&CommandOutput> {
        self.output.as_deref()
    }
}

/// A reason, fit to stand inside a sentence.
fn clause(reason: &str) -> &str {
    reason.trim_end().trim_end_matches('.')
}

fn done_message(id: &dyn std::fmt::Display, replayed: bool) -> String {
    if replayed {
        format!("{id} was already done, and was not run again.")
    } else {
        format!("{id} is done.")
    }
}
