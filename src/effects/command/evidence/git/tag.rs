//! Evidence for `git tag`: what each tag named before the attempt, and what it names now.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::repository::{Git, Repository, absent};
use crate::effects::Evidence;
use crate::effects::command::evidence::runner::{Looked, Runner};
use crate::policy::commands::KnownCommand;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tag {
    repository: Repository,
    /// Each tag's full name, and its object if it existed.
    tags: Vec<(String, Option<String>)>,
    /// The commit or other object that is to be tagged. Absent if the tags are to be deleted.
    target: Option<String>,
    locks: Vec<PathBuf>,
}

impl Tag {
    /// The inner error says why git will refuse the command.
    pub(super) fn take(
        command: &KnownCommand,
        git: &Git,
        repository: Repository,
    ) -> Looked<Result<Self, String>> {
        let (names, target) = match &command.operands()[..] {
            names if command.has("--delete") => (names.to_vec(), None),
            &[name] => (vec![name], Some("HEAD")),
            &[name, target] => (vec![name], Some(target)),
            _ => return Err("it names no single tag".to_owned()),
        };
        let mut tags = Vec::new();
        for name in names.iter().map(|name| format!("refs/tags/{name}")) {
            if git.run(&["check-ref-format", &name])?.code != 0 {
                let why = format!("{name:?} is not a tag's name");
                return if names.len() == 1 { Ok(Err(why)) } else { Err(why) };
            }
            tags.push((name.clone(), git.resolve(&name)?));
        }
        let target = match target {
            None => None,
            Some(_) if tags[0].1.is_some() && !command.has("--force") => {
                return Ok(Err(format!("the tag {} existed already", names[0])));
            }
            Some(name) => match git.resolve(name)? {
                Some(object) => git.resolve(&format!("{object}^{{}}"))?,
                None => return Ok(Err(format!("there is no {name} to tag"))),
            },
        };
        let locks = absent(repository.locks_for(tags.iter().map(|(name, _)| &**name)));
        Ok(Ok(Self { repository, tags, target, locks }))
    }

    pub(super) fn look(&self, runner: &Runner) -> Looked<Evidence> {
        let (git, mut changed) = (self.repository.git(runner), 0);
        for (name, before) in &self.tags {
            if git.resolve(name)? == *before {
                continue;
            }
            if git.resolve(&format!("{name}^{{}}"))? != self.target {
                return Err(format!("something else has changed {name}"));
            }
            changed += 1;
        }
        let names = Vec::from_iter(self.tags.iter().map(|(name, _)| &**name)).join(", ");
        match (changed, &self.target) {
            (0, _) => Ok(Evidence::not_applied(format!("git did not change {names}"))),
            (_, Some(target)) => Ok(Evidence::applied(format!("{names} is at {target:.12}"))),
            _ if changed == self.tags.len() => {
                Ok(Evidence::applied(format!("git deleted {names}")))
            }
            _ => Err(format!("git deleted only some of {names}")),
        }
    }

    pub(super) fn remove_locks(&self) {
        self.repository.remove_abandoned(&self.locks);
    }
}
