//! Runs a command with a limit on file size. The first write that reaches the limit is cut short
//! there, and the next one kills the process or fails.

use std::process::{Command, ExitStatus};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AtLimit {
    Die,
    Fail,
}

#[cfg(unix)]
#[allow(unsafe_code)]
pub(crate) fn run_within(mut command: Command, limit: u64, then: AtLimit) -> ExitStatus {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Resource, Rlimit, setrlimit};

    let at_most = |bytes| Rlimit { current: Some(bytes), maximum: Some(bytes) };
    let action = if then == AtLimit::Die { libc::SIG_DFL } else { libc::SIG_IGN };
    // SAFETY: between fork and exec, the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGXFSZ, action);
            setrlimit(Resource::Core, at_most(0))?;
            Ok(setrlimit(Resource::Fsize, at_most(limit))?)
        });
    }
    command.output().unwrap().status
}

#[cfg(unix)]
pub(crate) fn died_at_limit(status: ExitStatus) -> bool {
    std::os::unix::process::ExitStatusExt::signal(&status) == Some(libc::SIGXFSZ)
}

/// Windows has no such limit, so a debugger enforces it.
#[cfg(windows)]
pub(crate) fn run_within(mut command: Command, limit: u64, then: AtLimit) -> ExitStatus {
    use windows_sys::Win32::Foundation::STATUS_DISK_FULL;

    use crate::debugger::{Action, Call, debug};

    let decide = |call: &Call<'_>| match call.range().filter(|it| it.end > limit.max(it.start)) {
        None => Action::Allow,
        Some(range) if call.name == "write" && range.start < limit => {
            Action::Shorten((limit - range.start) as u32)
        }
        Some(_) if then == AtLimit::Die => Action::Kill,
        Some(_) => Action::Return(STATUS_DISK_FULL),
    };
    debug(&mut command, decide, || {}).status
}

#[cfg(windows)]
pub(crate) fn died_at_limit(status: ExitStatus) -> bool {
    status.code() == Some(crate::debugger::KILLED)
}
