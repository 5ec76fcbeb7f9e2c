//! Renames each object along its route, and rolls everything back if a rename is blocked.
//!
//! No rename overwrites anything. Either the new name is free, or the two names are exchanged. So
//! the displaced file can be checked afterwards and put back. A file system may ignore the flags
//! that ask for this, so each rename first checks that its new name is free or taken, as expected.

use std::cmp::Reverse;
use std::io;

use serde::{Deserialize, Serialize};

use self::Progress::{Finished, Halfway, NotStarted, Unknown};
use super::Root;
use super::change::{ChangeKind, FileChange};
use super::object::Observation::{self, Absent, Other, Same, SameContent};
use super::object::{Attributes, Content, Object};
use super::refusal::CHANGED_MEANWHILE;
use crate::effects::Evidence;
use crate::sys::{Access, OsError, Rename};

/// The names that one object goes through, one rename at a time. Part of the stored format.
///
/// | | `from` | `via` | `to` |
/// |---|---|---|---|
/// | made or replaced | | its stage | its path |
/// | deleted | its path | a temporary name | |
/// | moved | its old path | a temporary name, if it must wait for others | its new path |
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) object: Object,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) via: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) to: Option<String>,
    /// The file at `to`. The two trade names, so it ends up at `via`, unless it goes `aside`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) replaces: Option<Object>,
    /// Where the replaced file is moved first, on a file system that cannot exchange two names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) aside: Option<String>,
}

/// The routes as they are carried out. A route with an `aside` becomes two: one deletes the old
/// file, and the other creates its replacement.
pub(super) fn split_asides(routes: &[Route]) -> Vec<Route> {
    let mut split = Vec::new();
    for mut route in routes.iter().cloned() {
        if let Some(aside) = route.aside.take()
            && let Some(object) = route.replaces.take()
        {
            let (from, via) = (route.to.clone(), Some(aside));
            split.push(Route { object, from, via, to: None, replaces: None, aside: None });
        }
        split.push(route);
    }
    split
}

impl Route {
    pub(super) fn names(&self) -> Vec<&str> {
        [&self.from, &self.via, &self.to].into_iter().flatten().map(String::as_str).collect()
    }

    /// The object that the route replaces or deletes.
    pub(super) fn displaced(&self) -> Option<&Object> {
        self.replaces.as_ref().or(self.to.is_none().then_some(&self.object))
    }

    pub(super) fn change(&self) -> FileChange {
        let (kind, from) = match (&self.from, &self.to, &self.replaces) {
            (Some(from), Some(_), _) => (ChangeKind::Moved, Some(from.clone())),
            (_, None, _) => (ChangeKind::Deleted, None),
            (None, Some(_), Some(_)) => (ChangeKind::Replaced, None),
            (None, Some(_), None) => (ChangeKind::Created, None),
        };
        let (path, content) = (self.path().to_owned(), self.object.content.clone());
        FileChange { kind, path, from, offset: None, content }
    }

    /// The path to show to a person.
    pub(super) fn path(&self) -> &str {
        self.to.as_ref().or(self.from.as_ref()).map_or("", String::as_str)
    }
}

pub(super) fn apply(root: &Root, routes: &[Route]) -> Evidence {
    Renamer { root, routes, completed: vec![0; routes.len()] }.finish("")
}

pub(super) fn recover(root: &Root, routes: &[Route], may_finish: bool) -> io::Result<Evidence> {
    let progress =
        routes.iter().map(|route| find_progress(root, route)).collect::<io::Result<Vec<_>>>()?;
    if progress.contains(&Unknown) {
        return Ok(Evidence::unknown(describe(routes, &progress)));
    }
    if may_finish {
        // What the dead process renamed may not be durable, and our verdict is about to be.
        root.sync_parents(routes.iter().flat_map(Route::names))?;
    }
    let all = |state| progress.iter().all(|found| *found == state);
    Ok(if all(Finished) {
        Evidence::applied("it stopped after the change, which was found in place")
    } else if all(NotStarted) {
        Evidence::not_applied("it stopped before the change, and the files were untouched")
    } else if may_finish {
        let completed = routes.iter().zip(progress).map(|(route, state)| match state {
            NotStarted | Unknown => 0,
            Halfway => 1,
            Finished => route.names().len() - 1,
        });
        Renamer { root, routes, completed: completed.collect() }
            .finish("it stopped halfway, and was finished")
    } else {
        Evidence::unknown(format!("it stopped halfway: {}", describe(routes, &progress)))
    })
}

