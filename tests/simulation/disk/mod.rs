//! A machine with one disk, which does the worst that a correct file system may.
//!
//! - A power cut keeps or loses each unsynced thing on its own: a 512-byte sector (in any version
//!   that it has had), a file's length, its mode and change time, a directory operation. So an
//!   append can come back as zeros.
//! - A directory operation is atomic, and durable once all its directories are synced. It is kept
//!   only along with the earlier ones on the same name or inode number, and the removal of a
//!   directory only along with those that emptied it. Syncing a file does not sync its name.
//! - A kill keeps the page cache, frees the process's locks, and can end a write at any sector.
//! - A failed write may have written some sectors, and past the end of the file any prefix.
//! - A failed sync of a file loses any of its dirty sectors, which go on reading well until the
//!   power is cut. Each file that is open at the time is told once. A failed sync of a directory
//!   leaves its operations for the next.
//! - Where it is asked to, it always reuses the lowest free inode number. Elsewhere it never does,
//!   since that ties one directory operation to another and can hide a missing sync.
//! - Change times never repeat.
//!
//! `windows` lists what it does differently as Windows.

mod content;
mod handle;
mod kernel;
mod loss;
pub(super) mod omission;
mod scheduler;
mod turns;
mod volume;
mod windows;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::content::Content;
pub(super) use self::content::SECTOR;
pub(super) use self::kernel::Fault;
use self::kernel::{Io, Kernel};
pub(super) use self::loss::DataLoss;
use self::scheduler::Scheduler;
use self::turns::Turns;
use self::volume::Volume;
use super::random::Random;
use crate::sys::Kind;

/// Clones are the same machine.
#[derive(Clone, Debug)]
pub(super) struct Machine(Arc<(Mutex<Kernel>, Turns, Scheduler)>);

/// The disk as one process sees it.
#[derive(Clone, Debug)]
pub(super) struct Process {
    machine: Machine,
    id: usize,
}

/// What lies below a directory, by relative path.
pub(super) type Tree = BTreeMap<String, Item>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Item {
    Dir,
    File { mode: u32, bytes: Vec<u8> },
}

impl Machine {
    pub(super) fn new(birth_times: bool, is_windows: bool) -> Self {
        Self::with(Volume::new(birth_times, is_windows))
    }

    /// Another machine with the same disk and page cache, on which nothing runs.
    pub(super) fn copy(&self) -> Self {
        Self::with(self.kernel().volume.clone())
    }

    pub(super) fn start(&self) -> Process {
        let mut kernel = self.kernel();
        let id = kernel.new_number();
        kernel.living.insert(id);
        Process { machine: self.clone(), id }
    }

    pub(super) fn cut_power(&self, loss: DataLoss) {
        let mut kernel = self.kernel();
        kernel.living.clear();
        kernel.files.clear();
        kernel.late_locks.clear();
        kernel.volume.cut_power(loss);
    }

    /// Lets `to_pass` I/Os go by, and injects `fault` at the next. `seed` decides how much of that
    /// I/O is done.
    pub(super) fn plan(&self, fault: Fault, to_pass: usize, seed: u64) {
        let mut kernel = self.kernel();
        (kernel.planned, kernel.random) = (Some((fault, to_pass)), Random::new(seed));
    }

    /// Makes the planned fault apply only to the syncs of the files in `dir`.
    pub(super) fn target_syncs_in(&self, dir: &str) {
        let mut kernel = self.kernel();
        kernel.target_dir = Some(kernel.volume.walk(dir).unwrap());
    }

    /// Lets files grow by only this many bytes more.
    pub(super) fn leave_room(&self, bytes: usize) {
        let mut kernel = self.kernel();
        kernel.capacity = Some(kernel.volume.used_bytes() + bytes);
    }

    /// From now on, each open file of a killed process keeps its locks until they have been in
    /// somebody's way a few times.
    pub(super) fn free_locks_late(&self) {
        self.kernel().frees_locks_late = true;
    }

    pub(super) fn has_met_late_lock(&self) -> bool {
        let kernel = self.kernel();
        kernel.frees_locks_late && kernel.has_injected_fault
    }

    /// Whether an I/O has met a fault or a full disk since the faults were last cleared.
    pub(super) fn has_injected_fault(&self) -> bool {
        self.kernel().has_injected_fault
    }

    /// Ends the faults, and returns whether any was injected.
    pub(super) fn clear_faults(&self) -> bool {
        let mut kernel = self.kernel();
        (kernel.planned, kernel.capacity, kernel.target_dir) = (None, None, None);
        kernel.scanned = None;
        std::mem::take(&mut kernel.has_injected_fault)
    }

    /// For running two processes at once.
    pub(super) fn turns(&self) -> &Turns {
        &self.0.1
    }

