//! The story of one operation.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize as _, Serialize};
use serde_json::{Map, Value, json};

use super::{Inspector, Summary};
use crate::error::{Error, ErrorKind, Result};
use crate::journal::Question;
use crate::operation::{
    Asked, Authority, Context, Entry, Event, Grounds, Intent, Judgement, OperationId, Payload,
    Source, mask_json, mask_text,
};
use crate::operation::{State, replay};
use crate::policy::Decision;
use crate::store::Detail;

/// All that is on record of one operation. As JSON it is what `journal inspect ID --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct History {
    #[serde(flatten)]
    summary: Summary,
    fingerprint: Option<String>,
    idempotency_key: Option<String>,
    args: Value,
    scope: Value,
    result: Value,
    question: Option<Question>,
    events: Vec<TimelineEvent>,
    #[serde(skip)]
    damage: Option<Error>,
}

/// One thing that happened to an operation.
#[derive(Clone, Debug, Serialize)]
pub struct TimelineEvent {
    event: &'static str,
    at: Timestamp,
    description: String,
    #[serde(flatten)]
    context: Context,
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl Inspector {
    /// One operation's timeline. See [`Inspector`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`]; [`ErrorKind::Damaged`] if the journal is damaged and nothing
    /// of the operation can be read; and if the journal cannot be read.
    pub fn history(&self, id: impl AsRef<str>) -> Result<History> {
        let id = OperationId::new(id.as_ref())?;
        let (entries, mut damage) = match self.store.load(&id, Detail::WithNotes) {
            Ok((entries, _)) => (entries, None),
            Err(error) if error.kind() == ErrorKind::Damaged => (
                self.store.entries().flatten().filter(|entry| entry.op == id).collect(),
                Some(error),
            ),
            Err(error) => return Err(error),
        };
        let Some(first) = entries.first() else {
            return Err(damage.unwrap_or_else(|| id.not_found()));
        };
        let mut summary = Summary::starting_with(first);
        entries.iter().for_each(|entry| summary.add(entry));

        let awaiting =
            replay(&entries).ok().flatten().filter(|standing| standing.state() == State::Intent);
        let question =
            awaiting.and_then(|standing| Question::on_record(&*self.store, &id, &standing).ok());
        let (intent, result) = latest(&entries);
        let mut masked = |payload: Option<&Payload>| match payload
            .map(|payload| self.store.get_value(payload))
        {
            Some(Ok(value)) => mask_json(&value),
            Some(Err(error)) if error.kind() == ErrorKind::NewerFormat => {
                "[too deep to show]".into()
            }
            Some(Err(error)) => {
                damage.get_or_insert(error);
                Value::Null
            }
            None => Value::Null,
        };
        Ok(History {
            summary: self.with_liveness(summary),
            fingerprint: intent.map(|intent| intent.fingerprint.as_str().to_owned()),
            idempotency_key: intent.map(|intent| intent.fingerprint.idempotency_key(&id)),
            args: masked(intent.map(|intent| &intent.args)),
            scope: intent.map(|intent| intent.scope.clone()).unwrap_or_default(),
            result: masked(result),
            question,
            events: timeline(&entries),
            damage,
        })
    }
}

/// The last intent, and the result or output that has come of it.
fn latest(entries: &[Entry]) -> (Option<&Intent>, Option<&Payload>) {
    entries.iter().flat_map(|entry| &entry.events).fold((None, None), |(intent, so_far), event| {
        match event {
            Event::Intent(intent) => (Some(intent), None),
            Event::Done { result, .. } => (intent, result.as_ref()),
            Event::Failed { output, .. } | Event::Unknown { output, .. } => {
                (intent, output.as_ref().or(so_far))
            }
            _ => (intent, so_far),
        }
    })
}

fn timeline(entries: &[Entry]) -> Vec<TimelineEvent> {
    let (mut events, mut revisions) = (Vec::new(), Vec::new());
    for entry in entries {
        // The caller is named once, on the event that their call began with.
        let mut context = entry.context.clone();
        for event in &entry.events {
            if let Event::Intent(intent) = event
                && revisions.last() != Some(&&intent.fingerprint)
            {
                revisions.push(&intent.fingerprint);
            }
            if let (Event::Spawned(tree), Some(executing)) = (event, events.last_mut()) {
                let TimelineEvent { description, details, .. } = executing;
                *description += &format!(", which started process group {}", tree.group);
                details.insert("process_group".into(), tree.group.into());
            }
            let Some((event, description, details)) = describe(event, revisions.len()) else {
                continue;
            };
            let details = if let Value::Object(details) = details { details } else { Map::new() };
            let (description, context) = (mask_text(&description), std::mem::take(&mut context));
            events.push(TimelineEvent { event, at: entry.at, description, context, details });
        }
    }
    events
}

/// An event's name, a line about it, and its JSON fields. Bookkeeping gives `None`.
fn describe(event: &Event, revision: usize) -> Option<(&'static str, String, Value)> {
    let said_by = |by: &Source, reason: &str| match by {
        Source::Effect => reason.to_owned(),
        Source::Recovery => format!("by recovery: {reason}"),
        Source::Person => format!("by a person: {reason}"),
    };
    Some(match event {
        Event::Intent(Intent { tool, fingerprint, .. }) => {
            let text =
                if revision > 1 { format!("{tool}, revision {revision}") } else { tool.clone() };
            (
                "intent",
                text,
                json!({ "tool": tool, "fingerprint": fingerprint, "revision": revision }),
            )
        }
        Event::Invalid { reason } => ("invalid", reason.clone(), json!({ "reason": reason })),
        Event::Asked(Asked { token, judgement, .. }) => {
            let text =
                judgement.as_ref().map_or("a person must answer".to_owned(), decision_in_words);
            ("asked", text, json!({ "token": token, "judgement": judgement }))
        }
        Event::Denied { by, reason, grounds } => permission("denied", *by, Some(reason), grounds),
        Event::Authorized { by, reason, grounds } => {
            permission("authorized", *by, reason.as_ref(), grounds)
        }
        Event::Cancelled { reason, how } => {
            let text = how.as_ref().map_or(reason.clone(), |how| format!("{reason}, via {how}"));
            ("cancelled", text, json!({ "reason": reason, "how": how }))
        }
        Event::Executing(execution) => {
            let (attempt, host, pid, repeat) =
                (execution.attempt, &execution.host, execution.pid, execution.repeat);
            let why = if repeat { ", a repeat that the caller declared safe" } else { "" };
            let text = format!("attempt {attempt}, process {pid} on {host}{why}");
            (
                "executing",
                text,
                json!({ "attempt": attempt, "host": host, "pid": pid, "repeat": repeat, "judgement": execution.judgement }),
            )
        }
        Event::Done { by, reason, .. } => (
            "done",
            said_by(by, reason.as_deref().unwrap_or_default()),
            json!({ "by": by, "reason": reason }),
        ),
        Event::Failed { by, reason, .. } => {
            ("failed", said_by(by, reason), json!({ "by": by, "reason": reason }))
        }
        Event::Unknown { by, reason, .. } => {
            ("unknown", said_by(by, reason), json!({ "by": by, "reason": reason }))
        }
        Event::Superseded { op } => (
            "superseded",
            format!("{op} went on to change the same file, which is no longer evidence"),
            json!({ "op": op }),
        ),
        Event::Cleaned { left } if !left.is_empty() => {
            ("cleaned", format!("left {}", left.join(", ")), json!({ "left": left }))
        }
        Event::Replayed => {
            ("replayed", "a repeated call got the stored result".to_owned(), Value::Null)
        }
        Event::Conflict { fingerprint, differences } => {
            let text = differences.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
            ("conflict", text, json!({ "fingerprint": fingerprint, "differences": differences }))
        }
        Event::Late { attempt, outcome } => {
            let text = format!("attempt {attempt} ended {outcome} after it had been settled");
            ("late", text, json!({ "attempt": attempt, "outcome": outcome }))
        }
        Event::Pruned(tombstone) => {
            let text = format!("it was {}; only its tombstone is kept", tombstone.state);
            ("pruned", text, json!({ "state": tombstone.state }))
        }
        Event::Salvaged(salvage) => {
            let text = "a repair kept what it could of its damaged records".to_owned();
            ("salvaged", text, json!({ "done": salvage.done }))
        }
        Event::Staging { .. } | Event::Spawned(_) | Event::Cleaned { .. } | Event::Grant(_) => {
            return None;
        }
    })
}

fn permission(
    name: &'static str,
    by: Authority,
    reason: Option<&String>,
    grounds: &Grounds,
) -> (&'static str, String, Value) {
    let Grounds { judgement, grant, how } = grounds;
    let text = match (by, reason, grant.as_ref().or(how.as_ref())) {
        (Authority::Caller, ..) => "by the caller, since there is no policy".to_owned(),
        (Authority::Grant, _, Some(grant)) => format!("by the grant {grant}"),
        (Authority::Person, Some(reason), Some(how)) => format!("{reason}, via {how}"),
        (_, Some(reason), _) => reason.clone(),
        (_, None, _) => judgement.as_ref().map(decision_in_words).unwrap_or_default(),
    };
    (
        name,
        text,
        json!({ "by": by, "reason": reason, "judgement": judgement, "grant": grant, "how": how }),
    )
}

fn decision_in_words(judgement: &Judgement) -> String {
    Decision::deserialize(&judgement.decision)
        .map(|decision| decision.grounds())
        .unwrap_or_default()
}

impl History {
    /// Where the operation stands.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The key that its attempts were given, unless that part of the journal is damaged.
    pub fn idempotency_key(&self) -> Option<&str> {
        self.idempotency_key.as_deref()
    }

