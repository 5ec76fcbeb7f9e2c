//! Windows 10 and later.

#![allow(unsafe_code)]

mod agent;
mod attributes;
mod child;
mod command_line;
mod console;
mod handle;
mod job;
mod locks;
pub(super) mod names;
mod os_error;
mod process;
mod search;
mod security;
#[cfg(feature = "cli")]
mod signals;
mod stream;
mod system;
mod terminal;
mod tree;
#[cfg(feature = "cli")]
mod volume;

pub(crate) use agent::*;
pub(crate) use attributes::is_limit_beyond_mode;
pub(crate) use child::*;
pub(crate) use console::*;
pub(crate) use job::{ProcessTree, Tether, Watchdog, spawn_tree};
pub(crate) use names::{FOLDS_NAMES, lock_name, may_be_short_name, path_text};
pub(crate) use os_error::OsError;
pub(crate) use process::*;
pub(crate) use search::program_in;
#[cfg(feature = "postgres")]
pub(crate) use security::is_open_to_others;
#[cfg(feature = "cli")]
pub(crate) use security::keep_owner;
#[cfg(feature = "cli")]
pub(crate) use signals::*;
pub(crate) use stream::*;
pub(crate) use system::{
    SystemDisk, create_private_file, create_private_folder, is_root, settable_mode,
};
pub(crate) use terminal::Terminal;
pub(crate) use tree::Folder;
#[cfg(feature = "cli")]
pub(crate) use volume::{Volume, may_read_and_write};
