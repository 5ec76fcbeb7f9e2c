//! What the simulated kernel does differently as Windows.
//!
//! - It cannot exchange two names, or replace a folder. It keeps no birth time.
//! - It cannot rename a folder while anything below it is open.
//! - A folder's lock is on a file in it, which the first lock creates.
//! - A scanner can hold a file, and the locks of a dead process can stay for a while.
//!   `EBUSY` stands for a sharing violation that has outlasted the retries.
//!
//! Durability is as elsewhere. Microsoft documents that a flush saves the file or the folder that it
//! is given. It documents no order among unflushed changes, and nothing about a flush that failed.

use std::io;

use rustix::io::Errno;

use super::kernel::{Fault, Kernel};
use super::volume::NodeId;
use crate::sys::{Kind, Rename};

impl Kernel {
    pub(super) fn check_rename(
        &mut self,
        from: (NodeId, &str),
        to: (NodeId, &str),
        how: Rename,
    ) -> io::Result<()> {
        if !self.volume.is_windows {
            return Ok(());
        }
        if how == Rename::Exchange {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let moved = self.volume.find(from.0, from.1)?;
        let replaced = self.volume.find(to.0, to.1).ok().filter(|_| how == Rename::Replace);
        let below = self.volume.below(moved);
        if replaced.is_some_and(|id| self.volume.nodes[&id].kind == Kind::Dir) {
            return Err(Errno::ACCESS.into());
        }
        if self.files.values().any(|file| below.contains(&file.node)) {
            return Err(Errno::BUSY.into());
        }
        self.check_scanner(below.into_iter().chain([moved]).chain(replaced), false)
    }

    /// Fails if the scanner holds a file among `nodes`, or takes hold of one now.
    pub(super) fn check_scanner(
        &mut self,
        nodes: impl IntoIterator<Item = NodeId>,
        only_reads: bool,
    ) -> io::Result<()> {
        let Some((fault @ Fault::Scanner { takes_all, blocks_reading }, to_pass)) = self.planned
        else {
            return Ok(());
        };
        let is_file = |id: &NodeId| self.volume.nodes[id].kind == Kind::File;
        let files = Vec::from_iter(nodes.into_iter().filter(is_file));
        if files.is_empty() || only_reads && !blocks_reading {
            return Ok(());
        }
        if to_pass > 0 {
            self.planned = Some((fault, to_pass - 1));
            return Ok(());
        }
        let held = *self.scanned.get_or_insert(self.random.pick(&files));
        self.has_injected_fault = true;
        if takes_all || files.contains(&held) { Err(fault.into()) } else { Ok(()) }
    }
}
