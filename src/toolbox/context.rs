//! What a running tool can see and do.

use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use super::call::ModelCall;
use crate::engine::{Attempt, Operation, Outcome, Request};
use crate::error::{Error, Result, with_causes};
use crate::journal::Journal;
use crate::model::Digest;

/// What a tool is given besides its arguments.
#[derive(Clone)]
pub struct ToolContext {
    /// Set once the attempt has started, which is before any tool sees this.
    attempt: Option<Attempt>,
    journal: Journal,
    request: Request,
    metadata: Value,
    history: Arc<[Value]>,
}

/// [`ToolContext::ask`] did not get a yes. It displays as a message for the model.
///
/// If the tool has done nothing so far, return it through
/// [`EffectError::not_applied`](crate::EffectError::not_applied). A repeat of the call then finds
/// the answer that has been given meanwhile.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct NotApproved {
    message: String,
    pending: bool,
}

impl NotApproved {
    /// Whether the question is still open, rather than refused.
    pub fn is_pending(&self) -> bool {
        self.pending
    }

    pub(super) fn because(error: &Error) -> Self {
        Self { message: with_causes(error), pending: false }
    }
}

impl ToolContext {
    pub(super) fn new(journal: Journal, request: &Request, call: &ModelCall) -> Self {
        let (metadata, history) = (call.metadata.clone(), call.history.clone());
        Self { attempt: None, journal, request: request.clone(), metadata, history }
    }

    pub(super) fn during(self, attempt: &Attempt) -> Self {
        Self { attempt: Some(attempt.clone()), ..self }
    }

    /// The operation ID, the idempotency key, and whether the call has been aborted.
    pub fn attempt(&self) -> &Attempt {
        self.attempt.as_ref().expect("a tool runs only within an attempt")
    }

    /// The call's session.
    pub fn session(&self) -> Option<&str> {
        self.request.context.session.as_deref()
    }

    /// The user's message that the call is in answer to.
    pub fn message_id(&self) -> Option<&str> {
        self.request.context.message_id.as_deref()
    }

    /// The model's tool-call ID.
    pub fn call_id(&self) -> Option<&str> {
        self.request.context.call_id.as_deref()
    }

    /// The agent that is calling.
    pub fn agent(&self) -> Option<&str> {
        self.request.context.agent.as_deref()
    }

    /// The user on whose behalf it calls.
    pub fn user(&self) -> Option<&str> {
        self.request.context.user.as_deref()
    }

    /// What the host attached to the call, or `null`.
    pub fn metadata(&self) -> &Value {
        &self.metadata
    }

    /// The messages that the host has lent.
    pub fn history(&self) -> &[Value] {
        &self.history
    }

    /// Puts a question of the tool's own to a person, and blocks for as long as the call allows.
    ///
    /// The question is an operation of its own, with the tool `ask`, so it is on record and is
    /// answered like any other. No rule or grant can say yes, and each yes is used once.
    ///
    /// # Errors
    ///
    /// Unless a person approves.
    pub fn ask(&self, question: &str) -> Result<(), NotApproved> {
        let parent = self.attempt().operation_id();
        let subject = format!("{} {question}", self.attempt().idempotency_key());
        let stem = format!("ask:{parent:.100}:{:.12}", Digest::of(subject.as_bytes()));
        for round in 1_u32.. {
            let asked = self
                .question(&format!("{stem}:{round}"), question)
                .and_then(|ask| self.journal.run(ask, |_| Ok(())));
            match asked {
                Ok(Outcome::Done(done)) if done.replayed() => {}
                Ok(Outcome::Done(_)) => break,
                // The process died in the moment of using that yes, so it counts as used.
                Ok(Outcome::Unknown(_)) => {}
                Ok(other) => {
                    let pending =
                        matches!(other, Outcome::AwaitingApproval(_) | Outcome::InProgress(_));
                    return Err(NotApproved { message: other.message().to_owned(), pending });
                }
                Err(error) => return Err(NotApproved::because(&error)),
            }
        }
        Ok(())
    }

    fn question(&self, id: &str, question: &str) -> Result<Operation> {
        let own = &self.request;
        let mut request = Request {
            context: own.context.clone(),
            wait: own.wait,
            abort: own.abort.clone(),
            ..Request::new(id)?
        };
        (request.gate.policy, request.gate.approver) =
            (own.gate.policy.clone(), own.gate.approver.clone());
        request.gate.is_question = true;
        let question = own.secrets.mask_text(question);
        request.about.preview.clone_from(&question);
        Ok(Operation::of_custom(
            request,
            "ask".into(),
            json!({ "op": self.attempt().operation_id(), "question": question }),
        ))
    }
}

impl fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolContext").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}
