//! The net effect of a list of steps or of an undo. Making a plan changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::effect::Step;
use super::object::{Content, Object};
use super::piece_table::Sources;
use super::planner::{NewContent, PathState, PathStates, Planned, Planner};
use super::refusal::{OrFail, Refusal, fail};
use super::root::{Root, ancestors};
use super::witness::FileWitness;
use crate::error::Error;
use crate::model::{Bytes, Claim};
use crate::store::Store;
use crate::sys::{Disk, Kind};

/// A record lists a claim for each path, and records are bounded.
const MAX_PATHS: usize = 2500;

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Steps(Vec<Step>),
    /// Takes back the changes of an earlier operation.
    Undo(Box<FileWitness>),
}

#[derive(Debug)]
pub(crate) enum Plan {
    /// Adds to an existing file in place.
    Append {
        path: String,
        content: Bytes,
    },
    Renames(PathStates),
}

/// The paths that a plan changes, each with what it holds before. An append does not depend on that.
pub(crate) type StartingPoint = BTreeMap<String, Option<Content>>;

impl Plan {
    pub(crate) fn new(root: &Root, journal: &Path, work: &Work) -> Result<Self, Refusal> {
        let sources = Sources { root, store: None };
        let mut planner = Planner { sources, journal, states: PathStates::new() };
        match work {
            Work::Undo(witness) => planner.undo(witness)?,
            Work::Steps(steps) => {
                if let [Step::Append { path, content }] = &steps[..] {
                    let path = planner.resolve(path, true)?;
                    let stat = root.stat(&path).or_fail("examine", &path)?;
                    if stat.is_some_and(|stat| stat.kind == Kind::File) {
                        return Ok(Self::Append { path, content: content.clone() });
                    }
                }
                for (step, number) in steps.iter().zip(1..) {
                    planner.step(step).map_err(|refusal| match refusal {
                        Refusal::Failed(why) if steps.len() > 1 => {
                            Refusal::Failed(format!("step {number}: {why}"))
                        }
                        other => other,
                    })?;
                }
            }
        }
        planner.check_distinct()?;
        Ok(Self::Renames(planner.states))
    }

    pub(super) fn starting_point(&self) -> StartingPoint {
        match self {
            Self::Append { path, .. } => [(path.clone(), None)].into(),
            Self::Renames(states) => states
                .iter()
                .filter(|(path, state)| !state.is_unchanged(path))
                .map(|(path, state)| {
                    (path.clone(), state.before.as_ref().map(|o| o.content.clone()))
                })
                .collect(),
        }
    }

    pub(crate) fn claims(&self, root: &Root) -> Result<BTreeSet<Claim>, Refusal> {
        let mut claims: BTreeSet<_> =
            self.starting_point().keys().map(|path| claim(root, path)).collect();
        if let Self::Append { path, .. } = self
            && let Some(stat) = root.stat(path).or_fail("examine", path)?
        {
            // Through a hard link, another path appends to the same file.
            claims.insert(Claim::on(&format!("inode {}", stat.inode)));
        }
        if claims.len() > MAX_PATHS {
            let why = format!("one operation can change at most {MAX_PATHS} paths");
            return Err(Refusal::Failed(why));
        }
        Ok(claims)
    }

    /// The files that the plan creates at free paths.
    pub(crate) fn new_files(&self) -> Vec<String> {
        let Self::Renames(states) = self else { return Vec::new() };
        let is_new = |state: &PathState| {
            state.before.is_none()
                && matches!(state.after, Some(Planned::New(NewContent::File(_), _)))
        };
        states.iter().filter(|(_, state)| is_new(state)).map(|(path, _)| path.clone()).collect()
    }

    /// Fails unless the plan changes exactly the paths that were shown, and none has changed since.
    pub(crate) fn check_starts_from(&self, shown: &StartingPoint) -> Result<(), Refusal> {
        let now = self.starting_point();
        match shown.keys().chain(now.keys()).find(|path| shown.get(*path) != now.get(*path)) {
            Some(path) => fail(path, "has changed since the preview, and was left alone"),
            None => Ok(()),
        }
    }

    /// Fails if the plan changes a path that was not authorized, as it can after a link has changed.
    pub(crate) fn check_stays_within(&self, authorized: &[String]) -> Result<(), Refusal> {
        let is_authorized = |path: &String| {
            authorized.iter().any(|one| one == path || ancestors(one).any(|above| above == path))
        };
        match self.starting_point().keys().find(|path| !is_authorized(path)) {
            Some(path) => {
                fail(path, "is not one of the paths that were authorized, and was left alone")
            }
            None => Ok(()),
        }
    }
}

