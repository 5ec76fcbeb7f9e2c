//! Recording what an operation changes in its workspace, so that it can be undone.

use std::path::{Path, PathBuf};

use super::handle::Journal;
use crate::effects::workspace::{Afterwards, Background, OpenCall, Tracker};
use crate::effects::{Evidence, liveness};
use crate::engine::{Effect, Ending, Preparation, PrepareError, Running};
use crate::error::{Result, with_causes};
use crate::model::{
    CallEnd, Entry, Event, Host, Liveness, OperationId, OperationState, State, Tracked, Witness,
};
use crate::store::{Commit, Detail, LockName, Version};
use crate::sys::{ProcessTree, now, process_liveness};

impl Journal {
    /// Takes note of the files below `root`, or only of `paths`, which may be relative to it. Call it
    /// once the operation is executing, and before it changes anything.
    ///
    /// If the workspace cannot be tracked, it records why and returns that. The call can go on.
    pub(crate) fn begin_tracking(
        &self,
        id: &OperationId,
        root: &Path,
        paths: Option<&[PathBuf]>,
    ) -> Result<Option<String>> {
        let root = self.folder_name(root)?;
        let refusal = self.open_tracking(id, &root, paths)?;
        if refusal.is_some() {
            let not_tracked = refusal.clone();
            self.note_tracked(id, &mut Tracked { root, not_tracked, ..Tracked::default() })?;
        }
        Ok(refusal)
    }

    fn open_tracking(
        &self,
        id: &OperationId,
        root: &str,
        paths: Option<&[PathBuf]>,
    ) -> Result<Option<String>> {
        let tracker = Tracker::open(&*self.engine.disk, self.store(), self.location().folder())?;
        for call in tracker.open_calls()? {
            // The ID itself is open if an earlier attempt was interrupted.
            if call.op == *id || call.shares_files_with(root) && self.has_stopped(&call)? {
                self.end_with(&tracker, &call.op, CallEnd::Unseen)?;
            }
        }
        tracker.begin(id, root, paths)
    }

    /// Records what has changed since [`begin_tracking`](Self::begin_tracking), whatever the call's
    /// outcome is. Call it before recording that outcome, whose sync covers this record too.
    ///
    /// Returns `None` if the operation is not being tracked. For one that went on in the background,
    /// a second call says that its command has ended.
    pub(crate) fn end_tracking(&self, id: &OperationId, end: CallEnd) -> Result<Option<Tracked>> {
        let Some(tracker) = self.tracker()? else { return Ok(None) };
        match self.end_with(&tracker, id, end)? {
            None if end != CallEnd::Unseen => self.note_late_end(id),
            tracked => Ok(tracked),
        }
    }

    /// An undo takes an idle call for interrupted, although it may only be waiting for permission.
    fn note_late_end(&self, id: &OperationId) -> Result<Option<Tracked>> {
        let Some(last) = self.tracked_notes(id)?.pop().filter(|it| it.end == CallEnd::Unseen)
        else {
            return Ok(None);
        };
        if self.store().state(id)?.is_none_or(|state| state.state() != State::Executing) {
            return Ok(None);
        }
        let not_tracked = Some("it went on after an undo had taken it for interrupted".to_owned());
        let mut tracked = Tracked { root: last.root, not_tracked, ..Tracked::default() };
        self.note_tracked(id, &mut tracked)?;
        Ok(Some(tracked))
    }

    /// Records what a call that may yet run has changed so far, and goes on tracking it.
    pub(super) fn note_so_far(&self, tracker: &Tracker<'_>, id: &OperationId) -> Result<()> {
        let how = (CallEnd::Unseen, Afterwards::Open);
        tracker.end(id, how, |tracked| self.note_tracked(id, tracked)).map(drop)
    }

    /// Stops tracking a call that never ran. Whatever has changed meanwhile is then not its work.
    pub(crate) fn cancel_tracking(&self, id: &OperationId) -> Result<()> {
        self.tracker()?.map_or(Ok(()), |tracker| tracker.forget(id))
    }

    /// What is on record about the operation's changes. `None` if its tracking has not ended.
    pub(crate) fn tracked(&self, id: &OperationId) -> Result<Option<Tracked>> {
        Ok(Tracked::sum(&self.tracked_notes(id)?))
    }

