//! Holds each answer against the world, and against the answers before it.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::time::Instant;

use crate::network::Network;
use crate::worker::{Answer, PRUNE_AFTER};
use crate::world::{Kind, World, id, paths};

pub(crate) struct Judge<'a> {
    world: &'a World,
    told_done: BTreeSet<u64>,
    told_fresh: BTreeSet<u64>,
    first_called: HashMap<u64, Instant>,
    pub(crate) has_lost_power: bool,
    pub(crate) tally: Tally,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) kills: u64,
    pub(crate) pauses: u64,
    pub(crate) answers: u64,
    pub(crate) operations: u64,
    pub(crate) tombstones: u64,
    /// The operations that lost a caller before anyone was told that they were done.
    interrupted: BTreeSet<u64>,
    needed_a_person: BTreeSet<u64>,
}

/// A call under way.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) number: u64,
    /// Whether someone had been told `done` before it began.
    was_done: bool,
}

impl<'a> Judge<'a> {
    pub(crate) fn new(world: &'a World) -> Self {
        let (told_done, told_fresh, first_called, tally) = Default::default();
        Self { world, told_done, told_fresh, first_called, has_lost_power: false, tally }
    }

    pub(crate) fn begin(&mut self, number: u64) -> Call {
        self.first_called.entry(number).or_insert_with(Instant::now);
        Call { number, was_done: self.told_done.contains(&number) }
    }

    pub(crate) fn see_cut_short(&mut self, Call { number, .. }: Call) {
        if !self.told_done.contains(&number) {
            self.tally.interrupted.insert(number);
        }
    }

    pub(crate) fn hear(&mut self, Call { number, was_done }: Call, answer: &Answer) {
        let id = id(number);
        let is_replay = matches!(answer, Answer::Done { replayed: true, .. });
        let is_unanswered = matches!(answer, Answer::CutOff);
        assert!(is_replay || is_unanswered || !was_done, "the outcome of {id} is lost: {answer:?}");
        match answer {
            Answer::Done { replayed, receipt } => {
                self.check_happened_once(number);
                assert!(*replayed || self.told_fresh.insert(number), "{id} ran twice");
                let may_be_gone = *replayed
                    && (self.tally.needed_a_person.contains(&number)
                        || self.first_called[&number].elapsed() >= PRUNE_AFTER);
                if paths(number).is_empty() && !(receipt.is_none() && may_be_gone) {
                    assert_eq!(*receipt, self.world.receipts(number).pop(), "the result of {id}");
                }
                self.told_done.insert(number);
            }
            // Two workers can plan a change to one file, if the first loses its lock in a cut.
            Answer::Failed(why) if Network::is_used() && why.contains("by someone else") => {}
            // Any other false `failed` is followed by a retry, and shows as a repeated effect.
            Answer::Failed(why) => assert_eq!(why, "declined", "{id} is falsely failed"),
            Answer::Unknown { reason, .. } => {
                if self.lacks_evidence(number) {
                    self.tally.needed_a_person.insert(number);
                } else {
                    // Then it is for the executor's own machine to settle.
                    let is_elsewhere = Network::is_used();
                    assert!(is_elsewhere, "{id} needs a person, despite evidence: {reason}");
                }
            }
            Answer::InProgress | Answer::CutOff => {}
            Answer::Pruned(_) | Answer::Finished | Answer::Trouble(_) => panic!("{id}: {answer:?}"),
        }
    }

    pub(crate) fn lacks_evidence(&self, number: u64) -> bool {
        // The change time of an append can outlast its bytes.
        let kind = Kind::of(number);
        kind == Kind::Untraceable || kind == Kind::Append && self.has_lost_power
    }

    pub(crate) fn check_happened_once(&self, number: u64) {
        let effects = self.world.effects(number);
        assert!(effects.iter().all(|&n| n == 1), "{} has happened {effects:?} times", id(number));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kills, pauses, answers, operations, tombstones, interrupted, needed_a_person } =
            self;
        write!(f, "kills={kills} pauses={pauses} answers={answers} operations={operations}")?;
        write!(f, " tombstones={tombstones}")?;
        for (name, has_evidence) in [("with_evidence", true), ("without_evidence", false)] {
            let counts = |n: &&u64| (Kind::of(**n) != Kind::Untraceable) == has_evidence;
            let all = interrupted.union(needed_a_person).filter(counts).count();
            let by_a_person = needed_a_person.iter().filter(counts).count();
            write!(f, " {name}={all} {name}_by_a_person={by_a_person}")?;
        }
        Ok(())
    }
}