/// The claims that `work` is likely to need, found without reading any file. Planning must wait
/// for them, or it would see another operation's half-finished work.
pub(crate) fn claims_of(root: &Root, journal: &Path, work: &Work) -> BTreeSet<Claim> {
    let paths: Vec<String> = match work {
        Work::Undo(witness) => witness.paths().map(str::to_owned).collect(),
        Work::Steps(steps) => steps
            .iter()
            .flat_map(|step| step.paths().into_iter().map(|path| (path, step.follows_links())))
            .filter_map(|(path, follow)| root.resolve(path, follow, journal, |_| None).ok())
            .collect(),
    };
    paths.iter().map(|path| claim(root, path)).collect()
}

fn claim(root: &Root, path: &str) -> Claim {
    Claim::on(&root.absolute(path).to_string_lossy())
}

/// A route whose object may not exist yet.
pub(super) struct PlannedRoute<'a> {
    pub(super) from: Option<&'a str>,
    pub(super) to: Option<(&'a str, &'a Planned)>,
    pub(super) replaces: Option<&'a Object>,
    /// The folder for its temporary name, if it needs one.
    pub(super) via_dir: Option<&'a str>,
}

/// One route for each object that comes, goes or moves.
pub(super) fn planned_routes(states: &PathStates) -> Vec<PlannedRoute<'_>> {
    let changed = || states.iter().filter(|(path, state)| !state.is_unchanged(path));
    let stays = |dir: &&str| states.get(*dir).is_none_or(|state| state.is_unchanged(dir));
    // A temporary name goes in the nearest folder that exists both before and after.
    let beside = |path| Some(ancestors(path).find(stays).unwrap_or(""));
    let moved: BTreeMap<&str, &str> = changed()
        .filter_map(|(to, state)| match &state.after {
            Some(Planned::Original(from)) => Some((from.as_str(), to.as_str())),
            _ => None,
        })
        .collect();

    let mut routes = Vec::new();
    for (path, state) in changed() {
        let mut displaced = state.before.as_ref().filter(|_| !moved.contains_key(path.as_str()));
        let to = state.after.as_ref().map(|planned| (path.as_str(), planned));
        match &state.after {
            None => {}
            Some(Planned::New(new, _)) => {
                let file_for_file = |old: &mut &Object| {
                    matches!((new, &old.content), (NewContent::File(_), Content::File { .. }))
                };
                let replaces = displaced.take_if(file_for_file);
                routes.push(PlannedRoute { from: None, to, replaces, via_dir: beside(path) });
            }
            Some(Planned::Original(from)) => {
                let is_direct = state.before.is_none()
                    && states[from].after.is_none()
                    && ancestors(from).all(|dir| stays(&dir));
                let via_dir = if is_direct { None } else { beside(from) };
                routes.push(PlannedRoute { from: Some(from), to, replaces: None, via_dir });
            }
        }
        if displaced.is_some() {
            let (from, via_dir) = (Some(path.as_str()), beside(path));
            routes.push(PlannedRoute { from, to: None, replaces: None, via_dir });
        }
    }
    routes
}

/// Simulates the undos of `witnesses` in order, each on the files that those before it would leave.
/// Returns for each one why it would fail, if it would.
pub(crate) fn obstacles(
    disk: &Arc<dyn Disk>,
    store: &dyn Store,
    journal: &Path,
    witnesses: &[&FileWitness],
) -> Result<Vec<Option<String>>, Error> {
    // Operations whose roots lie one inside the other can share files, so they share a plan.
    let roots: BTreeSet<&str> = witnesses.iter().map(|witness| &*witness.root).collect();
    let mut by_root: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, FileWitness { root, .. }) in witnesses.iter().enumerate() {
        let outermost = roots.iter().find(|outer| Path::new(root).starts_with(outer));
        by_root.entry(outermost.unwrap_or(&root.as_str())).or_default().push(index);
    }

    let mut found = vec![None; witnesses.len()];
    for (path, indexes) in by_root {
        let root = match Root::open(disk, path) {
            Ok(root) => root,
            Err(error) => {
                let why = format!("cannot open the root {path:?}: {error}");
                indexes.into_iter().for_each(|index| found[index] = Some(why.clone()));
                continue;
            }
        };
        let sources = Sources { root: &root, store: Some(store) };
        let mut planner = Planner { sources, journal, states: PathStates::new() };
        for index in indexes {
            found[index] = match planner.undo_atomically(&witnesses[index].seen_from(path)) {
                Ok(()) => None,
                Err(Refusal::Denied(why) | Refusal::Failed(why)) => Some(why),
                Err(Refusal::Journal(error)) => return Err(error),
            };
        }
    }
    Ok(found)
}