struct Renamer<'a> {
    root: &'a Root,
    routes: &'a [Route],
    /// How many renames of each route are done.
    completed: Vec<usize>,
}

/// One rename. It is the one at `index` in the route at `route`.
#[derive(Clone, Copy)]
struct RenameStep<'a> {
    route: usize,
    index: usize,
    from: &'a str,
    to: &'a str,
    phase: Phase,
}

/// The renames of one phase do not depend on each other, so they share their syncs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    FilesOut,
    FoldersOut { deepest_first: Reverse<usize> },
    FoldersIn { depth: usize },
    FilesIn,
}

enum Failure {
    /// The work cannot go on, and it is known where every object is.
    Blocked(String),
    /// The disk failed, and the rename may or may not have happened.
    Disk(String),
}

impl<'a> Renamer<'a> {
    fn finish(mut self, success: &str) -> Evidence {
        let steps = steps(self.routes);
        match self.forward(&steps) {
            Ok(()) => Evidence::applied(success),
            Err(Failure::Disk(why)) => Evidence { disk_failed: true, ..Evidence::unknown(why) },
            Err(Failure::Blocked(why)) => match self.roll_back(&steps) {
                Ok(()) => Evidence::not_applied(why),
                Err(Failure::Blocked(why_not) | Failure::Disk(why_not)) => {
                    Evidence::unknown(format!(
                        "it can go neither forward ({why}) nor back ({why_not}): {}",
                        describe(self.routes, &self.progress())
                    ))
                }
            },
        }
    }

