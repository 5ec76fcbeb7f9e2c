//! Catches the console's requests that this process end.

use std::io;
use std::os::windows::io::AsRawHandle as _;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use windows_sys::Win32::Foundation::{
    HANDLE_FLAG_INHERIT, STATUS_CONTROL_C_EXIT, SetHandleInformation,
};
use windows_sys::Win32::System::Console::*;

use super::child::{SIGINT, SIGTERM};
use super::console::count_interrupt;
use super::os_error::check;
use crate::wait::lock;

type Listener = Box<dyn Fn(i32) + Send>;

static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());

unsafe extern "system" fn tell_listeners(event: u32) -> i32 {
    let is_key = matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT);
    count_interrupt();
    lock(&LISTENERS).iter().for_each(|tell| tell(if is_key { SIGINT } else { SIGTERM }));
    if !is_key {
        // The window is closing. The process ends when this returns, or after about five seconds.
        std::thread::sleep(Duration::from_secs(5));
    }
    1
}

fn listen(listener: Listener) -> io::Result<()> {
    let mut listeners = lock(&LISTENERS);
    if listeners.is_empty() {
        // SAFETY: the handler lives as long as the program, and runs on a thread of its own.
        check(unsafe { SetConsoleCtrlHandler(Some(tell_listeners), 1) })?;
    }
    listeners.push(listener);
    Ok(())
}

/// Sets up the standard streams of the `journal` program.
pub(crate) fn prepare_streams() {
    let outputs = [io::stdout().as_raw_handle(), io::stderr().as_raw_handle()];
    // SAFETY: the calls take only handles and numbers, and fail on a handle that is not open.
    unsafe {
        // Every program would inherit these. One that is left running would keep the caller's pipe open.
        for stream in outputs.into_iter().chain([io::stdin().as_raw_handle()]) {
            SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0);
        }
        for output in outputs {
            let mut mode = 0;
            if GetConsoleMode(output, &raw mut mode) != 0 {
                SetConsoleMode(output, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
            }
        }
    }
}

/// Once this exists, Ctrl-C is queued and does not end the process.
pub(crate) struct TerminationSignals(Receiver<i32>);

impl TerminationSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        let (sender, signals) = mpsc::channel();
        listen(Box::new(move |signal| _ = sender.send(signal))).map(|()| Self(signals))
    }

    /// Calls `handle` with each signal's number, on a new thread.
    pub(crate) fn handle_with(self, handle: impl FnMut(i32) + Send + 'static) {
        std::thread::spawn(move || self.0.into_iter().for_each(handle));
    }
}

/// Makes each termination signal store its number in `last`.
pub(crate) fn store_signals_in(last: &Arc<AtomicUsize>) -> io::Result<()> {
    let last = last.clone();
    listen(Box::new(move |signal| last.store(signal as usize, Ordering::SeqCst)))
}

/// Ends this process with the status by which a shell knows that Ctrl-C ended it.
pub(crate) fn die_by_signal(_signal: i32, _for_group: Option<i32>) {
    std::process::exit(STATUS_CONTROL_C_EXIT);
}
