//! Recovery observes, decides, records, and only then cleans up. It may finish an attempt that
//! was cut off halfway, and never starts one.

use std::time::Duration;

use serde_json::Value;

use super::ledger::{LockedOperation, now};
use super::registry::Choice;
use super::tidy::Effort;
use super::{Inquiry, Journal, Reconciler};
use crate::effects::command::Checks;
use crate::effects::files::FileWitness;
use crate::effects::{AbortSignal, Evidence, liveness};
use crate::error::{ErrorKind, Result};
use crate::model::{
    AttemptsInDoubt, Conclusion, Declaration, Event, Finding, Liveness, OperationId,
    OperationState, Phase, Secrets, Source, State, Witness, applied_late, conclude,
};
use crate::store::Commit;
use crate::wait::lock;

const OUT_OF_REACH: &str = "is out of reach";

/// What [`Journal::recover`] made of one operation.
#[derive(Clone, Debug)]
pub struct Recovered {
    id: String,
    tool: String,
    state: State,
    attempts: u32,
    in_progress: bool,
    reason: String,
}

impl Recovered {
    /// The operation ID.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The state after recovery.
    pub fn state(&self) -> State {
        self.state
    }

    /// How many attempts have started.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether it was left alone because it, or a process that it started, is still running.
    pub fn is_in_progress(&self) -> bool {
        self.in_progress
    }

    /// The evidence, or what is lacking.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    fn new(id: &OperationId, op_state: &OperationState, in_progress: bool) -> Self {
        let reason = match op_state.state() {
            _ if in_progress => "it is still running",
            State::Intent => "it is awaiting approval",
            State::Authorized => "it is approved, and waiting to be resumed",
            _ => op_state.reason().unwrap_or_default(),
        };
        let (id, tool) = (id.as_str().to_owned(), op_state.intent.tool.clone());
        Self {
            id,
            tool,
            state: op_state.state(),
            attempts: op_state.attempts,
            in_progress,
            reason: reason.to_owned(),
        }
    }
}

impl Journal {
    /// Settles every interrupted or `unknown` operation that the evidence allows, and removes
    /// leftover temporary files. Returns each operation that it looked at.
    ///
    /// A repeated call does this for its own operation, so recovery is never required for safety.
    /// Call it at start-up, after registering reconcilers. It is safe beside running operations,
    /// and beside another recovery. See [`Reconciler`] for an example.
    ///
    /// # Errors
    ///
    /// If the journal cannot be read or written. It goes on to the other operations first.
    pub fn recover(&self) -> Result<Vec<Recovered>> {
        self.recover_each(false, &AbortSignal::new())
    }

    /// What [`recover`](Self::recover) would find, without recording or changing anything.
    /// Reconcilers and commands' checks do run. Work that was cut off halfway shows as `unknown`.
    ///
    /// # Errors
    ///
    /// If the journal cannot be read.
    pub fn recover_dry_run(&self) -> Result<Vec<Recovered>> {
        self.recover_each(true, &AbortSignal::new())
    }

    /// `abort` reaches a check that is running, and the operations after that one are left alone.
    pub(crate) fn recover_each(
        &self,
        is_dry_run: bool,
        abort: &AbortSignal,
    ) -> Result<Vec<Recovered>> {
        let recover = |locked: &mut LockedOperation,
                       helpers: &Helpers<'_>|
         -> Result<(OperationState, Progress)> {
            let helpers = &Helpers { abort, declaration: None, ..*helpers };
            if !is_dry_run {
                let progress = locked.recover(helpers)?;
                return Ok((locked.op_state().clone(), progress));
            }
            let (event, progress) = locked.assess(helpers, false)?;
            let op_state = locked.op_state().clone();
            let apply = |event| crate::model::apply(Some(op_state.clone()), &event, now()).ok();
            Ok((event.and_then(apply).unwrap_or(op_state.clone()), progress))
        };
        let one = |id: &OperationId| match LockedOperation::try_open(self, id)? {
            Some(mut locked) if locked.op_state().is_open() => {
                let (op_state, progress) = Helpers::none(|helpers| recover(&mut locked, helpers))?;
                let recovered = Recovered::new(id, &op_state, progress == Progress::StillRunning);
                Ok((!op_state.is_history()).then_some(recovered))
            }
            Some(_) => Ok(None),
            // Whoever holds an `unknown` operation is not running it, but looking into it as we would.
            None => {
                Ok(self.store().op_state(id)?.0.filter(OperationState::is_open).map(|op_state| {
                    Recovered::new(id, &op_state, op_state.state() != State::Unknown)
                }))
            }
        };
        // Trouble with one operation does not keep the others from being settled.
        let open = self.store().open_operations(None)?;
        let all: Vec<Result<_>> =
            open.iter().take_while(|_| !abort.is_aborted()).map(one).collect();
        all.into_iter().filter_map(Result::transpose).collect()
    }
}

