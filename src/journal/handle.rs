//! The handle of a journal, and how to open one.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::engine::{Compensations, Engine, Notice, Reconciler, ToolSpec, folder_name};
use crate::error::{Error, Result};
use crate::store::local::{Mode, Settings};
use crate::store::{Location, Store};
use crate::sys::{Disk, SystemDisk, state_home};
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
pub struct Journal {
    pub(crate) engine: Engine,
    pub(super) compensations: Arc<Mutex<Compensations>>,
    was_created: bool,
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

    /// The journal's folder, as an absolute path without links. Or its URL, without the password.
    pub fn path(&self) -> &Path {
        self.engine.location.shown()
    }

    /// Whether opening this handle created the journal. A new journal remembers nothing, so a
    /// program that expected an old one should say so.
    pub fn was_created(&self) -> bool {
        self.was_created
    }

    /// Sets the reconciler for calls of `tool` that bring none, and for [`recover`](Self::recover).
    /// See [`Reconciler`] for an example.
    pub fn register_reconciler(&self, tool: impl Into<String>, reconciler: Reconciler) {
        let replaced = lock(&self.engine.reconcilers).by_name.insert(tool.into(), reconciler);
        drop(replaced); // The caller's code, so not under our lock.
    }

    /// Lets [`recover`](Self::recover) ask `tool`'s reconciler about its calls. Register a tool that
    /// has none too, so that its calls are not taken for those of another tool of the same name.
    pub fn register(&self, tool: &ToolSpec) {
        lock(&self.compensations).add(tool);
        tool.register_in(&mut lock(&self.engine.reconcilers));
    }

    /// Sets the callback that hears of each unknown outcome, conflict and question that arises through
    /// this handle or a clone of it. It takes the place of any earlier callback.
    ///
    /// Each is reported once. A retry that meets the same doubt, conflict or question is not reported
    /// again, even in another process. A question that an approver answers is not reported at all. A
    /// process that dies can lose a notice, so use `journal watch` where one must arrive.
    ///
    /// The callback runs on the thread of a call or a recovery, once that has given up its locks and
    /// before it returns. So keep it short, or send the notice to a thread of your own. It may use the
    /// journal, and a panic in it is only logged. If it owns a clone of the journal, the journal stays
    /// open until the callback is replaced. It hears of the trouble that its own calls meet, but the
    /// trouble that it meets while handling that is only logged, so a failing pager cannot loop.
    ///
    /// ```
    /// use action_journal::{Journal, NoticeKind, Operation};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    ///
    /// let (pager, pages) = std::sync::mpsc::channel();
    /// journal.on_notice(move |notice| _ = pager.send(notice.clone()));
    /// for _ in 0..3 {
    ///     let outcome = journal.run::<()>(Operation::new("mail:17", "send_mail", "hello")?, |_| Err("timed out".into()))?;
    ///     assert_eq!(outcome.name(), "unknown");
    /// }
    /// assert_eq!(Vec::from_iter(pages.try_iter().map(|it| it.kind())), [NoticeKind::Unknown]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_notice(&self, callback: impl Fn(&Notice) + Send + Sync + 'static) {
        self.engine.notifier.set_callback(Arc::new(callback));
    }

    pub(super) fn of_engine(engine: Engine) -> Self {
        Self { engine, compensations: Arc::default(), was_created: false }
    }

    pub(crate) fn location(&self) -> &Location {
        &self.engine.location
    }

    pub(crate) fn store(&self) -> &(dyn Store + 'static) {
        self.engine.store()
    }

    pub(crate) fn folder_name(&self, path: &Path) -> Result<String> {
        folder_name(&*self.engine.disk, path)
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
        let (store, was_created) = location.open(&*self.disk, &self.settings)?;
        let engine = Engine::new(store, self.disk.clone(), location);
        Ok(Journal { was_created, ..Journal::of_engine(engine) })
    }
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self::new()
    }
}
