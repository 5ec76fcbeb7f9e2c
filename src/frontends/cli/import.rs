//! `journal import`

use std::fs::File;
use std::io::{self, IsTerminal as _, Seek as _};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;

use super::exit::{Exit, usage};
use super::globals::Globals;
use super::output::{counted, eprint_line};
use crate::store::without_password;
use crate::transfer::CheckedExport;
use crate::{Imported, Loss};

const AFTER_HELP: &str = "\
Stop the programs that use the old journal before you export. Start them on the new journal only
after the import succeeds. The whole export is checked before anything is written. If the import
is interrupted, run it again: from its first write, new effects are paused until it has finished.

An ID that already has a different history in this journal is skipped, and the exit code is 7.

Examples:
  journal export --unmasked | journal --journal postgres://app@db/shop import
  journal --journal postgres://app@db/shop import journal.jsonl";

/// Add the operations from another journal's export
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Import {
    /// The file that `journal export` wrote [default: standard input]
    file: Option<PathBuf>,

    /// Import the export of a backup, although the operations that came after it could run again
    #[arg(long)]
    accept_loss: bool,
}

impl Import {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let loss = if self.accept_loss { Loss::Accept } else { Loss::Refuse };
        let export = CheckedExport::new(self.open()?, loss)?;
        let imported = export.import_into(&globals.open_or_create()?)?;
        globals.print(&imported, &report(&imported))?;
        let Some(id) = imported.conflicts().first() else { return Ok(Exit::Done) };
        let inspect = globals.suggest("inspect", id, "", "");
        eprint_line(format_args!(
            "hint: it may have run in both; `{inspect}` shows what it did here"
        ));
        Ok(Exit::Conflict)
    }

    /// Opens the export. It is read twice, so a pipe is first copied to a temporary file.
    fn open(&self) -> Result<File> {
        let hint = "name a file that `journal export` wrote, or pipe that in";
        let mut pipe: Box<dyn io::Read> = match self.file.as_ref().filter(|path| *path != "-") {
            Some(path) => match File::open(path) {
                Ok(file) if path.is_file() => return Ok(file),
                Ok(file) if !path.is_dir() => Box::new(file),
                other => {
                    let why =
                        other.map_or_else(|error| error.to_string(), |_| "it is a folder".into());
                    let message = format!("cannot read {}: {why}", without_password(path));
                    return Err(usage(message, hint));
                }
            },
            None if io::stdin().is_terminal() => {
                return Err(usage("there is no export to read", hint));
            }
            None => Box::new(io::stdin()),
        };
        let spooled = tempfile::tempfile().and_then(|mut file| {
            io::copy(&mut pipe, &mut file)?;
            file.rewind().map(|()| file)
        });
        spooled.context("cannot copy the export to a temporary file")
    }
}

fn report(imported: &Imported) -> Vec<String> {
    let operations = |count| counted(count, "operation");
    let mut lines = vec![format!("Imported {}.", operations(imported.operations()))];
    if imported.present() > 0 {
        lines.push(format!("Here already: {}.", operations(imported.present())));
    }
    if imported.results_masked() > 0 {
        let masked = operations(imported.results_masked());
        lines.push(format!("Done, but without the result, which the export had masked: {masked}."));
    }
    if let conflicts @ [_, ..] = imported.conflicts() {
        let count = operations(conflicts.len() as u64);
        lines.push(format!("Left out, with another history here: {count}"));
        lines.extend(conflicts.iter().map(|id| format!("  {id}")));
    }
    lines
}
