//! Evidence for `git commit`.
//!
//! A moved branch proves nothing, since anyone may have committed. So the attempt runs with a
//! `GIT_REFLOG_ACTION` of its own. Git writes that to the reflog just before it moves the branch.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::repository::{Git, Repository, absent};
use crate::effects::Evidence;
use crate::effects::command::evidence::runner::{Looked, Runner};
use crate::policy::commands::KnownCommand;

/// How far back the reflog is searched.
const MOST_ENTRIES: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Commit {
    repository: Repository,
    /// The branch's full name, or `HEAD` if none is checked out.
    branch: String,
    /// Absent before the first commit.
    tip: Option<String>,
    /// The commit and the time of the newest entry in the reflog.
    last_entry: Option<String>,
    /// The first paragraph of the message, on one line, if the arguments give it.
    subject: Option<String>,
    amends: bool,
    /// The attempt's `GIT_REFLOG_ACTION`.
    pub(crate) action: String,
    /// Whether a hook runs first. A commit that it makes is logged under the same action.
    has_hooks: bool,
    locks: Vec<PathBuf>,
}

struct Entry {
    commit: String,
    key: String,
    text: String,
    subject: String,
}

impl Commit {
    pub(super) fn take(
        command: &KnownCommand,
        git: &Git,
        repository: Repository,
        has_hooks: bool,
    ) -> Looked<Self> {
        let branch = git.branch()?.unwrap_or_else(|| "HEAD".to_owned());
        let tip = git.resolve("HEAD")?;
        let last_entry = tip.as_ref().map(|_| reflog(git, "HEAD", 1)).transpose()?;
        let is_reworded = ["--fixup", "--squash", "--edit"].iter().any(|flag| command.has(flag));
        let message = command.values("--message").next().filter(|_| !is_reworded);
        let amends = command.has("--amend");
        let own = ["index", "HEAD", "AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
        let mut locks = Vec::from(own.map(|name| repository.git_dir.join(format!("{name}.lock"))));
        locks.extend(repository.locks_for([&*branch].into_iter().filter(|&name| name != "HEAD")));
        let mark = Uuid::now_v7().simple().to_string();
        Ok(Self {
            last_entry: last_entry.and_then(|mut entries| Some(entries.pop()?.key)),
            subject: message.map(subject_of),
            action: format!(
                "commit ({}journal {})",
                if amends { "amend, " } else { "" },
                &mark[20..]
            ),
            locks: absent(locks),
            repository,
            branch,
            tip,
            amends,
            has_hooks,
        })
    }

    pub(super) fn look(&self, runner: &Runner) -> Looked<Evidence> {
        let git = self.repository.git(runner);
        let (head, tip) = (git.resolve("HEAD")?, git.resolve(&self.branch)?);
        // Git shows no reflog for a branch that has no commit yet.
        let entries = head.as_ref().map(|_| reflog(&git, "HEAD", MOST_ENTRIES)).transpose()?;
        let entries = entries.unwrap_or_default();
        // A hook that runs `git reset`, as lint-staged does, logs the old tip under the same action.
        let is_other_commit = |entry: &&Entry| Some(&entry.commit) != self.tip.as_ref();
        let is_ours = |entry: &&Entry| {
            is_other_commit(entry)
                && entry.text.starts_with(&self.action)
                && (!self.has_hooks || Some(&entry.subject) == self.subject.as_ref())
        };
        if let Some(Entry { commit, key, .. }) = entries.iter().find(is_ours) {
            for tip in tip.iter().chain(&head) {
                if git.contains(tip, commit)? {
                    return Ok(Evidence::applied(format!("git made the commit {commit:.12}")));
                }
            }
            return match entries[0].key == *key && tip == self.tip {
                true => Ok(Evidence::not_applied("git stopped before it moved the branch")),
                false => {
                    Err(format!("its commit {commit:.12} may have been made and then replaced"))
                }
            };
        }

        let is_new = |entry: &&Entry| Some(&entry.key) != self.last_entry.as_ref();
        let mut new: Vec<&Entry> = entries.iter().take_while(is_new).collect();
        let is_cut = new.len() == entries.len()
            && (self.last_entry.is_some() || entries.len() == MOST_ENTRIES);
        new.retain(is_other_commit);
        if new.is_empty() && tip == self.tip {
            return Ok(Evidence::not_applied("git made no commit"));
        }
        let may_be_ours = |entry: &&Entry| {
            entry.text.starts_with(&self.action) || Some(&entry.subject) == self.subject.as_ref()
        };
        match new.iter().copied().find(may_be_ours) {
            _ if new.is_empty() || is_cut => {
                Err("the branch has moved, and the reflog does not say who moved it".to_owned())
            }
            Some(entry) => {
                Err(format!("the commit {:.12} may or may not be its own", entry.commit))
            }
            None if self.amends && head != self.tip => {
                Err("it amended nothing, but a repeat would amend another commit".to_owned())
            }
            None => Ok(Evidence::not_applied("git made no commit, although others have")),
        }
    }

    /// After `git commit -a` has made its commit, `index.lock` holds the index that goes with it.
    pub(super) fn remove_locks(&self, has_applied: bool) {
        let (index, others): (Vec<_>, Vec<_>) = self
            .locks
            .iter()
            .cloned()
            .partition(|lock| has_applied && lock.ends_with("index.lock"));
        self.repository.remove_abandoned(&others);
        for lock in index.iter().filter(|lock| lock.exists()) {
            tracing::warn!("if no git is running, remove {lock:?} and run `git reset`");
        }
    }
}

/// The newest entries, newest first.
fn reflog(git: &Git, name: &str, most: usize) -> Looked<Vec<Entry>> {
    let (count, format) = (format!("--max-count={most}"), "--format=%H%x00%gD%x00%gs%x00%s");
    let plain = ["--date=raw", "--no-show-signature", "--encoding=UTF-8"];
    let text = git
        .text(&[&["log", "--walk-reflogs", &count, format], &plain[..], &[name, "--"]].concat())?;
    let entry = |line: &str| {
        let [commit, time, text, subject] = Vec::from_iter(line.split('\0')).try_into().ok()?;
        let (key, subject) = (format!("{commit} {time}"), subject_of(subject));
        Some(Entry { commit: commit.to_owned(), key, text: text.to_owned(), subject })
    };
    let entries: Option<_> = text.lines().map(entry).collect();
    entries.ok_or_else(|| "the reflog is not understood".to_owned())
}

fn subject_of(message: &str) -> String {
    let lines = message.trim_start().lines().take_while(|line| !line.trim().is_empty());
    Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ")
}
