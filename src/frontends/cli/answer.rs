//! `journal approve`, `journal deny` and `journal cancel`

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::globals::Globals;
use super::output::eprint_line;
use super::prompt;
use crate::{Answer, Journal, ToolCall};

pub(crate) const APPROVE_HELP: &str = "\
Approving does not run the call. If the caller is still waiting, it continues. Otherwise repeat
the call, or use `journal resume`.

If this ID has needed approval more than once, pass --token or confirm at a terminal, so that you
approve the request that you read. `journal inspect ID` shows the request and its token.

Examples:
  journal inspect deploy:42
  journal approve deploy:42 --token 3f9a1c0b77de --reason 'checked the diff'";

pub(crate) const DENY_HELP: &str = "\
After a denial, no call with this ID runs unless a person approves it.

Examples:
  journal deny deploy:42 --reason 'not on a Friday'";

pub(crate) const CANCEL_HELP: &str = "\
Unlike a denial, this is not final: repeating the call asks for approval again.

Examples:
  journal cancel deploy:42";

#[derive(Args)]
pub(crate) struct Reply {
    /// The operation's ID
    id: String,

    /// The token of the request that you are answering, as `journal inspect ID` shows it
    #[arg(long)]
    token: Option<String>,

    /// Your reason, which is recorded in the journal
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Reply {
    pub(crate) fn approve(mut self, globals: &Globals) -> Result<Exit> {
        let journal = globals.open()?;
        let question = journal.question(&self.id)?;
        let mut how = "command line";
        if self.token.is_none() && question.number() > 1 && !globals.json && prompt::can_ask() {
            if !prompt::ask(&question, "Approve? [y/N]").is_some_and(|word| prompt::is_yes(&word)) {
                eprint_line("journal: nothing was recorded");
                return Ok(Exit::AwaitingApproval);
            }
            (self.token, how) = (Some(question.token().to_owned()), "terminal");
        }
        self.record(globals, &journal, Answer::approve().how(how), "authorized")?;
        if ToolCall::is_built_in(question.tool()) {
            let resume = globals.suggest("resume", &self.id, "", "");
            eprint_line(format_args!("hint: `{resume}` runs it, and so does the original call"));
        } else {
            eprint_line("hint: it runs when the agent or the program makes the same call again");
        }
        Ok(Exit::Done)
    }

    pub(crate) fn deny(self, globals: &Globals) -> Result<Exit> {
        self.record(globals, &globals.open()?, Answer::deny().how("command line"), "denied")
    }

    pub(crate) fn cancel(self, globals: &Globals) -> Result<Exit> {
        self.record(globals, &globals.open()?, Answer::cancel().how("command line"), "cancelled")
    }

    fn record(
        &self,
        globals: &Globals,
        journal: &Journal,
        answer: Answer,
        state: &str,
    ) -> Result<Exit> {
        let answer = self.token.iter().fold(answer.user(globals.user()), Answer::token);
        journal.answer(&self.id, self.reason.iter().fold(answer, Answer::reason))?;
        let verb = if state == "authorized" { "approved" } else { state };
        let message = format!("\"{}\" is {verb}.", self.id);
        globals.print(&json!({ "id": self.id, "state": state, "message": message }), &[message])?;
        Ok(Exit::Done)
    }
}
