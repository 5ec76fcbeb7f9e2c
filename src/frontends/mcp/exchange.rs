//! Forwards a call, and listens until the server has said what became of it.
//!
//! Neither a cancellation, nor a request for input, nor a task's handle says that.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::call::{Call, Stored};
use super::reply::{Blame, Meaning, Reply};
use super::switchboard::{Event, Route, Sequel};
use super::{Proxy, answers, schema};
use crate::error::Result;
use crate::journal::{Begun, EffectError, Late, Outcome, Turn};
use crate::policy::mcp::Errors;

/// How long a call stays in progress while the client is to come back for it.
const SEQUEL_LIMIT: Duration = Duration::from_secs(15 * 60);

/// How a reply is turned into an outcome.
struct Reading {
    tool: String,
    args: Value,
    is_read: bool,
    /// Not after a cancellation, which an error may be the answer to.
    errors_are_not_applied: bool,
    keeps_result: bool,
    /// Once the tool has asked for input or become a task, a refusal no longer shows it never ran.
    has_run: bool,
    /// Nor does it once the server has asked the client anything: the refusal may be the client's.
    server_requests: u64,
}

/// A call that is `unknown`, and whose reply would still settle it.
pub(super) struct Overdue {
    late: Late,
    reading: Reading,
}

enum Heard {
    /// With the line that the client is to get once the outcome is durable.
    Ending(Meaning, Vec<u8>),
    Silence(&'static str),
}

struct Exchange<'a> {
    call: &'a mut Call,
    reading: Reading,
    turn: Option<Turn>,
    /// Whether the server has a request of this call that it has not replied to.
    is_with_server: bool,
    give_up: Option<(Instant, &'static str)>,
}

impl Call {
    pub(super) fn forward(&mut self, begun: Begun, turn: Option<Turn>) -> Result<()> {
        turn.iter().filter(|_| !self.is_always_forwarded()).for_each(|it| self.waits_for(it.id()));
        self.pause(Duration::ZERO);
        let server_requests = self.proxy.board.server_requests();
        if self.is_cancelled || self.server_has_left || !self.proxy.server.send(&self.request.line)
        {
            let why =
                if self.is_cancelled { "the client withdrew it" } else { "the server has ended" };
            let outcome = begun.finish(Err(EffectError::not_applied(why)))?;
            self.answer(self.told(&outcome));
            return Ok(());
        }
        let reading = Reading {
            tool: self.request.tool.clone(),
            args: self.request.args.clone(),
            errors_are_not_applied: self.tool.errors_mean == Errors::NotApplied,
            is_read: self.vouched.read_only
                || (self.claims.read_only && self.is_always_forwarded()),
            server_requests,
            keeps_result: !self.is_always_forwarded(),
            has_run: false,
        };
        Exchange { call: self, reading, turn, is_with_server: true, give_up: None }.conclude(begun)
    }
}

impl Exchange<'_> {
    fn conclude(mut self, begun: Begun) -> Result<()> {
        let heard = self.listen();
        let Self { call, reading, turn, is_with_server, .. } = self;
        call.desk.expect_nothing();
        match heard {
            Heard::Ending(meaning, line) => {
                let error = match &meaning {
                    Meaning::Error { text, .. } => Some(text.clone()),
                    _ => None,
                };
                // A reply that could not be understood tells the caller nothing either.
                let is_told = match begun.finish(reading.result(&call.proxy, meaning))? {
                    Outcome::Done(_) => true,
                    outcome => matches!(outcome, Outcome::Unknown(_)) && error.is_some(),
                };
                call.deliver(&line, turn.filter(|_| is_told), error.as_deref());
            }
            Heard::Silence(why) if !reading.keeps_result && call.claims.read_only => {
                let outcome = begun.finish(Err(EffectError::not_applied(why)))?;
                if is_with_server && call.desk.reroute(&call.request.id, Some(Route::Pass)).is_ok()
                {
                    call.answer(call.told(&outcome));
                }
            }
            Heard::Silence(why) => {
                let (outcome, late) = begun.give_up(why)?;
                drop(turn);
                let overdue = Route::Overdue(Box::new(Overdue { late, reading }));
                if is_with_server {
                    match call.desk.reroute(&call.request.id, Some(overdue)) {
                        Err(Some(Route::Overdue(overdue))) => overdue.collect(call),
                        _ => call.answer(call.told(&outcome.map(|()| None))),
                    }
                }
            }
        }
        drain(call);
        Ok(())
    }

    fn listen(&mut self) -> Heard {
        loop {
            let left = self.give_up.map(|(at, _)| at.saturating_duration_since(Instant::now()));
            let Some(event) = self.call.desk.next(left.unwrap_or(Duration::MAX)) else {
                return Heard::Silence(self.give_up.map_or("no reply came", |(_, why)| why));
            };
            self.call.note(&event);
            if let Some(heard) = self.hear(event) {
                return heard;
            }
            if self.call.client_has_left && !self.is_with_server {
                return Heard::Silence("the client left before the call had finished");
            }
        }
    }

