//! What a person has said about an operation that needs approval. A crash can leave that open, so
//! this keeps every stage that it may be at. If none is left, a word was forgotten or made up.

use std::collections::BTreeSet;

use Stage::{Approved, Asked, Denied, Unasked};

#[derive(Clone, Debug)]
pub(super) struct ApprovalState(BTreeSet<Stage>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// No question is open, and any approval is used up.
    Unasked,
    Asked,
    Approved,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    Approve,
    Deny,
    Cancel,
}

/// What the journal has been seen to do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sign {
    /// `may_start_over` if an approval can have lapsed, because the files have changed.
    Asks {
        may_start_over: bool,
    },
    Denies,
    StartsTheEffect,
    /// A call ended in some other way.
    Concludes,
    CallIsCutShort,
    Takes(Word),
    Refuses(Word),
    WordIsCutShort(Word),
}

impl ApprovalState {
    pub(super) fn new() -> Self {
        Self([Unasked].into())
    }

    pub(super) fn may_be(&self, stage: Stage) -> bool {
        self.0.contains(&stage)
    }

    pub(super) fn must_be_live(&self) -> bool {
        self.0.iter().all(|stage| matches!(stage, Asked | Approved))
    }

    pub(super) fn see(&mut self, sign: Sign) -> Result<(), String> {
        let next: BTreeSet<_> = self.0.iter().flat_map(|&stage| after(stage, sign)).collect();
        if next.is_empty() {
            return Err(format!("the journal {sign:?}, although it is {:?}", self.0));
        }
        self.0 = next;
        Ok(())
    }
}

fn after(stage: Stage, sign: Sign) -> Vec<Stage> {
    match (sign, stage) {
        (Sign::Asks { .. }, Unasked | Asked) => vec![Asked],
        (Sign::Asks { may_start_over: true }, Approved) => vec![Asked],
        (Sign::Asks { .. }, Approved | Denied) => vec![],
        (Sign::Denies | Sign::CallIsCutShort, Denied) => vec![Denied],
        (Sign::Denies, Unasked | Asked | Approved) => vec![],
        (Sign::StartsTheEffect, Approved) => vec![Unasked],
        (Sign::StartsTheEffect, Unasked | Asked | Denied) => vec![],
        (Sign::Concludes, Unasked | Asked | Approved) => vec![Unasked],
        (Sign::Concludes, Denied) => vec![],
        (Sign::CallIsCutShort, Unasked | Asked | Approved) => vec![stage, Unasked, Asked],
        (Sign::Takes(word), _) => Vec::from_iter(after_word(stage, word)),
        (Sign::Refuses(word), _) => {
            Vec::from_iter(after_word(stage, word).is_none().then_some(stage))
        }
        (Sign::WordIsCutShort(word), _) => {
            after_word(stage, word).into_iter().chain([stage]).collect()
        }
    }
}

fn after_word(stage: Stage, word: Word) -> Option<Stage> {
    match (word, stage) {
        (Word::Approve, Asked | Denied) => Some(Approved),
        (Word::Deny, Asked | Approved) => Some(Denied),
        (Word::Cancel, Asked | Approved) => Some(Unasked),
        (Word::Approve, Unasked | Approved) | (Word::Deny | Word::Cancel, Unasked | Denied) => None,
    }
}
