//! A call that is taken a step at a time, by a caller who does its own waiting and runs the effect
//! where it likes: a task, an interpreter or another process.

#![cfg_attr(not(feature = "cli"), expect(unreachable_pub))]

use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Call, Step};
#[cfg(feature = "cli")]
use super::running::Ending;
use super::running::Running;
use super::{Attempt, EffectError, Journal, Operation, Outcome};
#[cfg(feature = "cli")]
use crate::effects::Evidence;
use crate::error::Result;
#[cfg(feature = "cli")]
use crate::model::template::{Filled, Template};

/// A call that has neither an answer nor an attempt. Dropping it leaves the record as it is.
#[must_use]
pub struct Pending(pub(super) Box<Call>);

/// An attempt whose `executing` is durable. It must be kept for as long as the effect can act:
/// dropping it says that the executor is gone.
#[must_use]
pub struct Begun(pub(super) Box<Running>);

/// Where a step has led.
#[must_use]
pub enum Next<T> {
    /// The effect is to run.
    Run(Begun),
    /// The call is over, and nothing ran.
    Answer(Outcome<T>),
    /// Another step is due at this time.
    Wait(Pending, Instant),
}

impl Pending {
    /// Touches no file.
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`].
    pub fn new(journal: &Journal, operation: Operation) -> Result<Self> {
        journal.custom_call(operation).map(Self)
    }

    /// Like [`new`](Self::new), for a call that has further arguments, which are neither
    /// fingerprinted nor stored. `ignored` is a JSON object of them. The secrets among them are
    /// masked wherever the call's errors or its result repeat them.
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`].
    #[cfg(feature = "cli")]
    pub fn with_ignored(
        journal: &Journal,
        mut operation: Operation,
        ignored: Option<&str>,
    ) -> Result<Self> {
        if let Some(Ok(ignored)) = ignored.map(serde_json::from_str) {
            operation.request.secrets.mask_args(&ignored);
        }
        Self::new(journal, operation)
    }

    /// Whether it would run without anyone being asked.
    #[cfg(feature = "mcp")]
    pub(crate) fn is_allowed_outright(&self) -> bool {
        let case = self.0.case();
        self.0.request.gate.policy.as_ref().is_none_or(|policy| {
            let permission = |parts| case.decide(policy, &parts, None).permission();
            case.parts().is_ok_and(|parts| permission(parts) == crate::Permission::Allow)
        })
    }

    /// Goes as far as it can without waiting for another caller or for an answer.
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`].
    pub fn step<T: DeserializeOwned>(self) -> Result<Next<T>> {
        let call = match self.0.start_at_once()? {
            Ok(running) => return Ok(Next::Run(Begun(Box::new(running)))),
            Err(call) => call,
        };
        Ok(match call.step()? {
            Step::Go(admitted) => match admitted.start(None)? {
                Ok(running) => Next::Run(Begun(Box::new(running))),
                Err(outcome) => Next::Answer(outcome),
            },
            Step::Answer(outcome) => Next::Answer(outcome),
            Step::Wait(call, until) => Next::Wait(Self(call), until),
        })
    }
}

#[cfg(feature = "cli")]
impl Template {
    /// Gives `operation` the ID that its own arguments and caller make.
    ///
    /// # Errors
    ///
    /// The outer one if the call lacks a session or the like, and the inner one if its arguments
    /// make no ID.
    pub fn name(&self, mut operation: Operation) -> Filled<Operation> {
        let Operation { request, kind } = &mut operation;
        let id = self.fill(&kind.tool, &kind.args, &request.context, uuid::Uuid::now_v7)?;
        Ok(id.map(|id| request.id = id).map(|()| operation))
    }
}

impl Begun {
    /// What the effect is told.
    pub fn attempt(&self) -> &Attempt {
        &self.0.attempt
    }

    /// Makes the outcome durable.
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`].
    pub fn finish<T: Serialize + DeserializeOwned>(
        self,
        result: std::result::Result<T, EffectError>,
    ) -> Result<Outcome<T>> {
        self.0.finish_custom(result)
    }

    /// Like [`finish`](Self::finish) with a result, for a caller who needs no message about it.
    ///
    /// # Errors
    ///
    /// As for [`Journal::run`].
    #[cfg(feature = "cli")]
    pub fn succeed(mut self, result: &impl Serialize) -> Result<()> {
        self.0.conclude(&mut Ending::new(Evidence::applied("").with_result(result), Some(())))
    }
}
