//! Built-in protections: no tool may change the journal or a policy, or answer for a person.

use std::path::{Path, PathBuf};

use crate::policy::programs::shell::{Script, journal_subcommand};
use crate::policy::programs::{MAX_PATH_BYTES, Word};
use crate::policy::{Decision, Pattern, Permission, Platform, Subject};

pub(crate) const POLICY_FILE: &str = "journal.toml";

/// The subcommands of `journal` that only a person may run, because they decide or alter records.
/// `ui` prints the token with which its page does the same, and `watch` runs a line of its own choosing.
const RESERVED: [&str; 15] = [
    "approve", "deny", "cancel", "resume", "resolve", "reopen", "grant", "repair", "prune", "undo",
    "import", "pause", "unpause", "ui", "watch",
];

/// Of these words, the common ones say too little in text that cannot be parsed.
const COMMON_WORDS: [&str; 3] = ["pause", "ui", "watch"];

pub(super) struct Protection<'a> {
    call: &'a Subject<'a>,
    /// Both are in lower case, since some file systems ignore case.
    journal: PathBuf,
    files: Vec<PathBuf>,
}

impl<'a> Protection<'a> {
    pub(super) fn new(call: &'a Subject<'a>, files: &[PathBuf]) -> Self {
        let folded = |path: &Path| folded(call.platform, path);
        Self {
            call,
            journal: folded(call.journal),
            files: files.iter().map(|it| folded(it)).collect(),
        }
    }

    pub(super) fn path(&self, real: &Path) -> Option<Decision> {
        let path = self.folded(real);
        let what = if path.starts_with(&self.journal) {
            "part of the journal"
        } else if path.ends_with(POLICY_FILE) || self.files.contains(&path) {
            "a policy file"
        } else {
            return None;
        };
        Some(deny(format!("{} is {what}, which no tool may touch", real.display())))
    }

    /// Only the first `own` words are this program's. The rest are a command that it runs.
    pub(super) fn command(&self, words: &[Word], own: usize, script: &Script) -> Option<Decision> {
        let arguments = words.get(1..own).unwrap_or_default();
        let removed = match words[0].file_name() {
            "rm" => arguments,
            "mv" => arguments.split_last().map_or(arguments, |(_, sources)| sources),
            _ => &[],
        };
        let parents = removed.iter().filter(|word| !word.text.is_empty());
        let parents = parents.filter_map(|word| self.folder_with_journal(word, script)).next();
        let parents = parents.map(|real| {
            deny(format!("{} holds the journal, which no tool may touch", real.display()))
        });
        let named = arguments.iter().filter_map(|word| self.argument(word, script));
        let journal_command = self.journal_command(words, own, script);
        journal_command.into_iter().chain(named).chain(parents).reduce(Decision::or_stricter)
    }

    /// The folder that `word` names, if the journal is in it. Its last name may be a glob.
    fn folder_with_journal(&self, word: &Word, script: &Script) -> Option<PathBuf> {
        let (start, rest) = word.text.split_once('/').unwrap_or((&word.text, ""));
        let is_in_home = !word.is_known() && matches!(start, "~" | "$HOME" | "${HOME}");
        let path = match is_in_home {
            true => self.call.in_home(rest.trim_start_matches('/'))?,
            false => PathBuf::from(&word.text),
        };
        script.real_paths(path.to_str()?, self.call).0.into_iter().find_map(|real| {
            if self.journal.starts_with(self.folded(&real)) {
                return Some(real);
            }
            let (folder, glob) = (real.parent()?, real.file_name()?.to_str()?.to_lowercase());
            let name =
                self.journal.strip_prefix(self.folded(folder)).ok()?.iter().next()?.to_str()?;
            let is_expanded = !word.is_known()
                && (name.starts_with('.') == glob.starts_with('.') || script.has_windows_line());
            (is_expanded && Pattern::for_word(&glob).ok()?.matches(name))
                .then(|| self.call.platform.join(folder, name))
        })
    }

    /// Checks an argument as if it were a path. Only the program knows whether it is one.
    pub(super) fn argument(&self, word: &Word, script: &Script) -> Option<Decision> {
        let text = word.text.as_str();
        let after_equals = text.split_once('=').map(|(_, value)| value);
        let after_flag = text.strip_prefix('-').and_then(|rest| rest.get(1..));
        let paths = [Some(text), after_equals, after_flag.filter(|_| !text.starts_with("--"))];
        let paths = paths.into_iter().flatten();
        let mut paths = paths.filter(|path| (1..=MAX_PATH_BYTES).contains(&path.len()));
        paths.find_map(|path| {
            let (real_paths, is_certain) = script.real_paths(path, self.call);
            let by_name =
                || self.folded(path).ends_with(POLICY_FILE).then(|| self.path(path.as_ref()))?;
            let found = real_paths.iter().find_map(|real| self.path(real)).or_else(by_name);
            found.or_else(|| {
                let is_in_doubt = !(is_certain && word.is_known()) && self.is_named_in(path);
                is_in_doubt.then(|| ask(format!("{path} may be the journal or a policy file")))
            })
        })
    }

