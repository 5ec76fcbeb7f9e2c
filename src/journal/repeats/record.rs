//! What is on record about an earlier call, and about what its caller was told.

use std::time::Duration;

use jiff::Timestamp;

use crate::error::Result;
use crate::journal::ledger::now;
use crate::model::repeat_rule::{Earlier, Seen};
use crate::model::{
    CallerEvent, ErrorWording, Event, Moment, OperationId, OperationState, Origin, Phase, Tag,
};
use crate::store::{Detail, Store, op_state_of};

pub(super) struct Record {
    pub(super) id: OperationId,
    pub(super) op_state: OperationState,
    /// Whether its executor, or a process that it started, is alive. The log does not say.
    pub(super) is_running: bool,
    pub(super) began_at: Timestamp,
    /// When its latest outcome was recorded, or else when it began.
    pub(super) ended_at: Moment,
    /// Those since its latest intent.
    notes: Vec<(Timestamp, CallerEvent)>,
}

/// A reply that its client did not turn its back on.
struct Reply {
    client: Tag,
    sent_at: Timestamp,
    slow: bool,
    error: Option<ErrorWording>,
}

impl Record {
    pub(super) fn load(store: &(dyn Store + 'static), id: &OperationId) -> Result<Option<Self>> {
        let (entries, _) = store.load(id, Detail::WithNotes)?;
        let Some(op_state) = op_state_of(id, &entries)? else { return Ok(None) };
        let (mut began_at, mut ended_at, mut notes) =
            (entries[0].at, entries[0].moment(), Vec::new());
        for entry in entries {
            let at = entry.moment();
            for event in entry.events {
                match event {
                    Event::Intent(_) => (began_at, ended_at, notes) = (at.wall, at, vec![]),
                    Event::Executing(_) | Event::Unknown { .. } => ended_at = at,
                    // Whoever released it before this did not know that it had applied.
                    Event::Done { .. } => {
                        notes.retain(|(_, note)| !matches!(note, CallerEvent::Released { .. }));
                        ended_at = at;
                    }
                    Event::Caller(note) => notes.push((entry.at, note)),
                    _ => {}
                }
            }
        }
        Ok(Some(Self { id: id.clone(), op_state, is_running: false, began_at, ended_at, notes }))
    }

    pub(super) fn origin(&self) -> Option<Origin> {
        self.op_state.intent.origin
    }

    pub(super) fn is_older_than(&self, window: Duration) -> bool {
        // Across a reboot only the wall clock can tell that a call is from yesterday.
        let (now, then) = (now(), self.ended_at);
        let now = if now.is_same_boot(then) { now } else { now.wall.into() };
        now.at_least_since(then) >= window
    }

    /// What became of it, as `client` could know at `made_at`.
    pub(super) fn outcome_for(&self, client: Tag, made_at: Timestamp) -> Earlier {
        let replies = || self.replies().filter(|reply| reply.sent_at <= made_at);
        match &self.op_state.phase {
            Phase::Intent | Phase::Authorized if self.op_state.is_with_a_person(now()) => {
                Earlier::WithAPerson
            }
            Phase::Denied { .. } if self.op_state.approval.denied_this => Earlier::Refused {
                to_this_client: self.origin().is_some_and(|origin| origin.client == client),
            },
            Phase::Intent
            | Phase::Authorized
            | Phase::Failed { .. }
            | Phase::Denied { .. }
            | Phase::Invalid { .. }
            | Phase::Cancelled { .. } => Earlier::NotApplied,
            Phase::Done { .. } => {
                let results = || replies().filter(|reply| reply.error.is_none());
                Earlier::Success(match results().any(|it| it.client == client && !it.slow) {
                    true => Seen::Yes,
                    false if results().next().is_some() => Seen::Perhaps,
                    false => Seen::No,
                })
            }
            _ if self.is_running => Earlier::Running,
            // Pruning leaves only what nobody was waiting for.
            Phase::Lost { .. } if self.op_state.is_closed => Earlier::Error(ErrorWording::Plain),
            Phase::Executing(_) | Phase::Unknown { .. } | Phase::Lost { .. } => {
                replies().find_map(|reply| reply.error).map_or(Earlier::NoOutcome, Earlier::Error)
            }
        }
    }

    fn replies(&self) -> impl Iterator<Item = Reply> {
        self.notes.iter().filter_map(|(_, note)| match *note {
            CallerEvent::Replied { client, asked_at, sent_at, slow, error }
                if !self.give_ups(client).any(|(_, withdrawn)| withdrawn == asked_at) =>
            {
                Some(Reply { client, sent_at, slow, error })
            }
            _ => None,
        })
    }

    /// When `client` gave up each request, and when that request had come.
    fn give_ups(&self, client: Tag) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        self.notes.iter().filter_map(move |(at, note)| match *note {
            CallerEvent::GaveUp { client: by, asked_at } if by == client => Some((*at, asked_at)),
            _ => None,
        })
    }

    pub(super) fn given_up_at(&self, client: Tag) -> Option<Timestamp> {
        self.give_ups(client).last().map(|(at, _)| at)
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.notes.iter().any(|(_, note)| matches!(note, CallerEvent::GaveUp { .. }))
    }

    /// The calls in `scope` that have been held on its account, oldest first.
    pub(super) fn held_calls(&self, scope: Tag) -> impl Iterator<Item = Tag> {
        self.notes.iter().filter_map(move |(_, note)| match *note {
            CallerEvent::Held { scope: its, call } if its == scope => Some(call),
            _ => None,
        })
    }

    pub(super) fn is_released_for(&self, call: Tag) -> bool {
        self.releases(call).next().is_some()
    }

    pub(super) fn is_repeatable_by(&self, client: Tag, call: Tag) -> bool {
        // Each repeat hands the declaration on to the next.
        let is_heir = |origin: Origin| origin.harmless && origin.client == client;
        self.origin().is_some_and(|origin| origin.call == call && is_heir(origin))
            || self.releases(call).any(|repeatable_by| repeatable_by == Some(client))
    }

    fn releases(&self, call: Tag) -> impl Iterator<Item = Option<Tag>> {
        self.notes.iter().filter_map(move |(_, note)| match *note {
            CallerEvent::Released { call: its, repeatable_by, .. } if its == call => {
                Some(repeatable_by)
            }
            _ => None,
        })
    }
}
