//! `journal mcp`

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::exit::Usage;
use super::globals::{Globals, duration};
use super::mcp_server::Server;
use super::signals;
use crate::engine::environment;
use crate::frontends::mcp::{Options, serve};
use crate::model::{Context, Digest, OperationId};
use crate::sys::{ChildId, identity_of, parent_process_id};

const AFTER_HELP: &str = r#"Put it in front of the server's command in the client's configuration:

  "command": "journal",
  "args": ["mcp", "--name", "files", "--", "npx", "-y", "@modelcontextprotocol/server-filesystem", "/work"]

Each tools/call is judged by the policy if there is one, recorded, and safe to retry. `[mcp]` in
journal.toml says more about the tools. It exits as the server does."#;

/// Stand between an MCP client and a server, so that no tool call runs twice by mistake
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Mcp {
    /// Tells this server's calls from another's [default: made from its command line]
    #[arg(long)]
    name: Option<String>,

    /// Wait this long for another caller or for an approval [default: 4s, and not for an approval]
    #[arg(long, value_name = "T", value_parser = duration)]
    wait: Option<Duration>,

    /// The server's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SERVER")]
    server: Vec<OsString>,
}

impl Mcp {
    /// Returns the exit code.
    pub(crate) fn execute(self, globals: &Globals) -> Result<u8> {
        let (started_at, client) = (Timestamp::now(), identity_of(parent_process_id()));
        let name = self.name.clone().unwrap_or_else(|| self.name_from_command());
        OperationId::new(&name).map_err(|_| Usage {
            message: format!("{name:?} cannot be the server's name"),
            hint: "give `--name` a short word",
        })?;
        let (session, agent) = (globals.session.clone(), globals.agent.clone());
        let caller = Context { session, agent, user: Some(globals.user()), ..Context::default() };
        caller.check()?;
        let (policy, settings) = (globals.policy()?, globals.policy_files()?.mcp_settings(&name));
        let journal = globals.open_or_create()?;
        let folder = std::env::current_dir().unwrap_or_default();
        let command = Vec::from_iter(self.server.iter().map(|word| word.to_string_lossy()));
        let setup = json!([command, environment(), folder.to_string_lossy()]);

        let signals = signals::caught()?;
        let mut server = Server::start(&self.server).map_err(|error| Usage {
            message: format!("cannot start {}: {error}", self.server[0].display()),
            hint: "give the program's full path; a client may pass only a short PATH",
        })?;
        // The server's end is then what ends the proxy, with each outcome on record.
        let child = ChildId::of(&server.process);
        signals.handle_with(move |signal| child.signal(signal));
        let (output, input) =
            server.process.stdout.take().zip(server.process.stdin.take()).expect("they are piped");
        let (is_named, approve_command) = (self.name.is_some(), globals.suggest_bare("approve"));
        serve(
            Options {
                journal,
                name,
                is_named,
                approve_command,
                policy,
                settings,
                caller,
                setup,
                client,
                started_at,
                wait: self.wait,
            },
            (Box::new(std::io::stdin()), Box::new(std::io::stdout())),
            (Box::new(output), Box::new(input)),
            // Its ID must stay its own for as long as signals are passed on.
            move || child.wait_without_reaping(),
        );
        server.wait().context("cannot wait for the server")
    }

    fn name_from_command(&self) -> String {
        let words: Vec<_> = self.server.iter().map(|word| word.as_encoded_bytes()).collect();
        let program = Path::new(&self.server[0]).file_name().unwrap_or_default().to_string_lossy();
        let program: String = program.chars().filter(char::is_ascii_graphic).take(20).collect();
        format!("{program}-{:.8}", Digest::of(&words.join(&0)))
    }
}
