//! Reads and writes one attribute of variable length. See getattrlist(2).

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

/// The longest value is an access list of 128 entries, which takes 3,116 bytes.
const REPLY_BYTES: usize = 4096;

/// It does not follow a link at the end of `path`.
pub(super) fn read_at(path: &Path, attribute: u32) -> io::Result<Vec<u8>> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let (mut list, mut reply) = (list_of(attribute), [0_u8; REPLY_BYTES]);
    let (list, start) = ((&raw mut list).cast(), reply.as_mut_ptr().cast());
    // SAFETY: the path ends with a zero, and the call writes no more than the reply's length.
    check(unsafe {
        libc::getattrlist(path.as_ptr(), list, start, REPLY_BYTES, libc::FSOPT_NOFOLLOW)
    })?;
    value_in(&reply).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

pub(super) fn read(file: BorrowedFd<'_>, attribute: u32) -> io::Result<Vec<u8>> {
    let (mut list, mut reply) = (list_of(attribute), [0_u8; REPLY_BYTES]);
    let (list, start) = ((&raw mut list).cast(), reply.as_mut_ptr().cast());
    // SAFETY: the call writes no more than the reply's length.
    check(unsafe { libc::fgetattrlist(file.as_raw_fd(), list, start, REPLY_BYTES, 0) })?;
    value_in(&reply).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

pub(super) fn write(file: BorrowedFd<'_>, attribute: u32, value: &[u8]) -> io::Result<()> {
    let (offset, len) = (size_of::<libc::attrreference_t>() as u32, value.len() as u32);
    let mut request = [&offset.to_ne_bytes(), &len.to_ne_bytes(), value].concat();
    let mut list = list_of(attribute);
    let (list, start) = ((&raw mut list).cast(), request.as_mut_ptr().cast());
    // SAFETY: the call reads no more than the request's length.
    check(unsafe { libc::fsetattrlist(file.as_raw_fd(), list, start, request.len(), 0) })
}

/// The 32-bit number at `offset`.
pub(super) fn number_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// A reply holds its own length, then the value's offset from that point, then the value's length.
fn value_in(reply: &[u8]) -> Option<Vec<u8>> {
    let (offset, len) = (number_at(reply, 4)? as usize, number_at(reply, 8)? as usize);
    Some(reply.get(4 + offset..)?.get(..len)?.to_vec())
}

fn list_of(attribute: u32) -> libc::attrlist {
    // SAFETY: the struct holds only integers.
    let mut list: libc::attrlist = unsafe { std::mem::zeroed() };
    (list.bitmapcount, list.commonattr) = (libc::ATTR_BIT_MAP_COUNT, attribute);
    list
}

fn check(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
