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
//! // The ID names one refund request, and not the order, which may be refunded twice.
//! let args = json!({"order": 17, "cents": 5000});
//! let operation = Operation::new("refund:request-42", "refund", &args)?;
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
//! | run what a model proposes | `Toolbox`, with a `Policy`, [`Answer`]s and [`Grant`]s |
//! | settle HTTP calls by what was sent | [`Operation::http`], `ReqwestClient` |
//! | run a new kind of effect | [`Effect`], [`Journal::run_effect`] |
//! | drive calls from your own runtime | [`Journal::call`], [`Step`], [`ToolSpec`], [`Running::detach`] |
//! | start up after a crash | [`Journal::recover`], [`Journal::resolve`] |
//! | hear of what needs a person | [`Journal::on_notice`], [`Inspector::inbox`], [`Journal::recover_in_background`] |
//! | stop effects, or take one back | [`Journal::pause`], [`Compensation`], [`Journal::reopen`] |
//! | see what happened | [`Inspector`] |
//! | keep a journal for years | [`Journal::prune`], [`Inspector::backup`], [`OpenOptions::repair`] |
//! | move to another store | [`Inspector::export_unmasked`], [`Journal::import`] |
//!
//! # Features
//!
//! - `cli` (default): the `journal` binary. A program that only links the library can turn it off.
//! - `mcp` (default): its subcommand `journal mcp`.
//! - `policy` (default): `Policy`, which brings a shell parser and a TOML reader.
//! - `postgres` (default): a journal at a `postgres://` URL, which several machines share.
//! - `reqwest`: `ReqwestClient`, whose requests show whether an attempt applied.
//! - `toolbox` (default): `Toolbox`, which brings a JSON Schema validator.
//! - `tokio`: `Journal::run_async` and the other async twins.
//!
//! # Tracing
//!
//! The library never prints. It sends [`tracing`] events: `info` for each change of state and
//! replay, with the fields `id`, `tool` and `attempts`, and `warn` for what a person should know of,
//! such as a torn record or a rebuilt index. Each unknown outcome, conflict and question is one
//! `warn` to the target `action_journal::notice`. No event holds arguments or results.
//!
//! Each call is an `info` span of the target `action_journal::span`. With `tracing-opentelemetry`
//! 0.34 it becomes an `execute_tool` span in the caller's trace, and the trace's ID goes on record.
//!
//! Long work sends `trace` events to the target `action_journal::progress`, with the fields `what`,
//! `done` and `total`.

// What only the front ends use is dead code in a build that leaves them out.
#![cfg_attr(not(all(feature = "mcp", feature = "toolbox")), allow(dead_code, unused_imports))]

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("action-journal runs on Linux, macOS and Windows");

// Each module uses only those above it.
mod error;

mod progress;

mod wait;

mod model;
mod parallel;

mod policy;

mod sys;

#[cfg(feature = "policy")]
mod policy_files;

mod store;

mod effects;

mod engine;

mod journal;

#[cfg(feature = "reqwest")]
mod reqwest_client;

#[cfg(feature = "toolbox")]
mod toolbox;

mod inspect;

mod transfer;

#[cfg(feature = "cli")]
mod frontends;

#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

#[cfg(fuzzing)]
#[doc(hidden)]
#[path = "../fuzz/support/mod.rs"]
pub mod fuzzing;

pub use effects::AbortSignal;
pub use effects::command::{Command, CommandOutput};
pub use effects::files::{
    ChangeKind, FileChange, FileChanges, FileContent, FileEffect, Preview, ReadFile, SessionUndo,
};
pub use engine::{
    Answer, Approver, Ask, Attempt, Call, Compensation, Custom, Done, Effect, EffectError, Ending,
    GrantStatus, Held, Inquiry, Operation, Original, Outcome, Preparation, PrepareError, Question,
    Reconcile, Reconciler, Report, Running, Step, ToolSpec, Verdict, Wait,
};
pub use engine::{Finished, HttpRecorder, HttpSend, Started, Ticket};
pub use engine::{Notice, NoticeKind, SpanEnd, SpanStart};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "cli")]
pub use frontends::cli::run_command_line;
pub use inspect::{
    Batch, FileEvent, FileHistory, Follow, Head, History, Inspector, Mismatch, MismatchKind,
    OutsideChange, Overview, Page, PathCheck, Query, RecentCommand, Status, Summary, TimelineEvent,
    Update, Verification,
};
pub use journal::BackgroundRecovery;
pub use journal::{
    Files, Grant, Journal, Loss, OpenOptions, Pause, Pruned, Reading, Recovered, Reopening,
    Repaired, Resolution, ToolCall, Undo, UndoStep, Undoing, Undone,
};
pub use model::http::{HttpProfile, HttpReply, HttpRequest};
pub use model::{Difference, Gap, PauseStatus, ReasonCode, State};
#[cfg(feature = "policy")]
pub use policy::Policy;
pub use policy::{Decision, Mode, Permission};
#[cfg(feature = "reqwest")]
pub use reqwest_client::ReqwestClient;
pub use sys::ForkGuard;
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

#[cfg(doctest)]
#[doc = include_str!("../docs/compensation.md")]
struct CompensationPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/engine.md")]
struct EnginePage;
