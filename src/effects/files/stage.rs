//! The temporary files of an attempt: naming them, writing them, and removing them at the end.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::append;
use super::mode::ModeChange;
use super::object::{self, Attributes, Content, Identity, Object, is_not_allowed};
use super::piece_table::{PieceTable, Sources};
use super::plan::Plan;
use super::planned_tree::{NewAttributes, NewContent, NewObject, PlannedRoute, PlannedTree};
use super::refusal::{CHANGED_MEANWHILE, OrFail, Refusal, fail};
use super::root::{Root, STAGE_PREFIX, STAGE_SUFFIX, join, parent};
use super::route::{InPlace, Route, split_asides};
use super::witness::{FileWitness, Method};
use crate::model::{Digest, OperationId};
use crate::store::Store;
use crate::sys::{self, Access, Disk, File, FileReader, Rename, if_present};

/// The temporary names of one attempt. They are on record before any of them exists.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stages {
    root: String,
    names: Vec<String>,
}

impl Stages {
    /// The same attempt always gets the same names. A power cut may lose the record of the names
    /// and keep the files. The retry then uses the same names, and so removes those files.
    ///
    /// If several machines share the journal, that record is durable and the names are new each time.
    /// A disconnected caller may still be writing or removing its files when another takes over.
    pub(crate) fn name(
        root: &Root,
        plan: &Plan,
        store: &dyn Store,
        id: &OperationId,
        attempt: u32,
    ) -> Self {
        let salt = if store.spans_machines() { Uuid::now_v7() } else { store.journal_id() };
        let tag = Digest::of(format!("{salt} {attempt} {id}").as_bytes());
        let dirs = match plan {
            Plan::Append { .. } => Vec::new(),
            Plan::Renames(tree) => {
                // A second name for each replaced file comes after all the first names.
                let routes = tree.routes();
                let replacing = routes.iter().filter(|route| {
                    matches!(route, PlannedRoute::Create { replaces: Some(_), .. })
                });
                routes.iter().chain(replacing).filter_map(|route| tree.via_dir(route)).collect()
            }
        };
        let name = |(dir, n)| join(dir, &format!("{STAGE_PREFIX}{tag:.20}-{n}{STAGE_SUFFIX}"));
        Self { root: root.path.clone(), names: dirs.into_iter().zip(0..).map(name).collect() }
    }
}

/// Writes the plan's new content durably, and returns the witness. No path of the user's changes yet.
pub(crate) fn stage(
    root: &Root,
    plan: &Plan,
    stages: &Stages,
    store: &dyn Store,
    id: &OperationId,
) -> Result<FileWitness, Refusal> {
    let method = match plan {
        Plan::Append { path, content, .. } => {
            Method::Append(append::prepare(root, path, content).or_fail("open", path)?)
        }
        Plan::Renames(tree) => Method::Routes(
            Stager { root, store, id, can_exchange: BTreeMap::new() }.routes(tree, stages)?,
        ),
    };
    Ok(FileWitness { root: root.path.clone(), method })
}

struct Stager<'a> {
    root: &'a Root,
    store: &'a dyn Store,
    id: &'a OperationId,
    /// What has been found out so far, by folder.
    can_exchange: BTreeMap<String, bool>,
}

