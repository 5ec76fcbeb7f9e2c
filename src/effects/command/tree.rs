//! The processes of one attempt: finding them, and ending them.
//!
//! They are the members of the command's process group. On Linux they are also the processes
//! whose environment carries the attempt's ID, and the descendants of all those.

use std::convert::Infallible;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use uuid::Uuid;

use crate::model::{Liveness, ProcessGroup};
use crate::wait::WaitLimit;

/// Lists the attempts that a process belongs to. There are several if commands are nested.
pub(super) const ATTEMPT_VARIABLE: &str = "ACTION_JOURNAL_ATTEMPTS";

/// How long the tree has between `SIGTERM` and `SIGKILL`, and after that to vanish.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Tree {
    /// Absent if the executor died before recording it.
    pub(crate) recorded: Option<ProcessGroup>,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    attempt: Uuid,
}

impl Tree {
    pub(crate) fn new(recorded: Option<ProcessGroup>, attempt: Uuid) -> Self {
        Self { recorded, attempt }
    }

    pub(super) fn led_by(pid: u32, attempt: Uuid) -> Self {
        Self::new(Some(system::describe(pid)), attempt)
    }

    pub(super) fn marker_for(attempt: Uuid) -> String {
        match std::env::var(ATTEMPT_VARIABLE) {
            Ok(outer) => format!("{outer} {attempt}"),
            Err(_) => attempt.to_string(),
        }
    }

    pub(super) fn group(&self) -> Option<Pid> {
        Pid::from_raw(self.recorded.as_ref()?.group.try_into().ok()?).filter(|pid| !pid.is_init())
    }

    pub(crate) fn liveness(&self) -> Liveness {
        system::liveness(self)
    }

    /// Only for the executor, to whom the group's number is known to mean this tree.
    pub(super) fn signal_group(&self, signal: Signal) {
        if let Some(group) = self.group() {
            let _ = kill_process_group(group, signal); // It may just have ended.
        }
    }

    pub(super) fn end(&self) {
        let signal_all = |signal| {
            // Listed first: once a parent is dead, nothing ties its children to it.
            let strays = system::strays(self);
            self.signal_group(signal);
            for pid in strays {
                let _ = kill_process(pid, signal);
            }
        };
        let is_gone = || Ok::<_, Infallible>(self.liveness() != Liveness::Alive);
        signal_all(Signal::TERM);
        signal_all(Signal::CONT);
        if WaitLimit::new(GRACE).until(is_gone) == Ok(false) {
            // Again and again, in case one of them is forking.
            let _ = WaitLimit::new(GRACE).until(|| {
                signal_all(Signal::KILL);
                is_gone()
            });
        }
    }
}

/// Text that stands for the process `pid`, and for no earlier or later one with the same ID.
#[cfg(any(feature = "mcp", feature = "toolbox"))]
pub(crate) fn identity_of(pid: u32) -> String {
    match pid {
        // A parent outside this container has no ID here, so it cannot be recognized again.
        0 => Uuid::now_v7().to_string(),
        pid => serde_json::json!(system::describe(pid)).to_string(),
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::collections::HashSet;
    use std::{fs, io};

    use super::{Liveness, Pid, ProcessGroup, Tree};

    struct Process {
        pid: u32,
        parent: u32,
        group: u32,
        started: u64,
        /// A zombie can no longer act, and in a container nobody may ever reap it.
        is_dead: bool,
    }

    pub(super) fn describe(group: u32) -> ProcessGroup {
        let started = read(group).map(|leader| leader.started);
        ProcessGroup { group, boot: crate::sys::boot_id(), namespace: namespace(), started }
    }

    pub(super) fn liveness(tree: &Tree) -> Liveness {
        let recorded = tree.recorded.as_ref();
        if recorded
            .and_then(|group| group.boot.as_ref())
            .zip(crate::sys::boot_id())
            .is_some_and(|(then, now)| *then != now)
        {
            return Liveness::Gone;
        }
        match members(tree) {
            Ok(members) if !members.is_empty() => Liveness::Alive,
            // Another container's processes cannot be seen from here.
            Ok(_) if recorded.is_none_or(|group| group.namespace == namespace()) => Liveness::Gone,
            Ok(_) | Err(_) => Liveness::CannotTell,
        }
    }

    /// The members that have left the process group.
    pub(super) fn strays(tree: &Tree) -> Vec<Pid> {
        let group = tree.recorded.as_ref().map(|recorded| recorded.group);
        let strays =
            members(tree).unwrap_or_default().into_iter().filter(|p| Some(p.group) != group);
        strays.filter_map(|process| Pid::from_raw(process.pid.try_into().ok()?)).collect()
    }

    fn members(tree: &Tree) -> io::Result<Vec<Process>> {
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut all: Vec<Process> = pids.filter_map(read).collect();
        // A number is not reused while its group has members, so a new leader means a new group.
        let is_reused = |then: &ProcessGroup| {
            all.iter()
                .any(|p| p.pid == then.group && then.started.is_some_and(|at| at != p.started))
        };
        let recorded =
            tree.recorded.as_ref().filter(|then| then.namespace == namespace() && !is_reused(then));
        let (group, marker) = (recorded.map(|then| then.group), tree.attempt.to_string());
        let is_marked = |pid: u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            memchr::memmem::find(&environment, marker.as_bytes()).is_some()
        };
        let mut found: HashSet<u32> = all
            .iter()
            .filter(|p| Some(p.group) == group || is_marked(p.pid))
            .map(|p| p.pid)
            .collect();
        while let Some(child) =
            all.iter().find(|p| found.contains(&p.parent) && !found.contains(&p.pid))
        {
            found.insert(child.pid);
        }
        all.retain(|process| found.contains(&process.pid) && !process.is_dead);
        Ok(all)
    }

    /// See proc_pid_stat(5). The name, in parentheses, may hold anything.
    fn read(pid: u32) -> Option<Process> {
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

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Liveness, Pid, ProcessGroup, Tree};

    pub(super) fn describe(group: u32) -> ProcessGroup {
        ProcessGroup { group, boot: None, namespace: None, started: None }
    }

    /// A later group of the same number passes for this one, which errs on the safe side.
    pub(super) fn liveness(tree: &Tree) -> Liveness {
        match tree.group().map(rustix::process::test_kill_process_group) {
            None | Some(Err(rustix::io::Errno::SRCH)) => Liveness::Gone,
            Some(Ok(()) | Err(_)) => Liveness::Alive,
        }
    }

    pub(super) fn strays(_: &Tree) -> Vec<Pid> {
        Vec::new()
    }
}
