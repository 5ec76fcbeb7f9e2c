//! `journal backup`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::globals::Globals;
use super::output::eprint_line;
use crate::store::BackupMarker;
use crate::{Error, ErrorKind, Inspector};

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

/// Without this, "no such operation" in a backup would read as "it never ran".
pub(crate) fn warning(inspector: &Inspector) -> Option<String> {
    inspector.store.backup_marker().ok()?.map(describe)
}

/// Prints the [`warning`] after an error that says that there is no such operation.
pub(crate) fn warn_if_not_found(globals: &Globals, error: &anyhow::Error) {
    if error.downcast_ref().map(Error::kind) == Some(ErrorKind::NoSuchOperation)
        && let Some(warning) = globals.inspector().ok().as_ref().and_then(warning)
    {
        eprint_line(format_args!("warning: {warning}"));
    }
}

pub(crate) fn describe(backup: BackupMarker) -> String {
    format!("This journal is {backup}.")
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
