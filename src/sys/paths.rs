//! Finds the one spelling of a path.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::disk::Disk;
#[cfg(unix)]
use super::unix::{OsError, SystemDisk, names::*};
#[cfg(windows)]
use super::windows::{OsError, SystemDisk, names::*};

/// Linux's own limit.
const MAX_LINKS: u32 = 40;

/// Removes `.`, `..` and links from an absolute path, as the system would, and spells each name as
/// its folder does. The path need not exist.
///
/// The answer can be out of date at once. To rely on it, open its components one by one without
/// following links.
pub(crate) fn resolve(
    path: &Path,
    follow_last: bool,
    read_link: impl Fn(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut resolved, mut pending, mut links) = (PathBuf::new(), reversed(&as_read(path)?), 0);
    while let Some(part) = pending.pop() {
        match Path::new(&part).components().next() {
            None | Some(Component::CurDir) => {}
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(Component::RootDir | Component::Prefix(_)) => resolved.push(part),
            Some(Component::Normal(name)) => {
                resolved.push(name);
                stored_name(&resolved).inspect(|stored| resolved.set_file_name(stored));
                if (follow_last || !pending.is_empty())
                    && let Some(target) = read_link(&resolved)?
                {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(OsError::IS_A_LINK.into());
                    }
                    resolved.pop();
                    let target =
                        if target.has_root() { as_read(&target)? } else { (&*target).into() };
                    pending.extend(reversed(&target));
                }
            }
        }
    }
    Ok(as_recorded(resolved))
}

/// A path below a recorded root, spelled as the root is. On Windows, `join` would add a backslash.
pub(crate) fn path_below(root: impl AsRef<Path>, path: impl AsRef<Path>) -> PathBuf {
    as_recorded(root.as_ref().join(path))
}

impl dyn Disk {
    /// The canonical form of a path, which may be relative to the current folder.
    pub(crate) fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        resolve(&std::path::absolute(path)?, true, |path| self.read_link(path))
    }
}

/// The canonical form of a path that exists. On Windows, `canonicalize` spells it another way.
pub(crate) fn existing_path(path: &Path) -> io::Result<PathBuf> {
    path.metadata().and_then(|_| <dyn Disk>::real_path(&SystemDisk, path))
}

/// Where this user's programs keep their state. It is not `AppData` on Windows, since a packaged app,
/// and every program that it starts, has its new files there redirected to a folder of its own.
pub(crate) fn state_home() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = std::env::home_dir().map(|home| home.join(".local").join("state"));
    given.into_iter().chain(usual).find(|path| path.is_absolute())
}

/// How a folder with these sorted names spells `name`, if that is otherwise. Ask only about a name that
/// the folder has been seen to accept, since it may as well keep spellings apart.
pub(crate) fn other_spelling<'a>(names: &'a [String], name: &str) -> Option<&'a str> {
    if names.binary_search_by(|it| it.as_str().cmp(name)).is_ok() {
        return None;
    }
    let folded = |name: &str| lock_name(Path::new(name)).to_lowercase();
    let wanted = folded(name);
    names.iter().map(String::as_str).find(|it| folded(it) == wanted)
}
