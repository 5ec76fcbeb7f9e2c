//! `journal resume`

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::Operation;
use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::{Globals, duration};
use crate::frontends::cli::{call, outcome, signals};

const AFTER_HELP: &str = "\
It runs the stored arguments in the stored root, under today's policy. A command gets no input, and
is refused (exit 7) if the environment differs from the one in which it was proposed. A call that held
a secret or was given input was not stored whole, so repeat that call instead.

Examples:
  journal approve deploy:42 && journal resume deploy:42
  journal resume deploy:42 --accept-env AWS_SESSION_TOKEN";

/// Run a call that has been approved
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Resume {
    /// The operation
    id: String,

    /// Wait this long for the approval, or for another caller
    #[arg(long, value_name = "T", value_parser = duration)]
    wait: Option<Duration>,

    /// Run a command although these environment variables differ from when it was proposed
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    accept_env: Vec<String>,
}

impl Resume {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        outcome::or_json_error(globals, &self.id, self.resume(globals))
    }

    fn resume(&self, globals: &Globals) -> Result<Exit> {
        let journal = globals.open()?;
        let question = journal.question(&self.id)?;
        globals.check_root(&self.id, question.root())?;
        let policy =
            globals.policy_at(Path::new(question.root().unwrap_or(".")), question.policy_file())?;
        let operation =
            journal.resumption(&self.id, policy.as_ref())?.wait(self.wait.unwrap_or_default());
        let operation = self.accept_env.iter().fold(operation, Operation::accept_variable);
        let outcome = journal.run_tool(operation.abort_on(&signals::forwarded()?))?;
        call::print_outcome(globals, &journal, question.tool(), outcome)
    }
}
