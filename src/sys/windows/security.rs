//! Access lists. They are read and written as SDDL, the text form that Windows has for them.

use std::ffi::c_void;
use std::fs::File;
use std::os::windows::io::AsRawHandle as _;
use std::{io, ptr};

use once_cell::race::OnceBox;
use windows_sys::Win32::Foundation::{HANDLE, LocalFree};
use windows_sys::Win32::Security::Authorization::*;
use windows_sys::Win32::Security::*;
use windows_sys::Win32::Storage::FileSystem::{READ_CONTROL, WRITE_DAC};

use super::handle::Open;
use super::names::wide;
use super::os_error::{check, error_of};

/// The system and the administrators, who can read every file anyway, as root can.
const PRIVILEGED: [&str; 2] = ["SY", "BA"];

/// Memory that a call has allocated for us.
pub(super) struct Allocated(pub(super) *mut c_void);

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: it is null, or came from `LocalAlloc` and is freed only here.
        unsafe { LocalFree(self.0) };
    }
}

/// Runs a call that allocates text.
fn text_from(call: impl FnOnce(*mut *mut u16) -> i32) -> io::Result<String> {
    let mut text = ptr::null_mut();
    check(call(&raw mut text))?;
    let _owner = Allocated(text.cast());
    // SAFETY: the text ends in a zero, and nothing after that is read.
    let units = (0..).map(|at| unsafe { *text.add(at) }).take_while(|&unit| unit != 0);
    Ok(String::from_utf16_lossy(&Vec::from_iter(units)))
}

fn parse(sddl: &str) -> io::Result<Allocated> {
    let mut parsed = Allocated(ptr::null_mut());
    // SAFETY: the text ends in a zero.
    check(unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            wide(sddl).as_ptr(),
            SDDL_REVISION_1,
            &raw mut parsed.0,
            ptr::null_mut(),
        )
    })?;
    Ok(parsed)
}

fn print(descriptor: &Allocated, part: u32) -> io::Result<String> {
    // SAFETY: it is a security descriptor.
    text_from(|text| unsafe {
        let (revision, no_length) = (SDDL_REVISION_1, ptr::null_mut());
        ConvertSecurityDescriptorToStringSecurityDescriptorW(
            descriptor.0,
            revision,
            part,
            text,
            no_length,
        )
    })
}

fn read(file: &File, part: u32) -> io::Result<String> {
    let (mut found, none) = (Allocated(ptr::null_mut()), ptr::null_mut::<PSID>());
    let (handle, no_list) = (file.as_raw_handle(), none.cast());
    // SAFETY: only the descriptor is asked for.
    match unsafe {
        GetSecurityInfo(
            handle,
            SE_FILE_OBJECT,
            part,
            none,
            none,
            no_list,
            no_list,
            &raw mut found.0,
        )
    } {
        0 => print(&found, part),
        code => Err(error_of(code)),
    }
}

/// This process's user, as an access list names it.
pub(super) fn this_user() -> io::Result<&'static str> {
    /// What `GetCurrentProcessToken` returns. It is an inline function, so no library has it.
    const PROCESS_TOKEN: isize = -4;
    static USER: OnceBox<String> = OnceBox::new();
    let find = || {
        let (mut buffer, mut len) = ([0_u64; 32], 0);
        let (start, size) = (buffer.as_mut_ptr(), size_of_val(&buffer) as u32);
        // SAFETY: the buffer is aligned for a `TOKEN_USER`, and has room for any SID after it.
        let sid = unsafe {
            let token = PROCESS_TOKEN as HANDLE;
            check(GetTokenInformation(token, TokenUser, start.cast(), size, &raw mut len))?;
            text_from(|text| ConvertSidToStringSidW((*start.cast::<TOKEN_USER>()).User.Sid, text))?
        };
        // Some accounts are printed by a short name.
        let printed = print(&parse(&format!("O:{sid}"))?, OWNER_SECURITY_INFORMATION)?;
        io::Result::Ok(Box::new(printed.trim_start_matches("O:").to_owned()))
    };
    USER.get_or_try_init(find).map(String::as_str)
}

pub(super) fn owner_of(file: &File) -> io::Result<String> {
    Ok(read(file, OWNER_SECURITY_INFORMATION)?.trim_start_matches("O:").to_owned())
}

