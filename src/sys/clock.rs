//! Reads the system's clocks.

use jiff::Timestamp;

use crate::model::{Moment, Uptime};

/// The present moment, to the microsecond, as it is recorded.
pub(crate) fn now() -> Moment {
    let wall = Timestamp::from_microsecond(Timestamp::now().as_microsecond());
    Moment { wall: wall.expect("now is in range"), uptime: uptime() }
}

/// The ID of the present boot, if the system has one.
#[cfg(target_os = "linux")]
pub(crate) fn boot_id() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
pub(crate) fn boot_id() -> Option<String> {
    let (name, mut id) = (c"kern.bootsessionuuid", [0_u8; 64]);
    let (mut len, start, no_new_value) = (id.len(), id.as_mut_ptr().cast(), std::ptr::null_mut());
    // SAFETY: the call writes no more than `len` bytes.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), start, &raw mut len, no_new_value, 0) };
    let id = std::ffi::CStr::from_bytes_until_nul(&id).ok()?.to_str().ok()?;
    (status == 0 && !id.is_empty()).then(|| id.to_owned())
}

#[cfg(windows)]
pub(crate) fn boot_id() -> Option<String> {
    None
}

/// A clock that cannot be set, and goes on counting while the machine sleeps.
#[cfg(target_os = "linux")]
const SINCE_BOOT: libc::clockid_t = libc::CLOCK_BOOTTIME;
#[cfg(target_os = "macos")]
const SINCE_BOOT: libc::clockid_t = libc::CLOCK_MONOTONIC_RAW;

#[cfg(unix)]
#[allow(clippy::unnecessary_cast, reason = "the fields are narrower on some processors")]
fn uptime() -> Option<Uptime> {
    use once_cell::race::OnceBox;

    static BOOT: OnceBox<Option<([u8; 8], i64)>> = OnceBox::new();
    let read_boot = || {
        let hash = blake3::hash(boot_id()?.as_bytes());
        let id = std::array::from_fn(|index| hash.as_bytes()[index]);
        Some((id, namespace_offset_micros().unwrap_or(0)))
    };
    let (boot, offset) = (*BOOT.get_or_init(|| read_boot().into()))?;
    let time = time_since_boot()?;
    let micros = time.tv_sec as i64 * 1_000_000 + time.tv_nsec as i64 / 1000 - offset;
    Some(Uptime { boot, micros: micros.try_into().ok()?, shared: false })
}

/// rustix has this call too, but finds it in a way that crashes under valgrind.
#[cfg(unix)]
#[allow(unsafe_code)]
fn time_since_boot() -> Option<libc::timespec> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in the struct that it is given.
    (unsafe { libc::clock_gettime(SINCE_BOOT, &raw mut time) } == 0).then_some(time)
}

#[cfg(windows)]
fn uptime() -> Option<Uptime> {
    None
}

/// A Linux container can have a time namespace, which shifts its boot-time clock from the host's.
#[cfg(unix)]
fn namespace_offset_micros() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("boottime"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000 + numbers.next()?? / 1000)
}
