//! The repository that a `git` command works on.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::effects::command::evidence::runner::{Looked, Printed, Runner};
use crate::policy::commands::KnownCommand;
use crate::sys;

/// Says where a repository is, whatever the folder and the variables of a later look.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Repository {
    pub(super) git_dir: PathBuf,
    /// Differs from `git_dir` in a linked work tree.
    pub(super) common_dir: PathBuf,
    /// The top of the work tree, from which git resolves a remote that is a relative path.
    top: PathBuf,
}

/// Runs `git` on one repository.
pub(super) struct Git<'a> {
    pub(super) runner: Runner<'a>,
    /// The arguments before the subcommand.
    leading: Vec<String>,
}

impl<'a> Git<'a> {
    /// With the command's own `-C`, `-c` and the like.
    pub(super) fn like(command: &KnownCommand, runner: &Runner<'a>) -> Self {
        Self { runner: runner.clone(), leading: command.leading_arguments().to_vec() }
    }

    pub(super) fn run(&self, args: &[&str]) -> Looked<Printed> {
        let leading = self.leading.iter().map(String::as_str);
        self.runner.run(&Vec::from_iter(["git"].into_iter().chain(leading).chain(args.to_vec())))
    }

    pub(super) fn text(&self, args: &[&str]) -> Looked<String> {
        self.run(args)?.text()
    }

    /// The object that `name` stands for, if there is one.
    pub(super) fn resolve(&self, name: &str) -> Looked<Option<String>> {
        self.run(&["rev-parse", "--quiet", "--verify", "--end-of-options", name])?.text_or_none()
    }

    /// The full name of the branch that is checked out.
    pub(super) fn branch(&self) -> Looked<Option<String>> {
        self.run(&["symbolic-ref", "--quiet", "HEAD"])?.text_or_none()
    }

    /// Whether `commit` is `tip` or one of its ancestors.
    pub(super) fn contains(&self, tip: &str, commit: &str) -> Looked<bool> {
        Ok(self.run(&["merge-base", "--is-ancestor", commit, tip])?.text_or_none()?.is_some())
    }

    /// The repository and the folder of its hooks. `None` if git finds no repository.
    pub(super) fn find(&self) -> Looked<Option<(Repository, PathBuf)>> {
        let asked = ["--git-dir", "--git-common-dir", "--git-path", "hooks", "--show-toplevel"];
        let printed = self.run(&[&["rev-parse", "--path-format=absolute"], &asked[..]].concat())?;
        if printed.stderr.starts_with("fatal: not a git repository") {
            return Ok(None);
        }
        // A bare repository has no top, so git fails after the first three lines.
        let paths: Vec<&Path> = printed.stdout.lines().map(Path::new).collect();
        match (&paths[..], printed.code) {
            (&[git_dir, common_dir, hooks, top], 0)
            | (&[git_dir @ top, common_dir, hooks], 128)
                if paths.iter().all(|path| path.is_absolute()) =>
            {
                let [git_dir, common_dir, top] = [git_dir, common_dir, top].map(Path::to_owned);
                Ok(Some((Repository { git_dir, common_dir, top }, hooks.to_owned())))
            }
            _ => Err(format!("git did not say where the repository is: {}", printed.stderr)),
        }
    }
}

impl Repository {
    pub(super) fn git<'a>(&self, runner: &Runner<'a>) -> Git<'a> {
        let leading = vec![format!("--git-dir={}", self.git_dir.display())];
        Git { runner: runner.in_folder(&self.top), leading }
    }

    /// The lock files that git takes to change `refs`. Each blocks every later command if a killed
    /// git leaves it behind.
    pub(super) fn locks_for<'r>(&self, refs: impl IntoIterator<Item = &'r str>) -> Vec<PathBuf> {
        let shared = refs.into_iter().chain(["packed-refs", "reftable/tables.list"]);
        shared.map(|name| self.common_dir.join(format!("{name}.lock"))).collect()
    }

    /// Removes each of `locks` that no process can still be using.
    ///
    /// Git closes some lock files while it still needs them, as when it waits for an editor. So no
    /// git at all may be at work in the repository.
    pub(super) fn remove_abandoned(&self, locks: &[PathBuf]) {
        let folders = [&self.top, self.common_dir.parent().unwrap_or(&self.common_dir)];
        for lock in locks {
            match sys::remove_if_abandoned(lock, "git", &folders) {
                Ok(true) => tracing::warn!("removed {lock:?}, which the killed git had left"),
                Ok(false) => {}
                Err(error) => tracing::warn!("cannot remove {lock:?}: {error}"),
            }
        }
    }
}

/// Those of `paths` at which there is nothing. Only such a lock can turn out to be the attempt's.
pub(super) fn absent(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.retain(|path| path.try_exists().is_ok_and(|exists| !exists));
    paths
}
