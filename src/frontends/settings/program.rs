//! How to name this program and its journal in settings that are read in any folder, with any `PATH`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::file::{cannot, home};
use crate::error::{Error, ErrorKind, Result};
use crate::policy::Platform;
use crate::store::{url_for_settings, without_password};
use crate::sys::{SystemDisk, existing_path};

const PASSWORD_FILE: &str =
    if cfg!(windows) { r"%APPDATA%\postgresql\pgpass.conf" } else { "~/.pgpass" };

/// `started_as` is the first word of this program's own command line.
pub(crate) fn this_program(started_as: &OsStr) -> Result<PathBuf> {
    let program = find_program(started_as.as_ref()).map_or_else(std::env::current_exe, Ok);
    program.map_err(cannot("find", started_as.as_ref()))
}

pub(crate) fn is_journal(program: &Path) -> bool {
    program
        .file_name()
        .is_some_and(|name| Platform::this().program(&name.to_string_lossy()).contains("journal"))
}

/// Whether the word `journal` starts `program`, for an agent too. An agent may well be started
/// outside the virtual environment that is active here.
pub(crate) fn is_on_path(program: &Path) -> bool {
    let real = |path: &Path| existing_path(path).ok();
    let is_in_environment =
        |path: &Path| path.ancestors().nth(2).is_some_and(|top| top.join("pyvenv.cfg").is_file());
    find_program("journal".as_ref())
        .is_some_and(|it| real(&it) == real(program) && !is_in_environment(&it))
}

/// Finds a program as a shell would.
pub(crate) fn find_program(name: &Path) -> Option<PathBuf> {
    let candidates = match name.strip_prefix("$HOME") {
        Ok(rest) => vec![home().ok()?.join(rest)],
        Err(_) if name.components().count() > 1 => vec![name.to_owned()],
        Err(_) => {
            std::env::split_paths(&std::env::var_os("PATH")?).map(|it| it.join(name)).collect()
        }
    };
    let with_suffix = |path: PathBuf| {
        let mut whole = path.clone().into_os_string();
        whole.push(std::env::consts::EXE_SUFFIX);
        // On Windows, a file without an extension is a script for Git Bash.
        [Some(whole.into()), Some(path).filter(|it| it.extension().is_some())]
    };
    let mut files = candidates.into_iter().flat_map(with_suffix).flatten();
    std::path::absolute(files.find(|path| path.is_file())?).ok()
}

/// The value of `flag` as an absolute path, or as a URL that needs no variable and has no password.
pub(crate) fn location_to_write(flag: &str, location: &Path) -> Result<PathBuf> {
    let url = if flag == "--journal" { url_for_settings(&SystemDisk, location)? } else { None };
    let Some(url) = url else {
        return std::path::absolute(location).map_err(cannot("find", location));
    };
    if without_password(location) != location.to_string_lossy().trim().trim_end_matches(['?', '&'])
    {
        let message = "the password in the journal's URL would be written to the agent's settings";
        let hint = format!("take it out of the URL, and keep it in {PASSWORD_FILE}");
        return Err(Error::new(ErrorKind::InvalidInput, message, hint));
    }
    if std::env::var_os("PGPASSWORD").is_some_and(|it| !it.is_empty()) {
        tracing::warn!(
            "an agent may not pass PGPASSWORD on, and the journal then cannot log in. Keep the \
             password in {PASSWORD_FILE}"
        );
    }
    Ok(url.into())
}
