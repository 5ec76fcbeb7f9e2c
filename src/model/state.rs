//! What the events so far say about one operation.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    ApprovalState, Asked, Claim, Execution, Hidden, Host, Intent, Moment, Payload, ProcessGroup,
    ReasonCode, Source, Witness,
};

/// Where an operation stands.
///
/// ```text
/// intent ─► authorized ─► executing ─► done
///   │           │           ▲ ├──────► failed
///   ├─► denied  │           │ └──────► unknown ─► done | failed
///   ├─► invalid │           └─────────────┘
///   └───────────┴─► cancelled
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Proposed, and not yet judged.
    Intent,
    /// Allowed, and not yet started.
    Authorized,
    /// An attempt has started, and no outcome is on record.
    Executing,
    /// The effect applied.
    Done,
    /// Every attempt is known not to have applied.
    Failed,
    /// An attempt may have applied. Only evidence or a person can settle it.
    Unknown,
    /// Refused.
    Denied,
    /// The tool or its arguments made no sense.
    Invalid,
    /// Withdrawn before the effect began.
    Cancelled,
}

impl State {
    /// The name that the log and the command line use, such as `"executing"`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Intent => "intent",
            Self::Authorized => "authorized",
            Self::Executing => "executing",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
            Self::Denied => "denied",
            Self::Invalid => "invalid",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// All that the events so far say about one operation.
#[derive(Clone, Debug)]
pub(crate) struct OperationState {
    pub(crate) intent: Intent,
    /// Whether pruning or damage has taken the intent's arguments and scope.
    pub(crate) args_are_gone: bool,
    /// Counts from 1, and goes up with each new fingerprint.
    pub(crate) revision: u32,
    pub(crate) attempts: u32,
    /// When this revision's idempotency key was first used.
    pub(crate) first_attempt_at: Option<Moment>,
    pub(crate) phase: Phase,
    pub(crate) code: ReasonCode,
    /// Whether nobody needs it settled, should it be `unknown`.
    pub(crate) is_closed: bool,
    pub(crate) stages: Option<Stages>,
    /// Where this revision last staged files, or began a built-in effect.
    pub(super) host: Option<Host>,
    pub(crate) approval: ApprovalState,
}

/// A [`State`] with the data that belongs to it.
#[derive(Clone, Debug)]
pub(crate) enum Phase {
    Intent,
    Authorized,
    Executing(AttemptsInDoubt),
    Unknown {
        doubt: AttemptsInDoubt,
        reason: String,
        /// When the executor was first known to be gone, by each boot that has recorded so.
        gone_at: Vec<Moment>,
    },
    /// Unknown, because damage took records that may have been about it. Only a person can settle it.
    Lost {
        reason: String,
    },
    Done {
        by: Source,
        result: Option<Payload>,
        hidden: Hidden,
        reason: Option<String>,
        witness: Option<Witness>,
    },
    Failed {
        reason: String,
        output: Option<Payload>,
    },
    Denied {
        reason: String,
    },
    Invalid {
        reason: String,
    },
    Cancelled {
        reason: String,
    },
}

/// The attempts that may have applied. There are earlier ones only after a declared-safe repeat.
#[derive(Clone, Debug)]
pub(crate) struct AttemptsInDoubt {
    pub(crate) earlier: Vec<AttemptInDoubt>,
    pub(crate) latest: Box<AttemptInDoubt>,
    /// An attempt with other arguments that was taken for failed, and then said that it applied.
    pub(crate) applied_late: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct AttemptInDoubt {
    pub(crate) execution: Execution,
    pub(crate) group: Option<ProcessGroup>,
    pub(crate) owner: Option<Owner>,
    /// What a command printed, and how it ended.
    pub(crate) output: Option<Payload>,
    pub(crate) superseded: bool,
    /// Whether it is on record that it can no longer act, which then holds from any machine.
    pub(crate) gone: bool,
}

/// The process in which a detached attempt goes on.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub(crate) process: ProcessGroup,
    pub(crate) since: Moment,
    pub(crate) lifetime: Duration,
}

/// Temporary files that may still exist.
#[derive(Clone, Debug)]
pub(crate) struct Stages {
    pub(crate) names: Payload,
    pub(super) claims: Vec<Claim>,
    /// Absent until the attempt starts. From then on a temporary name can hold a user's file.
    pub(crate) witness: Option<Payload>,
}

impl OperationState {
    pub(crate) fn state(&self) -> State {
        match self.phase {
            Phase::Intent => State::Intent,
            Phase::Authorized => State::Authorized,
            Phase::Executing(_) => State::Executing,
            Phase::Unknown { .. } | Phase::Lost { .. } => State::Unknown,
            Phase::Done { .. } => State::Done,
            Phase::Failed { .. } => State::Failed,
            Phase::Denied { .. } => State::Denied,
            Phase::Invalid { .. } => State::Invalid,
            Phase::Cancelled { .. } => State::Cancelled,
        }
    }

