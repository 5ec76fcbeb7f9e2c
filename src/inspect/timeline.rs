//! Turns an operation's log entries into events that a person can read.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize as _, Serialize};
use serde_json::{Map, Value, json};

use super::masking::mask_strings;
use super::summary::call_in;
use super::system_time;
use crate::model::http::{HttpEvent, Sending};
use crate::model::{
    Asked, Authority, CallerEvent, Context, DecisionBasis, Entry, Event, Execution, Intent,
    RecordedDecision, Salvage, Source, Tombstone, Tracked, mask_text,
};
use crate::policy::Decision;

/// One thing that happened to an operation. See [`Inspector`](super::Inspector) for an example.
#[derive(Clone, Debug, Serialize)]
pub struct TimelineEvent {
    event: &'static str,
    pub(super) at: Timestamp,
    elapsed_ms: u64,
    description: String,
    #[serde(flatten)]
    pub(super) context: Context,
    #[serde(flatten)]
    details: Map<String, Value>,
}

/// The revision and the attempt that an event belongs to.
#[derive(Clone, Copy, Default)]
struct Counters {
    revision: u32,
    attempt: u32,
}

pub(super) fn timeline(entries: &[Entry]) -> Vec<TimelineEvent> {
    let mut events: Vec<TimelineEvent> = Vec::new();
    let (mut counters, mut fingerprint) = (Counters::default(), None);
    for entry in entries {
        // Only the first event of a call names the caller.
        let mut context = entry.context.masked();
        // The rest of an entry is about the attempt that it names as late.
        let mut late_attempt = None;
        for event in &entry.events {
            match event {
                Event::Intent(Intent { fingerprint: new, .. }) => {
                    let is_revised = fingerprint.replace(new) != Some(new);
                    counters.revision = counters.revision.saturating_add(is_revised.into());
                }
                Event::Pruned(Tombstone { carried, .. })
                | Event::Salvaged(Salvage { carried, .. }) => {
                    counters.revision = carried.revised.saturating_add(1);
                    counters.attempt = carried.attempts;
                    fingerprint = call_in(entry).map(|(_, fingerprint)| fingerprint);
                }
                Event::Executing(execution) => counters.attempt = execution.attempt,
                Event::Late { attempt, .. } => late_attempt = Some(*attempt),
                Event::Spawned(tree) => {
                    if let Some(executing) = events.iter_mut().rfind(|e| e.event == "executing") {
                        executing.description +=
                            &format!(", which started process group {}", tree.group);
                        executing.details.insert("process_group".into(), tree.group.into());
                    }
                }
                _ => {}
            }
            let about = Counters { attempt: late_attempt.unwrap_or(counters.attempt), ..counters };
            let Some((event, description, mut details)) = describe(event, about) else {
                continue;
            };
            mask_strings(&mut details);
            let elapsed = events.last().map(|last| entry.at.duration_since(last.at).as_millis());
            events.push(TimelineEvent {
                event,
                at: entry.at,
                // A clock can go back.
                elapsed_ms: elapsed.and_then(|ms| ms.try_into().ok()).unwrap_or(0),
                description: mask_text(&description),
                context: std::mem::take(&mut context),
                details: if let Value::Object(details) = details { details } else { Map::new() },
            });
        }
    }
    events
}

