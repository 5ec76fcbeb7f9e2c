//! Simulates steps against an in-memory model of the files. It changes nothing on disk.

use std::io;
use std::path::{Path, PathBuf};

use super::edit::{self, Splice};
use super::effect::Step;
use super::mode::ModeChange;
use super::object::{self, Attributes, Content};
use super::piece_table::{PieceTable, Sources};
use super::planned_tree::{NewAttributes, NewContent, Planned, PlannedRoute, PlannedTree, Subtree};
use super::refusal::{OrFail, Refusal, fail};
use super::root::{ancestors, join, parent};
use super::spelling::{self, CHANGES_ONLY_CASE, differ_in_case};
use super::text::Source;
use crate::model::Digest;
use crate::sys::{self, Access, Kind};

const SPECIAL: &str = "is a pipe, a socket or a device";

/// The set-user-ID and set-group-ID bits.
const RUNS_AS_OWNER: u32 = 0o6000;

pub(super) struct Planner<'a> {
    /// It has a store only for a series of undos, where one may read what an earlier one restores.
    pub(super) sources: Sources<'a>,
    pub(super) journal: &'a Path,
    pub(super) tree: PlannedTree,
}

impl Planner<'_> {
    pub(super) fn step(&mut self, step: &Step) -> Result<(), Refusal> {
        let paths = step.paths().into_iter().map(|path| self.resolve(path, step.follows_links()));
        let mut paths = paths.collect::<Result<Vec<_>, _>>()?;
        if sys::FOLDS_NAMES {
            let respelled =
                step.paths().into_iter().zip(paths).map(|(it, path)| self.respell(it, path));
            paths = respelled.collect::<Result<_, _>>()?;
        }
        let path = paths[0].as_str();
        self.tree.encodings.extend(step.named_encoding().map(|named| (path.to_owned(), named)));
        match (step, self.kind(path)?) {
            (_, Some(Kind::Special)) => fail(path, SPECIAL),
            (Step::CreateDir { .. }, Some(Kind::Dir)) => Ok(()),
            (Step::CreateDir { .. }, None) => {
                self.put(path, Planned::New(NewContent::Dir, NewAttributes::USUAL))
            }
            (_, Some(Kind::Dir)) if path.is_empty() => fail(path, "is a folder: the root itself"),
            (
                Step::Edit { .. } | Step::Move { .. } | Step::Delete { .. } | Step::SetMode { .. },
                None,
            ) => fail(path, "does not exist"),
            (Step::Delete { recursive: true, .. }, Some(Kind::Dir)) => self.delete_folder(path),
            (Step::Delete { .. }, Some(Kind::Dir)) if !self.names_in(path)?.is_empty() => {
                fail(path, "is a folder that is not empty; give \"recursive\": true to delete it")
            }
            (Step::Delete { .. }, Some(_)) => self.take(path).map(drop),
            (Step::Move { from, to }, Some(_)) if path == paths[1] && differ_in_case(from, to) => {
                fail(path, CHANGES_ONLY_CASE)
            }
            (Step::Move { .. }, Some(kind)) => self.rename(path, &paths[1], kind),
            (Step::SetMode { mode, .. }, Some(kind)) => {
                let mut change = ModeChange::parse(mode).map_err(Refusal::Failed)?;
                // As with `chmod`, a shared folder goes on giving its group to new files.
                if let (Kind::Dir, ModeChange::Exact(exact)) = (kind, &mut change) {
                    *exact |= self.mode(path)?.unwrap_or(0) & RUNS_AS_OWNER;
                }
                self.check_mode(path, kind, &change)?;
                self.set_mode(path, change)
            }
            (_, Some(Kind::Dir)) => fail(path, "is a folder"),
            (Step::Create { .. } | Step::CreateDir { .. }, Some(_)) => fail(path, "exists already"),
            (Step::Write { expect: Some(_), .. }, None) => {
                fail(path, "has been deleted since it was read")
            }
            (Step::Write { expect: Some(expect), .. }, Some(_))
                if *expect != self.hash(path)?.to_string() =>
            {
                fail(path, "has changed since it was read, and was left alone")
            }
            (Step::Create { .. } | Step::Append { .. } | Step::Write { .. }, None) => {
                let body = self.after_step(step, path, PieceTable::of_bytes(b""))?;
                self.put(path, Planned::New(NewContent::File(body), NewAttributes::USUAL))
            }
            // Even identical content is written, since the file may not be durable and is not recorded.
            (Step::Append { .. } | Step::Write { .. } | Step::Edit { .. }, Some(_)) => {
                self.rewrite(path, self.after_step(step, path, self.body(path)?)?)
            }
        }
    }

    /// The change that `step` makes to a file that holds `body`.
    pub(super) fn splice(
        &self,
        step: &Step,
        path: &str,
        body: &PieceTable,
    ) -> Result<Splice, Refusal> {
        let read = |range| Box::new(body.slice(range).reader(self.sources)) as _;
        edit::splice(step, Source { len: body.len(), read: &read }).or_else(|why| fail(path, why))
    }

    fn after_step(&self, step: &Step, path: &str, body: PieceTable) -> Result<PieceTable, Refusal> {
        let Splice { range, bytes } = self.splice(step, path, &body)?;
        let (head, tail) = (body.slice(0..range.start), body.slice(range.end..u64::MAX));
        Ok(head.concat(PieceTable::of_bytes(&bytes)).concat(tail))
    }

    /// Makes the last adjustments and checks, once all the steps are known.
    pub(super) fn finish(mut self) -> Result<PlannedTree, Refusal> {
        // Recovery could not tell where to look for the mode, so such a file is copied.
        for path in self.tree.moved_with_new_mode() {
            if self.kind(&path)? == Some(Kind::Dir) {
                return fail(&path, "cannot be moved and get a new mode in one operation");
            }
            self.replace_content(&path, self.body(&path)?)?;
        }
        // Recovery could not tell before from after if a path held the same file at both times.
        for route in self.tree.routes() {
            let PlannedRoute::Move { from, to, object, .. } = route else { continue };
            if from == to {
                return fail(from, "cannot stay while its folder is moved; use two operations");
            }
            if self.tree.found(to).is_some_and(|other| other.identity == object.identity) {
                return fail(from, format_args!("cannot take the place of its hard link {to:?}"));
            }
        }
        Ok(self.tree)
    }

    fn rename(&mut self, from: &str, to: &str, kind: Kind) -> Result<(), Refusal> {
        if self.kind(to)?.is_some() {
            return fail(to, "exists already");
        }
        if kind == Kind::Dir {
            if ancestors(to).any(|above| above == from) {
                return fail(from, "cannot be moved into itself");
            }
            self.check_unprotected(from)?;
        }
        let taken = self.take(from)?;
        self.put(to, taken)
    }

    /// Denies a folder that holds something that no effect may touch.
    pub(super) fn check_unprotected(&self, folder: &str) -> Result<(), Refusal> {
        match self.original(folder) {
            Some((origin, _)) => self.sources.root.check_contents(origin, self.journal),
            None => self.tree.planned_below(folder).try_for_each(|path| {
                let is_outermost = parent(path) == folder;
                let is_folder = match self.tree.planned(path) {
                    Some(Planned::New(new, _)) => matches!(new, NewContent::Dir),
                    _ => self.original(path).is_some_and(|(_, found)| *found == Content::Dir),
                };
                if is_outermost && is_folder { self.check_unprotected(path) } else { Ok(()) }
            }),
        }
    }

    /// Looks at all that is in the folder, since the journal keeps a copy of it.
    fn delete_folder(&mut self, top: &str) -> Result<(), Refusal> {
        self.check_unprotected(top)?;
        let (root, mut folders) = (self.sources.root, vec![top.to_owned()]);
        while let Some(folder) = folders.pop() {
            let names = self.names_in(&folder)?;
            if let Some((origin, _)) = self.original(&folder).filter(|_| !names.is_empty())
                && !root.can_empty(origin).or_fail("examine", origin)?
            {
                return fail(&folder, "belongs to someone else, and is not writable");
            }
            for path in names.iter().map(|name| join(&folder, name)) {
                match self.kind(&path)? {
                    Some(Kind::Dir) => folders.push(path.clone()),
                    Some(Kind::Special) => return fail(&path, SPECIAL),
                    None => return fail(&path, "has a name that is not UTF-8, or has just gone"),
                    Some(Kind::File | Kind::Link) => {}
                }
                if let Some((origin, _)) = self.original(&path)
                    && root.is_mount_point(origin).or_fail("examine", origin)?
                {
                    return fail(&path, "is a mount point");
                }
            }
        }
        self.take(top).map(drop)
    }

    /// The names in a folder that has been looked at, after the steps so far.
    pub(super) fn names_in(&self, folder: &str) -> Result<Vec<String>, Refusal> {
        let mut names = match self.original(folder) {
            Some((origin, _)) => {
                self.sources.root.dir(origin).and_then(|dir| dir.list()).or_fail("list", folder)?
            }
            None => Vec::new(),
        };
        names.retain(|name| !self.tree.is_known(&join(folder, name)));
        let planned = self.tree.planned_below(folder).filter(|path| parent(path) == folder);
        names.extend(planned.map(|path| path[folder.len() + 1..].to_owned()));
        Ok(names)
    }

    /// Fails if `given` asks for another spelling of a name that an earlier step has freed.
    fn respell(&mut self, given: &str, path: String) -> Result<String, Refusal> {
        let path =
            spelling::as_stored(&self.tree, self.sources.root, path).or_fail("resolve", given)?;
        for freed in spelling::given_in_another_case(given, &path) {
            if self.kind(freed)?.is_none() {
                return fail(freed, CHANGES_ONLY_CASE);
            }
        }
        Ok(path)
    }

    fn check_mode(&self, path: &str, kind: Kind, change: &ModeChange) -> Result<(), Refusal> {
        let before = self.mode(path)?.unwrap_or(0o755);
        let (after, needed) = (change.asked(before), if kind == Kind::Dir { 0o500 } else { 0o400 });
        if kind == Kind::File && after & !before & RUNS_AS_OWNER != 0 {
            return fail(path, "cannot be given the set-user-ID or set-group-ID bit");
        }
        if after & needed != needed && !sys::is_root() {
            return fail(path, "must stay readable by its owner, or the change cannot be undone");
        }
        Ok(())
    }

    /// The mode of what is at `path` after the steps so far, unless it depends on the umask.
    pub(super) fn mode(&self, path: &str) -> Result<Option<u32>, Refusal> {
        Ok(match self.tree.planned(path) {
            Some(Planned::Original(_, Some(mode))) => Some(*mode),
            Some(Planned::Original(origin, None)) => {
                self.sources.root.stat(origin).or_fail("examine", path)?.map(|stat| stat.mode)
            }
            Some(Planned::New(_, NewAttributes::Kept(it) | NewAttributes::Restored(it))) => {
                Some(it.mode)
            }
            Some(Planned::New(_, NewAttributes::Usual(changes))) => match changes.last() {
                Some(ModeChange::Exact(mode)) => Some(*mode),
                _ => None,
            },
            None => None,
        })
    }

    pub(super) fn set_mode(&mut self, path: &str, change: ModeChange) -> Result<(), Refusal> {
        let Some(mut planned) = self.tree.planned(path).cloned() else {
            return fail(path, "does not exist");
        };
        match &mut planned {
            Planned::Original(origin, mode) => {
                let stat = self.sources.root.stat(origin).or_fail("examine", path)?;
                let found = stat.map_or(0, |stat| stat.mode);
                *mode = Some(change.apply(mode.unwrap_or(found))).filter(|new| *new != found);
            }
            Planned::New(_, NewAttributes::Usual(changes)) => changes.push(change),
            Planned::New(_, NewAttributes::Kept(it) | NewAttributes::Restored(it)) => {
                it.mode = change.apply(it.mode);
            }
        }
        self.tree.replace(path, planned);
        Ok(())
    }

    fn hash(&self, path: &str) -> Result<Digest, Refusal> {
        match self.original(path) {
            Some((_, Content::File { blake3, .. })) => Ok(*blake3),
            _ => Ok(object::hash(self.body(path)?.reader(self.sources)).or_fail("read", path)?.0),
        }
    }

    /// Whether `path` holds `content`, after the steps so far.
    pub(super) fn holds(&mut self, path: &str, content: &Content) -> Result<bool, Refusal> {
        self.kind(path)?;
        Ok(match (self.tree.planned(path), content) {
            (Some(Planned::New(NewContent::File(body), _)), Content::File { blake3, bytes }) => {
                body.len() == *bytes && self.hash(path)? == *blake3
            }
            (Some(Planned::New(NewContent::Link(found), _)), Content::Link { target }) => {
                found == target
            }
            (Some(Planned::New(NewContent::Dir, _)), Content::Dir) => true,
            _ => self.original(path).is_some_and(|(_, found)| found == content),
        })
    }

    pub(super) fn resolve(&self, given: &str, follow_last: bool) -> Result<String, Refusal> {
        let root = self.sources.root;
        root.resolve(given, follow_last, self.journal, |path| {
            match (self.tree.planned(path), self.original(path)) {
                (Some(Planned::New(NewContent::Link(target), _)), _)
                | (_, Some((_, Content::Link { target }))) => Some(Some(PathBuf::from(target))),
                _ if self.tree.is_known(path) => Some(None),
                // What lies below a folder that has changed is not what the disk shows there.
                _ => match self.tree.origin_of(path) {
                    Some(origin) if origin == path => None,
                    Some(origin) => Some(root.read_link(&origin).ok()),
                    None => Some(None),
                },
            }
        })
    }

    /// The path and content of the existing object that is to be at `path`, if one is.
    fn original(&self, path: &str) -> Option<(&str, &Content)> {
        let Planned::Original(origin, _) = self.tree.planned(path)? else { return None };
        Some((origin, &self.tree.found(origin)?.content))
    }

    pub(super) fn kind(&mut self, path: &str) -> Result<Option<Kind>, Refusal> {
        Ok(match self.tree.look(self.sources.root, path).or_fail("read", path)? {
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

    pub(super) fn body(&self, path: &str) -> Result<PieceTable, Refusal> {
        match (self.tree.planned(path), self.original(path)) {
            (Some(Planned::New(NewContent::File(body), _)), _) => Ok(body.clone()),
            (_, Some((origin, Content::File { bytes, .. }))) => {
                Ok(PieceTable::of_file(origin, *bytes))
            }
            _ => fail(path, "is not a file"),
        }
    }

    pub(super) fn take(&mut self, path: &str) -> Result<Subtree, Refusal> {
        self.kind(path)?;
        self.tree.take(path).map_or_else(|| fail(path, "does not exist"), Ok)
    }

    /// Puts an object at a free path, and makes the folders above it.
    pub(super) fn put(&mut self, path: &str, object: impl Into<Subtree>) -> Result<(), Refusal> {
        for folder in ancestors(path).rev() {
            match self.kind(folder)? {
                Some(Kind::Dir) => {}
                Some(_) => return fail(folder, "is not a folder"),
                None => {
                    self.tree.replace(folder, Planned::New(NewContent::Dir, NewAttributes::USUAL))
                }
            }
        }
        if self.kind(path)?.is_some() {
            return fail(path, "exists already");
        }
        self.tree.put(path, object.into());
        Ok(())
    }

    /// Gives the file at `path` new content, if it is one that may be written to.
    pub(super) fn rewrite(&mut self, path: &str, body: PieceTable) -> Result<(), Refusal> {
        if let Some(Planned::Original(origin, mode)) = self.tree.planned(path) {
            let root = self.sources.root;
            let file = root.open_file(origin, Access::Read).or_fail("read", origin)?;
            let stat = file.stat().or_fail("examine", origin)?;
            if stat.links > 1 {
                let links = stat.links;
                let why = format!("has {links} hard links, which replacing it would separate");
                return fail(origin, why);
            }
            // A rename needs no permission on the file itself, so it would replace a read-only file.
            if mode.unwrap_or(stat.mode) & 0o200 == 0
                && let Err(error) = root.open_file(origin, Access::ReadWrite)
                && error.kind() == io::ErrorKind::PermissionDenied
            {
                return fail(origin, "is read-only");
            }
        }
        self.replace_content(path, body)
    }

    /// Gives the file at `path` new content. Its attributes are kept.
    pub(super) fn replace_content(&mut self, path: &str, body: PieceTable) -> Result<(), Refusal> {
        let attributes = match self.take(path)?.top {
            Planned::New(_, attributes) => attributes,
            Planned::Original(origin, mode) => {
                let file = self.sources.root.open_file(&origin, Access::Read);
                let read = file.and_then(|file| Attributes::read(&*file));
                let mut attributes = read.or_fail("read the attributes of", &origin)?;
                attributes.mode = mode.unwrap_or(attributes.mode);
                NewAttributes::Kept(attributes)
            }
        };
        self.put(path, Planned::New(NewContent::File(body), attributes))
    }
}
