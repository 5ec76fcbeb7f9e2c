//! Looking at a journal without changing it.

mod backup;
mod chain;
mod diagnosis;
pub(crate) mod export;
mod files;
mod follow;
mod history;
mod listing;
mod masking;
mod overview;
mod page;
mod pseudonyms;
mod query;
mod search;
mod similar;
mod summary;
mod survey;
mod timeline;
mod verify;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub use chain::Head;
pub use files::{FileEvent, FileHistory, OutsideChange, PathCheck, RecentCommand};
pub use follow::{Follow, Update};
pub use history::History;
pub use overview::Overview;
pub use page::Page;
pub use query::Query;
pub use summary::{Status, Summary};
pub use timeline::TimelineEvent;
pub use verify::{Mismatch, MismatchKind, Verification};

use crate::error::Result;
use crate::journal::Journal;
use crate::model::Entry;
use crate::store::local::{Mode, Settings};
use crate::store::{Detail, Location, Store};
use crate::sys::{Disk, SystemDisk};

/// A read-only view of a journal.
///
/// It changes no byte, but for the flag that [`verify`](Self::verify) leaves in a damaged journal,
/// and runs no stored command. It works beside running operations, straight
/// after a crash, and on the readable parts of a damaged journal. All that it shows is masked.
///
/// | Question | Ask |
/// |---|---|
/// | What needs me? | [`overview`](Self::overview) |
/// | What happened to this one? | [`history`](Self::history), [`diff`](Self::diff) |
/// | Why two refunds? What did that run do? | [`operations`](Self::operations), [`follow`](Self::follow) |
/// | What was done to this file? | [`file_history`](Self::file_history) |
/// | Is everything still in place? | [`verify`](Self::verify) |
/// | Can I show others? | [`page`](Self::page), [`export`](Self::export) |
///
/// ```
/// use action_journal::{Inspector, Journal, Operation, Query, State};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
/// let outcome = journal.run::<()>(Operation::new("mail:17", "send_mail", "hello")?, |_| Err("timed out".into()))?;
/// assert_eq!(outcome.name(), "unknown");
///
/// let inspector = Inspector::open(journal.path())?;
/// let unknown: Vec<_> = inspector.operations(&Query::new().state(State::Unknown)).collect::<Result<_, _>>()?;
/// assert_eq!(unknown[0].id(), "mail:17");
///
/// let history = inspector.history("mail:17")?;
/// let story: Vec<_> = history.events().iter().map(|event| event.name()).collect();
/// assert_eq!(story, ["intent", "authorized", "executing", "unknown"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Inspector {
    store: Box<dyn Store>,
    disk: Arc<dyn Disk>,
}

impl Inspector {
    /// Opens the journal in the folder `path`, or at that URL.
    ///
    /// # Errors
    ///
    /// If there is no journal there, it is in a newer format, or it cannot be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::at(&Location::of(&SystemDisk, path.as_ref())?)
    }

    /// Opens the journal that `journal` has open. Unlike [`Journal::path`], it carries a server's
    /// password over.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub fn of(journal: &Journal) -> Result<Self> {
        Self::at(journal.location())
    }

    fn at(location: &Location) -> Result<Self> {
        let (store, _) = location.open(&SystemDisk, &Settings::new(Mode::ReadOnly))?;
        Ok(Self { store, disk: Arc::new(SystemDisk) })
    }

    /// The entries of operations, without those that the journal keeps for itself.
    fn entries(&self) -> Entries {
        let is_internal =
            |entry: &Result<Entry>| entry.as_ref().is_ok_and(|it| it.op.is_internal());
        Box::new(self.store.entries().filter(move |entry| !is_internal(entry)))
    }
}

type Entries = Box<dyn Iterator<Item = Result<Entry>> + Send>;

/// Whether a restatement has taken the entry's place, perhaps since it was read. Then a blob that it
/// names may be gone, and that is no damage.
fn is_obsolete(store: &dyn Store, entry: &Entry) -> bool {
    let Ok((entries, _)) = store.load(&entry.op, Detail::State) else { return false };
    entries.first().is_some_and(|first| {
        first.is_restatement() && entry.at <= first.at && !entry.is_restatement()
    })
}

fn system_time(time: jiff::Timestamp) -> SystemTime {
    time.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
}
