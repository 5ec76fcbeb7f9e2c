//! What a model is told when its call does not run.

use serde::de::DeserializeOwned;
use serde_json::json;

use super::judge::Relation;
use super::record::Record;
use super::{RepeatGuard, elapsed};
use crate::error::Result;
use crate::journal::Outcome;
use crate::journal::ledger::now;
use crate::model::repeat_rule::Earlier;

impl Record {
    pub(super) fn still_running<T>(&self) -> Outcome<T> {
        let why = "an earlier call of the same kind is still running, so this one was not started. If it seems to be stuck, tell the user";
        Outcome::in_progress(&self.id, self.op_state.attempts, why)
    }

    fn ago(&self) -> String {
        match elapsed(self.began_at, now().wall).unwrap_or_default().as_secs() {
            0..2 => "a moment ago".to_owned(),
            seconds @ ..120 => format!("{seconds} seconds ago"),
            seconds @ ..7200 => format!("{} minutes ago", seconds / 60),
            seconds => format!("{} hours ago", seconds / 3600),
        }
    }
}

impl RepeatGuard {
    pub(super) fn held<T: DeserializeOwned>(
        &self,
        record: &Record,
        earlier: Earlier,
        relation: Relation,
    ) -> Result<Outcome<T>> {
        let (op_state, ago) = (&record.op_state, record.ago());
        let which = match relation {
            Relation::Identical => format!("an identical call that was made {ago}"),
            Relation::Reworded => format!("a similar call that was made {ago}"),
            Relation::Twin => format!(
                "an identical call that was made {ago}, perhaps with other settings or in another folder"
            ),
        };
        let why = op_state.reason().filter(|_| relation != Relation::Twin);
        let why = why.map(|why| format!(" ({})", why.trim_end().trim_end_matches('.')));
        let fate = match earlier {
            Earlier::Success(_) => "That call succeeded",
            Earlier::Error(_) => "That call gave an error, but it may have taken effect first",
            _ => "It is not known whether that call took effect",
        };
        let reason = format!("it may be a retry of {which}. {fate}{}", why.unwrap_or_default());
        let release = json!({ "id": record.id, "reason": "what you found, or why you mean it" });
        let message = format!(
            "This call was NOT run, because {reason}. If the earlier call has done what you need, \
             go on without this one; look at the current state if you are unsure. To run this one \
             anyway, first call the tool {} with {release}, and then make this call again.",
            self.0.release_tool,
        );
        let shown = (relation != Relation::Twin)
            .then(|| Outcome::on_record(self.0.journal.store(), &record.id, op_state));
        Ok(Outcome::held(&record.id, op_state.attempts, message, &reason, shown.transpose()?))
    }
}