impl Stager<'_> {
    fn routes(&mut self, tree: &PlannedTree, stages: &Stages) -> Result<Vec<Route>, Refusal> {
        let planned = tree.routes();
        let first_names = planned.iter().filter_map(|route| tree.via_dir(route)).count();
        let (mut names, mut second_names) =
            (stages.names.iter(), stages.names[first_names..].iter());
        let mut routes = Vec::new();
        for route in planned {
            let via = tree.via_dir(&route).and_then(|_| names.next()).cloned();
            let stage = via.as_deref().unwrap_or_default();
            routes.push(match route {
                PlannedRoute::Create { new, replaces: Some(old), .. } => {
                    let second = second_names.next().expect("each replaced file has a second name");
                    self.replacement(new, old, stage, second)?
                }
                PlannedRoute::Create { new, inside, .. } => self.creation(new, &inside, stage)?,
                PlannedRoute::Delete { path, object, inside } => {
                    let deletion = |(path, object)| {
                        self.back_up(path, object).map(|kept| Route::new(kept, Some(path), None))
                    };
                    let inside = inside.into_iter().map(deletion).collect::<Result<_, _>>()?;
                    Route { via, inside, ..deletion((path, object))? }
                }
                PlannedRoute::Move { from, to, object, .. } => {
                    Route { via, ..Route::new(object.clone(), Some(from), Some(to)) }
                }
                PlannedRoute::SetMode { path, object, mode } => {
                    let old = self.with_attributes(path, object)?.0;
                    self.in_place(path, object.content.clone(), Some(mode), old)?
                }
            });
        }
        let made = routes.iter().filter(|route| route.from.is_none()).flat_map(|route| {
            let inside = route.via.iter().flat_map(|stage| route.inside_at(stage));
            inside.map(|(path, _)| path).chain(route.via.clone())
        });
        let made = Vec::from_iter(made);
        // Otherwise a power cut could lose a stage, which would look as if it had been published.
        // It could also lose a folder that someone else has just made, with all that we put in it.
        self.root
            .sync_parents(made.iter().map(String::as_str).chain(tree.relied_on()))
            .or_fail("sync the folders in", &self.root.path)?;
        Ok(routes)
    }

    /// A folder gets its own attributes last, since its mode may forbid adding to it.
    fn creation(
        &self,
        new: NewObject<'_>,
        inside: &[NewObject<'_>],
        stage: &str,
    ) -> Result<Route, Refusal> {
        self.root.remove_all(stage).or_fail("write", new.path)?;
        let all = || [&new].into_iter().chain(inside);
        let staged = |one: &NewObject<'_>| format!("{stage}{}", &one.path[new.path.len()..]);
        for folder in all().filter(|one| matches!(one.content, NewContent::Dir)) {
            let (path, mode) = (staged(folder), first_mode(folder.attributes, 0o777));
            let made = self.root.locate(&path).and_then(|(dir, name)| dir.create_dir(name, mode));
            made.or_fail("write", folder.path)?;
        }
        let mut routes = Vec::new();
        for one in all().rev() {
            let object = self.create(&staged(one), *one).or_fail("write", one.path)?;
            routes.push(Route::new(Object { attributes: None, ..object }, None, Some(one.path)));
        }
        let top = routes.pop().expect("the outermost object is the last");
        routes.reverse();
        Ok(Route { via: Some(stage.to_owned()), inside: routes, ..top })
    }

    /// A new file takes the old one's place if it can. Otherwise the old one is overwritten.
    fn replacement(
        &mut self,
        new: NewObject<'_>,
        old: &Object,
        stage: &str,
        second: &str,
    ) -> Result<Route, Refusal> {
        let path = new.path;
        let why_not = match self.stage_replacement(new, stage, second) {
            Ok((mut object, can_exchange)) => {
                let old = self.back_up(path, old)?;
                object.attributes.take_if(|new| old.attributes.as_ref() == Some(new));
                let (via, aside) =
                    (Some(stage.to_owned()), (!can_exchange).then(|| second.to_owned()));
                let route = Route::new(object, None, Some(path));
                return Ok(Route { via, aside, replaces: Some(old), ..route });
            }
            Err(error) => error,
        };
        let (NewContent::File(body), true) = (new.content, is_not_allowed(&why_not)) else {
            return Err(why_not).or_fail("write", path);
        };
        self.root.remove(stage).or_fail("write", path)?;
        self.root.open_file(path, Access::ReadWrite).or_fail("write", path)?;
        let old = self.back_up(path, old)?;
        let mode = match new.attributes {
            NewAttributes::Kept(it) | NewAttributes::Restored(it) => Some(it.mode),
            NewAttributes::Usual(changes) => {
                old.attributes.as_ref().map(|it| changed(it.mode, changes))
            }
        };
        self.in_place(path, self.keep(path, body)?, mode, old)
    }

    /// Also returns whether the stage can be exchanged with the old file.
    fn stage_replacement(
        &mut self,
        new: NewObject<'_>,
        stage: &str,
        second: &str,
    ) -> io::Result<(Object, bool)> {
        if self.root.is_mount_point(new.path)? {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let can_exchange = match self.can_exchange.entry(parent(stage).to_owned()) {
            Entry::Occupied(tried) => *tried.get(),
            Entry::Vacant(untried) => *untried.insert(exchange_works(self.root, stage, second)?),
        };
        self.root.remove_all(stage)?;
        Ok((self.create(stage, new)?, can_exchange))
    }

    fn in_place(
        &self,
        path: &str,
        content: Content,
        mode: Option<u32>,
        old: Object,
    ) -> Result<Route, Refusal> {
        let Some(stat) = self.root.stat(path).or_fail("examine", path)? else {
            return fail(path, CHANGED_MEANWHILE);
        };
        let mut attributes = old.attributes.clone().filter(|it| mode.is_some_and(|m| m != it.mode));
        attributes.iter_mut().for_each(|it| it.mode = mode.unwrap_or(it.mode));
        let route = Route::new(Object { content, attributes, ..old }, None, Some(path));
        Ok(Route {
            replaces: Some(old),
            in_place: Some(InPlace { changed: stat.changed }),
            ..route
        })
    }

    /// Copies a file's new content into the journal.
    fn keep(&self, path: &str, body: &PieceTable) -> Result<Content, Refusal> {
        let (blake3, bytes) = object::hash(body.reader(self.sources())).or_fail("read", path)?;
        if bytes != body.len()
            || self.store.put_blob(self.id, &mut body.reader(self.sources()))? != blake3
        {
            return fail(path, CHANGED_MEANWHILE);
        }
        Ok(Content::File { blake3, bytes })
    }

    fn sources(&self) -> Sources<'_> {
        Sources { root: self.root, store: Some(self.store) }
    }

    /// Makes a file or a link at `stage`, or completes the folder that is there.
    fn create(&self, stage: &str, new: NewObject<'_>) -> io::Result<Object> {
        let (dir, name) = self.root.locate(stage)?;
        let (content, file) = match new.content {
            NewContent::Link(target) => {
                dir.create_link(name, Path::new(target))?;
                (Content::Link { target: target.clone() }, None)
            }
            NewContent::Dir => (Content::Dir, Some(dir.open(name, Access::Read)?)),
            NewContent::File(body) => {
                let file = dir.create(name, first_mode(new.attributes, 0o666))?;
                let (hash, bytes) = sys::fill(&*file, &mut body.reader(self.sources()))?;
                if bytes != body.len() {
                    return Err(io::Error::other("it changed while it was being read"));
                }
                (Content::File { blake3: hash.into(), bytes }, Some(file))
            }
        };
        if let Some(file) = &file {
            match new.attributes {
                NewAttributes::Usual(changes) if changes.is_empty() => {}
                NewAttributes::Usual(changes) => {
                    file.set_mode(changed(file.stat()?.mode, changes))?
                }
                NewAttributes::Kept(attributes) => attributes.apply_to(&**file)?,
                NewAttributes::Restored(attributes) => attributes.restore_to(&**file)?,
            }
            file.sync_all()?; // Otherwise a power cut could leave the published name empty.
        }
        let stat = dir.stat(name)?.ok_or(io::ErrorKind::NotFound)?;
        let attributes = file.as_deref().map(Attributes::read).transpose()?;
        Ok(Object { content, identity: Identity::of(&stat), attributes })
    }

    /// Copies what is about to be replaced or deleted into the journal.
    fn back_up(&self, path: &str, object: &Object) -> Result<Object, Refusal> {
        if matches!(object.content, Content::Link { .. }) {
            return Ok(object.clone());
        }
        let (object, file) = self.with_attributes(path, object)?;
        if let Content::File { blake3, .. } = object.content
            && self.store.put_blob(self.id, &mut FileReader::whole(file))? != blake3
        {
            return fail(path, CHANGED_MEANWHILE);
        }
        Ok(object)
    }

    fn with_attributes(
        &self,
        path: &str,
        object: &Object,
    ) -> Result<(Object, Box<dyn File>), Refusal> {
        let file = self.root.open_file(path, Access::Read).or_fail("read", path)?;
        let attributes = Some(Attributes::read(&*file).or_fail("read the attributes of", path)?);
        Ok((Object { attributes, ..object.clone() }, file))
    }
}