/// What a repeated call brings to the recovery of its own operation.
pub(super) struct Helpers<'a> {
    pub(super) reconciler: Option<&'a Reconciler>,
    pub(super) declaration: Option<Declaration>,
    /// Turns a command's stored checks into those to run.
    pub(super) checks: &'a dyn Fn(Checks) -> Checks,
    /// Unmasked. The fingerprint shows that they are the ones on record.
    pub(super) args: Option<&'a Value>,
    pub(super) secrets: &'a Secrets,
    pub(super) abort: &'a AbortSignal,
}

impl Helpers<'_> {
    pub(super) fn none<T>(work: impl FnOnce(&Helpers<'_>) -> T) -> T {
        work(&Helpers {
            reconciler: None,
            declaration: None,
            checks: &|stored| stored,
            args: None,
            secrets: &Secrets::default(),
            abort: &AbortSignal::new(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Settled,
    StillRunning,
    /// Unknown only because the disk failed while its files were being recovered.
    DiskFailed,
    /// `settles_in` is set if only the settle time stands in the way of `failed`.
    Unknown {
        settles_in: Option<Duration>,
    },
}

enum Found {
    Evidence(Evidence),
    NoSource,
    /// There is a source, on the machine of this name.
    OnlyOn(String),
    /// There is a reconciler for this name, but it may be another tool's.
    OwnerUnknown,
}

impl LockedOperation {
    pub(super) fn recover(&mut self, helpers: &Helpers<'_>) -> Result<Progress> {
        let (event, mut progress) = self.assess(helpers, true)?;
        if let Some(Err(error)) = event.map(|event| self.record(vec![event], Commit::Outcome)) {
            // A person may have settled it while the evidence was gathered. Their word stands.
            if error.kind() != ErrorKind::InProgress {
                return Err(error);
            }
            self.reload()?;
            if !matches!(self.op_state().state(), State::Done | State::Failed) {
                return Err(error);
            }
            progress = Progress::Settled;
        }
        self.store().discard_partial_blob(&self.id)?;
        self.tidy(Effort::TryAgainLater)?;
        Ok(progress)
    }

    /// Whether an attempt may be going on, on a machine that has lost the server and its locks.
    pub(super) fn may_be_cut_off(&self) -> Result<bool> {
        match self.op_state().doubt().filter(|_| self.store().spans_machines()) {
            Some(doubt) => Ok(liveness(self.store(), doubt)? == Liveness::CannotTell),
            None => Ok(false),
        }
    }

    /// Observes and decides. Returns the event to record, if there is anything new to say.
    fn assess(&self, helpers: &Helpers<'_>, may_write: bool) -> Result<(Option<Event>, Progress)> {
        let op_state = self.op_state();
        let (doubt, known, gone_at) = match &op_state.phase {
            Phase::Intent | Phase::Authorized if op_state.is_with_a_person(now()) => {
                return Ok((None, Progress::Settled));
            }
            Phase::Intent | Phase::Authorized => {
                let approval = &op_state.approval;
                let reason = match (
                    approval.question.is_some() && !approval.is_current(now()),
                    approval.approved_at,
                ) {
                    (true, Some(_)) => "its approval expired",
                    (true, None) => "nobody answered before the question expired",
                    (false, _) => "its process ended before the effect began",
                };
                return Ok((
                    Some(Event::Cancelled { reason: reason.into(), how: None }),
                    Progress::Settled,
                ));
            }
            Phase::Executing(doubt) => (doubt, None, &[][..]),
            Phase::Unknown { doubt, reason, gone_at } => (doubt, Some(reason), &gone_at[..]),
            Phase::Lost { .. } => return Ok((None, Progress::Unknown { settles_in: None })),
            Phase::Done { .. }
            | Phase::Failed { .. }
            | Phase::Denied { .. }
            | Phase::Invalid { .. }
            | Phase::Cancelled { .. } => return Ok((None, Progress::Settled)),
        };
        let liveness = liveness(self.store(), doubt)?;
        if liveness == Liveness::Alive {
            return Ok((None, Progress::StillRunning));
        }
        let gone = liveness == Liveness::Gone;
        // Taken before asking: the answer must date from after the settle time, not just arrive then.
        let now = now();
        let gone_for = op_state.gone_for(now);
        let still_true = known.filter(|reason| !(gone && reason.contains(OUT_OF_REACH)));
        let so_far = still_true.cloned().unwrap_or_else(|| match gone {
            true => "it stopped before recording an outcome".to_owned(),
            false => {
                let host = &doubt.latest.execution.host;
                format!("it has recorded no outcome, and its process on {host} {OUT_OF_REACH}")
            }
        });
        let (found, settle) = self.gather(doubt, helpers, may_write && gone)?;
        let unknown_and = |more: &str| Evidence::unknown(so_far.replace(more, "") + more);
        let mut evidence = match found {
            Found::Evidence(evidence) => evidence,
            Found::NoSource => Evidence::unknown(&so_far),
            Found::OnlyOn(host) => {
                unknown_and(&format!("; its evidence counts only on {host}, where it ran"))
            }
            Found::OwnerUnknown => unknown_and(
                "; the reconciler here may belong to another tool of the same name, so repeat the \
                 call to have its own reconciler asked",
            ),
        };
        if let Some(attempt) =
            doubt.applied_late.filter(|_| evidence.finding == Finding::NotApplied)
        {
            evidence =
                Evidence::unknown(format!("{}, but {}", evidence.reason, applied_late(attempt)));
        }
        let settles_in = settle.saturating_sub(gone_for.unwrap_or_default());

        let unknown = |why: &str| Evidence::unknown(format!("{}, but {why}", evidence.reason));
        let mut progress = Progress::Unknown { settles_in: None };
        match conclude(liveness, evidence.finding, settles_in.is_zero()) {
            Conclusion::InProgress => return Ok((None, Progress::StillRunning)),
            Conclusion::Done | Conclusion::Failed => progress = Progress::Settled,
            Conclusion::TooEarly => {
                evidence = unknown(&format!(
                    "a request may still arrive within the settle time of {settle:?}"
                ));
                progress = Progress::Unknown { settles_in: Some(settles_in) };
            }
            Conclusion::MayStillAct => {
                evidence = unknown("there is no telling whether its process is gone")
            }
            Conclusion::Unknown if evidence.disk_failed => progress = Progress::DiskFailed,
            Conclusion::Unknown => {}
        }
        // After a reboot or on another machine, the settle time needs a start on this clock.
        let has_start =
            gone_at.iter().any(|&then| settles_in.is_zero() || now.can_measure_from(then));
        let says_nothing_new = evidence.finding == Finding::Unknown
            && known == Some(&helpers.secrets.reason(&evidence.reason))
            && (has_start || !gone);
        evidence.result.take_if(|_| !may_write);
        let event = (!says_nothing_new)
            .then(|| self.verdict(&mut evidence, Source::Recovery, gone, helpers.secrets));
        Ok((event.transpose()?, progress))
    }

    fn choose_reconciler(&self, helpers: &Helpers<'_>) -> Choice {
        let (registry, intent) = (lock(&self.journal.0.reconcilers), &self.op_state().intent);
        // Only a repeated call brings arguments.
        match helpers.args {
            Some(_) => registry.for_repeat(intent, helpers.reconciler, helpers.declaration),
            None => registry.for_recovery(&self.id, self.op_state()),
        }
    }

    /// With the settle time of the evidence's source.
    fn gather(
        &self,
        doubt: &AttemptsInDoubt,
        helpers: &Helpers<'_>,
        may_finish: bool,
    ) -> Result<(Found, Duration)> {
        let (intent, elsewhere) =
            (&self.op_state().intent, self.store().elsewhere(self.op_state()));
        match &doubt.latest.execution.witness {
            // A later, identical change must not pass for this one.
            Some(Witness::Files(_)) if doubt.latest.superseded => {
                Ok((Found::NoSource, Duration::ZERO))
            }
            Some(Witness::Files(witness)) => {
                if let Some(host) = elsewhere {
                    return Ok((Found::OnlyOn(host), Duration::ZERO));
                }
                let witness: FileWitness = self.store().get(witness)?;
                // The server's lock can be lost, so only a kernel's keeps two from finishing it.
                let is_alone = !self.store().spans_machines()
                    || doubt.latest.execution.locks == self.store().lock_set();
                let evidence = witness.recover(&self.journal.0.disk, may_finish && is_alone);
                Ok((Found::Evidence(evidence), Duration::ZERO))
            }
            Some(Witness::Command(checks)) => {
                let checks = (helpers.checks)(self.store().get(checks)?);
                if let Some(host) = elsewhere.filter(|_| checks.lines().next().is_some()) {
                    return Ok((Found::OnlyOn(host), Duration::ZERO));
                }
                let evidence = self.check_command(&checks, helpers.abort);
                Ok((evidence.map_or(Found::NoSource, Found::Evidence), checks.settle()))
            }
            None => {
                let reconciler = match self.choose_reconciler(helpers) {
                    Choice::Ask(reconciler) => reconciler,
                    Choice::NoReconciler => return Ok((Found::NoSource, Duration::ZERO)),
                    Choice::OwnerUnknown => return Ok((Found::OwnerUnknown, Duration::ZERO)),
                };
                let inquiry = Inquiry {
                    id: self.id.as_str().to_owned(),
                    idempotency_key: intent.fingerprint.idempotency_key(&self.id),
                    args: helpers
                        .args
                        .map_or_else(|| self.store().get(&intent.args), |args| Ok(args.clone()))?,
                    masked: intent.masked && helpers.args.is_none(),
                };
                Ok((Found::Evidence(reconciler.ask(&inquiry)), reconciler.settle))
            }
        }
    }
}
