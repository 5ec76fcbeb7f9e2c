//! Identifies processes, tells whether they still run, and ends the process tree of a command.

use std::collections::HashSet;
use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, kill_process, kill_process_group, test_kill_process, test_kill_process_group,
};
use uuid::Uuid;

use super::process_table::{
    NAMESPACE_PREFIX, Process, all_processes, environment, has_open, namespace, read,
    working_folder,
};
use crate::model::{Liveness, ProcessGroup};
use crate::sys::child::is_launcher;
use crate::sys::clock::boot_id;
use crate::wait::WaitLimit;

/// Lists the attempts that a process belongs to. There are several if commands are nested.
const ATTEMPT_VARIABLE: &str = "ACTION_JOURNAL_ATTEMPTS";

/// How long a process tree has between `SIGTERM` and `SIGKILL`, and then again to disappear.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// The process that has started this program, or its launcher.
pub(crate) fn parent_process_id() -> u32 {
    let parent = std::os::unix::process::parent_id();
    if is_launcher(parent) { ancestors(parent).nth(1).unwrap_or(0) } else { parent }
}

/// Gets out of reach of signals to the parent's group. The leader of a group stays where it is.
#[cfg(feature = "cli")]
pub(crate) fn leave_process_group() {
    let _ = rustix::process::setsid();
}

pub(crate) fn user_id() -> u32 {
    rustix::process::getuid().as_raw()
}

/// Returns `false` only if the system says that no process has this ID. IDs are reused.
pub(crate) fn process_exists(pid: u32) -> bool {
    to_pid(pid).is_none_or(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}

/// Text that stands for the process `pid`, and for no earlier or later one with the same ID.
pub(crate) fn identity_of(pid: u32) -> String {
    match pid {
        // A parent outside this container has no ID here, so it cannot be recognized again.
        0 => Uuid::now_v7().to_string(),
        pid => serde_json::json!(describe_process(pid)).to_string(),
    }
}

fn to_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

/// The processes of one attempt.
///
/// They are the members of the command's process group, each process whose environment holds the
/// attempt's ID, and the descendants of all of these.
#[derive(Debug)]
pub(crate) struct ProcessTree {
    /// `None` if the executor died before it recorded the group.
    pub(crate) recorded: Option<ProcessGroup>,
    attempt: Uuid,
}

impl ProcessTree {
    pub(crate) fn new(recorded: Option<ProcessGroup>, attempt: Uuid) -> Self {
        Self { recorded, attempt }
    }

    /// The name and value of the environment variable that marks the processes of `attempt`.
    pub(super) fn marker(attempt: Uuid) -> (&'static str, String) {
        let outer = std::env::var(ATTEMPT_VARIABLE).map(|outer| outer + " ").unwrap_or_default();
        (ATTEMPT_VARIABLE, format!("{outer}{attempt}"))
    }

    pub(super) fn group(&self) -> Option<Pid> {
        to_pid(self.recorded.as_ref()?.group).filter(|pid| !pid.is_init())
    }

    /// Lets what is left of the tree run on by itself. Here it does so anyway.
    pub(crate) fn release(&self) {}

    pub(crate) fn liveness(&self) -> Liveness {
        let recorded = self.recorded.as_ref();
        if recorded.is_some_and(is_from_another_boot) {
            return Liveness::Gone;
        }
        // The processes of another container or system cannot be seen from here.
        let is_in_sight = recorded.is_none_or(|group| group.namespace == namespace());
        match self.members() {
            Ok(members) if !members.is_empty() => Liveness::Alive,
            Ok(_) if is_in_sight => Liveness::Gone,
            // A sandbox may forbid the list, and still tell whether the group has any member.
            Err(_) if is_in_sight && cfg!(target_os = "macos") => {
                match self.group().map(test_kill_process_group) {
                    None | Some(Err(Errno::SRCH)) => Liveness::Gone,
                    Some(Ok(()) | Err(_)) => Liveness::Alive,
                }
            }
            Ok(_) | Err(_) => Liveness::CannotTell,
        }
    }

    fn members(&self) -> io::Result<Vec<Process>> {
        let mut all = all_processes()?;
        // An ID is not reused while its group has members, so a new leader means a new group.
        let recorded = self.recorded.as_ref().filter(|then| {
            then.namespace == namespace() && !all.iter().any(|now| has_reused_id(now, then))
        });
        let (group, marker) = (recorded.map(|then| then.group), self.attempt.to_string());
        let is_marked = |pid: u32| {
            environment(pid)
                .is_some_and(|it| memchr::memmem::find(&it, marker.as_bytes()).is_some())
        };
        let direct = all.iter().filter(|p| Some(p.group) == group || is_marked(p.pid));
        let mut found: HashSet<u32> = direct.map(|p| p.pid).collect();
        while let Some(child) =
            all.iter().find(|p| found.contains(&p.parent) && !found.contains(&p.pid))
        {
            found.insert(child.pid);
        }
        all.retain(|process| found.contains(&process.pid) && !process.is_dead);
        Ok(all)
    }

    /// Sends a signal to the process group. Returns `false` if `signal` is not a known signal.
    ///
    /// Only the executor may call this. For anyone else, the group's ID may have been reused.
    pub(crate) fn signal_group(&self, signal: i32) -> bool {
        let Some(signal) = Signal::from_named_raw(signal) else { return false };
        if let Some(group) = self.group() {
            let _ = kill_process_group(group, signal); // It may just have ended.
        }
        true
    }

    /// Sends `SIGTERM` to every process, and `SIGKILL` to those that outlive the grace period.
    pub(crate) fn terminate(&self) {
        self.signal_all(Signal::TERM);
        self.signal_all(Signal::CONT);
        if WaitLimit::new(GRACE_PERIOD).until(|| self.has_ended()) == Ok(false) {
            self.kill();
        }
    }

    /// Sends `SIGKILL` to every process. The signal is repeated, in case one of them is forking.
    pub(crate) fn kill(&self) {
        let _ = WaitLimit::new(GRACE_PERIOD).until(|| {
            self.signal_all(Signal::KILL);
            self.has_ended()
        });
    }

    fn signal_all(&self, signal: Signal) {
        // List them first. Once a parent is dead, nothing ties its children to it.
        let members = self.members().unwrap_or_default().into_iter();
        self.signal_group(signal.as_raw());
        let group = self.recorded.as_ref().map(|recorded| recorded.group);
        for pid in members.filter(|p| Some(p.group) != group).filter_map(|p| to_pid(p.pid)) {
            let _ = kill_process(pid, signal);
        }
    }

    fn has_ended(&self) -> Result<bool, Infallible> {
        Ok(self.liveness() != Liveness::Alive)
    }
}

/// Removes a lock file of this user's, unless a process has it open, or a program whose name starts
/// with `program` works in one of `folders`. It also stays if the system hides its processes.
pub(crate) fn remove_if_abandoned(
    lock: &Path,
    program: &str,
    folders: &[&Path],
) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt as _;
    let identity = |found: fs::Metadata| (found.ino(), found.ctime(), found.ctime_nsec());
    let ours = fs::symlink_metadata(lock).ok().filter(|found| found.uid() == user_id());
    let (Some(first), Ok(processes)) = (ours.map(identity), all_processes()) else {
        return Ok(false);
    };
    let works_there =
        |pid| working_folder(pid).is_some_and(|cwd| folders.iter().any(|it| cwd.starts_with(it)));
    let is_in_use = processes.iter().any(|Process { pid, name, .. }| {
        name.as_ref().is_none_or(|name| name.starts_with(program) && works_there(*pid))
            || has_open(*pid, lock)
    });
    // Its owner may have finished during the search, and another program may have taken it.
    if is_in_use || fs::symlink_metadata(lock).ok().map(identity) != Some(first) {
        return Ok(false);
    }
    fs::remove_file(lock).map(|()| true)
}

