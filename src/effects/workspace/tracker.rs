//! Begins and ends the tracking of a call, and decides which calls a change belongs to.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::calls::{Background, Calls, OpenCall, Update, Watched, name_of};
use super::compare::Differences;
use super::exclusions::{is_repository, is_stage};
use super::index::{BASE, Index, read_file};
use super::pack::{PACK, Pack};
use super::reader::Reader;
use super::record::{Change, Draft, net_changes};
use super::restore::Restorer;
use super::walk::{Scanned, Stop, TIME_LIMIT, Walk};
use super::{space, with_ancestors};
use crate::error::{Error, ErrorKind, IoContext as _, Result};
use crate::model::{CallEnd, Exclusion, OperationId, PathChange, Tracked, shortened};
use crate::store::{LockName, Store};
use crate::sys::{
    self, Access, Dir, Disk, File, describe_process, if_present, now, unless_present,
};
use crate::wait::WaitLimit;

/// The part of the journal's folder that tracking uses.
const AREA: &str = "workspaces";
const SNAPSHOTS: &str = "snapshots";
const STATE: &str = "state";

/// These keep the summary within one record of the log.
const MOST_LISTED: usize = 20;
const MOST_OVERLAPS: usize = 5;
const MAX_PATH_CHARS: usize = 300;

const MAX_REFUSED_SECONDS: i64 = 3600;

const BUSY: &str = "another call kept the workspace's snapshot busy";

pub(crate) struct Tracker<'a> {
    disk: &'a (dyn Disk + 'static),
    store: &'a (dyn Store + 'static),
    journal: &'a Path,
    area: Box<dyn Dir>,
    calls: Calls,
}

/// One workspace's snapshot, under its lock.
struct Snapshot<'a> {
    root: &'a str,
    dir: Box<dyn Dir>,
    pack: Pack,
    state: State,
    limit: u64,
    _lock: Box<dyn File>,
}

/// None of it needs to survive a crash.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct State {
    /// For a person who wonders what the folder is.
    root: String,
    /// The last scan that found anything.
    scan: i64,
    /// The size of the files that are covered. The rest of the pack is obsolete.
    bytes: u64,
    refused: Option<Refused>,
}

/// A refusal that was slow to reach. It is remembered for a while, so that it delays few calls.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Refused {
    why: String,
    until: Timestamp,
    /// The limit on space that was in force.
    limit: u64,
}

/// What becomes of a call once its changes are on record.
pub(crate) enum Afterwards {
    Closed,
    /// It may yet run, so it goes on collecting changes.
    Open,
    /// It goes on to make other calls unsure.
    InBackground(Background),
}

/// What a scan is for.
#[derive(Clone, Copy)]
enum Occasion<'a> {
    BeginWhole,
    BeginLimited,
    End(&'a OperationId, CallEnd),
}

