//! The system's error codes, for the cases that `io::ErrorKind` cannot name or word.

use std::io;

use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OsError(Errno);

impl OsError {
    pub(crate) const ALREADY_EXISTS: Self = Self(Errno::EXIST);
    /// The device failed, so the call may have done part of its work.
    pub(crate) const DEVICE: Self = Self(Errno::IO);
    pub(crate) const INTERRUPTED: Self = Self(Errno::INTR);
    /// A link was found where none may be followed.
    pub(crate) const IS_A_LINK: Self = Self(Errno::LOOP);
    pub(crate) const NO_SPACE: Self = Self(Errno::NOSPC);
    pub(crate) const NOT_A_DIRECTORY: Self = Self(Errno::NOTDIR);
    pub(crate) const NOT_FOUND: Self = Self(Errno::NOENT);

    /// `None` if the error did not come from the system.
    pub(crate) fn of(error: &io::Error) -> Option<Self> {
        Errno::from_io_error(error).map(Self)
    }
}

impl From<OsError> for io::Error {
    fn from(error: OsError) -> Self {
        error.0.into()
    }
}
