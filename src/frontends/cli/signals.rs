//! Turns the signals that would end this process into an abort, so that a command gets them and
//! the outcome is recorded. Afterwards the process does die of the signal, because a shell stops
//! its script only if the child died of it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, Result};

use crate::AbortSignal;
use crate::sys::{self, TerminationSignals};

static ABORT: LazyLock<AbortSignal> = LazyLock::new(AbortSignal::new);

/// The last signal, or 0. The handler itself sets it, so it cannot lag as a thread could.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Starts to catch the signals, and returns the abort signal that they fire.
pub(crate) fn forwarded() -> Result<AbortSignal> {
    // Registered first, so that no signal is caught without being noted.
    sys::store_signals_in(&RECEIVED).context("cannot handle signals")?;
    let signals = caught()?;
    received().into_iter().for_each(|early| ABORT.forward(early));
    signals.handle_with(|signal| ABORT.forward(signal));
    Ok(ABORT.clone())
}

/// The signal that has asked this process to end since [`forwarded`] was called, if one has.
pub(crate) fn received() -> Option<i32> {
    Some(RECEIVED.load(Ordering::SeqCst) as i32).filter(|&signal| signal != 0)
}

/// Ends the process by the signal that was deferred, if there was one. Otherwise returns `code`.
pub(crate) fn die_or(code: u8) -> u8 {
    let from_terminal = ABORT.signal_from_terminal();
    let Some(signal) = received().or(from_terminal) else { return code };
    // If the command had not had the terminal, the script that started us would have got it too.
    sys::die_by_signal(signal, from_terminal);
    128 + signal as u8
}

pub(crate) fn caught() -> Result<TerminationSignals> {
    TerminationSignals::catch().context("cannot handle signals")
}
