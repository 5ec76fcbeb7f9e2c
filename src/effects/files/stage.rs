//! The temporary files of an attempt: naming them, writing them, and removing them at the end.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::append;
use super::object::{Attributes, Content, Identity, Object};
use super::piece_table::Sources;
use super::plan::{Plan, PlannedRoute, planned_routes};
use super::planner::{NewContent, PathStates, Planned};
use super::refusal::{CHANGED_MEANWHILE, OrFail, Refusal, fail};
use super::renames::{Route, split_asides};
use super::root::{Root, STAGE_PREFIX, STAGE_SUFFIX, ancestors, join};
use super::witness::{FileWitness, Method};
use crate::model::{Digest, OperationId};
use crate::store::Store;
use crate::sys::{self, Access, Disk, FileReader, Rename, if_present};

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
            Plan::Renames(states) => {
                // A second name for each replaced file comes after all the first names.
                let routes = planned_routes(states);
                let replacing = routes.iter().filter(|route| route.replaces.is_some());
                routes.iter().chain(replacing).filter_map(|route| route.via_dir).collect()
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
        Plan::Append { path, content } => {
            Method::Append(append::prepare(root, path, content).or_fail("open", path)?)
        }
        Plan::Renames(states) => Method::Routes(Stager { root, store, id }.routes(states, stages)?),
    };
    Ok(FileWitness { root: root.path.clone(), method })
}

struct Stager<'a> {
    root: &'a Root,
    store: &'a dyn Store,
    id: &'a OperationId,
}

impl Stager<'_> {
    fn routes(&self, states: &PathStates, stages: &Stages) -> Result<Vec<Route>, Refusal> {
        let planned = planned_routes(states);
        let mut names = stages.names.iter();
        let mut second_names = names.clone().skip(planned.iter().flat_map(|it| it.via_dir).count());
        let (mut can_exchange, mut routes) = (BTreeMap::new(), Vec::new());
        for PlannedRoute { from, to, replaces, via_dir } in planned {
            let via = via_dir.and_then(|_| names.next());
            let mut aside = replaces.and_then(|_| second_names.next()).cloned();
            if let (Some(stage), Some(second), Some((path, _))) = (via, &aside, to) {
                if let Entry::Vacant(untried) = can_exchange.entry(via_dir) {
                    let found = exchange_works(self.root, stage, second);
                    untried.insert(found.or_fail("write", path)?);
                }
                aside.take_if(|_| can_exchange[&via_dir]);
            }
            let original =
                from.and_then(|from| states[from].before.as_ref().map(|object| (from, object)));
            let mut object = match (original, to, via) {
                (Some((from, object)), None, _) => self.back_up(from, object)?,
                (Some((_, object)), Some(_), _) => object.clone(),
                (None, Some((path, Planned::New(new, attributes))), Some(stage)) => {
                    self.create(stage, new, attributes.as_ref()).or_fail("write", path)?
                }
                (None, ..) => unreachable!("a route starts at an original or at a stage"),
            };
            let to = to.map(|(path, _)| path);
            let replaces =
                replaces.zip(to).map(|(old, path)| self.back_up(path, old)).transpose()?;
            if from.is_none() {
                let old = replaces.as_ref().and_then(|old| old.attributes.as_ref());
                object.attributes.take_if(|new| old.is_none_or(|old| old == new));
            }
            let [from, to] = [from, to].map(|path| path.map(str::to_owned));
            routes.push(Route { object, from, via: via.cloned(), to, replaces, aside });
        }
        let made = routes.iter().filter(|it| it.from.is_none()).filter_map(|it| it.via.as_deref());
        let relied_on = states.iter().flat_map(|(path, state)| {
            ancestors(path).chain(state.is_unchanged(path).then_some(path.as_str()))
        });
        // Otherwise a power cut could lose a stage, which would look as if it had been published.
        // It could also lose a folder that someone else has just made, with all that we put in it.
        self.root
            .sync_parents(made.chain(relied_on))
            .or_fail("sync the folders in", &self.root.path)?;
        Ok(routes)
    }

    fn create(
        &self,
        stage: &str,
        new: &NewContent,
        attributes: Option<&Attributes>,
    ) -> io::Result<Object> {
        self.root.remove(stage)?;
        let (dir, name) = self.root.locate(stage)?;
        let (content, file) = match new {
            NewContent::Link(target) => {
                dir.create_link(name, Path::new(target))?;
                (Content::Link { target: target.clone() }, None)
            }
            NewContent::Dir => {
                dir.create_dir(name, 0o777)?;
                (Content::Dir, Some(dir.open(name, Access::Read)?))
            }
            NewContent::File(body) => {
                // Content that is to be private is never readable by others, even briefly.
                let file = dir.create(name, if attributes.is_some() { 0o600 } else { 0o666 })?;
                let sources = Sources { root: self.root, store: Some(self.store) };
                let (hash, bytes) = sys::fill(&*file, &mut body.reader(sources))?;
                if bytes != body.len() {
                    return Err(io::Error::other("it changed while it was being read"));
                }
                (Content::File { blake3: hash.into(), bytes }, Some(file))
            }
        };
        if let Some(file) = &file {
            attributes.map_or(Ok(()), |attributes| attributes.apply_to(&**file))?;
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
        let file = self.root.open_file(path, Access::Read).or_fail("read", path)?;
        let attributes = Some(Attributes::read(&*file).or_fail("read the attributes of", path)?);
        if let Content::File { blake3, .. } = object.content
            && self.store.put_blob(self.id, &mut FileReader::whole(file))? != blake3
        {
            return fail(path, CHANGED_MEANWHILE);
        }
        Ok(Object { attributes, ..object.clone() })
    }
}

