//! Taking back file effects. An undo is an operation like any other, so it too runs once, survives
//! a crash, and can be undone.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::handle::Journal;
use crate::effects::AbortSignal;
use crate::effects::files::{FileChanges, FileWitness, SessionUndo, Work, obstacles};
use crate::engine::{Custom, LockedOperation, Masking, Operation, Outcome, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Digest, Event, OperationId, OperationState, Phase, State, Witness, check_name};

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
        Ok(Self { request: Request::new(undo_id(&target).as_str())?, kind: Undo { target } })
    }
}

impl Journal {
    /// Restores the files that a `done` operation changed, all of them or none. It fails, and
    /// changes nothing, if any of them has changed since. The operation itself stays `done`, so
    /// repeating it still does nothing. See [`Undo`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`]; [`ErrorKind::WrongState`] if the operation is not `done`
    /// or is not a file effect; and as for [`run`](Self::run).
    pub fn undo(&self, operation: Operation<Undo>) -> Result<Outcome<FileChanges>> {
        let Operation { mut request, kind: Undo { target } } = operation;
        let (target, witness) = self.to_undo(target.within(request.tenant.as_deref())?)?;
        request.id = undo_id(&target);
        let (root, args) = (witness.root.clone(), json!({ "op": target.as_str() }));
        let call = (Custom { tool: "undo".into(), args }, Masking::Off);
        self.run_work(request, call, &root, Work::Undo(Box::new(witness)), None)
    }

    /// The operation whose changes an undo of `target` takes back, and its witness.
    fn to_undo(&self, target: OperationId) -> Result<(OperationId, FileWitness)> {
        let target = self.last_redo(target)?;
        let state = self.recovered(&target)?.ok_or_else(|| target.not_found())?;
        let cannot = |why: &str| {
            let message = format!("{target} cannot be undone: {why}");
            Error::wrong_state(message, "`journal inspect` shows what it did")
        };
        let Phase::Done { witness, result, .. } = &state.phase else {
            return Err(cannot(&format!("it is {}, not done", state.state())));
        };
        if state.args_are_gone {
            return Err(cannot(state.reason().unwrap_or_default()));
        }
        let witness = FileWitness::of(self.store(), witness.as_ref())?;
        let witness = witness
            .ok_or_else(|| cannot("it is not a file effect"))?
            .corrected_by(self.store(), result.as_ref())?;
        if let Some(host) = self.store().remote_host(&state) {
            return Err(cannot(&format!("its files are on another machine, {host}")));
        }
        if witness.is_unplaced(result.as_ref()) {
            return Err(cannot("it is not known where in the file its bytes went"));
        }
        Ok((target, witness))
    }

    /// If the undo of `target` has been undone, then what put the change back stands in for it.
    fn last_redo(&self, mut target: OperationId) -> Result<OperationId> {
        while let redo = undo_id(&undo_id(&target))
            && self.recovered(&redo)?.is_some_and(|state| state.state() == State::Done)
        {
            target = redo;
        }
        Ok(target)
    }

    /// The operation's standing, after recovering it if it is an interrupted file effect.
    fn recovered(&self, id: &OperationId) -> Result<Option<OperationState>> {
        let (state, _) = self.store().state_and_version(id)?;
        if state.as_ref().is_some_and(|state| state.stages.is_some())
            && let Some(mut locked) = LockedOperation::try_open(&self.engine, id)?
        {
            locked.recover()?;
            return Ok(locked.recorded);
        }
        Ok(state)
    }
}

fn undo_id(target: &OperationId) -> OperationId {
    OperationId::new(&prefixed(target.as_str())).expect("a prefix keeps an ID valid")
}

