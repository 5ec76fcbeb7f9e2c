//! Decides what a repair keeps of one operation, given its surviving entries and the known losses.

use jiff::Timestamp;

use super::event_data::Counters;
use super::{
    Authority, Context, Entry, Event, Gap, GrantEvent, Hidden, OperationState, PauseStatus,
    Salvage, State, replay,
};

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
    saved.done = ends_done(survivors, losses);
    let result_at = survivors.iter().rfind(|(_, entry)| records_done(entry)).map(|(seq, _)| *seq);
    let is_disowned = |lost: &LostChange| Some(lost.seq) > result_at && lost.to != State::Done;
    if !saved.done || losses.listed.iter().any(is_disowned) {
        (saved.result, saved.hidden) = (None, Hidden::default());
    }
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

/// The entry that pauses every tool, if the latest record of the pauses was a pause and is lost.
pub(crate) fn lost_pause(
    survivors: &[Survivor],
    losses: Losses<'_>,
    now: Timestamp,
) -> Option<Entry> {
    let (lost, last) = (losses.listed.last()?, survivors.last());
    let in_force = last.map(|(_, entry)| entry.pauses().to_vec()).unwrap_or_default();
    (lost.to == State::Denied && last.is_none_or(|(seq, _)| *seq < lost.seq)).then(|| {
        let reason = Some("the record of a pause was lost to damage in the journal".to_owned());
        let all = PauseStatus { tool: None, user: None, reason, since: now, import: None };
        let of_tools = in_force.into_iter().filter(|pause| pause.tool.is_some());
        Entry::of_pauses(of_tools.chain([all]).collect(), now, Context::default(), None)
    })
}

/// Whether the last that is known of the operation is that it was done.
fn ends_done(survivors: &[Survivor], losses: Losses<'_>) -> bool {
    let changes = survivors.iter().filter_map(|(seq, entry)| Some((*seq, entry.state?)));
    let changes = changes.chain(losses.listed.iter().map(|lost| (lost.seq, lost.to)));
    let (last_seq, last_state) = changes.clone().max().unzip();
    let has = |wanted: fn(&Event) -> bool, after: Option<u64>| {
        let later = survivors.iter().filter(|(seq, _)| Some(*seq) > after);
        later.flat_map(|(_, entry)| &entry.events).any(wanted)
    };
    let was_reopened = changes.clone().any(|(_, state)| state == State::Done)
        || has(|event| matches!(event, Event::Reopened { .. }), None);
    // Only what is done is replayed, but the note of a replay can land after a reopening.
    last_state == Some(State::Done)
        || (!was_reopened && has(|event| matches!(event, Event::Replayed), last_seq))
}

fn records_done(entry: &Entry) -> bool {
    entry.is_restatement() || entry.events.iter().any(|event| matches!(event, Event::Done { .. }))
}

/// A `done` stands unless a reopening is known to have followed it. Otherwise one blind gap would
/// put every operation before it in doubt.
fn last_relevant_seq(survivors: &[Survivor]) -> u64 {
    let mut relevant = u64::MAX;
    for (seq, entry) in survivors.iter().rev().filter(|(_, entry)| entry.state.is_some()) {
        if entry.state != Some(State::Done) {
            break;
        }
        relevant = *seq;
        if records_done(entry) {
            break;
        }
    }
    relevant
}

fn salvage_event(saved: &mut Salvage, event: &Event) {
    let Counters { attempts, questions, denied, .. } = &mut saved.carried;
    match event {
        Event::Pruned(tombstone) => {
            let intent = tombstone.restore().map(|op| op.intent);
            *saved = Salvage { intent, carried: tombstone.carried.clone(), ..Salvage::default() };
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
            (saved.result, saved.hidden) = (result.clone(), hidden.clone());
        }
        Event::Reopened { .. } => (saved.result, saved.hidden) = (None, Hidden::default()),
        _ => {}
    }
}
