//! Makes calls in a world, and judges each answer. A method returns `None` or `false` if a fault
//! got in its way.

use super::approval::{ApprovalState, Decision, Observation, Stage};
use super::caller::{Answer, BankBehavior, Called, Caller};
use super::oracle::Claim;
use super::task::{Job, MOUNTED, Step, Task};
use super::world::World;
use crate::{Error, ErrorKind, Recovered, Resolution, State};

impl World {
    pub(super) fn call(&mut self, caller: &Caller, task: &Task) -> Option<Answer> {
        self.call_with(caller, task, BankBehavior::Good)
    }

    pub(super) fn call_with(
        &mut self,
        caller: &Caller,
        task: &Task,
        behavior: BankBehavior,
    ) -> Option<Answer> {
        self.past.tasks.insert(task.id.clone(), task.clone());
        if let Job::Undo(_) = task.job {
            self.past.oracle.stages = self.stages();
        }
        let Called { result, has_run } = caller.call(task, behavior);
        let result = Some(result).filter(|_| caller.process.is_alive());
        let heard = result.as_ref().map_or("killed".to_owned(), brief);
        self.log(format_args!("{} {:?} {behavior:?}: {heard}", task.id, task.job));
        if self.is_failing() {
            self.past.unrecorded.insert(task.id.clone());
        }
        if has_run && self.is_told_done(&task.id) {
            self.fail(format_args!("{} ran after it was done", task.id));
        }
        let answer = match result {
            None => None,
            Some(Ok(answer)) => Some(answer),
            Some(Err(error)) if has_run && !error.effect_may_have_run() => {
                self.fail("an error denies that the effect may have run")
            }
            Some(Err(error)) if self.is_rightly_refused_undo(task, &error) => return None,
            Some(Err(error)) => {
                self.check_error(&error);
                None
            }
        };
        let is_allowed = self.check_approval_in(task, answer.as_ref(), has_run);
        if answer.is_none()
            || has_run
                && matches!(behavior, BankBehavior::RequestIsLost | BankBehavior::ReplyIsLost)
        {
            self.past.interrupted.insert(task.id.clone());
        }
        match answer.as_ref().map_or(Claim::MayHaveApplied, |it| self.claim_of(task, it, behavior))
        {
            // So an effect that nobody approved shows as a change that nothing explains.
            Claim::MayHaveApplied if !is_allowed => {}
            Claim::MayHaveApplied => {
                self.past.interrupted.insert(task.id.clone());
                self.check_claim(task, Claim::MayHaveApplied);
            }
            claim => self.check_claim(task, claim),
        }
        let files = self.files();
        self.past.oracle.observe_files(&files, false);
        answer
    }

    /// Calls a payment that is done, or with a person, with another amount.
    pub(super) fn call_with_another_amount(&mut self, caller: &Caller, payment: &Task) -> bool {
        let is_live = self.past.approvals.get(&payment.id).is_some_and(ApprovalState::must_be_live);
        if !is_live && !self.is_told_done(&payment.id) {
            return true;
        }
        let Called { result, has_run } = caller.call_with_another_amount(payment);
        self.log(format_args!("{} with another amount: {}", payment.id, brief(&result)));
        match result {
            Ok(Answer::Conflict) if !has_run => return true,
            Err(error) if !has_run => self.check_error(&error),
            _ => self.fail("other arguments were taken for those on record"),
        }
        false
    }

    /// A person answers the question about `task`, whether or not there is one.
    pub(super) fn say(&mut self, caller: &Caller, task: &Task, decision: Decision) -> bool {
        let result = caller.say(task, decision);
        self.log(format_args!("a person says {decision:?} to {}: {result:?}", task.id));
        let observation = match &result {
            _ if !caller.process.is_alive() => Observation::DecisionIsInterrupted(decision),
            Ok(()) => Observation::Takes(decision),
            Err(error) if is_refusal(error) => Observation::Refuses(decision),
            Err(error) => {
                self.check_error(error);
                Observation::DecisionIsInterrupted(decision)
            }
        };
        self.check_approval(task, observation);
        !matches!(observation, Observation::DecisionIsInterrupted(_))
    }

