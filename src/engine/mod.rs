//! One call, from its admission to its outcome. Every front end and binding runs calls through here.
//!
//! `call.rs` has the steps, and is the place to start reading. The types keep the steps in order:
//! a `LockedOperation` exists only under the operation's lock, a [`Preparation`] only once the call
//! is authorized, and a [`Running`] only once `executing` is durable.

mod attempt;
mod authorize;
mod call;
mod client;
mod committer;
mod compensation;
mod effect;
mod ending;
mod grants;
mod handle;
mod http;
mod locked;
mod message;
mod notice;
mod notifier;
mod original;
mod outcome;
mod pause;
mod policy_input;
mod preparation;
mod proposal;
mod question;
mod reconciler;
mod recovery;
mod registry;
mod repeats;
mod request;
mod running;
mod span;
mod spec;
mod ticket;
pub(crate) mod traceparent;

pub use attempt::Attempt;
pub use call::{Ask, Call, Reconcile, Step, Wait};
pub(crate) use client::{Client, Delivery, Parties, Receipt, environment};
pub use compensation::Compensation;
pub(crate) use compensation::Runner;
pub use effect::Effect;
pub use ending::{EffectError, Ending};
pub use grants::GrantStatus;
pub(crate) use grants::{SessionGrants, check_patterns};
pub(crate) use handle::{Engine, WeakEngine, folder_name, open_root};
pub use http::{HttpRecorder, HttpSend};
pub(crate) use locked::{LockedOperation, note};
pub(crate) use notice::conflict_in;
pub use notice::{Notice, NoticeKind};
pub(crate) use notifier::NOTICE_TARGET;
pub(crate) use original::COMPENSATION_PREFIX;
pub use original::Original;
pub use outcome::{Done, Held, Outcome, Report};
pub(crate) use policy_input::{Action, PolicyInput};
pub use preparation::{Preparation, PrepareError};
pub(crate) use proposal::{Masking, Proposal};
pub use question::{Answer, Approver, Question};
pub(crate) use question::{QuestionDetails, never_asked};
pub use reconciler::{Inquiry, Reconciler, Verdict};
pub(crate) use recovery::{Progress, command_environment};
#[cfg(feature = "cli")]
pub(crate) use repeats::{EarlierCall, Hold, NEVER_REPORTED, Session, session_notes, session_stem};
pub(crate) use repeats::{Release, Task};
pub use request::{Custom, Operation};
pub(crate) use request::{JudgedAs, Naming, Request, Unnamed};
pub use running::Running;
pub(crate) use running::withdraw_retry;
pub(crate) use span::SPAN_TARGET;
pub use span::{SpanEnd, SpanStart};
pub use spec::ToolSpec;
pub(crate) use spec::{Compensated, Compensations, RepeatTraits};
pub use ticket::{Finished, Started, Ticket};
