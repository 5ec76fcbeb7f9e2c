//! How Windows reads a path.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::{OsStrExt as _, OsStringExt as _};
use std::path::{Component, Path, PathBuf, Prefix};

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::Storage::FileSystem::{FindClose, FindFirstFileW, WIN32_FIND_DATAW};

/// Whether the system's usual file system takes names that differ only in case for the same name.
pub(crate) const FOLDS_NAMES: bool = true;

/// An absolute path as Windows reads it, before any link is followed: `..` is taken from the text,
/// and a name's trailing dots and spaces are dropped. It fails if a name is not that of a plain file.
pub(in crate::sys) fn as_read(path: &Path) -> io::Result<Cow<'_, Path>> {
    let mut read = PathBuf::new();
    let is_dots = |name: &OsStr| name == "." || name == "..";
    for part in path.components() {
        match part {
            Component::Prefix(prefix) => read = real_root(prefix.kind())?,
            Component::RootDir => read.push(part),
            Component::CurDir => {}
            Component::ParentDir => drop(read.pop()),
            Component::Normal(name) if is_dots(name) => return Err(refused(name, "is no name")),
            Component::Normal(name) => read.push(plain(name)?),
        }
    }
    Ok(read.into())
}

/// The root of a drive or share. A drive that `subst` or `net use` has made leads somewhere else.
fn real_root(prefix: Prefix<'_>) -> io::Result<PathBuf> {
    let given = plain_root(prefix)?;
    let Ok(real) = given.canonicalize() else { return Ok(given) };
    let mut parts = real.components();
    match parts.next() {
        Some(Component::Prefix(it)) => Ok(plain_root(it.kind())?.join(parts.as_path())),
        _ => Ok(given),
    }
}

fn plain_root(prefix: Prefix<'_>) -> io::Result<PathBuf> {
    Ok(PathBuf::from(match prefix {
        Prefix::Disk(letter) | Prefix::VerbatimDisk(letter) => {
            format!(r"{}:\", letter.to_ascii_uppercase() as char)
        }
        Prefix::UNC(server, share) | Prefix::VerbatimUNC(server, share) => {
            format!(r"\\{}\{}\", server.display(), share.display()).to_lowercase()
        }
        Prefix::DeviceNS(name) | Prefix::Verbatim(name) => {
            return Err(refused(name, "is a device"));
        }
    }))
}

/// Whether Windows reads a name as it stands.
pub(super) fn is_plain(name: &str) -> bool {
    plain(name.as_ref()).is_ok_and(|read| read == name)
}

fn plain(name: &OsStr) -> io::Result<OsString> {
    let mut units = Vec::from_iter(name.encode_wide());
    while units.pop_if(|last| [b'.', b' '].map(u16::from).contains(last)).is_some() {}
    let text = String::from_utf16_lossy(&units);
    let why = match () {
        () if text.is_empty() => "has only dots and spaces",
        () if text.contains('"') => "has a quote, which cmd may have left in it",
        () if text.contains(':') => "has a colon, and so names a stream of another file",
        () if text.contains(|it| it < ' ' || "<>|?*/".contains(it)) => {
            "has a character that Windows allows in no name"
        }
        () if is_device(&text) => "is a name that Windows keeps for a device",
        () => return Ok(OsString::from_wide(&units)),
    };
    Err(refused(name, why))
}

/// Before Windows 11, these are devices with any extension too.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let number = stem.strip_prefix("COM").or_else(|| stem.strip_prefix("LPT"));
    ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*stem)
        || number.is_some_and(|it| it.chars().count() == 1 && "123456789¹²³".contains(it))
}

fn refused(name: &OsStr, why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidFilename, format!("{name:?} {why}"))
}

/// The last name of `path` as its folder stores it: in its own case, and long rather than 8.3.
pub(in crate::sys) fn stored_name(path: &Path) -> Option<OsString> {
    let mut found = WIN32_FIND_DATAW::default();
    // SAFETY: the path ends in a zero, the call fills in the plain struct, and the search is closed.
    unsafe {
        let search = FindFirstFileW(wide(verbatim(path)).as_ptr(), &raw mut found);
        (search != INVALID_HANDLE_VALUE).then(|| FindClose(search))?;
    }
    Some(OsString::from_wide(until_zero(&found.cFileName)))
}

/// Whether a name has the form of those that Windows makes for long names, such as `NOTES~1.TXT`.
pub(crate) fn may_be_short_name(name: &str) -> bool {
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    stem.chars().skip(1).any(|it| it == '~')
        && stem.chars().count() <= 8
        && extension.chars().count() <= 3
}

/// A path that [`as_read`] has made, in the form that has no limit on its length.
fn verbatim(path: &Path) -> PathBuf {
    let start = |part| match part {
        Prefix::UNC(server, share) => format!(r"\\?\UNC\{}\{}", server.display(), share.display()),
        Prefix::Disk(letter) => format!(r"\\?\{}:", letter as char),
        _ => String::new(),
    };
    let spell = |part| match part {
        Component::Prefix(prefix) => start(prefix.kind()).into(),
        other => other.as_os_str().to_owned(),
    };
    path.components().map(spell).collect::<PathBuf>()
}

/// A resolved path as it is recorded. With `/`, a path below a root reads the same on every system.
pub(in crate::sys) fn as_recorded(path: PathBuf) -> PathBuf {
    let forward = |unit| if unit == u16::from(b'\\') { b'/'.into() } else { unit };
    OsString::from_wide(&Vec::from_iter(path.as_os_str().encode_wide().map(forward))).into()
}

/// A path with `/` between its names.
pub(crate) fn path_text(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy().replace('\\', "/").into()
}

/// Text that is the same for every spelling of a resolved path, even of one that does not exist yet.
pub(crate) fn lock_name(path: &Path) -> Cow<'_, str> {
    path_text(path).trim_end_matches('/').to_uppercase().into()
}

/// Text for a call, with a zero at its end.
pub(super) fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

pub(super) fn until_zero(text: &[u16]) -> &[u16] {
    text.split(|&unit| unit == 0).next().unwrap_or_default()
}
