//! `journal mcp`

use std::ffi::{OsStr, OsString};
use std::io::{stdin, stdout};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::exit::usage;
use super::globals::{Globals, duration};
use super::mcp_server::Server;
use super::mcp_target::{ServerFlags, Target};
use super::mcp_witness::ServerRecord;
use super::mcp_wrap::Edit;
use super::signals;
use crate::effects::command::environment;
use crate::engine::environment;
use crate::frontends::mcp::{Credentials, Endpoint, Link, Options, serve};
use crate::journal::Journal;
use crate::model::Context;
use crate::sys::{ChildId, identity_of, new_command, parent_process_id};

const AFTER_HELP: &str = r#"`journal mcp wrap FILE` puts it into a client's configuration. Or write it there yourself:

  "command": "journal",
  "args": ["mcp", "--name", "files", "--", "npx", "-y", "@modelcontextprotocol/server-filesystem", "/work"]

  "command": "journal",
  "args": ["mcp", "--name", "bank", "--url", "https://bank.example/mcp", "--bearer-env", "TOKEN"]

Each tools/call is judged by the policy if there is one, recorded, and safe to retry. `[mcp]` in
journal.toml says more about the tools. It exits as the server does."#;

/// Stand between an MCP client and a server, so that no tool call runs twice by mistake
#[derive(Args)]
#[command(after_help = AFTER_HELP, disable_help_subcommand = true)]
#[command(
    override_usage = "journal mcp [OPTIONS] -- <SERVER>...\n       journal mcp [OPTIONS] --url <URL>\n       journal mcp [OPTIONS] <COMMAND>"
)]
pub(crate) struct Mcp {
    #[command(subcommand)]
    edit: Option<Edit>,

    #[command(flatten)]
    pub(super) flags: ServerFlags,

    /// Wait this long for another caller or for an approval [default: 4s, and not for an approval]
    #[arg(long, value_name = "T", value_parser = duration)]
    wait: Option<Duration>,

    /// The server's program and its arguments
    #[arg(trailing_var_arg = true, value_name = "SERVER")]
    pub(super) server: Vec<OsString>,
}

impl Mcp {
    /// Returns the exit code.
    pub(crate) fn execute(self, globals: &Globals, started_as: &OsStr) -> Result<u8> {
        if let Some(edit) = &self.edit {
            if !self.flags.is_empty() || self.wait.is_some() {
                let message = "`wrap` and `unwrap` take none of the proxy's own flags";
                return Err(usage(message, "to run a server of that name, put `--` before it"));
            }
            return Ok(edit.execute(globals, started_as)?.after_output(false) as u8);
        }
        let target = self.flags.target(&self.server, &environment::present())?;
        let name = self.flags.name_for(&target)?;
        let options = options_for(globals, || globals.open_or_create(), name, &target)?;
        let options = Options { is_named: self.flags.name.is_some(), wait: self.wait, ..options };
        match target {
            Target::Command(command) => serve_process(options, &command),
            Target::Url(endpoint) => serve_url(options, *endpoint),
        }
    }
}

/// It opens the journal only once all else is found to be in order.
pub(super) fn options_for(
    globals: &Globals,
    open_journal: impl FnOnce() -> Result<Journal>,
    name: String,
    target: &Target,
) -> Result<Options> {
    let (started_at, client) = (Timestamp::now(), identity_of(parent_process_id()));
    let (session, agent) = (globals.session.clone(), globals.agent.clone());
    let caller = Context { session, agent, user: Some(globals.user()), ..Context::default() };
    caller.check()?;
    let (policy, settings) = (globals.policy()?, globals.policy_files()?.mcp_settings(&name));
    let hint = "correct the tool's table in [mcp], or the one for \"*\"";
    settings.check().map_err(|why| usage(format!("in the settings for {why}"), hint))?;
    let journal = open_journal()?;
    let (setup, credentials) = match target {
        Target::Command(command) => (setup_of(command), Vec::new()),
        Target::Url(endpoint) => (endpoint.scope(), endpoint.credentials()),
    };
    Ok(Options {
        credentials: Credentials::new(&credentials, journal.store().journal_id().as_bytes()),
        witness: ServerRecord::witness(&journal, &name, target),
        approve_command: globals.suggest_bare("approve"),
        is_named: false,
        is_dry_run: false,
        wait: None,
        journal,
        name,
        policy,
        settings,
        caller,
        setup,
        client,
        started_at,
    })
}

fn setup_of(command: &[OsString]) -> Value {
    let folder = std::env::current_dir().unwrap_or_default();
    let command = Vec::from_iter(command.iter().map(|word| word.to_string_lossy()));
    json!([command, environment(), folder.to_string_lossy()])
}

fn serve_process(options: Options, command: &[OsString]) -> Result<u8> {
    let signals = signals::caught()?;
    let program = new_command(command, ".".as_ref(), None);
    let mut server = program.and_then(Server::start).map_err(|error| {
        let hint = "give the program's full path; a client may pass only a short PATH";
        usage(format!("cannot start {}: {error}", command[0].display()), hint)
    })?;
    // The server's end is then what ends the proxy, with each outcome on record.
    let child = ChildId::of(&server.process);
    signals.handle_with(move |signal| child.signal(signal));
    serve(options, stdin(), stdout(), Link::to_process(&mut server.process));
    server.wait().context("cannot wait for the server")
}

fn serve_url(options: Options, endpoint: Endpoint) -> Result<u8> {
    let (signals, received) = (signals::caught()?, Arc::new(OnceLock::new()));
    let (link, remote) = Link::to_url(endpoint).context("cannot start the HTTP client")?;
    let first = received.clone();
    signals.handle_with(move |signal| {
        first.get_or_init(|| signal);
        remote.end();
    });
    serve(options, stdin(), stdout(), link);
    Ok(received.get().map_or(0, |&signal| 128 + signal as u8))
}
