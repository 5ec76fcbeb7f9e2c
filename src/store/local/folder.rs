//! The journal's folder: recognizing one, and creating one so that no crash leaves it half made.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::log::{AppendLock, Mark, Segments, name_of, number_of};
use super::settings::{Mode, Settings};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::store::locks::{self, LOCKS};
use crate::store::position::{Bookmark, Seq};
use crate::sys::{self, Access, Dir, Disk, Rename, if_present, unless_present};

pub(super) const BLOBS: &str = "blobs";
pub(super) const LOG: &str = "log";
const NEW_LOG: &str = "log.tmp";
pub(super) const MARK: &str = "durable";
pub(super) const INDEX: &str = "index";
/// The file in the index's folder without which there is no index.
pub(super) const CHECKPOINT: &str = "checkpoint";
/// The index of earlier releases. Their processes may still use it, so it stays until the log is
/// rewritten. This release never reads it.
const OLD_INDEX: &str = "index.redb";
const SUSPECT: &str = "suspect";
const GITIGNORE: &str = ".gitignore";
const IGNORE_ALL: &[u8] = b"*\n";

/// The file that marks a backup. It lies among the segments, so that it moves with the log.
pub(super) const BACKUP_MARKER: &str = "backup";

/// A folder that has no log can become a journal if it holds only these names.
const BEFORE_THE_LOG: [&str; 7] =
    [BLOBS, LOCKS, NEW_LOG, GITIGNORE, sys::DIRECTORY_LOCK, "lost+found", ".DS_Store"];

#[derive(Debug)]
pub(super) struct JournalFolder {
    pub(super) dir: Box<dyn Dir>,
    pub(super) path: PathBuf,
    /// Whether this handle made the journal.
    pub(super) created: bool,
}

