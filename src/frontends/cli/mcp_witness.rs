//! What is recorded of the server that an MCP call went to, so that recovery asks no other.
//!
//! It holds no secret. A command line, a URL and the values of variables are there only as hashes.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::mcp_target::Target;
use crate::effects::command::environment;
use crate::frontends::mcp::ServerWitness;
use crate::frontends::settings::find_program;
use crate::journal::Journal;
use crate::model::environment::{Environment, Variables};
use crate::model::{Difference, Execution, Tag, Witness};
use crate::store::fits_inline;

/// These only say which client has started the server. The program's own path stands for `PATH`.
const IRRELEVANT: [&str; 4] = ["PATH", "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "GEMINI_CLI"];

/// It is part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ServerRecord {
    /// The server's name.
    pub(super) mcp_server: String,
    /// Stands for its command line, or for its URL and headers.
    target: Tag,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    process: Option<Process>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Process {
    program: PathBuf,
    folder: PathBuf,
    #[serde(flatten)]
    environment: Environment,
}

/// How to start a server again as it was.
#[derive(PartialEq)]
pub(super) struct Restart {
    pub(super) command: Vec<OsString>,
    pub(super) folder: PathBuf,
    pub(super) variables: Variables,
}

impl ServerRecord {
    /// For a server that this process starts or connects to.
    pub(super) fn witness(journal: &Journal, name: &str, target: &Target) -> ServerWitness {
        let process = match target {
            Target::Command(command) => Some(Process {
                program: find_program(command[0].as_ref()).unwrap_or_else(|| (&command[0]).into()),
                folder: std::env::current_dir().unwrap_or_default(),
                environment: environment::record(|name| !IRRELEVANT.contains(&name)),
            }),
            Target::Url(_) => None,
        };
        let is_large = process.is_some();
        let record = Self { mcp_server: name.to_owned(), target: tag(journal, target), process };
        let value = serde_json::to_value(record).ok().filter(fits_inline);
        ServerWitness { value: value.map(Into::into), is_large }
    }

    pub(super) fn of(attempt: &Execution) -> Option<Self> {
        let Some(Witness::Custom(value)) = &attempt.witness else { return None };
        Self::deserialize(&**value).ok()
    }

    /// Checks that `target` is the server on record, and says how to start it if it is a program.
    /// That gets only the variables which it had then. Those in `ignored` may have other values.
    /// The error completes a sentence about the call.
    pub(super) fn check(
        &self,
        journal: &Journal,
        target: &Target,
        variables: &Variables,
        ignored: &[String],
    ) -> Result<Option<Restart>, String> {
        match (&self.process, target) {
            (_, Target::Url(_)) if self.target != tag(journal, target) => {
                Err("it went to another URL, or had other credentials".to_owned())
            }
            (_, Target::Url(_)) => Ok(None),
            (Some(process), Target::Command(command)) if self.target == tag(journal, target) => {
                process.restart(command, variables, ignored).map(Some)
            }
            (_, Target::Command(_)) => {
                Err("its server had another command line, or ran on another machine".to_owned())
            }
        }
    }
}

impl Process {
    fn restart(
        &self,
        command: &[OsString],
        variables: &Variables,
        ignored: &[String],
    ) -> Result<Restart, String> {
        let counts = |name: &str| {
            self.environment.has(name) && !ignored.iter().any(|it| environment::spelled(it) == name)
        };
        let differences = self.environment.differences(variables, counts);
        if !differences.is_empty() {
            let names =
                Vec::from_iter(differences.iter().filter_map(Difference::variable)).join(",");
            return Err(format!(
                "its server had other values in {names}. Set those as they were, and name any that \
                 cannot choose an account or a place with --ignore-env"
            ));
        }
        let mut variables = variables.clone();
        variables.retain(|name, _| self.environment.has(name) || name == "PATH");
        let command = [self.program.clone().into()].into_iter().chain(command[1..].iter().cloned());
        Ok(Restart { command: command.collect(), folder: self.folder.clone(), variables })
    }
}

fn tag(journal: &Journal, target: &Target) -> Tag {
    let identity = match target {
        // The same command on another machine may act on other things.
        Target::Command(command) => {
            json!([
                journal.engine.host,
                Vec::from_iter(command.iter().map(|it| it.to_string_lossy()))
            ])
        }
        Target::Url(endpoint) => endpoint.scope(),
    };
    Tag::new(journal.store().journal_id().as_bytes(), &identity.to_string())
}
