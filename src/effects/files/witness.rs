//! What a file effect records with `executing`. Part of the lasting format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::change::{ChangeKind, FileChange, FileChanges};
use super::object::{Content, Identity, Object};
use super::root::join;
use super::{Root, append, renames};
use crate::effects::Evidence;
use crate::error::Result;
use crate::model::{Bytes, Digest, Finding, Payload, Witness};
use crate::store::Store;
use crate::sys::{Disk, OsError};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileWitness {
    pub(crate) root: String,
    #[serde(flatten)]
    pub(super) method: Method,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Method {
    Append(Append),
    Routes(Vec<Route>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Append {
    pub(super) path: String,
    #[serde(flatten)]
    pub(super) identity: Identity,
    /// The file's length before.
    pub(super) offset: u64,
    /// Its change time before.
    pub(super) changed: i64,
    pub(super) content: Bytes,
}

/// The names that one object goes through, one rename at a time.
///
/// | | `from` | `via` | `to` |
/// |---|---|---|---|
/// | made or replaced | | its stage | its path |
/// | deleted | its path | a name of ours | |
/// | moved | its old path | a name of ours, if it must wait for others | its new path |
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
}

/// The routes as they are carried out. A file that goes aside travels as a deleted one does, and
/// its replacement as a new one does.
pub(super) fn as_travelled(routes: &[Route]) -> Vec<Route> {
    let mut travelled = Vec::new();
    for mut route in routes.iter().cloned() {
        if let Some(aside) = route.aside.take()
            && let Some(object) = route.replaces.take()
        {
            let (from, via) = (route.to.clone(), Some(aside));
            travelled.push(Route { object, from, via, to: None, replaces: None, aside: None });
        }
        travelled.push(route);
    }
    travelled
}

impl Route {
    pub(super) fn names(&self) -> Vec<&str> {
        [&self.from, &self.via, &self.to].into_iter().flatten().map(String::as_str).collect()
    }

    /// The path that a person knows it by.
    pub(super) fn path(&self) -> &str {
        self.to.as_ref().or(self.from.as_ref()).map_or("", String::as_str)
    }
}

impl FileWitness {
    /// Carries out the effect. The changes come back too if it applied.
    pub(crate) fn apply(&mut self, root: &Root) -> (Evidence, Option<FileChanges>) {
        let evidence = match &mut self.method {
            Method::Append(append) => append::apply(root, append),
            Method::Routes(routes) => renames::apply(root, &as_travelled(routes)),
        };
        self.with_changes(evidence)
    }

    /// Finds out what became of the effect. With `may_finish`, work that was cut off halfway is
    /// finished or taken back, and the answer is made durable.
    pub(crate) fn recover(&self, disk: &Arc<dyn Disk>, may_finish: bool) -> Evidence {
        let evidence = Root::open(disk, &self.root).and_then(|root| match &self.method {
            Method::Append(append) => append::recover(&root, append, may_finish),
            Method::Routes(routes) => renames::recover(&root, &as_travelled(routes), may_finish),
        });
        let unreadable = |error: std::io::Error| Evidence {
            disk_failed: matches!(OsError::of(&error), Some(OsError::DEVICE | OsError::NO_SPACE)),
            ..Evidence::unknown(format!(
                "the files under {:?} cannot be examined: {error}",
                self.root
            ))
        };
        self.with_changes(evidence.unwrap_or_else(unreadable)).0
    }

    /// `None` unless it is a file effect's.
    pub(crate) fn of(
        store: &(dyn Store + 'static),
        witness: Option<&Witness>,
    ) -> Result<Option<Self>> {
        let Some(Witness::Files(witness)) = witness else { return Ok(None) };
        store.get(witness).map(Some)
    }

    /// Whether it is an append whose bytes were never found, as when a person has settled it. What
    /// is at its offset may be another's.
    pub(crate) fn is_unplaced(&self, result: Option<&Payload>) -> bool {
        matches!(self.method, Method::Append(_)) && result.is_none()
    }

    /// An outside writer may have got in before an append. Its result says where our bytes went.
    pub(crate) fn corrected_by(
        mut self,
        store: &(dyn Store + 'static),
        result: Option<&Payload>,
    ) -> Result<Self> {
        if let (Method::Append(append), Some(result)) = (&mut self.method, result) {
            let offset =
                store.get::<FileChanges>(result)?.changes.first().and_then(|change| change.offset);
            append.offset = offset.unwrap_or(append.offset);
        }
        Ok(self)
    }

    /// The same witness, with its paths relative to `root`, which is its own root or one above it.
    pub(super) fn seen_from(&self, root: &str) -> Self {
        let below = self.root.strip_prefix(root).unwrap_or_default().trim_start_matches('/');
        let mut method = self.method.clone();
        let paths: Vec<&mut String> = match &mut method {
            Method::Append(append) => vec![&mut append.path],
            Method::Routes(routes) => {
                routes.iter_mut().flat_map(|it| [&mut it.from, &mut it.to]).flatten().collect()
            }
        };
        paths.into_iter().for_each(|path| *path = join(below, path));
        Self { root: root.to_owned(), method }
    }

    /// Whether applying it leaves anything under a temporary name.
    pub(crate) fn displaces_anything(&self) -> bool {
        matches!(&self.method, Method::Routes(routes) if routes.iter().any(|r| r.to.is_none() || r.replaces.is_some()))
    }

    /// What it replaces or deletes, by path. The journal keeps a copy of each such file.
    pub(crate) fn displaced(&self) -> Vec<(&str, &Content)> {
        let Method::Routes(routes) = &self.method else { return Vec::new() };
        let displaced = routes.iter().filter_map(|route| {
            let deleted = route.to.is_none().then_some(&route.object);
            Some((route.path(), &route.replaces.as_ref().or(deleted)?.content))
        });
        displaced.collect()
    }

    /// The file whose place it takes at `path`.
    pub(crate) fn replaced(&self, path: &str) -> Option<&Content> {
        let Method::Routes(routes) = &self.method else { return None };
        let route = routes.iter().find(|route| route.to.as_deref() == Some(path))?;
        Some(&route.replaces.as_ref()?.content)
    }

    pub(crate) fn appended(&self) -> Option<&[u8]> {
        if let Method::Append(append) = &self.method { Some(&append.content.0) } else { None }
    }

    pub(crate) fn changes(&self) -> FileChanges {
        let mut changes = match &self.method {
            Method::Routes(routes) => routes.iter().map(change_of).collect(),
            Method::Append(Append { path, offset, content, .. }) => {
                let added =
                    Content::File { blake3: Digest::of(&content.0), bytes: content.0.len() as u64 };
                vec![FileChange {
                    offset: Some(*offset),
                    ..FileChange::new(ChangeKind::Appended, path, &added)
                }]
            }
        };
        // A path that is vacated and filled again is listed in that order.
        changes.sort_by_key(|change| (change.path.clone(), change.kind != ChangeKind::Deleted));
        FileChanges { changes }
    }

    /// The users' paths, without our temporary names.
    pub(crate) fn paths(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        match &self.method {
            Method::Append(append) => Box::new([append.path.as_str()].into_iter()),
            Method::Routes(routes) => Box::new(
                routes
                    .iter()
                    .flat_map(|route| [&route.from, &route.to])
                    .flatten()
                    .map(String::as_str),
            ),
        }
    }

    fn with_changes(&self, evidence: Evidence) -> (Evidence, Option<FileChanges>) {
        if evidence.finding != Finding::Applied {
            return (evidence, None);
        }
        let changes = self.changes();
        (evidence.with_result(&changes), Some(changes))
    }
}

fn change_of(route: &Route) -> FileChange {
    let kind = match (&route.from, &route.to, &route.replaces) {
        (Some(_), Some(_), _) => ChangeKind::Moved,
        (_, None, _) => ChangeKind::Deleted,
        (None, Some(_), Some(_)) => ChangeKind::Replaced,
        (None, Some(_), None) => ChangeKind::Created,
    };
    let from = route.from.clone().filter(|_| kind == ChangeKind::Moved);
    FileChange { from, ..FileChange::new(kind, route.path(), &route.object.content) }
}
