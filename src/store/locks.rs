//! Locks on operations, files, child processes and blobs. Each is one byte of a single file.
//!
//! The kernel frees a lock exactly when its holder dies, so a paused executor counts as alive and a
//! dead one is detected at once. The file holds a random token. If somebody deletes the file, the
//! new one has another token, so a free lock in it is not mistaken for a death.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uuid::Uuid;

use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::model::{Digest, OperationId};
use crate::store::{Inheritable, LockGuard, LockName};
use crate::sys::{self, Access, Descriptor, Dir, File, ForkGuard, Lock, if_present};
use crate::wait::{WaitLimit, lock};

pub(super) const LOCKS: &str = "locks";
const FILE: &str = "live";
const TOKEN_BYTES: usize = 12;
const LOCK_LIMIT: Duration = Duration::from_secs(30);

/// Locks on the file's first bytes, to which no name is hashed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    /// Exclusive, while writing the index.
    Indexer,
    /// Shared by every handle that can write, and exclusive for a repair.
    Writer,
    /// Exclusive while pruning or repairing, and shared while copying what they would change.
    Pruner,
    /// Exclusive while syncing the log on behalf of other processes. It affects only speed.
    Syncer,
    /// Exclusive while filling the spare segment.
    Filler,
}

const FIRST_NAMED_BYTE: u64 = 16;

#[derive(Debug)]
pub(super) struct Locks {
    /// `None` in a copy of a journal that has no lock file.
    files: Option<Files>,
    path: PathBuf,
    pub(super) token: String,
    /// The bytes that this handle holds. Locks on one open file do not exclude each other, so this
    /// map keeps the handle's threads apart. A byte's value holds the pins of its blobs.
    held: Mutex<HashMap<u64, Option<Arc<LockFile>>>>,
    fork: ForkGuard,
}

type Files = (Box<dyn Dir>, Box<dyn File>);

#[derive(Debug)]
struct HeldLocks {
    locks: Arc<Locks>,
    bytes: Vec<u64>,
}

/// The lock file, opened again so that its locks are separate. They are released on drop.
#[derive(Debug)]
pub(super) struct LockFile(Box<dyn File>);

#[derive(Debug)]
struct InheritedLock(Box<dyn File>);

pub(super) fn exist(folder: &dyn Dir) -> io::Result<bool> {
    Ok(open(folder, Access::Read)?.is_some())
}

pub(super) fn create(folder: &dyn Dir) -> io::Result<()> {
    if let Some((dir, _)) = open(folder, Access::Read)? {
        // Its creator may have been killed before syncing. A power cut would then change the token.
        return dir.sync();
    }
    let random = Uuid::now_v7().simple().to_string();
    let token = &random.as_bytes()[random.len() - TOKEN_BYTES..];
    sys::install(&*folder.open_dir(LOCKS)?, "live.tmp", |file| {
        file.write_at(0, token).map(|()| FILE.to_owned())
    })
}

fn open(folder: &dyn Dir, access: Access) -> io::Result<Option<Files>> {
    if_present(folder.open_dir(LOCKS).and_then(|dir| {
        let file = dir.open_for_locks(FILE, access)?;
        Ok((dir, file))
    }))
}

impl Locks {
    /// `folder` is `path`, opened. It is `None` if that does not exist.
    pub(super) fn open(folder: Option<&dyn Dir>, path: &Path, access: Access) -> Result<Self> {
        let path = path.join(LOCKS).join(FILE);
        let files = folder.map_or(Ok(None), |folder| open(folder, access)).doing("open", &path)?;
        let mut token = [0; TOKEN_BYTES];
        if let Some((_, file)) = &files {
            file.read_at(0, &mut token).doing("read", &path)?;
        }
        let token = String::from_utf8_lossy(&token).into_owned();
        Ok(Self { files, path, token, held: Mutex::default(), fork: ForkGuard::new() })
    }

