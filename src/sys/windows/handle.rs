//! Opens, renames and deletes files relative to an open folder, which only the `Nt` calls can do.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::os::windows::ffi::OsStringExt as _;
use std::os::windows::fs::OpenOptionsExt as _;
use std::os::windows::io::{AsRawHandle as _, FromRawHandle as _};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, mem, ptr};

use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_CREATE, FILE_DELETE_ON_CLOSE, FILE_DIRECTORY_FILE, FILE_INFORMATION_CLASS,
    FILE_NON_DIRECTORY_FILE, FILE_OPEN, FILE_OPEN_IF, FILE_OPEN_REPARSE_POINT,
    FILE_RENAME_IGNORE_READONLY_ATTRIBUTE, FILE_RENAME_POSIX_SEMANTICS,
    FILE_RENAME_REPLACE_IF_EXISTS, FILE_SYNCHRONOUS_IO_NONALERT, FileDispositionInformation,
    FileDispositionInformationEx, FileLinkInformation, FileNamesInformation, FileRenameInformation,
    FileRenameInformationEx, NtCreateFile, NtQueryDirectoryFile, NtSetInformationFile,
};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_FILENAME_EXCED_RANGE, ERROR_SHARING_VIOLATION, HANDLE,
    OBJ_CASE_INSENSITIVE, STATUS_DELETE_PENDING, STATUS_NO_MORE_FILES, STATUS_NO_SUCH_FILE,
    UNICODE_STRING,
};
use windows_sys::Win32::Storage::FileSystem::*;

use super::os_error::{OsError, check, check_status, code_of, error_of, is_unknown_call};
use crate::sys::disk::{Kind, Status};
use crate::wait::WaitLimit;

/// How long a virus scanner or an indexer may keep a file from us. They look at each new file.
const SCANNER_LIMIT: Duration = Duration::from_secs(2);

/// Nothing that we hold open keeps anyone from reading, writing, renaming or deleting it.
const SHARE_ALL: u32 = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// The rights with which a folder is held open.
pub(super) const USE_FOLDER: u32 = FILE_TRAVERSE | READ_CONTROL;

/// The name of a file that is deleted but still open, on a file system that keeps its name so long.
pub(super) const DELETED_PREFIX: &str = ".journal-deleted-";

/// The marks of a file whose content must first be fetched. OneDrive shows most programs no other.
pub(super) const STORED_ELSEWHERE: u32 =
    FILE_ATTRIBUTE_OFFLINE | FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS | FILE_ATTRIBUTE_RECALL_ON_OPEN;

const MAX_NAME_UNITS: usize = 255;

/// How to open a name.
#[derive(Clone, Copy)]
pub(super) struct Open {
    rights: u32,
    disposition: u32,
    options: u32,
    security: *const std::ffi::c_void,
    /// The errors after which it tries again.
    retries: &'static [u32],
}

impl Open {
    /// What is there, and not what it links to.
    pub(super) fn existing(rights: u32) -> Self {
        let (disposition, options) = (FILE_OPEN, FILE_OPEN_REPARSE_POINT);
        Self {
            rights,
            disposition,
            options,
            security: ptr::null(),
            retries: &[ERROR_SHARING_VIOLATION],
        }
    }

    pub(super) fn new_file(rights: u32) -> Self {
        let options = FILE_NON_DIRECTORY_FILE | FILE_OPEN_REPARSE_POINT;
        Self { disposition: FILE_CREATE, options, ..Self::existing(rights) }
    }

    pub(super) fn new_folder() -> Self {
        Self { options: FILE_DIRECTORY_FILE, ..Self::new_file(FILE_LIST_DIRECTORY) }
    }

    pub(super) fn without_waiting(self) -> Self {
        Self { retries: &[], ..self }
    }

    pub(super) fn or_existing(self) -> Self {
        Self { disposition: FILE_OPEN_IF, ..self }
    }

    /// # Safety
    /// `security` must be null, or a security descriptor that outlives the result.
    pub(super) unsafe fn secured_by(self, security: *const std::ffi::c_void) -> Self {
        Self { security, ..self }
    }