    pub(super) fn tracked_notes(&self, id: &OperationId) -> Result<Vec<Tracked>> {
        let (entries, _) = self.store().load(id, Detail::WithNotes)?;
        Ok(entries.iter().flat_map(Entry::tracked).cloned().collect())
    }

    pub(super) fn tracker(&self) -> Result<Option<Tracker<'_>>> {
        Tracker::open_if_used(&*self.engine.disk, self.store(), self.location().folder())
    }

    pub(super) fn end_with(
        &self,
        tracker: &Tracker<'_>,
        id: &OperationId,
        end: CallEnd,
    ) -> Result<Option<Tracked>> {
        let Some(state) = self.store().state(id)? else {
            return tracker.forget(id).map(|()| None);
        };
        let background = background_of(&state).filter(|_| end == CallEnd::Background);
        let afterwards = background.map_or(Afterwards::Closed, Afterwards::InBackground);
        tracker.end(id, (end, afterwards), |tracked| self.note_tracked(id, tracked))
    }

    fn note_tracked(&self, id: &OperationId, tracked: &mut Tracked) -> Result<()> {
        let store = self.store();
        let host = || Host { name: self.engine.host.clone(), locks: store.lock_set().to_owned() };
        tracked.host = store.spans_machines().then(host);
        let how = if tracked.end == CallEnd::Unseen { Commit::Durable } else { Commit::Written };
        let events = vec![Event::Tracked(Box::new(tracked.clone()))];
        store
            .append(&Entry::plain(id.clone(), now().wall, None, events), Version::ANY, how)
            .map(drop)
    }

    /// Whether the call is known to be able to change nothing more.
    pub(super) fn has_stopped(&self, call: &OpenCall) -> Result<bool> {
        let store = self.store();
        let found = match &call.background {
            Some(Background::Owner(agent)) => process_liveness(agent),
            Some(Background::Command { group, attempt }) => {
                ProcessTree::new(group.clone(), *attempt).liveness()
            }
            None if store.is_locked(LockName::Operation(&call.op))? => Liveness::Alive,
            None => match store.state(&call.op)?.as_ref().and_then(OperationState::doubt) {
                Some(doubt) => liveness(store, doubt)?,
                None => Liveness::Gone,
            },
        };
        Ok(found == Liveness::Gone)
    }
}

/// An effect whose changes below `root` are recorded. It does not run unless they can be.
pub(super) struct Tracking<'a, E> {
    pub(super) journal: &'a Journal,
    pub(super) root: String,
    pub(super) effect: &'a mut E,
}

impl<E: Effect> Effect for Tracking<'_, E> {
    type Output = E::Output;

    fn prepare(&mut self, preparation: &mut Preparation) -> Result<(), PrepareError> {
        self.effect.prepare(preparation)
    }

    fn apply(&mut self, running: &mut Running) -> Ending<E::Output> {
        let (journal, id, root) = (self.journal, running.0.locked.id.clone(), &self.root);
        let refusal = match journal.open_tracking(&id, root, None) {
            Ok(None) if running.attempt().is_aborted() => Some("it was stopped first".to_owned()),
            Ok(why) => why.map(|why| {
                format!("cannot track {root:?}: {why}; run it in a smaller folder, or untracked")
            }),
            Err(error) => Some(format!("cannot track {root:?}: {}", with_causes(&error))),
        };
        if let Some(why) = refusal {
            // If this fails, the next tracked call ends it.
            let _ = journal.cancel_tracking(&id);
            return Ending::new(Evidence::not_applied(why), None);
        }
        let ending = self.effect.apply(running);
        let left = running.0.locked.state().doubt().map(|doubt| liveness(journal.store(), doubt));
        let goes_on = matches!(left, Some(Ok(Liveness::Alive)));
        let end = if goes_on { CallEnd::Background } else { CallEnd::Seen };
        if let Err(error) = journal.end_tracking(&id, end) {
            let error = with_causes(&error);
            tracing::warn!(id = id.as_str(), "its changes are not on record yet: {error}");
        }
        ending
    }
}

fn background_of(state: &OperationState) -> Option<Background> {
    let attempt = &state.doubt()?.latest;
    if let Some(Witness::Command(_)) = attempt.execution.witness {
        let (group, attempt) = (attempt.group.clone(), attempt.execution.attempt_id);
        return Some(Background::Command { group, attempt });
    }
    attempt.owner.as_ref().map(|owner| Background::Owner(owner.process.clone()))
}
