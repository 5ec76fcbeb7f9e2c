//! `journal prune`

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::{Globals, age};
use crate::frontends::cli::text::{counted, print_json, print_line};

const AFTER_HELP: &str = "\
A pruned operation loses its arguments, result, timeline and undo copies for good. Its ID stays
protected: repeating it runs nothing. Unsettled operations are kept whole. It is safe beside running
operations, and if it is killed, running it again finishes the work.

Examples:
  journal prune --older-than 90d
  journal backup /backups/journal-2026 && journal prune --older-than 12w --json";

/// Free the space of settled operations, and keep their IDs protected
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Prune {
    /// Prune what was settled at least this long ago, such as 12h, 90d or 12w
    #[arg(long, value_name = "T", value_parser = age)]
    older_than: Duration,
}

impl Prune {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let pruned = globals.open()?.prune(self.older_than)?;
        if globals.json {
            print_json(&pruned)?;
        } else {
            let operations = counted(pruned.operations(), "operation");
            let freed = pruned.freed_bytes() as f64 / f64::from(1 << 20);
            print_line(format_args!("Pruned {operations}, and freed {freed:.1} MiB."))?;
        }
        Ok(Exit::Done)
    }
}
