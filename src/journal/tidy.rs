//! Cleaning up after an attempt that is settled, or that never started.

use super::ledger::LockedOperation;
use crate::effects::files::{Leftovers, Stages, tidy};
use crate::error::Result;
use crate::model::{Event, State};
use crate::store::Commit;

/// Keeps the record small. Every one is named in a warning.
const MOST_LISTED: usize = 8;

/// What to do about a temporary file that cannot be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effort {
    /// The operation stays open, so that recovery comes back to it.
    TryAgainLater,
    /// The same, and an answer is waiting, so a process that holds up the log is not waited for.
    IfPossible,
    /// A new attempt is about to name temporary files of its own.
    LastTry,
}

impl LockedOperation {
    pub(super) fn tidy(&mut self, effort: Effort) -> Result<()> {
        let Some(op_state) = self.op_state.as_ref().filter(|op_state| op_state.doubt().is_none())
        else {
            return Ok(());
        };
        let Some(stages) = &op_state.stages else { return Ok(()) };
        let witness =
            stages.witness.as_ref().map(|witness| self.store().get(witness)).transpose()?;
        let (names, applied) = (self.store().get(&stages.names)?, op_state.state() == State::Done);
        // A caller that is only cut off can start with them, until something is recorded over it.
        let may_be_used = self.store().spans_machines() && op_state.state() == State::Authorized;
        let Leftovers { kept, stuck } = match (self.store().elsewhere(op_state), effort) {
            (None, _) if !may_be_used => {
                tidy(&self.journal.0.disk, &names, witness.as_ref(), applied)
            }
            (_, Effort::TryAgainLater | Effort::IfPossible) => return Ok(()),
            (None, Effort::LastTry) => {
                self.record(vec![Event::Cleaned { left: Vec::new() }], Commit::Written)?;
                tidy(&self.journal.0.disk, &names, None, false);
                return Ok(());
            }
            (Some(host), Effort::LastTry) => Leftovers::on(&host, &names),
        };

        let id = self.id.as_str();
        stuck.iter().for_each(|path| tracing::warn!(id, path, "cannot remove a temporary file"));
        if !stuck.is_empty() && effort != Effort::LastTry {
            return Ok(());
        }
        kept.iter().for_each(|path| {
            tracing::warn!(
                id,
                path,
                "left a temporary file, which may be the only copy of its content"
            )
        });
        let left = kept.into_iter().chain(stuck).take(MOST_LISTED).collect();
        // If a power cut loses this, the next recovery finds nothing to remove.
        let how = if effort == Effort::IfPossible { Commit::Optional } else { Commit::Written };
        self.record(vec![Event::Cleaned { left }], how)
    }

    /// For a caller whose operation was taken over before its effect began. It may have made its
    /// stages after the other had looked for them.
    pub(super) fn remove_unused_stages(&self) -> Result<()> {
        let ours = self.op_state.as_ref().and_then(|op_state| op_state.stages.as_ref());
        let Some(ours) = ours.filter(|stages| stages.witness.is_none()) else { return Ok(()) };
        // If its `executing` did go in, they are the evidence that nothing was applied.
        let on_record = self.store().op_state(&self.id)?.0.and_then(|op_state| op_state.stages);
        let in_use = on_record.filter(|stages| stages.witness.is_some());
        let names: Stages = self.store().get(&ours.names)?;
        if in_use.map(|stages| self.store().get(&stages.names)).transpose()?.as_ref()
            != Some(&names)
        {
            tidy(&self.journal.0.disk, &names, None, false);
        }
        Ok(())
    }

    /// For when an outcome is durable and waiting to be reported. Recovery can tidy later.
    pub(super) fn tidy_if_possible(&mut self) {
        if let Err(error) = self.tidy(Effort::IfPossible) {
            tracing::debug!(id = self.id.as_str(), %error, "tidying is left to recovery");
        }
    }
}