/// The mode to create an object with. What is to be private is never open to others, even briefly.
fn first_mode(attributes: &NewAttributes, usual: u32) -> u32 {
    let NewAttributes::Usual(changes) = attributes else { return usual & 0o700 };
    let is_exact = changes.iter().any(|change| matches!(change, ModeChange::Exact(_)));
    usual & if is_exact { 0o700 } else { 0o700 | changed(usual, changes) }
}

pub(super) fn changed(mode: u32, changes: &[ModeChange]) -> u32 {
    changes.iter().fold(mode, |mode, change| change.apply(mode))
}

/// Whether the file system can exchange two names. `first` and `second` are temporary names in one
/// folder, and both are free afterwards.
///
/// Some file systems refuse an exchange. Others, such as the mounts that some container engines
/// share with their host, report success and do a plain rename, which destroys the second file.
/// Neither their type nor their answer shows this, so the exchange is tried on two empty files.
fn exchange_works(root: &Root, first: &str, second: &str) -> io::Result<bool> {
    root.remove_all(first)?;
    root.remove_all(second)?;
    let ((dir, first), (_, second)) = (root.locate(first)?, root.locate(second)?);
    dir.create(first, 0o600)?;
    dir.create(second, 0o600)?;
    let is_accepted = match dir.rename(first, &*dir, second, Rename::Exchange) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => false,
        other => other.map(|()| true)?,
    };
    // The kernel believes the file system, and may go on showing both names from its cache. A
    // removal always reaches the file system itself.
    let first_was_there = if_present(dir.remove_file(first))?.is_some();
    let second_was_there = if_present(dir.remove_file(second))?.is_some();
    Ok(is_accepted && first_was_there && second_was_there)
}

