//! What a file effect records with `executing`. It is part of the stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Root;
use super::append::{self, Append};
use super::change::{ChangeKind, FileChange, FileChanges};
use super::object::Content;
use super::renames::{self, Route, split_asides};
use super::root::join;
use crate::effects::Evidence;
use crate::error::Result;
use crate::model::{Finding, Payload, Witness};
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

impl FileWitness {
    /// Carries out the effect. If it applied, the changes are returned too.
    pub(crate) fn apply(&mut self, root: &Root) -> (Evidence, Option<FileChanges>) {
        let evidence = match &mut self.method {
            Method::Append(append) => append::apply(root, append),
            Method::Routes(routes) => renames::apply(root, &split_asides(routes)),
        };
        self.with_changes(evidence)
    }

    /// Finds out what became of the effect. With `may_finish`, work that was interrupted is
    /// finished or rolled back, and the answer is made durable.
    pub(crate) fn recover(&self, disk: &Arc<dyn Disk>, may_finish: bool) -> Evidence {
        let evidence = Root::open(disk, &self.root).and_then(|root| match &self.method {
            Method::Append(append) => append::recover(&root, append, may_finish),
            Method::Routes(routes) => renames::recover(&root, &split_asides(routes), may_finish),
        });
        let unreadable = |error: std::io::Error| {
            let disk_failed =
                matches!(OsError::of(&error), Some(OsError::DEVICE | OsError::NO_SPACE));
            let why = format!("the files under {:?} cannot be examined: {error}", self.root);
            Evidence { disk_failed, ..Evidence::unknown(why) }
        };
        self.with_changes(evidence.unwrap_or_else(unreadable)).0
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
        self.routes().iter().any(|route| route.displaced().is_some())
    }

    /// What it replaces or deletes, by path. The journal keeps a copy of each such file.
    pub(crate) fn displaced(&self) -> Vec<(&str, &Content)> {
        self.routes().iter().filter_map(|it| Some((it.path(), &it.displaced()?.content))).collect()
    }

    /// The file that the effect replaces at `path`.
    pub(crate) fn replaced(&self, path: &str) -> Option<&Content> {
        let route = self.routes().iter().find(|route| route.to.as_deref() == Some(path))?;
        Some(&route.replaces.as_ref()?.content)
    }

    pub(super) fn routes(&self) -> &[Route] {
        if let Method::Routes(routes) = &self.method { routes } else { &[] }
    }

    pub(crate) fn appended(&self) -> Option<&[u8]> {
        if let Method::Append(append) = &self.method { Some(&append.content.0) } else { None }
    }

    pub(crate) fn changes(&self) -> FileChanges {
        let mut changes = match &self.method {
            Method::Routes(routes) => routes.iter().map(Route::change).collect(),
            Method::Append(append) => vec![FileChange {
                kind: ChangeKind::Appended,
                path: append.path.clone(),
                from: None,
                offset: Some(append.offset),
                content: Content::of_bytes(&append.content.0),
            }],
        };
        // A path that is vacated and filled again is listed in that order.
        changes.sort_by_key(|change| (change.path.clone(), change.kind != ChangeKind::Deleted));
        FileChanges { changes }
    }

    /// The users' paths, without our temporary names.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        let appended = if let Method::Append(it) = &self.method { Some(&it.path) } else { None };
        let renamed = self.routes().iter().flat_map(|route| [&route.from, &route.to]).flatten();
        appended.into_iter().chain(renamed).map(String::as_str)
    }

    fn with_changes(&self, evidence: Evidence) -> (Evidence, Option<FileChanges>) {
        if evidence.finding != Finding::Applied {
            return (evidence, None);
        }
        let changes = self.changes();
        (evidence.with_result(&changes), Some(changes))
    }
}
