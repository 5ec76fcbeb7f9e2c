//! The async driver of the engine. The usual call's commits are [tickets](crate::Ticket). Other disk
//! work goes to tokio's blocking pool, and all waiting to its timer.

use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::{Instrument as _, Span};

use super::handle::Journal;
use super::recover::Recovered;
use super::run::report_if_unheard;
use crate::effects::Deadline;
use crate::engine::{
    Answer, Approver, Attempt, EffectError, Finished, Inquiry, Operation, Outcome, Question,
    Reconciler, Running, Started, Step, Verdict,
};
use crate::error::{Error, ErrorKind, Result};
use crate::store::fits_inline;

/// Tokio's timer stands still while the machine is suspended, so a deadline is read this often.
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

impl Journal {
    /// [`open`](Self::open), without blocking the runtime.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub async fn open_async(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        blocking(move || Self::open(path)).await
    }

    /// [`recover`](Self::recover), without blocking the runtime.
    ///
    /// # Errors
    ///
    /// As for [`recover`](Self::recover).
    pub async fn recover_async(&self) -> Result<Vec<Recovered>> {
        let journal = self.clone();
        blocking(move || journal.recover()).await
    }

    /// [`run`](Self::run), for an async effect. The runtime must have its timer enabled.
    ///
    /// The attempt is a task of its own. Dropping this future, as [`tokio::time::timeout`] does,
    /// ends the wait and not the attempt, whose late result is recorded. If it is dropped while
    /// waiting for another caller, no attempt starts.
    ///
    /// ```
    /// use action_journal::{Journal, Operation, Outcome};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # async fn pay(_key: &str) -> std::io::Result<u32> { Ok(1) }
    ///
    /// let journal = Journal::open_async(dir.path()).await?;
    /// let payment = Operation::new("pay:invoice-17", "pay", &5000)?;
    /// let outcome = journal
    ///     .run_async(payment, |attempt| async move { Ok(pay(attempt.idempotency_key()).await?) })
    ///     .await?;
    /// assert!(matches!(outcome, Outcome::Done(_)));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run), and if the runtime shuts down first.
    pub async fn run_async<T, F>(
        &self,
        operation: Operation,
        effect: impl FnOnce(Attempt) -> F + Send + 'static,
    ) -> Result<Outcome<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = std::result::Result<T, EffectError>> + Send + 'static,
    {
        let (journal, (caller, answer)) = (self.clone(), oneshot::channel());
        let operation = Box::new(operation); // It is large, and each future below would copy it.
        let call = async move {
            let outcome = match journal.start_async(operation, || caller.is_closed()).await {
                Ok(Ok(running)) => running.run_async(effect).await,
                Ok(Err(outcome)) => Ok(outcome),
                Err(error) => Err(error),
            };
            report_if_unheard(caller.send(outcome));
        };
        let task = tokio::spawn(call.in_current_span());
        match answer.await {
            Ok(outcome) => outcome,
            Err(_) => Err(task
                .await
                .map_or_else(ended_early, |()| unreachable!("it answers before it ends"))
                .after_effect()),
        }
    }

    async fn start_async<T: DeserializeOwned + Send + 'static>(
        self,
        operation: Box<Operation>,
        caller_has_left: impl Fn() -> bool,
    ) -> Result<Result<Running, Outcome<T>>> {
        let id = operation.request.id.clone();
        // Masking and hashing large arguments would hold up the runtime.
        let mut step = match fits_inline(&operation.kind.args) && !is_clock_paused() {
            false => blocking(move || self.call(*operation)?.next()).await?,
            true => match self.call(*operation)?.submit().await? {
                Started::Running(running) => return Ok(Ok(running)),
                Started::NotYet(call) => blocking(|| call.next()).await?,
            },
        };
        loop {
            step = match step {
                Step::Run(running) => return Ok(Ok(running)),
                Step::Reconcile(reconcile) => {
                    blocking(|| reconcile.ask_reconciler().next()).await?
                }
                Step::Ask(ask) => blocking(|| ask.ask_approver().next()).await?,
                Step::Wait(wait) => {
                    while let Some(pause) = wait.pause().filter(|_| !caller_has_left()) {
                        tokio::time::sleep(pause).await;
                    }
                    if caller_has_left() {
                        return Ok(Err(Outcome::in_progress(&id, 0, "nobody is waiting for it")));
                    }
                    blocking(|| wait.resume().next()).await?
                }
                Step::Finished(outcome) => return Ok(Err(outcome)),
            }
        }
    }
}

