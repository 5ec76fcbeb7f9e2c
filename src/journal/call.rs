//! From a call to either an answer or the right to start an attempt.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::attempt::Admitted;
use super::ledger::{Ledger, note, now};
use super::recover::{Helpers, Progress};
use super::request::Request;
use super::{Journal, Outcome};
use crate::effects::command::Checks;
use crate::error::Result;
use crate::operation::{
    Admission, Difference, Event, Fingerprint, Intent, Standing, admit, differences,
};
use crate::wait::Patience;

#[derive(Debug)]
pub(super) struct Call {
    pub(super) journal: Journal,
    pub(super) request: Request,
    pub(super) fingerprint: Fingerprint,
    /// A command's checks, as this call gives them.
    pub(super) checks: Option<Checks>,
    tool: String,
    stored_args: Value,
    masked: bool,
    scope: Value,
    patience: Patience,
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
    /// Try again at this time. The outcome is the answer if the caller gives up first.
    Wait(Box<Call>, Instant, Outcome<T>),
}

impl Call {
    pub(super) fn new(
        journal: &Journal,
        mut request: Request,
        (tool, args, scope): (String, Value, Value),
        masking: Masking,
    ) -> Result<Box<Self>> {
        request.context.check()?;
        let fingerprint = Fingerprint::new(&tool, &args, &scope);
        let hidden = (masking == Masking::On).then(|| request.secrets.mask_args(&args));
        let hidden = hidden.filter(|hidden| *hidden != args);
        Ok(Box::new(Self {
            journal: journal.clone(),
            patience: Patience::new(request.wait),
            masked: hidden.is_some(),
            stored_args: hidden.unwrap_or(args),
            checks: None,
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
                Step::Wait(call, until, outcome) => {
                    while let Some(pause) = call.pause_before(until) {
                        std::thread::sleep(pause);
                    }
                    if call.request.abort.is_aborted() {
                        return Ok(Err(outcome));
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
        let Some(mut ledger) = Ledger::try_open(&self.journal, &self.request.id)? else {
            let (standing, _) = self.journal.store().standing(&self.request.id)?;
            return match (admit(standing.as_ref(), &self.fingerprint), standing) {
                (Admission::Replay, Some(standing)) => self.replay(&standing),
                (Admission::Conflict, Some(standing)) => self.conflict(&standing),
                (_, standing) => {
                    Ok(self.wait_for_another(standing.as_ref(), "another caller is running it"))
                }
            };
        };
        ledger.tidy()?;
        if admit(ledger.standing.as_ref(), &self.fingerprint) == Admission::Recover {
            let Request { reconciler, secrets, abort, .. } = &self.request;
            let helpers = Helpers {
                reconciler: reconciler.as_ref(),
                checks: self.checks.as_ref(),
                secrets,
                abort,
            };
            match ledger.recover(&helpers)? {
                Progress::Settled => {}
                Progress::StillRunning => {
                    let why = "processes that it started are still running";
                    return Ok(self.wait_for_another(ledger.standing.as_ref(), why));
                }
                Progress::Unknown { settles_in } => return self.after_unknown(ledger, settles_in),
            }
        }
        match admit(ledger.standing.as_ref(), &self.fingerprint) {
            Admission::Begin => {
                let intent = Event::Intent(self.intent()?);
                Ok(Step::Go(Admitted::new(self, ledger, Some(intent))))
            }
            Admission::Replay => self.replay(ledger.standing()),
            Admission::Conflict => self.conflict(ledger.standing()),
            Admission::Recover => unreachable!("recovery has settled it"),
        }
    }

    fn after_unknown<T: DeserializeOwned>(
        self: Box<Self>,
        ledger: Ledger,
        settles_in: Option<Duration>,
    ) -> Result<Step<T>> {
        if self.request.repeat.is_safe(ledger.standing(), now()) && !self.request.abort.is_aborted()
        {
            return Ok(Step::Go(Admitted::new(self, ledger, None)));
        }
        let outcome = Outcome::on_record(ledger.store(), &ledger.id, ledger.standing())?;
        let worth_waiting = settles_in.filter(|&time| time <= self.patience.left());
        Ok(match worth_waiting.and_then(|time| Instant::now().checked_add(time)) {
            Some(until) => Step::Wait(self, until, outcome),
            None => Step::Answer(outcome),
        })
    }

    fn wait_for_another<T>(self: Box<Self>, standing: Option<&Standing>, why: &str) -> Step<T> {
        let outcome =
            Outcome::in_progress(&self.request.id, standing.map_or(0, |s| s.attempts), why);
        match self.patience.next_pause() {
            Some(pause) => Step::Wait(self, Instant::now() + pause, outcome),
            None => Step::Answer(outcome),
        }
    }

    fn intent(&self) -> Result<Intent> {
        Ok(Intent {
            tool: self.tool.clone(),
            fingerprint: self.fingerprint.clone(),
            args: self.journal.store().put(&self.request.id, &self.stored_args)?,
            masked: self.masked,
            scope: self.scope.clone(),
        })
    }

    fn replay<T: DeserializeOwned>(&self, standing: &Standing) -> Result<Step<T>> {
        let id = &self.request.id;
        let outcome = Outcome::on_record(self.journal.store(), id, standing)?;
        note(&self.journal, id, &self.request.context, Event::Replayed)?;
        tracing::info!(id = id.as_str(), "replayed");
        Ok(Step::Answer(outcome))
    }

    fn conflict<T>(&self, standing: &Standing) -> Result<Step<T>> {
        let (id, then) = (&self.request.id, &standing.intent);
        let mut found = Vec::new();
        differences(
            "tool",
            Some(&then.tool.as_str().into()),
            Some(&self.tool.as_str().into()),
            &mut found,
        );
        if found.is_empty() {
            // Masked alike, so that a secret declared by only one of the two calls is not shown.
            let mut secrets = self.request.secrets.clone();
            let args_then = secrets.mask_args(&*self.journal.store().get_value(&then.args)?);
            differences(
                "",
                Some(&args_then),
                Some(&secrets.mask_args(&self.stored_args)),
                &mut found,
            );
            differences("", Some(&then.scope), Some(&self.scope), &mut found);
        }
        if found.is_empty() {
            found.push(Difference::in_a_secret());
        }
        let event =
            Event::Conflict { fingerprint: self.fingerprint.clone(), differences: found.clone() };
        note(&self.journal, id, &self.request.context, event)?;
        tracing::info!(id = id.as_str(), "conflict");
        Ok(Step::Answer(Outcome::conflict(id, standing, found)))
    }
}
