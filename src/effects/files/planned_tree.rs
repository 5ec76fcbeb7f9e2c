//! What each path holds now and what it is to hold, and the routes that lead from one to the other.
//!
//! Only the paths that the work has looked at are listed. Whatever else lies in a folder goes where
//! that folder goes, so moving a folder reads none of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use encoding_rs::Encoding;

use super::mode::ModeChange;
use super::object::{Attributes, Content, Object};
use super::piece_table::PieceTable;
use super::root::{Root, ancestors, join, parent};
use crate::sys;

#[derive(Debug, Default)]
pub(crate) struct PlannedTree {
    /// What is on the disk. An object that no entry of `after` names is to be removed.
    before: BTreeMap<String, Option<Object>>,
    after: BTreeMap<String, Option<Planned>>,
    /// The entries of `after` that were overwritten since the last savepoint, oldest first.
    overwritten: Option<Vec<(String, Option<Option<Planned>>)>>,
    /// The encodings that steps have named, by path. A preview needs them.
    pub(super) encodings: BTreeMap<String, &'static Encoding>,
}

#[derive(Clone, Debug)]
pub(super) enum Planned {
    /// The object that was at this path before the work, and the mode that it is to get.
    Original(String, Option<u32>),
    /// An object to be made.
    New(NewContent, NewAttributes),
}

#[derive(Clone, Debug)]
pub(super) enum NewContent {
    File(PieceTable),
    Link(String),
    Dir,
}

#[derive(Clone, Debug)]
pub(super) enum NewAttributes {
    /// Those of any new file, with these changes to its mode.
    Usual(Vec<ModeChange>),
    /// Those of the file that it replaces. All of them must be kept.
    Kept(Attributes),
    /// Those of an object that was removed. Getting its content back matters more than its owner.
    Restored(Attributes),
}

impl NewAttributes {
    pub(super) const USUAL: Self = Self::Usual(Vec::new());

    fn is_usual(&self) -> bool {
        matches!(self, Self::Usual(changes) if changes.is_empty())
    }
}

/// An object that has been taken out of the tree, with the entries below it by relative path.
pub(super) struct Subtree {
    pub(super) top: Planned,
    below: Vec<(String, Option<Planned>)>,
}

impl From<Planned> for Subtree {
    fn from(top: Planned) -> Self {
        Self { top, below: Vec::new() }
    }
}

/// What happens to one object.
pub(super) enum PlannedRoute<'a> {
    Create {
        new: NewObject<'a>,
        /// The file that it takes the place of.
        replaces: Option<&'a Object>,
        /// For a folder, the objects that are made in it before it is put in place.
        inside: Vec<NewObject<'a>>,
    },
    Delete {
        path: &'a str,
        object: &'a Object,
        inside: Vec<(&'a str, &'a Object)>,
    },
    Move {
        from: &'a str,
        to: &'a str,
        object: &'a Object,
        /// Whether it can go there in one rename, without waiting for another object.
        is_direct: bool,
    },
    SetMode {
        path: &'a str,
        object: &'a Object,
        mode: u32,
    },
}

#[derive(Clone, Copy)]
pub(super) struct NewObject<'a> {
    pub(super) path: &'a str,
    pub(super) content: &'a NewContent,
    pub(super) attributes: &'a NewAttributes,
}

impl<'a> PlannedRoute<'a> {
    pub(super) fn paths(&self) -> Vec<&'a str> {
        match self {
            Self::Create { new, inside, .. } => {
                [new].into_iter().chain(inside).map(|new| new.path).collect()
            }
            Self::Delete { path, inside, .. } => {
                [*path].into_iter().chain(inside.iter().map(|(path, _)| *path)).collect()
            }
            Self::Move { from, to, .. } => vec![from, to],
            Self::SetMode { path, .. } => vec![path],
        }
    }
}

impl PlannedTree {
    /// What is to be at `path`, after the steps so far.
    pub(super) fn look(&mut self, root: &Root, path: &str) -> io::Result<Option<&Planned>> {
        if !self.after.contains_key(path) {
            let mut planned = None;
            if let Some(origin) = self.origin_of(path) {
                let object = Object::read(root, &origin)?;
                planned = object.is_some().then(|| Planned::Original(origin.clone(), None));
                self.before.insert(origin, object);
            }
            self.set(path.to_owned(), Some(planned));
        }
        Ok(self.planned(path))
    }

