//! Applies the repeat rule to calls that have no business ID.
//!
//! The [`RepeatGuard`] gives such a call an operation ID, or answers it in the engine's place. The
//! front end then runs the operation like any other, and reports through the [`Turn`] whether its
//! caller got the outcome. `operation::repeat_rule` has the table, and `docs/repeats.md` the reasons.

mod activity;
mod judge;
mod message;
mod record;
mod release;
mod series;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

pub(crate) use self::judge::Judged;
pub(crate) use self::release::Release;
use super::Journal;
use super::ledger::{LockedOperation, now};
use super::request::Request;
use crate::error::Result;
use crate::model::environment::is_incidental;
use crate::model::{
    CallerEvent, Context, Digest, Entry, ErrorWording, Event, Fingerprint, OperationId, Origin,
    Secrets, Tag,
};
use crate::store::{Commit, LockGuard, Version};

/// Some clients stop waiting after a few seconds, and say nothing.
const SLOW_REPLY: Duration = Duration::from_secs(2);

/// Stands between one client and one server, or one toolbox, in one scope. Clones are cheap.
#[derive(Clone, Debug)]
pub(crate) struct RepeatGuard(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    journal: Journal,
    /// Starts each of its IDs.
    prefix: String,
    /// Calls can be twins only if this is the same.
    server_and_user: Value,
    /// A hash of the scope without its secrets, which is therefore fit to stand in an ID.
    scope_in_ids: String,
    /// Stands for `server_and_user`.
    twins: Tag,
    scope: Tag,
    client: Tag,
    release_tool: String,
}

/// Who is calling what.
pub(crate) struct Parties<'a> {
    /// Starts each ID, as `mcp:files` does.
    pub(crate) prefix: String,
    /// Tells the server from others that have the same prefix.
    pub(crate) server: &'a str,
    /// How the server was started, such as its command and [`environment`].
    pub(crate) setup: Value,
    pub(crate) caller: &'a Context,
    /// Stays the same for as long as the caller can be expected to remember what it was told.
    pub(crate) client: &'a str,
    /// The name of the tool that releases a held call.
    pub(crate) release_tool: String,
}

/// What is declared about a tool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traits {
    /// It is read-only or idempotent.
    pub(crate) is_harmless: bool,
    pub(crate) is_closed_world: bool,
    pub(crate) holds_repeats: bool,
    pub(crate) retry_window: Duration,
    /// How long a request may outlive its sender, if the user has said.
    pub(crate) settle: Option<Duration>,
}

/// A call that has no business ID.
pub(crate) struct Unnamed<'a> {
    pub(crate) tool: &'a str,
    /// As the caller gave them.
    pub(crate) args: &'a Value,
    /// The same, without any that only spell out a default.
    pub(crate) plain_args: &'a Value,
    pub(crate) traits: Traits,
    /// Has its caller, secrets and reconciler. Its ID is ignored.
    pub(crate) request: &'a Request,
    /// The earliest time at which the caller may have decided on it. A reply that was sent later
    /// cannot have been seen.
    pub(crate) made_at: Timestamp,
}

/// A call's place among those that are identical to it. The next one waits until this is dropped,
/// so that it finds on record whether the reply was sent.
#[derive(Debug)]
pub(crate) struct Turn {
    /// First, so that it is released before the journal closes.
    _lock: Option<Box<dyn LockGuard>>,
    guard: RepeatGuard,
    id: OperationId,
    origin: Origin,
}

/// A reply that has been sent.
pub(crate) struct Delivery<'a> {
    /// When the request came.
    pub(crate) asked_at: Timestamp,
    /// Taken before sending, so that no call that was made in answer to it is earlier.
    pub(crate) sent_at: Timestamp,
    /// Whether the client is known to say so when it stops waiting.
    pub(crate) client_cancels: bool,
    /// The text, if the reply was an error that leaves the effect in doubt.
    pub(crate) error: Option<&'a str>,
}

/// This process's environment, without the variables that differ at every start.
pub(crate) fn environment() -> Value {
    let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    // These choose what a desktop's or an editor's server acts on.
    let targets = ["DISPLAY", "WAYLAND_DISPLAY", "NVIM", "NVIM_LISTEN_ADDRESS"];
    variables.filter(|(name, _)| !is_incidental(name) || targets.contains(&name.as_str())).collect()
}

