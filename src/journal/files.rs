//! Running a file effect as an operation.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::handle::Journal;
use super::run::run_effect;
use crate::effects::files::{
    Claims, FileChanges, FileEffect, FileWitness, Plan, Preview, Refusal, Root, Stages,
    StartingPoint, Work, claims_of, stage,
};
use crate::engine::{
    Action, Call, Custom, Effect, Ending, LockedOperation, Masking, Operation, Outcome,
    Preparation, PrepareError, Progress, Proposal, Request, Running, folder_name, open_root,
};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Event, Fingerprint, OperationId, Repeat, State, Witness, json};
use crate::store::{Commit, Location, LockGuard, LockName};
use crate::sys::{Disk, SystemDisk};

/// The kind of [`Operation`] whose effect is a [`FileEffect`].
#[derive(Clone, Debug)]
pub struct Files {
    root: PathBuf,
    pub(super) effect: FileEffect,
    /// The tool and arguments to record, if they are not the effect's own.
    custom: Option<Custom>,
    previewed: Option<Preview>,
}

impl Operation<Files> {
    /// An operation for [`Journal::run_files`]. The root is part of the fingerprint. See
    /// [`FileEffect`] for an example.
    ///
    /// # Errors
    ///
    /// If the ID is not 1 to 512 bytes without control characters, or the effect is over 64 MiB.
    pub fn files(
        id: impl AsRef<str>,
        root: impl Into<PathBuf>,
        effect: FileEffect,
    ) -> Result<Self> {
        let request = Request::new(id.as_ref())?;
        json::to_text(&effect.args())?;
        Ok(Self::of_files(request, root.into(), effect, None))
    }

    pub(super) fn of_files(
        request: Request,
        root: PathBuf,
        effect: FileEffect,
        custom: Option<Custom>,
    ) -> Self {
        Self { request, kind: Files { root, effect, custom, previewed: None } }
    }

    /// Shows what running this would do to the files as they are now, and changes nothing.
    /// `journal` is the journal's folder, which the effect may not touch. It need not exist.
    ///
    /// The inner error is the outcome that running it would have: `Invalid`, `Denied` or `Failed`.
    ///
    /// ```
    /// use action_journal::{FileEffect, Journal, Operation, Outcome};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    /// let notes = root.path().join("notes.txt");
    /// std::fs::write(&notes, "old\n")?;
    ///
    /// let save = Operation::files("save:1", root.path(), FileEffect::write_file("notes.txt", "new\n"))?;
    /// let preview = save.preview(journal.path())?.unwrap();
    /// assert!(preview.diff().ends_with("-old\n+new\n"));
    ///
    /// std::fs::write(&notes, "a person's edit\n")?;
    /// assert!(matches!(journal.run_files(save.as_previewed(preview))?, Outcome::Failed(_)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the root or the journal's path cannot be resolved.
    pub fn preview(
        &self,
        journal: impl AsRef<Path>,
    ) -> Result<std::result::Result<Preview, Outcome<FileChanges>>> {
        let disk: Arc<dyn Disk> = Arc::new(SystemDisk);
        let journal = Location::of(&*disk, journal.as_ref())?;
        let (mut files, id) = (self.kind.clone(), &self.request.id);
        let root = folder_name(&*disk, &files.root)?;
        if let Err(reason) = files.normalize(&root) {
            return Ok(Err(Outcome::unrecorded(id, State::Invalid, &reason)));
        }
        let work = Work::Steps(files.effect.steps);
        match open_root(&disk, &root)
            .and_then(|root| Preview::of(&root, None, &Plan::new(&root, journal.folder(), &work)?))
        {
            Ok(preview) => Ok(Ok(preview)),
            Err(Refusal::Denied(reason)) => {
                Ok(Err(Outcome::unrecorded(id, State::Denied, &reason)))
            }
            Err(Refusal::Failed(reason)) => {
                Ok(Err(Outcome::unrecorded(id, State::Failed, &reason)))
            }
            Err(Refusal::Journal(error)) => Err(error),
        }
    }

    /// Makes the effect fail unless it changes just the paths in `preview`, and they hold what
    /// they held then. Use it when a person has agreed to the preview.
    pub fn as_previewed(mut self, preview: Preview) -> Self {
        self.kind.previewed = Some(preview);
        self
    }
}

