//! Judges and records a call that the agent is about to make.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::describe::Described;
use super::event::{Reply, ToolCall};
use super::hook::Hook;
use super::outward::Outward;
use super::permission::objection;
use crate::effects::files::Refusal;
use crate::engine::{
    EarlierCall, Effect, EffectError, Ending, Operation, Preparation, PrepareError, Running, Step,
};
use crate::error::{Result, with_causes};
use crate::model::{Fingerprint, OperationId, Origin, Secrets, SessionEvent, Witness};
use crate::policy::Policy;
use crate::sys::owner_of_hook;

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
        let is_unjudged = policy.is_none() && !described.only_reads();
        let protection = is_unjudged.then(|| self.protection(&operation, &files)).flatten();
        let conclude = |hook: &Self, id| match protection.clone() {
            Some(reason) => Ok(Reply::ask(&reason)),
            None => hook.permission(id, &described, &files),
        };

        let lock = self.session.lock()?;
        // A call that the model repeats after a crash must find its first run settled.
        self.end_calls_of_dead_agents()?;
        let (kind, scope) = (&operation.kind, &operation.request.about.scope);
        let fingerprint = Fingerprint::new(&kind.tool, &kind.args, scope);
        if let Some(echo) = self.already_announced(call, &fingerprint)? {
            // The other hook may have another policy.
            let is_approved = echo.state.approval.approved_at.is_some();
            return match objection(self.setup, self.event, &workspace).filter(|_| !is_approved) {
                Some(Reply::Deny(why)) => {
                    self.stop(&echo.id, "a policy stopped it").map(|()| Reply::Deny(why))
                }
                Some(question) => Ok(question),
                None => conclude(self, &echo.id),
            };
        }
        let asked = if can_ask { None } else { self.asked_about(&described, &fingerprint)? };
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
            self.session.watch(&id)?;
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
                self.session.watch(&id)?;
                return Ok(Reply::Deny(self.refusal(&ask.leave())));
            }
            Step::Reconcile(_) | Step::Wait(_) => {
                return Ok(Reply::Deny(format!(
                    "{id} is busy, so this call did not run. Repeat it."
                )));
            }
        };
        running.detach_to(Some(owner_of_hook()).filter(|&pid| pid != 0), LONGEST_CALL)?;
        committing
            .into_iter()
            .try_for_each(|command| self.session.note(SessionEvent::Committing { command }))?;
        drop(lock);

        let reply = conclude(self, &id)?;
        if let Err(error) = self.prepare_world(&id, &described, &workspace, &reply) {
            self.stop(&id, &with_causes(&error))?;
            return Err(error);
        }
        Ok(reply)
    }

    /// Records that a call which was handed to the agent is denied after all.
    fn stop(&self, id: &OperationId, why: &str) -> Result<()> {
        let number = self.journal.store().existing_state(id)?.attempts;
        let attempt = self.journal.resume_attempt(id, number, Some(Secrets::default()))?;
        let _ = attempt.finish::<()>(Err(EffectError::not_applied(why)))?;
        self.journal.cancel_tracking(id)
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
}
