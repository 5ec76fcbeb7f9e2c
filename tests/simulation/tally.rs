//! Counts what a test has covered, for `scripts/campaign` to add up.

use std::collections::BTreeMap;

use super::effort::is_on_windows;
use super::world::Past;

#[derive(Debug, Default)]
pub(super) struct Tally(BTreeMap<&'static str, usize>);

impl Tally {
    pub(super) fn count(&mut self, what: &'static str, number: usize) {
        *self.0.entry(what).or_default() += number;
    }

    /// A trial counts as one crash or as one failure, however many it has had, since it shares all
    /// but the last with other trials.
    pub(super) fn count_trial(&mut self, past: &Past) {
        self.count("trials", 1);
        if past.has_met_scanner {
            self.count("scanners", 1);
        } else if past.has_failed_io {
            self.count("failures", 1);
        } else if past.has_killed || past.has_lost_power {
            self.count("crashes", 1);
        }
    }

    /// Counts the operations that were interrupted, and those of them that needed a person.
    pub(super) fn count_operations(&mut self, past: &Past) {
        for id in &past.interrupted {
            let [all, by_a_person] = match past.tasks[id].needs_a_person_when_in_doubt() {
                true => ["without_evidence", "without_evidence_by_a_person"],
                false if past.obscured.contains(id) => ["disturbed", "disturbed_by_a_person"],
                false => ["with_evidence", "with_evidence_by_a_person"],
            };
            self.count(all, 1);
            self.count(by_a_person, past.resolved.contains(id).into());
        }
    }

    pub(super) fn get(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or_default()
    }

    /// Prints the counts, and fails if a test has covered less than it is meant to.
    pub(super) fn finish(self, fewest_trials: usize) {
        // The searches that are run again with a sync left out are not counted again.
        if let Some(test) = std::thread::current().name().filter(|name| !name.contains("::syncs::"))
        {
            let system = if is_on_windows() { "windows_" } else { "" };
            let counts =
                Vec::from_iter(self.0.iter().map(|(what, n)| format!("{system}{what}={n}")));
            println!("tally {test} {}", counts.join(" "));
        }
        assert!(self.get("trials") >= fewest_trials, "only {self:?}");
    }
}
