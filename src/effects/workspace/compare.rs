//! Lists the differences between the old and the new blocks of a scan.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;

use serde::{Deserialize, Serialize};

use super::index::{Block, Node};
use super::walk::Scanned;
use super::{join, with_ancestors};
use crate::model::{Exclusion, PathChange, Uncovered};

/// A path's stamp and node, or `None` if nothing is there.
pub(super) type Seen = Option<(u64, Node)>;

/// What one scan found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Differences {
    pub(super) covered: Vec<Difference>,
    pub(super) uncovered: Vec<Uncovered>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Difference {
    pub(super) path: String,
    pub(super) before: Option<Node>,
    pub(super) after: Option<Node>,
}

impl Differences {
    pub(super) fn of_scan(scanned: &[Scanned<'_>], old: &HashMap<&[u8], Block<'_>>) -> Self {
        let mut found = Self::default();
        for folder in scanned.iter().filter(|folder| folder.new.is_some()) {
            found.add_folder(&folder.path, folder.old, Some(folder.block()), old);
        }
        // What seems to be new in a folder that was excluded may have been there all along.
        let hidden: HashMap<_, _> =
            found.uncovered.iter().map(|it| (it.path.trim_end_matches('/'), it.why)).collect();
        found.covered.retain(|Difference { path, before, after }| {
            // The mode that locks us out of a folder is known, and putting it back lets us in again.
            let is_locked_out = hidden.get(&**path) == Some(&Exclusion::Unreadable)
                && [before, after].iter().all(|node| node.is_some_and(Node::is_dir));
            !with_ancestors(path).skip(is_locked_out.into()).any(|path| hidden.contains_key(path))
        });
        found
    }

    pub(super) fn is_empty(&self) -> bool {
        self.covered.is_empty() && self.uncovered.is_empty()
    }

    /// Adds the difference at one path, if there is one.
    pub(super) fn add(&mut self, path: &str, before: Seen, after: Seen) {
        let [old, new] = [before, after].map(|seen| seen.map(|(_, node)| node));
        // The old content is kept even if what has replaced it cannot be.
        let is_displaced = old.is_some()
            && matches!(new, Some(Node::Excluded(Exclusion::TooLarge | Exclusion::Special)));
        match [new.filter(|_| !is_displaced), old].into_iter().flatten().find_map(Node::exclusion) {
            Some(why) if before != after => {
                self.add_uncovered(path.to_owned(), PathChange::between(old, new), why);
            }
            None if !is_same(old, new) => {
                self.covered.push(Difference { path: path.to_owned(), before: old, after: new });
            }
            Some(_) | None => {}
        }
    }

    fn add_uncovered(&mut self, path: String, change: PathChange, why: Exclusion) {
        self.uncovered.push(Uncovered { change, path, why });
    }

    fn add_folder(
        &mut self,
        path: &str,
        before: Option<Block<'_>>,
        after: Option<Block<'_>>,
        old: &HashMap<&[u8], Block<'_>>,
    ) {
        if let Some(why) = [after, before].into_iter().flatten().find_map(Block::exclusion) {
            let path = if path.is_empty() { "./".to_owned() } else { format!("{path}/") };
            return self.add_uncovered(path, PathChange::between(before, after), why);
        }
        let mut names = BTreeMap::<_, [Seen; 2]>::new();
        for (side, block) in [before, after].into_iter().enumerate() {
            for entry in block.into_iter().flat_map(Block::entries) {
                names.entry(entry.name).or_default()[side] = Some((entry.stamp, entry.node));
            }
        }
        for (name, [before, after]) in names.into_iter().filter(|(_, [old, new])| old != new) {
            let path = join(path, &printable(&name));
            self.add(&path, before, after);
            let is_dir = |seen: Seen| seen.is_some_and(|(_, node)| node.is_dir());
            if is_dir(before) && !is_dir(after) {
                self.add_folder(&path, old.get(path.as_bytes()).copied(), None, old);
            }
        }
    }
}

/// Whether they are the same apart from where their copies lie.
fn is_same(old: Option<Node>, new: Option<Node>) -> bool {
    match (old, new) {
        (Some(Node::File { mode, copy }), Some(Node::File { mode: new_mode, copy: new })) => {
            (mode, copy.blake3) == (new_mode, new.blake3)
        }
        (Some(Node::Link { target }), Some(Node::Link { target: new })) => {
            target.blake3 == new.blake3
        }
        _ => old == new,
    }
}

/// Bytes that are not UTF-8 become `\xNN`.
fn printable(name: &CStr) -> String {
    name.to_str().map_or_else(|_| name.to_bytes().escape_ascii().to_string(), str::to_owned)
}
