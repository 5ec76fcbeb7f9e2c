//! A service file, such as `~/.pg_service.conf`, which gives names to sets of parameters.

use std::path::{Path, PathBuf};

use super::user_file::user_file;
use crate::error::{Error, IoContext as _, Result};

/// Where the usual packages of libpq look, unless `PGSYSCONFDIR` is set.
const SYSTEM_FOLDERS: [&str; 5] = [
    "/etc/postgresql-common",
    "/etc/sysconfig/pgsql",
    "/etc/postgresql",
    "/opt/homebrew/etc/postgresql",
    "/etc",
];

type Settings = Vec<(String, String)>;

/// The first file that defines the service `name`, and its settings in the order written. `named`
/// takes the place of the user's file.
pub(super) fn find(name: &str, named: Option<PathBuf>) -> Result<(PathBuf, Settings)> {
    let usual = || user_file(".pg_service.conf", ".pg_service.conf").filter(|it| it.exists());
    let folders = match std::env::var_os("PGSYSCONFDIR") {
        Some(folder) => vec![PathBuf::from(folder)],
        None => SYSTEM_FOLDERS.map(PathBuf::from).into(),
    };
    let system = folders.into_iter().map(|folder| folder.join("pg_service.conf"));
    for path in named.or_else(usual).into_iter().chain(system.filter(|path| path.exists())) {
        let hint = "correct PGSERVICEFILE, or make that file";
        let bytes = std::fs::read(&path).doing("read", &path).map_err(|it| it.with_hint(hint))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if let Some(settings) = section(&text, name, &path)? {
            return Ok((path, settings));
        }
    }
    Err(Error::invalid(
        format!("no service file defines the PostgreSQL service {name:?}"),
        "add its section to ~/.pg_service.conf, or name another file with PGSERVICEFILE",
    ))
}

/// As in libpq, only the wanted section has to be well formed.
fn section(text: &str, name: &str, path: &Path) -> Result<Option<Settings>> {
    let heading = format!("[{name}]");
    let lines = text.lines().map(str::trim).zip(1_usize..);
    let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let setting = |(line, number): (&str, usize)| match line.split_once('=') {
        Some((name, value)) => Ok((name.trim_end().to_owned(), value.trim_start().to_owned())),
        None => Err(Error::invalid(
            format!("line {number} of {} is not a setting", path.display()),
            "write it as NAME=VALUE, or start it with # if it is a comment",
        )),
    };
    let own = lines.take_while(|(line, _)| !line.starts_with('['));
    own.map(setting).collect::<Result<_>>().map(Some)
}
