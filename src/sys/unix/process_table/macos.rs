//! Asks libproc and `sysctl`. The structs and numbers are those of XNU's `bsd/sys/proc_info.h`.

#![allow(unsafe_code)]

use std::ffi::{OsString, c_char};
use std::io;
use std::os::unix::ffi::OsStringExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use rustix::process::{Pid, getpgid};

use super::arguments::split;
use super::row::Process;
use crate::model::Moment;

/// A Mac has only this one namespace.
pub(in crate::sys) const NAMESPACE_PREFIX: &str = "macos";

/// Every process ID is lower.
const PID_LIMIT: usize = 100_000;

const PROC_PIDFDVNODEINFO: i32 = 1;
const PROC_PIDFDPIPEINFO: i32 = 6;

/// The kernel's `pipe_fdinfo`. Its `vnode_fdinfo` is shorter, and the same as far as `stat`.
#[repr(C)]
struct DescriptorInfo {
    _open_file: [u64; 3],
    stat: libc::vinfo_stat,
    pipe: u64,
    _rest: [u64; 2],
}

/// A struct that the kernel fills in.
///
/// # Safety
///
/// Any bytes must be a valid value.
unsafe trait Plain {}
// SAFETY: it holds only integers.
unsafe impl Plain for libc::proc_bsdinfo {}
// SAFETY: it holds only integers.
unsafe impl Plain for libc::proc_bsdshortinfo {}
// SAFETY: it holds only integers.
unsafe impl Plain for libc::proc_vnodepathinfo {}

pub(in crate::sys) fn namespace() -> Option<String> {
    Some(NAMESPACE_PREFIX.to_owned())
}

/// A sandbox can forbid this.
pub(in crate::sys) fn all_processes() -> io::Result<Vec<Process>> {
    let mut pids = vec![0_u32; PID_LIMIT];
    let bytes = size_of_val(&pids[..]) as i32;
    // SAFETY: the call writes no more than `bytes`.
    match unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), bytes) } {
        ..=0 => Err(io::Error::last_os_error()),
        count => Ok(pids.into_iter().take(count as usize).filter_map(read).collect()),
    }
}

/// Less is told of another user's process, and a sandbox may leave only its group.
pub(in crate::sys) fn read(pid: u32) -> Option<Process> {
    let id = Pid::from_raw(pid.try_into().ok()?)?;
    let name = |name: &[c_char]| Some(text(name).to_string_lossy().into_owned());
    if let Some(it) = info::<libc::proc_bsdinfo>(pid, libc::PROC_PIDTBSDINFO) {
        // This is by the wall clock, but setting that clock later does not change it.
        let started = Some(it.pbi_start_tvsec * 1_000_000 + it.pbi_start_tvusec);
        let (parent, group, is_dead) = (it.pbi_ppid, it.pbi_pgid, it.pbi_status == libc::SZOMB);
        return Some(Process { pid, parent, group, name: name(&it.pbi_comm), started, is_dead });
    }
    if let Some(it) = info::<libc::proc_bsdshortinfo>(pid, libc::PROC_PIDT_SHORTBSDINFO) {
        let (parent, group, is_dead) = (it.pbsi_ppid, it.pbsi_pgid, it.pbsi_status == libc::SZOMB);
        let name = name(&it.pbsi_comm);
        return Some(Process { pid, parent, group, name, started: None, is_dead });
    }
    let group = getpgid(Some(id)).ok()?.as_raw_nonzero().get().cast_unsigned();
    Some(Process { pid, parent: 0, group, name: None, started: None, is_dead: false })
}

/// The earliest start time of a process that began after `since`. `None` if none still runs.
pub(in crate::sys) fn earliest_start(since: Moment, now: Moment) -> Option<u64> {
    let micros = |moment: Moment| moment.wall.as_microsecond().max(0).cast_unsigned();
    match since.uptime.zip(now.uptime) {
        Some(_) if !now.is_same_boot(since) => None,
        // The wall clock may have been set back in between.
        Some((then, present)) => {
            let passed = present.micros.saturating_sub(then.micros);
            Some(micros(since).min(micros(now).saturating_sub(passed)))
        }
        None => Some(micros(since)),
    }
}

/// A zero ends each argument.
pub(in crate::sys) fn arguments(pid: u32) -> Option<Vec<u8>> {
    Some(split(&arguments_and_environment(pid)?)?.0.to_vec())
}

