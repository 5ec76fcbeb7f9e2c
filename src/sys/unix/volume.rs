//! What a mounted file system says about itself.

use std::io;
use std::path::Path;

use rustix::fs::{Access, StatFs, access, statfs};

pub(crate) struct Volume {
    /// What a user other than root can still write.
    pub(crate) free_bytes: u64,
    /// Set if the files do not last. It names the file system, and says when they are lost.
    pub(crate) temporary: Option<&'static str>,
}

impl Volume {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let found = statfs(path)?;
        let free_bytes = found.f_bavail.saturating_mul(found.f_bsize as u64);
        Ok(Self { free_bytes, temporary: name_if_temporary(path, &found) })
    }
}

pub(crate) fn may_read_and_write(path: &Path) -> bool {
    access(path, Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// The numbers are those of statfs(2).
#[cfg(target_os = "linux")]
fn name_if_temporary(_: &Path, file_system: &StatFs) -> Option<&'static str> {
    match file_system.f_type as u32 {
        0x0102_1994 | 0x8584_58f6 => Some("tmpfs or ramfs, which a reboot empties"),
        0x794c_7630 => Some("overlayfs, which is deleted with its container"),
        _ => None,
    }
}

#[cfg(target_os = "macos")]
fn name_if_temporary(path: &Path, _: &StatFs) -> Option<&'static str> {
    let real = path.canonicalize().ok()?;
    let is_cleared = ["/private/tmp", "/private/var/folders"].iter().any(|it| real.starts_with(it));
    is_cleared.then_some("a temporary folder, which macOS clears")
}
