//! Turns a plan into durable stages and a witness. No path of the user's changes yet.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::body::Sources;
use super::object::{Attributes, Content, Identity, Object};
use super::plan::{Item, Make, Plan, Slots};
use super::root::{STAGE_PREFIX, STAGE_SUFFIX, ancestors, join};
use super::witness::{FileWitness, Method, Route};
use super::{OrFail, Refusal, Root, append, exchange, fail, tidy};
use crate::model::{Digest, OperationId};
use crate::store::Store;
use crate::sys::{self, Access, FileReader};

/// The temporary names of one attempt. They are on record before any of them exists.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stages {
    pub(super) root: String,
    pub(super) names: Vec<String>,
}

/// A route whose object may not exist yet.
pub(super) struct Sketch<'a> {
    pub(super) from: Option<&'a str>,
    pub(super) to: Option<(&'a str, &'a Item)>,
    pub(super) replaces: Option<&'a Object>,
    /// The folder for its temporary name, if it needs one.
    via_dir: Option<&'a str>,
}

impl Stages {
    /// The same attempt always gets the same names. If a power cut takes the record that names
    /// them and leaves the files, the retry names them again and so removes them.
    ///
    /// Among several machines that record is durable, and the names are new each time: a caller
    /// that is cut off may still be staging, or tidying, when another takes its place.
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
            Plan::Renames(slots) => {
                // A second name for each replaced file comes after all the first names.
                let routes = sketch(slots);
                let replacing = routes.iter().filter(|route| route.replaces.is_some());
                routes.iter().chain(replacing).filter_map(|route| route.via_dir).collect()
            }
        };
        let name = |(dir, n)| join(dir, &format!("{STAGE_PREFIX}{tag:.20}-{n}{STAGE_SUFFIX}"));
        Self { root: root.path.clone(), names: dirs.into_iter().zip(0..).map(name).collect() }
    }
}

/// One route for each object that comes, goes or moves.
pub(super) fn sketch(slots: &Slots) -> Vec<Sketch<'_>> {
    let changed = || slots.iter().filter(|(path, slot)| !slot.is_unchanged(path));
    let stays = |dir: &&str| slots.get(*dir).is_none_or(|slot| slot.is_unchanged(dir));
    // Beside the path, or as near as a folder exists both before and after.
    let beside = |path| Some(ancestors(path).find(stays).unwrap_or(""));
    let moved: BTreeMap<&str, &str> = changed()
        .filter_map(|(to, slot)| match &slot.after {
            Some(Item::Original(from)) => Some((from.as_str(), to.as_str())),
            _ => None,
        })
        .collect();

    let mut routes = Vec::new();
    for (path, slot) in changed() {
        let mut displaced = slot.before.as_ref().filter(|_| !moved.contains_key(path.as_str()));
        let to = slot.after.as_ref().map(|item| (path.as_str(), item));
        match &slot.after {
            None => {}
            Some(Item::New { make, .. }) => {
                let file_for_file = |old: &mut &Object| {
                    matches!((make, &old.content), (Make::File(_), Content::File { .. }))
                };
                let replaces = displaced.take_if(file_for_file);
                routes.push(Sketch { from: None, to, replaces, via_dir: beside(path) });
            }
            Some(Item::Original(from)) => {
                let is_direct = slot.before.is_none()
                    && slots[from].after.is_none()
                    && ancestors(from).all(|dir| stays(&dir));
                let via_dir = if is_direct { None } else { beside(from) };
                routes.push(Sketch { from: Some(from), to, replaces: None, via_dir });
            }
        }
        if displaced.is_some() {
            routes.push(Sketch {
                from: Some(path),
                to: None,
                replaces: None,
                via_dir: beside(path),
            });
        }
    }
    routes
}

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
        Plan::Renames(slots) => Method::Routes(Stager { root, store, id }.routes(slots, stages)?),
    };
    Ok(FileWitness { root: root.path.clone(), method })
}

struct Stager<'a> {
    root: &'a Root,
    store: &'a dyn Store,
    id: &'a OperationId,
}

