//! What a call may do, given what is on record under its ID.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Moment, OperationState, Phase, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// Nothing has applied: validate and authorize afresh, then run.
    Begin,
    /// It has not started. It may be waiting for a person, or its process may have died.
    Continue,
    /// An attempt may have applied, or may be about to. Find out before anything else.
    Recover,
    Replay,
    Conflict,
}

pub(crate) fn admit(op_state: Option<&OperationState>, fingerprint: &Fingerprint) -> Admission {
    let Some(op_state) = op_state else { return Admission::Begin };
    let same = op_state.intent.fingerprint.may_be(fingerprint);
    match (op_state.state(), same) {
        (State::Failed | State::Denied | State::Invalid | State::Cancelled, _) => Admission::Begin,
        (State::Intent | State::Authorized, true) => Admission::Continue,
        (State::Executing | State::Unknown, true) => Admission::Recover,
        (State::Done, true) => Admission::Replay,
        (
            State::Intent | State::Authorized | State::Executing | State::Unknown | State::Done,
            false,
        ) => Admission::Conflict,
    }
}

/// Whether the caller has declared it safe to run again after an `unknown` attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Repeat {
    #[default]
    Never,
    /// For this long after the first attempt, since providers forget their idempotency keys.
    WithinMs(u64),
    Always,
}

impl Repeat {
    pub(crate) fn is_safe(self, op_state: &OperationState, now: Moment) -> bool {
        match self {
            // Nobody knows what was attempted, or whether it is still running.
            _ if matches!(op_state.phase, Phase::Lost { .. }) => false,
            Self::Never => false,
            Self::Always => true,
            // If the clock has gone back past the first attempt, its age is anyone's guess.
            Self::WithinMs(window) => op_state
                .first_attempt_at
                .and_then(|first| now.at_most_since(first))
                .is_some_and(|age| age < Duration::from_millis(window)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Admission::{Begin, Conflict, Continue, Recover, Replay};
    use super::*;
    use crate::model::machine::tests::{after, fingerprint};

    #[test]
    fn every_state_with_the_same_and_with_other_arguments() {
        assert_eq!(admit(None, &fingerprint(0)), Begin);
        for (story, same, other) in [
            ("intent", Continue, Conflict),
            ("intent invalid", Begin, Begin),
            ("intent denied", Begin, Begin),
            ("intent cancelled", Begin, Begin),
            ("intent authorized", Continue, Conflict),
            ("intent authorized executing", Recover, Conflict),
            ("intent authorized executing unknown", Recover, Conflict),
            ("intent authorized executing failed", Begin, Begin),
            ("intent authorized executing done", Replay, Conflict),
        ] {
            let answers = [0, 1].map(|args| admit(Some(&after(story)), &fingerprint(args)));
            assert_eq!(answers, [same, other], "{story}");
        }
    }

    #[test]
    fn a_window_closes_and_distrusts_a_clock_that_went_back() {
        let op_state = after("intent authorized executing unknown");
        let window = Repeat::WithinMs(60_000);
        let safe = [-1, 0, 59, 60].map(|second| {
            window.is_safe(&op_state, jiff::Timestamp::from_second(second).unwrap().into())
        });
        assert_eq!(safe, [false, true, true, false]);
    }
}
