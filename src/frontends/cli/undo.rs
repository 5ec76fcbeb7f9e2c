//! `journal undo`

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::exit::{Exit, usage};
use super::globals::Globals;
use super::output::{eprint_line, plain, print_json, print_line, print_table};
use super::{outcome, signals};
use crate::{Inspector, Operation, Outcome, Query, SessionUndo, Undone};

const AFTER_HELP: &str = "\
Undo never overwrites a file that has changed since the operation. An undo is itself an operation,
with the ID `undo:ID`, so it can be undone too.

With an ID, --session, --agent and --user record who is undoing it. Without an ID, they select the
operations to undo, and --session is required. If any selected file change cannot be undone, it
shows the plan, changes nothing and exits 1.

Examples:
  journal undo patch:17
  journal undo undo:patch:17
  journal undo --session run-812
  journal undo --session run-812 --agent reviewer --keep-going";

/// Undo the file changes of an operation, or of a whole session
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Undo {
    /// The operation's ID [default: every operation of --session, newest first]
    id: Option<String>,

    /// Undo what can be undone, even if some of the session's file changes cannot
    #[arg(long, conflicts_with = "id")]
    keep_going: bool,
}

impl Undo {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        match (&self.id, &globals.session) {
            (Some(id), _) => outcome::or_json_error(globals, id, undo_one(globals, id)),
            (None, Some(session)) => undo_session(globals, session, self.keep_going),
            (None, None) => {
                let hint = "use `journal undo ID` or `journal undo --session NAME`";
                Err(usage("nothing is named to undo", hint))
            }
        }
    }
}

fn undo_one(globals: &Globals, id: &str) -> Result<Exit> {
    let (undo, journal) = (globals.with_caller(Operation::undo(id)?), globals.open()?);
    if globals.has_root() {
        check_root(globals, &Inspector::of(&journal)?, id)?;
    }
    let outcome = journal.undo(undo.abort_on(&signals::forwarded()?))?;
    outcome::finish(globals, &outcome, |done| print_line(plain(done.message())))
}

fn check_root(globals: &Globals, inspector: &Inspector, id: &str) -> Result<()> {
    globals.check_root(id, inspector.history(id)?.scope()["root"].as_str())
}

fn undo_session(globals: &Globals, session: &str, keep_going: bool) -> Result<Exit> {
    let options = globals.agent.iter().fold(SessionUndo::new(session), SessionUndo::agent);
    let options = globals.user.iter().fold(options, SessionUndo::user);
    let options = if keep_going { options.keep_going() } else { options };
    let journal = globals.open()?;
    if globals.has_root() {
        let inspector = Inspector::of(&journal)?;
        for summary in inspector.operations(&Query::new().session(session)) {
            check_root(globals, &inspector, summary?.id())?;
        }
    }
    let all = journal.undo_session_with(options.abort_on(&signals::forwarded()?))?;
    if globals.json {
        for one in &all {
            let mut object = match one.outcome() {
                Ok(outcome) => outcome::to_json(outcome),
                Err(why) => {
                    json!({ "id": null, "outcome": "not_undoable", "message": why.to_string() })
                }
            };
            (object["undoes"], object["tool"]) = (one.id().into(), one.tool().into());
            object["paths"] = one.paths().into();
            if one.is_held_back() {
                object["outcome"] = "held_back".into();
            }
            print_json(&object)?;
        }
    } else {
        print_table(all.iter().map(row))?;
    }
    if all.is_empty() {
        eprint_line("journal: nothing that ran in this session took effect");
    }
    if all.iter().any(Undone::is_held_back) {
        eprint_line("error: not all of the session can be undone, so the rest was held back");
        eprint_line(
            "hint: `--keep-going` undoes the rest, and leaves a mixture of old and new files",
        );
    }
    let exits: Vec<_> =
        all.iter().map(|one| one.outcome().map_or(Exit::Failed, Exit::of)).collect();
    Ok(match exits.iter().all(|exit| *exit == Exit::Done) {
        true => Exit::Done,
        false if exits.contains(&Exit::Unknown) => Exit::Unknown,
        false => Exit::Failed,
    })
}

fn row(one: &Undone) -> [String; 4] {
    let (verdict, detail) = match one.outcome() {
        _ if one.is_held_back() => {
            ("held back", format!("would restore {}", one.paths().join(", ")))
        }
        Ok(Outcome::Done(done)) => {
            let changes = done.value().into_iter().flat_map(|value| value.changes());
            let changes: Vec<_> = changes.map(ToString::to_string).collect();
            (if done.replayed() { "undone already" } else { "undone" }, changes.join(", "))
        }
        Ok(unknown @ Outcome::Unknown(_)) => ("unknown", unknown.message().to_owned()),
        Ok(other) => ("not undone", other.report().reason().to_owned()),
        Err(why) => ("not undoable", why.to_string()),
    };
    [one.id().to_owned(), one.tool().to_owned(), verdict.to_owned(), detail]
}
