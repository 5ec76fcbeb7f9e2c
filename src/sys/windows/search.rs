//! Finds the file that a program's name starts.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

pub(super) fn system_program(name: &str) -> PathBuf {
    let windows = std::env::var_os("SystemRoot").unwrap_or_else(|| r"C:\Windows".into());
    Path::new(&windows).join("System32").join(name)
}

/// The file that `name` starts. As in PowerShell, a name alone is not looked for in `cwd`.
pub(super) fn find_program(name: &Path, cwd: &Path, search: Option<&str>) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return with_ending(&cwd.join(name));
    }
    let search =
        search.map(OsString::from).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    let folders = std::env::split_paths(&search).filter(|it| !it.as_os_str().is_empty());
    folders.chain([system_program("")]).find_map(|folder| with_ending(&cwd.join(folder).join(name)))
}

/// std adds only `.exe`, and `npm` is `npm.cmd`. `PATHEXT` is no guide: an MCP client does not pass it
/// on, and it lists scripts that only a shell can start.
fn with_ending(path: &Path) -> Option<PathBuf> {
    let longer = ["com", "exe", "bat", "cmd"].map(|ending| path.with_added_extension(ending));
    path.extension().map(|_| path.to_owned()).into_iter().chain(longer).find(|it| it.is_file())
}

pub(super) fn not_found(name: &OsStr, cwd: &Path) -> io::Error {
    let name = name.to_string_lossy();
    let remedy = match () {
        () if is_built_in(&name) => format!("; it is part of cmd, so write `cmd /c {name}`"),
        () if with_ending(&cwd.join(&*name)).is_some() => {
            format!(r"; for the one here, write .\{name}")
        }
        () => String::new(),
    };
    io::Error::new(io::ErrorKind::NotFound, format!("program not found{remedy}"))
}

/// The file that `name` would start from `folder`, if there is one. `folder` is relative to `cwd`.
pub(crate) fn program_in(cwd: &Path, folder: &Path, name: &str) -> Option<PathBuf> {
    Some(folder.join(with_ending(&cwd.join(folder).join(name))?.file_name()?))
}

/// Whether it is one of `cmd`'s own commands.
pub(super) fn is_built_in(name: &str) -> bool {
    const BUILT_IN: &str = "assoc break call cd chdir cls color copy date del dir echo else \
        endlocal erase exit for ftype goto if md mkdir mklink move path pause popd prompt pushd rd \
        rem ren rename rmdir set setlocal shift start time title type ver verify vol";
    BUILT_IN.split_whitespace().any(|it| it.eq_ignore_ascii_case(name))
}
