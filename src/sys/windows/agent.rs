//! Finds a coding agent's processes from inside its hook.

use std::path::Path;

use crate::model::{Liveness, Moment, ProcessGroup};

/// The agent's process: the nearest ancestor that is not a shell, since a shell runs the hook's line.
#[cfg(feature = "cli")]
pub(crate) fn owner_of_hook() -> u32 {
    use super::process::{all_processes, ancestry};

    const SHELLS: [&str; 5] = ["bash.exe", "cmd.exe", "powershell.exe", "pwsh.exe", "sh.exe"];
    let all = all_processes().unwrap_or_default();
    let above = Vec::from_iter(ancestry(&all, std::process::id()).skip(1));
    // 0 stands for a process that cannot be told to have ended. A shell would end with the hook.
    above.iter().find(|it| !SHELLS.contains(&&*it.name)).map_or(0, |agent| agent.pid)
}

/// Another process's command line is not public here, so only the settle time covers an orphan.
pub(crate) fn is_command_running(_program: &str, _folder: &Path, _since: Moment) -> bool {
    false
}

/// A process whose parent has ended is nobody's descendant here, so finding none proves nothing.
pub(crate) fn descendants_since(_parent: &ProcessGroup, _since: &ProcessGroup) -> Liveness {
    Liveness::CannotTell
}
