//! The options for taking back a whole session's changes to files.

use crate::effects::AbortSignal;
use crate::model::Context;

/// Which operations [`Journal::undo_session_with`](crate::Journal::undo_session_with) takes back,
/// and what it does if one cannot be undone.
///
/// ```
/// use action_journal::{FileEffect, Journal, Operation, SessionUndo};
/// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// # let journal = Journal::open(dir.path())?;
/// for name in ["a", "b"] {
///     let create = Operation::files(name, root.path(), FileEffect::create_file(name, "draft"))?;
///     assert_eq!(journal.run_files(create.session("run-812"))?.name(), "done");
/// }
/// std::fs::write(root.path().join("a"), "a person's work")?;
///
/// let plan = journal.undo_session("run-812")?;
/// assert!(plan[0].is_held_back() && root.path().join("b").exists());
///
/// journal.undo_session_with(SessionUndo::new("run-812").keep_going())?;
/// assert!(root.path().join("a").exists() && !root.path().join("b").exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SessionUndo {
    pub(crate) session: String,
    pub(crate) agent: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) keep_going: bool,
    pub(crate) abort: AbortSignal,
}

impl SessionUndo {
    /// Selects every operation that ran in `session`.
    pub fn new(session: impl Into<String>) -> Self {
        let (session, abort) = (session.into(), AbortSignal::new());
        Self { session, agent: None, user: None, keep_going: false, abort }
    }

    /// Selects only the operations that this agent ran.
    pub fn agent(self, agent: impl Into<String>) -> Self {
        Self { agent: Some(agent.into()), ..self }
    }

    /// Selects only the operations that ran on this user's behalf.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Undoes what can be undone even if some changes to files cannot. The files are then a
    /// mixture of old and new.
    pub fn keep_going(self) -> Self {
        Self { keep_going: true, ..self }
    }

    /// Lets `signal` stop the undo between two operations, as if the next could not be undone.
    pub fn abort_on(self, signal: &AbortSignal) -> Self {
        Self { abort: signal.clone(), ..self }
    }

    pub(crate) fn selects(&self, caller: &Context) -> bool {
        let fits = |wanted: &Option<String>, found| wanted.is_none() || wanted == found;
        caller.session.as_ref() == Some(&self.session)
            && fits(&self.agent, &caller.agent)
            && fits(&self.user, &caller.user)
    }
}
