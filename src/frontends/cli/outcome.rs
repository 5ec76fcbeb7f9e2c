//! Prints the outcome of a call.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::exit::Exit;
use super::globals::Globals;
use super::output::{eprint_line, note_lost_output, plain, print_json, quoted};
use super::prompt;
use crate::{Difference, Error, Outcome, State};

/// Prints `outcome`, and returns its exit code. Without `--json`, `print_done` prints a success.
/// Every other outcome is explained on standard error.
pub(crate) fn finish<T: Serialize>(
    globals: &Globals,
    outcome: &Outcome<T>,
    print_done: impl FnOnce(&crate::Done<T>) -> Result<()>,
) -> Result<Exit> {
    let printed = match outcome {
        _ if globals.json => print_json(&to_json(outcome)),
        Outcome::Done(done) => print_done(done),
        _ => Ok(()),
    };
    // Returning this error would hide the effect's outcome.
    if let Err(error) = printed {
        note_lost_output(format_args!("{error:#}"));
    }
    explain(globals, outcome);
    Ok(Exit::of(outcome))
}

pub(crate) fn to_json<T: Serialize>(outcome: &Outcome<T>) -> Value {
    let mut object = json!(outcome);
    object
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.retain(|key, _| key != "code" && key != "reason"));
    object
}

/// With `--json`, prints an error as an object too, so that every call prints exactly one.
pub(crate) fn or_json_error(globals: &Globals, id: &str, result: Result<Exit>) -> Result<Exit> {
    if let (true, Err(error)) = (globals.json, &result) {
        // Standard error gets the error itself, so a failure here loses nothing.
        let _ = print_json(&json!({
            "id": format!("{id:.512}"),
            "outcome": if Exit::of_error(error) == Exit::Usage { "invalid" } else { "error" },
            "replayed": false,
            "attempts": (Exit::of_error(error) == Exit::Usage).then_some(0),
            "result": null,
            "message": format!("{error:#}"),
            "effect_may_have_run": error.downcast_ref().is_some_and(Error::effect_may_have_run),
        }));
    }
    result
}

/// An idempotent command can be approved and also `unknown`. It is then too late to cancel it.
fn can_be_cancelled(globals: &Globals, id: &str) -> bool {
    let history = globals.inspector().ok().and_then(|inspector| inspector.history(id).ok());
    history.is_some_and(|it| matches!(it.summary().state(), State::Intent | State::Authorized))
}

fn explain<T>(globals: &Globals, outcome: &Outcome<T>) {
    let report = outcome.report();
    let (id, reason) = (plain(report.id()), plain(report.reason()));
    let variables: Vec<&str> =
        report.differences().iter().filter_map(Difference::variable).collect();
    match outcome {
        Outcome::Done(_) => {}
        Outcome::Unknown(_) => {
            eprint_line(format_args!(
                "error: it is unknown whether \"{id}\" took effect\n  {reason}"
            ));
            if report.retry_is_safe() {
                eprint_line("hint: a retry is safe, so repeat the call");
            } else {
                globals.suggest_resolving(report.id(), report.attempts());
            }
        }
        Outcome::InProgress(_) => {
            eprint_line(format_args!("error: \"{id}\" is in progress\n  {reason}"));
            eprint_line("hint: repeat the call with `--wait 1m` to wait for its outcome");
        }
        Outcome::Paused(_) => {
            eprint_line(format_args!("error: \"{id}\" was not started\n  {reason}"));
            let is_of_import = report.reason().ends_with(crate::PauseStatus::OF_IMPORT);
            let way_on = globals.suggest_bare(if is_of_import { "import" } else { "unpause" });
            eprint_line(format_args!("hint: repeat the call once a person has run `{way_on}`"));
        }
        Outcome::AwaitingApproval(_) => {
            let Some(question) = report.question() else { return };
            eprint_line(format_args!(
                "journal: \"{id}\" is awaiting approval\n{}",
                prompt::describe(question).trim_end()
            ));
            globals.suggest_answering(question);
        }
        Outcome::Denied(_) => {
            eprint_line(format_args!("error: {}", plain(outcome.message())));
            let inspect = globals.suggest("inspect", report.id(), "", "");
            eprint_line(format_args!("hint: nothing was changed; `{inspect}` shows who decided"));
        }
        Outcome::Conflict(_) if !variables.is_empty() => {
            eprint_line(format_args!("error: \"{id}\" was approved in another environment"));
            for difference in report.differences() {
                eprint_line(format_args!("  {}", plain(&difference.to_string())));
            }
            let accept = format!("--accept-env {}", quoted(&variables.join(",")));
            eprint_line("hint: nothing ran; set these variables as they were, or use one of:");
            eprint_line(format_args!("  {}", globals.suggest("resume", report.id(), "", &accept)));
            let other = if can_be_cancelled(globals, report.id()) { "cancel" } else { "inspect" };
            eprint_line(format_args!("  {}", globals.suggest(other, report.id(), "", "")));
        }
        Outcome::Conflict(_) => {
            eprint_line(format_args!("error: \"{id}\" was already called with other arguments"));
            for difference in report.differences() {
                eprint_line(format_args!("  {}", plain(&difference.to_string())));
            }
            let inspect = globals.suggest("inspect", report.id(), "", "");
            eprint_line(format_args!("hint: `{inspect}` shows what was done"));
        }
        _ => {
            eprint_line(format_args!("error: {}", plain(outcome.message())));
            eprint_line(
                "hint: nothing was changed; once the cause is put right, the same ID can be used again",
            );
        }
    }
}
