//! Which global flags count for which subcommand. Any other is refused, because a flag that was
//! accepted and ignored would let its user believe that it had narrowed or recorded something.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use crate::frontends::cli::exit::Usage;

/// The global flags that count for a subcommand, which is named as in `grant add`.
fn counted_by(subcommand: &str) -> &'static [&'static str] {
    match subcommand {
        "run" | "call" => {
            &["journal", "root", "policy", "mode", "session", "agent", "user", "json"]
        }
        "mcp" => &["journal", "root", "policy", "mode", "session", "agent", "user"],
        "resume" => &["journal", "root", "policy", "mode", "json"],
        "inspect" => &["journal", "root", "session", "agent", "user", "json"],
        "undo" => &["journal", "root", "session", "agent", "user", "json"],
        "resolve" | "approve" | "deny" | "cancel" => &["journal", "user", "json"],
        "grant" | "grant add" => &["journal", "root", "session", "user", "json"],
        "grant list" | "grant revoke" => &["journal", "session", "json"],
        "policy show" | "policy check" => &["root", "policy", "mode", "json"],
        "policy" | "policy explain" => {
            &["journal", "root", "policy", "mode", "agent", "user", "json"]
        }
        "completions" => &[],
        _ => &["journal", "json"],
    }
}

fn counts(subcommand: &str, flag: &str) -> bool {
    // It says how to open the journal, so it goes wherever the journal can be named.
    let flag = if flag == "allow_network_fs" { "journal" } else { flag };
    counted_by(subcommand).contains(&flag)
}

/// Whether `flag` only describes the workspace, and cannot mislead here. An alias or a wrapper gives
/// such flags to every subcommand.
fn is_harmless(subcommand: &str, flag: &str) -> bool {
    match flag {
        "journal" | "allow_network_fs" | "policy" => true,
        // It could seem to narrow what is deleted or granted.
        "root" => !matches!(subcommand, "prune" | "grant add"),
        // `--mode plan` could seem to ask for a dry run.
        "mode" => !matches!(subcommand, "prune" | "undo"),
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
    pub(crate) fn check_flags(&self, command: &Command) -> Result<(), Usage> {
        let globals = command.get_arguments().filter(|flag| flag.is_global_set());
        for flag in globals.filter(|flag| self.has(flag.get_id().as_str())) {
            let Some(why) = self.why_not(flag.get_id().as_str()) else { continue };
            let (subcommand, name) = (&self.subcommand, flag.get_long().unwrap_or_default());
            return Err(Usage {
                message: format!("`journal {subcommand}` does not take --{name}{why}"),
                hint: "leave the flag out; the subcommand's `--help` lists those that it takes",
            });
        }
        Ok(())
    }

    /// Whether printing is all that it does, so that nothing is done if its output is lost.
    pub(crate) fn only_prints(&self) -> bool {
        let name = self.subcommand.as_str();
        matches!(name, "inspect" | "export" | "verify" | "completions" | "grant list")
            || name.starts_with("policy")
            || self.has("dry_run")
    }

    /// The end of the sentence that refuses `flag`, or `None` if it counts.
    fn why_not(&self, flag: &str) -> Option<&'static str> {
        match (self.subcommand.as_str(), flag) {
            ("grant add", "root") if !self.has("path") => Some(" without --path"),
            ("grant add", "user") if self.has("no_user") => Some(" together with --no-user"),
            (subcommand, _) if counts(subcommand, flag) || is_harmless(subcommand, flag) => None,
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

/// The same command, but each subcommand's help lists only the global flags that count for it.
pub(crate) fn with_exact_help(mut command: Command) -> Command {
    fn hide_below(command: Command, prefix: &str) -> Command {
        command.mut_subcommands(|subcommand| {
            let name = format!("{prefix}{}", subcommand.get_name());
            let subcommand = subcommand.mut_args(|flag| {
                let is_refused = flag.is_global_set() && !counts(&name, flag.get_id().as_str());
                if is_refused { flag.hide(true) } else { flag }
            });
            hide_below(subcommand, &format!("{name} "))
        })
    }
    // This copies the global flags into each subcommand.
    command.build();
    hide_below(command, "")
}
