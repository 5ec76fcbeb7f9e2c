//! Hands the library's warnings to Python's `logging`.
//!
//! They are kept until the GIL is next held anyway: a warning can come from under the journal's
//! locks, or from its own thread while the interpreter shuts down.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use tracing::Level;

static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Spares the usual call from a lock that a fork could leave held.
static IS_ANY_KEPT: AtomicBool = AtomicBool::new(false);

struct Keeper;

impl Write for Keeper {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TEXT.lock().expect("nothing panics under this lock").extend_from_slice(bytes);
        IS_ANY_KEPT.store(true, Ordering::Release);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn keep() {
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    // It fails only if it has been done already.
    let _ = format.with_max_level(Level::WARN).with_writer(|| Keeper).try_init();
}

pub(crate) fn log(py: Python<'_>) -> PyResult<()> {
    if !IS_ANY_KEPT.swap(false, Ordering::Acquire) {
        return Ok(());
    }
    let text = std::mem::take(&mut *TEXT.lock().expect("nothing panics under this lock"));
    let logger = py.import("logging")?.call_method1("getLogger", ("action_journal",))?;
    for line in String::from_utf8_lossy(&text).lines() {
        logger.call_method1("warning", ("%s", line))?;
    }
    Ok(())
}
