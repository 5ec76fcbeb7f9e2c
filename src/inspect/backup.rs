//! Taking a copy of a journal.

use std::path::Path;

use super::Inspector;
use crate::error::Result;
use crate::store::local::locate;

impl Inspector {
    /// Makes `dir`, which must be missing or empty, a durable copy of the journal as it was at one
    /// moment. Writers go on meanwhile. Nothing is masked: the copy is a journal itself.
    ///
    /// A copy knows nothing of what happened after it was taken, so those operations could run
    /// again. It therefore answers replays, but starts no new effect until that loss is accepted
    /// with [`OpenOptions::repair`](crate::OpenOptions::repair).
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
