//! Opening a journal.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Journal, Shared};
use crate::error::{Error, Result};
use crate::store::Location;
use crate::store::local::{Mode, Settings};
use crate::sys::{Disk, SystemDisk, state_home};

impl Journal {
    /// Opens the journal that the `journal` command uses by default, creating it if there is none.
    ///
    /// The program then finds the same journal whichever folder it is started in, and
    /// `journal inspect` shows its operations without a flag. Every program of this user that opens
    /// the default journal shares its IDs, so an ID should name its business fact in full.
    ///
    /// # Errors
    ///
    /// As for [`default_location`](Self::default_location) and [`open`](Self::open).
    pub fn open_default() -> Result<Self> {
        Self::open(Self::default_location()?)
    }

    /// Where the default journal is. It is the first of these that is set:
    ///
    /// 1. `$ACTION_JOURNAL`, which names a folder or a `postgres://` URL;
    /// 2. `$XDG_STATE_HOME/action-journal`;
    /// 3. `~/.local/state/action-journal`.
    ///
    /// Pass it to [`OpenOptions::open`] or [`Inspector::open`](crate::Inspector::open). A URL is
    /// returned with its password, so print [`path`](Self::path) instead.
    ///
    /// ```
    /// let location = action_journal::Journal::default_location()?;
    /// # assert!(!location.as_os_str().is_empty());
    /// # Ok::<(), action_journal::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If neither variable is set and the user has no home folder.
    pub fn default_location() -> Result<PathBuf> {
        let named = std::env::var_os("ACTION_JOURNAL").filter(|value| !value.is_empty());
        let usual = || state_home().map(|home| home.join("action-journal"));
        named.map(PathBuf::from).or_else(usual).ok_or_else(|| {
            Error::invalid(
                "there is no home folder to keep the journal in",
                "name a journal with ACTION_JOURNAL, or on the command line with `--journal DIR`",
            )
        })
    }
}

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
    /// holder lives and an operation can then run twice. FUSE, virtiofs and the shared folders of
    /// virtual machines count as such. The default is `false`.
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
