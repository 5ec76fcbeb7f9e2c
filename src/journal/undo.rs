//! Taking back file effects. An undo is an operation like any other, so it too runs once, survives
//! a crash, and can be undone.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::call::Masking;
use super::ledger::Ledger;
use super::recover::Helpers;
use super::request::Request;
use super::{Custom, Journal, Operation, Outcome};
use crate::effects::files::{FileChanges, FileWitness, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::operation::{Digest, Event, OperationId, Phase, Standing, State, check_name};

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

/// What [`Journal::undo_session`] made of one operation.
#[derive(Clone, Debug)]
pub struct Undone {
    id: String,
    tool: String,
    outcome: Result<Outcome<FileChanges>>,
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

    /// The outcome of undoing it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::WrongState`], with the reason, if it is not something that can be undone.
    pub fn outcome(&self) -> std::result::Result<&Outcome<FileChanges>, &Error> {
        self.outcome.as_ref()
    }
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
        let Operation { mut request, kind: Undo { mut target } } = operation;
        // If the undo has been undone, then what put the change back is what must be taken back.
        while let redo = undo_id(&undo_id(&target))
            && self.recovered(&redo)?.is_some_and(|standing| standing.state() == State::Done)
        {
            target = redo;
        }
        let standing = self.recovered(&target)?.ok_or_else(|| target.not_found())?;
        let cannot = |why: &str| {
            let message = format!("{target} cannot be undone: {why}");
            Error::new(ErrorKind::WrongState, message, "`journal inspect` shows what it did")
        };
        let Phase::Done { witness, result, .. } = &standing.phase else {
            return Err(cannot(&format!("it is {}, not done", standing.state())));
        };
        if standing.args_are_gone {
            return Err(cannot(standing.reason().unwrap_or_default()));
        }
        let witness = FileWitness::of(self.store(), witness.as_ref())?;
        let witness = witness
            .ok_or_else(|| cannot("it is not a file effect"))?
            .corrected_by(self.store(), result.as_ref())?;
        if let Some(host) = self.store().elsewhere(&standing) {
            return Err(cannot(&format!("its files are on another machine, {host}")));
        }
        if witness.is_unplaced(result.as_ref()) {
            return Err(cannot("it is not known where in the file its bytes went"));
        }
        request.id = undo_id(&target);
        let (root, args) = (witness.root.clone(), json!({ "op": target.as_str() }));
        let call = (Custom { tool: "undo".into(), args }, Masking::Off);
        self.run_work(request, call, &root, Work::Undo(Box::new(witness)), None)
    }

    /// Undoes each operation that ran in `session`, the latest first, and goes on past those that
    /// it cannot. The undos belong to the session `undo:` followed by `session`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`] if nothing ran in that session, and as for
    /// [`run`](Self::run).
    pub fn undo_session(&self, session: &str) -> Result<Vec<Undone>> {
        check_name("session", session)?;
        let mut all = Vec::new();
        for id in self.ran_in(session)? {
            let Some(standing) =
                self.recovered(&id)?.filter(|s| s.state() == State::Done || s.doubt().is_some())
            else {
                continue;
            };
            let outcome = match self.undo(Operation::undo(id.as_str())?.session(prefixed(session)))
            {
                Err(error) if error.kind() != ErrorKind::WrongState => return Err(error),
                outcome => outcome,
            };
            all.push(Undone { id: id.as_str().to_owned(), tool: standing.intent.tool, outcome });
        }
        Ok(all)
    }

    /// The operations whose last attempt belongs to `session`, the latest first. An operation and
    /// its undo within the session cancel out.
    fn ran_in(&self, session: &str) -> Result<Vec<OperationId>> {
        let (mut calling, mut ran) = (HashSet::new(), HashMap::new());
        for (entry, order) in self.store().entries().zip(0_u64..) {
            let entry = entry?;
            for event in &entry.events {
                let is_call = matches!(event, Event::Intent(_))
                    || matches!(event, Event::Executing(e) if e.repeat);
                if is_call && entry.context.session.as_deref() == Some(session) {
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
            let message = format!("nothing has run in the session {session:?}");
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

    /// The operation's standing, after recovering it if it is an interrupted file effect.
    fn recovered(&self, id: &OperationId) -> Result<Option<Standing>> {
        let (standing, _) = self.store().standing(id)?;
        if standing.as_ref().is_some_and(|standing| standing.stages.is_some())
            && let Some(mut ledger) = Ledger::try_open(self, id)?
        {
            Helpers::none(|helpers| ledger.recover(helpers))?;
            return Ok(ledger.standing);
        }
        Ok(standing)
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
