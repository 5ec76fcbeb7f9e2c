//! The calls on record, each with what was decided about it.

use std::collections::HashMap;

use serde_json::Value;

use super::Inspector;
use crate::error::{ErrorKind, Result};
use crate::model::{Authority, Context, Event, Intent, OperationId, RecordedDecision};
use crate::policy::Decision;

/// One call that a policy judged, or that ran without one. Replays are not judged.
pub(crate) struct RecordedCall {
    pub(crate) id: OperationId,
    pub(crate) intent: Intent,
    pub(crate) caller: Context,
    /// `None` if there was no policy.
    pub(crate) decision: Option<Decision>,
}

impl Inspector {
    /// In the order in which they were decided.
    pub(crate) fn recorded_calls(&self) -> impl Iterator<Item = Result<RecordedCall>> {
        let mut undecided = HashMap::new();
        self.entries().flat_map(move |entry| {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => return vec![Err(error)],
            };
            let mut calls = Vec::new();
            for event in entry.events {
                let judgement = match event {
                    Event::Intent(intent) => {
                        undecided.insert(entry.op.clone(), (intent, entry.context.clone()));
                        continue;
                    }
                    Event::Authorized { by: Authority::Caller, grounds, .. } => {
                        Some(grounds.judgement)
                    }
                    Event::Authorized { grounds, .. } | Event::Denied { grounds, .. } => {
                        grounds.judgement.map(Some)
                    }
                    Event::Asked(asked) => asked.judgement.map(Some),
                    _ => None,
                };
                if let Some(((intent, caller), judgement)) =
                    undecided.remove(&entry.op).zip(judgement)
                {
                    let read = |it: RecordedDecision| serde_json::from_value(it.decision).ok();
                    let (id, decision) = (entry.op.clone(), judgement.and_then(read));
                    calls.push(Ok(RecordedCall { id, intent, caller, decision }));
                }
            }
            calls
        })
    }

    /// A call's arguments as they were stored, which may hold secrets. `None` if they are gone.
    pub(crate) fn stored_args(&self, call: &RecordedCall) -> Result<Option<Value>> {
        match self.store.get_value(&call.intent.args) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            other => Ok(Some(other?.into_owned())),
        }
    }
}
