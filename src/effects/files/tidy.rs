//! Removes an attempt's temporary files, once its verdict is durable.

use std::io;
use std::sync::Arc;

use super::object::Object;
use super::witness::{FileWitness, Method, Route, as_travelled};
use super::{Root, Stages};
use crate::sys::{Disk, Kind, if_present};

/// The temporary files that stay, by absolute path.
#[derive(Debug, Default)]
pub(crate) struct Leftovers {
    /// These may be somebody's only copy of something.
    pub(crate) kept: Vec<String>,
    /// These could not be removed for good, and another try may do better.
    pub(crate) stuck: Vec<String>,
}

impl Leftovers {
    /// All the stages, which are on another machine.
    pub(crate) fn on(host: &str, stages: &Stages) -> Self {
        let stuck = stages.names.iter().map(|name| format!("{host}:{}/{name}", stages.root));
        Self { stuck: stuck.collect(), kept: Vec::new() }
    }
}

/// `witness` is absent if the attempt never started.
pub(crate) fn tidy(
    disk: &Arc<dyn Disk>,
    stages: &Stages,
    witness: Option<&FileWitness>,
    applied: bool,
) -> Leftovers {
    let absolute = |name: &String| format!("{}/{name}", stages.root);
    let all_stuck =
        || Leftovers { stuck: stages.names.iter().map(absolute).collect(), kept: Vec::new() };
    let root = match if_present(Root::open(disk, &stages.root)) {
        Ok(Some(root)) => root,
        Ok(None) => return Leftovers::default(),
        Err(_) => return all_stuck(),
    };
    let routes = match witness {
        Some(FileWitness { method: Method::Routes(routes), .. }) => as_travelled(routes),
        _ => Vec::new(),
    };
    let mut left = Leftovers::default();
    for name in &stages.names {
        let route = routes.iter().find(|route| route.via.as_ref() == Some(name));
        match remove_if_spare(&root, name, route, applied) {
            Ok(true) => {}
            Err(error) if error.kind() != io::ErrorKind::DirectoryNotEmpty => {
                left.stuck.push(absolute(name))
            }
            Ok(false) | Err(_) => left.kept.push(absolute(name)),
        }
    }
    // Otherwise a power cut could bring them back after the log says that they are gone.
    root.sync_parents(stages.names.iter().map(String::as_str))
        .map_or_else(|_| all_stuck(), |()| left)
}

/// Returns whether the name is free afterwards.
fn remove_if_spare(
    root: &Root,
    name: &str,
    route: Option<&Route>,
    applied: bool,
) -> io::Result<bool> {
    if let Some(route) = route {
        let made = Some(&route.object).filter(|_| route.from.is_none());
        let displaced =
            if route.to.is_none() { Some(&route.object) } else { route.replaces.as_ref() };
        // The journal has a copy of what was displaced, but only `undo` can fetch it.
        let spare = made.into_iter().chain(displaced.filter(|_| applied));
        let holds = |object: &Object| object.content.is_at(root, name);
        if !spare.map(holds).collect::<io::Result<Vec<_>>>()?.contains(&true) {
            return Ok(root.stat(name)?.is_none());
        }
    }
    remove(root, name).map(|()| true)
}

pub(super) fn remove(root: &Root, path: &str) -> io::Result<()> {
    let Some(stat) = root.stat(path)? else { return Ok(()) };
    let (dir, name) = root.locate(path)?;
    if_present(if stat.kind == Kind::Dir { dir.remove_dir(name) } else { dir.remove_file(name) })
        .map(drop)
}
