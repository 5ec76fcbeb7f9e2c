//! Evidence for `git push`: git's own report of a refusal, and the refs that the remote holds.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::push_plan::{Plan, Request, Update, push_urls, without_login};
use super::repository::{Git, Repository};
use crate::effects::Evidence;
use crate::effects::command::evidence::runner::{Looked, Runner};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Push {
    repository: Repository,
    plan: Plan,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    Arrived,
    Missing,
    /// The remote had it before the attempt.
    Needless,
}

impl Push {
    /// The inner error says why git will send nothing.
    pub(super) fn take(
        request: &Request,
        git: &Git,
        repository: Repository,
    ) -> Looked<Result<Self, String>> {
        Ok(request.plan(git)?.map(|mut plan| {
            // A remote on this machine can be read at once. It is also the only kind that can show
            // which tags it had.
            if let [url] = &plan.urls[..]
                && is_on_this_machine(url)
                && let Ok(held) = remote_refs(git, url)
            {
                plan.updates.iter_mut().for_each(|it| it.before = Some(it.value_in(&held).into()));
            }
            Self { repository, plan }
        }))
    }

    pub(super) fn has_one_url(&self) -> bool {
        self.plan.urls.len() == 1
    }

    /// Whether git reported, for each URL, that every ref was refused. It never translates the
    /// words in brackets, and it prefixes whatever the remote prints.
    pub(super) fn was_refused(&self, stderr: &str) -> bool {
        let is_refusal = |line: &&str| {
            line.starts_with(" ! [rejected] ") || line.starts_with(" ! [remote rejected] ")
        };
        let stderr = format!("\n{stderr}");
        let refusals = stderr.split("\nTo ").skip(1).map(|report| {
            let mut lines = report.lines().skip(1).take_while(|it| it.starts_with(' ')).peekable();
            lines.peek().is_some() && lines.all(|line| is_refusal(&line))
        });
        Vec::from_iter(refusals) == vec![true; self.plan.urls.len()]
    }

    /// `has_exited` says that git ended by itself, with an error.
    pub(super) fn look(&self, runner: &Runner, has_exited: bool) -> Looked<Evidence> {
        let (git, plan) = (self.repository.git(runner), &self.plan);
        let with_logins = plan.remote.iter().flat_map(|name| push_urls(&git, name)).flatten();
        let with_logins: Vec<String> = with_logins.collect();
        let (mut arrived, mut missing) = (Vec::new(), Vec::new());
        for shown in &plan.urls {
            let url = with_logins.iter().find(|url| without_login(url) == *shown).unwrap_or(shown);
            if git.text(&["ls-remote", "--get-url", "--", url])? != *url {
                return Err(format!("git would fetch from elsewhere than {shown}"));
            }
            let held = remote_refs(&git, url)?;
            for update in &plan.updates {
                let what = if update.new.is_empty() { "the deletion of " } else { "" };
                let part = format!("{what}{} at {shown}", update.name);
                match self.arrival(update, &held, url, runner, has_exited)? {
                    Arrival::Arrived => arrived.push(part),
                    Arrival::Missing => missing.push(part),
                    Arrival::Needless => {}
                }
            }
        }
        match (arrived.first(), missing.first()) {
            (Some(one), Some(other)) => Err(format!("{one} has arrived, and {other} has not")),
            (None, Some(one)) => Ok(Evidence::not_applied(format!("{one} has not arrived"))),
            (None, None) if plan.updates.is_empty() || is_on_this_machine(&plan.urls[0]) => {
                Ok(Evidence::not_applied("there was nothing to push"))
            }
            // A remote-tracking ref may be stale, so it cannot show that a push was needless.
            (_, None) => Ok(Evidence::applied("the remote has all that was to be pushed")),
        }
    }

    fn arrival(
        &self,
        update: &Update,
        held: &HashMap<String, String>,
        url: &str,
        runner: &Runner,
        has_exited: bool,
    ) -> Looked<Arrival> {
        let (Update { name, new, is_forced, .. }, git) = (update, self.repository.git(runner));
        let (now, before) = (update.value_in(held), update.before.as_deref());
        let changed = || Err(format!("something else has changed {name} on the remote"));
        if now == new {
            return match before {
                Some(before) if before == new => Ok(Arrival::Needless),
                None if new.is_empty() && has_exited => {
                    Err(format!("{name} may never have existed"))
                }
                _ => Ok(Arrival::Arrived),
            };
        }
        // A branch is often deleted soon after it has been pushed and merged.
        if let Some(tracking) = update.tracking.as_ref().filter(|_| before != Some(new))
            && git.resolve(tracking)?.as_ref() == Some(new)
        {
            return Ok(Arrival::Arrived);
        }
        if before == Some(now) || (before.is_none() && (now.is_empty() || new.is_empty())) {
            return Ok(Arrival::Missing);
        }
        if now.is_empty() || new.is_empty() {
            return changed();
        }
        if name.starts_with("refs/tags/") {
            return if *is_forced { changed() } else { Ok(Arrival::Missing) };
        }
        // The remote has moved on, with or without this push.
        let had_it = before.map(|it| Ok::<_, String>(!it.is_empty() && git.contains(it, new)?));
        match (self.remote_contains(runner, url, name, now, new)?, had_it.transpose()?, is_forced) {
            (true, Some(false), _) | (true, None, false) => Ok(Arrival::Arrived),
            (true, Some(true), false) => Ok(Arrival::Needless),
            (false, _, false) => Ok(Arrival::Missing),
            (_, _, true) => changed(),
        }
    }

    /// Commits that the repository lacks are fetched into a temporary folder, so it stays unchanged.
    fn remote_contains(
        &self,
        runner: &Runner,
        url: &str,
        name: &str,
        tip: &str,
        commit: &str,
    ) -> Looked<bool> {
        if let Ok(contains) = self.repository.git(runner).contains(tip, commit) {
            return Ok(contains);
        }
        let scratch = std::env::temp_dir().join(format!("action-journal-{}", Uuid::now_v7()));
        crate::sys::create_private_folder(&scratch).map_err(|error| error.to_string())?;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let runner = runner.clone().with(&[
            ("GIT_OBJECT_DIRECTORY", &text(&scratch)),
            (
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                &text(&self.repository.common_dir.join("objects")),
            ),
        ]);
        let git = self.repository.git(&runner);
        let only_objects =
            ["--no-write-fetch-head", "--no-tags", "--no-auto-gc", "--no-write-commit-graph"];
        let alone = ["--no-recurse-submodules", "--no-prune", "--refmap=", "--", url, name];
        let fetched = git.text(&[&["fetch"], &only_objects[..], &alone].concat());
        let contains = fetched.and_then(|_| git.contains(tip, commit));
        let _ = std::fs::remove_dir_all(scratch); // The answer holds either way.
        contains
    }
}

impl Update {
    /// Empty if the remote has no such ref.
    fn value_in<'a>(&self, held: &'a HashMap<String, String>) -> &'a str {
        let mut names = [&self.name].into_iter().chain(&self.other_name);
        names.find_map(|name| held.get(name)).map_or("", String::as_str)
    }
}

fn is_on_this_machine(url: &str) -> bool {
    url.starts_with("file://") || !url.contains(':')
}

fn remote_refs(git: &Git, url: &str) -> Looked<HashMap<String, String>> {
    let text = git.text(&["ls-remote", "--heads", "--tags", "--refs", "--", url])?;
    let pairs = text.lines().filter_map(|line| line.split_once('\t'));
    Ok(pairs.map(|(object, name)| (name.to_owned(), object.to_owned())).collect())
}
