//! Withdrawing a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// Lets one thread withdraw a call that another is making. Clones share one signal.
///
/// Before the effect begins, an abort makes the operation `cancelled`. After that the effect's own
/// answer counts: a closure can watch [`Attempt::is_aborted`](crate::Attempt::is_aborted), and a
/// command is sent a signal.
///
/// ```
/// # use action_journal::{AbortSignal, Journal, Operation, Outcome};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
/// let abort = AbortSignal::new();
/// abort.abort();
/// let mail = Operation::new("mail:welcome-17", "send_mail", &17)?.abort_on(&abort);
/// assert!(matches!(journal.run(mail, |_| Ok(()))?, Outcome::Cancelled(_)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct AbortSignal(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    aborted: AtomicBool,
    /// One bit for each Unix signal that is yet to be passed on.
    signals: AtomicU64,
}

impl AbortSignal {
    /// A signal that has not fired.
    pub fn new() -> Self {
        Self::default()
    }

    /// Withdraws the call. A running command's whole process tree is ended, as by a timeout.
    pub fn abort(&self) {
        self.0.aborted.store(true, Ordering::SeqCst);
        self.0.signals.fetch_or(1 << END_THE_TREE, Ordering::SeqCst);
    }

    /// Withdraws the call because the program received the Unix signal `number`. A running
    /// command is sent that same signal, and may act on it as it likes.
    pub fn forward(&self, number: i32) {
        self.0.aborted.store(true, Ordering::SeqCst);
        if (1..64).contains(&number) {
            self.0.signals.fetch_or(1 << number, Ordering::SeqCst);
        }
    }

    /// Whether the call has been withdrawn.
    pub fn is_aborted(&self) -> bool {
        self.0.aborted.load(Ordering::SeqCst)
    }

    pub(super) fn wants_tree_ended(&self) -> bool {
        self.0.signals.load(Ordering::SeqCst) & 1 << END_THE_TREE != 0
    }

    pub(super) fn take_signals(&self) -> impl Iterator<Item = i32> {
        let bits = self.0.signals.fetch_and(1 << END_THE_TREE, Ordering::SeqCst);
        (1..64).filter(move |number| bits & 1 << number != 0)
    }
}

/// No signal has this number.
const END_THE_TREE: u32 = 0;
