//! Plans the way back to an earlier state: from the witness of a file effect, or from a list of
//! what paths held. The content comes from the copies that the journal kept.

use std::io;

use super::append::Append;
use super::mode::ModeChange;
use super::object::{Content, Object};
use super::piece_table::{Opener, PieceTable};
use super::planned_tree::{NewAttributes, NewContent, Planned, Subtree};
use super::planner::Planner;
use super::refusal::{OrFail, Refusal, fail};
use super::root::{below, join};
use super::route::Route;
use super::witness::{FileWitness, Method};
use crate::model::Bytes;

const CHANGED: &str = "has changed since, and was left alone";

/// Puts one path into a given state. `None` stands for nothing at the path.
#[derive(Clone, Debug)]
pub(crate) struct Restoration {
    /// Relative to the root. No link in it is followed.
    pub(crate) path: String,
    /// What must be there now, unless `wanted` is there already.
    pub(crate) expected: Option<Content>,
    /// A file's content is what the [`Opener`] gives for its hash.
    pub(crate) wanted: Option<Content>,
    /// For a file or a folder. Without it, one that exists keeps its mode.
    pub(crate) mode: Option<u32>,
}

/// One of a series of changes that [`obstacles`](super::obstacles) tries out.
#[derive(Clone, Copy)]
pub(crate) enum Reversal<'a> {
    Undo(&'a FileWitness),
    Restore { root: &'a str, paths: &'a [Restoration], open: &'a Opener },
}

impl<'a> From<&'a FileWitness> for Reversal<'a> {
    fn from(witness: &'a FileWitness) -> Self {
        Self::Undo(witness)
    }
}

impl<'a> Reversal<'a> {
    pub(super) fn root(self) -> &'a str {
        match self {
            Self::Undo(witness) => &witness.root,
            Self::Restore { root, .. } => root,
        }
    }
}

