//! Looks up one operation by its ID, and suggests IDs when there is no such operation.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::diagnosis::Diagnosis;
use super::files::TrackedChanges;
use super::masking::{CallerJson, read_masked, result_in};
use super::timeline::timeline;
use super::{Inspector, PathCheck, Status, Summary, TimelineEvent};
use crate::engine::Question;
use crate::error::{Error, ErrorKind, Result};
use crate::journal::can_resume;
use crate::model::{
    Entry, Event, Execution, Hidden, Intent, OperationId, OperationState, Payload, State, Witness,
    replay,
};
use crate::store::{Cursor, Detail};

const MAX_SUGGESTIONS: usize = 3;
const MAX_EDITS: usize = 3;

/// Everything recorded about one operation. Its JSON is what `journal inspect ID --json` prints.
/// See [`Inspector`] for an example.
#[derive(Clone, Debug, Serialize)]
pub struct History {
    #[serde(flatten)]
    summary: Summary,
    idempotency_key: Option<String>,
    diagnosis: String,
    recoverable: bool,
    #[serde(skip)]
    resumable: bool,
    #[serde(skip)]
    reopened: bool,
    args: Value,
    scope: Value,
    done_if: Option<String>,
    retry_if: Option<String>,
    result: Value,
    files: Vec<PathCheck>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tracked: Option<TrackedChanges>,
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
        let (summary, entries, damage) = self.load_operation(id.as_ref())?;
        let mut history = self.history_of(summary, &entries, damage);
        match self.check_files(&entries) {
            Ok(files) => history.files = files,
            Err(error) => _ = history.damage.get_or_insert(error),
        }
        match self.tracked_changes(&entries) {
            Ok(tracked) => history.tracked = tracked,
            Err(error) => _ = history.damage.get_or_insert(error),
        }
        Ok(history)
    }

    /// Loads an operation's entries. In a damaged journal, returns those that survive and the
    /// error.
    pub(super) fn load_operation(&self, id: &str) -> Result<(Summary, Vec<Entry>, Option<Error>)> {
        let id = OperationId::new(id)?;
        let (entries, damage) = match self.store.load(&id, Detail::WithNotes) {
            Ok((entries, _)) => (entries, None),
            Err(error) if error.kind() == ErrorKind::Damaged => {
                (self.entries().flatten().filter(|entry| entry.op == id).collect(), Some(error))
            }
            Err(error) => return Err(error),
        };
        match self.summarize(&entries) {
            Some(summary) => Ok((summary, entries, damage)),
            None => Err(damage.unwrap_or_else(|| id.not_found())),
        }
    }

    /// Builds the history without checking the operation's files.
    pub(super) fn history_of(
        &self,
        summary: Summary,
        entries: &[Entry],
        mut damage: Option<Error>,
    ) -> History {
        let (id, current) = (&summary.id, replay(entries).ok().flatten());
        let Diagnosis { mut text, recoverable } = match &current {
            // In a damaged journal, an operation may look interrupted because its outcome was lost.
            Some(current) if damage.is_none() || summary.status() != Status::Interrupted => {
                self.diagnose(entries, current, summary.status())
            }
            _ => Diagnosis { text: "Part of its record is lost.".into(), recoverable: false },
        };
        if damage.is_some() {
            text += " The journal is damaged, so more may have happened.";
        }
        let resumable = current.as_ref().is_some_and(|it| can_resume(&*self.store, id, it));
        let reopened = current.as_ref().is_some_and(|it| it.is_reopened);
        // Once it has failed or been pruned, the state has only the key for its next attempt.
        let has_key = |it: &&OperationState| {
            !it.args_are_gone && (it.doubt().is_some() || it.state() == State::Done)
        };
        let key = current.as_ref().filter(has_key).map(|it| it.idempotency_key(id));
        let awaiting = current.filter(|current| current.state() == State::Intent);
        let question = awaiting.and_then(|it| Question::on_record(&*self.store, id, &it).ok());
        let (intent, result) = latest_call(entries);
        let mut read = |stored: Option<CallerJson<'_>>| {
            let value = self.unless_pruned(entries, read_masked(&*self.store, stored?));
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
                .map(|it| key.unwrap_or_else(|| it.idempotency_key(id))),
            diagnosis: text,
            recoverable,
            resumable,
            reopened,
            args: read(intent.map(|intent| (&intent.args, &intent.hidden))).unwrap_or_default(),
            scope: intent.map(|intent| intent.scope.clone()).unwrap_or_default(),
            result: read(result).unwrap_or_default(),
            files: Vec::new(),
            tracked: None,
            question,
            events: timeline(entries),
            summary,
            damage,
        }
    }
}

