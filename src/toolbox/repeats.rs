//! Tools that have no business ID, and go by the repeat rule.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::tool::Effect;
use super::{Job, ModelCall, Registered, Reply, Tool, Toolbox};
use crate::effects::AbortSignal;
use crate::effects::command::identity_of;
use crate::effects::files;
use crate::error::Result;
use crate::journal::{
    Delivery, Judged, Operation, Outcome, Parties, Release, RepeatGuard, Traits, Turn, Unnamed,
    environment,
};
use crate::model::repeat_rule::RETRY_WINDOW;
use crate::model::{Context, Repeat};
use crate::wait::WaitLimit;

pub(super) const RELEASE_TOOL: &str = "action_journal_release";

/// Records that a reply has reached the host.
pub(super) struct Receipt {
    turn: Turn,
    asked_at: Timestamp,
    abort: AbortSignal,
    /// Whether the host has a way to say that it has stopped waiting.
    pub(super) host_cancels: bool,
}

pub(super) fn release_tool() -> Tool {
    let mut schema = Release::schema();
    schema["required"] = json!(["id", "reason"]);
    Tool::with_effect(RELEASE_TOOL.into(), Release::DESCRIPTION.into(), schema, Effect::Release)
        .read_only()
}

impl Toolbox {
    pub(super) fn guard(&self, caller: &Context) -> Result<RepeatGuard> {
        // Each conversation has a memory of its own.
        let client = json!([identity_of(std::process::id()), caller.session]).to_string();
        let parties = Parties {
            prefix: "tool".to_owned(),
            server: &self.journal.folder_name(&self.root)?,
            setup: environment(),
            caller,
            client: &client,
            release_tool: RELEASE_TOOL.to_owned(),
        };
        Ok(RepeatGuard::new(&self.journal, parties))
    }

    pub(super) fn guarded_job(
        &self,
        one: &Registered,
        args: Value,
        call: &ModelCall,
    ) -> Result<(Job, Option<Receipt>)> {
        let (asked_at, guard) = (Timestamp::now(), self.guard(&call.context)?);
        let mut request = call.request("unnamed")?;
        request.context.check()?;
        one.declare(&mut request);
        let wait_limit = WaitLimit::new(request.wait);
        let (tool, traits) = (&one.tool.name, one.tool.traits());
        let unnamed = Unnamed {
            tool,
            args: &args,
            plain_args: &args,
            traits,
            request: &request,
            made_at: asked_at,
        };
        let turn = loop {
            match guard.judge(&unnamed)? {
                Judged::Run(turn, _) => break turn,
                Judged::Wait(_) | Judged::Joining(..)
                    if !request.abort.is_aborted() && wait_limit.pause() => {}
                Judged::Answer(outcome, _)
                | Judged::Wait(outcome)
                | Judged::Joining(_, outcome) => {
                    return Ok((Job::Answered(outcome), None));
                }
            }
        };
        turn.name(&mut request);
        let (abort, host_cancels) = (request.abort.clone(), call.can_be_aborted);
        let receipt = Receipt { turn, asked_at, abort, host_cancels };
        Ok((self.prepare(one, request, args, call)?, Some(receipt)))
    }

    pub(super) fn release(
        &self,
        operation: Operation,
        guard: &RepeatGuard,
        args: &Value,
    ) -> Result<Outcome<Value>> {
        let traits_of = |name: &str| self.tools.get(name).map_or(PLAIN, |one| one.tool.traits());
        self.journal.run(operation, |_| guard.release(args, &traits_of).map(Value::from))
    }
}

const PLAIN: Traits = Traits {
    is_harmless: false,
    is_closed_world: false,
    holds_repeats: false,
    retry_window: RETRY_WINDOW,
    settle: None,
};

impl Tool {
    fn traits(&self) -> Traits {
        let edits_files =
            matches!(self.effect, Effect::Files(_)) || files::TOOLS.contains(&self.name.as_str());
        Traits {
            is_harmless: self.repeat == Repeat::Always,
            is_closed_world: self.is_closed_world || edits_files,
            holds_repeats: self.holds_repeats,
            settle: self.reconciler_in_effect().map(|reconciler| reconciler.settle),
            ..PLAIN
        }
    }
}

impl Receipt {
    /// Returns the work of recording `reply`, which is about to be given to the host.
    pub(super) fn of(self, reply: &Reply) -> impl FnOnce() + Send + use<> {
        let (outcome, sent_at) = (reply.outcome(), Timestamp::now());
        let output = outcome.report().command_output();
        let error = matches!(outcome, Outcome::Unknown(_)).then(|| {
            let stderr = output.map(|it| String::from_utf8_lossy(it.stderr())).unwrap_or_default();
            format!("{}\n{stderr}", outcome.report().reason())
        });
        // A host that has aborted the call may ignore the reply, and a program that was killed has
        // not said how far it got.
        let is_told = !self.abort.is_aborted()
            && output.is_none_or(|output| output.signal().is_none())
            && (error.is_some() || matches!(outcome, Outcome::Done(done) if !done.replayed()));
        move || {
            let Self { turn, asked_at, host_cancels: client_cancels, .. } = self;
            if is_told {
                turn.replied(&Delivery {
                    asked_at,
                    sent_at,
                    client_cancels,
                    error: error.as_deref(),
                });
            }
        }
    }
}
