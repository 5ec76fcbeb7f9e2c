//! The global flags: what they mean, and which subcommands accept them.
//!
//! A subcommand refuses a flag that it does not use. If it ignored the flag, the user might believe
//! that the flag had narrowed or recorded something.

use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};
use serde::Serialize;

use super::always_allow::PolicySetup;
use super::exit::usage;
use super::output::{eprint_line, plain, print_json, print_line, quoted, reason_flag};
use super::{prompt, signals};
use crate::effects::liveness;
use crate::model::{Liveness, OperationId};
use crate::store::for_hints;
use crate::sys::existing_path;
use crate::{Inspector, Journal, Mode, OpenOptions, Operation, Policy};

const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// The journal: a folder, or a postgres:// URL [default: $ACTION_JOURNAL, else ~/.local/state/action-journal]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) journal: Option<PathBuf>,

    /// The working folder. Commands run in it, and file tools cannot leave it [default: the current folder]
    #[arg(long, global = true, value_name = "DIR")]
    root: Option<PathBuf>,

    /// An extra policy file, consulted before the user, project and system ones
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,

    /// What to do when no policy rule matches: default, plan, accept_edits, bypass or dont_ask
    #[arg(long, global = true, value_name = "MODE")]
    mode: Option<Mode>,

    /// The conversation or run making the call. In place of an ID, the one to select
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) session: Option<String>,

    /// The agent making the call. In place of an ID, the one to select
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) agent: Option<String>,

    /// The user who calls or answers [default: $USER]. In place of an ID, the one to select
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) user: Option<String>,

    /// Print JSON, one object per line
    #[arg(long, global = true)]
    pub(crate) json: bool,

    /// Allow a journal on a network file system, where locking may be unreliable
    #[arg(long, global = true)]
    pub(crate) allow_network_fs: bool,
}

impl Globals {
    pub(crate) fn journal_path(&self) -> Result<PathBuf> {
        Ok(self.journal.clone().map_or_else(Journal::default_location, Ok)?)
    }

    pub(crate) fn with_journal(&self, journal: Option<PathBuf>) -> Self {
        Self { journal, ..self.clone() }
    }

    /// A stored operation has its own root. Refuses a `--root` that names a different one.
    pub(crate) fn check_root(&self, id: &str, its_root: Option<&str>) -> Result<()> {
        let Some((given, root)) = self.root.as_ref().zip(its_root) else { return Ok(()) };
        if existing_path(given).is_ok_and(|given| given == Path::new(root)) {
            return Ok(());
        }
        let message = format!("{id:?} works in {root:?}, and not in the --root {given:?}");
        Err(usage(message, "leave the flag out, or give that root"))
    }

    pub(crate) fn has_root(&self) -> bool {
        self.root.is_some()
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.root.clone().unwrap_or_else(|| ".".into())
    }

    /// Returns `None` if there is no policy file and no `--mode`. Every call is then allowed.
    pub(crate) fn policy(&self) -> Result<Option<Policy>> {
        self.policy_at(&self.root(), None)
    }

    /// The settings in the policy files, even if they define no policy.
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

    pub(crate) fn policy_file(&self) -> Option<&Path> {
        self.policy.as_deref()
    }

    pub(crate) fn user(&self) -> String {
        self.user.clone().unwrap_or_else(prompt::login_name)
    }

    /// Opens the journal for a call. Gives the call its policy, a terminal prompt if a person is
    /// there, and an abort on this process's signals.
    pub(crate) fn prepare_call<K>(
        &self,
        operation: Operation<K>,
    ) -> Result<(Journal, Operation<K>)> {
        let operation = match self.policy()? {
            Some(policy) if self.mode.is_none() => operation.policy(&policy),
            policy => (policy.iter().fold(operation, Operation::policy))
                .known_commands(&self.policy_files()?),
        };
        let (journal, abort) = (self.open_or_create()?, signals::forwarded()?);
        let (session_file, mode) = (self.policy.clone(), self.mode);
        let setup = PolicySetup { session_file, mode, journal: self.journal_path()? };
        let approver = (!self.json && prompt::can_ask()).then(|| prompt::approver(setup, &abort));
        Ok((journal, approver.into_iter().fold(operation, Operation::approver).abort_on(&abort)))
    }

