//! Stopping new effects in every process, and letting them go on.

use super::handle::Journal;
use crate::error::Result;
use crate::model::{Context, PauseStatus, Secrets, check_name, mask_text};
use crate::sys::now;

/// What to stop with [`Journal::pause`], or to let go on with [`Journal::unpause`].
///
/// ```
/// use action_journal::{Inspector, Journal, Operation, Pause};
/// # let dir = tempfile::tempdir()?;
/// # let journal = Journal::open(dir.path())?;
/// let refund = Operation::new("refund:17", "refund", &5000)?;
///
/// journal.pause(Pause::tool("refund").user("ops").reason("the bank is down"))?;
/// assert_eq!(journal.run(refund.clone(), |_| Ok(()))?.name(), "paused");
/// assert_eq!(Inspector::of(&journal)?.pauses()?[0].reason(), Some("the bank is down"));
///
/// journal.unpause(Pause::all())?;
/// assert_eq!(journal.run(refund, |_| Ok(()))?.name(), "done");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pause {
    tool: Option<String>,
    user: Option<String>,
    reason: Option<String>,
}

impl Pause {
    /// Every tool that changes anything. Given to [`Journal::unpause`], it lifts every pause.
    pub fn all() -> Self {
        Self { tool: None, user: None, reason: None }
    }

    /// The tool of exactly this name, even if it only reads.
    pub fn tool(name: impl Into<String>) -> Self {
        Self { tool: Some(name.into()), ..Self::all() }
    }

    /// Records who does it.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Records why. A paused caller is told the reason.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    fn checked_tool(&self) -> Result<Option<String>> {
        let tool = self.tool.as_deref().map(str::trim);
        tool.map(|tool| check_name("tool name", tool).map(|()| tool.to_owned())).transpose()
    }

    fn stored_reason(&self) -> Option<String> {
        let reason = self.reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty());
        reason.map(|reason| Secrets::default().reason(reason))
    }

    fn context(&self) -> Context {
        Context { user: self.user.clone(), ..Context::default() }
    }
}

impl Journal {
    /// Stops new attempts in every process that uses the journal, until [`unpause`](Self::unpause).
    /// Once this has returned, a call that would start one is [`Paused`](crate::Outcome::Paused).
    ///
    /// Attempts that are running go on, and so do replays, recovery and settling. Pausing the same
    /// thing again replaces the person and the reason. See [`Pause`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if the tool or the user is not 1
    /// to 512 bytes without control characters, and the journal's own troubles.
    pub fn pause(&self, pause: Pause) -> Result<PauseStatus> {
        let new = PauseStatus {
            tool: pause.checked_tool()?,
            user: pause.user.as_deref().map(mask_text),
            reason: pause.stored_reason(),
            since: now().wall,
            import: None,
        };
        self.engine.change_pauses(&pause.context(), None, |pauses| {
            pauses.retain(|other| !other.yields_to(&new));
            pauses.push(new.clone());
        })?;
        // A server may still be committing an attempt that it checked just before the pause.
        if self.store().spans_machines() {
            self.store().end()?;
        }
        tracing::info!("{new}");
        Ok(new)
    }

    /// Lifts one tool's pause, or with [`Pause::all`] every pause. Returns those that it lifted. A
    /// tool stays paused for as long as all tools are. See [`Pause`] for an example.
    ///
    /// # Errors
    ///
    /// As for [`pause`](Self::pause).
    pub fn unpause(&self, pause: Pause) -> Result<Vec<PauseStatus>> {
        let (tool, reason) = (pause.checked_tool()?, pause.stored_reason());
        let is_lifted = |other: &PauseStatus| tool.is_none() || other.tool == tool;
        let before = self.engine.change_pauses(&pause.context(), reason.as_deref(), |pauses| {
            pauses.retain(|other| !is_lifted(other));
        })?;
        Ok(before.into_iter().filter(is_lifted).collect())
    }

    /// The pauses that are in force, oldest first. See [`Pause`] for an example.
    ///
    /// # Errors
    ///
    /// If the journal cannot be read.
    pub fn pauses(&self) -> Result<Vec<PauseStatus>> {
        self.store().pauses()
    }
}
