//! Job control. The command has a process group of its own, so that it can be ended whole, and
//! only one group at a time can read a terminal. So we lend ours, as a shell does.
//!
//! Ctrl-C then goes to the command's group alone, and the command may answer it with any exit code.
//! To learn of it, we put a process of our own into that group, which does nothing but die of it.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitStatus, getpgrp, getpid, kill_current_process_group,
    kill_process, setpgid, setrlimit,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::Tree;

/// What a terminal sends to end its foreground job.
const ENDING_SIGNALS: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::HUP];

pub(super) struct Terminal {
    tty: File,
    child: Pid,
    /// Whether the command gets the terminal unasked. In a pipeline it does not, since a pager
    /// further on may need it.
    lend_at_once: bool,
    /// Set once the terminal has been lent. It holds `None` if no listener could be started.
    listener: OnceLock<Option<Child>>,
}

impl Terminal {
    /// `None` if this process has no terminal.
    pub(super) fn share_with(tree: &Tree) -> Option<Self> {
        let lend_at_once = io::stdin().is_terminal() && io::stdout().is_terminal();
        let (tty, child) = (File::open("/dev/tty").ok()?, tree.group()?);
        let terminal = Self { tty, child, lend_at_once, listener: OnceLock::new() };
        if lend_at_once {
            terminal.lend();
        }
        Some(terminal)
    }

    /// Ends the loan once the command has ended, by the signal `died_of` if by any. Returns the
    /// signal with which the terminal interrupted the command, if it did.
    pub(super) fn take_back(mut self, died_of: Option<i32>) -> Option<i32> {
        self.hand(self.child, getpgrp());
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
            self.hand(getpgrp(), self.child);
        }
    }

    pub(super) fn child_stopped(&self, status: WaitStatus, tree: &Tree) {
        let holder = || tcgetpgrp(&self.tty).ok();
        match status.stopping_signal().and_then(Signal::from_named_raw) {
            Some(Signal::TTIN | Signal::TTOU) => {
                if holder() != Some(self.child) && holder() != Some(getpgrp()) {
                    // We are a background job ourselves, and stop until the shell brings us back.
                    let _ = kill_process(getpid(), Signal::TTIN);
                }
                self.lend();
            }
            // Ctrl-Z reached the command alone. The shell is waiting for our job to stop.
            Some(Signal::TSTP) if holder() == Some(self.child) => {
                self.hand(self.child, getpgrp());
                let _ = kill_current_process_group(Signal::TSTP);
                if self.lend_at_once {
                    self.lend();
                }
            }
            // Somebody paused the command on purpose, and it is theirs to continue.
            _ => return,
        }
        tree.signal_group(Signal::CONT);
    }

    fn hand(&self, from: Pid, to: Pid) {
        if tcgetpgrp(&self.tty) == Ok(from) {
            // On a thread of its own, to leave the caller's signal mask alone.
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    block_background_stops();
                    // If the terminal has gone, so has the need.
                    let _ = tcsetpgrp(&self.tty, to);
                });
            });
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.hand(self.child, getpgrp());
    }
}

/// `cat` reads a pipe of ours that stays empty, so it also ends if this process is killed.
#[allow(unsafe_code)]
fn start_listener(group: Pid) -> io::Result<Child> {
    let mut cat = Command::new("cat");
    cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
    let no_core_dump = Rlimit { current: Some(0), maximum: Some(0) };
    // SAFETY: between fork and exec, the closure makes only system calls.
    unsafe {
        cat.pre_exec(move || {
            // The group is stopped if the command reads the terminal too soon. Were this process
            // stopped with it before its exec, `spawn` would never return.
            for stop in [libc::SIGTTIN, libc::SIGTTOU, libc::SIGTSTP] {
                libc::signal(stop, libc::SIG_IGN);
            }
            setrlimit(Resource::Core, no_core_dump)?;
            Ok(setpgid(None, Some(group))?)
        });
    }
    cat.spawn()
}

/// Lets this thread use the terminal from the background without stopping the process.
#[allow(unsafe_code)]
pub(super) fn block_background_stops() {
    // SAFETY: the set is initialized before use, and the mask is this thread's alone.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}
