//! Authorization: between a call that may start an attempt, and the attempt.

use serde::de::DeserializeOwned;

use super::admitted::Admitted;
use super::call::{Call, Step};
use super::ledger::{LockedOperation, now};
use super::question::QuestionDetails;
use super::tidy::Effort;
use super::{Approver, Journal};
use crate::effects::command::Checks;
use crate::effects::files::{Refusal, StartingPoint};
use crate::error::Result;
use crate::model::{
    ApprovalState, Authority, DecisionBasis, Digest, Event, OperationId, RecordedDecision,
};
use crate::policy::{Basis, Decision, Mode, Permission, Policy};
use crate::wait::lock;

/// Who has a say in a call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gate {
    pub(crate) policy: Option<Policy>,
    pub(crate) approver: Option<Approver>,
    /// A narrower list of tools, for this one call.
    pub(crate) offered: Option<Vec<String>>,
    /// Whether the call is itself a question, which only a person can answer.
    pub(crate) is_question: bool,
    /// Whether the call only carries on what was asked earlier, and never begins afresh.
    pub(crate) resumes: bool,
}

/// What a file effect must stay within, for its authorization to hold.
#[derive(Debug)]
pub(super) struct Bounds {
    pub(super) paths: Vec<String>,
    /// What the files held when a person was shown them.
    pub(super) starting_point: Option<StartingPoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    Begin,
    /// A question is open, or has been approved.
    Continue,
    /// After an `unknown` attempt, declared safe.
    Repeat,
}

/// What people have said that bears on a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Said {
    Nothing,
    /// A question is open, or was about something slightly different. A grant may answer it.
    Asked,
    /// Only a person can allow it.
    Insisted,
    /// A person approved just this.
    Approved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ruling {
    Refuse,
    Allow,
    HonourApproval,
    TryGrantsThenAsk,
    Ask,
}

fn rule(permission: Permission, said: Said) -> Ruling {
    match (permission, said) {
        // No answer lifts a deny, even one that was written after it.
        (Permission::Deny, _) => Ruling::Refuse,
        (Permission::Allow | Permission::Ask, Said::Approved) => Ruling::HonourApproval,
        (Permission::Allow | Permission::Ask, Said::Insisted) => Ruling::Ask,
        (Permission::Allow, Said::Nothing) => Ruling::Allow,
        // Otherwise calling again with a looser mode would get round an open question.
        (Permission::Allow, Said::Asked) | (Permission::Ask, Said::Nothing | Said::Asked) => {
            Ruling::TryGrantsThenAsk
        }
    }
}

impl Call {
    pub(super) fn authorize<T: DeserializeOwned>(
        self: Box<Self>,
        mut locked: LockedOperation,
        occasion: Occasion,
    ) -> Result<Step<T>> {
        let approval =
            locked.op_state.as_ref().map(|op_state| op_state.approval.clone()).unwrap_or_default();
        if occasion == Occasion::Begin {
            let stays_denied = locked.op_state.as_ref().is_some_and(|op_state| {
                approval.denied_this && op_state.intent.fingerprint == self.fingerprint
            });
            // A call that was waiting for an answer has got one, and does not ask again.
            if stays_denied || self.awaiting.is_some() || self.request.gate.resumes {
                locked.op_state.as_ref().ok_or_else(|| locked.id.not_found())?;
                return locked.outcome().map(Step::Answer);
            }
        }
        locked.tidy(Effort::LastTry)?;
        let mut admitted = Admitted::new(self, locked, occasion == Occasion::Repeat);
        if occasion == Occasion::Begin {
            admitted.pending.push(admitted.call.intent()?);
        }
        Judging { admitted, occasion, approval }.judge()
    }

    /// The checks that recovery may run for this call, given those on record.
    ///
    /// Checks are commands too, and run before anything is authorized. So those that a repeat brings
    /// count only if the policy allows them outright, and stored ones unless it now denies them.
    pub(super) fn permitted_checks(&self, stored: Checks) -> Checks {
        let case = self.case();
        let permission = |checks: &Checks| match (&self.request.gate.policy, case.parts()) {
            (None, _) => Permission::Allow,
            (Some(policy), Ok(parts)) => case.decide(policy, &parts, Some(checks)).permission(),
            (Some(_), Err(_)) => Permission::Deny,
        };
        let given = self.checks().filter(|given| permission(given) == Permission::Allow);
        let checks = stored.with(given.unwrap_or(&Checks::default()));
        if permission(&checks) == Permission::Deny { Checks::default() } else { checks }
    }
}

