//! The [`Disk`] interface over the real file system, on Linux and macOS.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Seek as _, Write as _};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{self as sys, AtFlags, Mode, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;
use uuid::Uuid;

#[cfg(target_os = "linux")]
use super::futex::SharedPage;
#[cfg(target_os = "macos")]
use super::macos::access_list;
use crate::sys::disk::{Access, Dir, Disk, File, Lock, Rename, Stat, UNOWNED_PREFIX, if_present};
use crate::sys::fork::ClosedOnFork;
use crate::sys::holder::LockHolder;

/// macOS sets these attributes itself, and lets no program set or remove them.
const SYSTEM_ATTRIBUTES: &[&str] =
    if cfg!(target_os = "macos") { &["com.apple.macl", "com.apple.provenance"] } else { &[] };

#[derive(Debug)]
pub(crate) struct SystemDisk;

#[derive(Debug)]
struct SystemDir(std::fs::File, Option<Owner>);

#[derive(Debug)]
struct SystemFile {
    file: Descriptor,
    /// The device and the inode, once they have been asked for.
    identity: OnceLock<(u64, u64)>,
    #[cfg(target_os = "linux")]
    first_page: OnceLock<Option<SharedPage>>,
}

#[derive(Debug)]
enum Descriptor {
    Plain(std::fs::File),
    ForLocks(ClosedOnFork<std::fs::File>),
}

