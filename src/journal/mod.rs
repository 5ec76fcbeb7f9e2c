//! The public handle: running, recovering and resolving operations.

mod admitted;
mod answer;
mod asking;
mod at_once;
mod attempt;
mod call;
mod commands;
mod custom;
mod explain;
mod files;
mod gate;
mod grant;
mod grant_book;
#[cfg(feature = "mcp")]
mod late;
mod ledger;
mod open;
mod outcome;
mod proposal;
mod prune;
mod question;
mod reconciler;
mod recover;
mod registry;
mod repair;
#[cfg(any(feature = "mcp", feature = "toolbox"))]
#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
mod repeats;
mod request;
mod resolve;
mod resume;
mod running;
#[cfg(any(feature = "cli", feature = "tokio"))]
mod stepwise;
mod tidy;
#[cfg(feature = "tokio")]
mod tokio;
mod tools;
mod undo;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

#[cfg(all(feature = "toolbox", feature = "tokio"))]
pub(crate) use self::tokio::blocking;
pub use answer::{Answer, Approver};
pub use attempt::{Attempt, EffectError};
pub use files::Files;
pub use grant::{Grant, GrantStatus};
#[cfg(feature = "mcp")]
pub(crate) use late::Late;
pub use open::OpenOptions;
pub use outcome::{Done, Held, Outcome, Report};
pub use prune::Pruned;
pub use question::Question;
pub(crate) use question::QuestionDetails;
pub use reconciler::{Inquiry, Reconciler, Verdict};
pub use recover::Recovered;
#[cfg(any(feature = "cli", feature = "toolbox"))]
#[cfg_attr(not(feature = "cli"), expect(unreachable_pub))]
pub use registry::ToolIdentity;
pub use repair::{Loss, Repaired};
#[cfg(any(feature = "mcp", feature = "toolbox"))]
pub(crate) use repeats::{
    Delivery, Judged, Parties, Release, RepeatGuard, Traits, Turn, Unnamed, environment,
};
#[cfg(any(feature = "mcp", feature = "toolbox"))]
pub(crate) use request::Request;
pub use request::{Custom, Operation};
pub use resolve::Resolution;
#[cfg(feature = "toolbox")]
pub(crate) use resume::StoredCall;
#[cfg(feature = "cli")]
pub use stepwise::{Begun, Next, Pending};
pub use tools::ToolCall;
pub use undo::{Undo, Undone};

use crate::error::Result;
use crate::model::Digest;
use crate::store::{Location, Store};
use crate::sys::Disk;
use crate::wait::lock;

/// A write-ahead journal of side effects.
///
/// Clones share one handle, and are cheap. Any number of threads and processes may use the same
/// journal at once. A forked child must open its own handle.
///
/// ```
/// use action_journal::{Journal, Operation, Outcome};
/// # let dir = tempfile::tempdir()?;
///
/// let journal = Journal::open(dir.path().join("journal"))?;
/// let mut refunds = 0;
/// for _ in 0..3 {
///     let refund = Operation::new("refund:order-17", "refund", &5000)?;
///     let outcome = journal.run(refund, |_attempt| {
///         refunds += 1;
///         Ok("receipt-1".to_owned())
///     })?;
///     assert!(matches!(outcome, Outcome::Done(done) if done.value().unwrap() == "receipt-1"));
/// }
/// assert_eq!(refunds, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Journal(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// `None` only while dropping.
    store: Option<Box<dyn Store>>,
    /// Where file effects happen.
    disk: Arc<dyn Disk>,
    location: Location,
    created: bool,
    host_and_pid: (String, u32),
    reconcilers: Mutex<registry::Registry>,
    /// The snapshots of settings that this handle has made durable.
    settings: Mutex<HashSet<Digest>>,
}

impl Journal {
    /// Opens the journal in the folder `path`, creating it if the folder is missing or empty.
    ///
    /// With the feature `postgres`, `path` can be a URL such as `postgres://app@db/shop`, for a
    /// journal that several machines share.
    ///
    /// # Errors
    ///
    /// If the folder holds something else, the journal is damaged or in a newer format, or the
    /// system or the server refuses.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        OpenOptions::new().open(path)
    }

    /// The journal's folder, as an absolute path without links. Or its URL, without the password.
    pub fn path(&self) -> &Path {
        self.0.location.shown()
    }

    /// Whether opening this handle created the journal. A new journal remembers nothing, so a
    /// program that expected an old one should say so.
    pub fn was_created(&self) -> bool {
        self.0.created
    }

    /// Sets the reconciler for calls of `tool` that bring none, and for [`recover`](Self::recover).
    /// See [`Reconciler`] for an example.
    pub fn register_reconciler(&self, tool: impl Into<String>, reconciler: Reconciler) {
        let replaced = lock(&self.0.reconcilers).by_name.insert(tool.into(), reconciler);
        drop(replaced); // The caller's code, so not under our lock.
    }

    pub(crate) fn location(&self) -> &Location {
        &self.0.location
    }

    pub(crate) fn store(&self) -> &(dyn Store + 'static) {
        self.0.store.as_deref().expect("the journal is open")
    }
}
