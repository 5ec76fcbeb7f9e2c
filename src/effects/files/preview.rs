//! What a file effect would do, for a person to read first.

use super::diff::{MAX_DIFFED_BYTES, in_a_line, unified};
use super::piece_table::{PieceTable, Sources};
use super::plan::{Plan, PlannedRoute, StartingPoint, planned_routes};
use super::planner::{NewContent, Planned};
use super::refusal::{OrFail, Refusal};
use super::root::Root;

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

    /// A unified diff, with secrets masked. Moves, folders, links, binary files and files over
    /// 1 MiB get a line each.
    pub fn diff(&self) -> &str {
        &self.diff
    }

    pub(crate) fn into_starting_point(self) -> StartingPoint {
        self.starting_point
    }

    pub(crate) fn of(root: &Root, plan: &Plan) -> Result<Self, Refusal> {
        let sources = Sources { root, store: None };
        let diff = match plan {
            Plan::Append { path, content } => {
                let len = root.stat(path).or_fail("examine", path)?.map_or(0, |stat| stat.len);
                let old = PieceTable::of_file(path, len);
                let new = old.clone().concat(PieceTable::of_bytes(&content.0));
                diff(sources, path, Some(&old), Some(&new))?
            }
            Plan::Renames(states) => {
                let file_at = |path: &str| {
                    Some(PieceTable::of_file(path, states[path].before.as_ref()?.content.len()?))
                };
                let describe = |PlannedRoute { from, to, replaces, .. }| match (from, to) {
                    (Some(from), Some((to, _))) => Ok(format!("move {from} to {to}\n")),
                    (Some(path), None) => match file_at(path) {
                        Some(old) => diff(sources, path, Some(&old), None),
                        None => Ok(format!("delete {path}\n")),
                    },
                    (None, Some((path, Planned::New(NewContent::File(new), _)))) => diff(
                        sources,
                        path,
                        replaces.and_then(|_| file_at(path)).as_ref(),
                        Some(new),
                    ),
                    (None, Some((path, _))) => Ok(format!("create {path}/\n")),
                    (None, None) => Ok(String::new()),
                };
                planned_routes(states).into_iter().map(describe).collect::<Result<_, _>>()?
            }
        };
        Ok(Self { starting_point: plan.starting_point(), diff })
    }
}

fn diff(
    sources: Sources<'_>,
    path: &str,
    old: Option<&PieceTable>,
    new: Option<&PieceTable>,
) -> Result<String, Refusal> {
    let lengths = [old, new].map(|body| body.map(PieceTable::len));
    if lengths.iter().flatten().any(|&len| len > MAX_DIFFED_BYTES) {
        return Ok(in_a_line(path, lengths, "too large to show"));
    }
    let read = |body: Option<&PieceTable>| body.map(|body| body.to_vec(sources)).transpose();
    let (old, new) = (read(old).or_fail("read", path)?, read(new).or_fail("read", path)?);
    Ok(unified(path, old.as_deref(), new.as_deref()))
}
