//! The flags that say which MCP server is meant, for `journal mcp` and `journal recover`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Args;

use super::exit::usage;
use crate::effects::command::environment::spelled;
use crate::frontends::mcp::Endpoint;
use crate::model::environment::Variables;
use crate::model::{Digest, OperationId, mask_text};

#[derive(Args)]
pub(super) struct ServerFlags {
    /// Tells this server's calls from another's [default: made from its command line or URL]
    #[arg(long)]
    pub(super) name: Option<String>,

    /// The address of a Streamable HTTP server, in place of a command
    #[arg(long)]
    url: Option<String>,

    /// Like --url, for an address that holds a secret and is kept in this variable
    #[arg(long, value_name = "VARIABLE", conflicts_with = "url")]
    url_env: Option<String>,

    /// Send the token in this variable as `Authorization: Bearer TOKEN`
    #[arg(long, value_name = "VARIABLE")]
    bearer_env: Option<String>,

    /// Send a header whose value is in a variable. Repeat it for several
    #[arg(long, value_name = "HEADER=VARIABLE")]
    header_env: Vec<String>,

    /// What the client's entry had before `journal mcp wrap`, for `unwrap`.
    #[arg(long, hide = true)]
    wrapped_from: Option<String>,
}

pub(super) enum Target {
    Command(Vec<OsString>),
    Url(Box<Endpoint>),
}

impl ServerFlags {
    pub(super) fn is_empty(&self) -> bool {
        [&self.name, &self.url, &self.url_env].iter().all(|it| it.is_none()) && !self.has_headers()
    }

    /// `command` is the server's program with its arguments, if one was given.
    pub(super) fn target(&self, command: &[OsString], variables: &Variables) -> Result<Target> {
        let from_variable =
            self.url_env.as_ref().map(|name| value_of("--url-env", name, variables));
        let hint = "give either `--url URL`, or `--` and the server's command";
        match (self.url.clone().or(from_variable.transpose()?), command) {
            (None, []) => Err(usage("no MCP server is given", hint)),
            (Some(_), [_, ..]) => Err(usage("both a URL and a command are given", hint)),
            (None, _) if self.has_headers() => Err(usage(
                "only a server at a URL takes headers",
                "leave out the flags for headers",
            )),
            (None, _) => Ok(Target::Command(command.to_vec())),
            (Some(url), []) => Ok(Target::Url(Box::new(self.endpoint(&url, variables)?))),
        }
    }

    pub(super) fn name_for(&self, target: &Target) -> Result<String> {
        let name = self.name.clone().unwrap_or_else(|| target.default_name());
        OperationId::new(&name).map_err(|_| {
            usage(format!("{name:?} cannot be the server's name"), "give `--name` a short word")
        })?;
        Ok(name)
    }

    fn has_headers(&self) -> bool {
        self.bearer_env.is_some() || !self.header_env.is_empty()
    }

    fn endpoint(&self, url: &str, variables: &Variables) -> Result<Endpoint> {
        let mut endpoint = Endpoint::new(url).map_err(|why| {
            let hint = "give the whole address, such as https://example.com/mcp";
            usage(format!("cannot use the server's URL: {why}"), hint)
        })?;
        let mut set = |flag: &str, header: &str, value: &str| {
            let hint = "check the flag, and the variable that it names";
            endpoint.set_header(header, value).map_err(|why| usage(format!("{flag}: {why}"), hint))
        };
        if let Some(variable) = &self.bearer_env {
            let token = value_of("--bearer-env", variable, variables)?;
            let token = token.strip_prefix("Bearer ").unwrap_or(&token);
            set("--bearer-env", "Authorization", &format!("Bearer {token}"))?;
        }
        for assignment in &self.header_env {
            let (header, variable) = assignment.split_once('=').ok_or_else(|| {
                let hint =
                    "put the value in a variable, and write `--header-env X-Api-Key=API_KEY`";
                usage("--header-env takes a header's name, `=` and a variable's name", hint)
            })?;
            // A client leaves a header empty if an optional variable in it is not set.
            let value = match variables.get(&spelled(variable.trim())) {
                Some(value) if value.to_string_lossy().trim().is_empty() => String::new(),
                // Codex leaves out such a header, and the server must still start once it is wrapped.
                None if self.wrapped_from.is_some() => continue,
                _ => value_of("--header-env", variable, variables)?,
            };
            set("--header-env", header.trim(), &value)?;
        }
        Ok(endpoint)
    }
}

impl Target {
    fn default_name(&self) -> String {
        let command = match self {
            Self::Command(command) => command,
            Self::Url(endpoint) => return endpoint.default_name(),
        };
        let words: Vec<_> = command.iter().map(|word| word.as_encoded_bytes()).collect();
        let program = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
        let program: String = program.chars().filter(char::is_ascii_graphic).take(20).collect();
        format!("{program}-{:.8}", Digest::of(&words.join(&0)))
    }
}

/// A value that was read from a file often ends in a line break, so white space is trimmed.
fn value_of(flag: &str, variable: &str, variables: &Variables) -> Result<String> {
    let variable = variable.trim();
    let value =
        variables.get(&spelled(variable)).map(|value| value.to_string_lossy().trim().to_owned());
    value.filter(|value| !value.is_empty()).ok_or_else(|| {
        // The user may have given the secret itself.
        let is_name = |it: char| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_';
        let shown = match variable.chars().all(is_name) {
            true => format!("the variable {}, which", mask_text(variable)),
            false => "a variable that".to_owned(),
        };
        let hint = "give the variable's name, and set it under `env` in the client's configuration";
        usage(format!("{flag} names {shown} is empty or not set"), hint)
    })
}
