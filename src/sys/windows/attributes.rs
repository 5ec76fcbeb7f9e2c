//! What a file has beside its content, under the names of extended attributes. So a replacement
//! keeps it, and an undo restores it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read as _, Write as _};
use std::mem::offset_of;
use std::os::windows::io::AsRawHandle as _;

use windows_sys::Win32::Foundation::ERROR_HANDLE_EOF;
use windows_sys::Win32::Storage::FileSystem::*;

use super::handle::{Open, basic_info, set_attributes};
use super::os_error::{check, code_of, is_unknown_call};
use super::security::{access_list_of, restore_access_list};

const ACCESS_LIST: &str = "windows.access_list";
const MARKS: &str = "windows.attributes";
const ENCRYPTED: &str = "windows.encrypted";
/// Followed by the stream's name, such as `:Zone.Identifier`.
const STREAM: &str = "windows.stream";

/// Read-only is part of the mode, and the system sets the others by itself.
const KEPT_MARKS: u32 = FILE_ATTRIBUTE_HIDDEN | FILE_ATTRIBUTE_SYSTEM;

/// Attributes go into a record, so a stream gets the room that Linux gives an attribute.
const MAX_STREAM_BYTES: u64 = 64 << 10;

pub(super) fn read_all(file: &File) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut all = BTreeMap::new();
    match access_list_of(file) {
        Err(error) if is_unknown_call(&error) => {}
        list => _ = all.insert(ACCESS_LIST.to_owned(), list?.into_bytes()),
    }
    let present = basic_info(file)?.FileAttributes;
    let (marks, is_encrypted) = (present & KEPT_MARKS, present & FILE_ATTRIBUTE_ENCRYPTED != 0);
    all.extend(is_encrypted.then(|| (ENCRYPTED.to_owned(), Vec::new())));
    all.extend((marks != 0).then(|| (MARKS.to_owned(), marks.to_string().into_bytes())));
    for name in streams_of(file)? {
        let (stream, mut bytes) = (Open::existing(FILE_READ_DATA).at(file, &name)?, Vec::new());
        if stream.take(MAX_STREAM_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_STREAM_BYTES {
            return Err(io::Error::other(format!("its stream {name:?} has more than 64 KiB")));
        }
        all.insert(format!("{STREAM}{name}"), bytes);
    }
    Ok(all)
}

pub(super) fn set(file: &File, name: &str, value: &[u8]) -> io::Result<()> {
    let text = || str::from_utf8(value).map_err(io::Error::other);
    match (name, name.strip_prefix(STREAM)) {
        (ACCESS_LIST, _) => restore_access_list(file, text()?),
        (MARKS, _) => set_attributes(file, KEPT_MARKS, text()?.parse().map_err(io::Error::other)?),
        // The file is then changed in place, since its replacement would not be encrypted.
        (ENCRYPTED, _) => Err(io::ErrorKind::Unsupported.into()),
        (_, Some(name)) => {
            let mut stream = Open::new_file(FILE_GENERIC_WRITE).or_existing().at(file, name)?;
            stream.set_len(0).and_then(|()| stream.write_all(value))?;
            stream.sync_all() // A sync of the file itself does not cover its other streams.
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// Whether an attribute is an access list that inherits nothing, or that denies something.
pub(crate) fn is_limit_beyond_mode(name: &str, value: &[u8]) -> bool {
    let denies = memchr::memmem::find(value, b"(D;").is_some();
    name == ACCESS_LIST && (value.starts_with(b"D:P") || denies)
}

/// The names of the alternate data streams, each with its leading colon.
fn streams_of(file: &File) -> io::Result<Vec<String>> {
    let mut buffer = vec![0_u64; 8 << 10];
    let (start, size) = (buffer.as_mut_ptr().cast(), size_of_val(&*buffer) as u32);
    // SAFETY: the buffer is aligned for the entries, and the call writes no more than `size` bytes.
    match check(unsafe {
        GetFileInformationByHandleEx(file.as_raw_handle(), FileStreamInfo, start, size)
    }) {
        Err(error) if is_unknown_call(&error) || code_of(&error) == Some(ERROR_HANDLE_EOF) => {
            return Ok(Vec::new());
        }
        other => other?,
    }
    let bytes = Vec::from_iter(buffer.iter().flat_map(|word| word.to_ne_bytes()));
    let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|i| bytes[at + i])) as usize;
    let entries = std::iter::successors(Some(0), |&at| (number(at) > 0).then(|| at + number(at)));
    let name = |at: usize| {
        let len = number(at + offset_of!(FILE_STREAM_INFO, StreamNameLength));
        let (units, _) = bytes[at + offset_of!(FILE_STREAM_INFO, StreamName)..][..len].as_chunks();
        let units = Vec::from_iter(units.iter().map(|&unit| u16::from_ne_bytes(unit)));
        String::from_utf16_lossy(&units).trim_end_matches(":$DATA").to_owned()
    };
    // The content itself is the stream with no name.
    Ok(entries.map(name).filter(|name| name.len() > 1).collect())
}