impl RepeatGuard {
    pub(crate) fn new(journal: &Journal, parties: Parties<'_>) -> Self {
        let Parties { prefix, server, setup, caller, client, release_tool } = parties;
        let server_and_user = json!([server, caller.user]);
        let scope = json!([setup, caller.agent, caller.session]);
        let hash = |scope: &Value| Fingerprint::new(&prefix, scope, &server_and_user);
        let without_secrets = hash(&Secrets::default().mask_args(&scope));
        let key = journal.store().journal_id();
        Self(Arc::new(Shared {
            journal: journal.clone(),
            scope_in_ids: format!("{:.8}", Digest::of(without_secrets.as_str().as_bytes())),
            scope: Tag::new(key.as_bytes(), hash(&scope).as_str()),
            client: Tag::new(key.as_bytes(), client),
            twins: Tag::new(key.as_bytes(), hash(&Value::Null).as_str()),
            prefix,
            server_and_user,
            release_tool,
        }))
    }

    pub(crate) fn release_tool(&self) -> &str {
        &self.0.release_tool
    }

    /// A turn for a harmless call that no other call needs to find.
    pub(crate) fn unique_turn(&self, tool: &str) -> Result<Turn> {
        let id = format!("{}:{}", self.prefix_of(tool), uuid::Uuid::now_v7().simple());
        let Shared { scope, client, .. } = *self.0;
        let origin = Origin { scope, call: scope, client, harmless: true };
        Ok(Turn { _lock: None, guard: self.clone(), id: OperationId::new(&id)?, origin })
    }

    /// Records that the client has withdrawn the request for `id` that came at `asked_at`.
    pub(crate) fn gave_up(&self, id: &OperationId, asked_at: Timestamp) -> Result<()> {
        self.note_missed(id)?;
        // Without it, a reply that crossed the cancellation would count as seen.
        self.note(id, CallerEvent::GaveUp { client: self.0.client, asked_at }, Commit::Durable)
    }

    fn prefix_of(&self, tool: &str) -> String {
        format!("{}:{tool:.64}", self.0.prefix)
    }

    fn note(&self, id: &OperationId, event: CallerEvent, how: Commit) -> Result<()> {
        let entry = Entry::plain(id.clone(), now().wall, None, vec![Event::Caller(event)]);
        self.0.journal.store().append(&entry, Version::ANY, how).map(drop)
    }

    /// Takes an `unknown` operation off the list of what needs a person.
    fn close(&self, id: &OperationId) -> Result<()> {
        match LockedOperation::open_soon(&self.0.journal, id)? {
            Some(mut locked) if locked.op_state().can_be_closed() => {
                locked.record(vec![Event::Closed], Commit::Written)
            }
            _ => Ok(()),
        }
    }
}

impl Turn {
    pub(crate) fn id(&self) -> &OperationId {
        &self.id
    }

    /// Makes `request` the operation that this turn is for.
    pub(crate) fn name(&self, request: &mut Request) {
        (request.id, request.about.origin) = (self.id.clone(), Some(self.origin));
    }

    /// Records that the caller has been sent the outcome. If that fails, a repeat is only held, so
    /// the caller is not troubled with the error.
    pub(crate) fn replied(self, delivery: &Delivery<'_>) {
        if let Err(error) = self.record(delivery) {
            tracing::warn!(id = self.id.as_str(), %error, "a reply is not on record");
        }
    }

    /// Records that the outcome could not be sent, or that nobody may have been waiting for it.
    pub(crate) fn missed(self) {
        if let Some(Err(error)) = self._lock.as_ref().map(|_| self.guard.note_missed(&self.id)) {
            tracing::warn!(id = self.id.as_str(), %error, "a missed reply is not on record");
        }
    }

    fn record(&self, delivery: &Delivery<'_>) -> Result<()> {
        if self._lock.is_none() {
            return Ok(());
        }
        let Delivery { asked_at, sent_at, client_cancels, error } = *delivery;
        let is_prompt = elapsed(asked_at, sent_at).is_some_and(|time| time <= SLOW_REPLY);
        let (client, slow, error) =
            (self.origin.client, !is_prompt && !client_cancels, error.map(ErrorWording::of));
        let replied = CallerEvent::Replied { client, asked_at, sent_at, slow, error };
        self.guard.note(&self.id, replied, Commit::Written)?;
        match error {
            Some(ErrorWording::Plain) => self.guard.close(&self.id),
            Some(ErrorWording::LostReply) | None => Ok(()),
        }
    }
}

/// `None` if the clock has gone back.
fn elapsed(since: Timestamp, until: Timestamp) -> Option<Duration> {
    until.duration_since(since).try_into().ok()
}