    fn forward(&mut self, steps: &[RenameStep<'a>]) -> Result<(), Failure> {
        let pending: Vec<_> =
            steps.iter().filter(|step| step.index >= self.completed[step.route]).copied().collect();
        // This reads each stage back, and finds a lost update before anything is visible.
        for step in pending.iter().filter(|step| step.index == self.completed[step.route]) {
            let route = &self.routes[step.route];
            self.check(&route.object, step.from, route.from.as_deref().unwrap_or(step.from))?;
            route.replaces.iter().try_for_each(|old| self.check(old, step.to, step.to))?;
        }
        for phase in pending.chunk_by(|a, b| a.phase == b.phase) {
            for step in phase {
                let route = &self.routes[step.route];
                self.rename(route, step.from, step.to)?;
                self.completed[step.route] += 1;
                // If someone saved between the check and the rename, we have moved their file.
                match (&route.replaces, &route.to) {
                    // The exchange was a plain rename after all. The old file was checked just
                    // before it, and the journal has a copy.
                    (Some(_), _) if matches!(self.root.stat(step.from), Ok(None)) => {}
                    (Some(old), _) => self.check(old, step.from, step.to)?,
                    (None, None) if !self.is_empty_if_folder(route, step.to) => {
                        let why = format!("{:?} is no longer empty", step.from);
                        return Err(Failure::Blocked(why));
                    }
                    (None, None) => self.check(&route.object, step.to, step.from)?,
                    (None, Some(_)) => {}
                }
            }
            self.sync(phase)?;
        }
        Ok(())
    }

    fn roll_back(&mut self, steps: &[RenameStep<'a>]) -> Result<(), Failure> {
        let is_done = |step: &&RenameStep<'_>| step.index < self.completed[step.route];
        let done: Vec<_> = steps.iter().rev().filter(is_done).copied().collect();
        for phase in done.chunk_by(|a, b| a.phase == b.phase) {
            for step in phase {
                let route = &self.routes[step.route];
                if route.to.as_deref() == Some(step.to) {
                    if !self.is_empty_if_folder(route, step.to) {
                        continue; // Someone has begun to use the new folder, so it stays.
                    }
                    self.check_still_ours(route, step.to)?;
                }
                self.rename(route, step.to, step.from)?;
                self.completed[step.route] -= 1;
            }
            self.sync(phase)?;
        }
        Ok(())
    }

    /// Checks that `name` holds `object` as it was recorded. A changed time alone is no change.
    fn check(&self, object: &Object, name: &str, shown: &str) -> Result<(), Failure> {
        let unchanged =
            object.content.is_at(self.root, name).and_then(|same| match &object.attributes {
                Some(attributes) if same => {
                    Ok(Attributes::read(&*self.root.open_file(name, Access::Read)?)? == *attributes)
                }
                _ => Ok(same),
            });
        match unchanged {
            Ok(true) => Ok(()),
            Ok(false) => Err(Failure::Blocked(format!("{shown:?} {CHANGED_MEANWHILE}"))),
            Err(error) => Err(Failure::Blocked(format!("cannot read {shown:?}: {error}"))),
        }
    }

    /// A moved file can go back even if edited. A new file will be removed, so it must be unchanged.
    fn check_still_ours(&self, route: &Route, name: &str) -> Result<(), Failure> {
        match route.from.as_ref().map(|_| route.object.observe(self.root, name)) {
            Some(Ok(Same)) => Ok(()),
            _ => self.check(&route.object, name, name),
        }
    }

    fn is_empty_if_folder(&self, route: &Route, name: &str) -> bool {
        route.object.content != Content::Dir
            || self.root.dir(name).and_then(|dir| dir.list()).is_ok_and(|names| names.is_empty())
    }

    fn rename(&self, route: &Route, from: &str, to: &str) -> Result<(), Failure> {
        let explain = |error: &io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists => format!("{to:?} was made by someone else meanwhile"),
            _ => format!("cannot change {:?}: {error}", route.path()),
        };
        let blocked = |error: io::Error| Failure::Blocked(explain(&error));
        let (from_dir, from) = self.root.locate(from).map_err(blocked)?;
        let (to_dir, to) = self.root.locate(to).map_err(blocked)?;
        let how = if route.replaces.is_some() { Rename::Exchange } else { Rename::NoReplace };
        match (how, to_dir.stat(to).map_err(blocked)?) {
            (Rename::NoReplace, Some(_)) => return Err(blocked(OsError::ALREADY_EXISTS.into())),
            (Rename::Exchange, None) => return Err(blocked(OsError::NOT_FOUND.into())),
            _ => {}
        }
        from_dir.rename(from, &*to_dir, to, how).map_err(|error| {
            // POSIX: a rename that fails for any other reason has left both names alone.
            match OsError::of(&error) {
                Some(OsError::DEVICE) => Failure::Disk(explain(&error)),
                _ => blocked(error),
            }
        })
    }

    #[cfg_attr(test, track_caller)]
    fn sync(&self, phase: &[RenameStep<'_>]) -> Result<(), Failure> {
        // Otherwise a power cut could undo these renames and keep the next phase, or the outcome.
        let synced = self.root.sync_parents(phase.iter().flat_map(|step| [step.from, step.to]));
        synced.map_err(|error| Failure::Disk(format!("the change cannot be made durable: {error}")))
    }

    fn progress(&self) -> Vec<Progress> {
        let state = |(route, &completed): (&Route, &usize)| match completed {
            0 => NotStarted,
            _ if completed + 1 == route.names().len() => Finished,
            _ => Halfway,
        };
        self.routes.iter().zip(&self.completed).map(state).collect()
    }
}

/// All the renames, in an order in which each finds its name free and its folder there.
fn steps(routes: &[Route]) -> Vec<RenameStep<'_>> {
    let mut steps = Vec::new();
    for (number, route) in routes.iter().enumerate() {
        let depth = route.path().matches('/').count();
        for (index, pair) in route.names().windows(2).enumerate() {
            let arrives = route.to.as_deref() == Some(pair[1]);
            let phase = match (arrives, route.object.content == Content::Dir) {
                (false, false) => Phase::FilesOut,
                (false, true) => Phase::FoldersOut { deepest_first: Reverse(depth) },
                (true, true) => Phase::FoldersIn { depth },
                (true, false) => Phase::FilesIn,
            };
            steps.push(RenameStep { route: number, index, from: pair[0], to: pair[1], phase });
        }
    }
    steps.sort_by_key(|step| step.phase);
    steps
}

fn describe(routes: &[Route], progress: &[Progress]) -> String {
    let describe = |(route, state): (&Route, &Progress)| {
        let (path, via) = (route.path(), route.via.as_deref().unwrap_or_default());
        match state {
            NotStarted => format!("{path:?} is not changed yet"),
            Halfway => format!("the file meant for {path:?} is at {via:?}"),
            Finished => format!("{path:?} is changed"),
            Unknown => {
                format!("{path:?} may have been changed, and then moved or altered by someone else")
            }
        }
    };
    routes.iter().zip(progress).map(describe).collect::<Vec<_>>().join("; ")
}

/// How far an object has got along its route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    NotStarted,
    /// The object has left its old path, and waits under a temporary name.
    Halfway,
    Finished,
    /// Nothing shows whether it was renamed.
    Unknown,
}

