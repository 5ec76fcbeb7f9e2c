//! Simulates steps and undos against an in-memory model of the files. It changes nothing on disk.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::append::Append;
use super::effect::Step;
use super::object::{self, Attributes, Content, Object};
use super::piece_table::{MOST_COUNTED, PieceTable, Sources};
use super::refusal::{OrFail, Refusal, fail};
use super::renames::Route;
use super::root::{ancestors, join, parent};
use super::witness::{FileWitness, Method};
use crate::model::{Bytes, Digest};
use crate::sys::{Access, Kind};

const CHANGED: &str = "has changed since, and was left alone";

/// Each path that the work has looked at.
pub(super) type PathStates = BTreeMap<String, PathState>;

/// What one path holds before the work, and what it is to hold afterwards.
#[derive(Debug)]
pub(crate) struct PathState {
    pub(super) before: Option<Object>,
    pub(super) after: Option<Planned>,
}

#[derive(Clone, Debug)]
pub(super) enum Planned {
    /// The object that was at this path before the work.
    Original(String),
    /// An object to be made. It gets the default attributes unless it has its own.
    New(NewContent, Option<Attributes>),
}

#[derive(Clone, Debug)]
pub(super) enum NewContent {
    File(PieceTable),
    Link(String),
    Dir,
}

pub(super) struct Planner<'a> {
    /// It has a store only for a series of undos, where one may read what an earlier one restores.
    pub(super) sources: Sources<'a>,
    pub(super) journal: &'a Path,
    pub(super) states: PathStates,
}

impl PathState {
    pub(super) fn is_unchanged(&self, path: &str) -> bool {
        match &self.after {
            None => self.before.is_none(),
            Some(Planned::Original(origin)) => origin == path,
            Some(Planned::New(..)) => false,
        }
    }
}

