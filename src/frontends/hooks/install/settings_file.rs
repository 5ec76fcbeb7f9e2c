//! Reads and replaces a settings file, and keeps all that is not its text.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Disk, SystemDisk, if_present};

/// Our own folder, under the home folder.
pub(super) const DATA_FOLDER: &str = ".local/share/action-journal";

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) struct SettingsFile {
    pub(super) path: PathBuf,
    /// Where the path leads, if it is a link.
    real: PathBuf,
    /// `None` if there is no file.
    stored: Option<String>,
    /// Without a byte-order mark, and with `\n` for `\r\n` if every line ends so.
    pub(super) text: String,
    has_crlf: bool,
}

impl SettingsFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let disk: &dyn Disk = &SystemDisk;
        let real = disk.real_path(path).map_err(cannot("read", path))?;
        let stored = if_present(fs::read_to_string(&real)).map_err(cannot("read", path))?;
        let text = stored.as_deref().unwrap_or_default().trim_start_matches(BYTE_ORDER_MARK);
        let has_crlf =
            text.contains('\n') && text.matches('\n').count() == text.matches("\r\n").count();
        let text = if has_crlf { text.replace("\r\n", "\n") } else { text.to_owned() };
        Ok(Self { path: path.to_owned(), real, stored, text, has_crlf })
    }

    /// For an edit that failed with `why`.
    pub(super) fn invalid(&self, why: String) -> Error {
        let message = format!("cannot use {}: {why}", self.path.display());
        Error::new(ErrorKind::InvalidInput, message, "mend that file, and run the command again")
    }

    /// Saves `text`, which has our hooks. Returns whether the file changed.
    ///
    /// An edit can spread `{"a":1}` over several lines, or fill a list that was empty. So if `undo`
    /// would not give back today's text, a copy of that is kept for [`Self::save_without_hooks`].
    pub(super) fn save_with_hooks(
        &self,
        text: &str,
        undo: impl Fn(&str) -> Result<String, String>,
    ) -> Result<bool> {
        let undo = |text| undo(text).map_err(|why| self.invalid(why));
        if text == self.text {
            return Ok(false);
        }
        let undone = undo(text)?;
        let would_differ = undone != self.text || is_blank(&undone);
        if self.stored.is_some() && would_differ && undo(&self.text)? == self.text {
            let (folder, name) = self.copy_for(&undone)?;
            let keep = || {
                fs::create_dir_all(&folder)?;
                sys::install(&*SystemDisk.open_dir(&folder)?, &format!("{name}.new"), |file| {
                    sys::fill(file, &mut self.text.as_bytes()).map(|_| name.clone())
                })
            };
            keep().map_err(cannot("write in", &folder))?;
        }
        self.replace(text).map_err(cannot("write", &self.path))?;
        Ok(true)
    }

    /// Saves `text`, or removes a file that only our hooks needed. Returns whether the file changed.
    pub(super) fn save_without_hooks(&self, text: &str) -> Result<bool> {
        if text == self.text {
            return Ok(false);
        }
        let copy = self.copy_for(text).map(|(folder, name)| folder.join(name))?;
        let saved = match fs::read_to_string(&copy) {
            Ok(original) => self.replace(&original).and_then(|()| fs::remove_file(&copy)),
            Err(_) if is_blank(text) && !self.path.is_symlink() => fs::remove_file(&self.real),
            Err(_) => self.replace(text),
        };
        saved.map(|()| true).map_err(cannot("write", &self.path))
    }

    /// The folder and the name of the copy that stands for `text` in this file.
    fn copy_for(&self, text: &str) -> Result<(PathBuf, String)> {
        let name = blake3::hash(format!("{:?}{text}", self.real).as_bytes()).to_string();
        Ok((home()?.join(DATA_FOLDER).join("settings"), name))
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let has_mark = self.stored.as_ref().is_some_and(|it| it.starts_with(BYTE_ORDER_MARK));
        let mark = if has_mark { BYTE_ORDER_MARK } else { "" };
        let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text.to_owned() };
        let folder = self.real.parent().unwrap_or(&self.real);
        fs::create_dir_all(folder)?;
        // Unlike a plain temporary file, this one gets the usual mode of a new file.
        let mut new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        if let Some(old) = if_present(fs::metadata(&self.real))? {
            new.as_file().set_permissions(old.permissions())?;
        }
        write!(new, "{mark}{text}")?;
        new.as_file().sync_all()?;
        if if_present(fs::read_to_string(&self.real))? != self.stored {
            return Err(io::Error::other("another program has just changed it"));
        }
        new.persist(&self.real)?;
        Ok(())
    }
}

fn is_blank(text: &str) -> bool {
    matches!(text.split_whitespace().collect::<String>().as_str(), "" | "{}")
}

pub(super) fn home() -> Result<PathBuf> {
    let missing = || Error::new(ErrorKind::InvalidInput, "there is no home folder", "set HOME");
    std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(missing)
}

pub(super) fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let what = format!("cannot {verb} {}", path.display());
    move |error| {
        let hint = match error.kind() {
            io::ErrorKind::InvalidData => "save the file as UTF-8",
            _ => "check the path and its permissions, and run the command again",
        };
        Error::new(ErrorKind::InvalidInput, format!("{what}: {error}"), hint)
    }
}
