//! How the system reads a path.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// Whether the system's usual file system takes names that differ only in case for the same name.
pub(crate) const FOLDS_NAMES: bool = cfg!(target_os = "macos");

/// An absolute path as the system reads it, before any link is followed.
pub(in crate::sys) fn as_read(path: &Path) -> io::Result<Cow<'_, Path>> {
    Ok(path.into())
}

/// The last name of `path` as its folder stores it, where that can differ from what was given.
pub(in crate::sys) fn stored_name(_path: &Path) -> Option<OsString> {
    None
}

/// A resolved path as it is recorded.
pub(in crate::sys) fn as_recorded(path: PathBuf) -> PathBuf {
    path
}

/// A path with `/` between its names.
pub(crate) fn path_text(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy()
}

/// Text that is the same for every spelling of a resolved path.
pub(crate) fn lock_name(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy()
}
