//! The file tools, tried on real files and through real processes.

#![cfg(feature = "cli")]

mod batches;
mod boundary;
mod content;
mod folders;
mod identity;
mod interruptions;
mod model;
mod modes;
mod previews;
mod reads;
#[path = "../common/store.rs"]
mod store;
mod text;
mod tree;
mod turns;
mod undo;
mod unreplaceable;
mod verify;
mod views;
mod world;
