//! The state machine. A live call and a reader of the log go through the same [`apply`].

use std::time::Duration;

use super::state::{AttemptsInDoubt, OperationState, Owner, Phase, Stages, State};
use super::{ApprovalState, Authority, Entry, Event, Moment, ReasonCode, Source, Witness};

#[derive(Debug, thiserror::Error)]
#[error("an event that cannot follow the state {}", .from.map_or("none", State::name))]
pub(crate) struct IllegalTransition {
    from: Option<State>,
}

/// The standing that a list of entries leads to.
pub(crate) fn replay(entries: &[Entry]) -> Result<Option<OperationState>, IllegalTransition> {
    // What comes before a restatement may be a part of the story, and make no sense.
    let entries = &entries[entries.iter().rposition(Entry::is_restatement).unwrap_or(0)..];
    let changes = entries.iter().filter(|entry| entry.state.is_some());
    let mut events = changes.flat_map(|entry| entry.events.iter().map(|e| (e, entry.moment())));
    events.try_fold(None, |op_state, (event, at)| apply(op_state, event, at).map(Some))
}

pub(crate) fn apply(
    op_state: Option<OperationState>,
    event: &Event,
    at: Moment,
) -> Result<OperationState, IllegalTransition> {
    let illegal = IllegalTransition { from: op_state.as_ref().map(OperationState::state) };
    match event {
        Event::Pruned(tombstone) => return tombstone.op_state().ok_or(illegal),
        Event::Salvaged(salvage) => return Ok(salvage.op_state()),
        _ => {}
    }
    let Some(mut op_state) = op_state else {
        let Event::Intent(intent) = event else { return Err(illegal) };
        return Ok(OperationState {
            intent: intent.clone(),
            args_are_gone: false,
            revision: 1,
            attempts: 0,
            first_attempt_at: None,
            phase: Phase::Intent,
            code: ReasonCode::Running,
            is_closed: false,
            stages: None,
            host: None,
            approval: ApprovalState::default(),
        });
    };
    if !keep_accounts(&mut op_state, event, at) {
        return Err(illegal);
    }
    op_state.approval.note(event, at);
    // Judging a repeat says nothing about the attempt before it.
    let is_about_repeat = op_state.doubt().is_some() && matches!(event, Event::Denied { .. });
    op_state.code = event.code().filter(|_| !is_about_repeat).unwrap_or(op_state.code);
    op_state.phase = next_phase(op_state.phase, event, at).ok_or(illegal)?;
    Ok(op_state)
}

/// Updates everything but the phase. Returns `false` if the event does not fit.
fn keep_accounts(op_state: &mut OperationState, event: &Event, at: Moment) -> bool {
    match event {
        Event::Intent(intent) => {
            if intent.fingerprint != op_state.intent.fingerprint {
                op_state.revision += 1;
                op_state.first_attempt_at = None;
            }
            (op_state.intent, op_state.args_are_gone, op_state.host) =
                (intent.clone(), false, None);
            op_state.is_closed = false;
            op_state.stages.is_none()
        }
        Event::Closed => {
            let fits = op_state.can_be_closed();
            op_state.is_closed = true;
            fits
        }
        Event::Staging { stages, claims, host } => {
            op_state.host.clone_from(host);
            let stages = Stages { names: stages.clone(), claims: claims.clone(), witness: None };
            op_state.stages.replace(stages).is_none()
        }
        Event::Executing(execution) => {
            if let (Some(stages), Some(Witness::Files(witness))) =
                (&mut op_state.stages, &execution.witness)
            {
                stages.witness = Some(witness.clone());
            }
            if execution.witness.is_some() {
                op_state.host = Some(execution.host());
            }
            op_state.first_attempt_at.get_or_insert(at);
            op_state.attempts += 1;
            op_state.is_closed = false;
            op_state.attempts == execution.attempt
        }
        // While there is doubt, the stages are the evidence.
        Event::Cleaned { .. } => op_state.doubt().is_none() && op_state.stages.take().is_some(),
        // A person can only answer a question.
        Event::Authorized { by, .. } | Event::Denied { by, .. } => {
            *by != Authority::Person || op_state.approval.question.is_some()
        }
        // Only an attempt can have applied, although damage may have taken its record.
        Event::Done { .. } => {
            op_state.attempts > 0
                || matches!(op_state.phase, Phase::Lost { .. } | Phase::Failed { .. })
        }
        Event::Pruned(_) | Event::Salvaged(_) | Event::Grant(_) | Event::Repaired { .. } => false,
        Event::Invalid { .. }
        | Event::Asked(_)
        | Event::Cancelled { .. }
        | Event::Spawned(_)
        | Event::Detached { .. }
        | Event::Failed { .. }
        | Event::Unknown { .. }
        | Event::Superseded { .. }
        | Event::Replayed
        | Event::Caller(_)
        | Event::Conflict { .. }
        | Event::Late { .. } => true,
    }
}

