//! The [`Disk`] interface over the real file system.
//!
//! Windows has no modes, so a mode is reduced to two facts: whether only the owner has access, and
//! whether a file is read-only.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, Seek as _, Write as _};
use std::ops::Range;
use std::os::windows::fs::{FileExt as _, symlink_dir, symlink_file};
use std::os::windows::io::AsHandle as _;
use std::path::{Component, Path, PathBuf, Prefix};
use std::sync::{Arc, OnceLock};

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_PRIVILEGE_NOT_HELD, ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::SystemInformation::{ComputerNameDnsHostname, GetComputerNameExW};

use super::handle::{self, Open, open_folder, open_folder_at, open_path, open_plain, path_of};
use super::locks::HeldBytes;
use super::os_error::{OsError, code_of};
use super::{attributes, security};
use crate::sys::disk::{
    Access, DIRECTORY_LOCK, Descriptor, Dir, Disk, File, Kind, Lock, Rename, Stat, if_present,
};
use crate::sys::holder::LockHolder;

const READ_WRITE: u32 = FILE_GENERIC_READ | FILE_GENERIC_WRITE;

#[derive(Debug)]
pub(crate) struct SystemDisk;

#[derive(Debug)]
struct SystemDir {
    folder: std::fs::File,
    /// Another user, who keeps access to the private files that an administrator makes here.
    owner: Option<Arc<str>>,
}

#[derive(Debug)]
struct SystemFile {
    file: std::fs::File,
    access: Access,
    is_folder: bool,
    /// The file, opened again for a call that needs the right to write.
    writable: OnceLock<std::fs::File>,
    /// For a folder, the file that is locked in its place.
    stand_in: OnceLock<std::fs::File>,
    held: HeldBytes,
}

impl Disk for SystemDisk {
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(SystemDir { folder: open_folder(path)?, owner: None }))
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        match path.symlink_metadata() {
            Ok(found) if found.is_symlink() => std::fs::read_link(path).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(None),
            other => if_present(other).map(|_| None),
        }
    }

    fn host_and_pid(&self) -> (String, u32) {
        let (mut name, mut len) = ([0; 256], 256);
        // SAFETY: the call writes no more than `len` units. If it fails, the name is empty.
        unsafe { GetComputerNameExW(ComputerNameDnsHostname, name.as_mut_ptr(), &raw mut len) };
        (String::from_utf16_lossy(super::names::until_zero(&name)), std::process::id())
    }
}

/// Even an administrator is bound by a file's access list.
pub(crate) fn is_root() -> bool {
    false
}

/// The mode that a file with the mode `old` has after it is given `new`.
pub(crate) fn settable_mode(old: u32, new: u32) -> u32 {
    let rights = match (old & 0o100 != 0, new & 0o200 != 0) {
        (true, _) => 0o755,
        (false, true) => 0o644,
        (false, false) => 0o444,
    };
    if is_private(new) { rights & 0o700 } else { rights }
}

fn is_private(mode: u32) -> bool {
    mode & 0o077 == 0
}

/// Opens an empty file for writing. If the file is new, only its owner has access to it.
pub(crate) fn create_private_file(path: &Path) -> io::Result<std::fs::File> {
    match create_private(path, Open::new_file(READ_WRITE), false) {
        // It may also be a device, or a link to somewhere else.
        Err(_) if path.symlink_metadata().is_ok() || !path.parent().is_some_and(Path::is_dir) => {
            std::fs::File::options().write(true).truncate(true).open(path)
        }
        other => other,
    }
}

/// Makes a new folder to which only its owner has access.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    create_private(path, Open::new_folder(), true).map(drop)
}

fn create_private(path: &Path, how: Open, is_folder: bool) -> io::Result<std::fs::File> {
    let path = std::path::absolute(path)?;
    let path = super::names::as_read(&path)?;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(OsError::ALREADY_EXISTS)?;
    let dir = SystemDir { folder: open_folder(parent)?, owner: None };
    dir.create_with(how, &name.to_string_lossy(), 0o600, is_folder)
}

impl SystemDir {
    fn create_with(
        &self,
        how: Open,
        name: &str,
        mode: u32,
        is_folder: bool,
    ) -> io::Result<std::fs::File> {
        if !is_private(mode) {
            return how.at(&self.folder, name);
        }
        let private = security::private_descriptor(is_folder, self.owner.as_deref())?;
        // SAFETY: the descriptor lives until the file is open.
        unsafe { how.secured_by(private.0) }.at(&self.folder, name)
    }
}

fn folder_of(dir: &dyn Dir) -> &std::fs::File {
    &(dir as &dyn Any).downcast_ref::<SystemDir>().expect("both directories are on one disk").folder
}