    /// The arguments of the latest revision.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// What the arguments are relative to: `{"root": …}` for a file effect, `{"cwd": …}` for a
    /// command, and otherwise `null`.
    pub fn scope(&self) -> &Value {
        &self.scope
    }

    /// The result, or the output of a command that did not succeed, or `null`.
    pub fn result(&self) -> &Value {
        &self.result
    }

    /// What the person is asked, while it is awaiting approval.
    pub fn question(&self) -> Option<&Question> {
        self.question.as_ref()
    }

    /// What happened, oldest first.
    pub fn events(&self) -> &[TimelineEvent] {
        &self.events
    }

    /// Set if the journal is damaged, in which case events may be missing and the state wrong.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }
}

impl TimelineEvent {
    /// A [`State`](crate::State)'s name, or another such as `"replayed"` or `"conflict"`.
    pub fn name(&self) -> &str {
        self.event
    }

    /// When it was recorded.
    pub fn at(&self) -> SystemTime {
        self.at.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// A line about it, for a person. It may be empty.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The session of the call that began with this event.
    pub fn session(&self) -> Option<&str> {
        self.context.session.as_deref()
    }

    /// The agent of the call that began with this event.
    pub fn agent(&self) -> Option<&str> {
        self.context.agent.as_deref()
    }

    /// The user of the call that began with this event, or the person who resolved the operation.
    pub fn user(&self) -> Option<&str> {
        self.context.user.as_deref()
    }

    /// The ID of the call that began with this event.
    pub fn call_id(&self) -> Option<&str> {
        self.context.call_id.as_deref()
    }
}
