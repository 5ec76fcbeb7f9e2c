//! Keeps locks out of forked children.
//!
//! A lock belongs to an open file, and `fork` shares open files. A forked worker would keep its
//! parent's locks held after the parent died. With the append lock, that would stop the whole
//! journal. So a child closes those files. Unlocking them would release the parent's locks too.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

#[cfg(unix)]
pub(super) use self::handlers::ClosedOnFork;

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Detects whether the process has forked since this value was made.
///
/// A journal that was opened before a `fork` fails in the child with
/// [`StaleHandle`](crate::ErrorKind::StaleHandle). A binding keeps a guard beside each handle, so
/// that it knows when to open the journal again.
///
/// ```
/// # use action_journal::ForkGuard;
/// let guard = ForkGuard::new();
/// assert!(!guard.is_in_child()); // It would be true in a process forked from here on.
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ForkGuard(u64);

impl ForkGuard {
    /// Makes a guard that belongs to the running process.
    #[allow(clippy::new_without_default)] // Its value depends on when it is made.
    pub fn new() -> Self {
        #[cfg(unix)]
        handlers::register();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this process is a fork of the one that made the guard. It makes no system call.
    pub fn is_in_child(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// Windows has no `fork`.
#[cfg(all(windows, feature = "postgres"))]
pub(super) struct ClosedOnFork<F>(F);

#[cfg(all(windows, feature = "postgres"))]
impl<F> ClosedOnFork<F> {
    pub(super) fn open(open: impl FnOnce() -> std::io::Result<F>) -> std::io::Result<Self> {
        open().map(Self)
    }

    pub(super) fn get(&self) -> std::io::Result<&F> {
        Ok(&self.0)
    }
}

#[cfg(unix)]
mod handlers {
    use std::cell::Cell;
    use std::io;
    use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
    use std::sync::{Mutex, MutexGuard, Once};

    use super::{FORKS, ForkGuard, Ordering};
    use crate::wait::lock;

    static OPEN: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

    thread_local! {
        static HELD_ACROSS_FORK: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
    }

    pub(super) fn register() {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers live as long as the program, and the one that runs in the child
            // only closes descriptors, updates an atomic and releases a mutex that it holds.
            let status =
                unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
            assert_eq!(status, 0, "out of memory");
        });
    }

    /// A file or socket that a forked child closes.
    #[derive(Debug)]
    pub(in crate::sys) struct ClosedOnFork<F: AsRawFd + IntoRawFd> {
        /// `None` only while dropping.
        file: Option<F>,
        guard: ForkGuard,
    }

    impl<F: AsRawFd + IntoRawFd> ClosedOnFork<F> {
        /// No fork can come between opening the file and listing it.
        pub(in crate::sys) fn open(open: impl FnOnce() -> io::Result<F>) -> io::Result<Self> {
            let guard = ForkGuard::new();
            let mut listed = lock(&OPEN);
            let file = open()?;
            listed.push(file.as_raw_fd());
            Ok(Self { file: Some(file), guard })
        }

        pub(in crate::sys) fn get(&self) -> io::Result<&F> {
            let file = self.file.as_ref().filter(|_| !self.guard.is_in_child());
            file.ok_or_else(|| io::Error::other("the file was closed when the process forked"))
        }
    }

    impl<F: AsRawFd + IntoRawFd> Drop for ClosedOnFork<F> {
        fn drop(&mut self) {
            let Some(file) = self.file.take() else { return };
            if self.guard.is_in_child() {
                // The fork closed it, and its number may belong to another file by now.
                let _ = file.into_raw_fd();
                return;
            }
            let mut listed = lock(&OPEN);
            listed.retain(|fd| *fd != file.as_raw_fd());
            drop(file);
        }
    }

    extern "C" fn before() {
        let _ = HELD_ACROSS_FORK.try_with(|held| held.set(OPEN.lock().ok()));
    }

    extern "C" fn in_parent() {
        let _ = HELD_ACROSS_FORK.try_with(Cell::take);
    }

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        if let Ok(Some(mut listed)) = HELD_ACROSS_FORK.try_with(Cell::take) {
            for fd in listed.drain(..) {
                // SAFETY: the descriptor is open, and its owner checks its `ForkGuard` before each use.
                unsafe { libc::close(fd) };
            }
        }
    }
}
