//! The console. Every process that is attached to it gets each Ctrl-C.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::windows::io::AsRawHandle;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::child::SIGINT;
use super::job::ProcessTree;
use super::os_error::check;

static INTERRUPTS: AtomicU32 = AtomicU32::new(0);

pub(super) fn count_interrupt() {
    INTERRUPTS.fetch_add(1, Ordering::SeqCst);
}

pub(super) fn has_been_interrupted() -> bool {
    INTERRUPTS.load(Ordering::SeqCst) > 0
}

/// If this process has no console, Windows opens a window for each console program that it starts.
pub(super) fn flag_for_no_new_window() -> u32 {
    if console_input().is_some() { 0 } else { CREATE_NO_WINDOW }
}

fn console_input() -> Option<File> {
    File::options().read(true).write(true).open("CONIN$").ok()
}

/// Whether standard input is a terminal. There are no background jobs.
pub(crate) fn is_foreground_job() -> bool {
    io::stdin().is_terminal()
}

/// Discards what has been typed at standard input and not yet read.
pub(crate) fn discard_typed_input() -> io::Result<()> {
    discard_input(&io::stdin())
}

fn discard_input(console: &impl AsRawHandle) -> io::Result<()> {
    // SAFETY: it takes only an open handle.
    check(unsafe { FlushConsoleInputBuffer(console.as_raw_handle()) })
}

/// This process's console, whatever standard input is. What has been typed there is discarded.
pub(crate) fn foreground_terminal() -> Option<File> {
    console_input().filter(|console| discard_input(console).is_ok())
}

pub(crate) fn allow_terminal_use_in_background() {}

/// Gets out of reach of Ctrl-C, and of the closing of the console's window.
#[cfg(feature = "cli")]
pub(crate) fn leave_process_group() {
    // SAFETY: it takes no arguments. Streams that are pipes or files stay open.
    unsafe { FreeConsole() };
}

/// Notes Ctrl-C while a command shares the console, since the command may answer with any exit code.
pub(crate) struct Terminal {
    interrupts_before: u32,
}

/// Leaves the event to the program's own handlers.
unsafe extern "system" fn note(_event: u32) -> i32 {
    count_interrupt();
    0
}

impl Terminal {
    /// `None` if this process has no console.
    pub(crate) fn share_with(_tree: &ProcessTree) -> Option<Self> {
        console_input()?;
        let interrupts_before = INTERRUPTS.load(Ordering::SeqCst);
        // SAFETY: the handler only counts. The newest handler is asked first.
        check(unsafe { SetConsoleCtrlHandler(Some(note), 1) }).ok()?;
        Some(Self { interrupts_before })
    }

    /// Returns the signal with which the console interrupted the command, if it did.
    pub(crate) fn take_back(self, died_of: Option<i32>) -> Option<i32> {
        // The command may have got the event, and ended, before our own handler's thread started.
        std::thread::sleep(Duration::from_millis(20));
        let is_counted = INTERRUPTS.load(Ordering::SeqCst) != self.interrupts_before;
        (is_counted || died_of == Some(SIGINT)).then_some(SIGINT)
    }

    pub(crate) fn child_stopped(&self, _signal: i32, _tree: &ProcessTree) {}
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // SAFETY: it removes the handler that `share_with` added.
        unsafe { SetConsoleCtrlHandler(Some(note), 0) };
    }
}
