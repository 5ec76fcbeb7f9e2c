//! Tells whether a coding agent is still running a command that it started itself.

use crate::model::{Liveness, ProcessGroup};

/// Whether `parent` has a living descendant that started no earlier than `since` did. This process
/// and its ancestors do not count.
#[cfg(target_os = "linux")]
pub(crate) fn descendants_since(parent: &ProcessGroup, since: &ProcessGroup) -> Liveness {
    use super::process::{describe_process, process_liveness};

    let field = |pid: u32, name: &str| {
        let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
    };
    let ancestry = |pid| std::iter::successors(Some(pid), |&pid| field(pid, "PPid:")?.parse().ok());
    let (Liveness::Alive, Ok(all)) = (process_liveness(parent), std::fs::read_dir("/proc")) else {
        return Liveness::CannotTell;
    };
    let ours: Vec<u32> = ancestry(std::process::id()).collect();
    let mut pids = all.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_found = pids.any(|pid: u32| {
        let process = describe_process(pid);
        process.started >= since.started
            && !ours.contains(&pid)
            && ancestry(pid).skip(1).any(|above| above == parent.group)
            && process_liveness(&process) == Liveness::Alive
    });
    if is_found { Liveness::Alive } else { Liveness::Gone }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn descendants_since(_: &ProcessGroup, _: &ProcessGroup) -> Liveness {
    Liveness::CannotTell
}
