//! The library, through its public API, with real files, processes and servers.

mod backups;
mod compensation;
mod doubt;
mod duplicates;
mod field_cases;
mod filters;
mod fingerprints;
#[cfg(feature = "reqwest")]
mod http;
mod late;
mod longest_run;
mod naming;
mod notices;
mod pausing;
mod processes;
mod pruning;
mod reopening;
mod repair;
mod results;
mod secrets;
#[cfg(feature = "otlp")]
mod spans;
mod steps;
mod storage;
#[path = "../common/store.rs"]
mod store;
mod support;
mod tickets;
#[cfg(feature = "tokio")]
mod tokio;
#[path = "../common/vectors.rs"]
mod vectors;
mod waiting;