    /// Returns the operations that stay `unknown`.
    pub(super) fn recover(&mut self, caller: &Caller) -> Option<Vec<Task>> {
        let result = caller.journal.recover();
        self.log(format_args!("recover: {result:?}"));
        if self.is_failing() {
            self.past.unrecorded.extend(self.past.interrupted.clone());
        }
        let all = result.map_err(|error| self.check_error(&error)).ok();
        let all = all.filter(|_| caller.process.is_alive())?;
        let unknown: Vec<_> = all.iter().filter_map(|one| self.check_recovered(one)).collect();
        if !self.machine.has_injected_fault() {
            self.inspect_files();
        }
        unknown.iter().for_each(|task| self.check_unknown(task));
        Some(unknown)
    }

    /// A person looks at the world, and tells the journal the truth.
    pub(super) fn resolve(&mut self, caller: &Caller, task: &Task) {
        let (resolution, claim) = match self.has_applied(task) {
            true => (Resolution::done("seen"), Claim::AppliedBefore),
            false => (Resolution::failed("seen"), Claim::NotApplied),
        };
        self.log(format_args!("a person finds {} {claim:?}", task.id));
        let result = caller.journal.resolve(&task.id, resolution);
        self.past.resolved.insert(task.id.clone());
        match result {
            Ok(()) if caller.process.is_alive() => self.check_claim(task, claim),
            Ok(()) => {}
            Err(error) => self.check_error(&error),
        }
    }

    /// Returns the task if it is `unknown`.
    fn check_recovered(&mut self, recovered: &Recovered) -> Option<Task> {
        let task = self.past.tasks[recovered.id()].clone();
        let may_be = |stage| self.past.approvals.get(&task.id).is_some_and(|it| it.may_be(stage));
        let claim = match recovered.state() {
            _ if recovered.is_in_progress() && self.machine.has_met_late_lock() => return None,
            State::Unknown => return Some(task),
            State::Done => Claim::AppliedBefore,
            State::Failed | State::Cancelled => Claim::NotApplied,
            State::Intent if may_be(Stage::Asked) => Claim::NotApplied,
            State::Authorized if may_be(Stage::Approved) => Claim::NotApplied,
            State::Denied if may_be(Stage::Denied) => Claim::NotApplied,
            state => self.fail(format_args!("recovery left {} {state}", task.id)),
        };
        self.check_claim(&task, claim);
        None
    }

    fn claim_of(&self, task: &Task, answer: &Answer, behavior: BankBehavior) -> Claim {
        match answer {
            Answer::Done { replayed, receipt } => {
                self.check_receipt(task, *replayed, receipt);
                match replayed {
                    true => Claim::AppliedBefore,
                    false if self.is_told_done(&task.id) => self.fail("it was done before"),
                    false => Claim::JustApplied,
                }
            }
            Answer::Failed(_) if self.machine.has_injected_fault() => Claim::NotApplied,
            Answer::Failed(why) if why.contains("os error") => self.fail(why),
            Answer::Failed(_) => match task.job {
                Job::Pay(..) if behavior != BankBehavior::Declined => {
                    self.fail("nothing was in its way")
                }
                // The files may no longer be as the person was shown them.
                _ if task.needs_approval => Claim::NotApplied,
                _ => Claim::Impossible,
            },
            Answer::Unknown(_) => {
                if !matches!(
                    (&task.job, behavior),
                    (Job::Pay(..), BankBehavior::RequestIsLost | BankBehavior::ReplyIsLost)
                ) {
                    self.check_unknown(task);
                }
                Claim::MayHaveApplied
            }
            Answer::InProgress if self.machine.has_met_late_lock() => Claim::MayHaveApplied,
            Answer::AwaitingApproval | Answer::Denied if task.needs_approval => Claim::NotApplied,
            Answer::AwaitingApproval | Answer::Denied | Answer::InProgress | Answer::Conflict => {
                self.fail(format_args!("nothing explains {answer:?}"))
            }
        }
    }

