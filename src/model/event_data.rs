//! The data that events carry. Like the events themselves, these types are the stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::json::stored::is_default;
use super::time::{Uptime, some_time, with_six_decimals};
use super::{
    AgentCallKind, Declaration, Digest, ErrorWording, Fingerprint, Hidden, OperationId,
    OutwardCommand, SessionEvent, Tag,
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
    /// The index stores a state as its position here.
    pub(crate) const ALL: [Self; 9] = {
        use State::*;
        [Intent, Authorized, Executing, Done, Failed, Unknown, Denied, Invalid, Cancelled]
    };

    /// Whether an operation can be in it without being open.
    pub(crate) fn can_be_settled(self) -> bool {
        !matches!(self, Self::Intent | Self::Authorized | Self::Executing)
    }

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

/// What a caller proposed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub(crate) tool: String,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) args: Payload,
    /// Whether masking changed `args`, which must then never be executed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) masked: bool,
    /// Where `args` holds secrets that are stored exactly, because they are a file's content.
    #[serde(default, skip_serializing_if = "Hidden::is_empty")]
    pub(crate) hidden: Hidden,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(crate) scope: Value,
    /// Set for a toolbox's tool or a Python function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) declaration: Option<Declaration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
    /// The outward commands in a coding agent's shell line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) outward: Vec<OutwardCommand>,
    /// Whether the call is known to change nothing. Only views go by it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) read_only: bool,
}

impl Intent {
    /// `None` unless a coding agent's hook recorded it.
    pub(crate) fn agent_call_kind(&self) -> Option<AgentCallKind> {
        AgentCallKind::deserialize(&self.scope["kind"]).ok()
    }

    pub(crate) fn is_agents_read(&self) -> bool {
        self.agent_call_kind() == Some(AgentCallKind::Read)
    }

    /// Whether it is ordinary work for the same call to run again under another ID. Nothing is known
    /// of a coding agent's tool that is no read, edit or shell, so that may be a payment.
    pub(crate) fn is_harmless_to_repeat(&self) -> bool {
        let is_harmless = self.origin.is_some_and(|origin| origin.harmless);
        self.read_only || (is_harmless && self.agent_call_kind() != Some(AgentCallKind::Other))
    }
}

/// The start of an attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Execution {
    /// Counts from 1, across revisions.
    pub(crate) attempt: u32,
    /// The ID that marks a command's processes. It is nil for other attempts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) attempt_id: Uuid,
    pub(crate) host: String,
    /// For display only: process IDs are reused.
    pub(crate) pid: u32,
    /// The set of locks that holds the executor's lock. A free lock in another set proves nothing.
    pub(crate) locks: String,
    /// Whether this attempt repeats an `unknown` one, because the caller declared that safe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) repeat: bool,
    /// Whether all its effects are HTTP requests, each of which is recorded before it leaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) http: bool,
    /// How the policy judged it again, if a person approved it earlier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) judgement: Option<RecordedDecision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) witness: Option<Witness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) longest_run: Option<LongestRun>,
}

/// The caller's declaration that an attempt cannot act for longer than this.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LongestRun {
    pub(crate) ms: u64,
    /// The store's clock, read after the executor had begun to count.
    #[serde(serialize_with = "with_six_decimals")]
    pub(crate) from: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) uptime: Option<Uptime>,
}

/// An attempt has reported after it was overruled, or beside one that was. So the effect may have
/// happened more than once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Duplicate {
    pub(crate) attempt: u32,
    /// `done`, or `unknown` if it overran its longest run and cannot say what it did.
    pub(crate) outcome: State,
    /// The other attempts that applied, or may have.
    pub(crate) others: Vec<u32>,
    /// The start of its result, as masked JSON text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) result: Option<String>,
}

impl fmt::Display for Duplicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.outcome {
            State::Done => "applied",
            _ => "overran its longest run and may have applied",
        };
        let others = Vec::from_iter(self.others.iter().map(|it| format!("attempt {it}")));
        write!(f, "attempt {} {what}, although {} ran too", self.attempt, others.join(" and "))
    }
}

impl Execution {
    pub(crate) fn host(&self) -> Host {
        Host { name: self.host.clone(), locks: self.locks.clone() }
    }
}

/// A machine, by its name and its set of locks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) locks: String,
}

impl Host {
    /// Its lock file's token, if it was one of several machines that shared a journal.
    pub(crate) fn token_among_several(&self) -> Option<&str> {
        self.locks.split_once('@').map(|(token, _)| token)
    }
}

/// The evidence that an effect records for recovery.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Witness {
    Files(Payload),
    Command(Payload),
    Custom(#[serde(deserialize_with = "super::json::stored::deserialize")] Arc<Value>),
}

/// A process group, with the data that distinguishes it from a later one of the same number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProcessGroup {
    pub(crate) group: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) boot: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    /// When the leader started, in the kernel's ticks since boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) started: Option<u64>,
}

/// JSON, in the record if it is small and in a blob otherwise.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Payload {
    Json(#[serde(deserialize_with = "super::json::stored::deserialize")] Arc<Value>),
    Blob(Digest),
}

/// Who allowed or refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Authority {
    /// There is no policy, so making the call authorized it.
    Caller,
    /// A rule that is built in, such as that no path leaves the root.
    Protection,
    /// The policy's rules or mode.
    Policy,
    Grant,
    Person,
}

