//! The file system: files, directories, and the changes to names that are not yet durable.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustix::io::Errno;

use super::content::Content;
use super::loss::{DataLoss, Unsynced};
use crate::sys::{Kind, Rename, Stat};

/// Unlike an inode number, it is never used again.
pub(super) type NodeId = usize;

pub(super) const ROOT: NodeId = 0;

const FIRST_FRESH_INODE: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub(super) struct Volume {
    pub(super) nodes: BTreeMap<NodeId, Node>,
    unsynced: Vec<Change>,
    birth_times: bool,
    /// Whether it takes every rename for a plain one, as some mounts of containers do.
    pub(super) ignores_rename_flags: bool,
    /// Whether it refuses every rename but a plain one, as NFS does.
    pub(super) refuses_rename_flags: bool,
    pub(super) is_windows: bool,
    made: usize,
    clock: i64,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) content: Content,
    pub(super) entries: BTreeMap<String, NodeId>,
    /// Whether what is made below it gets the lowest free inode number, as ext4 tends to give.
    pub(super) reuses_inodes: bool,
    inode: u64,
    born: i64,
    is_linked: bool,
    /// The first is durable, and the last is what `stat` shows.
    attributes: Vec<Attributes>,
}

#[derive(Clone, Copy, Debug)]
struct Attributes {
    mode: u32,
    changed: i64,
}

/// One directory operation. A power cut keeps or loses it whole.
#[derive(Clone, Debug)]
struct Change {
    /// Each name that it set, with what the name held before.
    names: Vec<(NodeId, String, Option<NodeId>)>,
    awaited_syncs: BTreeSet<NodeId>,
    /// The node that it made or unlinked, and that node's inode number.
    node: Option<(NodeId, u64)>,
}

impl Change {
    /// Whether a file system that kept this and lost `earlier` would be corrupt.
    fn needs(&self, earlier: &Self) -> bool {
        let reuses_inode = self.node.zip(earlier.node).is_some_and(|(a, b)| a.1 == b.1);
        reuses_inode
            || earlier.names.iter().any(|(dir, name, _)| {
                self.node.is_some_and(|(removed, _)| removed == *dir)
                    || self.names.iter().any(|ours| (ours.0, &ours.1) == (*dir, name))
            })
    }
}

impl Node {
    fn new(kind: Kind, inode: u64, mode: u32, now: i64) -> Self {
        let (content, entries) = Default::default();
        let attributes = vec![Attributes { mode, changed: now }];
        let (reuses_inodes, is_linked) = (false, true);
        Self { kind, content, entries, reuses_inodes, inode, born: now, is_linked, attributes }
    }

    pub(super) fn sync_attributes(&mut self) {
        self.attributes.drain(..self.attributes.len() - 1);
    }

    fn attributes(&self) -> Attributes {
        self.attributes[self.attributes.len() - 1]
    }
}

impl Volume {
    pub(super) fn new(birth_times: bool, is_windows: bool) -> Self {
        let nodes = [(ROOT, Node::new(Kind::Dir, 2, 0o755, 1))].into();
        Self {
            nodes,
            unsynced: Vec::new(),
            birth_times,
            ignores_rename_flags: false,
            refuses_rename_flags: false,
            is_windows,
            made: 0,
            clock: 1,
        }
    }

    pub(super) fn node(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a node lasts until the next power cut")
    }

    pub(super) fn find(&self, dir: NodeId, name: &str) -> io::Result<NodeId> {
        let holds_dir = |node: &Node| node.entries.values().any(|&child| child == dir);
        match name {
            _ if self.nodes[&dir].kind != Kind::Dir => Err(Errno::NOTDIR.into()),
            "." => Ok(dir),
            ".." => Ok(self.nodes.iter().find(|(_, n)| holds_dir(n)).map_or(ROOT, |(id, _)| *id)),
            _ => self.nodes[&dir].entries.get(name).copied().ok_or(Errno::NOENT.into()),
        }
    }

