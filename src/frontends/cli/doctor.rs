//! `journal doctor`

use anyhow::Result;
use clap::Args;

use super::exit::Exit;
use super::globals::Globals;
use super::output::{BAD, DOUBTFUL, FAINT, GOOD, PLAIN, Table, cell, print_json};
use crate::inspect::doctor::{Finding, Severity, examine};

const AFTER_HELP: &str = "\
It tries out the file system's syncs and locks with a temporary file, reads the permissions, and asks
a PostgreSQL server for its settings. It creates no journal and records nothing. It exits 1 if a
check fails. A warning does not change the exit code. `journal verify` checks the records themselves.

Examples:
  journal doctor
  journal doctor --journal postgres://app@db/shop --json";

/// Check the file system, locks, permissions and database settings
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Doctor {}

impl Doctor {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let findings = examine(&globals.options(), &globals.journal_path()?)?;
        match globals.json {
            true => findings.iter().try_for_each(print_json)?,
            false => print(&findings)?,
        }
        let has_failed = findings.iter().any(|finding| finding.result == Severity::Fail);
        Ok(if has_failed { Exit::Failed } else { Exit::Done })
    }
}

fn print(findings: &[Finding]) -> Result<()> {
    let mut rows = Vec::new();
    for Finding { check, result, message, hint } in findings {
        let label = match result {
            Severity::Ok => cell(GOOD, "ok"),
            Severity::Warn => cell(DOUBTFUL, "warn"),
            Severity::Fail => cell(BAD, "fail"),
        };
        rows.push([label, cell(PLAIN, *check), cell(PLAIN, message)]);
        let hint = hint.iter().map(|hint| cell(FAINT, format!("hint: {hint}")));
        rows.extend(hint.map(|hint| [cell(PLAIN, ""), cell(PLAIN, ""), hint]));
    }
    Table::new().print(&rows)
}
