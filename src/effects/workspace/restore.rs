//! Works out what undoing some tracked calls must do to each path. It changes nothing.
//!
//! Calls are planned newest first, each on the files that the plans before it would leave. A path's
//! changes are taken back one by one, for as long as it holds what the change left. So a person's
//! edit stops the way back, whether it came after the calls or between them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::pack::{Pack, Packed};
use super::reader::{MAX_FILE_BYTES, is_absent};
use super::record::{Change, PathState, Record};
use super::{join, with_ancestors};
use crate::effects::files::{Content, Opener, Restoration};
use crate::error::{IoContext as _, Result};
use crate::model::{CallEnd, Digest, Tracked};
use crate::store::Store;
use crate::sys::{self, Folder, Kind};

pub(crate) struct Restorer {
    /// The changes that no plan has taken back yet, by absolute path and scan.
    pending: BTreeMap<String, BTreeMap<i64, Pending>>,
    /// What the plans so far leave. `None` if a file effect's undo leaves it, and so it is not known.
    planned: HashMap<PathBuf, Option<Option<PathState>>>,
    /// What is on the disk, under exactly this spelling.
    found: HashMap<PathBuf, Option<PathState>>,
    /// The paths that the disk has in another spelling, each with that spelling.
    respelled: HashMap<PathBuf, String>,
    /// The names in each folder that has been read.
    names: HashMap<PathBuf, Vec<String>>,
    /// A temporary file with the old content.
    pack: Arc<Pack>,
    copies: HashMap<Digest, Packed>,
    include_unsure: bool,
}

struct Pending {
    change: Change,
    /// Whether it was seen while a call was known to be running.
    is_sure: bool,
}

/// The first scan at which one call changed each of its paths.
pub(crate) type FirstChanges = BTreeMap<String, i64>;

/// The plan for one call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Restore {
    /// From what each path holds now to what it is to hold.
    pub(crate) changes: Vec<Change>,
    /// The paths that someone else has changed since. They are left as they are.
    pub(crate) changed_since: Vec<String>,
    /// The paths that may hold a person's work, since nobody saw the call end. They are left too.
    pub(crate) unsure: Vec<String>,
    /// The paths where the call left something that is not covered, and so cannot be recognized.
    occupied: Vec<String>,
}

impl Restorer {
    pub(super) fn new(pack: Pack, include_unsure: bool) -> Self {
        let (pending, planned, found, respelled, names, copies) = Default::default();
        Self {
            pending,
            planned,
            found,
            respelled,
            names,
            pack: pack.into(),
            copies,
            include_unsure,
        }
    }

    /// Reads one call's changes. Do so for every call before planning any. `None` if the journal no
    /// longer has them all intact.
    pub(crate) fn add(
        &mut self,
        store: &dyn Store,
        notes: &[Tracked],
    ) -> Result<Option<FirstChanges>> {
        let mut records = Vec::new();
        for (note, blob) in notes.iter().filter_map(|note| Some((note, note.blob?))) {
            let record = Record::read(store, blob, |_, content| {
                let copy = self.pack.add(&content, None).doing("copy", Path::new("old content"))?;
                self.copies.insert(copy.blake3, copy);
                Ok(())
            })?;
            let Some(record) = record else { return Ok(None) };
            records.push((note, record));
        }
        let mut first = FirstChanges::new();
        for (note, record) in records {
            for change in record.changes {
                first.entry(change.path.clone()).or_insert(change.scan);
                let changes = self.pending.entry(absolute(&note.root, &change.path)).or_default();
                let pending =
                    changes.entry(change.scan).or_insert(Pending { change, is_sure: false });
                pending.is_sure |= note.end != CallEnd::Unseen;
            }
        }
        Ok(Some(first))
    }

