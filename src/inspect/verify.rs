//! Checks that the log is intact, and that the files on disk are as the log says.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::Serialize;

use super::head::{Head, HeadBuilder};
use super::{Inspector, is_obsolete};
use crate::effects::files::{
    ChangeKind, Expected, FileChange, FileEffect, FileWitness, Found, Root,
};
use crate::effects::workspace::Record;
use crate::engine::QuestionDetails;
use crate::error::{ErrorKind, Result};
use crate::model::{Entry, Event, Intent, OperationId, Payload, State};
use crate::store::Cursor;
use crate::sys::path_below;

/// What [`Inspector::verify`] found.
#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    paths: u64,
    mismatches: Vec<Mismatch>,
    /// That of the log which was checked.
    #[serde(skip)]
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub(crate) head: Head,
}

/// A path that is not as the journal left it. It displays as a sentence.
#[derive(Clone, Debug, Serialize)]
pub struct Mismatch {
    path: PathBuf,
    #[serde(rename = "mismatch")]
    kind: MismatchKind,
    id: OperationId,
    message: String,
}

/// The kinds of [`Mismatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MismatchKind {
    /// An operation put something here, and it is gone.
    Missing,
    /// What is here is not what an operation put here.
    Changed,
    /// Something is here that was deleted or moved away, or whose creation was refused.
    Unexpected,
    /// The path cannot be examined.
    Unreadable,
}

/// What the journal says of one path.
struct ExpectedPath {
    expected: Expected,
    /// The last operation that affected the path.
    last: OperationId,
    /// Whether it is among the paths that were asked about.
    wanted: bool,
}

#[derive(Default)]
struct ExpectedPaths(BTreeMap<PathBuf, ExpectedPath>);

/// The operations that are unfinished at some point of the log.
#[derive(Default)]
struct Unfinished {
    /// Each intent, with the details that a person was shown when asked about it.
    intents: HashMap<OperationId, (Intent, Option<Payload>)>,
    started: HashMap<OperationId, FileWitness>,
}

/// The paths that operations have begun to change since the log was read.
///
/// The disk is examined after the log is read, so it may show a later operation's work. That
/// operation wrote `executing` before it changed anything. So reading the rest of the log
/// afterwards is sure to find it.
#[derive(Default)]
pub(super) struct LaterChanges {
    paths: HashSet<PathBuf>,
    /// Set if a prune has removed some operation's list of paths.
    may_be_anywhere: bool,
}

impl LaterChanges {
    /// A folder that is moved or deleted takes the paths below it along.
    pub(super) fn may_explain(&self, path: &Path) -> bool {
        self.may_be_anywhere || path.ancestors().any(|path| self.paths.contains(path))
    }
}

impl Inspector {
    /// Checks every record of the log. Then checks that each path a file effect changed is as the
    /// last operation left it, and that no file exists whose creation was denied or cancelled.
    ///
    /// It runs nothing again. It skips paths on other machines, paths that an unsettled operation
    /// may have changed, and paths that an operation changes during the check.
    ///
    /// If the log is damaged, it leaves a flag in the journal's folder, so that no
    /// [`Journal`](crate::Journal) opens on it before a repair.
    ///
    /// ```
    /// use action_journal::{FileEffect, Inspector, Journal, MismatchKind, Operation};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// let outcome = journal.run_files(Operation::files("save:1", root.path(), FileEffect::create_file("a", "hello"))?)?;
    /// assert_eq!(outcome.name(), "done");
    /// std::fs::remove_file(root.path().join("a"))?;
    ///
    /// let verification = Inspector::open(journal.path())?.verify()?;
    /// assert_eq!(verification.mismatches()[0].kind(), MismatchKind::Missing);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the journal is damaged or cannot be read.
    pub fn verify(&self) -> Result<Verification> {
        self.verify_paths_of(None)
    }

    /// Like [`verify`](Self::verify), for the paths of one operation, following later moves.
    ///
    /// # Errors
    ///
    /// As for [`verify`](Self::verify), and if there is no such operation.
    pub fn verify_operation(&self, id: impl AsRef<str>) -> Result<Verification> {
        let id = OperationId::new(id.as_ref())?;
        self.store.existing_state(&id)?;
        self.verify_paths_of(Some(&id))
    }

