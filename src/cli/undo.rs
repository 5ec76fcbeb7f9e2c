//! `journal undo`

use crate::{Operation, Outcome, Undone};
use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::cli::exit::{Exit, Usage};
use crate::cli::globals::Globals;
use crate::cli::outcome;
use crate::cli::text::{eprint_line, plain, print_json, print_line, print_table};

const AFTER_HELP: &str = "\
An undo is an operation of its own, with the ID `undo:ID`, and can be undone in turn. It leaves alone
any file that has changed since. With --session it goes on past what it cannot undo, lists that, and
exits 1.

Examples:
  journal undo patch:17
  journal undo undo:patch:17
  journal undo --session run-812";

/// Take back the file changes of an operation, or of a whole session
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Undo {
    /// The operation. Without it, every operation of --session, the latest first
    id: Option<String>,
}

impl Undo {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        if globals.names_a_policy() {
            let message = "an undo is a person's, and is not judged by a policy".to_owned();
            return Err(Usage { message, hint: "leave out `--mode` and `--policy`" }.into());
        }
        match (&self.id, &globals.session) {
            (Some(id), _) => outcome::or_json_error(globals, id, undo_one(globals, id)),
            (None, Some(session)) => undo_session(globals, session),
            (None, None) => {
                let hint = "use `journal undo ID` or `journal undo --session NAME`";
                Err(Usage { message: "nothing is named to undo".to_owned(), hint }.into())
            }
        }
    }
}

fn undo_one(globals: &Globals, id: &str) -> Result<Exit> {
    let outcome = globals.open()?.undo(globals.with_caller(Operation::undo(id)?, None))?;
    outcome::finish(globals, &outcome, |done| print_line(plain(done.message())))
}

fn undo_session(globals: &Globals, session: &str) -> Result<Exit> {
    let all = globals.open()?.undo_session(session)?;
    if globals.json {
        for one in &all {
            let mut object = match one.outcome() {
                Ok(outcome) => outcome::to_json(outcome),
                Err(why) => {
                    json!({ "id": null, "outcome": "not_undoable", "message": why.to_string() })
                }
            };
            (object["undoes"], object["tool"]) = (one.id().into(), one.tool().into());
            print_json(&object)?;
        }
    } else {
        print_table(&all.iter().map(row).collect::<Vec<_>>())?;
    }
    if all.is_empty() {
        eprint_line("journal: nothing that ran in this session took effect");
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
        Ok(Outcome::Done(done)) => {
            let changes =
                done.value().into_iter().flat_map(|value| value.changes()).map(ToString::to_string);
            (
                if done.replayed() { "undone already" } else { "undone" },
                changes.collect::<Vec<_>>().join(", "),
            )
        }
        Ok(unknown @ Outcome::Unknown(_)) => ("unknown", unknown.message().to_owned()),
        Ok(other) => ("not undone", other.report().reason().to_owned()),
        Err(why) => ("not undoable", why.to_string()),
    };
    [one.id().to_owned(), one.tool().to_owned(), verdict.to_owned(), detail]
}
