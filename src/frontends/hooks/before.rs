//! Judges and records a call that the agent is about to make.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize as _;
use serde_json::Value;

use super::describe::Described;
use super::event::{HookEvent, Reply, ToolCall};
use super::hook::{Hook, Setup, start_folder};
use super::outward::Outward;
use crate::effects::files::Refusal;
use crate::engine::{
    Action, EarlierCall, Effect, Ending, Operation, Outcome, PolicyInput, Preparation,
    PrepareError, Running, Step,
};
use crate::error::{Error, Result};
use crate::model::{
    Authority, Event, Fingerprint, OperationId, Origin, SessionEvent, State, Witness,
};
use crate::policy::{Basis, Decision, Mode, Permission, Policy};
use crate::store::Detail;
use crate::sys::{Disk, SystemDisk, now, owner_of_hook};

/// A call counts as running for this long while its agent lives. It may be waiting for a person.
const LONGEST_CALL: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The part of a call that happens in the hook. The agent does the rest.
struct Handover<'a, 'b> {
    hook: &'a mut Hook<'b>,
    outward: Outward,
    /// Why a built-in protection stops it.
    refusal: Option<String>,
    /// What the model is told, if the call is held.
    held: Option<String>,
}

impl Effect for Handover<'_, '_> {
    type Output = Value;

    fn prepare(&mut self, preparation: &mut Preparation) -> Result<(), PrepareError> {
        if let Some(reason) = self.refusal.take() {
            return Err(Refusal::Denied(reason).into());
        }
        let Hook { session, setup, journal, .. } = &mut *self.hook;
        if let Some(hold) = session.hold(&self.outward.commands, &setup.user)? {
            self.held = Some(self.hook.held(&hold)?);
            let reason = format!("it is held, since it may be a retry of {}", hold.earlier.id);
            return Err(Refusal::Denied(reason).into());
        }
        let checks = self.outward.checks(&preparation.request().secrets);
        let witness = checks.map(|it| journal.store().put(&preparation.request().id, &it));
        preparation.0.witness = witness.transpose()?.map(Witness::Command);
        Ok(())
    }

    fn apply(&mut self, _: &mut Running) -> Ending<Value> {
        unreachable!("the attempt is detached, and the agent applies it")
    }
}

