//! The programs that people and agents talk to. Each one translates, and the engine decides.

pub(crate) mod cli;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
