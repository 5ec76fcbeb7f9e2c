//! Locks that belong to an open file, and that the kernel frees when their holder dies.
//!
//! They differ from those of Unix in three ways, which this file hides:
//!
//! - Nobody else can read a locked range, so each lock lies far past the end of its file.
//! - They neither merge nor split, so each is remembered and then unlocked exactly as it was taken.
//! - Nobody can ask whether a range is locked without locking it. Such a probe must not look like a
//!   holder, so it also holds a second byte, the *gate*. A refusal counts only under that gate.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::windows::io::AsRawHandle as _;
use std::sync::Mutex;
use std::time::Duration;

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::os_error::{check, code_of};
use crate::sys::disk::Lock;
use crate::wait::{WaitLimit, lock};

/// The byte that stands for [`Lock::Whole`].
const WHOLE: u64 = 1 << 60;

/// A probe takes microseconds, unless its process is suspended. The byte then counts as locked.
const GATE_LIMIT: Duration = Duration::from_secs(1);

/// The bytes that one open file holds, each with whether it is exclusive.
#[derive(Debug, Default)]
pub(super) struct HeldBytes(Mutex<BTreeMap<u64, bool>>);

impl HeldBytes {
    pub(super) fn try_lock(&self, file: &File, wanted: &Lock) -> io::Result<bool> {
        let (byte, is_exclusive) = match wanted {
            Lock::Whole => (WHOLE, true),
            Lock::Exclusive(range) => (only_byte(range)?, true),
            Lock::Shared(range) => (only_byte(range)?, false),
        };
        let mut held = lock(&self.0);
        if let Some(&has_exclusive) = held.get(&byte) {
            return Ok(has_exclusive || !is_exclusive);
        }
        let take = || try_byte(file, byte, is_exclusive);
        // Nobody probes a whole file.
        let is_taken = take()? || byte != WHOLE && under_gate(file, byte, take)? == Some(true);
        held.extend(is_taken.then_some((byte, is_exclusive)));
        Ok(is_taken)
    }

    pub(super) fn unlock(&self, file: &File, taken: &Lock) -> io::Result<()> {
        let bytes = match taken {
            Lock::Whole => WHOLE..WHOLE + 1,
            Lock::Exclusive(range) | Lock::Shared(range) => place(range.start)..place(range.end),
        };
        let mut held = lock(&self.0);
        for byte in Vec::from_iter(held.range(bytes).map(|(&byte, _)| byte)) {
            unlock_byte(file, byte)?;
            held.remove(&byte);
        }
        Ok(())
    }

    /// Closing the file frees them too, but Windows does not promise to do that at once.
    pub(super) fn unlock_all(&self, file: &File) {
        std::mem::take(&mut *lock(&self.0)).into_keys().for_each(|it| _ = unlock_byte(file, it));
    }

    pub(super) fn is_locked(&self, file: &File, range: &Range<u64>) -> io::Result<bool> {
        let (byte, held) = (only_byte(range)?, lock(&self.0));
        if let Some(&is_exclusive) = held.get(&byte) {
            return Ok(!is_exclusive); // Others may share it, and there is no way to find out.
        }
        let probe = || Ok(try_byte(file, byte, true)? && unlock_byte(file, byte).map(|()| true)?);
        Ok(under_gate(file, byte, probe)? != Some(true))
    }
}

/// Each byte is followed by its gate.
fn place(offset: u64) -> u64 {
    offset.saturating_mul(2).saturating_add(WHOLE + 2)
}

fn only_byte(range: &Range<u64>) -> io::Result<u64> {
    let is_one_byte = range.end - range.start == 1;
    is_one_byte.then(|| place(range.start)).ok_or_else(|| io::ErrorKind::Unsupported.into())
}

/// `None` if the gate stays shut.
fn under_gate(
    file: &File,
    byte: u64,
    work: impl FnOnce() -> io::Result<bool>,
) -> io::Result<Option<bool>> {
    if !WaitLimit::new(GATE_LIMIT).until(|| try_byte(file, byte + 1, true))? {
        return Ok(None);
    }
    let result = work();
    unlock_byte(file, byte + 1).and(result).map(Some)
}

fn try_byte(file: &File, byte: u64, is_exclusive: bool) -> io::Result<bool> {
    let flags = LOCKFILE_FAIL_IMMEDIATELY | if is_exclusive { LOCKFILE_EXCLUSIVE_LOCK } else { 0 };
    let mut at = OVERLAPPED::default();
    at.Anonymous.Anonymous.Offset = byte as u32;
    at.Anonymous.Anonymous.OffsetHigh = (byte >> 32) as u32;
    // SAFETY: the file is synchronous, so the call is done with `at` when it returns.
    match check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &raw mut at) }) {
        Err(error) if code_of(&error) == Some(ERROR_LOCK_VIOLATION) => Ok(false),
        other => other.map(|()| true),
    }
}

fn unlock_byte(file: &File, byte: u64) -> io::Result<()> {
    // SAFETY: it takes only an open handle and numbers.
    check(unsafe { UnlockFile(file.as_raw_handle(), byte as u32, (byte >> 32) as u32, 1, 0) })
}
