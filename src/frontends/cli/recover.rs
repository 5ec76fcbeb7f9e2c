//! `journal recover`

use crate::{Recovered, State};
use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::signals;
use crate::frontends::cli::text::{eprint_line, print_json, print_table};

const AFTER_HELP: &str = "\
It looks at the files, and runs the stored --done-if and --retry-if checks. It may finish a file
effect that was cut off halfway, and never starts an attempt. It exits 6 if anything is left unknown.

Examples:
  journal recover --dry-run
  journal recover --json";

/// Settle what a crash interrupted, as far as the evidence allows
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Recover {
    /// Show what would be found, and record nothing. Stored checks still run
    #[arg(long)]
    dry_run: bool,
}

impl Recover {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let journal = globals.open()?;
        let all = journal.recover_each(self.dry_run, &signals::forwarded()?)?;
        let outcome =
            |one: &Recovered| if one.is_in_progress() { "in_progress" } else { one.state().name() };
        if globals.json {
            for one in &all {
                let (id, tool, state, reason) = (one.id(), one.tool(), one.state(), one.reason());
                print_json(
                    &json!({ "id": id, "tool": tool, "state": state, "attempts": one.attempts(), "outcome": outcome(one), "reason": reason }),
                )?;
            }
        } else {
            print_table(
                &all.iter()
                    .map(|one| [one.id(), outcome(one), one.reason()].map(str::to_owned))
                    .collect::<Vec<_>>(),
            )?;
        }
        match (all.is_empty(), self.dry_run) {
            _ if signals::received().is_some() => eprint_line("journal: recovery was interrupted"),
            (true, _) => eprint_line("journal: nothing to recover"),
            (false, true) => eprint_line("journal: this was a dry run, and nothing was recorded"),
            (false, false) => {}
        }
        match all.iter().find(|one| one.state() == State::Unknown && !one.is_in_progress()) {
            Some(unknown) if !self.dry_run => {
                globals.suggest_resolving(unknown.id(), unknown.attempts())
            }
            Some(_) => {}
            None => return Ok(Exit::Done),
        }
        Ok(Exit::Unknown)
    }
}
