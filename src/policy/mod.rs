//! Decides which calls may run. Nothing here reads a file, a clock or a source of randomness.
//!
//! The rest of the crate describes a call as a [`Subject`], and gets a [`Decision`] from
//! [`Rules`]. The implementation is in `evaluator`, which needs a TOML reader and a shell parser.

#[cfg(feature = "policy")]
pub(crate) mod commands;
mod decision;
#[cfg(feature = "policy")]
mod evaluator;
mod mode;
mod pattern;
mod platform;
pub(crate) mod programs;
mod rules;

pub(crate) use decision::{Basis, Source};
pub use decision::{Decision, Permission};
#[cfg(feature = "policy")]
pub use evaluator::Policy;
#[cfg(feature = "policy")]
pub(crate) use evaluator::{KnownNames, Layer, MAX_POLICY_BYTES, POLICY_FILE, narrowest};
#[cfg(feature = "mcp")]
pub(crate) use evaluator::{mcp, similar};
pub use mode::Mode;
pub(crate) use pattern::Pattern;
pub(crate) use platform::{Platform, on_drive};
pub(crate) use rules::{Access, CommandLine, DEFAULT_APPROVAL_LIFETIME, Dialect, Rules, Subject};
