//! `journal verify`

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::backup;
use super::exit::Exit;
use super::globals::Globals;
use super::output::{counted, eprint_line};
use super::repair::describe_gap;
use crate::store::BackupMarker;
use crate::{Gap, Head, Verification};

const AFTER_HELP: &str = "\
It exits 1 if a file is missing, has changed, or exists where it should not. It exits 8 if the
journal is damaged, and nothing new then runs until `journal repair`. It exits 8 too if a server
has lost records, until that loss is accepted. It never reruns an operation.

It also prints the head, a hash of the log so far. Save that elsewhere, and pass it to --head later
to detect tampering (exit 1). Pruning and repairing rewrite the log, so save a new head afterwards.

Examples:
  journal verify
  journal verify plan:week-3 --json
  journal verify --head \"$(cat /secure/journal-head)\"";

/// Check that the journal is intact, and that files are as it left them
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Verify {
    /// Check only the files of the operation with this ID
    id: Option<String>,

    /// A head from an earlier `verify`. Checks that nothing up to it was altered or removed
    #[arg(long, value_name = "HEAD")]
    head: Option<Head>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    found: Verification,
    head: Head,
    /// Whether the log still leads to the head that was given.
    has_head: Option<bool>,
    gaps: Vec<Gap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backup: Option<BackupMarker>,
}

impl Verify {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let inspector = globals.inspector()?;
        let found =
            self.id.map_or_else(|| inspector.verify(), |id| inspector.verify_operation(id))?;
        let has_head = self.head.map(|noted| inspector.has_head(&noted)).transpose()?;
        let (gaps, backup) = (inspector.gaps()?, inspector.store.backup_marker()?);
        let report = Report { head: found.head.clone(), found, has_head, gaps, backup };
        globals.print(&report, &report.lines())?;
        let first = report.found.mismatches().first();
        if let Some(first) = first {
            let inspect = globals.suggest("inspect", first.id(), "", "");
            eprint_line(format_args!("hint: `{inspect}` shows what was done"));
        }
        if backup.is_some_and(|it| it.is_rolled_back) {
            let repair = globals.suggest_bare("repair --accept-loss");
            eprint_line(format_args!(
                "hint: put the original back, or accept the loss with `{repair}`"
            ));
            return Ok(Exit::Unusable);
        }
        Ok(if first.is_some() || has_head == Some(false) { Exit::Failed } else { Exit::Done })
    }
}

impl Report {
    fn lines(&self) -> Vec<String> {
        let (mismatches, paths) = (self.found.mismatches(), counted(self.found.paths(), "path"));
        let mut lines: Vec<_> = mismatches.iter().map(ToString::to_string).collect();
        let log = if self.gaps.is_empty() { "intact" } else { "intact since it was repaired" };
        let count = mismatches.len();
        lines.push(format!("The log is {log}. {paths} checked, {count} not as recorded."));
        lines.extend(self.backup.map(backup::describe));
        lines.extend(self.gaps.iter().map(describe_gap));
        lines.extend(self.has_head.map(|has_head| match has_head {
            true => "It still leads to the head that was given.".to_owned(),
            false => "It does not lead to the head that was given: it has been pruned, repaired, restored or altered since, or is another journal.".to_owned(),
        }));
        lines.push(format!("Head: {}", self.head));
        lines
    }
}
