//! Starts programs with their arguments, and reads how they end.

use std::ffi::OsStr;
use std::io;
use std::os::windows::io::AsRawHandle as _;
use std::os::windows::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, GetExitCodeProcess, INFINITE, PROCESS_TERMINATE, TerminateProcess,
};

use super::command_line::{HAS_BREAK, for_cygwin, has_break, is_of_cygwin};
use super::names::as_read;
use super::process::{await_end, open_process};
use super::search::{find_program, not_found, system_program};
use crate::sys::child::ChildStatus;

// Windows has no signals. An ending is recorded under the number that Unix has for the same thing.
pub(crate) const SIGINT: i32 = 2;
const SIGABRT: i32 = 6;
pub(crate) const SIGPIPE: i32 = 13;
pub(crate) const SIGTERM: i32 = 15;

/// The exit code of a process that another has killed, where that cannot be told from an exit.
/// Task Manager, `taskkill /F` and Node all use this one.
pub(crate) const KILLED_EXIT_CODE: Option<i32> = Some(1);

/// The exit code of the processes that we end. It is an error status with the bit for private use.
pub(super) const ENDED_BY_US: u32 = 0xE000_0000 | SIGTERM as u32;

/// A program and its arguments. It runs in `cwd`, and is looked for with `search` as its `PATH` if that is given.
pub(crate) fn new_command(
    argv: &[impl AsRef<OsStr>],
    cwd: &Path,
    search: Option<&str>,
) -> io::Result<Command> {
    let (name, args) = (argv[0].as_ref(), Vec::from_iter(argv[1..].iter().map(AsRef::as_ref)));
    let is = |word: &OsStr, names: &[&str]| names.iter().any(|it| word.eq_ignore_ascii_case(it));
    let program = match is(name, &["cmd", "cmd.exe"]) {
        true => system_program("cmd.exe"),
        false => find_program(name.as_ref(), cwd, search).ok_or_else(|| not_found(name, cwd))?,
    };
    let is_cmd = program.file_name().is_some_and(|name| is(name, &["cmd.exe"]));
    let mut command = Command::new(PathBuf::from_iter(program.components()));
    if is_cmd && args.iter().any(|it| has_break(&it.to_string_lossy())) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("its line {HAS_BREAK}")));
    }
    let is_batch = program.extension().is_some_and(|it| is(it, &["bat", "cmd"]));
    command.current_dir(if is_cmd || is_batch { on_a_drive(cwd)? } else { cwd.to_owned() });
    match &args[..] {
        // `cmd` takes its line as it stands, and would misread the usual escapes for quotes.
        [flags @ .., last_flag, line] if is_cmd && is(last_flag, &["/c"]) => {
            let quoted = [OsStr::new("\""), line, OsStr::new("\"")].join(OsStr::new(""));
            command.args(flags).arg(last_flag).raw_arg(quoted)
        }
        _ if !is_batch && is_of_cygwin(&program) => {
            args.iter().fold(&mut command, |it, arg| it.raw_arg(for_cygwin(&arg.to_string_lossy())))
        }
        _ => command.args(args),
    };
    Ok(command)
}

/// A folder by way of a drive letter. On a share, `cmd` would run in the Windows folder instead.
fn on_a_drive(folder: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(folder)?;
    if !absolute.as_os_str().as_encoded_bytes().starts_with(br"\\") {
        return Ok(absolute);
    }
    let real = as_read(&absolute)?;
    let through = |drive: PathBuf| Some(drive.join(real.strip_prefix(as_read(&drive).ok()?).ok()?));
    let mut drives = ('A'..='Z').map(|letter| PathBuf::from(format!(r"{letter}:\")));
    drives.find_map(through).ok_or_else(|| {
        io::Error::other("cmd cannot work in a network folder: map a drive letter to it")
    })
}

/// Whether `path` is a file that may be run. Git for Windows runs any script as a hook.
pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() || path.with_extension("exe").is_file()
}

/// Starts a process that discards `input`. It ends when the input does, and can outlive this one.
pub(crate) fn spawn_discarder(input: Stdio) -> io::Result<Child> {
    let find = system_program("find.exe");
    let mut command = Command::new(&find);
    command.raw_arg("\"x\"").stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
    // Nobody can delete a folder that a process works in.
    command.current_dir(find.with_file_name("")).creation_flags(CREATE_NO_WINDOW).spawn()
}

/// The exit code as a Unix shell would report it.
pub(crate) fn shell_exit_code(status: ExitStatus) -> u8 {
    match ending(status.code().unwrap_or(1).cast_unsigned()) {
        (_, Some(signal)) => 128 + signal as u8,
        (code, None) => code.and_then(|code| code.try_into().ok()).unwrap_or(1),
    }
}

/// The exit code, or else the signal. A crash ends a process with the system's error status.
fn ending(code: u32) -> (Option<i32>, Option<i32>) {
    match code {
        ENDED_BY_US => (None, Some(SIGTERM)),
        _ if code.cast_signed() == STATUS_CONTROL_C_EXIT => (None, Some(SIGINT)),
        0xC000_0000..=0xC0FF_FFFF => (None, Some(SIGABRT)),
        _ => (Some(code.cast_signed()), None),
    }
}

/// Lets any thread end a child process or wait for it. Its `Child` keeps the ID from being reused.
#[derive(Clone, Copy)]
pub(crate) struct ChildId(u32);

impl ChildId {
    pub(crate) fn of(child: &Child) -> Self {
        Self(child.id())
    }

    /// Ends the process, whatever the signal.
    pub(crate) fn signal(self, _signal: i32) {
        if let Ok(process) = open_process(self.0, PROCESS_TERMINATE) {
            // SAFETY: the handle is open.
            unsafe { TerminateProcess(process.as_raw_handle(), ENDED_BY_US) };
        }
    }

    /// Waits until the process ends.
    pub(crate) fn next_status(self) -> Option<ChildStatus> {
        let (process, mut code) = (open_process(self.0, 0).ok()?, 0);
        // SAFETY: the handle is open.
        let is_read = await_end(&process, INFINITE)
            && unsafe { GetExitCodeProcess(process.as_raw_handle(), &raw mut code) } != 0;
        let (code, signal) = ending(code);
        is_read.then_some(ChildStatus::Ended { code, signal })
    }

    pub(crate) fn wait_without_reaping(self) {
        self.next_status();
    }
}

/// Where curl looks for its settings if `HOME` is not set.
pub(crate) fn account_home() -> Option<PathBuf> {
    std::env::home_dir()
}

#[cfg(feature = "postgres")]
pub(crate) fn account_name() -> Option<String> {
    std::env::var("USERNAME").ok()
}
