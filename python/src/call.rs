//! One call of a decorated function. Python takes it through its steps, so that it can wait in
//! its own way, and run the effect on its own thread or event loop.

use std::sync::{Mutex, OnceLock};

use action_journal::{
    Attempt, EffectError, Error, Finished, ForkGuard, Operation, Outcome, Running, SpanEnd,
    Started, Step, Ticket,
};
use pyo3::prelude::*;

use crate::convert::{Answer, Stored, answer, detached, raised, stale};
use crate::doorbell::Doorbell;
use crate::handle::Handle;
use crate::hooks::{Hooks, Reconcile};
use crate::http::Recorder;
use crate::span::Span;
use crate::terms::Caller;
use crate::tool::Tool;

/// Longer JSON takes too long for an event loop, and needs more than a commit.
const MAX_SUBMITTED_BYTES: usize = 16 << 10;

enum Stage {
    /// The error says what is wrong with the arguments.
    Proposed(Box<dyn FnOnce() -> Result<Operation, Error> + Send>),
    /// An undo has made it, or it was submitted in vain.
    Begun(action_journal::Call),
    Starting(Ticket<Started>),
    Finishing(Ticket<Finished<Stored>>),
    Waiting(action_journal::Wait),
    /// `executing` is durable, and the function has not been entered.
    Ready(Running),
    Running(Running),
    Over,
}

#[derive(IntoPyObject)]
enum Stepped {
    Wait(f64),
    Answer(Answer),
}

#[pyclass(frozen, module = "action_journal._native")]
pub(crate) struct Call {
    /// Is held throughout a step, which may call a hook. So it is never waited for under the GIL.
    stage: Mutex<Stage>,
    attempt: OnceLock<Attempt>,
    hooks: Hooks,
    fork: ForkGuard,
    /// Whether its arguments are short enough for it to be submitted.
    is_short: bool,
    span: Option<Span>,
    /// Only a compensation keeps its outcome, for the undo that it is a part of.
    outcome: Option<Mutex<Option<Outcome<Stored>>>>,
}

#[pymethods]
impl Call {
    /// `args` are the arguments as JSON, and pointers to those that are at their defaults.
    #[new]
    fn new(
        tool: Py<Tool>,
        id: Option<String>,
        args: (String, Vec<String>),
        ignored: Option<String>,
        caller: Caller,
        reconcile: Option<Reconcile>,
        approve: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (hooks, (args, at_default)) = (Hooks::default(), args);
        let reconciler = reconcile.map(|reconcile| hooks.reconciler(reconcile)).transpose()?;
        let approver = approve.map(|function| hooks.approver(function));
        let span = caller.span.clone();
        let is_short = args.len() + ignored.as_ref().map_or(0, String::len) <= MAX_SUBMITTED_BYTES;
        let proposal = move || {
            let (tool, operation) = (tool.get(), Operation::of(&tool.get().spec, &args)?);
            let operation = tool
                .terms
                .impose(caller.sign(id.into_iter().try_fold(operation, Operation::with_id)?)?);
            let operation = at_default.into_iter().fold(operation, Operation::at_default);
            let ignored = ignored.and_then(|text| serde_json::from_str(&text).ok());
            let operation = ignored.iter().fold(operation, Operation::also_mask);
            let operation = reconciler.into_iter().fold(operation, Operation::reconciler);
            Ok(approver.into_iter().fold(operation, Operation::approver))
        };
        Ok(Self { span, is_short, ..Self::at(Stage::Proposed(Box::new(proposal)), hooks) })
    }

    /// Returns the seconds to wait before the next step, or the answer, or `None` if the function
    /// is to run.
    fn step(&self, py: Python<'_>, handle: &Handle) -> PyResult<Option<Stepped>> {
        let journal = handle.journal()?;
        let stepped = self.advance(py, move |stage| {
            let mut call = match stage {
                Stage::Proposed(operation) => match operation() {
                    Ok(operation) => journal.call(operation)?,
                    Err(error) => {
                        let answer = self.conclude(Outcome::invalid(&error));
                        return Ok((Stage::Over, Some(Stepped::Answer(answer))));
                    }
                },
                Stage::Begun(call) => call,
                Stage::Waiting(wait) => match wait.pause() {
                    Some(pause) => {
                        return Ok((
                            Stage::Waiting(wait),
                            Some(Stepped::Wait(pause.as_secs_f64())),
                        ));
                    }
                    None => wait.resume(),
                },
                // It was closed while this step waited for a thread.
                other => return Ok((other, None)),
            };
            loop {
                call = match call.next::<Stored>()? {
                    Step::Run(running) => {
                        return Ok((self.after_start(Started::Running(running)), None));
                    }
                    Step::Reconcile(reconcile) => reconcile.ask_reconciler(),
                    Step::Ask(ask) => ask.ask_approver(),
                    Step::Wait(wait) => {
                        let pause = wait.pause().unwrap_or_default().as_secs_f64();
                        return Ok((Stage::Waiting(wait), Some(Stepped::Wait(pause))));
                    }
                    Step::Finished(outcome) => {
                        return Ok((Stage::Over, Some(Stepped::Answer(self.conclude(outcome)))));
                    }
                }
            }
        });
        self.hooks.raise_if_interrupted().and(stepped)
    }