    /// Checks text that could not be parsed into commands.
    pub(super) fn opaque(&self, text: &str) -> Option<Decision> {
        let text = text.to_lowercase();
        let own_names = self.names().any(|name| text.contains(&*name.to_string_lossy()));
        let is_reserved = |word: &str| RESERVED.contains(&word) && !COMMON_WORDS.contains(&word);
        (own_names || text.contains("journal") || text.split(' ').any(is_reserved))
            .then(|| ask("there is no telling what this runs, and it may touch the journal"))
    }

    fn journal_command(&self, words: &[Word], own: usize, script: &Script) -> Option<Decision> {
        let (program, is_journal) = (&words[0], |path: &Path| self.is_journal(path));
        let links_to_journal =
            || script.real_paths(&program.text, self.call).0.iter().any(|it| is_journal(it));
        if !(is_journal(program.text.as_ref())
            || (program.text.contains('/') && links_to_journal()))
        {
            return None;
        }
        let at = journal_subcommand(words);
        let action = at.and_then(|at| words.get(at + 1)).map(|word| word.text.as_str());
        // The global flags may come before a nested subcommand too.
        let rest = at.map_or(&[][..], |at| &words[at..]);
        let operand = journal_subcommand(rest).map(|at| rest[at].text.as_str());
        let has_flag = |flag: &str| {
            words.iter().take(own).any(|word| word.text.split('=').next() == Some(flag))
        };
        let is_dry_run = || {
            let mut flags = words.iter().take(own).take_while(|word| word.text != "--");
            words.iter().all(Word::is_known) && flags.any(|word| word.text == "--dry-run")
        };
        match at.map(|at| words[at].text.as_str()) {
            Some(verb) if RESERVED.contains(&verb) && matches!(action, Some("--help" | "-h")) => {
                None
            }
            Some("undo") if is_dry_run() => None,
            Some(verb) if RESERVED.contains(&verb) => {
                Some(deny(format!("`journal {verb}` is for a person, and no tool may run it")))
            }
            Some("run") if has_flag("--again") => {
                Some(deny("`journal run --again` is for a person, and no tool may run it"))
            }
            Some("hook") => Some(deny("`journal hook` is for an agent's own reports of its calls")),
            Some("hooks")
                if !matches!(action, None | Some("status" | "help" | "--help" | "-h")) =>
            {
                Some(deny("only a person may install or uninstall the hooks"))
            }
            Some("mcp") if matches!(operand, Some("wrap" | "unwrap")) && !is_dry_run() => {
                Some(deny("only a person may change which servers go through the journal"))
            }
            Some(_) if has_flag("--accept-loss") => {
                Some(deny("only a person may accept that the journal has lost records"))
            }
            Some("export") if has_flag("--unmasked") => {
                Some(deny("no tool may read the journal unmasked"))
            }
            Some("run" | "call" | "mcp" | "recover")
                if has_flag("--mode") || has_flag("--policy") =>
            {
                Some(deny("no tool may run `journal` under a policy of its own choosing"))
            }
            Some("run" | "call" | "mcp" | "recover") if has_flag("--root") => {
                Some(ask("another root may have another policy"))
            }
            _ if words[1..at.map_or(words.len(), |at| at + 1)].iter().all(Word::is_known) => None,
            _ => Some(ask("there is no telling what `journal` is to do")),
        }
    }

    fn is_journal(&self, program: &Path) -> bool {
        self.folded(&*self.call.platform.program(&program.to_string_lossy())).ends_with("journal")
    }

    fn folded(&self, path: impl AsRef<Path>) -> PathBuf {
        folded(self.call.platform, path.as_ref())
    }

    fn is_named_in(&self, path: &str) -> bool {
        self.folded(path).iter().any(|part| self.names().any(|name| name == part))
    }

    fn names(&self) -> impl Iterator<Item = &std::ffi::OsStr> {
        self.files.iter().chain([&self.journal]).filter_map(|path| path.file_name())
    }
}

fn folded(platform: Platform, path: &Path) -> PathBuf {
    platform.folded(&path.to_string_lossy()).to_lowercase().into()
}

fn deny(reason: impl Into<String>) -> Decision {
    Decision::by_protection(Permission::Deny, reason)
}

fn ask(reason: impl Into<String>) -> Decision {
    Decision::by_protection(Permission::Ask, reason)
}
