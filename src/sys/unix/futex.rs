//! Lets processes wait for each other on four bytes of a file, with a time limit. Only Linux can.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd as _;
use std::ptr;
use std::time::Duration;

const PAGE_BYTES: usize = 4096;

/// The address at which a file's first page is mapped.
///
/// Only the kernel ever reads through it. So if somebody truncates the file, a wait fails with an
/// error, where a read of our own would kill the process.
#[derive(Debug)]
pub(super) struct SharedPage(usize);

impl SharedPage {
    pub(super) fn of(file: &File) -> Option<Self> {
        let (rights, fd) = (libc::PROT_READ, file.as_raw_fd());
        // SAFETY: it asks for a new mapping at an address of the kernel's choice.
        let page =
            unsafe { libc::mmap(ptr::null_mut(), PAGE_BYTES, rights, libc::MAP_SHARED, fd, 0) };
        (page != libc::MAP_FAILED).then_some(Self(page as usize))
    }

    /// Returns `false` at once if the system cannot wait there.
    pub(super) fn wait(&self, offset: u64, expected: [u8; 4], limit: Duration) -> bool {
        let limit =
            libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos() as _ };
        self.futex(offset, libc::FUTEX_WAIT, u32::from_ne_bytes(expected), &raw const limit) == 0
            || matches!(
                std::io::Error::last_os_error().raw_os_error(),
                Some(libc::EAGAIN | libc::ETIMEDOUT | libc::EINTR)
            )
    }

    pub(super) fn wake_all(&self, offset: u64) {
        self.futex(offset, libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
    }

    fn futex(&self, offset: u64, action: i32, value: u32, limit: *const libc::timespec) -> i64 {
        assert!(offset < PAGE_BYTES as u64, "only the first page is mapped");
        // SAFETY: these two actions write no memory, and the kernel checks what they read.
        unsafe {
            libc::syscall(libc::SYS_futex, self.0 + offset as usize, action, value, limit) as _
        }
    }
}

impl Drop for SharedPage {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it.
        unsafe { libc::munmap(self.0 as *mut _, PAGE_BYTES) };
    }
}
