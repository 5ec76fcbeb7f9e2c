//! `journal call`

use std::time::Duration;

use crate::{
    CommandOutput, ErrorKind, Inspector, Journal, Operation, Outcome, Permission, State, ToolCall,
};
use anyhow::Result;
use clap::Args;
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::frontends::cli::exit::{Exit, Usage};
use crate::frontends::cli::globals::{Globals, duration, read_stdin};
use crate::frontends::cli::text::{
    eprint_line, plain, plain_lines, print_bytes, print_json, print_line,
};
use crate::frontends::cli::{outcome, run};

const AFTER_HELP: &str = r#"Tools:
  create_file  {path, content}           write_file   {path, content, expect?}
  append_file  {path, content}           edit_file    {path, old, new}
  move_file    {from, to}                delete_file  {path}
  create_dir   {path}                    file_batch   {steps: [{tool, args}]}
  command      {argv}

Paths are relative to the root, and cannot leave it. For bytes that are not text, use content_base64,
old_base64 or new_base64. `expect` is the BLAKE3 of the content that you last saw.

Examples:
  journal call --id plan:week-3 create_file '{"path": "plans/3.txt", "content": "read\n"}'
  journal call --id fix:17 --dry-run edit_file '{"path": "a.conf", "old": "80", "new": "8080"}'
  journal call --id patch:17 file_batch - < steps.json"#;

/// Call a built-in tool, unless it has been called under this ID already
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Call {
    /// The business fact, such as plan:week-3. It must be the same on every retry
    #[arg(long)]
    id: String,

    /// Wait this long for another caller of the same ID or for an approval, such as 30s
    #[arg(long, value_name = "T", value_parser = duration)]
    wait: Option<Duration>,

    /// Show the paths and a diff, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// One of the tools below
    tool: String,

    /// Its arguments as a JSON object, or `-` to read them from standard input
    #[arg(value_name = "JSON")]
    args: String,
}

impl Call {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        outcome::or_json_error(globals, &self.id, self.call(globals))
    }

    fn call(&self, globals: &Globals) -> Result<Exit> {
        let args = match self.args.as_str() {
            "-" => String::from_utf8(read_stdin()?).map_err(|error| Usage {
                message: format!("the arguments are not UTF-8 text: {error}"),
                hint: "save them as UTF-8",
            })?,
            args => args.to_owned(),
        };
        let operation = globals.with_caller(
            Operation::tool_call(&self.id, globals.root(), &self.tool, &args)?,
            self.wait,
        );
        if self.dry_run {
            return preview(globals, &operation);
        }
        let (journal, operation) = globals.govern(operation)?;
        print_outcome(globals, &journal, &self.tool, journal.run_tool(operation)?)
    }
}

pub(crate) fn print_outcome(
    globals: &Globals,
    journal: &Journal,
    tool: &str,
    outcome: Outcome<Value>,
) -> Result<Exit> {
    if tool == "command" {
        outcome
            .report()
            .command_output()
            .filter(|_| !globals.json)
            .map_or(Ok(()), run::print_output)?;
        let outcome = outcome.map(|result| {
            CommandOutput::deserialize(result).expect("the result was made from such an output")
        });
        return run::print_outcome(globals, journal, &outcome, false);
    }
    outcome::finish(globals, &outcome, |done| {
        if done.replayed() {
            eprint_line("journal: replay: this is the stored result");
        }
        print_line(plain(done.message()))
    })
}

fn preview(globals: &Globals, operation: &Operation<ToolCall>) -> Result<Exit> {
    let (id, journal) = (operation.id(), globals.journal_path()?);
    match Inspector::open(&journal)
        .and_then(|inspector| inspector.history(id))
        .map(|found| found.summary().state())
    {
        Ok(state @ (State::Done | State::Executing | State::Unknown)) => {
            eprint_line(format_args!(
                "journal: \"{}\" is {state} already, so a real call would not run as shown",
                plain(id)
            ));
        }
        Err(error)
            if !matches!(error.kind(), ErrorKind::NoJournal | ErrorKind::NoSuchOperation) =>
        {
            return Err(error.into());
        }
        Ok(_) | Err(_) => {}
    }
    let decision = globals.policy()?.and_then(|policy| operation.explain(&policy, &journal).ok());
    if let Some(decision) = decision.filter(|decision| decision.permission() != Permission::Allow) {
        eprint_line(format_args!(
            "journal: the policy would not simply allow it: {}",
            plain(&decision.to_string())
        ));
    }
    let preview = match operation.preview(journal)? {
        Ok(preview) => preview,
        Err(refusal) => return outcome::finish(globals, &refusal, |_| Ok(())),
    };
    let paths: Vec<_> = preview.paths().collect();
    let message = match paths.is_empty() {
        true => "Nothing would change.".to_owned(),
        false => format!("It would change {}.", paths.join(", ")),
    };
    if globals.json {
        let result = json!({ "paths": paths, "diff": preview.diff() });
        print_json(&json!({
            "id": id, "outcome": "dry_run", "replayed": false, "attempts": 0, "result": result, "message": message,
        }))?;
    } else {
        print_line(plain(&message))?;
        print_bytes(plain_lines(preview.diff()).as_bytes())?;
    }
    Ok(Exit::Done)
}