pub(super) fn access_list_of(file: &File) -> io::Result<String> {
    read(file, DACL_SECURITY_INFORMATION)
}

/// Sets the list entry for entry. A file that was moved still has those of its first folder.
pub(super) fn restore_access_list(file: &File, sddl: &str) -> io::Result<()> {
    // Without the request `AR`, the kernel drops the mark `AI`, which lets a folder's changes through.
    let (flags, entries) = sddl.split_at(sddl.find('(').unwrap_or(sddl.len()));
    let parsed = parse(&format!("{}{entries}", flags.replace("AI", "ARAI")))?;
    let file = Open::existing(WRITE_DAC).at(file, "")?;
    // SAFETY: the handle is open, and `parsed` is a security descriptor.
    check(unsafe {
        SetKernelObjectSecurity(file.as_raw_handle(), DACL_SECURITY_INFORMATION, parsed.0)
    })
}

/// Its inherited entries are worked out anew from the file's folder.
pub(super) fn set_access_list(file: &File, sddl: &str) -> io::Result<()> {
    let is_protected = sddl.split('(').next().is_some_and(|flags| flags.contains('P'));
    let parts = DACL_SECURITY_INFORMATION
        | match is_protected {
            true => PROTECTED_DACL_SECURITY_INFORMATION,
            false => UNPROTECTED_DACL_SECURITY_INFORMATION,
        };
    let (parsed, file) = (parse(sddl)?, Open::existing(READ_CONTROL | WRITE_DAC).at(file, "")?);
    let (mut list, mut is_present, mut is_default) = (ptr::null_mut(), 0, 0);
    // SAFETY: `list` points into `parsed`, which outlives both calls.
    let code = unsafe {
        check(GetSecurityDescriptorDacl(
            parsed.0,
            &raw mut is_present,
            &raw mut list,
            &raw mut is_default,
        ))?;
        let none = ptr::null_mut();
        SetSecurityInfo(file.as_raw_handle(), SE_FILE_OBJECT, parts, none, none, list, ptr::null())
    };
    if code == 0 { Ok(()) } else { Err(error_of(code)) }
}

/// An access list with no entries of its own, so that the folder's apply.
pub(super) const INHERITED: &str = "D:";

/// An access list that inherits nothing, and admits only this user and `also`.
pub(super) fn private_list(is_folder: bool, also: Option<&str>) -> io::Result<String> {
    let (user, handed_down) = (this_user()?, if is_folder { "OICI" } else { "" });
    let admitted = [user].into_iter().chain(also).chain(PRIVILEGED);
    Ok(format!(
        "D:P{}",
        String::from_iter(admitted.map(|it| format!("(A;{handed_down};FA;;;{it})")))
    ))
}

/// The same as a descriptor for a new file. An elevated process would otherwise make the
/// administrators its owner.
pub(super) fn private_descriptor(is_folder: bool, also: Option<&str>) -> io::Result<Allocated> {
    parse(&format!("O:{}{}", this_user()?, private_list(is_folder, also)?))
}

/// Whether a file inherits no rights, and grants none but to its owner, this user and the system.
pub(super) fn is_private(file: &File) -> bool {
    let (Ok(list), Ok(user)) = (access_list_of(file), this_user()) else { return false };
    let is_ours = |who: &str| {
        who == user || PRIVILEGED.contains(&who) || owner_of(file).is_ok_and(|owner| owner == who)
    };
    let is_harmless = |entry: &str| match Vec::from_iter(entry.split([';', ')']))[..] {
        [kind, flags, _, _, _, who, ..] => !flags.contains("ID") && (kind == "D" || is_ours(who)),
        _ => false,
    };
    list.contains('(') && list.split('(').skip(1).all(is_harmless)
}

/// Gives `new` the access list of the file that it replaces.
#[cfg(feature = "cli")]
pub(crate) fn keep_owner(new: &File, old: &std::path::Path) -> io::Result<()> {
    let wanted = access_list_of(&super::handle::open_path(old, READ_CONTROL)?)?;
    if access_list_of(new)? == wanted { Ok(()) } else { restore_access_list(new, &wanted) }
}

/// As in libpq, a password file is not checked here: the user's profile is private already.
#[cfg(feature = "postgres")]
pub(crate) fn is_open_to_others(_: &std::fs::Metadata) -> bool {
    false
}
