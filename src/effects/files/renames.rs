//! Carries objects along their routes: forward if it can, and back if it cannot.
//!
//! No rename overwrites anything. A name is either free, or traded with the stage, so whatever
//! was displaced can be checked afterwards and put back. A file system may ignore the flags that
//! ask for this, so each rename first checks that its new name is free or taken, as it should be.

use std::io;

use super::Root;
use super::object::{Attributes, Content, Object, Sight};
use super::position::{Position, observe};
use super::witness::Route;
use crate::effects::Evidence;
use crate::sys::OsError;
use crate::sys::{Access, Rename};

pub(super) fn apply(root: &Root, routes: &[Route]) -> Evidence {
    Run { root, routes, made: vec![0; routes.len()] }.finish("")
}

pub(super) fn recover(root: &Root, routes: &[Route], may_finish: bool) -> io::Result<Evidence> {
    let positions =
        routes.iter().map(|route| observe(root, route)).collect::<io::Result<Vec<_>>>()?;
    if positions.contains(&Position::Lost) {
        return Ok(Evidence::unknown(describe(routes, &positions)));
    }
    if may_finish {
        // What the dead process renamed may not be durable, and our verdict is about to be.
        root.sync_parents(routes.iter().flat_map(Route::names))?;
    }
    let all = |position| positions.iter().all(|found| *found == position);
    Ok(if all(Position::End) {
        Evidence::applied("it stopped after the change, which was found in place")
    } else if all(Position::Start) {
        Evidence::not_applied("it stopped before the change, and the files were untouched")
    } else if may_finish {
        let made = routes.iter().zip(positions).map(|(route, position)| match position {
            Position::Start | Position::Lost => 0,
            Position::Midway => 1,
            Position::End => route.names().len() - 1,
        });
        Run { root, routes, made: made.collect() }.finish("it stopped halfway, and was finished")
    } else {
        Evidence::unknown(format!("it stopped halfway: {}", describe(routes, &positions)))
    })
}

struct Run<'a> {
    root: &'a Root,
    routes: &'a [Route],
    /// How many of its renames each route has behind it.
    made: Vec<usize>,
}

/// One rename.
#[derive(Clone, Copy)]
struct Leg<'a> {
    route: usize,
    index: usize,
    from: &'a str,
    to: &'a str,
    wave: Wave,
}

/// The renames of one wave do not depend on each other, so they share their syncs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    FilesOut,
    FoldersOut { deepest_first: std::cmp::Reverse<usize> },
    FoldersIn { depth: usize },
    FilesIn,
}

enum Stop {
    /// We know just where everything is.
    Blocked(String),
    /// The disk failed, and may or may not have done as asked.
    Unsure(String),
}

impl<'a> Run<'a> {
    fn finish(mut self, success: &str) -> Evidence {
        let legs = legs(self.routes);
        match self.forward(&legs) {
            Ok(()) => Evidence::applied(success),
            Err(Stop::Unsure(why)) => Evidence { disk_failed: true, ..Evidence::unknown(why) },
            Err(Stop::Blocked(why)) => match self.back(&legs) {
                Ok(()) => Evidence::not_applied(why),
                Err(Stop::Blocked(why_not) | Stop::Unsure(why_not)) => Evidence::unknown(format!(
                    "it can go neither forward ({why}) nor back ({why_not}): {}",
                    describe(self.routes, &self.positions())
                )),
            },
        }
    }

