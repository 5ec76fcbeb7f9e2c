//! `journal backup`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::text::{plain, print_json, print_line};

const AFTER_HELP: &str = "\
The copy is a journal itself: give it to --journal, or put it in the journal's place. It knows nothing
of what happened after it was taken, so those operations could run again. It therefore answers
replays, but starts no new effect until a person runs `journal repair --accept-loss` on it.

Examples:
  journal backup /backups/journal-$(date +%F)
  journal --journal /backups/journal-2026-12-01 inspect";

/// Take a consistent copy of the journal, while writers go on
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Backup {
    /// A new or empty folder
    dir: PathBuf,
}

impl Backup {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        globals.inspector()?.backup(&self.dir)?;
        let path = std::path::absolute(&self.dir)?;
        let path = path.to_string_lossy();
        match globals.json {
            true => print_json(&json!({ "path": path }))?,
            false => print_line(format_args!("Copied the journal to {}.", plain(&path)))?,
        }
        Ok(Exit::Done)
    }
}
