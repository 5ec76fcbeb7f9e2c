//! Putting a question on record, and waiting for its answer.

use std::time::Instant;

use serde::de::DeserializeOwned;

use super::Outcome;
use super::admitted::Admitted;
use super::call::{Call, Step};
use super::gate::{Judging, Occasion};
use super::proposal::Parts;
use crate::error::{ErrorKind, Result};
use crate::model::{Asked, Digest, Event, Payload};
use crate::policy::{Decision, Permission};
use crate::store::Commit;
use crate::wait::millis;

impl Judging {
    pub(super) fn ask<T: DeserializeOwned>(
        mut self,
        parts: &Parts,
        binding: Digest,
        decision: Option<&Decision>,
    ) -> Result<Step<T>> {
        if self.occasion != Occasion::Continue || !self.approval.is_about(binding) {
            // Two callers who wait for slightly different things must not go on replacing each other's question.
            if self.was_replaced() {
                return self.admitted.locked.outcome().map(Step::Answer);
            }
            let call = &self.admitted.call;
            let shown = match call.show(parts, self.reason(decision)) {
                Ok(shown) => call.journal.store().put(&call.request.id, &shown)?,
                Err(refusal) => return self.refuse(refusal),
            };
            let asked = self.question(binding, shown, decision)?;
            self.start_over()?;
            self.admitted.record(vec![Event::Asked(asked)], Commit::Durable)?;
        }
        let Admitted { locked, call, .. } = *self.admitted;
        let outcome = locked.outcome()?;
        drop(locked); // A person takes their time, and may answer from another process meanwhile.
        call.await_answer(outcome)
    }

    fn was_replaced(&self) -> bool {
        let tokens = self.admitted.call.awaiting.as_ref().zip(self.approval.question.as_ref());
        tokens.is_some_and(|(ours, (present, _))| *ours != present.token)
    }

    fn reason(&self, decision: Option<&Decision>) -> String {
        match decision.filter(|decision| decision.permission() == Permission::Ask) {
            _ if self.admitted.call.request.gate.is_question => "a tool is asking".to_owned(),
            _ if self.approval.denied => "a person has denied this operation before".to_owned(),
            Some(decision) => decision.grounds(),
            None => "a person was asked about this operation before".to_owned(),
        }
    }

    fn question(
        &self,
        binding: Digest,
        shown: Payload,
        decision: Option<&Decision>,
    ) -> Result<Asked> {
        let Call { journal, request, fingerprint, .. } = &*self.admitted.call;
        let (journal, id, number) =
            (journal.store().journal_id(), &request.id, self.approval.questions + 1);
        let covered = format!("{journal} {id} {number} {} {binding}", fingerprint.as_str());
        let policy = request.gate.policy.clone().unwrap_or_default();
        Ok(Asked {
            token: format!("{:.12}", Digest::of(covered.as_bytes())),
            binding,
            shown,
            lifetime_ms: millis(policy.approval_lifetime()),
            judgement: self.grounds(decision)?.judgement,
        })
    }
}

impl Call {
    fn await_answer<T>(mut self: Box<Self>, outcome: Outcome<T>) -> Result<Step<T>> {
        let Some(question) = outcome.report().question() else { return Ok(Step::Answer(outcome)) };
        let is_new =
            self.awaiting.replace(question.token().to_owned()).as_deref() != Some(question.token());
        let approver = self.request.gate.approver.as_ref().filter(|_| is_new);
        let Some(answer) = approver.and_then(|approver| approver.ask(question)) else {
            let is_withdrawn = self.request.abort.is_aborted();
            return Ok(if is_withdrawn {
                Step::Wait(self, Instant::now())
            } else {
                self.wait_or(outcome)
            });
        };
        match self.journal.answer(question.id(), answer.token(question.token())) {
            // Somebody else has answered first, and the record shows what they said.
            Err(error) if error.kind() == ErrorKind::WrongState => {}
            other => other?,
        }
        Ok(Step::Wait(self, Instant::now()))
    }
}
