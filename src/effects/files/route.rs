//! The record of what happens to one file, link or folder.

use serde::{Deserialize, Serialize};

use super::change::{ChangeKind, FileChange};
use super::object::{Content, Object};

/// The names that one object goes through, one rename at a time. Part of the stored format.
///
/// | | `from` | `via` | `to` |
/// |---|---|---|---|
/// | made or replaced | | its stage | its path |
/// | deleted | its path | a temporary name | |
/// | moved | its old path | a temporary name, if it must wait for others | its new path |
/// | changed in place | | | its path |
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) object: Object,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) via: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) to: Option<String>,
    /// The file at `to`. The two trade names, so it ends up at `via`, unless it goes `aside`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) replaces: Option<Object>,
    /// Where the replaced file is moved first, on a file system that cannot exchange two names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) aside: Option<String>,
    /// For a folder that is made or deleted whole, all that is in it. These have no temporary name,
    /// and each comes after its own folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) inside: Vec<Route>,
    /// Set if the object that it `replaces` is itself changed, and nothing is renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) in_place: Option<InPlace>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct InPlace {
    /// The object's change time before the work.
    pub(super) changed: i64,
}

/// The routes as they are carried out. A route with an `aside` becomes two: one deletes the old
/// file, and the other creates its replacement.
pub(super) fn split_asides(routes: &[Route]) -> Vec<Route> {
    let mut split = Vec::new();
    for mut route in routes.iter().cloned() {
        if let Some(aside) = route.aside.take()
            && let Some(object) = route.replaces.take()
        {
            let (from, via) = (route.to.clone(), Some(aside));
            split.push(Route { via, ..Route::new(object, from.as_deref(), None) });
        }
        split.push(route);
    }
    split
}

impl Route {
    pub(super) fn new(object: Object, from: Option<&str>, to: Option<&str>) -> Self {
        let [from, to] = [from, to].map(|path| path.map(str::to_owned));
        let (via, replaces, aside, inside, in_place) = Default::default();
        Self { object, from, via, to, replaces, aside, inside, in_place }
    }

    /// The old mode and the new one, if a replacement's differs.
    pub(super) fn modes(&self) -> Option<(u32, u32)> {
        let old = self.replaces.as_ref()?.attributes.as_ref()?.mode;
        Some((old, self.object.attributes.as_ref()?.mode)).filter(|(old, new)| old != new)
    }

    pub(super) fn only_sets_mode(&self) -> bool {
        let is_same = self.replaces.as_ref().is_some_and(|old| old.content == self.object.content);
        self.in_place.is_some() && is_same && self.modes().is_some()
    }

    pub(super) fn is_of_removed_file(&self) -> bool {
        self.to.is_none() && matches!(self.object.content, Content::File { .. })
    }

    /// The objects in its folder, each with its path while the folder is called `name`.
    pub(super) fn inside_at(&self, name: &str) -> Vec<(String, &Object)> {
        let at = |inner: &Self| format!("{name}{}", &inner.path()[self.path().len()..]);
        self.inside.iter().map(|inner| (at(inner), &inner.object)).collect()
    }

    pub(super) fn step_count(&self) -> usize {
        if self.in_place.is_some() { 1 } else { self.names().len() - 1 }
    }

    pub(super) fn names(&self) -> Vec<&str> {
        [&self.from, &self.via, &self.to].into_iter().flatten().map(String::as_str).collect()
    }

    /// The object that the route replaces or deletes.
    pub(super) fn displaced(&self) -> Option<&Object> {
        let replaced = self.replaces.as_ref().filter(|_| !self.only_sets_mode());
        replaced.or(self.to.is_none().then_some(&self.object))
    }

    pub(super) fn change(&self) -> FileChange {
        let (kind, from) = match (&self.from, &self.to, &self.replaces) {
            (Some(from), Some(_), _) => (ChangeKind::Moved, Some(from.clone())),
            (_, None, _) => (ChangeKind::Deleted, None),
            _ if self.only_sets_mode() => (ChangeKind::ModeChanged, None),
            (None, Some(_), Some(_)) => (ChangeKind::Replaced, None),
            (None, Some(_), None) => (ChangeKind::Created, None),
        };
        let (old_mode, mode) =
            self.modes().map(|(old, new)| (format!("{old:03o}"), format!("{new:03o}"))).unzip();
        let change = FileChange::new(kind, self.path(), self.object.content.clone());
        FileChange { from, mode, old_mode, ..change }
    }

    /// The path to show to a person.
    pub(super) fn path(&self) -> &str {
        self.to.as_ref().or(self.from.as_ref()).map_or("", String::as_str)
    }
}

/// How far an object has got along its route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    NotStarted,
    /// The object has left its old path, and waits under a temporary name. Or it is partly written.
    Halfway,
    Finished,
    /// Nothing shows whether it was renamed.
    Unknown,
}
