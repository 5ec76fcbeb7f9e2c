//! Picks one of the many paths that lead to a file without any link.

use std::ffi::{CStr, OsString};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use super::super::folding::fold;
use super::attribute_list;

/// `/Users` and other folders are really on this volume, and show in both places.
const DATA_VOLUME: &str = "/System/Volumes/Data";

/// `None` if `path` is missing, or already ends with the name that its folder stores.
pub(in crate::sys) fn stored_name(path: &Path) -> Option<OsString> {
    let given = path.file_name()?.to_str()?;
    let stored = attribute_list::read_at(path, libc::ATTR_CMN_NAME).ok()?;
    let stored = CStr::from_bytes_until_nul(&stored).ok()?.to_str().ok()?;
    // A mount point answers with its volume's name, and a hard link may answer with another link's.
    let is_respelled = stored != given && fold(stored) == fold(given);
    (is_respelled && is_same_file(path, &path.with_file_name(stored))).then(|| stored.into())
}

/// Turns `/System/Volumes/Data/Users/me` into `/Users/me`.
pub(in crate::sys) fn without_data_volume(path: &Path) -> Option<PathBuf> {
    let short = |path: &Path| Some(Path::new("/").join(path.strip_prefix(DATA_VOLUME).ok()?));
    let leads_there = |folder: &Path| short(folder).is_some_and(|it| is_same_file(folder, &it));
    short(path).filter(|_| path.ancestors().any(leads_there))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|it| Some(it) == identity(other))
}
