//! Identifies processes, tells whether they still run, and ends the process tree of a command.

use std::convert::Infallible;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use uuid::Uuid;

pub(crate) use self::platform::{describe_process, process_liveness};
use crate::model::{Liveness, ProcessGroup};
use crate::wait::WaitLimit;

/// Lists the attempts that a process belongs to. There are several if commands are nested.
const ATTEMPT_VARIABLE: &str = "ACTION_JOURNAL_ATTEMPTS";

/// How long a process tree has between `SIGTERM` and `SIGKILL`, and then again to disappear.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

pub(crate) fn parent_process_id() -> u32 {
    std::os::unix::process::parent_id()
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
/// They are the members of the command's process group. On Linux they also include each process
/// whose environment holds the attempt's ID, and the descendants of all of these.
#[derive(Debug)]
pub(crate) struct ProcessTree {
    /// `None` if the executor died before it recorded the group.
    pub(crate) recorded: Option<ProcessGroup>,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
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
        platform::tree_liveness(self)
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
        let outside_group = platform::members_outside_group(self);
        self.signal_group(signal.as_raw());
        for pid in outside_group {
            let _ = kill_process(pid, signal);
        }
    }

    fn has_ended(&self) -> Result<bool, Infallible> {
        Ok(self.liveness() != Liveness::Alive)
    }
}

/// Removes a lock file of this user's, unless a process has it open, or a program whose name starts
/// with `program` works in one of `folders`. Without `/proc` there is no telling, so it stays.
pub(crate) fn remove_if_abandoned(
    lock: &std::path::Path,
    program: &str,
    folders: &[&std::path::Path],
) -> std::io::Result<bool> {
    use std::fs;
    use std::os::unix::fs::MetadataExt as _;
    let identity = |found: fs::Metadata| (found.ino(), found.ctime(), found.ctime_nsec());
    let ours = fs::symlink_metadata(lock).ok().filter(|found| found.uid() == user_id());
    let (Some(first), Ok(processes)) = (ours.map(identity), fs::read_dir("/proc")) else {
        return Ok(false);
    };
    let may_use = |process: std::path::PathBuf| {
        let mut files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let (name, cwd) = (fs::read(process.join("comm")), fs::read_link(process.join("cwd")));
        (name.is_ok_and(|name| name.starts_with(program.as_bytes()))
            && cwd.is_ok_and(|cwd| folders.iter().any(|folder| cwd.starts_with(folder))))
            || files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == lock))
    };
    let is_in_use = processes.flatten().map(|entry| entry.path()).any(may_use);
    // Its owner may have finished during the search, and another program may have taken it.
    if is_in_use || fs::symlink_metadata(lock).ok().map(identity) != Some(first) {
        return Ok(false);
    }
    fs::remove_file(lock).map(|()| true)
}

#[cfg(target_os = "linux")]
pub(super) mod platform {
    use std::collections::HashSet;
    use std::{fs, io};

    use super::{Liveness, Pid, ProcessGroup, ProcessTree, process_exists, to_pid};
    use crate::sys::clock::boot_id;

    pub(in crate::sys) struct Process {
        pub(in crate::sys) pid: u32,
        pub(in crate::sys) parent: u32,
        group: u32,
        pub(in crate::sys) started: u64,
        /// A zombie can no longer act, and in a container nobody may ever reap it.
        is_dead: bool,
    }

    /// Records a process, with the facts that tell it from a later process with the same ID.
    pub(crate) fn describe_process(group: u32) -> ProcessGroup {
        let started = read(group).map(|leader| leader.started);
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

    pub(super) fn tree_liveness(tree: &ProcessTree) -> Liveness {
        let recorded = tree.recorded.as_ref();
        if recorded.is_some_and(is_from_another_boot) {
            return Liveness::Gone;
        }
        match members(tree) {
            Ok(members) if !members.is_empty() => Liveness::Alive,
            // Another container's processes cannot be seen from here.
            Ok(_) if recorded.is_none_or(|group| group.namespace == namespace()) => Liveness::Gone,
            Ok(_) | Err(_) => Liveness::CannotTell,
        }
    }

    pub(super) fn members_outside_group(tree: &ProcessTree) -> Vec<Pid> {
        let group = tree.recorded.as_ref().map(|recorded| recorded.group);
        let members = members(tree).unwrap_or_default().into_iter();
        members.filter(|p| Some(p.group) != group).filter_map(|p| to_pid(p.pid)).collect()
    }

    fn is_from_another_boot(then: &ProcessGroup) -> bool {
        then.boot.as_ref().zip(boot_id()).is_some_and(|(then, now)| *then != now)
    }

    fn has_reused_id(now: &Process, then: &ProcessGroup) -> bool {
        now.pid == then.group && then.started.is_some_and(|started| started != now.started)
    }

    fn members(tree: &ProcessTree) -> io::Result<Vec<Process>> {
        let mut all = all_processes()?;
        // An ID is not reused while its group has members, so a new leader means a new group.
        let recorded = tree.recorded.as_ref().filter(|then| {
            then.namespace == namespace() && !all.iter().any(|now| has_reused_id(now, then))
        });
        let (group, marker) = (recorded.map(|then| then.group), tree.attempt.to_string());
        let is_marked = |pid: u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            memchr::memmem::find(&environment, marker.as_bytes()).is_some()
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

    pub(in crate::sys) fn all_processes() -> io::Result<Vec<Process>> {
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids.filter_map(read).collect())
    }

    /// See proc_pid_stat(5). The name, in parentheses, may hold any character.
    pub(in crate::sys) fn read(pid: u32) -> Option<Process> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
        let fields: Vec<&str> = after_name.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Process {
            pid,
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().ok()?,
            started: field(22)?.parse().ok()?,
            // A process whose first thread has exited shows as a zombie while its others run on.
            is_dead: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
        })
    }

    fn namespace() -> Option<String> {
        Some(fs::read_link("/proc/self/ns/pid").ok()?.to_str()?.to_owned())
    }
}

/// Here a later process or group with the same ID counts as alive, which is the safe mistake.
#[cfg(not(target_os = "linux"))]
mod platform {
    use super::{Errno, Liveness, Pid, ProcessGroup, ProcessTree, process_exists};

    pub(crate) fn describe_process(group: u32) -> ProcessGroup {
        ProcessGroup { group, boot: None, namespace: None, started: None }
    }

    pub(crate) fn process_liveness(process: &ProcessGroup) -> Liveness {
        if process_exists(process.group) { Liveness::Alive } else { Liveness::Gone }
    }

    pub(super) fn tree_liveness(tree: &ProcessTree) -> Liveness {
        match tree.group().map(rustix::process::test_kill_process_group) {
            None | Some(Err(Errno::SRCH)) => Liveness::Gone,
            Some(Ok(()) | Err(_)) => Liveness::Alive,
        }
    }

    pub(super) fn members_outside_group(_: &ProcessTree) -> Vec<Pid> {
        Vec::new()
    }
}
