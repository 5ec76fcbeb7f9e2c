//! Every call to the operating system.

mod agent;
mod child;
mod clock;
mod descendants;
mod disk;
mod fork;
#[cfg(target_os = "linux")]
mod futex;
mod holder;
mod os_error;
mod process;
#[cfg(feature = "cli")]
mod signals;
#[cfg(feature = "postgres")]
pub(crate) mod socket;
mod stream;
mod system;
mod terminal;
mod tree;
#[cfg(feature = "cli")]
mod volume;
mod watchdog;

pub(crate) use agent::*;
pub(crate) use child::*;
pub(crate) use clock::now;
pub(crate) use descendants::descendants_since;
pub(crate) use disk::{
    Access, Dir, Disk, File, FileReader, Kind, Lock, Rename, Stat, create_anew, fill, if_present,
    install, install_file, resolve, unless_present,
};
pub use fork::ForkGuard;
#[cfg(test)]
pub(crate) use holder::LockHolder;
pub(crate) use os_error::OsError;
pub(crate) use process::*;
#[cfg(feature = "cli")]
pub(crate) use signals::*;
pub(crate) use stream::*;
#[cfg(feature = "cli")]
pub(crate) use system::keep_owner;
pub(crate) use system::{SystemDisk, UNOWNED_PREFIX, boot_id, is_root, list_folder, state_home};
pub(crate) use terminal::*;
pub(crate) use tree::{Folder, Status};
#[cfg(feature = "cli")]
pub(crate) use volume::{Volume, may_read_and_write};
pub(crate) use watchdog::Watchdog;
