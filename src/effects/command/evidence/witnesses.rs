//! The witnesses of all the known commands of one attempt.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::runner::Runner;
use super::taken::Position;
use super::witness::CommandWitness;
use crate::effects::Evidence;
use crate::effects::command::look::{Found, Occasion, Place};
use crate::effects::command::output::Exit;
use crate::model::{Finding, Secrets};
use crate::policy::commands::CommandTable;

/// The attempt has applied if all of the commands have, and has not if none has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Witnesses(Vec<Option<CommandWitness>>);

impl Witnesses {
    /// Looks before `argv` runs in `place`, and adds it to the commands of the attempt. A command
    /// that the table has no evidence for keeps the whole attempt in doubt.
    pub(crate) fn add(
        &mut self,
        table: &CommandTable,
        argv: &[String],
        place: Place<'_>,
        position: Position,
    ) {
        let runner = Runner::new(place, Occasion::Call);
        self.0.push(CommandWitness::take(table, argv, &runner, position));
    }

    /// Whether nothing can be proved.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty() || self.0.iter().any(Option::is_none)
    }

    fn each(&self) -> impl Iterator<Item = &CommandWitness> {
        self.0.iter().flatten().take(if self.is_empty() { 0 } else { usize::MAX })
    }

    pub(crate) fn for_storage(&self, secrets: &Secrets) -> Self {
        Self(self.each().map(|witness| Some(witness.for_storage(secrets))).collect())
    }

    /// A variable that the attempt must run with.
    pub(crate) fn variable(&self) -> Option<(&'static str, &str)> {
        self.each().find_map(CommandWitness::variable)
    }

    /// Whether anything but an exit code can settle it.
    pub(crate) fn can_look(&self) -> bool {
        !self.is_empty() && self.each().all(CommandWitness::can_look)
    }

    /// Whether a look is quick, and its answer final.
    pub(crate) fn is_local(&self) -> bool {
        self.each().all(CommandWitness::is_local)
    }

    /// The table's settle time, if it gives one.
    pub(crate) fn settle(&self) -> Option<Duration> {
        let remote = self.each().filter(|witness| !witness.is_local());
        remote.map(CommandWitness::settle).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// Finds out whether the attempt applied. Its processes must be gone. Give `exit` only if it is
    /// that of the one command, which ended by itself. `None` if there is nothing to say.
    pub(crate) fn look(
        &self,
        exit: Option<Exit>,
        place: Place<'_>,
        occasion: Occasion,
    ) -> Option<Found> {
        let (runner, exit) = (Runner::new(place, occasion), exit.filter(|_| self.0.len() == 1));
        let found: Option<Vec<_>> =
            self.each().map(|witness| witness.look(exit, &runner)).collect();
        found?.into_iter().reduce(|one, other| {
            let reason = format!("{}; {}", one.evidence.reason, other.evidence.reason);
            let evidence = match one.evidence.finding == other.evidence.finding {
                true => Evidence { reason, ..one.evidence },
                false => Evidence::unknown(reason),
            };
            Found { evidence, must_settle: one.must_settle || other.must_settle }
        })
    }

    /// Removes what a killed program has left in the way of the next one. Call it only once the
    /// attempt's processes are gone.
    pub(crate) fn clean_up(&self, finding: Finding) {
        self.each().for_each(|witness| witness.clean_up(finding));
    }
}
