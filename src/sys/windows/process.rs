//! Identifies processes, and tells whether they still run.

use std::io;
use std::os::windows::io::{AsRawHandle as _, FromRawHandle as _, OwnedHandle};
use std::path::Path;

use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemProcessInformation,
};
use windows_sys::Win32::Foundation::{
    ERROR_INVALID_PARAMETER, FILETIME, HANDLE, INVALID_HANDLE_VALUE, STATUS_INFO_LENGTH_MISMATCH,
    UNICODE_STRING, WAIT_OBJECT_0,
};
use windows_sys::Win32::System::Threading::*;
use windows_sys::Win32::System::WindowsProgramming::SYSTEM_PROCESS_INFORMATION;

use super::os_error::{check_status, code_of};
use crate::model::{Liveness, ProcessGroup};
use crate::sys::child::is_launcher;

/// Tells a record that was made here from one that another system has made.
const NAMESPACE: &str = "windows";

struct Process {
    pid: u32,
    /// It may have ended since, and its ID may belong to another process.
    parent: u32,
    /// In lower case.
    name: String,
    started: u64,
}

impl Process {
    /// The manual calls the fields for the parent and for the start reserved. They have been in
    /// these places in every version.
    ///
    /// # Safety
    /// The entry's name must still be where it points.
    unsafe fn of(entry: &SYSTEM_PROCESS_INFORMATION) -> Self {
        let UNICODE_STRING { Buffer: start, Length: bytes, .. } = entry.ImageName;
        // SAFETY: the name has this many bytes. Only the idle process has none.
        let units = (0..usize::from(bytes) / 2).map(|at| unsafe { *start.add(at) });
        Self {
            pid: entry.UniqueProcessId.addr() as u32,
            parent: entry.Reserved2.addr() as u32,
            name: String::from_utf16_lossy(&Vec::from_iter(units)).to_lowercase(),
            started: u64::from_ne_bytes(std::array::from_fn(|at| entry.Reserved1[24 + at])),
        }
    }
}

/// Takes over what a call has returned.
///
/// # Safety
/// The handle must be new, if the call has succeeded.
pub(super) unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

pub(super) fn open_process(pid: u32, rights: u32) -> io::Result<OwnedHandle> {
    let rights = rights | PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE;
    // SAFETY: the call returns a new handle.
    unsafe { owned(OpenProcess(rights, 0, pid)) }
}

/// Waits for the process to end, and returns whether it has.
pub(super) fn await_end(process: &OwnedHandle, millis: u32) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(process.as_raw_handle(), millis) == WAIT_OBJECT_0 }
}

fn start_of(process: &OwnedHandle) -> Option<u64> {
    let mut times = [FILETIME::default(); 4];
    let [start, end, kernel, user] = times.each_mut().map(std::ptr::from_mut);
    // SAFETY: the call fills in the four plain structs.
    let is_read =
        unsafe { GetProcessTimes(process.as_raw_handle(), start, end, kernel, user) } != 0;
    is_read.then(|| u64::from(times[0].dwHighDateTime) << 32 | u64::from(times[0].dwLowDateTime))
}

/// Every process, even those that this user may not open.
fn all_processes() -> io::Result<Vec<Process>> {
    let mut words = vec![0_u64; 64 << 10];
    loop {
        let (start, size) = (words.as_mut_ptr().cast(), size_of_val(&*words) as u32);
        // SAFETY: the call writes no more than `size` bytes.
        match unsafe { NtQuerySystemInformation(SystemProcessInformation, start, size, &mut 0) } {
            STATUS_INFO_LENGTH_MISMATCH => words.resize(words.len() * 2, 0),
            status => break check_status(status)?,
        }
    }
    let next = |&entry: &*const SYSTEM_PROCESS_INFORMATION| {
        // SAFETY: it is an entry in `words`, and has the distance to the next one.
        let distance = unsafe { entry.read_unaligned() }.NextEntryOffset as usize;
        (distance > 0).then(|| entry.wrapping_byte_add(distance))
    };
    let entries = std::iter::successors(Some(words.as_ptr().cast()), next);
    // SAFETY: each is an entry in `words`, where its name is too.
    Ok(entries.map(|entry| unsafe { Process::of(&entry.read_unaligned()) }).collect())
}

/// The process `pid`, and then each that is above it and still runs.
fn ancestry(all: &[Process], pid: u32) -> impl Iterator<Item = &Process> {
    let find = |pid| all.iter().find(|process| process.pid == pid);
    let parent =
        move |child: &&Process| find(child.parent).filter(|it| it.started <= child.started);
    std::iter::successors(find(pid), parent).take(all.len())
}

