//! What the tests need from Windows. It has the names of `unix.rs`, and access lists.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::{OpenOptionsExt, symlink_dir, symlink_file};
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::{fs, io};

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSecurityDescriptorToStringSecurityDescriptorW,
    ConvertStringSecurityDescriptorToSecurityDescriptorW, GetNamedSecurityInfoW, SE_FILE_OBJECT,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, OWNER_SECURITY_INFORMATION, SetFileSecurityW,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_ATTRIBUTE_NORMAL, FILE_ATTRIBUTE_READONLY,
    FILE_FLAG_BACKUP_SEMANTICS, GetFileAttributesW, GetFileInformationByHandle, GetShortPathNameW,
    SetFileAttributesW,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};

/// As a person writes it: `C:\Users`, and not `\\?\C:\Users`.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap().to_str().unwrap().trim_start_matches(r"\\?\").into()
}

/// A path as the journal shows it.
pub(crate) fn shown(path: &Path) -> String {
    path.to_str().unwrap().replace('\\', "/")
}

pub(crate) fn shell(line: &str) -> [&str; 3] {
    ["cmd", "/c", line]
}

fn is_wine() -> bool {
    // SAFETY: both names end in a zero byte.
    let version = unsafe {
        let ntdll = GetModuleHandleA(c"ntdll.dll".as_ptr().cast());
        GetProcAddress(ntdll, c"wine_get_version".as_ptr().cast())
    };
    version.is_some()
}

/// Whether this is Wine, which lacks `feature`. A test that needs it then ends.
pub(crate) fn wine_lacks(feature: &str) -> bool {
    if is_wine() {
        eprintln!("skipped: Wine lacks {feature}");
    }
    is_wine()
}

/// Wine reads a whole folder to find that a name is not in it, so a large one takes minutes.
pub(crate) fn has_slow_folders() -> bool {
    is_wine()
}

/// Windows lets only an administrator, or a user in developer mode, make a link. Wine says that it
/// has made one, and has not.
pub(crate) fn has_links() -> bool {
    static HAS_LINKS: LazyLock<bool> = LazyLock::new(|| {
        let dir = tempfile::tempdir().unwrap();
        let link = dir.path().join("link");
        symlink_file("target", &link).is_ok() && link.is_symlink()
    });
    *HAS_LINKS
}

/// For a test that is about links.
pub(crate) fn skips_links() -> bool {
    if !has_links() {
        eprintln!("skipped: no link can be made here");
    }
    !has_links()
}

pub(crate) fn link(target: &str, path: &Path) {
    let target = target.replace('/', r"\");
    let is_file = path.with_file_name(&target).is_file();
    if is_file { symlink_file(target, path) } else { symlink_dir(target, path) }.unwrap();
}

/// It takes three renames, and Windows refuses one while a file in the folder is open.
pub(crate) fn exchange(one: &Path, other: &Path) {
    let aside = one.with_extension("aside");
    for (from, to) in [(one, &*aside), (other, one), (&aside, other)] {
        let _ = fs::rename(from, to);
    }
}

pub(crate) fn inode(path: &Path) -> u64 {
    let file =
        fs::File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
    let (file, mut info) = (file.unwrap(), BY_HANDLE_FILE_INFORMATION::default());
    // SAFETY: the call fills in the plain struct.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut info) });
    u64::from(info.nFileIndexHigh) << 32 | u64::from(info.nFileIndexLow)
}

/// The mode that stands for a path's read-only mark and access list.
pub(crate) fn mode(path: &Path) -> u32 {
    let rights = match fs::metadata(path).unwrap() {
        found if found.is_dir() => 0o755,
        found if found.permissions().readonly() => 0o444,
        _ => 0o644,
    };
    let list = access_list(path);
    if list.contains("ID;") || admits_others(&list) { rights } else { rights & 0o700 }
}

/// Whether an access list names everyone, the users, or those who have logged on.
pub(crate) fn admits_others(list: &str) -> bool {
    [";WD)", ";BU)", ";AU)"].iter().any(|group| list.contains(group))
}

/// Sets as much of a mode as Windows has.
pub(crate) fn set_mode(path: &Path, wanted: u32) {
    match (mode(path) & 0o077 == 0, wanted & 0o077 == 0) {
        (false, true) => set_access_list(path, ""),
        (true, false) => set_access_list(path, "(A;OICI;FRFX;;;WD)"),
        _ => {}
    }
    if path.is_file() {
        let read_only = if wanted & 0o200 == 0 { FILE_ATTRIBUTE_READONLY } else { 0 };
        set_attributes(path, attributes(path) & !FILE_ATTRIBUTE_READONLY | read_only);
    }
}

pub(crate) fn attributes(path: &Path) -> u32 {
    // SAFETY: the path ends in a zero.
    unsafe { GetFileAttributesW(wide(path).as_ptr()) }
}

pub(crate) fn set_attributes(path: &Path, attributes: u32) {
    // SAFETY: the path ends in a zero.
    check(unsafe { SetFileAttributesW(wide(path).as_ptr(), attributes | FILE_ATTRIBUTE_NORMAL) });
}

/// The 8.3 form of a path's last name, if the volume gives it one.
pub(crate) fn short_name(path: &Path) -> Option<String> {
    let mut short = [0; 1024];
    // SAFETY: the path ends in a zero, and the buffer has the length that is given.
    let len = unsafe { GetShortPathNameW(wide(path).as_ptr(), short.as_mut_ptr(), 1024) };
    let short = String::from_utf16(&short[..len as usize]).unwrap();
    short.rsplit(['\\', '/']).next().filter(|name| name.contains('~')).map(str::to_owned)
}

/// In SDDL, the text form that Windows has for it.
pub(crate) fn access_list(path: &Path) -> String {
    security(path, DACL_SECURITY_INFORMATION)
}

fn security(path: &Path, part: u32) -> String {
    let (path, mut found, mut text) = (wide(path), null_mut(), null_mut());
    let (no_sid, no_list) = (null_mut(), null_mut());
    // SAFETY: the path and the text end in a zero, and what the calls allocate is freed once.
    unsafe {
        let (path, kind) = (path.as_ptr(), SE_FILE_OBJECT);
        assert_eq!(
            GetNamedSecurityInfoW(path, kind, part, no_sid, no_sid, no_list, no_list, &mut found),
            0
        );
        check(ConvertSecurityDescriptorToStringSecurityDescriptorW(
            found,
            1,
            part,
            &mut text,
            null_mut(),
        ));
        let units = Vec::from_iter((0..).map(|at| *text.add(at)).take_while(|unit| *unit != 0));
        LocalFree(found);
        LocalFree(text.cast());
        String::from_utf16(&units).unwrap()
    }
}

/// Gives a path a list that inherits nothing. It has `entries`, and admits the owner and the system.
pub(crate) fn set_access_list(path: &Path, entries: &str) {
    let owner = security(path, OWNER_SECURITY_INFORMATION).replacen("O:", "", 1);
    let list = format!("D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;{owner}){entries}");
    let list = wide(if path.is_dir() { list } else { list.replace("OICI", "") });
    let (list, mut parsed) = (list.as_ptr(), null_mut());
    // SAFETY: both texts end in a zero, and what the first call allocates is freed once.
    unsafe {
        check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            list,
            1,
            &mut parsed,
            null_mut(),
        ));
        check(SetFileSecurityW(wide(path).as_ptr(), DACL_SECURITY_INFORMATION, parsed));
        LocalFree(parsed);
    }
}

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

#[track_caller]
fn check(succeeded: i32) {
    assert!(succeeded != 0, "{}", io::Error::last_os_error());
}
