//! Carries out the plan of an undo, one operation at a time, the latest first.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::compensate::{self, Compensating, Means};
use super::execute::{Undo, Undone};
use super::plan::{Forecast, Step, UndoPlan};
use crate::effects::files::{SessionUndo, UndoOptions};
use crate::engine::{
    Approver, Call, Operation, Original, Outcome, Request, Runner, ToolSpec, note,
};
use crate::error::{Error, Result};
use crate::journal::handle::Journal;
use crate::model::{Event, OperationId, Secrets, check_name};
use crate::policy::Rules;

/// An undo on its way, for a runtime that runs compensations where it likes. It does all other
/// work itself, so [`next`](Self::next) belongs on a thread that may block.
///
/// ```
/// use action_journal::{Compensation, Journal, Operation, Step, ToolSpec, UndoStep};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
/// let book = ToolSpec::new("book")?.id("book:{seat}")?.compensation(Compensation::by_driver(7));
/// journal.register(&book);
/// assert_eq!(journal.run(Operation::of(&book, r#"{"seat": "12A"}"#)?, |_| Ok(()))?.name(), "done");
///
/// let mut undoing = journal.start_undo(Operation::undo("book:12A")?);
/// let all = loop {
///     match undoing.next()? {
///         UndoStep::Compensate(call, original) => {
///             assert_eq!(original.driver_key(), Some(7));
///             // A real driver takes every kind of step, as the example of `Call` shows.
///             let Step::<String>::Run(running) = call.next()? else { panic!() };
///             undoing.record(running.finish(Ok(format!("freed {}", original.args()["seat"])))?)?;
///         }
///         UndoStep::Finished(all) => break all,
///     }
/// };
/// assert_eq!(all[0].outcome().unwrap().name(), "done");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Undoing {
    job: Box<Job>,
    /// `None` until the first step.
    progress: Option<Progress>,
}

/// What the driver of an [`Undoing`] is to do next.
#[must_use]
pub enum UndoStep {
    /// Drive this call, with the compensation of this original as its effect. Then give its
    /// outcome to [`Undoing::record`].
    Compensate(Call, Box<Original>),
    /// What came of each operation, the latest first.
    Finished(Vec<Undone>),
}

struct Job {
    journal: Journal,
    scope: Scope,
    options: UndoOptions,
    reason: Option<String>,
    means: Means,
    policy: Option<Arc<dyn Rules>>,
    approver: Option<Approver>,
}

#[expect(clippy::large_enum_variant, reason = "there is one, in a box")]
enum Scope {
    One { target: OperationId, request: Request },
    Session(SessionUndo),
}

struct Progress {
    plan: UndoPlan,
    /// The turn that each selected operation ran in.
    turns: Vec<(OperationId, Option<u32>)>,
    all: Vec<Undone>,
    /// Whether the remaining operations are to be held back.
    is_stopped: bool,
    /// Whether a compensation has been called. Nothing can put its effect back.
    has_compensated: bool,
    is_with_driver: bool,
}

enum Taken {
    /// Nothing was called.
    Skipped(Undone),
    Called(Undone),
    ForDriver(UndoStep),
}

impl Journal {
    /// Starts what [`undo`](Self::undo) does, step by step. It touches no file. See [`Undoing`] for
    /// an example.
    pub fn start_undo(&self, operation: Operation<Undo>) -> Undoing {
        let Operation { request, kind: Undo { target, options, reason } } = operation;
        self.undoing(Scope::One { target, request }, options, reason)
    }

    /// Starts what [`undo_session_with`](Self::undo_session_with) does, step by step. It touches no
    /// file. See [`Undoing`] for an example.
    pub fn start_session_undo(&self, options: SessionUndo) -> Undoing {
        let (how, reason) = (options.how, options.reason.clone());
        self.undoing(Scope::Session(options), how, reason)
    }

    fn undoing(&self, scope: Scope, options: UndoOptions, reason: Option<String>) -> Undoing {
        let (journal, (means, policy, approver)) = (self.clone(), Default::default());
        let job = Box::new(Job { journal, scope, options, reason, means, policy, approver });
        Undoing { job, progress: None }
    }
}

impl Undoing {
    /// Uses this tool's compensation for its calls, whatever is registered with the journal. Give
    /// a tool that has none too, so that its calls are not taken for those of a namesake.
    pub fn tool(mut self, tool: &ToolSpec) -> Self {
        self.job.means.tools.add(tool);
        self
    }

    /// Has `policy` judge each compensation. It does not judge the undoing of changes to files.
    #[cfg(feature = "policy")]
    pub fn policy(mut self, policy: &crate::policy::Policy) -> Self {
        self.job.policy = Some(policy.as_rules());
        self
    }

