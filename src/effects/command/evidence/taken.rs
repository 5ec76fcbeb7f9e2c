//! What a look before an attempt has found.

use serde::{Deserialize, Serialize};

/// `T` is the state of the world that a later look is compared with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Taken<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) state: Option<T>,
    /// Why the program will refuse the command before it does anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) refusal: Option<String>,
    /// Names a script that runs before the effect, and may have effects of its own. Nothing can then
    /// prove that the command did nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) acts_before: Option<String>,
    /// Names work that follows the effect. Nothing can then prove that the command did all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) acts_after: Option<String>,
    /// Whether the table's exit codes are proof for this form of the command.
    pub(super) exit_counts: bool,
}

impl<T> Taken<T> {
    pub(super) fn nothing() -> Self {
        Self { state: None, refusal: None, acts_before: None, acts_after: None, exit_counts: true }
    }

    pub(super) fn of(state: T) -> Self {
        Self { state: Some(state), ..Self::nothing() }
    }

    pub(super) fn refused(why: String) -> Self {
        Self { refusal: Some(why), ..Self::nothing() }
    }

    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Taken<U> {
        let Self { state, refusal, acts_before, acts_after, exit_counts } = self;
        Taken { state: state.map(convert), refusal, acts_before, acts_after, exit_counts }
    }
}
