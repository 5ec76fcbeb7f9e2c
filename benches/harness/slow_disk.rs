//! A disk like a cloud volume: this program's own `fdatasync` and `fsync`, which add a pause.
//!
//! They take the place of the C library's for the floor, the journal and the peers alike.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Result;

#[cfg(target_os = "linux")]
const PAUSE: std::time::Duration = std::time::Duration::from_millis(2);

static IS_SLOW: AtomicBool = AtomicBool::new(false);

pub(super) fn is_slow() -> bool {
    IS_SLOW.load(Relaxed)
}

pub(super) fn while_slow(is_slow: bool, work: impl FnOnce() -> Result) -> Result {
    IS_SLOW.store(is_slow, Relaxed);
    let result = work();
    IS_SLOW.store(false, Relaxed);
    result
}

#[cfg(target_os = "linux")]
fn sync(call: libc::c_long, descriptor: libc::c_int) -> libc::c_int {
    if is_slow() {
        std::thread::sleep(PAUSE);
    }
    // SAFETY: both calls take one number, and touch no memory.
    unsafe { libc::syscall(call, descriptor) as _ }
}

#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: libc::c_int) -> libc::c_int {
    sync(libc::SYS_fdatasync, descriptor)
}

#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: libc::c_int) -> libc::c_int {
    sync(libc::SYS_fsync, descriptor)
}
