//! Reads a tree of files with as few system calls as it can: one for each file that is unchanged.
//!
//! Unlike the [`Dir`](crate::sys::Dir) interface, it takes names as bytes, and it changes nothing.

use std::ffi::{CStr, CString};
use std::io::{self, Read as _};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags};

use crate::sys::disk::{Kind, Status, if_present};

/// An open folder. No method follows a link at the end of a path.
#[derive(Debug)]
pub(crate) struct Folder(OwnedFd);

const READ: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(sys::open(path, READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// `path` is relative, and is empty for this folder itself.
    pub(crate) fn open_below(&self, path: &str) -> io::Result<Self> {
        let path = if path.is_empty() { "." } else { path };
        Ok(Self(sys::openat(&self.0, path, READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// `None` if there is no such name.
    pub(crate) fn status(&self, name: &CStr) -> io::Result<Option<Status>> {
        let found = sys::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW);
        if_present(found.map(|stat| status(&stat)).map_err(Into::into))
    }

    /// The names in the order of their bytes. It stops reading once it has more than `limit`.
    pub(crate) fn names(&self, limit: usize) -> io::Result<Vec<CString>> {
        let mut names = Vec::new();
        for entry in sys::Dir::read_from(&self.0)?.take(limit.saturating_add(3)) {
            let entry = entry?;
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                names.push(entry.file_name().to_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Whether reading a file would first download it, as from iCloud.
    #[cfg(target_os = "macos")]
    pub(crate) fn is_stored_elsewhere(&self, name: &CStr) -> bool {
        const SF_DATALESS: u32 = 0x4000_0000;
        let found = sys::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW);
        found.is_ok_and(|stat| stat.st_flags & SF_DATALESS != 0)
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn is_stored_elsewhere(&self, _name: &CStr) -> bool {
        false
    }

    /// Replaces `content` with at most `limit` bytes of a regular file. Returns the status that the
    /// file had before it was read.
    pub(crate) fn read(
        &self,
        name: &CStr,
        limit: u64,
        content: &mut Vec<u8>,
    ) -> io::Result<Status> {
        let file = sys::openat(&self.0, name, READ | OFlags::NOCTTY, Mode::empty())?;
        let status = status(&sys::fstat(&file)?);
        if status.kind != Kind::File {
            return Err(io::Error::other("it is not a regular file"));
        }
        content.clear();
        content.reserve(status.len.min(limit) as usize + 1);
        std::fs::File::from(file).take(limit).read_to_end(content)?;
        Ok(status)
    }

    pub(crate) fn read_link(&self, name: &CStr) -> io::Result<Vec<u8>> {
        Ok(sys::readlinkat(&self.0, name, Vec::new())?.into_bytes())
    }
}

// The fields' types differ between systems.
#[allow(clippy::unnecessary_cast)]
pub(super) fn status(stat: &sys::Stat) -> Status {
    let nanos = |seconds: i64, nanos: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
    Status {
        kind: match FileType::from_raw_mode(stat.st_mode as _) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Dir,
            FileType::Symlink => Kind::Link,
            _ => Kind::Special,
        },
        mode: (stat.st_mode & 0o7777) as u16,
        len: stat.st_size as u64,
        inode: stat.st_ino as u64,
        modified: nanos(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
        changed: nanos(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
    }
}
