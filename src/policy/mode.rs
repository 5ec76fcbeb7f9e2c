//! The modes, which decide about a call that no rule matches.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// What a [`Policy`](crate::Policy) does with a call that no rule matches. Read-only tools are
/// allowed in every mode, and no mode lifts a rule's deny or ask.
///
/// ```
/// use action_journal::Mode;
///
/// assert_eq!("accept_edits".parse::<Mode>()?, Mode::AcceptEdits);
/// assert_eq!(Mode::DontAsk.to_string(), "dont_ask");
/// # Ok::<(), action_journal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Asks about whatever writes.
    #[default]
    Default,
    /// Denies whatever writes, even where a rule allows it.
    Plan,
    /// Allows the file tools except `delete_file`, and asks about the rest.
    AcceptEdits,
    /// Allows every tool except those in the `bypass_immune` list.
    Bypass,
    /// Denies whatever would be asked about.
    DontAsk,
    /// Like `Default`, but a coding agent's hook leaves the call to that agent's own permissions.
    Defer,
}

impl Mode {
    const ALL: [Self; 6] =
        [Self::Default, Self::Plan, Self::AcceptEdits, Self::Bypass, Self::DontAsk, Self::Defer];

    fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Plan => "plan",
            Self::AcceptEdits => "accept_edits",
            Self::Bypass => "bypass",
            Self::DontAsk => "dont_ask",
            Self::Defer => "defer",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|mode| mode.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::invalid(format!("{name:?} is not one of {names}"), "name one of these modes")
        })
    }
}