impl Hook<'_> {
    pub(super) fn before(&mut self, call: &ToolCall, can_ask: bool) -> Result<Reply> {
        let (described, workspace) = (Described::new(self.event, call), self.workspace());
        let files = Policy::of_files(&workspace, self.setup.policy_file.as_deref())?;
        let policy = Some(&files).filter(|files| files.is_written());
        let mut operation = described.operation(self.event, &workspace)?;
        let protection = match policy.is_none() && !described.only_reads() {
            true => decide(&operation, &files, self.journal.location().folder()),
            false => None,
        };
        let protection = protection
            .filter(|it| (it.basis(), it.permission()) == (Basis::Protection, Permission::Deny))
            .map(|it| format!("action-journal protects itself: {}", it.grounds()));
        let conclude = |hook: &Self, id| match protection.clone() {
            Some(reason) => Ok(Reply::Ask(reason)),
            None => hook.permission(id, &described, &files),
        };

        // A call that the model repeats after a crash must find its first run settled.
        self.end_calls_of_dead_agents()?;
        let lock = self.session.lock()?;
        let (kind, scope) = (&operation.kind, &operation.request.about.scope);
        let fingerprint = Fingerprint::new(&kind.tool, &kind.args, scope);
        if let Some(echo) = self.already_announced(call, &fingerprint)? {
            return conclude(self, &echo.id);
        }
        let asked = self.asked_about(&described, can_ask)?;
        let id = asked.as_ref().map_or_else(|| self.session.next_id(), |it| Ok(it.id.clone()))?;
        if let Some(asked) = asked.filter(|asked| !asked.state.intent.masked) {
            // The person was shown the model's first description of it.
            operation.kind.args = self.journal.store().get(&asked.state.intent.args)?;
        }
        let outward = Outward::of(&described, files.commands(), &self.session);
        self.fill_in(&mut operation, &id, call, &outward);
        operation.request.gate.caller_asks = can_ask;
        let operation = policy.into_iter().fold(operation, Operation::policy);

        let committing = outward.committing;
        if !outward.commands.is_empty() {
            self.session.note(SessionEvent::Watched { op: id.clone() })?;
        }
        let proposed = self.journal.call(operation)?;
        let refusal = protection.clone().filter(|_| !can_ask);
        let mut handover = Handover { hook: self, outward, refusal, held: None };
        let (step, held) = (proposed.next_for(&mut handover)?, handover.held);
        let running = match step {
            Step::Run(running) => running,
            Step::Finished(outcome) => {
                return Ok(Reply::Deny(held.unwrap_or_else(|| self.refusal(&outcome))));
            }
            Step::Ask(ask) => {
                if !self.session.events().any(|it| *it == SessionEvent::Watched { op: id.clone() })
                {
                    self.session.note(SessionEvent::Watched { op: id })?;
                }
                return Ok(Reply::Deny(self.refusal(&ask.leave())));
            }
            Step::Reconcile(_) | Step::Wait(_) => {
                return Ok(Reply::Deny(format!(
                    "{id} is busy, so this call did not run. Repeat it."
                )));
            }
        };
        running.detach(owner_of_hook(), LONGEST_CALL)?;
        committing
            .into_iter()
            .try_for_each(|command| self.session.note(SessionEvent::Committing { command }))?;
        drop(lock);

        let reply = conclude(self, &id)?;
        self.prepare_world(&id, &described, &workspace, &reply)?;
        Ok(reply)
    }

    fn fill_in(
        &self,
        operation: &mut Operation,
        id: &OperationId,
        call: &ToolCall,
        outward: &Outward,
    ) {
        let (request, session) = (&mut operation.request, &self.session);
        request.set_id(id.clone());
        request.context = self.caller();
        request.context.call_id = call.id.clone().filter(|id| !id.is_empty());
        request.about.origin = Some(Origin {
            scope: session.scope(),
            call: session.tag(id.as_str()),
            client: session.client(),
            harmless: outward.commands.is_empty(),
        });
        request.about.outward.clone_from(&outward.commands);
    }

    /// With hooks for both the project and the user, each call is announced twice.
    fn already_announced(
        &self,
        call: &ToolCall,
        fingerprint: &Fingerprint,
    ) -> Result<Option<EarlierCall>> {
        let is_same = |it: &EarlierCall| {
            call.id.is_some()
                && it.context.call_id == call.id
                && it.state.intent.fingerprint == *fingerprint
        };
        Ok(self.session.unfinished_calls()?.into_iter().find(is_same))
    }

    /// The same call, if a person has been asked about it through the journal.
    fn asked_about(&self, described: &Described<'_>, can_ask: bool) -> Result<Option<EarlierCall>> {
        if can_ask {
            return Ok(None);
        }
        let (store, args) = (self.journal.store(), crate::model::mask_json(&described.args()));
        for call in self.session.watched_calls().take(100) {
            let call = call?;
            let (state, intent) = (&call.state, &call.state.intent);
            let is_denied = state.state() == State::Denied && state.approval.denied_this;
            let is_with_a_person = state.is_with_a_person(now())
                // A new message from the person may well take their "no" back.
                || (is_denied && call.context.turn == self.session.turn());
            if !is_with_a_person
                || intent.tool != described.call.tool
                || intent.scope["cwd"] != *described.folder.to_string_lossy()
            {
                continue;
            }
            let then = store.get_value(&intent.args)?;
            let is_same = match described.line {
                Some(_) if !intent.masked => then["command"] == described.args()["command"],
                _ if !intent.masked => *then == described.args(),
                _ => *then == args,
            };
            if is_same {
                return Ok(Some(call));
            }
        }
        Ok(None)
    }

    /// What the agent is told of a call that the journal has let through.
    fn permission(&self, id: &OperationId, call: &Described<'_>, files: &Policy) -> Result<Reply> {
        let (entries, _) = self.journal.store().load(id, Detail::State)?;
        let mut events = entries.into_iter().flat_map(|entry| entry.events).rev();
        let Some((by, judgement)) = events.find_map(|event| match event {
            Event::Authorized { by, grounds, .. } => Some((by, grounds.judgement)),
            _ => None,
        }) else {
            return Ok(Reply::Nothing);
        };
        let decision = judgement.and_then(|it| Decision::deserialize(&it.decision).ok());
        let grounds = || {
            format!("journal.toml: {}", decision.iter().map(Decision::grounds).collect::<String>())
        };
        Ok(match (by, &decision) {
            (Authority::Person | Authority::Grant, _) => {
                Reply::Allow("a person has approved it in the journal".to_owned())
            }
            (Authority::Caller, Some(_)) => Reply::Ask(grounds()),
            // A project that was only cloned must not switch off the agent's own questions.
            _ if self.setup.is_user_wide && files.has_project_file() => Reply::Nothing,
            (Authority::Policy, Some(it)) if it.basis() == Basis::Rule || !call.only_reads() => {
                Reply::Allow(grounds())
            }
            _ => Reply::Nothing,
        })
    }

    /// Does what must come between the record and the call.
    fn prepare_world(
        &self,
        id: &OperationId,
        call: &Described<'_>,
        workspace: &Path,
        reply: &Reply,
    ) -> Result<()> {
        // The agent may run the command in a sandbox, from which it cannot write to the journal.
        // If this fails, so does the command, which then says why.
        if let Some(release) = call.release.as_ref().filter(|_| !matches!(reply, Reply::Ask(_)))
            && let Ok(held) = OperationId::new(&release.id)
        {
            let _ = self.journal.engine.release(&held, &release.reason, release.repeatable);
        }
        if !call.only_reads() {
            let root = if call.folder.starts_with(workspace) { workspace } else { &call.folder };
            self.journal.begin_tracking(id, root, call.edited().as_deref())?;
        }
        Ok(())
    }

    fn refusal(&self, outcome: &Outcome<Value>) -> String {
        let (report, program) = (outcome.report(), &self.setup.program);
        match report.question() {
            Some(question) => format!(
                "This call was NOT run, because it needs a person's approval ({}). Do not try to \
                 get the same thing done another way. Ask the user to run `{program} approve {} \
                 --token {}` in a terminal of their own, and then make the same call again.",
                report.reason(),
                report.id(),
                question.token(),
            ),
            None => format!("This call was NOT run. {}", outcome.message()),
        }
    }
}

