//! What a file effect would do, for a person to read first.

use super::body::{Body, Sources};
use super::diff::{MAX_DIFFED_BYTES, in_a_line, unified};
use super::plan::{Item, Make, Plan, Slot, StartingPoint};
use super::root::ancestors;
use super::stage::{Sketch, sketch};
use super::{Content, OrFail, Refusal, Root, fail};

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
                let old = Body::of_file(path, len);
                diff(
                    sources,
                    path,
                    Some(&old),
                    Some(&old.clone().then(Body::of_bytes(&content.0))),
                )?
            }
            Plan::Renames(slots) => {
                let before = |path: &str| slots[path].before.as_ref().map(|object| &object.content);
                let describe = |Sketch { from, to, replaces, .. }| match (from, to) {
                    (Some(from), Some((to, _))) => Ok(format!("move {from} to {to}\n")),
                    (Some(path), None) => match before(path) {
                        Some(Content::File { bytes, .. }) => {
                            diff(sources, path, Some(&Body::of_file(path, *bytes)), None)
                        }
                        _ => Ok(format!("delete {path}\n")),
                    },
                    (None, Some((path, Item::New { make: Make::File(new), .. }))) => {
                        let old = match replaces.map(|old| &old.content) {
                            Some(Content::File { bytes, .. }) => Some(Body::of_file(path, *bytes)),
                            _ => None,
                        };
                        diff(sources, path, old.as_ref(), Some(new))
                    }
                    (None, Some((path, _))) => Ok(format!("create {path}/\n")),
                    (None, None) => Ok(String::new()),
                };
                sketch(slots).into_iter().map(describe).collect::<Result<_, _>>()?
            }
        };
        Ok(Self { starting_point: plan.starting_point(), diff })
    }
}

impl Plan {
    /// The files that it makes where there is nothing.
    pub(crate) fn new_files(&self) -> Vec<String> {
        let Self::Renames(slots) = self else { return Vec::new() };
        let is_new = |slot: &Slot| {
            slot.before.is_none()
                && matches!(slot.after, Some(Item::New { make: Make::File(_), .. }))
        };
        slots.iter().filter(|(_, slot)| is_new(slot)).map(|(path, _)| path.clone()).collect()
    }

    /// Fails unless it changes just the paths that were shown, and they hold what they held then.
    pub(crate) fn check_starts_from(&self, shown: &StartingPoint) -> Result<(), Refusal> {
        let now = self.starting_point();
        match shown.keys().chain(now.keys()).find(|path| shown.get(*path) != now.get(*path)) {
            Some(path) => fail(path, "has changed since the preview, and was left alone"),
            None => Ok(()),
        }
    }

    /// Fails if a link has come to lead anywhere but to the paths that were judged.
    pub(crate) fn check_stays_within(&self, judged: &[String]) -> Result<(), Refusal> {
        let is_judged = |path: &String| {
            judged.iter().any(|one| one == path || ancestors(one).any(|above| above == path))
        };
        match self.starting_point().keys().find(|path| !is_judged(path)) {
            Some(path) => {
                fail(path, "is not one of the paths that were authorized, and was left alone")
            }
            None => Ok(()),
        }
    }
}

fn diff(
    sources: Sources<'_>,
    path: &str,
    old: Option<&Body>,
    new: Option<&Body>,
) -> Result<String, Refusal> {
    let lengths = [old, new].map(|body| body.map(Body::len));
    if lengths.iter().flatten().any(|&len| len > MAX_DIFFED_BYTES) {
        return Ok(in_a_line(path, lengths, "too large to show"));
    }
    let read = |body: Option<&Body>| body.map(|body| body.to_vec(sources)).transpose();
    let (old, new) = (read(old).or_fail("read", path)?, read(new).or_fail("read", path)?);
    Ok(unified(path, old.as_deref(), new.as_deref()))
}