    /// `name` may have several parts, and `""` or `"."` opens `base` itself again. The kernel knows
    /// neither `.` nor `..`.
    pub(super) fn at(self, base: &File, name: &str) -> io::Result<File> {
        if name == ".." {
            let path = path_of(base)?;
            return open_path(path.parent().unwrap_or(&path), self.rights);
        }
        let name = if name == "." { "" } else { name };
        let mut name = Vec::from_iter(name.replace('/', r"\").encode_utf16());
        let bytes = u16::try_from(name.len() * 2).map_err(|_| too_long())?;
        name.push(0);
        let name =
            UNICODE_STRING { Length: bytes, MaximumLength: bytes, Buffer: name.as_mut_ptr() };
        let object = OBJECT_ATTRIBUTES {
            Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
            RootDirectory: base.as_raw_handle(),
            ObjectName: &raw const name,
            Attributes: OBJ_CASE_INSENSITIVE,
            SecurityDescriptor: self.security.cast(),
            SecurityQualityOfService: ptr::null(),
        };
        retry_while(self.retries, || {
            let mut handle = ptr::null_mut();
            // SAFETY: all that the arguments point to lives until the synchronous call returns.
            let status = unsafe {
                NtCreateFile(
                    &raw mut handle,
                    self.rights | FILE_READ_ATTRIBUTES | SYNCHRONIZE,
                    &raw const object,
                    &mut mem::zeroed(),
                    ptr::null(),
                    FILE_ATTRIBUTE_NORMAL,
                    SHARE_ALL,
                    self.disposition,
                    self.options | FILE_SYNCHRONOUS_IO_NONALERT,
                    ptr::null(),
                    0,
                )
            };
            match status {
                // The file is deleted, and its name is free once its last user has closed it.
                STATUS_DELETE_PENDING if self.disposition == FILE_OPEN => {
                    Err(OsError::NOT_FOUND.into())
                }
                STATUS_DELETE_PENDING => Err(error_of(ERROR_SHARING_VIOLATION)),
                // SAFETY: the handle is new, and nothing else owns it.
                _ => check_status(status).map(|()| unsafe { File::from_raw_handle(handle) }),
            }
        })
    }
}

/// Opens a file or a folder for its content, and fails if it is a link.
pub(super) fn open_plain(base: &File, name: &str, how: Open) -> io::Result<(File, Kind)> {
    let file = how.at(base, name)?;
    let attributes = basic_info(&file)?.FileAttributes;
    match kind_of(&file, attributes)? {
        Kind::Link => Err(OsError::IS_A_LINK.into()),
        // It belongs to a driver, such as OneDrive's, which must see the open to supply the content.
        kind if attributes & (FILE_ATTRIBUTE_REPARSE_POINT | STORED_ELSEWHERE) != 0 => {
            Ok((Open { options: 0, ..how }.at(base, name)?, kind))
        }
        kind => Ok((file, kind)),
    }
}

pub(super) fn open_folder_at(base: &File, name: &str) -> io::Result<File> {
    match open_plain(base, name, Open::existing(USE_FOLDER))? {
        (folder, Kind::Dir) => Ok(folder),
        _ => Err(OsError::NOT_A_DIRECTORY.into()),
    }
}

/// Opens whatever a path leads to. With no rights, it can only be examined.
pub(super) fn open_path(path: &Path, rights: u32) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.access_mode(rights | FILE_READ_ATTRIBUTES).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    options.open(path)
}

pub(super) fn open_folder(path: &Path) -> io::Result<File> {
    if !path.is_absolute() {
        // A journal from another system names such folders. Here they would be on the current drive.
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is not a Windows path"));
    }
    let folder = open_path(path, USE_FOLDER)?;
    let is_folder = basic_info(&folder)?.FileAttributes & FILE_ATTRIBUTE_DIRECTORY != 0;
    if is_folder { Ok(folder) } else { Err(OsError::NOT_A_DIRECTORY.into()) }
}

/// Where an open file is now.
pub(super) fn path_of(file: &File) -> io::Result<PathBuf> {
    let mut path = vec![0; 1 << 15];
    // SAFETY: the call writes no more than the length that it is given.
    let len = unsafe {
        GetFinalPathNameByHandleW(file.as_raw_handle(), path.as_mut_ptr(), path.len() as u32, 0)
    };
    check(len.cast_signed())?;
    Ok(OsString::from_wide(path.get(..len as usize).ok_or_else(too_long)?).into())
}

/// The name of the file system that a file is on, such as `NTFS`.
pub(super) fn file_system_of(file: &File) -> io::Result<String> {
    let (mut name, no_text, no_number) = ([0; 261], ptr::null_mut(), ptr::null_mut());
    // SAFETY: only the name is asked for, and the call writes no more than its length.
    check(unsafe {
        let (handle, start, len) = (file.as_raw_handle(), name.as_mut_ptr(), name.len() as u32);
        GetVolumeInformationByHandleW(
            handle, no_text, 0, no_number, no_number, no_number, start, len,
        )
    })?;
    Ok(String::from_utf16_lossy(super::names::until_zero(&name)))
}

/// It reads the folder itself, and not a path that may lead elsewhere by now.
pub(super) fn names_in(folder: &File) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
    let (folder, mut names) = (Open::existing(FILE_LIST_DIRECTORY).at(folder, "")?, Vec::new());
    let is_listed = |name: &OsString| {
        name != "." && name != ".." && !name.to_string_lossy().starts_with(DELETED_PREFIX)
    };
    let all = std::iter::from_fn(move || {
        if names.is_empty() {
            match next_names(&folder) {
                Ok(next) => names = next,
                Err(error) => return Some(Err(error)),
            }
        }
        names.pop().map(Ok)
    });
    Ok(all.filter(move |name| name.as_ref().map_or(true, is_listed)))
}

