//! Where libpq looks for a user's own files.

use std::path::{Path, PathBuf};

/// `in_home` is the file's path below the home folder. On Windows, libpq has a folder of its own.
pub(crate) fn user_file(in_home: &str, on_windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        return Some(Path::new(&std::env::var_os("APPDATA")?).join("postgresql").join(on_windows));
    }
    Some(std::env::home_dir()?.join(in_home))
}
