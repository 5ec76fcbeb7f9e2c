//! The interface through which the engine consults a policy.

use std::fmt::Debug;
use std::time::Duration;

use super::{Decision, Mode, Subject};

/// How long an approval is valid if no policy sets `approval_expires`.
pub(crate) const DEFAULT_APPROVAL_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// A policy, as the engine uses it. It is a trait so that the engine builds without the evaluator.
pub(crate) trait Rules: Debug + Send + Sync {
    /// Allows, asks or denies. Grants and the `dont_ask` mode are applied afterwards.
    fn decide(&self, call: &Subject<'_>) -> Decision;

    /// The final form of a decision that no grant has answered. `dont_ask` turns an ask into a deny.
    fn unanswered(&self, decision: Decision) -> Decision;

    fn mode(&self) -> Mode;

    /// The effective settings and rules as JSON. The same layers always give the same text.
    fn snapshot(&self) -> &str;

    /// How long an approval is valid.
    fn approval_lifetime(&self) -> Duration;

    /// The real path of the file that the session layer came from.
    fn session_file(&self) -> Option<&str>;
}