/// An event's name, its one-line description, and its JSON fields.
type Described = (&'static str, String, Value);

/// Returns `None` for internal events, which the timeline leaves out.
fn describe(event: &Event, Counters { revision, attempt }: Counters) -> Option<Described> {
    Some(match event {
        Event::Intent(Intent { tool, fingerprint, .. }) => (
            "intent",
            if revision > 1 { format!("{tool}, revision {revision}") } else { tool.clone() },
            json!({ "tool": tool, "fingerprint": fingerprint, "revision": revision }),
        ),
        Event::Invalid { reason } => ("invalid", reason.clone(), json!({ "reason": reason })),
        Event::Asked(Asked { token, judgement, .. }) => {
            let text =
                judgement.as_ref().map_or("a person must answer".to_owned(), describe_decision);
            ("asked", text, json!({ "token": token, "judgement": judgement }))
        }
        Event::Denied { by, reason, grounds } => permission("denied", *by, Some(reason), grounds),
        Event::Authorized { by, reason, grounds } => {
            permission("authorized", *by, reason.as_ref(), grounds)
        }
        Event::Cancelled { reason, how, .. } => {
            let text = how.as_ref().map_or(reason.clone(), |how| format!("{reason}, via {how}"));
            ("cancelled", text, json!({ "reason": reason, "how": how }))
        }
        Event::Executing(Execution {
            attempt,
            host,
            pid,
            repeat,
            http,
            judgement,
            longest_run,
            ..
        }) => {
            let repeat_note = if *http {
                ", which resends under the same keys"
            } else {
                ", a repeat that the caller declared safe"
            };
            let why = if *repeat { repeat_note } else { "" };
            let mut text = format!("attempt {attempt}, process {pid} on {host}{why}");
            let mut details = json!({ "attempt": attempt, "host": host, "pid": pid, "repeat": repeat, "judgement": judgement });
            if let Some(run) = longest_run {
                text += &format!(", with a longest run of {:?}", Duration::from_millis(run.ms));
                details["longest_run_ms"] = run.ms.into();
            }
            ("executing", text, details)
        }
        Event::Http(HttpEvent::Sending(Sending {
            request,
            method,
            host,
            key,
            unattributed,
            ..
        })) => {
            let note = match key {
                None if *unattributed => ", which may be other code's".to_owned(),
                None => String::new(),
                Some(0) => ", with the operation's key".to_owned(),
                Some(number) => format!(", with the operation's key and -{number}"),
            };
            let details = json!({ "request": request, "method": method, "host": host, "key": key });
            ("sending", format!("request {request}, a {method} to {host}{note}"), details)
        }
        Event::Http(HttpEvent::Ended { request, result, status, .. }) => {
            let details = json!({ "request": request, "how": result, "status": status });
            ("ended", format!("request {request} {}", result.phrase(*status)), details)
        }
        Event::Detached { owner, lifetime_ms, .. } => {
            let text = format!("attempt {attempt} was handed to process {}", owner.group);
            (
                "detached",
                text,
                json!({ "attempt": attempt, "pid": owner.group, "lifetime_ms": lifetime_ms }),
            )
        }
        Event::Done { by, reason, .. } => outcome("done", attempt, *by, reason.as_deref()),
        Event::Failed { by, reason, .. } => outcome("failed", attempt, *by, Some(reason)),
        Event::Unknown { by, reason, .. } => outcome("unknown", attempt, *by, Some(reason)),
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
        Event::Duplicate(duplicate) => {
            let result = duplicate.result.iter().map(|result| format!("; its result: {result}"));
            ("duplicate", format!("{duplicate}{}", String::from_iter(result)), json!(duplicate))
        }
        Event::Dismissed { reason } => {
            ("dismissed", format!("by a person: {reason}"), json!({ "reason": reason }))
        }
        Event::Caller(CallerEvent::GaveUp { .. }) => {
            ("gave_up", "the client cancelled its request".to_owned(), Value::Null)
        }
        Event::Caller(CallerEvent::Task { .. }) => {
            ("task", "the server made a task of it".to_owned(), Value::Null)
        }
        Event::Caller(CallerEvent::Held { .. }) => {
            ("held", "a later call did not run, since it may be a retry".to_owned(), Value::Null)
        }
        Event::Caller(CallerEvent::Released { reason, repeatable_by, .. }) => {
            let how = if repeatable_by.is_some() { "as often as it likes" } else { "once" };
            let text = format!("the caller lets the held call run {how}: {reason}");
            ("released", text, json!({ "reason": reason, "repeatable": repeatable_by.is_some() }))
        }
        Event::Tracked(tracked) => {
            let Tracked { root, added, changed, removed, .. } = &**tracked;
            let details =
                json!({ "root": root, "added": added, "changed": changed, "removed": removed });
            ("tracked", tracked.phrase(), details)
        }
        Event::Closed => {
            ("closed", "its caller has moved on, so it needs nobody".to_owned(), Value::Null)
        }
        Event::Reopened { reason } => (
            "reopened",
            format!("a person took back its done: {reason}"),
            json!({ "reason": reason }),
        ),
        Event::Explained { reason } => ("reason", reason.clone(), json!({ "reason": reason })),
        Event::Pruned(Tombstone { state, .. }) => {
            let text =
                format!("its state was {state} by this time; all else about it has been pruned");
            ("pruned", text, json!({ "state": state }))
        }
        Event::Salvaged(Salvage { done, may_be_revised, .. }) => {
            let found = if *done { "it had been done" } else { "what became of it is lost" };
            let doubt =
                if *may_be_revised { "; a lost call may have had other arguments" } else { "" };
            let details = json!({ "done": done, "may_be_revised": may_be_revised });
            ("salvaged", format!("a repair found that {found}{doubt}"), details)
        }
        Event::Staging { .. }
        | Event::Spawned(_)
        | Event::Cleaned { .. }
        | Event::Caller(
            CallerEvent::Replied { .. }
            | CallerEvent::Began { .. }
            | CallerEvent::Missed { .. }
            | CallerEvent::TaskOf { .. }
            | CallerEvent::InputRequested { .. }
            | CallerEvent::Session(_),
        )
        | Event::Grant(_)
        | Event::Pauses { .. }
        | Event::Repaired { .. } => {
            return None;
        }
    })
}

fn outcome(name: &'static str, attempt: u32, by: Source, reason: Option<&str>) -> Described {
    let text = match (by, reason.unwrap_or_default()) {
        (Source::Effect, "") => format!("attempt {attempt} finished"),
        (Source::Effect, reason) => reason.to_owned(),
        (Source::Recovery, "") => "by recovery".to_owned(),
        (Source::Recovery, reason) => format!("by recovery: {reason}"),
        (Source::Person, reason) => format!("by a person: {reason}"),
    };
    (name, text, json!({ "by": by, "reason": reason }))
}

fn permission(
    name: &'static str,
    by: Authority,
    reason: Option<&String>,
    DecisionBasis { judgement, grant, how }: &DecisionBasis,
) -> Described {
    let text = match (by, reason, grant.as_ref().or(how.as_ref())) {
        (Authority::Caller, None, _) => "by the caller, since there is no policy".to_owned(),
        (Authority::Grant, _, Some(grant)) => format!("by the grant {grant}"),
        (Authority::Person, Some(reason), Some(how)) => format!("{reason}, via {how}"),
        (_, Some(reason), _) => reason.clone(),
        (_, None, _) => judgement.as_ref().map(describe_decision).unwrap_or_default(),
    };
    let details =
        json!({ "by": by, "reason": reason, "judgement": judgement, "grant": grant, "how": how });
    (name, text, details)
}

pub(super) fn describe_decision(judgement: &RecordedDecision) -> String {
    let decision = Decision::deserialize(&judgement.decision);
    decision.map(|decision| decision.grounds()).unwrap_or_default()
}

impl TimelineEvent {
    /// A [`State`](crate::State)'s name, or another such as `"replayed"` or `"conflict"`.
    pub fn name(&self) -> &str {
        self.event
    }

    /// When it was recorded.
    pub fn at(&self) -> SystemTime {
        system_time(self.at)
    }

    /// The time since the operation's previous event, to the millisecond.
    pub fn elapsed(&self) -> Duration {
        Duration::from_millis(self.elapsed_ms)
    }

    /// A one-line description, for a person.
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

    /// The user of the call that began with this event, or the person who answered or resolved.
    pub fn user(&self) -> Option<&str> {
        self.context.user.as_deref()
    }

    /// The ID of the call that began with this event.
    pub fn call_id(&self) -> Option<&str> {
        self.context.call_id.as_deref()
    }

    /// The ID of the message that the call came in.
    pub fn message_id(&self) -> Option<&str> {
        self.context.message_id.as_deref()
    }

    /// The OpenTelemetry trace of the call that began with this event.
    pub fn trace_id(&self) -> Option<&str> {
        self.context.trace_id.as_deref()
    }
}
