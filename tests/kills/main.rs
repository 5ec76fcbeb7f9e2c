//! The real binary, killed, failed or paused by `strace` at each of its writes, syncs and changes of name.
//!
//! It needs Linux and `strace`, so it runs only when named: `cargo test --test kills`. With
//! `-- --nocapture`, each test prints how many points it tried.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod cases;
mod errors;
mod kills;
mod pauses;
mod scene;
mod syncs;
#[path = "../files/tree.rs"]
mod tree;
