//! What a caller asks for.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use opentelemetry::trace::SpanContext;
use serde::Serialize;
use serde_json::Value;

use super::client::{Client, Receipt};
use super::question::Approver;
use super::reconciler::Reconciler;
use super::spec::{RepeatTraits, ToolSpec};
use super::traceparent;
use crate::effects::{AbortSignal, Deadline};
use crate::error::{Error, Result};
use crate::model::http::{HttpProfile, Profiles};
use crate::model::ignored::IgnoredArgs;
use crate::model::template::Template;
use crate::model::{
    Context, Declaration, LongestRun, Moment, OperationId, OperationState, Origin, OutwardCommand,
    Repeat, Secrets, check_name, json,
};
use crate::policy::{Access, Dialect, Rules};
use crate::store::Store;
use crate::wait::millis;

/// One business fact that is to happen at most once, and the options for this call of it.
///
/// The ID names the fact, such as `refund:order-17`, and must be the same on every retry. A random
/// run ID or a model's tool-call ID will not do, since those change. Calls with the same ID must
/// have the same tool and arguments; the options may differ.
///
/// `K` is the kind of effect: the caller's own code ([`Custom`]), [`Files`](crate::Files), a
/// [`Command`](crate::Command), a [`ToolCall`](crate::ToolCall) or an [`Undo`](crate::Undo).
///
/// ```
/// use std::time::Duration;
/// use action_journal::Operation;
/// use serde_json::json;
///
/// let refund = Operation::new("refund:order-17", "refund", &json!({"cents": 5000, "pin": 1234}))?
///     .session("support-812")
///     .secret("pin")
///     .wait(Duration::from_secs(10));
/// assert_eq!(refund.id(), "refund:order-17");
/// # Ok::<(), action_journal::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "an operation does nothing until a journal runs it"]
pub struct Operation<K = Custom> {
    pub(crate) request: Request,
    pub(crate) kind: K,
}

/// The kind of [`Operation`] whose effect is the caller's own code.
#[derive(Clone, Debug)]
pub struct Custom {
    pub(crate) tool: String,
    pub(crate) args: Value,
}

/// What every kind of operation has.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) id: OperationId,
    pub(crate) naming: Naming,
    /// The template that makes its ID, if one does.
    pub(crate) template: Option<Template>,
    /// Is part of `id` once that is given.
    pub(crate) tenant: Option<String>,
    /// JSON pointers to the arguments that have their default values.
    pub(crate) at_default: Vec<String>,
    /// These are recorded and judged, but are not in the fingerprint.
    pub(crate) ignored_args: IgnoredArgs,
    pub(crate) context: Context,
    /// The span that the call is made in. Once the call has begun, it is the call's own.
    pub(crate) trace: Option<SpanContext>,
    pub(crate) wait: Duration,
    pub(crate) abort: AbortSignal,
    pub(crate) secrets: Secrets,
    pub(crate) repeat: Repeat,
    /// Set if all its effects are HTTP requests that are recorded.
    pub(crate) http: Option<Profiles>,
    pub(crate) longest_run: Option<Duration>,
    /// Set just before an attempt with a longest run is recorded.
    pub(crate) deadline: Option<Deadline>,
    pub(crate) reconciler: Option<Reconciler>,
    pub(crate) declaration: Option<Declaration>,
    pub(crate) gate: Gate,
    pub(crate) about: About,
}

/// Where a call's ID comes from. Until it is `Given`, the request's `id` is only a placeholder.
#[derive(Clone, Debug)]
pub(crate) enum Naming {
    Given,
    Template(Template),
    ByRepeatRule(Box<Unnamed>),
    Missing,
}

/// What the repeat rule is told about a call that has no business ID.
#[derive(Clone, Debug)]
pub(crate) struct Unnamed {
    pub(crate) client: Client,
    pub(crate) traits: RepeatTraits,
    /// The arguments without any that only spell out a default, if the defaults are known.
    pub(crate) plain_args: Option<Value>,
    /// The earliest time at which the caller may have decided on it. A reply that was sent later
    /// cannot have been seen.
    pub(crate) made_at: Timestamp,
    pub(crate) receipt: Receipt,
}

/// Who has a say in a call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gate {
    pub(crate) policy: Option<Arc<dyn Rules>>,
    #[cfg(feature = "policy")]
    pub(crate) commands: crate::policy::commands::CommandTable,
    pub(crate) approver: Option<Approver>,
    /// A narrower list of tools, for this one call.
    pub(crate) offered: Option<Vec<String>>,
    /// Whether the call is itself a question, which only a person can answer.
    pub(crate) is_question: bool,
    /// Whether the call only carries on what was asked earlier, and never begins afresh.
    pub(crate) resumes: bool,
    /// Whether the caller puts a policy's question to a person itself, once the call is on record.
    pub(crate) caller_asks: bool,
    /// Whether the call says that it brings the input which a server has asked for.
    pub(crate) brings_input: bool,
}

