//! A coding agent's session: its numbered calls, and the notes of what happened between them.

use std::time::Duration;

use jiff::Timestamp;

use super::history::{EarlierCall, Series};
use crate::effects::{Evidence, outward_liveness};
use crate::engine::handle::Engine;
use crate::engine::locked::LockedOperation;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{
    CallerEvent, Digest, Entry, ErrorWording, Event, Liveness, OperationId, ProcessGroup, Secrets,
    SessionEvent, Source, State, Tag,
};
use crate::store::{Commit, Detail, LockGuard, Store};
use crate::sys::{now, process_liveness};
use crate::wait::WaitLimit;

/// How long a call waits for a parallel one to be judged, which may include a look at a remote.
const NUMBERING_LIMIT: Duration = Duration::from_secs(120);

/// A session as one of its agents sees it: the main one, or a subagent.
pub(crate) struct Session {
    pub(super) engine: Engine,
    /// Its calls are `STEM:1`, `STEM:2` and so on.
    stem: String,
    subagent: Option<String>,
    notes: Vec<(Timestamp, SessionEvent)>,
}

/// The start of the IDs of a session's calls.
pub(crate) fn session_stem(agent: &str, session: &str) -> String {
    format!("{agent}:{:.10}", Digest::of(session.as_bytes()))
}

/// The notes of the session with this stem, oldest first.
pub(crate) fn session_notes(
    store: &dyn Store,
    stem: &str,
) -> Result<Vec<(Timestamp, SessionEvent)>> {
    let (entries, _) = store.load(&OperationId::of_agent_session(stem), Detail::WithNotes)?;
    let note = |Entry { at, mut events, .. }| match events.pop()? {
        Event::Caller(CallerEvent::Session(event)) => Some((at, event)),
        _ => None,
    };
    Ok(entries.into_iter().filter_map(note).collect())
}

impl Session {
    pub(crate) fn open(
        engine: &Engine,
        agent: &str,
        session: &str,
        subagent: Option<&str>,
    ) -> Result<Self> {
        let (stem, subagent) = (session_stem(agent, session), subagent.map(str::to_owned));
        let notes = session_notes(engine.store(), &stem)?;
        Ok(Self { engine: engine.clone(), stem, subagent, notes })
    }

    pub(crate) fn note(&mut self, event: SessionEvent) -> Result<()> {
        // Without the note of a compaction, a repeat would pass for new work.
        let how = if event == SessionEvent::Compacted { Commit::Durable } else { Commit::Written };
        let key = OperationId::of_agent_session(&self.stem);
        self.engine.note_caller(&key, CallerEvent::Session(event.clone()), how)?;
        self.notes.push((now().wall, event));
        Ok(())
    }

    /// Has later calls compared with this one.
    pub(crate) fn watch(&mut self, id: &OperationId) -> Result<()> {
        let watched = SessionEvent::Watched { op: id.clone() };
        if self.events().any(|event| *event == watched) { Ok(()) } else { self.note(watched) }
    }

    /// The newest comes first.
    pub(crate) fn events(&self) -> impl Iterator<Item = &SessionEvent> {
        self.notes.iter().rev().map(|(_, event)| event)
    }

    pub(crate) fn turn(&self) -> Option<u32> {
        self.events().find_map(|event| match event {
            SessionEvent::Turn { number, .. } => Some(*number),
            _ => None,
        })
    }

    pub(crate) fn workspace(&self) -> Option<&str> {
        self.events().find_map(|event| match event {
            SessionEvent::Began { workspace } => Some(workspace.as_str()),
            _ => None,
        })
    }

    pub(crate) fn tag(&self, text: &str) -> Tag {
        Tag::new(self.engine.store().journal_id().as_bytes(), text)
    }

    pub(crate) fn scope(&self) -> Tag {
        self.tag(&self.stem)
    }

    /// Stays the same for as long as the model can be expected to remember what it was told.
    pub(crate) fn client(&self) -> Tag {
        let is_break = |it: &&_| matches!(it, SessionEvent::Resumed | SessionEvent::Compacted);
        let breaks = self.events().filter(is_break).count();
        self.tag(&format!("{} {:?} {breaks}", self.stem, self.subagent))
    }

    pub(super) fn was_compacted_since(&self, time: Timestamp) -> bool {
        self.notes.iter().any(|(at, event)| *at >= time && *event == SessionEvent::Compacted)
    }

