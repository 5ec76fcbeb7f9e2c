//! The interface through which the engine consults a policy.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::{Decision, Mode, Platform};

/// How long an approval is valid if no policy sets `approval_expires`.
pub(crate) const DEFAULT_APPROVAL_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// A policy, as the engine uses it. It is a trait so that the engine builds without the evaluator.
pub(crate) trait Rules: Debug + Send + Sync {
    /// Allows, asks or denies. Grants and the `dont_ask` mode are applied afterwards.
    fn decide(&self, call: &Subject<'_>) -> Decision;

    /// The final form of a decision that no grant has answered. `dont_ask` turns an ask into a deny.
    fn unanswered(&self, decision: Decision) -> Decision;

    fn mode(&self) -> Mode;

    /// The effective settings and rules as JSON. The same layers always give the same text.
    fn snapshot(&self) -> &str;

    /// How long an approval is valid.
    fn approval_lifetime(&self) -> Duration;

    /// The real path of the file that the session layer came from.
    fn session_file(&self) -> Option<&str>;
}

/// Everything that a decision depends on, besides the policy.
pub(crate) struct Subject<'a> {
    pub(crate) platform: Platform,
    pub(crate) tool: &'a str,
    pub(crate) access: Access,
    pub(crate) args: &'a Value,
    pub(crate) agent: Option<&'a str>,
    pub(crate) user: Option<&'a str>,
    /// The real, absolute path of the root, or of a command's working folder.
    pub(crate) root: Option<&'a str>,
    /// The real, absolute folder in which a command starts, if that is not the root.
    pub(crate) folder: Option<&'a str>,
    /// The real, absolute path of the journal.
    pub(crate) journal: &'a Path,
    /// Resolved paths. They are relative to the root if they are inside it, and otherwise absolute.
    pub(crate) paths: Vec<String>,
    /// A command's argument vector, and its evidence commands.
    pub(crate) commands: Vec<CommandLine<'a>>,
    /// A batch's steps, each with its own tool, arguments and paths.
    pub(crate) steps: Vec<Subject<'a>>,
    /// A narrower list of tools, for this one call.
    pub(crate) offered: Option<&'a [String]>,
    /// The real path of an absolute path, which need not exist.
    pub(crate) resolve: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// Whether an absolute path names a symbolic link.
    pub(crate) is_link: &'a dyn Fn(&Path) -> bool,
    /// The names in a folder, each with whether it is itself a folder.
    pub(crate) list: &'a dyn Fn(&Path) -> Option<FolderEntries>,
    /// The folder that `~` stands for.
    pub(crate) home: &'a dyn Fn() -> Option<PathBuf>,
}

type FolderEntries = Vec<(String, bool)>;

/// What a tool can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    ReadOnly,
    /// The built-in file tools, and custom tools that are built on them.
    EditsFiles,
    Writes,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum CommandLine<'a> {
    /// Run as it stands.
    Argv(&'a [String]),
    Shell(Dialect, &'a str),
}

/// The language of a shell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// That of `sh`, and so of Git Bash.
    Posix,
    PowerShell,
    Cmd,
}

impl Dialect {
    /// The system's own shell, in which checks and undo lines run.
    pub(crate) fn of(platform: Platform) -> Self {
        if platform.is_windows() { Self::Cmd } else { Self::Posix }
    }
}

impl Subject<'_> {
    /// One of [`paths`](Self::paths), made absolute if the root is known.
    pub(super) fn absolute(&self, path: &str) -> PathBuf {
        self.platform.join(Path::new(self.root.unwrap_or_default()), path)
    }

    /// The real path of an absolute path. No text in a call may make the policy connect to a host.
    pub(super) fn real(&self, path: &Path) -> Option<PathBuf> {
        let is_remote = self.platform.is_on_another_share(path, self.root);
        if is_remote { None } else { (self.resolve)(path) }
    }

    /// The names in a folder, on the same terms.
    pub(super) fn entries(&self, folder: &Path) -> Option<FolderEntries> {
        let is_remote = self.platform.is_on_another_share(folder, self.root);
        if is_remote { None } else { (self.list)(folder) }
    }

    /// The real path as far as there is one. Windows resolves no stream, device or wildcard, and a
    /// deny must still hold for the file or the folder that has it.
    pub(super) fn nearest_real(&self, path: &Path) -> Option<PathBuf> {
        self.real(path).or_else(|| {
            let written = self.platform.is_windows().then(|| self.platform.as_written(path))?;
            let found = written.ancestors().find_map(|folder| {
                let (real, rest) =
                    (self.real(folder)?, written.strip_prefix(folder).ok()?.to_str()?);
                Some(if rest.is_empty() { real } else { self.platform.join(&real, rest) })
            });
            found.or(Some(written))
        })
    }

    /// What a path means below the home folder.
    pub(super) fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.platform.join(&(self.home)()?, path))
    }

    /// A real path, spelled as those in [`paths`](Self::paths) are.
    pub(super) fn relative(&self, real: &Path) -> String {
        let inside = self.root.and_then(|root| real.strip_prefix(root).ok());
        inside.unwrap_or(real).to_string_lossy().into_owned()
    }
}
