//! One operation's record, held under its lock. Every change of state goes through here.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::committer::Enqueued;
use super::handle::Engine;
use super::outcome::Outcome;
use super::question::Answer;
use crate::effects::Evidence;
use crate::effects::files::{Leftovers, Stages, tidy};
use crate::error::{Error, ErrorKind, Result, with_causes};
use crate::model::{
    Claim, Context, Entry, Event, Finding, Hidden, OperationId, OperationState, PauseStatus,
    Secrets, Source, State, Witness, apply, check_name,
};
use crate::store::{Commit, Detail, LockGuard, LockName, Store, Version, replay_entries};
use crate::sys::now;
use crate::wait::WaitLimit;

/// Holding one excludes every executor, reconciler and resolver of the operation. It is kept in a
/// box, because it is large and each step of a call passes it on.
#[derive(Debug)]
pub(crate) struct LockedOperation {
    /// First, so that it is released before the journal closes.
    _lock: Box<dyn LockGuard>,
    pub(crate) engine: Engine,
    pub(crate) id: OperationId,
    /// `None` if nothing is on record under the ID.
    pub(crate) recorded: Option<OperationState>,
    version: Version,
    /// Goes on the next entry, and is not repeated on those after it.
    pub(crate) context: Context,
}

/// An entry that is not on record yet, and where it leaves its operation. It is large, so it is boxed.
pub(super) struct Draft {
    pub(super) entry: Entry,
    state: OperationState,
}

impl Draft {
    pub(super) fn first(
        engine: &Engine,
        id: &OperationId,
        context: &Context,
        events: Vec<Event>,
        unless_paused: Vec<Claim>,
    ) -> Box<Self> {
        let (entry, state) = extend(engine, id, None, context, events);
        Box::new(Self { entry: Entry { unless_paused, ..entry }, state })
    }
}

/// Stands in for the lock of an operation that was opened without one.
#[derive(Debug)]
struct NoLock;

impl LockGuard for NoLock {}

impl LockedOperation {
    /// `None` if someone else holds the operation.
    pub(crate) fn try_open(engine: &Engine, id: &OperationId) -> Result<Option<Box<Self>>> {
        let Some(lock) = engine.store().try_lock(&[LockName::Operation(id)])? else {
            return Ok(None);
        };
        Self::load(engine, id, lock).map(Some)
    }

    /// For a person's word, which must not wait on a holder that is slow or stopped. The store
    /// appends only to an operation that is unchanged, so either this record or the
    /// holder's next one is refused. It must not be used to start or to look into an attempt.
    pub(crate) fn open_without_lock(engine: &Engine, id: &OperationId) -> Result<Box<Self>> {
        Self::load(engine, id, Box::new(NoLock))
    }

    fn load(engine: &Engine, id: &OperationId, lock: Box<dyn LockGuard>) -> Result<Box<Self>> {
        let (state, version) = read(engine.store(), id)?;
        let (engine, id, context) = (engine.clone(), id.clone(), Context::default());
        Ok(Box::new(Self { _lock: lock, engine, id, recorded: state, version, context }))
    }

    /// Durably records an operation's first entry. `None` if it is not new, is held, or is paused.
    pub(super) fn begin(engine: &Engine, first: Box<Draft>) -> Result<Option<Box<Self>>> {
        let Draft { entry, state } = &*first;
        let begun = engine.store().lock_and_begin(entry);
        let begun = begun.inspect_err(|error| retract(engine, entry, Version::NEW, state, error));
        Ok(begun?.map(|(lock, version)| Self::begun(engine, first, lock, version)))
    }

    /// For once the store has locked the operation and appended `first`.
    #[allow(clippy::boxed_local)]
    pub(super) fn begun(
        engine: &Engine,
        first: Box<Draft>,
        lock: Box<dyn LockGuard>,
        version: Version,
    ) -> Box<Self> {
        let Draft { entry, state } = *first;
        trace(&entry.op, &state);
        let (engine, id, context) = (engine.clone(), entry.op, Context::default());
        Box::new(Self { _lock: lock, engine, id, recorded: Some(state), version, context })
    }

    /// Starts to record `events` durably, and does not block.
    pub(super) fn enqueue(&self, events: Vec<Event>) -> Option<(Enqueued, Box<Draft>)> {
        let (entry, state) =
            extend(&self.engine, &self.id, self.recorded.clone(), &self.context, events);
        Some((self.engine.enqueue(&entry, Some(self.version))?, Box::new(Draft { entry, state })))
    }

    /// For once the store has appended what was enqueued.
    #[allow(clippy::boxed_local)]
    pub(super) fn adopt(&mut self, draft: Box<Draft>, version: Version) -> Result<()> {
        self.move_on(&draft.entry, draft.state, Some(version))
    }

