//! Starts child processes and waits for them.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsRawFd as _;
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, waitid, waitpid,
};

use super::process::{ProcessTree, describe_process};
use crate::sys::child::{ChildStatus, Console, Shell, TreeOptions};
use crate::sys::disk::Descriptor;

pub(crate) const SIGINT: i32 = libc::SIGINT;
pub(crate) const SIGPIPE: i32 = libc::SIGPIPE;
pub(crate) const SIGTERM: i32 = libc::SIGTERM;

/// An inherited file gets a number above those that shell scripts take for themselves. The second
/// is used if the limit on open files rules out the first.
const LOWEST_INHERITED: [i32; 2] = [100, 10];

/// The exit code of a process that another has killed, where that cannot be told from an exit.
pub(crate) const KILLED_EXIT_CODE: Option<i32> = None;

/// A program and its arguments. It runs in `cwd`, and is looked for with `search` as its `PATH` if that is given.
pub(crate) fn new_command(
    argv: &[impl AsRef<OsStr>],
    cwd: &Path,
    _search: Option<&str>,
) -> io::Result<Command> {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(cwd);
    Ok(command)
}

impl Shell {
    /// The words are `$0`, `$1` and so on. It fails only on Windows.
    pub(crate) fn running(line: &str, words: &[String]) -> Result<Self, &'static str> {
        let argv = ["sh", "-c", line].map(str::to_owned).into_iter().chain(words.iter().cloned());
        Ok(Self { argv: argv.collect(), variables: Vec::new() })
    }

    /// Whether a line that exited with `code` has answered no, and has not just failed to run.
    pub(crate) fn has_said_no(_line: &str, _cwd: &Path, code: i32) -> bool {
        !matches!(code, 0 | 126 | 127)
    }
}

/// Starts the first process of an attempt.
pub(crate) fn spawn_tree(
    mut command: Command,
    options: &TreeOptions<'_>,
) -> io::Result<(Child, ProcessTree)> {
    if exit_statuses_are_discarded() {
        let why = "this process ignores SIGCHLD, so it could not learn how the program ends";
        return Err(io::Error::other(why));
    }
    match options.console {
        Console::Hidden => set_new_session(&mut command),
        Console::Background | Console::Shared => set_process_group(&mut command, None),
    }
    command.envs([ProcessTree::marker(options.attempt)]);
    let child = spawn_with_file(command, options.lock)?;
    let tree = ProcessTree::new(Some(describe_process(child.id())), options.attempt);
    Ok((child, tree))
}

/// Makes the program start in the process group of `leader`, or with `None` in a new group.
pub(super) fn set_process_group(command: &mut Command, leader: Option<&Child>) {
    command.process_group(leader.map_or(0, |leader| leader.id().cast_signed()));
}

/// Makes the program start in a new session, and so in a new process group with no terminal.
pub(super) fn set_new_session(command: &mut Command) {
    // SAFETY: `setsid` is async-signal-safe.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
}

/// The file that `name` would start from `folder`, if there is one. `folder` is relative to `cwd`.
pub(crate) fn program_in(cwd: &Path, folder: &Path, name: &str) -> Option<std::path::PathBuf> {
    Some(folder.join(name)).filter(|file| is_executable(&cwd.join(file)))
}

/// Whether `path` is a file that may be run.
pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Starts the program. If there is a `file`, the program inherits it.
fn spawn_with_file(mut command: Command, file: Option<Descriptor>) -> io::Result<Child> {
    if let Some(file) = file.map(|file| file.as_raw_fd()) {
        // SAFETY: `fcntl` is async-signal-safe, and the descriptor is borrowed until we return.
        unsafe {
            // The copy is made in the child, so no other thread's program inherits it.
            command.pre_exec(move || {
                let copy = |lowest: i32| libc::fcntl(file, libc::F_DUPFD, lowest) != -1;
                let is_copied = LOWEST_INHERITED.into_iter().any(copy);
                is_copied.then_some(()).ok_or_else(io::Error::last_os_error)
            });
        }
    }
    command.spawn()
}

/// Starts a process that discards `input`. It ends when the input does, and can outlive this one.
pub(crate) fn spawn_discarder(input: Stdio) -> io::Result<Child> {
    discarder(input).process_group(0).spawn()
}

pub(super) fn discarder(input: Stdio) -> Command {
    let mut cat = Command::new("cat");
    cat.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
    cat
}

/// The exit code as a shell reports it: 128 plus the signal's number if a signal ended the process.
pub(crate) fn shell_exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Whether the system discards the exit statuses of this process's children.
fn exit_statuses_are_discarded() -> bool {
    let action = signal_action(libc::SIGCHLD);
    action.sa_sigaction == libc::SIG_IGN || action.sa_flags & libc::SA_NOCLDWAIT != 0
}

pub(super) fn signal_action(signal: i32) -> libc::sigaction {
    // SAFETY: with no new action, `sigaction` only fills in the plain struct that it is given.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action
    }
}

/// Lets any thread signal a child process or wait for it.
#[derive(Clone, Copy)]
pub(crate) struct ChildId(Pid);

impl ChildId {
    pub(crate) fn of(child: &Child) -> Self {
        Self(Pid::from_child(child))
    }

    pub(crate) fn signal(self, signal: i32) {
        if let Some(signal) = Signal::from_named_raw(signal) {
            let _ = kill_process(self.0, signal); // It may have ended already.
        }
    }

    /// Waits until the process stops or ends. `None` if other code has reaped it first.
    pub(crate) fn next_status(self) -> Option<ChildStatus> {
        let (_, status) = retry_on_intr(|| waitpid(Some(self.0), WaitOptions::UNTRACED)).ok()??;
        let (code, signal) = (status.exit_status(), status.terminating_signal());
        Some(
            status
                .stopping_signal()
                .map_or(ChildStatus::Ended { code, signal }, ChildStatus::Stopped),
        )
    }

    /// Waits until the process ends. It is not reaped, so its ID is not yet free for another.
    pub(crate) fn wait_without_reaping(self) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        // macOS also returns for a process that has only stopped.
        while let Ok(Some(status)) = retry_on_intr(|| waitid(WaitId::Pid(self.0), options))
            && status.stopped()
        {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

/// The user's home folder by the account database, whatever `HOME` says.
pub(crate) fn account_home() -> Option<std::path::PathBuf> {
    account_field(|account| account.pw_dir).map(Into::into)
}

/// The user's name by the account database, whatever `USER` says.
#[cfg(feature = "postgres")]
pub(crate) fn account_name() -> Option<String> {
    account_field(|account| account.pw_name)?.into_string().ok()
}

fn account_field(field: fn(&libc::passwd) -> *mut libc::c_char) -> Option<std::ffi::OsString> {
    use std::os::unix::ffi::OsStrExt as _;
    let (mut text, mut found) = (vec![0; 16 << 10], std::ptr::null_mut());
    // SAFETY: `getpwuid_r` fills in the plain struct, whose strings then point into `text`.
    unsafe {
        let mut account: libc::passwd = std::mem::zeroed();
        let (start, len) = (text.as_mut_ptr(), text.len());
        libc::getpwuid_r(libc::geteuid(), &raw mut account, start, len, &raw mut found);
        let value = Some(field(&account)).filter(|value| !found.is_null() && !value.is_null())?;
        Some(std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr(value).to_bytes()).into())
    }
}

/// Whether any account but its owner has access to a file.
#[cfg(feature = "postgres")]
pub(crate) fn is_open_to_others(file: &std::fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt as _;
    file.mode() & 0o077 != 0
}
