//! Opens a journal for reading. Each view adds its methods to [`Inspector`] in its own file.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use crate::error::Result;
use crate::journal::Journal;
use crate::model::Entry;
use crate::store::local::{Mode, Settings, locate};
use crate::store::{Detail, Items, Location, Store};
use crate::sys::{Disk, SystemDisk};

/// A read-only view of a journal.
///
/// It runs no stored command and changes nothing, except that [`verify`](Self::verify) flags a
/// damaged journal, and that it may record a loss that it finds in PostgreSQL. It works while
/// operations run, straight after a crash, and on the readable parts of a damaged journal.
/// Secrets are masked in everything that it shows.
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
/// let names: Vec<_> = history.events().iter().map(|event| event.name()).collect();
/// assert_eq!(names, ["intent", "authorized", "executing", "unknown"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Inspector {
    pub(crate) store: Box<dyn Store>,
    pub(super) disk: Arc<dyn Disk>,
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

    /// Opens the journal that `journal` has open. Unlike opening [`Journal::path`], this keeps a
    /// server's password.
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

    /// Opens a journal on a simulated disk.
    #[cfg(test)]
    pub(crate) fn on(disk: Arc<dyn Disk>, path: &Path, settings: Settings) -> Result<Self> {
        let settings = Settings { mode: Mode::ReadOnly, ..settings };
        let store = crate::store::local::LocalStore::open(&*disk, path, &settings)?;
        Ok(Self { store: Box::new(store), disk })
    }

    /// Ignores a failed `read` if a prune has removed the blobs of `entries` since they were loaded.
    pub(super) fn unless_pruned<T: Default>(
        &self,
        entries: &[Entry],
        read: Result<T>,
    ) -> Result<T> {
        let is_pruned = || entries.first().is_some_and(|first| is_obsolete(&*self.store, first));
        read.or_else(|error| if is_pruned() { Ok(T::default()) } else { Err(error) })
    }

    /// The entries of operations, without those that the journal keeps for itself.
    pub(super) fn entries(&self) -> Items<Entry> {
        let is_internal =
            |entry: &Result<Entry>| entry.as_ref().is_ok_and(|it| it.op.is_internal());
        Box::new(self.store.entries().filter(move |entry| !is_internal(entry)))
    }

    /// Copies the journal, as it was at one moment, into the new or empty folder `dir`. Writers can
    /// keep working. The copy is a durable journal itself, so nothing in it is masked.
    ///
    /// Operations that ran after the backup are missing from it, and could run again. So the copy
    /// answers replays, but starts no new effect until
    /// [`OpenOptions::repair`](crate::OpenOptions::repair) accepts that loss.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation};
    /// # let (dir, copy) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// assert_eq!(journal.run(Operation::new("pay:17", "pay", &5000)?, |_| Ok(()))?.name(), "done");
    ///
    /// Inspector::open(journal.path())?.backup(copy.path())?;
    /// assert_eq!(Inspector::open(copy.path())?.history("pay:17")?.args(), 5000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `dir` holds anything or cannot be written, the journal is damaged, or a prune goes on for
    /// more than 30 seconds. A copy that was cut short does not open as a journal.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<()> {
        self.store.back_up(&*self.disk, &locate(&*self.disk, dir.as_ref())?)
    }
}

/// Whether a prune or repair has replaced `entry`, perhaps since it was read. If so, a blob that the
/// entry names may be gone without the journal being damaged.
pub(crate) fn is_obsolete(store: &dyn Store, entry: &Entry) -> bool {
    let Ok((entries, _)) = store.load(&entry.op, Detail::State) else { return false };
    let first = entries.first().filter(|first| first.is_restatement());
    first.is_some_and(|first| entry.at <= first.at && !entry.is_restatement())
}

pub(super) fn system_time(time: jiff::Timestamp) -> SystemTime {
    time.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
}
