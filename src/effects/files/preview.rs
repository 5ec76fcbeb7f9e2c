//! What a file effect would do, for a person to read first.

use encoding_rs::Encoding;

use super::diff::{MAX_DIFFED_BYTES, in_a_line, unified_in};
use super::object::{Content, Object};
use super::piece_table::{PieceTable, Sources};
use super::plan::{Plan, StartingPoint};
use super::planned_tree::{NewAttributes, NewContent, NewObject, PlannedRoute, PlannedTree};
use super::refusal::{OrFail, Refusal};
use super::root::Root;
use super::stage::changed;
use crate::model::visible::visible_line;
use crate::store::Store;

/// A folder with more paths than this is summed up, and its files get no diffs.
const MOST_SHOWN: usize = 50;

/// The paths that a file effect would change, and how.
///
/// Give it to [`Operation::as_previewed`](crate::Operation::as_previewed), and the effect fails
/// unless those files are still as they were shown.
#[derive(Clone, Debug)]
pub struct Preview {
    starting_point: StartingPoint,
    diff: String,
}

impl Preview {
    /// The paths that would change, relative to the root and with links resolved.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.starting_point.keys().map(String::as_str)
    }

    /// A unified diff, with secrets masked. Moves, modes, folders, links, binary files and files
    /// over 1 MiB get a line each.
    pub fn diff(&self) -> &str {
        &self.diff
    }

    pub(crate) fn into_starting_point(self) -> StartingPoint {
        self.starting_point
    }

    /// Only an undo needs the `store`.
    pub(crate) fn of(root: &Root, store: Option<&dyn Store>, plan: &Plan) -> Result<Self, Refusal> {
        let sources = Sources { root, store };
        let diff = match plan {
            Plan::Append { path, content, encoding } => {
                let len = root.stat(path).or_fail("examine", path)?.map_or(0, |stat| stat.len);
                let old = PieceTable::of_file(path, len);
                let new = old.clone().concat(PieceTable::of_bytes(&content.0));
                diff(sources, path, *encoding, [Some(&old), Some(&new)])?
            }
            Plan::Renames(tree) => {
                let describe = |route| Describer { sources, tree }.route(route);
                tree.routes().into_iter().map(describe).collect::<Result<_, _>>()?
            }
        };
        Ok(Self { starting_point: plan.starting_point(), diff })
    }
}

#[derive(Clone, Copy)]
struct Describer<'a> {
    sources: Sources<'a>,
    tree: &'a PlannedTree,
}

impl Describer<'_> {
    fn route(self, route: PlannedRoute<'_>) -> Result<String, Refusal> {
        let paths = route.paths();
        match route {
            PlannedRoute::Create { .. } if paths.len() > MOST_SHOWN => Ok(listed("create", &paths)),
            PlannedRoute::Delete { .. } if paths.len() > MOST_SHOWN => Ok(listed("delete", &paths)),
            PlannedRoute::Create { new, replaces, inside } => {
                let inside = inside.into_iter().map(|new| self.creation(new, None));
                [self.creation(new, replaces)].into_iter().chain(inside).collect()
            }
            PlannedRoute::Delete { path, object, inside } => {
                let all = [(path, object)].into_iter().chain(inside);
                all.map(|(path, object)| self.deletion(path, object)).collect()
            }
            PlannedRoute::Move { from, to, object, .. } => {
                Ok(format!("move {} to {}\n", named(from, object), named(to, object)))
            }
            PlannedRoute::SetMode { path, object, mode } => {
                self.mode_change(path, &named(path, object), mode)
            }
        }
    }

    fn creation(self, new: NewObject<'_>, replaces: Option<&Object>) -> Result<String, Refusal> {
        let (path, name) = (new.path, visible_line(new.path));
        let content = match new.content {
            NewContent::Dir => format!("create {name}/\n"),
            NewContent::Link(target) => format!("create {name} -> {}\n", visible_line(target)),
            NewContent::File(body) => {
                let old = replaces.and_then(|old| body_of(path, old));
                self.diff(path, [old.as_ref(), Some(body)])?
            }
        };
        let mode = match new.attributes {
            NewAttributes::Kept(it) | NewAttributes::Restored(it) if replaces.is_some() => {
                self.mode_change(path, &name, it.mode)?
            }
            NewAttributes::Kept(it) => format!("give {name} the mode {:03o}\n", it.mode),
            NewAttributes::Usual(changes) if !changes.is_empty() => {
                let usual = if matches!(new.content, NewContent::Dir) { 0o755 } else { 0o644 };
                format!("give {name} the mode {:03o}\n", changed(usual, changes))
            }
            NewAttributes::Usual(_) | NewAttributes::Restored(_) => String::new(),
        };
        Ok(content + &mode)
    }

    fn deletion(self, path: &str, object: &Object) -> Result<String, Refusal> {
        match body_of(path, object) {
            Some(old) => self.diff(path, [Some(&old), None]),
            None => Ok(format!("delete {}\n", named(path, object))),
        }
    }

    fn mode_change(self, path: &str, name: &str, new: u32) -> Result<String, Refusal> {
        let old = self.sources.root.stat(path).or_fail("examine", path)?.map(|stat| stat.mode);
        let line = |old| format!("change the mode of {name} from {old:03o} to {new:03o}\n");
        Ok(old.filter(|old| *old != new).map(line).unwrap_or_default())
    }

    fn diff(self, path: &str, sides: [Option<&PieceTable>; 2]) -> Result<String, Refusal> {
        diff(self.sources, path, self.tree.encodings.get(path).copied(), sides)
    }
}

/// `paths` are a folder and all that is in it. Those nearest to the top are named.
fn listed(verb: &str, paths: &[&str]) -> String {
    let (folder, mut inside) = (visible_line(paths[0]), paths[1..].to_vec());
    let count = inside.len();
    inside.sort_by_key(|path| path.matches('/').count());
    inside.truncate(MOST_SHOWN);
    inside.sort_unstable();
    let lines = String::from_iter(inside.iter().map(|path| format!("  {}\n", visible_line(path))));
    let more = (count > MOST_SHOWN).then(|| format!("  and {} more\n", count - MOST_SHOWN));
    format!("{verb} {folder}/ with the {count} paths in it:\n{lines}{}", more.unwrap_or_default())
}

fn named(path: &str, object: &Object) -> String {
    format!("{}{}", visible_line(path), if object.content == Content::Dir { "/" } else { "" })
}

fn body_of(path: &str, object: &Object) -> Option<PieceTable> {
    Some(PieceTable::of_file(path, object.content.len()?))
}

fn diff(
    sources: Sources<'_>,
    path: &str,
    encoding: Option<&'static Encoding>,
    [old, new]: [Option<&PieceTable>; 2],
) -> Result<String, Refusal> {
    let lengths = [old, new].map(|body| body.map(PieceTable::len));
    if lengths.iter().flatten().any(|&len| len > MAX_DIFFED_BYTES) {
        return Ok(in_a_line(path, lengths, "too large to show"));
    }
    let read = |body: Option<&PieceTable>| body.map(|body| body.to_vec(sources)).transpose();
    let (old, new) = (read(old).or_fail("read", path)?, read(new).or_fail("read", path)?);
    Ok(unified_in(encoding, path, old.as_deref(), new.as_deref()))
}
