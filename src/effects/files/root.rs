//! The folder that file effects stay inside.
//!
//! A path is first resolved, so that it can be checked and recorded. It is then opened one component
//! at a time from the root, following no link. A link that is changed in between cannot redirect it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::refusal::{OrFail, Refusal, fail};
use crate::sys::{self, Access, Dir, Disk, File, Kind, OsError, Stat};

const POLICY_FILE: &str = "journal.toml";
const IS_POLICY_FILE: &str = "is a policy file";
const IN_JOURNAL: &str = "is part of the journal";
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
        if path.is_empty() { PathBuf::from(&self.path) } else { Path::new(&self.path).join(path) }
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
        let inside = |path: &Path| {
            let below = path.strip_prefix(&self.path).ok().filter(|it| it.to_str().is_some())?;
            Some(sys::path_text(below).into_owned())
        };
        let read_link = |path: &Path| match inside(path).and_then(|path| planned(&path)) {
            Some(link) => Ok(link),
            None => self.disk.read_link(path),
        };
        let real = sys::resolve(&self.absolute(given), follow_last, read_link)
            .or_fail("resolve", given)?;

        // A policy file may itself be a link, and a folder of that name would be in its way.
        let below_root = real.strip_prefix(&self.path).into_iter().flatten();
        let mut names = below_root.chain(Path::new(given).file_name());
        let reserved = names.find_map(|name| reserved_as(&name.to_string_lossy()));
        let why = match (inside(&real), reserved) {
            _ if is_within(&real, journal) => IN_JOURNAL.to_owned(),
            (_, Some(why)) => why.to_owned(),
            (Some(path), None) => return Ok(path),
            _ if real.to_str().is_none() => "is not valid UTF-8".to_owned(),
            _ => format!("is outside the root {:?}", self.path),
        };
        Err(Refusal::Denied(format!("{given:?} leads to {real:?}, which {why}")))
    }

    /// `path`, with each name that exists spelled as its folder stores it.
    pub(super) fn stored_spelling(&self, path: &str) -> io::Result<String> {
        let stored = sys::resolve(&self.absolute(path), false, |_| Ok(None))?;
        let inside = stored.strip_prefix(&self.path).ok().and_then(Path::to_str);
        Ok(inside.unwrap_or(path).to_owned())
    }

    /// Checks a path that is to go back to an earlier state. Below the root, no link will be
    /// followed. It may be a policy file, since a command may have deleted one.
    pub(super) fn check_revertible(&self, path: &str, journal: &Path) -> Result<(), Refusal> {
        let is_plain = |name: &str| !matches!(name, "" | "." | "..");
        if !path.split('/').all(is_plain) {
            return fail(path, "is not a plain path below the root");
        }
        let policy_file = path.split('/').any(|name| reserved_as(name) == Some(IS_POLICY_FILE));
        let allowed = path.split('/').filter(|name| reserved_as(name) != Some(IS_POLICY_FILE));
        let checked = if policy_file { &Vec::from_iter(allowed).join("/") } else { path };
        let no_link_below_root = |path: &str| (!path.is_empty()).then_some(None);
        self.resolve(checked, false, journal, no_link_below_root).map(drop)
    }

    /// Denies a folder that holds the journal, a policy file or another operation's temporary file.
    pub(super) fn check_contents(&self, folder: &str, journal: &Path) -> Result<(), Refusal> {
        let deny = |path: &Path, why| {
            Err(Refusal::Denied(format!("{folder:?} holds {path:?}, which {why}")))
        };
        if is_within(journal, &self.absolute(folder)) {
            return deny(journal, IN_JOURNAL);
        }
        for path in self.paths_below(folder)? {
            if let Some(why) = path.rsplit('/').next().and_then(reserved_as) {
                return deny(Path::new(&path), why);
            }
        }
        Ok(())
    }

    /// All that is below `path`, if it is a folder. No link is followed.
    pub(crate) fn paths_below(&self, path: &str) -> Result<Vec<String>, Refusal> {
        let (mut found, mut folders) = (Vec::new(), vec![path.to_owned()]);
        while let Some(folder) = folders.pop() {
            let Some(dir) = if_reachable(self.dir(&folder)).or_fail("list", &folder)? else {
                continue;
            };
            for name in dir.list().or_fail("list", &folder)? {
                let path = join(&folder, &name);
                if dir.stat(&name).or_fail("examine", &path)?.is_some_and(|it| it.kind == Kind::Dir)
                {
                    folders.push(path.clone());
                }
                found.push(path);
            }
        }
        Ok(found)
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

    pub(super) fn read_link(&self, path: &str) -> io::Result<PathBuf> {
        let (dir, name) = self.locate(path)?;
        dir.read_link(name)
    }

    pub(super) fn is_mount_point(&self, path: &str) -> io::Result<bool> {
        let (dir, name) = self.locate(path)?;
        dir.is_mount_point(name)
    }

    /// Whether we may remove what is in a folder, or may give ourselves that right.
    pub(super) fn can_empty(&self, folder: &str) -> io::Result<bool> {
        self.dir(folder)?.is_writable_or_ours()
    }

    /// Lets us remove what is in one of our temporary folders, whatever its mode.
    pub(super) fn make_writable(&self, path: &str) -> io::Result<()> {
        match self.stat(path)? {
            Some(stat) if stat.kind == Kind::Dir && stat.mode & 0o700 != 0o700 => {
                match self.open_file(path, Access::Read)?.set_mode(stat.mode | 0o700) {
                    // It is someone else's, and its other bits may allow the removal.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
                    other => other,
                }
            }
            _ => Ok(()),
        }
    }

    /// Removes a stage that was never put in place, with all that is in it.
    pub(super) fn remove_all(&self, path: &str) -> io::Result<()> {
        let Some(stat) = self.stat(path)? else { return Ok(()) };
        if stat.kind == Kind::Dir {
            self.make_writable(path)?;
            self.dir(path)?
                .list()?
                .iter()
                .try_for_each(|name| self.remove_all(&join(path, name)))?;
        }
        self.remove(path)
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

/// Why no effect may touch a name, if that is so. Some file systems fold case.
fn reserved_as(name: &str) -> Option<&'static str> {
    match name.to_lowercase() {
        name if name == POLICY_FILE => Some(IS_POLICY_FILE),
        name if name.starts_with(STAGE_PREFIX) && name.ends_with(STAGE_SUFFIX) => {
            Some("is one of the journal's temporary files")
        }
        _ => None,
    }
}

fn is_within(path: &Path, folder: &Path) -> bool {
    let folded = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
    folded(path).starts_with(folded(folder))
}

/// `inner` as a path below `outer`. Both are absolute.
pub(super) fn below<'a>(outer: &str, inner: &'a str) -> &'a str {
    inner.strip_prefix(outer).unwrap_or_default().trim_start_matches('/')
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