/// A call on its way through the gate.
pub(super) struct Judging {
    pub(super) admitted: Box<Admitted>,
    pub(super) occasion: Occasion,
    pub(super) approval: ApprovalState,
}

impl Judging {
    fn judge<T: DeserializeOwned>(mut self) -> Result<Step<T>> {
        let call = &self.admitted.call;
        if let Some(reason) = call.request.about.invalid.clone() {
            return self.refuse(Refusal::Failed(reason));
        }
        if call.request.abort.is_aborted() {
            return self.admitted.cancel().map(Step::Answer);
        }
        let policy = call.request.gate.policy.clone();
        if policy.is_none() && self.said(None) == Said::Nothing {
            return Ok(self.allow(Authority::Caller, DecisionBasis::default()));
        }
        let parts = match call.case().parts() {
            Ok(parts) => parts,
            Err(refusal) => return self.refuse(refusal),
        };
        // A tool's own question is no tool call, so no rule is about it.
        let judge = policy.as_ref().filter(|_| !call.request.gate.is_question);
        let (binding, decision) =
            (call.binding(&parts), judge.map(|policy| call.case().decide(policy, &parts, None)));
        let ruling = rule(
            decision.as_ref().map_or(Permission::Allow, Decision::permission),
            self.said(Some(binding)),
        );
        self.admitted.bounds = Some(Bounds { paths: parts.paths.clone(), starting_point: None });

        let grant = match ruling {
            Ruling::Refuse => return self.deny(decision),
            Ruling::HonourApproval => {
                self.admitted.judgement = self.grounds(decision.as_ref())?.judgement;
                return self.honour_approval();
            }
            Ruling::Allow => {
                let grounds = self.grounds(decision.as_ref())?;
                return Ok(self.allow(Authority::Policy, grounds));
            }
            Ruling::TryGrantsThenAsk
                if decision.as_ref().is_some_and(Decision::may_hide_a_deny) =>
            {
                None
            }
            Ruling::TryGrantsThenAsk => self.admitted.spend_grant(&parts)?,
            Ruling::Ask => None,
        };
        match (grant, policy) {
            (Some(grant), _) => {
                let grounds =
                    DecisionBasis { grant: Some(grant), ..self.grounds(decision.as_ref())? };
                self.start_over_if_approved()?;
                Ok(self.allow(Authority::Grant, grounds))
            }
            (None, Some(policy)) if policy.mode() == Mode::DontAsk => {
                self.deny(decision.map(|decision| policy.unanswered(decision)))
            }
            // A question would have to stand beside the doubt, so a person resolves it instead.
            (None, _) if self.occasion == Occasion::Repeat => {
                self.admitted.locked.outcome().map(Step::Answer)
            }
            (None, _) => self.ask(&parts, binding, decision.as_ref()),
        }
    }

    fn said(&self, binding: Option<Digest>) -> Said {
        let is_this = binding.is_some_and(|binding| self.approval.is_about(binding));
        let is_approved =
            is_this && self.approval.approved_at.is_some() && self.approval.is_current(now());
        match self.occasion {
            // The person was shown that it may be repeated: that is part of the binding.
            Occasion::Continue | Occasion::Repeat if is_approved => Said::Approved,
            _ if self.approval.denied || self.admitted.call.request.gate.is_question => {
                Said::Insisted
            }
            Occasion::Continue => Said::Asked,
            Occasion::Begin | Occasion::Repeat => Said::Nothing,
        }
    }

    fn allow<T>(mut self, by: Authority, grounds: DecisionBasis) -> Step<T> {
        if self.occasion != Occasion::Repeat || by != Authority::Caller {
            self.admitted.pending.push(Event::Authorized { by, reason: None, grounds });
        }
        Step::Go(self.admitted)
    }