impl Running {
    async fn run_async<T, F>(
        self,
        effect: impl FnOnce(Attempt) -> F + Send + 'static,
    ) -> Result<Outcome<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<T, EffectError>> + Send + 'static,
    {
        // The effect has its own task, to catch a panic. It shares the lock, which then cannot be
        // released while the effect can act, in whatever order a closing runtime drops the tasks.
        let running = Arc::new(self);
        let share = running.clone();
        let effect = async move {
            share.may_start()?;
            drop_at(share.attempt().deadline, effect(share.attempt().clone())).await
        };
        let result = tokio::spawn(running.0.span.around(effect)).await;
        let result = result.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => Err(EffectError::from_panic(&*panic)),
            Err(_) => Err("the runtime shut down".into()),
        });
        let running =
            Arc::into_inner(running).expect("a task that has ended has dropped its future");
        let (running, result) = match result {
            Ok(value) if !is_clock_paused() => match running.submit(value).await? {
                Finished::Done(outcome) => return Ok(outcome),
                Finished::NotYet(running, value) => (running, Ok(value)),
            },
            other => (running, other),
        };
        let finished = tokio::task::spawn_blocking(move || running.finish(result)).await;
        finished.unwrap_or_else(|error| Err(ended_early(error).after_effect()))
    }
}

impl Reconciler {
    /// [`new`](Self::new), for an async look-up. It runs on the runtime that is current now, which
    /// must outlive it, and can be asked from [`Journal::run_async`], [`Journal::recover_async`] or
    /// any thread outside that runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new_async<T: Serialize, F>(
        settle: Duration,
        ask: impl Fn(Inquiry) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = std::result::Result<Verdict<T>, EffectError>>,
    {
        let runtime = Handle::current();
        Self::new(settle, move |inquiry| runtime.block_on(async { ask(inquiry.clone()).await }))
    }
}

impl Approver {
    /// [`new`](Self::new), for an async way of asking. The same conditions hold as for
    /// [`Reconciler::new_async`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new_async<F: Future<Output = Option<Answer>>>(
        ask: impl Fn(Question) -> F + Send + Sync + 'static,
    ) -> Self {
        let runtime = Handle::current();
        Self::new(move |question| runtime.block_on(async { ask(question.clone()).await }))
    }
}

/// Tests can pause tokio's clock. It then jumps ahead whenever the runtime is idle, unless the
/// blocking pool is at work. So a wait for a ticket would set off all the test's timeouts.
fn is_clock_paused() -> bool {
    let (before, tokios, after) = (Instant::now(), tokio::time::Instant::now(), Instant::now());
    !(before..=after).contains(&tokios.into_std())
}

/// Runs `effect`, but never polls it after `deadline`. A process that wakes from a freeze therefore
/// drops the effect before it can go on.
pub(crate) async fn drop_at<T>(
    deadline: Option<Deadline>,
    effect: impl Future<Output = Result<T, EffectError>>,
) -> Result<T, EffectError> {
    let Some(deadline) = deadline else { return effect.await };
    let mut effect = pin!(effect);
    loop {
        let in_time = poll_fn(|context| match deadline.has_passed() {
            true => Poll::Ready(Err(EffectError::out_of_time())),
            false => effect.as_mut().poll(context),
        });
        let pause = deadline.time_left().min(DEADLINE_CHECK_INTERVAL);
        if let Ok(result) = tokio::time::timeout(pause, in_time).await {
            return result;
        }
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = Span::current();
    let work = move || span.in_scope(work);
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(ended_early(error)))
}

fn ended_early(error: tokio::task::JoinError) -> Error {
    match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(
            ErrorKind::StaleHandle,
            "the runtime shut down",
            "repeat the call with the same ID",
        ),
    }
}
