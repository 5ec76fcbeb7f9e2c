//! Starting the usual call, which is new and which nothing judges, with one trip to a server.
//!
//! Otherwise it takes three: to lock the operation, to load it, and to append.

use uuid::Uuid;

use super::call::Call;
use super::ledger::LockedOperation;
use super::running::Running;
use crate::error::Result;
use crate::model::{Authority, DecisionBasis, Event};
use crate::store::fits_inline;

impl Call {
    /// For the caller's own code. Gives the call back if it has to go the long way.
    pub(super) fn start_at_once(mut self: Box<Self>) -> Result<Result<Running, Box<Self>>> {
        let (journal, request) = (&self.journal, &self.request);
        let is_plain = journal.store().spans_machines()
            && !self.was_presumed_new
            && request.gate.policy.is_none()
            && !(request.gate.is_question || request.gate.resumes || request.abort.is_aborted())
            && request.about.invalid.is_none()
            && request.about.writes_in.is_none()
            && fits_inline(self.stored_args());
        if is_plain {
            let (by, grounds) = (Authority::Caller, DecisionBasis::default());
            let authorized = Event::Authorized { by, reason: None, grounds };
            let events = vec![self.intent()?, authorized, Event::Executing(journal.execution(1))];
            if let Some(locked) =
                LockedOperation::begin(journal, &request.id, &request.context, events)?
            {
                return Ok(Ok(Running::new(locked, *self, Uuid::nil())));
            }
        }
        self.was_presumed_new = true;
        Ok(Err(self))
    }
}
