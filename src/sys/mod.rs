//! Every call to the operating system.

mod child;
mod clock;
mod disk;
mod fork;
mod holder;
mod mounts;
mod os_error;
mod owner;
mod process;
mod resolve;
#[cfg(feature = "cli")]
mod signals;
#[cfg(feature = "postgres")]
pub(crate) mod socket;
mod stream;
mod system;
mod terminal;

pub(crate) use child::*;
pub(crate) use clock::now;
pub(crate) use disk::{
    Access, Dir, Disk, File, FileReader, Kind, Lock, Rename, Stat, fill, if_present, install,
    unless_present,
};
#[cfg_attr(not(feature = "cli"), expect(unreachable_pub))]
pub use fork::ForkGuard;
#[cfg(test)]
pub(crate) use holder::LockHolder;
pub(crate) use os_error::OsError;
pub(crate) use owner::UNOWNED_PREFIX;
pub(crate) use process::*;
pub(crate) use resolve::resolve;
#[cfg(feature = "cli")]
pub(crate) use signals::*;
pub(crate) use stream::*;
pub(crate) use system::{SystemDisk, boot_id, state_home};
pub(crate) use terminal::*;