/// What a tool of the host's own says of one call.
#[derive(Clone, Debug, Default)]
pub(crate) struct About {
    pub(crate) read_only: bool,
    /// The root, and paths relative to it as the caller gave them.
    pub(crate) paths: Option<(String, Vec<String>)>,
    pub(crate) destinations: Vec<String>,
    pub(crate) preview: String,
    /// What is fingerprinted besides its arguments.
    pub(crate) scope: Value,
    /// Set if the repeat rule has named it.
    pub(crate) origin: Option<Origin>,
    /// The client whose writes the repeat rule is to count it among.
    pub(crate) written_by: Option<Client>,
    /// Whether its ID was made for this one call, so that nothing will retry it.
    pub(crate) is_always_new: bool,
    /// Whether it is such a call of a program that only reads. A policy or a pause still applies.
    pub(crate) is_reading_command: bool,
    /// Why the call makes no sense, if it does not.
    pub(crate) invalid: Option<String>,
    pub(crate) judged_as: Option<Box<JudgedAs>>,
    pub(crate) outward: Vec<OutwardCommand>,
    /// Is recorded with each attempt as it is, so it must be small and hold no secret.
    pub(crate) witness: Option<Arc<Value>>,
}

/// What a policy is shown of a coding agent's call, which the agent carries out itself.
#[derive(Clone, Debug)]
pub(crate) struct JudgedAs {
    pub(crate) tool: String,
    pub(crate) access: Access,
    /// The workspace. The call may reach outside it.
    pub(crate) root: String,
    /// Where a command starts.
    pub(crate) folder: String,
    /// Absolute paths, each with the built-in tool that would do the same to it.
    pub(crate) files: Vec<(&'static str, PathBuf)>,
    pub(crate) line: Option<(Dialect, String)>,
}

impl Operation {
    /// An operation for [`Journal::run`](crate::Journal::run).
    ///
    /// # Errors
    ///
    /// If the ID or the tool name is not 1 to 512 bytes without control characters, or the
    /// arguments are over 64 MiB or 64 levels deep, repeat a key, or hold a number that JSON cannot
    /// hold exactly.
    pub fn new<A: Serialize + ?Sized>(
        id: impl AsRef<str>,
        tool: impl Into<String>,
        args: &A,
    ) -> Result<Self> {
        Self::custom(id.as_ref(), tool.into(), || json::from_serialize(args))
    }

    /// Like [`new`](Self::new), for arguments that are JSON text, as a model sends them. Parsing
    /// the text first would hide a repeated key or a rounded number.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new), and if the text is not JSON.
    pub fn from_json(id: impl AsRef<str>, tool: impl Into<String>, args: &str) -> Result<Self> {
        Self::custom(id.as_ref(), tool.into(), || json::parse(args))
    }

    /// A call of a declared tool, with arguments in JSON text. Its ID comes from the tool's template
    /// when it runs, or from [`with_id`](Self::with_id). See [`ToolSpec`] for an example.
    ///
    /// # Errors
    ///
    /// As for [`from_json`](Self::from_json).
    pub fn of(tool: &ToolSpec, args: &str) -> Result<Self> {
        Ok(Self::of_custom(Request::of(tool), tool.name.clone(), json::parse(args)?))
    }

    /// Names the operation, in place of its tool's template.
    ///
    /// # Errors
    ///
    /// If the ID is not 1 to 512 bytes without control characters.
    pub fn with_id(mut self, id: impl AsRef<str>) -> Result<Self> {
        let request = &mut self.request;
        request.set_id(OperationId::new(id.as_ref())?.within(request.tenant.as_deref())?);
        request.template = None;
        Ok(self)
    }

    /// Says that the argument at this JSON pointer, such as `/notify`, has its default value. The call
    /// then also matches a record that lacks the argument, so a parameter can be added to a tool
    /// without making its older IDs conflict.
    ///
    /// ```
    /// use action_journal::{Journal, Operation};
    /// use serde_json::json;
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    ///
    /// let older = Operation::new("refund:r-1", "refund", &json!({"cents": 5000}))?;
    /// assert_eq!(journal.run(older, |_| Ok(()))?.name(), "done");
    /// let newer = Operation::new("refund:r-1", "refund", &json!({"cents": 5000, "notify": true}))?;
    /// assert_eq!(journal.run::<()>(newer.at_default("/notify"), |_| unreachable!())?.name(), "done");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn at_default(mut self, pointer: impl Into<String>) -> Self {
        self.request.at_default.push(pointer.into());
        self
    }

