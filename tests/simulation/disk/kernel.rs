//! Processes, their open files and locks, and the faults that are planned for them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use rustix::io::Errno;

use super::volume::{NodeId, Volume};
use crate::simulation::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The process dies. Only changes count as I/O: dying before a read leaves the same disk.
    Kill,
    /// Any I/O fails with `EIO`, and may have been carried out in whole or in part.
    Io { lasting: bool },
    /// A change fails with `ENOSPC`.
    NoSpace { lasting: bool },
    /// On Windows, another program holds a file, which then cannot be renamed, removed or opened for
    /// writing. Only those calls count as I/O. It holds one file, or every file from then on.
    Scanner { takes_all: bool, blocks_reading: bool },
}

/// How often a dead process's lock can be in the way before it is freed.
const MOST_LATE_REFUSALS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Io {
    Read,
    Change,
    /// A change that syncs this file.
    Sync(NodeId),
}

#[derive(Debug)]
pub(super) struct Kernel {
    pub(super) volume: Volume,
    pub(super) living: BTreeSet<usize>,
    pub(super) files: BTreeMap<usize, OpenFile>,
    /// A fault, and how many I/Os pass before it.
    pub(super) planned: Option<(Fault, usize)>,
    /// If set, the fault counts only the syncs of files in this directory.
    pub(super) target_dir: Option<NodeId>,
    pub(super) has_injected_fault: bool,
    /// The most bytes that files may hold.
    pub(super) capacity: Option<usize>,
    /// The file that the scanner took first.
    pub(super) scanned: Option<NodeId>,
    pub(super) frees_locks_late: bool,
    /// The files of dead processes, each with how often its locks will still be in the way.
    pub(super) late_locks: Vec<(OpenFile, usize)>,
    pub(super) random: Random,
    pub(super) ios: usize,
    issued: usize,
}

#[derive(Debug)]
pub(super) struct OpenFile {
    pub(super) process: usize,
    pub(super) node: NodeId,
    /// Whether a sync has failed that this file has not been told of.
    pub(super) missed_failure: bool,
    /// Each range, and whether it is held exclusively.
    pub(super) locks: Vec<(Range<u64>, bool)>,
}

impl Kernel {
    pub(super) fn new(volume: Volume) -> Self {
        let (living, files, random) = (BTreeSet::new(), BTreeMap::new(), Random::new(0));
        let (planned, capacity, has_injected_fault) = (None, None, false);
        Self {
            volume,
            living,
            files,
            planned,
            target_dir: None,
            has_injected_fault,
            capacity,
            scanned: None,
            frees_locks_late: false,
            late_locks: Vec::new(),
            random,
            ios: 0,
            issued: 0,
        }
    }

    pub(super) fn new_number(&mut self) -> usize {
        self.issued += 1;
        self.issued
    }

    pub(super) fn kill(&mut self, process: usize) {
        self.living.remove(&process);
        for (_, file) in self.files.extract_if(.., |_, file| file.process == process) {
            if self.frees_locks_late {
                self.late_locks.push((file, self.random.below(MOST_LATE_REFUSALS + 1)));
            }
        }
    }

    /// A dead process's code runs on in the test, but nothing that it does has any effect.
    pub(super) fn check_alive(&self, process: usize) -> io::Result<()> {
        if self.living.contains(&process) { Ok(()) } else { Err(Errno::SRCH.into()) }
    }

    /// Counts an I/O, and returns the fault to inject at it.
    pub(super) fn begin(&mut self, process: usize, io: Io) -> io::Result<Option<Fault>> {
        self.check_alive(process)?;
        self.ios += 1;
        let Some((fault, to_pass)) = self.planned else { return Ok(None) };
        let is_on_target = self.target_dir.is_none_or(|dir| {
            self.volume.nodes[&dir].entries.values().any(|&file| io == Io::Sync(file))
        });
        let counts = match fault {
            Fault::Io { .. } => true,
            Fault::Kill | Fault::NoSpace { .. } => io != Io::Read,
            Fault::Scanner { .. } => false,
        };
        if !is_on_target || !counts {
            return Ok(None);
        }
        if to_pass > 0 {
            self.planned = Some((fault, to_pass - 1));
            return Ok(None);
        }
        self.has_injected_fault = true;
        match fault {
            Fault::Io { lasting: true }
            | Fault::NoSpace { lasting: true }
            | Fault::Scanner { .. } => {}
            Fault::Io { .. } | Fault::NoSpace { .. } => self.planned = None,
            Fault::Kill => {
                self.planned = None;
                self.kill(process);
            }
        }
        Ok(Some(fault))
    }

    /// An I/O that happens whole or not at all.
    pub(super) fn atomically<T>(
        &mut self,
        process: usize,
        io: Io,
        work: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(fault) = self.begin(process, io)? else { return work(self) };
        if io == Io::Change && matches!(fault, Fault::Io { .. }) && self.random.one_in(2) {
            work(self)?;
        }
        Err(fault.into())
    }

    pub(super) fn open(&mut self, process: usize, node: NodeId) -> usize {
        let number = self.new_number();
        let file = OpenFile { process, node, missed_failure: false, locks: Vec::new() };
        self.files.insert(number, file);
        number
    }

    pub(super) fn file(&mut self, number: usize) -> io::Result<&mut OpenFile> {
        self.files.get_mut(&number).ok_or(Errno::SRCH.into())
    }

    /// Whether another open file holds a lock that is in the way of this one.
    pub(super) fn is_blocked(
        &mut self,
        number: usize,
        range: &Range<u64>,
        exclusive: bool,
    ) -> io::Result<bool> {
        let node = self.file(number)?.node;
        let blocks = |file: &OpenFile| file.node == node && file.is_in_the_way(range, exclusive);
        if let Some((_, left)) = self.late_locks.iter_mut().find(|it| it.1 > 0 && blocks(&it.0)) {
            *left -= 1;
            self.has_injected_fault = true;
            return Ok(true);
        }
        Ok(self.files.iter().any(|(other, file)| *other != number && blocks(file)))
    }
}

impl OpenFile {
    fn is_in_the_way(&self, range: &Range<u64>, exclusive: bool) -> bool {
        self.locks.iter().any(|(held, held_exclusively)| {
            held.start < range.end && range.start < held.end && (exclusive || *held_exclusively)
        })
    }

    pub(super) fn unlock(&mut self, range: &Range<u64>) {
        let remains = |(held, exclusive): (Range<u64>, bool)| {
            [held.start..held.end.min(range.start), held.start.max(range.end)..held.end]
                .map(|part| (part, exclusive))
        };
        let parts = self.locks.drain(..).flat_map(remains);
        self.locks = parts.filter(|(part, _)| !part.is_empty()).collect();
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Kill => Errno::SRCH,
            Fault::Io { .. } => Errno::IO,
            Fault::NoSpace { .. } => Errno::NOSPC,
            Fault::Scanner { .. } => Errno::BUSY,
        }
        .into()
    }
}
