//! `journal verify`

use anyhow::Result;
use clap::Args;

use crate::exit::Exit;
use crate::globals::Globals;
use crate::text::{counted, eprint_line, plain, print_json, print_line};

const AFTER_HELP: &str = "\
It exits 1 if a file is missing, has changed, or exists where it should not, and 8 if the journal is
damaged. It changes nothing, and runs nothing again.

Examples:
  journal verify
  journal verify plan:week-3 --json";

/// Check the log's hash chain, and then the files against the log
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Verify {
    /// Check only this operation's paths
    id: Option<String>,
}

impl Verify {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let inspector = globals.inspector()?;
        let found =
            self.id.map_or_else(|| inspector.verify(), |id| inspector.verify_operation(id))?;
        let mismatches = found.mismatches();
        if globals.json {
            print_json(&found)?;
        } else {
            mismatches.iter().try_for_each(|mismatch| print_line(plain(&mismatch.to_string())))?;
            let paths = counted(found.paths(), "path");
            print_line(format_args!(
                "The log is intact. {paths} checked, {} not as recorded.",
                mismatches.len()
            ))?;
        }
        let Some(first) = mismatches.first() else { return Ok(Exit::Done) };
        eprint_line(format_args!(
            "hint: `{}` shows what was done",
            globals.suggest("inspect", first.id(), "", "")
        ));
        Ok(Exit::Failed)
    }
}
