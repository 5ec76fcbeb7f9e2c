//! The file tools, tried on real files and through real processes.

#![cfg(feature = "cli")]

mod batches;
mod boundary;
mod content;
#[cfg(windows)]
#[allow(dead_code)]
#[path = "../kills/debugger.rs"]
mod debugger;
mod folders;
mod identity;
mod interruptions;
mod model;
mod modes;
mod previews;
mod reads;
mod size_limit;
#[path = "../common/store.rs"]
mod store;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
mod system;
mod text;
mod tree;
mod turns;
mod undo;
#[cfg(unix)]
mod unreplaceable;
mod verify;
mod views;
#[cfg(windows)]
mod windows;
mod world;
