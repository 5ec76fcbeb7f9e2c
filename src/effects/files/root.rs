//! The folder that file effects stay inside.
//!
//! A path is first resolved, so that it can be checked and recorded. It is then opened one component
//! at a time from the root, following no link. A link that is changed in between cannot redirect it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::refusal::{OrFail, Refusal};
use crate::sys::{self, Access, Dir, Disk, File, Kind, OsError, Stat};

const POLICY_FILE: &str = "journal.toml";
pub(super) const STAGE_PREFIX: &str = ".journal-";
pub(super) const STAGE_SUFFIX: &str = ".tmp";

/// Every path given to its methods is relative and free of links, and `""` is the root itself.
#[derive(Debug)]
pub(crate) struct Root {
    disk: Arc<dyn Disk>,
    pub(crate) path: String,
    dir: Box<dyn Dir>,
}

impl Root {
    /// `path` is absolute and free of links.
    pub(crate) fn open(disk: &Arc<dyn Disk>, path: &str) -> io::Result<Self> {
        Ok(Self { dir: disk.open_dir(Path::new(path))?, disk: disk.clone(), path: path.to_owned() })
    }

    pub(super) fn absolute(&self, path: &str) -> PathBuf {
        Path::new(&self.path).join(path)
    }

    /// Makes a caller's path relative and free of links, or denies it. For a path that an earlier
    /// step has changed, `planned` returns the link's target, or `Some(None)` if it is no link.
    pub(crate) fn resolve(
        &self,
        given: &str,
        follow_last: bool,
        journal: &Path,
        planned: impl Fn(&str) -> Option<Option<PathBuf>>,
    ) -> Result<String, Refusal> {
        let inside = |path: &Path| Some(path.strip_prefix(&self.path).ok()?.to_str()?.to_owned());
        let read_link = |path: &Path| match inside(path).and_then(|path| planned(&path)) {
            Some(link) => Ok(link),
            None => self.disk.read_link(path),
        };
        let real = sys::resolve(&self.absolute(given), follow_last, read_link)
            .or_fail("resolve", given)?;

        // Some file systems fold case.
        let folded = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        // A policy file may itself be a link, and a folder of that name would be in its way.
        let below_root = real.strip_prefix(&self.path).into_iter().flatten();
        let names: Vec<_> = (below_root.chain(Path::new(given).file_name()))
            .map(|name| name.to_string_lossy().to_lowercase())
            .collect();
        let is_stage =
            |name: &String| name.starts_with(STAGE_PREFIX) && name.ends_with(STAGE_SUFFIX);
        let why = match inside(&real) {
            _ if folded(&real).starts_with(folded(journal)) => "is part of the journal".to_owned(),
            _ if names.iter().any(|name| name == POLICY_FILE) => "is a policy file".to_owned(),
            _ if names.iter().any(is_stage) => "is one of the journal's temporary files".to_owned(),
            Some(path) => return Ok(path),
            None if real.to_str().is_none() => "is not valid UTF-8".to_owned(),
            None => format!("is outside the root {:?}", self.path),
        };
        Err(Refusal::Denied(format!("{given:?} leads to {real:?}, which {why}")))
    }

    pub(super) fn dir(&self, path: &str) -> io::Result<Box<dyn Dir>> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        let first = self.dir.open_dir(names.next().unwrap_or("."))?;
        names.try_fold(first, |dir, name| dir.open_dir(name))
    }

    /// The folder that holds `path`, and its name there.
    pub(super) fn locate<'a>(&self, path: &'a str) -> io::Result<(Box<dyn Dir>, &'a str)> {
        let name = path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(".");
        Ok((self.dir(parent(path))?, name))
    }

    pub(super) fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        Ok(if_reachable(self.locate(path).and_then(|(dir, name)| dir.stat(name)))?.flatten())
    }

    pub(super) fn open_file(&self, path: &str, access: Access) -> io::Result<Box<dyn File>> {
        let (dir, name) = self.locate(path)?;
        dir.open(name, access)
    }

    /// Removes a file, a link or an empty folder, if there is one.
    pub(super) fn remove(&self, path: &str) -> io::Result<()> {
        let Some(stat) = self.stat(path)? else { return Ok(()) };
        let (dir, name) = self.locate(path)?;
        let removed =
            if stat.kind == Kind::Dir { dir.remove_dir(name) } else { dir.remove_file(name) };
        sys::if_present(removed).map(drop)
    }

    /// Syncs the folders that hold `paths`, as far as they exist.
    #[cfg_attr(test, track_caller)]
    pub(super) fn sync_parents<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<()> {
        let parents: std::collections::BTreeSet<_> = paths.into_iter().map(parent).collect();
        for path in parents {
            if let Some(dir) = if_reachable(self.dir(path))? {
                dir.sync()?;
            }
        }
        Ok(())
    }
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The folders above `path`, nearest first, without the root.
pub(super) fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at])
}

pub(super) fn join(dir: &str, name: &str) -> String {
    if dir.is_empty() { name.to_owned() } else { format!("{dir}/{name}") }
}

/// Turns "a folder on the way is missing, a file or a link" into `None`.
fn if_reachable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(
                OsError::of(&error),
                Some(OsError::NOT_A_DIRECTORY | OsError::IS_A_LINK)
            ) =>
        {
            Ok(None)
        }
        other => sys::if_present(other),
    }
}