/// Who reported how an attempt ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    /// The effect itself. Its report covers only its own attempt.
    #[default]
    Effect,
    /// Recovery. Its report covers every attempt.
    Recovery,
    /// A person. Their report covers every attempt.
    Person,
}

/// Why a call was allowed or refused.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DecisionBasis {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) judgement: Option<RecordedDecision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) grant: Option<String>,
    /// The way in which a person answered, such as `terminal`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) how: Option<String>,
}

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

/// What a grant allows. Each string is a glob. An unknown field is an error, since it may be a
/// limit.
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

/// Where a call came from. Only an operation that the repeat rule has named has one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The server, its environment and folder, and the user, agent and session.
    pub(crate) scope: Tag,
    /// The scope, the tool and the arguments. Two calls are identical if this is the same.
    pub(crate) call: Tag,
    pub(crate) client: Tag,
    /// Whether it can be repeated freely, so that nobody needs to learn what became of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) harmless: bool,
}

/// What a caller was told or has said, for the repeat rule. Each is a note, and changes no state.
///
/// If a crash loses one, a later call is held at worst. So most need no sync.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum CallerEvent {
    /// The outcome was sent to a client.
    Replied {
        client: Tag,
        /// When the request came that this answers.
        #[serde(serialize_with = "with_six_decimals")]
        asked_at: Timestamp,
        #[serde(serialize_with = "with_six_decimals")]
        sent_at: Timestamp,
        /// Whether it took so long that the client may have stopped waiting without saying so.
        #[serde(default, skip_serializing_if = "is_default")]
        slow: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<ErrorWording>,
    },
    /// A client withdrew the request that came at `asked_at`, and so ignores any reply to it.
    GaveUp {
        client: Tag,
        #[serde(serialize_with = "with_six_decimals")]
        asked_at: Timestamp,
    },
    /// A later call did not run, because it may be a retry of this one.
    Held { scope: Tag, call: Tag },
    /// The caller says that the held `call` is to run.
    Released {
        call: Tag,
        reason: String,
        /// The client that may repeat the call from here on, if it has asked for that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeatable_by: Option<Tag>,
    },
    /// Belongs to a client, and to no operation: a call that may change something has begun.
    Began { op: OperationId, tool: String, scope: Tag },
    /// Belongs to a server and user, and to no operation: a caller has missed the outcome of `op`.
    /// It lets a retry that is not identical find `op`, even once that is done.
    Missed { op: OperationId },
    /// The server has made a task of the attempt, which can outlive its executor.
    Task {
        attempt: u32,
        scope: Tag,
        #[serde(flatten)]
        handle: TaskHandle,
    },
    /// Belongs to a task's ID in one scope, and to no operation.
    TaskOf { op: OperationId },
    /// The server has ended the attempt by asking for the same call again, with more input.
    InputRequested { attempt: u32 },
    /// Belongs to a coding agent's session, and to no operation.
    Session(SessionEvent),
}

/// What it takes to ask an MCP server about one of its tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TaskHandle {
    /// Views mask it, since it may be all that is needed to read the task's result.
    pub(crate) task_id: String,
    /// As the server gave it. It tells the task from a later one with the same ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) created_at: Option<String>,
    /// The protocol's version, if each request has to name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) protocol: Option<String>,
}

/// What pruning leaves of a settled operation: enough that it cannot run again by mistake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tombstone {
    pub(crate) tool: String,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) state: State,
    /// See [`Intent::is_harmless_to_repeat`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) harmless: bool,
    #[serde(flatten)]
    pub(crate) carried: Counters,
}

/// What a repair could save of an operation that damage may have touched.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Salvage {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) intent: Option<Intent>,
    /// Whether a lost record may have put other arguments in the place of `intent`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) may_be_revised: bool,
    /// Whether it was last known to be `done`. Any other state becomes `unknown`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) done: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) result: Option<Payload>,
    /// Where the result repeats a secret argument.
    #[serde(default, skip_serializing_if = "Hidden::is_empty")]
    pub(crate) hidden: Hidden,
    #[serde(flatten)]
    pub(crate) carried: Counters,
}

/// The values that later entries need from the entries that were replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Counters {
    /// How many revisions came before the last.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) revised: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "some_time")]
    pub(crate) first_attempt_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first_attempt_uptime: Option<Uptime>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) questions: u32,
    /// The number of the idempotency key for the next HTTP request.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) next_key: u32,
    /// Whether a person has denied a call under this ID, and none has approved one since.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) denied: bool,
}

/// A range of records that a repair found to be lost. The journal records each gap permanently.
///
/// It displays as a phrase, such as `between records 17 and 25`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub(crate) after: u64,
    pub(crate) before: u64,
    pub(crate) blind: bool,
}

impl Gap {
    /// The number of the last record before the gap, or 0 if it is at the start.
    pub fn after(&self) -> u64 {
        self.after
    }

    /// The number of the first record after the gap.
    pub fn before(&self) -> u64 {
        self.before
    }

    /// Whether nothing says which operations the lost records were about. An operation that had
    /// no other record is then forgotten, and would run again.
    pub fn is_blind(&self) -> bool {
        self.blind
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.after <= other.after && other.before <= self.before
    }

    /// Whether it may have held a record that came between these two.
    pub(crate) fn lies_between(&self, earlier: u64, later: u64) -> bool {
        earlier < self.before && self.after < later
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "between records {} and {}", self.after, self.before)
    }
}
