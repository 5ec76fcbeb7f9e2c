//! Running the caller's own code as an effect.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Call, Masking};
use super::proposal::Proposal;
use super::running::{Ending, Running};
use super::{Attempt, Custom, EffectError, Journal, Operation, Outcome};
use crate::effects::Evidence;
use crate::error::Result;

type Effected<T> = std::result::Result<T, EffectError>;

impl Journal {
    /// Runs `effect`, unless the operation has run or may have.
    ///
    /// The effect starts only once that is durably on record, and the outcome is durable before it
    /// is returned. An error from the effect, or a panic, makes the operation `unknown`; see
    /// [`EffectError`]. The result is stored as JSON, exactly, to be given to later calls. See
    /// [`Journal`] for an example.
    ///
    /// # Errors
    ///
    /// Only for the journal's own troubles, and for a session, agent, user or call ID that is not
    /// 1 to 512 bytes of text. [`Error::effect_may_have_run`](crate::Error::effect_may_have_run)
    /// says whether the effect had started.
    pub fn run<T: Serialize + DeserializeOwned>(
        &self,
        operation: Operation,
        effect: impl FnOnce(&Attempt) -> Effected<T>,
    ) -> Result<Outcome<T>> {
        match self.start_custom(operation)? {
            Ok(running) => running.run(effect),
            Err(outcome) => Ok(outcome),
        }
    }

    /// Like [`run`](Self::run), but waits for the effect no longer than `timeout`, and then
    /// returns [`Outcome::InProgress`].
    ///
    /// The timeout ends the wait and not the attempt, which runs on in its own thread. Its late
    /// result is recorded, and a later call gets it.
    ///
    /// ```
    /// use std::{sync::mpsc, time::Duration};
    /// use action_journal::{Journal, Operation, Outcome};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    ///
    /// let (reply, slow_service) = mpsc::channel();
    /// let order = Operation::new("order:17", "order", &17)?;
    /// let first = journal.run_with_timeout(order.clone(), Duration::ZERO, move |_| Ok(slow_service.recv()?))?;
    /// assert!(matches!(first, Outcome::InProgress(_)));
    ///
    /// reply.send(42)?;
    /// let second = journal.run::<u32>(order.wait(Duration::from_secs(60)), |_| unreachable!())?;
    /// assert!(matches!(second, Outcome::Done(done) if done.value() == Some(&42)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_with_timeout<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        operation: Operation,
        timeout: Duration,
        effect: impl FnOnce(&Attempt) -> Effected<T> + Send + 'static,
    ) -> Result<Outcome<T>> {
        let running = match self.start_custom(operation)? {
            Ok(running) => running,
            Err(outcome) => return Ok(outcome),
        };
        let (id, attempts) = (running.locked.id.clone(), running.attempt.number());
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            report_if_unheard(sender.send(running.run(effect)).map_err(|lost| lost.0))
        });
        let still_running = |_| {
            Ok(Outcome::in_progress(
                &id,
                attempts,
                "it is taking longer than the caller would wait",
            ))
        };
        receiver.recv_timeout(timeout).unwrap_or_else(still_running)
    }

    pub(super) fn custom_call(&self, operation: Operation) -> Result<Box<Call>> {
        let Operation { mut request, kind: Custom { tool, args } } = operation;
        let scope = request.about.scope.take();
        Call::new(self, request, (tool, args, scope), Masking::On, Proposal::Custom)
    }

    fn start_custom<T: DeserializeOwned>(
        &self,
        operation: Operation,
    ) -> Result<std::result::Result<Running, Outcome<T>>> {
        match self.custom_call(operation)?.start_at_once()? {
            Ok(running) => Ok(Ok(running)),
            Err(call) => call
                .admit()?
                .map_or_else(|outcome| Ok(Err(outcome)), |admitted| admitted.start(None)),
        }
    }
}

impl Running {
    fn run<T: Serialize + DeserializeOwned>(
        self,
        effect: impl FnOnce(&Attempt) -> Effected<T>,
    ) -> Result<Outcome<T>> {
        let result = catch_unwind(AssertUnwindSafe(|| effect(&self.attempt)));
        self.finish_custom(result.unwrap_or_else(|panic| Err(EffectError::from_panic(&*panic))))
    }

    pub(super) fn finish_custom<T: Serialize + DeserializeOwned>(
        self,
        result: Effected<T>,
    ) -> Result<Outcome<T>> {
        self.finish(match result {
            Ok(value) => Ending::new(Evidence::applied("").with_result(&value), Some(value)),
            Err(error) => Ending::new(error.evidence(), None),
        })
    }
}

/// Takes what was sent to a caller who has stopped waiting.
pub(super) fn report_if_unheard<T>(sent: std::result::Result<(), Result<T>>) {
    if let Err(Err(error)) = sent {
        tracing::warn!(%error, "a call failed after its caller had stopped waiting");
    }
}