    /// A copy through which another thread records, while this one keeps the lock.
    pub(super) fn share(&self) -> Box<Self> {
        let (engine, id, recorded) = (self.engine.clone(), self.id.clone(), self.recorded.clone());
        let (version, context) = (self.version, Context::default());
        Box::new(Self { _lock: Box::new(NoLock), engine, id, recorded, version, context })
    }

    pub(super) fn catch_up_with(&mut self, shared: Self) {
        (self.recorded, self.version) = (shared.recorded, shared.version);
    }

    pub(crate) fn store(&self) -> &(dyn Store + 'static) {
        self.engine.store()
    }

    /// For use once something is known to be on record.
    pub(crate) fn state(&self) -> &OperationState {
        self.recorded.as_ref().expect("the operation is on record")
    }

    /// Like `try_open`, but outwaits a holder that is only looking or recording an answer.
    pub(crate) fn open_soon(engine: &Engine, id: &OperationId) -> Result<Option<Box<Self>>> {
        let wait_limit = WaitLimit::new(Duration::from_secs(1));
        loop {
            match Self::try_open(engine, id)? {
                None if wait_limit.pause() => {}
                locked => return Ok(locked),
            }
        }
    }

    pub(crate) fn outcome<T: DeserializeOwned>(&self) -> Result<Outcome<T>> {
        Outcome::on_record(self.store(), &self.id, self.state())
    }

    /// Reads what others have added. It fails if what we knew is no longer on record, since the
    /// number of our attempt may then be another's.
    pub(crate) fn reload(&mut self) -> Result<()> {
        let (recorded, version) = read(self.store(), &self.id)?;
        let attempts = |state: &Option<OperationState>| state.as_ref().map(|state| state.attempts);
        let kept = match self.store().has_version(&self.id, self.version)? {
            true => attempts(&recorded),
            // A tombstone can stand for our entries, unless it is from before our attempt.
            false => attempts(&tombstone(self.store(), &self.id)?),
        };
        if kept.min(attempts(&recorded)) < attempts(&self.recorded) {
            let message =
                format!("a failover or a restore has lost records of {} during this call", self.id);
            let hint = "see that it is not repeated, then run `journal repair --accept-loss`";
            return Err(Error::new(ErrorKind::LossNotAccepted, message, hint));
        }
        (self.recorded, self.version) = (recorded, version);
        Ok(())
    }

    /// Fails with [`ErrorKind::InProgress`] if someone has changed the operation despite our lock,
    /// as a person's word can, and anyone once the lock file is deleted or a connection lost.
    pub(crate) fn record(&mut self, events: Vec<Event>, how: Commit) -> Result<()> {
        let (entry, state) =
            extend(&self.engine, &self.id, self.recorded.clone(), &self.context, events);
        let appended = self.store().append(&entry, self.version, how)?;
        self.move_on(&entry, state, appended)
    }

    /// Durably records the events that start an attempt. The inner error is the pause that refused them.
    pub(super) fn record_start(
        &mut self,
        events: Vec<Event>,
        unless_paused: Vec<Claim>,
    ) -> Result<Result<(), PauseStatus>> {
        let (entry, state) =
            extend(&self.engine, &self.id, self.recorded.clone(), &self.context, events);
        let entry = Entry { unless_paused, ..entry };
        let appended = self.engine.append_unless_paused(&entry, self.version);
        match appended
            .inspect_err(|error| retract(&self.engine, &entry, self.version, &state, error))?
        {
            Ok(appended) => self.move_on(&entry, state, appended).map(Ok),
            Err(pause) => Ok(Err(pause)),
        }
    }

    /// Takes on the state after `entry`, if the store has appended it.
    fn move_on(
        &mut self,
        entry: &Entry,
        state: OperationState,
        appended: Option<Version>,
    ) -> Result<()> {
        let Some(version) = appended else {
            let message = format!("{} was changed by someone else during this call", self.id);
            return Err(Error::new(
                ErrorKind::InProgress,
                message,
                "repeat the call with the same ID",
            ));
        };
        let before = self.recorded.as_ref().map(OperationState::state);
        let is_logged = self.engine.notifier.report_change(self.store(), entry, before, &state);
        if !is_logged && entry.state != before {
            trace(&self.id, &state);
        }
        (self.recorded, self.version, self.context) = (Some(state), version, Context::default());
        Ok(())
    }
}

impl Engine {
    /// Records a person's answer, durably, even while another caller holds the operation.
    pub(crate) fn answer(&self, id: &OperationId, answer: &Answer) -> Result<()> {
        check_name("way of answering", &answer.how)?;
        loop {
            let mut locked = match LockedOperation::open_soon(self, id)? {
                Some(locked) => locked,
                None => LockedOperation::open_without_lock(self, id)?,
            };
            answer.check(id, locked.recorded.as_ref().ok_or_else(|| id.not_found())?)?;
            locked.context.user.clone_from(&answer.user);
            locked.context.check()?;
            match locked.record(vec![answer.event()], Commit::Durable) {
                // The holder has just recorded something, so the answer is checked against that.
                Err(error) if error.kind() == ErrorKind::InProgress => {}
                recorded => return recorded,
            }
        }
    }
}

