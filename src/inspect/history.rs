//! The story of one operation.

use serde::Serialize;
use serde_json::Value;

use super::diagnosis::Diagnosis;
use super::masking::{Stored, result_in, shown};
use super::timeline::timeline;
use super::{Inspector, PathCheck, Status, Summary, TimelineEvent, is_obsolete};
use crate::error::{Error, ErrorKind, Result};
use crate::journal::Question;
use crate::model::{
    Entry, Event, Execution, Hidden, Intent, OperationId, Payload, State, Witness, replay,
};
use crate::store::Detail;

/// All that is on record of one operation. As JSON it is what `journal inspect ID --json` prints.
/// See [`Inspector`] for an example.
#[derive(Clone, Debug, Serialize)]
pub struct History {
    #[serde(flatten)]
    summary: Summary,
    idempotency_key: Option<String>,
    diagnosis: String,
    recoverable: bool,
    args: Value,
    scope: Value,
    done_if: Option<String>,
    retry_if: Option<String>,
    result: Value,
    files: Vec<PathCheck>,
    question: Option<Question>,
    events: Vec<TimelineEvent>,
    #[serde(skip)]
    damage: Option<Error>,
}

impl Inspector {
    /// One operation's timeline, and whether the disk still agrees with it. Unless the journal is
    /// damaged, it reads no other operation. See [`Inspector`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`]; [`ErrorKind::Damaged`] if the journal is damaged and nothing
    /// of the operation can be read; and if the journal cannot be read.
    pub fn history(&self, id: impl AsRef<str>) -> Result<History> {
        let (summary, entries, damage) = self.look_up(id.as_ref())?;
        let mut history = self.history_of(summary, &entries, damage);
        match self.check_files(&entries) {
            Ok(files) => history.files = files,
            Err(error) => _ = history.damage.get_or_insert(error),
        }
        Ok(history)
    }

    /// An operation's entries, or those that survive with the damage that was met.
    pub(super) fn look_up(&self, id: &str) -> Result<(Summary, Vec<Entry>, Option<Error>)> {
        let id = OperationId::new(id)?;
        let (entries, damage) = match self.store.load(&id, Detail::WithNotes) {
            Ok((entries, _)) => (entries, None),
            Err(error) if error.kind() == ErrorKind::Damaged => {
                (self.entries().flatten().filter(|entry| entry.op == id).collect(), Some(error))
            }
            Err(error) => return Err(error),
        };
        match Summary::of(&entries) {
            Some(summary) => Ok((self.with_status(summary), entries, damage)),
            None => Err(damage.unwrap_or_else(|| id.not_found())),
        }
    }

    /// A prune may have taken a blob since `entries` were read.
    pub(super) fn unless_pruned<T: Default>(
        &self,
        entries: &[Entry],
        read: Result<T>,
    ) -> Result<T> {
        let is_pruned = || entries.first().is_some_and(|first| is_obsolete(&*self.store, first));
        read.or_else(|error| if is_pruned() { Ok(T::default()) } else { Err(error) })
    }

