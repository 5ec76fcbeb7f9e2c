//! Finds out whether a file system can exchange two names.
//!
//! Some refuse to. Others, such as the mounts that some container engines share with their host,
//! report success and do a plain rename, which destroys the file at the second name. Neither their
//! type nor their answer tells, so the exchange is tried on two empty files of our own.

use std::io;

use super::{Root, tidy};
use crate::sys::{Rename, if_present};

/// `first` and `second` are temporary names in one folder. Both are free afterwards.
pub(super) fn is_reliable(root: &Root, first: &str, second: &str) -> io::Result<bool> {
    tidy::remove(root, first)?;
    tidy::remove(root, second)?;
    let ((dir, first), (_, second)) = (root.locate(first)?, root.locate(second)?);
    dir.create(first, 0o600)?;
    dir.create(second, 0o600)?;
    let is_accepted = match dir.rename(first, &*dir, second, Rename::Exchange) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => false,
        other => other.map(|()| true)?,
    };
    // The kernel believes the file system, and may go on showing both names from its cache. A
    // removal always reaches the file system itself.
    let first_was_there = if_present(dir.remove_file(first))?.is_some();
    let second_was_there = if_present(dir.remove_file(second))?.is_some();
    Ok(is_accepted && first_was_there && second_was_there)
}
