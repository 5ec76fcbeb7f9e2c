//! The story of a file, as it is handed out.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::Serialize;

use crate::effects::files::ChangeKind;
use crate::error::Error;
use crate::inspect::{MismatchKind, system_time};
use crate::model::{OperationId, State};

/// What was done to a file. See [`Inspector::file_history`](crate::Inspector::file_history).
#[derive(Clone, Debug)]
pub struct FileHistory {
    pub(super) events: Vec<FileEvent>,
    pub(super) pruned_until: Option<Timestamp>,
    pub(super) damage: Option<Error>,
}

/// What one operation did to one path, or was kept from doing. As JSON it is a line of
/// `journal inspect --path P --json`.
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

    /// The state that the operation came to at this time. Only `done` means that the file changed.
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

    /// A line about it, for a person.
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

    /// When the next operation came upon it. `None` if it was found on the disk just now.
    pub fn noticed_at(&self) -> Option<SystemTime> {
        self.noticed_at.map(system_time)
    }

    /// The change as a unified diff, if diffs were asked for and both sides can be found.
    pub fn diff(&self) -> Option<&str> {
        self.diff.as_deref()
    }

    /// How many commands of this journal ran meanwhile.
    pub fn command_count(&self) -> u64 {
        self.command_count
    }

    /// Up to five of them: those that mention the file's name, and then the latest.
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

    /// Whether it had an outcome on record. If not, it was running, or had died at some time.
    pub fn had_ended(&self) -> bool {
        self.ended
    }

    /// The program and its arguments.
    pub fn argv(&self) -> &[String] {
        &self.argv
    }
}
