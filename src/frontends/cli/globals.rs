//! The global flags, and the inputs that several subcommands take.

use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Inspector, Journal, Mode, OpenOptions, Operation, Policy};
use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::frontends::cli::exit::Usage;
use crate::frontends::cli::text::{eprint_line, plain, quoted};
use crate::frontends::cli::{prompt, signals};
use crate::store::without_password;

const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// The journal: a folder, or a postgres:// URL [default: $ACTION_JOURNAL, else ~/.local/state/action-journal]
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

    /// The agent that is calling; for `inspect` and `undo`, the one to select
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) agent: Option<String>,

    /// The user who calls or answers [default: $USER]; for `inspect` and `undo`, the one to select
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) user: Option<String>,

    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,

    /// Accept a journal on a network file system, whose locks may not hold
    #[arg(long, global = true)]
    allow_network_fs: bool,
}

impl Globals {
    pub(crate) fn journal_path(&self) -> Result<PathBuf> {
        Ok(self.journal.clone().map_or_else(Journal::default_location, Ok)?)
    }

    /// For work on stored operations, which have their own roots: `--root` must not name another.
    pub(crate) fn check_root(&self, id: &str, its_root: Option<&str>) -> Result<()> {
        match self.root.as_ref().zip(its_root) {
            Some((given, root))
                if given.canonicalize().ok().as_deref() != Some(Path::new(root)) =>
            {
                let message = format!("{id:?} works in {root:?}, and not in the --root {given:?}");
                Err(Usage { message, hint: "leave the flag out, or give that root" }.into())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn has_root(&self) -> bool {
        self.root.is_some()
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.root.clone().unwrap_or_else(|| ".".into())
    }

    /// `None` if there is no policy file and no `--mode`: then the caller is the authority.
    pub(crate) fn policy(&self) -> Result<Option<Policy>> {
        self.policy_at(&self.root(), None)
    }

    /// Whatever the policy files say, though it be no policy.
    #[cfg(feature = "mcp")]
    pub(crate) fn policy_files(&self) -> Result<Policy> {
        Ok(Policy::of_files(&self.root(), self.policy.as_deref())?)
    }

    /// `--policy` takes the place of `session_file`.
    pub(crate) fn policy_at(
        &self,
        root: &Path,
        session_file: Option<&Path>,
    ) -> Result<Option<Policy>> {
        let policy = Policy::load(root, self.policy.as_deref().or(session_file))?;
        Ok(match self.mode {
            Some(mode) => Some(policy.unwrap_or_default().with_mode(mode)),
            None => policy,
        })
    }

    pub(crate) fn user(&self) -> String {
        self.user.clone().unwrap_or_else(prompt::login_name)
    }

    /// Opens the journal for a call, and puts the call under the policy, the person at the
    /// terminal if there is one, and this process's signals.
    pub(crate) fn govern<K>(&self, operation: Operation<K>) -> Result<(Journal, Operation<K>)> {
        let operation = self.policy()?.iter().fold(operation, Operation::policy);
        let (journal, abort) = (self.open_or_create()?, signals::forwarded()?);
        let approver = (!self.json && prompt::can_ask()).then(|| prompt::approver(&abort));
        Ok((journal, approver.into_iter().fold(operation, Operation::approver).abort_on(&abort)))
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

    pub(crate) fn options(&self) -> OpenOptions {
        OpenOptions::new().allow_network_fs(self.allow_network_fs)
    }

    pub(crate) fn with_caller<K>(
        &self,
        operation: Operation<K>,
        wait: Option<Duration>,
    ) -> Operation<K> {
        let operation = self.session.iter().fold(operation.user(self.user()), Operation::session);
        self.agent.iter().fold(operation, Operation::agent).wait(wait.unwrap_or_default())
    }

    /// The start of a command line to paste, for the same journal.
    pub(crate) fn suggest_bare(&self, subcommand: &str) -> String {
        match &self.journal {
            Some(path) => {
                format!("journal --journal {} {subcommand}", quoted(&without_password(path)))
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

    /// The two commands that answer a question.
    pub(crate) fn suggest_answering(&self, question: &crate::Question) {
        let (id, token) = (question.id(), format!("--token {}", question.token()));
        eprint_line("hint: a person can answer with one of:");
        eprint_line(format_args!("  {}", self.suggest("approve", id, "", &token)));
        eprint_line(format_args!("  {}", self.suggest("deny", id, "", "--reason 'why not'")));
    }

    /// The two commands that settle an `unknown` operation.
    pub(crate) fn suggest_resolving(&self, id: &str, attempt: u32) {
        eprint_line(
            "hint: repeating the call is safe, and goes by any checks or --idempotent that it has",
        );
        eprint_line("hint: otherwise find out what happened, and record it with one of:");
        let flags = format!("--attempt {attempt} --reason 'how you know'");
        for verdict in ["done", "failed"] {
            eprint_line(format_args!("  {}", self.suggest("resolve", id, verdict, &flags)));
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

/// How long ago. Whoever types `30` may well mean days, and whoever types `6M` months.
pub(crate) fn age(text: &str) -> Result<Duration, String> {
    match (text.trim().parse::<f64>(), text.trim().ends_with('M')) {
        (Ok(number), _) if number != 0.0 => {
            Err(format!("give a unit, as in {number}d or {number}h"))
        }
        (_, true) => Err("M may be minutes or months: give `min`, or days as in 180d".to_owned()),
        _ => duration(&text.to_lowercase()),
    }
}
