//! An entry: what one append records. Like the events in it, it is the stored format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::event_data::State;
use super::json::stored::is_default;
use super::time::{Moment, Uptime, with_six_decimals};
use super::tracked::Tracked;
use super::{Claim, OperationId, check_name, mask_text};
use crate::error::Result;

/// Events of one operation that are recorded together or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) op: OperationId,
    #[serde(serialize_with = "with_six_decimals")]
    pub(crate) at: Timestamp,
    /// Set on the entries that a settle time, a repeat window or an expiry may count from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) uptime: Option<Uptime>,
    /// The state after these events. A note, which changes nothing, has none.
    ///
    /// This field, `open` and `claims` follow from the events. They are stored so that a store can
    /// index an entry, and a person can read it, without the entries before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) state: Option<State>,
    /// Whether recovery has anything left to do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) open: bool,
    /// The files that must not change until recovery has looked at them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) claims: Vec<Claim>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) context: Context,
    #[serde(deserialize_with = "super::event_reader::read_events")]
    pub(crate) events: Vec<Event>,
    /// For an entry that starts an attempt, the claims of the pauses that make a store refuse it.
    #[serde(skip)]
    pub(crate) unless_paused: Vec<Claim>,
}

impl Entry {
    /// An entry with no caller, no claim and no work for recovery.
    pub(crate) fn plain(
        op: OperationId,
        at: Timestamp,
        state: Option<State>,
        events: Vec<Event>,
    ) -> Self {
        let (claims, context, unless_paused) = Default::default();
        Self { op, at, uptime: None, state, open: false, claims, context, events, unless_paused }
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment { wall: self.at, uptime: self.uptime }
    }

    /// What it says that a call changed in its workspace.
    pub(crate) fn tracked(&self) -> impl Iterator<Item = &Tracked> {
        self.events
            .iter()
            .filter_map(|it| if let Event::Tracked(it) = it { Some(&**it) } else { None })
    }

    pub(crate) fn starts_attempt(&self, attempt: u32) -> bool {
        self.events.iter().any(|it| matches!(it, Event::Executing(it) if it.attempt == attempt))
    }

    /// Whether it replaces all its operation's earlier entries, which may be gone.
    pub(crate) fn is_restatement(&self) -> bool {
        matches!(self.events.first(), Some(Event::Pruned(_) | Event::Salvaged(_)))
    }
}

/// Who was calling. None of it decides which operation a call belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Context {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) session: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) message_id: Option<String>,
    /// Which of the person's messages in the session it follows, counting from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) turn: Option<u32>,
    /// The OpenTelemetry trace that the call was made in, as 32 hexadecimal digits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trace_id: Option<String>,
    /// The call's span, as 16 hexadecimal digits. If it had none of its own, this is its parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) span_id: Option<String>,
}

impl Context {
    /// Masks it for display, because a session is sometimes named by its access token.
    pub(crate) fn masked(&self) -> Self {
        let names = [&self.session, &self.agent, &self.user, &self.call_id, &self.message_id];
        let [session, agent, user, call_id, message_id] =
            names.map(|name| name.as_deref().map(mask_text));
        let (trace_id, span_id) = (self.trace_id.clone(), self.span_id.clone());
        Self { session, agent, user, call_id, message_id, turn: self.turn, trace_id, span_id }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let names = [&self.session, &self.agent, &self.user, &self.call_id, &self.message_id];
        let mut names =
            ["session", "agent", "user", "call ID", "message ID"].into_iter().zip(names);
        names.try_for_each(|(what, name)| {
            name.as_deref().map_or(Ok(()), |name| check_name(what, name))
        })
    }
}
