//! One `tools/call`, from its arrival to the right to forward it, or to an answer from the journal.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::approval::{Dialog, Sought};
use super::catalog::Claims;
use super::object::Object;
use super::request::{ToolCall, refuse_twins};
use super::switchboard::{Event, Inbox};
use super::{Proxy, answers, schema};
use crate::error::{Error, Result};
use crate::journal::{Begun, Judged, Next, Operation, Outcome, Pending, Request, Turn, Unnamed};
use crate::model::{OperationId, Repeat, check_name};
use crate::policy::mcp::Tool;
use crate::wait::WaitLimit;

/// How long a call waits for another caller. Some clients give up after five seconds.
const USUAL_WAIT: Duration = Duration::from_secs(4);

/// A result as it is stored. There is none for a call that is never replayed.
pub(super) type Stored = Option<Box<RawValue>>;

pub(super) struct Call {
    pub(super) proxy: Arc<Proxy>,
    /// After the proxy, so that the journal can close as soon as the last desk has.
    pub(super) desk: Inbox,
    /// The client's latest request in it.
    pub(super) request: ToolCall,
    pub(super) tool: Arc<Tool>,
    /// Decides how it is named.
    pub(super) claims: Claims,
    /// Decides what it may do: the claims as far as the configuration makes or trusts them.
    pub(super) vouched: Claims,
    pub(super) is_cancelled: bool,
    pub(super) client_has_left: bool,
    pub(super) server_has_left: bool,
}

/// Which operation a call is.
enum Name {
    /// The client or a template has given it a business ID.
    Business(OperationId),
    ByRepeatRule(Turn),
}

pub(super) fn attend(proxy: Arc<Proxy>, desk: Inbox, request: ToolCall) {
    let (tool, claims, vouched) = proxy.describe(&request.tool, &request.era);
    let mut call = Call {
        is_cancelled: false,
        client_has_left: false,
        server_has_left: false,
        proxy,
        desk,
        request,
        tool,
        claims,
        vouched,
    };
    if let Err(error) = call.run() {
        tracing::warn!(%error, hint = error.hint(), "a call of {} went wrong", call.request.tool);
        call.answer(answers::trouble(&error));
    }
}

impl Call {
    fn run(&mut self) -> Result<()> {
        if self.proxy.options.policy.is_some() {
            refuse_twins(&self.request.args).map_err(|why| Error::invalid(why, "give only one"))?;
        }
        let mut dialog = self.take_approval();
        // A release that comes with its call is judged and recorded like one that comes alone.
        if let Some(release) = self.request.release(self.proxy.guard.release_tool()) {
            let call = self.switch_to(release);
            let Some((begun, _)) = self.admit(&mut dialog)? else { return Ok(()) };
            match self.release(begun)? {
                Outcome::Done(_) => drop(self.switch_to(call)),
                refusal => {
                    self.answer(answers::release(&refusal));
                    return Ok(());
                }
            }
        }
        match self.admit(&mut dialog)? {
            Some((begun, _)) if self.request.tool == self.proxy.guard.release_tool() => {
                self.release(begun).map(|outcome| self.answer(answers::release(&outcome)))
            }
            Some((begun, turn)) => self.forward(begun, turn),
            None => Ok(()),
        }
    }

    /// Returns the request that it was about until now.
    fn switch_to(&mut self, request: ToolCall) -> ToolCall {
        (self.tool, self.claims, self.vouched) = self.proxy.describe(&request.tool, &request.era);
        std::mem::replace(&mut self.request, request)
    }

    fn release(&self, begun: Begun) -> Result<Outcome<String>> {
        let traits_of = |tool: &str| {
            let (settings, claims, _) = self.proxy.describe(tool, &self.request.era);
            self.proxy.traits(&settings, claims)
        };
        begun.finish(self.proxy.guard.release(&self.request.args, &traits_of))
    }

