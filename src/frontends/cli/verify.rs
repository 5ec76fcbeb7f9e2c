//! `journal verify`

use crate::{Gap, Head, Verification};
use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::Globals;
use crate::frontends::cli::repair::describe;
use crate::frontends::cli::text::{counted, eprint_line, plain, print_json, print_line};

const AFTER_HELP: &str = "\
It exits 1 if a file is missing, has changed, or exists where it should not, and 8 if the journal is
damaged, which then stops new effects until a repair. It runs nothing again.

It prints the log's head. Note that somewhere else, and --head later shows that nothing up to it was
altered or removed, or exits 1. A prune or a repair rewrites the log, so note the head anew after one.

Examples:
  journal verify
  journal verify plan:week-3 --json
  journal verify --head \"$(cat /secure/journal-head)\"";

/// Check the log's hash chain, and then the files against the log
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Verify {
    /// Check only this operation's paths
    id: Option<String>,

    /// Check too that the log still leads to this head, which an earlier `verify` printed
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
}

impl Verify {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let inspector = globals.inspector()?;
        let found =
            self.id.map_or_else(|| inspector.verify(), |id| inspector.verify_operation(id))?;
        let has_head = self.head.map(|noted| inspector.has_head(&noted)).transpose()?;
        let report = Report { found, head: inspector.head()?, has_head, gaps: inspector.gaps()? };
        match globals.json {
            true => print_json(&report)?,
            false => report.lines().iter().try_for_each(|line| print_line(plain(line)))?,
        }
        let first = report.found.mismatches().first();
        if let Some(first) = first {
            let inspect = globals.suggest("inspect", first.id(), "", "");
            eprint_line(format_args!("hint: `{inspect}` shows what was done"));
        }
        Ok(if first.is_some() || has_head == Some(false) { Exit::Failed } else { Exit::Done })
    }
}

impl Report {
    fn lines(&self) -> Vec<String> {
        let (mismatches, paths) = (self.found.mismatches(), counted(self.found.paths(), "path"));
        let mut lines: Vec<_> = mismatches.iter().map(ToString::to_string).collect();
        let log = if self.gaps.is_empty() { "intact" } else { "intact since it was repaired" };
        lines.push(format!(
            "The log is {log}. {paths} checked, {} not as recorded.",
            mismatches.len()
        ));
        lines.extend(self.gaps.iter().map(describe));
        lines.extend(self.has_head.map(|has_head| match has_head {
            true => "It still leads to the head that was given.".to_owned(),
            false => "It does not lead to the head that was given: it has been pruned, repaired, restored or altered since, or is another journal.".to_owned(),
        }));
        lines.push(format!("Head: {}", self.head));
        lines
    }
}
