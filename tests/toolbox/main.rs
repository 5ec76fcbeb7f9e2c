//! The toolbox, approvals and grants, through the public API.

#![cfg(feature = "toolbox")]

mod approvals;
mod boundaries;
mod grants;
mod namesakes;
mod repeats;
#[path = "../common/store.rs"]
mod store;
mod support;
#[cfg(feature = "tokio")]
mod tokio;
mod tools;