/// The process that has started this program, or 0 if that has ended.
///
/// Windows has no `exec`, so launchers and shells stay in between, and end when the program does.
/// pip's `journal.exe` starts Python, in a virtual environment through a second Python. Scoop and
/// Chocolatey put a `journal.exe` of their own in front.
pub(crate) fn parent_process_id() -> u32 {
    const SHELLS: [&str; 5] = ["bash.exe", "cmd.exe", "powershell.exe", "pwsh.exe", "sh.exe"];
    let all = all_processes().unwrap_or_default();
    let chain = Vec::from_iter(ancestry(&all, std::process::id()));
    let pythons = chain.iter().take_while(|it| it.name.starts_with("python")).count();
    let is_ours = |it: &&&Process| it.name == "journal.exe" || is_launcher(it.pid);
    let own = if chain.get(pythons).as_ref().is_some_and(is_ours) { pythons + 1 } else { 1 };
    let mut above = chain.iter().skip(own).skip_while(is_ours);
    above.find(|it| !SHELLS.contains(&&*it.name)).map_or(0, |parent| parent.pid)
}

/// The last number of the user's security identifier.
pub(crate) fn user_id() -> u32 {
    let user = super::security::this_user().unwrap_or_default();
    user.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// Returns `false` only if the system says that no process has this ID. IDs are reused.
pub(crate) fn process_exists(pid: u32) -> bool {
    process_liveness(&ProcessGroup { started: None, ..describe_process(pid) }) != Liveness::Gone
}

/// Text that stands for the process `pid`, and for no earlier or later one with the same ID.
pub(crate) fn identity_of(pid: u32) -> String {
    match describe_process(pid) {
        ProcessGroup { started: None, .. } => uuid::Uuid::now_v7().to_string(),
        process => serde_json::json!(process).to_string(),
    }
}

/// Records a process. Its start is a time of day, so no process of another boot has the same one.
pub(crate) fn describe_process(group: u32) -> ProcessGroup {
    let started = open_process(group, 0).ok().as_ref().and_then(start_of);
    let started = started.or_else(|| listed_start_of(group));
    ProcessGroup { group, boot: None, namespace: Some(NAMESPACE.to_owned()), started }
}

/// For a process that this user may not open. The idle process has the ID 0, which stands for none.
fn listed_start_of(pid: u32) -> Option<u64> {
    let all = all_processes().ok().filter(|_| pid != 0)?;
    all.iter().find(|it| it.pid == pid).map(|it| it.started)
}

pub(super) fn is_from_another_system(process: &ProcessGroup) -> bool {
    process.namespace.as_deref() != Some(NAMESPACE)
}

/// Whether the process that [`describe_process`] recorded still runs.
pub(crate) fn process_liveness(then: &ProcessGroup) -> Liveness {
    if is_from_another_system(then) || then.group == 0 {
        return Liveness::CannotTell;
    }
    let is_another = |now| then.started.zip(now).is_some_and(|(then, now): (_, u64)| then != now);
    match &open_process(then.group, 0) {
        Ok(now) if await_end(now, 0) || is_another(start_of(now)) => Liveness::Gone,
        Ok(_) => Liveness::Alive,
        Err(error) if code_of(error) == Some(ERROR_INVALID_PARAMETER) => Liveness::Gone,
        // After a restart, the ID may well be a service's.
        Err(_) if is_another(listed_start_of(then.group)) => Liveness::Gone,
        Err(_) => Liveness::CannotTell,
    }
}

/// Removes a lock file, unless a process has it open or a program whose name starts with `program`
/// runs. Another process's folder cannot be seen here, so one that runs anywhere counts.
pub(crate) fn remove_if_abandoned(
    lock: &Path,
    program: &str,
    _folders: &[&Path],
) -> io::Result<bool> {
    use std::os::windows::fs::OpenOptionsExt as _;

    let version = || lock.metadata().and_then(|it| Ok((it.created()?, it.modified()?))).ok();
    let first = version();
    let is_in_use = all_processes()?.iter().any(|process| process.name.starts_with(program))
        || std::fs::File::options().read(true).share_mode(0).open(lock).is_err();
    // Its owner may have finished during the search, and another program may have taken it.
    if is_in_use || version() != first {
        return Ok(false);
    }
    std::fs::remove_file(lock).map(|()| true)
}