    /// For the subcommands that record something new.
    pub(crate) fn open_or_create(&self) -> Result<Journal> {
        let journal = self.options().open(self.journal_path()?)?;
        if journal.was_created() {
            let path = plain(&journal.path().to_string_lossy());
            eprint_line(format_args!("journal: created a new journal in {path}"));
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

    pub(crate) fn with_caller<K>(&self, operation: Operation<K>) -> Operation<K> {
        let operation = self.session.iter().fold(operation.user(self.user()), Operation::session);
        self.agent.iter().fold(operation, Operation::agent)
    }

    /// Prints `json` if `--json` was given, and otherwise `lines`, escaped.
    pub(crate) fn print(&self, json: &impl Serialize, lines: &[String]) -> Result<()> {
        match self.json {
            true => print_json(json),
            false => lines.iter().try_for_each(|line| print_line(plain(line))),
        }
    }

    /// A command line that the user can paste to run `subcommand` on the same journal.
    pub(crate) fn suggest_bare(&self, subcommand: &str) -> String {
        let Some(path) = &self.journal else { return format!("journal {subcommand}") };
        format!("journal --journal {} {subcommand}", quoted(&for_hints(path)))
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

    /// Prints the two commands that answer a question.
    pub(crate) fn suggest_answering(&self, question: &crate::Question) {
        let (id, token) = (question.id(), format!("--token {}", question.token()));
        eprint_line("hint: a person can answer with one of:");
        eprint_line(format_args!("  {}", self.suggest("approve", id, "", &token)));
        eprint_line(format_args!("  {}", self.suggest("deny", id, "", &reason_flag("why not"))));
    }

    /// The command that dismisses an operation's duplicate.
    pub(crate) fn dismissal(&self, summary: &crate::Summary) -> String {
        let verdict = if summary.state() == crate::State::Done { "done" } else { "failed" };
        self.suggest("resolve", summary.id(), verdict, &reason_flag("what you did about it"))
    }

    /// Prints the two commands that settle an `unknown` operation.
    pub(crate) fn suggest_resolving(&self, id: &str, attempt: u32) {
        let history = self.inspector().ok().and_then(|inspector| inspector.history(id).ok());
        let takes_checks = history.is_some_and(|it| {
            it.summary().tool() == "command" && !id.starts_with("undo:") && !it.is_reopened()
        });
        if takes_checks {
            eprint_line(
                "hint: a repeat of the call runs again only if its checks or --idempotent allow that",
            );
        }
        let otherwise = if takes_checks { "otherwise " } else { "" };
        eprint_line(format_args!(
            "hint: {otherwise}find out what happened, and record it with one of:"
        ));
        let flags = format!("--attempt {attempt} {}", reason_flag("how you know"));
        let is_out_of_reach = self.inspector().is_ok_and(|it| is_out_of_reach(&it, id));
        let flags = if is_out_of_reach { flags + " --force" } else { flags };
        for verdict in ["done", "failed"] {
            eprint_line(format_args!("  {}", self.suggest("resolve", id, verdict, &flags)));
        }
        if is_out_of_reach {
            eprint_line(
                "hint: its executor is out of reach. First make sure that it can no longer act",
            );
        }
    }
}

/// Whether there is no telling if an attempt is still running, so that `resolve` needs `--force`.
pub(crate) fn is_out_of_reach(inspector: &Inspector, id: &str) -> bool {
    let state = OperationId::new(id).ok().and_then(|id| inspector.store.state(&id).ok()?);
    let doubt = state.as_ref().and_then(|state| state.doubt());
    doubt.is_some_and(|it| matches!(liveness(&*inspector.store, it), Ok(Liveness::CannotTell)))
}

pub(crate) fn read_stdin() -> Result<Vec<u8>> {
    let mut input = Vec::new();
    let read = std::io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut input);
    let unreadable = |error| format!("cannot read standard input: {error}");
    read.map_err(|error| usage(unreadable(error), "redirect it from a file or a pipe"))?;
    if input.len() as u64 > MAX_INPUT_BYTES {
        let message = "standard input is larger than the limit of 64 MiB";
        return Err(usage(message, "keep large data in a file, and pass its name"));
    }
    Ok(input)
}

/// A tool's JSON arguments: `given` itself, or standard input if it is `-`.
pub(crate) fn tool_args(given: &str) -> Result<String> {
    if given != "-" {
        return Ok(given.to_owned());
    }
    String::from_utf8(read_stdin()?).map_err(|error| {
        usage(format!("the arguments are not UTF-8 text: {error}"), "save them as UTF-8")
    })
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

/// Reads an age. It refuses `30` and `6M`, which the user may mean as days and months.
pub(crate) fn age(text: &str) -> Result<Duration, String> {
    match (text.trim().parse::<f64>(), text.trim().ends_with('M')) {
        (Ok(number), _) if number != 0.0 => {
            Err(format!("give a unit, as in {number}d or {number}h"))
        }
        (_, true) => Err("M may be minutes or months: give `min`, or days as in 180d".to_owned()),
        _ => duration(&text.to_lowercase()),
    }
}

/// The global flags that a subcommand uses. A nested one is named like `grant add`.
fn flags_used_by(subcommand: &str) -> &'static [&'static str] {
    match subcommand {
        "run" | "call" => {
            &["journal", "root", "policy", "mode", "session", "agent", "user", "json"]
        }
        "mcp" => &["journal", "root", "policy", "mode", "session", "agent", "user"],
        "mcp wrap" => &["journal", "root", "policy", "json"],
        "mcp unwrap" => &["json"],
        "recover" => &["journal", "root", "policy", "json"],
        "resume" => &["journal", "root", "policy", "mode", "json"],
        "inspect" | "log" | "undo" => &["journal", "root", "session", "agent", "user", "json"],
        "resolve" | "approve" | "deny" | "cancel" => {
            &["journal", "session", "agent", "user", "json"]
        }
        "reopen" | "pause" | "unpause" => &["journal", "user", "json"],
        "grant" | "grant add" => &["journal", "root", "session", "user", "json"],
        "grant list" | "grant revoke" => &["journal", "session", "json"],
        "policy show" => &["root", "policy", "mode", "json"],
        "policy check" => &["journal", "root", "policy", "mode", "json"],
        "policy test" => &["journal", "root", "policy", "mode", "session", "agent", "json"],
        "policy" | "policy explain" => {
            &["journal", "root", "policy", "mode", "agent", "user", "json"]
        }
        "hooks install" => &["journal", "root", "policy", "user", "json"],
        "hooks" | "hooks uninstall" | "hooks status" => &["root", "user", "json"],
        "hook" => &["journal", "policy", "user"],
        "sessions" => &["journal", "agent", "user", "json"],
        "metrics" => &["journal"],
        "ui" => &["journal", "user", "json"],
        "completions" => &[],
        _ => &["journal", "json"],
    }
}

fn uses_flag(subcommand: &str, flag: &str) -> bool {
    // This flag says how to open the journal, so it is accepted wherever `--journal` is.
    let flag = if flag == "allow_network_fs" { "journal" } else { flag };
    flags_used_by(subcommand).contains(&flag)
}

/// Whether an unused `flag` is accepted anyway. Aliases and wrappers pass the flags that describe
/// the workspace to every subcommand, so those are allowed where they cannot mislead.
fn is_harmless(subcommand: &str, flag: &str) -> bool {
    match flag {
        "journal" | "allow_network_fs" | "policy" => true,
        // It could seem to narrow what is deleted or granted.
        "root" => !matches!(subcommand, "prune" | "grant add"),
        // `--mode plan` could seem to ask for a dry run.
        "mode" => !matches!(subcommand, "prune" | "undo" | "hook" | "hooks install" | "mcp wrap"),
        _ => false,
    }
}

/// The subcommand that was given, and its arguments.
pub(crate) struct Invocation<'a> {
    subcommand: String,
    arguments: &'a ArgMatches,
}

impl<'a> Invocation<'a> {
    pub(crate) fn of(mut arguments: &'a ArgMatches) -> Self {
        let mut names = Vec::new();
        while let Some((name, inner)) = arguments.subcommand() {
            names.push(name);
            arguments = inner;
        }
        Self { subcommand: names.join(" "), arguments }
    }