/// `undo:` and the name, or its hash if that would be too long.
fn prefixed(name: &str) -> String {
    let plain = format!("undo:{name}");
    if check_name("", &plain).is_ok() {
        plain
    } else {
        format!("undo:{}", Digest::of(name.as_bytes()))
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
    /// [`ErrorKind::WrongState`], with the reason, if it is not something that can be undone.
    pub fn outcome(&self) -> std::result::Result<&Outcome<FileChanges>, &Error> {
        self.outcome.as_ref()
    }

    /// Whether it could be undone, and was left only because another operation could not. Its
    /// outcome is then `Failed`, and [`SessionUndo::keep_going`] would undo it.
    pub fn is_held_back(&self) -> bool {
        self.is_held_back
    }
}

/// One operation's place in the plan.
struct Step {
    id: OperationId,
    tool: String,
    paths: Vec<String>,
    forecast: Forecast,
}

enum Forecast {
    Ready(Box<FileWitness>),
    UndoneAlready,
    /// It changed files, which are no longer as it left them.
    Blocked(String),
    /// Only a file effect stands in the way of the others. A command could never be undone.
    NotUndoable {
        why: Error,
        is_file_effect: bool,
    },
}

impl Step {
    fn is_obstacle(&self) -> bool {
        matches!(
            self.forecast,
            Forecast::Blocked(_) | Forecast::NotUndoable { is_file_effect: true, .. }
        )
    }

    fn ended(&self, outcome: Result<Outcome<FileChanges>>) -> Undone {
        let (id, tool) = (self.id.as_str().to_owned(), self.tool.clone());
        Undone { id, tool, paths: self.paths.clone(), outcome, is_held_back: false }
    }

    fn failed(&self, why: &str) -> Undone {
        self.ended(Ok(Outcome::unrecorded(&undo_id(&self.id), State::Failed, why)))
    }

    fn held_back(&self) -> Undone {
        let why = "it was held back, because not all of the session could be undone";
        Undone { is_held_back: true, ..self.failed(why) }
    }
}

impl Journal {
    /// Undoes each operation that ran in `session`, the latest first. The undos belong to the
    /// session `undo:` followed by `session`.
    ///
    /// If any change to a file cannot be undone, for instance because a person has edited the file
    /// since, nothing is changed, and the result is the plan. Commands and custom effects can never
    /// be undone, so they are listed but hold nothing back. See [`SessionUndo`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`] if nothing ran in that session, and as for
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
        let plan = self.plan_undo(&options)?;
        let session = prefixed(&options.session);
        let undo = |id: &str, abort: &AbortSignal| match self
            .undo(Operation::undo(id)?.session(&session).abort_on(abort))
        {
            Err(error) if error.kind() != ErrorKind::WrongState => Err(error),
            outcome => Ok(outcome),
        };

        let mut is_stopped = !options.keep_going && plan.iter().any(Step::is_obstacle);
        let mut all = Vec::new();
        for step in &plan {
            all.push(match &step.forecast {
                Forecast::NotUndoable { why, .. } => step.ended(Err(why.clone())),
                Forecast::Blocked(why) if !options.keep_going => step.failed(why),
                Forecast::Ready(_) if is_stopped => step.held_back(),
                Forecast::Ready(_) | Forecast::Blocked(_) | Forecast::UndoneAlready => {
                    let outcome = undo(step.id.as_str(), &options.abort)?;
                    is_stopped |= !options.keep_going && !matches!(outcome, Ok(Outcome::Done(_)));
                    step.ended(outcome)
                }
            });
        }

        // An obstacle can turn up after the plan was made. What was undone by then is put back.
        for (step, undone) in plan.iter().zip(&mut all).rev().filter(|_| is_stopped) {
            let Ok(outcome @ Outcome::Done(done)) = &undone.outcome else { continue };
            if !done.replayed()
                && let Ok(Outcome::Done(_)) = undo(outcome.report().id(), &AbortSignal::new())?
            {
                *undone = step.held_back();
            }
        }
        Ok(all)
    }

    fn plan_undo(&self, options: &SessionUndo) -> Result<Vec<Step>> {
        let (mut plan, mut planned) = (Vec::new(), HashSet::new());
        for id in self.ran_in(options)? {
            let took_effect = |s: &OperationState| s.state() == State::Done || s.doubt().is_some();
            let Some(state) = self.recovered(&id)?.filter(took_effect) else { continue };
            // An operation and its redo are one change, which is taken back once.
            if !planned.insert(self.last_redo(id.clone())?) {
                continue;
            }
            let (paths, forecast) = self.forecast(&id, &state)?;
            plan.push(Step { id, tool: state.intent.tool, paths, forecast });
        }

        let (ready, witnesses): (Vec<usize>, Vec<&FileWitness>) = (plan.iter().enumerate())
            .filter_map(|(index, step)| match &step.forecast {
                Forecast::Ready(witness) => Some((index, &**witness)),
                _ => None,
            })
            .unzip();
        let found =
            obstacles(&self.engine.disk, self.store(), self.location().folder(), &witnesses)?;
        for (index, obstacle) in ready.into_iter().zip(found) {
            if let Some(why) = obstacle {
                plan[index].forecast = Forecast::Blocked(why);
            }
        }
        Ok(plan)
    }

    /// What the record alone says about undoing an operation, and the paths that it would change.
    fn forecast(
        &self,
        id: &OperationId,
        state: &OperationState,
    ) -> Result<(Vec<String>, Forecast)> {
        let (target, witness) = match self.to_undo(id.clone()) {
            Err(why) if why.kind() == ErrorKind::WrongState => {
                let witness = match &state.phase {
                    Phase::Done { witness, .. } => witness.as_ref(),
                    _ => state.doubt().and_then(|doubt| doubt.latest.execution.witness.as_ref()),
                };
                let is_file_effect = matches!(witness, Some(Witness::Files(_)));
                return Ok((Vec::new(), Forecast::NotUndoable { why, is_file_effect }));
            }
            other => other?,
        };
        let paths = witness.paths().map(str::to_owned).collect();
        let forecast = match self.recovered(&undo_id(&target))?.map(|undo| undo.state()) {
            Some(State::Done) => Forecast::UndoneAlready,
            Some(state @ (State::Executing | State::Unknown)) => {
                Forecast::Blocked(format!("an earlier undo of it is {state}"))
            }
            _ => Forecast::Ready(Box::new(witness)),
        };
        Ok((paths, forecast))
    }

    /// The operations whose last attempt is among those selected, the latest first. An operation
    /// and its undo cancel out if both are selected.
    fn ran_in(&self, options: &SessionUndo) -> Result<Vec<OperationId>> {
        let (mut calling, mut ran) = (HashSet::new(), HashMap::new());
        for (entry, order) in self.store().entries().zip(0_u64..) {
            let entry = entry?;
            for event in &entry.events {
                let is_call = matches!(event, Event::Intent(_))
                    || matches!(event, Event::Executing(e) if e.repeat);
                if is_call && options.selects(&entry.context) {
                    calling.insert(entry.op.clone());
                } else if is_call {
                    calling.remove(&entry.op);
                }
                match event {
                    Event::Executing(_) if calling.contains(&entry.op) => {
                        ran.insert(entry.op.clone(), order)
                    }
                    Event::Executing(_) => ran.remove(&entry.op),
                    _ => None,
                };
            }
        }
        if ran.is_empty() {
            let mut message = format!("nothing has run in the session {:?}", options.session);
            message.extend(options.agent.iter().map(|agent| format!(" by the agent {agent:?}")));
            message.extend(options.user.iter().map(|user| format!(" for the user {user:?}")));
            return Err(Error::new(
                ErrorKind::NoSuchOperation,
                message,
                "`journal inspect ID` shows an operation's session",
            ));
        }
        let undos: HashSet<_> = ran.keys().map(undo_id).collect();
        let mut ids: Vec<_> = ran.keys().filter(|id| !undos.contains(id)).cloned().collect();
        // A change that was undone and put back dates from when it was put back.
        ids.sort_by_cached_key(|id| {
            let redos = std::iter::successors(Some(id.clone()), |id| Some(undo_id(&undo_id(id))));
            std::cmp::Reverse(redos.map_while(|id| ran.get(&id)).max())
        });
        Ok(ids)
    }
}