/// Judges a call without recording it.
fn decide(operation: &Operation, policy: &Policy, journal: &Path) -> Option<Decision> {
    let (disk, kind): (Arc<dyn Disk>, _) = (Arc::new(SystemDisk), &operation.kind);
    let (request, action) = (&operation.request, &Action::Custom);
    let input =
        PolicyInput { disk: &disk, journal, request, action, tool: &kind.tool, args: &kind.args };
    Some(input.decide(&*policy.as_rules(), &input.parts().ok()?, None))
}

/// Lets a read go on if the policy would have, and stops everything else.
pub(super) fn without_journal(
    setup: &Setup,
    event: &HookEvent,
    call: &ToolCall,
    can_ask: bool,
    error: &Error,
) -> Reply {
    let (described, workspace) = (Described::new(event, call), start_folder(event));
    let stopped = |error| Reply::Deny(format!("This call was NOT run. {}", setup.explain(error)));
    let judged = Policy::load(&workspace, setup.policy_file.as_deref())
        .and_then(|policy| Ok((policy, described.operation(event, &workspace)?)));
    let (policy, mut operation) = match judged {
        _ if !described.only_reads() => return stopped(error),
        Ok((Some(policy), operation)) => (policy, operation),
        Ok((None, _)) => return Reply::Nothing,
        Err(error) => return stopped(&error),
    };
    let context = &mut operation.request.context;
    (context.agent, context.user) = (Some(setup.agent.to_owned()), Some(setup.user.clone()));
    let journal = setup.journal.as_deref().unwrap_or("/dev/null".as_ref());
    let Some(decision) = decide(&operation, &policy, journal) else { return stopped(error) };
    match decision.permission() {
        Permission::Allow => Reply::Nothing,
        Permission::Ask if decision.is_deferred_in(policy.mode()) => Reply::Nothing,
        Permission::Ask if can_ask && policy.mode() != Mode::DontAsk => {
            Reply::Ask(decision.grounds())
        }
        Permission::Ask => stopped(error),
        _ => Reply::Deny(format!("This call was NOT run. The policy says: {decision}")),
    }
}
