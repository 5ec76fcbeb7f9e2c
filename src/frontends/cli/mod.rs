//! The `journal` command. Each subcommand has a file that parses, calls the library, and prints.

mod always_allow;
mod answer;
mod backup;
mod bulk;
mod call;
mod completions;
mod doctor;
mod exit;
mod export;

mod globals;
mod grant;
mod hook;
mod hooks;
mod id_list;
mod import;
mod input;
mod inspect;
#[cfg(feature = "mcp")]
mod mcp;
#[cfg(feature = "mcp")]
mod mcp_recovery;
#[cfg(feature = "mcp")]
mod mcp_server;
#[cfg(feature = "mcp")]
mod mcp_target;
#[cfg(feature = "mcp")]
mod mcp_witness;
#[cfg(feature = "mcp")]
mod mcp_wrap;
mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
mod outcome;
mod output;
mod pause;
mod policy;
mod progress;
mod prompt;
mod prune;
mod recover;
mod release;
mod reopen;
mod repair;
mod resolve;
mod resume;
mod run;
mod selection;
mod sessions;
mod signals;
mod spelling;
mod telemetry;
#[cfg(feature = "ui")]
mod ui;
mod undo;
mod verify;
mod warnings;
mod watch;

use std::ffi::OsString;
use std::io;

use clap::{ArgMatches, Args as _, CommandFactory as _, FromArgMatches as _, Parser, Subcommand};

use self::exit::Exit;
use self::globals::{Globals, Invocation, with_exact_help};
use self::telemetry::Telemetry;

const AFTER_HELP: &str = "\
Examples:
  journal run --id release:1.0 -- git commit --allow-empty -m 'Release 1.0'
  journal call --id log:order-17 append_file '{\"path\": \"log.txt\", \"content\": \"shipped\\n\"}'
  journal inspect release:1.0

Exit codes:
  0  done, now or earlier              5  still in progress, or paused
  1  failed, with no effect            6  unknown: it may or may not have happened
  2  bad input, or no such ID          7  conflict: the ID was used with other arguments
  3  denied or cancelled               8  the journal cannot be used
  4  awaiting approval                 9  done, but its output is lost or incomplete";

/// Run each side effect once, even after a crash or a retry.
#[derive(Parser)]
#[command(name = "journal", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Call(call::Call),
    Inspect(inspect::Inspect),
    Status(inspect::StatusCommand),
    Log(inspect::Log),
    Show(inspect::Show),
    Watch(watch::Watch),
    Metrics(metrics::Metrics),
    Doctor(doctor::Doctor),
    Sessions(sessions::Sessions),
    #[cfg(feature = "ui")]
    Ui(ui::Ui),
    Recover(recover::Recover),
    Resolve(resolve::Resolve),
    Reopen(reopen::Reopen),
    /// Allow calls that are awaiting approval
    #[command(after_help = answer::Choice::Approve.help())]
    Approve(answer::Reply),
    /// Refuse calls that are awaiting approval
    #[command(after_help = answer::Choice::Deny.help())]
    Deny(answer::Reply),
    /// Withdraw a request for approval, or an approval that has not been used
    #[command(after_help = answer::Choice::Cancel.help())]
    Cancel(answer::Reply),
    Resume(resume::Resume),
    /// Stop new effects in every process, until `unpause`
    #[command(after_help = pause::PAUSE_HELP)]
    Pause(pause::PauseCommand),
    /// Let paused effects go on
    #[command(after_help = pause::UNPAUSE_HELP)]
    Unpause(pause::Pausing),
    Grant(grant::Grant),
    Policy(policy::PolicyCommand),
    Hooks(hooks::Hooks),
    Undo(undo::Undo),
    Verify(verify::Verify),
    Export(export::Export),
    Import(import::Import),
    Completions(completions::Completions),
    Backup(backup::Backup),
    Prune(prune::Prune),
    Repair(repair::Repair),
    Release(release::Release),
    Hook(hook::Hook),
    #[cfg(feature = "mcp")]
    Mcp(mcp::Mcp),
}

