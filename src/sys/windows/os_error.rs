//! The system's error codes, for the cases that `io::ErrorKind` cannot name or word.

use std::io;

use windows_sys::Win32::Foundation::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OsError(u32);

impl OsError {
    pub(crate) const ALREADY_EXISTS: Self = Self(ERROR_ALREADY_EXISTS);
    /// The device failed, so the call may have done part of its work.
    pub(crate) const DEVICE: Self = Self(ERROR_IO_DEVICE);
    pub(crate) const INTERRUPTED: Self = Self(ERROR_OPERATION_ABORTED);
    /// A link was found where none may be followed.
    pub(crate) const IS_A_LINK: Self = Self(ERROR_CANT_RESOLVE_FILENAME);
    pub(crate) const NO_SPACE: Self = Self(ERROR_DISK_FULL);
    pub(crate) const NOT_A_DIRECTORY: Self = Self(ERROR_DIRECTORY);
    pub(crate) const NOT_FOUND: Self = Self(ERROR_FILE_NOT_FOUND);

    /// `None` if the error did not come from the system. Windows has several codes for each case.
    pub(crate) fn of(error: &io::Error) -> Option<Self> {
        Some(match code_of(error)? {
            ERROR_FILE_EXISTS => Self::ALREADY_EXISTS,
            ERROR_PATH_NOT_FOUND => Self::NOT_FOUND,
            ERROR_HANDLE_DISK_FULL | ERROR_DISK_QUOTA_EXCEEDED => Self::NO_SPACE,
            ERROR_CRC
            | ERROR_DEV_NOT_EXIST
            | ERROR_DEVICE_HARDWARE_ERROR
            | ERROR_DEVICE_NOT_CONNECTED
            | ERROR_DISK_CORRUPT
            | ERROR_DISK_OPERATION_FAILED
            | ERROR_FILE_CORRUPT
            | ERROR_GEN_FAILURE
            | ERROR_NETNAME_DELETED
            | ERROR_NOT_READY
            | ERROR_NO_SUCH_DEVICE
            | ERROR_SEM_TIMEOUT
            | ERROR_UNEXP_NET_ERR
            | ERROR_WRITE_FAULT => Self::DEVICE,
            other => Self(other),
        })
    }
}

impl From<OsError> for io::Error {
    fn from(error: OsError) -> Self {
        error_of(error.0)
    }
}

pub(super) fn code_of(error: &io::Error) -> Option<u32> {
    error.raw_os_error().map(i32::cast_unsigned)
}

pub(super) fn error_of(code: u32) -> io::Error {
    io::Error::from_raw_os_error(code.cast_signed())
}

/// For a call that returns zero when it fails.
pub(super) fn check(returned: i32) -> io::Result<()> {
    if returned == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(super) fn check_status(status: NTSTATUS) -> io::Result<()> {
    // SAFETY: it only translates a number.
    if status < 0 { Err(error_of(unsafe { RtlNtStatusToDosError(status) })) } else { Ok(()) }
}

/// Whether the system or the file system does not have the call at all.
pub(super) fn is_unknown_call(error: &io::Error) -> bool {
    matches!(
        code_of(error),
        Some(
            ERROR_CALL_NOT_IMPLEMENTED
                | ERROR_INVALID_FUNCTION
                | ERROR_INVALID_PARAMETER
                | ERROR_NOT_SUPPORTED
        )
    )
}