/// Every legal transition. What is not listed is illegal.
fn next_phase(phase: Phase, event: &Event, at: Moment) -> Option<Phase> {
    use {Event as E, Phase as P};
    let mut gone_at =
        if let P::Unknown { gone_at, .. } = &phase { gone_at.clone() } else { Vec::new() };
    Some(match (phase, event) {
        (
            P::Failed { .. } | P::Denied { .. } | P::Invalid { .. } | P::Cancelled { .. },
            E::Intent(_),
        ) => P::Intent,
        (P::Intent, E::Invalid { reason }) => P::Invalid { reason: reason.clone() },
        (P::Intent, E::Asked(_)) => P::Intent,
        // An approval does not outlast a policy that has come to deny the call.
        (P::Intent | P::Authorized, E::Denied { reason, .. }) => {
            P::Denied { reason: reason.clone() }
        }
        (P::Intent, E::Authorized { .. })
        | (P::Denied { .. }, E::Authorized { by: Authority::Person, .. })
        | (P::Authorized, E::Staging { .. }) => P::Authorized,
        (P::Intent | P::Authorized, E::Cancelled { reason, .. }) => {
            P::Cancelled { reason: reason.clone() }
        }
        // Judging a repeat says nothing about the attempt before it.
        (unknown @ P::Unknown { .. }, E::Authorized { .. } | E::Denied { .. }) => unknown,

        (P::Authorized, E::Executing(new)) if !new.repeat => {
            P::Executing(AttemptsInDoubt::new(Vec::new(), new))
        }
        (
            P::Unknown { doubt: AttemptsInDoubt { mut earlier, latest, applied_late }, .. },
            E::Executing(new),
        ) if new.repeat => {
            earlier.push(*latest);
            P::Executing(AttemptsInDoubt { applied_late, ..AttemptsInDoubt::new(earlier, new) })
        }
        (P::Executing(mut doubt), E::Detached { owner, lifetime_ms }) => {
            let (process, lifetime) = (owner.clone(), Duration::from_millis(*lifetime_ms));
            doubt.latest.owner = Some(Owner { process, since: at, lifetime });
            P::Executing(doubt)
        }
        (P::Executing(mut doubt), E::Spawned(group)) => {
            doubt.latest.group = Some(group.clone());
            P::Executing(doubt)
        }

        (
            P::Executing(doubt) | P::Unknown { doubt, .. },
            E::Done { by, result, reason, hidden },
        ) => {
            let witness = doubt.latest.execution.witness;
            P::Done {
                by: *by,
                result: result.clone(),
                hidden: hidden.clone(),
                reason: reason.clone(),
                witness,
            }
        }
        // An attempt that was taken for failed can still turn out to have applied, whatever has
        // become of its retry.
        (
            P::Intent
            | P::Failed { .. }
            | P::Denied { .. }
            | P::Invalid { .. }
            | P::Cancelled { .. },
            E::Done { by: by @ (Source::Person | Source::Effect), result, reason, hidden },
        )
        | (P::Lost { .. }, E::Done { by: by @ Source::Person, result, reason, hidden }) => {
            P::Done {
                by: *by,
                result: result.clone(),
                hidden: hidden.clone(),
                reason: reason.clone(),
                witness: None,
            }
        }
        // Doubt is never erased: one attempt's failure says nothing about those before it.
        (
            P::Executing(mut doubt) | P::Unknown { mut doubt, .. },
            E::Failed { by: Source::Effect, reason, .. },
        ) if !doubt.earlier.is_empty() || doubt.applied_late.is_some() => {
            doubt.note_gone(Source::Effect);
            let reason =
                format!("the repeat failed ({reason}), but an earlier attempt may have applied");
            P::Unknown { doubt, reason, gone_at: vec![at] }
        }
        (P::Executing(_) | P::Unknown { .. }, E::Failed { reason, output, .. })
        | (P::Lost { .. }, E::Failed { by: Source::Person, reason, output }) => {
            P::Failed { reason: reason.clone(), output: output.clone() }
        }
        (
            P::Executing(mut doubt) | P::Unknown { mut doubt, .. },
            E::Unknown { by, reason, output, gone },
        ) => {
            if *gone {
                doubt.note_gone(*by);
            }
            doubt.latest.output = output.clone().or(doubt.latest.output);
            if *gone && !gone_at.iter().any(|&then| at.can_measure_from(then)) {
                gone_at.push(at);
            }
            P::Unknown { doubt, reason: reason.clone(), gone_at }
        }
        (P::Unknown { mut doubt, reason, gone_at }, E::Superseded { .. }) => {
            doubt.latest.superseded = true;
            P::Unknown { doubt, reason, gone_at }
        }
        (
            P::Executing(mut doubt) | P::Unknown { mut doubt, .. },
            E::Late { attempt, outcome: State::Done },
        ) => {
            doubt.applied_late = Some(*attempt);
            P::Unknown { doubt, reason: applied_late(*attempt), gone_at }
        }

        (phase, E::Caller(_) | E::Closed) => phase,
        (phase, E::Cleaned { .. } | E::Replayed | E::Conflict { .. } | E::Late { .. }) => phase,
        _ => return None,
    })
}

