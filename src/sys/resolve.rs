//! Works out where a path leads. The path need not exist.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::disk::Disk;

/// Linux's own limit.
const MAX_LINKS: u32 = 40;

/// Removes `.`, `..` and links from an absolute path, in the order in which the kernel would.
///
/// The answer can be out of date at once. To rely on it, open its components one by one without
/// following links.
pub(crate) fn resolve(
    path: &Path,
    follow_last: bool,
    read_link: impl Fn(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut resolved, mut pending, mut links) = (PathBuf::new(), reversed(path), 0);
    while let Some(part) = pending.pop() {
        match Path::new(&part).components().next() {
            None | Some(Component::CurDir) => {}
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(Component::RootDir | Component::Prefix(_)) => resolved.push(part),
            Some(Component::Normal(name)) => {
                resolved.push(name);
                if (follow_last || !pending.is_empty())
                    && let Some(target) = read_link(&resolved)?
                {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    resolved.pop();
                    pending.extend(reversed(&target));
                }
            }
        }
    }
    Ok(resolved)
}

impl dyn Disk {
    /// The one spelling of a path, which may be relative to the current folder.
    pub(crate) fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        resolve(&std::path::absolute(path)?, true, |path| self.read_link(path))
    }
}
