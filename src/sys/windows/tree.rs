//! Reads a tree of files. It takes names as bytes, and it changes nothing.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read as _};
use std::path::Path;

use windows_sys::Win32::Storage::FileSystem::FILE_READ_DATA;

use super::handle::{
    Open, STORED_ELSEWHERE, basic_info, names_in, open_folder, open_folder_at, open_plain, path_of,
    status,
};
use super::names::{is_plain, path_text};
use crate::sys::disk::{Kind, Status, if_present};

/// An open folder. No method follows a link at the end of a path.
#[derive(Debug)]
pub(crate) struct Folder(File);

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        open_folder(path).map(Self)
    }

    /// `path` is relative, and is empty for this folder itself.
    pub(crate) fn open_below(&self, path: &str) -> io::Result<Self> {
        open_folder_at(&self.0, path).map(Self)
    }

    /// `None` if there is no such name.
    pub(crate) fn status(&self, name: &CStr) -> io::Result<Option<Status>> {
        let name = name.to_string_lossy();
        let file = if_present(Open::existing(0).at(&self.0, &name))?;
        let mut found = file.as_ref().map(status).transpose()?;
        // Git Bash makes such files, as with `2>nul`, and no path of ours can lead to one.
        if name != "." && !name.split('/').all(is_plain) {
            found.iter_mut().for_each(|it| it.kind = Kind::Special);
        }
        Ok(found)
    }

    /// The names in the order of their bytes. It stops reading once it has more than `limit`.
    pub(crate) fn names(&self, limit: usize) -> io::Result<Vec<CString>> {
        let mut names = Vec::new();
        for name in names_in(&self.0)?.take(limit.saturating_add(1)) {
            names.push(CString::new(name?.into_encoded_bytes())?);
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Whether reading a file would first download it, as from OneDrive.
    pub(crate) fn is_stored_elsewhere(&self, name: &CStr) -> bool {
        let file = Open::existing(0).at(&self.0, &name.to_string_lossy());
        file.and_then(|it| basic_info(&it))
            .is_ok_and(|it| it.FileAttributes & STORED_ELSEWHERE != 0)
    }

    /// Replaces `content` with at most `limit` bytes of a regular file. Returns the status that the
    /// file had before it was read.
    pub(crate) fn read(
        &self,
        name: &CStr,
        limit: u64,
        content: &mut Vec<u8>,
    ) -> io::Result<Status> {
        // A program may keep a file to itself for hours, and each snapshot would wait for it.
        let how = Open::existing(FILE_READ_DATA).without_waiting();
        let (file, Kind::File) = open_plain(&self.0, &name.to_string_lossy(), how)? else {
            return Err(io::Error::other("it is not a regular file"));
        };
        let status = status(&file)?;
        content.clear();
        file.take(limit).read_to_end(content).map(|_| status)
    }

    pub(crate) fn read_link(&self, name: &CStr) -> io::Result<Vec<u8>> {
        let target = std::fs::read_link(path_of(&self.0)?.join(&*name.to_string_lossy()))?;
        Ok(path_text(&target).into_owned().into_bytes())
    }
}
