//! `journal resume`

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::exit::Exit;
use super::globals::{Globals, duration};
use super::{call, outcome, signals};
use crate::{Operation, Policy};

const AFTER_HELP: &str = "\
The call runs with its stored arguments and working folder, under the current policy. A command
gets no standard input. If its environment has changed since the original call, it is refused with
exit code 7. A call that had a secret or standard input was not stored in full, so it cannot be
resumed. Repeat the original call instead.

Examples:
  journal approve deploy:42 && journal resume deploy:42
  journal resume deploy:42 --accept-env AWS_SESSION_TOKEN";

/// Run a call that has been approved
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Resume {
    /// The operation's ID
    id: String,

    /// How long to wait for the approval, or for another call with this ID, such as 30s
    #[arg(long, value_name = "T", value_parser = duration)]
    wait: Option<Duration>,

    /// Run the command even if these environment variables have changed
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
        let root = Path::new(question.root().unwrap_or("."));
        let policy = globals.policy_at(root, question.policy_file())?;
        // A file with only `[commands]` is no part of the policy.
        let files = Policy::of_files(root, globals.policy_file().or(question.policy_file()))?;
        let operation = journal.resumption(&self.id, policy.as_ref())?.known_commands(&files);
        let operation = operation.wait(self.wait.unwrap_or_default());
        let operation = self.accept_env.iter().fold(operation, Operation::accept_variable);
        let outcome = journal.run_tool(operation.abort_on(&signals::forwarded()?))?;
        call::print_outcome(globals, &journal, question.tool(), outcome)
    }
}