impl Disk for SystemDisk {
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn Dir>> {
        let fd = sys::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Box::new(SystemDir(fd.into(), None)))
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        use io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
        match std::fs::read_link(path) {
            Err(error) if matches!(error.kind(), InvalidInput | NotADirectory | NotFound) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn host_and_pid(&self) -> (String, u32) {
        (rustix::system::uname().nodename().to_string_lossy().into_owned(), std::process::id())
    }
}

/// A change of mode removes no entry from an access list here, so the old mode restores all of it.
pub(crate) fn is_limit_beyond_mode(_name: &str, _value: &[u8]) -> bool {
    false
}

/// The mode that a file with the mode `old` has after it is given `new`.
pub(crate) fn settable_mode(_old: u32, new: u32) -> u32 {
    new
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Gives `new` the owner and group of the file that it replaces, as far as this user may.
#[cfg(feature = "cli")]
pub(crate) fn keep_owner(new: &std::fs::File, old: &Path) -> io::Result<()> {
    let old = old.metadata()?;
    match std::os::unix::fs::fchown(new, is_root().then(|| old.uid()), Some(old.gid())) {
        Err(error) if is_root() && new.metadata()?.uid() != old.uid() => Err(error),
        _ => Ok(()),
    }
}

impl SystemDir {
    fn open_with(&self, name: &str, flags: OFlags, mode: u32) -> io::Result<std::fs::File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(sys::openat(&self.0, name, flags, Mode::from_raw_mode(mode as _))?.into())
    }

    fn open_existing(&self, name: &str, access: Access) -> io::Result<std::fs::File> {
        let flags = match access {
            Access::Read => OFlags::RDONLY,
            Access::ReadWrite => OFlags::RDWR,
            Access::Append => OFlags::RDWR | OFlags::APPEND,
        };
        self.open_with(name, flags | OFlags::NOFOLLOW, 0)
    }
}

impl Dir for SystemDir {
    fn open_dir(&self, name: &str) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(Self(self.open_with(name, OFlags::DIRECTORY | OFlags::NOFOLLOW, 0)?, self.1)))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        Ok(SystemFile::boxed(Descriptor::Plain(self.open_existing(name, access)?)))
    }

    fn open_for_locks(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let file = ClosedOnFork::open(|| self.open_existing(name, access))?;
        Ok(SystemFile::boxed(Descriptor::ForLocks(file)))
    }

    fn create(&self, name: &str, mode: u32) -> io::Result<Box<dyn File>> {
        let create =
            |name: &str| self.open_with(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, mode);
        let file = match self.1 {
            Some(owner) => owner.create(&self.0, name, create)?,
            None => create(name)?,
        };
        Ok(SystemFile::boxed(Descriptor::Plain(file)))
    }

    fn create_dir(&self, name: &str, mode: u32) -> io::Result<()> {
        let create = |name: &str| sys::mkdirat(&self.0, name, Mode::from_raw_mode(mode as _));
        let Some(owner) = self.1 else { return Ok(create(name)?) };
        let create_and_open = |name: &str| {
            create(name)?;
            self.open_with(name, OFlags::DIRECTORY | OFlags::NOFOLLOW, 0)
        };
        owner.create(&self.0, name, create_and_open).map(drop)
    }

    fn create_link(&self, name: &str, target: &Path) -> io::Result<()> {
        sys::symlinkat(target, &self.0, name).map_err(to_error)
    }

    fn read_link(&self, name: &str) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(sys::readlinkat(&self.0, name, Vec::new())?.into_bytes()).into())
    }

    #[cfg(target_os = "linux")]
    fn stat(&self, name: &str) -> io::Result<Option<Stat>> {
        // Opens the name itself, link or not, because std reads birth times wherever it can.
        let file = if_present(self.open_with(name, OFlags::PATH | OFlags::NOFOLLOW, 0))?;
        file.map(|file| stat(&file)).transpose()
    }

    /// Opening the name would fail on a socket or an unreadable file, and wake a pipe's writer.
    #[cfg(target_os = "macos")]
    fn stat(&self, name: &str) -> io::Result<Option<Stat>> {
        let found = sys::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW);
        if_present(found.map(|found| from_raw(&found)).map_err(Into::into))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in sys::Dir::read_from(&self.0)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    fn rename(&self, name: &str, to: &dyn Dir, new_name: &str, how: Rename) -> io::Result<()> {
        let Self(to, _) =
            (to as &dyn Any).downcast_ref().expect("both directories are on one disk");
        let flags = match how {
            Rename::Replace => return Ok(sys::renameat(&self.0, name, to, new_name)?),
            Rename::NoReplace => RenameFlags::NOREPLACE,
            Rename::Exchange => RenameFlags::EXCHANGE,
        };
        sys::renameat_with(&self.0, name, to, new_name, flags).map_err(|errno| match errno {
            Errno::INVAL | Errno::NOSYS | Errno::NOTSUP => io::Error::new(
                io::ErrorKind::Unsupported,
                "this file system cannot rename without the risk of overwriting",
            ),
            other => other.into(),
        })
    }

    fn link(&self, name: &str, to: &dyn Dir, new_name: &str) -> io::Result<()> {
        let Self(to, _) =
            (to as &dyn Any).downcast_ref().expect("both directories are on one disk");
        sys::linkat(&self.0, name, to, new_name, AtFlags::empty()).map_err(to_error)
    }

    fn is_mount_point(&self, name: &str) -> io::Result<bool> {
        #[cfg(target_os = "linux")]
        if let Ok(found) =
            sys::statx(&self.0, name, AtFlags::SYMLINK_NOFOLLOW, sys::StatxFlags::empty())
            && found.stx_attributes_mask.contains(sys::StatxAttributes::MOUNT_ROOT)
        {
            return Ok(found.stx_attributes.contains(sys::StatxAttributes::MOUNT_ROOT));
        }
        // Before Linux 5.8, only a mount of another file system can be told.
        let device = self.0.metadata()?.dev();
        Ok(self.stat(name)?.is_some_and(|stat| stat.device != device))
    }

    fn is_writable_or_ours(&self) -> io::Result<bool> {
        let rights = sys::Access::WRITE_OK | sys::Access::EXEC_OK;
        Ok(self.0.metadata()?.uid() == rustix::process::geteuid().as_raw()
            || sys::accessat(&self.0, ".", rights, AtFlags::EACCESS).is_ok())
    }

    fn remove_file(&self, name: &str) -> io::Result<()> {
        Ok(sys::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    fn remove_dir(&self, name: &str) -> io::Result<()> {
        Ok(sys::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }

    fn sync(&self) -> io::Result<()> {
        or_plain_sync(self.0.sync_all(), &self.0)
    }

    fn shared_file_system(&self) -> io::Result<Option<&'static str>> {
        Ok(name_if_shared(&sys::fstatfs(&self.0)?))
    }

    fn keep_owner(&mut self) -> io::Result<()> {
        self.1 = Owner::to_keep(&self.0)?;
        Ok(())
    }
}

impl SystemFile {
    fn boxed(file: Descriptor) -> Box<dyn File> {
        Box::new(Self {
            file,
            identity: OnceLock::new(),
            #[cfg(target_os = "linux")]
            first_page: OnceLock::new(),
        })
    }

    #[cfg(target_os = "linux")]
    fn first_page(&self) -> Option<&SharedPage> {
        self.first_page.get_or_init(|| SharedPage::of(self.get().ok()?)).as_ref()
    }

    fn get(&self) -> io::Result<&std::fs::File> {
        match &self.file {
            Descriptor::Plain(file) => Ok(file),
            Descriptor::ForLocks(file) => file.get(),
        }
    }

    /// Runs an open-file-description lock command. Returns the lock type that the kernel leaves.
    #[allow(unsafe_code)]
    fn range_lock(&self, command: i32, kind: i16, range: &Range<u64>) -> io::Result<i16> {
        // SAFETY: `flock` is plain integers, and these commands require `l_pid` to be zero.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind;
        lock.l_whence = libc::SEEK_SET as _;
        lock.l_start = range.start.try_into().map_err(io::Error::other)?;
        if range.end != u64::MAX {
            lock.l_len = (range.end - range.start).try_into().map_err(io::Error::other)?;
        }
        // SAFETY: the descriptor is open, and the command takes a pointer to one `flock`.
        match unsafe { libc::fcntl(self.get()?.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type),
        }
    }
}

impl File for SystemFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.get()?.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.get()?.write_all_at(bytes, offset)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        self.get()?.write_all(bytes)?;
        self.get()?.stream_position()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.get()?.set_len(len)
    }

    fn sync_data(&self) -> io::Result<()> {
        or_plain_sync(self.get()?.sync_data(), self.get()?)
    }

    fn sync_all(&self) -> io::Result<()> {
        or_plain_sync(self.get()?.sync_all(), self.get()?)
    }

    fn stat(&self) -> io::Result<Stat> {
        stat(self.get()?)
    }

    fn is_at(&self, path: &Path) -> io::Result<Option<bool>> {
        let ours = match self.identity.get() {
            Some(known) => *known,
            None => {
                let metadata = self.get()?.metadata()?;
                *self.identity.get_or_init(|| (metadata.dev(), metadata.ino()))
            }
        };
        match identity_at(path) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            found => Ok(Some(found? == ours)),
        }
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.get()?.set_permissions(std::fs::Permissions::from_mode(mode))
    }

    fn set_owner(&self, uid: u32, gid: u32) -> io::Result<()> {
        std::os::unix::fs::fchown(self.get()?, Some(uid), Some(gid))
    }

    fn extended_attributes(&self) -> io::Result<BTreeMap<String, Vec<u8>>> {
        use xattr::FileExt as _;
        let names = match self.get()?.list_xattr() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => {
                return Ok(BTreeMap::new());
            }
            names => names?,
        };
        let mut attributes = BTreeMap::new();
        for name in names.filter(|name| !SYSTEM_ATTRIBUTES.iter().any(|it| name == *it)) {
            let value = self.get()?.get_xattr(&name)?;
            let name = String::from_utf8(name.into_vec()).map_err(io::Error::other)?;
            attributes.extend(value.map(|value| (name, value)));
        }
        #[cfg(target_os = "macos")]
        if let Some(list) = access_list::read(self.descriptor()?)? {
            attributes.insert(access_list::ATTRIBUTE.to_owned(), list);
        }
        Ok(attributes)
    }

    fn set_extended_attribute(&self, name: &str, value: Option<&[u8]>) -> io::Result<()> {
        #[cfg(target_os = "macos")]
        if name == access_list::ATTRIBUTE {
            return access_list::write(self.descriptor()?, value);
        }
        match value {
            Some(value) => sys::fsetxattr(self.get()?, name, value, XattrFlags::empty()),
            None => sys::fremovexattr(self.get()?, name),
        }
        .map_err(to_error)
    }

    fn try_lock(&self, lock: &Lock) -> io::Result<bool> {
        let set = |kind, range| self.range_lock(libc::F_OFD_SETLK, kind, range).map(drop);
        let locked = match lock {
            Lock::Whole => fs2::FileExt::try_lock_exclusive(self.get()?),
            Lock::Exclusive(range) => set(libc::F_WRLCK as _, range),
            Lock::Shared(range) => set(libc::F_RDLCK as _, range),
        };
        match locked {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn unlock(&self, lock: &Lock) -> io::Result<()> {
        match lock {
            Lock::Whole => fs2::FileExt::unlock(self.get()?),
            Lock::Exclusive(range) | Lock::Shared(range) => {
                self.range_lock(libc::F_OFD_SETLK, libc::F_UNLCK as _, range).map(drop)
            }
        }
    }

    #[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
    fn is_locked(&self, range: Range<u64>) -> io::Result<bool> {
        let found = self.range_lock(libc::F_OFD_GETLK, libc::F_WRLCK as _, &range)?;
        Ok(found != libc::F_UNLCK as i16)
    }

    fn lock_holder(&self) -> Option<LockHolder> {
        LockHolder::of(&self.get().ok()?.metadata().ok()?)
    }

    #[cfg(target_os = "linux")]
    fn await_change(&self, offset: u64, expected: [u8; 4], limit: std::time::Duration) {
        if !self.first_page().is_some_and(|page| page.wait(offset, expected, limit)) {
            crate::sys::disk::pause_for_part_of(limit);
        }
    }

    #[cfg(target_os = "linux")]
    fn wake_waiters(&self, offset: u64) {
        self.first_page().inspect(|page| page.wake_all(offset));
    }

    fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.get()?.as_fd())
    }
}