/// Resolves the path that a caller gave to an absolute path without links.
pub(crate) fn locate(disk: &(dyn Disk + 'static), given: &Path) -> Result<PathBuf> {
    // Taken literally, either form would create an empty journal below the current folder.
    match sys::path_text(given).split_once('/') {
        Some(("~", _)) => Err(Error::invalid(
            format!("the journal's path {given:?} starts with `~`, which only a shell expands"),
            "spell the path out",
        )),
        Some((scheme, rest))
            if scheme.ends_with(':') && !given.is_absolute() && rest.starts_with('/') =>
        {
            Err(Error::invalid(
                format!("a {scheme}// URL is not a folder"),
                "give a folder's path; a journal can also be at a postgres:// URL",
            ))
        }
        _ => disk.real_path(given).doing("resolve", given),
    }
}

impl JournalFolder {
    pub(super) fn open(disk: &dyn Disk, path: &Path, settings: &Settings) -> Result<Self> {
        let mut dir = match disk.open_dir(path) {
            Ok(dir) => dir,
            Err(error) => match (error.kind(), settings.mode) {
                (io::ErrorKind::NotFound, Mode::Create) => {
                    create_dirs(disk, path).doing("create", path)?
                }
                (io::ErrorKind::NotFound, _) => return Err(no_journal(path)),
                (io::ErrorKind::NotADirectory, _) => {
                    return Err(not_a_journal(path, "is not a folder"));
                }
                _ => return Err(Error::io("open", path, error)),
            },
        };
        dir.keep_owner().doing("examine", path)?;
        let mut folder = Self { dir, path: path.to_owned(), created: false };
        let writable = settings.mode != Mode::ReadOnly;
        if writable
            && !settings.allow_remote
            && let Some(name) = folder.dir.shared_file_system().doing("examine", path)?
        {
            return Err(Error::new(
                ErrorKind::NotAJournal,
                format!(
                    "{} is on {name}, which counts as a network file system: its locks and syncs \
                     may not hold, so an operation could run twice",
                    path.display()
                ),
                "keep the journal on a local disk (in a container, a named volume) or in PostgreSQL, \
                 or accept the risk with `--allow-network-fs` (in code, `allow_network_fs`)",
            ));
        }
        if !folder.has_log(settings.mode)? && settings.mode != Mode::Create {
            return Err(no_journal(path));
        }
        if writable {
            folder.create_missing(settings)?;
        }
        Ok(folder)
    }

    /// Without a log, returns `false` if the folder can become a journal, and otherwise an error.
    fn has_log(&self, mode: Mode) -> Result<bool> {
        // Listing the segments would take longer the more there are.
        if let Ok(Some(_)) = self.dir.open_dir(LOG).and_then(|log| log.stat(&name_of(1))) {
            return Ok(true);
        }
        let mut names = self.dir.list().doing("list", &self.path)?;
        let segments = match self.dir.open_dir(LOG).and_then(|log| log.list()) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => None,
            other => if_present(other).doing("list", &self.path.join(LOG))?,
        };
        if segments.is_some_and(|names| names.iter().any(|name| number_of(name).is_some())) {
            return Ok(true);
        }
        names.sort();
        let has = |name: &str| names.iter().any(|present| present == name);
        if has(LOCKS) && [LOG, MARK, INDEX, OLD_INDEX].into_iter().any(has) {
            let log = self.path.join(LOG);
            if mode == Mode::Repair {
                // The index may still know what the log held.
                unless_present(self.dir.create_dir(LOG, 0o700)).doing("create", &log)?;
                return Ok(true);
            }
            let what = format!("the segments in {} are missing", log.display());
            return Err(Error::damaged(what));
        }
        let is_ours =
            |name: &str| BEFORE_THE_LOG.contains(&name) || name.starts_with(sys::UNOWNED_PREFIX);
        let Some(name) = names.iter().find(|name| !is_ours(name)) else { return Ok(false) };
        Err(not_a_journal(&self.path, &format!("is not a journal, and holds {name:?}")))
    }

    /// Creates the missing parts. The log comes last, atomically, and makes the folder a journal.
    fn create_missing(&mut self, settings: &Settings) -> Result<()> {
        let path = &self.path;
        let lock: Arc<dyn sys::File> =
            self.dir.open_for_locks(".", Access::Read).doing("open", path)?.into();
        let has = |name| self.dir.stat(name).map(|stat| stat.is_some()).doing("examine", path);
        if has(MARK)? && has(BLOBS)? && locks::exist(&*self.dir).doing("examine", path)? {
            return Ok(());
        }
        let _held = AppendLock::take(&lock, settings.lock_limit, path)?;
        self.created = !self.has_log(settings.mode)?;
        if self.created {
            lock.set_mode(0o700).doing("restrict access to", path)?;
        }
        self.create_parts().doing("set up", path)?;
        if self.created {
            self.create_log(settings.sizes.first_segment)?;
            tracing::info!(path = %path.display(), "created a journal");
        }
        // The process that created these names may have been killed before syncing them. A power
        // cut would then lose the whole journal, and every operation in it would run again.
        sync_names(&*self.dir).doing("sync", path)?;
        unless_present(self.dir.create(MARK, 0o600)).doing("create", &path.join(MARK))
    }

    fn create_parts(&self) -> io::Result<()> {
        unless_present(self.dir.create_dir(LOCKS, 0o700))?;
        unless_present(self.dir.create_dir(BLOBS, 0o700))?;
        locks::create(&*self.dir)?;
        ignore_in_git(&*self.dir)
    }

    fn create_log(&self, bytes: u32) -> Result<()> {
        let path = self.path.join(NEW_LOG);
        unless_present(self.dir.create_dir(NEW_LOG, 0o700)).doing("create", &path)?;
        let dir = self.dir.open_dir(NEW_LOG).doing("open", &path)?;
        let segments = Segments::new(dir, path.clone(), Access::ReadWrite);
        segments.create(Uuid::now_v7(), &Bookmark::default(), Seq::default(), bytes)?;
        self.dir.rename(NEW_LOG, &*self.dir, LOG, Rename::Replace).doing("rename", &path)
    }

    pub(super) fn segments(&self, access: Access) -> Result<Segments> {
        let path = self.path.join(LOG);
        Ok(Segments::new(self.dir.open_dir(LOG).doing("open", &path)?, path, access))
    }

    pub(super) fn mark(&self, journal: Uuid, access: Access) -> Result<Mark> {
        let file = if_present(self.dir.open(MARK, access)).doing("open", &self.path.join(MARK))?;
        Ok(Mark::new(file, journal))
    }

    /// Removes the index durably.
    pub(super) fn remove_index(&self) -> Result<()> {
        self.remove_old_index()?;
        let remove = || {
            let Some(index) = if_present(self.dir.open_dir(INDEX))? else { return Ok(()) };
            if_present(index.remove_file(CHECKPOINT))?;
            index.sync() // Otherwise a power cut could bring back the index of a replaced log.
        };
        remove().doing("remove", &self.path.join(INDEX))
    }

    pub(super) fn has_old_index(&self) -> Result<bool> {
        Ok(self.dir.stat(OLD_INDEX).doing("examine", &self.path)?.is_some())
    }

    pub(super) fn remove_old_index(&self) -> Result<()> {
        let removed = if_present(self.dir.remove_file(OLD_INDEX));
        // Otherwise a power cut could bring it back, for an earlier release to trust.
        let synced = removed.and_then(|removed| removed.map_or(Ok(()), |()| self.dir.sync()));
        synced.doing("remove", &self.path.join(OLD_INDEX))
    }

    /// Whether a handle has met damage in a part of the log that opening does not read.
    pub(super) fn is_suspect(&self) -> Result<bool> {
        Ok(self.dir.stat(SUSPECT).doing("examine", &self.path)?.is_some())
    }

    pub(super) fn mark_suspect(&self) {
        // If this fails too, other handles find the damage when they come to read it.
        let _ = self.dir.create(SUSPECT, 0o600);
    }

    pub(super) fn clear_suspect(&self) -> Result<()> {
        if_present(self.dir.remove_file(SUSPECT)).map(drop).doing("write to", &self.path)
    }

    pub(super) fn is_backup(&self) -> Result<bool> {
        let marker = self.dir.open_dir(LOG).and_then(|log| log.stat(BACKUP_MARKER));
        Ok(marker.doing("examine", &self.path.join(LOG))?.is_some())
    }
}

