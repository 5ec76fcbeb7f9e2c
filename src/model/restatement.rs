//! Events that take the place of all an operation's earlier entries, which may then be gone.
//! Part of the lasting format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::event::is_default;
use super::{
    ApprovalState, Fingerprint, Hidden, Intent, Moment, OperationState, Payload, Phase, ReasonCode,
    Source, State, Uptime,
};

const PRUNED: &str = "its details were pruned from the journal";
const LOST: &str = "records of it were lost to damage in the journal";

/// What pruning leaves of a settled operation: enough that it cannot run again by mistake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tombstone {
    pub(crate) tool: String,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) state: State,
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
    /// Nothing follows `done`, so it holds whatever was lost. Any other state is now `unknown`.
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

/// What later entries build on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// Whether a person has denied a call under this ID, and none has approved one since.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) denied: bool,
}

impl Tombstone {
    /// `None` while recovery, or a person who may yet approve what they denied, needs the details.
    pub(crate) fn of(op_state: &OperationState) -> Option<Self> {
        if op_state.is_open() || op_state.approval.denied_this {
            return None;
        }
        let (Intent { tool, fingerprint, .. }, state) = (op_state.intent.clone(), op_state.state());
        let first_attempt = op_state.first_attempt_at.filter(|_| state != State::Done);
        let carried = Counters {
            revised: op_state.revision - 1,
            attempts: op_state.attempts,
            first_attempt_at: first_attempt.map(|at| at.wall),
            first_attempt_uptime: first_attempt.and_then(|at| at.uptime),
            questions: op_state.approval.questions,
            denied: op_state.approval.denied,
        };
        Some(Self { tool, fingerprint, state, carried })
    }

    /// `None` if its state is not one that is ever pruned.
    pub(super) fn op_state(&self) -> Option<OperationState> {
        let reason = PRUNED.to_owned();
        let phase = match self.state {
            State::Done => done(None, Hidden::default(), reason),
            State::Failed => Phase::Failed { reason, output: None },
            State::Denied => Phase::Denied { reason },
            State::Invalid => Phase::Invalid { reason },
            State::Cancelled => Phase::Cancelled { reason },
            // It was history by then.
            State::Unknown => Phase::Lost { reason },
            State::Intent | State::Authorized | State::Executing => return None,
        };
        let intent = without_args(&self.tool, self.fingerprint.clone());
        Some(OperationState {
            args_are_gone: true,
            is_closed: true,
            code: ReasonCode::Pruned,
            ..self.carried.op_state(intent, phase)
        })
    }
}

impl Salvage {
    pub(super) fn op_state(&self) -> OperationState {
        let phase = match self.done {
            true => done(self.result.clone(), self.hidden.clone(), LOST.to_owned()),
            false => Phase::Lost { reason: LOST.to_owned() },
        };
        let mut intent =
            self.intent.clone().unwrap_or_else(|| without_args("?", Fingerprint::lost()));
        if self.may_be_revised {
            intent.fingerprint = Fingerprint::lost();
        }
        let args_are_gone =
            intent.masked && matches!(&intent.args, Payload::Json(args) if args.is_null());
        OperationState { args_are_gone, ..self.carried.op_state(intent, phase) }
    }
}

impl Counters {
    fn op_state(&self, intent: Intent, phase: Phase) -> OperationState {
        OperationState {
            intent,
            args_are_gone: false,
            revision: self.revised.saturating_add(1),
            attempts: self.attempts,
            first_attempt_at: self
                .first_attempt_at
                .map(|wall| Moment { wall, uptime: self.first_attempt_uptime }),
            phase,
            code: ReasonCode::RecordsLost,
            is_closed: false,
            stages: None,
            host: None,
            approval: ApprovalState {
                questions: self.questions,
                denied: self.denied,
                ..ApprovalState::default()
            },
        }
    }
}

fn done(result: Option<Payload>, hidden: Hidden, reason: String) -> Phase {
    Phase::Done { by: Source::Effect, result, hidden, reason: Some(reason), witness: None }
}

/// It counts as masked, so that nothing executes it.
fn without_args(tool: &str, fingerprint: Fingerprint) -> Intent {
    let (tool, args) = (tool.to_owned(), Payload::Json(Value::Null.into()));
    Intent {
        tool,
        fingerprint,
        args,
        masked: true,
        hidden: Hidden::default(),
        scope: Value::Null,
        declaration: None,
        origin: None,
    }
}

fn some_time<S: serde::Serializer>(at: &Option<Timestamp>, to: S) -> Result<S::Ok, S::Error> {
    match at {
        Some(at) => super::event::with_six_decimals(at, to),
        None => to.serialize_none(),
    }
}
