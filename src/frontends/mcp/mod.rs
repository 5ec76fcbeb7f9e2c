//! A proxy between an MCP client and a server, which journals every `tools/call`.
//!
//! `from_client.rs` gives each call a thread. There `driver.rs` takes it through the engine's steps,
//! and `exchange.rs` forwards it and waits for the reply. The router says which thread a message is for.

mod answers;
mod approval;
mod call;
mod catalog;
mod driver;
mod exchange;
mod from_client;
mod from_server;
mod json;
mod proxy;
mod reply;
mod request;
mod router;
mod schema;
mod serve;
mod tools;
mod transport;
mod workers;

pub(crate) use proxy::Options;
pub(crate) use serve::serve;
