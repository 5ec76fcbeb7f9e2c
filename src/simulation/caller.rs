//! A process with a journal open, and the calls that it makes.

use std::sync::Arc;
use std::time::Duration;

use super::disk::Process;
use super::task::{ANCHOR, Job, Step, Task};
use crate::store::local::Settings;
use crate::{FileEffect, Journal, OpenOptions, Operation, Outcome, Reconciler, Result, Verdict};

pub(super) const JOURNAL: &str = "/state/agent/journal";
pub(super) const ROOT: &str = "/files";

pub(super) struct Caller {
    pub(super) process: Process,
    pub(super) journal: Journal,
}

/// An outcome, with a receipt in place of whatever value it had.
#[derive(Debug)]
pub(super) enum Answer {
    Done { replayed: bool, receipt: Option<String> },
    Failed(String),
    Unknown(String),
}

impl Caller {
    pub(super) fn open(process: Process, settings: Settings) -> Result<Self> {
        let journal = OpenOptions { settings, disk: Arc::new(process.clone()) }.open(JOURNAL)?;
        Ok(Self { process, journal })
    }

    /// Lets the reconciler see which payments have been made, and their receipts.
    pub(super) fn show_payments(&self, payments: Vec<Task>) {
        let reconciler = Reconciler::new(Duration::ZERO, move |inquiry| {
            let payment = payments.iter().find(|task| task.id == inquiry.operation_id());
            Ok(payment.map_or(Verdict::NotApplied, |task| Verdict::Applied(task.receipt())))
        });
        self.journal.register_reconciler("traceable", reconciler);
    }

    pub(super) fn call(&self, task: &Task, pay: impl FnOnce()) -> Result<Answer> {
        let outcome = match &task.job {
            Job::Pay { has_reconciler, .. } => {
                let tool = if *has_reconciler { "traceable" } else { "untraceable" };
                let outcome = self.journal.run(Operation::new(&task.id, tool, &17)?, |_| {
                    if self.process.survives() {
                        pay();
                    }
                    Ok(task.receipt())
                })?;
                return Ok(answer(outcome, |receipt| receipt));
            }
            Job::Files(steps) => {
                let effect = FileEffect::batch(steps.iter().map(|step| effect(*step, task.text())));
                self.journal.run_files(Operation::files(&task.id, ROOT, effect)?)?
            }
            Job::Undo(target) => self.journal.undo(Operation::undo(target)?)?,
        };
        Ok(answer(outcome, |_| None))
    }
}

fn effect(step: Step, text: String) -> FileEffect {
    match step {
        Step::Create(path) => FileEffect::create_file(path, text),
        Step::Append(path) => FileEffect::append_file(path, text),
        Step::Write(path) => FileEffect::write_file(path, text),
        Step::Edit(path) => FileEffect::edit_file(path, ANCHOR, format!("{ANCHOR}{text}")),
        Step::Move(from, to) => FileEffect::move_file(from, to),
        Step::Delete(path) => FileEffect::delete_file(path),
        Step::CreateDir(path) => FileEffect::create_dir(path),
    }
}

fn answer<T>(outcome: Outcome<T>, receipt: impl FnOnce(T) -> Option<String>) -> Answer {
    match outcome {
        Outcome::Done(done) => {
            Answer::Done { replayed: done.replayed(), receipt: done.into_value().and_then(receipt) }
        }
        Outcome::Failed(report) => Answer::Failed(report.reason().to_owned()),
        Outcome::Unknown(report) => Answer::Unknown(report.reason().to_owned()),
        other => panic!("no simulated call can end thus: {}", other.message()),
    }
}