    /// Whom to put a question about a compensation to.
    pub fn approver(mut self, approver: Approver) -> Self {
        self.job.approver = Some(approver);
        self
    }

    /// Lets a command's [`undo_with`](crate::Command::undo_with) line run although it names this
    /// environment variable, which is not as it was when the command ran.
    pub fn accept_variable(mut self, name: impl Into<String>) -> Self {
        self.job.means.accepted_variables.push(name.into());
        self
    }

    /// Changes nothing. Each operation that could be undone is held back, and says what it would do.
    pub fn dry_run(mut self) -> Self {
        self.job.options.dry_run = true;
        self
    }

    /// Goes as far as it can without the driver.
    ///
    /// # Errors
    ///
    /// As for [`Journal::undo_session`]. Also if the last compensation's outcome has not been recorded.
    #[allow(clippy::should_implement_trait, reason = "it is named after `Call::next`")]
    pub fn next(&mut self) -> Result<UndoStep> {
        self.job.means.has_driver = true;
        self.advance()
    }

    /// Takes the outcome of the call in the last [`UndoStep::Compensate`].
    ///
    /// # Errors
    ///
    /// If no such call is outstanding, and for the journal's own troubles.
    pub fn record<T: Serialize>(&mut self, outcome: Outcome<T>) -> Result<()> {
        let progress = self.progress.as_mut().filter(|progress| progress.is_with_driver);
        let progress =
            progress.ok_or_else(|| out_of_turn("no compensation is waiting for an outcome"))?;
        progress.is_with_driver = false;
        let outcome = outcome.map(|result| serde_json::to_value(result).unwrap_or_default());
        let undone = progress.plan.steps[progress.all.len()].compensated(outcome);
        self.job.add_called(progress, undone)
    }

    /// Takes all the steps on this thread. A compensation that needs a driver is not undoable then.
    ///
    /// # Errors
    ///
    /// As for [`next`](Self::next).
    pub fn finish(mut self) -> Result<Vec<Undone>> {
        match self.advance()? {
            UndoStep::Finished(all) => Ok(all),
            UndoStep::Compensate(..) => {
                Err(out_of_turn("an undo that a driver has begun needs it still"))
            }
        }
    }

    fn advance(&mut self) -> Result<UndoStep> {
        let progress = match &mut self.progress {
            Some(progress) => progress,
            none => none.insert(self.job.plan()?),
        };
        if progress.is_with_driver {
            return Err(out_of_turn("the outcome of the last compensation has not been recorded"));
        }
        while let Some(step) = progress.plan.steps.get(progress.all.len()) {
            match self.job.take(progress, step)? {
                Taken::Skipped(undone) => progress.all.push(undone),
                Taken::Called(undone) => self.job.add_called(progress, undone)?,
                Taken::ForDriver(step) => {
                    progress.is_with_driver = true;
                    return Ok(step);
                }
            }
        }
        if progress.is_stopped && !progress.has_compensated {
            self.job.put_back(progress)?;
        }
        Ok(UndoStep::Finished(progress.all.clone()))
    }
}

fn out_of_turn(message: &str) -> Error {
    Error::wrong_state(message, "follow each `UndoStep::Compensate` with one `record`")
}

impl Job {
    fn plan(&self) -> Result<Progress> {
        let (journal, options, means) = (&self.journal, self.options, &self.means);
        let (plan, turns) = match &self.scope {
            Scope::One { target, request } => {
                let target = target.clone().within(request.tenant.as_deref())?;
                (journal.plan_undo(&target, options, means)?, Vec::new())
            }
            Scope::Session(session) => {
                check_name("session", &session.session)?;
                let turns = journal.ran_in(session)?;
                let ids = Vec::from_iter(turns.iter().map(|(id, _)| id.clone()));
                (journal.plan_undos(&ids, options, means)?, turns)
            }
        };
        let is_stopped = self.is_all_or_nothing() && plan.steps.iter().any(Step::is_obstacle);
        let (all, has_compensated, is_with_driver) = Default::default();
        Ok(Progress { plan, turns, all, is_stopped, has_compensated, is_with_driver })
    }

    fn is_all_or_nothing(&self) -> bool {
        matches!(self.scope, Scope::Session(_)) && !self.options.keep_going
    }

