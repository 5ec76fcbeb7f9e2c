//! Tells whether a coding agent is still running a command that it started itself.

use super::process::{ancestors, process_liveness};
use super::process_table::all_processes;
use crate::model::{Liveness, ProcessGroup};

/// Whether `parent` has a living descendant that started no earlier than `since` did. This process
/// and its ancestors do not count.
pub(crate) fn descendants_since(parent: &ProcessGroup, since: &ProcessGroup) -> Liveness {
    let (Liveness::Alive, Ok(all)) = (process_liveness(parent), all_processes()) else {
        return Liveness::CannotTell;
    };
    let ours: Vec<u32> = ancestors(std::process::id()).collect();
    let is_found = all.iter().any(|process| {
        process.may_have_started_since(since.started.unwrap_or(0))
            && !process.is_dead
            && !ours.contains(&process.pid)
            && ancestors(process.parent).any(|above| above == parent.group)
    });
    match is_found {
        true => Liveness::Alive,
        // A sandbox hides whose child that process is.
        false if all.iter().any(|process| process.name.is_none()) => Liveness::CannotTell,
        false => Liveness::Gone,
    }
}
