//! What has happened lately beside a call: the client's writes, and the outcomes that were missed.
//!
//! Each is a note under a key for its subject and its hour, so that looking one up reads little.
//! A look-up goes back for an hour at least.

use std::time::Duration;

use jiff::Timestamp;

use super::RepeatGuard;
use super::record::Record;
use crate::error::Result;
use crate::journal::ledger::now;
use crate::journal::request::Request;
use crate::model::repeat_rule::Writes;
use crate::model::{CallerEvent, Event, OperationId, State, Tag};
use crate::store::{Commit, Detail};

const HOUR: Duration = Duration::from_secs(60 * 60);

impl RepeatGuard {
    /// Has the engine note each attempt of `request` as a write by this client. It is for any call
    /// that may change something, with or without a business ID.
    pub(crate) fn watch(&self, request: &mut Request) {
        request.about.writes_in = Some((self.0.client, self.0.scope));
    }

    /// What this client has written after `since`, apart from `earlier` itself.
    pub(super) fn writes_since(&self, since: Timestamp, earlier: &Record) -> Result<Writes> {
        let mut found = Writes::None;
        for note in self.notes_since(self.0.client, since)? {
            let CallerEvent::Began { op, tool, scope } = note else { continue };
            let state = self.0.journal.store().op_state(&op)?.0.map(|op_state| op_state.state());
            found = found.max(match state.filter(|_| op != earlier.id) {
                Some(State::Executing | State::Unknown | State::Done) if scope != self.0.scope => {
                    Writes::Elsewhere
                }
                Some(State::Done) if tool != earlier.op_state.intent.tool => {
                    return Ok(Writes::ByAnotherTool);
                }
                Some(State::Executing | State::Unknown | State::Done) => Writes::Here,
                _ => Writes::None,
            });
        }
        Ok(found)
    }

    pub(super) fn note_missed(&self, op: &OperationId) -> Result<()> {
        let key = OperationId::of_hour(self.0.twins, now().wall);
        self.note(&key, CallerEvent::Missed { op: op.clone() }, Commit::Written)
    }

    /// This server's and user's operations whose outcome a caller has missed after `since`.
    pub(super) fn missed_since(&self, since: Timestamp) -> Result<Vec<OperationId>> {
        let notes = self.notes_since(self.0.twins, since)?.into_iter();
        Ok(notes
            .filter_map(|note| if let CallerEvent::Missed { op } = note { Some(op) } else { None })
            .collect())
    }

    /// The newest comes first.
    fn notes_since(&self, subject: Tag, since: Timestamp) -> Result<Vec<CallerEvent>> {
        let (now, mut notes) = (now().wall, Vec::new());
        let keys = [now, now - HOUR].map(|at| OperationId::of_hour(subject, at));
        let is_in_this_hour = OperationId::of_hour(subject, since) == keys[0];
        for key in &keys[..if is_in_this_hour { 1 } else { 2 }] {
            let (entries, _) = self.0.journal.store().load(key, Detail::WithNotes)?;
            let later = entries.into_iter().rev().filter(|entry| entry.at > since);
            notes.extend(later.flat_map(|entry| entry.events).filter_map(|event| {
                if let Event::Caller(note) = event { Some(note) } else { None }
            }));
        }
        Ok(notes)
    }
}
