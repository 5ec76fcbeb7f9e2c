//! Reads what the system knows of each process. `linux` and `macos` offer the same names.

#[cfg(any(target_os = "macos", test))]
mod arguments;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod row;

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(target_os = "macos")]
pub(super) use macos::*;
pub(super) use row::Process;
