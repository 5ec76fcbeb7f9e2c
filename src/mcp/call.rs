//! One `tools/call`, from its arrival to the right to forward it, or to an answer from the journal.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::approval::Sought;
use super::catalog::Claims;
use super::naming::{self, Named, Series};
use super::object::Object;
use super::request::{ToolCall, refuse_twins};
use super::switchboard::{Desk, Event};
use super::{Proxy, answers};
use crate::error::{Error, Result};
use crate::journal::{Next, Operation, Outcome, Pending, Request};
use crate::operation::{OperationId, Repeat, check_name};
use crate::policy::mcp::Tool;
use crate::wait::Patience;

/// How long a call waits for another caller. Some clients give up after five seconds.
const USUAL_WAIT: Duration = Duration::from_secs(4);

/// A result as it is stored. There is none for a call that is never replayed.
pub(super) type Stored = Option<Box<RawValue>>;

pub(super) struct Call {
    pub(super) proxy: Arc<Proxy>,
    /// After the proxy, so that the journal can close as soon as the last desk has.
    pub(super) desk: Desk,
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

pub(super) fn attend(proxy: Arc<Proxy>, desk: Desk, request: ToolCall) {
    let tool = proxy.options.settings.tool(&request.tool);
    let (claims, vouched) = proxy.claims_and_vouched(&request.tool, &request.era);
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
        let patience = Patience::new(self.proxy.options.wait.unwrap_or(USUAL_WAIT));
        if self.proxy.options.policy.is_some() {
            refuse_twins(&self.request.args).map_err(|why| Error::invalid(why, "give only one"))?;
        }
        let mut approval = self.take_approval();
        let mut named = self.name()?;
        loop {
            // Nothing is recorded of a call that was withdrawn before its turn came.
            self.pause(Duration::ZERO);
            if self.is_cancelled || self.server_has_left {
                self.answer(answers::not_run());
                return Ok(());
            }
            let outcome = match self.pending(named.clone())?.step::<Stored>()? {
                Next::Run(begun) => return self.forward(begun),
                Next::Answer(outcome) => outcome,
                Next::Wait(..) => unreachable!("it is given no time to wait"),
            };
            let (is_by_content, pause) = (self.is_named_by_content(), patience.next_pause());
            match (&outcome, pause) {
                // An identical call has just taken this place in the series.
                (Outcome::Done(_) | Outcome::InProgress(_), _) if self.is_always_forwarded() => {
                    self.pause(pause.unwrap_or(Duration::from_millis(1)));
                    named = self.name()?;
                }
                (Outcome::Conflict(_), _) if is_by_content && self.rename(&mut named)? => {}
                (Outcome::InProgress(_), Some(pause)) => self.pause(pause),
                (Outcome::AwaitingApproval(report), _) => {
                    let question = report.question().expect("it is awaiting an answer to one");
                    match self.seek_approval(question, &mut approval, &patience)? {
                        Sought::Answered => {}
                        Sought::PutToClient => return Ok(()),
                        Sought::Unanswered => break self.answer(self.told(&outcome)),
                        Sought::Withdrawn => break self.answer(answers::withdrawn(question)),
                    }
                }
                _ => break self.answer(self.told(&outcome)),
            }
        }
        Ok(())
    }

    pub(super) fn is_named_by_content(&self) -> bool {
        self.request.operation_id.is_none() && self.tool.id.is_none()
    }

    pub(super) fn is_always_forwarded(&self) -> bool {
        self.is_named_by_content() && (self.claims.read_only || self.claims.idempotent)
    }

    fn is_safe_to_repeat(&self) -> bool {
        self.is_always_forwarded() || self.vouched.read_only || self.vouched.idempotent
    }

    fn name(&self) -> Result<Named> {
        let (ToolCall { tool, args, repeat, .. }, options) = (&self.request, &self.proxy.options);
        // Otherwise what a staging server has done could be replayed as the live one's.
        let scope =
            || if options.is_named { json!({ "server": options.name }) } else { Value::Null };
        if let Some(id) = &self.request.operation_id {
            return Ok((OperationId::new(id)?, scope()));
        }
        if let Some(template) = &self.tool.id {
            let id = template.fill(tool, args, &options.caller, uuid::Uuid::now_v7)?;
            let id = id.map_err(|why| Error::invalid(why, "correct the arguments"))?;
            return Ok((id, scope()));
        }
        let series = Series::new(&options.journal, &options.name, tool, args)?;
        if !self.is_always_forwarded() {
            return series.once(options.settings.retry_window, repeat.as_ref());
        }
        let fresh = naming::fresh(&options.name, tool)?;
        let is_allowed =
            options.policy.is_none() || self.pending(fresh.clone())?.is_allowed_outright();
        // An approval has to find its call again, so only a read that needs none has a new name.
        if self.claims.read_only && is_allowed { Ok(fresh) } else { series.anew(is_allowed) }
    }

    /// Returns whether that gave another name.
    fn rename(&self, named: &mut Named) -> Result<bool> {
        let new = self.name()?;
        Ok(std::mem::replace(named, new) != *named)
    }

    fn pending(&self, (id, scope): Named) -> Result<Pending> {
        let mut request = self.proxy.request(&id, &self.tool)?;
        let call_id = self.request.id.as_str().map_or(self.request.id.to_string(), str::to_owned);
        request.context.call_id = Some(call_id).filter(|id| check_name("", id).is_ok());
        (request.about.scope, request.about.read_only) = (scope, self.vouched.read_only);
        request.repeat = if self.is_safe_to_repeat() { Repeat::Always } else { Repeat::Never };
        request.reconciler = (self.tool.reconciler.clone())
            .map(|look_up| self.proxy.reconciler(look_up, self.request.era.clone()));
        let (tool, args) = (self.request.tool.clone(), self.request.args.clone());
        Pending::new(&self.proxy.options.journal, Operation::of_custom(request, tool, args))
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
        let _ = self.desk.reroute(&self.request.id, None);
        if !self.is_cancelled {
            self.proxy.client.send(answers::reply(&self.request, result));
        }
    }
}

impl Proxy {
    pub(super) fn request(&self, id: &OperationId, tool: &Tool) -> Result<Request> {
        let mut request = Request::new(id.as_str())?;
        request.context = self.options.caller.clone();
        request.gate.policy.clone_from(&self.options.policy);
        tool.secrets.iter().for_each(|field| request.secrets.declare(field.clone()));
        Ok(request)
    }
}