/// An operation's state, with the doubt that a loss of records adds to it.
fn read(
    store: &(dyn Store + 'static),
    id: &OperationId,
) -> Result<(Option<OperationState>, Version)> {
    let (mut recorded, version) = store.state_and_version(id)?;
    if let Some(state) = &mut recorded
        && let Some(doubt) = state.doubt()
        && store.may_lack_requests(id, doubt)?
    {
        state.http.note_cut_short();
    }
    Ok((recorded, version))
}

/// The state in which an operation was last pruned, if it ever was.
fn tombstone(store: &dyn Store, id: &OperationId) -> Result<Option<OperationState>> {
    let (mut entries, _) = store.load(id, Detail::State)?;
    entries.truncate(usize::from(entries.first().is_some_and(Entry::is_restatement)));
    replay_entries(id, &entries)
}

/// The entry that adds `events` to an operation, and where they leave it.
fn extend(
    engine: &Engine,
    id: &OperationId,
    before: Option<OperationState>,
    context: &Context,
    events: Vec<Event>,
) -> (Entry, OperationState) {
    let at = engine.moment_to_record();
    let apply = |state, event| Some(apply(state, event, at).expect("we propose only legal events"));
    let state = events.iter().fold(before, apply).expect("there is an event");
    let entry = Entry {
        op: id.clone(),
        at: at.wall,
        uptime: at.uptime.filter(|_| state.is_open() || state.intent.origin.is_some()),
        state: Some(state.state()),
        open: state.is_open(),
        claims: state.claims().to_vec(),
        context: context.clone(),
        events,
        unless_paused: Vec::new(),
    };
    (entry, state)
}

/// An entry that starts an attempt may be on record although `error` keeps its effect from starting,
/// as when a standby does not confirm it. Saying so spares a person an `unknown` operation.
fn retract(engine: &Engine, start: &Entry, before: Version, after: &OperationState, error: &Error) {
    if error.kind() == ErrorKind::Unreachable && after.state() == State::Executing {
        let reason = "it never started, because the server did not confirm its record".to_owned();
        let events = vec![Event::Failed { by: Source::Effect, reason, output: None }];
        let (next, _) = extend(engine, &start.op, Some(after.clone()), &Context::default(), events);
        engine.store().append_after_unconfirmed(start, before, &next);
    }
}

fn trace(id: &OperationId, state: &OperationState) {
    let (id, tool, attempts) = (id.as_str(), &state.intent.tool, state.attempts);
    tracing::info!(id, tool, attempts, "{}", state.state());
}

/// Adds to an operation's history without changing its state.
pub(crate) fn note(
    engine: &Engine,
    id: &OperationId,
    context: &Context,
    event: Event,
) -> Result<()> {
    debug_assert!(event.is_note());
    // A late outcome is worth waiting for. The note of a repeated call is not.
    let is_optional = matches!(event, Event::Replayed | Event::Conflict { .. });
    let how = if is_optional { Commit::Optional } else { Commit::Durable };
    let entry = Entry {
        context: context.clone(),
        ..Entry::plain(id.clone(), now().wall, None, vec![event])
    };
    engine.notifier.report_conflict(engine.store(), &entry);
    match engine.store().append(&entry, Version::ANY, how) {
        // The answer that goes with the note is on record already, and must not be withheld.
        Err(error) if error.kind() == ErrorKind::DiskFull => {
            tracing::warn!(id = id.as_str(), "the disk is full, so this call is not recorded");
            Ok(())
        }
        Err(error) if error.kind() == ErrorKind::Busy && is_optional => {
            tracing::warn!(id = id.as_str(), "this call is not recorded, because {error}");
            Ok(())
        }
        other => other.map(drop),
    }
}

/// Keeps the record small. Every one is named in a warning.
const MOST_LISTED: usize = 8;

/// What to do about a temporary file that cannot be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TidyEffort {
    /// The operation stays open, so that recovery comes back to it.
    TryAgainLater,
    /// The same, and an answer is waiting, so a process that holds up the log is not waited for.
    IfPossible,
    /// A new attempt is about to name temporary files of its own.
    LastTry,
}

