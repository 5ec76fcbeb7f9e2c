//! `journal hook`

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal as _;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use serde_json::Value;

use super::exit::usage;
use super::globals::{Globals, read_stdin};
use super::output::{eprint_line, plain_lines, print_json, quoted};
use crate::Journal;
use crate::frontends::hooks::agents::{AGENTS, Agent, Answer};
use crate::frontends::hooks::install::is_left_to_project;
use crate::frontends::hooks::{Setup, handle, judge_only};
use crate::frontends::settings::is_on_path;
use crate::frontends::stand_ins::for_exact_values;
use crate::policy::Platform;
use crate::store::without_password;
use crate::sys::existing_path;

const AFTER_HELP: &str = "\
The agent runs this itself, with an event as JSON on standard input. `journal hooks install AGENT`
sets that up. The output and the exit code follow the agent's own protocol.";

/// Handle one event of a coding agent
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Hook {
    /// The agent that sends the event
    #[arg(id = "AGENT", value_parser = PossibleValuesParser::new(AGENTS.iter().map(|it| it.name())))]
    name: String,

    /// Where the hook is installed. For `user`, a project's policy cannot lift the agent's own questions
    #[arg(long, value_enum, default_value_t = Scope::Project)]
    scope: Scope,

    /// Do nothing for an agent that works outside this folder
    #[arg(long, value_name = "DIR", hide = true)]
    only_in: Option<PathBuf>,

    /// The first word of the command line. Under Python, the process's own is the interpreter.
    #[arg(skip)]
    started_as: OsString,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scope {
    Project,
    User,
}

impl Hook {
    /// Returns the exit code.
    pub(crate) fn execute(mut self, globals: &Globals, started_as: OsString) -> Result<u8> {
        self.started_as = started_as;
        if std::io::stdin().is_terminal() {
            let message =
                "`journal hook` is run by an agent, which gives it JSON on standard input";
            return Err(usage(message, "`journal hooks install AGENT` sets that up"));
        }
        let agent = *AGENTS.iter().find(|it| it.name() == self.name).expect("clap has checked it");
        let input = read_stdin().and_then(|bytes| parse(&String::from_utf8_lossy(&bytes)));
        let answer = match &input {
            // Most agents go on with the call if its hook crashes.
            Ok(input) => catch_unwind(AssertUnwindSafe(|| self.answer(agent, globals, input)))
                .unwrap_or_else(|_| agent.refuse(Some(input), &self.trouble("it has a bug"))),
            Err(error) => agent.refuse(None, &self.misread(&error.to_string())),
        };
        answer.stdout.iter().try_for_each(print_json)?;
        answer.stderr.iter().for_each(|text| eprint_line(plain_lines(text)));
        Ok(answer.code)
    }

    fn answer(&self, agent: &dyn Agent, globals: &Globals, input: &Value) -> Answer {
        let folder = || existing_path(input["cwd"].as_str()?.as_ref()).ok();
        if self
            .only_in
            .as_ref()
            .is_some_and(|project| folder().is_some_and(|it| !it.starts_with(project)))
        {
            return Answer::default();
        }
        match agent.read(input) {
            Ok(Some(event))
                if self.scope == Scope::User && is_left_to_project(&self.name, &event.folder) =>
            {
                agent.answer(input, &judge_only(&self.setup(agent, globals), &event))
            }
            Ok(Some(event)) => agent.answer(input, &handle(&self.setup(agent, globals), &event)),
            Ok(None) => Answer::default(),
            Err(why) => agent.refuse(Some(input), &self.misread(&why)),
        }
    }

    fn setup(&self, agent: &dyn Agent, globals: &Globals) -> Setup {
        let journal = globals.journal.clone().map_or_else(Journal::default_location, Ok);
        // The model's shell may have another environment than its hooks.
        // A URL with a password is left to the variable, since the password must not be shown.
        let is_whole = |path: &Path| without_password(path) == path.to_string_lossy();
        let is_in_variable = std::env::var_os("ACTION_JOURNAL").is_some();
        let flag = journal
            .iter()
            .filter(|it| globals.journal.is_some() || (is_in_variable && is_whole(it)));
        let flag = flag.map(|path| format!(" --journal {}", word(&without_password(path))));
        Setup {
            agent: agent.name(),
            program: [own_name(&self.started_as)].into_iter().chain(flag).collect(),
            journal,
            options: globals.options(),
            policy_file: globals.policy.clone(),
            is_user_wide: self.scope == Scope::User,
            user: globals.user(),
        }
    }

    fn misread(&self, why: &str) -> String {
        let name = &self.name;
        self.trouble(&format!("it does not understand this input from {name}: {why}. If {name} was updated, update action-journal too"))
    }

    fn trouble(&self, why: &str) -> String {
        let (name, flag) = (&self.name, if self.scope == Scope::User { " --user" } else { "" });
        format!(
            "action-journal cannot work, because {why}. To switch it off, a person can run `journal hooks uninstall {name}{flag}`."
        )
    }
}

/// An agent that cuts a command's output can cut an emoji in half.
fn parse(input: &str) -> Result<Value> {
    Ok(serde_json::from_str(input).or_else(|_| serde_json::from_str(&for_exact_values(input)))?)
}

/// This program, as the agent's settings name it.
fn own_name(started_as: &OsStr) -> String {
    let given = Some(started_as).filter(|name| *name != "journal");
    let path = given.and_then(|name| std::path::absolute(name).ok()).filter(|path| path.is_file());
    // PowerShell gives a program its whole path, however it was named.
    let path = path.filter(|path| !(cfg!(windows) && is_on_path(path)));
    path.map_or("journal".to_owned(), |path| word(&path.to_string_lossy()))
}

/// A path for the model to type. With `/`, Git Bash and PowerShell read it alike.
fn word(path: &str) -> String {
    quoted(&Platform::this().slashed(path))
}
