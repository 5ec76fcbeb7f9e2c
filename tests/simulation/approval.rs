//! What a person has said about an operation that needs approval. A crash can leave that open, so
//! this keeps every stage that it may be at. If none is left, a decision was forgotten or made up.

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
pub(super) enum Decision {
    Approve,
    Deny,
    Cancel,
}

/// What the journal has been seen to do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Observation {
    /// `may_start_over` if an approval can have lapsed, because the files have changed.
    Asks {
        may_start_over: bool,
    },
    Denies,
    StartsTheEffect,
    /// A call ended in some other way.
    Concludes,
    CallIsInterrupted,
    Takes(Decision),
    Refuses(Decision),
    DecisionIsInterrupted(Decision),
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

    pub(super) fn see(&mut self, observation: Observation) -> Result<(), String> {
        let next: BTreeSet<_> =
            self.0.iter().flat_map(|&stage| after(stage, observation)).collect();
        if next.is_empty() {
            return Err(format!("the journal {observation:?}, although it is {:?}", self.0));
        }
        self.0 = next;
        Ok(())
    }
}

fn after(stage: Stage, observation: Observation) -> Vec<Stage> {
    match (observation, stage) {
        (Observation::Asks { .. }, Unasked | Asked) => vec![Asked],
        (Observation::Asks { may_start_over: true }, Approved) => vec![Asked],
        (Observation::Asks { .. }, Approved | Denied) => vec![],
        (Observation::Denies | Observation::CallIsInterrupted, Denied) => vec![Denied],
        (Observation::Denies, Unasked | Asked | Approved) => vec![],
        (Observation::StartsTheEffect, Approved) => vec![Unasked],
        (Observation::StartsTheEffect, Unasked | Asked | Denied) => vec![],
        (Observation::Concludes, Unasked | Asked | Approved) => vec![Unasked],
        (Observation::Concludes, Denied) => vec![],
        (Observation::CallIsInterrupted, Unasked | Asked | Approved) => vec![stage, Unasked, Asked],
        (Observation::Takes(decision), _) => Vec::from_iter(after_decision(stage, decision)),
        (Observation::Refuses(decision), _) => {
            Vec::from_iter(after_decision(stage, decision).is_none().then_some(stage))
        }
        (Observation::DecisionIsInterrupted(decision), _) => {
            after_decision(stage, decision).into_iter().chain([stage]).collect()
        }
    }
}

fn after_decision(stage: Stage, decision: Decision) -> Option<Stage> {
    match (decision, stage) {
        (Decision::Approve, Asked | Denied) => Some(Approved),
        (Decision::Deny, Asked | Approved) => Some(Denied),
        (Decision::Cancel, Asked | Approved) => Some(Unasked),
        (Decision::Approve, Unasked | Approved)
        | (Decision::Deny | Decision::Cancel, Unasked | Denied) => None,
    }
}
