//! From a call to either an answer or the right to start an attempt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admitted::Admitted;
use super::files::open_root;
use super::gate::Occasion;
use super::ledger::{LockedOperation, note, now};
use super::proposal::Proposal;
use super::recover::{Helpers, Progress};
use super::request::Request;
use super::{Journal, Outcome};
use crate::effects::files::{Work, secrets_in_steps};
use crate::error::{ErrorKind, Result};
use crate::model::{
    Admission, Difference, Event, Fingerprint, Hidden, Intent, OperationState, State, admit,
    differences,
};
use crate::wait::WaitLimit;

pub(super) struct Call {
    pub(super) journal: Journal,
    pub(super) request: Request,
    pub(super) fingerprint: Fingerprint,
    pub(super) proposal: Proposal,
    pub(super) tool: String,
    pub(super) args: Arc<Value>,
    pub(super) wait_limit: WaitLimit,
    /// The token of the question that this call has begun to wait on.
    pub(super) awaiting: Option<String>,
    /// Whether it has been tried as a new operation, without looking.
    pub(super) was_presumed_new: bool,
    /// Set if masking changes the arguments.
    masked_args: Option<Arc<Value>>,
    scope: Value,
}

/// Whether to mask arguments. The file tools' arguments are file contents, which are kept exactly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Masking {
    On,
    Off,
}

pub(super) enum Step<T> {
    Go(Box<Admitted>),
    Answer(Outcome<T>),
    /// Take another step at this time, or as soon as the call is aborted.
    Wait(Box<Call>, Instant),
}

impl Call {
    pub(super) fn new(
        journal: &Journal,
        mut request: Request,
        (tool, args, scope): (String, Value, Value),
        masking: Masking,
        proposal: Proposal,
    ) -> Result<Box<Self>> {
        request.context.check()?;
        let fingerprint = Fingerprint::new(&tool, &args, &scope);
        let masked_args = match masking {
            Masking::On => request.secrets.mask_args_if_needed(&args).map(Arc::new),
            Masking::Off => {
                request.secrets.remember_declared(&args);
                None
            }
        };
        Ok(Box::new(Self {
            journal: journal.clone(),
            wait_limit: WaitLimit::new(request.wait),
            masked_args,
            awaiting: None,
            was_presumed_new: false,
            proposal,
            args: args.into(),
            request,
            fingerprint,
            tool,
            scope,
        }))
    }

    /// Takes steps, waiting in between for as long as the caller allows.
    pub(super) fn admit<T: DeserializeOwned>(
        mut self: Box<Self>,
    ) -> Result<std::result::Result<Box<Admitted>, Outcome<T>>> {
        loop {
            match self.step()? {
                Step::Go(admitted) => return Ok(Ok(admitted)),
                Step::Answer(outcome) => return Ok(Err(outcome)),
                Step::Wait(call, until) => {
                    while let Some(pause) = call.pause_before(until) {
                        std::thread::sleep(pause);
                    }
                    self = call;
                }
            }
        }
    }

    /// Short pauses, so that an abort is noticed.
    pub(super) fn pause_before(&self, until: Instant) -> Option<Duration> {
        let left = until
            .checked_duration_since(Instant::now())
            .filter(|_| !self.request.abort.is_aborted());
        left.map(|left| left.min(Duration::from_millis(20)))
    }

    /// Goes as far as it can without waiting for anyone.
    pub(super) fn step<T: DeserializeOwned>(self: Box<Self>) -> Result<Step<T>> {
        if let Some(pause) = self.next_pause()
            && self.is_still_unanswered()?
        {
            return Ok(Step::Wait(self, Instant::now() + pause));
        }
        let Some(mut locked) = LockedOperation::try_open(&self.journal, &self.request.id)? else {
            let (op_state, _) = self.journal.store().op_state(&self.request.id)?;
            return match (admit(op_state.as_ref(), &self.fingerprint), op_state) {
                (Admission::Replay, Some(op_state)) => self.replay(&op_state),
                (Admission::Conflict, Some(op_state)) => self.conflict(&op_state),
                (Admission::Continue, Some(op_state)) => {
                    let outcome =
                        Outcome::on_record(self.journal.store(), &self.request.id, &op_state)?;
                    Ok(self.wait_or(outcome))
                }
                (_, op_state) => {
                    Ok(self.wait_for_another(op_state.as_ref(), "another caller is running it"))
                }
            };
        };
        locked.tidy_if_possible();
        if let Some(op_state) = &locked.op_state
            && (admit(Some(op_state), &self.fingerprint) == Admission::Recover
                // Whatever its arguments, an intent that was abandoned or has expired gives way.
                || matches!(op_state.state(), State::Intent | State::Authorized))
        {
            let Request { reconciler, declaration, secrets, abort, .. } = &self.request;
            let helpers = Helpers {
                reconciler: reconciler.as_ref(),
                declaration: *declaration,
                checks: &|stored| self.permitted_checks(stored),
                args: Some(&self.args),
                secrets,
                abort,
            };
            match locked.recover(&helpers)? {
                Progress::Settled => {}
                Progress::StillRunning => {
                    let why = "processes that it started are still running";
                    return Ok(self.wait_for_another(locked.op_state.as_ref(), why));
                }
                Progress::DiskFailed => return self.after_unknown(locked, None),
                Progress::Unknown { settles_in } => return self.after_unknown(locked, settles_in),
            }
        }
        match admit(locked.op_state.as_ref(), &self.fingerprint) {
            Admission::Begin => self.authorize(locked, Occasion::Begin),
            Admission::Continue => self.authorize(locked, Occasion::Continue),
            Admission::Replay => self.replay(locked.op_state()),
            Admission::Conflict => self.conflict(locked.op_state()),
            Admission::Recover => unreachable!("recovery has settled it"),
        }
    }