    /// Tries to start the attempt without blocking. Returns whether `bell` will be rung for `number`.
    fn submit_start(&self, handle: &Handle, bell: &Doorbell, number: u64) -> PyResult<bool> {
        let journal = handle.journal()?;
        self.advance_at_once(|stage| match stage {
            Stage::Proposed(operation) if self.is_short => match operation() {
                Ok(operation) => {
                    let mut ticket = journal.call(operation)?.submit();
                    let will_ring = !ticket.is_ready(&bell.waker(number));
                    Ok((Stage::Starting(ticket), will_ring))
                }
                Err(error) => Ok((Stage::Proposed(Box::new(|| Err(error))), false)),
            },
            other => Ok((other, false)),
        })
    }

    /// Tries to record the result's JSON without blocking. It returns as `submit_start` does.
    fn submit_success(&self, text: String, bell: &Doorbell, number: u64) -> PyResult<bool> {
        let is_usual = text.len() <= MAX_SUBMITTED_BYTES && !self.fork.is_in_child();
        self.advance_at_once(|stage| match stage {
            Stage::Running(running) if is_usual && self.outcome.is_none() => {
                let mut ticket = running.submit(Stored::new(Ok(text)));
                let will_ring = !ticket.is_ready(&bell.waker(number));
                Ok((Stage::Finishing(ticket), will_ring))
            }
            other => Ok((other, false)),
        })
    }

    /// Whether what was submitted is on record. If not, it takes a `step`, or `succeed`.
    fn collect(&self, py: Python<'_>) -> PyResult<bool> {
        // If the journal has been closed, this may end its last call, and closing waits for the disk.
        self.advance(py, |stage| {
            let stage = match stage {
                Stage::Starting(ticket) => self.after_start(ticket.wait()?),
                Stage::Finishing(ticket) => self.after_finish(ticket.wait()?),
                other => other,
            };
            let is_recorded = matches!(stage, Stage::Ready(_) | Stage::Over);
            Ok((stage, is_recorded))
        })
    }

    /// Blocks until a result that was submitted is on record. It does nothing to any other call.
    fn record_submitted(&self, py: Python<'_>) -> PyResult<()> {
        self.advance(py, |stage| match stage {
            Stage::Finishing(ticket) => match ticket.wait()? {
                Finished::Done(_) => Ok((Stage::Over, ())),
                Finished::NotYet(running, result) => Ok((Stage::Over, running.succeed(&result)?)),
            },
            other => Ok((other, ())),
        })
    }

    /// From here on, the effect may have happened. Returns the reason if it is too late to start it.
    fn enter(&self) -> Option<String> {
        let mut stage = self.stage.try_lock().expect("the last step has returned");
        let Stage::Ready(running) = std::mem::replace(&mut *stage, Stage::Over) else {
            unreachable!("a function runs only once a step has said so");
        };
        let refusal = running.may_start().err().map(|why| why.to_string());
        *stage = if refusal.is_some() { Stage::Ready(running) } else { Stage::Running(running) };
        refusal
    }

    /// The seconds that are left of the longest run, if there is one.
    fn time_left(&self) -> Option<f64> {
        self.attempt.get().and_then(Attempt::time_left).map(|left| left.as_secs_f64())
    }

    fn recorder(&self) -> Recorder {
        let recorder = self.attempt.get().and_then(Attempt::http);
        Recorder(recorder.expect("a tool that declares `http` has been entered").clone())
    }

    fn attempt(&self) -> (&str, u32, &str) {
        let attempt = self.attempt.get().expect("the function has been entered");
        (attempt.operation_id(), attempt.number(), attempt.idempotency_key())
    }

    /// `text` is the result as JSON, or if that is not `stored`, why not. Returns whether the
    /// operation is done, which it is not if its recorded requests all failed.
    fn succeed(&self, py: Python<'_>, text: String, stored: bool) -> PyResult<bool> {
        let result = Stored::new(if stored { Ok(text) } else { Err(text) });
        self.finish(py, |stage| match stage {
            Stage::Running(running)
                if self.outcome.is_some() || running.attempt().http().is_some() =>
            {
                let outcome = running.finish(Ok(result))?;
                let is_done = matches!(outcome, Outcome::Done(_));
                self.conclude(outcome);
                Ok(is_done)
            }
            Stage::Running(running) => {
                self.span.iter().for_each(|span| span.end(SpanEnd::of_success(running.attempt())));
                running.succeed(&result).map(|()| true)
            }
            _ => unreachable!("only a function that was entered returns, and only once"),
        })
    }