impl Planner<'_> {
    pub(super) fn step(&mut self, step: &Step) -> Result<(), Refusal> {
        let paths = step.paths().into_iter().map(|path| self.resolve(path, step.follows_links()));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        let path = paths[0].as_str();
        let pieces = |content: &Bytes| PieceTable::of_bytes(&content.0);
        match (step, self.kind(path)?) {
            (_, Some(Kind::Special)) => fail(path, "is a pipe, a socket or a device"),
            (Step::CreateDir { .. }, Some(Kind::Dir)) => Ok(()),
            (Step::CreateDir { .. }, None) => self.put(path, Planned::New(NewContent::Dir, None)),
            (_, Some(Kind::Dir)) => fail(path, "is a folder"),
            (Step::Create { .. } | Step::CreateDir { .. }, Some(_)) => fail(path, "exists already"),
            (Step::Edit { .. } | Step::Move { .. } | Step::Delete { .. }, None) => {
                fail(path, "does not exist")
            }
            (Step::Write { expect: Some(_), .. }, None) => {
                fail(path, "has been deleted since it was read")
            }
            (
                Step::Create { content, .. }
                | Step::Append { content, .. }
                | Step::Write { content, .. },
                None,
            ) => self.put(path, Planned::New(NewContent::File(pieces(content)), None)),
            (Step::Append { content, .. }, Some(_)) => {
                self.rewrite(path, self.body(path)?.concat(pieces(content)))
            }
            (Step::Write { content, expect, .. }, Some(_)) => {
                self.write(path, content, expect.as_deref())
            }
            (Step::Edit { old, new, .. }, Some(_)) => self.edit(path, &old.0, &new.0),
            (Step::Delete { .. }, Some(_)) => self.take(path).map(drop),
            (Step::Move { .. }, Some(_)) if self.kind(&paths[1])?.is_some() => {
                fail(&paths[1], "exists already")
            }
            (Step::Move { .. }, Some(_)) => {
                let planned = self.take(path)?;
                self.put(&paths[1], planned)
            }
        }
    }

    /// Fails if a path would hold the same file before and after, since recovery could not tell which.
    pub(super) fn check_distinct(&self) -> Result<(), Refusal> {
        let identity = |path: &str| self.states[path].before.as_ref().map(|found| found.identity);
        for path in self.states.keys() {
            if let Some((origin, _)) = self.original(path)
                && origin != path
                && identity(origin) == identity(path)
            {
                let why = format!("cannot take the place of its hard link {path:?}");
                return fail(origin, why);
            }
        }
        Ok(())
    }

    fn write(&mut self, path: &str, content: &Bytes, expect: Option<&str>) -> Result<(), Refusal> {
        if let Some(expect) = expect
            && expect != self.hash(path)?.to_string()
        {
            return fail(path, "has changed since it was read, and was left alone");
        }
        // Even identical content is written, since the file may not be durable and is not recorded.
        self.rewrite(path, PieceTable::of_bytes(&content.0))
    }

    fn hash(&self, path: &str) -> Result<Digest, Refusal> {
        match self.original(path) {
            Some((_, Content::File { blake3, .. })) => Ok(*blake3),
            _ => Ok(object::hash(self.body(path)?.reader(self.sources)).or_fail("read", path)?.0),
        }
    }

    /// Whether `path` holds `content`, after the steps so far.
    fn holds(&mut self, path: &str, content: &Content) -> Result<bool, Refusal> {
        Ok(match (self.state(path)?.after.clone(), content) {
            (Some(Planned::New(NewContent::File(body), _)), Content::File { blake3, bytes }) => {
                body.len() == *bytes && self.hash(path)? == *blake3
            }
            (Some(Planned::New(NewContent::Link(found), _)), Content::Link { target }) => {
                found == *target
            }
            (Some(Planned::New(NewContent::Dir, _)), Content::Dir) => true,
            _ => self.original(path).is_some_and(|(_, found)| found == content),
        })
    }

    fn edit(&mut self, path: &str, old: &[u8], new: &[u8]) -> Result<(), Refusal> {
        let body = self.body(path)?;
        let find = |needle: &[u8]| body.find(self.sources, needle).or_fail("read", path);
        let (count, hint) = match find(old)? {
            (1, Some(at)) => {
                let (head, tail) = (body.slice(0..at), body.slice(at + old.len() as u64..u64::MAX));
                return self.rewrite(path, head.concat(PieceTable::of_bytes(new)).concat(tail));
            }
            (0, _) => {
                let with_crlf =
                    old.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
                let only_line_ends = with_crlf != old && find(&with_crlf)?.0 > 0;
                let hint = "; the file's lines end in \\r\\n, and so must those in \"old\"";
                (0, if only_line_ends { hint } else { "" })
            }
            (count, _) => (count, "; include more of the text around it"),
        };
        let or_more = if count == MOST_COUNTED { " or more" } else { "" };
        let why =
            format!("holds \"old\" {count}{or_more} times, and must hold it exactly once{hint}");
        fail(path, why)
    }

    pub(super) fn resolve(&self, given: &str, follow_last: bool) -> Result<String, Refusal> {
        self.sources.root.resolve(given, follow_last, self.journal, |path| {
            // What lies below a path that has changed is no longer what the disk shows there.
            let changed =
                |path: &str| self.states.get(path).is_some_and(|state| !state.is_unchanged(path));
            let planned = self.states.get(path).and_then(|state| state.after.as_ref());
            let link = match (planned, self.original(path)) {
                (Some(Planned::New(NewContent::Link(target), _)), _)
                | (_, Some((_, Content::Link { target }))) => Some(PathBuf::from(target)),
                _ => None,
            };
            (changed(path) || ancestors(path).any(changed)).then_some(link)
        })
    }

    fn state(&mut self, path: &str) -> Result<&mut PathState, Refusal> {
        if !self.states.contains_key(path) {
            let before = Object::read(self.sources.root, path).or_fail("read", path)?;
            let after = before.is_some().then(|| Planned::Original(path.to_owned()));
            self.states.insert(path.to_owned(), PathState { before, after });
        }
        Ok(self.states.get_mut(path).expect("it was just put there"))
    }

    /// The path and content of the existing object that is to be at `path`, if one is.
    fn original(&self, path: &str) -> Option<(&str, &Content)> {
        let Some(Planned::Original(origin)) = &self.states.get(path)?.after else { return None };
        Some((origin, &self.states[origin].before.as_ref()?.content))
    }

    fn kind(&mut self, path: &str) -> Result<Option<Kind>, Refusal> {
        Ok(match &self.state(path)?.after {
            Some(Planned::New(NewContent::File(_), _)) => Some(Kind::File),
            Some(Planned::New(NewContent::Link(_), _)) => Some(Kind::Link),
            Some(Planned::New(NewContent::Dir, _)) => Some(Kind::Dir),
            _ => self.original(path).map(|(_, content)| match content {
                Content::File { .. } => Kind::File,
                Content::Link { .. } => Kind::Link,
                Content::Dir => Kind::Dir,
                Content::Special => Kind::Special,
            }),
        })
    }

    fn body(&self, path: &str) -> Result<PieceTable, Refusal> {
        match (self.states[path].after.as_ref(), self.original(path)) {
            (Some(Planned::New(NewContent::File(body), _)), _) => Ok(body.clone()),
            (_, Some((origin, Content::File { bytes, .. }))) => {
                Ok(PieceTable::of_file(origin, *bytes))
            }
            _ => fail(path, "is not a file"),
        }
    }

    fn take(&mut self, path: &str) -> Result<Planned, Refusal> {
        self.state(path)?.after.take().map_or_else(|| fail(path, "does not exist"), Ok)
    }

    /// Puts an object at a free path, and makes the folders above it.
    fn put(&mut self, path: &str, planned: Planned) -> Result<(), Refusal> {
        for folder in ancestors(path).rev() {
            match self.kind(folder)? {
                Some(Kind::Dir) => {}
                Some(_) => return fail(folder, "is not a folder"),
                None => self.state(folder)?.after = Some(Planned::New(NewContent::Dir, None)),
            }
        }
        match self.state(path)?.after.replace(planned) {
            Some(_) => fail(path, "exists already"),
            None => Ok(()),
        }
    }

    /// Gives the file at `path` new content. Its attributes are kept.
    fn rewrite(&mut self, path: &str, body: PieceTable) -> Result<(), Refusal> {
        let attributes = match self.take(path)? {
            Planned::New(_, attributes) => attributes,
            Planned::Original(origin) => Some(self.attributes_to_keep(&origin)?),
        };
        self.put(path, Planned::New(NewContent::File(body), attributes))
    }

    fn attributes_to_keep(&self, path: &str) -> Result<Attributes, Refusal> {
        let file = self.sources.root.open_file(path, Access::Read).or_fail("read", path)?;
        let stat = file.stat().or_fail("examine", path)?;
        if stat.links > 1 {
            let why = format!("has {} hard links, which replacing it would separate", stat.links);
            return fail(path, why);
        }
        // A rename needs no permission on the file itself, so it would replace a read-only file.
        if stat.mode & 0o200 == 0
            && let Err(error) = self.sources.root.open_file(path, Access::ReadWrite)
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return fail(path, "is read-only");
        }
        Attributes::read(&*file).or_fail("read the attributes of", path)
    }
}

