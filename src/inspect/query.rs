//! Selects operations by state, caller, time or text.

use std::time::SystemTime;

use jiff::Timestamp;

use super::summary::call_in;
use super::text_search::TextSearch;
use super::{Status, Summary};
use crate::error::Result;
use crate::model::{Entry, State};
use crate::store::leads::{Field, Leads};
use crate::store::{Store, Stored};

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
    text: Option<TextSearch>,
    pub(super) period: TimeRange,
    pub(super) duplicates: bool,
    pub(super) never_retried: bool,
}

/// A range of time that includes both ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TimeRange {
    pub(super) since: Option<Timestamp>,
    until: Option<Timestamp>,
}

/// Bit flags for the conditions that an operation's entries have matched so far. A listing keeps
/// one of these for every operation, so it is a single byte.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Matched(u8);

impl Matched {
    const CALLER: u8 = 1;
    const TIME: u8 = 2;
    const TEXT: u8 = 4;
    const TOOL: u8 = 8;

    /// What any entry matches, under a query that [goes by state alone](Query::goes_by_state_alone).
    pub(super) const ANY_ENTRY: Self = Self(Self::CALLER | Self::TIME);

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

    /// Operations in this state. Call this or [`status`](Self::status) again to accept others too.
    pub fn state(mut self, state: State) -> Self {
        self.states.push(state);
        self
    }

    /// Operations with this status. Call this or [`state`](Self::state) again to accept others too.
    pub fn status(mut self, status: Status) -> Self {
        self.statuses.push(status);
        self
    }

    /// Operations of this tool.
    pub fn tool(self, tool: impl Into<String>) -> Self {
        Self { tool: Some(tool.into()), ..self }
    }

    /// Operations that were called in this session. A replay counts as a call.
    pub fn session(self, session: impl Into<String>) -> Self {
        Self { session: Some(session.into()), ..self }
    }

    /// Operations that were called by this agent. A replay counts as a call.
    pub fn agent(self, agent: impl Into<String>) -> Self {
        Self { agent: Some(agent.into()), ..self }
    }

