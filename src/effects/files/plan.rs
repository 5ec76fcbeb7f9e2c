//! Plays the steps against a picture of the files, to learn their net effect. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::body::{Body, MOST_COUNTED, Sources};
use super::object::{Attributes, Content, Object, look};
use super::root::ancestors;
use super::witness::FileWitness;
use super::{OrFail, Refusal, Root, Step, fail};
use crate::model::{Bytes, Claim, Digest};
use crate::store::Store;
use crate::sys::{Access, Kind};

/// A record lists a claim for each path, and records are bounded.
const MAX_PATHS: usize = 2500;

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Steps(Vec<Step>),
    /// Takes back the changes of an earlier operation.
    Undo(Box<FileWitness>),
}

#[derive(Debug)]
pub(crate) enum Plan {
    /// Adds to an existing file in place.
    Append {
        path: String,
        content: Bytes,
    },
    Renames(Slots),
}

/// The paths that a plan changes, each with what it holds before. An append does not depend on that.
pub(crate) type StartingPoint = BTreeMap<String, Option<Content>>;

/// Each path that the work has looked at.
pub(super) type Slots = BTreeMap<String, Slot>;

#[derive(Debug)]
pub(crate) struct Slot {
    pub(super) before: Option<Object>,
    pub(super) after: Option<Item>,
}

#[derive(Clone, Debug)]
pub(super) enum Item {
    /// What was at this path before.
    Original(String),
    New {
        make: Make,
        attributes: Option<Attributes>,
    },
}

#[derive(Clone, Debug)]
pub(super) enum Make {
    File(Body),
    Link(String),
    Dir,
}

pub(super) struct Planner<'a> {
    pub(super) root: &'a Root,
    pub(super) journal: &'a Path,
    pub(super) slots: Slots,
    /// For playing one undo after another, which reads the copies that the earlier ones restore.
    pub(super) store: Option<&'a dyn Store>,
}

impl Slot {
    pub(super) fn is_unchanged(&self, path: &str) -> bool {
        match &self.after {
            None => self.before.is_none(),
            Some(Item::Original(origin)) => origin == path,
            Some(Item::New { .. }) => false,
        }
    }
}

impl Plan {
    pub(crate) fn new(root: &Root, journal: &Path, work: &Work) -> Result<Self, Refusal> {
        let mut planner = Planner { root, journal, slots: Slots::new(), store: None };
        match work {
            Work::Undo(witness) => planner.undo(witness)?,
            Work::Steps(steps) => {
                if let [Step::Append { path, content }] = &steps[..] {
                    let path = planner.resolve(path, true)?;
                    if root
                        .stat(&path)
                        .or_fail("examine", &path)?
                        .is_some_and(|s| s.kind == Kind::File)
                    {
                        return Ok(Self::Append { path, content: content.clone() });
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
            }
        }
        planner.check_distinct()?;
        Ok(Self::Renames(planner.slots))
    }

    pub(super) fn starting_point(&self) -> StartingPoint {
        match self {
            Self::Append { path, .. } => [(path.clone(), None)].into(),
            Self::Renames(slots) => slots
                .iter()
                .filter(|(path, slot)| !slot.is_unchanged(path))
                .map(|(path, slot)| (path.clone(), slot.before.as_ref().map(|o| o.content.clone())))
                .collect(),
        }
    }

    pub(crate) fn claims(&self, root: &Root) -> Result<BTreeSet<Claim>, Refusal> {
        let mut claims: BTreeSet<_> =
            self.starting_point().keys().map(|path| claim(root, path)).collect();
        if let Self::Append { path, .. } = self
            && let Some(stat) = root.stat(path).or_fail("examine", path)?
        {
            // Through a hard link, another path appends to the same file.
            claims.insert(Claim::on(&format!("inode {}", stat.inode)));
        }
        if claims.len() > MAX_PATHS {
            return Err(Refusal::Failed(format!(
                "one operation can change at most {MAX_PATHS} paths"
            )));
        }
        Ok(claims)
    }
}

/// The claims that `work` is likely to need, found without reading any file. Planning must wait
/// for them, or it would see another operation's half-finished work.
pub(crate) fn claims_of(root: &Root, journal: &Path, work: &Work) -> BTreeSet<Claim> {
    let paths: Vec<String> = match work {
        Work::Undo(witness) => witness.paths().map(str::to_owned).collect(),
        Work::Steps(steps) => steps
            .iter()
            .flat_map(|step| step.paths().into_iter().map(|path| (path, step.follows_links())))
            .filter_map(|(path, follow)| root.resolve(path, follow, journal, |_| None).ok())
            .collect(),
    };
    paths.iter().map(|path| claim(root, path)).collect()
}

fn claim(root: &Root, path: &str) -> Claim {
    Claim::on(&root.absolute(path).to_string_lossy())
}

impl Planner<'_> {
    fn step(&mut self, step: &Step) -> Result<(), Refusal> {
        let paths = step.paths().into_iter().map(|path| self.resolve(path, step.follows_links()));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        let path = paths[0].as_str();
        match (step, self.kind(path)?) {
            (_, Some(Kind::Special)) => fail(path, "is a pipe, a socket or a device"),
            (Step::CreateDir { .. }, Some(Kind::Dir)) => Ok(()),
            (Step::CreateDir { .. }, None) => self.put(path, Item::new(Make::Dir)),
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
            ) => self.put(path, Item::new(Make::File(Body::of_bytes(&content.0)))),
            (Step::Append { content, .. }, Some(_)) => {
                self.rewrite(path, self.body(path)?.then(Body::of_bytes(&content.0)))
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
                let item = self.take(path)?;
                self.put(&paths[1], item)
            }
        }
    }