/// Records a process, with the facts that tell it from a later process with the same ID.
pub(crate) fn describe_process(group: u32) -> ProcessGroup {
    let started = read(group).and_then(|leader| leader.started);
    ProcessGroup { group, boot: boot_id(), namespace: namespace(), started }
}

/// Whether the process that [`describe_process`] recorded still runs.
pub(crate) fn process_liveness(then: &ProcessGroup) -> Liveness {
    if is_from_another_boot(then) {
        return Liveness::Gone;
    }
    if then.namespace != namespace() {
        return Liveness::CannotTell;
    }
    match read(then.group) {
        Some(now) if now.is_dead || has_reused_id(&now, then) => Liveness::Gone,
        Some(_) => Liveness::Alive,
        // `/proc` can be mounted so that it hides the processes of other users.
        None if process_exists(then.group) => Liveness::CannotTell,
        None => Liveness::Gone,
    }
}

/// `first`, its parent, and so on.
pub(super) fn ancestors(first: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(first), |&pid| Some(read(pid)?.parent).filter(|&it| it > 0))
}

/// Another system's boot proves nothing: a Mac and its Linux containers run at the same time.
fn is_from_another_boot(then: &ProcessGroup) -> bool {
    then.namespace.as_ref().is_none_or(|name| name.starts_with(NAMESPACE_PREFIX))
        && then.boot.as_ref().zip(boot_id()).is_some_and(|(then, now)| *then != now)
}

fn has_reused_id(now: &Process, then: &ProcessGroup) -> bool {
    now.pid == then.group && then.started.zip(now.started).is_some_and(|(then, now)| then != now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn process_that_another_system_recorded_is_never_taken_for_gone() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let ended = ProcessGroup { boot: Some("another".into()), ..describe_process(child.id()) };
        child.wait().unwrap();
        let liveness = |then: ProcessGroup| {
            [process_liveness(&then), ProcessTree::new(Some(then), Uuid::now_v7()).liveness()]
        };
        assert_eq!(liveness(ended.clone()), [Liveness::Gone; 2]);
        for other in ["pid:[4026531836]", "macos", "windows"] {
            if !other.starts_with(NAMESPACE_PREFIX) {
                let foreign = ProcessGroup { namespace: Some(other.into()), ..ended.clone() };
                assert_eq!(liveness(foreign), [Liveness::CannotTell; 2], "{other}");
            }
        }
    }
}
