//! What a file effect records with `executing`. It is part of the stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Root;
use super::append::{self, Append};
use super::change::{ChangeKind, FileChange, FileChanges};
use super::object::Content;
use super::piece_table::Sources;
use super::renames;
use super::root::{below, join};
use super::route::{Route, split_asides};
use crate::effects::Evidence;
use crate::error::Result;
use crate::model::{Digest, Finding, Payload, Witness};
use crate::store::Store;
use crate::sys::{Disk, OsError, may_be_in_use};

/// A result counts the contents of a larger folder, and does not list them.
const MOST_LISTED: usize = 100;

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

impl FileWitness {
    /// The witness of an operation that changes no file.
    pub(crate) fn empty(root: &Root) -> Self {
        Self { root: root.path.clone(), method: Method::Routes(Vec::new()) }
    }

    /// Carries out the effect. If it applied, the changes are returned too.
    pub(crate) fn apply(
        &mut self,
        root: &Root,
        store: &dyn Store,
    ) -> (Evidence, Option<FileChanges>) {
        let evidence = match &mut self.method {
            Method::Append(append) => append::apply(root, append),
            Method::Routes(routes) => {
                renames::apply(Sources { root, store: Some(store) }, &split_asides(routes))
            }
        };
        if evidence.finding != Finding::Applied {
            return (evidence, None);
        }
        let changes = FileChanges { changed_since: self.read_back(root), ..self.result() };
        (evidence.with_result(&changes), Some(changes))
    }

    /// The new files that are not as they were written. Each was intact just before its rename, and
    /// the rename was seen to happen, so the effect has applied and another program came after it.
    fn read_back(&self, root: &Root) -> Vec<String> {
        let made =
            self.all_routes().filter(|route| route.from.is_none() && route.in_place.is_none());
        let differs =
            |route: &&Route| matches!(route.object.content.is_at(root, route.path()), Ok(false));
        made.filter(differs).map(|route| route.path().to_owned()).collect()
    }

    /// Finds out what became of the effect. With `may_finish`, work that was interrupted is
    /// finished or rolled back, and the answer is made durable.
    pub(crate) fn recover(
        &self,
        disk: &Arc<dyn Disk>,
        store: &dyn Store,
        may_finish: bool,
    ) -> Evidence {
        let evidence = Root::open(disk, &self.root).and_then(|root| match &self.method {
            Method::Append(append) => append::recover(&root, append, may_finish),
            Method::Routes(routes) => {
                let sources = Sources { root: &root, store: Some(store) };
                renames::recover(sources, &split_asides(routes), may_finish)
            }
        });
        let unreadable = |error: std::io::Error| {
            let disk_failed = may_be_in_use(&error)
                || matches!(OsError::of(&error), Some(OsError::DEVICE | OsError::NO_SPACE));
            let why = format!("the files under {:?} cannot be examined: {error}", self.root);
            Evidence { disk_failed, ..Evidence::unknown(why) }
        };
        match evidence.unwrap_or_else(unreadable) {
            found if found.finding == Finding::Applied => found.with_result(&self.result()),
            found => found,
        }
    }

    /// Loads a stored witness. Returns `None` unless it is the witness of a file effect.
    pub(crate) fn of(
        store: &(dyn Store + 'static),
        witness: Option<&Witness>,
    ) -> Result<Option<Self>> {
        let Some(Witness::Files(witness)) = witness else { return Ok(None) };
        store.get(witness).map(Some)
    }

    /// Whether this is an append whose bytes were never found, as when a person has resolved it.
    /// The bytes at its offset may then be another writer's.
    pub(crate) fn is_unplaced(&self, result: Option<&Payload>) -> bool {
        matches!(self.method, Method::Append(_)) && result.is_none()
    }

    /// Takes the offset of an append from its result, since another writer may have appended first.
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
        let prefix = |path: &mut String| *path = join(below(root, &self.root), path);
        let prefix_ends = |it: &mut Route| it.from.iter_mut().chain(&mut it.to).for_each(prefix);
        let mut method = self.method.clone();
        match &mut method {
            Method::Append(append) => prefix(&mut append.path),
            Method::Routes(routes) => routes.iter_mut().for_each(|route| {
                prefix_ends(route);
                route.inside.iter_mut().for_each(prefix_ends);
            }),
        }
        Self { root: root.to_owned(), method }
    }

