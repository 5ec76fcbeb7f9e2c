//! A pause, as it is stored, and the claim by which a store knows it.

use std::fmt;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Claim, Digest};

/// A pause that is in force. It displays as a clause, such as `new calls of refund are paused by
/// ops since 2026-03-01T03:15:00Z: the bank is down`. See [`Pause`](crate::Pause) for an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PauseStatus {
    pub(crate) tool: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) reason: Option<String>,
    pub(crate) since: Timestamp,
    /// Set if it is no person's, and lasts until an import has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) import: Option<ExportName>,
}

/// Identifies an export, whether or not it is masked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ExportName {
    /// The pseudonym of the exported journal's ID.
    pub(crate) journal: Uuid,
    pub(crate) at: Timestamp,
}

impl ExportName {
    /// Whether this export has every operation that `other` has.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.journal == other.journal && self.at >= other.at
    }
}

impl PauseStatus {
    /// The reason of an import's pause. It is its own hint, since `unpause` would be a bad one.
    pub(crate) const OF_IMPORT: &str = "an import has not finished. If it was interrupted, run it \
        again. If you lift this pause instead, what it has not imported can run a second time";

    /// The tool that is paused, or `None` if all are.
    pub fn tool(&self) -> Option<&str> {
        self.tool.as_deref()
    }

    /// Who paused it.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// Why it is paused.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// When it was paused.
    pub fn since(&self) -> SystemTime {
        self.since.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Whether `new` takes this one's place. An import's pause neither takes nor gives up a place.
    pub(crate) fn yields_to(&self, new: &Self) -> bool {
        self.tool == new.tool && self.import.is_none() && new.import.is_none()
    }

    pub(crate) fn claim(&self) -> Claim {
        self.tool.as_deref().map_or(Claim::ALL_TOOLS, Claim::on_tool)
    }
}

impl fmt::Display for PauseStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tool {
            Some(tool) => write!(f, "new calls of {tool} are paused")?,
            None => write!(f, "new effects are paused")?,
        }
        self.user.iter().try_for_each(|user| write!(f, " by {user}"))?;
        write!(f, " since {:.0}", self.since)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl Claim {
    pub(crate) const ALL_TOOLS: Self = Self([0xff; 8]);

    pub(crate) fn on_tool(tool: &str) -> Self {
        let hash = Digest::of(tool.as_bytes()).to_bytes();
        Self(std::array::from_fn(|index| hash[index]))
    }
}
