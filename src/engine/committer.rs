//! The thread that writes and syncs for callers who must not block.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::model::Entry;
use crate::store::{Appended, Queued, Store, Version};
use crate::sys::ForkGuard;

/// A lone caller's next entry usually comes within this time. Waking a thread for it takes longer.
const POLLING_TIME: Duration = Duration::from_micros(200);

/// An entry in a store's queue.
pub(super) struct Enqueued {
    queued: Box<dyn Queued>,
    store: Arc<dyn Store>,
}

impl Enqueued {
    pub(super) fn is_done(&mut self, waker: &Waker) -> bool {
        self.queued.is_done(waker)
    }

    /// It does not rely on the committer's thread, since a waker may be calling it there.
    pub(super) fn wait(mut self) -> Result<Option<Appended>> {
        if !self.is_done(Waker::noop()) {
            self.store.lead_queue();
        }
        self.queued.wait()
    }
}

/// The thread starts with the first entry, and ends when the journal closes.
#[derive(Debug)]
pub(super) struct Committer {
    /// `None` inside if no thread could be started.
    thread: OnceLock<Option<JoinHandle<()>>>,
    signals: Arc<Signals>,
    fork: ForkGuard,
}

#[derive(Debug, Default)]
struct Signals {
    is_needed: AtomicBool,
    is_closing: AtomicBool,
}

impl Committer {
    pub(super) fn new() -> Self {
        Self { thread: OnceLock::new(), signals: Arc::default(), fork: ForkGuard::new() }
    }

    /// As [`Store::enqueue`], and sees to it that the entry is appended.
    pub(super) fn enqueue(
        &self,
        store: &Arc<dyn Store>,
        entry: &Entry,
        after: Option<Version>,
    ) -> Option<Enqueued> {
        let start = || {
            let (store, signals) = (store.clone(), self.signals.clone());
            let builder = thread::Builder::new().name("journal-commit".into());
            builder.spawn(move || serve(&*store, &signals)).ok()
        };
        let thread = store.has_queue().then(|| self.thread.get_or_init(start))?.as_ref()?;
        let queued = store.enqueue(entry, after)?;
        if queued.needs_leader() {
            self.signals.is_needed.store(true, SeqCst);
            thread.thread().unpark();
        }
        Some(Enqueued { queued, store: store.clone() })
    }
}

fn serve(store: &dyn Store, signals: &Signals) {
    let has_own_core = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let polling_time = if has_own_core { POLLING_TIME } else { Duration::ZERO };
    while !signals.is_closing.load(SeqCst) {
        if !signals.is_needed.swap(false, SeqCst) {
            thread::park();
            continue;
        }
        // The batch's callers are told of a panic. Later ones still need this thread.
        let lead = std::panic::AssertUnwindSafe(|| store.lead_queue());
        if std::panic::catch_unwind(lead).is_ok_and(|entries| entries == 1) {
            let start = Instant::now();
            while !signals.is_needed.load(SeqCst) && start.elapsed() < polling_time {
                std::hint::spin_loop(); // Yielding could give another program a whole time slice.
            }
        }
    }
}

/// Each queued entry's ticket keeps the journal open, so the queue is empty by now.
impl Drop for Committer {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take().flatten() else { return };
        if self.fork.is_in_child() {
            return std::mem::forget(thread);
        }
        self.signals.is_closing.store(true, SeqCst);
        thread.thread().unpark();
        // A waker runs on that thread, and may drop the last handle there.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
