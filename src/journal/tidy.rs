//! Cleaning up after an attempt that is settled, or that never started.

use super::ledger::Ledger;
use crate::effects::files::{Leftovers, tidy};
use crate::error::Result;
use crate::operation::{Event, State};
use crate::store::Commit;

/// Keeps the record small. Every one is named in a warning.
const MOST_LISTED: usize = 8;

/// What to do about a temporary file that cannot be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effort {
    /// The operation stays open, so that recovery comes back to it.
    TryAgainLater,
    /// A new attempt is about to name temporary files of its own.
    LastTry,
}

impl Ledger {
    pub(super) fn tidy(&mut self, effort: Effort) -> Result<()> {
        let Some(standing) = self.standing.as_ref().filter(|standing| standing.doubt().is_none())
        else {
            return Ok(());
        };
        let Some(stages) = &standing.stages else { return Ok(()) };
        let witness =
            stages.witness.as_ref().map(|witness| self.store().get(witness)).transpose()?;
        let (names, applied) = (self.store().get(&stages.names)?, standing.state() == State::Done);
        let Leftovers { kept, stuck } = match (self.store().elsewhere(standing), effort) {
            (None, _) => tidy(&self.journal.0.disk, &names, witness.as_ref(), applied),
            (Some(_), Effort::TryAgainLater) => return Ok(()),
            (Some(host), Effort::LastTry) => Leftovers::on(&host, &names),
        };

        let id = self.id.as_str();
        stuck.iter().for_each(|path| tracing::warn!(id, path, "cannot remove a temporary file"));
        if !stuck.is_empty() && effort == Effort::TryAgainLater {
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
        self.record(vec![Event::Cleaned { left }], Commit::Written)
    }

    /// For when an outcome is durable and waiting to be reported. Recovery can tidy later.
    pub(super) fn tidy_if_possible(&mut self) {
        if let Err(error) = self.tidy(Effort::TryAgainLater) {
            tracing::debug!(id = self.id.as_str(), %error, "tidying is left to recovery");
        }
    }
}
