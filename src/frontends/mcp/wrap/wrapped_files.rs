//! Remembers which files `wrap` has been given, since a server's name means the same in all of them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::frontends::settings::{DATA_FOLDER, cannot, home};
use crate::model::Digest;
use crate::sys::existing_path;

/// It has a note for each file, which holds only the path.
fn folder() -> Result<PathBuf> {
    Ok(home()?.join(DATA_FOLDER).join("wrapped"))
}

pub(super) fn add(file: &Path) -> Result<()> {
    let (folder, path) = (folder()?, file.as_os_str().as_encoded_bytes());
    let note = folder.join(format!("{:.32}", Digest::of(path)));
    let written = fs::create_dir_all(&folder).and_then(|()| fs::write(note, path));
    written.map_err(cannot("write in", &folder))
}

/// Those that still exist, and are not `file` by another name.
pub(super) fn other_than(file: &Path) -> Vec<PathBuf> {
    let notes = folder().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let paths = notes.flat_map(|note| fs::read_to_string(note.path()));
    let own = existing_path(file).ok();
    let is_other = |path: &PathBuf| existing_path(path).is_ok_and(|real| Some(real) != own);
    paths.map(PathBuf::from).filter(is_other).collect()
}
