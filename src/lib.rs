//! An embedded write-ahead journal that runs each side effect once, through crashes and retries.
//!
//! Name the business fact, and run the effect through a [`Journal`]. The journal records that the
//! effect is starting before it starts, and its outcome before anyone is told. A repeated call
//! gets the stored result. If a crash or an error leaves the outcome in doubt, the journal looks
//! for evidence, and without any it says [`Outcome::Unknown`] rather than guess.
//!
//! ```no_run
//! use action_journal::{Journal, Operation, Outcome};
//! use serde_json::json;
//! # fn refund(_key: &str, _cents: u32) -> std::io::Result<String> { Ok("re_1".into()) }
//!
//! let journal = Journal::open_default()?;
//! let operation = Operation::new("refund:order-17", "refund", &json!({"cents": 5000}))?;
//! match journal.run(operation, |attempt| Ok(refund(attempt.idempotency_key(), 5000)?))? {
//!     Outcome::Done(done) => println!("{:?}, replayed: {}", done.value(), done.replayed()),
//!     other => println!("{}", other.message()),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Journal::open_default`] opens the journal that the `journal` command uses, whichever folder the
//! program is started in. [`Journal::open`] opens the one at a path or a URL.
//!
//! | To | Use |
//! |---|---|
//! | run your own code | [`Journal::run`], with a [`Reconciler`] to settle doubt |
//! | change files | [`Journal::run_files`], [`FileEffect`], [`Journal::undo`] |
//! | run a program | [`Journal::run_command`], [`Command`] |
//! | run what a model proposes | `Toolbox`, with a [`Policy`], [`Answer`]s and [`Grant`]s |
//! | start up after a crash | [`Journal::recover`], [`Journal::resolve`] |
//! | see what happened | [`Inspector`] |
//! | keep a journal for years | [`Journal::prune`], [`Inspector::backup`], [`OpenOptions::repair`] |
//! | move to another store | [`Inspector::export_unmasked`], [`Journal::import`] |
//!
//! # Features
//!
//! - `cli` (default): the `journal` binary. A program that only links the library can turn it off.
//! - `mcp` (default): its subcommand `journal mcp`.
//! - `postgres` (default): a journal at a `postgres://` URL, which several machines share.
//! - `toolbox` (default): `Toolbox`, which brings a JSON Schema validator.
//! - `tokio`: `Journal::run_async` and the other async twins.
//!
//! # Tracing
//!
//! The library never prints. It sends [`tracing`] events: `info` for each change of state, replay
//! and conflict, with the fields `id`, `tool` and `attempts`, and `warn` for what a person should
//! know of, such as a torn record or a rebuilt index. They hold no arguments and no results.
//! Long work sends `trace` events to the target `action_journal::progress`, with the fields `what`,
//! `done` and `total`.

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("action-journal runs on Linux and macOS");

// Each module uses only those above it.
mod error;

mod progress;

mod wait;

mod model;

mod policy;

mod sys;

mod policy_files;

mod store;

mod effects;

mod journal;

#[cfg(feature = "toolbox")]
mod toolbox;

mod inspect;

mod transfer;

#[cfg(feature = "cli")]
mod frontends;

/// What this project's own binary and Python package need. It is no part of the API, and may change.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod internal {
    pub use crate::frontends::cli::run_command_line;
    pub use crate::journal::{Begun, Next, Pending, ToolIdentity};
    pub use crate::model::template::Template;
    pub use crate::sys::ForkGuard;
}

#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

#[cfg(fuzzing)]
#[doc(hidden)]
#[path = "../fuzz/support/mod.rs"]
pub mod fuzzing;

pub use effects::AbortSignal;
pub use effects::command::{Command, CommandOutput};
pub use effects::files::{ChangeKind, FileChange, FileChanges, FileEffect, Preview, SessionUndo};
pub use error::{Error, ErrorKind, Result};
pub use inspect::{
    FileEvent, FileHistory, Follow, Head, History, Inspector, Mismatch, MismatchKind,
    OutsideChange, Overview, Page, PathCheck, Query, RecentCommand, Status, Summary, TimelineEvent,
    Update, Verification,
};
pub use journal::{
    Answer, Approver, Attempt, Custom, Done, EffectError, Files, Grant, GrantStatus, Held, Inquiry,
    Journal, Loss, OpenOptions, Operation, Outcome, Pruned, Question, Reconciler, Recovered,
    Repaired, Report, Resolution, ToolCall, Undo, Undone, Verdict,
};
pub use model::{Difference, Gap, State};
pub use policy::{Decision, Mode, Permission, Policy};
#[cfg(feature = "toolbox")]
pub use toolbox::{
    ModelCall, NotApproved, Prepared, Reply, Tool, ToolContext, ToolDefinition, Toolbox,
};
pub use transfer::Imported;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "toolbox"))]
#[doc = include_str!("../docs/toolbox.md")]
struct ToolboxPage;
