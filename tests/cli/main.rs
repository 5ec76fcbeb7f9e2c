//! The `journal` binary, as people and scripts use it.

#![cfg(feature = "cli")]

mod approvals;
mod bad_input;
mod doctor;
mod environment;
mod evidence;
mod fingerprints;
mod global_flags;
mod habits;
mod hooks;
mod known;
mod longest_run;
mod maintenance;
mod monitoring;
mod old_journals;
mod other_system;
#[path = "../common/outage.rs"]
mod outage;
mod output;
#[cfg(unix)]
mod process_tree;
mod run;
mod settling;
mod stopping;
#[path = "../common/store.rs"]
mod store;
mod support;
#[cfg(unix)]
mod terminal;
#[cfg(feature = "otlp")]
mod traces;
mod tracked;
mod transcripts;
#[cfg_attr(windows, allow(dead_code))]
#[path = "../common/vectors.rs"]
mod vectors;
mod watch;
#[cfg(windows)]
mod windows;