impl<'a> Tracker<'a> {
    /// `journal` is the journal's folder on this machine.
    pub(crate) fn open(
        disk: &'a (dyn Disk + 'static),
        store: &'a (dyn Store + 'static),
        journal: &'a Path,
    ) -> Result<Self> {
        let open = || {
            let mut folder = disk.open_dir(journal)?;
            folder.keep_owner()?;
            let area = subfolder(&*folder, AREA)?;
            Ok(Self { disk, store, journal, calls: Calls(subfolder(&*area, "calls")?), area })
        };
        open().doing("open", &journal.join(AREA))
    }

    /// Like `open`, but `None` if the journal has never tracked a call.
    pub(crate) fn open_if_used(
        disk: &'a (dyn Disk + 'static),
        store: &'a (dyn Store + 'static),
        journal: &'a Path,
    ) -> Result<Option<Self>> {
        let area = journal.join(AREA);
        let is_used = if_present(disk.open_dir(&area)).doing("open", &area)?.is_some();
        is_used.then(|| Self::open(disk, store, journal)).transpose()
    }

    pub(crate) fn open_calls(&self) -> Result<Vec<OpenCall>> {
        self.in_area(self.calls.all())
    }

    pub(crate) fn open_call(&self, op: &OperationId) -> Result<Option<OpenCall>> {
        self.in_area(self.calls.get(op))
    }

    pub(crate) fn restorer(&self, include_unsure: bool) -> Result<Restorer> {
        Ok(Restorer::new(self.in_area(Pack::temporary(&*self.area))?, include_unsure))
    }

    /// Stops tracking a call, and records nothing.
    pub(crate) fn forget(&self, op: &OperationId) -> Result<()> {
        self.in_area(self.calls.remove(op))
    }

    /// Returns why the call cannot be tracked, if it cannot. `root` is absolute and free of links.
    pub(crate) fn begin(
        &self,
        op: &OperationId,
        root: &str,
        paths: Option<&[PathBuf]>,
    ) -> Result<Option<String>> {
        if let Some(why) = self.refusal(Path::new(root), paths.is_none()) {
            return Ok(Some(why.to_owned()));
        }
        let Some(mut snapshot) = self.lock(root)? else { return Ok(Some(BUSY.to_owned())) };
        self.in_area(self.begin_locked(&mut snapshot, op, paths))
    }

    fn refusal(&self, root: &Path, is_whole: bool) -> Option<&'static str> {
        let home = || self.disk.real_path(&std::env::home_dir()?).ok();
        let is_in_repository = root.iter().any(|name| is_repository(name.as_encoded_bytes()));
        match () {
            () if root.starts_with(self.journal) => Some("the workspace is part of the journal"),
            () if is_in_repository => Some("the workspace is part of a repository's own data"),
            () if !is_whole => None,
            () if root.parent().is_none() => Some("the workspace is the whole file system"),
            () => (home()?.starts_with(root))
                .then_some("the workspace is a home folder, or holds one"),
        }
    }

    fn begin_locked(
        &self,
        snapshot: &mut Snapshot<'_>,
        op: &OperationId,
        paths: Option<&[PathBuf]>,
    ) -> io::Result<Option<String>> {
        let (root, mut others) = (snapshot.root, self.calls.all()?);
        others.retain(|other| other.op != *op && other.shares_files_with(root));
        let is_idle = others.iter().all(|other| other.root != root || other.background.is_some());
        snapshot.discard_if_wasteful(is_idle)?;
        let size = snapshot.pack.len();

        let occasion = if paths.is_some() { Occasion::BeginLimited } else { Occasion::BeginWhole };
        let index = match self.scan(snapshot, &others, occasion)? {
            Err(why) if paths.is_none() => return Ok(Some(why)),
            scanned => scanned.ok().flatten().filter(|_| paths.is_none()),
        };
        let watched = paths.map(|paths| self.watch(snapshot, paths)).transpose()?;
        snapshot.pack.sync()?;
        let (began_at, began_by) = (now().wall, describe_process(std::process::id()));
        let (op, root) = (op.clone(), root.to_owned());
        let call = OpenCall { op, root, began_at, began_by, index, background: None };
        self.calls.create(&call)?;
        watched.map_or(Ok(()), |paths| self.calls.add(&call.op, &Update::Watching(paths)))?;
        for other in others.iter().filter(|other| other.root != call.root) {
            self.calls.add(&call.op, &Update::Overlaps(other.op.clone()))?;
            self.calls.add(&other.op, &Update::Overlaps(call.op.clone()))?;
        }
        // Whenever the pack has doubled.
        if snapshot.pack.len().leading_zeros() < size.leading_zeros() {
            self.remove_old_snapshots(snapshot.limit)?;
        }
        Ok(None)
    }

    /// Removes each snapshot that no call needs, and returns how many bytes that frees.
    pub(crate) fn remove_idle_snapshots(&self) -> Result<u64> {
        self.in_area(self.remove_old_snapshots(0))
    }

    fn remove_old_snapshots(&self, limit: u64) -> io::Result<u64> {
        space::remove_old_snapshots(&*subfolder(&*self.area, SNAPSHOTS)?, &self.calls, limit)
    }

    /// Reads the paths that a call is limited to. A tool may write through a link or replace it, and
    /// may make the folders above a new file, so those are watched too.
    fn watch(&self, snapshot: &Snapshot<'_>, paths: &[PathBuf]) -> io::Result<Vec<Watched>> {
        let root = Path::new(snapshot.root);
        let resolve = |path: &PathBuf, follow_last| {
            sys::resolve(&root.join(path), follow_last, |path| self.disk.read_link(path)).ok()
        };
        let real = paths.iter().flat_map(|path| [resolve(path, false), resolve(path, true)]);
        let mut watched = BTreeSet::new();
        for real in real.flatten().filter(|real| !real.starts_with(self.journal) && real != root) {
            let path = real.strip_prefix(root).unwrap_or(&real).to_string_lossy();
            let is_missing = |above: &&str| self.disk.open_dir(&root.join(above)).is_err();
            let missing = with_ancestors(&path).skip(1).filter(|it| !it.is_empty());
            watched.extend(missing.take_while(is_missing).chain([&*path]).map(str::to_owned));
        }
        watched.retain(|path| !path.split('/').any(|name| is_stage(name.as_bytes())));
        let reader = Reader::new(&snapshot.pack, false);
        let read = |path: String| {
            let is_in_repository = path.split('/').any(|name| is_repository(name.as_bytes()));
            let exclusion = (Path::new(&path).is_absolute().then_some(Exclusion::Outside))
                .or(is_in_repository.then_some(Exclusion::Repository));
            let seen = reader.read_path(&root.join(&path), exclusion, None)?;
            Ok(Watched { path, exclusion, seen })
        };
        watched.into_iter().map(read).collect()
    }

    /// Finds what the call changed, stores it, and has `note` put it on record. Returns `None` if the
    /// call is not being tracked.
    pub(crate) fn end(
        &self,
        op: &OperationId,
        (end, afterwards): (CallEnd, Afterwards),
        note: impl FnOnce(&mut Tracked) -> Result<()>,
    ) -> Result<Option<Tracked>> {
        let Some(call) = self.open_call(op)? else { return Ok(None) };
        if call.background.is_some() {
            return self.forget(op).map(|()| None);
        }
        let Some(mut snapshot) = self.lock(&call.root)? else {
            let message = format!("cannot record what {op} changed, because {BUSY}");
            return Err(Error::new(ErrorKind::Busy, message, "try again"));
        };
        let mut open = self.open_calls()?;
        open.retain(|other| other.root == call.root);
        if !open.iter().any(|other| other.op == *op && other.background.is_none()) {
            return Ok(None);
        }
        // If the scan is refused, the call's updates say so.
        let _ = self.in_area(self.scan(&mut snapshot, &open, Occasion::End(op, end)))?;

        let mut tracked = Tracked { root: call.root.clone(), end, ..Tracked::default() };
        let draft = self.in_area(self.sum_up(&snapshot, op, &mut tracked))?;
        // Its holder's blobs are safe from a prune. The operation's own lock may be someone else's.
        let holder = OperationId::new(&format!("tracking:{}", name_of(op.as_str())))?;
        let has_changes = !draft.record.changes.is_empty();
        let is_shared = self.store.spans_machines();
        let _held = (has_changes && !is_shared)
            .then(|| self.store.try_lock(&[LockName::Operation(&holder)]))
            .transpose()?;
        if has_changes {
            let (bytes, mut content) = draft.into_blob();
            let blob = self.store.put_blob(if is_shared { op } else { &holder }, &mut content)?;
            let (area, wait) =
                ((&*self.area, &*self.journal.join(AREA)), WaitLimit::new(TIME_LIMIT));
            space::count_record(area, self.store, (blob, bytes), (snapshot.limit, &wait))?;
            tracked.blob = Some(blob);
        }
        note(&mut tracked)?;
        self.in_area(match afterwards {
            Afterwards::Closed => self.calls.remove(op),
            Afterwards::Open => self.calls.start_afresh(&call),
            Afterwards::InBackground(it) => {
                self.calls.create(&OpenCall { background: Some(it), ..call.clone() })
            }
        })?;
        Ok(Some(tracked))
    }

    /// Fills in `tracked` from all that the scans have given to the call.
    fn sum_up<'s>(
        &self,
        snapshot: &'s Snapshot<'_>,
        op: &OperationId,
        tracked: &mut Tracked,
    ) -> io::Result<Draft<'s>> {
        let (mut found, mut uncovered, mut others) = (Vec::new(), Vec::new(), BTreeSet::new());
        for update in self.calls.updates(op)? {
            match update {
                Update::Found { scan, differences, overlaps } => {
                    found.extend(differences.covered.into_iter().map(|it| (scan, it)));
                    uncovered.extend(differences.uncovered);
                    others.extend(overlaps);
                    tracked.scan = scan;
                }
                Update::Overlaps(other) => drop(others.insert(other)),
                Update::Lost(why) => tracked.not_tracked = Some(why),
                Update::Watching(_) => {}
            }
        }
        let draft = Draft::new(&snapshot.pack, found, &mut uncovered)?;
        for mut path in net_changes(&draft.record.changes).iter().map(Change::summary) {
            *match path.change {
                PathChange::Added => &mut tracked.added,
                PathChange::Changed => &mut tracked.changed,
                PathChange::Removed => &mut tracked.removed,
            } += 1;
            if tracked.paths.len() < MOST_LISTED {
                path.path = shortened(&path.path, MAX_PATH_CHARS);
                tracked.paths.push(path);
            }
        }
        // What can be built again matters least.
        uncovered.sort_by_key(|it| (it.why == Exclusion::Generated, it.path.clone()));
        uncovered.dedup_by(|a, b| a.path == b.path);
        tracked.more_uncovered = uncovered.len().saturating_sub(MOST_LISTED) as u64;
        uncovered.truncate(MOST_LISTED);
        uncovered.iter_mut().for_each(|it| it.path = shortened(&it.path, MAX_PATH_CHARS));
        tracked.uncovered = uncovered;
        if tracked.count() > 0 {
            let others = others.iter().take(MOST_OVERLAPS);
            tracked.overlaps = others.map(|op| op.as_str().to_owned()).collect();
        }
        Ok(draft)
    }

    /// Gives what has changed since the last scan to the `open` calls of this workspace. The inner
    /// result is the scan of the index if the workspace was walked, or why the walk was refused.
    fn scan(
        &self,
        snapshot: &mut Snapshot<'_>,
        open: &[OpenCall],
        occasion: Occasion<'_>,
    ) -> io::Result<Result<Option<i64>, String>> {
        let open = open.iter().filter(|call| call.root == snapshot.root);
        let (background, open): (Vec<_>, Vec<_>) = open.partition(|it| it.background.is_some());
        let (whole, limited): (Vec<_>, Vec<_>) = open.into_iter().partition(|it| it.is_whole());
        let scan = now().wall.as_microsecond().max(snapshot.state.scan + 1);
        let mut state = snapshot.state.clone();
        let mut give = |call: &OpenCall, differences: Differences, others: Vec<&OpenCall>| {
            if differences.is_empty() {
                return Ok(());
            }
            state.scan = scan;
            let others = others.into_iter().chain(whole.iter().chain(&background).copied());
            let overlaps = others.map(|it| it.op.clone()).filter(|op| *op != call.op).collect();
            self.calls.add(&call.op, &Update::Found { scan, differences, overlaps })
        };

        let reread = limited.iter().map(|call| Ok((*call, self.reread(snapshot, call)?)));
        let reread = reread.collect::<io::Result<Vec<_>>>()?;
        snapshot.pack.sync()?;
        let watchers = |found: &Differences| {
            let paths: HashSet<_> = found.covered.iter().map(|it| &it.path).collect();
            let shares =
                |theirs: &Differences| theirs.covered.iter().any(|it| paths.contains(&it.path));
            reread.iter().filter(|(_, (found, _))| shares(found)).map(|(call, _)| *call).collect()
        };
        // A tool that names its paths, and is seen to end, most likely changed them itself.
        let mut claimed = HashSet::new();
        for (call, (differences, watched)) in reread.iter().filter(|(_, (it, _))| !it.is_empty()) {
            give(call, differences.clone(), watchers(differences))?;
            self.calls.add(&call.op, &Update::Watching(watched.clone()))?;
            if matches!(occasion, Occasion::End(op, CallEnd::Seen) if *op == call.op) {
                claimed.extend(differences.covered.iter().map(|it| &it.path));
            }
        }

        let mut walked = Ok(None);
        if !whole.is_empty() || matches!(occasion, Occasion::BeginWhole) {
            let index = Index::load(&*snapshot.dir, snapshot.pack.len())?;
            let (valid, lost): (Vec<&OpenCall>, Vec<_>) =
                whole.iter().partition(|call| call.index <= index.scan());
            for call in lost {
                let why = "the workspace's snapshot was lost while the call ran".to_owned();
                self.calls.add(&call.op, &Update::Lost(why))?;
            }
            let share = |mut differences: Differences| {
                differences.covered.retain(|it| !claimed.contains(&it.path));
                valid
                    .iter()
                    .try_for_each(|it| give(it, differences.clone(), watchers(&differences)))
            };
            walked = self
                .walk(snapshot, (&index, scan), (!whole.is_empty()).then_some(share))?
                .map(Some);
            for (call, why) in whole.iter().filter_map(|call| Some((call, walked.as_ref().err()?)))
            {
                self.calls.add(&call.op, &Update::Lost(why.clone()))?;
            }
        }
        snapshot.save_state(State {
            scan: state.scan.max(snapshot.state.scan),
            ..snapshot.state.clone()
        })?;
        Ok(walked)
    }

    /// What has changed at the paths that `call` is limited to, and what they now hold.
    fn reread(
        &self,
        snapshot: &Snapshot<'_>,
        call: &OpenCall,
    ) -> io::Result<(Differences, Vec<Watched>)> {
        let last = self.calls.watched(&call.op)?;
        let (mut watched, mut differences) = (last.unwrap_or_default(), Differences::default());
        let reader = Reader::new(&snapshot.pack, false);
        for Watched { path, exclusion, seen } in &mut watched {
            let earlier = seen.map(|(_, node)| node);
            let now = reader.read_path(&Path::new(&call.root).join(&*path), *exclusion, earlier)?;
            differences.add(path, std::mem::replace(seen, now), now);
        }
        Ok((differences, watched))
    }

    /// Brings the index up to date. `share` gets the differences first, so that a kill loses none.
    fn walk(
        &self,
        snapshot: &mut Snapshot<'_>,
        (index, scan): (&Index, i64),
        share: Option<impl FnOnce(Differences) -> io::Result<()>>,
    ) -> io::Result<Result<i64, String>> {
        let state = snapshot.state.clone();
        if let Some(Refused { why, until, limit }) = &state.refused
            && let left @ 1..=MAX_REFUSED_SECONDS = until.duration_since(now().wall).as_secs()
            && *limit == snapshot.limit
        {
            return Ok(Err(format!("{why}, and it is looked at again in {left} seconds")));
        }
        let (root, blocks, started) = (Path::new(snapshot.root), index.blocks(), Instant::now());
        let file_system = self.disk.open_dir(root).and_then(|root| root.shared_file_system());
        let walk = Walk {
            root,
            blocks: &blocks,
            reader: Reader::new(&snapshot.pack, file_system.is_ok_and(|name| name.is_some())),
            journal: self.journal.strip_prefix(root).ok().and_then(Path::to_str),
            may_reclassify: share.is_none(),
            max_bytes: snapshot.limit,
        };
        let (scanned, bytes) = match walk.run() {
            Ok(found) => found,
            Err(stop) => {
                snapshot.pack.discard_unsynced()?;
                let why = match stop {
                    Stop::Refused(why) => why,
                    Stop::Failed(error) => return Err(error),
                };
                let pause = started.elapsed().saturating_sub(Duration::from_millis(250)) * 100;
                let until = now().wall + pause.min(Duration::from_secs(MAX_REFUSED_SECONDS as u64));
                let refused = Some(Refused { why: why.clone(), until, limit: snapshot.limit });
                snapshot.save_state(State { refused, ..state })?;
                return Ok(Err(why));
            }
        };
        if let Some(same) = index.scan().filter(|_| scanned.iter().all(|it| it.new.is_none())) {
            return Ok(Ok(same));
        }
        snapshot.pack.sync()?;
        share.map_or(Ok(()), |share| share(Differences::of_scan(&scanned, &blocks)))?;
        let scan = scan.max(index.scan().unwrap_or(0));
        let all: Vec<_> = scanned.iter().map(Scanned::block).collect();
        index.save(&*snapshot.dir, &all, (scan, snapshot.pack.len()))?;
        snapshot.save_state(State { scan, bytes, refused: None, ..state })?;
        Ok(Ok(scan))
    }

    /// `None` if another process holds the lock for too long.
    fn lock<'r>(&self, root: &'r str) -> Result<Option<Snapshot<'r>>> {
        let (limit, wait) = (space::limit()?, WaitLimit::new(TIME_LIMIT));
        let lock = || loop {
            let dir = subfolder(&*subfolder(&*self.area, SNAPSHOTS)?, &name_of(root))?;
            let Some(lock) = space::lock(&*dir, (".", Access::Read), &wait)? else {
                return Ok(None);
            };
            // Otherwise it was removed to make room, while we waited.
            let path = self.journal.join(AREA).join(SNAPSHOTS).join(name_of(root));
            if lock.is_at(&path)? == Some(true) {
                let state = read_file(&*dir, STATE)?.unwrap_or_default();
                let state = serde_json::from_slice(&state).unwrap_or_default();
                let pack = Pack::open(&*dir)?;
                return Ok(Some(Snapshot { root, dir, pack, state, limit, _lock: lock }));
            }
        };
        self.in_area(lock())
    }

    fn in_area<T>(&self, result: io::Result<T>) -> Result<T> {
        result.doing("use", &self.journal.join(AREA))
    }
}

