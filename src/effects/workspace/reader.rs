//! Reads one path into the pack, and decides whether its status can stand for its content later.

use std::ffi::{CStr, CString};
use std::io;
use std::path::Path;

use super::exclusions::is_repository;
use super::index::{Node, UNTRUSTED};
use super::pack::Pack;
use crate::model::Exclusion;
use crate::sys::{Folder, Kind, OsError, Status, if_present, now};

pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;

const SECOND: i64 = 1_000_000_000;

/// A file's times come from a clock that moves in ticks, of at most 10 ms on Linux and 16 on Windows.
const TICK: i64 = SECOND / 40;

/// Some file systems round times to two seconds, and a server's clock may be a little behind ours.
const COARSE_TICK: i64 = 3 * SECOND;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pack: &'a Pack,
    started: i64,
    is_remote: bool,
}

/// A hash of all that a change to a file would alter. It is never [`UNTRUSTED`].
pub(super) fn stamp(status: &Status) -> u64 {
    let Status { mode, len, inode, modified, changed, .. } = *status;
    [mode.into(), len, inode, modified as u64, changed as u64].into_iter().fold(0, mix) | 1
}

pub(super) fn mix(hash: u64, value: u64) -> u64 {
    let hash = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ (hash >> 29)
}

/// What can be said of a name without reading it. `None` for a file or a link that is to be copied.
pub(super) fn without_reading(name: &CStr, status: &Status) -> Option<Node> {
    let why = match status.kind {
        _ if name.to_str().is_err() => Exclusion::NotUtf8,
        Kind::Dir => return Some(Node::Dir { mode: status.mode }),
        _ if is_repository(name.to_bytes()) => Exclusion::Repository,
        Kind::Special => Exclusion::Special,
        Kind::File if status.len > MAX_FILE_BYTES => Exclusion::TooLarge,
        Kind::File | Kind::Link => return None,
    };
    Some(Node::Excluded(why))
}

impl<'a> Reader<'a> {
    /// Make it before looking at any file.
    pub(super) fn new(pack: &'a Pack, is_remote: bool) -> Self {
        Self { pack, started: now().wall.as_nanosecond() as i64, is_remote }
    }

    /// The stamp to record. Something that changed within the present tick can change again without
    /// getting a new time, so the next scan must compare its content.
    pub(super) fn trusted_stamp(&self, status: &Status) -> u64 {
        let is_coarse = self.is_remote || status.changed % SECOND == 0;
        let tick = if is_coarse { COARSE_TICK } else { TICK };
        // FAT keeps the time of creation in the place of `ctime`.
        let is_recent = status.changed > self.started - tick
            || status.modified.abs_diff(self.started) < tick as u64;
        if is_recent { UNTRUSTED } else { stamp(status) }
    }

    /// Copies a file or a link, and returns its stamp and node, or `None` if it is gone. An error is
    /// the pack's. `buffer` is only for reuse.
    pub(super) fn copy(
        &self,
        (folder, name, status): (&Folder, &CStr, &Status),
        earlier: Option<Node>,
        buffer: &mut Vec<u8>,
    ) -> io::Result<Option<(u64, Node)>> {
        let read = match status.kind {
            Kind::Link => folder.read_link(name).map(|target| *buffer = target).map(|()| *status),
            _ if folder.is_stored_elsewhere(name) => Err(io::Error::other("it is not downloaded")),
            _ => folder.read(name, MAX_FILE_BYTES + 1, buffer),
        };
        let excluded = |why| Ok(Some((stamp(status), Node::Excluded(why))));
        let status = match if_present(read) {
            Ok(Some(status)) => status,
            Ok(None) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return excluded(Exclusion::Unreadable);
            }
            // Another program may only have it locked, and the stamp would not show the end of that.
            Err(_) => return Ok(Some((UNTRUSTED, Node::Excluded(Exclusion::Unreadable)))),
        };
        let add = || self.pack.add(buffer, earlier.and_then(Node::copy));
        let node = match status.kind {
            _ if buffer.len() as u64 > MAX_FILE_BYTES => return excluded(Exclusion::TooLarge),
            Kind::Link if str::from_utf8(buffer).is_err() => return excluded(Exclusion::NotUtf8),
            Kind::Link => Node::Link { target: add()? },
            _ => Node::File { mode: status.mode, copy: add()? },
        };
        Ok(Some((self.trusted_stamp(&status), node)))
    }

    /// Reads one absolute path. With `exclusion`, it only takes the status.
    pub(super) fn read_path(
        &self,
        path: &Path,
        exclusion: Option<Exclusion>,
        earlier: Option<Node>,
    ) -> io::Result<Option<(u64, Node)>> {
        let name = path.file_name().and_then(|name| CString::new(name.as_encoded_bytes()).ok());
        let Some((parent, name)) = path.parent().zip(name) else { return Ok(None) };
        let found = Folder::open(parent).and_then(|folder| Ok((folder.status(&name)?, folder)));
        let (status, folder) = match found {
            Ok((Some(status), folder)) => (status, folder),
            Err(error) if !is_absent(&error) => {
                return Ok(Some((UNTRUSTED, Node::Excluded(Exclusion::Unreadable))));
            }
            Ok((None, _)) | Err(_) => return Ok(None),
        };
        match exclusion.map(Node::Excluded).or_else(|| without_reading(&name, &status)) {
            Some(node) => Ok(Some((stamp(&status), node))),
            None => self.copy((&folder, &name, &status), earlier, &mut Vec::new()),
        }
    }
}

/// Whether opening a folder failed because no folder is there.
pub(super) fn is_absent(error: &io::Error) -> bool {
    let absent = [OsError::NOT_FOUND, OsError::NOT_A_DIRECTORY, OsError::IS_A_LINK];
    OsError::of(error).is_some_and(|error| absent.contains(&error))
}
