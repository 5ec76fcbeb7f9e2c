//! The built-in effects. Each can prepare, apply, and say after a crash whether it applied.

mod abort;
pub(crate) mod command;
mod deadline;
pub(crate) mod files;
pub(crate) mod workspace;

use serde::Serialize;

pub use self::abort::AbortSignal;
pub(crate) use self::deadline::Deadline;
use crate::error::Result;
use crate::model::{AttemptsInDoubt, Finding, Liveness, OutwardCommand, Owner, Witness, json};
use crate::store::{LockName, Store};
use crate::sys::{ProcessTree, is_command_running, now, process_liveness};

/// Whether any attempt in doubt can still act, given that no executor holds the operation's lock.
pub(crate) fn liveness(store: &dyn Store, doubt: &AttemptsInDoubt) -> Result<Liveness> {
    doubt.attempts().try_fold(Liveness::Gone, |so_far, attempt| {
        let execution = &attempt.execution;
        let executor = match execution.locks == store.lock_set() {
            true => Liveness::Gone,
            false if attempt.gone => return Ok(so_far),
            false => Liveness::CannotTell,
        };
        let children = match execution.witness {
            Some(Witness::Command(_))
                if store.is_locked(LockName::Children(execution.attempt_id))? =>
            {
                Liveness::Alive
            }
            Some(Witness::Command(_)) => {
                ProcessTree::new(attempt.group.clone(), execution.attempt_id).liveness()
            }
            Some(Witness::Files(_) | Witness::Custom(_)) | None => Liveness::Gone,
        };
        let owner = attempt.owner.as_ref().filter(|_| !attempt.gone).map(|owner| {
            match process_liveness(&owner.process).max(outward_liveness(owner)) {
                // It is no longer waited for, but it may still act.
                Liveness::Alive if !now().is_within(owner.lifetime, owner.since) => {
                    Liveness::CannotTell
                }
                found => found,
            }
        });
        Ok(so_far.max(executor).max(children).max(owner.unwrap_or(Liveness::Gone)))
    })
}

/// Whether one of the commands that an owner was to start may be running.
pub(crate) fn outward_liveness(owner: &Owner) -> Liveness {
    let is_running =
        |it: &OutwardCommand| is_command_running(&it.program, it.folder.as_ref(), owner.since);
    if owner.outward.iter().any(is_running) { Liveness::Alive } else { Liveness::Gone }
}

/// What an effect, or a look at the world, says of an attempt.
#[derive(Debug)]
pub(crate) struct Evidence {
    pub(crate) finding: Finding,
    pub(crate) reason: String,
    /// JSON: the result if it applied, and otherwise a command's output.
    pub(crate) result: Option<String>,
    /// Whether it is unknown only because the disk failed or a file is in use, so that another look may settle it.
    pub(crate) disk_failed: bool,
}

impl Evidence {
    pub(crate) fn applied(reason: impl Into<String>) -> Self {
        Self { finding: Finding::Applied, reason: reason.into(), result: None, disk_failed: false }
    }

    pub(crate) fn not_applied(reason: impl Into<String>) -> Self {
        Self {
            finding: Finding::NotApplied,
            reason: reason.into(),
            result: None,
            disk_failed: false,
        }
    }

    pub(crate) fn unknown(reason: impl Into<String>) -> Self {
        Self { finding: Finding::Unknown, reason: reason.into(), result: None, disk_failed: false }
    }

    /// A result that cannot be stored changes nothing about whether the effect applied.
    pub(crate) fn with_result(mut self, result: &impl Serialize) -> Self {
        match json::to_text(result) {
            Ok(text) => self.result = Some(text),
            Err(error) => self.lose_result(&error),
        }
        self
    }

    pub(crate) fn lose_result(&mut self, why: &dyn std::fmt::Display) {
        let separator = if self.reason.is_empty() { "" } else { "; " };
        self.reason = format!("{}{separator}the result was not stored: {why}", self.reason);
        self.result = None;
    }
}
