//! `journal resume`

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::exit::Exit;
use crate::globals::{Globals, duration};
use crate::{call, outcome, signals};

const AFTER_HELP: &str = "\
It runs the stored arguments in the stored root, under today's policy. A call that held a secret or
read --stdin was not stored whole, so repeat that call instead.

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
        let operation = journal.resumption(&self.id)?.wait(self.wait.unwrap_or_default());
        let policy =
            globals.policy_at(operation.root(), journal.question(&self.id)?.policy_file())?;
        let operation = policy.iter().fold(operation, |operation, policy| operation.policy(policy));
        let tool = operation.tool().to_owned();
        call::print_outcome(
            globals,
            &tool,
            &journal.run_tool(operation.abort_on(&signals::forwarded()?))?,
        )
    }
}