    fn honour_approval<T>(mut self) -> Result<Step<T>> {
        if let (Some((asked, _)), Some(bounds)) =
            (&self.approval.question, &mut self.admitted.bounds)
        {
            bounds.starting_point =
                self.admitted.locked.store().get::<QuestionDetails>(&asked.shown)?.starting_point;
        }
        Ok(Step::Go(self.admitted))
    }

    fn deny<T: DeserializeOwned>(self, decision: Option<Decision>) -> Result<Step<T>> {
        let grounds = self.grounds(decision.as_ref())?;
        let (by, reason) =
            match decision.filter(|decision| decision.permission() == Permission::Deny) {
                Some(decision) if decision.basis() == Basis::Protection => {
                    (Authority::Protection, decision.grounds())
                }
                Some(decision) => (Authority::Policy, decision.grounds()),
                None => (
                    Authority::Policy,
                    "it needs a person's approval, and the mode is dont_ask".to_owned(),
                ),
            };
        let reason = self.admitted.call.request.secrets.reason(&reason);
        self.admitted.conclude(vec![Event::Denied { by, reason, grounds }]).map(Step::Answer)
    }

    /// The call could not be prepared, so there is nothing to judge.
    pub(super) fn refuse<T: DeserializeOwned>(mut self, refusal: Refusal) -> Result<Step<T>> {
        let outcome = match (refusal, self.occasion) {
            (Refusal::Journal(error), _) => Err(error),
            (Refusal::Denied(reason), _) => self.admitted.deny(&reason),
            (Refusal::Failed(_), Occasion::Repeat) => self.admitted.locked.outcome(),
            (Refusal::Failed(reason), Occasion::Begin | Occasion::Continue) => {
                self.start_over()?;
                let reason = self.admitted.call.request.secrets.reason(&reason);
                self.admitted.conclude(vec![Event::Invalid { reason }])
            }
        };
        outcome.map(Step::Answer)
    }

    /// Withdraws a question or an approval that was about something else.
    pub(super) fn start_over(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.occasion, Occasion::Begin) == Occasion::Continue {
            let reason = "it would no longer do what the person was shown".to_owned();
            self.admitted.pending =
                vec![Event::Cancelled { reason, how: None }, self.admitted.call.intent()?];
        }
        Ok(())
    }

    fn start_over_if_approved(&mut self) -> Result<()> {
        let is_approved =
            self.occasion == Occasion::Continue && self.approval.approved_at.is_some();
        if is_approved { self.start_over() } else { Ok(()) }
    }

    pub(super) fn grounds(&self, decision: Option<&Decision>) -> Result<DecisionBasis> {
        let Call { journal, request, .. } = &*self.admitted.call;
        let Some((policy, decision)) = request.gate.policy.as_ref().zip(decision) else {
            return Ok(DecisionBasis::default());
        };
        let decision = serde_json::to_value(decision).expect("a decision is JSON");
        let settings = journal.store_settings(policy, &request.id)?;
        Ok(DecisionBasis {
            judgement: Some(RecordedDecision { decision, settings }),
            ..DecisionBasis::default()
        })
    }
}

impl Journal {
    fn store_settings(&self, policy: &Policy, owner: &OperationId) -> Result<Digest> {
        let digest = Digest::of(policy.snapshot().as_bytes());
        if !lock(&self.0.settings).contains(&digest) {
            self.store().put_blob(owner, &mut policy.snapshot().as_bytes())?;
            self.store().keep_blob(digest)?;
            lock(&self.0.settings).insert(digest);
        }
        Ok(digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_every_input_a_deny_stands_and_only_silence_lets_an_allow_through() {
        for permission in [Permission::Allow, Permission::Ask, Permission::Deny] {
            for said in [Said::Nothing, Said::Asked, Said::Insisted, Said::Approved] {
                let ruling = rule(permission, said);
                assert_eq!(ruling == Ruling::Refuse, permission == Permission::Deny);
                assert_eq!(
                    ruling == Ruling::Allow,
                    (permission, said) == (Permission::Allow, Said::Nothing)
                );
                assert!(said != Said::Insisted || matches!(ruling, Ruling::Ask | Ruling::Refuse));
            }
        }
    }
}