    /// `None` if the call has been answered, and is not to run.
    fn admit(&mut self, dialog: &mut Dialog) -> Result<Option<(Begun, Option<Turn>)>> {
        let wait_limit = WaitLimit::new(self.proxy.options.wait.unwrap_or(USUAL_WAIT));
        let Some(name) = self.name(&wait_limit)? else { return Ok(None) };
        let answer = loop {
            if self.is_withdrawn() {
                break answers::not_run();
            }
            let outcome = match self.pending(&name)?.step::<Stored>()? {
                Next::Run(begun) => return Ok(Some((begun, name.into_turn()))),
                Next::Answer(outcome) => outcome,
                Next::Wait(..) => unreachable!("it is given no time to wait"),
            };
            match (&outcome, wait_limit.next_pause()) {
                (Outcome::InProgress(_), Some(pause)) => self.pause(pause),
                (Outcome::AwaitingApproval(report), _) => {
                    let question = report.question().expect("it is awaiting an answer to one");
                    match self.seek_approval(question, dialog, &wait_limit)? {
                        Sought::Answered => {}
                        Sought::PutToClient(result) => break result,
                        Sought::Unanswered => break self.told(&outcome),
                        Sought::Withdrawn => break answers::withdrawn(question),
                    }
                }
                _ => break self.told(&outcome),
            }
        };
        drop(name);
        self.answer(answer);
        Ok(None)
    }

    /// Nothing is recorded of a call that was withdrawn before its turn came.
    fn is_withdrawn(&mut self) -> bool {
        self.pause(Duration::ZERO);
        self.is_cancelled || self.server_has_left
    }

    pub(super) fn has_business_id(&self) -> bool {
        self.request.operation_id.is_some() || self.tool.id.is_some()
    }

    pub(super) fn is_always_forwarded(&self) -> bool {
        !self.has_business_id() && (self.claims.read_only || self.claims.idempotent)
    }

    /// `None` if the repeat rule has answered the call.
    fn name(&mut self, wait_limit: &WaitLimit) -> Result<Option<Name>> {
        let (ToolCall { tool, args, .. }, options) = (&self.request, &self.proxy.options);
        if let Some(id) = &self.request.operation_id {
            return Ok(Some(Name::Business(OperationId::new(id)?)));
        }
        if let Some(template) = &self.tool.id {
            let id = template.fill(tool, args, &options.caller, uuid::Uuid::now_v7)?;
            let id = id.map_err(|why| Error::invalid(why, "correct the arguments"))?;
            return Ok(Some(Name::Business(id)));
        }
        // An approval has to find its call again, so only a call that needs none has a unique name.
        if self.is_always_forwarded() {
            let name = Name::ByRepeatRule(self.proxy.guard.unique_turn(tool)?);
            if options.policy.is_none() || self.pending(&name)?.is_allowed_outright() {
                return Ok(Some(name));
            }
        }
        Ok(self.take_turn(wait_limit)?.map(Name::ByRepeatRule))
    }

    fn take_turn(&mut self, wait_limit: &WaitLimit) -> Result<Option<Turn>> {
        let (proxy, request) = (self.proxy.clone(), self.journal_request()?);
        let plain_args = (proxy.catalog.schema(&self.request.tool))
            .map(|schema| schema::without_defaults(&schema, &self.request.args));
        let answer = loop {
            if self.is_withdrawn() {
                break answers::not_run();
            }
            let ToolCall { tool, args, made_at, .. } = &self.request;
            let (traits, plain_args) =
                (proxy.traits(&self.tool, self.claims), plain_args.as_ref().unwrap_or(args));
            let call =
                Unnamed { tool, args, plain_args, traits, request: &request, made_at: *made_at };
            let so_far = match proxy.guard.judge::<Stored>(&call)? {
                Judged::Run(turn, recorded_args) => {
                    recorded_args.into_iter().for_each(|args| self.request.respell(args));
                    return Ok(Some(turn));
                }
                Judged::Answer(outcome, None) => break self.told(&outcome),
                Judged::Answer(outcome, Some(turn)) => {
                    self.waits_for(turn.id());
                    if let Some(line) = self.reply(self.told(&outcome)) {
                        self.deliver(line.as_bytes(), Some(turn), None);
                    }
                    return Ok(None);
                }
                Judged::Joining(id, outcome) => {
                    self.waits_for(&id);
                    outcome
                }
                Judged::Wait(outcome) => outcome,
            };
            match wait_limit.next_pause() {
                Some(pause) => self.pause(pause),
                None => break self.told(&so_far),
            }
        };
        self.answer(answer);
        Ok(None)
    }

