//! The real binary, killed, failed or paused at each of its writes, syncs and changes of name.
//!
//! On Linux it needs `strace`, so it runs only when named: `cargo test --test kills`. On Windows it
//! brings its own debugger. By default it tries a share of the points, which `SIMULATION_EFFORT`
//! and `SIMULATION_SEED` choose.

#![cfg(all(feature = "cli", any(target_os = "linux", all(windows, target_arch = "x86_64"))))]

mod cases;
#[cfg(windows)]
#[allow(dead_code)]
mod debugger;
mod doctor;
#[allow(dead_code)]
#[path = "../simulation/effort.rs"]
mod effort;
mod errors;
#[cfg(unix)]
mod git_commit;
mod kills;
#[cfg(unix)]
mod mounts;
mod pauses;
mod pruning;
mod scene;
mod syncs;
#[allow(dead_code)]
#[cfg_attr(unix, path = "../files/system/unix.rs")]
#[cfg_attr(windows, path = "../files/system/windows.rs")]
mod system;
#[cfg_attr(unix, path = "strace.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod tracer;
#[path = "../files/tree.rs"]
mod tree;