    pub(crate) fn doubt(&self) -> Option<&AttemptsInDoubt> {
        match &self.phase {
            Phase::Executing(doubt) | Phase::Unknown { doubt, .. } => Some(doubt),
            _ => None,
        }
    }

    /// The machines whose files or commands bear on it.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = Host> {
        let earlier = self.doubt().into_iter().flat_map(|doubt| &doubt.earlier);
        self.host.clone().into_iter().chain(earlier.map(|attempt| attempt.execution.host()))
    }

    /// Why the operation is in its state, where the record gives a reason.
    pub(crate) fn reason(&self) -> Option<&str> {
        match &self.phase {
            Phase::Intent | Phase::Authorized | Phase::Executing(_) => None,
            Phase::Done { reason, .. } => reason.as_deref(),
            Phase::Unknown { reason, .. }
            | Phase::Lost { reason }
            | Phase::Failed { reason, .. }
            | Phase::Denied { reason }
            | Phase::Invalid { reason }
            | Phase::Cancelled { reason } => Some(reason),
        }
    }

    /// Whether it is waiting for a person's answer, or has their approval and has not run yet.
    pub(crate) fn is_with_a_person(&self, now: Moment) -> bool {
        self.approval.is_current(now)
            && match self.phase {
                Phase::Intent => true,
                Phase::Authorized => self.approval.approved_at.is_some(),
                _ => false,
            }
    }

    pub(crate) fn open_question(&self, now: Moment) -> Option<&Asked> {
        let is_open = matches!(self.phase, Phase::Intent) && self.approval.is_current(now);
        self.approval.question.as_ref().filter(|_| is_open).map(|(asked, _)| asked)
    }

    /// Whether recovery has anything left to do.
    pub(crate) fn is_open(&self) -> bool {
        let unsettled =
            matches!(self.phase, Phase::Intent | Phase::Authorized | Phase::Lost { .. });
        ((unsettled || self.doubt().is_some()) && !self.is_history()) || self.stages.is_some()
    }

    /// Whether it is `unknown`, and nobody needs to learn more.
    pub(crate) fn is_history(&self) -> bool {
        let is_harmless = self.intent.origin.is_some_and(|origin| origin.harmless);
        self.state() == State::Unknown && (self.is_closed || is_harmless)
    }

    /// Temporary files are evidence, so an operation that has any stays open.
    pub(crate) fn can_be_closed(&self) -> bool {
        matches!(self.phase, Phase::Unknown { .. }) && !self.is_history() && self.stages.is_none()
    }

    /// For how long its executor has been known to be gone.
    pub(crate) fn gone_for(&self, now: Moment) -> Option<Duration> {
        let Phase::Unknown { gone_at, .. } = &self.phase else { return None };
        gone_at.iter().map(|&then| now.at_least_since(then)).max()
    }

    pub(crate) fn claims(&self) -> &[Claim] {
        let superseded = self.doubt().is_some_and(|doubt| doubt.latest.superseded);
        self.stages.as_ref().filter(|_| !superseded).map_or(&[], |stages| &stages.claims)
    }
}

impl AttemptsInDoubt {
    pub(super) fn new(earlier: Vec<AttemptInDoubt>, execution: &Execution) -> Self {
        let execution = execution.clone();
        let latest = AttemptInDoubt {
            execution,
            group: None,
            owner: None,
            output: None,
            superseded: false,
            gone: false,
        };
        Self { earlier, latest: Box::new(latest), applied_late: None }
    }

    /// Notes that the attempts that `by` speaks for can no longer act.
    pub(super) fn note_gone(&mut self, by: Source) {
        self.latest.gone = true;
        self.earlier.iter_mut().for_each(|attempt| attempt.gone |= by != Source::Effect);
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = &AttemptInDoubt> {
        self.earlier.iter().chain([&*self.latest])
    }
}