impl Stager<'_> {
    fn routes(&self, slots: &Slots, stages: &Stages) -> Result<Vec<Route>, Refusal> {
        let sketches = sketch(slots);
        let mut names = stages.names.iter();
        let mut second_names =
            names.clone().skip(sketches.iter().flat_map(|it| it.via_dir).count());
        let (mut can_exchange, mut routes) = (BTreeMap::new(), Vec::new());
        for Sketch { from, to, replaces, via_dir } in sketches {
            let via = via_dir.and_then(|_| names.next());
            let mut aside = replaces.and_then(|_| second_names.next()).cloned();
            if let (Some(stage), Some(second), Some((path, _))) = (via, &aside, to) {
                if let Entry::Vacant(untried) = can_exchange.entry(via_dir) {
                    let found = exchange::is_reliable(self.root, stage, second);
                    untried.insert(found.or_fail("write", path)?);
                }
                aside.take_if(|_| can_exchange[&via_dir]);
            }
            let original =
                from.and_then(|from| slots[from].before.as_ref().map(|object| (from, object)));
            let mut object = match (original, to, via) {
                (Some((from, object)), None, _) => self.keep(from, object)?,
                (Some((_, object)), Some(_), _) => object.clone(),
                (None, Some((path, Item::New { make, attributes })), Some(stage)) => {
                    self.make(stage, make, attributes.as_ref()).or_fail("write", path)?
                }
                (None, ..) => unreachable!("a route starts at an original or at a stage"),
            };
            let to = to.map(|(path, _)| path);
            let replaces = replaces.zip(to).map(|(old, path)| self.keep(path, old)).transpose()?;
            if from.is_none() {
                let old = replaces.as_ref().and_then(|old| old.attributes.as_ref());
                object.attributes.take_if(|new| old.is_none_or(|old| old == new));
            }
            let [from, to] = [from, to].map(|path| path.map(str::to_owned));
            routes.push(Route { object, from, via: via.cloned(), to, replaces, aside });
        }
        let made = routes
            .iter()
            .filter(|route| route.from.is_none())
            .filter_map(|route| route.via.as_deref());
        let relied_on = slots.iter().flat_map(|(path, slot)| {
            ancestors(path).chain(slot.is_unchanged(path).then_some(path.as_str()))
        });
        // Otherwise a power cut could take a stage, which would look as if it had been published,
        // or a folder that someone else has just made, with all that we put in it.
        self.root
            .sync_parents(made.chain(relied_on))
            .or_fail("sync the folders in", &self.root.path)?;
        Ok(routes)
    }

    fn make(
        &self,
        stage: &str,
        make: &Make,
        attributes: Option<&Attributes>,
    ) -> io::Result<Object> {
        tidy::remove(self.root, stage)?;
        let (dir, name) = self.root.locate(stage)?;
        let (content, file) = match make {
            Make::Link(target) => {
                dir.create_link(name, Path::new(target))?;
                (Content::Link { target: target.clone() }, None)
            }
            Make::Dir => {
                dir.create_dir(name, 0o777)?;
                (Content::Dir, Some(dir.open(name, Access::Read)?))
            }
            Make::File(body) => {
                // Content that is to be private is never readable on the way.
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
            attributes.map_or(Ok(()), |attributes| attributes.give_to(&**file))?;
            file.sync_all()?; // Otherwise a power cut could leave the published name empty.
        }
        let stat = dir.stat(name)?.ok_or(io::ErrorKind::NotFound)?;
        let attributes = file.as_deref().map(Attributes::read).transpose()?;
        Ok(Object { content, identity: Identity::of(&stat), attributes })
    }

    /// Copies what is about to be replaced or deleted into the journal.
    fn keep(&self, path: &str, object: &Object) -> Result<Object, Refusal> {
        if matches!(object.content, Content::Link { .. }) {
            return Ok(object.clone());
        }
        let file = self.root.open_file(path, Access::Read).or_fail("read", path)?;
        let attributes = Some(Attributes::read(&*file).or_fail("read the attributes of", path)?);
        if let Content::File { blake3, .. } = object.content
            && self.store.put_blob(self.id, &mut FileReader::whole(file))? != blake3
        {
            return fail(path, "was changed by someone else meanwhile, and was left alone");
        }
        Ok(Object { attributes, ..object.clone() })
    }
}
