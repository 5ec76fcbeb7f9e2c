//! Operations at a glance.

use std::collections::HashMap;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::Serialize;

use super::Inspector;
use crate::effects::liveness;
use crate::error::Result;
use crate::operation::{Entry, Event, Liveness, OperationId, State};
use crate::store::LockName;

/// One operation at a glance. As JSON it is what `journal inspect --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    id: OperationId,
    tool: String,
    state: State,
    running: bool,
    /// The token of the question that is open, or that was approved and not yet acted on.
    token: Option<String>,
    attempts: u32,
    replays: u64,
    conflicts: u64,
    session: Option<String>,
    agent: Option<String>,
    created_at: Timestamp,
    updated_at: Timestamp,
}

/// Which operations to list. Each condition that is set must hold.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    states: Vec<State>,
    tool: Option<String>,
    session: Option<String>,
    agent: Option<String>,
}

impl Query {
    /// Every operation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Operations in this state, or in another that is given by a further call.
    pub fn state(mut self, state: State) -> Self {
        self.states.push(state);
        self
    }

    /// Operations of this tool.
    pub fn tool(mut self, tool: impl Into<String>) -> Self {
        self.tool = Some(tool.into());
        self
    }

    /// Operations that were called in this session, if only to be replayed.
    pub fn session(mut self, session: impl Into<String>) -> Self {
        self.session = Some(session.into());
        self
    }

    /// Operations that were called by this agent, if only to be replayed.
    pub fn agent(mut self, agent: impl Into<String>) -> Self {
        self.agent = Some(agent.into());
        self
    }

    fn matches_caller(&self, entry: &Entry) -> bool {
        let holds = |wanted: &Option<String>, found| wanted.is_none() || wanted == found;
        holds(&self.session, &entry.context.session) && holds(&self.agent, &entry.context.agent)
    }

    fn matches(&self, summary: &Summary) -> bool {
        (self.states.is_empty() || self.states.contains(&summary.state))
            && self.tool.as_ref().is_none_or(|tool| *tool == summary.tool)
    }
}

impl Inspector {
    /// The operations that match, oldest first. It reads the whole log. If part of that is damaged,
    /// there is an error among the items, and the others are what could still be read.
    pub fn operations(&self, query: &Query) -> impl Iterator<Item = Result<Summary>> {
        let (mut found, mut positions, mut errors) = (Vec::new(), HashMap::new(), Vec::new());
        for entry in self.store.entries() {
            let Ok(entry) = entry.map_err(|error| errors.push(Err(error))) else { continue };
            if entry.op.session().is_some() {
                continue;
            }
            let position = *positions.entry(entry.op.clone()).or_insert_with(|| {
                found.push((Summary::starting_with(&entry), false));
                found.len() - 1
            });
            let (summary, was_called) = &mut found[position];
            summary.add(&entry);
            *was_called |= query.matches_caller(&entry);
        }
        found.retain(|(summary, was_called)| *was_called && query.matches(summary));
        found.into_iter().map(|(summary, _)| Ok(self.with_liveness(summary))).chain(errors)
    }

    /// Asks the kernel whether an unsettled operation is running.
    pub(super) fn with_liveness(&self, mut summary: Summary) -> Summary {
        if matches!(
            summary.state,
            State::Intent | State::Authorized | State::Executing | State::Unknown
        ) {
            summary.running = self.is_running(&summary).unwrap_or(false);
        }
        summary
    }

    fn is_running(&self, summary: &Summary) -> Result<bool> {
        if self.store.is_locked(LockName::Operation(&summary.id))? {
            return Ok(true);
        }
        let Some(standing) = self.store.standing(&summary.id)?.0 else { return Ok(false) };
        // It was running when we read it, and has finished since.
        let has_moved_on = standing.state() != summary.state;
        let liveness = standing.doubt().map(|doubt| liveness(&*self.store, doubt)).transpose()?;
        Ok(has_moved_on || liveness == Some(Liveness::Alive))
    }
}

impl Summary {
    /// The operation ID.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// The tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The state on record.
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether a live process is at work on it. One that is `executing` and not running was
    /// interrupted, and is waiting for recovery.
    pub fn is_running(&self) -> bool {
        self.running
    }

    /// The token of its question, while it is `intent` and awaiting approval, or `authorized` and
    /// waiting to be resumed.
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// How many attempts have started.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// How many calls were given the stored result.
    pub fn replays(&self) -> u64 {
        self.replays
    }

    /// When its state last changed.
    pub fn updated_at(&self) -> SystemTime {
        self.updated_at.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// In a damaged log the first entry need not be the intent, so nothing is assumed of it.
    pub(super) fn starting_with(entry: &Entry) -> Self {
        Self {
            id: entry.op.clone(),
            tool: "?".to_owned(),
            state: State::Unknown,
            running: false,
            token: None,
            attempts: 0,
            replays: 0,
            conflicts: 0,
            session: None,
            agent: None,
            created_at: entry.at,
            updated_at: entry.at,
        }
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        if let Some(state) = entry.state {
            (self.state, self.updated_at) = (state, entry.at);
        }
        for event in &entry.events {
            match event {
                Event::Intent(intent) => {
                    self.tool.clone_from(&intent.tool);
                    (self.session, self.agent) =
                        (entry.context.session.clone(), entry.context.agent.clone());
                }
                Event::Asked(asked) => self.token = Some(asked.token.clone()),
                Event::Executing(execution) => self.attempts = execution.attempt,
                Event::Replayed => self.replays += 1,
                Event::Conflict { .. } => self.conflicts += 1,
                _ => {}
            }
        }
        self.token.take_if(|_| !matches!(self.state, State::Intent | State::Authorized));
    }
}
