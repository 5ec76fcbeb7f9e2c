//! What a volume says about itself.

use std::io;
use std::path::Path;

use windows_sys::Win32::Storage::FileSystem::{FILE_READ_DATA, FILE_WRITE_DATA};

pub(crate) struct Volume {
    /// What this user can still write.
    pub(crate) free_bytes: u64,
    /// Set if the files do not last. Windows cannot tell.
    pub(crate) temporary: Option<&'static str>,
}

impl Volume {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        Ok(Self { free_bytes: fs2::available_space(path)?, temporary: None })
    }
}

pub(crate) fn may_read_and_write(path: &Path) -> bool {
    super::handle::open_path(path, FILE_READ_DATA | FILE_WRITE_DATA).is_ok()
}
