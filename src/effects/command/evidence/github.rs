//! Evidence for `gh pr create` and `gh issue create`.
//!
//! GitHub numbers a repository's issues and pull requests in order. So the highest number before the
//! attempt tells new ones from old ones with the same title, and no clock is needed. The lists come
//! from the repository itself, and not from the search index, which lags.

use serde::{Deserialize, Serialize};

use super::git::without_login;
use super::runner::{Looked, Runner};
use super::taken::Taken;
use crate::effects::Evidence;
use crate::model::Digest;
use crate::policy::commands::{KnownCommand, Method};

const MOST_LISTED: usize = 100;

/// Keeps the witness small.
const KEPT_OF_BODY: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Creation {
    /// `pr` or `issue`.
    kind: String,
    repo: Option<String>,
    /// Whatever else `gh` chooses the repository by.
    surroundings: Vec<String>,
    /// The highest number, if it could be read.
    last: Option<u64>,
    title: Option<String>,
    body_start: Option<String>,
    /// Tells the whole body from another with the same start.
    body_hash: Option<String>,
    /// A pull request's branch.
    head: Option<String>,
    /// The commit at that branch, if no title is given. A fork may have a branch of the same name.
    head_commit: Option<String>,
    base: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    number: u64,
    title: String,
    body: String,
    url: String,
    #[serde(default, rename = "headRefName")]
    head: String,
    #[serde(default, rename = "headRefOid")]
    head_commit: String,
    #[serde(default, rename = "baseRefName")]
    base: String,
}

impl Creation {
    pub(super) fn take(command: &KnownCommand, runner: &Runner) -> Looked<Taken<Self>> {
        let is_pr = command.method() == Method::GhPrCreate;
        let value = |flag| command.values(flag).last().map(str::to_owned);
        let branch = || runner.run(&["git", "branch", "--show-current"]).ok()?.text().ok();
        let head = value("--head").map(|head| head.rsplit(':').take(1).collect());
        let head = head.or_else(|| branch().filter(|_| is_pr));
        let commit = head.as_ref().filter(|_| !command.has("--title")).and_then(|head| {
            let name = format!("refs/heads/{head}");
            runner.run(&["git", "rev-parse", "--quiet", "--verify", &name]).ok()?.text().ok()
        });
        let body =
            value("--body-file").map_or_else(|| value("--body"), |it| read_body(&it, runner));
        let repo = value("--repo");
        let mut creation = Self {
            kind: if is_pr { "pr" } else { "issue" }.to_owned(),
            surroundings: surroundings(runner, repo.is_some())?,
            last: None,
            title: value("--title").map(|title| title.trim().to_owned()),
            body_hash: body.as_deref().map(hash_of),
            head_commit: commit,
            base: value("--base"),
            body_start: body.map(|body| body.trim().chars().take(KEPT_OF_BODY).collect()),
            repo,
            head,
        };
        creation.last =
            creation.list(runner, 1).ok().map(|it| it.first().map_or(0, |it| it.number));
        // For a pull request, `gh` sets these in requests of their own.
        let extras = ["--assignee", "--label", "--milestone", "--project", "--reviewer"];
        let extra = extras.iter().find(|flag| is_pr && command.has(flag));
        Ok(Taken { acts_after: extra.map(|flag| format!("its {flag}")), ..Taken::of(creation) })
    }

    pub(super) fn look(&self, runner: &Runner) -> Looked<Evidence> {
        if surroundings(runner, self.repo.is_some())? != self.surroundings {
            return Err("gh may no longer choose the same repository".to_owned());
        }
        let what = if self.kind == "pr" { "pull request" } else { "issue" };
        let mut items = self.list(runner, MOST_LISTED)?;
        items.retain(|item| self.last.is_none_or(|last| item.number > last));
        // For each thing that the command gave, whether the item has it.
        let matches = |item: &Item| {
            let title = self.title.as_ref().map(|title| item.title.trim() == title);
            let head = self.head.as_ref().map(|head| item.head == *head);
            let body = self.body_start.as_ref().filter(|start| !start.is_empty());
            [title, head, body.map(|start| item.body.trim().starts_with(start))]
        };
        let is_identified = |item: &Item| match &self.head {
            // Only one pull request can be open from one branch into another.
            Some(_) => {
                self.base.as_ref().is_none_or(|base| item.base == *base)
                    && (self.title.is_some()
                        || self.head_commit.as_ref() == Some(&item.head_commit))
            }
            None => self.title.is_some() && self.body_hash == Some(hash_of(&item.body)),
        };
        let is_ours = |item: &&Item| {
            self.last.is_some() && is_identified(item) && !matches(item).contains(&Some(false))
        };
        if let Some(item) = items.iter().find(is_ours) {
            return Ok(Evidence::applied(format!("the {what} is at {}", item.url)));
        }
        // Someone may have edited it since.
        let may_be_ours =
            |item: &&Item| self.title.is_none() || matches(item).contains(&Some(true));
        match items.iter().find(may_be_ours) {
            Some(item) => Err(format!("{} may or may not be its {what}", item.url)),
            None if items.len() == MOST_LISTED => Err(format!("there are too many new {what}s")),
            None => Ok(Evidence::not_applied(format!("the repository has no such new {what}"))),
        }
    }

    /// Newest first.
    fn list(&self, runner: &Runner, most: usize) -> Looked<Vec<Item>> {
        let head = if self.kind == "pr" { ",headRefName,headRefOid,baseRefName" } else { "" };
        let (limit, fields) =
            (format!("--limit={most}"), format!("--json=number,title,body,url{head}"));
        let repo = self.repo.as_ref().map(|repo| format!("--repo={repo}"));
        let argv = ["gh", &self.kind, "list", "--state=all", &limit, &fields];
        runner.run(&Vec::from_iter(argv.into_iter().chain(repo.as_deref())))?.json()
    }
}

/// Leaves standard input and pipes alone, since `gh` has yet to read them.
fn read_body(name: &str, runner: &Runner) -> Option<String> {
    let path = runner.cwd.join(name);
    let is_file = name != "-" && !path.starts_with("/dev") && path.is_file();
    is_file.then(|| std::fs::read_to_string(path).ok())?
}

/// GitHub may change line endings and trim the text, so spacing does not count.
fn hash_of(body: &str) -> String {
    Digest::of(Vec::from_iter(body.split_whitespace()).join(" ").as_bytes()).to_string()
}

fn surroundings(runner: &Runner, names_repo: bool) -> Looked<Vec<String>> {
    let variables = ["GH_HOST", "GH_REPO"].map(|name| runner.variable(name).unwrap_or_default());
    let mut found = Vec::from(variables);
    if !names_repo && found[1].is_empty() {
        let pattern = r"^remote\..*\.(url|pushurl|gh-resolved)$";
        let remotes = runner.run(&["git", "config", "--get-regexp", pattern])?.stdout;
        found.extend(remotes.split_whitespace().map(without_login));
    }
    Ok(found)
}
