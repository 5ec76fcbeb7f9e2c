//! An ext4 file system in an image file of our own, whose power can be cut.

use std::fs::{self, File};
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::process::Command;

use crate::world::World;

/// The file is sparse.
const BYTES: u64 = 2 << 30;

/// `EXT4_IOC_SHUTDOWN` and `EXT4_GOING_FLAGS_NOLOGFLUSH`, from `linux/ext4.h`: all I/O stops at
/// once, and neither data nor the file system's own journal is written out.
const SHUTDOWN: rustix::ioctl::Opcode = rustix::ioctl::opcode::read::<u32>(b'X', 125);
const NO_LOG_FLUSH: u32 = 2;

/// Mounted for as long as it exists.
pub(crate) struct Image {
    file: PathBuf,
    mount: PathBuf,
}

impl Image {
    pub(crate) fn new(world: &World) -> Self {
        let file = world.0.canonicalize().unwrap().join("ext4.img");
        File::create_new(&file).unwrap().set_len(BYTES).unwrap();
        run(Command::new("mkfs.ext4").arg("-q").arg(&file));
        let image = Self { file, mount: world.disk() };
        image.mount();
        image
    }

    /// The ioctl would stop any ext4 file system, this machine's own included. So it goes to the
    /// very descriptor that has been found to lie on the loop device of our image.
    #[allow(unsafe_code)]
    pub(crate) fn cut_power(&self) {
        let root = File::open(&self.mount).unwrap();
        let device = root.metadata().unwrap().dev();
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        let backing =
            fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/loop/backing_file"));
        let backing = backing.map(|path| PathBuf::from(path.trim_end()));
        assert_eq!(backing.ok().as_ref(), Some(&self.file), "{:?} is not our image", self.mount);
        // SAFETY: the descriptor is open, and the request reads one `u32`.
        let status = unsafe { libc::ioctl(root.as_raw_fd(), SHUTDOWN as _, &NO_LOG_FLUSH) };
        assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    }

    /// Mounting replays the file system's journal, as a boot would.
    pub(crate) fn mount_again(&self) {
        run(Command::new("umount").arg(&self.mount));
        self.mount();
    }

    fn mount(&self) {
        run(Command::new("mount")
            .args(["-t", "ext4", "-o", "loop"])
            .arg(&self.file)
            .arg(&self.mount));
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.mount).status();
    }
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
}
