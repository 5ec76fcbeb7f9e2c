//! Judges what the journal says against what has happened in the world. It uses none of the
//! journal's code, and never reads the log.
//!
//! A call that is interrupted may or may not have changed the files, so the oracle keeps every
//! *possibility*: a tree, and the operations that were applied, once each and wholly, to reach it.
//! Each answer and each look at the files rules some out. If none is left, a promise is broken.

use std::collections::{BTreeMap, BTreeSet};

use super::bank::Bank;
use super::disk::{Item, Tree};
use super::task::{Changes, Job, Task, after_steps, after_undo, changes, first_tree};

#[derive(Clone, Debug)]
pub(super) struct Oracle {
    possibilities: BTreeSet<Possibility>,
    /// The operations that someone has been told are done.
    pub(super) told_done: BTreeSet<String>,
    /// The stages of interrupted operations, as the latest undo found them. Unless it recovered
    /// them first, they kept an undo from removing their folders.
    pub(super) stages: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Possibility {
    tree: Tree,
    applied: BTreeMap<String, Changes>,
    /// The page cache shows otherwise, so only a power cut can make it true.
    is_hidden: bool,
}

/// What the journal has said of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    JustApplied,
    AppliedBefore,
    NotApplied,
    /// It was tried, and the files are not as it needs them.
    Impossible,
    /// It was tried, and there was no answer.
    MayHaveApplied,
}

impl Possibility {
    fn after(&self, task: &Task, stages: &[String]) -> Option<Self> {
        let tree = match &task.job {
            _ if self.applied.contains_key(&task.id) => return None,
            Job::Files(steps) => after_steps(self.tree.clone(), steps, &task.text())?,
            Job::Undo(target) => {
                let mut tree = self.tree.clone();
                tree.extend(stages.iter().map(|path| (path.clone(), Item::Dir)));
                tree = after_undo(tree, self.applied.get(target)?)?;
                tree.retain(|path, _| !stages.contains(path));
                tree
            }
            Job::Pay(..) => unreachable!("payments are counted as they are made"),
        };
        let mut applied = self.applied.clone();
        applied.insert(task.id.clone(), changes(&self.tree, &tree));
        Some(Self { tree, applied, is_hidden: self.is_hidden })
    }
}

impl Default for Oracle {
    fn default() -> Self {
        let start = Possibility { tree: first_tree(), applied: BTreeMap::new(), is_hidden: false };
        Self { possibilities: [start].into(), told_done: BTreeSet::new(), stages: Vec::new() }
    }
}

impl Oracle {
    pub(super) fn check_claim(
        &mut self,
        task: &Task,
        claim: Claim,
        bank: &Bank,
    ) -> Result<(), String> {
        let says_done = matches!(claim, Claim::JustApplied | Claim::AppliedBefore);
        if says_done {
            self.told_done.insert(task.id.clone());
        }
        let broken = match claim {
            Claim::JustApplied => "was repeated, or is falsely done",
            Claim::AppliedBefore => "is falsely done",
            Claim::NotApplied | Claim::MayHaveApplied => "is falsely failed",
            Claim::Impossible => "failed, although it had applied or nothing was in its way",
        };
        let is_true = if let Job::Pay(..) = task.job {
            claim == Claim::MayHaveApplied || (bank.times_paid(&task.id) > 0) == says_done
        } else {
            let is_applied = |possibility: &Possibility| possibility.applied.contains_key(&task.id);
            let stages = self.stages.clone();
            let after =
                |it: &Possibility| [it.after(task, &[]), it.after(task, &stages)].into_iter();
            self.revise(|possibility| match claim {
                Claim::JustApplied => after(&possibility).flatten().collect(),
                Claim::MayHaveApplied => {
                    after(&possibility).flatten().chain([possibility]).collect()
                }
                Claim::Impossible if after(&possibility).all(|it| it.is_some()) => Vec::new(),
                _ => Vec::from_iter(Some(possibility).filter(|p| is_applied(p) == says_done)),
            })
        };
        if is_true { Ok(()) } else { Err(format!("{} {broken}", task.id)) }
    }

