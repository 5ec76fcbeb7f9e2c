//! Locks on operations, files and child processes: one byte each, of a single file.
//!
//! The kernel frees a lock when its holder dies and not before, so a paused executor is alive
//! and a dead one is known to be dead at once. The file holds a random token. If somebody deletes
//! it as stale, its successor has another, and a free lock there is not taken for a death.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use uuid::Uuid;

use super::home::{Home, LOCKS};
use crate::disk::{self, Access, Dir, File, Lock, if_present};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::store::{Held, Inheritable, LockName};

const FILE: &str = "live";
const TOKEN_BYTES: usize = 12;

/// Held while writing the index. No name maps to it.
const INDEXER: Range<u64> = 0..1;

#[derive(Debug)]
pub(super) struct Locks {
    /// `None` in a copy of a journal that was made without them.
    files: Option<(Box<dyn Dir>, Box<dyn File>)>,
    inode: u64,
    path: PathBuf,
    pub(super) token: String,
}

/// Each holder opens the file anew, because two locks on one open file do not exclude each other.
#[derive(Debug)]
struct Holder(Box<dyn File>);

#[derive(Debug)]
struct SharedHolder(Box<dyn File>);

pub(super) fn exist(home: &dyn Dir) -> io::Result<bool> {
    Ok(open(home)?.is_some())
}

pub(super) fn create(home: &dyn Dir) -> io::Result<()> {
    if let Some((dir, _)) = open(home)? {
        // Its maker may have been killed before syncing. A power cut would then change the token.
        return dir.sync();
    }
    let random = Uuid::now_v7().simple().to_string();
    let token = &random.as_bytes()[random.len() - TOKEN_BYTES..];
    disk::install(&*home.open_dir(LOCKS)?, "live.tmp", |file| {
        file.write_at(0, token).map(|()| FILE.to_owned())
    })
}

type Files = (Box<dyn Dir>, Box<dyn File>);

fn open(home: &dyn Dir) -> io::Result<Option<Files>> {
    if_present(home.open_dir(LOCKS).and_then(|dir| {
        let file = dir.open(FILE, Access::Read)?;
        Ok((dir, file))
    }))
}

impl Locks {
    pub(super) fn open(home: &Home) -> Result<Self> {
        let path = home.path.join(LOCKS).join(FILE);
        let files = open(&*home.dir).doing("open", &path)?;
        let (mut token, mut inode) = ([0; TOKEN_BYTES], 0);
        if let Some((_, file)) = &files {
            file.read_at(0, &mut token).doing("read", &path)?;
            inode = file.stat().doing("examine", &path)?.inode;
        }
        Ok(Self { files, inode, path, token: String::from_utf8_lossy(&token).into_owned() })
    }

    pub(super) fn try_lock(&self, names: &[LockName<'_>]) -> Result<Option<Box<dyn Held>>> {
        self.try_lock_ranges(names.iter().map(|&name| byte_of(name)))
    }

    pub(super) fn try_lock_indexer(&self) -> Result<Option<Box<dyn Held>>> {
        self.try_lock_ranges([INDEXER].into_iter())
    }

    pub(super) fn is_locked(&self, name: LockName<'_>) -> Result<bool> {
        let Some((_, file)) = &self.files else { return Ok(false) };
        file.is_locked(byte_of(name)).doing("query a lock in", &self.path)
    }

    pub(super) fn lock_for_children(&self, attempt: Uuid) -> Result<Box<dyn Inheritable>> {
        let file = self.reopen(|dir| dir.open(FILE, Access::Read))?;
        // Nobody locks this byte exclusively, so it cannot be refused.
        file.try_lock(&Lock::Shared(byte_of(LockName::Children(attempt))))
            .doing("lock", &self.path)?;
        Ok(Box::new(SharedHolder(file)))
    }

    fn try_lock_ranges(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> Result<Option<Box<dyn Held>>> {
        let holder = Holder(self.reopen(|dir| dir.open_for_locks(FILE, Access::ReadWrite))?);
        for range in ranges {
            if !holder.0.try_lock(&Lock::Exclusive(range)).doing("lock", &self.path)? {
                return Ok(None);
            }
        }
        Ok(Some(Box::new(holder)))
    }

    fn reopen(
        &self,
        open: impl FnOnce(&dyn Dir) -> io::Result<Box<dyn File>>,
    ) -> Result<Box<dyn File>> {
        if let Some((dir, _)) = &self.files
            && let Some(file) = if_present(open(&**dir)).doing("open", &self.path)?
            && file.stat().doing("examine", &self.path)?.inode == self.inode
        {
            return Ok(file);
        }
        let message = format!("{} was deleted while the journal was open", self.path.display());
        Err(Error::new(ErrorKind::StaleHandle, message, "open the journal again"))
    }
}

impl Held for Holder {}

impl Drop for Holder {
    fn drop(&mut self) {
        // Closing is not enough: a program that another thread is starting shares the file for a
        // moment. If this fails, closing still frees the locks.
        let _ = self.0.unlock(&Lock::Exclusive(0..u64::MAX));
    }
}

impl Inheritable for SharedHolder {
    fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        self.0.descriptor()
    }
}

/// Two names that share a byte take turns, and come to no other harm.
fn byte_of(name: LockName<'_>) -> Range<u64> {
    let mut hasher = blake3::Hasher::new();
    match name {
        LockName::Operation(id) => hasher.update(b"o").update(id.as_str().as_bytes()),
        LockName::File(claim) => hasher.update(b"f").update(&claim.0),
        LockName::Children(attempt) => hasher.update(b"c").update(attempt.as_bytes()),
    };
    let mut hash = [0; 8];
    hasher.finalize_xof().fill(&mut hash);
    let byte = INDEXER.end + (u64::from_le_bytes(hash) >> 2);
    byte..byte + 1
}
