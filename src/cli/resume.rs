//! `journal resume`

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::cli::exit::Exit;
use crate::cli::globals::{Globals, duration};
use crate::cli::{call, outcome, signals};

const AFTER_HELP: &str = "\
It runs the stored arguments in the stored root, under today's policy. A command gets this process's
environment and no input. A call that held a secret or was given input was not stored whole, so
repeat that call instead.

Examples:
  journal approve deploy:42 && journal resume deploy:42";

/// Run a call that has been approved
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Resume {
    /// The operation
    id: String,

    /// Wait this long for the approval, or for another caller
    #[arg(long, value_name = "T", value_parser = duration)]
    wait: Option<Duration>,
}

impl Resume {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        outcome::or_json_error(globals, &self.id, self.resume(globals))
    }

    fn resume(&self, globals: &Globals) -> Result<Exit> {
        let journal = globals.open()?;
        let question = journal.question(&self.id)?;
        let policy =
            globals.policy_at(Path::new(question.root().unwrap_or(".")), question.policy_file())?;
        let operation =
            journal.resumption(&self.id, policy.as_ref())?.wait(self.wait.unwrap_or_default());
        let tool = question.tool();
        call::print_outcome(
            globals,
            tool,
            &journal.run_tool(operation.abort_on(&signals::forwarded()?))?,
        )
    }
}
