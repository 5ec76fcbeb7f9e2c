//! The two commits of the usual call, for a driver that must not block.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::Call;
use super::committer::Enqueued;
use super::ending::EffectError;
use super::outcome::Outcome;
use super::running::Running;
use crate::error::{Error, Result};
use crate::store::Appended;
use crate::sys::ForkGuard;

/// A commit that one of the journal's threads is making. Await it on any runtime, or [`wait`](Self::wait).
///
/// Any number of tickets share that thread and its syncs. They cover the usual call: a new operation
/// in a folder, with no policy, whose arguments and result are at most 16 KiB. Any other is handed
/// back untouched, to go on in the blocking way.
///
/// ```
/// use action_journal::{Finished, Journal, Operation, Started, Step};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
///
/// for id in ["mail:1", "mail:2"] {
///     let running = match journal.call(Operation::new(id, "mail", id)?)?.submit().wait()? {
///         Started::Running(running) => running,
///         Started::NotYet(call) => match call.next::<String>()? {
///             Step::Run(running) => running,
///             _ => unreachable!("the IDs are new"),
///         },
///     };
///     let outcome = match running.submit("sent".to_owned()).wait()? {
///         Finished::Done(outcome) => outcome,
///         Finished::NotYet(running, result) => running.finish(Ok(result))?,
///     };
///     assert_eq!(outcome.name(), "done");
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping a ticket blocks until its commit has ended. An attempt that it has started is then
/// recorded as `failed`, and a result is still recorded.
#[must_use]
pub struct Ticket<T> {
    stage: Option<Stage<T>>,
    if_dropped: fn(T),
    fork: ForkGuard,
}

type GoOn<T> = Box<dyn FnOnce(Result<Option<Appended>>) -> Result<T> + Send>;

enum Stage<T> {
    Ready(T),
    Queued(Enqueued, GoOn<T>),
}

/// What has come of [`Call::submit`].
#[must_use]
pub enum Started {
    /// Run the effect, if [`Running::may_start`] agrees.
    Running(Running),
    /// Nothing was recorded. Go on with [`Call::next`].
    NotYet(Call),
}

/// What has come of [`Running::submit`].
#[must_use]
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Finished<T> {
    /// The result is durable.
    Done(Outcome<T>),
    /// Nothing was recorded. Give the result to [`Running::finish`].
    NotYet(Running, T),
}

impl Call {
    /// Starts the attempt without blocking, if this is the usual call. See [`Ticket`].
    pub fn submit(self) -> Ticket<Started> {
        let withdraw = |started| {
            if let Started::Running(running) = started {
                let error = EffectError::not_applied("the caller left before it began");
                report_if_failed(running.finish::<()>(Err(error)));
            }
        };
        let stage = match self.enqueue_start() {
            Err(call) => Stage::Ready(Started::NotYet(call)),
            Ok((queued, proposal, draft)) => Stage::Queued(
                queued,
                Box::new(move |appended| {
                    let started = proposal.after_queued_start(draft, appended)?;
                    Ok(started.map_or_else(Started::NotYet, Started::Running))
                }),
            ),
        };
        Ticket { stage: Some(stage), if_dropped: withdraw, fork: ForkGuard::new() }
    }
}

impl Running {
    /// Records a success without blocking, if this is the usual call. See [`Ticket`].
    pub fn submit<T>(self, result: T) -> Ticket<Finished<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let record = |finished| {
            if let Finished::<T>::NotYet(running, result) = finished {
                report_if_failed(running.succeed(&result));
            }
        };
        let stage = match self.enqueue_success(&result) {
            None => Stage::Ready(Finished::NotYet(self, result)),
            Some((queued, draft)) => Stage::Queued(
                queued,
                Box::new(move |appended| match appended.transpose() {
                    None => Ok(Finished::NotYet(self, result)),
                    Some(appended) => {
                        self.after_queued_success(draft, appended, result).map(Finished::Done)
                    }
                }),
            ),
        };
        Ticket { stage: Some(stage), if_dropped: record, fork: ForkGuard::new() }
    }
}

impl<T> Ticket<T> {
    /// Blocks until the commit has ended.
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`](crate::Journal::run).
    pub fn wait(mut self) -> Result<T> {
        self.take()
    }

    /// Whether [`wait`](Self::wait) would return at once. If not, `waker` is woken when it would.
    ///
    /// Unlike a poll, this touches no file, since it leaves the operation's lock as it is.
    pub fn is_ready(&mut self, waker: &Waker) -> bool {
        match &mut self.stage {
            Some(Stage::Queued(queued, _)) if !self.fork.is_in_child() => queued.is_done(waker),
            _ => true,
        }
    }

    fn take(&mut self) -> Result<T> {
        match self.stage.take().expect("a ticket is not polled after it is ready") {
            Stage::Ready(value) => Ok(value),
            // The thread that would end the wait is the parent's.
            stage if self.fork.is_in_child() => {
                std::mem::forget(stage);
                Err(Error::forked())
            }
            Stage::Queued(queued, go_on) => go_on(queued.wait()),
        }
    }
}

impl<T> Unpin for Ticket<T> {}

impl<T> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let ticket = self.get_mut();
        if ticket.is_ready(context.waker()) { Poll::Ready(ticket.take()) } else { Poll::Pending }
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        if self.fork.is_in_child() {
            std::mem::forget(self.stage.take());
        } else if self.stage.is_some() {
            report_if_failed(self.take().map(self.if_dropped));
        }
    }
}

fn report_if_failed<T>(result: Result<T>) {
    if let Err(error) = result {
        tracing::warn!(%error, "a call failed after its caller had stopped waiting");
    }
}