/// The last intent, and the result or output that followed it.
fn latest_call(entries: &[Entry]) -> (Option<&Intent>, Option<CallerJson<'_>>) {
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

/// The `--done-if` and `--retry-if` checks of the last attempt, if it ran a command.
fn checks_in(entries: &[Entry]) -> Option<&Payload> {
    let mut events = entries.iter().flat_map(|entry| &entry.events);
    match events.rfind(|event| matches!(event, Event::Intent(_) | Event::Executing(_)))? {
        Event::Executing(Execution { witness: Some(Witness::Command(checks)), .. }) => Some(checks),
        _ => None,
    }
}

impl History {
    /// The operation's state and counts.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Explains the outcome and its evidence to a person. For a file effect in doubt, it says what
    /// the files show now.
    pub fn diagnosis(&self) -> &str {
        &self.diagnosis
    }

    /// Whether [`Journal::recover`](crate::Journal::recover) can act on it without a reconciler.
    pub fn is_recoverable(&self) -> bool {
        self.recoverable
    }

    /// Whether `journal resume` can run it from the record once it is approved. Otherwise only a
    /// repeat of the original call can.
    pub fn can_resume(&self) -> bool {
        self.resumable
    }

    /// Whether it is `unknown` because a person has [reopened](crate::Journal::reopen) it.
    pub fn is_reopened(&self) -> bool {
        self.reopened
    }

    /// The key that its attempts were given, unless that part of the journal is damaged.
    pub fn idempotency_key(&self) -> Option<&str> {
        self.idempotency_key.as_deref()
    }

    /// The arguments of the latest_call revision.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// What the arguments are relative to: `{"root": …}` for a file effect, `{"cwd": …}` for a
    /// command, and otherwise `null`.
    pub fn scope(&self) -> &Value {
        &self.scope
    }

    /// A command's `--done-if` check, which exits 0 if the last attempt applied.
    pub fn done_if(&self) -> Option<&str> {
        self.done_if.as_deref()
    }

    /// A command's `--retry-if` check, which exits 0 if the last attempt did not apply.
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

impl Inspector {
    /// Up to three IDs that contain `id` or are spelled like it, the closest first. It reads the
    /// whole log, and skips damaged parts.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path())?;
    /// let outcome = journal.run(Operation::new("refund:order-17", "refund", &17)?, |_| Ok(()))?;
    /// assert_eq!(outcome.name(), "done");
    ///
    /// assert_eq!(Inspector::open(journal.path())?.similar_ids("refnud:order-17"), ["refund:order-17"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn similar_ids(&self, id: impl AsRef<str>) -> Vec<String> {
        let typed = id.as_ref().trim().to_lowercase();
        let mut nearest = BTreeSet::new();
        let ids = self.store.map_entries(Cursor::default(), |entry| Ok(Some(entry.id)));
        for id in ids.flatten().filter(|id| !id.is_internal()) {
            let known = id.as_str();
            if let Some(distance) = distance(&typed, &known.to_lowercase()) {
                nearest.insert((distance, known.to_owned()));
            }
            if nearest.len() > MAX_SUGGESTIONS {
                nearest.pop_last();
            }
        }
        nearest.into_iter().map(|(_, id)| id).collect()
    }
}

/// The edit distance and the difference in length, or `None` if the IDs are not similar.
fn distance(typed: &str, known: &str) -> Option<(usize, usize)> {
    let length = typed.chars().count();
    let gap = length.abs_diff(known.chars().count());
    if length > 1 && known.contains(typed) {
        return Some((0, gap));
    }
    let allowed = (length / 3).min(MAX_EDITS);
    let edits = (gap <= allowed).then(|| strsim::osa_distance(typed, known))?;
    (edits <= allowed).then_some((edits, gap))
}
