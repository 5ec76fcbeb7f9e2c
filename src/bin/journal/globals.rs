//! The flags that every subcommand takes, and the inputs that several do.

use std::io::Read as _;
use std::path::PathBuf;
use std::time::Duration;

use action_journal::{Inspector, Journal, Mode, OpenOptions, Operation, Policy};
use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::exit::Usage;
use crate::text::{eprint_line, plain, quoted};

const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// The journal [default: $ACTION_JOURNAL, else ~/.local/state/action-journal]
    #[arg(long, global = true, value_name = "DIR")]
    journal: Option<PathBuf>,

    /// The folder that files stay inside and commands run in [default: the current one]
    #[arg(long, global = true, value_name = "DIR")]
    root: Option<PathBuf>,

    /// A policy file for this call, nearer than the user's, the project's and the system's
    #[arg(long, global = true, value_name = "FILE")]
    policy: Option<PathBuf>,

    /// What to do where no rule matches: default, plan, accept_edits, bypass or dont_ask
    #[arg(long, global = true, value_name = "MODE")]
    mode: Option<Mode>,

    /// The conversation or run that is calling; for `inspect` and `undo`, the one to select
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) session: Option<String>,

    /// The agent that is calling; for `inspect`, the one to select
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) agent: Option<String>,

    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,

    /// Accept a journal on a network file system, whose locks may not hold
    #[arg(long, global = true)]
    allow_network_fs: bool,
}

impl Globals {
    pub(crate) fn journal_path(&self) -> Result<PathBuf> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state_home = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
        let state_home = state_home.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let default =
            state_home.filter(|path| path.is_absolute()).map(|path| path.join("action-journal"));
        let message = "there is no home folder to keep the journal in".to_owned();
        let path = self.journal.clone().or(variable("ACTION_JOURNAL")).or(default);
        Ok(path.ok_or(Usage { message, hint: "name one with `--journal DIR` or ACTION_JOURNAL" })?)
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.root.clone().unwrap_or_else(|| ".".into())
    }

    /// `None` if there is no policy file and no `--mode`: then the caller is the authority.
    pub(crate) fn policy(&self) -> Result<Option<Policy>> {
        let policy = Policy::load(self.root(), self.policy.as_deref())?;
        Ok(match self.mode {
            Some(mode) => Some(policy.unwrap_or_default().with_mode(mode)),
            None => policy,
        })
    }

    /// For the subcommands that record something new.
    pub(crate) fn open_or_create(&self) -> Result<Journal> {
        let journal = self.options().open(self.journal_path()?)?;
        if journal.was_created() {
            eprint_line(format_args!(
                "journal: created a new journal in {}",
                plain(&journal.path().to_string_lossy())
            ));
        }
        Ok(journal)
    }

    pub(crate) fn open(&self) -> Result<Journal> {
        Ok(self.options().create(false).open(self.journal_path()?)?)
    }

    pub(crate) fn inspector(&self) -> Result<Inspector> {
        Ok(Inspector::open(self.journal_path()?)?)
    }

    fn options(&self) -> OpenOptions {
        OpenOptions::new().allow_network_fs(self.allow_network_fs)
    }

    pub(crate) fn with_caller<K>(
        &self,
        operation: Operation<K>,
        wait: Option<Duration>,
    ) -> Operation<K> {
        let operation = self.session.iter().fold(operation, Operation::session);
        self.agent.iter().fold(operation, Operation::agent).wait(wait.unwrap_or_default())
    }

    /// The start of a command line to paste, for the same journal.
    pub(crate) fn suggest_bare(&self, subcommand: &str) -> String {
        match &self.journal {
            Some(path) => {
                format!("journal --journal {} {subcommand}", quoted(&path.to_string_lossy()))
            }
            None => format!("journal {subcommand}"),
        }
    }

    /// A command line about one operation. `after` and `flags` are not quoted.
    pub(crate) fn suggest(&self, subcommand: &str, id: &str, after: &str, flags: &str) -> String {
        let (start, quoted_id) = (self.suggest_bare(subcommand), quoted(id));
        let words = match id.starts_with('-') {
            true => [&start, flags, "--", &quoted_id, after],
            false => [&start, &quoted_id, after, flags, ""],
        };
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// The two commands that settle an `unknown` operation.
    pub(crate) fn suggest_resolving(&self, id: &str) {
        eprint_line("hint: find out what happened, then record it with one of:");
        for verdict in ["done", "failed"] {
            eprint_line(format_args!(
                "  {}",
                self.suggest("resolve", id, verdict, "--reason 'how you know'")
            ));
        }
    }
}

pub(crate) fn read_stdin() -> Result<Vec<u8>> {
    let mut input = Vec::new();
    let read = std::io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut input);
    let (message, hint) = match read {
        Ok(len) if len as u64 <= MAX_INPUT_BYTES => return Ok(input),
        Ok(_) => (
            "standard input is larger than the limit of 64 MiB".to_owned(),
            "keep large data in a file, and pass its name",
        ),
        Err(error) => {
            (format!("cannot read standard input: {error}"), "redirect it from a file or a pipe")
        }
    };
    Err(Usage { message, hint }.into())
}

/// Reads `90`, `1.5s`, `500ms`, `2h30m` or `1d`. A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.trim().parse::<jiff::Span>().ok().and_then(|span| {
            span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        }),
    };
    parsed.ok_or_else(|| "expected a time such as 500ms, 30s, 5m, 2h or 1d".to_owned())
}