    fn hear(&mut self, event: Event) -> Option<Heard> {
        let proxy = self.call.proxy.clone();
        match event {
            Event::Reply(reply) => return self.hear_reply(reply.meaning(), reply),
            Event::TaskReply(reply, is_result) => {
                let meaning = match is_result {
                    true => Some(reply.meaning_as_result_of_task()),
                    false => reply.meaning_for_task(),
                };
                match meaning {
                    Some(meaning) => return Some(Heard::Ending(meaning, reply.line)),
                    None => self.pass_on(reply),
                }
            }
            Event::Continued(request) => {
                (self.call.request, self.call.is_cancelled) = (*request, false);
                (self.is_with_server, self.give_up) = (true, None);
                self.turn.iter().for_each(|turn| self.call.waits_for(turn.id()));
                proxy.server.send(&self.call.request.line);
            }
            // A server that never hears of it will reply in the end.
            Event::Cancelled(_) if !proxy.options.settings.forward_cancel => {}
            Event::Cancelled(line) => {
                proxy.server.send(line);
                self.reading.errors_are_not_applied = false;
                let limit = Instant::now().checked_add(proxy.options.settings.cancel_grace);
                let why = "the client cancelled it, and the server has not said how far it got";
                self.give_up = self.give_up.or(limit.map(|at| (at, why)));
            }
            Event::ServerLeft => return Some(Heard::Silence("the server ended without replying")),
            Event::ClientLeft | Event::Answered(_) => {}
        }
        None
    }

    fn hear_reply(&mut self, meaning: Meaning, reply: Reply) -> Option<Heard> {
        let request = &self.call.request;
        self.is_with_server = false;
        self.call.desk.expect(match meaning {
            Meaning::InputRequired(_) | Meaning::Task(_) if self.call.is_cancelled => {
                self.call.proxy.client.send(reply.line);
                return Some(Heard::Silence("the client cancelled it before it had finished"));
            }
            Meaning::InputRequired(state) => Sequel::Continuation {
                tool: request.tool.clone(),
                args: request.args.clone(),
                state,
            },
            Meaning::Task(task) => Sequel::Task(task),
            ending => return Some(Heard::Ending(ending, reply.line)),
        });
        self.reading.has_run = true;
        self.pass_on(reply);
        None
    }

    fn pass_on(&mut self, reply: Reply) {
        let why = "the client did not come back to finish it";
        self.give_up = Some((Instant::now() + SEQUEL_LIMIT, why));
        self.call.proxy.client.send(reply.line);
    }
}

/// Deals with what was sent to a desk just as it stopped listening.
fn drain(call: &mut Call) {
    while let Some(event) = call.desk.next(Duration::ZERO) {
        match event {
            Event::Reply(reply) | Event::TaskReply(reply, _) => {
                call.proxy.client.send(reply.line);
            }
            Event::Continued(request) => {
                (call.request, call.is_cancelled) = (*request, false);
                call.answer(answers::too_late());
            }
            Event::Cancelled(_) | Event::Answered(_) | Event::ClientLeft | Event::ServerLeft => {}
        }
    }
}

impl Reading {
    fn result(&self, proxy: &Proxy, meaning: Meaning) -> std::result::Result<Stored, EffectError> {
        match meaning {
            Meaning::Result(result) => Ok(self.keeps_result.then_some(result)),
            Meaning::Error { text, blame } => {
                let has_run = self.has_run || proxy.board.server_requests() != self.server_requests;
                let did_nothing = match blame {
                    Blame::Elsewhere => false,
                    _ if self.errors_are_not_applied => true,
                    Blame::Request => !has_run,
                    Blame::PerhapsRequest => !has_run && self.is_ill_formed(proxy),
                    Blame::Tool => false,
                };
                let reason = format!("the server answered: {text}");
                match did_nothing || self.is_read {
                    true => Err(EffectError::not_applied(reason)),
                    false => Err(reason.into()),
                }
            }
            Meaning::InputRequired(_) | Meaning::Task(_) => {
                Err("the server did not finish it".into())
            }
            Meaning::Unreadable => Err("the server's reply could not be understood".into()),
        }
    }

    /// Whether the server's own list shows that it has no such tool, or forbids these arguments.
    fn is_ill_formed(&self, proxy: &Proxy) -> bool {
        match proxy.catalog.schema(&self.tool) {
            Some(schema) => schema::forbids(&schema, &self.args),
            None => proxy.catalog.lacks(&self.tool),
        }
    }
}

impl Overdue {
    pub(super) fn settle(self, proxy: &Proxy, reply: &Reply) {
        let result = self.reading.result(proxy, reply.meaning());
        match self.late.finish(&proxy.options.journal, result) {
            Ok(()) => drop(proxy.client.send(&reply.line)),
            Err(error) => tracing::warn!(%error, hint = error.hint(), "a reply came too late"),
        }
    }

    /// The reply came while the call was being given up, and is at its desk.
    fn collect(self, call: &Call) {
        let mut events = std::iter::from_fn(|| call.desk.next(Duration::ZERO));
        if let Some(Event::Reply(reply)) = events.find(|event| matches!(event, Event::Reply(_))) {
            self.settle(&call.proxy, &reply);
        }
    }
}
