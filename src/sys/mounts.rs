//! The file systems that can show the same files through two mounts.
//!
//! A lock taken through one mount may not be seen through the other, and each may cache its own
//! copy of the log. Two processes could then both run one operation.

use rustix::fs::StatFs;

/// The numbers are those of statfs(2) and of GNU `stat --file-system`.
#[cfg(target_os = "linux")]
pub(super) fn name_if_shared(file_system: &StatFs) -> Option<&'static str> {
    Some(match file_system.f_type as u32 {
        // Every FUSE driver has this one number, so a local one cannot be told from sshfs.
        0x6573_5546 => "FUSE or virtiofs",
        0x0102_1997 => "9P",
        0x786f_4256 => "a VirtualBox shared folder",
        0xbacb_acbc => "a VMware shared folder",
        0x7c7c_6673 => "a Parallels shared folder",
        0x00c0_ffee => "hostfs",
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x564c => "NCP",
        0x7375_7245 => "Coda",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x00c3_6400 => "Ceph",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        0x6163_6673 => "ACFS",
        0xaad7_aaea => "PanFS",
        0xbeef_dead => "StorNext",
        _ => return None,
    })
}

#[cfg(target_os = "macos")]
pub(super) fn name_if_shared(file_system: &StatFs) -> Option<&'static str> {
    let bytes = file_system.f_fstypename.map(|byte| byte as u8);
    let name = String::from_utf8_lossy(&bytes).to_lowercase();
    // These can be mounted with an option that makes them pass for local.
    if name.contains("fuse") || name.contains("virtio") {
        return Some("FUSE or virtiofs");
    }
    (file_system.f_flags & libc::MNT_LOCAL as u32 == 0).then_some("a remote volume")
}
