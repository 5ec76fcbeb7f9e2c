//! Finds a coding agent's processes from inside its hook.

use std::path::Path;

use crate::model::{Liveness, Moment, ProcessGroup};

/// The agent's process, or 0 if it cannot be seen.
#[cfg(feature = "cli")]
pub(crate) fn owner_of_hook() -> u32 {
    super::process::parent_process_id()
}

/// Another process's command line is not public here, so only the settle time covers an orphan.
pub(crate) fn is_command_running(_program: &str, _folder: &Path, _since: Moment) -> bool {
    false
}

/// A process whose parent has ended is nobody's descendant here, so finding none proves nothing.
pub(crate) fn descendants_since(_parent: &ProcessGroup, _since: &ProcessGroup) -> Liveness {
    Liveness::CannotTell
}
