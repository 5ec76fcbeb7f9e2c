//! Keeps a plan to one spelling of each name, where the file system ignores case.
//!
//! A plan tells paths apart by their text, and so does recovery. Two spellings of one name would be
//! taken for two files, and a change of case would be taken for no change.

use std::collections::HashMap;
use std::path::Path;

use super::planner::Planner;
use super::refusal::{OrFail, Refusal, fail};
use super::root::ancestors;
use crate::sys::lock_name;

pub(super) const CHANGES_ONLY_CASE: &str = "would change only in case, which takes two operations: \
    move it to another name or delete it, and then make the new name";

impl Planner<'_> {
    /// Spells a resolved path as the disk does, even below a folder that an earlier step has moved.
    /// It fails if `given` asks for another spelling of a name that an earlier step has freed.
    pub(super) fn respell(&mut self, given: &str, mut path: String) -> Result<String, Refusal> {
        let moved = ancestors(&path).find(|folder| self.tree.is_known(folder));
        if let Some(origin) = self.tree.origin_of(&path).filter(|origin| *origin != path)
            && let Some(moved) = moved
        {
            let stored = self.sources.root.stored_spelling(&origin).or_fail("resolve", given)?;
            let depth = path[moved.len()..].matches('/').count();
            let below = ancestors(&stored).nth(depth - 1).map_or(0, str::len);
            path = format!("{moved}{}", &stored[below..]);
        }
        let resolved = [path.as_str()].into_iter().chain(ancestors(&path));
        for (asked, resolved) in Path::new(given).iter().rev().zip(resolved) {
            let stored = resolved.rsplit('/').next().unwrap_or_default();
            if differ_in_case(&asked.to_string_lossy(), stored) && self.kind(resolved)?.is_none() {
                return fail(resolved, CHANGES_ONLY_CASE);
            }
        }
        Ok(path)
    }

    /// Fails if the steps have spelled a new name in two ways.
    pub(super) fn check_one_spelling(&self) -> Result<(), Refusal> {
        let mut seen = HashMap::new();
        for path in self.tree.new_paths() {
            if let Some(other) = seen.insert(lock_name(Path::new(path)), path) {
                let why = format!("differs from {other:?} only in case; spell both alike");
                return fail(path, why);
            }
        }
        Ok(())
    }
}

pub(super) fn differ_in_case(one: &str, other: &str) -> bool {
    one != other && lock_name(Path::new(one)) == lock_name(Path::new(other))
}