    /// If the disk has `path` only in another spelling, takes `path` for free and returns that
    /// spelling. The work must then take that out.
    pub(super) fn look_exactly(&mut self, root: &Root, path: &str) -> io::Result<Option<String>> {
        let origin = self.origin_of(path).filter(|_| !self.is_known(path));
        let Some(origin) = origin else { return Ok(None) };
        if root.stat(&origin)?.is_none() {
            return Ok(None);
        }
        let (dir, name) = root.locate(&origin)?;
        let mut names = dir.list()?;
        names.sort_unstable();
        let Some(stored) = sys::other_spelling(&names, name) else { return Ok(None) };
        self.before.insert(origin, None);
        self.set(path.to_owned(), Some(None));
        Ok(Some(join(parent(path), stored)))
    }

    /// Like `look`, for a path that has been looked at.
    pub(super) fn planned(&self, path: &str) -> Option<&Planned> {
        self.after.get(path)?.as_ref()
    }

    pub(super) fn is_known(&self, path: &str) -> bool {
        self.after.contains_key(path)
    }

    /// The object that is at `path` on the disk, if it has been looked at.
    pub(super) fn found(&self, path: &str) -> Option<&Object> {
        self.before.get(path)?.as_ref()
    }

    /// Where on the disk the object is that ends up at `path` if no step names it. `None` if the
    /// folder above it is new or gone.
    pub(super) fn origin_of(&self, path: &str) -> Option<String> {
        let Some(dir) = ancestors(path).find(|dir| self.is_known(dir)) else {
            return Some(path.to_owned());
        };
        let Planned::Original(origin, _) = self.planned(dir)? else { return None };
        (self.found(origin)?.content == Content::Dir)
            .then(|| format!("{origin}{}", &path[dir.len()..]))
    }

    /// The paths below `folder` that have been looked at, and are to hold something.
    pub(super) fn planned_below(&self, folder: &str) -> impl Iterator<Item = &str> {
        self.below(folder).filter(|(_, planned)| planned.is_some()).map(|(path, _)| path.as_str())
    }

    /// The paths that the work has looked at, and at which the disk has nothing.
    pub(super) fn new_paths(&self) -> impl Iterator<Item = &str> {
        let is_found =
            |path: &str| self.origin_of(path).is_some_and(|it| self.found(&it).is_some());
        self.after.keys().map(String::as_str).filter(move |path| !is_found(path))
    }

    fn below(&self, folder: &str) -> impl Iterator<Item = (&String, &Option<Planned>)> {
        // `0` is the character after `/`.
        self.after.range(format!("{folder}/")..format!("{folder}0"))
    }

    /// Takes out what is at `path`, which has been looked at, with all that is below it.
    pub(super) fn take(&mut self, path: &str) -> Option<Subtree> {
        let below = self.take_below(path);
        Some(Subtree { top: self.set(path.to_owned(), Some(None))??, below })
    }

    fn take_below(&mut self, folder: &str) -> Vec<(String, Option<Planned>)> {
        let paths = Vec::from_iter(self.below(folder).map(|(path, _)| path.clone()));
        let take = |path: String| (path[folder.len()..].to_owned(), self.set(path, None).flatten());
        paths.into_iter().map(take).collect()
    }

    /// Puts an object at `path`, which is free.
    pub(super) fn put(&mut self, path: &str, Subtree { top, below }: Subtree) {
        self.take_below(path);
        self.replace(path, top);
        for (rest, planned) in below {
            self.set(format!("{path}{rest}"), Some(planned));
        }
    }

    /// Changes what is planned for `path`, and nothing below it.
    pub(super) fn replace(&mut self, path: &str, planned: Planned) {
        self.set(path.to_owned(), Some(Some(planned)));
    }

    fn set(&mut self, path: String, entry: Option<Option<Planned>>) -> Option<Option<Planned>> {
        let old = match entry {
            Some(entry) => self.after.insert(path.clone(), entry),
            None => self.after.remove(&path),
        };
        if let Some(overwritten) = &mut self.overwritten {
            overwritten.push((path, old.clone()));
        }
        old
    }

    pub(super) fn set_savepoint(&mut self) {
        self.overwritten = Some(Vec::new());
    }

    pub(super) fn return_to_savepoint(&mut self) {
        for (path, entry) in self.overwritten.take().into_iter().flatten().rev() {
            self.set(path, entry);
        }
    }

