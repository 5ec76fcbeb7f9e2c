//! Evidence for `git commit`, `git tag` and `git push`.

mod commit;
mod push;
mod push_plan;
mod repository;
mod tag;

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::runner::{Looked, Runner};
use super::taken::Taken;
use crate::effects::Evidence;
use crate::policy::commands::{CommandTable, Conduct, KnownCommand, Method};
use crate::policy::programs::ShellLine;
use crate::sys::is_executable;
use commit::Commit;
use push::Push;
use push_plan::Request;
pub(super) use push_plan::without_login;
use repository::Git;
use tag::Tag;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum GitState {
    Commit(Commit),
    Tag(Tag),
    Push(Push),
}

impl GitState {
    pub(super) fn take(
        table: &CommandTable,
        command: &KnownCommand,
        runner: &Runner,
    ) -> Looked<Taken<Self>> {
        let (git, method) = (Git::like(command, runner), command.method());
        let Some((repository, folder)) = git.find()? else {
            return Ok(Taken::refused("there is no repository".to_owned()));
        };
        let (earlier, later): (&[&str], &[&str]) = match (method, command.has("--no-verify")) {
            (Method::GitCommit, false) => (
                &["pre-commit", "prepare-commit-msg", "commit-msg"],
                &["post-commit", "post-rewrite"],
            ),
            (Method::GitCommit, true) => {
                (&["prepare-commit-msg"], &["post-commit", "post-rewrite"])
            }
            (Method::GitPush, false) => (&["pre-push"], &[]),
            _ => (&[], &[]),
        };
        let state = match method {
            Method::GitPush => Push::take(&Request::of(command), &git, repository)?.map(Self::Push),
            Method::GitCommit => {
                let has_hooks = earlier.iter().any(|name| is_executable(&folder.join(name)));
                Ok(Self::Commit(Commit::take(command, &git, repository, has_hooks)?))
            }
            _ => Tag::take(command, &git, repository)?.map(Self::Tag),
        };
        let acting =
            |names| acting_hook(table, &folder, names).filter(|_| !command.ignores_hooks());
        Ok(state.map_or_else(Taken::refused, |state| Taken {
            acts_before: acting(earlier),
            acts_after: acting(later),
            // An error about one URL says nothing of the others.
            exit_counts: !matches!(&state, Self::Push(push) if !push.has_one_url()),
            ..Taken::of(state)
        }))
    }

    /// What the attempt must run with, for its commit to be told from others.
    pub(super) fn variable(&self) -> Option<(&str, &str)> {
        let Self::Commit(commit) = self else { return None };
        Some(("GIT_REFLOG_ACTION", &commit.action))
    }

    pub(super) fn is_local(&self) -> bool {
        !matches!(self, Self::Push(_))
    }

    pub(super) fn was_refused(&self, stderr: &str) -> bool {
        matches!(self, Self::Push(push) if push.was_refused(stderr))
    }

    pub(super) fn look(&self, runner: &Runner, has_exited: bool) -> Looked<Evidence> {
        match self {
            Self::Commit(commit) => commit.look(runner),
            Self::Tag(tag) => tag.look(runner),
            Self::Push(push) => push.look(runner, has_exited),
        }
    }

    pub(super) fn remove_locks(&self, has_applied: bool) {
        match self {
            Self::Commit(commit) => commit.remove_locks(has_applied),
            Self::Tag(tag) => tag.remove_locks(),
            Self::Push(_) => {}
        }
    }
}

/// The first of these hooks that runs an outward command. Any other hook counts as a check, which
/// git runs again at every try.
fn acting_hook(table: &CommandTable, folder: &Path, names: &[&str]) -> Option<String> {
    let acts = |name: &&&str| {
        let path = folder.join(name);
        is_executable(&path)
            && std::fs::read_to_string(path).is_ok_and(|script| {
                table.conduct_of_line(&ShellLine::parse(&script)) == Conduct::Outward
            })
    };
    names.iter().find(acts).map(|name| format!("its {name} hook"))
}
