//! Turns the policy's decision, and a person's answer, into a reply to the agent.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize as _;
use serde_json::Value;

use super::describe::Described;
use super::event::{EventKind, HookEvent, Reply, ToolCall};
use super::hook::{Hook, Setup, start_folder};
use crate::engine::{Action, EarlierCall, Operation, Outcome, PolicyInput};
use crate::error::{Error, Result};
use crate::model::visible::visible_line;
use crate::model::{Authority, Event, Fingerprint, OperationId, State};
use crate::policy::{Basis, Decision, Mode, Permission, Policy};
use crate::store::Detail;
use crate::sys::{Disk, SystemDisk, now};

/// How far back a call is matched with one that a person was asked about.
const MOST_SEARCHED: usize = 100;

impl Hook<'_> {
    /// Why a built-in protection objects to a call, where no policy judges it. Otherwise an agent
    /// could write itself a policy that lifts its own questions.
    pub(super) fn protection(&self, operation: &Operation, files: &Policy) -> Option<String> {
        let decision = decide(operation, files, self.journal.location().folder())?;
        ((decision.basis(), decision.permission()) == (Basis::Protection, Permission::Deny))
            .then(|| format!("action-journal protects itself: {}", decision.grounds()))
    }

    /// The same call, if a person has been asked about it through the journal.
    pub(super) fn asked_about(
        &self,
        described: &Described<'_>,
        fingerprint: &Fingerprint,
    ) -> Result<Option<EarlierCall>> {
        let (store, args) = (self.journal.store(), described.args());
        for call in self.session.watched_calls().take(MOST_SEARCHED) {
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
            // A model words its description of a command differently each time.
            let is_same_line = described.line.is_some()
                && !intent.masked
                && store.get_value(&intent.args)?["command"] == args["command"];
            if is_same_line || intent.fingerprint == *fingerprint {
                return Ok(Some(call));
            }
        }
        Ok(None)
    }

    /// What the agent is told of a call that the journal has let through.
    pub(super) fn permission(
        &self,
        id: &OperationId,
        call: &Described<'_>,
        files: &Policy,
    ) -> Result<Reply> {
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
            (Authority::Caller, Some(_)) => Reply::ask(&grounds()),
            // A project that was only cloned must not switch off the agent's own questions.
            _ if self.setup.is_user_wide && files.has_project_file() => Reply::Nothing,
            (Authority::Policy, Some(it)) if it.basis() == Basis::Rule || !call.only_reads() => {
                Reply::Allow(grounds())
            }
            _ => Reply::Nothing,
        })
    }

    pub(super) fn refusal(&self, outcome: &Outcome<Value>) -> String {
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
            None if matches!(outcome, Outcome::Denied(_)) => {
                format!("This call was denied, and NOT run: {}", report.reason())
            }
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

/// Judges a call that this hook does not record, because another has or because it cannot. `None`
/// if the policy has nothing against it.
pub(super) fn objection(setup: &Setup, event: &HookEvent, workspace: &Path) -> Option<Reply> {
    let EventKind::BeforeTool { call, can_ask } = &event.kind else { return None };
    let stopped = |why: &dyn Display| Some(Reply::Deny(format!("This call was NOT run. {why}")));
    let judged = Policy::load(workspace, setup.policy_file.as_deref())
        .and_then(|policy| Ok((policy, Described::new(event, call).operation(event, workspace)?)));
    let (policy, mut operation) = match judged {
        Ok((policy, operation)) => (policy?, operation),
        Err(error) => return stopped(&setup.explain(&error)),
    };
    let context = &mut operation.request.context;
    (context.agent, context.user) = (Some(setup.agent.to_owned()), Some(setup.user.clone()));
    let journal = setup.journal.as_deref().unwrap_or("/dev/null".as_ref());
    let Some(decision) = decide(&operation, &policy, journal) else {
        return stopped(&"Its paths cannot be examined.");
    };
    match decision.permission() {
        Permission::Allow => None,
        Permission::Ask if decision.is_deferred_in(policy.mode()) => None,
        Permission::Ask if *can_ask && policy.mode() != Mode::DontAsk => {
            Some(Reply::ask(&decision.grounds()))
        }
        _ => stopped(&format_args!("The policy says: {decision}")),
    }
}

/// Lets a read go on if the policy would have, and stops everything else.
pub(super) fn without_journal(
    setup: &Setup,
    event: &HookEvent,
    call: &ToolCall,
    error: &Error,
) -> Reply {
    match Described::new(event, call).only_reads() {
        true => objection(setup, event, &start_folder(event)).unwrap_or(Reply::Nothing),
        false => Reply::Deny(format!("This call was NOT run. {}", setup.explain(error))),
    }
}

/// For a user-wide hook that leaves the record to the project's hook, which lacks its `--policy`.
pub(crate) fn judge_only(setup: &Setup, event: &HookEvent) -> Reply {
    let objection =
        setup.policy_file.as_ref().and_then(|_| objection(setup, event, &start_folder(event)));
    objection.unwrap_or(Reply::Nothing)
}

impl Reply {
    /// A person decides from this text, so nothing in it may be invisible.
    pub(super) fn ask(reason: &str) -> Self {
        Self::Ask(visible_line(reason).into_owned())
    }
}
