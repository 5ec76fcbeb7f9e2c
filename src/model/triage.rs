//! Decides what a repair keeps of one operation, given its surviving entries and the known losses.

use super::event_data::Counters;
use super::{Authority, Entry, Event, Gap, GrantEvent, OperationState, Salvage, State, replay};

/// An entry that can still be read, with its record's number.
pub(crate) type Survivor = (u64, Entry);

/// What is gone of one operation's records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Losses<'a> {
    pub(crate) gaps: &'a [Gap],
    /// The lost changes that the index lists, in order.
    pub(crate) listed: &'a [LostChange],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LostChange {
    pub(crate) seq: u64,
    pub(crate) from: Option<State>,
    pub(crate) to: State,
}

impl Losses<'_> {
    /// Whether an entry may be missing before, between or after `survivors`.
    fn affect(&self, survivors: &[Survivor]) -> bool {
        let first = survivors.iter().find(|(_, entry)| entry.state.is_some());
        let Some((first, entry)) = first else { return true };
        let replaced = if entry.is_restatement() { *first } else { 0 };
        self.listed.iter().any(|lost| lost.seq > replaced)
            || self.may_hide(*first, last_relevant_seq(survivors))
    }

    /// Whether other arguments may have been proposed since the record `intent`.
    fn may_revise(&self, intent: u64, end: u64) -> bool {
        let may_begin = |lost: &LostChange| {
            !matches!(lost.from, Some(State::Executing | State::Unknown | State::Done))
        };
        self.listed.iter().any(|lost| lost.seq > intent && may_begin(lost))
            || self.may_hide(intent, end)
    }

    fn may_hide(&self, earlier: u64, later: u64) -> bool {
        self.gaps.iter().any(|gap| gap.blind && gap.lies_between(earlier, later))
    }
}

/// The operation's state, if no loss can have changed it. In every function here, `survivors` start
/// at the last restatement.
pub(crate) fn untouched(survivors: &[Survivor], losses: Losses<'_>) -> Option<OperationState> {
    let changes = survivors.iter().filter(|(_, entry)| entry.state.is_some());
    let changes: Vec<_> = changes.map(|(_, entry)| entry.clone()).collect();
    replay(&changes).ok().flatten().filter(|_| !losses.affect(survivors))
}

/// What is still certain about an operation that a loss may have changed.
pub(crate) fn salvage(survivors: &[Survivor], losses: Losses<'_>) -> Salvage {
    let mut saved = Salvage::default();
    let mut intent_at = 0;
    for (seq, entry) in survivors {
        for event in &entry.events {
            if matches!(event, Event::Intent(_) | Event::Pruned(_) | Event::Salvaged(_)) {
                intent_at = *seq;
            }
            salvage_event(&mut saved, event);
        }
    }
    saved.done |= losses.listed.iter().any(|lost| lost.to == State::Done);
    saved.may_be_revised |= losses.may_revise(intent_at, last_relevant_seq(survivors));
    saved
}

/// The grants of a session that a loss may have revoked or used up.
pub(crate) fn doubtful_grants(survivors: &[Survivor], losses: Losses<'_>) -> Vec<String> {
    let mut grants = Vec::new();
    for (seq, entry) in survivors {
        for event in &entry.events {
            match event {
                Event::Grant(GrantEvent::Added { grant, .. })
                    if losses.may_hide(*seq, u64::MAX)
                        || losses.listed.iter().any(|lost| lost.seq > *seq) =>
                {
                    grants.push(grant.clone());
                }
                Event::Grant(GrantEvent::Revoked { grant }) => {
                    grants.retain(|other| other != grant)
                }
                _ => {}
            }
        }
    }
    grants
}

/// Nothing that comes after `done` can change it.
fn last_relevant_seq(survivors: &[Survivor]) -> u64 {
    let done = survivors.iter().find(|(_, entry)| entry.state == Some(State::Done));
    done.map_or(u64::MAX, |(seq, _)| *seq)
}

fn salvage_event(saved: &mut Salvage, event: &Event) {
    let Counters { attempts, questions, denied, .. } = &mut saved.carried;
    match event {
        Event::Pruned(tombstone) => {
            let intent = tombstone.restore().map(|op| op.intent);
            let (done, carried) = (tombstone.state == State::Done, tombstone.carried.clone());
            *saved = Salvage { intent, done, carried, ..Salvage::default() };
        }
        Event::Salvaged(earlier) => *saved = earlier.clone(),
        Event::Intent(intent) => {
            (saved.intent, saved.may_be_revised) = (Some(intent.clone()), false)
        }
        Event::Asked(_) => *questions += 1,
        Event::Denied { by: Authority::Person, .. } => *denied = true,
        Event::Authorized { by: Authority::Person, .. } => *denied = false,
        Event::Executing(execution) => *attempts = execution.attempt,
        Event::Done { result, hidden, .. } => {
            (saved.done, saved.result, saved.hidden) = (true, result.clone(), hidden.clone());
        }
        // Only what is done is replayed.
        Event::Replayed => saved.done = true,
        _ => {}
    }
}
