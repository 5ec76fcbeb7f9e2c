//! Renames each object along its route, and rolls everything back if a rename is blocked.
//!
//! No rename overwrites anything. Either the new name is free, or the two names are exchanged. So
//! the displaced file can be checked afterwards and put back. A file system may ignore or
//! refuse the flags that ask for this, so each rename first checks that its new name is free or taken, as expected.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;

use super::object::Observation::{self, Absent, Other, Same, SameContent};
use super::object::{Attributes, Content, Identity, Object, is_not_allowed};
use super::piece_table::Sources;
use super::refusal::CHANGED_MEANWHILE;
use super::root::join;
use super::route::Progress::{self, Finished, Halfway, NotStarted, Unknown};
use super::route::Route;
use super::{Root, in_place};
use crate::effects::Evidence;
use crate::sys::{Access, Dir, Kind, OsError, Rename, Stat, may_be_in_use};

pub(super) fn apply(sources: Sources<'_>, routes: &[Route]) -> Evidence {
    let completed = vec![0; routes.len()];
    Renamer { root: sources.root, sources, routes, completed, is_recovery: false }.finish("")
}

pub(super) fn recover(
    sources: Sources<'_>,
    routes: &[Route],
    may_finish: bool,
) -> io::Result<Evidence> {
    let root = sources.root;
    let find = |route: &Route| match route.in_place {
        Some(_) => in_place::find_progress(sources, route),
        None => find_progress(root, route),
    };
    let progress = routes.iter().map(find).collect::<io::Result<Vec<_>>>()?;
    if progress.contains(&Unknown) {
        return Ok(Evidence::unknown(describe(routes, &progress)));
    }
    if may_finish {
        // What the dead process renamed may not be durable, and our verdict is about to be.
        root.sync_parents(routes.iter().flat_map(Route::names))?;
        // Bytes that read back correctly are written again, since a failed sync may have lost them.
        for (route, state) in routes.iter().zip(&progress) {
            if route.in_place.is_some() && *state != NotStarted {
                in_place::write(sources, route, &route.object)?.sync_content()?;
            }
        }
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
            Finished => route.step_count(),
        });
        Renamer { root, sources, routes, completed: completed.collect(), is_recovery: true }
            .finish("it stopped halfway, and was finished")
    } else {
        Evidence::unknown(format!("it stopped halfway: {}", describe(routes, &progress)))
    })
}

struct Renamer<'a> {
    root: &'a Root,
    sources: Sources<'a>,
    routes: &'a [Route],
    /// How many renames of each route are done.
    completed: Vec<usize>,
    is_recovery: bool,
}

/// One rename, or a change in place. It is the one at `index` in the route at `route`.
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
    /// A folder becomes writable, which the later phases may need.
    FoldersOpened {
        depth: usize,
    },
    FilesOut,
    FoldersOut {
        deepest_first: Reverse<usize>,
    },
    FoldersIn {
        depth: usize,
    },
    FilesIn,
    /// These come late, since taking one back means writing again.
    InPlace {
        deepest_first: Reverse<usize>,
    },
}

enum Failure {
    /// The work cannot go on, and it is known where every object is.
    Blocked(String),
    /// The same, but only until another program lets go of a file.
    InUse(String),
    /// The disk failed, and the rename may or may not have happened.
    Disk(String),
}

impl Failure {
    fn blocked_by(error: &io::Error, why: String) -> Self {
        if may_be_in_use(error) { Self::InUse(why) } else { Self::Blocked(why) }
    }

    fn why(&self) -> &str {
        let (Self::Blocked(why) | Self::InUse(why) | Self::Disk(why)) = self;
        why
    }
}

impl<'a> Renamer<'a> {
    fn finish(mut self, success: &str) -> Evidence {
        let steps = steps(self.routes);
        match self.forward(&steps) {
            Ok(()) => Evidence::applied(success),
            Err(Failure::Disk(why)) => Evidence { disk_failed: true, ..Evidence::unknown(why) },
            Err(ahead) => match self.roll_back(&steps) {
                Ok(()) => Evidence::not_applied(format!("{}{}", ahead.why(), self.left_aside())),
                Err(back) => Evidence {
                    // While either way may still open up, no other operation may change these paths.
                    disk_failed: !matches!(
                        (&ahead, &back),
                        (Failure::Blocked(_), Failure::Blocked(_))
                    ),
                    ..Evidence::unknown(format!(
                        "it can go neither forward ({}) nor back ({}): {}",
                        ahead.why(),
                        back.why(),
                        describe(self.routes, &self.progress())
                    ))
                },
            },
        }
    }

