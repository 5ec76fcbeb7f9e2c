//! Taking back file effects. An undo is an operation like any other, so it too runs once, survives
//! a crash, and can be undone.

mod session;

use serde_json::json;

pub use self::session::Undone;
use super::call::Masking;
use super::ledger::LockedOperation;
use super::recover::Helpers;
use super::request::Request;
use super::{Custom, Journal, Operation, Outcome};
use crate::effects::files::{FileChanges, FileWitness, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Digest, OperationId, OperationState, Phase, State, check_name};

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
        let (target, witness) = self.to_undo(target)?;
        request.id = undo_id(&target);
        let (root, args) = (witness.root.clone(), json!({ "op": target.as_str() }));
        let call = (Custom { tool: "undo".into(), args }, Masking::Off);
        self.run_work(request, call, &root, Work::Undo(Box::new(witness)), None)
    }

    /// The operation whose changes an undo of `target` takes back, and its witness.
    fn to_undo(&self, target: OperationId) -> Result<(OperationId, FileWitness)> {
        let target = self.last_redo(target)?;
        let op_state = self.recovered(&target)?.ok_or_else(|| target.not_found())?;
        let cannot = |why: &str| {
            let message = format!("{target} cannot be undone: {why}");
            Error::new(ErrorKind::WrongState, message, "`journal inspect` shows what it did")
        };
        let Phase::Done { witness, result, .. } = &op_state.phase else {
            return Err(cannot(&format!("it is {}, not done", op_state.state())));
        };
        if op_state.args_are_gone {
            return Err(cannot(op_state.reason().unwrap_or_default()));
        }
        let witness = FileWitness::of(self.store(), witness.as_ref())?;
        let witness = witness
            .ok_or_else(|| cannot("it is not a file effect"))?
            .corrected_by(self.store(), result.as_ref())?;
        if let Some(host) = self.store().elsewhere(&op_state) {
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
            && self.recovered(&redo)?.is_some_and(|op_state| op_state.state() == State::Done)
        {
            target = redo;
        }
        Ok(target)
    }

    /// The operation's standing, after recovering it if it is an interrupted file effect.
    fn recovered(&self, id: &OperationId) -> Result<Option<OperationState>> {
        let (op_state, _) = self.store().op_state(id)?;
        if op_state.as_ref().is_some_and(|op_state| op_state.stages.is_some())
            && let Some(mut locked) = LockedOperation::try_open(self, id)?
        {
            Helpers::none(|helpers| locked.recover(helpers))?;
            return Ok(locked.op_state);
        }
        Ok(op_state)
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
