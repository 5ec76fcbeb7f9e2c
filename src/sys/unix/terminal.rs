//! Terminals and job control.
//!
//! A command runs in a process group of its own, so that all of it can be ended. Only the
//! foreground group may read a terminal, so we give the command the foreground, as a shell does.
//!
//! Ctrl-C then reaches only the command, which may answer with any exit code. To detect it, we add
//! a listener process to the command's group. The listener does nothing, and dies of the signal.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Stdio};
use std::sync::OnceLock;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpgrp, getpid, kill_current_process_group, kill_process,
    setpgid, setrlimit,
};
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp, tcsetpgrp};

use super::child::discarder;
use super::process::ProcessTree;

/// What a terminal sends to end its foreground job.
const ENDING_SIGNALS: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::HUP];

/// Whether standard input is a terminal that has this process in its foreground.
pub(crate) fn is_foreground_job() -> bool {
    tcgetpgrp(io::stdin()) == Ok(getpgrp())
}

/// Discards what has been typed at standard input and not yet read.
pub(crate) fn discard_typed_input() -> io::Result<()> {
    Ok(tcflush(io::stdin(), QueueSelector::IFlush)?)
}

/// This process's terminal, while it is shared with a command.
pub(crate) struct Terminal {
    tty: File,
    child: Pid,
    /// Whether the command gets the terminal before it tries to use it. In a pipeline it does not,
    /// since a pager further on may need the terminal.
    lend_at_once: bool,
    /// Set once the terminal has been lent. It holds `None` if no listener could be started.
    listener: OnceLock<Option<Child>>,
}

impl Terminal {
    /// `None` if this process has no terminal.
    pub(crate) fn share_with(tree: &ProcessTree) -> Option<Self> {
        let lend_at_once = io::stdin().is_terminal() && io::stdout().is_terminal();
        let (tty, child) = (File::open("/dev/tty").ok()?, tree.group()?);
        let terminal = Self { tty, child, lend_at_once, listener: OnceLock::new() };
        if lend_at_once {
            terminal.lend();
        }
        Some(terminal)
    }

    /// Takes the terminal back after the command has ended. `died_of` is the signal that ended it.
    /// Returns the signal with which the terminal interrupted the command, if it did.
    pub(crate) fn take_back(mut self, died_of: Option<i32>) -> Option<i32> {
        self.move_foreground(self.child, getpgrp());
        let signal = match self.listener.take()? {
            Some(mut listener) => {
                // It may have been stopped with its group. Waiting closes its input, which ends it.
                let _ = kill_process(Pid::from_child(&listener), Signal::CONT);
                listener.wait().ok()?.signal()
            }
            None => died_of,
        };
        signal.filter(|&number| ENDING_SIGNALS.iter().any(|it| it.as_raw() == number))
    }

    fn lend(&self) {
        if tcgetpgrp(&self.tty) == Ok(getpgrp()) {
            self.listener.get_or_init(|| start_listener(self.child).ok());
            self.move_foreground(getpgrp(), self.child);
        }
    }

    /// Does what a shell would do after `signal` has stopped the command.
    pub(crate) fn child_stopped(&self, signal: i32, tree: &ProcessTree) {
        let foreground = || tcgetpgrp(&self.tty).ok();
        match Signal::from_named_raw(signal) {
            Some(Signal::TTIN | Signal::TTOU) => {
                if foreground() != Some(self.child) && foreground() != Some(getpgrp()) {
                    // We are a background job ourselves, and stop until the shell brings us back.
                    let _ = kill_process(getpid(), Signal::TTIN);
                }
                self.lend();
            }
            // Ctrl-Z reached the command alone. The shell is waiting for our job to stop.
            Some(Signal::TSTP) if foreground() == Some(self.child) => {
                self.move_foreground(self.child, getpgrp());
                let _ = kill_current_process_group(Signal::TSTP);
                if self.lend_at_once {
                    self.lend();
                }
            }
            // Somebody paused the command on purpose, and it is theirs to continue.
            _ => return,
        }
        tree.signal_group(libc::SIGCONT);
    }

    fn move_foreground(&self, from: Pid, to: Pid) {
        if tcgetpgrp(&self.tty) == Ok(from) {
            // A new thread does this, so that the caller's signal mask does not change.
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    allow_terminal_use_in_background();
                    // If this fails, the terminal is gone and nobody needs it.
                    let _ = tcsetpgrp(&self.tty, to);
                });
            });
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.move_foreground(self.child, getpgrp());
    }
}

/// The listener reads a pipe of ours that stays empty, so it also ends if this process is killed.
#[allow(unsafe_code)]
fn start_listener(group: Pid) -> io::Result<Child> {
    let mut listener = discarder(Stdio::piped());
    // SAFETY: between fork and exec, the closure makes only system calls.
    unsafe {
        listener.pre_exec(move || {
            // The group is stopped if the command reads the terminal too soon. Were this process
            // stopped with it before its exec, `spawn` would never return.
            for stop in [libc::SIGTTIN, libc::SIGTTOU, libc::SIGTSTP] {
                libc::signal(stop, libc::SIG_IGN);
            }
            disable_core_dumps()?;
            Ok(setpgid(None, Some(group))?)
        });
    }
    listener.spawn()
}

pub(super) fn disable_core_dumps() -> io::Result<()> {
    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Lets this thread use the terminal from the background without stopping the process.
#[allow(unsafe_code)]
pub(crate) fn allow_terminal_use_in_background() {
    // SAFETY: the set is initialized before use, and the mask is this thread's alone.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}

/// This process's terminal, if it has one and is in its foreground, whatever standard input is.
/// What has been typed there and not yet read is discarded.
pub(crate) fn foreground_terminal() -> Option<File> {
    let tty = File::open("/dev/tty").ok().filter(|tty| tcgetpgrp(tty) == Ok(getpgrp()))?;
    tcflush(&tty, QueueSelector::IFlush).ok().map(|()| tty)
}