    /// Takes in the files while an operation may be halfway, in which case they show nothing.
    pub(super) fn observe_files(&mut self, tree: &Tree, after_power_cut: bool) {
        if after_power_cut {
            self.revise(|possibility| vec![Possibility { is_hidden: false, ..possibility }]);
        }
        let shown = self.possibilities.iter().filter(|p| p.tree == *tree && !p.is_hidden);
        let shown: Vec<_> = shown.cloned().collect();
        // A swap that has taken one file away looks just like a delete of that file.
        let in_doubt = self.in_doubt();
        if shown.is_empty() || in_doubt.len() > 1 && in_doubt.values().any(|it| it.len() > 1) {
            return;
        }
        self.revise(|mut possibility| {
            // An operation that has only made a folder, which another needs too, is halfway unseen.
            let may_be_ahead = |shown: &Possibility| {
                shown.applied.keys().all(|id| possibility.applied.contains_key(id))
            };
            possibility.is_hidden |= possibility.tree != *tree && !shown.iter().any(may_be_ahead);
            Vec::from_iter(Some(possibility).filter(|p| !(p.is_hidden && after_power_cut)))
        });
    }

    /// Takes in the files when no operation may be halfway.
    pub(super) fn inspect(&mut self, tree: &Tree) -> Result<(), String> {
        if self.possibilities.iter().any(|p| p.tree == *tree && !p.is_hidden) {
            self.revise(|p| vec![Possibility { is_hidden: p.is_hidden || p.tree != *tree, ..p }]);
            return Ok(());
        }
        let differences: Vec<_> =
            self.possibilities.iter().map(|p| changes(&p.tree, tree)).collect();
        Err(format!("an effect is lost, torn or repeated; (path, due, found): {differences:?}"))
    }

    /// An outside consumer has durably taken the file at `path`.
    pub(super) fn see_taken(&mut self, path: &str) {
        self.revise(|mut p| Vec::from_iter(p.tree.remove(path).is_some().then_some(p)));
    }

    /// Takes in files that have all been made durable. Returns `false`, and takes in nothing, if an
    /// operation may be halfway.
    pub(super) fn see_at_rest(&mut self, tree: &Tree) -> bool {
        // The first half of one operation can look like the whole of another.
        self.in_doubt().len() <= 1
            && self.possibilities.iter().any(|p| p.tree == *tree && !p.is_hidden)
            && self.revise(|p| Vec::from_iter((p.tree == *tree && !p.is_hidden).then_some(p)))
    }

    /// Someone else has changed what is at `path`.
    pub(super) fn see_put(&mut self, path: &str, item: Option<&Item>) {
        self.revise(|mut possibility| {
            possibility.tree.remove(path);
            possibility.tree.extend(item.map(|item| (path.to_owned(), item.clone())));
            vec![possibility]
        });
    }

    /// What a person who looks at the world would answer.
    pub(super) fn has_applied(&self, id: &str, bank: &Bank) -> bool {
        let mut visible = self.possibilities.iter().filter(|possibility| !possibility.is_hidden);
        bank.times_paid(id) > 0 || visible.all(|possibility| possibility.applied.contains_key(id))
    }

    /// The operations that have applied in some possibilities and not in others.
    fn in_doubt(&self) -> BTreeMap<&String, &Changes> {
        let mut counts = BTreeMap::new();
        for (id, changes) in self.possibilities.iter().flat_map(|p| &p.applied) {
            counts.entry(id).or_insert((0, changes)).0 += 1;
        }
        counts.retain(|_, (count, _)| *count < self.possibilities.len());
        counts.into_iter().map(|(id, (_, changes))| (id, changes)).collect()
    }

    /// Returns whether anything that can be true now is left.
    fn revise(&mut self, revise: impl Fn(Possibility) -> Vec<Possibility>) -> bool {
        self.possibilities =
            std::mem::take(&mut self.possibilities).into_iter().flat_map(revise).collect();
        self.possibilities.iter().any(|possibility| !possibility.is_hidden)
    }
}
