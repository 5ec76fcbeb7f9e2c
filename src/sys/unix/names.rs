//! How the system reads a path.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

#[cfg(target_os = "macos")]
pub(in crate::sys) use super::macos::spelling::stored_name;

/// Whether the system's usual file system takes names that differ only in case for the same name.
pub(crate) const FOLDS_NAMES: bool = cfg!(target_os = "macos");

/// An absolute path as the system reads it, before any link is followed.
pub(in crate::sys) fn as_read(path: &Path) -> io::Result<Cow<'_, Path>> {
    Ok(path.into())
}

/// The last name of `path` as its folder stores it, where that can differ from what was given.
#[cfg(target_os = "linux")]
pub(in crate::sys) fn stored_name(_path: &Path) -> Option<std::ffi::OsString> {
    None
}

/// Only Windows gives a file a second, short name.
pub(crate) fn may_be_short_name(_name: &str) -> bool {
    false
}

/// A resolved path as it is recorded.
pub(in crate::sys) fn as_recorded(path: PathBuf) -> PathBuf {
    #[cfg(target_os = "macos")]
    if let Some(short) = super::macos::spelling::without_data_volume(&path) {
        return short;
    }
    path
}

/// A path with `/` between its names.
pub(crate) fn path_text(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy()
}

/// Text that is the same for every spelling of a resolved path.
#[cfg(target_os = "linux")]
pub(crate) fn lock_name(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy()
}

/// Text that is the same for every spelling of a resolved path, even one that does not exist yet.
#[cfg(target_os = "macos")]
pub(crate) fn lock_name(path: &Path) -> Cow<'_, str> {
    super::folding::fold(&path.to_string_lossy()).into()
}