    /// Whether applying it leaves anything under a temporary name.
    pub(crate) fn displaces_anything(&self) -> bool {
        self.routes().iter().any(|route| route.displaced().is_some())
    }

    /// What it replaces or deletes, by path. The journal keeps a copy of each such file.
    pub(crate) fn displaced(&self) -> Vec<(&str, &Content)> {
        self.all_routes().filter_map(|it| Some((it.path(), &it.displaced()?.content))).collect()
    }

    /// The blobs that an undo or a recovery of it needs.
    pub(crate) fn copies(&self) -> impl Iterator<Item = Digest> {
        let overwritten =
            self.all_routes().filter(|it| it.in_place.is_some() && !it.only_sets_mode());
        let objects = self.all_routes().filter_map(Route::displaced);
        objects.chain(overwritten.map(|route| &route.object)).filter_map(|it| match it.content {
            Content::File { blake3, .. } => Some(blake3),
            _ => None,
        })
    }

    /// The file that the effect replaces at `path`.
    pub(crate) fn replaced(&self, path: &str) -> Option<&Content> {
        let route = self.routes().iter().find(|route| route.to.as_deref() == Some(path))?;
        Some(&route.replaces.as_ref()?.content)
    }

    pub(super) fn routes(&self) -> &[Route] {
        if let Method::Routes(routes) = &self.method { routes } else { &[] }
    }

    /// The routes, each followed by those of the objects in its folder.
    pub(super) fn all_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes().iter().flat_map(|route| [route].into_iter().chain(&route.inside))
    }

    /// The old and the new path of each folder that it moves.
    pub(crate) fn moved_folders(&self) -> impl Iterator<Item = (&str, &str)> {
        let folders = self.routes().iter().filter(|route| route.object.content == Content::Dir);
        folders.filter_map(|route| route.from.as_deref().zip(route.to.as_deref()))
    }

    pub(crate) fn appended(&self) -> Option<&[u8]> {
        if let Method::Append(append) = &self.method { Some(&append.content.0) } else { None }
    }

    /// Every change, including one for each path in a folder that is deleted or restored.
    pub(crate) fn changes(&self) -> FileChanges {
        self.changes_listing(usize::MAX)
    }

    fn result(&self) -> FileChanges {
        self.changes_listing(MOST_LISTED)
    }

    fn changes_listing(&self, most_per_folder: usize) -> FileChanges {
        let of_route = |route: &Route| match route.inside.len() {
            count if count > most_per_folder => {
                vec![FileChange { entries: Some(count), ..route.change() }]
            }
            _ => [route].into_iter().chain(&route.inside).map(Route::change).collect(),
        };
        let mut changes = match &self.method {
            Method::Routes(routes) => routes.iter().flat_map(of_route).collect(),
            Method::Append(Append { path, offset, content, .. }) => vec![FileChange {
                offset: Some(*offset),
                ..FileChange::new(ChangeKind::Appended, path, Content::of_bytes(&content.0))
            }],
        };
        // A path that is vacated and filled again is listed in that order.
        changes
            .sort_by_cached_key(|change| (change.path.clone(), change.kind != ChangeKind::Deleted));
        FileChanges { changes, changed_since: Vec::new() }
    }

    /// The users' paths, without our temporary names.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        let appended = if let Method::Append(it) = &self.method { Some(&it.path) } else { None };
        let renamed = self.all_routes().flat_map(|route| [&route.from, &route.to]).flatten();
        appended.into_iter().chain(renamed).map(String::as_str)
    }
}