/// On macOS, std syncs with `F_FULLFSYNC`, which also empties the drive's cache. A network volume
/// may refuse that, and `fsync` then hands the data to its server. On a local disk `fsync` would
/// not survive a power cut, so there the error stands.
fn or_plain_sync(synced: io::Result<()>, file: &std::fs::File) -> io::Result<()> {
    let refusals = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
    match synced {
        Err(error)
            if cfg!(target_os = "macos")
                && Errno::from_io_error(&error).is_some_and(|it| refusals.contains(&it))
                && name_if_shared(&sys::fstatfs(file)?).is_some() =>
        {
            Ok(sys::fsync(file)?)
        }
        other => other,
    }
}

/// macOS has two codes for "not supported", and `ErrorKind::Unsupported` covers only one.
fn to_error(errno: Errno) -> io::Error {
    if errno == Errno::NOTSUP { Errno::OPNOTSUPP } else { errno }.into()
}

/// The device and the inode at a path.
fn identity_at(path: &Path) -> Result<(u64, u64), Errno> {
    // Do not ask for times. Once they have been read, Linux updates them at the very next write.
    #[cfg(target_os = "linux")]
    match sys::statx(sys::CWD, path, AtFlags::empty(), sys::StatxFlags::INO) {
        Err(Errno::NOSYS) => {}
        found => {
            return found.map(|it| (sys::makedev(it.stx_dev_major, it.stx_dev_minor), it.stx_ino));
        }
    }
    sys::stat(path).map(|found| (found.st_dev as _, found.st_ino as _))
}

