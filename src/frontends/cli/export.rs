//! `journal export`

use anyhow::Result;
use clap::Args;

use super::exit::Exit;
use super::globals::Globals;
use super::output::{Stdout, reader_is_gone};

const AFTER_HELP: &str = "\
Secrets are masked unless you pass --unmasked. The first line names the format. A complete export
finishes with an `end` line. Exporting changes nothing, and is safe while the journal is in use.

Examples:
  journal export | jq -c 'select(.op == \"refund:order-17\")'
  (umask 077; journal export --unmasked > journal.jsonl)";

/// Print the whole journal as JSON Lines
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Export {
    /// Include secrets in results and file contents, and the file copies kept for undo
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
