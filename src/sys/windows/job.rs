//! Keeps a program, and all that it starts, in a job object. No process can leave its job,
//! though what a service starts on its behalf was never in it.
//!
//! An attempt's job is named after the attempt, so recovery can ask whether any of it still runs. A
//! name lasts only while some handle is open, so two things keep a missing name from being a lie.
//! The program gets a handle of its own, and so outlives its executor as it would on Unix. And when
//! the last handle closes, the kernel ends whatever is left in the job.

use std::os::windows::io::{AsRawHandle as _, OwnedHandle};
use std::os::windows::process::CommandExt as _;
use std::process::{Child, Command};
use std::time::Duration;
use std::{io, ptr};

use uuid::Uuid;
use windows_sys::Win32::Foundation::{DuplicateHandle, ERROR_FILE_NOT_FOUND};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
use windows_sys::Win32::System::Diagnostics::ToolHelp::*;
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::Threading::*;

use super::child::{ENDED_BY_US, SIGINT};
use super::names::wide;
use super::os_error::{check, code_of};
use super::process::{describe_process, is_from_another_system, owned};
use crate::model::{Liveness, ProcessGroup};
use crate::sys::child::{Console, TreeOptions};
use crate::wait::WaitLimit;

const JOB_OBJECT_QUERY: u32 = 4;

/// How long the processes have to disappear. Each must first finish the system call that it is in.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug)]
struct Job(OwnedHandle);

/// `Global` makes it visible from every login session.
fn name_of(attempt: Uuid) -> Vec<u16> {
    wide(format!(r"Global\action-journal-{attempt}"))
}

impl Job {
    fn create(attempt: Option<Uuid>) -> io::Result<Self> {
        let name = attempt.map(name_of);
        let name = name.as_ref().map_or(ptr::null(), Vec::as_ptr);
        // SAFETY: the name is null or ends in a zero, and the call returns a new handle.
        let job = Self(unsafe { owned(CreateJobObjectW(ptr::null(), name)) }?);
        job.set_limits(JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE).map(|()| job)
    }

    fn open(attempt: Uuid) -> io::Result<Self> {
        // SAFETY: the name ends in a zero, and the call returns a new handle.
        unsafe { owned(OpenJobObjectW(JOB_OBJECT_QUERY, 0, name_of(attempt).as_ptr())) }.map(Self)
    }

    fn set_limits(&self, flags: u32) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = flags;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: the struct belongs to the class.
        check(unsafe {
            SetInformationJobObject(self.0.as_raw_handle(), class, (&raw const limits).cast(), size)
        })
    }

    fn is_empty(&self) -> io::Result<bool> {
        let mut counts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (class, size) = (JobObjectBasicAccountingInformation, size_of_val(&counts) as u32);
        let (job, info) = (self.0.as_raw_handle(), (&raw mut counts).cast());
        // SAFETY: the struct belongs to the class.
        check(unsafe { QueryInformationJobObject(job, class, info, size, ptr::null_mut()) })?;
        Ok(counts.ActiveProcesses == 0)
    }

    /// The program starts suspended, so it can do nothing before it is in the job.
    fn spawn(&self, mut command: Command, flags: u32, gets_handle: bool) -> io::Result<Child> {
        let mut child = command.creation_flags(flags | CREATE_SUSPENDED).spawn()?;
        let (job, process) = (self.0.as_raw_handle(), child.as_raw_handle());
        // SAFETY: both handles are open, and the copy belongs to the child alone.
        let adopt = || unsafe {
            check(AssignProcessToJobObject(job, process))?;
            if gets_handle {
                let (us, mut copy) = (GetCurrentProcess(), ptr::null_mut());
                check(DuplicateHandle(us, job, process, &raw mut copy, JOB_OBJECT_QUERY, 1, 0))?;
            }
            Ok(())
        };
        match adopt().and_then(|()| resume(child.id())) {
            Ok(()) => Ok(child),
            Err(error) => child.kill().and(Err(error)),
        }
    }
}