/// Why an operation stays `unknown` although its latest attempt may have done nothing.
pub(crate) fn applied_late(attempt: u32) -> String {
    format!("attempt {attempt}, with other arguments, was taken for failed and then applied")
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::Value;

    use super::*;
    use crate::model::{DecisionBasis, Execution, Fingerprint, Intent, Payload};

    pub(in crate::model) fn fingerprint(args: u32) -> Fingerprint {
        Fingerprint::new("t", &args.into(), &Value::Null)
    }

    const WORDS: [&str; 12] = [
        "intent",
        "revise",
        "invalid",
        "denied",
        "authorized",
        "cancelled",
        "executing",
        "repeat",
        "done",
        "failed",
        "cleared",
        "unknown",
    ];

    fn event(word: &str, attempt: u32) -> Event {
        let reason = String::new();
        let (by, output, grounds) = (Source::Effect, None, DecisionBasis::default());
        match word {
            "intent" | "revise" => Event::Intent(Intent {
                tool: "t".into(),
                fingerprint: fingerprint((word == "revise").into()),
                args: Payload::Json(Value::Null.into()),
                masked: false,
                hidden: Default::default(),
                scope: Value::Null,
                declaration: None,
                origin: None,
            }),
            "invalid" => Event::Invalid { reason },
            "denied" => Event::Denied { by: Authority::Protection, reason, grounds },
            "authorized" => Event::Authorized { by: Authority::Caller, reason: None, grounds },
            "cancelled" => Event::Cancelled { reason, code: None, how: None },
            "executing" | "repeat" => Event::Executing(Execution {
                attempt,
                attempt_id: uuid::Uuid::nil(),
                host: String::new(),
                pid: 1,
                locks: String::new(),
                repeat: word == "repeat",
                judgement: None,
                witness: None,
            }),
            "done" => Event::Done { by, result: None, reason: None, hidden: Default::default() },
            "failed" => Event::Failed { by, reason, output },
            "cleared" => Event::Failed { by: Source::Person, reason, output },
            "unknown" => Event::Unknown { by, reason, output, gone: true },
            _ => panic!("{word}"),
        }
    }

    fn step(
        op_state: Option<OperationState>,
        word: &str,
    ) -> Result<OperationState, IllegalTransition> {
        let attempt = op_state.as_ref().map_or(0, |op_state| op_state.attempts) + 1;
        apply(op_state, &event(word, attempt), jiff::Timestamp::UNIX_EPOCH.into())
    }

    pub(in crate::model) fn after(story: &str) -> OperationState {
        story.split(' ').fold(None, |op_state, word| Some(step(op_state, word).unwrap())).unwrap()
    }

    /// Walks every legal history, counting on its own the attempts that may have applied.
    fn walk(op_state: Option<OperationState>, maybe_applied: u32, story: &str, seen: &mut u32) {
        if story.split(' ').count() > 10 {
            return;
        }
        for word in WORDS {
            let Ok(next) = step(op_state.clone(), word) else { continue };
            let story = format!("{story} {word}");
            let from = op_state.as_ref().map(OperationState::state);
            assert_ne!(from, Some(State::Done), "done is final:{story}");
            let maybe_applied = match word {
                "executing" => {
                    assert_eq!((maybe_applied, from), (0, Some(State::Authorized)), "{story}");
                    1
                }
                "repeat" => maybe_applied + 1,
                "done" => maybe_applied.max(1),
                "failed" if maybe_applied == 1 => 0,
                "cleared" => 0,
                _ => maybe_applied,
            };
            let says_maybe =
                matches!(next.state(), State::Executing | State::Unknown | State::Done);
            assert_eq!(says_maybe, maybe_applied > 0, "{story}");
            assert!(next.attempts > 0 || !says_maybe, "{story}");
            *seen += 1;
            walk(Some(next), maybe_applied, &story, seen);
        }
    }

    #[test]
    fn no_history_forgets_an_attempt_or_starts_one_unauthorized() {
        let mut seen = 0;
        walk(None, 0, "", &mut seen);
        assert!(seen > 50_000, "only {seen} histories");
    }

    #[test]
    fn a_failed_repeat_does_not_erase_doubt() {
        let story = "intent authorized executing unknown repeat failed";
        assert_eq!(after(story).state(), State::Unknown);
        assert_eq!(after(&format!("{story} cleared")).state(), State::Failed);
    }

    #[test]
    fn only_a_new_fingerprint_is_a_new_revision() {
        let again = after("intent authorized executing failed intent");
        assert_eq!((again.revision, again.first_attempt_at.is_some()), (1, true));
        let revised = after("intent authorized executing failed revise");
        assert_eq!((revised.revision, revised.attempts), (2, 1));
        assert!(revised.first_attempt_at.is_none());
    }
}