    /// Recovery cannot tell before from after at a path that holds the same file at both times.
    fn check_distinct(&self) -> Result<(), Refusal> {
        let identity = |path: &str| self.slots[path].before.as_ref().map(|found| found.identity);
        for path in self.slots.keys() {
            if let Some((origin, _)) = self.original(path)
                && origin != path
                && identity(origin) == identity(path)
            {
                return fail(
                    origin,
                    format_args!("cannot take the place of its hard link {path:?}"),
                );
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
        // Even the same content is written: what is there may not be durable, and is not on record.
        self.rewrite(path, Body::of_bytes(&content.0))
    }

    fn hash(&self, path: &str) -> Result<Digest, Refusal> {
        Ok(match self.original(path) {
            Some((_, Content::File { blake3, .. })) => *blake3,
            _ => {
                let mut hasher = blake3::Hasher::new();
                hasher
                    .update_reader(self.body(path)?.reader(self.sources()))
                    .or_fail("read", path)?;
                hasher.finalize().into()
            }
        })
    }

    /// Whether `path` holds `content`, once the steps so far have been played.
    pub(super) fn holds(&mut self, path: &str, content: &Content) -> Result<bool, Refusal> {
        Ok(match (self.slot(path)?.after.clone(), content) {
            (Some(Item::New { make: Make::File(body), .. }), Content::File { blake3, bytes }) => {
                body.len() == *bytes && self.hash(path)? == *blake3
            }
            (Some(Item::New { make: Make::Link(found), .. }), Content::Link { target }) => {
                found == *target
            }
            (Some(Item::New { make: Make::Dir, .. }), Content::Dir) => true,
            _ => self.original(path).is_some_and(|(_, found)| found == content),
        })
    }

    fn edit(&mut self, path: &str, old: &[u8], new: &[u8]) -> Result<(), Refusal> {
        let body = self.body(path)?;
        let find = |needle: &[u8]| body.find(self.sources(), needle).or_fail("read", path);
        let (count, hint) = match find(old)? {
            (1, Some(at)) => {
                let (head, tail) = (body.slice(0..at), body.slice(at + old.len() as u64..u64::MAX));
                return self.rewrite(path, head.then(Body::of_bytes(new)).then(tail));
            }
            (0, _) => {
                let with_crlf =
                    old.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
                let only_line_ends = with_crlf != old && find(&with_crlf)?.0 > 0;
                (
                    0,
                    if only_line_ends {
                        "; the file's lines end in \\r\\n, and so must those in \"old\""
                    } else {
                        ""
                    },
                )
            }
            (count, _) => (count, "; include more of the text around it"),
        };
        let or_more = if count == MOST_COUNTED { " or more" } else { "" };
        fail(
            path,
            format_args!(
                "holds \"old\" {count}{or_more} times, and must hold it exactly once{hint}"
            ),
        )
    }

    fn resolve(&self, given: &str, follow_last: bool) -> Result<String, Refusal> {
        self.root.resolve(given, follow_last, self.journal, |path| {
            // What lies below a path that has changed is no longer what the disk shows there.
            let changed =
                |path: &str| self.slots.get(path).is_some_and(|slot| !slot.is_unchanged(path));
            let link = match (
                self.slots.get(path).and_then(|slot| slot.after.as_ref()),
                self.original(path),
            ) {
                (Some(Item::New { make: Make::Link(target), .. }), _)
                | (_, Some((_, Content::Link { target }))) => Some(PathBuf::from(target)),
                _ => None,
            };
            (changed(path) || ancestors(path).any(changed)).then_some(link)
        })
    }

    pub(super) fn slot(&mut self, path: &str) -> Result<&mut Slot, Refusal> {
        if !self.slots.contains_key(path) {
            let before = look(self.root, path).or_fail("read", path)?;
            let after = before.is_some().then(|| Item::Original(path.to_owned()));
            self.slots.insert(path.to_owned(), Slot { before, after });
        }
        Ok(self.slots.get_mut(path).expect("it was just put there"))
    }

    /// The path and content of the existing object that is to be at `path`, if one is.
    fn original(&self, path: &str) -> Option<(&str, &Content)> {
        let Some(Item::Original(origin)) = &self.slots.get(path)?.after else { return None };
        Some((origin, &self.slots[origin].before.as_ref()?.content))
    }

    pub(super) fn kind(&mut self, path: &str) -> Result<Option<Kind>, Refusal> {
        Ok(match &self.slot(path)?.after {
            Some(Item::New { make: Make::File(_), .. }) => Some(Kind::File),
            Some(Item::New { make: Make::Link(_), .. }) => Some(Kind::Link),
            Some(Item::New { make: Make::Dir, .. }) => Some(Kind::Dir),
            Some(Item::Original(_)) | None => {
                self.original(path).map(|(_, content)| match content {
                    Content::File { .. } => Kind::File,
                    Content::Link { .. } => Kind::Link,
                    Content::Dir => Kind::Dir,
                    Content::Special => Kind::Special,
                })
            }
        })
    }

    pub(super) fn body(&self, path: &str) -> Result<Body, Refusal> {
        match (self.slots[path].after.as_ref(), self.original(path)) {
            (Some(Item::New { make: Make::File(body), .. }), _) => Ok(body.clone()),
            (_, Some((origin, Content::File { bytes, .. }))) => Ok(Body::of_file(origin, *bytes)),
            _ => fail(path, "is not a file"),
        }
    }

    pub(super) fn sources(&self) -> Sources<'_> {
        Sources { root: self.root, store: self.store }
    }

    pub(super) fn take(&mut self, path: &str) -> Result<Item, Refusal> {
        self.slot(path)?.after.take().map_or_else(|| fail(path, "does not exist"), Ok)
    }

    /// Puts `item` at a free path, and makes the folders above it.
    pub(super) fn put(&mut self, path: &str, item: Item) -> Result<(), Refusal> {
        for folder in ancestors(path).rev() {
            match self.kind(folder)? {
                Some(Kind::Dir) => {}
                Some(_) => return fail(folder, "is not a folder"),
                None => self.slot(folder)?.after = Some(Item::new(Make::Dir)),
            }
        }
        match self.slot(path)?.after.replace(item) {
            Some(_) => fail(path, "exists already"),
            None => Ok(()),
        }
    }

    /// Gives the file at `path` new content. All else about it stays.
    pub(super) fn rewrite(&mut self, path: &str, body: Body) -> Result<(), Refusal> {
        let attributes = match self.take(path)? {
            Item::New { attributes, .. } => attributes,
            Item::Original(origin) => Some(self.attributes_to_keep(&origin)?),
        };
        self.put(path, Item::New { make: Make::File(body), attributes })
    }

    fn attributes_to_keep(&self, path: &str) -> Result<Attributes, Refusal> {
        let file = self.root.open_file(path, Access::Read).or_fail("read", path)?;
        let stat = file.stat().or_fail("examine", path)?;
        if stat.links > 1 {
            let links = stat.links;
            return fail(
                path,
                format_args!("has {links} hard links, which replacing it would separate"),
            );
        }
        // A rename needs no right to the file itself, so it would go over a read-only file's head.
        if stat.mode & 0o200 == 0
            && let Err(error) = self.root.open_file(path, Access::ReadWrite)
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return fail(path, "is read-only");
        }
        Attributes::read(&*file).or_fail("read the attributes of", path)
    }
}

impl Item {
    fn new(make: Make) -> Self {
        Self::New { make, attributes: None }
    }
}