/// Lets the only thread of a new process run. std keeps that thread's handle to itself.
fn resume(pid: u32) -> io::Result<()> {
    let mut entry =
        THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
    // SAFETY: the calls return new handles, and fill in the plain struct, which has its size in it.
    unsafe {
        let snapshot = owned(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0))?;
        check(Thread32First(snapshot.as_raw_handle(), &raw mut entry))?;
        loop {
            if entry.th32OwnerProcessID == pid {
                let thread = owned(OpenThread(THREAD_SUSPEND_RESUME, 0, entry.th32ThreadID))?;
                match ResumeThread(thread.as_raw_handle()) {
                    u32::MAX => return Err(io::Error::last_os_error()),
                    0 => {} // A scanner has added this thread, and it was not suspended.
                    _ => return Ok(()),
                }
            }
            check(Thread32Next(snapshot.as_raw_handle(), &raw mut entry))?;
        }
    }
}

/// Starts the first process of an attempt.
pub(crate) fn spawn_tree(
    command: Command,
    options: &TreeOptions<'_>,
) -> io::Result<(Child, ProcessTree)> {
    let flags = match options.console {
        Console::Hidden => CREATE_NO_WINDOW,
        Console::Background => CREATE_NEW_PROCESS_GROUP | super::console::flag_for_no_new_window(),
        Console::Shared => super::console::flag_for_no_new_window(),
    };
    let job = Job::create(Some(options.attempt))?;
    let child = job.spawn(command, flags, !options.is_watched)?;
    let (recorded, attempt) = (Some(describe_process(child.id())), options.attempt);
    Ok((child, ProcessTree { recorded, attempt, ours: Some((job, options.console)) }))
}

/// The processes of one attempt.
#[derive(Debug)]
pub(crate) struct ProcessTree {
    /// `None` if the executor died before it recorded the first process.
    pub(crate) recorded: Option<ProcessGroup>,
    attempt: Uuid,
    /// Only the executor has this.
    ours: Option<(Job, Console)>,
}

impl ProcessTree {
    pub(crate) fn new(recorded: Option<ProcessGroup>, attempt: Uuid) -> Self {
        Self { recorded, attempt, ours: None }
    }

    /// Lets what is left of the tree run on by itself.
    pub(crate) fn release(&self) {
        self.ours.iter().for_each(|(job, _)| _ = job.set_limits(0));
    }

    pub(crate) fn liveness(&self) -> Liveness {
        if self.recorded.as_ref().is_some_and(is_from_another_system) {
            return Liveness::CannotTell;
        }
        match Job::open(self.attempt).and_then(|job| job.is_empty()) {
            Ok(true) => Liveness::Gone,
            Ok(false) => Liveness::Alive,
            Err(error) if code_of(&error) == Some(ERROR_FILE_NOT_FOUND) => Liveness::Gone,
            // It is another user's.
            Err(_) => Liveness::CannotTell,
        }
    }

    /// Passes Ctrl-C on. Windows has no other signal, so any other ends the processes.
    pub(crate) fn signal_group(&self, signal: i32) -> bool {
        // SAFETY: it takes only numbers.
        let interrupt = |pid| unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, pid) } != 0;
        let is_told = signal == SIGINT
            && match self.ours.as_ref().zip(self.recorded.as_ref()) {
                Some(((_, Console::Shared), _)) => super::console::interrupts() > 0,
                Some(((_, Console::Background), first)) => interrupt(first.group),
                _ => false,
            };
        if !is_told {
            self.kill();
        }
        true
    }

    /// Windows cannot ask a program to end, so there is no grace period.
    pub(crate) fn terminate(&self) {
        self.kill();
    }

    pub(crate) fn kill(&self) {
        let Some((job, _)) = &self.ours else { return };
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(job.0.as_raw_handle(), ENDED_BY_US) };
        let _ = WaitLimit::new(GRACE_PERIOD).until(|| job.is_empty());
    }
}

/// A watched tree has no handle to its job, so the kernel ends it as soon as the executor dies.
#[must_use]
pub(crate) struct Watchdog;

impl Watchdog {
    pub(crate) fn start(_tree: &ProcessTree, _time: Duration) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn cancel(self) {}

    /// What the program has left behind ends with its [`ProcessTree`].
    pub(crate) fn leave_running(self) {}
}

/// Ends a program, and all that it has started, when this is dropped or this process dies.
pub(crate) struct Tether(Job);

impl Tether {
    pub(crate) fn spawn(program: Command) -> io::Result<(Child, Self)> {
        let job = Job::create(None)?;
        let flags = CREATE_NEW_PROCESS_GROUP | super::console::flag_for_no_new_window();
        Ok((job.spawn(program, flags, false)?, Self(job)))
    }

    /// Lets what the program has left behind run on.
    pub(crate) fn release(self) {
        let _ = self.0.set_limits(0);
    }
}
