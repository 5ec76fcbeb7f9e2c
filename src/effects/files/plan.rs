//! The net effect of a list of steps or of an undo. Making a plan changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::claims::{Claims, claimed_for};
use super::effect::Step;
use super::object::Content;
use super::piece_table::{Opener, PieceTable, Sources};
use super::planned_tree::{NewContent, Planned, PlannedRoute, PlannedTree};
use super::planner::Planner;
use super::refusal::{OrFail, Refusal, fail};
use super::reversal::{Restoration, Reversal};
use super::root::{Root, ancestors};
use super::witness::FileWitness;
use crate::error::Error;
use crate::model::Bytes;
use crate::store::Store;
use crate::sys::{self, Disk, Kind};

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Steps(Vec<Step>),
    /// Takes back the changes of an earlier operation.
    Undo(Box<FileWitness>),
    /// Puts each path into a given state.
    Restore {
        paths: Vec<Restoration>,
        open: Opener,
    },
}

impl Work {
    /// The steps that a caller gave. Going back to an earlier state has none.
    pub(crate) fn steps(&self) -> &[Step] {
        if let Self::Steps(steps) = self { steps } else { &[] }
    }

    /// The paths that go back to an earlier state. They need no resolving.
    pub(crate) fn reverted_paths(&self) -> Vec<&str> {
        match self {
            Self::Steps(_) => Vec::new(),
            Self::Undo(witness) => witness.paths().collect(),
            Self::Restore { paths, .. } => paths.iter().map(|it| it.path.as_str()).collect(),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Plan {
    /// Adds to an existing file in place.
    Append {
        path: String,
        content: Bytes,
        encoding: Option<&'static Encoding>,
    },
    Renames(PlannedTree),
}

/// The paths that a plan changes, each with what it holds before. An append does not depend on that.
pub(crate) type StartingPoint = BTreeMap<String, Option<Content>>;

impl Plan {
    pub(crate) fn new(root: &Root, journal: &Path, work: &Work) -> Result<Self, Refusal> {
        let sources = Sources { root, store: None };
        let mut planner = Planner { sources, journal, tree: PlannedTree::default() };
        match work {
            Work::Undo(witness) => planner.undo(witness)?,
            Work::Restore { paths, open } => planner.restore(paths, open)?,
            Work::Steps(steps) => {
                if let [step @ Step::Append { path, .. }] = &steps[..] {
                    let path = planner.resolve(path, true)?;
                    let stat = root.stat(&path).or_fail("examine", &path)?;
                    if let Some(stat) = stat.filter(|stat| stat.kind == Kind::File) {
                        let body = PieceTable::of_file(&path, stat.len);
                        let content = Bytes(planner.splice(step, &path, &body)?.bytes);
                        return Ok(Self::Append { path, content, encoding: step.named_encoding() });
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
                if sys::FOLDS_NAMES {
                    super::spelling::check_one_spelling(&planner.tree)?;
                }
            }
        }
        planner.finish().map(Self::Renames)
    }

    pub(super) fn starting_point(&self) -> StartingPoint {
        match self {
            Self::Append { path, .. } => [(path.clone(), None)].into(),
            Self::Renames(tree) => (tree.routes().iter().flat_map(PlannedRoute::paths))
                .map(|path| (path.to_owned(), tree.found(path).map(|it| it.content.clone())))
                .collect(),
        }
    }

    pub(crate) fn claims(&self, root: &Root) -> Result<Claims, Refusal> {
        let paths = self.starting_point().keys().map(|path| root.absolute(path)).collect();
        let mut claims = Claims { paths, ..Claims::default() };
        if let Self::Append { path, .. } = self {
            claims.inode = root.stat(path).or_fail("examine", path)?.map(|stat| stat.inode);
        }
        Ok(claims.bounded())
    }

    /// The files that the plan creates at free paths.
    pub(crate) fn new_files(&self) -> Vec<String> {
        let Self::Renames(tree) = self else { return Vec::new() };
        let is_new = |path: &String| {
            tree.found(path).is_none()
                && matches!(tree.planned(path), Some(Planned::New(NewContent::File(_), _)))
        };
        self.starting_point().into_keys().filter(is_new).collect()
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
    /// What is in an authorized folder was judged with it.
    pub(crate) fn check_stays_within(&self, authorized: &[String]) -> Result<(), Refusal> {
        let named = BTreeSet::from_iter(authorized.iter().map(String::as_str));
        let above = BTreeSet::from_iter(authorized.iter().flat_map(|path| ancestors(path)));
        let is_authorized = |path: &str| {
            above.contains(path) || ancestors(path).chain([path]).any(|it| named.contains(it))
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
pub(crate) fn claims_of(root: &Root, journal: &Path, work: &Work) -> Claims {
    let mut claims = Claims::default();
    claims.paths.extend(work.reverted_paths().into_iter().map(|path| root.absolute(path)));
    for step in work.steps() {
        let resolve = |path| root.resolve(path, step.follows_links(), journal, |_| None).ok();
        let paths =
            step.paths().into_iter().filter_map(resolve).map(|path| claimed_for(root, &path));
        match step {
            // The folder may well exist, and the work that goes on in it need not wait.
            Step::CreateDir { .. } => claims.folders.extend(paths),
            _ => claims.paths.extend(paths),
        }
    }
    claims.bounded()
}

/// Simulates `reversals` in order, each on the files that those before it would leave. Returns for
/// each one why it would fail, if it would.
pub(crate) fn obstacles<'a>(
    disk: &Arc<dyn Disk>,
    store: &dyn Store,
    journal: &Path,
    reversals: &[impl Into<Reversal<'a>> + Copy],
) -> Result<Vec<Option<String>>, Error> {
    let reversals = Vec::from_iter(reversals.iter().map(|&it| it.into()));
    // Operations whose roots lie one inside the other can share files, so they share a plan.
    let roots: BTreeSet<&str> = reversals.iter().map(|it| it.root()).collect();
    let mut by_root: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, root) in reversals.iter().map(|it| it.root()).enumerate() {
        let outermost = roots.iter().find(|outer| Path::new(root).starts_with(outer));
        by_root.entry(outermost.unwrap_or(&root)).or_default().push(index);
    }

    let mut found = vec![None; reversals.len()];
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
        let mut planner = Planner { sources, journal, tree: PlannedTree::default() };
        for index in indexes {
            found[index] = match planner.reverse_atomically(reversals[index]) {
                Ok(()) => None,
                Err(Refusal::Denied(why) | Refusal::Failed(why)) => Some(why),
                Err(Refusal::Journal(error)) => return Err(error),
            };
        }
    }
    Ok(found)
}