/// Some more of the names in a folder, and none at its end.
fn next_names(folder: &File) -> io::Result<Vec<OsString>> {
    let mut words = vec![0_u32; 4 << 10];
    let (start, size) = (words.as_mut_ptr().cast(), size_of_val(&*words) as u32);
    // SAFETY: the call writes no more than `size` bytes, and is synchronous.
    let status = unsafe {
        NtQueryDirectoryFile(
            folder.as_raw_handle(),
            ptr::null_mut(),
            None,
            ptr::null(),
            &mut mem::zeroed(),
            start,
            size,
            FileNamesInformation,
            false,
            ptr::null(),
            false,
        )
    };
    // The second is the answer for the empty root of a drive, which has no `.`.
    if matches!(status, STATUS_NO_MORE_FILES | STATUS_NO_SUCH_FILE) {
        return Ok(Vec::new());
    }
    check_status(status)?;
    // An entry has the distance to the next one, an index, the name's length in bytes, and the name.
    let next = |&at: &usize| (words[at] > 0).then(|| at + words[at] as usize / 4);
    let name = |at: usize| {
        let units = words[at + 3..].iter().flat_map(|&word| [word as u16, (word >> 16) as u16]);
        OsString::from_wide(&Vec::from_iter(units.take(words[at + 2] as usize / 2)))
    };
    Ok(std::iter::successors(Some(0), next).map(name).collect())
}

/// # Safety
/// `T` must be the plain struct that belongs to `class`.
unsafe fn query<T: Default>(file: &File, class: FILE_INFO_BY_HANDLE_CLASS) -> io::Result<T> {
    let (mut info, size) = (T::default(), size_of::<T>() as u32);
    // SAFETY: the call writes no more than `size` bytes.
    check(unsafe {
        GetFileInformationByHandleEx(file.as_raw_handle(), class, (&raw mut info).cast(), size)
    })?;
    Ok(info)
}

pub(super) fn basic_info(file: &File) -> io::Result<FILE_BASIC_INFO> {
    // SAFETY: the struct belongs to the class.
    unsafe { query(file, FileBasicInfo) }
}

pub(super) fn standard_info(file: &File) -> io::Result<FILE_STANDARD_INFO> {
    // SAFETY: the struct belongs to the class.
    unsafe { query(file, FileStandardInfo) }
}

