//! Shows a file's access list as an extended attribute, as Linux does, so that a replacement keeps it.
//!
//! The value is a `kauth_filesec`, from XNU's `bsd/sys/kauth.h`.

use std::io;
use std::os::fd::BorrowedFd;

use libc::ATTR_CMN_EXTENDED_SECURITY;

use super::attribute_list::{self, number_at};

/// The file effects know an access list by the start of this name. It is part of the stored format.
pub(in crate::sys) const ATTRIBUTE: &str = "system.posix_acl_extended";

const MAGIC: u32 = 0x012c_c16d;
const HEADER_BYTES: usize = 44;
const ENTRY_BYTES: usize = 24;

/// `None` if the list is empty, or the file system has none.
pub(in crate::sys) fn read(file: BorrowedFd<'_>) -> io::Result<Option<Vec<u8>>> {
    match attribute_list::read(file, ATTR_CMN_EXTENDED_SECURITY) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTSUP)) => {
            Ok(None)
        }
        list => Ok(Some(list?).filter(|list| list.len() > HEADER_BYTES)),
    }
}

pub(in crate::sys) fn write(file: BorrowedFd<'_>, list: Option<&[u8]>) -> io::Result<()> {
    let empty = [&MAGIC.to_ne_bytes()[..], &[0; HEADER_BYTES - 4]].concat();
    let list = list.unwrap_or(&empty);
    // A temporary file with such a list could be neither renamed nor removed.
    if list.get(HEADER_BYTES..).unwrap_or_default().chunks(ENTRY_BYTES).any(forbids_deleting) {
        let why = "the access list forbids deleting the file";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    }
    attribute_list::write(file, ATTR_CMN_EXTENDED_SECURITY, list)
}

/// An entry holds a user's or a group's UUID, then flags, then rights.
fn forbids_deleting(entry: &[u8]) -> bool {
    const KIND: u32 = 0xf;
    const DENY: u32 = 2;
    const DELETE: u32 = 1 << 4;
    let fields = number_at(entry, 16).zip(number_at(entry, 20));
    fields.is_some_and(|(flags, rights)| flags & KIND == DENY && rights & DELETE != 0)
}