    /// Takes note that a file effect's undo comes next, and changes these paths.
    pub(crate) fn pass_over<'a>(&mut self, root: &str, paths: impl Iterator<Item = &'a str>) {
        self.planned.extend(paths.map(|path| (Path::new(root).join(path), None)));
    }

    /// Plans the undo of one call. If it overlapped with others that were added, this also takes
    /// back their later changes to the same paths, which would otherwise be in the way.
    pub(crate) fn plan(&mut self, root: &str, first: &FirstChanges) -> Restore {
        let mut taken = BTreeMap::<String, BTreeMap<i64, Pending>>::new();
        let prefix = absolute(root, "").len();
        for (path, scan) in first {
            let path = absolute(root, path);
            let (from, to) = (format!("{path}/"), format!("{path}0"));
            let mut take = |path: &str, changes: &mut BTreeMap<i64, Pending>| {
                taken
                    .entry(path[prefix..].to_owned())
                    .or_default()
                    .append(&mut changes.split_off(scan));
            };
            self.pending.get_mut(&path).into_iter().for_each(|changes| take(&path, changes));
            self.pending.range_mut(from..to).for_each(|(path, changes)| take(path, changes));
        }
        taken.retain(|_, changes| !changes.is_empty());

        let (root, mut restore) = (Path::new(root), Restore::default());
        // A folder comes before what is in it, and a name after the other spelling that is in its way.
        let (later, sooner): (Vec<_>, Vec<_>) =
            taken.into_iter().partition(|(path, _)| self.other_spelling(root, path).is_some());
        for (path, changes) in sooner.into_iter().chain(later) {
            let scan = *changes.keys().next().expect("it has a change");
            let newest = changes.values().next_back().and_then(|it| it.change.after.clone());
            let now = self.state(root, &path).unwrap_or(newest);
            let (mut wanted, mut stopped) = self.way_back(now.clone(), &changes);
            let is_taken = (self.other_spelling(root, &path))
                .is_some_and(|other| self.state(root, &other) != Some(None));
            let is_no_folder = |above| {
                self.state(root, above).flatten().is_some_and(|it| it.content != Content::Dir)
            };
            if wanted.is_some()
                && wanted != now
                && (is_taken || with_ancestors(&path).skip(1).any(is_no_folder))
            {
                (wanted, stopped) = (now.clone(), Some(Stopped::ChangedSince));
            }
            match stopped {
                Some(Stopped::ChangedSince) => restore.changed_since.push(path.clone()),
                Some(Stopped::Unsure) => restore.unsure.push(path.clone()),
                Some(Stopped::Occupied) => restore.occupied.push(path.clone()),
                None => {}
            }
            if wanted != now {
                self.planned.insert(root.join(&path), Some(wanted.clone()));
                restore.changes.push(Change { path, scan, before: now, after: wanted });
            }
        }
        restore.changes.sort_by(|a, b| a.path.cmp(&b.path));
        restore
    }

    /// The state that taking back `changes` leads to from `state`, and why it got no further.
    fn way_back(
        &self,
        mut state: Option<PathState>,
        changes: &BTreeMap<i64, Pending>,
    ) -> (Option<PathState>, Option<Stopped>) {
        let oldest = &changes.values().next().expect("it has a change").change;
        for Pending { change, is_sure } in changes.values().rev() {
            if is_uncovered(change.after.as_ref()) && is_uncovered(state.as_ref()) {
                return (state, Some(Stopped::Occupied));
            }
            if is_uncovered(change.after.as_ref()) && state.is_none() {
                state.clone_from(&change.before);
                continue;
            }
            if !change.has_left(state.as_ref()) {
                match () {
                    () if oldest.is_taken_back(state.as_ref()) => break,
                    () if change.is_taken_back(state.as_ref()) => continue,
                    () => return (state, Some(Stopped::ChangedSince)),
                }
            }
            // Putting back what was removed overwrites nobody's work.
            if !is_sure && !self.include_unsure && change.after.is_some() {
                return (state, Some(Stopped::Unsure));
            }
            let mode = state.and_then(|it| it.mode).filter(|_| change.keeps_mode());
            state = change.before.clone().map(|it| PathState { mode: mode.or(it.mode), ..it });
        }
        (state, None)
    }

    /// The spelling that the disk has for `path` or for a folder above it, where the file system
    /// takes two spellings for one name.
    fn other_spelling(&mut self, root: &Path, path: &str) -> Option<String> {
        self.on_disk(root, path);
        with_ancestors(path).find_map(|it| self.respelled.get(&root.join(it)).cloned())
    }

    /// What `path` holds after the plans so far. `None` if that is not known.
    fn state(&mut self, root: &Path, path: &str) -> Option<Option<PathState>> {
        let planned = with_ancestors(path).map(|it| (it, self.planned.get(&root.join(it))));
        match planned.into_iter().find_map(|(at, state)| Some((at, state?))) {
            Some((at, state)) if at == path => state.clone(),
            Some((_, None)) => None,
            Some(_) | None => Some(self.on_disk(root, path)),
        }
    }

    /// It follows no link. What cannot be read equals nothing that a call has left.
    fn on_disk(&mut self, root: &Path, path: &str) -> Option<PathState> {
        if let Some(found) = self.found.get(&root.join(path)) {
            return found.clone();
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let is_in_folder = parent.is_empty()
            || self.on_disk(root, parent).is_some_and(|it| it.content == Content::Dir);
        let mut found = match is_in_folder.then(|| read(&root.join(parent), name)) {
            Some(Ok(found)) => found,
            Some(Err(error)) if !is_absent(&error) => {
                Some(PathState { content: Content::Special, mode: None })
            }
            Some(Err(_)) | None => None,
        };
        if found.is_some() {
            let names = self.names.entry(root.join(parent)).or_insert_with_key(|it| names_in(it));
            if let Some(stored) = sys::other_spelling(names, name) {
                self.respelled.insert(root.join(path), join(parent, stored));
                found = None;
            }
        }
        self.found.insert(root.join(path), found.clone());
        found
    }

    /// Gives the old content of every call that was added.
    pub(crate) fn into_opener(self) -> Opener {
        let Self { pack, copies, .. } = self;
        Opener(Arc::new(move |blake3| {
            let copy = *copies.get(&blake3).ok_or(io::ErrorKind::NotFound)?;
            let content = pack.read(copy)?.ok_or(io::ErrorKind::InvalidData)?;
            Ok(Box::new(io::Cursor::new(content)) as Box<dyn Read>)
        }))
    }
}

