//! `journal export`

use anyhow::Result;
use clap::Args;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::text::{Stdout, reader_is_gone};

const AFTER_HELP: &str = "\
The first line names the format, and the last is there only if nothing is missing. It works beside
running operations, and changes nothing.

Examples:
  journal export | jq -c 'select(.op == \"refund:order-17\")'
  (umask 077; journal export --unmasked > journal.jsonl)";

/// Print every entry of the log as JSON Lines
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Export {
    /// Give results and file contents exactly, with any secrets in them, and undo copies too
    #[arg(long)]
    unmasked: bool,
}

impl Export {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let inspector = globals.inspector()?;
        let written = match self.unmasked {
            true => inspector.export_unmasked(Stdout),
            false => inspector.export(Stdout),
        };
        match written {
            Err(error) if !reader_is_gone() => Err(error.into()),
            Ok(()) | Err(_) => Ok(Exit::Done),
        }
    }
}
