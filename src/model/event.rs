//! The events that are recorded about an operation. These types are the stored format, which
//! `docs/format.md` describes. A field may be added, but never renamed or given a new meaning.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::event_data::{
    Asked, Authority, CallerEvent, DecisionBasis, Duplicate, Execution, Gap, GrantEvent, Host,
    Intent, Payload, ProcessGroup, Salvage, Source, State, Tombstone, Witness,
};
use super::http::HttpEvent;
use super::json::stored::is_default;
use super::tracked::Tracked;
use super::{Claim, Difference, Digest, Fingerprint, Hidden, OperationId, PauseStatus, ReasonCode};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    Intent(Intent),
    Invalid {
        reason: String,
    },
    Asked(Asked),
    Denied {
        by: Authority,
        reason: String,
        #[serde(flatten)]
        grounds: DecisionBasis,
    },
    Authorized {
        by: Authority,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(flatten)]
        grounds: DecisionBasis,
    },
    Cancelled {
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<ReasonCode>,
        /// Set if a person withdrew it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        how: Option<String>,
    },
    /// Names the temporary files of the coming attempt, before any of them exists.
    Staging {
        stages: Payload,
        claims: Vec<Claim>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        host: Option<Host>,
    },
    Executing(Execution),
    /// The running attempt started a process group.
    Spawned(ProcessGroup),
    Http(HttpEvent),
    /// The running attempt goes on in another process, without the operation's lock.
    Detached {
        owner: ProcessGroup,
        /// How long it counts as running, if its owner lives.
        lifetime_ms: u64,
        /// Whether the call had secrets, which a process that attaches cannot know.
        has_secrets: bool,
        /// Is part of the token, which therefore fits no other attempt or journal.
        key: Uuid,
    },
    Done {
        #[serde(default, skip_serializing_if = "is_default")]
        by: Source,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        result: Option<Payload>,
        /// The evidence, the person's reason, or why there is no result.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        /// Where the result repeats a secret argument.
        #[serde(default, skip_serializing_if = "Hidden::is_empty")]
        hidden: Hidden,
    },
    Failed {
        #[serde(default, skip_serializing_if = "is_default")]
        by: Source,
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Payload>,
    },
    Unknown {
        #[serde(default, skip_serializing_if = "is_default")]
        by: Source,
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Payload>,
        /// Whether the executor was known to be gone. The settle time counts from the first such event.
        gone: bool,
    },
    /// Another operation is about to change the same file, which is then no longer evidence.
    Superseded {
        op: OperationId,
    },
    /// The temporary files are gone, except any that hold the only copy of a user's data.
    Cleaned {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        left: Vec<String>,
    },
    Replayed,
    Conflict {
        fingerprint: Fingerprint,
        differences: Vec<Difference>,
    },
    /// An attempt ended after it had been settled. This is a note if that changes nothing. Otherwise
    /// it says whose outcome the rest of its entry is. If the attempt applied and another revision
    /// is in doubt, it prevents that revision from ending as `failed`.
    Late {
        attempt: u32,
        outcome: State,
    },
    /// The operation needs a person, whatever its state.
    Duplicate(Duplicate),
    /// A person has dealt with its duplicate.
    Dismissed {
        reason: String,
    },
    Caller(CallerEvent),
    /// What an attempt changed in its workspace. This is a note.
    Tracked(Box<Tracked>),
    /// It stays `unknown`, but its caller has moved on, so nobody needs it settled.
    Closed,
    /// A person has taken back its `done`, so it is `unknown` until a person settles it.
    Reopened {
        reason: String,
    },
    /// Why a person has asked for an undo. This is a note.
    Explained {
        reason: String,
    },
    Pruned(Tombstone),
    Salvaged(Salvage),
    /// Belongs to a session, and to no operation.
    Grant(GrantEvent),
    /// Belongs to the journal, and to no operation: the pauses that are in force from here on.
    Pauses {
        in_force: Vec<PauseStatus>,
        /// Why a pause was lifted.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// Belongs to the journal, and to no operation.
    Repaired {
        gaps: Vec<Gap>,
        /// The names under which the damaged files are kept.
        kept: Vec<String>,
    },
}

impl Event {
    /// The journal withdraws a call that has not started.
    pub(crate) fn cancelled(code: ReasonCode) -> Self {
        Self::Cancelled { reason: code.sentence().to_owned(), code: Some(code), how: None }
    }

    /// Why the operation is in the state that this event leads to, if the event says.
    pub(super) fn code(&self) -> Option<ReasonCode> {
        use ReasonCode as Code;
        let of_verdict = |by: Source, reason: &str| match by {
            Source::Effect => Code::ReportedByEffect,
            Source::Recovery => Code::of_recovery(reason),
            Source::Person => Code::DecidedByPerson,
        };
        Some(match self {
            Self::Asked(_) => Code::NeedsApproval,
            Self::Intent(_) | Self::Executing(_) => Code::Running,
            Self::Invalid { .. } => Code::InvalidCall,
            Self::Denied { by: Authority::Protection, .. } => Code::DeniedByProtection,
            Self::Denied { by: Authority::Person, .. } | Self::Cancelled { how: Some(_), .. } => {
                Code::DecidedByPerson
            }
            Self::Denied { .. } => Code::DeniedByPolicy,
            Self::Cancelled { code, reason, .. } => {
                code.unwrap_or_else(|| Code::of_cancellation(reason))
            }
            Self::Done { by, reason, .. } => of_verdict(*by, reason.as_deref().unwrap_or_default()),
            Self::Failed { by, reason, .. } => of_verdict(*by, reason),
            Self::Unknown { by: Source::Effect, .. } => Code::ReportedByEffect,
            Self::Unknown { gone: true, .. } => Code::NoEvidence,
            Self::Unknown { gone: false, .. } => Code::OutOfReach,
            Self::Reopened { .. } => Code::Reopened,
            _ => return None,
        })
    }

    /// A note is recorded but does not change the state, so it needs no lock.
    pub(crate) fn is_note(&self) -> bool {
        matches!(
            self,
            Self::Replayed
                | Self::Caller(_)
                | Self::Tracked(_)
                | Self::Explained { .. }
                | Self::Conflict { .. }
                | Self::Late { .. }
        )
    }

    pub(crate) fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        let (first, second) = match self {
            Self::Intent(Intent { args: payload, .. })
            | Self::Asked(Asked { shown: payload, .. })
            | Self::Staging { stages: payload, .. }
            | Self::Executing(Execution {
                witness: Some(Witness::Files(payload) | Witness::Command(payload)),
                ..
            }) => (Some(payload), None),
            Self::Done { result: payload, .. }
            | Self::Failed { output: payload, .. }
            | Self::Unknown { output: payload, .. } => (payload.as_mut(), None),
            Self::Salvaged(Salvage { intent, result, .. }) => {
                (intent.as_mut().map(|intent| &mut intent.args), result.as_mut())
            }
            _ => (None, None),
        };
        first.into_iter().chain(second)
    }

    /// The blob that recovery or an approval would have to read, if there is one.
    pub(crate) fn needed_blob(&self) -> Option<Digest> {
        match self {
            Self::Intent(Intent { args: Payload::Blob(blob), .. })
            | Self::Asked(Asked { shown: Payload::Blob(blob), .. })
            | Self::Staging { stages: Payload::Blob(blob), .. }
            | Self::Executing(Execution {
                witness:
                    Some(Witness::Files(Payload::Blob(blob)) | Witness::Command(Payload::Blob(blob))),
                ..
            }) => Some(*blob),
            _ => None,
        }
    }
}
