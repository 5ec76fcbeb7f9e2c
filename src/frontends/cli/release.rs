//! `journal release`

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::globals::Globals;
use crate::engine::EarlierCall;
use crate::model::OperationId;

const AFTER_HELP: &str = "\
A coding agent's hook holds a command that may be a blind retry, and gives the model this line. A
release is good for one run, and is refused while the earlier command may still be running.

Example:
  journal release claude-code:3f2a9c1b07:12 --reason 'gh pr list shows no pull request'";

/// Let a coding agent's held command run
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Release {
    /// The ID of the earlier call, as the held one was told it
    id: String,

    /// What you found, or why you mean to repeat the command
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: String,

    /// Let that session repeat this command freely, as a poll needs
    #[arg(long)]
    repeatable: bool,
}

impl Release {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let id = OperationId::new(&self.id)?;
        // The hook has usually done it already, since the agent's sandbox may allow only reading.
        let call = EarlierCall::load(&*globals.inspector()?.store, &id)?;
        if !call.is_some_and(|it| {
            it.holds().next().is_some() && it.unreleased(self.repeatable).is_empty()
        }) {
            globals.open()?.engine.release(&id, &self.reason, self.repeatable)?;
        }
        let line = "Released. Make the held call again, and it will run.".to_owned();
        globals.print(&json!({ "id": id, "released": true }), &[line]).map(|()| Exit::Done)
    }
}
