//! Two locks for each name: a kernel lock on this machine, and an advisory lock on the server.
//!
//! The advisory lock excludes other machines, but ends with the connection, so a free one proves
//! nothing. A free kernel lock proves that its holder is dead, but only on this machine.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::pool::{Lease, Pool};
use super::schema::{key, key_of_operation};
use crate::error::{IoContext as _, Result};
use crate::model::{Digest, Host, OperationId};
use crate::store::local::{Mode, Settings, create_dirs};
use crate::store::{LockGuard, LockName, locks};
use crate::sys::{Access, Dir, Disk, Lock, boot_id, if_present, unless_present};
use crate::wait::{WaitLimit, lock};

const CREATION_LIMIT: Duration = Duration::from_secs(30);

const IS_LOCKED: &str = "
    SELECT FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 1
      AND (classid::bigint << 32 | objid::bigint) = $1";

#[derive(Debug)]
pub(super) struct Locks {
    pub(super) kernel: Arc<locks::Locks>,
    /// The lock file's token, `@`, and a hash of the host, the boot and the file's inode. The token
    /// alone is not enough, since a copy of the machine's image has the same one.
    pub(super) set: String,
    host: String,
    pool: Arc<Pool>,
    /// The slot of the session that holds each lock.
    slots: Mutex<HashMap<i64, usize>>,
}

#[derive(Debug)]
pub(super) struct HeldLocks {
    pub(super) lease: Lease,
    keys: Vec<i64>,
    locks: Arc<Locks>,
    /// Released after the advisory locks, so that the next holder on this machine finds them free.
    _kernel: Box<dyn LockGuard>,
}

impl Locks {
    pub(super) fn open(disk: &dyn Disk, pool: Arc<Pool>, settings: &Settings) -> Result<Arc<Self>> {
        let name = pool.journal.to_string();
        let path = pool.address.locks.join(&name);
        let (dir, access) = match settings.mode {
            Mode::ReadOnly => {
                (if_present(disk.open_dir(&path)).doing("open", &path)?, Access::Read)
            }
            _ => {
                let dir = create_dirs(disk, &pool.address.locks).and_then(|mut above| {
                    above.keep_owner()?;
                    unless_present(above.create_dir(&name, 0o700))?;
                    let dir = above.open_dir(&name)?;
                    set_up(&*dir).map(|()| dir)
                });
                let hint = "name a folder for this machine's locks with `locks=` in the URL";
                let dir = dir.doing("create", &path).map_err(|error| error.with_hint(hint))?;
                (Some(dir), Access::ReadWrite)
            }
        };
        let kernel = Arc::new(locks::Locks::open(dir.as_deref(), &path, access)?);
        let (host, _) = disk.host_and_pid();
        let identity = format!("{:?}", (&host, boot_id(), kernel.identity()?));
        let set = format!("{}@{:.16}", kernel.token, Digest::of(identity.as_bytes()));
        Ok(Arc::new(Self { kernel, set, host, pool, slots: Mutex::default() }))
    }

    pub(super) fn try_lock(
        self: &Arc<Self>,
        names: &[LockName<'_>],
    ) -> Result<Option<Box<dyn LockGuard>>> {
        let Some(holder) = self.try_lock_here(names)? else { return Ok(None) };
        let is_held =
            holder.keys.is_empty() || holder.lease.run(|session| session.try_lock(&holder.keys))?;
        Ok(is_held.then(|| Box::new(holder) as _))
    }

    /// Takes only the kernel locks. The caller must then take the advisory locks.
    pub(super) fn try_lock_here(
        self: &Arc<Self>,
        names: &[LockName<'_>],
    ) -> Result<Option<HeldLocks>> {
        self.pool.check_not_forked()?;
        Ok(self.kernel.try_lock(names)?.map(|kernel| {
            let lease = self.pool.lease();
            let keys = Vec::from_iter(names.iter().filter_map(|&name| self.key_of(name)));
            lock(&self.slots).extend(keys.iter().map(|&key| (key, lease.slot())));
            HeldLocks { lease, keys, locks: self.clone(), _kernel: kernel }
        }))
    }

    pub(super) fn is_locked(&self, name: LockName<'_>) -> Result<bool> {
        match (self.kernel.is_locked(name)?, self.key_of(name)) {
            (false, Some(key)) => Ok(!self.pool.query(IS_LOCKED, &[&key])?.is_empty()),
            (is_locked, _) => Ok(is_locked),
        }
    }

    /// An operation's lock key, and a lease on the session that holds the lock, or else on any.
    pub(super) fn session_of(&self, id: &OperationId) -> Result<(i64, Lease)> {
        self.pool.check_not_forked()?;
        let key = key_of_operation(self.pool.journal, id);
        let slot = lock(&self.slots).get(&key).copied();
        Ok((key, slot.map_or_else(|| self.pool.lease(), |slot| self.pool.lease_slot(slot))))
    }

    /// Whether `host` is this machine, which may have been rebooted since.
    pub(super) fn is_here(&self, host: &Host) -> bool {
        // An attempt that was imported from a local journal has only a host name to compare.
        let token = host.token_among_several();
        host.name == self.host && token.is_none_or(|token| token == self.kernel.token)
    }

    /// The advisory lock's key. `None` for a lock that concerns only this machine.
    fn key_of(&self, name: LockName<'_>) -> Option<i64> {
        let journal = self.pool.journal;
        let shares_files = !self.pool.address.shared_roots.is_empty();
        match name {
            LockName::Operation(id) => Some(key_of_operation(journal, id)),
            LockName::File(claim) => shares_files.then(|| key(journal, b'f', &claim.0)),
            LockName::Children(_) => None,
        }
    }
}

fn set_up(dir: &dyn Dir) -> io::Result<()> {
    if locks::exist(dir)? {
        return Ok(());
    }
    let turn = dir.open_for_locks(".", Access::Read)?;
    if !WaitLimit::new(CREATION_LIMIT).until(|| turn.try_lock(&Lock::Whole))? {
        return Err(io::ErrorKind::TimedOut.into());
    }
    unless_present(dir.create_dir(locks::LOCKS, 0o700))?;
    locks::create(dir).and(turn.unlock(&Lock::Whole))
}

impl LockGuard for HeldLocks {}

impl Drop for HeldLocks {
    fn drop(&mut self) {
        // In a forked child the locks belong to the parent, and the mutexes may be locked forever.
        if self.locks.pool.check_not_forked().is_ok() {
            self.lease.unlock(&self.keys);
            let mut slots = lock(&self.locks.slots);
            self.keys.iter().for_each(|key| _ = slots.remove(key));
        }
    }
}