    fn series(&self) -> Series<'_> {
        Series { store: self.engine.store(), stem: self.stem.clone() }
    }

    /// Keeps the session's other calls from being judged or numbered, and reads what they noted.
    pub(crate) fn lock(&mut self) -> Result<Box<dyn LockGuard>> {
        let wait_limit = WaitLimit::new(NUMBERING_LIMIT);
        loop {
            if let Some(lock) = self.series().try_lock_numbering()? {
                self.notes = session_notes(self.engine.store(), &self.stem)?;
                return Ok(lock);
            }
            if !wait_limit.pause() {
                let message = "another hook of this session has been busy for two minutes";
                return Err(Error::new(ErrorKind::Busy, message, "try again"));
            }
        }
    }

    /// The caller holds the session's lock until this call is on record.
    pub(crate) fn next_id(&self) -> Result<OperationId> {
        self.series().id(self.series().len()? + 1)
    }

    /// The session's calls, newest first.
    pub(crate) fn calls(&self) -> Result<impl Iterator<Item = Result<EarlierCall>>> {
        let series = self.series();
        let numbers = (1..=series.len()?).rev();
        let load = move |number| EarlierCall::load(series.store, &series.id(number)?);
        Ok(numbers.map(load).filter_map(Result::transpose))
    }

    /// The calls that later ones are compared with, newest first.
    pub(crate) fn watched_calls(&self) -> impl Iterator<Item = Result<EarlierCall>> {
        self.events().filter_map(|event| match event {
            SessionEvent::Watched { op } => self.call(op).transpose(),
            _ => None,
        })
    }

    pub(crate) fn call(&self, id: &OperationId) -> Result<Option<EarlierCall>> {
        EarlierCall::load(self.engine.store(), id)
    }

    /// The session's calls that have started and have no outcome, newest first.
    pub(crate) fn unfinished_calls(&self) -> Result<Vec<EarlierCall>> {
        let (prefix, mut calls) = (format!("{}:", self.stem), Vec::new());
        for id in self.engine.store().open_operations(None)? {
            if id.as_str().starts_with(&prefix) {
                calls.extend(self.call(&id)?.filter(|it| it.state.state() == State::Executing));
            }
        }
        calls.sort_by_key(|call| std::cmp::Reverse(call.began_at));
        Ok(calls)
    }

    /// Records that the model was given the outcome of `call`. `error` is set unless it succeeded.
    pub(crate) fn replied(&self, call: &EarlierCall, error: Option<ErrorWording>) -> Result<()> {
        let (client, asked_at, sent_at) = (self.client(), call.began_at, now().wall);
        let replied = CallerEvent::Replied { client, asked_at, sent_at, slow: false, error };
        self.engine.note_caller(&call.id, replied, Commit::Written)
    }
}

impl EarlierCall {
    /// The process that a detached call was handed to, unless the call is known to have ended.
    pub(crate) fn owner(&self) -> Option<&ProcessGroup> {
        let latest = &self.state.doubt()?.latest;
        latest.owner.as_ref().filter(|_| !latest.gone).map(|owner| &owner.process)
    }

    pub(crate) fn is_owner_gone(&self) -> bool {
        self.owner().is_none_or(|owner| process_liveness(owner) == Liveness::Gone)
    }

    /// An agent in another container is neither gone nor seen alive.
    pub(super) fn is_owner_seen_alive(&self) -> bool {
        self.owner().is_some_and(|owner| process_liveness(owner) == Liveness::Alive)
    }

    /// Whether a process is running that may be one of its outward commands.
    pub(crate) fn has_live_command(&self) -> bool {
        let latest = self.state.doubt().map(|doubt| &doubt.latest).filter(|it| !it.gone);
        let owner = latest.and_then(|latest| latest.owner.as_ref());
        owner.is_some_and(|owner| outward_liveness(owner) != Liveness::Gone)
    }
}

impl Engine {
    /// Records that a detached call can no longer act although nobody said how it ended, and looks
    /// for evidence. Returns `false` if somebody else is dealing with it.
    pub(crate) fn end_unreported(&self, id: &OperationId, why: &str) -> Result<bool> {
        let Some(mut locked) = LockedOperation::open_soon(self, id)? else { return Ok(false) };
        let Some(doubt) = locked.state().doubt() else { return Ok(false) };
        if !doubt.latest.gone {
            let (mut evidence, secrets) = (Evidence::unknown(why), Secrets::default());
            let unknown = locked.verdict(&mut evidence, Source::Recovery, true, &secrets)?;
            locked.record(vec![unknown], Commit::Outcome)?;
        }
        locked.recover().map(|_| true)
    }
}
