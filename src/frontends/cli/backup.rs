//! `journal backup`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::globals::Globals;

const AFTER_HELP: &str = "\
The backup is a journal itself. To restore it, pass it to --journal or move it into place.

Operations that ran after the backup are missing from it, and could run a second time. So a backup
returns stored results, but runs nothing new until you use `journal repair --accept-loss` on it.

Examples:
  journal backup /backups/journal-$(date +%F)
  journal --journal /backups/journal-2026-12-01 inspect";

/// Make a consistent copy of the journal, even while it is in use
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Backup {
    /// Where to put the copy: a new or empty folder
    dir: PathBuf,
}

impl Backup {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        globals.inspector()?.backup(&self.dir)?;
        let path = std::path::absolute(&self.dir)?;
        let path = path.to_string_lossy();
        globals.print(&json!({ "path": path }), &[format!("Copied the journal to {path}.")])?;
        Ok(Exit::Done)
    }
}