    pub(super) fn check_receipt(&self, task: &Task, replayed: bool, receipt: &Option<String>) {
        let excuses = [&self.past.resolved, &self.past.unrecorded, &self.past.pruned];
        let may_be_gone = replayed && excuses.iter().any(|ids| ids.contains(&task.id));
        if *receipt != task.receipt() && !(receipt.is_none() && may_be_gone) {
            self.fail(format_args!("{} has the wrong result", task.id));
        }
    }

    fn check_unknown(&self, task: &Task) {
        let past = &self.past;
        if self.is_told_done(&task.id) {
            self.fail(format_args!("the outcome of {} is lost", task.id));
        }
        let lacks_evidence = match &task.job {
            Job::Pay(..) => !task.leaves_evidence(),
            // The change time can outlast the bytes, and the file is then not "untouched".
            Job::Files(steps) if matches!(steps[..], [Step::Append(_)]) => {
                (past.has_lost_power || past.has_failed_io) && !self.has_applied(task)
            }
            // The same goes for a file that is overwritten in place.
            Job::Files(_) | Job::Undo(_) if self.files().contains_key(MOUNTED) => {
                (past.has_lost_power || past.has_failed_io) && !self.has_applied(task)
            }
            Job::Files(_) | Job::Undo(_) => false,
        };
        let is_due = past.interrupted.contains(&task.id) && lacks_evidence;
        if !is_due && !past.obscured.contains(&task.id) && !self.machine.has_injected_fault() {
            self.fail(format_args!("{} needs a person, although there is evidence", task.id));
        }
    }

    /// Returns whether the call may have had leave to start an effect.
    fn check_approval_in(&mut self, task: &Task, answer: Option<&Answer>, has_run: bool) -> bool {
        if !task.needs_approval {
            return true;
        }
        let is_allowed =
            self.past.approvals.get(&task.id).is_some_and(|it| it.may_be(Stage::Approved));
        let observation = match answer {
            _ if has_run => Observation::StartsTheEffect,
            Some(Answer::Done { replayed: false, .. }) => Observation::StartsTheEffect,
            Some(Answer::AwaitingApproval) => {
                Observation::Asks { may_start_over: matches!(task.job, Job::Files(_)) }
            }
            Some(Answer::Denied) => Observation::Denies,
            Some(_) => Observation::Concludes,
            None => Observation::CallIsInterrupted,
        };
        self.check_approval(task, observation);
        is_allowed
    }

    fn check_approval(&mut self, task: &Task, observation: Observation) {
        let seen = self
            .past
            .approvals
            .entry(task.id.clone())
            .or_insert_with(ApprovalState::new)
            .see(observation);
        seen.unwrap_or_else(|why| self.fail(format_args!("{}: {why}", task.id)));
    }

    /// What is not done cannot be undone, nor what is pruned, nor an append that only a person saw.
    pub(super) fn is_rightly_refused_undo(&self, task: &Task, error: &Error) -> bool {
        let Job::Undo(target) = &task.job else { return false };
        let is_excused = self.past.resolved.contains(target) || self.past.pruned.contains(target);
        is_refusal(error) && (is_excused || !self.is_told_done(target))
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::WrongState | ErrorKind::NoSuchOperation)
}

/// Leaves out a receipt, which can be long.
fn brief(result: &crate::Result<Answer>) -> String {
    match result {
        Ok(Answer::Done { replayed, receipt }) => {
            format!("done, replayed: {replayed}, with a receipt: {}", receipt.is_some())
        }
        Ok(answer) => format!("{answer:?}"),
        Err(error) => format!("{:?}: {error}", error.kind()),
    }
}
