//! Every call to the operating system.

mod clock;
mod disk;
pub(crate) mod fork;
mod holder;
mod mounts;
mod owner;
mod resolve;
mod system;

pub(crate) use clock::now;
pub(crate) use disk::{
    Access, Dir, Disk, File, FileReader, Kind, Lock, Rename, Stat, fill, if_present, install,
    unless_present,
};
#[cfg_attr(not(feature = "cli"), expect(unreachable_pub))]
pub use fork::ForkGuard;
#[cfg(test)]
pub(crate) use holder::LockHolder;
pub(crate) use owner::UNOWNED_PREFIX;
pub(crate) use resolve::resolve;
pub(crate) use system::{SystemDisk, boot_id, state_home};
