//! `journal approve`, `journal deny` and `journal cancel`

use crate::{Answer, Journal};
use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::prompt;
use crate::frontends::cli::text::{eprint_line, plain, print_json, print_line};

pub(crate) const APPROVE_HELP: &str = "\
It runs nothing. A call that is waiting goes on; otherwise repeat the call or use `journal resume`.
Once an ID has had more than one question, give the token, or confirm at a terminal.

Examples:
  journal inspect deploy:42
  journal approve deploy:42 --token 3f9a1c0b77de --reason 'checked the diff'";

pub(crate) const DENY_HELP: &str = "\
From then on only a person can allow anything under this ID.

Examples:
  journal deny deploy:42 --reason 'not on a Friday'";

pub(crate) const CANCEL_HELP: &str = "\
A later call asks again.

Examples:
  journal cancel deploy:42";

#[derive(Args)]
pub(crate) struct Reply {
    /// The operation
    id: String,

    /// The token of the question that you are answering
    #[arg(long)]
    token: Option<String>,

    /// Why
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Reply {
    pub(crate) fn approve(mut self, globals: &Globals) -> Result<Exit> {
        let journal = globals.open()?;
        let question = journal.question(&self.id)?;
        let mut how = "command line";
        if self.token.is_none() && question.number() > 1 && !globals.json && prompt::can_ask() {
            if prompt::ask(&question, "Approve? [y/N]")
                .as_deref()
                .is_none_or(|word| !prompt::is_yes(word))
            {
                eprint_line("journal: nothing was recorded");
                return Ok(Exit::AwaitingApproval);
            }
            (self.token, how) = (Some(question.token().to_owned()), "terminal");
        }
        self.record(globals, &journal, Answer::approve().how(how), "authorized", "approved")?;
        eprint_line(format_args!(
            "hint: `{}` runs it, and so does the original call",
            globals.suggest("resume", &self.id, "", "")
        ));
        Ok(Exit::Done)
    }

    pub(crate) fn deny(self, globals: &Globals) -> Result<Exit> {
        self.record(
            globals,
            &globals.open()?,
            Answer::deny().how("command line"),
            "denied",
            "denied",
        )
    }

    pub(crate) fn cancel(self, globals: &Globals) -> Result<Exit> {
        self.record(
            globals,
            &globals.open()?,
            Answer::cancel().how("command line"),
            "cancelled",
            "cancelled",
        )
    }

    fn record(
        &self,
        globals: &Globals,
        journal: &Journal,
        answer: Answer,
        state: &str,
        verb: &str,
    ) -> Result<Exit> {
        let answer = self.token.iter().fold(answer.user(globals.user()), Answer::token);
        journal.answer(&self.id, self.reason.iter().fold(answer, Answer::reason))?;
        let message = format!("\"{}\" is {verb}.", self.id);
        match globals.json {
            true => print_json(&json!({ "id": self.id, "state": state, "message": message }))?,
            false => print_line(plain(&message))?,
        }
        Ok(Exit::Done)
    }
}
