//! The file tools, tried on real files and through real processes.

#![cfg(feature = "cli")]

mod batches;
mod boundary;
mod content;
mod identity;
mod interruptions;
mod model;
mod previews;
#[path = "../common/store.rs"]
mod store;
mod tree;
mod turns;
mod undo;
mod verify;
mod world;
