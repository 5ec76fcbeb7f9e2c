//! `journal inspect`

use action_journal::{History, Query, State, Summary, TimelineEvent};
use anyhow::Result;
use clap::Args;
use serde_json::Value;

use crate::exit::Exit;
use crate::globals::Globals;
use crate::prompt;
use crate::text::{
    counted, eprint_line, local_time, plain, print_json, print_line, print_table, quoted,
};

const AFTER_HELP: &str = "\
It changes nothing, runs nothing, and masks secrets.

Examples:
  journal inspect
  journal inspect --state unknown --state executing
  journal inspect refund:order-17 --json";

/// Longer arguments and results are cut; `--json` has them whole.
const MAX_SHOWN_CHARS: usize = 400;

/// List the operations, or tell the story of one
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Inspect {
    /// The operation whose timeline to show
    id: Option<String>,

    /// List only operations in this state
    #[arg(long, value_name = "S", value_parser = state, conflicts_with = "id")]
    state: Vec<State>,

    /// List only operations of this tool
    #[arg(long, value_name = "T", conflicts_with = "id")]
    tool: Option<String>,
}

impl Inspect {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        let inspector = globals.inspector()?;
        let damage = match &self.id {
            Some(id) => {
                let history = inspector.history(id)?;
                if globals.json {
                    print_json(&history)?
                } else {
                    print_history(globals, &history)?
                }
                history.damage().cloned()
            }
            None => {
                let query = self.state.into_iter().fold(Query::new(), Query::state);
                let query = self.tool.iter().fold(query, Query::tool);
                let query = globals.session.iter().fold(query, Query::session);
                let query = globals.agent.iter().fold(query, Query::agent);
                let mut damage = None;
                let readable = inspector
                    .operations(&query)
                    .filter_map(|item| item.map_err(|e| damage = Some(e)).ok());
                let summaries: Vec<_> = readable.collect();
                if globals.json {
                    summaries.iter().try_for_each(print_json)?
                } else {
                    print_list(&summaries)?
                }
                damage
            }
        };
        damage.map_or(Ok(Exit::Done), |damage| Err(damage.into()))
    }
}

fn print_list(summaries: &[Summary]) -> Result<()> {
    if summaries.is_empty() {
        eprint_line("journal: no operations to list");
        return Ok(());
    }
    let header = ["ID", "TOOL", "STATE", "ATTEMPTS", "REPLAYS", "UPDATED"].map(str::to_owned);
    let rows = summaries.iter().map(|summary| {
        let (attempts, replays) = (summary.attempts().to_string(), summary.replays().to_string());
        let updated = local_time(summary.updated_at(), "%F %T");
        [
            summary.id().to_owned(),
            summary.tool().to_owned(),
            status(summary),
            attempts,
            replays,
            updated,
        ]
    });
    print_table(&[header].into_iter().chain(rows).collect::<Vec<_>>())
}

fn status(summary: &Summary) -> String {
    match (summary.state(), summary.is_running()) {
        (State::Intent, _) if summary.token().is_some() => "intent (awaiting approval)".to_owned(),
        (state, true) => format!("{state} (running)"),
        (State::Authorized, false) if summary.token().is_some() => {
            "authorized (approved)".to_owned()
        }
        (state @ (State::Intent | State::Authorized | State::Executing), false) => {
            format!("{state} (interrupted)")
        }
        (state, false) => state.to_string(),
    }
}

fn print_history(globals: &Globals, history: &History) -> Result<()> {
    let summary = history.summary();
    let (attempts, replays) =
        (counted(summary.attempts(), "attempt"), counted(summary.replays(), "replay"));
    print_line(format_args!(
        "{}: {}, {attempts}, {replays}\n",
        plain(summary.id()),
        status(summary)
    ))?;

    let mut facts = vec![["tool".to_owned(), summary.tool().to_owned()]];
    let mut add = |name: &str, text: String| facts.push([name.to_owned(), cut(text)]);
    match history.args()["argv"].as_array().filter(|_| summary.tool() == "command") {
        Some(argv) => add(
            "argv",
            argv.iter().filter_map(Value::as_str).map(quoted).collect::<Vec<_>>().join(" "),
        ),
        None => add("args", history.args().to_string()),
    }
    for (name, value) in history.scope().as_object().into_iter().flatten() {
        add(name, value.as_str().unwrap_or_default().to_owned());
    }
    match history.result() {
        Value::Null => {}
        output if summary.tool() == "command" && output.get("exit_code").is_some() => {
            for stream in ["stdout", "stderr"].into_iter().filter(|stream| output[stream] != "") {
                add(stream, output[stream].as_str().map_or("(binary)", str::trim_end).to_owned());
            }
        }
        result => add("result", result.to_string()),
    }
    print_table(&facts)?;
    print_line("")?;
    print_table(&history.events().iter().map(timeline_row).collect::<Vec<_>>())?;

    match (summary.state(), summary.is_running()) {
        (State::Authorized, false) if summary.token().is_some() => {
            eprint_line(format_args!(
                "hint: `{}` runs it",
                globals.suggest("resume", summary.id(), "", "")
            ));
        }
        (State::Intent, _) if summary.token().is_some() => {
            if let Some(question) = history.question() {
                print_line(format_args!("\n{}", prompt::describe(question).trim_end()))?;
                globals.suggest_answering(question);
            }
        }
        (State::Unknown, false) => globals.suggest_resolving(summary.id(), summary.attempts()),
        (State::Intent | State::Authorized | State::Executing, false) => {
            eprint_line(format_args!(
                "hint: `{}` looks for what became of it",
                globals.suggest_bare("recover")
            ));
        }
        _ => {}
    }
    Ok(())
}

fn timeline_row(event: &TimelineEvent) -> [String; 3] {
    let caller = [
        ("session", event.session()),
        ("agent", event.agent()),
        ("user", event.user()),
        ("call", event.call_id()),
    ];
    let caller: Vec<_> =
        caller.iter().filter_map(|(name, value)| Some(format!("{name} {}", (*value)?))).collect();
    let text = match caller.is_empty() {
        true => event.description().to_owned(),
        false => format!("{} ({})", event.description(), caller.join(", ")),
    };
    [local_time(event.at(), "%F %T%.3f %Z"), event.name().to_owned(), text.trim_start().to_owned()]
}

fn cut(text: String) -> String {
    match text.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

fn state(name: &str) -> Result<State, serde_json::Error> {
    serde_json::from_value(name.trim().to_lowercase().into())
}
