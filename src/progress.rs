//! Reports the progress of long work. The library never prints, so this is a `tracing` event.

/// `done` and `total` are in any one unit, and equal at the end.
pub(crate) fn report(what: &'static str, done: u64, total: u64) {
    tracing::trace!(target: "action_journal::progress", what, done, total);
}
