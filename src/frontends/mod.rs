//! The programs that people and agents talk to. Each one translates, and the engine decides.

pub(crate) mod cli;
pub(crate) mod hooks;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
mod stand_ins;