    /// Operations that were called for this user, or that they answered or resolved.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Operations with an event at or after this time. A replay counts as an event.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.period.since = Some(clamped(time));
        self
    }

    /// Operations with an event at or before this time. With [`since`](Self::since), one event must
    /// lie between the two times.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.period.until = Some(clamped(time));
        self
    }

    /// Operations with this text in their ID, tool, arguments, result, reasons, fingerprint,
    /// idempotency key, trace ID or caller. Case is ignored. Masked secrets are not searched.
    pub fn containing(self, text: impl AsRef<str>) -> Self {
        Self { text: Some(TextSearch::new(text.as_ref())), ..self }
    }

    /// Operations that applied, or may have, and share a [fingerprint](Summary::fingerprint) with
    /// another that did. If one of a group meets the other conditions, the whole group is selected.
    ///
    /// Reads are left out, and so are calls without a business ID that are harmless to repeat.
    pub fn duplicates(self) -> Self {
        Self { duplicates: true, ..self }
    }

    /// Operations that failed, and whose work nobody has taken up since. A failed read is left out.
    /// So is a call without a business ID if an identical one was attempted later.
    ///
    /// ```
    /// use action_journal::{EffectError, Inspector, Journal, Operation, Query};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// for id in ["mail:1", "mail:2"] {
    ///     let refused = journal.run::<()>(Operation::new(id, "mail", id)?, |_| Err(EffectError::not_applied("refused")))?;
    ///     assert_eq!(refused.name(), "failed");
    /// }
    /// assert_eq!(journal.run(Operation::new("mail:1", "mail", "mail:1")?, |_| Ok(()))?.name(), "done");
    ///
    /// let left: Vec<_> = Inspector::of(&journal)?.operations(&Query::new().never_retried()).collect::<Result<_, _>>()?;
    /// assert_eq!((left.len(), left[0].id()), (1, "mail:2"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn never_retried(self) -> Self {
        Self { never_retried: true, ..self }
    }

    /// Updates `matched` with the operation's next entry.
    pub(super) fn match_entry(
        &self,
        store: &(dyn Store + 'static),
        entry: &Entry,
        matched: &mut Matched,
    ) -> Result<()> {
        let holds = |wanted: &Option<String>, found| wanted.is_none() || wanted == found;
        let caller = &entry.context;
        if holds(&self.session, &caller.session)
            && holds(&self.agent, &caller.agent)
            && holds(&self.user, &caller.user)
        {
            matched.set(Matched::CALLER, true);
        }
        if self.period.overlaps(entry.at, entry.at) {
            matched.set(Matched::TIME, true);
        }
        if let Some((tool, _)) = call_in(entry) {
            matched.set(Matched::TOOL, self.tool.as_deref() == Some(tool));
        }
        if let Some(text) = self.text.as_ref().filter(|_| !matched.has(Matched::TEXT)) {
            matched.set(Matched::TEXT, text.is_in(store, entry)?);
        }
        Ok(())
    }

    /// Whether an operation matches, as far as the log alone can tell.
    pub(super) fn may_match(&self, matched: Matched, state: State) -> bool {
        matched.has(Matched::CALLER)
            && matched.has(Matched::TIME)
            && (self.text.is_none() || matched.has(Matched::TEXT))
            && (self.tool.is_none() || matched.has(Matched::TOOL))
            && self.allows(state, |status| status.occurs_in(state))
    }

    /// Whether `entry` meets the condition that is likely to be the narrowest. Every operation that
    /// matches has such an entry, so a search need only look up those that do.
    pub(super) fn is_lead(&self, store: &(dyn Store + 'static), entry: &Entry) -> Result<bool> {
        let mut matched = Matched::default();
        self.match_entry(store, entry, &mut matched)?;
        let allows = |state| self.allows(state, |status| status.occurs_in(state));
        Ok(if self.text.is_some() {
            matched.has(Matched::TEXT)
        } else if self.session.is_some() || self.agent.is_some() || self.user.is_some() {
            matched.has(Matched::CALLER)
        } else if self.period.since.or(self.period.until).is_some() {
            matched.has(Matched::TIME)
        } else if !allows(State::Done) {
            entry.state.is_some_and(allows)
        } else if self.tool.is_some() {
            matched.has(Matched::TOOL)
        } else {
            entry.state.is_some()
        })
    }

    /// What an index should look for. It takes in each [lead](Self::is_lead) of each operation that
    /// matches. `None` if that takes all entries.
    pub(super) fn leads(&self) -> Option<Leads> {
        let names = [
            (Field::Session, &self.session),
            (Field::Agent, &self.agent),
            (Field::User, &self.user),
        ];
        let caller = names.into_iter().find_map(|(field, name)| Some((field, name.clone()?)));
        let is_narrowed = !(self.states.is_empty() && self.statuses.is_empty());
        let may_be_settled = self.statuses.contains(&Status::Settled)
            || self.states.iter().any(|state| state.can_be_settled());
        let allows = |state| self.allows(state, |status| status.occurs_in(state));
        let TimeRange { since, until } = self.period;
        if is_narrowed && !may_be_settled {
            Some(Leads::OfOpenOperations)
        } else if self.text.is_some() {
            None
        } else if let Some((field, name)) = caller {
            Some(Leads::Named(field, name))
        } else if since.or(until).is_some() {
            Some(Leads::During(since.unwrap_or(Timestamp::MIN)..=until.unwrap_or(Timestamp::MAX)))
        } else if !allows(State::Done) {
            let states = Vec::from_iter(State::ALL.into_iter().filter(|&state| allows(state)));
            states.iter().all(|state| state.can_be_settled()).then_some(Leads::InStates(states))
        } else {
            self.tool.clone().map(|tool| Leads::Named(Field::Tool, tool))
        }
    }

    /// A test that rules out many entries without parsing them, and no [lead](Self::is_lead).
    pub(super) fn quick_test(&self) -> impl Fn(&Stored) -> bool + Send + Sync + use<> {
        let may_have_text = self.text.as_ref().map(TextSearch::quick_test);
        move |entry| may_have_text.as_ref().is_none_or(|may_have_text| may_have_text(entry))
    }

    /// Whether an entry's ID and state are all that it goes by.
    pub(super) fn goes_by_state_alone(&self) -> bool {
        let Self { tool, session, agent, user, text, period, duplicates, never_retried, .. } = self;
        [tool, session, agent, user].iter().all(|name| name.is_none())
            && text.is_none()
            && period.since.or(period.until).is_none()
            && !(duplicates | never_retried)
    }

    /// The final test, for an operation that passed `may_match` and whose status is now known.
    pub(super) fn matches_status(&self, summary: &Summary) -> bool {
        self.duplicates || self.allows(summary.state(), |status| status == summary.status())
    }

    fn allows(&self, state: State, has_status: impl Fn(Status) -> bool) -> bool {
        let is_named = (self.states.is_empty() && self.statuses.is_empty())
            || self.states.contains(&state)
            || self.statuses.iter().copied().any(has_status);
        is_named && (!self.never_retried || state == State::Failed)
    }
}

impl TimeRange {
    pub(super) fn overlaps(self, start: Timestamp, end: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= end) && self.until.is_none_or(|until| start <= until)
    }
}

fn clamped(time: SystemTime) -> Timestamp {
    let limit = if time < SystemTime::UNIX_EPOCH { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::try_from(time).unwrap_or(limit)
}
