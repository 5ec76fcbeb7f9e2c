//! What the tests need from Unix. `windows.rs` has the same names.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap()
}

/// A path as the journal shows it.
pub(crate) fn shown(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}

pub(crate) fn shell(line: &str) -> [&str; 3] {
    ["sh", "-c", line]
}

pub(crate) fn has_links() -> bool {
    true
}

/// For a test that is about links.
pub(crate) fn skips_links() -> bool {
    false
}

pub(crate) fn has_slow_folders() -> bool {
    false
}

pub(crate) fn link(target: &str, path: &Path) {
    std::os::unix::fs::symlink(target, path).unwrap();
}

pub(crate) fn exchange(one: &Path, other: &Path) {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
}

pub(crate) fn inode(path: &Path) -> u64 {
    fs::metadata(path).unwrap().ino()
}

pub(crate) fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

pub(crate) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}
