//! "Did you mean".

use std::collections::BTreeSet;

use super::Inspector;

const MOST: usize = 3;
const MOST_EDITS: usize = 3;

impl Inspector {
    /// Up to three IDs that `id` may be a piece or a misspelling of, the nearest first. It reads
    /// the whole log, and passes over what is damaged.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// let outcome = journal.run(Operation::new("refund:order-17", "refund", &17)?, |_| Ok(()))?;
    /// assert_eq!(outcome.name(), "done");
    ///
    /// assert_eq!(Inspector::open(journal.path())?.similar_ids("refnud:order-17"), ["refund:order-17"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn similar_ids(&self, id: impl AsRef<str>) -> Vec<String> {
        let typed = id.as_ref().trim().to_lowercase();
        let mut nearest = BTreeSet::new();
        for entry in self.entries().flatten() {
            let known = entry.op.as_str();
            if let Some(distance) = distance(&typed, &known.to_lowercase()) {
                nearest.insert((distance, known.to_owned()));
            }
            if nearest.len() > MOST {
                nearest.pop_last();
            }
        }
        nearest.into_iter().map(|(_, id)| id).collect()
    }
}

/// The edits that it takes, and then how much is left out.
fn distance(typed: &str, known: &str) -> Option<(usize, usize)> {
    let length = typed.chars().count();
    let gap = length.abs_diff(known.chars().count());
    if length > 1 && known.contains(typed) {
        return Some((0, gap));
    }
    let allowed = (length / 3).min(MOST_EDITS);
    let edits = (gap <= allowed).then(|| strsim::osa_distance(typed, known))?;
    (edits <= allowed).then_some((edits, gap))
}
