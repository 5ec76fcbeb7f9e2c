//! The writes that have begun in a scope.
//!
//! Each is a note under a key for its scope and its hour, so that looking one up reads little.

use std::time::Duration;

use jiff::Timestamp;

use super::RepeatGuard;
use super::record::Record;
use crate::error::Result;
use crate::journal::ledger::now;
use crate::journal::request::Request;
use crate::operation::repeat_rule::Writes;
use crate::operation::{CallerEvent, Event, OperationId, State};
use crate::store::Detail;

const HOUR: Duration = Duration::from_secs(60 * 60);

impl RepeatGuard {
    /// Has the engine note each attempt of `request` as a write in this scope. It is for any call
    /// that may change something, with or without a business ID.
    pub(crate) fn watch(&self, request: &mut Request) {
        request.about.writes_in = Some(self.0.scope);
    }

    /// What has been written after `since`, apart from `earlier` itself. It looks back for an hour
    /// at least. Missing a write from before that can only hold a call.
    pub(super) fn writes_since(&self, since: Timestamp, earlier: &Record) -> Result<Writes> {
        let (store, mut found) = (self.0.journal.store(), Writes::None);
        for hour in [now().wall, now().wall - HOUR] {
            let (entries, _) =
                store.load(&OperationId::of_writes(self.0.scope, hour), Detail::WithNotes)?;
            let later = entries.iter().rev().filter(|entry| entry.at > since);
            for event in later.flat_map(|entry| &entry.events) {
                let Event::Caller(CallerEvent::Began { op, tool }) = event else { continue };
                let state = store.standing(op)?.0.map(|standing| standing.state());
                match state.filter(|_| *op != earlier.id) {
                    Some(State::Done) if *tool != earlier.standing.intent.tool => {
                        return Ok(Writes::ByAnotherTool);
                    }
                    Some(State::Executing | State::Unknown | State::Done) => found = Writes::Some,
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}