    /// All but the check of its files.
    pub(super) fn history_of(
        &self,
        summary: Summary,
        entries: &[Entry],
        mut damage: Option<Error>,
    ) -> History {
        let (id, op_state) = (&summary.id, replay(entries).ok().flatten());
        let Diagnosis { mut text, recoverable } = match &op_state {
            // What looks like a death may be an outcome that was lost.
            Some(op_state) if damage.is_none() || summary.status() != Status::Interrupted => {
                self.diagnose(entries, op_state, summary.status())
            }
            _ => Diagnosis { text: "Part of its record is lost.".into(), recoverable: false },
        };
        if damage.is_some() {
            text += " The journal is damaged, so more may have happened.";
        }
        let awaiting = op_state.filter(|op_state| op_state.state() == State::Intent);
        let question = awaiting.and_then(|it| Question::on_record(&*self.store, id, &it).ok());
        let (intent, result) = latest(entries);
        let mut read = |stored: Option<Stored<'_>>| {
            let value = self.unless_pruned(entries, shown(&*self.store, stored?));
            value.map_err(|error| _ = damage.get_or_insert(error)).ok()
        };
        let checks =
            read(checks_in(entries).map(|checks| (checks, Hidden::NONE))).unwrap_or_default();
        let check = |name| checks[name].as_str().map(str::to_owned);
        History {
            done_if: check("done_if"),
            retry_if: check("retry_if"),
            idempotency_key: (summary.fingerprint.as_ref())
                .filter(|it| !it.is_pseudonym())
                .map(|it| it.idempotency_key(id)),
            diagnosis: text,
            recoverable,
            args: read(intent.map(|intent| (&intent.args, &intent.hidden))).unwrap_or_default(),
            scope: intent.map(|intent| intent.scope.clone()).unwrap_or_default(),
            result: read(result).unwrap_or_default(),
            files: Vec::new(),
            question,
            events: timeline(entries),
            summary,
            damage,
        }
    }
}

/// The last intent, and the result or output that has come of it.
fn latest(entries: &[Entry]) -> (Option<&Intent>, Option<Stored<'_>>) {
    entries.iter().flat_map(|entry| &entry.events).fold((None, None), |(intent, so_far), event| {
        match event {
            Event::Intent(intent) => (Some(intent), None),
            Event::Pruned(_) => (None, None),
            Event::Salvaged(salvage) => (salvage.intent.as_ref(), result_in(event)),
            Event::Done { .. } => (intent, result_in(event)),
            Event::Failed { .. } | Event::Unknown { .. } => (intent, result_in(event).or(so_far)),
            _ => (intent, so_far),
        }
    })
}

/// Those of the last attempt, if it ran a command.
fn checks_in(entries: &[Entry]) -> Option<&Payload> {
    let mut events = entries.iter().flat_map(|entry| &entry.events);
    match events.rfind(|event| matches!(event, Event::Intent(_) | Event::Executing(_)))? {
        Event::Executing(Execution { witness: Some(Witness::Command(checks)), .. }) => Some(checks),
        _ => None,
    }
}

impl History {
    /// Where the operation stands.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// What became of it, with the evidence, for a person. For a file effect in doubt, it tells
    /// what the files show now.
    pub fn diagnosis(&self) -> &str {
        &self.diagnosis
    }

    /// Whether [`Journal::recover`](crate::Journal::recover) has something to do or to go by, even
    /// with no reconciler.
    pub fn is_recoverable(&self) -> bool {
        self.recoverable
    }

    /// The key that its attempts were given, unless that part of the journal is damaged.
    pub fn idempotency_key(&self) -> Option<&str> {
        self.idempotency_key.as_deref()
    }

    /// The arguments of the latest revision.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// What the arguments are relative to: `{"root": …}` for a file effect, `{"cwd": …}` for a
    /// command, and otherwise `null`.
    pub fn scope(&self) -> &Value {
        &self.scope
    }

    /// The shell line that shows its last attempt to have applied, if it is a command that has one.
    pub fn done_if(&self) -> Option<&str> {
        self.done_if.as_deref()
    }

    /// The shell line that shows its last attempt not to have applied.
    pub fn retry_if(&self) -> Option<&str> {
        self.retry_if.as_deref()
    }

    /// The result, or the output of a command that did not succeed, or `null`.
    pub fn result(&self) -> &Value {
        &self.result
    }

    /// For a file effect that is done, whether each of its paths is still as it left them.
    pub fn files(&self) -> &[PathCheck] {
        &self.files
    }

    /// What the person is asked, while it is awaiting approval.
    pub fn question(&self) -> Option<&Question> {
        self.question.as_ref()
    }

    /// What happened, oldest first.
    pub fn events(&self) -> &[TimelineEvent] {
        &self.events
    }

    /// Set if the journal is damaged, in which case events may be missing and the state wrong.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }
}
