//! The interface to the file system. The log, the index, the blobs and the file effects all go
//! through it, so a test can put a simulated disk under all of them at once.
//!
//! *Written* means handed to the system, and *durable* means synced. A file's content is durable
//! once the file is synced; a name is durable once the directory that holds it is.
//!
//! A function that syncs on behalf of several callers is marked `track_caller` in tests, so that the
//! simulation can leave out the sync of each caller in turn.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::holder::LockHolder;

/// The prefix of a new file's name while root still owns it. A kill can leave such an empty file.
pub(crate) const UNOWNED_PREFIX: &str = ".unowned-";

/// Windows cannot lock a directory, so [`Lock::Whole`] locks this file in it instead.
pub(crate) const DIRECTORY_LOCK: &str = ".journal-lock";

/// An open file that a child process can inherit.
#[cfg(unix)]
pub(crate) type Descriptor<'a> = std::os::fd::BorrowedFd<'a>;
#[cfg(windows)]
pub(crate) type Descriptor<'a> = std::os::windows::io::BorrowedHandle<'a>;

pub(crate) trait Disk: Debug + Send + Sync {
    /// Opens a directory by absolute path, following links.
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn Dir>>;

    /// The target of the link at an absolute path. `None` if the path is missing or is not a link.
    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>>;

    /// The host's name and the process's ID, for display. A simulation has its own, so that its
    /// records cross the same sector boundaries in every run.
    fn host_and_pid(&self) -> (String, u32);
}

/// An open directory. Every `name` is a single component, and no method follows a link.
///
/// A method that fails has changed nothing, unless it failed with an I/O error of the device.
pub(crate) trait Dir: Any + Debug + Send + Sync {
    fn open_dir(&self, name: &str) -> io::Result<Box<dyn Dir>>;

    /// Opens a file, or with [`Access::Read`] a directory too. It never blocks on a pipe.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;

    /// Like `open`, but a forked child closes the file, and so cannot keep its locks alive.
    fn open_for_locks(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;

    /// Creates a file, which must not exist. The umask applies to `mode`.
    fn create(&self, name: &str, mode: u32) -> io::Result<Box<dyn File>>;

    fn create_dir(&self, name: &str, mode: u32) -> io::Result<()>;

    fn create_link(&self, name: &str, target: &Path) -> io::Result<()>;

    fn read_link(&self, name: &str) -> io::Result<PathBuf>;

    /// `None` if there is no such name.
    fn stat(&self, name: &str) -> io::Result<Option<Stat>>;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Renames atomically, even across a crash. Durable once both directories are synced.
    fn rename(&self, name: &str, to: &dyn Dir, new_name: &str, how: Rename) -> io::Result<()>;

    /// Gives a file a second name, which must be free.
    fn link(&self, name: &str, to: &dyn Dir, new_name: &str) -> io::Result<()>;

    /// Whether something is mounted on the name, as a container's single files often are. No rename
    /// can change such a name.
    fn is_mount_point(&self, name: &str) -> io::Result<bool>;

    /// Whether this process may add and remove names here, or may change the mode so that it can.
    fn is_writable_or_ours(&self) -> io::Result<bool>;

    fn remove_file(&self, name: &str) -> io::Result<()>;

    /// Fails unless the directory is empty.
    fn remove_dir(&self, name: &str) -> io::Result<()>;

    #[cfg_attr(test, track_caller)]
    fn sync(&self) -> io::Result<()>;

    /// The name of the file system, if it is one whose locks may not hold between two mounts.
    fn shared_file_system(&self) -> io::Result<Option<&'static str>>;

    /// If this process is root, whatever it creates through this handle, or through one opened
    /// from it, will belong to this directory's owner.
    fn keep_owner(&mut self) -> io::Result<()>;
}

/// An open file. Its locks belong to it, not to the thread or process, and end when it closes.
pub(crate) trait File: Debug + Send + Sync {
    /// Fills `buffer`, or as much of it as the file has. Returns how much.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// After a failure, any prefix of `bytes` may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Writes at the end of a file opened with [`Access::Append`], and returns the offset after
    /// the last byte written. Fails like `write_at`.
    fn append(&self, bytes: &[u8]) -> io::Result<u64>;

    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Makes content and length durable.
    ///
    /// After a failure, what was written may be lost although reads still show it, and a second
    /// sync will succeed without saving it. Only writing it again helps. Each file that is open
    /// at the time is told of a failure once; a file opened later is not told.
    #[cfg_attr(test, track_caller)]
    fn sync_data(&self) -> io::Result<()>;

    /// Like `sync_data`, and makes mode, owner, times and attributes durable too.
    #[cfg_attr(test, track_caller)]
    fn sync_all(&self) -> io::Result<()>;

    fn stat(&self) -> io::Result<Stat>;

    /// Whether the file is still in some folder.
    fn has_a_name(&self) -> io::Result<bool> {
        Ok(self.stat()?.links > 0)
    }

    /// Whether an absolute path leads to this very file, following links. `None` if it leads nowhere.
    fn is_at(&self, path: &Path) -> io::Result<Option<bool>>;

    fn set_mode(&self, mode: u32) -> io::Result<()>;

    fn set_owner(&self, uid: u32, gid: u32) -> io::Result<()>;

    fn extended_attributes(&self) -> io::Result<BTreeMap<String, Vec<u8>>>;

    /// Sets an extended attribute, or with `None` removes it.
    fn set_extended_attribute(&self, name: &str, value: Option<&[u8]>) -> io::Result<()>;

    /// Returns `false` at once if another open file holds a lock that is in the way.
    fn try_lock(&self, lock: &Lock) -> io::Result<bool>;

    fn unlock(&self, lock: &Lock) -> io::Result<()>;

