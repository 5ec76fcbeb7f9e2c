//! `journal grant`

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::exit::{Exit, usage};
use super::globals::{Globals, duration};
use super::output::{counted, eprint_line, print_json, print_table};
use super::prompt::login_name;
use crate::GrantStatus;
use crate::model::mask_globs;

const AFTER_HELP: &str = "\
A grant approves matching calls that the policy would otherwise ask a person about. It covers one
--user in one --session. It never allows a call that the policy denies.

Examples:
  journal grant add --session run-812 --tool edit_file --path 'src/**' --max-paths 20 --for 1h
  journal grant add --session run-812 --tool command --arg /argv/0=cargo --max-uses 5
  journal grant list
  journal grant revoke --session run-812";

/// Approve calls in advance, within limits
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Grant {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add a grant to --session, and print its ID
    #[command(after_help = AFTER_HELP)]
    Add(Add),
    /// List the active grants, or only those of --session
    List,
    /// Revoke one grant, or every grant of --session
    Revoke {
        /// The grant's ID
        grant: Option<String>,
    },
}

#[derive(Args)]
struct Add {
    /// Allow tools whose name matches. Can be repeated
    #[arg(long, value_name = "GLOB", required = true)]
    tool: Vec<String>,

    /// Allow only paths that match, relative to --root. Can be repeated
    #[arg(long, value_name = "GLOB")]
    path: Vec<String>,

    /// Allow only calls whose argument at this JSON pointer matches, such as /argv/0=cargo
    #[arg(long, value_name = "POINTER=GLOB", value_parser = pointer_and_glob)]
    arg: Vec<(String, String)>,

    /// Allow only destinations that match. Can be repeated
    #[arg(long, value_name = "GLOB")]
    to: Vec<String>,

    /// Cover calls that name no user, as library calls may, instead of calls by --user
    #[arg(long)]
    no_user: bool,

    /// Allow at most this many attempts
    #[arg(long, value_name = "N")]
    max_uses: Option<u32>,

    /// Allow at most this many different paths
    #[arg(long, value_name = "N")]
    max_paths: Option<u32>,

    /// How long the grant lasts, such as 1h [default: until it is revoked]
    #[arg(long = "for", value_name = "T", value_parser = duration)]
    lasts: Option<Duration>,
}

impl Grant {
    pub(crate) fn execute(self, globals: &Globals) -> Result<Exit> {
        match self.action {
            Action::Add(add) => add.execute(globals)?,
            Action::List => list(globals)?,
            Action::Revoke { grant } => revoke(globals, grant)?,
        }
        Ok(Exit::Done)
    }
}

impl Add {
    fn execute(self, globals: &Globals) -> Result<()> {
        use crate::Grant;
        let grant = Grant::new(session(globals)?).granted_by(login_name());
        let grant = if self.no_user { grant } else { grant.user(globals.user()) };
        let grant = self.tool.iter().fold(grant, Grant::tool);
        let grant = self.path.iter().fold(grant, |grant, glob| grant.path(globals.root(), glob));
        let grant = self.arg.iter().fold(grant, |grant, (pointer, glob)| grant.arg(pointer, glob));
        let grant = self.to.iter().fold(grant, Grant::destination);
        let grant = self.max_uses.into_iter().fold(grant, Grant::max_uses);
        let grant = self.max_paths.into_iter().fold(grant, Grant::max_paths);
        let grant = self.lasts.into_iter().fold(grant, Grant::lasts);
        let id = globals.open_or_create()?.add_grant(grant)?;
        globals.print(&json!({ "id": id }), &[id])
    }
}

fn list(globals: &Globals) -> Result<()> {
    let grants = globals.open()?.grants(globals.session.as_deref())?;
    if globals.json {
        return grants.iter().try_for_each(|grant| print_json(&masked(grant)));
    }
    if grants.is_empty() {
        eprint_line("journal: no grant is in force");
        return Ok(());
    }
    let header = ["ID", "SESSION", "USER", "ALLOWS"].map(str::to_owned);
    print_table([header].into_iter().chain(grants.iter().map(row)))
}

fn masked(grant: &GrantStatus) -> Value {
    let mut fields = json!(grant);
    mask_globs(&mut fields["args"]);
    fields
}

fn row(grant: &GrantStatus) -> [String; 4] {
    let fields = masked(grant);
    let is_set = |value: &Value| ![json!(null), json!([]), json!({})].contains(value);
    let names =
        ["tools", "root", "paths", "args", "destinations", "uses_left", "paths_left", "expires_at"];
    let set = names.iter().filter(|name| is_set(&fields[name]));
    let terms = set.map(|name| format!("{name} {}", fields[name]));
    let [id, session, user] =
        [grant.id(), grant.session(), grant.user().unwrap_or("-")].map(str::to_owned);
    [id, session, user, terms.collect::<Vec<_>>().join(", ")]
}

fn revoke(globals: &Globals, id: Option<String>) -> Result<()> {
    let journal = globals.open()?;
    let revoked = match id {
        None => journal.end_session(session(globals)?)?,
        Some(id) => {
            let grants = journal.grants(globals.session.as_deref())?;
            let Some(found) = grants.iter().find(|grant| grant.id() == id) else {
                let message = format!("no grant {id:?} is in force");
                return Err(usage(message, "`journal grant list` shows those that are"));
            };
            journal.revoke_grant(found.session(), &id).map(|()| 1)?
        }
    };
    let message = format!("Revoked {}.", counted(revoked as u64, "grant"));
    globals.print(&json!({ "revoked": revoked }), &[message])
}

fn session(globals: &Globals) -> Result<&str> {
    let message = "grants belong to a session, and none is named";
    globals.session.as_deref().ok_or_else(|| usage(message, "add `--session NAME`"))
}

fn pointer_and_glob(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').map(|(pointer, glob)| (pointer.to_owned(), glob.to_owned()));
    parts.ok_or_else(|| "expected a pointer and a glob, such as /argv/0=cargo".to_owned())
}