impl Snapshot<'_> {
    /// Starts afresh once most of the pack is obsolete. Open calls need their copies, so they put
    /// that off, although not for ever.
    fn discard_if_wasteful(&mut self, is_idle: bool) -> io::Result<()> {
        let most = if is_idle { 2 * self.state.bytes + self.limit / 32 } else { 3 * self.limit };
        if self.pack.len() <= most {
            return Ok(());
        }
        if_present(self.dir.remove_file(BASE))?;
        self.dir.sync()?; // Otherwise a power cut could leave the old index with the new pack.
        self.dir.remove_file(PACK)?;
        self.pack = Pack::open(&*self.dir)?;
        self.save_state(State { bytes: 0, ..self.state.clone() })
    }

    fn save_state(&mut self, state: State) -> io::Result<()> {
        let state = State { root: self.root.to_owned(), ..state };
        if state == self.state {
            return Ok(());
        }
        unless_present(self.dir.create(STATE, 0o600))?;
        let (file, text) = (self.dir.open(STATE, Access::ReadWrite)?, serde_json::to_vec(&state)?);
        self.state = state;
        file.write_at(0, &text).and_then(|()| file.set_len(text.len() as u64))
    }
}

/// Opens a folder that only its owner can read, making it if it is missing.
fn subfolder(parent: &dyn Dir, name: &str) -> io::Result<Box<dyn Dir>> {
    if let Some(dir) = if_present(parent.open_dir(name))? {
        return Ok(dir);
    }
    unless_present(parent.create_dir(name, 0o700))?;
    parent.open_dir(name)
}
