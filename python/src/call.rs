//! One call of a decorated function. Python takes it through its steps, so that it can wait in
//! its own way, and run the effect on its own thread or event loop.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use action_journal::internal::{Begun, ForkGuard, Next, Pending, Template, ToolIdentity};
use action_journal::{Attempt, EffectError, Error, Journal, Operation, Outcome};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::json;

use crate::convert::{Answer, Stored, answer, detached, duration, stale};
use crate::handle::Handle;
use crate::hooks::{Hooks, Reconcile};
use crate::terms::{Caller, Policy, Terms};

/// What all the calls of one function have in common.
#[pyclass(frozen, module = "action_journal._native")]
pub(crate) struct Tool {
    name: String,
    pub(crate) identity: ToolIdentity,
    template: Option<Template>,
    secrets: Vec<String>,
    terms: Terms,
    /// How long a repeat is safe for. The longest time means always.
    idempotent_for: Option<Duration>,
}

#[pymethods]
impl Tool {
    #[new]
    fn new(
        name: String,
        template: Option<&str>,
        origin: &str,
        secrets: Vec<String>,
        policy: Option<&Policy>,
        wait: f64,
        idempotent_for: Option<f64>,
    ) -> PyResult<Self> {
        let refuse = |why| PyValueError::new_err(format!("the tool {name:?} {why}"));
        drop(
            Operation::new("-", &name, &())
                .map_err(|error| refuse(format!("is unfit: {error}")))?,
        );
        let identity = ToolIdentity::new(&name, template, origin);
        let template = template.map(|text| Template::new(text, &secrets).map_err(refuse));
        Ok(Self {
            template: template.transpose()?,
            terms: Terms::new(policy, wait)?,
            idempotent_for: idempotent_for.map(duration).transpose()?,
            identity,
            secrets,
            name,
        })
    }

    fn template_arguments(&self) -> Vec<&str> {
        self.template.iter().flat_map(Template::arguments).collect()
    }
}

impl Tool {
    /// The inner error says what is wrong with the arguments.
    fn operation(
        &self,
        id: Option<&str>,
        args: &str,
        caller: Caller,
    ) -> Result<Result<Operation, String>, Error> {
        let operation = match Operation::from_json(id.unwrap_or("-"), &self.name, args) {
            Ok(operation) => self.terms.impose(caller.sign(self.identity.mark(operation))),
            Err(error) => return Ok(Err(format!("{error}; {}", error.hint()))),
        };
        let operation = self.secrets.iter().fold(operation, Operation::secret);
        let operation = match self.idempotent_for {
            None => operation,
            Some(Duration::MAX) => operation.idempotent(),
            Some(window) => operation.idempotent_for(window),
        };
        match &self.template {
            Some(template) => template.name(operation),
            None => Ok(Ok(operation)),
        }
    }
}

type Proposal = Box<dyn FnOnce(&Journal) -> Result<Result<Pending, String>, Error> + Send>;

enum Stage {
    Proposed(Proposal),
    Pending(Pending),
    /// `executing` is durable, and the function has not been entered.
    Ready(Begun),
    Running(Begun),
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
}

#[pymethods]
impl Call {
    #[new]
    fn new(
        tool: Py<Tool>,
        id: Option<String>,
        args: String,
        ignored: Option<String>,
        caller: Caller,
        reconcile: Option<Reconcile>,
        approve: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let hooks = Hooks::default();
        let reconciler = reconcile.map(|reconcile| hooks.reconciler(reconcile)).transpose()?;
        let approver = approve.map(|function| hooks.approver(function));
        let proposal = move |journal: &Journal| {
            let pending = tool.get().operation(id.as_deref(), &args, caller)?.map(|operation| {
                let operation = reconciler.into_iter().fold(operation, Operation::reconciler);
                let operation = approver.into_iter().fold(operation, Operation::approver);
                Pending::with_ignored(journal, operation, ignored.as_deref())
            });
            pending.map_or_else(|why| Ok(Err(why)), |pending| pending.map(Ok))
        };
        let stage = Mutex::new(Stage::Proposed(Box::new(proposal)));
        Ok(Self { stage, attempt: OnceLock::new(), hooks, fork: ForkGuard::new() })
    }