    fn verify_paths_of(&self, only: Option<&OperationId>) -> Result<Verification> {
        self.store.check_beyond_scan()?;
        let (mut paths, read) = self.expected_paths(only)?;
        paths.0.retain(|_, it| it.wanted);
        let (checked, mut mismatches) = (paths.0.len(), Vec::new());
        for (path, ExpectedPath { expected, last, .. }) in paths.0 {
            use MismatchKind::{Changed, Missing, Unexpected, Unreadable};
            let (kind, what) = match self.compare_with_disk(&expected, &path) {
                Ok(None) => continue,
                Ok(Some(Missing)) => (Missing, format!("is missing, although {last} put it there")),
                Ok(Some(Unexpected)) if expected.was_refused() => {
                    (Unexpected, format!("exists, although {last} was not allowed to create it"))
                }
                Ok(Some(Unexpected)) => {
                    (Unexpected, format!("exists, although {last} took it away"))
                }
                Ok(Some(_)) => (Changed, format!("has changed since {last}")),
                Err(error) => (Unreadable, format!("cannot be examined: {error}")),
            };
            let message = format!("{} {what}", path.display());
            mismatches.push(Mismatch { path, kind, id: last, message });
        }
        let matching = checked - mismatches.len();
        if !mismatches.is_empty() {
            let later = self.changes_after(read.last)?;
            mismatches.retain(|mismatch| !later.may_explain(&mismatch.path));
        }
        Ok(Verification {
            paths: (matching + mismatches.len()) as u64,
            mismatches,
            head: read.finish(),
        })
    }