impl Operation {
    /// Builds a tool of the caller's own on a file effect. The tool's name, its arguments and the
    /// root are fingerprinted, and the effect is not, so its content may differ from call to call.
    ///
    /// ```
    /// use action_journal::{FileEffect, Journal, Operation};
    /// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let journal = Journal::open(dir.path())?;
    ///
    /// let save = Operation::new("plan:week-3", "save_plan", &["read", "write"])?
    ///     .with_files(root.path(), FileEffect::create_file("plans/week-3.txt", "read\nwrite\n"));
    /// let outcome = journal.run_files(save)?;
    /// assert_eq!(outcome.name(), "done");
    /// assert!(root.path().join("plans/week-3.txt").exists());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_files(self, root: impl Into<PathBuf>, effect: FileEffect) -> Operation<Files> {
        Operation::of_files(self.request, root.into(), effect, Some(self.kind))
    }
}

impl Files {
    pub(super) fn normalize(&mut self, real_root: &str) -> std::result::Result<(), String> {
        let as_given = std::path::absolute(&self.root).unwrap_or_else(|_| real_root.into());
        self.effect.normalize([Path::new(real_root), &as_given])
    }
}

impl Journal {
    /// Applies a file effect, unless the operation has run or may have.
    ///
    /// After a crash, the next call or [`recover`](Self::recover) finds out from the files whether
    /// it applied, with no reconciler. Operations on one path take turns. See [`FileEffect`] for
    /// an example.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run). Trouble with the files themselves is an outcome.
    pub fn run_files(&self, operation: Operation<Files>) -> Result<Outcome<FileChanges>> {
        let Operation { mut request, kind: mut files } = operation;
        let root = self.folder_name(&files.root)?;
        request.about.invalid = request.about.invalid.or(files.normalize(&root).err());
        let (call, masking, fingerprinted) = match files.custom {
            Some(call) => (call, Masking::On, None),
            None => (
                Custom { tool: files.effect.tool().to_owned(), args: files.effect.args() },
                Masking::Off,
                files.effect.fingerprinted_args(),
            ),
        };
        let fingerprint =
            fingerprinted.map(|args| Fingerprint::new(&call.tool, &args, &json!({ "root": root })));
        let work = Arc::new(Work::Steps(files.effect.steps));
        let mut proposal = self.propose_work(request, (call, masking), &root, &work)?;
        if let Some(fingerprint) = fingerprint {
            proposal.fingerprint = fingerprint;
        }
        self.run_proposed(proposal, &root, work, files.previewed.map(Preview::into_starting_point))
    }

    pub(super) fn run_work(
        &self,
        request: Request,
        call: (Custom, Masking),
        root: &str,
        work: Work,
        previewed: Option<StartingPoint>,
    ) -> Result<Outcome<FileChanges>> {
        let work = Arc::new(work);
        self.run_proposed(self.propose_work(request, call, root, &work)?, root, work, previewed)
    }

    fn propose_work(
        &self,
        mut request: Request,
        (Custom { tool, args }, masking): (Custom, Masking),
        root: &str,
        work: &Arc<Work>,
    ) -> Result<Box<Proposal>> {
        request.repeat = Repeat::Never;
        let (call, action) =
            ((tool, args, json!({ "root": root })), Action::Files(work.clone(), root.to_owned()));
        Proposal::new(&self.engine, request, call, masking, action)
    }

    fn run_proposed(
        &self,
        proposal: Box<Proposal>,
        root: &str,
        work: Arc<Work>,
        previewed: Option<StartingPoint>,
    ) -> Result<Outcome<FileChanges>> {
        let mut effect = FileWork { journal: self, root, work, previewed, staged: None };
        let outcome = run_effect(Call::new(proposal), &mut effect);
        drop(effect); // It holds the files' locks.
        self.engine.notifier.deliver();
        Ok(outcome?.summed_up(FileChanges::summary))
    }

