//! What an operation is and what may happen to it. Pure: no files, clock or randomness.

mod admission;
mod bytes;
#[cfg_attr(not(any(feature = "mcp", feature = "toolbox")), allow(dead_code))]
mod caller;
mod consent;
mod declaration;
mod difference;
mod digest;
pub(crate) mod environment;
mod event;
mod finite;
mod gap;
mod hidden;
mod id;
pub(crate) mod json;
mod literal;
mod machine;
mod mask;
mod moment;
#[cfg_attr(not(any(feature = "mcp", feature = "toolbox")), allow(dead_code))]
pub(crate) mod repeat_rule;
mod restatement;
#[cfg(any(feature = "mcp", feature = "toolbox"))]
pub(crate) mod rewording;
mod secret_assignments;
mod secret_shapes;
mod state;
mod syntax;
#[cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub))]
pub(crate) mod template;
pub(crate) mod triage;
mod verdict;

pub(crate) use admission::{Admission, Repeat, admit};
pub(crate) use bytes::Bytes;
#[cfg(any(feature = "mcp", feature = "toolbox"))]
pub(crate) use caller::ErrorWording;
pub(crate) use caller::{CallerEvent, Origin, Tag};
pub(crate) use consent::{ApprovalState, Asked, GrantEvent, GrantTerms, RecordedDecision};
pub(crate) use declaration::Declaration;
pub use difference::Difference;
pub(crate) use difference::{differences, shortened};
pub(crate) use digest::{Claim, Digest, Fingerprint};
pub(crate) use event::{
    Authority, Context, DecisionBasis, Entry, Event, Execution, Host, Intent, Payload,
    ProcessGroup, Source, Witness,
};
pub use gap::Gap;
pub(crate) use hidden::{Hidden, ScalarKind, is_encoded, rewrite_scalars};
pub(crate) use id::{OperationId, check_name};
pub(crate) use machine::{applied_late, apply, replay};
pub(crate) use mask::{
    MASK, PSEUDONYM_START, Secrets, holds_mask, mask_globs, mask_json, mask_lines, mask_stored,
    mask_text,
};
pub(crate) use moment::{Moment, Uptime};
pub(crate) use restatement::{Salvage, Tombstone};
pub(crate) use secret_shapes::{Span, spans_by_shape};
pub use state::State;
pub(crate) use state::{AttemptsInDoubt, OperationState, Phase};
pub(crate) use syntax::Syntax;
pub(crate) use verdict::{Conclusion, Finding, Liveness, conclude};
