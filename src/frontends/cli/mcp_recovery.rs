//! The part of `journal recover` that has MCP servers asked about their calls.
//!
//! The journal knows no server's command or credentials, so the user gives them again.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use super::exit::usage;
use super::globals::Globals;
use super::mcp::{Mcp, options_for};
use super::mcp_server::Server;
use super::mcp_target::{ServerFlags, Target};
use super::mcp_witness::{Restart, ServerRecord};
use super::output::{eprint_line, plain};
use crate::effects::command::environment;
use crate::frontends::mcp::wrap::{ClientConfig, Launch};
use crate::frontends::mcp::{Link, Options, RecoveryConnection};
use crate::journal::Journal;
use crate::model::environment::Variables;
use crate::model::{OperationId, OperationState};
use crate::store::LockName;
use crate::wait::lock;

#[derive(Args)]
#[command(next_help_heading = "MCP servers")]
pub(super) struct McpServers {
    /// Ask the servers that this client's configuration starts through the proxy
    #[arg(long, value_name = "FILE")]
    mcp_config: Vec<PathBuf>,

    #[command(flatten)]
    flags: ServerFlags,

    /// Variables that may differ from those that the server had, such as LANG,SHELL
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    ignore_env: Vec<String>,

    /// The server's program and its arguments, as `journal mcp` was given them
    #[arg(last = true, value_name = "SERVER")]
    command: Vec<OsString>,
}

/// A proxy's command line in a client's configuration.
#[derive(Parser)]
struct ProxyLine {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    subcommand: ProxySubcommand,
}

#[derive(Subcommand)]
enum ProxySubcommand {
    Mcp(Mcp),
}

/// A server that the user has offered.
struct Offer {
    target: Target,
    variables: Variables,
    /// Its own flags, if it comes from a client's configuration.
    globals: Option<Globals>,
    name: String,
}

/// The servers that recovery is using. Dropping it ends them.
#[derive(Default)]
pub(super) struct Connections(Vec<Connected>);

struct Connected {
    offer: usize,
    restart: Option<Restart>,
    /// The error says why the server cannot be used.
    connection: Result<RecoveryConnection, String>,
    _process: Option<Server>,
}

impl McpServers {
    /// The journals that the servers' proxies use. `None` stands for the one of this command.
    pub(super) fn journals(&self) -> Result<Vec<Option<PathBuf>>> {
        let has_own =
            self.mcp_config.is_empty() || !self.flags.is_empty() || !self.command.is_empty();
        let mut journals = Vec::from_iter(has_own.then_some(None));
        for file in &self.mcp_config {
            for launch in ClientConfig::read(file)?.launches() {
                let line = ProxyLine::try_parse_from(&launch.words).ok();
                let variable =
                    launch.variables.into_iter().find(|(name, _)| name == "ACTION_JOURNAL");
                let variable = variable.filter(|(_, it)| !it.is_empty()).map(|(_, it)| it.into());
                let journal = line.and_then(|line| line.globals.journal).or(variable);
                if !journals.contains(&journal) {
                    journals.push(journal);
                }
            }
        }
        Ok(if journals.is_empty() { vec![None] } else { journals })
    }

    /// Gives a reconciler to each call in doubt that provably went to one of these servers.
    pub(super) fn connect(
        &self,
        globals: &Globals,
        journal: &Journal,
        is_dry_run: bool,
    ) -> Result<Connections> {
        let mut recovery = Recovery {
            offers: self.offers()?,
            ignored: &self.ignore_env,
            connections: Connections::default(),
            globals,
            journal,
            is_dry_run,
        };
        let store = journal.store();
        for id in store.open_operations(None)? {
            let Some(state) = store.state(&id)?.filter(|state| state.doubt().is_some()) else {
                continue;
            };
            if !store.is_locked(LockName::Operation(&id))?
                && let Err(why) = recovery.prepare(&id, &state)?
            {
                eprint_line(format_args!(
                    "journal: no MCP server was asked about {id}: {}",
                    plain(&why)
                ));
            }
        }
        Ok(recovery.connections)
    }

    fn offers(&self) -> Result<Vec<Offer>> {
        let mut offers = Vec::new();
        if !(self.flags.is_empty() && self.command.is_empty()) {
            offers.push(Offer::new(&self.flags, &self.command, environment::present(), None)?);
        }
        for file in &self.mcp_config {
            let launches = ClientConfig::read(file)?.launches();
            if launches.is_empty() {
                let message = format!("{} starts no server through the proxy", file.display());
                return Err(usage(message, "give the file that `journal mcp wrap` was given"));
            }
            for offer in launches.into_iter().map(Offer::of_launch) {
                match offer {
                    Ok(offer) => offers.push(offer),
                    Err(error) => {
                        tracing::warn!("a server in {} is left out: {error}", file.display())
                    }
                }
            }
        }
        Ok(offers)
    }
}

impl Offer {
    fn new(
        flags: &ServerFlags,
        command: &[OsString],
        variables: Variables,
        globals: Option<Globals>,
    ) -> Result<Self> {
        let target = flags.target(command, &variables)?;
        Ok(Self { name: flags.name_for(&target)?, target, variables, globals })
    }

