//! Reads `/proc`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{FileType, fstat, stat};

use super::row::Process;
use crate::model::Moment;

/// How the name of each of this system's namespaces starts.
pub(in crate::sys) const NAMESPACE_PREFIX: &str = "pid:";

/// The unit of a process's start time, which is the same on every Linux machine.
const MICROS_PER_TICK: u64 = 10_000;

/// Process IDs can be compared only within one namespace.
pub(in crate::sys) fn namespace() -> Option<String> {
    Some(fs::read_link("/proc/self/ns/pid").ok()?.to_str()?.to_owned())
}

pub(in crate::sys) fn all_processes() -> io::Result<Vec<Process>> {
    let pids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter_map(read).collect())
}

/// See proc_pid_stat(5). The name, in parentheses, may hold any character.
pub(in crate::sys) fn read(pid: u32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let name = memchr::memchr(b'(', &stat)? + 1..memchr::memrchr(b')', &stat)?;
    let fields: Vec<&str> =
        str::from_utf8(&stat[name.end + 1..]).ok()?.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3).copied();
    Some(Process {
        pid,
        parent: field(4)?.parse().ok()?,
        group: field(5)?.parse().ok()?,
        name: Some(String::from_utf8_lossy(stat.get(name)?).into_owned()),
        started: Some(field(22)?.parse().ok()?),
        // A process whose first thread has exited shows as a zombie while its others run on.
        is_dead: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
    })
}

/// The earliest start time of a process that began after `since`. `None` if none still runs.
pub(in crate::sys) fn earliest_start(since: Moment, now: Moment) -> Option<u64> {
    Some(since.uptime.filter(|_| now.is_same_boot(since))?.micros / MICROS_PER_TICK)
}

/// A zero ends each argument.
pub(in crate::sys) fn arguments(pid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/cmdline")).ok()
}

pub(in crate::sys) fn environment(pid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/environ")).ok()
}

pub(in crate::sys) fn working_folder(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

pub(in crate::sys) fn has_open(pid: u32, path: &Path) -> bool {
    let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == path))
}

/// Whether standard input is a pipe, and is known not to be the standard input of `pid`.
pub(in crate::sys) fn stdin_is_pipe_unlike_that_of(pid: u32) -> bool {
    let theirs = stat(format!("/proc/{pid}/fd/0"));
    fstat(io::stdin()).ok().zip(theirs.ok()).is_some_and(|(ours, theirs)| {
        FileType::from_raw_mode(ours.st_mode) == FileType::Fifo
            && (ours.st_dev, ours.st_ino) != (theirs.st_dev, theirs.st_ino)
    })
}
