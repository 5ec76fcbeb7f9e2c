//! Linux and macOS.

mod agent;
mod child;
mod descendants;
#[cfg(any(target_os = "macos", all(test, feature = "policy")))]
mod folding;
#[cfg(target_os = "linux")]
mod futex;
mod holder;
#[cfg(target_os = "macos")]
mod macos;
pub(super) mod names;
mod os_error;
mod process;
mod process_table;
#[cfg(feature = "cli")]
mod signals;
mod stream;
mod system;
mod terminal;
mod tree;
#[cfg(feature = "cli")]
mod volume;
mod watchdog;

pub(crate) use agent::*;
pub(crate) use child::*;
pub(crate) use descendants::descendants_since;
pub(crate) use names::{FOLDS_NAMES, lock_name, may_be_short_name, path_text};
pub(crate) use os_error::OsError;
pub(crate) use process::*;
#[cfg(feature = "cli")]
pub(crate) use signals::*;
pub(crate) use stream::*;
#[cfg(feature = "cli")]
pub(crate) use system::keep_owner;
pub(crate) use system::{SystemDisk, is_limit_beyond_mode, is_root, settable_mode};
pub(crate) use terminal::*;
pub(crate) use tree::Folder;
#[cfg(feature = "cli")]
pub(crate) use volume::{Volume, may_read_and_write};
pub(crate) use watchdog::*;
