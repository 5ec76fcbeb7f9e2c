//! Compares a workspace with its index, on several threads.
//!
//! The first pass only takes each path's status, so a workspace that is too large is refused before
//! anything is copied. It lists a folder only if the folder's own times have changed. The second
//! pass copies the files that are new or have another status.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use super::index::{Block, Entry, Node, UNTRUSTED};
use super::reader::{Reader, is_absent, mix, stamp, without_reading};
use super::{exclusions, join};
use crate::model::Exclusion;
use crate::sys::{Folder, Status};
use crate::wait::lock;

const MAX_PATHS: u64 = 500_000;

/// Agents give up on a hook after about a minute.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(40);

const MAX_THREADS: usize = 8;

/// How many of an excluded folder's own entries are watched for a sign that it was touched.
const MAX_WATCHED_NAMES: usize = 2000;

const GIT_REFS: [&CStr; 4] = [c"logs/HEAD", c"logs/refs/stash", c"refs/heads", c"refs/tags"];

/// Why a scan has no result.
#[derive(Debug)]
pub(super) enum Stop {
    /// The workspace cannot be tracked, for this reason.
    Refused(String),
    /// The journal's own files failed.
    Failed(io::Error),
}

pub(super) struct Walk<'a> {
    pub(super) root: &'a Path,
    pub(super) blocks: &'a HashMap<&'a [u8], Block<'a>>,
    pub(super) reader: Reader<'a>,
    /// The journal's folder, if it lies in the workspace.
    pub(super) journal: Option<&'a str>,
    /// Whether a folder may pass between covered and excluded. That would hide a call's changes in
    /// it, so it is allowed only while no call is open.
    pub(super) may_reclassify: bool,
    pub(super) max_bytes: u64,
}

/// One folder, as it was and as it is.
pub(super) struct Scanned<'a> {
    pub(super) path: String,
    pub(super) old: Option<Block<'a>>,
    /// `None` if it is the same as `old`.
    pub(super) new: Option<Vec<u8>>,
}

struct Task<'a> {
    path: String,
    status: Status,
    old: Option<Block<'a>>,
}

/// A folder after the first pass.
struct Listed<'a> {
    path: String,
    old: Option<Block<'a>>,
    /// `None` if nothing in it has another status.
    listing: Option<Listing<'a>>,
}

#[derive(Default)]
struct Listing<'a> {
    stamp: u64,
    exclusion: Option<Exclusion>,
    /// An entry that has a status is still to be read, and its node is the earlier one.
    entries: Vec<(Entry<'a>, Option<Status>)>,
}

struct Pass<'a> {
    walk: &'a Walk<'a>,
    root: Folder,
    started: Instant,
    paths: AtomicU64,
    bytes: AtomicU64,
}

impl Scanned<'_> {
    pub(super) fn block(&self) -> Block<'_> {
        self.new.as_deref().map(Block).or(self.old).expect("a folder is either new or known")
    }
}

impl<'a> Walk<'a> {
    /// Returns every folder, and the total size of the files that are covered.
    pub(super) fn run(&'a self) -> Result<(Vec<Scanned<'a>>, u64), Stop> {
        let (path, old) = (String::new(), self.blocks.get(&b""[..]).copied());
        let opened = Folder::open(self.root).and_then(|root| Ok((root.status(c".")?, root)));
        let (status, root) = match opened {
            Ok((Some(status), root)) => (status, root),
            Err(error) if !is_absent(&error) => {
                return Err(Stop::Refused(format!("the workspace cannot be read: {error}")));
            }
            // The call has removed the workspace itself.
            Ok((None, _)) | Err(_) => {
                let new = Some(Block::encode("", UNTRUSTED, None, &[]));
                return Ok((vec![Scanned { path, old, new }], 0));
            }
        };
        let (paths, bytes) = Default::default();
        let pass = Pass { walk: self, root, started: Instant::now(), paths, bytes };
        let listed = in_parallel(vec![Task { path, status, old }], |task, below| {
            let listing = pass.list(&task, below);
            pass.check_limits()?;
            Ok(Listed { path: task.path, old: task.old, listing })
        })?;
        let (differing, same): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|folder| folder.listing.is_some());
        let mut scanned = in_parallel(differing, |folder, _| pass.read(folder))?;
        let unchanged = |Listed { path, old, .. }| Scanned { path, old, new: None };
        scanned.extend(same.into_iter().map(unchanged));
        Ok((scanned, pass.bytes.into_inner()))
    }
}