    /// Returns the seconds to wait before the next step, or the answer, or `None` if the function
    /// is to run.
    fn step(&self, py: Python<'_>, handle: &Handle) -> PyResult<Option<Stepped>> {
        let journal = handle.journal()?;
        let stepped = self.advance(py, move |stage| {
            let pending = match stage {
                Stage::Proposed(proposal) => match proposal(&journal)? {
                    Ok(pending) => pending,
                    Err(why) => return Ok((Stage::Over, Some(Stepped::Answer(invalid(&why))))),
                },
                Stage::Pending(pending) => pending,
                // It was closed while this step waited for a thread.
                other => return Ok((other, None)),
            };
            Ok(match pending.step::<Stored>()? {
                Next::Run(begun) => {
                    self.attempt.get_or_init(|| begun.attempt().clone());
                    (Stage::Ready(begun), None)
                }
                Next::Answer(outcome) => (Stage::Over, Some(Stepped::Answer(answer(&outcome)))),
                Next::Wait(pending, until) => {
                    let pause = until.saturating_duration_since(Instant::now());
                    (Stage::Pending(pending), Some(Stepped::Wait(pause.as_secs_f64())))
                }
            })
        });
        self.hooks.raise_if_interrupted().and(stepped)
    }

    /// From here on, the effect may have happened.
    fn enter(&self) {
        let mut stage = self.stage.try_lock().expect("the last step has returned");
        let Stage::Ready(begun) = std::mem::replace(&mut *stage, Stage::Over) else {
            unreachable!("a function runs only once a step has said so");
        };
        *stage = Stage::Running(begun);
    }

    fn attempt(&self) -> (&str, u32, &str) {
        let attempt = self.attempt.get().expect("the function has been entered");
        (attempt.operation_id(), attempt.number(), attempt.idempotency_key())
    }

    /// `text` is the result as JSON, or if that is not `stored`, why not.
    fn succeed(&self, py: Python<'_>, text: String, stored: bool) -> PyResult<()> {
        self.finish(py, |stage| match stage {
            Stage::Running(begun) => {
                begun.succeed(&Stored::new(if stored { Ok(text) } else { Err(text) }))
            }
            _ => unreachable!("only a function that was entered returns, and only once"),
        })
    }

    fn fail(&self, py: Python<'_>, reason: String, not_applied: bool) -> PyResult<Answer> {
        let outcome: Outcome<Stored> = self.finish(py, |stage| match stage {
            Stage::Running(begun) if !not_applied => begun.finish(Err(reason.into())),
            Stage::Running(begun) | Stage::Ready(begun) => {
                begun.finish(Err(EffectError::not_applied(reason)))
            }
            Stage::Proposed(_) | Stage::Pending(_) | Stage::Over => {
                unreachable!("an attempt is finished once")
            }
        })?;
        Ok(answer(&outcome))
    }

    /// Ends a call whose function has not been entered. It does nothing to any other.
    fn withdraw(&self, py: Python<'_>) -> PyResult<()> {
        self.advance(py, |stage| match stage {
            Stage::Ready(begun) => {
                let error = EffectError::not_applied("the caller left before it began");
                begun.finish::<()>(Err(error)).map(|_| (Stage::Over, ()))
            }
            Stage::Running(begun) => Ok((Stage::Running(begun), ())),
            Stage::Proposed(_) | Stage::Pending(_) | Stage::Over => Ok((Stage::Over, ())),
        })
    }

    /// Ends a call whose function is not running. It does nothing to one that is over.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.withdraw(py)?;
        self.advance(py, |stage| match stage {
            Stage::Running(begun) if !self.fork.is_in_child() => {
                begun.finish::<()>(Err("it was interrupted".into())).map(|_| (Stage::Over, ()))
            }
            _ => Ok((Stage::Over, ())),
        })
    }
}

impl Call {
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
        detached(py, || {
            let mut stage = self.stage.lock().expect("a thread panicked inside the journal");
            let (next, value) = work(std::mem::replace(&mut *stage, Stage::Over))?;
            *stage = next;
            Ok(value)
        })
    }
}

/// Without an ID, nothing can go on record.
fn invalid(reason: &str) -> Answer {
    let message = format!("The call is invalid, and nothing ran: {reason}.");
    (json!({ "outcome": "invalid", "message": message, "reason": reason }).to_string(), None)
}
