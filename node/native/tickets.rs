//! The usual call, which needs no thread of the pool. Its steps are taken on the event loop, and its
//! replies are sent by the journal's thread that has made the commit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use action_journal::{Call, Finished, Running, SpanEnd, Started, Ticket};

use crate::call::{self, Stage};
use crate::lock;
use crate::pool::{Lane, Pool};
use crate::port::Job;
use crate::reply::{Failure, Reply, Stored};

/// Longer JSON takes too long for the event loop, and needs more than a commit.
pub(crate) const MAX_BYTES: usize = 16 << 10;

pub(crate) fn start(job: Job, pool: Pool, call: Call) {
    when_ready(job, call.submit(), move |job, started| match started {
        Ok(Started::Running(running)) => {
            let reply = Reply::new("run", &call::fields_of(running.attempt()));
            match job.keep(Stage::Run(running)) {
                None => job.send(reply),
                stage => job.start(&pool, Lane::Outcome, |_| call::withdraw(stage)),
            }
        }
        Ok(Started::NotYet(call)) => job.start(&pool, Lane::Step, |job| call::advance(job, call)),
        Err(error) => job.send(Reply::error(error.into())),
    });
}

pub(crate) fn succeed(job: Job, pool: Pool, running: Running, result: Stored) {
    let attempt = running.attempt();
    let span = attempt.traceparent().map(|_| Box::new(SpanEnd::of_success(attempt)));
    when_ready(job, running.submit(result), move |job, finished| match finished {
        Ok(Finished::Done(_)) => job.send(Reply { span, ..Reply::value(&()) }),
        Ok(Finished::NotYet(running, result)) => {
            job.start(&pool, Lane::Outcome, |_| call::succeed(running, result));
        }
        Err(error) => job.send(Reply::error(error.into())),
    });
}

/// What to do with a ticket's result. It must not block.
trait GoOn<T>: FnOnce(Job, action_journal::Result<T>) + Send + 'static {}

impl<T, F: FnOnce(Job, action_journal::Result<T>) + Send + 'static> GoOn<T> for F {}

fn when_ready<T: Send + 'static>(
    job: Job,
    ticket: Ticket<T>,
    go_on: impl FnOnce(Job, action_journal::Result<T>) + Send + 'static,
) {
    Arc::new(Pending(Mutex::new(Some((job, ticket, go_on))))).wake();
}

struct Pending<T, F>(Mutex<Option<(Job, Ticket<T>, F)>>);

impl<T: Send + 'static, F: GoOn<T>> Wake for Pending<T, F> {
    fn wake(self: Arc<Self>) {
        let (mut pending, waker) = (lock(&self.0), Waker::from(self.clone()));
        let Some((job, mut ticket, go_on)) = pending.take() else { return };
        let poll = || Pin::new(&mut ticket).poll(&mut Context::from_waker(&waker));
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Poll::Ready(result)) => go_on(job, result),
            Ok(Poll::Pending) => *pending = Some((job, ticket, go_on)),
            Err(_) => job.send(Reply::error(Failure::internal("a commit has panicked"))),
        }
    }
}
