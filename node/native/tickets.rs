//! The usual call, which needs no thread of the pool. Its steps are taken on the event loop, and its
//! replies are sent by the journal's thread that has made the commit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use action_journal::{Call, Finished, Running, SpanEnd, Started, Ticket};

use crate::call::{self, Stage};
use crate::lock;
use crate::pool::{Lane, Pool};
use crate::port::Job;
use crate::reply::{Failure, Reply, Result, Stored};

/// Longer JSON takes too long for the event loop, and needs more than a commit.
pub(crate) const MAX_BYTES: usize = 16 << 10;

pub(crate) fn start(job: Job, pool: Pool, call: Call) {
    when_ready(job, pool, Lane::Step, call.submit(), |job, started| match started {
        Started::Running(running) => {
            let reply = Reply::new("run", &call::fields_of(running.attempt()));
            match job.keep(Stage::Run(running)) {
                None => Next::Send(reply),
                stage => Next::Block(Box::new(|_| call::withdraw(stage))),
            }
        }
        Started::NotYet(call) => Next::Block(Box::new(|job| call::advance(job, call))),
    });
}

pub(crate) fn succeed(job: Job, pool: Pool, running: Running, result: Stored) {
    let attempt = running.attempt();
    let span = attempt.traceparent().map(|_| Box::new(SpanEnd::of_success(attempt)));
    when_ready(job, pool, Lane::Outcome, running.submit(result), |_, finished| match finished {
        Finished::Done(_) => Next::Send(Reply { span, ..Reply::value(&()) }),
        Finished::NotYet(running, result) => {
            Next::Block(Box::new(|_| call::succeed(running, result)))
        }
    });
}

type Work = Box<dyn FnOnce(&Job) -> Result<Reply> + Send>;

/// What follows from a ticket's result.
enum Next {
    Send(Reply),
    /// It needs one of the pool's threads.
    Block(Work),
}

/// `go_on` must not block. Neither it nor the freeing of a lock runs on the event loop.
fn when_ready<T: Send + 'static>(
    job: Job,
    pool: Pool,
    lane: Lane,
    mut ticket: Ticket<T>,
    go_on: impl FnOnce(&Job, T) -> Next + Send + 'static,
) {
    let pending = Arc::new(Pending(Mutex::new(None)));
    let mut if_woken = lock(&pending.0);
    if ticket.is_ready(&Waker::from(pending.clone())) {
        return job.start(&pool, lane, |job| match go_on(job, ticket.wait()?) {
            Next::Send(reply) => Ok(reply),
            Next::Block(work) => work(job),
        });
    }
    *if_woken = Some(Box::new(move || {
        match catch_unwind(AssertUnwindSafe(|| ticket.wait().map(|value| go_on(&job, value)))) {
            Ok(Ok(Next::Send(reply))) => job.send(reply),
            Ok(Ok(Next::Block(work))) => job.start(&pool, lane, work),
            Ok(Err(error)) => job.send(Reply::error(error.into())),
            Err(_) => job.send(Reply::error(Failure::internal("a commit has panicked"))),
        }
    }));
}

struct Pending(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for Pending {
    fn wake(self: Arc<Self>) {
        let go_on = lock(&self.0).take();
        go_on.into_iter().for_each(|go_on| go_on());
    }
}
