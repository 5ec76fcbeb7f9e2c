//! What every part of one hook's work needs: its settings, the journal and the session.

use std::path::{Path, PathBuf};

use super::event::HookEvent;
use crate::engine::Session;
use crate::error::{Error, Result, with_causes};
use crate::model::{Context, SessionEvent};
use crate::sys::existing_path;
use crate::{Journal, OpenOptions};

/// How `journal hook` was started.
pub(crate) struct Setup {
    pub(crate) agent: &'static str,
    pub(crate) journal: Result<PathBuf>,
    pub(crate) options: OpenOptions,
    pub(crate) policy_file: Option<PathBuf>,
    /// Whether it runs in every project, including those that the user has only cloned.
    pub(crate) is_user_wide: bool,
    pub(crate) user: String,
    /// The start of a shell line that runs `journal` on this journal.
    pub(crate) program: String,
}

impl Setup {
    /// Says what is wrong, how to mend it, and how to do without the journal.
    pub(super) fn explain(&self, error: &Error) -> String {
        let (problem, hint) = (with_causes(error), error.hint());
        format!(
            "action-journal cannot work: {problem}. To mend it: {hint}. To switch it off, a person \
             can run `journal hooks uninstall {}{}` and restart the agent.",
            self.agent,
            if self.is_user_wide { " --user" } else { "" },
        )
    }
}

pub(super) struct Hook<'a> {
    pub(super) setup: &'a Setup,
    pub(super) event: &'a HookEvent,
    pub(super) journal: Journal,
    pub(super) session: Session,
}

impl<'a> Hook<'a> {
    pub(super) fn open(setup: &'a Setup, event: &'a HookEvent) -> Result<Self> {
        let journal = setup.options.open(setup.journal.clone()?)?;
        let subagent = event.subagent.as_deref();
        let session = Session::open(&journal.engine, setup.agent, &event.session, subagent)?;
        let mut hook = Self { setup, event, journal, session };
        hook.caller().check()?;
        if hook.session.workspace().is_none() {
            hook.note_workspace()?;
        }
        Ok(hook)
    }

    /// Takes the agent's folder as the one that it works in from here on.
    pub(super) fn note_workspace(&mut self) -> Result<()> {
        let workspace = start_folder(self.event).to_string_lossy().into_owned();
        match self.session.workspace() == Some(&workspace) {
            true => Ok(()),
            false => self.session.note(SessionEvent::Began { workspace }),
        }
    }

    /// The folder that the agent was started in. Its own folder follows the model's `cd`.
    pub(super) fn workspace(&self) -> PathBuf {
        let noted = self.session.workspace().filter(|_| self.event.project.is_none());
        noted.map_or_else(|| start_folder(self.event), PathBuf::from)
    }

    pub(super) fn caller(&self) -> Context {
        Context {
            session: Some(self.event.session.clone()),
            agent: Some(self.setup.agent.to_owned()),
            user: Some(self.setup.user.clone()),
            turn: self.session.turn(),
            ..Context::default()
        }
    }
}

pub(super) fn start_folder(event: &HookEvent) -> PathBuf {
    real(event.project.as_ref().unwrap_or(&event.folder))
}

/// A folder may have been removed by the very work that is being recorded.
pub(super) fn real(folder: &Path) -> PathBuf {
    existing_path(folder).unwrap_or_else(|_| folder.to_owned())
}
