//! Catches the signals that ask this process to end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::process::{Signal, getpid, kill_current_process_group};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::child::signal_action;
use super::terminal::disable_core_dumps;

/// Sets up the standard streams of the `journal` program. Here they need nothing.
pub(crate) fn prepare_streams() {}

/// While this exists, the termination signals are queued and do not end the process.
pub(crate) struct TerminationSignals(Signals);

impl TerminationSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        // A process inherits an ignored SIGCHLD, and the system then discards exit statuses.
        if is_ignored(SIGCHLD) {
            signal_hook::flag::register(SIGCHLD, Arc::<AtomicBool>::default())?;
        }
        Signals::new(termination_signals()).map(Self)
    }

    /// Calls `handle` with each signal's number, on a new thread.
    pub(crate) fn handle_with(mut self, handle: impl FnMut(i32) + Send + 'static) {
        std::thread::spawn(move || self.0.forever().for_each(handle));
    }
}

/// Makes the handler of each termination signal store the signal's number in `last`.
pub(crate) fn store_signals_in(last: &Arc<AtomicUsize>) -> io::Result<()> {
    termination_signals().try_for_each(|signal| {
        signal_hook::flag::register_usize(signal, last.clone(), signal as usize).map(drop)
    })
}

/// Ends this process by `signal`, and sends `for_group` to its process group first. It returns in
/// the first process of a container, which cannot die of a signal that it sends to itself.
pub(crate) fn die_by_signal(signal: i32, for_group: Option<i32>) {
    // The dump that SIGQUIT asks for would show only this function, and the call's secrets.
    let _ = disable_core_dumps();
    if let Some(signal) = for_group.and_then(Signal::from_named_raw) {
        let _ = kill_current_process_group(signal);
    }
    if !getpid().is_init() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

/// A signal that `nohup` or a shell has set to be ignored stays ignored, for the command too.
fn termination_signals() -> impl Iterator<Item = i32> {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal))
}

fn is_ignored(signal: i32) -> bool {
    signal_action(signal).sa_sigaction == libc::SIG_IGN
}
