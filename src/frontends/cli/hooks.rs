//! `journal hooks`

use std::ffi::OsStr;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum as _};
use serde_json::json;

use super::exit::{Exit, report, usage};
use super::globals::Globals;
use super::output::{eprint_line, plain, print_json, print_table};
use crate::frontends::hooks::install::{AgentName, HookCommand, Installation, Status};

const AFTER_HELP: &str = "\
The project is the current folder, or --root. `install` passes --journal and --policy on to the hook.

Examples:
  journal hooks install claude-code
  journal hooks install codex --user
  journal hooks status";

/// Give a coding agent a journal and an undo
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Hooks {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add the hooks to the agent's settings. It is safe to repeat
    Install(Target),
    /// Take the hooks out of the agent's settings. The journal stays
    Uninstall(Target),
    /// Show where the hooks are installed, and what keeps them from running
    Status {
        /// The agent [default: all]
        #[arg(id = "AGENT")]
        agent: Option<AgentName>,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Args)]
struct Target {
    /// The agent
    #[arg(id = "AGENT")]
    agent: AgentName,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Args)]
struct Scope {
    /// In your own settings, for all projects [default: for this project]
    // This takes the place of the global `--user NAME`, so it must have the same type.
    #[arg(long, num_args = 0, default_missing_value = "")]
    user: Option<String>,
}

impl Scope {
    fn is_user(&self) -> Result<bool> {
        match self.user.as_deref() {
            None | Some("") => Ok(self.user.is_some()),
            Some(_) => Err(usage("`journal hooks` takes no user's name", "put a bare --user last")),
        }
    }
}

impl Target {
    fn installation(&self, globals: &Globals) -> Result<Installation> {
        Ok(match self.scope.is_user()? {
            true => Installation::for_user(self.agent),
            false => Installation::for_project(self.agent, &globals.root())?,
        })
    }

    fn install(&self, globals: &Globals, started_as: &OsStr) -> Result<Exit> {
        let mut command = HookCommand::new(started_as)?;
        for (flag, location) in [("--journal", &globals.journal), ("--policy", &globals.policy)] {
            location.iter().try_for_each(|location| command.add_location(flag, location))?;
        }
        if globals.allow_network_fs {
            command.add_flag("--allow-network-fs");
        }
        let installation = self.installation(globals)?;
        let has_changed = installation.install(&command)?;
        let status = installation.status()?;
        let (agent, file) = (status.agent, &status.file);
        let mut lines = vec![match has_changed {
            true => format!("Installed the hooks in {file}. They work once {agent} is restarted."),
            false => format!("The hooks are already installed in {file}."),
        }];
        if self.agent == AgentName::Gemini {
            lines.push("Gemini CLI runs hooks only in a folder that you have let it trust.".into());
        }
        print_change(globals, &status, has_changed, &lines)?;
        if installation.would_share_a_path(&command) {
            eprint_line(format_args!(
                "warning: {} names a path on this machine, so do not commit it. With --user, or with \
                 ACTION_JOURNAL set where the agent starts, no path is written there.",
                plain(file)
            ));
        }
        warn(&status);
        Ok(Exit::Done)
    }

    fn uninstall(&self, globals: &Globals) -> Result<Exit> {
        let installation = self.installation(globals)?;
        let file = installation.status()?.file;
        let has_changed = installation.uninstall()?;
        let mut lines = vec![match has_changed {
            true => format!("Removed the hooks from {file}."),
            false => format!("The hooks were not installed in {file}."),
        }];
        let others =
            installations(self.agent, globals).into_iter().filter_map(|it| it.status().ok());
        for Status { agent, scope, .. } in others.filter(|other| other.installed) {
            let flag = if scope == "user" { " --user" } else { "" };
            lines.push(format!(
                "They are still installed for the {scope}: `journal hooks uninstall {agent}{flag}` removes those."
            ));
        }
        print_change(globals, &Status { file, ..installation.status()? }, has_changed, &lines)?;
        Ok(Exit::Done)
    }
}

impl Hooks {
    /// `started_as` is the first word of the command line.
    pub(crate) fn execute(self, globals: &Globals, started_as: &OsStr) -> Result<Exit> {
        match self.action {
            Action::Install(target) => target.install(globals, started_as),
            Action::Uninstall(target) => target.uninstall(globals),
            Action::Status { agent, scope } => status(globals, agent, scope.is_user()?),
        }
    }
}

/// The project's, if this folder can be one, and the user's.
fn installations(agent: AgentName, globals: &Globals) -> Vec<Installation> {
    let project = Installation::for_project(agent, &globals.root());
    project.into_iter().chain([Installation::for_user(agent)]).collect()
}

fn status(globals: &Globals, agent: Option<AgentName>, only_user: bool) -> Result<Exit> {
    let agents =
        AgentName::value_variants().iter().filter(|it| agent.is_none_or(|one| one == **it));
    let all = agents.flat_map(|&agent| match only_user {
        true => vec![Installation::for_user(agent)],
        false => installations(agent, globals),
    });
    let (mut statuses, mut exit) = (Vec::new(), Exit::Done);
    for installation in all {
        match installation.status() {
            Ok(status) => statuses.push(status),
            // One agent's broken file must not hide the others.
            Err(error) => exit = report(&error.into()),
        }
    }
    if globals.json {
        return statuses.iter().try_for_each(print_json).map(|()| exit);
    }
    print_table(statuses.iter().map(|status| {
        let (state, file) = match (status.installed, status.problems.is_empty()) {
            (false, _) => ("not installed", ""),
            (true, true) => ("installed", status.file.as_str()),
            (true, false) => ("needs attention", status.file.as_str()),
        };
        [status.agent, status.scope, state, file].map(str::to_owned)
    }))?;
    statuses.iter().for_each(warn);
    Ok(exit)
}

fn print_change(globals: &Globals, status: &Status, changed: bool, lines: &[String]) -> Result<()> {
    let mut json = json!(status);
    json["changed"] = changed.into();
    globals.print(&json, lines)
}

fn warn(Status { agent, scope, problems, .. }: &Status) {
    for problem in problems {
        eprint_line(format_args!("warning: the {scope}'s hooks for {agent}: {}", plain(problem)));
    }
}
