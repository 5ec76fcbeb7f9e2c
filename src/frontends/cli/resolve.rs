//! `journal resolve`

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;

use super::exit::Exit;
use super::globals::Globals;
use crate::Resolution;

const AFTER_HELP: &str = "\
Use this when the journal cannot tell whether an operation took effect. Check for yourself first.

Examples:
  journal resolve refund:order-17 done --reason 'the dashboard shows refund re_123'
  journal resolve mail:welcome-17 failed --reason 'not in the relay log'";

/// Record whether an unknown operation took effect
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Resolve {
    /// The operation's ID
    id: String,

    /// What you found
    verdict: Verdict,

    /// How you know. This is recorded in the journal
    #[arg(long, value_name = "TEXT")]
    reason: String,

    /// The number of the attempt that you checked. Fails if a later attempt has started
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,

    /// Resolve even if its processes may still be running, or turn a mistaken `failed` into `done`
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Verdict {
    /// It took effect. Repeating the call will not run it again
    Done,
    /// It did not take effect, and no longer can. Repeating the call will run it again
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
        let resolution = if self.force { resolution.force() } else { resolution };
        globals.open()?.resolve(&self.id, resolution)?;
        let message =
            format!("\"{}\" is on record as {state}. A repeated call {consequence}.", self.id);
        globals.print(&json!({ "id": self.id, "state": state, "message": message }), &[message])?;
        Ok(Exit::Done)
    }
}