impl<'a> Pass<'a> {
    fn check_limits(&self) -> Result<(), Stop> {
        let why = if self.paths.load(Relaxed) > MAX_PATHS {
            "the workspace has more than 500,000 paths".to_owned()
        } else if self.bytes.load(Relaxed) > self.walk.max_bytes {
            let limit = self.walk.max_bytes >> 20;
            format!("the workspace holds more than {limit} MiB (ACTION_JOURNAL_UNDO_MIB sets that)")
        } else if self.started.elapsed() > TIME_LIMIT {
            format!("reading the workspace takes more than {} seconds", TIME_LIMIT.as_secs())
        } else {
            return Ok(());
        };
        Err(Stop::Refused(why))
    }

    fn list(&self, task: &Task<'a>, below: &mut Vec<Task<'a>>) -> Option<Listing<'a>> {
        let earlier = task.old.and_then(Block::exclusion);
        let kept = earlier.filter(|why| *why != Exclusion::Unreadable && !self.walk.may_reclassify);
        if let Some(why) = kept.or_else(|| exclusions::by_name(&task.path)) {
            return self.excluded(task, why);
        }
        self.list_covered(task, below).unwrap_or_else(|error| {
            below.clear();
            match is_absent(&error) {
                true => Some(Listing::default()),
                false => self.excluded(task, Exclusion::Unreadable),
            }
        })
    }

    fn list_covered(
        &self,
        task: &Task<'a>,
        below: &mut Vec<Task<'a>>,
    ) -> io::Result<Option<Listing<'a>>> {
        let folder = self.root.open_below(&task.path)?;
        let old = task.old.filter(|old| old.exclusion().is_none());
        let earlier = old.into_iter().flat_map(Block::entries);
        let mut listing =
            Listing { stamp: self.walk.reader.trusted_stamp(&task.status), ..Listing::default() };
        if old.is_some_and(|old| old.stamp() == stamp(&task.status)) {
            let names = earlier.map(|entry| (entry.name.clone(), Some(entry)));
            let differs = self.examine(&folder, &task.path, names, &mut listing, below)?;
            return Ok(differs.then_some(listing));
        }

        let names = folder.names(MAX_PATHS as usize)?;
        if names.len() as u64 > MAX_PATHS {
            self.paths.fetch_add(names.len() as u64, Relaxed);
            return Ok(None);
        }
        let mut earlier = earlier.peekable();
        if !task.path.is_empty()
            && let Some(why) = exclusions::by_content(&self.root, &task.path, &names)
        {
            if self.walk.may_reclassify || earlier.peek().is_none() {
                return Ok(self.excluded(task, why));
            }
            listing.stamp = UNTRUSTED; // So that it is classified again.
        }
        let is_journal = |name: &CStr| {
            self.walk.journal.is_some_and(|it| it == join(&task.path, &name.to_string_lossy()))
        };
        let names = (names.into_iter())
            .filter(|name| !exclusions::is_stage(name.to_bytes()) && !is_journal(name))
            .map(|name| {
                while earlier.next_if(|entry| *entry.name < *name).is_some() {}
                let entry = earlier.next_if(|entry| *entry.name == *name);
                (Cow::Owned(name), entry)
            });
        self.examine(&folder, &task.path, names, &mut listing, below)?;
        Ok(Some(listing))
    }

    /// Takes the status of each name. Returns whether any differs from its earlier entry.
    fn examine(
        &self,
        folder: &Folder,
        path: &str,
        names: impl Iterator<Item = (Cow<'a, CStr>, Option<Entry<'a>>)>,
        listing: &mut Listing<'a>,
        below: &mut Vec<Task<'a>>,
    ) -> io::Result<bool> {
        let (mut differs, mut bytes) = (false, 0);
        for (name, earlier) in names {
            let Some(status) = folder.status(&name)? else {
                differs = true;
                continue;
            };
            let earlier = earlier.map(|entry| (entry.stamp, entry.node));
            let now = match without_reading(&name, &status) {
                Some(node @ Node::Dir { .. }) => {
                    let path = join(path, &name.to_string_lossy());
                    let was_dir = earlier.is_some_and(|(_, node)| node.is_dir());
                    let old = self.walk.blocks.get(path.as_bytes()).filter(|_| was_dir).copied();
                    below.push(Task { path, status, old });
                    Some((UNTRUSTED, node))
                }
                Some(node) => Some((stamp(&status), node)),
                None => {
                    bytes += status.len;
                    earlier.filter(|(then, node)| *then == stamp(&status) && node.copy().is_some())
                }
            };
            differs |= now.is_none() || now != earlier;
            let unread = (UNTRUSTED, Node::Excluded(Exclusion::Unreadable));
            let (stamp, node) = now.or(earlier).unwrap_or(unread);
            listing.entries.push((Entry { name, stamp, node }, now.is_none().then_some(status)));
        }
        self.paths.fetch_add(listing.entries.len() as u64, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(differs)
    }

    /// An excluded folder's stamp is a sign of whether it was touched. It covers the folder's own
    /// status, and at the top of the workspace that of its entries too.
    fn excluded(&self, task: &Task<'a>, why: Exclusion) -> Option<Listing<'a>> {
        let is_git = task.path.rsplit('/').next() == Some(".git");
        let looks_inside = is_git || !task.path.contains('/');
        let stamp = match looks_inside.then(|| self.root.open_below(&task.path)) {
            Some(Ok(folder)) => {
                let mut names = folder.names(MAX_WATCHED_NAMES).unwrap_or_default();
                names.extend(GIT_REFS.into_iter().filter(|_| is_git).map(CStr::to_owned));
                // Git makes and removes a lock file in its folder even when it only reads.
                let own = if is_git { 0 } else { stamp(&task.status) };
                let found = names.iter().filter_map(|name| folder.status(name).ok().flatten());
                found.map(|status| stamp(&status)).fold(own, mix)
            }
            Some(Err(_)) | None => stamp(&task.status),
        };
        let is_same = task.old.is_some_and(|it| (it.stamp(), it.exclusion()) == (stamp, Some(why)));
        (!is_same).then(|| Listing { stamp, exclusion: Some(why), entries: Vec::new() })
    }

    /// The second pass.
    fn read(&self, Listed { path, old, listing }: Listed<'a>) -> Result<Scanned<'a>, Stop> {
        let Listing { mut stamp, exclusion, entries: listed } = listing.unwrap_or_default();
        let (folder, mut buffer) = (self.root.open_below(&path), Vec::new());
        let mut entries = Vec::with_capacity(listed.len());
        for (entry, unread) in listed {
            let found = match (unread, &folder) {
                (None, _) => Some((entry.stamp, entry.node)),
                (Some(status), Ok(folder)) => {
                    self.check_limits()?;
                    let at = (folder, &*entry.name, &status);
                    self.walk
                        .reader
                        .copy(at, Some(entry.node), &mut buffer)
                        .map_err(Stop::Failed)?
                }
                (Some(_), Err(error)) if is_absent(error) => None,
                (Some(_), Err(_)) => Some((UNTRUSTED, Node::Excluded(Exclusion::Unreadable))),
            };
            match found {
                Some((stamp, node)) => entries.push(Entry { stamp, node, ..entry }),
                None => stamp = UNTRUSTED,
            }
        }
        let new = Block::encode(&path, stamp, exclusion, &entries);
        Ok(Scanned { new: (old != Some(Block(&new))).then_some(new), path, old })
    }
}

struct Queue<T> {
    tasks: Vec<T>,
    running: usize,
    waiting: usize,
    stop: Option<Stop>,
}

/// Does `tasks`, and those that `work` adds, until all are done or one stops.
fn in_parallel<T: Send, R: Send>(
    tasks: Vec<T>,
    work: impl Fn(T, &mut Vec<T>) -> Result<R, Stop> + Sync,
) -> Result<Vec<R>, Stop> {
    let is_idle = tasks.is_empty();
    let queue = Mutex::new(Queue { tasks, running: 0, waiting: 0, stop: None });
    let (progress, all) = (Condvar::new(), Mutex::new(Vec::new()));
    let worker = || {
        let (mut results, mut more, mut held) = (Vec::new(), Vec::new(), lock(&queue));
        while held.stop.is_none() && (held.running > 0 || !held.tasks.is_empty()) {
            let Some(task) = held.tasks.pop() else {
                held.waiting += 1;
                held = progress.wait(held).expect("no worker panics under the lock");
                held.waiting -= 1;
                continue;
            };
            held.running += 1;
            drop(held);
            let result = work(task, &mut more).map(|result| results.push(result));
            held = lock(&queue);
            held.running -= 1;
            held.tasks.append(&mut more);
            held.stop = held.stop.take().or(result.err());
            if held.waiting > 0 {
                progress.notify_all();
            }
        }
        drop(held);
        lock(&all).append(&mut results);
    };
    let threads =
        if is_idle { 1 } else { std::thread::available_parallelism().map_or(1, Into::into) };
    std::thread::scope(|scope| {
        for _ in 1..threads.min(MAX_THREADS) {
            // If no thread can be started, this one does all the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let stop = lock(&queue).stop.take();
    stop.map_or_else(|| Ok(std::mem::take(&mut *lock(&all))), Err)
}
