//! `journal sessions`

use anyhow::Result;
use clap::Args;

use super::exit::Exit;
use super::globals::Globals;
use super::output::{
    Cell, DOUBTFUL, FAINT, PLAIN, Table, cell, eprint_line, local_time, print_json,
};
use crate::inspect::SessionSummary;
use crate::model::shortened;

const AFTER_HELP: &str = "\
The latest session comes last. --agent and --user act as filters.

Examples:
  journal sessions --agent claude-code
  journal inspect --session NAME          What did that session do?";

/// List the sessions that have made calls
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Sessions {}

impl Sessions {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let (mut sessions, damage) = globals.inspector()?.sessions()?;
        sessions.retain(|it| {
            let matches = |wanted: &Option<String>, its| wanted.is_none() || wanted == its;
            matches(&globals.agent, &it.agent) && matches(&globals.user, &it.user)
        });
        if globals.json {
            sessions.iter().try_for_each(print_json)?;
        } else if sessions.is_empty() {
            eprint_line("journal: no session matches");
        } else {
            let header = [
                "SESSION",
                "AGENT",
                "LAST CALL",
                "TURNS",
                "CALLS",
                "UNSETTLED",
                "FOLDER",
                "BEGAN WITH",
            ];
            let rows = [header.map(|it| cell(FAINT, it))].into_iter();
            Table::new().print(&Vec::from_iter(rows.chain(sessions.iter().map(row))))?;
        }
        Exit::unless_damaged(damage.as_ref())
    }
}

fn row(session: &SessionSummary) -> [Cell; 8] {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let count = |count: u64| if count == 0 { "-".to_owned() } else { count.to_string() };
    let last = session.updated_at.try_into().map(|at| local_time(at, "%F %R"));
    [
        cell(PLAIN, &session.session),
        cell(PLAIN, text(&session.agent)),
        cell(PLAIN, last.unwrap_or_default()),
        cell(PLAIN, count(session.turns.into())),
        cell(PLAIN, count(session.calls)),
        cell(
            if session.need_attention > 0 { DOUBTFUL } else { PLAIN },
            count(session.need_attention),
        ),
        cell(PLAIN, text(&session.folder)),
        cell(FAINT, shortened(&text(&session.prompt), 40)),
    ]
}
