//! A process that does the jobs on its standard input, and answers each on its standard output.

use std::io::Write as _;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use action_journal::{
    Attempt, EffectError, Error, ErrorKind, FileEffect, Finished, Journal, Operation, Outcome,
    Reconciler, Resolution, Result, Started, Ticket, Verdict,
};
use serde::{Deserialize, Serialize};

use crate::network::Network;
use crate::world::{ANCHOR, Kind, World, id, paths, text};

pub(crate) const PRUNE_AFTER: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Job {
    Call {
        number: u64,
        waits: bool,
    },
    /// A person looks at the world, and tells the journal the truth.
    Resolve {
        number: u64,
        attempt: u32,
    },
    Recover,
    Prune,
    /// Closing a handle writes the index.
    Reopen,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Done {
        replayed: bool,
        receipt: Option<String>,
    },
    Failed(String),
    Unknown {
        attempt: u32,
        reason: String,
    },
    InProgress,
    CutOff,
    Pruned(u64),
    /// There is nothing to tell.
    Finished,
    /// An error, a panic or an outcome that no job should have.
    Trouble(String),
}

pub(crate) fn serve(world: &World) {
    // Otherwise a paused worker would outlive a supervisor that is interrupted.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).unwrap();
    std::panic::set_hook(Box::new(|panic| {
        say(&Answer::Trouble(format!("{:.999}", panic.to_string())))
    }));
    if let Err(error) = work(world) {
        say(&Answer::Trouble(format!("{:.999}", format!("{error:?}"))));
    }
}

fn name() -> u64 {
    std::env::args().nth(1).unwrap().parse().unwrap()
}

/// All workers share one pipe, which keeps a short write whole.
pub(crate) fn say(answer: &impl Serialize) {
    let line = serde_json::to_string(&(name(), answer)).unwrap() + "\n";
    std::io::stdout().write_all(line.as_bytes()).unwrap();
}

fn work(world: &World) -> Result<()> {
    let mut journal = open(world)?;
    for line in std::io::stdin().lines() {
        say(&match do_job(world, &mut journal, serde_json::from_str(&line.unwrap()).unwrap()) {
            Err(error) if is_cut_off(&error) => Answer::CutOff,
            answer => answer?,
        });
    }
    Ok(())
}

fn do_job(world: &World, journal: &mut Journal, job: Job) -> Result<Answer> {
    match job {
        Job::Call { number, waits } => return call(world, journal, number, waits),
        Job::Resolve { number, attempt } => resolve(world, journal, number, attempt)?,
        Job::Recover => drop(journal.recover()?),
        Job::Prune => match journal.prune(PRUNE_AFTER) {
            Err(error) if error.kind() == ErrorKind::Busy => {}
            pruned => return Ok(Answer::Pruned(pruned?.operations())),
        },
        Job::Reopen => *journal = open(world)?,
    }
    Ok(Answer::Finished)
}

/// It has lost the server, or with it a lock. That excuses nothing once an effect has run.
fn is_cut_off(error: &Error) -> bool {
    Network::is_used()
        && matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::InProgress)
        && !error.effect_may_have_run()
}

fn open(world: &World) -> Result<Journal> {
    let journal = loop {
        match Journal::open(world.journal_from(name() % 2)) {
            Err(error) if is_cut_off(&error) => std::thread::sleep(Duration::from_millis(100)),
            journal => break journal?,
        }
    };
    let bank = World(world.0.clone());
    let reconciler = Reconciler::new(Duration::ZERO, move |inquiry| {
        let receipt = bank.receipts(inquiry.args()?.as_u64().unwrap()).pop();
        Ok(receipt.map_or(Verdict::NotApplied, Verdict::Applied))
    });
    journal.register_reconciler("traceable", reconciler);
    Ok(journal)
}

fn call(world: &World, journal: &Journal, number: u64, waits: bool) -> Result<Answer> {
    let (kind, wait) = (Kind::of(number), Duration::from_secs(waits.into()));
    if paths(number).is_empty() {
        let tool = if kind == Kind::Untraceable { "untraceable" } else { "traceable" };
        let payment = Operation::new(id(number), tool, &number)?.wait(wait);
        let pay = |attempt: &Attempt| match kind {
            Kind::Declined if attempt.number() == 1 => Err(EffectError::not_applied("declined")),
            Kind::LongReceipt => Ok(world.pay(number) + &" ".repeat(17 << 10)),
            _ => Ok(world.pay(number)),
        };
        let outcome = match name() % 4 < 2 {
            true => journal.run(payment, pay)?,
            false => run_with_tickets(journal, payment, pay)?,
        };
        return Ok(answer(outcome, |receipt| Some(receipt.trim_end().to_owned())));
    }
    let step = |path: String| match kind {
        _ if path.ends_with(&id(number)) => FileEffect::create_file(path, text(number)),
        Kind::Append => FileEffect::append_file(path, text(number)),
        _ => FileEffect::edit_file(path, ANCHOR, format!("{ANCHOR}{}", text(number))),
    };
    let effect = FileEffect::batch(paths(number).into_iter().map(step));
    let outcome =
        journal.run_files(Operation::files(id(number), world.root(), effect)?.wait(wait))?;
    Ok(answer(outcome, |_| None))
}

/// As an async driver does, so that the journal's own thread makes the commits.
fn run_with_tickets(
    journal: &Journal,
    operation: Operation,
    effect: impl FnOnce(&Attempt) -> Result<String, EffectError>,
) -> Result<Outcome<String>> {
    fn block_on<T>(mut ticket: Ticket<T>) -> Result<T> {
        loop {
            match Pin::new(&mut ticket).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => return result,
                Poll::Pending => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }
    let Started::Running(running) = block_on(journal.call(operation.clone())?.submit())? else {
        return journal.run(operation, effect);
    };
    match effect(running.attempt()) {
        Ok(receipt) => match block_on(running.submit(receipt))? {
            Finished::Done(outcome) => Ok(outcome),
            Finished::NotYet(running, receipt) => running.finish(Ok(receipt)),
        },
        error => running.finish(error),
    }
}

fn answer<T>(outcome: Outcome<T>, receipt: impl FnOnce(T) -> Option<String>) -> Answer {
    match outcome {
        Outcome::Done(done) => {
            Answer::Done { replayed: done.replayed(), receipt: done.into_value().and_then(receipt) }
        }
        Outcome::Failed(report) => Answer::Failed(report.reason().to_owned()),
        Outcome::Unknown(report) => {
            Answer::Unknown { attempt: report.attempts(), reason: report.reason().to_owned() }
        }
        Outcome::InProgress(_) => Answer::InProgress,
        other => Answer::Trouble(other.message().to_owned()),
    }
}

fn resolve(world: &World, journal: &Journal, number: u64, attempt: u32) -> Result<()> {
    let resolution = match world.effects(number).contains(&0) {
        true => Resolution::failed("seen"),
        false => Resolution::done("seen"),
    };
    match journal.resolve(id(number), resolution.attempt(attempt)) {
        // Another worker is looking at it, or has settled it and begun again.
        Err(error) if matches!(error.kind(), ErrorKind::InProgress | ErrorKind::WrongState) => {
            Ok(())
        }
        other => other,
    }
}
