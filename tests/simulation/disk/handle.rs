//! The disk seam's traits, on the simulated kernel. It has no links, owners or extended attributes.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{MutexGuard, OnceLock};

use rustix::io::Errno;

use super::kernel::{Fault, Io, Kernel};
use super::omission::omits_caller;
use super::volume::NodeId;
use super::{DataLoss, Process, SECTOR};
use crate::sys::{
    Access, DIRECTORY_LOCK, Dir, Disk, File, Kind, Lock, LockHolder, Rename, Stat, if_present,
};

#[derive(Debug)]
struct Handle {
    process: Process,
    number: usize,
    node: NodeId,
    access: Access,
    /// On Windows, the file that is locked in this directory's place.
    stand_in: OnceLock<Box<Handle>>,
}

impl Process {
    fn open(
        &self,
        io: Io,
        access: Access,
        find: impl FnOnce(&mut Kernel) -> io::Result<NodeId>,
    ) -> io::Result<Box<Handle>> {
        let mut kernel = self.kernel();
        let node = kernel.atomically(self.id, io, find)?;
        let number = kernel.open(self.id, node);
        Ok(Box::new(Handle {
            process: self.clone(),
            number,
            node,
            access,
            stand_in: OnceLock::new(),
        }))
    }
}

impl Disk for Process {
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn Dir>> {
        let path = format!("{}/.", path.display());
        Ok(self.open(Io::Read, Access::Read, |kernel| kernel.volume.walk(&path))?)
    }

    fn read_link(&self, _: &Path) -> io::Result<Option<PathBuf>> {
        Ok(None)
    }

    fn host_and_pid(&self) -> (String, u32) {
        ("simulation".to_owned(), self.id as u32)
    }
}

impl Handle {
    fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.process.kernel()
    }

    fn io<T>(&self, io: Io, work: impl FnOnce(&mut Kernel) -> io::Result<T>) -> io::Result<T> {
        self.kernel().atomically(self.process.id, io, work)
    }

    fn make(&self, kernel: &mut Kernel, name: &str, kind: Kind, mode: u32) -> io::Result<NodeId> {
        let open: Vec<_> = kernel.files.values().map(|file| file.node).collect();
        kernel.volume.create((self.node, name), kind, mode, &open)
    }

    /// The number of the open file that holds this one's locks.
    fn lockable(&self) -> io::Result<usize> {
        if let Some(stand_in) = self.stand_in.get() {
            return Ok(stand_in.number);
        }
        let io = match &self.process.machine.kernel().volume {
            volume if !volume.is_windows => return Ok(self.number),
            volume if volume.nodes.get(&self.node).is_none_or(|it| it.kind != Kind::Dir) => {
                return Ok(self.number);
            }
            volume if volume.find(self.node, DIRECTORY_LOCK).is_ok() => Io::Read,
            _ => Io::Change,
        };
        let file = self.process.open(io, Access::Read, |kernel| {
            let found = kernel.volume.find(self.node, DIRECTORY_LOCK);
            let node = found.or_else(|_| self.make(kernel, DIRECTORY_LOCK, Kind::File, 0o644))?;
            kernel.check_scanner([node], true).map(|()| node)
        })?;
        Ok(self.stand_in.get_or_init(|| file).number)
    }

    /// Writes at `offset`, or else at the end. Returns the offset after the last byte.
    fn write(&self, offset: Option<u64>, bytes: &[u8]) -> io::Result<u64> {
        assert_eq!(self.access, if offset.is_some() { Access::ReadWrite } else { Access::Append });
        let mut kernel = self.kernel();
        let mut fault = kernel.begin(self.process.id, Io::Change)?;
        let len = kernel.volume.stat(self.node).len as usize;
        let start = offset.map_or(len, |offset| offset as usize);
        let mut end = start + bytes.len();
        if let Some(fault) = fault {
            end = start + kernel.random.below(bytes.len().max(1));
            if fault == Fault::Kill || end < len {
                end = start.max(end - end % SECTOR);
            }
        }
        if let Some(capacity) = kernel.capacity {
            let most = len + capacity.saturating_sub(kernel.volume.used_bytes());
            if end > most {
                (end, kernel.has_injected_fault) = (most.max(start), true);
                fault = fault.or(Some(Fault::NoSpace { lasting: true }));
            }
        }
        if end > start {
            kernel.volume.node(self.node).content.write(start, &bytes[..end - start]);
            kernel.volume.touch(self.node, None);
        }
        fault.map_or(Ok(end as u64), |fault| Err(fault.into()))
    }

    #[track_caller]
    fn sync_file(&self, with_attributes: bool) -> io::Result<()> {
        if omits_caller(Kind::File) {
            return self.kernel().check_alive(self.process.id);
        }
        // A sync takes time. What other threads write meanwhile may come too late to be part of it.
        self.process.machine.scheduler().step(true);
        let result = self.write_back(with_attributes);
        self.process.machine.scheduler().step(true);
        result
    }

    fn write_back(&self, with_attributes: bool) -> io::Result<()> {
        let mut kernel = self.kernel();
        match kernel.begin(self.process.id, Io::Sync(self.node))? {
            Some(Fault::Kill) => return Err(Fault::Kill.into()),
            Some(fault) => {
                let mixed = DataLoss::Mixed(kernel.random.next());
                let loss = kernel.random.pick(&[DataLoss::LoseAll, mixed]);
                kernel.volume.node(self.node).content.fail_sync(self.node, loss);
                for (number, file) in &mut kernel.files {
                    if file.node == self.node {
                        file.missed_failure = *number != self.number;
                    }
                }
                return Err(fault.into());
            }
            None => {}
        }
        let node = kernel.volume.node(self.node);
        node.content.sync();
        if with_attributes {
            node.sync_attributes();
        }
        let missed_failure = std::mem::take(&mut kernel.file(self.number)?.missed_failure);
        if missed_failure { Err(Errno::IO.into()) } else { Ok(()) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.kernel().files.remove(&self.number);
    }
}