    /// For running threads that share a process.
    pub(super) fn scheduler(&self) -> &Scheduler {
        &self.0.2
    }

    /// How many reads, writes, syncs and changes of name there have been.
    pub(super) fn ios(&self) -> usize {
        self.kernel().ios
    }

    pub(super) fn reuse_inodes_below(&self, dir: &str) {
        let volume = &mut self.kernel().volume;
        volume.node(volume.walk(dir).unwrap()).reuses_inodes = true;
    }

    pub(super) fn ignore_rename_flags(&self) {
        self.kernel().volume.ignores_rename_flags = true;
    }

    pub(super) fn refuse_rename_flags(&self) {
        self.kernel().volume.refuses_rename_flags = true;
    }

    pub(super) fn sync_names_in(&self, dir: &str) {
        let volume = &mut self.kernel().volume;
        volume.sync_dir(volume.walk(dir).unwrap());
    }

    /// Makes all that shows below `path` durable.
    pub(super) fn sync_below(&self, path: &str) {
        let volume = &mut self.kernel().volume;
        let mut pending = Vec::from_iter(volume.walk(path));
        while let Some(id) = pending.pop() {
            volume.sync_dir(id);
            let node = volume.node(id);
            node.content = Content::durably(node.content.bytes().to_vec());
            pending.extend(node.entries.values());
        }
    }

    /// What a process would find below `path`.
    pub(super) fn tree(&self, path: &str) -> Tree {
        let volume = &self.kernel().volume;
        let mut pending = Vec::from_iter(volume.walk(path).map(|dir| (String::new(), dir)));
        let mut tree = Tree::new();
        while let Some((prefix, dir)) = pending.pop() {
            for (name, id) in &volume.nodes[&dir].entries {
                let (node, path) = (&volume.nodes[id], format!("{prefix}{name}"));
                if node.kind == Kind::Dir {
                    pending.push((format!("{path}/"), *id));
                    tree.insert(path, Item::Dir);
                } else {
                    let (mode, bytes) = (volume.stat(*id).mode, node.content.bytes().to_vec());
                    tree.insert(path, Item::File { mode, bytes });
                }
            }
        }
        tree
    }

    pub(super) fn read(&self, path: &str) -> Option<Vec<u8>> {
        let volume = &self.kernel().volume;
        volume.walk(path).ok().map(|id| volume.nodes[&id].content.bytes().to_vec())
    }

    /// Durably makes, overwrites or removes something, from outside any process.
    pub(super) fn put(&self, path: &str, item: Option<Item>) {
        let mut kernel = self.kernel();
        let open: Vec<_> = kernel.files.values().map(|file| file.node).collect();
        let (volume, (dir, name)) = (&mut kernel.volume, path.rsplit_once('/').unwrap());
        let dir = volume.walk(dir).unwrap();
        match item {
            None => {
                let kind = volume.stat(volume.find(dir, name).unwrap()).kind;
                volume.remove(dir, name, kind).unwrap();
            }
            Some(Item::Dir) => drop(volume.create((dir, name), Kind::Dir, 0o755, &open).unwrap()),
            Some(Item::File { mode, bytes }) => {
                let found = volume.find(dir, name);
                let id = found.or_else(|_| volume.create((dir, name), Kind::File, mode, &open));
                let id = id.unwrap();
                volume.node(id).content = Content::durably(bytes);
                volume.touch(id, None);
                volume.node(id).sync_attributes();
            }
        }
        volume.sync_dir(dir);
    }

    fn with(volume: Volume) -> Self {
        Self(Arc::new((Mutex::new(Kernel::new(volume)), Turns::default(), Scheduler::default())))
    }

    /// Files are closed while a failed test unwinds, and a second panic would hide the first.
    fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Process {
    /// Enters the kernel, which is where a process or a thread that is in a race can lose its turn.
    fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.machine.turns().step();
        self.machine.scheduler().step(false);
        self.machine.kernel()
    }

    pub(super) fn is_alive(&self) -> bool {
        self.machine.kernel().check_alive(self.id).is_ok()
    }

    pub(super) fn kill(&self) {
        self.machine.kernel().kill(self.id);
    }

    /// A moment at which a planned kill can happen. Returns whether the process lives on.
    pub(super) fn survives(&self) -> bool {
        let mut kernel = self.kernel();
        if let Some((Fault::Kill, _)) = kernel.planned {
            let _ = kernel.begin(self.id, Io::Change);
        }
        kernel.check_alive(self.id).is_ok()
    }
}

impl std::fmt::Debug for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::File { mode, bytes } = self else { return f.write_str("folder") };
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(24)]);
        write!(f, "{mode:o}, {} bytes, {start:?}", bytes.len())
    }
}
