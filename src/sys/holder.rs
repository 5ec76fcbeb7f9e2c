//! The process that holds a lock, to name it in an error.

use std::fmt;

#[derive(Debug)]
pub(crate) struct LockHolder {
    pub(crate) pid: u32,
    pub(super) name: String,
    /// Whether a signal or a debugger has stopped it.
    pub(crate) is_stopped: bool,
}

impl fmt::Display for LockHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}", self.pid)?;
        match (self.name.as_str(), self.is_stopped) {
            ("", _) => Ok(()),
            (name, true) => write!(f, " ({name:?}, which is stopped)"),
            (name, false) => write!(f, " ({name:?})"),
        }
    }
}