impl LockedOperation {
    pub(crate) fn tidy(&mut self, effort: TidyEffort) -> Result<()> {
        let Some(state) = self.recorded.as_ref().filter(|state| state.doubt().is_none()) else {
            return Ok(());
        };
        let Some(stages) = &state.stages else { return Ok(()) };
        let witness =
            stages.witness.as_ref().map(|witness| self.store().get(witness)).transpose()?;
        let (names, applied) = (self.store().get(&stages.names)?, state.state() == State::Done);
        // A caller that is only cut off can start with them, until something is recorded over it.
        let may_be_used = self.store().spans_machines() && state.state() == State::Authorized;
        let Leftovers { kept, stuck, in_use } = match (self.store().remote_host(state), effort) {
            (None, _) if !may_be_used => tidy(&self.engine.disk, &names, witness.as_ref(), applied),
            (_, TidyEffort::TryAgainLater | TidyEffort::IfPossible) => return Ok(()),
            (None, TidyEffort::LastTry) => {
                self.record(vec![Event::Cleaned { left: Vec::new() }], Commit::Written)?;
                tidy(&self.engine.disk, &names, None, false);
                return Ok(());
            }
            (Some(host), TidyEffort::LastTry) => Leftovers::on(&host, &names),
        };

        let id = self.id.as_str();
        stuck.iter().for_each(|path| tracing::warn!(id, path, "cannot remove a temporary file"));
        if !stuck.is_empty() && effort != TidyEffort::LastTry {
            return Ok(());
        }
        // Going on would leave it in the user's folder for good.
        if let Some(path) = in_use {
            let message = format!("another program holds {path:?}, which an earlier attempt left");
            let hint = "repeat the call with the same ID once it has let go, or remove that file";
            return Err(Error::new(ErrorKind::Busy, message, hint));
        }
        kept.iter().for_each(|path| {
            tracing::warn!(
                id,
                path,
                "left a temporary file, which may be the only copy of its content"
            )
        });
        let left = kept.into_iter().chain(stuck).take(MOST_LISTED).collect();
        // If a power cut loses this, the next recovery finds nothing to remove.
        let how = if effort == TidyEffort::IfPossible { Commit::Optional } else { Commit::Written };
        self.record(vec![Event::Cleaned { left }], how)
    }

    /// For a caller whose operation was taken over before its effect began. It may have made its
    /// stages after the other had looked for them.
    pub(crate) fn remove_unused_stages(&self) -> Result<()> {
        let ours = self.recorded.as_ref().and_then(|state| state.stages.as_ref());
        let Some(ours) = ours.filter(|stages| stages.witness.is_none()) else { return Ok(()) };
        // If its `executing` did go in, they are the evidence that nothing was applied.
        let on_record = self.store().state(&self.id)?.and_then(|state| state.stages);
        let in_use = on_record.filter(|stages| stages.witness.is_some());
        let names: Stages = self.store().get(&ours.names)?;
        if in_use.map(|stages| self.store().get(&stages.names)).transpose()?.as_ref()
            != Some(&names)
        {
            tidy(&self.engine.disk, &names, None, false);
        }
        Ok(())
    }

    /// For when an outcome is durable and waiting to be reported. Recovery can tidy later.
    pub(crate) fn tidy_if_possible(&mut self) {
        if let Err(error) = self.tidy(TidyEffort::IfPossible) {
            tracing::debug!(id = self.id.as_str(), %error, "tidying is left to recovery");
        }
    }
}

impl LockedOperation {
    /// What views must hide of a result. It is worked out here because the journal does not keep
    /// the secrets themselves.
    fn hidden_in(&self, result: &str, by: Source, secrets: &Secrets) -> Hidden {
        let state = self.state();
        let is_from_reconciler = by == Source::Recovery
            && state.doubt().is_some_and(|doubt| {
                matches!(doubt.latest.execution.witness, None | Some(Witness::Custom(_)))
            });
        // Outside a repeated call, nobody knows the secret that the result may repeat.
        match is_from_reconciler && state.intent.masked && !secrets.is_any_known() {
            true => Hidden::all(),
            false => secrets.hidden_in(result),
        }
    }

    /// The event that records `evidence`.
    pub(crate) fn verdict(
        &self,
        evidence: &mut Evidence,
        by: Source,
        gone: bool,
        secrets: &Secrets,
    ) -> Result<Event> {
        let stored =
            evidence.result.as_ref().map(|text| self.store().put_json(&self.id, text)).transpose();
        let result = match stored {
            Ok(result) => result,
            Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
            Err(error) => {
                evidence.lose_result(&with_causes(&error));
                None
            }
        };
        let reason = || secrets.reason(&evidence.reason);
        Ok(match evidence.finding {
            Finding::Applied => {
                let hidden = evidence.result.as_ref().map(|text| self.hidden_in(text, by, secrets));
                let hidden = hidden.unwrap_or_default();
                Event::Done {
                    by,
                    result,
                    hidden,
                    reason: (!evidence.reason.is_empty()).then(reason),
                }
            }
            Finding::NotApplied => Event::Failed { by, reason: reason(), output: result },
            Finding::Unknown => Event::Unknown { by, reason: reason(), output: result, gone },
        })
    }
}
