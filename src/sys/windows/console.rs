//! The console. Every process that is attached to it gets each Ctrl-C.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::windows::io::AsRawHandle;
use std::sync::atomic::{AtomicU32, Ordering};

use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::os_error::check;

static INTERRUPTS: AtomicU32 = AtomicU32::new(0);

pub(super) fn count_interrupt() {
    INTERRUPTS.fetch_add(1, Ordering::SeqCst);
}

pub(super) fn interrupts() -> u32 {
    INTERRUPTS.load(Ordering::SeqCst)
}

/// If this process has no console, Windows opens a window for each console program that it starts.
pub(super) fn flag_for_no_new_window() -> u32 {
    if console_input().is_some() { 0 } else { CREATE_NO_WINDOW }
}

pub(super) fn console_input() -> Option<File> {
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