    fn forward(&mut self, steps: &[RenameStep<'a>]) -> Result<(), Failure> {
        let pending: Vec<_> =
            steps.iter().filter(|step| step.index >= self.completed[step.route]).copied().collect();
        // This reads each stage back, and finds a lost update before anything is visible.
        for step in pending.iter().filter(|step| step.index == self.completed[step.route]) {
            let route = &self.routes[step.route];
            if route.in_place.is_none() {
                self.check(&route.object, step.from, route.from.as_deref().unwrap_or(step.from))?;
            }
            if route.from.is_none() && !route.inside.is_empty() {
                self.check_inside(route, step.from)?;
            }
            route.replaces.iter().try_for_each(|old| self.check(old, step.to, step.to))?;
        }
        for phase in pending.chunk_by(|a, b| a.phase == b.phase) {
            for step in phase {
                let route = &self.routes[step.route];
                if let (Some(_), Some(old)) = (route.in_place, &route.replaces) {
                    // What a write destroys cannot be checked afterwards, so it is checked again.
                    self.check(old, step.to, step.to)?;
                    self.completed[step.route] += 1;
                    self.set_in_place(route, &route.object)?;
                    continue;
                }
                self.rename(route, step.from, step.to)?;
                self.completed[step.route] += 1;
                // If someone saved between the check and the rename, we have moved their file.
                match (&route.replaces, &route.to) {
                    // The exchange was a plain rename after all. The old file was checked just
                    // before it, and the journal has a copy.
                    (Some(_), _) if matches!(self.root.stat(step.from), Ok(None)) => {}
                    (Some(old), _) => self.check(old, step.from, step.to)?,
                    (None, None) => {
                        self.check(&route.object, step.to, step.from)?;
                        self.check_inside(route, step.to)?;
                    }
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
                if let (Some(_), Some(old)) = (route.in_place, &route.replaces) {
                    self.put_back_in_place(route, old)?;
                    self.completed[step.route] -= 1;
                    continue;
                }
                if route.to.as_deref() == Some(step.to) {
                    match route.from.is_none().then(|| self.check_inside(route, step.to)) {
                        // Someone has begun to use the new folder, so it stays.
                        Some(Err(Failure::Blocked(_))) if route.inside.is_empty() => continue,
                        checked => checked.transpose()?,
                    };
                    self.check_still_ours(route, step.to)?;
                }
                match self.rename(route, step.to, step.from) {
                    Err(Failure::Blocked(_)) if self.is_saved_over(route) => continue,
                    renamed => renamed?,
                }
                self.completed[step.route] -= 1;
            }
            self.sync(phase)?;
        }
        Ok(())
    }

    /// Whether someone has saved a file at the path that the route's file left a moment ago. Theirs
    /// would have replaced it anyway. After a crash the path may have been empty for long, so a
    /// person must choose between the two.
    fn is_saved_over(&self, route: &Route) -> bool {
        let is_file = |stat: Stat| stat.kind == Kind::File;
        !self.is_recovery
            && route.is_of_removed_file()
            && self.root.stat(route.path()).is_ok_and(|found| found.is_some_and(is_file))
    }

    /// Names the old files that could not go back. They stay, since the save may have been an append.
    fn left_aside(&self) -> String {
        let routes = self.routes.iter().zip(&self.completed);
        let left =
            routes.filter(|(route, completed)| **completed > 0 && route.is_of_removed_file());
        left.map(|(route, _)| format!("; {}", whereabouts_of_old(route))).collect()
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
            Err(error) => {
                Err(Failure::blocked_by(&error, format!("cannot read {shown:?}: {error}")))
            }
        }
    }

    /// A moved file can go back even if edited. A new file will be removed, so it must be unchanged.
    fn check_still_ours(&self, route: &Route, name: &str) -> Result<(), Failure> {
        match route.from.as_ref().map(|_| route.object.observe(self.root, name)) {
            Some(Ok(Same)) => Ok(()),
            _ => self.check(&route.object, name, name),
        }
    }

    /// Checks that the route's folder, now at `name`, holds what was recorded and nothing else.
    fn check_inside(&self, route: &Route, name: &str) -> Result<(), Failure> {
        let inside = route.inside_at(name);
        let shown = |path: &str| format!("{}{}", route.path(), &path[name.len()..]);
        inside.iter().try_for_each(|(path, object)| self.check(object, path, &shown(path)))?;
        let recorded = HashSet::<&str>::from_iter(inside.iter().map(|(path, _)| path.as_str()));
        let objects = inside.iter().map(|(path, object)| (path.as_str(), *object));
        for (folder, object) in objects.chain([(name, &route.object)]) {
            let is_recorded = |entry: &String| recorded.contains(&*join(folder, entry));
            let names = || self.root.dir(folder).and_then(|dir| dir.list());
            if object.content == Content::Dir && !names().is_ok_and(|it| it.iter().all(is_recorded))
            {
                return Err(Failure::Blocked(format!("{:?} {CHANGED_MEANWHILE}", shown(folder))));
            }
        }
        Ok(())
    }

    fn set_in_place(&self, route: &Route, wanted: &Object) -> Result<(), Failure> {
        let path = route.path();
        let written = in_place::write(self.sources, route, wanted).map_err(|error| {
            let why = format!("cannot change {path:?}: {error}");
            if is_of_device(&error) { Failure::Disk(why) } else { Failure::blocked_by(&error, why) }
        })?;
        // Putting the old content back would need a sync too, and would leave recovery no evidence.
        written.sync_content().map_err(not_durable)?;
        // A new mode also changes an access list, so the other attributes are not compared.
        let mode = route.modes().and(wanted.attributes.as_ref()).map(|it| it.mode);
        let has_mode = |stat: Stat| mode.is_none_or(|mode| mode == stat.mode);
        match (wanted.content.is_at(self.root, path), self.root.stat(path)) {
            (Ok(true), Ok(Some(stat))) if has_mode(stat) => Ok(()),
            _ => Err(Failure::Blocked(format!("{path:?} does not read back as it was written"))),
        }
    }

    fn put_back_in_place(&self, route: &Route, old: &Object) -> Result<(), Failure> {
        let path = route.path();
        match in_place::find_progress(self.sources, route) {
            Ok(NotStarted) => Ok(()),
            Ok(Halfway | Finished) => self.set_in_place(route, old),
            // A write that failed at once has changed the file's time, and nothing else.
            Ok(Unknown) | Err(_) => self.check(old, path, path),
        }
    }

    fn rename(&self, route: &Route, from: &str, to: &str) -> Result<(), Failure> {
        let explain = |error: &io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists => format!("{to:?} was made by someone else meanwhile"),
            _ => format!("cannot change {:?}: {error}", route.path()),
        };
        let blocked = |error: io::Error| Failure::blocked_by(&error, explain(&error));
        let from_path = from;
        let (from_dir, from) = self.root.locate(from).map_err(blocked)?;
        let (to_dir, to) = self.root.locate(to).map_err(blocked)?;
        let how = if route.replaces.is_some() { Rename::Exchange } else { Rename::NoReplace };
        match (how, to_dir.stat(to).map_err(blocked)?) {
            (Rename::NoReplace, Some(_)) => return Err(blocked(OsError::ALREADY_EXISTS.into())),
            (Rename::Exchange, None) => return Err(blocked(OsError::NOT_FOUND.into())),
            _ => {}
        }
        let moved = from_dir.stat(from).map_err(blocked)?.map(|stat| Identity::of(&stat));
        let renamed = match from_dir.rename(from, &*to_dir, to, how) {
            Err(error)
                if how == Rename::NoReplace && error.kind() == io::ErrorKind::Unsupported =>
            {
                let is_new_file = route.from.is_none() && route.via.as_deref() == Some(from_path);
                rename_without_flag((&*from_dir, from), (&*to_dir, to), is_new_file)
            }
            other => other,
        };
        // POSIX: a rename that fails for any other reason has left both names alone.
        renamed.map_err(|error| {
            if is_of_device(&error) { Failure::Disk(explain(&error)) } else { blocked(error) }
        })?;
        let holds_it = |dir: &dyn Dir, name| {
            dir.stat(name).ok().map(|found| found.map(|stat| Identity::of(&stat)) == moved)
        };
        if holds_it(&*from_dir, from) == Some(true) && holds_it(&*to_dir, to) == Some(false) {
            return Err(blocked(io::Error::other("the file system did not carry out a rename")));
        }
        Ok(())
    }

