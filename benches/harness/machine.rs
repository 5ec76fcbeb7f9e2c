//! The hardware that a run is on, from Linux's own tools.

use std::path::Path;
use std::process::Command;

use super::Result;

/// Refuses a folder in memory, where a sync does nothing.
pub(super) fn describe(dir: &Path) -> Result<String> {
    let mount = Command::new("findmnt").args(["-nfo", "FSTYPE,SOURCE", "-T"]).arg(dir).output();
    let mount = String::from_utf8(mount.map_err(|cause| format!("findmnt: {cause}"))?.stdout)?;
    let (kind, device) = mount.trim().split_once(' ').ok_or("findmnt names no file system")?;
    if matches!(kind, "tmpfs" | "ramfs") {
        return Err(format!("{} is in memory; name a disk with --dir", dir.display()).into());
    }
    let processor = field("/proc/cpuinfo", "model name")?;
    let kibibytes: f64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    Ok(format!(
        "{processor}, {} cores, {:.0} GiB, Linux {}, {kind} on {}",
        std::thread::available_parallelism()?,
        kibibytes / f64::from(1 << 20),
        std::fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        device.trim(),
    ))
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = std::fs::read_to_string(file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
    Ok(value.map_or("unknown", |(_, value)| value.trim()).to_owned())
}