    pub(super) fn walk(&self, path: &str) -> io::Result<NodeId> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(ROOT, |dir, name| self.find(dir, name))
    }

    /// All that is in a directory, at any depth.
    pub(super) fn below(&self, dir: NodeId) -> Vec<NodeId> {
        let children = self.nodes[&dir].entries.values();
        children.flat_map(|&child| self.below(child).into_iter().chain([child])).collect()
    }

    pub(super) fn stat(&self, id: NodeId) -> Stat {
        let node = &self.nodes[&id];
        let Attributes { mode, changed } = node.attributes();
        Stat {
            kind: node.kind,
            device: 1,
            inode: node.inode,
            born: self.birth_times.then_some(node.born),
            changed,
            len: node.content.bytes().len() as u64,
            links: node.is_linked.into(),
            mode,
            uid: 1000,
            gid: 1000,
        }
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.nodes.values().filter(|n| n.is_linked).map(|n| n.content.bytes().len()).sum()
    }

    /// Advances the change time, and sets the mode if one is given.
    pub(super) fn touch(&mut self, id: NodeId, mode: Option<u32>) {
        self.clock += 1;
        let (changed, node) = (self.clock, self.node(id));
        node.attributes.push(Attributes { mode: mode.unwrap_or(node.attributes().mode), changed });
    }

    /// The inode number of a node that is `open` is not free.
    pub(super) fn create(
        &mut self,
        (dir, name): (NodeId, &str),
        kind: Kind,
        mode: u32,
        open: &[NodeId],
    ) -> io::Result<NodeId> {
        if self.find(dir, name).is_ok() {
            return Err(Errno::EXIST.into());
        }
        (self.made, self.clock) = (self.made + 1, self.clock + 1);
        let reuses_inodes = self.nodes[&dir].reuses_inodes;
        let inode = if reuses_inodes {
            let in_use = self.nodes.iter().filter(|(id, node)| node.is_linked || open.contains(id));
            let in_use: BTreeSet<_> = in_use.map(|(_, node)| node.inode).collect();
            (2..).find(|number| !in_use.contains(number)).expect("numbers are endless")
        } else {
            FIRST_FRESH_INODE + self.made as u64
        };
        let node = Node { reuses_inodes, ..Node::new(kind, inode, mode & !0o022, self.clock) };
        self.nodes.insert(self.made, node);
        self.change(&[(dir, name, Some(self.made))], Some(self.made));
        Ok(self.made)
    }

    pub(super) fn remove(&mut self, dir: NodeId, name: &str, kind: Kind) -> io::Result<()> {
        let id = self.find(dir, name)?;
        self.unlink(id, kind)?;
        self.change(&[(dir, name, None)], Some(id));
        Ok(())
    }

    pub(super) fn rename(
        &mut self,
        from: (NodeId, &str),
        to: (NodeId, &str),
        how: Rename,
    ) -> io::Result<()> {
        if self.refuses_rename_flags && how != Rename::Replace {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let how = if self.ignores_rename_flags { Rename::Replace } else { how };
        let moved = self.find(from.0, from.1)?;
        let (left_behind, unlinked) = match (how, self.find(to.0, to.1).ok()) {
            (Rename::Exchange, None) => return Err(Errno::NOENT.into()),
            (Rename::NoReplace, Some(_)) => return Err(Errno::EXIST.into()),
            (Rename::Exchange, other) => (other, None),
            (Rename::Replace | Rename::NoReplace, other) => (None, other),
        };
        if let Some(id) = unlinked {
            self.unlink(id, self.nodes[&moved].kind)?;
        }
        left_behind.into_iter().chain([moved]).for_each(|id| self.touch(id, None));
        self.change(&[(from.0, from.1, left_behind), (to.0, to.1, Some(moved))], unlinked);
        Ok(())
    }

    pub(super) fn sync_dir(&mut self, dir: NodeId) {
        self.node(dir).sync_attributes();
        for change in &mut self.unsynced {
            change.awaited_syncs.remove(&dir);
        }
        self.forget_durable_changes();
    }

    fn forget_durable_changes(&mut self) {
        let mut durable: Vec<Change> = Vec::new();
        for change in std::mem::take(&mut self.unsynced).into_iter().rev() {
            if change.awaited_syncs.is_empty() || durable.iter().any(|later| later.needs(&change)) {
                durable.push(change);
            } else {
                self.unsynced.insert(0, change);
            }
        }
    }

    pub(super) fn cut_power(&mut self, loss: DataLoss) {
        if loss == DataLoss::KeepLatestName
            && let Some(latest) = self.unsynced.last_mut()
        {
            latest.awaited_syncs.clear();
            self.forget_durable_changes();
        }
        let mut lost: Vec<Change> = Vec::new();
        for (number, change) in std::mem::take(&mut self.unsynced).into_iter().enumerate() {
            if loss.survivors(ROOT, Unsynced::Change(number), 1) == 0
                || lost.iter().any(|earlier| change.needs(earlier))
            {
                lost.push(change);
            }
        }
        for (dir, name, before) in lost.iter().rev().flat_map(|change| &change.names) {
            self.set(*dir, name, *before);
        }
        let (mut before, mut reachable) = (std::mem::take(&mut self.nodes), vec![ROOT]);
        while let Some(id) = reachable.pop() {
            let mut node = before.remove(&id).expect("no node has two names");
            let kept = loss.survivors(id, Unsynced::Attributes, node.attributes.len() - 1);
            (node.attributes, node.is_linked) = (vec![node.attributes[kept]], true);
            node.content.cut_power(id, loss);
            reachable.extend(node.entries.values());
            self.nodes.insert(id, node);
        }
    }

    fn unlink(&mut self, id: NodeId, expected: Kind) -> io::Result<()> {
        let node = self.node(id);
        match node.kind {
            Kind::Dir if expected != Kind::Dir => return Err(Errno::ISDIR.into()),
            kind if kind != expected => return Err(Errno::NOTDIR.into()),
            _ if !node.entries.is_empty() => return Err(Errno::NOTEMPTY.into()),
            _ => node.is_linked = false,
        }
        Ok(())
    }

    fn change(&mut self, names: &[(NodeId, &str, Option<NodeId>)], node: Option<NodeId>) {
        let awaited_syncs = names.iter().map(|(dir, ..)| *dir).collect();
        let names =
            names.iter().map(|&(dir, name, to)| (dir, name.to_owned(), self.set(dir, name, to)));
        let names = names.collect();
        let node = node.map(|id| (id, self.nodes[&id].inode));
        self.unsynced.push(Change { names, awaited_syncs, node });
    }

    fn set(&mut self, dir: NodeId, name: &str, to: Option<NodeId>) -> Option<NodeId> {
        match to {
            Some(id) => self.node(dir).entries.insert(name.to_owned(), id),
            None => self.node(dir).entries.remove(name),
        }
    }
}
