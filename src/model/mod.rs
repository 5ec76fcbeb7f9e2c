//! What an operation is and what may happen to it. Pure: no files, clock or randomness.

mod admission;
mod caller;
mod consent;
mod declaration;
mod difference;
mod digest;
pub(crate) mod environment;
mod event;
mod gap;
mod id;
pub(crate) mod json;
mod machine;
mod moment;
mod reason;
pub(crate) mod repeat_rule;
mod restatement;
pub(crate) mod rewording;
mod secrets;
mod state;
pub(crate) mod template;
pub(crate) mod triage;
mod verdict;

pub(crate) use admission::{Admission, Repeat, admit};
pub(crate) use caller::ErrorWording;
pub(crate) use caller::{CallerEvent, Origin, Tag};
pub(crate) use consent::{ApprovalState, Asked, GrantEvent, GrantTerms, RecordedDecision};
pub(crate) use declaration::Declaration;
pub use difference::Difference;
pub(crate) use difference::differences;
pub(crate) use digest::{Claim, Digest, Fingerprint};
pub(crate) use event::{
    Authority, Context, DecisionBasis, Entry, Event, Execution, Host, Intent, Payload,
    ProcessGroup, Source, Witness,
};
pub use gap::Gap;
pub(crate) use id::{OperationId, check_name};
use json::stored as literal;
pub(crate) use json::stored::Bytes;
pub(crate) use machine::{applied_late, apply, replay};
pub(crate) use moment::{Moment, Uptime};
pub use reason::ReasonCode;
pub(crate) use restatement::{Salvage, Tombstone};
pub(crate) use secrets::detect::spans_by_shape;
pub(crate) use secrets::mask::{
    Secrets, holds_mask, mask_globs, mask_json, mask_lines, mask_stored, mask_text, shortened,
};
pub(crate) use secrets::positions::{
    Hidden, MASK, PSEUDONYM_START, ScalarKind, Span, is_encoded, rewrite_scalars,
};
pub(crate) use secrets::syntax::Syntax;
pub use state::State;
pub(crate) use state::{AttemptsInDoubt, OperationState, Phase};
pub(crate) use verdict::{Conclusion, Finding, Liveness, conclude};