impl Planner<'_> {
    /// Plans a whole reversal, or leaves the model as it was. A real one is atomic in the same way.
    /// The planner's root is the reversal's own, or one above it.
    pub(super) fn reverse_atomically(&mut self, reversal: Reversal<'_>) -> Result<(), Refusal> {
        let root = &self.sources.root.path;
        self.tree.set_savepoint();
        let planned = match reversal {
            Reversal::Undo(witness) => {
                self.check_copies(witness.displaced(), None)?;
                self.undo(&witness.seen_from(root))
            }
            Reversal::Restore { root: own_root, paths, open } => {
                let copies = paths.iter().filter_map(|it| {
                    Some((&*it.path, it.wanted.as_ref().filter(|_| it.wanted != it.expected)?))
                });
                self.check_copies(copies, Some(open))?;
                let from_root = |it: &Restoration| Restoration {
                    path: join(below(root, own_root), &it.path),
                    ..it.clone()
                };
                self.restore(&Vec::from_iter(paths.iter().map(from_root)), open)
            }
        };
        planned.inspect_err(|_| self.tree.return_to_savepoint())
    }

    fn check_copies<'a>(
        &self,
        copies: impl IntoIterator<Item = (&'a str, &'a Content)>,
        open: Option<&Opener>,
    ) -> Result<(), Refusal> {
        for (path, content) in copies {
            if let NewContent::File(copy) = from_copy(content, open) {
                io::copy(&mut copy.reader(self.sources), &mut io::sink())
                    .or_fail("read the journal's copy of", path)?;
            }
        }
        Ok(())
    }

    /// Checks that each path is allowed.
    fn check_allowed<'a>(&self, mut paths: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
        paths.try_for_each(|path| self.sources.root.check_revertible(path, self.journal))
    }

    /// A folder that is to go stays if it holds anything that `paths` does not list.
    pub(super) fn restore(&mut self, paths: &[Restoration], open: &Opener) -> Result<(), Refusal> {
        self.check_allowed(paths.iter().map(|it| &*it.path))?;
        let mut paths = Vec::from_iter(paths);
        paths.sort_unstable_by_key(|it| &it.path);
        let mut respelled = Vec::new();
        for Restoration { path, .. } in paths.iter().filter(|it| it.expected.is_none()) {
            respelled
                .extend(self.tree.look_exactly(self.sources.root, path).or_fail("read", path)?);
        }
        for Restoration { path, expected, wanted, .. } in paths.iter().rev() {
            let mut holds = |content: &Option<Content>| match content {
                Some(content) => self.holds(path, content),
                None => Ok(self.kind(path)?.is_none()),
            };
            match (expected, wanted) {
                _ if holds(wanted)? => {}
                _ if !holds(expected)? => return fail(path, CHANGED),
                (None, _) => {}
                (Some(Content::File { .. }), Some(Content::File { blake3, bytes })) => {
                    self.replace_content(path, PieceTable::of_copy(*blake3, *bytes, Some(open)))?;
                }
                (Some(Content::Dir), _) if !self.names_in(path)?.is_empty() => {
                    if wanted.is_some() {
                        return fail(path, "is no longer empty, and was left alone");
                    }
                }
                (Some(Content::Special), _) => return fail(path, CHANGED),
                (Some(_), _) => drop(self.take(path)?),
            }
        }
        for path in respelled {
            if self.kind(&path)?.is_some() {
                return fail(&path, CHANGED);
            }
        }
        for Restoration { path, wanted, mode, .. } in paths {
            let Some(wanted) = wanted else { continue };
            if self.kind(path)?.is_none() {
                self.put(path, Planned::New(from_copy(wanted, Some(open)), NewAttributes::USUAL))?;
            }
            if let (Some(mode), Content::File { .. } | Content::Dir) = (mode, wanted) {
                self.set_mode(path, ModeChange::Exact(mode & 0o7777))?;
            }
        }
        Ok(())
    }

    pub(super) fn undo(&mut self, witness: &FileWitness) -> Result<(), Refusal> {
        self.check_allowed(witness.paths())?;
        match &witness.method {
            Method::Append(append) => self.undo_append(append),
            Method::Routes(_) => self.undo_routes(witness.all_routes().collect()),
        }
    }

    fn undo_append(&mut self, append: &Append) -> Result<(), Refusal> {
        let Append { path, offset, content: Bytes(content), .. } = append;
        self.kind(path)?;
        let body = self.body(path).or_else(|_| fail(path, CHANGED))?;
        if body.len() != offset + content.len() as u64
            || body.slice(*offset..u64::MAX).to_vec(self.sources).or_fail("read", path)? != *content
        {
            return fail(path, CHANGED);
        }
        if content.is_empty() { Ok(()) } else { self.rewrite(path, body.slice(0..*offset)) }
    }

    /// Everything is taken out before anything is put back, because files may have traded places.
    /// What is in a folder is taken out before the folder, and put back after it.
    fn undo_routes(&mut self, mut routes: Vec<&Route>) -> Result<(), Refusal> {
        let only_made_folders = routes.iter().all(|route| {
            route.from.is_none() && route.replaces.is_none() && route.object.content == Content::Dir
        });
        routes.sort_by_key(|route| route.path());
        let mut returning = Vec::<(&String, Subtree)>::new();
        for route in routes.into_iter().rev() {
            let Some(to) = &route.to else {
                returning.extend(route.from.as_ref().map(|from| (from, restored(&route.object))));
                continue;
            };
            if let Some((old, new)) = route.modes().filter(|_| route.only_sets_mode()) {
                self.kind(to)?;
                if self.mode(to)? != Some(new) {
                    return fail(to, CHANGED);
                }
                let before = route.replaces.as_ref().and_then(|it| it.attributes.as_ref());
                if old & !new & 0o077 != 0 && before.is_some_and(|it| it.has_own_limits()) {
                    return fail(to, "had an access list of its own, which a mode cannot restore");
                }
                self.set_mode(to, ModeChange::Exact(old))?;
                continue;
            }
            if !self.holds(to, &route.object.content)? {
                return fail(to, CHANGED);
            }
            let is_folder = route.object.content == Content::Dir;
            match (&route.from, &route.replaces) {
                (Some(from), _) => {
                    if is_folder {
                        self.check_unprotected(to)?;
                    }
                    returning.push((from, self.take(to)?));
                }
                // A different file took the path, as after a delete and then a create.
                (None, Some(old)) if route.object.attributes.is_some() => {
                    self.take(to)?;
                    returning.push((to, restored(old)));
                }
                (None, Some(Object { content: Content::File { blake3, bytes }, .. })) => {
                    self.rewrite(to, PieceTable::of_blob(*blake3, *bytes))?;
                }
                // A folder that others have put files into since is theirs too, and stays.
                (None, _) if is_folder && !self.names_in(to)?.is_empty() => {
                    if only_made_folders {
                        return fail(to, "is no longer empty, and was left alone");
                    }
                }
                (None, _) => drop(self.take(to)?),
            }
        }
        returning.sort_unstable_by_key(|(path, _)| *path);
        for (path, object) in returning {
            if self.kind(path)?.is_some() {
                return fail(path, "has been made again since, and was left alone");
            }
            self.put(path, object)?;
        }
        Ok(())
    }
}

fn from_copy(content: &Content, open: Option<&Opener>) -> NewContent {
    match content {
        Content::File { blake3, bytes } => {
            NewContent::File(PieceTable::of_copy(*blake3, *bytes, open))
        }
        Content::Link { target } => NewContent::Link(target.clone()),
        Content::Dir | Content::Special => NewContent::Dir,
    }
}

fn restored(object: &Object) -> Subtree {
    let attributes = object.attributes.clone();
    let attributes = attributes.map_or(NewAttributes::USUAL, NewAttributes::Restored);
    Planned::New(from_copy(&object.content, None), attributes).into()
}
