//! What the record says there is to take back of one operation.

use serde_json::{Value, json};

use super::compensate::Compensating;
use super::naming::{cannot_undo, named, undo_id};
use crate::effects::files::FileWitness;
use crate::engine::LockedOperation;
use crate::error::{ErrorKind, Result};
use crate::journal::handle::Journal;
use crate::model::{CallEnd, Liveness, OperationId, OperationState, Phase, State, Tracked};
use crate::store::LockName;
use crate::sys::descendants_since;

pub(super) struct Target {
    /// The ID of the undo.
    pub(super) undo: OperationId,
    pub(super) args: Value,
    pub(super) root: String,
    pub(super) changes: Changes,
    /// Whether an earlier undo has taken back a part, and this one is for the paths that it left.
    pub(super) is_remainder: bool,
}

pub(super) enum Changes {
    OfFileEffect(Box<FileWitness>),
    Tracked(Vec<Tracked>),
    Compensation(Box<Compensating>),
}

impl Target {
    pub(super) fn of_compensation(id: &OperationId, compensating: Compensating) -> Self {
        let changes = Changes::Compensation(Box::new(compensating));
        Self {
            undo: undo_id(id),
            args: Value::Null,
            root: String::new(),
            changes,
            is_remainder: false,
        }
    }
}

impl Journal {
    /// Fails with `WrongState` if the operation is not something that can be undone.
    pub(super) fn undo_target(&self, id: &OperationId, notes: &[Tracked]) -> Result<Target> {
        let Some(last) = notes.iter().rfind(|note| note.count() > 0).or(notes.last()) else {
            return self.file_effect_target(id);
        };
        if let Some(why) = last.not_tracked.as_ref().filter(|_| last.count() == 0) {
            return Err(cannot_undo(id, &format!("it was not tracked, because {why}")));
        }
        if let Some(host) = &last.host
            && !self.store().shares_folder(Some(host), &last.root)
        {
            return Err(cannot_undo(
                id,
                &format!("its files are on another machine, {}", host.name),
            ));
        }
        if !std::path::Path::new(&last.root).is_absolute() {
            return Err(cannot_undo(id, "its files are on another operating system"));
        }
        // An operation that was undone and then tried again needs another undo, with another ID.
        // So does one that was undone only in part.
        let (mut undo, mut undone_through, mut is_remainder) = (undo_id(id), 0, false);
        for number in 2.. {
            let Some(done) = self.recovered(&undo)?.filter(|it| it.state() == State::Done) else {
                break;
            };
            let args = self.store().get_value(&done.intent.args)?;
            let before_retry = args["through"].as_i64().filter(|&through| through < last.scan);
            is_remainder = before_retry.is_none()
                && args["partial"] == true
                && !self.is_done(&undo_id(&undo))?;
            if before_retry.is_none() && !is_remainder {
                break;
            }
            undo = named(&format!("{}#{number}", id.as_str()));
            undone_through = before_retry.unwrap_or(undone_through);
        }
        if self.is_done(&undo_id(&undo))? {
            return self.file_effect_target(&undo_id(&undo));
        }
        let is_left = |note: &&Tracked| note.scan > undone_through && note.root == last.root;
        Ok(Target {
            undo,
            args: json!({ "op": id.as_str(), "through": last.scan }),
            root: last.root.clone(),
            changes: Changes::Tracked(notes.iter().filter(is_left).cloned().collect()),
            is_remainder,
        })
    }

    fn file_effect_target(&self, id: &OperationId) -> Result<Target> {
        let id = self.last_redo(id.clone())?;
        let state = self.recovered(&id)?.ok_or_else(|| id.not_found())?;
        let cannot = |why: &str| cannot_undo(&id, why);
        let Phase::Done { result, .. } = &state.phase else {
            let error = cannot(&format!("it is {}, not done", state.state()));
            let hint = "settle it first: `journal recover` goes by the evidence, and `journal \
                        resolve ID done|failed --reason TEXT` by your word";
            let is_in_doubt = matches!(state.state(), State::Executing | State::Unknown);
            return Err(if is_in_doubt { error.with_hint(hint) } else { error });
        };
        if state.args_are_gone {
            return Err(cannot(state.reason().unwrap_or_default()));
        }
        let witness = FileWitness::of(self.store(), state.witness())?;
        let witness = witness
            .ok_or_else(|| cannot("it is not a file effect, and was not tracked"))?
            .corrected_by(self.store(), result.as_ref())?;
        if let Some(host) = self.store().remote_host(&state) {
            return Err(cannot(&format!("its files are on another machine, {host}")));
        }
        if witness.is_unplaced(result.as_ref()) {
            return Err(cannot("it is not known where in the file its bytes went"));
        }
        let (undo, args) = (undo_id(&id), json!({ "op": id.as_str() }));
        let root = witness.root.clone();
        Ok(Target {
            undo,
            args,
            root,
            changes: Changes::OfFileEffect(Box::new(witness)),
            is_remainder: false,
        })
    }

    /// What is on record of the operation's changes to its workspace, after ending its tracking if
    /// it was interrupted. `None` if it may still be running.
    pub(super) fn final_notes(
        &self,
        id: &OperationId,
        dry_run: bool,
    ) -> Result<Option<Vec<Tracked>>> {
        if let Some(tracker) = self.tracker()?
            && let Some(call) = tracker.open_call(id)?.filter(|call| call.background.is_none())
        {
            // An agent goes on living after it interrupts a call, and tells nobody until its next turn.
            let state = self.store().state(id)?;
            let agent = state.as_ref().and_then(|state| state.doubt()?.latest.owner.as_ref());
            let is_idle = agent.is_some_and(|agent| {
                descendants_since(&agent.process, &call.began_by) == Liveness::Gone
            });
            let has_stopped = self.has_stopped(&call)?;
            if !(has_stopped || is_idle && !self.store().is_locked(LockName::Operation(id))?) {
                return Ok(None);
            }
            // It may only be waiting for a person's permission.
            if dry_run && !has_stopped {
                self.note_so_far(&tracker, id)?;
            } else {
                self.end_with(&tracker, id, CallEnd::Unseen)?;
            }
        }
        self.tracked_notes(id).map(Some)
    }

    /// Whether the latest changes of a tracked operation have been taken back.
    pub(crate) fn is_undone(&self, id: &OperationId) -> Result<bool> {
        match self.undo_target(id, &self.tracked_notes(id)?) {
            Ok(target) => Ok(target.is_remainder || self.is_done(&target.undo)?),
            Err(why) if why.kind() == ErrorKind::WrongState => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Whether an undo of the operation has applied, or may have.
    pub(crate) fn has_begun_undo(&self, id: &OperationId) -> Result<bool> {
        let undo = self.recovered(&undo_id(id))?;
        Ok(undo.is_some_and(|it| {
            matches!(it.state(), State::Executing | State::Unknown | State::Done)
        }))
    }

    /// If the undo of `target` has been undone, then what put the change back stands in for it.
    pub(super) fn last_redo(&self, mut target: OperationId) -> Result<OperationId> {
        while let redo = undo_id(&undo_id(&target))
            && self.is_done(&redo)?
        {
            target = redo;
        }
        Ok(target)
    }

    fn is_done(&self, id: &OperationId) -> Result<bool> {
        Ok(self.recovered(id)?.is_some_and(|state| state.state() == State::Done))
    }

    /// The operation's standing, after recovering it if it is an interrupted file effect.
    pub(super) fn recovered(&self, id: &OperationId) -> Result<Option<OperationState>> {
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