    fn after_unknown<T: DeserializeOwned>(
        self: Box<Self>,
        locked: LockedOperation,
        settles_in: Option<Duration>,
    ) -> Result<Step<T>> {
        let is_wanted = !self.request.abort.is_aborted();
        if is_wanted && self.request.repeat.is_safe(locked.op_state(), now()) {
            return self.authorize(locked, Occasion::Repeat);
        }
        let worth_waiting = settles_in.filter(|&time| is_wanted && time <= self.wait_limit.left());
        match worth_waiting.and_then(|time| Instant::now().checked_add(time)) {
            Some(until) => Ok(Step::Wait(self, until)),
            None => locked.outcome().map(Step::Answer),
        }
    }

    fn wait_for_another<T>(
        self: Box<Self>,
        op_state: Option<&OperationState>,
        why: &str,
    ) -> Step<T> {
        let outcome =
            Outcome::in_progress(&self.request.id, op_state.map_or(0, |s| s.attempts), why);
        self.wait_or(outcome)
    }

    /// Waits if the caller still allows it, and otherwise answers with `outcome`.
    pub(super) fn wait_or<T>(self: Box<Self>, outcome: Outcome<T>) -> Step<T> {
        match self.next_pause() {
            Some(pause) => Step::Wait(self, Instant::now() + pause),
            None => Step::Answer(outcome),
        }
    }

    fn next_pause(&self) -> Option<Duration> {
        self.wait_limit.next_pause().filter(|_| !self.request.abort.is_aborted())
    }

    /// Looks without the lock, which whoever answers will need.
    fn is_still_unanswered(&self) -> Result<bool> {
        let Some(token) = &self.awaiting else { return Ok(false) };
        let (op_state, _) = self.journal.store().op_state(&self.request.id)?;
        Ok(op_state.is_some_and(|op_state| {
            op_state.open_question(now()).is_some_and(|asked| asked.token == *token)
        }))
    }

    pub(super) fn intent(&self) -> Result<Event> {
        Ok(Event::Intent(Intent {
            tool: self.tool.clone(),
            fingerprint: self.fingerprint.clone(),
            args: self.journal.store().put_args(&self.request.id, self.stored_args())?,
            masked: self.masked_args.is_some(),
            hidden: self.hidden_in_args(),
            scope: self.scope.clone(),
            declaration: self.request.declaration,
            origin: self.request.about.origin,
        }))
    }

    /// What views must hide of a file effect's arguments, besides what has a name or a shape.
    fn hidden_in_args(&self) -> Hidden {
        let Proposal::Files(work, root) = &self.proposal else { return Hidden::default() };
        let Work::Steps(steps) = &**work else { return Hidden::default() };
        let root = || open_root(&self.journal.0.disk, root).ok();
        let (folder, secrets) = (self.journal.location().folder(), &self.request.secrets);
        secrets_in_steps(root, folder, steps, self.stored_args(), secrets)
    }

    pub(super) fn stored_args(&self) -> &Arc<Value> {
        self.masked_args.as_ref().unwrap_or(&self.args)
    }

    fn replay<T: DeserializeOwned>(&self, op_state: &OperationState) -> Result<Step<T>> {
        let id = &self.request.id;
        let outcome =
            Outcome::on_record(self.journal.store(), id, op_state)?.masked(&self.request.secrets);
        note(&self.journal, id, &self.request.context, Event::Replayed)?;
        tracing::info!(id = id.as_str(), "replayed");
        Ok(Step::Answer(outcome))
    }

    fn differences_in_args(&self, op_state: &OperationState) -> Result<Vec<Difference>> {
        let (then, gone) = (&op_state.intent, vec![Difference::in_what_is_gone()]);
        let mut args_then = match self.journal.store().get_value(&then.args) {
            _ if op_state.args_are_gone => return Ok(gone),
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(gone),
            other => other?.into_owned(),
        };
        let mut args_now = Value::clone(self.stored_args());
        then.hidden.apply(&mut args_then);
        self.hidden_in_args().apply(&mut args_now);
        // Masked alike, so that a secret declared by only one of the two calls is not shown.
        let (mut secrets, mut found) = (self.request.secrets.clone(), Vec::new());
        secrets.remember_masked_in(&args_then, &args_now);
        let (args_then, args_now) =
            (secrets.mask_for_view(&args_then), secrets.mask_for_view(&args_now));
        differences("", Some(&args_then), Some(&args_now), &mut found);
        differences("", Some(&then.scope), Some(&self.scope), &mut found);
        found.extend(found.is_empty().then(Difference::in_a_secret));
        Ok(found)
    }

    fn conflict<T>(&self, op_state: &OperationState) -> Result<Step<T>> {
        let (id, then) = (&self.request.id, &op_state.intent);
        let mut found = Vec::new();
        differences(
            "tool",
            Some(&then.tool.as_str().into()),
            Some(&self.tool.as_str().into()),
            &mut found,
        );
        if found.is_empty() && then.fingerprint.is_pseudonym() {
            found.push(Difference::in_what_was_not_exported());
        }
        if found.is_empty() {
            found = self.differences_in_args(op_state)?;
        }
        let event =
            Event::Conflict { fingerprint: self.fingerprint.clone(), differences: found.clone() };
        note(&self.journal, id, &self.request.context, event)?;
        tracing::info!(id = id.as_str(), "conflict");
        Ok(Step::Answer(Outcome::conflict(id, op_state, found)))
    }
}