/// An undo is planned from the witness of an operation, and from the content that the journal kept.
impl Planner<'_> {
    /// Plans a whole undo, or leaves the model as it was. A real undo is atomic in the same way.
    pub(super) fn undo_atomically(&mut self, witness: &FileWitness) -> Result<(), Refusal> {
        for (path, content) in witness.displaced() {
            if let Content::File { blake3, bytes } = content {
                let copy = PieceTable::of_blob(*blake3, *bytes);
                io::copy(&mut copy.reader(self.sources), &mut io::sink())
                    .or_fail("read the journal's copy of", path)?;
            }
        }
        let touched = witness.paths().flat_map(|path| ancestors(path).chain([path]));
        let saved: Vec<(&str, Option<Option<Planned>>)> =
            touched.map(|path| (path, self.states.get(path).map(|it| it.after.clone()))).collect();
        self.undo(witness).inspect_err(|_| {
            for (path, after) in saved {
                match after.zip(self.states.get_mut(path)) {
                    Some((after, state)) => state.after = after,
                    None => drop(self.states.remove(path)),
                }
            }
        })
    }

    pub(super) fn undo(&mut self, witness: &FileWitness) -> Result<(), Refusal> {
        for path in witness.paths() {
            // This only checks that the path is allowed. Below the root, no link will be followed.
            let no_link_below_root = |path: &str| (!path.is_empty()).then_some(None);
            self.sources.root.resolve(path, false, self.journal, no_link_below_root)?;
        }
        match &witness.method {
            Method::Append(append) => self.undo_append(append),
            Method::Routes(routes) => self.undo_routes(routes),
        }
    }

    fn undo_append(&mut self, append: &Append) -> Result<(), Refusal> {
        let Append { path, offset, content: Bytes(content), .. } = append;
        self.state(path)?;
        let body = self.body(path).or_else(|_| fail(path, CHANGED))?;
        if body.len() != offset + content.len() as u64
            || body.slice(*offset..u64::MAX).to_vec(self.sources).or_fail("read", path)? != *content
        {
            return fail(path, CHANGED);
        }
        if content.is_empty() { Ok(()) } else { self.rewrite(path, body.slice(0..*offset)) }
    }

    /// Everything is taken out before anything is put back, because files may have traded places.
    fn undo_routes(&mut self, routes: &[Route]) -> Result<(), Refusal> {
        let (mut returning, mut folders) = (Vec::new(), Vec::new());
        for route in routes {
            let Some(to) = &route.to else {
                returning.extend(route.from.as_ref().map(|from| (from, restored(&route.object))));
                continue;
            };
            if !self.holds(to, &route.object.content)? {
                return fail(to, CHANGED);
            }
            match (&route.from, &route.replaces) {
                (Some(from), _) => returning.push((from, self.take(to)?)),
                // A different file took the path, as after a delete and then a create.
                (None, Some(old)) if route.object.attributes.is_some() => {
                    self.take(to)?;
                    returning.push((to, restored(old)));
                }
                (None, Some(Object { content: Content::File { blake3, bytes }, .. })) => {
                    self.rewrite(to, PieceTable::of_blob(*blake3, *bytes))?;
                }
                (None, _) if route.object.content == Content::Dir => folders.push(to),
                (None, _) => drop(self.take(to)?),
            }
        }
        // A folder that others have put files into since is theirs too, and stays.
        folders.sort_unstable();
        for folder in folders.iter().rev() {
            if self.is_emptied(folder)? {
                self.take(folder)?;
            } else if folders.len() == routes.len() {
                return fail(folder, "is no longer empty, and was left alone");
            }
        }
        returning.sort_unstable_by_key(|(path, _)| *path);
        for (path, planned) in returning {
            if self.kind(path)?.is_some() {
                return fail(path, "has been made again since, and was left alone");
            }
            self.put(path, planned)?;
        }
        Ok(())
    }

    fn is_emptied(&self, folder: &str) -> Result<bool, Refusal> {
        let root = self.sources.root;
        let names = match self.states[folder].after {
            Some(Planned::New(..)) => Vec::new(),
            _ => root.dir(folder).and_then(|dir| dir.list()).or_fail("list", folder)?,
        };
        let is_removed =
            |path: &str| self.states.get(path).is_some_and(|state| state.after.is_none());
        let mut planned = self.states.keys().filter(|path| parent(path) == folder);
        Ok(names.iter().all(|name| is_removed(&join(folder, name)))
            && planned.all(|path| is_removed(path)))
    }
}

fn restored(object: &Object) -> Planned {
    let new = match &object.content {
        Content::File { blake3, bytes } => NewContent::File(PieceTable::of_blob(*blake3, *bytes)),
        Content::Link { target } => NewContent::Link(target.clone()),
        Content::Dir | Content::Special => NewContent::Dir,
    };
    Planned::New(new, object.attributes.clone())
}
