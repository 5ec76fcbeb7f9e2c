//! Which operations to look at.

use std::time::SystemTime;

use jiff::Timestamp;

use super::search::Needle;
use super::{Status, Summary};
use crate::error::Result;
use crate::model::{Entry, State};
use crate::store::Store;

/// Which operations to look at. Each condition that is set must hold.
///
/// ```
/// use action_journal::{Inspector, Journal, Operation, Query};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
/// for (id, order) in [("refund:17", 17), ("refund:18", 18), ("call_x81", 17)] {
///     let outcome = journal.run(Operation::new(id, "refund", &order)?, |_| Ok(format!("re_{order}")))?;
///     assert_eq!(outcome.name(), "done");
/// }
///
/// let inspector = Inspector::open(journal.path())?;
/// let ids = |query| inspector.operations(&query).map(|found| Ok(found?.id().to_owned())).collect::<action_journal::Result<Vec<_>>>();
/// assert_eq!(ids(Query::new().containing("RE_18"))?, ["refund:18"]);
/// assert_eq!(ids(Query::new().tool("refund").duplicates())?, ["refund:17", "call_x81"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    states: Vec<State>,
    statuses: Vec<Status>,
    tool: Option<String>,
    session: Option<String>,
    agent: Option<String>,
    user: Option<String>,
    needle: Option<Needle>,
    pub(super) period: Period,
    pub(super) duplicates: bool,
}

/// A stretch of time, with both its ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Period {
    pub(super) since: Option<Timestamp>,
    until: Option<Timestamp>,
}

/// The conditions that an operation's entries have met so far. A survey keeps one for every
/// operation, so it is a single byte.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Met(u8);

impl Met {
    const CALLER: u8 = 1;
    const TIME: u8 = 2;
    const TEXT: u8 = 4;
    const TOOL: u8 = 8;

    fn has(self, condition: u8) -> bool {
        self.0 & condition != 0
    }

    fn set(&mut self, condition: u8, holds: bool) {
        self.0 = if holds { self.0 | condition } else { self.0 & !condition };
    }
}

impl Query {
    /// Every operation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Operations in this state, or in another state or status that a further call gives.
    pub fn state(mut self, state: State) -> Self {
        self.states.push(state);
        self
    }

    /// Operations with this status, or with another state or status that a further call gives.
    pub fn status(mut self, status: Status) -> Self {
        self.statuses.push(status);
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

    /// Operations that were called for this user, or that they answered or resolved.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Operations to which something happened at or after this time, if only a replay.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.period.since = Some(clamped(time));
        self
    }

    /// Operations to which something happened at or before this time. With
    /// [`since`](Self::since), it must have happened between the two.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.period.until = Some(clamped(time));
        self
    }

    /// Operations with this text, in any case, in their ID, tool, arguments, result, reasons,
    /// fingerprint or idempotency key, or in the name of a caller. It searches what is shown, so
    /// it finds no masked secret.
    pub fn containing(mut self, text: impl AsRef<str>) -> Self {
        self.needle = Some(Needle::new(text.as_ref()));
        self
    }

    /// Operations that applied, or may have, with the same [fingerprint](Summary::fingerprint) as
    /// another that did. If one of them meets the other conditions, its twins come with it.
    pub fn duplicates(mut self) -> Self {
        self.duplicates = true;
        self
    }

    /// Takes in one more entry of an operation.
    pub(super) fn note(
        &self,
        store: &(dyn Store + 'static),
        entry: &Entry,
        met: &mut Met,
    ) -> Result<()> {
        let holds = |wanted: &Option<String>, found| wanted.is_none() || wanted == found;
        let caller = &entry.context;
        if holds(&self.session, &caller.session)
            && holds(&self.agent, &caller.agent)
            && holds(&self.user, &caller.user)
        {
            met.set(Met::CALLER, true);
        }
        if self.period.overlaps(entry.at, entry.at) {
            met.set(Met::TIME, true);
        }
        if let Some((tool, _)) = super::summary::call_in(entry) {
            met.set(Met::TOOL, self.tool.as_deref() == Some(tool));
        }
        if let Some(needle) = self.needle.as_ref().filter(|_| !met.has(Met::TEXT)) {
            met.set(Met::TEXT, needle.is_in(store, entry)?);
        }
        Ok(())
    }

    /// Whether an operation matches, as far as the log alone can tell.
    pub(super) fn may_match(&self, met: Met, state: State) -> bool {
        met.has(Met::CALLER)
            && met.has(Met::TIME)
            && (self.needle.is_none() || met.has(Met::TEXT))
            && (self.tool.is_none() || met.has(Met::TOOL))
            && self.allows(state, |status| status.occurs_in(state))
    }

    /// Whether an operation that may match does, now that its status is known.
    pub(super) fn confirms(&self, summary: &Summary) -> bool {
        self.duplicates || self.allows(summary.state(), |status| status == summary.status())
    }

    fn allows(&self, state: State, has_status: impl Fn(Status) -> bool) -> bool {
        (self.states.is_empty() && self.statuses.is_empty())
            || self.states.contains(&state)
            || self.statuses.iter().copied().any(has_status)
    }
}

impl Period {
    pub(super) fn overlaps(self, start: Timestamp, end: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= end) && self.until.is_none_or(|until| start <= until)
    }
}

fn clamped(time: SystemTime) -> Timestamp {
    let limit = if time < SystemTime::UNIX_EPOCH { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::try_from(time).unwrap_or(limit)
}