    #[cfg_attr(test, track_caller)]
    fn sync(&self, phase: &[RenameStep<'_>]) -> Result<(), Failure> {
        // Otherwise a power cut could undo these renames and keep the next phase, or the outcome.
        let renames = phase.iter().filter(|step| step.from != step.to);
        let synced = self.root.sync_parents(renames.flat_map(|step| [step.from, step.to]));
        synced.map_err(not_durable)
    }

    fn progress(&self) -> Vec<Progress> {
        let state = |(route, &completed): (&Route, &usize)| match completed {
            0 => NotStarted,
            _ if completed == route.step_count() => Finished,
            _ => Halfway,
        };
        self.routes.iter().zip(&self.completed).map(state).collect()
    }
}

fn not_durable(error: io::Error) -> Failure {
    Failure::Disk(format!("the change cannot be made durable: {error}"))
}

fn is_of_device(error: &io::Error) -> bool {
    OsError::of(error) == Some(OsError::DEVICE)
}

/// For a file system that refuses the flag that forbids overwriting, as NFS does. The new name was
/// free a moment ago. A new file is given that name by a hard link, which never overwrites either.
fn rename_without_flag(
    (from_dir, from): (&dyn Dir, &str),
    (to_dir, to): (&dyn Dir, &str),
    is_new_file: bool,
) -> io::Result<()> {
    match is_new_file.then(|| from_dir.link(from, to_dir, to)) {
        // The file is in place, so a stage that stays is for recovery to remove.
        Some(Ok(())) => from_dir.remove_file(from).map_err(|_| OsError::DEVICE.into()),
        Some(Err(error)) if !is_not_allowed(&error) => Err(error),
        _ if to_dir.stat(to)?.is_some() => Err(OsError::ALREADY_EXISTS.into()),
        _ => from_dir.rename(from, to_dir, to, Rename::Replace),
    }
}

/// All the renames, in an order in which each finds its name free and its folder there.
fn steps(routes: &[Route]) -> Vec<RenameStep<'_>> {
    let mut steps = Vec::new();
    for (number, route) in routes.iter().enumerate() {
        let depth = |path: &str| path.matches('/').count();
        if route.in_place.is_some() {
            let path = route.path();
            let is_opened = route.modes().is_some_and(|(_, new)| new & 0o700 == 0o700);
            let phase = match is_opened && route.object.content == Content::Dir {
                true => Phase::FoldersOpened { depth: depth(path) },
                false => Phase::InPlace { deepest_first: Reverse(depth(path)) },
            };
            steps.push(RenameStep { route: number, index: 0, from: path, to: path, phase });
        }
        for (index, pair) in route.names().windows(2).enumerate() {
            let arrives = route.to.as_deref() == Some(pair[1]);
            let phase = match (arrives, route.object.content == Content::Dir) {
                (false, false) => Phase::FilesOut,
                (false, true) => Phase::FoldersOut { deepest_first: Reverse(depth(pair[0])) },
                (true, true) => Phase::FoldersIn { depth: depth(pair[1]) },
                (true, false) => Phase::FilesIn,
            };
            steps.push(RenameStep { route: number, index, from: pair[0], to: pair[1], phase });
        }
    }
    steps.sort_by_key(|step| step.phase);
    steps
}

fn whereabouts_of_old(route: &Route) -> String {
    format!("the old {:?} is at {:?}", route.path(), route.via.as_deref().unwrap_or_default())
}

fn describe(routes: &[Route], progress: &[Progress]) -> String {
    let filled = HashSet::<&str>::from_iter(routes.iter().filter_map(|route| route.to.as_deref()));
    let describe = |(route, state): (&Route, &Progress)| {
        let (path, via) = (route.path(), route.via.as_deref().unwrap_or_default());
        match state {
            NotStarted => format!("{path:?} is not changed yet"),
            Halfway if route.in_place.is_some() => format!("{path:?} is partly written"),
            Halfway => format!("the file meant for {path:?} is at {via:?}"),
            Finished if route.to.is_none() && filled.contains(path) => whereabouts_of_old(route),
            Finished => format!("{path:?} is changed"),
            Unknown => {
                format!("{path:?} may have been changed, and then moved or altered by someone else")
            }
        }
    };
    routes.iter().zip(progress).map(describe).collect::<Vec<_>>().join("; ")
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