    fn forward(&mut self, legs: &[Leg<'a>]) -> Result<(), Stop> {
        let pending: Vec<_> =
            legs.iter().filter(|leg| leg.index >= self.made[leg.route]).copied().collect();
        // This reads each stage back, and finds a lost update before anything is visible.
        for leg in pending.iter().filter(|leg| leg.index == self.made[leg.route]) {
            let route = &self.routes[leg.route];
            self.check(&route.object, leg.from, route.from.as_deref().unwrap_or(leg.from))?;
            route.replaces.iter().try_for_each(|old| self.check(old, leg.to, leg.to))?;
        }
        for wave in pending.chunk_by(|a, b| a.wave == b.wave) {
            for leg in wave {
                let route = &self.routes[leg.route];
                self.rename(route, leg.from, leg.to)?;
                self.made[leg.route] += 1;
                // Somebody may have saved between the check and the rename. We now hold their file.
                match (&route.replaces, &route.to) {
                    // The exchange was a plain rename after all. The old file was checked just
                    // before it, and the journal has a copy.
                    (Some(_), _) if matches!(self.root.stat(leg.from), Ok(None)) => {}
                    (Some(old), _) => self.check(old, leg.from, leg.to)?,
                    (None, None) if !self.is_empty_or_no_folder(route, leg.to) => {
                        return Err(Stop::Blocked(format!("{:?} is no longer empty", leg.from)));
                    }
                    (None, None) => self.check(&route.object, leg.to, leg.from)?,
                    (None, Some(_)) => {}
                }
            }
            self.sync(wave)?;
        }
        Ok(())
    }

    fn back(&mut self, legs: &[Leg<'a>]) -> Result<(), Stop> {
        let done: Vec<_> =
            legs.iter().rev().filter(|leg| leg.index < self.made[leg.route]).copied().collect();
        for wave in done.chunk_by(|a, b| a.wave == b.wave) {
            for leg in wave {
                let route = &self.routes[leg.route];
                if route.to.as_deref() == Some(leg.to) {
                    if !self.is_empty_or_no_folder(route, leg.to) {
                        continue; // Somebody has begun to use the new folder, so it stays.
                    }
                    self.check_still_ours(route, leg.to)?;
                }
                self.rename(route, leg.to, leg.from)?;
                self.made[leg.route] -= 1;
            }
            self.sync(wave)?;
        }
        Ok(())
    }

    /// Checks that `name` holds `object` as it was recorded. A changed time alone is no change.
    fn check(&self, object: &Object, name: &str, shown: &str) -> Result<(), Stop> {
        let unchanged =
            object.content.is_at(self.root, name).and_then(|same| match &object.attributes {
                Some(attributes) if same => {
                    Ok(Attributes::read(&*self.root.open_file(name, Access::Read)?)? == *attributes)
                }
                _ => Ok(same),
            });
        match unchanged {
            Ok(true) => Ok(()),
            Ok(false) => Err(changed_meanwhile(shown)),
            Err(error) => Err(Stop::Blocked(format!("cannot read {shown:?}: {error}"))),
        }
    }

    /// A moved file can go back with whatever it holds by now. A new one is about to be removed.
    fn check_still_ours(&self, route: &Route, name: &str) -> Result<(), Stop> {
        match route.from.as_ref().map(|_| route.object.sight(self.root, name)) {
            Some(Ok(Sight::Same)) => Ok(()),
            _ => self.check(&route.object, name, name),
        }
    }

    fn is_empty_or_no_folder(&self, route: &Route, name: &str) -> bool {
        route.object.content != Content::Dir
            || self.root.dir(name).and_then(|dir| dir.list()).is_ok_and(|names| names.is_empty())
    }

    fn rename(&self, route: &Route, from: &str, to: &str) -> Result<(), Stop> {
        let explain = |error: &io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists => format!("{to:?} was made by someone else meanwhile"),
            _ => format!("cannot change {:?}: {error}", route.path()),
        };
        let located = self.root.locate(from).and_then(|from| Ok((from, self.root.locate(to)?)));
        let ((from_dir, from), (to_dir, to)) =
            located.map_err(|error| Stop::Blocked(explain(&error)))?;
        let how = if route.replaces.is_some() { Rename::Exchange } else { Rename::NoReplace };
        let is_taken = to_dir.stat(to).map_err(|error| Stop::Blocked(explain(&error)))?.is_some();
        match (how, is_taken) {
            (Rename::NoReplace, true) => {
                return Err(Stop::Blocked(explain(&OsError::ALREADY_EXISTS.into())));
            }
            (Rename::Exchange, false) => {
                return Err(Stop::Blocked(explain(&OsError::NOT_FOUND.into())));
            }
            _ => {}
        }
        from_dir.rename(from, &*to_dir, to, how).map_err(|error| {
            // POSIX: a rename that fails for any other reason has left both names alone.
            match OsError::of(&error) {
                Some(OsError::DEVICE) => Stop::Unsure(explain(&error)),
                _ => Stop::Blocked(explain(&error)),
            }
        })
    }

    #[cfg_attr(test, track_caller)]
    fn sync(&self, wave: &[Leg<'_>]) -> Result<(), Stop> {
        // Otherwise a power cut could undo these renames and keep the next wave, or the outcome.
        let synced = self.root.sync_parents(wave.iter().flat_map(|leg| [leg.from, leg.to]));
        synced.map_err(|error| Stop::Unsure(format!("the change cannot be made durable: {error}")))
    }

    fn positions(&self) -> Vec<Position> {
        let position = |(route, &made): (&Route, &usize)| match made {
            0 => Position::Start,
            _ if made + 1 == route.names().len() => Position::End,
            _ => Position::Midway,
        };
        self.routes.iter().zip(&self.made).map(position).collect()
    }
}

/// All the renames, in an order in which each finds its name free and its folder there.
fn legs(routes: &[Route]) -> Vec<Leg<'_>> {
    let mut legs = Vec::new();
    for (number, route) in routes.iter().enumerate() {
        let depth = route.path().matches('/').count();
        for (index, pair) in route.names().windows(2).enumerate() {
            let wave = match (
                route.to.as_deref() == Some(pair[1]),
                route.object.content == Content::Dir,
            ) {
                (false, false) => Wave::FilesOut,
                (false, true) => Wave::FoldersOut { deepest_first: std::cmp::Reverse(depth) },
                (true, true) => Wave::FoldersIn { depth },
                (true, false) => Wave::FilesIn,
            };
            legs.push(Leg { route: number, index, from: pair[0], to: pair[1], wave });
        }
    }
    legs.sort_by_key(|leg| leg.wave);
    legs
}

fn changed_meanwhile(path: &str) -> Stop {
    Stop::Blocked(format!("{path:?} was changed by someone else meanwhile, and was left alone"))
}

fn describe(routes: &[Route], positions: &[Position]) -> String {
    let describe = |(route, position): (&Route, &Position)| {
        let (path, via) = (route.path(), route.via.as_deref().unwrap_or_default());
        match position {
            Position::Start => format!("{path:?} is not changed yet"),
            Position::Midway => format!("the file meant for {path:?} is at {via:?}"),
            Position::End => format!("{path:?} is changed"),
            Position::Lost => {
                format!("{path:?} may have been changed, and then moved or altered by someone else")
            }
        }
    };
    routes.iter().zip(positions).map(describe).collect::<Vec<_>>().join("; ")
}
