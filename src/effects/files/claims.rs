//! Which operations on files must take turns.
//!
//! An operation locks each path that it changes, and shares a lock on each folder above them. So one
//! that moves or deletes a folder excludes all work inside it, with a single lock.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Root;
use super::root::{ancestors, parent};
use crate::model::Claim;
use crate::sys::{lock_name, may_be_short_name};

/// A record lists the claims, and records are bounded.
const MAX_CLAIMS: usize = 2500;

#[derive(Clone, Debug, Default)]
pub(crate) struct Claims {
    /// The absolute paths that are changed, each with all that is below it.
    pub(super) paths: BTreeSet<PathBuf>,
    /// Folders that must only stay as they are.
    pub(super) folders: BTreeSet<PathBuf>,
    /// The file that is appended to. Through a hard link, another path appends to the same file.
    pub(super) inode: Option<u64>,
}

impl Claims {
    pub(crate) fn of_path(root: &Root, path: &str) -> Self {
        Self { paths: [claimed_for(root, path)].into(), ..Self::default() }
    }

    /// Claims the folders above the paths instead, until the claims fit in a record.
    pub(super) fn bounded(mut self) -> Self {
        while self.paths.len() + self.enclosing().len() > MAX_CLAIMS {
            let depth = self.paths.iter().map(|path| path.iter().count()).max().unwrap_or(0);
            let shorten = |path: &PathBuf| path.iter().take(depth.saturating_sub(1)).collect();
            self.paths = self.paths.iter().map(shorten).collect();
            self.folders = self.folders.iter().map(shorten).collect();
        }
        self
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        let covers = |path: &PathBuf| path.ancestors().any(|above| self.paths.contains(above));
        other.paths.iter().all(covers) && other.inode.is_none_or(|it| self.inode == Some(it))
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.inode = other.inode;
    }

    /// The locks that no other operation may hold.
    pub(crate) fn exclusive(&self) -> BTreeSet<Claim> {
        let inode = self.inode.map(|inode| Claim::on(&format!("inode {inode}")));
        self.paths.iter().map(|path| on(path)).chain(inode).collect()
    }

    pub(crate) fn shared(&self) -> BTreeSet<Claim> {
        &self.enclosing().into_iter().map(on).collect::<BTreeSet<_>>() - &self.exclusive()
    }

    /// What goes on record. If the operation is interrupted, these stand in for its locks.
    pub(crate) fn recorded(&self) -> Vec<Claim> {
        self.exclusive().into_iter().chain(self.enclosing().into_iter().map(inside)).collect()
    }

    /// The recorded claims that show another operation to be in the way.
    pub(crate) fn conflicting(&self) -> BTreeSet<Claim> {
        let below = self.paths.iter().map(|path| inside(path));
        self.exclusive().into_iter().chain(self.shared()).chain(below).collect()
    }

    fn enclosing(&self) -> BTreeSet<&Path> {
        let above = self.paths.iter().flat_map(|path| path.ancestors().skip(1));
        above.chain(self.folders.iter().flat_map(|path| path.ancestors())).collect()
    }
}

/// What to claim for a resolved path. A short name stays unresolved while its file is being
/// replaced. It could then stand for any file in its folder, so the folder is claimed.
pub(super) fn claimed_for(root: &Root, path: &str) -> PathBuf {
    let is_short = |path: &&str| path.rsplit('/').next().is_some_and(may_be_short_name);
    root.absolute(ancestors(path).rev().chain([path]).find(is_short).map_or(path, parent))
}

fn on(path: &Path) -> Claim {
    Claim::on(&lock_name(path))
}

fn inside(folder: &Path) -> Claim {
    Claim::on(&format!("inside {}", lock_name(folder)))
}