    /// Locks the files, and recovers whatever was interrupted on them while its evidence is intact.
    pub(super) fn try_lock_files(
        &self,
        id: &OperationId,
        claims: &Claims,
    ) -> Result<Option<FileLocks>> {
        let [exclusive, shared] = [claims.exclusive(), claims.shared()]
            .map(|claims| Vec::from_iter(claims.into_iter().map(LockName::File)));
        let Some(files) = self.store().try_lock(&exclusive)? else { return Ok(None) };
        let Some(folders) = self.store().try_share(&shared)? else { return Ok(None) };
        let mut in_doubt = Vec::new();
        for other in self
            .store()
            .open_operations(Some(&claims.conflicting()))?
            .iter()
            .filter(|other| *other != id)
        {
            if self.is_on_another_machine(other)? {
                continue;
            }
            let Some(mut locked) = LockedOperation::try_open(&self.engine, other)? else {
                return Ok(None);
            };
            match locked.recover()? {
                Progress::Settled => {}
                Progress::StillRunning => return Ok(None),
                // Going ahead would destroy the evidence, and could leave a batch torn for good.
                Progress::DiskFailed => {
                    let why = locked.state().reason().unwrap_or_default();
                    let message = format!("cannot recover {other}, on the same file: {why}");
                    let hint = "check the disk and close any program that holds the file, \
                                then repeat the call with the same ID";
                    return Err(Error::new(ErrorKind::Io, message, hint));
                }
                Progress::Unknown { .. } if locked.may_be_cut_off()? => return Ok(None),
                Progress::Unknown { .. } => in_doubt.push(*locked),
            }
        }
        Ok(Some(FileLocks { _held: [files, folders], in_doubt }))
    }

    /// Then the same path is another file.
    fn is_on_another_machine(&self, id: &OperationId) -> Result<bool> {
        let store = self.store();
        Ok(store.spans_machines()
            && store.state(id)?.is_some_and(|state| store.remote_host(&state).is_some()))
    }
}

/// Changes to files, as an [`Effect`].
struct FileWork<'a> {
    journal: &'a Journal,
    root: &'a str,
    work: Arc<Work>,
    previewed: Option<StartingPoint>,
    staged: Option<(Root, FileWitness, FileLocks)>,
}

impl Effect for FileWork<'_> {
    type Output = FileChanges;

    /// Locks the files, plans, and stages.
    fn prepare(&mut self, Preparation(admitted): &mut Preparation) -> Result<(), PrepareError> {
        let (journal, id) = (self.journal, admitted.locked.id.clone());
        let (root, folder) =
            (open_root(&journal.engine.disk, self.root)?, journal.location().folder());
        // What an earlier try found it needed is forgotten: a missing folder may exist by now.
        let mut claims = claims_of(&root, folder, &self.work);
        let (plan, mut locks, needed) = loop {
            let why = "it has not begun, because another operation is changing the same file";
            let locks =
                journal.try_lock_files(&id, &claims)?.ok_or_else(|| PrepareError::later(why))?;
            let plan = Plan::new(&root, folder, &self.work)?;
            let needed = plan.claims(&root)?;
            if claims.covers(&needed) {
                break (plan, locks, needed);
            }
            claims.extend(needed);
        };
        let bounds = admitted.bounds.as_ref();
        let approved = bounds.and_then(|bounds| bounds.starting_point.as_ref());
        self.previewed
            .iter()
            .chain(approved)
            .try_for_each(|shown| plan.check_starts_from(shown))?;
        bounds.into_iter().try_for_each(|bounds| plan.check_stays_within(&bounds.paths))?;
        locks.supersede(&id)?;

        let store = journal.store();
        let stages = Stages::name(&root, &plan, store, &id, admitted.next_attempt());
        admitted.stage(store.put(&id, &stages)?, needed.recorded())?;
        let witness = stage(&root, &plan, &stages, store, &id)?;
        admitted.witness = Some(Witness::Files(store.put(&id, &witness)?));
        self.staged = Some((root, witness, locks));
        Ok(())
    }

    fn apply(&mut self, _: &mut Running) -> Ending<FileChanges> {
        let (root, witness, _) = self.staged.as_mut().expect("it has been prepared");
        let (evidence, changes) = witness.apply(root, self.journal.store());
        let clean = changes.is_some() && !witness.displaces_anything();
        Ending { clean, ..Ending::new(evidence, changes) }
    }
}

/// The right to change some files.
pub(super) struct FileLocks {
    _held: [Box<dyn LockGuard>; 2],
    /// The operations on them that recovery could not settle.
    in_doubt: Vec<LockedOperation>,
}

impl FileLocks {
    /// Records that the files are no longer evidence for those operations: a later, identical line
    /// must not pass for one of theirs.
    fn supersede(&mut self, by: &OperationId) -> Result<()> {
        let event = Event::Superseded { op: by.clone() };
        self.in_doubt
            .drain(..)
            .try_for_each(|mut locked| locked.record(vec![event.clone()], Commit::Durable))
    }
}
