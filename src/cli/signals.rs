//! Turns the signals that would end this process into an abort, so that a command gets them and
//! the outcome is recorded.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::AbortSignal;
use anyhow::{Context as _, Result};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

pub(crate) fn forwarded() -> Result<AbortSignal> {
    let (mut signals, abort) = (caught()?, AbortSignal::new());
    let forward_to = abort.clone();
    std::thread::spawn(move || signals.forever().for_each(|signal| forward_to.forward(signal)));
    Ok(abort)
}

pub(crate) fn caught() -> Result<Signals> {
    // A parent that ignores SIGCHLD hands that down, and exit statuses are then thrown away.
    if is_ignored(SIGCHLD) {
        signal_hook::flag::register(SIGCHLD, Arc::<AtomicBool>::default())
            .context("cannot handle signals")?;
    }
    // What `nohup` or a shell has set to be ignored stays so, for the command too.
    let wanted =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    Signals::new(wanted).context("cannot handle signals")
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
