//! Opening a journal.

use std::path::Path;
use std::sync::Arc;

use super::{Journal, Shared};
use crate::disk::{Disk, SystemDisk};
use crate::error::Result;
use crate::store::Location;
use crate::store::local::{Mode, Settings};

/// How to open a [`Journal`].
///
/// ```
/// use action_journal::{ErrorKind, OpenOptions};
/// # let dir = tempfile::tempdir()?;
///
/// let error = OpenOptions::new().create(false).open(dir.path().join("typo")).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NoJournal);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct OpenOptions {
    pub(crate) settings: Settings,
    pub(crate) disk: Arc<dyn Disk>,
}

impl OpenOptions {
    /// The options that [`Journal::open`] uses.
    pub fn new() -> Self {
        Self { settings: Settings::new(Mode::Create), disk: Arc::new(SystemDisk) }
    }

    /// Whether to create a journal where there is none. The default is `true`.
    pub fn create(mut self, create: bool) -> Self {
        self.settings.mode = if create { Mode::Create } else { Mode::Existing };
        self
    }

    /// Whether to accept a journal on a network file system, where a lock can be lost while its
    /// holder lives and an operation can then run twice. The default is `false`.
    pub fn allow_network_fs(mut self, allow: bool) -> Self {
        self.settings.allow_remote = allow;
        self
    }

    /// Opens the journal in the folder `path`, or at that URL.
    ///
    /// # Errors
    ///
    /// As for [`Journal::open`], and if there is no journal and none is to be created.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Journal> {
        let location = Location::of(&*self.disk, path.as_ref())?;
        let (store, created) = location.open(&*self.disk, &self.settings)?;
        Ok(Journal(Arc::new(Shared {
            created,
            store: Some(store),
            disk: self.disk.clone(),
            location,
            host_and_pid: self.disk.host_and_pid(),
            reconcilers: Default::default(),
            settings: Default::default(),
        })))
    }
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self::new()
    }
}
