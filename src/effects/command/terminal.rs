//! Job control. The command has a process group of its own, so that it can be ended whole, and
//! only one group at a time can read a terminal. So we lend ours, as a shell does.

use std::fs::File;
use std::io::{self, IsTerminal as _};

use rustix::process::{
    Pid, Signal, WaitStatus, getpgrp, getpid, kill_current_process_group, kill_process,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::Tree;

pub(super) struct Terminal {
    tty: File,
    child: Pid,
    /// Whether the command gets the terminal unasked. In a pipeline it does not, since a pager
    /// further on may need it.
    lend_at_once: bool,
}

impl Terminal {
    /// `None` if this process has no terminal.
    pub(super) fn share_with(tree: &Tree) -> Option<Self> {
        let lend_at_once = io::stdin().is_terminal() && io::stdout().is_terminal();
        let terminal =
            Self { tty: File::open("/dev/tty").ok()?, child: tree.group()?, lend_at_once };
        if lend_at_once {
            terminal.hand(getpgrp(), terminal.child);
        }
        Some(terminal)
    }

    pub(super) fn child_stopped(&self, status: WaitStatus, tree: &Tree) {
        let holder = || tcgetpgrp(&self.tty).ok();
        match status.stopping_signal().and_then(Signal::from_named_raw) {
            Some(Signal::TTIN | Signal::TTOU) => {
                if holder() != Some(self.child) && holder() != Some(getpgrp()) {
                    // We are a background job ourselves, and stop until the shell brings us back.
                    let _ = kill_process(getpid(), Signal::TTIN);
                }
                self.hand(getpgrp(), self.child);
            }
            // Ctrl-Z reached the command alone. The shell is waiting for our job to stop.
            Some(Signal::TSTP) if holder() == Some(self.child) => {
                self.hand(self.child, getpgrp());
                let _ = kill_current_process_group(Signal::TSTP);
                if self.lend_at_once {
                    self.hand(getpgrp(), self.child);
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
