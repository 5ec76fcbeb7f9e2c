//! Checks the log's chain, and then the disk against the log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::Serialize;

use super::{Inspector, is_obsolete};
use crate::effects::files::{ChangeKind, Expected, FileEffect, FileWitness, Found, Root};
use crate::error::{ErrorKind, Result};
use crate::journal::QuestionDetails;
use crate::model::{Entry, Event, Intent, OperationId, Payload, State};
use crate::store::Cursor;

/// What [`Inspector::verify`] found.
#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    paths: u64,
    mismatches: Vec<Mismatch>,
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
struct Belief {
    expected: Expected,
    /// The last operation to bear on it.
    last: OperationId,
    /// Whether it is among the paths that were asked about.
    wanted: bool,
}

#[derive(Default)]
struct Beliefs(BTreeMap<PathBuf, Belief>);

/// The operations that are unfinished at some point of the log.
#[derive(Default)]
struct Unfinished {
    /// Each proposal, with what a person was shown of it.
    intents: HashMap<OperationId, (Intent, Option<Payload>)>,
    started: HashMap<OperationId, FileWitness>,
}

/// The paths that operations have set out to change since the log was read.
///
/// The disk is looked at after the log is read, so it can show the work of a later operation. That
/// operation's `executing` was written before it changed anything, so reading on from where we
/// stopped, after the look, is sure to find it.
#[derive(Default)]
pub(super) struct LaterChanges {
    paths: HashSet<PathBuf>,
    /// Set if a prune has taken the list of some operation's paths.
    may_be_anywhere: bool,
}

impl LaterChanges {
    /// A folder that is moved or deleted takes the paths below it along.
    pub(super) fn may_explain(&self, path: &Path) -> bool {
        self.may_be_anywhere || path.ancestors().any(|path| self.paths.contains(path))
    }
}

