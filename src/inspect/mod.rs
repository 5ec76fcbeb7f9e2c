//! Looking at a journal without changing it.

mod history;
mod summary;
mod verify;

use std::path::Path;
use std::sync::Arc;

pub use history::{History, TimelineEvent};
pub use summary::{Query, Summary};
pub use verify::{Mismatch, MismatchKind, Verification};

use crate::disk::{Disk, SystemDisk};
use crate::error::Result;
use crate::store::Store;
use crate::store::local::{LocalStore, Mode, Settings, locate};

/// A read-only view of a journal.
///
/// It changes no byte and runs no stored command. It works beside running operations, straight
/// after a crash, and on the readable parts of a damaged journal. All that it shows is masked.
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
    /// Opens the journal in the folder `path`.
    ///
    /// # Errors
    ///
    /// If there is no journal there, it is in a newer format, or it cannot be read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let disk: Arc<dyn Disk> = Arc::new(SystemDisk);
        let path = locate(&*disk, path.as_ref())?;
        let store = LocalStore::open(&*disk, &path, &Settings::new(Mode::ReadOnly))?;
        Ok(Self { store: Box::new(store), disk })
    }
}