/// It is empty for a program that System Integrity Protection restricts.
pub(in crate::sys) fn environment(pid: u32) -> Option<Vec<u8>> {
    Some(split(&arguments_and_environment(pid)?)?.1.to_vec())
}

pub(in crate::sys) fn working_folder(pid: u32) -> Option<PathBuf> {
    let folders = info::<libc::proc_vnodepathinfo>(pid, libc::PROC_PIDVNODEPATHINFO)?;
    let path = PathBuf::from(text(folders.pvi_cdir.vip_path.as_flattened()));
    path.is_absolute().then_some(path)
}

pub(in crate::sys) fn has_open(pid: u32, path: &Path) -> bool {
    let Ok(file) = path.symlink_metadata() else { return false };
    let list = |buffer: &mut [[i32; 2]]| {
        let start = if buffer.is_empty() { null_mut() } else { buffer.as_mut_ptr().cast() };
        let bytes = size_of_val(buffer) as i32;
        // SAFETY: the call writes no more than `bytes`. Without a buffer, it says how many it needs.
        let bytes = unsafe { libc::proc_pidinfo(pid as _, libc::PROC_PIDLISTFDS, 0, start, bytes) };
        bytes.max(0) as usize / size_of::<[i32; 2]>()
    };
    // Each is a descriptor's number and its type.
    let mut descriptors = vec![[0; 2]; list(&mut [])];
    let count = list(&mut descriptors);
    descriptors.into_iter().take(count).any(|[number, _]| {
        descriptor_info(pid, number, PROC_PIDFDVNODEINFO)
            .is_ok_and(|it| (it.stat.vst_dev, it.stat.vst_ino) == (file.dev() as u32, file.ino()))
    })
}

/// Whether standard input is a pipe, and is known not to be the standard input of `pid`.
pub(in crate::sys) fn stdin_is_pipe_unlike_that_of(pid: u32) -> bool {
    let pipe_of = |pid| descriptor_info(pid, 0, PROC_PIDFDPIPEINFO).map(|it| it.pipe);
    pipe_of(std::process::id()).is_ok_and(|ours| match pipe_of(pid) {
        Ok(theirs) => ours != theirs,
        // The kernel's answer for a descriptor that is no pipe.
        Err(error) => error.raw_os_error() == Some(libc::EBADF),
    })
}

fn info<T: Plain>(pid: u32, flavor: i32) -> Option<T> {
    const ZOMBIES_TOO: u64 = 1;
    let bytes = size_of::<T>() as i32;
    // SAFETY: any bytes are a `T`, and the call writes no more than `bytes`.
    unsafe {
        let mut info: T = std::mem::zeroed();
        let filled =
            libc::proc_pidinfo(pid as _, flavor, ZOMBIES_TOO, (&raw mut info).cast(), bytes);
        (filled == bytes).then_some(info)
    }
}

fn descriptor_info(pid: u32, number: i32, flavor: i32) -> io::Result<DescriptorInfo> {
    let bytes = size_of::<DescriptorInfo>() as i32;
    // SAFETY: the struct holds only integers, and the call writes no more than `bytes`.
    unsafe {
        let mut info: DescriptorInfo = std::mem::zeroed();
        match libc::proc_pidfdinfo(pid as _, number, flavor, (&raw mut info).cast(), bytes) {
            ..=0 => Err(io::Error::last_os_error()),
            _ => Ok(info),
        }
    }
}

fn arguments_and_environment(pid: u32) -> Option<Vec<u8>> {
    let ask = |buffer: &mut [u8]| {
        let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid as _];
        let start = if buffer.is_empty() { null_mut() } else { buffer.as_mut_ptr().cast() };
        let mut len = buffer.len();
        // SAFETY: the call writes no more than `len` bytes. Without a buffer, it only sets `len`.
        let status =
            unsafe { libc::sysctl(name.as_mut_ptr(), 3, start, &raw mut len, null_mut(), 0) };
        (status == 0).then_some(len)
    };
    let mut bytes = vec![0; ask(&mut [])?];
    let len = ask(&mut bytes)?;
    bytes.truncate(len);
    Some(bytes)
}

fn text(field: &[c_char]) -> OsString {
    OsString::from_vec(field.iter().map(|&byte| byte as u8).take_while(|&it| it != 0).collect())
}