impl Inspector {
    /// Checks every record of the log, and then every path that a file effect has changed, allowing
    /// for later operations on it. It also looks for files whose creation was denied or cancelled.
    /// Paths that an unsettled operation may have changed are passed over. So are those that an
    /// operation changes during the check, and those on other machines. Nothing is run again.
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
        self.store.op_state(&id)?.0.ok_or_else(|| id.not_found())?;
        self.verify_paths_of(Some(&id))
    }

    /// Opens a journal on a simulated disk.
    #[cfg(test)]
    pub(crate) fn on(
        disk: std::sync::Arc<dyn crate::sys::Disk>,
        path: &Path,
        settings: crate::store::local::Settings,
    ) -> Result<Self> {
        use crate::store::local::{LocalStore, Mode, Settings};
        let store = LocalStore::open(&*disk, path, &Settings { mode: Mode::ReadOnly, ..settings })?;
        Ok(Self { store: Box::new(store), disk })
    }

    fn verify_paths_of(&self, only: Option<&OperationId>) -> Result<Verification> {
        self.store.check_beyond_scan()?;
        let mut verification = Verification { paths: 0, mismatches: Vec::new() };
        let (beliefs, read) = self.beliefs(only)?;
        for (path, Belief { expected, last, .. }) in beliefs.0.into_iter().filter(|(_, b)| b.wanted)
        {
            verification.paths += 1;
            let (kind, what) = match self.check(&expected, &path) {
                Ok(Found::AsExpected) => continue,
                Ok(Found::Missing) => {
                    (MismatchKind::Missing, format!("is missing, although {last} put it there"))
                }
                Ok(Found::Changed) => (MismatchKind::Changed, format!("has changed since {last}")),
                Ok(Found::Present) if expected.was_refused() => (
                    MismatchKind::Unexpected,
                    format!("exists, although {last} was not allowed to create it"),
                ),
                Ok(Found::Present) => {
                    (MismatchKind::Unexpected, format!("exists, although {last} took it away"))
                }
                Err(error) => (MismatchKind::Unreadable, format!("cannot be examined: {error}")),
            };
            let message = format!("{} {what}", path.display());
            verification.mismatches.push(Mismatch { path, kind, id: last, message });
        }
        if let found @ 1.. = verification.mismatches.len() {
            let later = self.changes_after(read)?;
            verification.mismatches.retain(|mismatch| !later.may_explain(&mismatch.path));
            verification.paths -= (found - verification.mismatches.len()) as u64;
        }
        Ok(verification)
    }

    /// For use after looking at the disk. `read` is how far the log had been read before that.
    pub(super) fn changes_after(&self, read: Cursor) -> Result<LaterChanges> {
        let mut later = LaterChanges::default();
        for item in self.store.scan(read) {
            let (_, entry) = item?;
            later.may_be_anywhere |= entry.is_restatement();
            for event in &entry.events {
                let Event::Executing(execution) = event else { continue };
                match FileWitness::of(&*self.store, execution.witness.as_ref()) {
                    Ok(Some(witness)) => later
                        .paths
                        .extend(witness.paths().map(|path| Path::new(&witness.root).join(path))),
                    Ok(None) => {}
                    Err(_) if is_obsolete(&*self.store, &entry) => later.may_be_anywhere = true,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(later)
    }

    /// `path` was free of links, so a link that has appeared on the way is a change.
    pub(super) fn check(&self, expected: &Expected, path: &Path) -> io::Result<Found> {
        // From as near as possible: a folder higher up may let us through, but not be opened.
        let nearest = path.ancestors().skip(1).find_map(|folder| {
            self.disk.real_path(folder).ok().filter(|real| real == folder)?;
            Some((Root::open(&self.disk, folder.to_str()?).ok()?, path.strip_prefix(folder).ok()?))
        });
        let (folder, rest) = nearest.ok_or(io::ErrorKind::PermissionDenied)?;
        expected.check(&folder, &rest.to_string_lossy())
    }

    /// Returns too how far the log was read.
    fn beliefs(&self, only: Option<&OperationId>) -> Result<(Beliefs, Cursor)> {
        let (mut beliefs, mut unfinished) = (Beliefs::default(), Unfinished::default());
        let mut read = Cursor::default();
        for item in self.store.scan(read) {
            let (cursor, entry) = item.inspect_err(|error| {
                if error.kind() == ErrorKind::Damaged {
                    self.store.raise_suspicion();
                }
            })?;
            read = cursor;
            match self.learn(&entry, only, &mut beliefs, &mut unfinished) {
                // A prune has taken its blob since the entry was read, which is no damage.
                Err(_) if is_obsolete(&*self.store, &entry) => beliefs.0.clear(),
                other => other?,
            }
        }
        unfinished.started.values().for_each(|witness| beliefs.forget(witness));
        Ok((beliefs, read))
    }

    fn learn(
        &self,
        entry: &Entry,
        only: Option<&OperationId>,
        beliefs: &mut Beliefs,
        Unfinished { intents, started }: &mut Unfinished,
    ) -> Result<()> {
        let (id, wanted) = (&entry.op, only.is_none_or(|only| *only == entry.op));
        for event in &entry.events {
            match event {
                Event::Intent(intent) => drop(intents.insert(id.clone(), (intent.clone(), None))),
                Event::Asked(asked) => {
                    intents
                        .entry(id.clone())
                        .and_modify(|(_, shown)| *shown = Some(asked.shown.clone()));
                }
                Event::Denied { .. } | Event::Cancelled { .. } => {
                    for (path, expected) in
                        intents.get(id).map_or(Ok(Vec::new()), |(intent, shown)| {
                            self.refused_by(intent, shown.as_ref())
                        })?
                    {
                        beliefs.refuse(path, expected, id, wanted);
                    }
                }
                Event::Executing(execution) => {
                    let witness = FileWitness::of(&*self.store, execution.witness.as_ref())?;
                    let is_here =
                        |it: &FileWitness| self.store.sees(Some(&execution.host()), &it.root);
                    started.extend(witness.filter(is_here).map(|it| (id.clone(), it)));
                }
                // Others may have changed its paths since, so the order of `done` tells nothing.
                Event::Superseded { .. } | Event::Salvaged(_) => {
                    started.remove(id).into_iter().for_each(|w| beliefs.forget(&w))
                }
                Event::Done { result, .. } => match started.remove(id) {
                    Some(witness) if witness.is_unplaced(result.as_ref()) => {
                        beliefs.forget(&witness)
                    }
                    Some(witness) => {
                        let witness = witness.corrected_by(&*self.store, result.as_ref())?;
                        beliefs.apply(&witness, id, wanted);
                    }
                    None => {}
                },
                Event::Failed { .. } => drop(started.remove(id)),
                // It may have changed any path. Earlier beliefs are those of a prune cut short.
                Event::Pruned(_) => {
                    started.remove(id);
                    beliefs.0.clear();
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
        // Nothing says on which machine it was refused.
        let root = intent.scope["root"].as_str().filter(|root| self.store.sees(None, root));
        let Some(root) = root else { return Ok(Vec::new()) };
        if let Some(shown) = shown {
            let paths = self.store.get::<QuestionDetails>(shown)?.creates.into_iter();
            return Ok(paths
                .map(|path| (Path::new(root).join(path), Expected::never_made()))
                .collect());
        }
        let Ok(effect) = FileEffect::from_json(&intent.tool, &*self.store.get_value(&intent.args)?)
        else {
            return Ok(Vec::new());
        };
        let real = |path| self.disk.real_path(&Path::new(root).join(path)).ok();
        Ok(Expected::if_refused(&effect)
            .filter_map(|(path, expected)| Some((real(path)?, expected)))
            .collect())
    }
}

impl Beliefs {
    fn apply(&mut self, witness: &FileWitness, id: &OperationId, wanted: bool) {
        let (changes, absolute) =
            (witness.changes(), |path: &str| Path::new(&witness.root).join(path));
        let belief = |expected, wanted| Belief { expected, last: id.clone(), wanted };
        let is_wanted =
            |beliefs: &Self, path: &Path| wanted || beliefs.0.get(path).is_some_and(|b| b.wanted);
        let mut arrivals = Vec::new();
        // Departures first, because files may have traded places.
        for change in changes.changes() {
            let left = change
                .moved_from()
                .or((change.kind() == ChangeKind::Deleted).then_some(change.path()));
            let follows = left.map(absolute).is_some_and(|path| {
                let wanted = is_wanted(self, &path);
                self.0.insert(path, belief(Expected::nothing(), wanted));
                wanted
            });
            arrivals.extend((change.kind() != ChangeKind::Deleted).then_some((change, follows)));
        }
        for (change, follows) in arrivals {
            let path = absolute(change.path());
            let wanted = follows || is_wanted(self, &path);
            let before = self.0.remove(&path).map(|belief| belief.expected);
            self.0.insert(path, belief(Expected::after(change, before), wanted));
        }
    }

    /// What a done operation says of a path counts for more.
    fn refuse(&mut self, path: PathBuf, expected: Expected, id: &OperationId, wanted: bool) {
        self.0.entry(path).or_insert(Belief { expected, last: id.clone(), wanted }).wanted |=
            wanted;
    }

    fn forget(&mut self, witness: &FileWitness) {
        for path in witness.paths() {
            self.0.remove(&Path::new(&witness.root).join(path));
        }
    }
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

    /// The ID of the last operation to bear on the path.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
