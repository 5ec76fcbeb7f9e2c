//! The programs that people and agents talk to. Each one translates, and the engine decides.

pub(crate) mod cli;
pub(crate) mod hooks;
#[cfg(any(feature = "mcp", feature = "otlp"))]
mod http_client;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
mod quoting;
mod settings;
mod stand_ins;
#[cfg(feature = "ui")]
pub(crate) mod ui;