/// The recovery table. It judges by what is at each of the route's names.
fn find_progress(root: &Root, route: &Route) -> io::Result<Progress> {
    let at = |name: &str| route.object.observe(root, name);
    Ok(match (route.from.as_deref(), route.via.as_deref(), route.to.as_deref(), &route.replaces) {
        (None, Some(stage), Some(target), None) => of_create(at(stage)?, at(target)?),
        (None, Some(stage), Some(target), Some(old)) => {
            of_replace(at(stage)?, old.observe(root, stage)?, at(target)?)
        }
        (Some(source), Some(trash), None, _) => of_delete(at(source)?, at(trash)?),
        (Some(source), via, Some(target), _) => {
            of_move(at(source)?, via.map(at).transpose()?.unwrap_or(Absent), at(target)?)
        }
        (None, None, ..) | (None, _, None, _) | (_, None, None, _) => Unknown,
    })
}

/// The rename consumes the stage.
fn of_create(stage: Observation, target: Observation) -> Progress {
    match (stage, target) {
        (_, Same) | (Absent, SameContent) => Finished,
        (Same | SameContent | Other, Absent | SameContent | Other) => NotStarted,
        // It may have been published, and then taken away or changed.
        (Absent, Absent | Other) => Unknown,
    }
}

/// The stage and the old file trade names, so the old file under the stage's name is proof.
fn of_replace(
    new_at_stage: Observation,
    old_at_stage: Observation,
    new_at_target: Observation,
) -> Progress {
    match (new_at_stage, old_at_stage, new_at_target) {
        (_, _, Same) | (_, Same, _) => Finished,
        (Same, _, _) | (SameContent, Absent | Other, _) => NotStarted,
        (Absent | Other, SameContent, _) | (Absent, _, SameContent) => Finished,
        (SameContent, SameContent, _)
        | (Absent, _, Absent | Other)
        | (Other, Absent | Other, _) => Unknown,
    }
}

/// Nothing but our rename puts anything under the trash name.
fn of_delete(source: Observation, trash: Observation) -> Progress {
    match (source, trash) {
        (_, Same | SameContent | Other) => Finished,
        (Same, Absent) => NotStarted,
        // It may have been deleted by us and the trash removed since, or by someone else.
        (Absent | SameContent | Other, Absent) => Unknown,
    }
}

fn of_move(source: Observation, via: Observation, target: Observation) -> Progress {
    match (source, via, target) {
        (_, Same | SameContent | Other, _) => Halfway,
        (Same, Absent, _) => NotStarted,
        (_, Absent, Same) | (Absent, Absent, SameContent) => Finished,
        (Absent, Absent, Absent | Other)
        | (SameContent | Other, Absent, Absent | SameContent | Other) => Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Observation; 4] = [Absent, Same, SameContent, Other];

    fn every_input() -> impl Iterator<Item = (Observation, Observation, Observation)> {
        ALL.into_iter().flat_map(|a| ALL.into_iter().flat_map(move |b| ALL.map(|c| (a, b, c))))
    }

    /// `NotStarted` lets the effect run again, so the object must be seen under its first name.
    #[test]
    fn over_every_input_nothing_is_at_its_start_without_being_seen_there() {
        for (a, b, c) in every_input() {
            assert_eq!(of_create(a, b) == NotStarted, a != Absent && b != Same);
            assert_eq!(of_delete(a, b) == NotStarted, a == Same && b == Absent);
            assert_eq!(of_move(a, b, c) == NotStarted, a == Same && b == Absent);
            if of_replace(a, b, c) == NotStarted {
                assert!(
                    matches!(a, Same | SameContent) && b != Same && c != Same,
                    "{a:?} {b:?} {c:?}"
                );
            }
        }
    }

    #[test]
    fn over_every_input_nothing_is_at_its_end_without_a_trace_of_the_rename() {
        let ours = |found| matches!(found, Same | SameContent);
        for (a, b, c) in every_input() {
            assert!(of_create(a, b) != Finished || ours(b));
            assert!(of_replace(a, b, c) != Finished || ours(b) || ours(c));
            assert!(of_delete(a, b) != Finished || b != Absent);
            assert!(of_move(a, b, c) != Finished || ours(c));
        }
    }
}
