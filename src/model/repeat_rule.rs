//! Whether a call that has no business ID runs, given an earlier call that is identical to it.
//!
//! Identical arguments prove nothing. `checkout main` twice is ordinary work, and `refund 17` twice
//! after a timeout is an accident. What tells them apart is whether the caller saw the first
//! outcome. `docs/repeats.md` has the same table in words.

use std::time::Duration;

use super::caller::ErrorWording;

/// For how long after a call has ended an identical one may be its retry, by default.
pub(crate) const RETRY_WINDOW: Duration = Duration::from_secs(10 * 60);

/// What became of the earlier call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Earlier {
    /// It awaits a person's answer, or has their approval and has not run.
    WithAPerson,
    /// A person denied it.
    Refused {
        to_this_client: bool,
    },
    /// It never ran, or is known not to have applied.
    NotApplied,
    Running,
    /// It may have applied, and no caller was told how it ended.
    NoOutcome,
    /// It may have applied, and a caller was given its error.
    Error(ErrorWording),
    Success(Seen),
}

/// Whether the earlier call's result had reached a caller when this call was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    No,
    /// It was sent to another client, or so slowly that this one may have timed out.
    Perhaps,
    Yes,
}

/// What this client has written since the earlier call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Writes {
    None,
    /// A write has begun in another scope, such as another server's.
    Elsewhere,
    /// A write has begun in this scope.
    Here,
    /// A write by another tool has succeeded in this scope.
    ByAnotherTool,
}

/// Everything that the rule goes by, except the [`Writes`], which cost more to find out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    pub(crate) earlier: Earlier,
    /// The tool is read-only or idempotent, or this client has declared the call repeatable.
    pub(crate) is_harmless: bool,
    /// The tool acts only on things that its own server controls.
    pub(crate) is_closed_world: bool,
    /// The tool is configured to take no repeat for new work.
    pub(crate) holds_repeats: bool,
    pub(crate) is_released: bool,
    /// This client gave it up a moment ago.
    pub(crate) was_just_given_up: bool,
    /// It ended longer ago than the retry window.
    pub(crate) is_old: bool,
    pub(crate) has_held_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    /// The call is a new operation.
    Run,
    /// The call carries on under the earlier call's ID, which has applied nothing.
    Continue,
    /// The call waits for the earlier one, and gets its result.
    Join,
    /// The call does not run, unless a reconciler can settle the earlier one.
    Hold,
}

pub(crate) fn rule(facts: Facts, writes: Writes) -> Ruling {
    use Earlier::{Error, NotApplied, Refused, Running, Success, WithAPerson};
    let Facts { is_old, holds_repeats, .. } = facts;
    let has_changed = facts.is_closed_world && writes == Writes::ByAnotherTool;
    match facts.earlier {
        WithAPerson | NotApplied | Refused { to_this_client: true } => Ruling::Continue,
        Refused { to_this_client: false } => Ruling::Run,
        _ if facts.is_harmless => Ruling::Run,
        Running | Success(Seen::No) if facts.was_just_given_up && writes == Writes::None => {
            Ruling::Join
        }
        Running => Ruling::Hold,
        _ if facts.is_released => Ruling::Run,
        // Other work says nothing about an outcome that the caller missed: it may have gone on
        // beside the first call, or in ignorance of it.
        Success(Seen::Perhaps | Seen::Yes) | Error(_) if has_changed && !holds_repeats => {
            Ruling::Run
        }
        Success(_) | Error(ErrorWording::Plain) if is_old => Ruling::Run,
        _ if facts.has_held_repeat => Ruling::Hold,
        Success(Seen::Yes) if !holds_repeats => Ruling::Run,
        _ => Ruling::Hold,
    }
}

#[cfg(test)]
mod tests {
    use super::Earlier::*;
    use super::*;

    fn every_input() -> impl Iterator<Item = (Facts, Writes)> {
        let earlier = [WithAPerson, NotApplied, Running, NoOutcome]
            .into_iter()
            .chain([true, false].map(|to_this_client| Refused { to_this_client }))
            .chain([ErrorWording::Plain, ErrorWording::LostReply].map(Error))
            .chain([Seen::No, Seen::Perhaps, Seen::Yes].map(Success));
        let facts = earlier.flat_map(|earlier| {
            (0..128).map(move |bits| Facts {
                earlier,
                is_harmless: bits & 1 != 0,
                is_closed_world: bits & 2 != 0,
                holds_repeats: bits & 4 != 0,
                is_released: bits & 8 != 0,
                was_just_given_up: bits & 16 != 0,
                is_old: bits & 32 != 0,
                has_held_repeat: bits & 64 != 0,
            })
        });
        facts.flat_map(|it| {
            [Writes::None, Writes::Elsewhere, Writes::Here, Writes::ByAnotherTool].map(|w| (it, w))
        })
    }

    #[test]
    fn blind_retry_never_runs() {
        for (facts, writes) in every_input().filter(|(it, _)| !it.is_harmless) {
            let is_blind = match facts.earlier {
                Running => true,
                NoOutcome => !facts.is_released,
                Success(Seen::No) => !facts.is_released && !facts.is_old,
                Error(ErrorWording::LostReply) => !facts.is_released && !facts.is_closed_world,
                _ => false,
            };
            let is_kept_back = matches!(rule(facts, writes), Ruling::Hold | Ruling::Join);
            assert!(!is_blind || is_kept_back, "{facts:?} {writes:?}");
        }
    }

    #[test]
    fn result_is_replayed_only_to_a_client_that_missed_it_and_has_written_nothing_since() {
        for (facts, writes) in every_input().filter(|&(it, w)| rule(it, w) == Ruling::Join) {
            assert!(matches!(facts.earlier, Running | Success(Seen::No)), "{facts:?}");
            assert!(facts.was_just_given_up && writes == Writes::None, "{facts:?} {writes:?}");
        }
    }

    #[test]
    fn new_work_runs_and_a_release_lifts_every_hold_on_a_call_that_has_ended() {
        for (facts, writes) in every_input() {
            let is_new_work = facts.earlier == Success(Seen::Yes)
                && !(facts.holds_repeats || facts.has_held_repeat);
            assert!(!is_new_work || rule(facts, writes) == Ruling::Run, "{facts:?}");
            if facts.is_harmless || (facts.is_released && facts.earlier != Running) {
                assert_ne!(rule(facts, writes), Ruling::Hold, "{facts:?}");
            }
        }
    }
}