impl Dir for SystemDir {
    fn open_dir(&self, name: &str) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(Self {
            folder: open_folder_at(&self.folder, name)?,
            owner: self.owner.clone(),
        }))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let rights = match access {
            Access::Read => FILE_GENERIC_READ,
            Access::ReadWrite => READ_WRITE,
            Access::Append => READ_WRITE & !FILE_WRITE_DATA,
        };
        match open_plain(&self.folder, name, Open::existing(rights))? {
            (_, Kind::Dir) if access != Access::Read => Err(io::ErrorKind::IsADirectory.into()),
            (file, kind) => Ok(SystemFile::boxed(file, access, kind == Kind::Dir)),
        }
    }

    fn open_for_locks(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        self.open(name, access)
    }

    fn create(&self, name: &str, mode: u32) -> io::Result<Box<dyn File>> {
        let file = self.create_with(Open::new_file(READ_WRITE), name, mode, false)?;
        Ok(SystemFile::boxed(file, Access::ReadWrite, false))
    }

    fn create_dir(&self, name: &str, mode: u32) -> io::Result<()> {
        self.create_with(Open::new_folder(), name, mode, true).map(drop)
    }

    fn create_link(&self, name: &str, target: &Path) -> io::Result<()> {
        let folder = path_of(&self.folder)?;
        // A link's target is stored as it is given, and the kernel knows only `\`.
        let (link, target) = (folder.join(name), PathBuf::from_iter(target.components()));
        if !folder.join(&target).is_dir() {
            return symlink_file(target, link);
        }
        match symlink_dir(&target, &link) {
            // Anyone may make a junction, but only some may make a symbolic link.
            Err(error)
                if code_of(&error) == Some(ERROR_PRIVILEGE_NOT_HELD) && target.is_absolute() =>
            {
                junction::create(target, link)
            }
            other => other,
        }
    }

    fn read_link(&self, name: &str) -> io::Result<PathBuf> {
        std::fs::read_link(path_of(&self.folder)?.join(name)).map(super::names::as_recorded)
    }

    fn stat(&self, name: &str) -> io::Result<Option<Stat>> {
        let open = |rights| Open::existing(rights).at(&self.folder, name);
        if_present(open(READ_CONTROL).or_else(|_| open(0)))?.map(|file| stat(&file)).transpose()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names = handle::names_in(&self.folder)?;
        names.map(|name| Ok(name?.to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, name: &str, to: &dyn Dir, new_name: &str, how: Rename) -> io::Result<()> {
        if how == Rename::Exchange {
            return Err(io::ErrorKind::Unsupported.into());
        }
        handle::rename((&self.folder, name), (folder_of(to), new_name), how == Rename::Replace)
    }

    fn link(&self, name: &str, to: &dyn Dir, new_name: &str) -> io::Result<()> {
        handle::link((&self.folder, name), (folder_of(to), new_name))
    }

    /// A volume that is mounted on a folder shows as a link.
    fn is_mount_point(&self, _name: &str) -> io::Result<bool> {
        Ok(false)
    }

    fn is_writable_or_ours(&self) -> io::Result<bool> {
        Ok(Open::existing(FILE_ADD_FILE).at(&self.folder, "").is_ok())
    }

    fn remove_file(&self, name: &str) -> io::Result<()> {
        handle::delete(&self.folder, name, false)
    }

    fn remove_dir(&self, name: &str) -> io::Result<()> {
        handle::delete(&self.folder, name, true)
    }

    fn sync(&self) -> io::Result<()> {
        sync_folder(&self.folder)
    }

    fn shared_file_system(&self) -> io::Result<Option<&'static str>> {
        // This sees through a mapped drive. WSL's files are on such a share too.
        let is_share = matches!(
            path_of(&self.folder)?.components().next(),
            Some(Component::Prefix(it)) if matches!(it.kind(), Prefix::VerbatimUNC(..))
        );
        // Cloud drives and other file systems in user space show as FAT, or under their own names.
        let is_other = |name: String| !matches!(&*name, "NTFS" | "ReFS");
        let is_other = handle::file_system_of(&self.folder).is_ok_and(is_other);
        let other = is_other.then_some("a volume that is neither NTFS nor ReFS");
        Ok(is_share.then_some("a network share").or(other))
    }

    fn keep_owner(&mut self) -> io::Result<()> {
        let user = security::this_user()?;
        let owner = security::owner_of(&self.folder).ok();
        // A short name is a group's, such as that of everyone on a volume with no access lists.
        self.owner = owner.filter(|it| it != user && it.starts_with("S-1-")).map(Into::into);
        Ok(())
    }
}

