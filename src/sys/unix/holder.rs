//! Finds the process that holds an `flock`, to name it in an error. Only Linux tells.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt as _;

use crate::sys::holder::LockHolder;

impl LockHolder {
    /// `None` if the lock is free, or its holder is in a container that cannot be seen from here.
    pub(super) fn of(file: &Metadata) -> Option<Self> {
        let locks = fs::read_to_string("/proc/locks").ok()?;
        let pid = locks.lines().find_map(|line| holder_in(line, file))?;
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let field = |name: &str| {
            status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
        };
        let is_stopped = field("State:").starts_with(['T', 't']);
        Some(Self { pid, name: field("Name:").to_owned(), is_stopped })
    }
}

/// Reads a line such as `1: FLOCK  ADVISORY  WRITE 4242 fe:00:1837 0 EOF`.
fn holder_in(line: &str, file: &Metadata) -> Option<u32> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let [_, "FLOCK", _, _, pid, place, ..] = fields[..] else { return None };
    let (device, inode) = place.rsplit_once(':')?;
    let pid: u32 = pid.parse().ok().filter(|_| inode.parse() == Ok(file.ino()))?;
    let ours = file.dev() as _;
    let ours = format!("{:02x}:{:02x}", rustix::fs::major(ours), rustix::fs::minor(ours));
    // On Btrfs and overlayfs, `/proc/locks` shows a different device number than the file has.
    (device == ours || has_open(pid, file)).then_some(pid)
}

fn has_open(pid: u32, file: &Metadata) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut open = descriptors.filter_map(|entry| fs::metadata(entry.path()).ok());
    open.any(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
}
