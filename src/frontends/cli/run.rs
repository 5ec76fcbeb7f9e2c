//! `journal run`

use std::time::Duration;

use crate::{Command, CommandOutput, Done, Journal, Operation, Outcome};
use anyhow::Result;
use clap::Args;

use crate::frontends::cli::exit::Exit;
use crate::frontends::cli::globals::{Globals, duration, read_stdin};
use crate::frontends::cli::text::{
    eprint_line, eprint_output, note_lost_output, plain, print_bytes, reader_is_gone,
};
use crate::frontends::cli::{input, outcome};

const AFTER_HELP: &str = "\
Exit 0 from the program means done, and a repeat prints its stored output. Any other ending means
unknown (exit 6), since the program may have done part of its work. A repeat then runs it again only
if --retry-if, --idempotent or `journal resolve` allows it.

Examples:
  journal run --id release:1.0 -- git commit --allow-empty -m 'Release 1.0'

  journal run --id tag:1.0 --done-if 'git rev-parse -q --verify refs/tags/v1.0' -- git tag v1.0

  journal run --id refund:17 --timeout 30s --failed-on 6,7 --idempotent=23h -- \\
      sh -c 'curl -fsS -H \"Idempotency-Key: $ACTION_JOURNAL_IDEMPOTENCY_KEY\" -d order=17 \"$URL\"'";

/// Run a program, unless it has run under this ID already
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Run {
    /// The business fact, such as refund:order-17. It must be the same on every retry
    #[arg(long)]
    id: String,

    /// End the program's whole process tree after this time, such as 30s or 5m
    #[arg(long, value_name = "T", value_parser = duration)]
    timeout: Option<Duration>,

    /// Wait this long for another caller of the same ID, an approval, or the settle time
    #[arg(long, value_name = "T", value_parser = duration)]
    wait: Option<Duration>,

    /// Read all input first, and count it as part of the arguments
    #[arg(long)]
    stdin: bool,

    /// Exit codes that mean the program did nothing, such as 6,7
    #[arg(long, value_name = "CODES", value_delimiter = ',', value_parser = exit_code)]
    failed_on: Vec<u8>,

    /// Running it again is harmless: always, or for this long after the first attempt
    #[arg(long, value_name = "T", value_parser = duration, num_args = 0..=1, require_equals = true)]
    idempotent: Option<Option<Duration>>,

    /// A shell line that exits 0 if the effect applied; asked when the outcome is in doubt
    #[arg(long, value_name = "CMD")]
    done_if: Option<String>,

    /// A shell line that exits 0 if the effect did not apply; asked after --done-if
    #[arg(long, value_name = "CMD")]
    retry_if: Option<String>,

    /// Believe --retry-if only this long after the program was found gone [default: 1m]
    #[arg(long, value_name = "T", value_parser = duration)]
    settle: Option<Duration>,

    /// The program and its arguments, after `--`
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    argv: Vec<String>,
}

impl Run {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        outcome::or_json_error(globals, &self.id, self.run(globals))
    }

    fn run(&self, globals: &Globals) -> Result<Exit> {
        let command =
            Command::new(&self.argv).current_dir(globals.root()).failed_on(self.failed_on.clone());
        let command =
            if self.stdin { command.stdin(read_stdin()?) } else { command.inherit_stdin() };
        let command = if globals.json { command } else { command.stream_output() };
        let command = self.timeout.into_iter().fold(command, Command::timeout);
        let command = self.settle.into_iter().fold(command, Command::settle);
        let command = self.done_if.iter().fold(command, Command::done_if);
        let command = self.retry_if.iter().fold(command, Command::retry_if);

        let operation = globals.with_caller(Operation::command(&self.id, command)?, self.wait);
        let operation = match self.idempotent {
            None => operation,
            Some(None) => operation.idempotent(),
            Some(Some(window)) => operation.idempotent_for(window),
        };
        let (journal, operation) = globals.govern(operation)?;
        let outcome = journal.run_command(operation)?;
        let exit = print_outcome(globals, &journal, &outcome, !globals.json)?;
        if let Outcome::Done(done) = &outcome
            && done.replayed()
            && done.value().is_some_and(|output| output.read_all_input)
        {
            input::discard();
        }
        Ok(exit)
    }
}

/// Prints a command's output as it was, byte for byte, and notes it if some of that is missing.
/// `streams` says that a command that has just run has passed its output on already.
pub(crate) fn print_outcome(
    globals: &Globals,
    journal: &Journal,
    outcome: &Outcome<CommandOutput>,
    streams: bool,
) -> Result<Exit> {
    let was_streamed = |done: &Done<_>| streams && !done.replayed();
    let exit = outcome::finish(globals, outcome, |done| {
        if done.replayed() {
            eprint_line(format_args!("journal: replay: {}", plain(done.message())));
        }
        done.value().filter(|_| !was_streamed(done)).map_or(Ok(()), print_output)
    })?;
    let Outcome::Done(done) = outcome else { return Ok(exit) };
    match done.value() {
        Some(output) if was_streamed(done) => {
            if let Some(error) = output.stream_error() {
                note_lost_output(format_args!("cannot pass the output on: {error}"));
            }
        }
        // A reader that has closed its pipe, as `head` does, has not missed the rest.
        Some(output) if reader_is_gone() && !output.is_stderr_truncated() => {}
        Some(output) if output.is_truncated() => {
            note_lost_output("only the first 16 MiB of each stream were stored");
        }
        None if journal.has_lost_result(outcome.report().id())? => {
            note_lost_output("the journal does not have the output");
        }
        Some(_) | None => {}
    }
    Ok(exit)
}

pub(crate) fn print_output(output: &CommandOutput) -> Result<()> {
    eprint_output(output.stderr());
    print_bytes(output.stdout())
}

fn exit_code(text: &str) -> Result<u8, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&code| code != 0)
        .ok_or_else(|| "expected an exit code from 1 to 255".to_owned())
}