    /// Refuses the first global flag of `command` that was given and would have no effect.
    pub(crate) fn check_flags(&self, command: &Command) -> Result<()> {
        let globals = command.get_arguments().filter(|flag| flag.is_global_set());
        for flag in globals.filter(|flag| self.has(flag.get_id().as_str())) {
            let Some(why) = self.refusal(flag.get_id().as_str()) else { continue };
            let (subcommand, name) = (&self.subcommand, flag.get_long().unwrap_or_default());
            let message = format!("`journal {subcommand}` does not take --{name}{why}");
            let hint = "leave the flag out; the subcommand's `--help` lists those that it takes";
            return Err(usage(message, hint));
        }
        Ok(())
    }

    /// Whether the subcommand only prints, so that losing its output means that it achieved
    /// nothing.
    pub(crate) fn only_prints(&self) -> bool {
        let name = self.subcommand.as_str();
        matches!(name, "inspect" | "sessions" | "export" | "verify" | "completions" | "grant list")
            || matches!(name, "status" | "log" | "show" | "metrics" | "doctor" | "watch")
            || name.starts_with("policy")
            || self.has("dry_run")
    }

    /// The end of the message that refuses `flag`, or `None` if the flag is accepted.
    fn refusal(&self, flag: &str) -> Option<&'static str> {
        match (self.subcommand.as_str(), flag) {
            ("grant add", "root") if !self.has("path") => Some(" without --path"),
            ("grant add", "user") if self.has("no_user") => Some(" together with --no-user"),
            (subcommand, _) if uses_flag(subcommand, flag) || is_harmless(subcommand, flag) => None,
            (_, "mode") => Some(", since it is not judged by a policy"),
            ("resume", _) => Some(", since it runs the call as it was stored"),
            ("export", _) => Some(", since an export holds the whole journal"),
            _ => Some(", which would have no effect on it"),
        }
    }

    fn has(&self, id: &str) -> bool {
        self.arguments.ids().any(|known| known == id)
            && self.arguments.value_source(id) == Some(ValueSource::CommandLine)
    }
}

/// Hides, in each subcommand's help, the global flags that it does not use.
pub(crate) fn with_exact_help(mut command: Command) -> Command {
    fn hide_below(command: Command, prefix: &str) -> Command {
        command.mut_subcommands(|subcommand| {
            let name = format!("{prefix}{}", subcommand.get_name());
            let subcommand = subcommand.mut_args(|flag| {
                let is_refused = flag.is_global_set() && !uses_flag(&name, flag.get_id().as_str());
                if is_refused { flag.hide(true) } else { flag }
            });
            hide_below(subcommand, &format!("{name} "))
        })
    }
    // This copies the global flags into each subcommand.
    command.build();
    hide_below(command, "")
}