    fn take(&self, progress: &Progress, step: &Step) -> Result<Taken> {
        let (journal, plan, dry_run) = (&self.journal, &progress.plan, self.options.dry_run);
        let is_hopeless = step.restore.is_some()
            || step.target.is_none()
            || (self.is_all_or_nothing() && step.is_obstacle());
        Ok(Taken::Skipped(match &step.forecast {
            Forecast::NotUndoable { why, .. } => step.ended(Err(why.clone())),
            Forecast::Blocked(why) if dry_run || is_hopeless => step.failed(why),
            Forecast::Ready if dry_run => journal.previewed(plan, step)?,
            Forecast::UndoneAlready if dry_run => journal.undone_already(step)?,
            Forecast::Ready | Forecast::Blocked(_) if progress.is_stopped => step.held_back(),
            // If an earlier undo is in doubt, this looks into it.
            Forecast::Ready | Forecast::Blocked(_) | Forecast::UndoneAlready => {
                let request = self.request(progress, step)?;
                return match step.compensation() {
                    Some(compensating) => self.compensate(step, compensating, request),
                    None => journal.run_step(plan, step, request).map(Taken::Called),
                };
            }
        }))
    }

    fn request(&self, progress: &Progress, step: &Step) -> Result<Request> {
        let mut request = match &self.scope {
            Scope::One { request, .. } => request.clone(),
            Scope::Session(session) => {
                let undo = Operation::undo(step.id.as_str())?.session(session.session_of_undos());
                let mut request = undo.abort_on(&session.abort).request;
                let turn = progress.turns.iter().find(|(id, _)| *id == step.id);
                request.context.turn = turn.and_then(|(_, turn)| *turn);
                request.context.user.clone_from(&session.by);
                request
            }
        };
        request.id = step.undo_id();
        Ok(request)
    }

    fn compensate(
        &self,
        step: &Step,
        compensating: &Compensating,
        mut request: Request,
    ) -> Result<Taken> {
        let (journal, gate) = (&self.journal, &mut request.gate);
        gate.policy = gate.policy.take().or_else(|| self.policy.clone());
        gate.approver = gate.approver.take().or_else(|| self.approver.clone());
        let outcome: Outcome<Value> = match compensating {
            Compensating::Done => return journal.undone_already(step).map(Taken::Skipped),
            Compensating::Shell { command, original, .. } => {
                original.remember_secrets(&mut request.secrets);
                let operation = Operation { request, kind: (**command).clone() };
                journal.run_command(operation)?.map(|output| json!(output))
            }
            Compensating::Function { spec, runner, original, attempt } => {
                let operation = compensate::operation(request, spec, original, *attempt);
                let Runner::Closure(compensate) = runner else {
                    let step =
                        UndoStep::Compensate(journal.call(operation)?, original.clone().into());
                    return Ok(Taken::ForDriver(step));
                };
                journal.run(operation, |attempt| compensate(original, attempt))?
            }
        };
        Ok(Taken::Called(step.compensated(outcome)))
    }

    fn add_called(&self, progress: &mut Progress, undone: Undone) -> Result<()> {
        let step = &progress.plan.steps[progress.all.len()];
        let (is_done, is_replay) = match undone.outcome() {
            Ok(Outcome::Done(done)) => (true, done.replayed()),
            _ => (false, false),
        };
        if let Some(reason) =
            self.reason.as_deref().filter(|it| !is_replay && !it.trim().is_empty())
        {
            self.explain(self.request(progress, step)?, reason)?;
        }
        progress.has_compensated |= step.compensation().is_some();
        progress.is_stopped |= self.is_all_or_nothing() && !is_done;
        progress.all.push(undone);
        Ok(())
    }

    /// A paused undo has no history to add the reason to.
    fn explain(&self, Request { id, context, .. }: Request, reason: &str) -> Result<()> {
        if self.journal.store().state(&id)?.is_none() {
            return Ok(());
        }
        let event = Event::Explained { reason: Secrets::default().reason(reason) };
        note(&self.journal.engine, &id, &context, event)
    }

    /// An obstacle can turn up after the plan was made. The files that were undone by then are put back.
    fn put_back(&self, progress: &mut Progress) -> Result<()> {
        for index in (0..progress.all.len()).rev() {
            let step = &progress.plan.steps[index];
            if !matches!(progress.all[index].outcome(), Ok(Outcome::Done(done)) if !done.replayed())
            {
                continue;
            }
            let mut redo = Operation::undo(step.undo_id().as_str())?;
            redo.request.context = self.request(progress, step)?.context;
            redo.request.context.turn = None;
            if let Ok(Outcome::Done(_)) = self.journal.undo_in_detail(redo, false)?.outcome() {
                progress.all[index] = step.held_back();
            }
        }
        Ok(())
    }
}