/// Whether the file system can exchange two names. `first` and `second` are temporary names in one
/// folder, and both are free afterwards.
///
/// Some file systems refuse an exchange. Others, such as the mounts that some container engines
/// share with their host, report success and do a plain rename, which destroys the second file.
/// Neither their type nor their answer shows this, so the exchange is tried on two empty files.
fn exchange_works(root: &Root, first: &str, second: &str) -> io::Result<bool> {
    root.remove(first)?;
    root.remove(second)?;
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
}

impl Leftovers {
    /// Reports all the stages as left over, because they are on another machine.
    pub(crate) fn on(host: &str, stages: &Stages) -> Self {
        let stuck = stages.names.iter().map(|name| format!("{host}:{}/{name}", stages.root));
        Self { stuck: stuck.collect(), kept: Vec::new() }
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
        || Leftovers { stuck: stages.names.iter().map(absolute).collect(), kept: Vec::new() };
    let root = match if_present(Root::open(disk, &stages.root)) {
        Ok(Some(root)) => root,
        Ok(None) => return Leftovers::default(),
        Err(_) => return all_stuck(),
    };
    let routes = split_asides(witness.map(FileWitness::routes).unwrap_or_default());
    let mut left = Leftovers::default();
    for name in &stages.names {
        let route = routes.iter().find(|route| route.via.as_ref() == Some(name));
        match remove_if_unneeded(&root, name, route, applied) {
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
fn remove_if_unneeded(
    root: &Root,
    name: &str,
    route: Option<&Route>,
    applied: bool,
) -> io::Result<bool> {
    if let Some(route) = route {
        let made = Some(&route.object).filter(|_| route.from.is_none());
        // The journal has a copy of what was displaced, but only `undo` can fetch it.
        let unneeded = made.into_iter().chain(route.displaced().filter(|_| applied));
        let holds = |object: &Object| object.content.is_at(root, name);
        if !unneeded.map(holds).collect::<io::Result<Vec<_>>>()?.contains(&true) {
            return Ok(root.stat(name)?.is_none());
        }
    }
    root.remove(name).map(|()| true)
}
