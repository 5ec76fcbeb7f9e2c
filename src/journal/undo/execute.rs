//! Carries out the undo of one operation, or of a session's.

use std::path::Path;

use super::plan::{Forecast, Step, UndoPlan};
use super::target::{prefixed, undo_id};
use crate::effects::AbortSignal;
use crate::effects::files::{FileChanges, SessionUndo, UndoOptions};
use crate::engine::{Custom, Masking, Operation, Outcome, Request};
use crate::error::{Error, IoContext as _, Result};
use crate::journal::handle::Journal;
use crate::model::{OperationId, State, check_name};

/// The kind of [`Operation`] that takes back another's changes to files.
///
/// ```
/// use action_journal::{FileEffect, Journal, Operation};
/// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// # let journal = Journal::open(dir.path())?;
/// let notes = root.path().join("notes.txt");
/// std::fs::write(&notes, "keep me")?;
///
/// let outcome = journal.run_files(Operation::files("tidy:1", root.path(), FileEffect::delete_file("notes.txt"))?)?;
/// assert_eq!(outcome.name(), "done");
/// let outcome = journal.undo(Operation::undo("tidy:1")?)?;
/// assert_eq!(outcome.name(), "done");
/// assert_eq!(std::fs::read_to_string(&notes)?, "keep me");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Undo {
    target: OperationId,
    options: UndoOptions,
}

impl Operation<Undo> {
    /// An operation for [`Journal::undo`] that takes back the operation `target`. Its own ID is
    /// `undo:` followed by `target`. See [`Undo`] for an example.
    ///
    /// # Errors
    ///
    /// If `target` is not 1 to 512 bytes without control characters.
    pub fn undo(target: impl AsRef<str>) -> Result<Self> {
        let target = OperationId::new(target.as_ref())?;
        Ok(Self {
            request: Request::new(undo_id(&target).as_str())?,
            kind: Undo { target, options: UndoOptions::default() },
        })
    }

    /// For a tracked command, restores the other paths even if some have changed since.
    pub fn keep_going(mut self) -> Self {
        self.kind.options.keep_going = true;
        self
    }

    /// For a tracked command whose end nobody saw, also takes back what may be a person's later work.
    pub fn include_unsure(mut self) -> Self {
        self.kind.options.include_unsure = true;
        self
    }
}

impl Journal {
    /// Restores the files that a `done` file effect or a [tracked](crate::Command::track) command
    /// changed, all of them or none. It fails, and changes nothing, if any of them has changed since.
    /// The operation keeps its state, so repeating one that is `done` still does nothing. See
    /// [`Undo`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`](crate::ErrorKind::NoSuchOperation);
    /// [`ErrorKind::WrongState`](crate::ErrorKind::WrongState) if the operation is neither of those,
    /// is still running, or its old content has been dropped; and as for [`run`](Self::run).
    pub fn undo(&self, operation: Operation<Undo>) -> Result<Outcome<FileChanges>> {
        self.undo_in_detail(operation, false)?.outcome
    }

    pub(crate) fn undo_in_detail(
        &self,
        operation: Operation<Undo>,
        dry_run: bool,
    ) -> Result<Undone> {
        let Operation { request, kind: Undo { target, options } } = operation;
        let options = UndoOptions { dry_run, ..options };
        let plan = self.plan_undo(&target.within(request.tenant.as_deref())?, options)?;
        let step = &plan.steps[0];
        match &step.forecast {
            Forecast::NotUndoable { why, .. } => Ok(step.ended(Err(why.clone()))),
            Forecast::Blocked(why) if dry_run || step.restore.is_some() => Ok(step.failed(why)),
            Forecast::Ready if dry_run => self.previewed(&plan, step),
            Forecast::UndoneAlready if dry_run => self.undone_already(step),
            // If an earlier undo is in doubt, this reports that.
            Forecast::Ready | Forecast::UndoneAlready | Forecast::Blocked(_) => {
                self.run_step(&plan, step, request)
            }
        }
    }

    fn run_step(&self, plan: &UndoPlan, step: &Step, mut request: Request) -> Result<Undone> {
        let target = step.target.as_ref().expect("a step that runs has a target");
        if step.restore.as_ref().is_some_and(|restore| !restore.changes.is_empty()) {
            let root = Path::new(&target.root);
            std::fs::create_dir_all(root).doing("create", root)?;
        }
        request.id = target.undo.clone();
        let mut args = target.args.clone();
        if step.is_partial() {
            args["partial"] = true.into();
        }
        let call = (Custom { tool: "undo".into(), args }, Masking::Off);
        let outcome = self.run_work(request, call, &target.root, plan.work(step, target), None)?;
        Ok(step.ended(Ok(outcome)))
    }

    fn previewed(&self, plan: &UndoPlan, step: &Step) -> Result<Undone> {
        let diff = Some(self.undo_diff(plan, step)?);
        Ok(Undone { is_held_back: true, diff, ..step.failed("this was a dry run") })
    }

    /// Like a replay, but it records nothing.
    fn undone_already(&self, step: &Step) -> Result<Undone> {
        let state = self.store().existing_state(&step.undo_id())?;
        Ok(step.ended(Ok(Outcome::on_record(self.store(), &step.undo_id(), &state)?)))
    }
}

/// What [`Journal::undo_session`] made of one operation.
#[derive(Clone, Debug)]
pub struct Undone {
    id: String,
    tool: String,
    paths: Vec<String>,
    outcome: Result<Outcome<FileChanges>>,
    is_held_back: bool,
    caveats: Vec<String>,
    diff: Option<String>,
    /// Whether the operation changed no file that an undo could restore.
    pub(crate) is_empty: bool,
    /// Whether a path was left, because it has changed since.
    pub(crate) is_partial: bool,
    /// Whether a path was left that `include_unsure` would restore.
    pub(crate) has_unsure: bool,
    /// Whether it deletes something that a tracked call added, perhaps by moving the only copy in.
    pub(crate) deletes: bool,
}