impl Dir for Handle {
    fn open_dir(&self, name: &str) -> io::Result<Box<dyn Dir>> {
        Ok(self.process.open(Io::Read, Access::Read, |kernel| {
            kernel.volume.find(kernel.volume.find(self.node, name)?, ".")
        })?)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        Ok(self.process.open(Io::Read, access, |kernel| {
            let node = kernel.volume.find(self.node, name)?;
            kernel.check_scanner([node], access == Access::Read).map(|()| node)
        })?)
    }

    fn open_for_locks(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        self.open(name, access)
    }

    fn create(&self, name: &str, mode: u32) -> io::Result<Box<dyn File>> {
        let make = |kernel: &mut Kernel| self.make(kernel, name, Kind::File, mode);
        Ok(self.process.open(Io::Change, Access::ReadWrite, make)?)
    }

    fn create_dir(&self, name: &str, mode: u32) -> io::Result<()> {
        self.io(Io::Change, |kernel| self.make(kernel, name, Kind::Dir, mode).map(drop))
    }

    fn create_link(&self, _: &str, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn read_link(&self, _: &str) -> io::Result<PathBuf> {
        Err(Errno::INVAL.into())
    }

    fn stat(&self, name: &str) -> io::Result<Option<Stat>> {
        self.io(Io::Read, |Kernel { volume, .. }| {
            Ok(if_present(volume.find(self.node, name))?.map(|node| volume.stat(node)))
        })
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.io(Io::Read, |k| Ok(k.volume.node(self.node).entries.keys().cloned().collect()))
    }

    fn rename(&self, name: &str, to: &dyn Dir, new_name: &str, how: Rename) -> io::Result<()> {
        let to: &Self = (to as &dyn Any).downcast_ref().expect("both directories are on one disk");
        let (from, to) = ((self.node, name), (to.node, new_name));
        self.io(Io::Change, |kernel| {
            kernel.check_rename(from, to, how)?;
            kernel.volume.rename(from, to, how)
        })
    }

    fn link(&self, _: &str, _: &dyn Dir, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn is_mount_point(&self, name: &str) -> io::Result<bool> {
        Ok(name == "mounted")
    }

    fn is_writable_or_ours(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn remove_file(&self, name: &str) -> io::Result<()> {
        self.io(Io::Change, |kernel| {
            kernel.check_scanner([kernel.volume.find(self.node, name)?], false)?;
            kernel.volume.remove(self.node, name, Kind::File)
        })
    }

    fn remove_dir(&self, name: &str) -> io::Result<()> {
        self.io(Io::Change, |kernel| kernel.volume.remove(self.node, name, Kind::Dir))
    }

    fn sync(&self) -> io::Result<()> {
        if omits_caller(Kind::Dir) {
            return self.kernel().check_alive(self.process.id);
        }
        self.io(Io::Change, |kernel| {
            kernel.volume.sync_dir(self.node);
            Ok(())
        })
    }

    fn shared_file_system(&self) -> io::Result<Option<&'static str>> {
        self.io(Io::Read, |_| Ok(None))
    }

    fn keep_owner(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl File for Handle {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.io(Io::Read, |kernel| {
            let bytes = kernel.volume.node(self.node).content.bytes();
            let rest = bytes.get(offset as usize..).unwrap_or_default();
            let len = rest.len().min(buffer.len());
            buffer[..len].copy_from_slice(&rest[..len]);
            Ok(len)
        })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(Some(offset), bytes).map(drop)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        self.write(None, bytes)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.io(Io::Change, |kernel| {
            kernel.volume.node(self.node).content.set_len(len as usize);
            kernel.volume.touch(self.node, None);
            Ok(())
        })
    }

    fn sync_data(&self) -> io::Result<()> {
        self.sync_file(false)
    }

    fn sync_all(&self) -> io::Result<()> {
        self.sync_file(true)
    }

    fn stat(&self) -> io::Result<Stat> {
        self.io(Io::Read, |kernel| Ok(kernel.volume.stat(self.node)))
    }

    fn is_at(&self, path: &Path) -> io::Result<Option<bool>> {
        self.io(Io::Read, |kernel| {
            let found = if_present(kernel.volume.walk(&path.to_string_lossy()))?;
            Ok(found.map(|node| node == self.node))
        })
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.io(Io::Change, |kernel| {
            kernel.volume.touch(self.node, Some(mode));
            Ok(())
        })
    }

    fn set_owner(&self, _: u32, _: u32) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn extended_attributes(&self) -> io::Result<BTreeMap<String, Vec<u8>>> {
        self.io(Io::Read, |_| Ok(BTreeMap::new()))
    }

    fn set_extended_attribute(&self, _: &str, _: Option<&[u8]>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn try_lock(&self, lock: &Lock) -> io::Result<bool> {
        let number = self.lockable()?;
        let ((range, exclusive), mut kernel) = (extent(lock), self.kernel());
        if kernel.is_blocked(number, &range, exclusive)? {
            drop(kernel);
            self.process.machine.turns().refuse();
            return Ok(false);
        }
        let file = kernel.file(number)?;
        file.unlock(&range);
        file.locks.push((range, exclusive));
        Ok(true)
    }

    fn unlock(&self, lock: &Lock) -> io::Result<()> {
        let number = self.lockable()?;
        self.kernel().file(number).map(|file| file.unlock(&extent(lock).0))
    }

    fn is_locked(&self, range: Range<u64>) -> io::Result<bool> {
        let is_locked = self.kernel().is_blocked(self.number, &range, true)?;
        if is_locked {
            self.process.machine.turns().refuse();
        }
        Ok(is_locked)
    }

    fn lock_holder(&self) -> Option<LockHolder> {
        None
    }

    fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn extent(lock: &Lock) -> (Range<u64>, bool) {
    match lock {
        Lock::Whole => (0..u64::MAX, true),
        Lock::Exclusive(range) => (range.clone(), true),
        Lock::Shared(range) => (range.clone(), false),
    }
}
