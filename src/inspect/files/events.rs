//! The public types that make up a file's history.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::Serialize;

use super::operations::FileOperation;
use crate::effects::files::{ChangeKind, FileChange};
use crate::error::Error;
use crate::inspect::{MismatchKind, system_time};
use crate::model::{OperationId, State, mask_text};

/// What was done to a file. See [`Inspector::file_history`](crate::Inspector::file_history).
#[derive(Clone, Debug)]
pub struct FileHistory {
    pub(super) events: Vec<FileEvent>,
    pub(super) pruned_until: Option<Timestamp>,
    pub(super) damage: Option<Error>,
}

/// What one operation did or tried to do to one path. Its JSON is a line of `journal inspect --path
/// P --json`.
#[derive(Clone, Debug, Serialize)]
pub struct FileEvent {
    pub(super) id: OperationId,
    pub(super) tool: String,
    pub(super) state: State,
    pub(super) attempts: u32,
    pub(super) session: Option<String>,
    pub(super) agent: Option<String>,
    pub(super) at: Timestamp,
    pub(super) path: PathBuf,
    pub(super) change: Option<ChangeKind>,
    pub(super) from: Option<PathBuf>,
    pub(super) description: String,
    pub(super) diff: Option<String>,
    pub(super) outside_change: Option<OutsideChange>,
}

/// A change that no file effect of this journal made.
#[derive(Clone, Debug, Serialize)]
pub struct OutsideChange {
    pub(super) path: PathBuf,
    #[serde(rename = "mismatch")]
    pub(super) kind: MismatchKind,
    pub(super) noticed_at: Option<Timestamp>,
    pub(super) diff: Option<String>,
    pub(super) command_count: u64,
    pub(super) commands: Vec<RecentCommand>,
}

/// A command that ran while an [`OutsideChange`] was made, and so may have made it.
#[derive(Clone, Debug, Serialize)]
pub struct RecentCommand {
    pub(super) id: OperationId,
    pub(super) at: Timestamp,
    pub(super) ended: bool,
    pub(super) argv: Vec<String>,
}

impl FileHistory {
    /// The events, oldest first.
    pub fn events(&self) -> &[FileEvent] {
        &self.events
    }

    /// If operations were pruned, the time of the latest. What they did to files is not known.
    pub fn pruned_until(&self) -> Option<SystemTime> {
        self.pruned_until.map(system_time)
    }

    /// Set if the journal is damaged, in which case events may be missing.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }
}

impl FileEvent {
    /// The operation ID.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// The tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The operation's state at this time. Only `done` means that the file changed.
    pub fn state(&self) -> State {
        self.state
    }

    /// The session that proposed the operation.
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// The agent that proposed the operation.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// When it was recorded.
    pub fn at(&self) -> SystemTime {
        system_time(self.at)
    }

    /// The absolute path. For a move, the new one.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What was done or attempted. `None` if it did not get as far as a plan.
    pub fn change(&self) -> Option<ChangeKind> {
        self.change
    }

    /// The old path of a file that was moved.
    pub fn moved_from(&self) -> Option<&Path> {
        self.from.as_deref()
    }

    /// A one-line description, for a person.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The change to the content as a unified diff, if diffs were asked for and there was one.
    pub fn diff(&self) -> Option<&str> {
        self.diff.as_deref()
    }

    /// Set if something else changed the file after this event, and before the next or the present.
    pub fn outside_change(&self) -> Option<&OutsideChange> {
        self.outside_change.as_ref()
    }
}

impl OutsideChange {
    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How the path was found to differ.
    pub fn kind(&self) -> MismatchKind {
        self.kind
    }

    /// When the next operation found the change. `None` if it was found on the disk just now.
    pub fn noticed_at(&self) -> Option<SystemTime> {
        self.noticed_at.map(system_time)
    }

    /// The change as a unified diff, if diffs were asked for and both sides can be found.
    pub fn diff(&self) -> Option<&str> {
        self.diff.as_deref()
    }

    /// How many of this journal's commands ran in the period when the change was made.
    pub fn command_count(&self) -> u64 {
        self.command_count
    }

    /// Up to five of those commands. Any that mention the file's name are preferred, then the
    /// latest.
    pub fn commands(&self) -> &[RecentCommand] {
        &self.commands
    }
}

impl RecentCommand {
    /// The operation ID.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// When it began.
    pub fn at(&self) -> SystemTime {
        system_time(self.at)
    }

    /// Whether its outcome was recorded by then. If not, it was still running or had died.
    pub fn had_ended(&self) -> bool {
        self.ended
    }

    /// The program and its arguments.
    pub fn argv(&self) -> &[String] {
        &self.argv
    }
}

pub(super) fn change_event(op: &FileOperation, change: &FileChange) -> FileEvent {
    let from = change.moved_from().map(|from| op.absolute(from));
    let event = path_event(op, change.path(), &change.to_string());
    FileEvent { change: Some(change.kind()), from, ..event }
}

/// `action` is in the past tense, such as `changed a.txt`.
pub(super) fn path_event(op: &FileOperation, path: &str, action: &str) -> FileEvent {
    let qualifier = match op.state {
        State::Done => "",
        State::Executing | State::Unknown => "may have ",
        State::Intent | State::Authorized => "has not yet ",
        State::Failed | State::Denied | State::Invalid | State::Cancelled => "would have ",
    };
    let reason = op.reason.as_deref().filter(|reason| !reason.is_empty());
    let reason = reason.map(|reason| format!(": {}", mask_text(reason))).unwrap_or_default();
    FileEvent {
        id: op.id.clone(),
        tool: op.intent.tool.clone(),
        state: op.state,
        attempts: op.attempts,
        session: op.caller.session.clone(),
        agent: op.caller.agent.clone(),
        at: op.at,
        path: op.absolute(path),
        change: None,
        from: None,
        description: format!("{qualifier}{action}{reason}"),
        diff: None,
        outside_change: None,
    }
}