/// A flush needs the right to add a file or a folder. Without either, we have changed nothing there.
fn sync_folder(folder: &std::fs::File) -> io::Result<()> {
    let open = |rights| Open::existing(rights).at(folder, "");
    match open(FILE_ADD_SUBDIRECTORY).or_else(|_| open(FILE_ADD_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        opened => opened?.sync_all(),
    }
}

impl SystemFile {
    fn boxed(file: std::fs::File, access: Access, is_folder: bool) -> Box<dyn File> {
        let (writable, stand_in, held) = Default::default();
        Box::new(Self { file, access, is_folder, writable, stand_in, held })
    }

    fn writable(&self) -> io::Result<&std::fs::File> {
        match self.access {
            Access::ReadWrite => Ok(&self.file),
            _ => get_or_open(&self.writable, || Open::existing(READ_WRITE).at(&self.file, "")),
        }
    }

    fn lockable(&self) -> io::Result<&std::fs::File> {
        let open =
            || Open::new_file(FILE_GENERIC_READ).or_existing().at(&self.file, DIRECTORY_LOCK);
        if self.is_folder { get_or_open(&self.stand_in, open) } else { Ok(&self.file) }
    }
}

fn get_or_open(
    cell: &OnceLock<std::fs::File>,
    open: impl FnOnce() -> io::Result<std::fs::File>,
) -> io::Result<&std::fs::File> {
    cell.get().map_or_else(|| open().map(|file| cell.get_or_init(|| file)), Ok)
}

impl Drop for SystemFile {
    fn drop(&mut self) {
        self.held.unlock_all(self.stand_in.get().unwrap_or(&self.file));
    }
}

impl File for SystemFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.seek_read(&mut buffer[filled..], offset + filled as u64)? {
                0 => break,
                read => filled += read,
            }
        }
        Ok(filled)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.file.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => done += written,
            }
        }
        Ok(())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        (&self.file).write_all(bytes)?;
        (&self.file).stream_position()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.writable()?.set_len(len)
    }

    fn sync_data(&self) -> io::Result<()> {
        self.sync_all()
    }

    fn sync_all(&self) -> io::Result<()> {
        match self.access {
            _ if self.is_folder => sync_folder(&self.file),
            Access::ReadWrite | Access::Append => self.file.sync_all(),
            Access::Read => match self.writable() {
                Ok(file) => file.sync_all(),
                // It is read-only or in use, so only its mode can have changed. NTFS keeps all such
                // changes in one log, which a flush of the folder commits.
                Err(error)
                    if matches!(
                        code_of(&error),
                        Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION)
                    ) =>
                {
                    sync_folder(&open_folder(path_of(&self.file)?.parent().ok_or(error)?)?)
                }
                Err(error) => Err(error),
            },
        }
    }

    fn stat(&self) -> io::Result<Stat> {
        stat(&self.file)
    }

    fn has_a_name(&self) -> io::Result<bool> {
        Ok(links(&handle::standard_info(&self.file)?) > 0)
    }

    fn is_at(&self, path: &Path) -> io::Result<Option<bool>> {
        let is_ours = |found| Ok(handle::identity(&found)? == handle::identity(&self.file)?);
        if_present(open_path(path, 0))?.map(is_ours).transpose()
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        if !self.is_folder {
            let _ = self.writable(); // For the sync, while it can still be opened.
            let read_only = if mode & 0o200 == 0 { FILE_ATTRIBUTE_READONLY } else { 0 };
            handle::set_attributes(&self.file, FILE_ATTRIBUTE_READONLY, read_only)?;
        }
        let list = match (security::is_private(&self.file), is_private(mode)) {
            (false, true) => {
                let owner = security::owner_of(&self.file).ok().filter(|it| it.starts_with("S-1-"));
                security::private_list(self.is_folder, owner.as_deref())?
            }
            (true, false) => security::INHERITED.to_owned(),
            _ => return Ok(()),
        };
        security::set_access_list(&self.file, &list)
    }

    fn set_owner(&self, _uid: u32, _gid: u32) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn extended_attributes(&self) -> io::Result<BTreeMap<String, Vec<u8>>> {
        attributes::read_all(&self.file)
    }

    fn set_extended_attribute(&self, name: &str, value: Option<&[u8]>) -> io::Result<()> {
        attributes::set(&self.file, name, value.ok_or(io::ErrorKind::Unsupported)?)
    }

    fn try_lock(&self, lock: &Lock) -> io::Result<bool> {
        self.held.try_lock(self.lockable()?, lock)
    }

    fn unlock(&self, lock: &Lock) -> io::Result<()> {
        self.held.unlock(self.lockable()?, lock)
    }

    fn is_locked(&self, range: Range<u64>) -> io::Result<bool> {
        self.held.is_locked(self.lockable()?, &range)
    }

    fn lock_holder(&self) -> Option<LockHolder> {
        None
    }

    fn descriptor(&self) -> io::Result<Descriptor<'_>> {
        Ok(self.file.as_handle())
    }
}

fn stat(file: &std::fs::File) -> io::Result<Stat> {
    let (standard, (device, inode)) = (handle::standard_info(file)?, handle::identity(file)?);
    let status = handle::status_with(file, &standard, inode)?;
    Ok(Stat {
        kind: status.kind,
        device,
        inode,
        // A file that takes over a name also takes over the creation time of the last one there.
        born: None,
        changed: status.changed,
        len: status.len,
        links: links(&standard),
        mode: u32::from(status.mode) & if security::is_private(file) { 0o700 } else { 0o777 },
        uid: 0,
        gid: 0,
    })
}

fn links(standard: &FILE_STANDARD_INFO) -> u64 {
    if standard.DeletePending { 0 } else { standard.NumberOfLinks.into() }
}
