//! Keeps a plan to one spelling of each name, where the file system ignores case.
//!
//! A plan tells paths apart by their text, and so does recovery. Two spellings of one name would be
//! taken for two files, and a change of case would be taken for no change.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::planned_tree::PlannedTree;
use super::refusal::{Refusal, fail};
use super::root::{Root, ancestors};
use crate::sys::lock_name;

pub(super) const CHANGES_ONLY_CASE: &str = "would change only in case, which takes two operations: \
    move it to another name or delete it, and then make the new name";

/// Spells a resolved path as the disk does, even below a folder that an earlier step has moved.
pub(super) fn as_stored(tree: &PlannedTree, root: &Root, path: String) -> io::Result<String> {
    let origin = tree.origin_of(&path).filter(|origin| *origin != path);
    let moved = ancestors(&path).find(|folder| tree.is_known(folder));
    let Some((origin, moved)) = origin.zip(moved) else { return Ok(path) };
    let stored = root.stored_spelling(&origin)?;
    let depth = path[moved.len()..].matches('/').count();
    let below = ancestors(&stored).nth(depth - 1).map_or(0, str::len);
    Ok(format!("{moved}{}", &stored[below..]))
}

/// `path` and the folders above it, as far as `given` spells their names in another case.
pub(super) fn given_in_another_case<'a>(given: &str, path: &'a str) -> Vec<&'a str> {
    let pairs = Path::new(given).iter().rev().zip([path].into_iter().chain(ancestors(path)));
    let other = pairs.filter(|(asked, resolved)| {
        differ_in_case(&asked.to_string_lossy(), resolved.rsplit('/').next().unwrap_or_default())
    });
    other.map(|(_, resolved)| resolved).collect()
}

/// Fails if the steps have spelled a new name in two ways.
pub(super) fn check_one_spelling(tree: &PlannedTree) -> Result<(), Refusal> {
    let mut seen = HashMap::new();
    for path in tree.new_paths() {
        if let Some(other) = seen.insert(lock_name(Path::new(path)), path) {
            return fail(path, format!("differs from {other:?} only in case; spell both alike"));
        }
    }
    Ok(())
}

pub(super) fn differ_in_case(one: &str, other: &str) -> bool {
    one != other && lock_name(Path::new(one)) == lock_name(Path::new(other))
}
