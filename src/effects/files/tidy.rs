//! Removes an attempt's temporary files, once its verdict is durable.

use std::io;
use std::sync::Arc;

use super::object::Object;
use super::witness::{FileWitness, Method, Route};
use super::{Root, Stages};
use crate::disk::{Disk, Kind, if_present};

/// Returns the paths that stay: those that could not be removed, and those that may be somebody's
/// only copy of something. `witness` is absent if the attempt never started.
pub(crate) fn tidy(
    disk: &Arc<dyn Disk>,
    stages: &Stages,
    witness: Option<&FileWitness>,
    applied: bool,
) -> Vec<String> {
    let absolute = |name: &String| format!("{}/{name}", stages.root);
    let Ok(root) = Root::open(disk, &stages.root) else {
        return stages.names.iter().map(absolute).collect();
    };
    let routes = match witness {
        Some(FileWitness { method: Method::Routes(routes), .. }) => &routes[..],
        _ => &[],
    };
    let mut left = Vec::new();
    for name in &stages.names {
        let route = routes.iter().find(|route| route.via.as_ref() == Some(name));
        if !remove_if_spare(&root, name, route, applied).unwrap_or(false) {
            left.push(absolute(name));
        }
    }
    // Otherwise a power cut could bring them back after the log says that they are gone.
    if let Err(error) = root.sync_parents(stages.names.iter().map(String::as_str)) {
        tracing::debug!(%error, "the removal of temporary files is not durable");
    }
    left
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