    /// Call this after examining the disk. `read` is how far the log had been read before that.
    pub(super) fn changes_after(&self, read: Cursor) -> Result<LaterChanges> {
        let mut later = LaterChanges::default();
        for item in self.store.scan(read) {
            let (_, entry) = item?;
            later.may_be_anywhere |= entry.is_restatement();
            for event in &entry.events {
                let Event::Executing(execution) = event else { continue };
                match FileWitness::of(&*self.store, execution.witness.as_ref()) {
                    Ok(witness) => later.paths.extend(witness.iter().flat_map(absolute_paths)),
                    Err(_) if is_obsolete(&*self.store, &entry) => later.may_be_anywhere = true,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(later)
    }

    pub(super) fn mismatch(&self, expected: &Expected, path: &Path) -> Option<MismatchKind> {
        self.compare_with_disk(expected, path).unwrap_or(Some(MismatchKind::Unreadable))
    }

    /// `path` was recorded without symbolic links, so a link that has appeared in it is a change.
    fn compare_with_disk(
        &self,
        expected: &Expected,
        path: &Path,
    ) -> io::Result<Option<MismatchKind>> {
        // Opens the nearest folder, since a higher one may allow traversal but not opening.
        let nearest = path.ancestors().skip(1).find_map(|folder| {
            self.disk.real_path(folder).ok().filter(|real| real == folder)?;
            Some((Root::open(&self.disk, folder.to_str()?).ok()?, path.strip_prefix(folder).ok()?))
        });
        let (folder, rest) = nearest.ok_or(io::ErrorKind::PermissionDenied)?;
        Ok(match expected.check(&folder, &rest.to_string_lossy())? {
            Found::AsExpected => None,
            Found::Missing => Some(MismatchKind::Missing),
            Found::Changed => Some(MismatchKind::Changed),
            Found::Present => Some(MismatchKind::Unexpected),
        })
    }

    /// What the log says about each path, and how far the log was read.
    fn expected_paths(&self, only: Option<&OperationId>) -> Result<(ExpectedPaths, HeadBuilder)> {
        let (mut paths, mut unfinished) = (ExpectedPaths::default(), Unfinished::default());
        let mut read = HeadBuilder::new(&*self.store);
        let entries = self.store.map_entries(Cursor::default(), |entry| {
            let may_concern_files = may_concern_files(&entry.entry()?);
            Ok(Some((entry, may_concern_files)))
        });
        for item in entries {
            let (entry, may_concern_files) = item.inspect_err(|error| {
                if error.kind() == ErrorKind::Damaged {
                    self.store.mark_suspect();
                }
            })?;
            read.add(entry.cursor);
            let Unfinished { intents, started } = &unfinished;
            if !(may_concern_files
                || intents.contains_key(&entry.id)
                || started.contains_key(&entry.id))
            {
                continue;
            }
            let entry = entry.into_entry()?;
            match self.apply_entry(&entry, only, &mut paths, &mut unfinished) {
                // A prune removed the entry's blob after the entry was read. That is not damage.
                Err(_) if is_obsolete(&*self.store, &entry) => paths.0.clear(),
                other => other?,
            }
        }
        unfinished.started.values().for_each(|witness| paths.forget(witness));
        Ok((paths, read))
    }

    fn apply_entry(
        &self,
        entry: &Entry,
        only: Option<&OperationId>,
        paths: &mut ExpectedPaths,
        Unfinished { intents, started }: &mut Unfinished,
    ) -> Result<()> {
        let (id, wanted) = (&entry.op, only.is_none_or(|only| *only == entry.op));
        for event in &entry.events {
            match event {
                Event::Intent(intent) => drop(intents.insert(id.clone(), (intent.clone(), None))),
                Event::Asked(asked) => {
                    if let Some((_, shown)) = intents.get_mut(id) {
                        *shown = Some(asked.shown.clone());
                    }
                }
                Event::Denied { .. } | Event::Cancelled { .. } => {
                    let Some((intent, shown)) = intents.get(id) else { continue };
                    for (path, expected) in self.refused_by(intent, shown.as_ref())? {
                        paths.refuse(path, expected, id, wanted);
                    }
                }
                Event::Executing(execution) => {
                    let witness = FileWitness::of(&*self.store, execution.witness.as_ref())?;
                    let is_here = |it: &FileWitness| {
                        self.store.shares_folder(Some(&execution.host()), &it.root)
                    };
                    started.extend(witness.filter(is_here).map(|it| (id.clone(), it)));
                }
                // Others may have changed its paths since, so `done` does not say who was last.
                Event::Superseded { .. } | Event::Salvaged(_) => {
                    started.remove(id).into_iter().for_each(|w| paths.forget(&w))
                }
                Event::Done { result, .. } => match started.remove(id) {
                    Some(witness) if witness.is_unplaced(result.as_ref()) => paths.forget(&witness),
                    Some(witness) => {
                        let witness = witness.corrected_by(&*self.store, result.as_ref())?;
                        paths.apply(&witness, id, wanted);
                    }
                    None => {}
                },
                Event::Failed { .. } => drop(started.remove(id)),
                // Nothing says any longer what it left in its paths.
                Event::Reopened { .. } => paths.0.retain(|_, path| path.last != *id),
                // What a tracked call changed is no change from outside the journal.
                Event::Tracked(tracked) => {
                    let Some(blob) = tracked.blob.filter(|_| !paths.0.is_empty()) else { continue };
                    let root = Path::new(&tracked.root);
                    match Record::peek(&*self.store, blob)? {
                        Some(record) => {
                            record
                                .changes
                                .iter()
                                .for_each(|it| _ = paths.0.remove(&root.join(&it.path)));
                        }
                        None => paths.0.retain(|path, _| !path.starts_with(root)),
                    }
                }
                // It may have changed any path. Earlier entries remain only if a prune was
                // interrupted.
                Event::Pruned(_) => {
                    started.remove(id);
                    paths.0.clear();
                }
                _ => {}
            }
        }
        if entry.state.is_some_and(|state| !matches!(state, State::Intent | State::Authorized)) {
            intents.remove(id);
        }
        Ok(())
    }

    /// The files that a refused call would have made.
    fn refused_by(
        &self,
        intent: &Intent,
        shown: Option<&Payload>,
    ) -> Result<Vec<(PathBuf, Expected)>> {
        // The log does not say on which machine the call was refused.
        let root =
            intent.scope["root"].as_str().filter(|root| self.store.shares_folder(None, root));
        let Some(root) = root else { return Ok(Vec::new()) };
        if let Some(shown) = shown {
            let paths = self.store.get::<QuestionDetails>(shown)?.creates.into_iter();
            let never_made = |path| (path_below(root, path), Expected::never_made());
            return Ok(paths.map(never_made).collect());
        }
        let args = self.store.get_value(&intent.args)?;
        let Ok(effect) = FileEffect::from_json(&intent.tool, &args) else { return Ok(Vec::new()) };
        let real = |path| self.disk.real_path(&path_below(root, path)).ok();
        let paths = Expected::if_refused(&effect);
        Ok(paths.filter_map(|(path, expected)| Some((real(path)?, expected))).collect())
    }
}

impl ExpectedPaths {
    fn apply(&mut self, witness: &FileWitness, id: &OperationId, wanted: bool) {
        let (changes, absolute) = (witness.changes(), |path: &str| path_below(&witness.root, path));
        let expect = |expected, wanted| ExpectedPath { expected, last: id.clone(), wanted };
        let is_wanted =
            |paths: &Self, path: &Path| wanted || paths.0.get(path).is_some_and(|b| b.wanted);
        let mut arrivals = Vec::new();
        // Vacated paths come first, because files may have swapped places.
        for change in changes.changes() {
            let follows = vacated_path(change).map(absolute).is_some_and(|path| {
                let wanted = is_wanted(self, &path);
                self.0.insert(path, expect(Expected::nothing(), wanted));
                wanted
            });
            arrivals.extend((change.kind() != ChangeKind::Deleted).then_some((change, follows)));
        }
        let carried = follow_folders(&mut self.0, witness);
        // What is known of paths below a new name is about whatever had that name before.
        for (_, to) in witness.moved_folders() {
            take_below(&mut self.0, &absolute(to));
        }
        for (_, path, carried) in carried {
            if !carried.expected.is_absence() {
                self.0.insert(path, expect(carried.expected, wanted || carried.wanted));
            }
        }
        for (change, follows) in arrivals {
            let path = absolute(change.path());
            let wanted = follows || is_wanted(self, &path);
            let before = self.0.remove(&path).map(|it| it.expected);
            self.0.insert(path, expect(Expected::after(change, before), wanted));
        }
    }

    /// Keeps any existing expectation, since a done operation outweighs a refused one.
    fn refuse(&mut self, path: PathBuf, expected: Expected, id: &OperationId, wanted: bool) {
        let refused = ExpectedPath { expected, last: id.clone(), wanted };
        self.0.entry(path).or_insert(refused).wanted |= wanted;
    }

    fn forget(&mut self, witness: &FileWitness) {
        for path in absolute_paths(witness) {
            take_below(&mut self.0, &path);
            self.0.remove(&path);
        }
    }
}

/// If not, `entry` matters only to an operation that has had such an entry.
fn may_concern_files(entry: &Entry) -> bool {
    entry.events.iter().any(|event| match event {
        Event::Intent(intent) => intent.scope["root"].is_string(),
        Event::Executing(execution) => execution.witness.is_some(),
        Event::Authorized { .. } | Event::Done { .. } | Event::Replayed => false,
        _ => true,
    })
}

fn absolute_paths(witness: &FileWitness) -> impl Iterator<Item = PathBuf> {
    witness.paths().map(|path| path_below(&witness.root, path))
}

/// Takes out what lay in the folders that `witness` moved. Returns each entry with its old path and
/// its new one.
pub(super) fn follow_folders<T>(
    known: &mut BTreeMap<PathBuf, T>,
    witness: &FileWitness,
) -> Vec<(PathBuf, PathBuf, T)> {
    let (root, mut carried) = (Path::new(&witness.root), Vec::new());
    // A folder that leaves a moved folder takes its own contents along.
    for (from, to) in BTreeMap::from_iter(witness.moved_folders()).into_iter().rev() {
        let (from, to) = (root.join(from), root.join(to));
        for (path, entry) in take_below(known, &from) {
            let new = path_below(&to, path.strip_prefix(&from).expect("it lies below the folder"));
            carried.push((path, new, entry));
        }
    }
    carried
}

fn take_below<T>(known: &mut BTreeMap<PathBuf, T>, folder: &Path) -> Vec<(PathBuf, T)> {
    let after = known.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    let below = after.map(|(path, _)| path.clone()).take_while(|path| path.starts_with(folder));
    Vec::from_iter(below).iter().filter_map(|path| known.remove_entry(path)).collect()
}

/// The path that a move or a deletion leaves empty.
pub(super) fn vacated_path(change: &FileChange) -> Option<&str> {
    change.moved_from().or((change.kind() == ChangeKind::Deleted).then_some(change.path()))
}

impl Verification {
    /// How many paths were checked.
    pub fn paths(&self) -> u64 {
        self.paths
    }

    /// The paths that are not as the journal left them, in order.
    pub fn mismatches(&self) -> &[Mismatch] {
        &self.mismatches
    }
}

impl Mismatch {
    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is wrong with it.
    pub fn kind(&self) -> MismatchKind {
        self.kind
    }

    /// The ID of the last operation that affected the path.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
