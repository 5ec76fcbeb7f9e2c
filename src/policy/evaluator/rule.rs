//! One rule, and whether it matches one part of a call.

use std::sync::Arc;

use serde_json::Value;

use super::command_pattern::{CommandPattern, CommandText};
use super::conditions::{ArgumentPattern, Match};
use super::path_pattern::{PathPattern, Place};
use crate::policy::decision::Origin;
use crate::policy::{Access, Basis, Decision, Pattern, Permission, Subject};

pub(super) const COMMAND: &str = "command";
pub(super) const DELETE_FILE: &str = "delete_file";
pub(super) const FILE_BATCH: &str = "file_batch";
pub(super) const READ_FILE: &str = "read_file";
pub(super) const WRITE_FILE: &str = "write_file";

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) id: String,
    pub(super) permission: Permission,
    pub(super) locked: bool,
    pub(super) reason: Option<String>,
    pub(super) origin: Origin,
    pub(super) tool: Option<Pattern>,
    pub(super) agent: Option<Pattern>,
    pub(super) user: Option<Pattern>,
    pub(super) root: Option<Pattern>,
    pub(super) path: Option<PathPattern>,
    /// For a project's rule, the project's folder. `path` is relative to it instead of to the root.
    pub(super) base: Option<Arc<str>>,
    pub(super) command: Option<CommandPattern>,
    pub(super) args: Vec<ArgumentPattern>,
    pub(super) max_paths: Option<usize>,
    /// The conditions as they were written, to be shown.
    pub(super) written: Value,
}

/// One thing that a call does, to be judged by itself.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) call: &'a Subject<'a>,
    /// The tool that the part is judged as. For a redirect it is `write_file`, whatever was called.
    pub(super) tool: &'a str,
    pub(super) access: Access,
    pub(super) target: Target<'a>,
    /// How many paths the whole call has.
    pub(super) paths: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    /// The call as a whole.
    Call,
    /// A path as [`Subject::paths`] spells it, and its absolute form.
    Path(&'a str, &'a str),
    /// A path that is not known until the command runs.
    AnyPath,
    /// A path that a command's argument reaches, in both forms. Only a rule with a `path` can stop
    /// it. With `Match::Maybe`, the command may leave it alone.
    Reached(&'a str, &'a str, Match),
    /// An argument that may be any path.
    AnyReached,
    Command(&'a CommandText<'a>),
    /// A command that only runs another, as `nohup` does.
    Wrapper(&'a CommandText<'a>),
    /// Commands that are not known until they run.
    AnyCommand,
}

impl Rule {
    pub(super) fn restricts(&self) -> bool {
        self.permission != Permission::Allow
    }

    pub(super) fn restricts_a_path(&self) -> bool {
        self.restricts() && self.path.is_some()
    }

    pub(super) fn test(&self, part: &Part<'_>) -> Match {
        let matched = self.match_target(part.call, part.target);
        if matched == Match::No {
            return matched;
        }
        let names_target = self.path.is_some() || self.command.is_some();
        let is_tool = |tool: &Pattern| {
            tool.matches(part.tool) || (names_target && tool.matches(part.call.tool))
        };
        let is = |pattern: &Option<Pattern>, name: Option<&str>| {
            pattern.as_ref().is_none_or(|pattern| name.is_some_and(|name| pattern.matches(name)))
        };
        let root = || part.call.root.map(|root| part.call.platform.for_globs(root));
        let applies = self.tool.as_ref().is_none_or(is_tool)
            && is(&self.agent, part.call.agent)
            && is(&self.user, part.call.user)
            && (self.root.is_none() || is(&self.root, root().as_deref()))
            && self.max_paths.is_none_or(|most| part.paths <= most);
        let matched =
            self.args.iter().fold(matched.min(applies.into()), |matched, argument| match matched {
                Match::No => Match::No,
                matched => matched.min(argument.test(part.call.args, self.restricts())),
            });
        if matched == Match::Yes || self.restricts() { matched } else { Match::No }
    }

    /// The permission for a part that this rule matches. A doubtful match only asks.
    pub(super) fn permission_for(&self, matched: Match) -> Permission {
        if matched == Match::Maybe { Permission::Ask } else { self.permission }
    }

    pub(super) fn decision(&self, matched: Match) -> Decision {
        let own = self.reason.as_deref().unwrap_or(match self.permission {
            Permission::Allow => "the policy allows this",
            Permission::Ask => "the policy requires approval for this",
            Permission::Deny => "the policy forbids this",
        });
        let reason = match matched {
            Match::Maybe if self.reason.is_none() => {
                "there is no telling whether this rule applies".to_owned()
            }
            Match::Maybe => format!("there is no telling whether this rule applies: {own}"),
            Match::BadArgument => {
                let pointers: Vec<_> = self.args.iter().map(|arg| arg.pointer.as_str()).collect();
                format!("{} is missing or of another type: {own}", pointers.join(" or "))
            }
            Match::Yes | Match::No => own.to_owned(),
        };
        Decision::new(self.permission_for(matched), Basis::Rule, &self.origin, reason)
            .by_rule(&self.id)
    }

    /// The short form in which this rule is listed by a decision that beat it.
    pub(super) fn as_beaten(&self) -> Decision {
        Decision::new(self.permission, Basis::Rule, &self.origin, String::new()).by_rule(&self.id)
    }

    /// No rule has both a path and a command.
    fn match_target(&self, call: &Subject<'_>, target: Target<'_>) -> Match {
        let command = self.command.as_ref();
        let specific_command = || command.filter(|it| !it.matches_everything());
        match target {
            Target::Call => (self.path.is_none() && command.is_none()).into(),
            Target::Reached(..) | Target::AnyReached if self.path.is_none() => Match::No,
            Target::Reached(path, absolute, sure) => {
                sure.min(self.matches_path(call, path, absolute).into())
            }
            Target::AnyReached => Match::Maybe,
            Target::Path(..) | Target::AnyPath if command.is_some() => Match::No,
            Target::Command(_) | Target::Wrapper(_) | Target::AnyCommand if self.path.is_some() => {
                Match::No
            }
            Target::Path(path, absolute) => self.matches_path(call, path, absolute).into(),
            Target::AnyPath => self.path.as_ref().map_or(Match::Yes, |_| Match::Maybe),
            Target::Command(words) => command.map_or(Match::Yes, |pattern| pattern.test(words)),
            // A rule about all commands is applied to the wrapped command instead.
            Target::Wrapper(words) => {
                specific_command().map_or((!self.restricts()).into(), |pattern| pattern.test(words))
            }
            Target::AnyCommand => specific_command().map_or(Match::Yes, |_| Match::Maybe),
        }
    }

    pub(super) fn matches_path(&self, call: &Subject<'_>, path: &str, absolute: &str) -> bool {
        let place = Place { path, absolute, root: call.root, base: self.base.as_deref() };
        self.path.as_ref().is_none_or(|glob| glob.matches(place))
    }
}