/// The numbers of the volume and of the file.
pub(super) fn identity(file: &File) -> io::Result<(u64, u64)> {
    // SAFETY: the struct belongs to the class.
    if let Ok(info) = unsafe { query::<FILE_ID_INFO>(file, FileIdInfo) } {
        // Only ReFS uses the upper half.
        let id = u128::from_le_bytes(info.FileId.Identifier);
        return Ok((info.VolumeSerialNumber, id as u64 ^ ((id >> 64) as u64).rotate_left(32)));
    }
    let mut info = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the call fills in the plain struct.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut info) })?;
    let index = u64::from(info.nFileIndexHigh) << 32 | u64::from(info.nFileIndexLow);
    Ok((info.dwVolumeSerialNumber.into(), index))
}

/// A symbolic link and a junction are links. Other reparse points are a driver's private business.
fn kind_of(file: &File, attributes: u32) -> io::Result<Kind> {
    const STANDS_FOR_ANOTHER_NAME: u32 = 1 << 29;
    if attributes & FILE_ATTRIBUTE_REPARSE_POINT != 0 {
        // SAFETY: the struct belongs to the class.
        let info: FILE_ATTRIBUTE_TAG_INFO = unsafe { query(file, FileAttributeTagInfo) }?;
        if info.ReparseTag & STANDS_FOR_ANOTHER_NAME != 0 {
            return Ok(Kind::Link);
        }
    }
    Ok(if attributes & FILE_ATTRIBUTE_DIRECTORY != 0 { Kind::Dir } else { Kind::File })
}

/// Its mode leaves out the access list, which takes another call.
pub(super) fn status(file: &File) -> io::Result<Status> {
    status_with(file, &standard_info(file)?, identity(file)?.1)
}

pub(super) fn status_with(
    file: &File,
    standard: &FILE_STANDARD_INFO,
    inode: u64,
) -> io::Result<Status> {
    const TICKS_BEFORE_1970: i64 = 116_444_736_000_000_000;
    let nanos = |ticks: i64| ticks.wrapping_sub(TICKS_BEFORE_1970).wrapping_mul(100);
    let basic = basic_info(file)?;
    let kind = kind_of(file, basic.FileAttributes)?;
    Ok(Status {
        kind,
        mode: match kind {
            // On a folder, the read-only mark only tells Explorer to look for a custom icon.
            Kind::Dir | Kind::Link | Kind::Special => 0o755,
            Kind::File if basic.FileAttributes & FILE_ATTRIBUTE_READONLY != 0 => 0o444,
            Kind::File => 0o644,
        },
        len: standard.EndOfFile.cast_unsigned(),
        inode,
        modified: nanos(basic.LastWriteTime),
        changed: nanos(basic.ChangeTime),
    })
}

/// Sets the bits of `mask` among a file's attributes to those of `bits`.
pub(super) fn set_attributes(file: &File, mask: u32, bits: u32) -> io::Result<()> {
    let present = basic_info(file)?.FileAttributes;
    if present & mask == bits & mask {
        return Ok(());
    }
    // A zero would mean "no change", as it does for the times.
    let wanted = present & !mask | bits & mask | FILE_ATTRIBUTE_NORMAL;
    let info = FILE_BASIC_INFO { FileAttributes: wanted, ..Default::default() };
    let file = Open::existing(FILE_WRITE_ATTRIBUTES).at(file, "")?;
    let (handle, size) = (file.as_raw_handle(), size_of_val(&info) as u32);
    // SAFETY: the struct belongs to the class.
    check(unsafe {
        SetFileInformationByHandle(handle, FileBasicInfo, (&raw const info).cast(), size)
    })
}

fn set_information<T>(file: &File, class: FILE_INFORMATION_CLASS, info: &T) -> io::Result<()> {
    let (info, size) = (ptr::from_ref(info).cast(), size_of::<T>() as u32);
    // SAFETY: the call reads no more than `size` bytes, and is synchronous.
    check_status(unsafe {
        NtSetInformationFile(file.as_raw_handle(), &mut mem::zeroed(), info, size, class)
    })
}

/// `FILE_RENAME_INFORMATION` and `FILE_LINK_INFORMATION`, with room for the longest name.
#[repr(C)]
struct NewName {
    flags: u32,
    folder: HANDLE,
    bytes: u32,
    name: [u16; MAX_NAME_UNITS],
}

