//! The repeat rule for the outward commands of a coding agent.
//!
//! Commands are compared, and not whole shell lines, because a model that retries
//! `git push && gh pr create` often retries only its second half.

use std::time::Duration;

use super::history::EarlierCall;
use super::session::Session;
use crate::engine::handle::Engine;
use crate::error::{Error, Result};
use crate::model::repeat_rule::{
    Earlier, Facts, RETRY_WINDOW, Ruling, Seen, Writes, may_be_reworded, rule,
};
use crate::model::{CallerEvent, ErrorWording, OperationId, OutwardCommand, Secrets, State, Tag};
use crate::store::Commit;
use crate::sys::now;
use crate::wait::WaitLimit;

/// Some agents report one call's end while they announce the next.
const REPORT_LIMIT: Duration = Duration::from_secs(2);

/// How many of a session's latest outward calls a new one is compared with.
const MOST_COMPARED: usize = 1000;

pub(crate) const NEVER_REPORTED: &str =
    "the agent never reported its end, so it was interrupted, killed or refused";

/// Why a call must not run.
pub(crate) struct Hold {
    pub(crate) earlier: EarlierCall,
    pub(crate) outcome: Earlier,
    pub(crate) is_identical: bool,
}

impl Session {
    /// Judges a call that would run `commands`, and records any hold. The caller holds the
    /// session's lock.
    pub(crate) fn hold(&mut self, commands: &[OutwardCommand], user: &str) -> Result<Option<Hold>> {
        let mut first = None;
        for command in commands {
            let Some(hold) = self.judge(command, user)? else { continue };
            let (id, scope, call) = (&hold.earlier.id, self.scope(), command.key);
            if !hold.earlier.held_calls(scope).any(|held| held == call) {
                // Another session's call must still be found once it has been settled.
                self.watch(id)?;
                self.engine.note_caller(id, CallerEvent::Held { scope, call }, Commit::Durable)?;
            }
            first.get_or_insert(hold);
        }
        Ok(first)
    }

    fn judge(&self, command: &OutwardCommand, user: &str) -> Result<Option<Hold>> {
        let (key, scope) = (command.key, self.scope());
        let runs = |call: &EarlierCall, is_match: &dyn Fn(&OutwardCommand) -> bool| {
            let mut commands = call.state.intent.outward.iter();
            call.state.attempts > 0
                && commands.any(|it| it.may_send_the_same_as(command) && is_match(it))
        };
        let is_identical = |call: &EarlierCall| runs(call, &|other| other.key == key);
        let mut own = self.watched_calls().take(MOST_COMPARED).collect::<Result<Vec<_>>>()?;
        own.retain(|call| runs(call, &|_| true));
        if own.iter().any(|call| call.is_repeatable_by(scope, key)) {
            return Ok(None);
        }

        let (identical, others): (Vec<_>, Vec<_>) = own.into_iter().partition(is_identical);
        if let Some(latest) = identical.into_iter().max_by_key(|call| call.began_at) {
            let earlier = self.brought_up_to_date(latest)?;
            let outcome = self.outcome_of(&earlier);
            let is_held = self.ruling(&earlier, outcome, command)? == Ruling::Hold;
            return Ok(is_held.then_some(Hold { earlier, outcome, is_identical: true }));
        }
        let is_reworded = |call: &EarlierCall| {
            let mut held = call.held_calls(scope).peekable();
            // Once a hold has told the model of the doubt, other wordings are taken as meant.
            (held.peek().is_none() || held.any(|held| held == key))
                && runs(call, &|other| may_be_reworded(&other.args, &command.args))
        };
        let reworded = others.into_iter().filter(is_reworded).map(|call| (call, false));
        let twins = self.open_calls()?.into_iter();
        let twins = twins.filter(|it| is_identical(it) && it.context.user.as_deref() == Some(user));
        for (call, is_identical) in reworded.chain(twins.map(|call| (call, true))) {
            // An agent that is still waiting for its own call is not retrying it here.
            let is_awaited = call.state.state() == State::Executing && call.is_owner_seen_alive();
            if is_awaited || call.is_released_for(key) {
                continue;
            }
            let earlier = self.brought_up_to_date(call)?;
            let outcome = self.outcome_of(&earlier);
            if let Earlier::Running
            | Earlier::NoOutcome
            | Earlier::Success(Seen::No)
            | Earlier::Error(ErrorWording::LostReply) = outcome
            {
                return Ok(Some(Hold { earlier, outcome, is_identical }));
            }
        }
        Ok(None)
    }

    /// The unsettled calls of every session, since a killed agent is often started afresh.
    fn open_calls(&self) -> Result<Vec<EarlierCall>> {
        let ids = self.engine.store().open_operations(None)?;
        ids.iter().filter_map(|id| self.call(id).transpose()).collect()
    }