    /// All but its name.
    fn journal_request(&self) -> Result<Request> {
        let mut request = self.proxy.request(&self.tool)?;
        let call_id = self.request.id.as_str().map_or(self.request.id.to_string(), str::to_owned);
        request.context.call_id = Some(call_id).filter(|id| check_name("", id).is_ok());
        request.about.read_only = self.vouched.read_only;
        if !self.claims.read_only {
            self.proxy.guard.watch(&mut request);
        }
        request.reconciler = (self.tool.reconciler.clone())
            .map(|look_up| self.proxy.reconciler(look_up, self.request.era.clone()));
        Ok(request)
    }

    fn pending(&self, name: &Name) -> Result<Pending> {
        let (mut request, options) = (self.journal_request()?, &self.proxy.options);
        match name {
            Name::ByRepeatRule(turn) => turn.name(&mut request),
            Name::Business(id) => {
                let is_safe = self.vouched.read_only || self.vouched.idempotent;
                request.id = id.clone();
                request.repeat = if is_safe { Repeat::Always } else { Repeat::Never };
                // Otherwise what a staging server has done could be replayed as the live one's.
                request.about.scope =
                    if options.is_named { json!({ "server": options.name }) } else { Value::Null };
            }
        }
        let (tool, args) = (self.request.tool.clone(), self.request.args.clone());
        Pending::new(&options.journal, Operation::of_custom(request, tool, args))
    }

    /// Waits up to `limit`, before the call has been forwarded.
    pub(super) fn pause(&mut self, limit: Duration) {
        let mut event = self.desk.next(limit);
        while let Some(one) = event {
            self.note(&one);
            event = self.desk.next(Duration::ZERO);
        }
    }

    pub(super) fn note(&mut self, event: &Event) {
        match event {
            Event::Cancelled(_) => self.is_cancelled = true,
            Event::ClientLeft => self.client_has_left = true,
            Event::ServerLeft => self.server_has_left = true,
            Event::Reply(_) | Event::TaskReply(..) | Event::Continued(_) | Event::Answered(_) => {}
        }
    }

    pub(super) fn told(&self, outcome: &Outcome<Stored>) -> Object {
        answers::outcome(outcome, self)
    }

    /// Answers in the server's place, unless the client wants no answer.
    pub(super) fn answer(&self, result: Object) {
        self.reply(result).map(|line| self.proxy.client.send(line));
    }

    /// Frees the request's ID. `None` if the client wants no answer.
    fn reply(&self, result: Object) -> Option<String> {
        let _ = self.desk.reroute(&self.request.id, None);
        (!self.is_cancelled).then(|| answers::reply(&self.request, result))
    }
}

impl Name {
    fn into_turn(self) -> Option<Turn> {
        if let Self::ByRepeatRule(turn) = self { Some(turn) } else { None }
    }
}

impl Proxy {
    /// A request that has yet to be given its ID.
    pub(super) fn request(&self, tool: &Tool) -> Result<Request> {
        let mut request = Request::new("unnamed")?;
        request.context = self.options.caller.clone();
        request.gate.policy.clone_from(&self.options.policy);
        tool.secrets.iter().for_each(|field| request.secrets.declare(field.clone()));
        Ok(request)
    }
}
