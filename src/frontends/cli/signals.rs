//! Turns the signals that would end this process into an abort, so that a command gets them and
//! the outcome is recorded. The process then dies of the signal after all, because a shell stops
//! its script only for a child that did.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use crate::AbortSignal;
use anyhow::{Context as _, Result};
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_current_process_group, setrlimit};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

static ABORT: LazyLock<AbortSignal> = LazyLock::new(AbortSignal::new);

/// The last signal, or 0. The handler itself sets it, so it cannot lag as a thread could.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub(crate) fn forwarded() -> Result<AbortSignal> {
    // Registered first, so that no signal is caught without being noted.
    for signal in wanted() {
        signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)
            .context("cannot handle signals")?;
    }
    let mut signals = caught()?;
    received().into_iter().for_each(|early| ABORT.forward(early));
    std::thread::spawn(move || signals.forever().for_each(|signal| ABORT.forward(signal)));
    Ok(ABORT.clone())
}

/// The signal that has asked this process to end since [`forwarded`] was called, if one has.
pub(crate) fn received() -> Option<i32> {
    Some(RECEIVED.load(Ordering::SeqCst) as i32).filter(|&signal| signal != 0)
}

/// Ends the process by the signal that was put off, if there was one. Otherwise returns `code`.
pub(crate) fn die_or(code: u8) -> u8 {
    let from_terminal = ABORT.signal_from_terminal();
    let Some(signal) = received().or(from_terminal) else { return code };
    // The dump that SIGQUIT asks for would show only this function, and the call's secrets.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // The script that started us would have got it too, had the command not had the terminal.
    if let Some(signal) = from_terminal.and_then(Signal::from_named_raw) {
        let _ = kill_current_process_group(signal);
    }
    // The first process of a container cannot die of a signal that it sends to itself.
    if !getpid().is_init() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    128 + signal as u8
}

pub(crate) fn caught() -> Result<Signals> {
    // A parent that ignores SIGCHLD hands that down, and exit statuses are then thrown away.
    if is_ignored(SIGCHLD) {
        signal_hook::flag::register(SIGCHLD, Arc::<AtomicBool>::default())
            .context("cannot handle signals")?;
    }
    Signals::new(wanted()).context("cannot handle signals")
}

/// What `nohup` or a shell has set to be ignored stays so, for the command too.
fn wanted() -> impl Iterator<Item = i32> {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal))
}

#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, `sigaction` only fills in the plain struct that it is given.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