    /// Masks the secrets in `values` wherever the call's errors or its result repeat them. It is for
    /// what the effect is given besides its arguments, such as a client's settings. The values are
    /// neither fingerprinted nor stored.
    pub fn also_mask(mut self, values: &Value) -> Self {
        self.request.secrets.mask_args(values);
        self
    }

    pub(crate) fn of_custom(request: Request, tool: String, args: Value) -> Self {
        Self { request, kind: Custom { tool, args } }
    }

    fn custom(id: &str, tool: String, args: impl FnOnce() -> Result<Value>) -> Result<Self> {
        let request = Request::new(id)?;
        check_name("tool name", &tool)?;
        Ok(Self { request, kind: Custom { tool, args: args()? } })
    }

    /// Declares that every effect of the call is an HTTP request through `ReqwestClient`, or through
    /// another transport that uses [`Attempt::http`](crate::Attempt::http).
    ///
    /// The attempt is then `failed` if no request can have applied. One that may have is sent again
    /// by the next call, if its provider honours its idempotency key. `profiles` say which providers
    /// do, besides Stripe.
    pub fn http(mut self, profiles: impl IntoIterator<Item = HttpProfile>) -> Self {
        self.request.http = Some(Profiles::new(profiles));
        self
    }

    /// How to find out whether an interrupted attempt applied. It takes the place of one that is
    /// registered for the tool.
    pub fn reconciler(mut self, reconciler: Reconciler) -> Self {
        self.request.reconciler = Some(reconciler);
        self
    }
}

impl<K> Operation<K> {
    /// The operation ID. It is `"?"` while a template has yet to make it.
    pub fn id(&self) -> &str {
        self.request.id.as_str()
    }

    /// Keeps this call's ID apart from the same ID of other tenants, such as the shops that one
    /// program serves. The ID on record, which outcomes report and queries take, is `tenant:NAME/ID`.
    ///
    /// ```
    /// # use action_journal::Operation;
    /// let refund = Operation::new("refund:r-1", "refund", &5000)?.tenant("acme")?;
    /// assert_eq!(refund.id(), "tenant:acme/refund:r-1");
    /// # Ok::<(), action_journal::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the call already has a tenant, the name is not fit to be an ID, or the whole ID would be
    /// longer than 512 bytes.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Result<Self> {
        let (request, tenant) = (&mut self.request, tenant.into());
        if let Some(first) = &request.tenant {
            let message = format!("the call already has the tenant {first:?}");
            return Err(Error::invalid(message, "name one tenant for each call"));
        }
        let id = request.id.clone().within(Some(&tenant))?;
        if matches!(request.naming, Naming::Given) {
            request.id = id;
        }
        request.tenant = Some(tenant);
        Ok(self)
    }

    /// How long to wait for another caller who is running this operation, for a person's answer,
    /// or for a settle time to pass. By default the call does not wait.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.request.wait = limit;
        self
    }

    /// Declares that running the effect again does no harm, so a call may go ahead after an
    /// `unknown` attempt. File effects ignore this, and go by their own evidence.
    pub fn idempotent(mut self) -> Self {
        self.request.repeat = Repeat::Always;
        self
    }

    /// Like [`idempotent`](Self::idempotent), but only for `window` from the first attempt. Use it
    /// for a provider that forgets idempotency keys, with a margin below the time that it promises.
    pub fn idempotent_for(mut self, window: Duration) -> Self {
        self.request.repeat = Repeat::WithinMs(millis(window));
        self
    }

    /// Declares that an attempt never acts for longer than `time`. If its machine is lost, a
    /// [`Reconciler`] on any other can then settle it, once `time` and the settle time have passed.
    ///
    /// When the time is up, the effect does not start, a command is killed, an async effect is
    /// dropped, and no further [recorded request](Operation::http) leaves. A closure cannot be
    /// stopped, so it has to keep to [`Attempt::time_left`](crate::Attempt::time_left).
    ///
    /// This is your word, and no proof: a frozen process can wake and act after its retry has. The
    /// operation then gets the status [`Duplicate`](crate::Status::Duplicate).
    ///
    /// ```
    /// use std::time::Duration;
    /// use action_journal::{Journal, Operation};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// # fn refund_with_timeout(_: Option<Duration>) -> std::io::Result<u32> { Ok(1) }
    ///
    /// let refund = Operation::new("refund:17", "refund", &5000)?.longest_run(Duration::from_secs(60));
    /// let outcome = journal.run(refund, |attempt| Ok(refund_with_timeout(attempt.time_left())?))?;
    /// assert_eq!(outcome.name(), "done");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn longest_run(mut self, time: Duration) -> Self {
        self.request.longest_run = Some(time);
        self
    }

    /// Keeps an argument out of the journal: a field of this name at any depth, or the one at this
    /// JSON pointer. It still counts for the fingerprint. Fields with names such as `password` and
    /// `api_key`, and well-known token shapes, are masked without being declared.
    pub fn secret(mut self, field: impl Into<String>) -> Self {
        self.request.secrets.declare(field.into());
        self
    }

    /// Whom to put a question to, in this process, once it is on record.
    pub fn approver(mut self, approver: Approver) -> Self {
        self.request.gate.approver = Some(approver);
        self
    }

    /// Lets `signal` withdraw this call.
    pub fn abort_on(mut self, signal: &AbortSignal) -> Self {
        self.request.abort = signal.clone();
        self
    }

    /// Records the conversation or run that makes this call.
    pub fn session(mut self, session: impl Into<String>) -> Self {
        self.request.context.session = Some(session.into());
        self
    }

    /// Records the agent that makes this call.
    pub fn agent(mut self, agent: impl Into<String>) -> Self {
        self.request.context.agent = Some(agent.into());
        self
    }

    /// Records the user on whose behalf this call is made.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.request.context.user = Some(user.into());
        self
    }

    /// Records the model's tool-call ID, or any other ID of this one call.
    pub fn call_id(mut self, call_id: impl Into<String>) -> Self {
        self.request.context.call_id = Some(call_id.into());
        self
    }

    /// Records the user's message that this call is in answer to.
    pub fn message_id(mut self, message_id: impl Into<String>) -> Self {
        self.request.context.message_id = Some(message_id.into());
        self
    }

    /// Makes this call inside the span that a W3C `traceparent` names, and records its trace. Text
    /// that is not valid is ignored. By default a call is made inside the current span. See
    /// [`SpanStart`](crate::SpanStart) for an example.
    pub fn traceparent(mut self, traceparent: &str) -> Self {
        self.request.trace = traceparent::parse(traceparent);
        self
    }
}

