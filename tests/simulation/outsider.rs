//! Somebody who changes the files, and knows nothing of the journal.

use super::caller::ROOT;
use super::disk::Item;
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OutsideChange {
    Remove,
    /// Writes other content into the same file, or makes one.
    Overwrite,
    Extend,
    /// Puts another file there, as an editor's save does. It may get the same inode number.
    Replace,
    /// The same, with the content unchanged.
    Copy,
}

impl OutsideChange {
    pub(super) const ALL: [Self; 5] =
        [Self::Remove, Self::Overwrite, Self::Extend, Self::Replace, Self::Copy];
}

impl World {
    /// An outside consumer takes the file at `path`, if there is one.
    pub(super) fn take(&mut self, path: &str) {
        if self.files().contains_key(path) {
            self.log(format_args!("a consumer takes {path}"));
            self.machine.put(&format!("{ROOT}/{path}"), None);
            self.past.oracle.see_taken(path);
            self.past.obscured.extend(self.past.interrupted.clone());
        }
    }

    /// Makes the files durable as they are. Returns `false` if an operation may be halfway, in
    /// which case the oracle could not tell what an outside change should lead to.
    pub(super) fn sync_files_if_idle(&mut self) -> bool {
        let files = self.files();
        let is_at_rest = self.past.oracle.see_at_rest(&files);
        if is_at_rest {
            self.log("the files are synced");
            self.machine.sync_below(ROOT);
        }
        is_at_rest
    }

    /// Returns `false` if there is no such file to change, or no folder to make it in.
    pub(super) fn change_from_outside(&mut self, path: &str, how: OutsideChange) -> bool {
        let mut files = self.files();
        let foreign = format!("#{}#\n", self.machine.ios()).into_bytes();
        let has_folder = path.rsplit_once('/').is_none_or(|(dir, _)| files.contains_key(dir));
        let item = match (how, files.remove(path)) {
            (OutsideChange::Overwrite, None) if has_folder => Some((0o644, foreign)),
            (_, None | Some(Item::Dir)) => return false,
            (OutsideChange::Remove, Some(_)) => None,
            (OutsideChange::Overwrite | OutsideChange::Replace, Some(Item::File { mode, .. })) => {
                Some((mode, foreign))
            }
            (OutsideChange::Extend, Some(Item::File { mode, bytes })) => {
                Some((mode, [bytes, foreign].concat()))
            }
            (OutsideChange::Copy, Some(Item::File { mode, bytes })) => Some((mode, bytes)),
        };
        let item = item.map(|(mode, bytes)| Item::File { mode, bytes });
        self.log(format_args!("somebody does {how:?} to {path}"));
        self.past.oracle.see_put(path, item.as_ref());
        self.past.obscured.extend(self.past.interrupted.clone());
        if matches!(how, OutsideChange::Replace | OutsideChange::Copy) {
            self.machine.put(&format!("{ROOT}/{path}"), None);
        }
        self.machine.put(&format!("{ROOT}/{path}"), item);
        true
    }

    /// A cleaner removes the journal's temporary files.
    pub(super) fn sweep(&mut self) {
        for path in self.stages() {
            self.log("somebody removes a temporary file");
            self.machine.put(&format!("{ROOT}/{path}"), None);
            self.past.obscured.extend(self.past.interrupted.clone());
        }
    }
}