impl NewName {
    fn new(folder: &File, name: &str, flags: u32) -> io::Result<Self> {
        let (units, mut name) = (Vec::from_iter(name.encode_utf16()), [0; MAX_NAME_UNITS]);
        name.get_mut(..units.len()).ok_or_else(too_long)?.copy_from_slice(&units);
        Ok(Self { flags, folder: folder.as_raw_handle(), bytes: units.len() as u32 * 2, name })
    }
}

pub(super) fn rename(from: (&File, &str), to: (&File, &str), replace: bool) -> io::Result<()> {
    const AS_ON_UNIX: u32 = FILE_RENAME_POSIX_SEMANTICS | FILE_RENAME_IGNORE_READONLY_ATTRIBUTE;
    let file = Open::existing(DELETE).at(from.0, from.1)?;
    let set = |class, flags| set_information(&file, class, &NewName::new(to.0, to.1, flags)?);
    // Access is denied while a file below the folder is open, or the replaced one is not shared.
    retry_while(&[ERROR_SHARING_VIOLATION, ERROR_ACCESS_DENIED], || match replace {
        false => set(FileRenameInformation, 0),
        true => match set(FileRenameInformationEx, FILE_RENAME_REPLACE_IF_EXISTS | AS_ON_UNIX) {
            // This older call is refused while anyone has the replaced file open.
            Err(error) if is_unknown_call(&error) => {
                set(FileRenameInformation, FILE_RENAME_REPLACE_IF_EXISTS)
            }
            other => other,
        },
    })
}

pub(super) fn link(from: (&File, &str), to: (&File, &str)) -> io::Result<()> {
    let file = Open::existing(0).at(from.0, from.1)?;
    set_information(&file, FileLinkInformation, &NewName::new(to.0, to.1, 0)?)
}

/// Frees the name at once, even if the file is open or read-only.
pub(super) fn delete(folder: &File, name: &str, is_folder: bool) -> io::Result<()> {
    const AS_ON_UNIX: u32 = FILE_DISPOSITION_FLAG_DELETE
        | FILE_DISPOSITION_FLAG_POSIX_SEMANTICS
        | FILE_DISPOSITION_FLAG_IGNORE_READONLY_ATTRIBUTE;
    let file = Open::existing(DELETE).at(folder, name)?;
    let attributes = basic_info(&file)?.FileAttributes;
    match (kind_of(&file, attributes)? == Kind::Dir, is_folder) {
        (true, false) => return Err(io::ErrorKind::IsADirectory.into()),
        (false, true) => return Err(OsError::NOT_A_DIRECTORY.into()),
        _ => {}
    }
    // Access is denied while a scanner has the file mapped into its memory.
    let delete = || set_information(&file, FileDispositionInformationEx, &AS_ON_UNIX);
    match retry_while(&[ERROR_ACCESS_DENIED], delete) {
        Err(error) if is_unknown_call(&error) => {}
        other => return other,
    }
    set_attributes(&file, FILE_ATTRIBUTE_READONLY, 0)?;
    if attributes & FILE_ATTRIBUTE_DIRECTORY != 0 {
        return set_information(&file, FileDispositionInformation, &true);
    }
    // Here a deleted file keeps its name while it is open, so it gets another. The kernel finishes
    // the deletion even if this process dies in between.
    let options = FILE_DELETE_ON_CLOSE | FILE_OPEN_REPARSE_POINT;
    let doomed = Open { options, ..Open::existing(DELETE) }.at(folder, name)?;
    let aside = format!("{DELETED_PREFIX}{}", uuid::Uuid::now_v7().simple());
    let _ = set_information(&doomed, FileRenameInformation, &NewName::new(folder, &aside, 0)?);
    Ok(())
}

fn retry_while<T>(codes: &[u32], mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut last = None;
    let is_held = |error: &io::Error| code_of(error).is_some_and(|code| codes.contains(&code));
    WaitLimit::new(SCANNER_LIMIT)
        .until(|| io::Result::Ok(!last.insert(call()).as_ref().is_err_and(is_held)))?;
    last.expect("it is called at least once")
}

fn too_long() -> io::Error {
    error_of(ERROR_FILENAME_EXCED_RANGE)
}
