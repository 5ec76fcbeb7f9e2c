//! Every call to the operating system.
//!
//! `unix` and `windows` offer the same names, and the rest of the crate cannot tell which it has.

mod child;
mod clock;
mod disk;
mod fork;
mod holder;
mod paths;
#[cfg(feature = "postgres")]
pub(crate) mod socket;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub(crate) use child::{ChildStatus, Console, Shell, TreeOptions};
pub(crate) use clock::{boot_id, now};
pub(crate) use disk::{
    Access, DIRECTORY_LOCK, Descriptor, Dir, Disk, File, FileReader, Kind, Lock, Rename, Stat,
    Status, UNOWNED_PREFIX, create_anew, fill, if_present, install, install_file, list_folder,
    may_be_in_use, unless_present,
};
pub use fork::ForkGuard;
#[cfg(test)]
pub(crate) use holder::LockHolder;
pub(crate) use paths::{existing_path, other_spelling, path_below, resolve, state_home};
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;
