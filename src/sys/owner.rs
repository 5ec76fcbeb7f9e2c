//! Gives the files that root makes in a user's folder to that user.
//!
//! A journal's files can be read by their owner alone. One that belonged to root would lock the
//! user out of their own journal.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt as _, fchown};

use rustix::fs::{self as sys, AtFlags, RenameFlags};
use rustix::io::Errno;
use uuid::Uuid;

/// Starts the name of a new file that is still root's. A kill can leave one behind, empty.
pub(crate) const UNOWNED_PREFIX: &str = ".unowned-";

#[derive(Clone, Copy, Debug)]
pub(super) struct Owner {
    uid: u32,
    gid: u32,
}

impl Owner {
    /// The owner of `dir`, if this process is root and the owner is not.
    pub(super) fn to_keep(dir: &File) -> io::Result<Option<Self>> {
        if !rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        let metadata = dir.metadata()?;
        Ok((metadata.uid() != 0).then(|| Self { uid: metadata.uid(), gid: metadata.gid() }))
    }

    /// Makes the file or folder `name`, which must not exist. It gets that name only once it is the
    /// owner's, so that no crash leaves one that the owner cannot open.
    ///
    /// `create` makes and opens it under the name that it is given.
    pub(super) fn create(
        self,
        dir: &File,
        name: &str,
        create: impl FnOnce(&str) -> io::Result<File>,
    ) -> io::Result<File> {
        if sys::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            return Err(Errno::EXIST.into());
        }
        let temporary = format!("{UNOWNED_PREFIX}{}", Uuid::now_v7().simple());
        let made = create(&temporary).and_then(|file| {
            self.take(&file)?;
            match sys::renameat_with(dir, &temporary, dir, name, RenameFlags::NOREPLACE) {
                // This file system has no such flag, so the look above has to do.
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                    sys::renameat(dir, &temporary, dir, name)?
                }
                renamed => renamed?,
            }
            Ok(file)
        });
        made.inspect_err(|_| {
            let remove = |flags| sys::unlinkat(dir, &temporary, flags);
            let _ = remove(AtFlags::empty()).or_else(|_| remove(AtFlags::REMOVEDIR));
        })
    }

    fn take(self, file: &File) -> io::Result<()> {
        // Some file systems give every file to one user, and refuse to change that.
        if file.metadata()?.uid() == self.uid {
            return Ok(());
        }
        fchown(file, Some(self.uid), Some(self.gid))?;
        file.sync_all() // Otherwise a power cut could give the file back to root.
    }
}