    /// The folders above `path` that are the same before and after the work, outermost first.
    fn staying_ancestors<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        ancestors(path).rev().take_while(|dir| match self.after.get(*dir) {
            Some(Some(Planned::Original(origin, _))) => origin == dir,
            Some(_) => false,
            None => true,
        })
    }

    fn has_same_folder(&self, path: &str) -> bool {
        self.staying_ancestors(path).count() == ancestors(path).count()
    }

    /// The folder for a route's temporary name, if it needs one. That is the nearest folder that
    /// exists both before and after.
    pub(super) fn via_dir<'a>(&self, route: &PlannedRoute<'a>) -> Option<&'a str> {
        let path = match route {
            PlannedRoute::Create { new, .. } => new.path,
            PlannedRoute::Delete { path, .. }
            | PlannedRoute::Move { from: path, is_direct: false, .. } => path,
            PlannedRoute::Move { .. } | PlannedRoute::SetMode { .. } => return None,
        };
        Some(self.staying_ancestors(path).last().unwrap_or(""))
    }

    /// The paths whose folders must be durable for the plan to hold.
    pub(super) fn relied_on(&self) -> impl Iterator<Item = &str> {
        self.before.iter().flat_map(|(path, found)| {
            let is_unchanged = match self.planned(path) {
                Some(Planned::Original(origin, _)) => origin == path,
                planned => planned.is_none() && found.is_none(),
            };
            ancestors(path).chain(is_unchanged.then_some(path.as_str()))
        })
    }

    /// The objects that get a new mode although they, or a folder above them, are moved.
    pub(super) fn moved_with_new_mode(&self) -> Vec<String> {
        let is_moved = |(path, planned): &(&String, &Option<Planned>)| match planned {
            Some(Planned::Original(origin, Some(_))) => {
                origin != *path || !self.has_same_folder(path)
            }
            _ => false,
        };
        self.after.iter().filter(is_moved).map(|(path, _)| path.clone()).collect()
    }

    /// One route for each object that comes, goes, moves or gets a new mode. What is in a folder
    /// shares the folder's route where it can.
    pub(super) fn routes(&self) -> Vec<PlannedRoute<'_>> {
        let kept = BTreeSet::from_iter(self.after.values().filter_map(|planned| match planned {
            Some(Planned::Original(origin, _)) => Some(origin.as_str()),
            _ => None,
        }));
        let mut routes = Vec::new();
        // The folders that are made or deleted whole, each with the index of its route.
        let (mut made, mut deleted) = (BTreeMap::new(), BTreeMap::new());
        for path in BTreeSet::from_iter(self.before.keys().chain(self.after.keys())) {
            let path = path.as_str();
            let mut displaced = self.found(path).filter(|_| !kept.contains(path));
            match self.planned(path) {
                None => {}
                Some(Planned::Original(origin, mode)) => {
                    routes.extend(self.route_of_original(origin, path, *mode));
                }
                Some(Planned::New(content, attributes)) => {
                    let new = NewObject { path, content, attributes };
                    let outer = made.get(parent(path)).copied();
                    // A folder's own mode may forbid adding to it once it is in place.
                    if matches!(content, NewContent::Dir)
                        && (outer.is_some() || !attributes.is_usual())
                    {
                        made.insert(path, outer.unwrap_or(routes.len()));
                    }
                    if let Some(PlannedRoute::Create { inside, .. }) =
                        outer.map(|index| &mut routes[index])
                    {
                        inside.push(new);
                    } else {
                        let replaces = displaced.take_if(|old| {
                            matches!(content, NewContent::File(_))
                                && matches!(old.content, Content::File { .. })
                                && self.has_same_folder(path)
                        });
                        routes.push(PlannedRoute::Create { new, replaces, inside: Vec::new() });
                    }
                }
            }
            let Some(object) = displaced else { continue };
            let outer = deleted.get(parent(path)).copied();
            if object.content == Content::Dir {
                deleted.insert(path, outer.unwrap_or(routes.len()));
            }
            match outer.map(|index| &mut routes[index]) {
                Some(PlannedRoute::Delete { inside, .. }) => inside.push((path, object)),
                _ => routes.push(PlannedRoute::Delete { path, object, inside: Vec::new() }),
            }
        }
        routes
    }

    fn route_of_original<'a>(
        &'a self,
        from: &'a str,
        to: &'a str,
        mode: Option<u32>,
    ) -> Option<PlannedRoute<'a>> {
        let object = self.found(from)?;
        if self.origin_of(to).as_deref() == Some(from) {
            return mode.map(|mode| PlannedRoute::SetMode { path: to, object, mode });
        }
        let is_direct =
            self.found(to).is_none() && self.planned(from).is_none() && self.has_same_folder(from);
        Some(PlannedRoute::Move { from, to, object, is_direct })
    }
}
