//! Lets operations grow old, and prunes them.

use jiff::Timestamp;

use super::caller::Caller;
use super::world::World;

impl World {
    /// What has happened so far is old enough for a prune, and what follows is not.
    pub(super) fn age(&mut self) {
        self.log("time passes");
        self.past.old = &self.past.oracle.told_done | &self.past.interrupted;
        self.past.cutoff = Timestamp::now();
        // Records tell the time in microseconds.
        while Timestamp::now().as_microsecond() == self.past.cutoff.as_microsecond() {}
    }

    /// Returns how many tombstones it made, or `None` if a fault got in the way.
    pub(super) fn prune(&mut self, caller: &Caller) -> Option<u64> {
        self.expect_pruning();
        let result = caller.journal.prune_before(self.past.cutoff);
        self.log(format_args!("prune: {result:?}"));
        let pruned = result.map_err(|error| self.check_error(&error)).ok();
        pruned.filter(|_| caller.process.is_alive()).map(|pruned| pruned.operations())
    }

    pub(super) fn expect_pruning(&mut self) {
        self.past.pruned.extend(self.past.old.clone());
    }
}
