//! A tool call as a model proposes it, and what the host knows about it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::effects::AbortSignal;
use crate::engine::{Request, ToolSpec};
use crate::model::{Context, json};

/// One call for [`Toolbox::call`](crate::Toolbox::call). See [`Toolbox`](crate::Toolbox) for an example.
#[derive(Clone)]
#[must_use]
pub struct ModelCall {
    pub(super) tool: String,
    args: String,
    pub(super) id: Option<String>,
    pub(super) tenant: Option<String>,
    pub(super) context: Context,
    pub(super) metadata: Value,
    pub(super) history: Arc<[Value]>,
    offered: Option<Vec<String>>,
    wait: Duration,
    pub(super) abort: AbortSignal,
    pub(super) can_be_aborted: bool,
}

impl ModelCall {
    /// The tool's name and its arguments as JSON text, just as the model sent them.
    pub fn new(tool: impl Into<String>, args: impl Into<String>) -> Self {
        Self {
            tool: tool.into(),
            args: args.into(),
            id: None,
            tenant: None,
            context: Context::default(),
            metadata: Value::Null,
            history: Arc::default(),
            offered: None,
            wait: Duration::ZERO,
            abort: AbortSignal::new(),
            can_be_aborted: false,
        }
    }

    /// Names the operation, in place of the tool's own way of naming it. Never use the model's
    /// tool-call ID, which changes on retry.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// As [`Operation::tenant`](crate::Operation::tenant). The repeat rule keeps tenants apart too.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// The conversation or run. Grants are kept by session.
    pub fn session(mut self, session: impl Into<String>) -> Self {
        self.context.session = Some(session.into());
        self
    }

    /// The user's message that began this turn. It must stay the same when the turn is retried.
    pub fn message_id(mut self, message_id: impl Into<String>) -> Self {
        self.context.message_id = Some(message_id.into());
        self
    }

    /// The model's tool-call ID, for the record.
    pub fn call_id(mut self, call_id: impl Into<String>) -> Self {
        self.context.call_id = Some(call_id.into()).filter(|id| !id.is_empty());
        self
    }

    /// The agent that is calling, which rules can match.
    pub fn agent(mut self, agent: impl Into<String>) -> Self {
        self.context.agent = Some(agent.into());
        self
    }

    /// The user on whose behalf it calls, which rules and grants can match.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.context.user = Some(user.into());
        self
    }

    /// Anything else for the tool to read. It is not stored.
    pub fn metadata(self, metadata: Value) -> Self {
        Self { metadata, ..self }
    }

    /// Lends the tool the messages so far. They are not stored.
    pub fn history(self, messages: impl Into<Arc<[Value]>>) -> Self {
        Self { history: messages.into(), ..self }
    }

    /// Denies this call unless its tool is one of these. With none, no tool is allowed.
    pub fn only(self, tools: &[&str]) -> Self {
        Self { offered: Some(tools.iter().map(|&tool| tool.to_owned()).collect()), ..self }
    }

    /// How long to wait for another caller or for a person's answer. By default it does not wait.
    pub fn wait(self, limit: Duration) -> Self {
        Self { wait: limit, ..self }
    }

    /// Lets `signal` withdraw this call. Abort it whenever you stop waiting for the reply, so that
    /// [`Tool::guard_retries`](crate::Tool::guard_retries) knows that the model has not seen it.
    pub fn abort_on(mut self, signal: &AbortSignal) -> Self {
        (self.abort, self.can_be_aborted) = (signal.clone(), true);
        self
    }

    /// Reads the arguments into their canonical form, so that `30.0` is an integer to the tool too.
    pub(super) fn parse_args(&self) -> Result<Value, String> {
        // Some model APIs send no text at all for a tool without arguments.
        let text = if self.args.trim().is_empty() { "{}" } else { &self.args };
        let mut canonical = Vec::new();
        let args = json::parse(text).map_err(|error| error.to_string())?;
        json::write_canonical(&args, &mut canonical).map_err(|error| error.to_string())?;
        serde_json::from_slice(&canonical).map_err(|error| error.to_string())
    }

    /// The request for a call of `tool`, which has no ID yet.
    pub(super) fn request(&self, tool: &ToolSpec) -> Request {
        let mut request = Request::of(tool);
        (request.context, request.gate.offered) = (self.context.clone(), self.offered.clone());
        (request.wait, request.abort) = (self.wait, self.abort.clone());
        request.tenant.clone_from(&self.tenant);
        request
    }
}

/// Leaves out whatever may hold secrets.
impl fmt::Debug for ModelCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelCall")
            .field("tool", &self.tool)
            .field("context", &self.context)
            .finish_non_exhaustive()
    }
}