/// The temporary files that stay, by absolute path.
#[derive(Debug, Default)]
pub(crate) struct Leftovers {
    /// These may be somebody's only copy of something.
    pub(crate) kept: Vec<String>,
    /// These could not be removed durably. Another try may succeed.
    pub(crate) stuck: Vec<String>,
    /// One of those, if it is stuck only until another program lets go of it.
    pub(crate) in_use: Option<String>,
}

impl Leftovers {
    /// Reports all the stages as left over, because they are on another machine.
    pub(crate) fn on(host: &str, stages: &Stages) -> Self {
        let stuck = stages.names.iter().map(|name| format!("{host}:{}/{name}", stages.root));
        Self { stuck: stuck.collect(), ..Self::default() }
    }
}

/// Removes an attempt's temporary files, once its verdict is durable. `witness` is `None`
/// if the attempt never started.
pub(crate) fn tidy(
    disk: &Arc<dyn Disk>,
    stages: &Stages,
    witness: Option<&FileWitness>,
    applied: bool,
) -> Leftovers {
    let absolute = |name: &String| format!("{}/{name}", stages.root);
    let all_stuck =
        || Leftovers { stuck: stages.names.iter().map(absolute).collect(), ..Leftovers::default() };
    let root = match if_present(Root::open(disk, &stages.root)) {
        Ok(Some(root)) => root,
        Ok(None) => return Leftovers::default(),
        Err(_) => return all_stuck(),
    };
    let routes = split_asides(witness.map(FileWitness::routes).unwrap_or_default());
    let mut left = Leftovers::default();
    let by_name = BTreeMap::from_iter(routes.iter().filter_map(|it| Some((it.via.as_ref()?, it))));
    for name in &stages.names {
        match remove_if_unneeded(&root, name, by_name.get(name).copied(), applied) {
            Ok(true) => {}
            Err(error) if error.kind() != io::ErrorKind::DirectoryNotEmpty => {
                if sys::may_be_in_use(&error) {
                    left.in_use = Some(absolute(name));
                }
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
fn remove_if_unneeded(
    root: &Root,
    name: &str,
    route: Option<&Route>,
    applied: bool,
) -> io::Result<bool> {
    let Some(route) = route else { return root.remove_all(name).map(|()| true) };
    let made = Some(&route.object).filter(|_| route.from.is_none());
    // The journal has a copy of what was displaced, but only `undo` can fetch it.
    let unneeded = made.into_iter().chain(route.displaced().filter(|_| applied));
    let holds = |object: &Object| object.content.is_at(root, name);
    if !unneeded.map(holds).collect::<io::Result<Vec<_>>>()?.contains(&true) {
        return Ok(root.stat(name)?.is_none());
    }
    // Whatever someone has put into the folder or changed there stays, and so the folder does too.
    let inside = route.inside_at(name);
    if !inside.is_empty() {
        let folders = inside.iter().filter(|(_, object)| object.content == Content::Dir);
        let mut folders = [name].into_iter().chain(folders.map(|(path, _)| path.as_str()));
        folders.try_for_each(|folder| root.make_writable(folder))?;
    }
    for (path, object) in inside.iter().rev() {
        match object.content.is_at(root, path)?.then(|| root.remove(path)) {
            Some(Err(error)) if error.kind() != io::ErrorKind::DirectoryNotEmpty => {
                return Err(error);
            }
            _ => {}
        }
    }
    root.remove(name).map(|()| true)
}