#[cfg(target_os = "macos")]
fn stat(file: &std::fs::File) -> io::Result<Stat> {
    Ok(from_raw(&sys::fstat(file)?))
}

/// A program can change a birth time here. The file then counts as a copy of itself, which is safe.
#[cfg(target_os = "macos")]
fn from_raw(found: &sys::Stat) -> Stat {
    let status = super::tree::status(found);
    let born = found.st_birthtime.checked_mul(1_000_000_000);
    Stat {
        kind: status.kind,
        device: found.st_dev as u64,
        inode: status.inode,
        born: born.and_then(|it| it.checked_add(found.st_birthtime_nsec)).filter(|&it| it > 0),
        changed: status.changed,
        len: status.len,
        links: found.st_nlink.into(),
        mode: status.mode.into(),
        uid: found.st_uid,
        gid: found.st_gid,
    }
}

#[cfg(target_os = "linux")]
fn stat(file: &std::fs::File) -> io::Result<Stat> {
    use std::time::UNIX_EPOCH;

    use crate::sys::disk::Kind;

    let metadata = file.metadata()?;
    let kind = match metadata.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Dir,
        kind if kind.is_symlink() => Kind::Link,
        _ => Kind::Special,
    };
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(Stat {
        kind,
        device: metadata.dev(),
        inode: metadata.ino(),
        born: born.and_then(|age| age.as_nanos().try_into().ok()).filter(|&nanos| nanos != 0),
        changed: metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec()),
        len: metadata.len(),
        links: metadata.nlink(),
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        gid: metadata.gid(),
    })
}