enum Stopped {
    ChangedSince,
    Unsure,
    Occupied,
}

fn is_uncovered(state: Option<&PathState>) -> bool {
    state.is_some_and(|it| it.content == Content::Special)
}

impl Change {
    /// Whether the change left a file's or a folder's mode alone. A later mode is then not undone.
    fn keeps_mode(&self) -> bool {
        let kind_and_mode = |it: &PathState| (it.content == Content::Dir, it.mode);
        self.before.as_ref().map(kind_and_mode) == self.after.as_ref().map(kind_and_mode)
    }

    fn has_left(&self, state: Option<&PathState>) -> bool {
        self.is(state, self.after.as_ref())
    }

    fn is_taken_back(&self, state: Option<&PathState>) -> bool {
        self.is(state, self.before.as_ref())
    }

    fn is(&self, state: Option<&PathState>, side: Option<&PathState>) -> bool {
        let Some((state, side)) = state.zip(side) else { return state == side };
        // The mode of a folder that came or went is nobody's work.
        let is_made_or_removed = self.before.is_none() || self.after.is_none();
        let ignores_mode = self.keeps_mode() || is_made_or_removed && side.content == Content::Dir;
        state.content == side.content && (ignores_mode || state.mode == side.mode)
    }
}

impl Restore {
    pub(crate) fn restorations(&self) -> Vec<Restoration> {
        let content = |state: &Option<PathState>| state.as_ref().map(|it| it.content.clone());
        let restoration = |change: &Change| Restoration {
            path: change.path.clone(),
            expected: content(&change.before),
            wanted: content(&change.after),
            mode: change.after.as_ref().and_then(|it| it.mode).filter(|_| !change.keeps_mode()),
        };
        self.changes.iter().map(restoration).collect()
    }

    /// Why each path that is left is left.
    pub(crate) fn obstacles(&self) -> Vec<String> {
        const MOST_NAMED: usize = 5;
        let named = |paths: &[String]| {
            let named = Vec::from_iter(paths.iter().take(MOST_NAMED).map(|it| format!("{it:?}")));
            let more = paths.len().checked_sub(MOST_NAMED).filter(|&more| more > 0);
            named.join(", ") + &more.map(|more| format!(" and {more} more")).unwrap_or_default()
        };
        let changed = match &self.changed_since[..] {
            [] => None,
            [path] => Some(format!("{path:?} has changed since, and was left alone")),
            paths => Some(format!("{} have changed since, and were left alone", named(paths))),
        };
        let unsure = (!self.unsure.is_empty()).then(|| {
            format!("nobody saw the call end, so {} may hold a person's work", named(&self.unsure))
        });
        let occupied = (!self.occupied.is_empty()).then(|| {
            format!(
                "what is now at {} is over 16 MiB or not a regular file; move it away, and undo \
                 again to get the old content back",
                named(&self.occupied)
            )
        });
        occupied.into_iter().chain(changed).chain(unsure).collect()
    }
}

fn absolute(root: &str, path: &str) -> String {
    format!("{}/{path}", root.trim_end_matches('/'))
}

/// In order.
fn names_in(folder: &Path) -> Vec<String> {
    let names = Folder::open(folder).and_then(|it| it.names(usize::MAX)).unwrap_or_default();
    names.into_iter().filter_map(|name| name.into_string().ok()).collect()
}

fn read(parent: &Path, name: &str) -> io::Result<Option<PathState>> {
    let (folder, name, mut bytes) = (Folder::open(parent)?, CString::new(name)?, Vec::new());
    let Some(status) = folder.status(&name)? else { return Ok(None) };
    let content = match status.kind {
        Kind::Dir => Content::Dir,
        Kind::Link => {
            let target = String::from_utf8(folder.read_link(&name)?).map_err(io::Error::other)?;
            Content::Link { target }
        }
        Kind::File if status.len <= MAX_FILE_BYTES => {
            folder.read(&name, MAX_FILE_BYTES + 1, &mut bytes)?;
            Content::File { blake3: Digest::of(&bytes), bytes: bytes.len() as u64 }
        }
        Kind::File | Kind::Special => Content::Special,
    };
    let mode = (status.kind != Kind::Link).then_some(status.mode.into());
    Ok(Some(PathState { content, mode }))
}
