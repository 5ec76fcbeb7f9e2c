//! An attempt that is given up as `unknown`, and whose own answer may yet come.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::ledger::LockedOperation;
use super::running::Running;
use super::{Attempt, Begun, EffectError, Journal, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Finding, Intent, OperationId, Secrets};
use crate::wait::WaitLimit;

/// How long an answer waits for whoever is looking into its operation.
const LOCK_LIMIT: Duration = Duration::from_secs(60 * 60);

/// It holds no lock, so evidence or a person can settle the operation meanwhile.
#[derive(Debug)]
pub(crate) struct Late {
    id: OperationId,
    attempt: Attempt,
    intent: Intent,
    secrets: Secrets,
}

impl Begun {
    pub(crate) fn give_up(self, why: &str) -> Result<(Outcome<()>, Late)> {
        let Running { locked, attempt, intent, secrets, .. } = &*self.0;
        let late = Late {
            id: locked.id.clone(),
            attempt: attempt.clone(),
            intent: intent.clone(),
            secrets: secrets.clone(),
        };
        Ok((self.finish(Err(why.into()))?, late))
    }
}

impl Late {
    /// Settles the operation, or if others have since, adds the answer to its story.
    pub(crate) fn finish<T: Serialize + DeserializeOwned>(
        self,
        journal: &Journal,
        result: std::result::Result<T, EffectError>,
    ) -> Result<()> {
        let (Self { id, attempt, intent, secrets }, wait_limit) =
            (self, WaitLimit::new(LOCK_LIMIT));
        let locked = loop {
            match LockedOperation::try_open(journal, &id)? {
                Some(locked) => break locked,
                None if wait_limit.pause() => {}
                None => {
                    let (message, hint) = (format!("{id} stays locked"), "resolve it by hand");
                    return Err(Error::new(ErrorKind::InProgress, message, hint).after_effect());
                }
            }
        };
        let mut running = Running { locked, attempt, attempt_id: Uuid::nil(), intent, secrets };
        let finding = result.as_ref().map_or_else(|it| it.evidence().finding, |_| Finding::Applied);
        match running.still_has_a_say(finding) {
            true => running.finish_custom(result).map(drop),
            false => running.record_too_late(finding),
        }
    }
}
