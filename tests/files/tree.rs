//! All that lies under a folder, hidden names included, as one value that can be compared.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::system;

pub(crate) type Tree = BTreeMap<String, Node>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    File(String),
    Link(String),
    Dir,
}

/// Reads `path=content`, `path->target` and `path/`. Links are left out where none can be made.
pub(crate) fn tree(entries: &[&str]) -> Tree {
    let node = |entry: &&str| match (entry.split_once('='), entry.split_once("->")) {
        (Some((path, content)), _) => (path.to_owned(), Node::File(content.to_owned())),
        (None, Some((path, target))) => (path.to_owned(), Node::Link(target.to_owned())),
        (None, None) => (entry.strip_suffix('/').expect("a folder").to_owned(), Node::Dir),
    };
    let can_exist = |(_, node): &(_, Node)| !matches!(node, Node::Link(_)) || system::has_links();
    entries.iter().map(node).filter(can_exist).collect()
}

pub(crate) fn plant(root: &Path, tree: &Tree) {
    fs::create_dir_all(root).unwrap();
    // A link on Windows says whether it leads to a folder, so its target is made first.
    let (links, rest): (Vec<_>, Vec<_>) = tree.iter().partition(|it| matches!(it.1, Node::Link(_)));
    for (path, node) in rest.into_iter().chain(links) {
        match node {
            Node::File(content) => fs::write(root.join(path), content).unwrap(),
            Node::Link(target) => system::link(target, &root.join(path)),
            Node::Dir => fs::create_dir(root.join(path)).unwrap(),
        }
    }
}

pub(crate) fn survey(root: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        let node = if path.is_symlink() {
            Node::Link(system::shown(&fs::read_link(&path).unwrap()))
        } else if path.is_dir() {
            let below = survey(&path).into_iter();
            tree.extend(below.map(|(path, node)| (format!("{name}/{path}"), node)));
            Node::Dir
        } else {
            Node::File(String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned())
        };
        tree.insert(name, node);
    }
    tree
}
