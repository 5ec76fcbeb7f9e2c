//! One rule, and whether it matches one part of a call.

use std::sync::Arc;

use serde_json::Value;

use super::conditions::{ArgumentPattern, CommandPattern, CommandText, Match};
use crate::policy::decision::Origin;
use crate::policy::{Access, Basis, Decision, Pattern, Permission, Subject};

pub(super) const COMMAND: &str = "command";
pub(super) const DELETE_FILE: &str = "delete_file";
pub(super) const FILE_BATCH: &str = "file_batch";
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
    pub(super) path: Option<Pattern>,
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
    Command(&'a CommandText),
    /// A command that only runs another, as `nohup` does.
    Wrapper(&'a CommandText),
    /// Commands that are not known until they run.
    AnyCommand,
}

impl Rule {
    pub(super) fn restricts(&self) -> bool {
        self.permission != Permission::Allow
    }

    pub(super) fn test(&self, part: &Part<'_>) -> Match {
        let matched = self.match_target(part.target);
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
        let applies = self.tool.as_ref().is_none_or(is_tool)
            && is(&self.agent, part.call.agent)
            && is(&self.user, part.call.user)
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
    fn match_target(&self, target: Target<'_>) -> Match {
        let command = self.command.as_ref();
        let specific_command = || command.filter(|it| !it.matches_everything());
        match target {
            Target::Call => (self.path.is_none() && command.is_none()).into(),
            Target::Path(..) | Target::AnyPath if command.is_some() => Match::No,
            Target::Command(_) | Target::Wrapper(_) | Target::AnyCommand if self.path.is_some() => {
                Match::No
            }
            Target::Path(path, absolute) => self.matches_path(path, absolute).into(),
            Target::AnyPath => self.path.as_ref().map_or(Match::Yes, |_| Match::Maybe),
            Target::Command(words) => command.map_or(Match::Yes, |pattern| pattern.test(words)),
            // A rule about all commands is applied to the wrapped command instead.
            Target::Wrapper(words) => {
                specific_command().map_or((!self.restricts()).into(), |pattern| pattern.test(words))
            }
            Target::AnyCommand => specific_command().map_or(Match::Yes, |_| Match::Maybe),
        }
    }

    fn matches_path(&self, path: &str, absolute: &str) -> bool {
        let Some(glob) = &self.path else { return true };
        let from_base = self.base.as_deref().map(|base| {
            let below = absolute.strip_prefix(base.trim_end_matches('/'));
            below.and_then(|rest| rest.strip_prefix('/')).unwrap_or(absolute)
        });
        let (path, from_base) =
            if glob.is_absolute() { (absolute, None) } else { (path, from_base) };
        if !self.restricts() {
            return glob.matches(from_base.unwrap_or(path));
        }
        // A deny on a folder covers its contents, and a deny on `dir/**` covers the folder too.
        let covers = |path: &str| {
            let mut above = path.match_indices('/').map(|(at, _)| &path[..at]);
            glob.as_str().strip_suffix("/**").is_some_and(|dir| dir.eq_ignore_ascii_case(path))
                || glob.matches_anywhere(path)
                || above.any(|dir| glob.matches_anywhere(dir))
        };
        covers(path) || from_base.filter(|other| *other != path).is_some_and(covers)
    }
}
