//! Shares the console with a command.

use std::time::Duration;

use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;

use super::child::SIGINT;
use super::console::{console_input, count_interrupt, interrupts};
use super::job::ProcessTree;
use super::os_error::check;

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
        let interrupts_before = interrupts();
        // SAFETY: the handler only counts. The newest handler is asked first.
        check(unsafe { SetConsoleCtrlHandler(Some(note), 1) }).ok()?;
        Some(Self { interrupts_before })
    }

    /// Returns the signal with which the console interrupted the command, if it did.
    pub(crate) fn take_back(self, died_of: Option<i32>) -> Option<i32> {
        // The command may have got the event, and ended, before our own handler's thread started.
        std::thread::sleep(Duration::from_millis(20));
        let is_counted = interrupts() != self.interrupts_before;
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