    fn fail(&self, py: Python<'_>, reason: String, not_applied: bool) -> PyResult<Answer> {
        let outcome: Outcome<Stored> = self.finish(py, |stage| match stage {
            Stage::Running(running) if !not_applied => running.finish(Err(reason.into())),
            Stage::Running(running) | Stage::Ready(running) => {
                running.finish(Err(EffectError::not_applied(reason)))
            }
            _ => unreachable!("an attempt is finished once"),
        })?;
        Ok(self.conclude(outcome))
    }

    /// Ends a call whose function has not been entered. It does nothing to any other.
    fn withdraw(&self, py: Python<'_>) -> PyResult<()> {
        self.advance(py, |stage| match stage {
            Stage::Ready(running) => {
                let error = EffectError::not_applied("the caller left before it began");
                running.finish::<()>(Err(error)).map(|_| (Stage::Over, ()))
            }
            Stage::Running(running) => Ok((Stage::Running(running), ())),
            // Dropping a ticket withdraws its attempt, or waits until its result is recorded.
            _ => Ok((Stage::Over, ())),
        })
    }

    /// Leaves the record as the death of this process would. It is for tests.
    fn abandon(&self, py: Python<'_>) -> PyResult<()> {
        self.advance(py, |_| Ok((Stage::Over, ())))
    }

    /// Ends a call whose function is not running. It does nothing to one that is over.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.withdraw(py)?;
        self.advance(py, |stage| match stage {
            Stage::Running(running) if !self.fork.is_in_child() => {
                running.finish::<()>(Err("it was interrupted".into())).map(|_| (Stage::Over, ()))
            }
            _ => Ok((Stage::Over, ())),
        })
    }
}

impl Call {
    pub(crate) fn of_compensation(call: action_journal::Call, hooks: Hooks) -> Self {
        Self { outcome: Some(Mutex::default()), ..Self::at(Stage::Begun(call), hooks) }
    }

    pub(crate) fn take_outcome(&self) -> Option<Outcome<Stored>> {
        self.outcome.as_ref()?.lock().expect("nothing panics under this lock").take()
    }

    fn at(stage: Stage, hooks: Hooks) -> Self {
        let (stage, attempt, fork) = (Mutex::new(stage), OnceLock::new(), ForkGuard::new());
        Self { stage, attempt, hooks, fork, is_short: false, span: None, outcome: None }
    }

    fn after_start(&self, started: Started) -> Stage {
        match started {
            Started::Running(running) => {
                self.attempt.get_or_init(|| running.attempt().clone());
                Stage::Ready(running)
            }
            Started::NotYet(call) => Stage::Begun(call),
        }
    }

    fn after_finish(&self, finished: Finished<Stored>) -> Stage {
        match finished {
            Finished::Done(outcome) => {
                self.span.iter().for_each(|span| span.end(SpanEnd::of_outcome(&outcome)));
                Stage::Over
            }
            Finished::NotYet(running, _) => Stage::Running(running),
        }
    }

    fn conclude(&self, outcome: Outcome<Stored>) -> Answer {
        let answer = answer(&outcome);
        self.span.iter().for_each(|span| span.end(SpanEnd::of_outcome(&outcome)));
        if let Some(kept) = &self.outcome {
            *kept.lock().expect("nothing panics under this lock") = Some(outcome);
        }
        answer
    }

    fn finish<T: Send>(
        &self,
        py: Python<'_>,
        record: impl FnOnce(Stage) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        if self.fork.is_in_child() {
            let message = "a process that was forked inside a tool has returned from it";
            return Err(stale(message, "end the child with `os._exit`", true));
        }
        self.advance(py, |stage| Ok((Stage::Over, record(stage)?)))
    }

    /// After an error the call is over.
    fn advance<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Stage) -> Result<(Stage, T), Error> + Send,
    ) -> PyResult<T> {
        detached(py, || self.change_stage(work))
    }

    /// For work that never blocks, and only while no other thread has been given the call.
    fn advance_at_once<T>(
        &self,
        work: impl FnOnce(Stage) -> Result<(Stage, T), Error>,
    ) -> PyResult<T> {
        self.change_stage(work).map_err(|error| raised(&error))
    }

    fn change_stage<T>(
        &self,
        work: impl FnOnce(Stage) -> Result<(Stage, T), Error>,
    ) -> Result<T, Error> {
        let mut stage = self.stage.lock().expect("a thread panicked inside the journal");
        let (next, value) =
            work(std::mem::replace(&mut *stage, Stage::Over)).inspect_err(|error| {
                self.span.iter().for_each(|it| it.end(SpanEnd::of_error(error)))
            })?;
        *stage = next;
        Ok(value)
    }
}