/// Leaves the arguments out, since they may hold secrets.
impl<K> fmt::Debug for Operation<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("id", &self.id()).finish_non_exhaustive()
    }
}

impl Request {
    pub(crate) fn new(id: &str) -> Result<Self> {
        OperationId::new(id).map(|id| Self::with(id, Naming::Given))
    }

    /// A call of `tool`, which has no ID yet.
    pub(crate) fn of(tool: &ToolSpec) -> Self {
        let naming = tool.template.clone().map_or(Naming::Missing, Naming::Template);
        let mut request = Self::with(OperationId::new("?").expect("it is valid"), naming);
        request.template.clone_from(&tool.template);
        request.declare(tool);
        request
    }

    fn with(id: OperationId, naming: Naming) -> Self {
        let (context, wait, secrets, repeat, reconciler, declaration, gate, about) =
            Default::default();
        let abort = AbortSignal::new();
        Self {
            id,
            naming,
            template: None,
            tenant: None,
            at_default: Vec::new(),
            ignored_args: IgnoredArgs::default(),
            context,
            trace: None,
            wait,
            abort,
            secrets,
            repeat,
            http: None,
            longest_run: None,
            deadline: None,
            reconciler,
            declaration,
            gate,
            about,
        }
    }

    /// Adds what is declared about the call's tool.
    pub(crate) fn declare(&mut self, tool: &ToolSpec) {
        tool.secrets.iter().for_each(|field| self.secrets.declare(field.clone()));
        (self.repeat, self.declaration, self.about.read_only) =
            (tool.repeat, tool.declaration, tool.read_only);
        self.reconciler.clone_from(&tool.reconciler);
        self.http.clone_from(&tool.http);
        self.longest_run = tool.longest_run;
    }

    /// Starts to count the longest run, if there is one, and returns it as it is recorded.
    ///
    /// The executor begins before the store's clock is read. So its own time is always up first,
    /// however slow that reading or the commit is, and whatever its own clock shows.
    pub(super) fn start_longest_run(&mut self, store: &dyn Store) -> Result<Option<LongestRun>> {
        let Some(time) = self.longest_run else { return Ok(None) };
        self.deadline = Some(Deadline::starting_now(time));
        let Moment { wall: from, uptime } = store.clock()?;
        Ok(Some(LongestRun { ms: millis(time), from, uptime }))
    }

    /// Whether this call may run although an earlier attempt may have applied.
    pub(super) fn may_repeat(&self, state: &OperationState, now: Moment) -> bool {
        self.repeat.is_safe(state, now) || (self.http.is_some() && state.resend_is_safe(now))
    }

    pub(crate) fn set_id(&mut self, id: OperationId) {
        (self.id, self.naming) = (id, Naming::Given);
    }
}
