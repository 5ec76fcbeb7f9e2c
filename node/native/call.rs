//! The steps of one call. JavaScript runs the effect, the reconciler and the approver, and does the
//! waiting, so a call has no thread between its steps.

use action_journal::{
    Approver, Ask, Attempt, Call, EffectError, Inquiry, Journal, Operation, Original, Outcome,
    Reconcile, Running, SpanEnd, Step, Verdict, Wait,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::port::{Answer, Job};
use crate::recovery::Background;
use crate::reply::{Failure, Reply, Result, Stored, from_json};
use crate::terms::Terms;
use crate::tool::Declared;

/// What a job is waiting for JavaScript to do.
pub(crate) enum Stage {
    Run(Running),
    Reconcile(Box<Reconcile>),
    Ask(Ask),
    Wait(Wait),
    Compensate(Attempt),
    /// Say when to stop.
    Recover(Background),
}

impl Stage {
    pub(crate) fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::Run(running) => Some(running.attempt()),
            Self::Compensate(attempt) => Some(attempt),
            _ => None,
        }
    }
}

/// All that a call brings besides its arguments.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    id: Option<String>,
    /// Pointers to the arguments that a validator filled in.
    #[serde(default)]
    at_default: Vec<String>,
    /// What is not recorded, and may hold secrets to mask.
    unrecorded: Option<Value>,
    terms: Terms,
}

/// The inner error is the reply to a call that makes no sense.
pub(crate) fn begin(
    journal: &Journal,
    tool: &Declared,
    args: &str,
    options: &str,
) -> Result<std::result::Result<Call, Reply>> {
    Ok(match operation(tool, args, from_json(options)?) {
        Ok(operation) => Ok(journal.call(operation)?),
        Err(error) => Err(Reply::outcome(Outcome::<()>::invalid(&error))),
    })
}

fn operation(tool: &Declared, args: &str, options: Options) -> action_journal::Result<Operation> {
    let operation = Operation::of(&tool.spec, args)?;
    let operation = options.id.into_iter().try_fold(operation, Operation::with_id)?;
    let operation = options.at_default.into_iter().fold(operation, Operation::at_default);
    let operation = options.unrecorded.iter().fold(operation, Operation::also_mask);
    options.terms.impose(operation, tool.policy.as_ref())
}

/// Goes on with a verdict, with a person's answer, or after a pause.
pub(crate) fn resume(job: &Job, answer: Answer) -> Result<Reply> {
    let call = match job.take() {
        Some(Stage::Reconcile(reconcile)) => reconcile.answer(verdict(answer)),
        Some(Stage::Ask(ask)) => ask.answer(decision(answer)),
        Some(Stage::Wait(wait)) if wait.pause().is_some() => return pause(job, wait),
        Some(Stage::Wait(wait)) => wait.resume(),
        _ => return Err(Failure::internal("a call has no next step")),
    };
    advance(job, call)
}

pub(crate) fn advance(job: &Job, call: Call) -> Result<Reply> {
    match call.next::<Stored>()? {
        Step::Run(running) => {
            hand_over(job, Reply::new("run", &fields_of(running.attempt())), Stage::Run(running))
        }
        Step::Reconcile(step) => hand_over(job, inquiry(step.inquiry(), 0), Stage::Reconcile(step)),
        Step::Ask(ask) => hand_over(job, Reply::new("ask", ask.question()), Stage::Ask(ask)),
        Step::Wait(wait) => pause(job, wait),
        Step::Finished(outcome) => Ok(Reply::outcome(outcome)),
    }
}

fn pause(job: &Job, wait: Wait) -> Result<Reply> {
    let milliseconds = wait.pause().unwrap_or_default().as_secs_f64() * 1000.0;
    hand_over(job, Reply::new("wait", &milliseconds), Stage::Wait(wait))
}

fn hand_over(job: &Job, reply: Reply, stage: Stage) -> Result<Reply> {
    withdraw(job.keep(stage))?;
    Ok(reply)
}

/// Ends a job whose effect has not begun. A question stays open.
pub(crate) fn withdraw(stage: Option<Stage>) -> Result<Reply> {
    match stage {
        Some(Stage::Run(running)) => {
            return fail(running, EffectError::not_applied("the caller left before it began"));
        }
        Some(Stage::Recover(background)) => background.recovery.stop(),
        _ => {}
    }
    Ok(Reply::value(&()))
}

