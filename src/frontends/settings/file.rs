//! Reads and replaces a settings file, and keeps all that is not its text.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Disk, SystemDisk, if_present};

/// Our own folder, under the home folder.
pub(crate) const DATA_FOLDER: &str = ".local/share/action-journal";

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(crate) struct SettingsFile {
    pub(crate) path: PathBuf,
    /// Where the path leads, if it is a link.
    real: PathBuf,
    /// `None` if there is no file.
    stored: Option<String>,
    /// Without a byte-order mark, and with `\n` for `\r\n` if every line ends so.
    pub(crate) text: String,
    has_crlf: bool,
}

/// A part of a kept copy.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    At(usize),
    Text(String),
}

impl SettingsFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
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
    pub(crate) fn invalid(&self, why: String) -> Error {
        let message = format!("cannot use {}: {why}", self.path.display());
        Error::new(ErrorKind::InvalidInput, message, "mend that file, and run the command again")
    }

    /// Saves `text`, which has our settings. Returns whether the file changed.
    ///
    /// An edit can spread `{"a":1}` over several lines, or fill a list that was empty. So if `undo`
    /// would not give back today's text, a copy of that is kept for [`Self::save_without_ours`].
    pub(crate) fn save_ours(
        &self,
        text: &str,
        undo: impl Fn(&str) -> Result<String, String>,
    ) -> Result<bool> {
        let undo = |text| undo(text).map_err(|why| self.invalid(why));
        if text == self.text {
            return Ok(false);
        }
        let undone = undo(text)?;
        // It may have some of our settings already, which `undo` takes out too.
        let without_ours = undo(&self.text)?;
        let original = match without_ours == self.text {
            true => Some(without_ours),
            false => {
                self.original_of(&without_ours)?.or(Some(without_ours)).filter(|it| !is_blank(it))
            }
        };
        let would_differ = |original: &String| *original != undone || is_blank(&undone);
        if let Some(original) = original.filter(|it| self.stored.is_some() && would_differ(it)) {
            self.keep_copy(&original, &undone)?;
        }
        self.replace(text).map_err(cannot("write", &self.path))?;
        Ok(true)
    }

    /// Saves `text`, or removes a file that only our settings needed. Returns whether the file changed.
    pub(crate) fn save_without_ours(&self, text: &str) -> Result<bool> {
        if text == self.text {
            return Ok(false);
        }
        let copy = self.copy_for(text).map(|(folder, name)| folder.join(name))?;
        let saved = match self.original_of(text)? {
            Some(original) => self.replace(&original).and_then(|()| fs::remove_file(&copy)),
            None if is_blank(text) && !self.path.is_symlink() => fs::remove_file(&self.real),
            None => self.replace(text),
        };
        saved.map(|()| true).map_err(cannot("write", &self.path))
    }

    /// The copy gives each word that `undone` has too by its place there, and so holds no secret.
    fn keep_copy(&self, original: &str, undone: &str) -> Result<()> {
        let places = HashMap::<_, _>::from_iter(words(undone).zip(0..));
        let piece =
            |word| places.get(word).map_or(Piece::Text(String::from(word)), |&at| Piece::At(at));
        let copy =
            serde_json::to_vec(&Vec::from_iter(words(original).map(piece))).expect("it is JSON");
        let (folder, name) = self.copy_for(undone)?;
        let keep = || {
            fs::create_dir_all(&folder)?;
            sys::install(&*SystemDisk.open_dir(&folder)?, &format!("{name}.new"), |file| {
                sys::fill(file, &mut copy.as_slice()).map(|_| name.clone())
            })
        };
        keep().map_err(cannot("write in", &folder))
    }

    /// The text that `undone` stands for, if a copy of that was kept.
    fn original_of(&self, undone: &str) -> Result<Option<String>> {
        let (folder, name) = self.copy_for(undone)?;
        let copy = fs::read(folder.join(name)).unwrap_or_default();
        let Ok(pieces) = serde_json::from_slice::<Vec<Piece>>(&copy) else { return Ok(None) };
        let words = Vec::from_iter(words(undone));
        let texts = pieces.iter().map(|piece| match piece {
            Piece::At(at) => words.get(*at).copied(),
            Piece::Text(text) => Some(text.as_str()),
        });
        Ok(texts.collect())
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
            sys::keep_owner(new.as_file(), &self.real)?;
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

/// Runs of letters and digits, and the runs between them.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    let runs = text.as_bytes().chunk_by(move |a, b| is_letter(a) == is_letter(b));
    runs.map(|run| str::from_utf8(run).expect("it is cut beside an ASCII character"))
}

fn is_blank(text: &str) -> bool {
    matches!(text.split_whitespace().collect::<String>().as_str(), "" | "{}")
}

pub(crate) fn home() -> Result<PathBuf> {
    let hint = if cfg!(windows) { "set USERPROFILE" } else { "set HOME" };
    let missing = || Error::new(ErrorKind::InvalidInput, "there is no home folder", hint);
    std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(missing)
}

pub(crate) fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let what = format!("cannot {verb} {}", path.display());
    move |error| {
        let hint = match error.kind() {
            io::ErrorKind::InvalidData => "save the file as UTF-8",
            _ => "check the path and its permissions, and run the command again",
        };
        Error::new(ErrorKind::InvalidInput, format!("{what}: {error}"), hint)
    }
}