/// Gives the files that root makes in a user's folder to that user.
///
/// A journal's files can be read by their owner alone. One that belonged to root would lock the
/// user out of their own journal.
#[derive(Clone, Copy, Debug)]
struct Owner {
    uid: u32,
    gid: u32,
}

impl Owner {
    /// The owner of `dir`, if this process is root and the owner is not.
    fn to_keep(dir: &std::fs::File) -> io::Result<Option<Self>> {
        if !is_root() {
            return Ok(None);
        }
        let metadata = dir.metadata()?;
        Ok((metadata.uid() != 0).then(|| Self { uid: metadata.uid(), gid: metadata.gid() }))
    }

    /// Creates the file or folder `name`, which must not exist. `create` makes it under a temporary
    /// name. It is renamed only after the change of owner, so that no crash leaves a file that the
    /// owner cannot open.
    fn create(
        self,
        dir: &std::fs::File,
        name: &str,
        create: impl FnOnce(&str) -> io::Result<std::fs::File>,
    ) -> io::Result<std::fs::File> {
        if sys::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            return Err(Errno::EXIST.into());
        }
        let temporary = format!("{UNOWNED_PREFIX}{}", Uuid::now_v7().simple());
        let made = create(&temporary).and_then(|file| {
            self.take(&file)?;
            match sys::renameat_with(dir, &temporary, dir, name, RenameFlags::NOREPLACE) {
                // This file system lacks the flag, so rely on the check above.
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                    sys::renameat(dir, &temporary, dir, name)?
                }
                renamed => renamed?,
            }
            Ok(file)
        });
        made.inspect_err(|_| {
            let remove = |flags| sys::unlinkat(dir, &temporary, flags);
            let _ = remove(AtFlags::empty()).or_else(|_| remove(AtFlags::REMOVEDIR));
        })
    }

    fn take(self, file: &std::fs::File) -> io::Result<()> {
        // Some file systems give every file to one user, and refuse to change that.
        if file.metadata()?.uid() == self.uid {
            return Ok(());
        }
        std::os::unix::fs::fchown(file, Some(self.uid), Some(self.gid))?;
        or_plain_sync(file.sync_all(), file) // Otherwise a power cut could give the file back to root.
    }
}

/// Names the file system if it can show the same files through two mounts. A lock taken through
/// one mount may not be seen through the other, and each may cache its own copy of the log. Two
/// processes could then both run one operation.
///
/// The numbers are those of statfs(2) and of GNU `stat --file-system`.
#[cfg(target_os = "linux")]
fn name_if_shared(file_system: &sys::StatFs) -> Option<&'static str> {
    Some(match file_system.f_type as u32 {
        // Every FUSE driver has this one number, so a local one cannot be told from sshfs.
        0x6573_5546 => "FUSE or virtiofs",
        0x0102_1997 => "9P",
        0x786f_4256 => "a VirtualBox shared folder",
        0xbacb_acbc => "a VMware shared folder",
        0x7c7c_6673 => "a Parallels shared folder",
        0x00c0_ffee => "hostfs",
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x564c => "NCP",
        0x7375_7245 => "Coda",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x00c3_6400 => "Ceph",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        0x6163_6673 => "ACFS",
        0xaad7_aaea => "PanFS",
        0xbeef_dead => "StorNext",
        _ => return None,
    })
}

#[cfg(target_os = "macos")]
fn name_if_shared(file_system: &sys::StatFs) -> Option<&'static str> {
    let bytes = file_system.f_fstypename.map(|byte| byte as u8);
    let name = String::from_utf8_lossy(&bytes).to_lowercase();
    // These can be mounted with an option that makes them pass for local.
    if name.contains("fuse") || name.contains("virtio") {
        return Some("FUSE or virtiofs");
    }
    (file_system.f_flags & libc::MNT_LOCAL as u32 == 0).then_some("a remote volume")
}
