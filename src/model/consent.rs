//! What people have said about an operation, and the grants that say it for them in advance.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Authority, Digest, Event, Moment, OperationId, Payload};

/// How a call was judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecordedDecision {
    /// The policy's decision, as `journal policy explain --json` prints it.
    pub(crate) decision: Value,
    /// The blob that holds the settings and rules in force.
    pub(crate) settings: Digest,
}

/// A question put to a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub(crate) token: String,
    /// The hash of what an approval covers besides the fingerprint, such as the resolved paths.
    pub(crate) binding: Digest,
    pub(crate) shown: Payload,
    /// How long the question stays open, and how long an approval then holds.
    pub(crate) lifetime_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) judgement: Option<RecordedDecision>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ApprovalState {
    /// How many questions the ID has had.
    pub(crate) questions: u32,
    /// The question about the present intent, and when it was asked.
    pub(crate) question: Option<(Asked, Timestamp)>,
    /// When a person approved that question.
    pub(crate) approved_at: Option<Timestamp>,
    /// What the lifetime counts from: the question, or once there is one, its approval.
    pub(super) since: Option<Moment>,
    /// Whether a person has denied a call under this ID. Until one approves, no rule or grant can.
    pub(crate) denied: bool,
    /// Whether that call is the present intent.
    pub(crate) denied_this: bool,
}

impl ApprovalState {
    pub(super) fn note(&mut self, event: &Event, at: Moment) {
        match event {
            Event::Intent(_) => {
                *self = Self { questions: self.questions, denied: self.denied, ..Self::default() }
            }
            Event::Asked(asked) => {
                self.questions += 1;
                (self.question, self.since) = (Some((asked.clone(), at.wall)), Some(at));
            }
            Event::Authorized { by: Authority::Person, .. } => {
                (self.approved_at, self.denied, self.denied_this) = (Some(at.wall), false, false);
                self.since = Some(at);
            }
            Event::Denied { by: Authority::Person, .. } => {
                (self.approved_at, self.denied, self.denied_this) = (None, true, true);
            }
            // A late success leaves a person nothing to reconsider.
            Event::Done { .. } => self.denied_this = false,
            _ => {}
        }
    }

    /// When the question, or once it is approved the approval, runs out.
    pub(crate) fn expires_at(&self) -> Option<Timestamp> {
        Some(self.since?.wall.checked_add(self.lifetime()?).unwrap_or(Timestamp::MAX))
    }

    pub(crate) fn is_current(&self, now: Moment) -> bool {
        self.lifetime().zip(self.since).is_some_and(|(time, since)| now.is_within(time, since))
    }

    fn lifetime(&self) -> Option<Duration> {
        self.question.as_ref().map(|(asked, _)| Duration::from_millis(asked.lifetime_ms))
    }

    pub(crate) fn is_about(&self, binding: Digest) -> bool {
        self.question.as_ref().is_some_and(|(asked, _)| asked.binding == binding)
    }
}

/// Grants are recorded like an operation's events, under a key for their session.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum GrantEvent {
    Added {
        grant: String,
        terms: Box<GrantTerms>,
    },
    /// Recorded only for a grant that counts its uses or its paths.
    Spent {
        grant: String,
        op: OperationId,
        attempt: u32,
        /// The hashes of the paths that the grant had not been used for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        paths: Vec<Digest>,
    },
    Revoked {
        grant: String,
    },
}

/// What a grant allows. Each string is a glob. A limit that we do not know must not be passed over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GrantTerms {
    pub(crate) user: Option<String>,
    pub(crate) tools: Vec<String>,
    pub(crate) root: Option<String>,
    pub(crate) paths: Vec<String>,
    /// By JSON pointer.
    pub(crate) args: BTreeMap<String, Vec<String>>,
    pub(crate) destinations: Vec<String>,
    pub(crate) max_uses: Option<u32>,
    pub(crate) max_paths: Option<u32>,
    pub(crate) expires_at: Option<Timestamp>,
}