impl Undone {
    /// The ID of the operation that was to be undone.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The paths that undoing it changes, relative to its root.
    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    /// The outcome of undoing it.
    ///
    /// # Errors
    ///
    /// [`WrongState`](crate::ErrorKind::WrongState), with the reason, if it is not something that can be undone.
    pub fn outcome(&self) -> std::result::Result<&Outcome<FileChanges>, &Error> {
        self.outcome.as_ref()
    }

    /// Whether it could be undone, and was left only because another operation could not, or
    /// because this was a dry run. Its outcome is then `Failed`, and [`SessionUndo::keep_going`] would undo it.
    pub fn is_held_back(&self) -> bool {
        self.is_held_back
    }

    /// For a tracked command, a phrase for each thing that the undo leaves as it is or is unsure of,
    /// such as a dependency folder that the command touched.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// In a [dry run](SessionUndo::dry_run), what undoing it would do, as a diff with secrets masked.
    pub fn diff(&self) -> Option<&str> {
        self.diff.as_deref()
    }
}

impl Step {
    fn undo_id(&self) -> OperationId {
        self.target.as_ref().map_or_else(|| undo_id(&self.id), |target| target.undo.clone())
    }

    fn is_partial(&self) -> bool {
        self.restore.as_ref().is_some_and(|it| !it.obstacles().is_empty())
    }

    fn ended(&self, outcome: Result<Outcome<FileChanges>>) -> Undone {
        let restore = self.restore.as_ref();
        Undone {
            id: self.id.as_str().to_owned(),
            tool: self.tool.clone(),
            paths: self.paths(),
            outcome,
            is_held_back: false,
            caveats: self.caveats.clone(),
            diff: None,
            is_empty: self.is_empty,
            is_partial: self.is_partial(),
            has_unsure: restore.is_some_and(|it| !it.unsure.is_empty()),
            deletes: restore.is_some_and(|it| it.changes.iter().any(|it| it.after.is_none())),
        }
    }

    fn failed(&self, why: &str) -> Undone {
        self.ended(Ok(Outcome::unrecorded(&self.undo_id(), State::Failed, why)))
    }

    fn held_back(&self) -> Undone {
        let why = "it was held back, because not all of the session could be undone";
        Undone { is_held_back: true, ..self.failed(why) }
    }
}

impl SessionUndo {
    pub(crate) fn session_of_undos(&self) -> String {
        prefixed(&self.session)
    }
}

impl Journal {
    /// Undoes each operation that ran in `session`, the latest first. The undos belong to the
    /// session `undo:` followed by `session`.
    ///
    /// If any change to a file cannot be undone, for instance because a person has edited the file
    /// since, nothing is changed, and the result is the plan. Custom effects and untracked commands
    /// can never be undone, so they are listed but hold nothing back. See [`SessionUndo`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`](crate::ErrorKind::NoSuchOperation) if nothing ran in that session, and as for
    /// [`run`](Self::run).
    pub fn undo_session(&self, session: &str) -> Result<Vec<Undone>> {
        self.undo_session_with(SessionUndo::new(session))
    }

    /// Like [`undo_session`](Self::undo_session), with options. See [`SessionUndo`] for an example.
    ///
    /// # Errors
    ///
    /// As for [`undo_session`](Self::undo_session).
    pub fn undo_session_with(&self, options: SessionUndo) -> Result<Vec<Undone>> {
        check_name("session", &options.session)?;
        let (ids, turns): (Vec<_>, Vec<_>) = self.ran_in(&options)?.into_iter().unzip();
        let plan = self.plan_undos(&ids, options.how)?;
        let UndoOptions { keep_going, dry_run, .. } = options.how;
        let undo_of = |id: &OperationId, abort: &AbortSignal| {
            let mut undo = Operation::undo(id.as_str())?.session(options.session_of_undos());
            undo.request.context.turn = ids.iter().position(|it| it == id).and_then(|at| turns[at]);
            Ok::<_, Error>(undo.abort_on(abort))
        };

        let mut is_stopped = !keep_going && plan.steps.iter().any(Step::is_obstacle);
        let mut all = Vec::new();
        for step in &plan.steps {
            all.push(match &step.forecast {
                Forecast::NotUndoable { why, .. } => step.ended(Err(why.clone())),
                Forecast::Blocked(why) if dry_run || !keep_going || step.restore.is_some() => {
                    step.failed(why)
                }
                Forecast::Ready if dry_run => self.previewed(&plan, step)?,
                Forecast::UndoneAlready if dry_run => self.undone_already(step)?,
                Forecast::Ready if is_stopped => step.held_back(),
                Forecast::Ready | Forecast::Blocked(_) | Forecast::UndoneAlready => {
                    let undone =
                        self.run_step(&plan, step, undo_of(&step.id, &options.abort)?.request)?;
                    is_stopped |= !keep_going && !matches!(undone.outcome, Ok(Outcome::Done(_)));
                    undone
                }
            });
        }

        // An obstacle can turn up after the plan was made. What was undone by then is put back.
        for (step, undone) in plan.steps.iter().zip(&mut all).rev().filter(|_| is_stopped) {
            if matches!(&undone.outcome, Ok(Outcome::Done(done)) if !done.replayed())
                && let Ok(Outcome::Done(_)) = self
                    .undo_in_detail(undo_of(&step.undo_id(), &AbortSignal::new())?, false)?
                    .outcome
            {
                *undone = step.held_back();
            }
        }
        Ok(all)
    }
}