/// Parses again for an error message, with passwords removed, since clap quotes the bad argument.
fn parse(args: Vec<OsString>) -> Result<(Cli, ArgMatches), clap::Error> {
    let matches = Cli::command().try_get_matches_from(&args).map_err(|error| {
        let shown = args.iter().map(|arg| crate::store::without_password(arg.as_ref()));
        with_exact_help(Cli::command()).try_get_matches_from(shown).err().unwrap_or(error)
    })?;
    Ok((Cli::from_arg_matches(&matches)?, matches))
}

/// Prints a usage error, the help or the version.
fn print_clap_message(message: &clap::Error) -> Exit {
    let printed = message.print();
    if message.use_stderr() {
        return Exit::Usage;
    }
    if let Some(error) = printed.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        output::note_lost_output(format_args!("cannot write to standard output: {error}"));
    }
    Exit::Done.after_output(true)
}

/// Runs the `journal` command, and returns its exit code. `args` starts with the program's name. It
/// must be all that the process does, and does not return if a signal asked the process to end.
pub fn run_command_line(args: impl IntoIterator<Item = OsString>) -> u8 {
    crate::sys::prepare_streams();
    let args = Vec::from_iter(args);
    let started_as = args.first().cloned().unwrap_or_default();
    let (Cli { globals, command }, matches) = match parse(args) {
        Ok(parsed) => parsed,
        Err(message) => return print_clap_message(&message) as u8,
    };
    let invocation = Invocation::of(&matches);
    if let Err(usage) = invocation.check_flags(&Globals::augment_args(clap::Command::new(""))) {
        return exit::report(&usage) as u8;
    }
    let telemetry = Telemetry::start(matches.subcommand_name().unwrap_or_default());
    let result = match command {
        Command::Run(run) => run.execute(&globals),
        Command::Call(call) => call.execute(&globals),
        Command::Inspect(inspect) => inspect.execute(&globals),
        Command::Status(status) => status.execute(&globals),
        Command::Log(log) => log.execute(&globals),
        Command::Show(show) => show.execute(&globals),
        Command::Watch(watch) => watch.execute(&globals),
        Command::Metrics(metrics) => metrics.execute(&globals),
        Command::Doctor(doctor) => doctor.execute(&globals),
        Command::Recover(recover) => recover.execute(&globals),
        Command::Resolve(resolve) => resolve.execute(&globals),
        Command::Approve(reply) => reply.execute(&globals, answer::Choice::Approve),
        Command::Deny(reply) => reply.execute(&globals, answer::Choice::Deny),
        Command::Cancel(reply) => reply.execute(&globals, answer::Choice::Cancel),
        Command::Reopen(reopen) => reopen.execute(&globals),
        Command::Pause(pause) => pause.execute(&globals),
        Command::Unpause(pausing) => pausing.unpause(&globals),
        Command::Resume(resume) => resume.execute(&globals),
        Command::Grant(grant) => grant.execute(&globals),
        Command::Policy(policy) => policy.execute(&globals),
        Command::Hooks(hooks) => hooks.execute(&globals, &started_as),
        Command::Undo(undo) => undo.execute(&globals),
        Command::Verify(verify) => verify.execute(&globals),
        Command::Export(export) => export.execute(&globals),
        Command::Import(import) => import.execute(&globals),
        Command::Completions(completions) => completions.execute(Cli::command()),
        Command::Prune(prune) => prune.execute(&globals),
        Command::Backup(backup) => backup.execute(&globals),
        Command::Repair(repair) => repair.execute(&globals),
        Command::Sessions(sessions) => sessions.execute(&globals),
        #[cfg(feature = "ui")]
        Command::Ui(ui) => ui.execute(&globals),
        Command::Release(release) => release.execute(&globals),
        Command::Hook(hook) => match hook.execute(&globals, started_as) {
            Ok(code_for_the_agent) => return code_for_the_agent,
            Err(error) => Err(error),
        },
        #[cfg(feature = "mcp")]
        Command::Mcp(mcp) => match mcp.execute(&globals, &started_as) {
            Ok(server_exit_code) => return server_exit_code,
            Err(error) => Err(error),
        },
    };
    progress::clear();
    let exit = result.unwrap_or_else(|error| {
        let exit = exit::report(&error);
        backup::warn_if_not_found(&globals, &error);
        exit
    });
    drop(telemetry);
    signals::die_or(exit.after_output(invocation.only_prints()) as u8)
}