    /// Finds out whether a call in doubt can still act, and settles it if there is evidence.
    fn brought_up_to_date(&self, mut call: EarlierCall) -> Result<EarlierCall> {
        let wait_limit = WaitLimit::new(REPORT_LIMIT);
        while call.can_still_act() && !call.has_live_command() && wait_limit.pause() {
            call = self.call(&call.id)?.unwrap_or(call);
        }
        call.is_running = call.can_still_act();
        if call.is_running || call.state.doubt().is_none() {
            return Ok(call);
        }
        self.engine.end_unreported(&call.id, call.state.reason().unwrap_or(NEVER_REPORTED))?;
        Ok(self.call(&call.id)?.unwrap_or(call))
    }

    pub(crate) fn outcome_of(&self, call: &EarlierCall) -> Earlier {
        let (client, now) = (self.client(), now().wall);
        match (call.outcome_for(client, now), call.seen_by(client, now)) {
            // The model was given its ending, though the hook was not told the exit code.
            (Earlier::NoOutcome, seen @ (Seen::Yes | Seen::Perhaps)) => Earlier::Success(seen),
            (outcome, _) => outcome,
        }
    }

    fn ruling(
        &self,
        call: &EarlierCall,
        earlier: Earlier,
        command: &OutwardCommand,
    ) -> Result<Ruling> {
        // A model has no timeout to wait out. What it does not know stays unknown however long ago.
        let is_unknown_to_model =
            earlier == Earlier::Success(Seen::No) || self.was_compacted_since(call.ended_at.wall);
        let is_error = earlier == Earlier::Error(ErrorWording::Plain) && !is_unknown_to_model;
        let facts = Facts {
            earlier,
            is_harmless: false,
            // A line such as `make test && git push` fails until the model has mended something.
            is_closed_world: is_error,
            holds_repeats: false,
            is_released: call.is_released_for(command.key),
            was_just_given_up: false,
            became_task: false,
            is_old: !is_unknown_to_model && call.is_older_than(RETRY_WINDOW),
            has_held_repeat: call.held_calls(self.scope()).any(|held| held == command.key),
        };
        let has_worked = is_error && self.has_changed_something_since(call)?;
        Ok(rule(facts, if has_worked { Writes::ByAnotherTool } else { Writes::None }))
    }

    fn has_changed_something_since(&self, earlier: &EarlierCall) -> Result<bool> {
        for call in self.calls()? {
            let call = call?;
            if call.began_at <= earlier.ended_at.wall {
                break;
            }
            if call.state.state() == State::Done && !call.state.intent.is_agents_read() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl EarlierCall {
    fn can_still_act(&self) -> bool {
        (self.state.state() == State::Executing && !self.is_owner_gone()) || self.has_live_command()
    }

    /// The held calls that have yet to be released, each with its session.
    pub(crate) fn unreleased(&self, repeatable: bool) -> Vec<(Tag, Tag)> {
        let is_released = |&(scope, call): &_| match repeatable {
            true => self.is_repeatable_by(scope, call),
            false => self.is_released_for(call),
        };
        self.holds().filter(|hold| !is_released(hold)).collect()
    }
}

impl Engine {
    /// Lets the commands that were held on account of `id` run, once or from here on.
    pub(crate) fn release(&self, id: &OperationId, reason: &str, repeatable: bool) -> Result<()> {
        let call = EarlierCall::load(self.store(), id)?.ok_or_else(|| id.not_found())?;
        if call.state.intent.outward.is_empty() || call.holds().next().is_none() {
            let message = format!("no command of a coding agent is held on account of {id}");
            return Err(Error::wrong_state(message, "give the ID that the held call was told"));
        }
        if reason.trim().is_empty() {
            let hint = "say what you found, or why you mean to repeat the command";
            return Err(Error::invalid("the reason is empty", hint));
        }
        if call.can_still_act() {
            let hint = "wait for it to end, or end this turn and tell the user";
            return Err(Error::wrong_state(format!("{id} may still be running"), hint));
        }
        if call.state.state() == State::Executing {
            self.end_unreported(id, NEVER_REPORTED)?;
        }
        let reason = Secrets::default().reason(reason);
        let mut is_about_itself = false;
        for (scope, held) in call.unreleased(repeatable) {
            let (reason, repeatable_by) = (reason.clone(), repeatable.then_some(scope));
            let released = CallerEvent::Released { call: held, reason, repeatable_by };
            self.note_caller(id, released, Commit::Durable)?;
            is_about_itself |= call.state.intent.outward.iter().any(|it| it.key == held);
        }
        // What another command says of itself settles nothing about this one.
        if is_about_itself { self.close(id) } else { Ok(()) }
    }
}