    /// The file's device and inode. Until a reboot, no other file has them while anyone has it open.
    pub(super) fn identity(&self) -> Result<Option<(u64, u64)>> {
        let stat = self.files.as_ref().map(|(_, file)| file.stat()).transpose();
        Ok(stat.doing("examine", &self.path)?.map(|stat| (stat.device, stat.inode)))
    }

    pub(super) fn try_lock(
        self: &Arc<Self>,
        names: &[LockName<'_>],
    ) -> Result<Option<Box<dyn LockGuard>>> {
        self.try_hold(names.iter().map(|&name| byte_of(name)))
    }

    pub(super) fn try_share(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn LockGuard>>> {
        let holder = self.open_another(Access::Read)?;
        for &name in names {
            if !holder.0.try_lock(&Lock::Shared(range(byte_of(name)))).doing("lock", &self.path)? {
                return Ok(None);
            }
        }
        Ok(Some(Box::new(holder)))
    }

    pub(super) fn try_become(self: &Arc<Self>, role: Role) -> Result<Option<Box<dyn LockGuard>>> {
        self.try_hold([role as u64].into_iter())
    }

    /// Takes the lock for rewriting the log. It excludes prunes too.
    pub(super) fn exclude_backups(self: &Arc<Self>) -> Result<Box<dyn LockGuard>> {
        self.try_become(Role::Pruner)?.ok_or_else(|| {
            let message = "the journal is being pruned or backed up";
            Error::new(ErrorKind::Busy, message, "try again once that has finished")
        })
    }

    /// Takes a role's lock as shared. `who` names its exclusive holder if the wait times out.
    pub(super) fn share(&self, role: Role, who: &str) -> Result<Option<LockFile>> {
        let Some(_) = &self.files else { return Ok(None) };
        let holder = self.open_another(Access::Read)?;
        self.wait_to_share(&holder, role as u64, who).map(|()| Some(holder))
    }

    pub(super) fn is_locked(&self, name: LockName<'_>) -> Result<bool> {
        let (Some((_, file)), byte) = (&self.files, byte_of(name)) else { return Ok(false) };
        let is_ours = lock(&self.held).contains_key(&byte);
        Ok(is_ours || file.is_locked(range(byte)).doing("query a lock in", &self.path)?)
    }

    pub(super) fn lock_for_children(&self, attempt: Uuid) -> Result<Box<dyn Inheritable>> {
        let file = self.reopen(|dir| dir.open(FILE, Access::Read))?;
        // Nobody locks this byte exclusively, so it cannot be refused.
        file.try_lock(&Lock::Shared(range(byte_of(LockName::Children(attempt)))))
            .doing("lock", &self.path)?;
        Ok(Box::new(InheritedLock(file)))
    }

    /// Protects a blob from a sweep while `owner` is locked or, with `None`, this handle is open.
    pub(super) fn pin(&self, owner: Option<&OperationId>, blob: Digest) -> Result<()> {
        let holder = owner.map_or(Role::Writer as u64, |id| byte_of(LockName::Operation(id)));
        let pins = match lock(&self.held).entry(holder).or_default() {
            Some(pins) => pins.clone(),
            none => none.insert(Arc::new(self.open_another(Access::Read)?)).clone(),
        };
        self.wait_to_share(&pins, byte_of_blob(blob), "a prune")
    }

    /// Locks `blobs` against pinning, and removes from the list those that are pinned already.
    pub(super) fn exclude_pins(&self, blobs: &mut Vec<Digest>) -> Result<LockFile> {
        let holder = self.open_another(Access::ReadWrite)?;
        for blob in std::mem::take(blobs) {
            let wanted = Lock::Exclusive(range(byte_of_blob(blob)));
            blobs.extend(holder.0.try_lock(&wanted).doing("lock", &self.path)?.then_some(blob));
        }
        Ok(holder)
    }

    fn wait_to_share(&self, holder: &LockFile, byte: u64, who: &str) -> Result<()> {
        let shared =
            WaitLimit::new(LOCK_LIMIT).until(|| holder.0.try_lock(&Lock::Shared(range(byte))));
        if shared.doing("lock", &self.path)? {
            return Ok(());
        }
        let message = format!("{who} has held the journal for more than {LOCK_LIMIT:?}");
        Err(Error::new(ErrorKind::Busy, message, "try again once it has finished"))
    }

    fn try_hold(
        self: &Arc<Self>,
        bytes: impl Iterator<Item = u64>,
    ) -> Result<Option<Box<dyn LockGuard>>> {
        let (_, file) = self.linked_files()?;
        let mut holder = HeldLocks { locks: self.clone(), bytes: Vec::new() };
        for byte in bytes {
            if holder.bytes.contains(&byte) {
                continue;
            }
            match lock(&self.held).entry(byte) {
                Entry::Occupied(_) => return Ok(None),
                Entry::Vacant(free) => free.insert(None),
            };
            holder.bytes.push(byte);
            if !file.try_lock(&Lock::Exclusive(range(byte))).doing("lock", &self.path)? {
                return Ok(None);
            }
        }
        Ok(Some(Box::new(holder)))
    }

    fn open_another(&self, access: Access) -> Result<LockFile> {
        self.reopen(|dir| dir.open_for_locks(FILE, access)).map(LockFile)
    }

    fn reopen(
        &self,
        open: impl FnOnce(&dyn Dir) -> io::Result<Box<dyn File>>,
    ) -> Result<Box<dyn File>> {
        let file = open(&*self.linked_files()?.0).doing("open", &self.path)?;
        // If our file is still linked, the one that was just opened is the same file.
        self.linked_files().map(|_| file)
    }

    fn linked_files(&self) -> Result<&Files> {
        if let Some(files @ (_, file)) = &self.files
            && file.has_a_name().doing("examine", &self.path)?
        {
            return Ok(files);
        }
        let message = format!("{} was deleted while the journal was open", self.path.display());
        Err(Error::new(ErrorKind::StaleHandle, message, "open the journal again"))
    }
}

impl LockGuard for HeldLocks {}

impl LockGuard for LockFile {}

impl Drop for HeldLocks {
    fn drop(&mut self) {
        let Locks { files: Some((_, file)), held, fork, .. } = &*self.locks else { return };
        if fork.is_in_child() {
            return; // The locks are the parent's, and the mutex may be locked forever.
        }
        for byte in &self.bytes {
            if let Err(error) = file.unlock(&Lock::Exclusive(range(*byte))) {
                tracing::warn!(%error, "a lock is held until the journal is closed");
            }
            let pins = lock(held).remove(byte);
            drop(pins);
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // Closing is not enough: a program that another thread is starting shares the file for a
        // moment. If this fails, closing still frees the locks.
        let _ = self.0.unlock(&Lock::Exclusive(0..u64::MAX));
    }
}

impl Inheritable for InheritedLock {
    fn descriptor(&self) -> io::Result<Descriptor<'_>> {
        self.0.descriptor()
    }
}

fn range(byte: u64) -> Range<u64> {
    byte..byte + 1
}

fn byte_of(name: LockName<'_>) -> u64 {
    match name {
        LockName::Operation(id) => hashed(b"o", id.as_str().as_bytes()),
        LockName::File(claim) => hashed(b"f", &claim.0),
        LockName::Children(attempt) => hashed(b"c", attempt.as_bytes()),
    }
}

fn byte_of_blob(blob: Digest) -> u64 {
    hashed(b"b", blob.to_string().as_bytes())
}

/// If two names hash to the same byte, they only wait for each other.
fn hashed(kind: &[u8], name: &[u8]) -> u64 {
    let mut hash = [0; 8];
    blake3::Hasher::new().update(kind).update(name).finalize_xof().fill(&mut hash);
    FIRST_NAMED_BYTE + (u64::from_le_bytes(hash) >> 2)
}