/// Takes the append lock of the journal at `path`, and gives it up at once. `None` if there is no
/// log that can be opened.
pub(crate) fn wait_for_append_lock(
    disk: &dyn Disk,
    path: &Path,
    limit: Duration,
) -> Option<Result<()>> {
    let log = path.join(LOG);
    let lock = disk.open_dir(&log).and_then(|dir| dir.open_for_locks(".", Access::Read)).ok()?;
    Some(AppendLock::take(&lock.into(), limit, &log).map(drop))
}

pub(super) fn ignore_in_git(folder: &dyn Dir) -> io::Result<()> {
    unless_present(folder.create(GITIGNORE, 0o600))?;
    let gitignore = folder.open(GITIGNORE, Access::ReadWrite)?;
    // A longer file is the user's own. One this short may be ours, left unfinished by a crash.
    if gitignore.stat()?.len <= IGNORE_ALL.len() as u64 {
        gitignore.write_at(0, IGNORE_ALL)?;
        gitignore.sync_data()?; // Otherwise a power cut could expose the journal to Git.
    }
    Ok(())
}

/// Syncs a journal's folder, and each folder above it that we may have created.
pub(super) fn sync_names(folder: &dyn Dir) -> io::Result<()> {
    folder.sync()?;
    let (mut dir, mut id) = (folder.open_dir(".")?, folder.stat(".")?);
    loop {
        let above = match dir.stat("..") {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            other => other?,
        };
        // We create folders only on the journal's file system, and inside folders that we can read.
        if above.map(|s| s.device) != id.map(|s| s.device)
            || above.map(|s| s.inode) == id.map(|s| s.inode)
        {
            return Ok(());
        }
        dir = match dir.open_dir("..") {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            other => other?,
        };
        match dir.sync() {
            // On macOS, the sealed system volume has the same device number as the users' one.
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => return Ok(()),
            Err(_) if !dir.is_writable_or_ours()? => return Ok(()),
            synced => synced?,
        }
        id = above;
    }
}

pub(in crate::store) fn create_dirs(disk: &dyn Disk, path: &Path) -> io::Result<Box<dyn Dir>> {
    if let Some(dir) = if_present(disk.open_dir(path))? {
        return Ok(dir);
    }
    let parent = create_dirs(disk, path.parent().ok_or(io::ErrorKind::NotFound)?)?;
    if let Some(name) = path.file_name() {
        let name = name.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
        unless_present(parent.create_dir(name, 0o700))?;
    }
    disk.open_dir(path)
}

fn no_journal(path: &Path) -> Error {
    Error::new(
        ErrorKind::NoJournal,
        format!("there is no journal at {}", path.display()),
        "name the right one with `--journal DIR`; running an operation creates one",
    )
}

fn not_a_journal(path: &Path, why: &str) -> Error {
    let hint = "name an existing journal, an empty folder, or a path that does not exist yet";
    Error::new(ErrorKind::NotAJournal, format!("{} {why}", path.display()), hint)
}

pub(super) fn loss_not_accepted(path: &Path) -> Error {
    Error::new(
        ErrorKind::LossNotAccepted,
        format!(
            "the journal at {} is a backup. It has forgotten all that happened after it was taken, \
             and those operations would run again if they were repeated. It starts no new effect \
             until a person accepts that loss",
            path.display()
        ),
        "put the original back if it still exists. Otherwise drain the queues that could repeat \
         those calls, then run `journal repair --accept-loss` on this journal, or in Rust \
         `OpenOptions::repair` with `Loss::Accept`",
    )
}
