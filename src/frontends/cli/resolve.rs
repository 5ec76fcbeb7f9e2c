//! `journal resolve`

use crate::Resolution;
use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::text::{plain, print_json, print_line};

const AFTER_HELP: &str = "\
Examples:
  journal resolve refund:order-17 done --reason 'the dashboard shows refund re_123'
  journal resolve mail:welcome-17 failed --reason 'not in the relay log'";

/// Record what you found out about an unknown operation
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Resolve {
    /// The operation
    id: String,

    /// What became of it
    verdict: Verdict,

    /// How you know
    #[arg(long, value_name = "TEXT")]
    reason: String,

    /// The attempt that you looked into; refuse if another has started since
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,

    /// Go ahead although its processes may still be running, or turn a wrong `failed` into `done`
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Verdict {
    /// It took effect; a repeat does nothing
    Done,
    /// It did not, and cannot; a repeat runs it
    Failed,
}

impl Resolve {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let (resolution, state, consequence) = match self.verdict {
            Verdict::Done => (Resolution::done(self.reason), "done", "will not run it again"),
            Verdict::Failed => (Resolution::failed(self.reason), "failed", "will run it again"),
        };
        let resolution =
            self.attempt.into_iter().fold(resolution.user(globals.user()), Resolution::attempt);
        globals
            .open()?
            .resolve(&self.id, if self.force { resolution.force() } else { resolution })?;
        let message =
            format!("\"{}\" is on record as {state}. A repeated call {consequence}.", self.id);
        match globals.json {
            true => print_json(&json!({ "id": self.id, "state": state, "message": message }))?,
            false => print_line(plain(&message))?,
        }
        Ok(Exit::Done)
    }
}