    /// Whether another open file holds any lock on `range`. This takes no lock itself.
    fn is_locked(&self, range: Range<u64>) -> io::Result<bool>;

    /// The process that holds [`Lock::Whole`], if the system can say.
    fn lock_holder(&self) -> Option<LockHolder>;

    /// Blocks while the four bytes at `offset` are `expected`, until some process calls
    /// [`wake_waiters`](Self::wake_waiters), and for no longer than `limit`. It may return early, and
    /// where the system has no such call it only pauses for part of `limit`.
    fn await_change(&self, _offset: u64, _expected: [u8; 4], limit: Duration) {
        pause_for_part_of(limit);
    }

    fn wake_waiters(&self, _offset: u64) {}

    /// The descriptor, for a child process to inherit.
    fn descriptor(&self) -> io::Result<Descriptor<'_>>;
}

pub(super) fn pause_for_part_of(limit: Duration) {
    std::thread::sleep(limit / 8);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    ReadWrite,
    Append,
}

/// What a rename does if the new name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rename {
    Replace,
    NoReplace,
    /// Swaps the two names. Both must exist.
    Exchange,
}

/// A range that ends at `u64::MAX` has no end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Lock {
    /// Exclusive. Works on a directory, and is not to be mixed with ranges on one file.
    Whole,
    Exclusive(Range<u64>),
    Shared(Range<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) kind: Kind,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    /// Nanoseconds since 1970, where the file system keeps a birth time.
    pub(crate) born: Option<i64>,
    /// When content or metadata last changed (`ctime`). No program can set this time.
    pub(crate) changed: i64,
    pub(crate) len: u64,
    pub(crate) links: u64,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Dir,
    Link,
    /// A pipe, a socket or a device.
    Special,
}

/// What a walk of a tree needs to know about a name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub(crate) kind: Kind,
    /// The permission bits.
    pub(crate) mode: u16,
    pub(crate) len: u64,
    pub(crate) inode: u64,
    /// `mtime`, in nanoseconds since 1970.
    pub(crate) modified: i64,
    /// `ctime`, which no program can set.
    pub(crate) changed: i64,
}

/// The names in a folder, each with whether it is itself a folder. It opens none of them.
pub(crate) fn list_folder(path: &Path) -> Option<Vec<(String, bool)>> {
    let entries = std::fs::read_dir(path).ok()?.flatten().map(|entry| {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        (entry.file_name().to_string_lossy().into_owned(), is_folder)
    });
    Some(entries.collect())
}

/// Whether a call may have failed only because another program has a file open.
pub(crate) fn may_be_in_use(error: &io::Error) -> bool {
    // A sharing violation, or the denied access with which a folder refuses to be renamed.
    error.kind() == io::ErrorKind::ResourceBusy
        || cfg!(windows) && matches!(error.raw_os_error(), Some(32 | 5))
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Turns "it exists already" into success.
pub(crate) fn unless_present<T>(result: io::Result<T>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other.map(drop),
    }
}

/// Reads a range of a file, or as much of it as the file has.
pub(crate) struct FileReader {
    file: Box<dyn File>,
    range: Range<u64>,
}

impl FileReader {
    pub(crate) fn new(file: Box<dyn File>, range: Range<u64>) -> Self {
        Self { file, range }
    }

    pub(crate) fn whole(file: Box<dyn File>) -> Self {
        Self::new(file, 0..u64::MAX)
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.range.end - self.range.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(self.range.start, &mut buffer[..wanted])?;
        self.range.start += read as u64;
        Ok(read)
    }
}

/// Writes all of `source` to the start of a file, in bounded memory. Returns its hash and length.
pub(crate) fn fill(file: &dyn File, source: &mut dyn Read) -> io::Result<(blake3::Hash, u64)> {
    const CHUNK: u64 = 256 << 10;
    let (mut hasher, mut chunk) = (blake3::Hasher::new(), Vec::new());
    while source.take(CHUNK).read_to_end(&mut chunk)? > 0 {
        file.write_at(hasher.count(), &chunk)?;
        hasher.update(&chunk);
        chunk.clear();
    }
    Ok((hasher.finalize(), hasher.count()))
}

/// Creates an owner-only file that a crash leaves whole or absent. `write` fills the file, and
/// returns its final name. Until then it is named `temporary`, which no one else may use.
#[cfg_attr(test, track_caller)]
pub(crate) fn install(
    dir: &dyn Dir,
    temporary: &str,
    write: impl FnOnce(&dyn File) -> io::Result<String>,
) -> io::Result<()> {
    install_file(dir, temporary, &*create_anew(dir, temporary)?, write)
}

/// Creates an owner-only file, in the place of any that has the name.
pub(crate) fn create_anew(dir: &dyn Dir, name: &str) -> io::Result<Box<dyn File>> {
    if_present(dir.remove_file(name))?;
    dir.create(name, 0o600)
}

/// Like [`install`], for a `file` that is already there under the name `temporary`.
#[cfg_attr(test, track_caller)]
pub(crate) fn install_file(
    dir: &dyn Dir,
    temporary: &str,
    file: &dyn File,
    write: impl FnOnce(&dyn File) -> io::Result<String>,
) -> io::Result<()> {
    let installed = match write(file) {
        // Without the sync, a power cut could leave the name without its content.
        Ok(name) => {
            file.sync_data().and_then(|()| dir.rename(temporary, dir, &name, Rename::Replace))
        }
        Err(error) => Err(error),
    };
    if installed.is_err() {
        // This frees space on a full disk. If it fails, the next use of the name removes the file.
        let _ = dir.remove_file(temporary);
    }
    installed?;
    dir.sync() // Otherwise a power cut could take the name away after something refers to it.
}
