//! The properties that the targets in `fuzz/` check. Each function panics if its input breaks one.
//!
//! They are here, and not beside the targets, to reach private code and to be linted with it.

mod choices;
mod json;
mod json_model;
mod log;
mod log_bases;
mod log_edits;
mod policy;
mod shell_lines;

pub use json::json;
pub use log::log;
pub use policy::policy;
