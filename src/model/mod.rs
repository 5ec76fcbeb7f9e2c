//! Operations, their events and their states. Nothing here uses files, clocks or randomness.

mod difference;
mod entry;
pub(crate) mod environment;
mod event;
mod event_data;
mod event_reader;
pub(crate) mod http;
mod identity;
pub(crate) mod ignored;
pub(crate) mod json;
mod late;
mod next_step;
mod operation;
mod pause;
mod pause_entry;
mod reason;
pub(crate) mod repeat_rule;
mod secrets;
mod session;
mod state_machine;
pub(crate) mod template;
mod time;
mod tracked;
pub(crate) mod triage;
pub(crate) mod visible;

pub use difference::Difference;
pub(crate) use difference::differences;
pub(crate) use entry::{Context, Entry};
pub(crate) use event::Event;
pub(crate) use event_data::{
    Asked, Authority, CallerEvent, Counters, DecisionBasis, Duplicate, Execution, GrantEvent,
    GrantTerms, Host, Intent, LongestRun, Origin, Payload, ProcessGroup, RecordedDecision, Salvage,
    Source, TaskHandle, Tombstone, Witness,
};
pub use event_data::{Gap, State};
pub(crate) use identity::{Claim, Declaration, Digest, Fingerprint, OperationId, Tag, check_name};
pub(crate) use json::stored::Bytes;
pub(crate) use late::update_duplicate;
pub(crate) use next_step::{
    Admission, Conclusion, Finding, Liveness, Repeat, admit, conclude, time_until_overdue,
};
pub(crate) use operation::{
    ApprovalState, AttemptInDoubt, AttemptsInDoubt, OperationState, Owner, Phase,
};
pub(crate) use pause::ExportName;
pub use pause::PauseStatus;
pub use reason::ReasonCode;
pub(crate) use repeat_rule::ErrorWording;
pub(crate) use secrets::detect::spans_by_shape;
pub(crate) use secrets::mask::{
    Secrets, holds_mask, is_shown_as_stored, mask_globs, mask_json, mask_lines, mask_stored,
    mask_text, shortened,
};
pub(crate) use secrets::positions::{
    Hidden, MASK, PSEUDONYM_START, ScalarKind, Span, is_encoded, rewrite_scalars,
};
pub(crate) use secrets::syntax::Syntax;
pub(crate) use session::{AgentCallKind, IfLineSucceeds, OutwardCommand, SessionEvent};
pub(crate) use state_machine::{applied_late, apply, replay};
pub(crate) use time::{Moment, Uptime, with_six_decimals};
pub(crate) use tracked::{CallEnd, ChangedPath, Exclusion, PathChange, Tracked, Uncovered};