/// Records how the effect ended. `unrecorded` is JSON that may hold more secrets to mask.
pub(crate) fn finish(
    stage: Option<Stage>,
    (word, text): Answer,
    unrecorded: Option<String>,
) -> Result<Reply> {
    let Some(Stage::Run(mut running)) = stage else {
        return Err(Failure::internal("a call that is not running has ended"));
    };
    // The outcome is recorded even if that cannot be read.
    if let Some(values) = unrecorded.and_then(|json| from_json::<Value>(&json).ok()) {
        running.also_mask(&values);
    }
    match word.as_str() {
        "applied" => succeed(running, Stored::new(text, true)),
        "applied_without_result" => succeed(running, Stored::new(text, false)),
        "not_applied" => fail(running, EffectError::not_applied(text)),
        "not_started" => {
            let error = running.may_start().err();
            fail(running, error.unwrap_or_else(|| EffectError::not_applied(text)))
        }
        "out_of_time" => fail(running, EffectError::out_of_time()),
        "crashed" => Ok(Reply::value(&())),
        _ => fail(running, text.into()),
    }
}

/// Replies with an outcome if the attempt's requests show that it is not done after all.
pub(crate) fn succeed(running: Running, result: Stored) -> Result<Reply> {
    let attempt = running.attempt();
    let span = attempt.traceparent().map(|_| Box::new(SpanEnd::of_success(attempt)));
    if attempt.http().is_none() {
        running.succeed(&result)?;
    } else {
        let outcome = running.finish(Ok(result))?;
        if !matches!(outcome, Outcome::Done(_)) {
            return Ok(Reply::outcome(outcome));
        }
    }
    Ok(Reply { span, ..Reply::value(&()) })
}

fn fail(running: Running, error: EffectError) -> Result<Reply> {
    Ok(Reply::outcome(running.finish::<Stored>(Err(error))?))
}

pub(crate) fn fields_of(attempt: &Attempt) -> (&str, u32, &str) {
    (attempt.operation_id(), attempt.number(), attempt.idempotency_key())
}

pub(crate) fn fields_of_original(original: &Original) -> Value {
    json!({
        "id": original.id(),
        "idempotencyKey": original.idempotency_key(),
        "args": original.args(),
        "result": original.result_json(),
    })
}

/// Asks the reconciler of the tool that has the place `tool` in JavaScript's list.
pub(crate) fn inquiry(inquiry: &Inquiry, tool: u32) -> Reply {
    let (mut readable, mut masked) = (Map::new(), Vec::new());
    for (name, value) in inquiry.named_args() {
        match value {
            Some(value) => _ = readable.insert(name.to_owned(), value.clone()),
            None => masked.push(name),
        }
    }
    let mut fields = json!({
        "tool": tool,
        "operationId": inquiry.operation_id(),
        "idempotencyKey": inquiry.idempotency_key(),
        "requestKeys": inquiry.request_keys(),
        "masked": masked,
        "original": inquiry.original().ok().map(fields_of_original),
    });
    match inquiry.args() {
        Ok(args) => fields["args"] = args.clone(),
        Err(_) if !masked.is_empty() => fields["args"] = readable.into(),
        Err(_) => {}
    }
    Reply::new("reconcile", &fields)
}

/// For work that keeps its thread while JavaScript asks a person.
pub(crate) fn approver(job: &Job) -> Approver {
    let job = job.clone();
    Approver::new(move |question| decision(job.ask(Reply::new("ask", question))?))
}

pub(crate) fn verdict((word, text): Answer) -> std::result::Result<Verdict<Stored>, EffectError> {
    match word.as_str() {
        "applied" => Ok(Verdict::Applied(Stored::new(text, true))),
        "applied_without_result" => Ok(Verdict::Applied(Stored::new(text, false))),
        "not_applied" => Ok(Verdict::NotApplied),
        "unknown" => Ok(Verdict::Unknown(text)),
        _ => Err(text.into()),
    }
}

fn decision((word, _): Answer) -> Option<action_journal::Answer> {
    match word.as_str() {
        "approve" => Some(action_journal::Answer::approve()),
        "deny" => Some(action_journal::Answer::deny()),
        _ => None,
    }
}