    fn of_launch(launch: Launch) -> Result<Self> {
        let line = ProxyLine::try_parse_from(&launch.words);
        // Clap's own message would quote the line.
        let line = line.map_err(|_| usage("its command line is not valid", "correct it"))?;
        let (ProxySubcommand::Mcp(mcp), mut variables) = (line.subcommand, environment::present());
        variables.extend(
            launch
                .variables
                .into_iter()
                .map(|(name, value)| (environment::spelled(&name), value.into())),
        );
        Self::new(&mcp.flags, &mcp.server, variables, Some(line.globals))
    }
}

struct Recovery<'a> {
    offers: Vec<Offer>,
    ignored: &'a [String],
    connections: Connections,
    globals: &'a Globals,
    journal: &'a Journal,
    is_dry_run: bool,
}

impl Recovery<'_> {
    /// The inner error says why a call to an MCP server cannot be asked about.
    fn prepare(&mut self, id: &OperationId, state: &OperationState) -> Result<Result<(), String>> {
        let attempts = state.doubt().into_iter().flat_map(|doubt| doubt.attempts());
        let records: Option<Vec<_>> = attempts.map(|it| ServerRecord::of(&it.execution)).collect();
        let Some(records) = records else {
            let is_its = |offer: &Offer| {
                id.as_str().starts_with(&format!("mcp:{}:", offer.name))
                    || state.intent.scope["server"] == offer.name
            };
            let why = "its tool had no reconciler then, so its server is not on record";
            return Ok(if self.offers.iter().any(is_its) { Err(why.to_owned()) } else { Ok(()) });
        };
        let (offer, restart) = match self.choose(&records) {
            Ok(chosen) => chosen,
            Err(why) => return Ok(Err(why)),
        };
        let (tool, options) = (&state.intent.tool, self.options(&self.offers[offer])?);
        if options.settings.tool(tool).reconciler.is_none() && !self.journal.engine.has_task(id)? {
            return Ok(Err(format!("the policy files here give {tool} no reconciler")));
        }
        let reconciler = match &self.connected(offer, restart, options).connection {
            Ok(connection) => connection.reconciler(tool),
            Err(why) => return Ok(Err(why.clone())),
        };
        lock(&self.journal.engine.reconcilers).by_operation.insert(id.clone(), reconciler);
        Ok(Ok(()))
    }

    /// The offer that every attempt in doubt went to.
    fn choose(&self, records: &[ServerRecord]) -> Result<(usize, Option<Restart>), String> {
        let name = &records[0].mcp_server;
        let mut why =
            format!("give --mcp-config FILE, or the server {name:?} as `journal mcp` was given it");
        for (index, offer) in self.offers.iter().enumerate().filter(|(_, it)| it.name == *name) {
            let check = |it: &ServerRecord| {
                it.check(self.journal, &offer.target, &offer.variables, self.ignored)
            };
            match records.iter().map(check).collect::<Result<Vec<_>, _>>() {
                Ok(mut all) if all.windows(2).all(|pair| pair[0] == pair[1]) => {
                    return Ok((index, all.pop().flatten()));
                }
                Ok(_) => {
                    why = "its attempts went to servers that were started differently".to_owned()
                }
                Err(mismatch) => why = mismatch,
            }
        }
        Err(why)
    }

    fn options(&self, offer: &Offer) -> Result<Options> {
        // A server's own flags say where its settings are, unless they leave that to the folder.
        let has_place = |own: &&Globals| own.has_root() || own.policy.is_some();
        let globals = offer.globals.as_ref().filter(has_place).unwrap_or(self.globals);
        let options =
            options_for(globals, || Ok(self.journal.clone()), offer.name.clone(), &offer.target)?;
        Ok(Options { is_dry_run: self.is_dry_run, ..options })
    }

    /// Calls that went to the same server share one connection.
    fn connected(
        &mut self,
        offer: usize,
        restart: Option<Restart>,
        options: Options,
    ) -> &Connected {
        let all = &mut self.connections.0;
        let known = all.iter().position(|it| it.offer == offer && it.restart == restart);
        let index = known.unwrap_or_else(|| {
            let (connection, process) = match link(&self.offers[offer].target, restart.as_ref()) {
                Ok((link, process)) => (RecoveryConnection::open(options, link), process),
                Err(error) => (Err(format!("its server cannot be started: {error}")), None),
            };
            all.push(Connected { offer, restart, connection, _process: process });
            all.len() - 1
        });
        &all[index]
    }
}

fn link(target: &Target, restart: Option<&Restart>) -> std::io::Result<(Link, Option<Server>)> {
    if let Target::Url(endpoint) = target {
        return Ok((Link::to_url((**endpoint).clone())?.0, None));
    }
    let Restart { command, folder, variables } = restart.expect("a program's record says how");
    let search = variables.get("PATH").and_then(|it| it.to_str());
    let mut program = crate::sys::new_command(command, folder.as_ref(), search)?;
    program.env_clear().envs(variables);
    let mut server = Server::start(program)?;
    Ok((Link::to_process(&mut server.process), Some(server)))
}
