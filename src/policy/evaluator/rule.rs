//! One rule, and whether it matches one part of a call.

use std::sync::Arc;

use serde_json::Value;

use super::argument::Argument;
use super::command::{CommandPattern, Spellings};
use crate::policy::origin::Origin;
use crate::policy::{Access, Basis, Decision, Pattern, Permission, Subject};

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
    /// For a project's rule, the project's folder. `path` starts there, wherever the root is.
    pub(super) base: Option<Arc<str>>,
    pub(super) command: Option<CommandPattern>,
    pub(super) args: Vec<Argument>,
    pub(super) max_paths: Option<usize>,
    /// The conditions as they were written, to be shown.
    pub(super) written: Value,
}

/// How well a rule matches. Only `Yes` lets a rule allow, or hide a farther one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// It depends on what the shell or the program makes of the command.
    Possibly,
    /// An argument that the rule is about is missing, or of another type.
    Unreadable,
    Yes,
}

/// One thing that a call does, to be judged by itself.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) call: &'a Subject<'a>,
    /// The tool that does such things, which for a redirect is not the tool that was called.
    pub(super) tool: &'a str,
    pub(super) access: Access,
    pub(super) object: Object<'a>,
    /// How many paths the whole call has.
    pub(super) paths: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Object<'a> {
    /// The call as a whole.
    Call,
    Path {
        path: &'a str,
        absolute: &'a str,
    },
    /// A path that is not known until the command runs.
    AnyPath,
    Command(&'a Spellings),
    /// A command that only runs another, as `nohup` does.
    Wrapper(&'a Spellings),
    /// Commands that are not known until they run.
    AnyCommand,
}

impl Rule {
    pub(super) fn restricts(&self) -> bool {
        self.permission != Permission::Allow
    }

    pub(super) fn fit(&self, part: &Part<'_>) -> Fit {
        let fit = self.fit_object(part.object);
        if fit == Fit::No {
            return fit;
        }
        let names_object = self.path.is_some() || self.command.is_some();
        let is_tool = |tool: &Pattern| {
            tool.matches(part.tool) || (names_object && tool.matches(part.call.tool))
        };
        let is = |pattern: &Option<Pattern>, name: Option<&str>| {
            pattern.as_ref().is_none_or(|pattern| name.is_some_and(|name| pattern.matches(name)))
        };
        let applies = self.tool.as_ref().is_none_or(is_tool)
            && is(&self.agent, part.call.agent)
            && is(&self.user, part.call.user)
            && self.max_paths.is_none_or(|most| part.paths <= most);
        let fit = if applies { fit } else { Fit::No };
        let fit = self.args.iter().fold(fit, |fit, argument| match fit {
            Fit::No => Fit::No,
            fit => fit.min(argument.fit(part.call.args, self.restricts())),
        });
        if fit == Fit::Yes || self.restricts() { fit } else { Fit::No }
    }

    /// What this rule says of a part that it fits.
    pub(super) fn verdict(&self, fit: Fit) -> Permission {
        if fit == Fit::Possibly { Permission::Ask } else { self.permission }
    }

    pub(super) fn decision(&self, fit: Fit) -> Decision {
        let own = self.reason.as_deref().unwrap_or(match self.permission {
            Permission::Allow => "the policy allows this",
            Permission::Ask => "the policy requires approval for this",
            Permission::Deny => "the policy forbids this",
        });
        let reason = match fit {
            Fit::Possibly => format!("there is no telling whether this rule applies: {own}"),
            Fit::Unreadable => {
                let pointers: Vec<_> = self.args.iter().map(|arg| arg.pointer.as_str()).collect();
                format!("{} is missing or of another type: {own}", pointers.join(" or "))
            }
            Fit::Yes | Fit::No => own.to_owned(),
        };
        Decision::new(self.verdict(fit), Basis::Rule, &self.origin, reason).by_rule(&self.id)
    }

    /// This rule, as one that lost.
    pub(super) fn mention(&self) -> Decision {
        Decision::new(self.permission, Basis::Rule, &self.origin, "").by_rule(&self.id)
    }

    /// No rule has both a path and a command.
    fn fit_object(&self, object: Object<'_>) -> Fit {
        let command = self.command.as_ref();
        match object {
            Object::Call => (self.path.is_none() && command.is_none()).into(),
            Object::Path { .. } | Object::AnyPath if command.is_some() => Fit::No,
            Object::Command(_) | Object::Wrapper(_) | Object::AnyCommand if self.path.is_some() => {
                Fit::No
            }
            Object::Path { path, absolute } => {
                let glob = self.path.as_ref();
                glob.is_none_or(|glob| self.has_path(glob, path, absolute)).into()
            }
            Object::AnyPath => self.path.as_ref().map_or(Fit::Yes, |_| Fit::Possibly),
            Object::Command(words) => command.map_or(Fit::Yes, |pattern| pattern.fit(words)),
            // A rule about all commands has its say on the command inside.
            Object::Wrapper(words) => match command.filter(|it| !it.matches_everything()) {
                Some(pattern) => pattern.fit(words),
                None => (!self.restricts()).into(),
            },
            Object::AnyCommand => match command.filter(|it| !it.matches_everything()) {
                Some(_) => Fit::Possibly,
                None => Fit::Yes,
            },
        }
    }

    fn has_path(&self, glob: &Pattern, path: &str, absolute: &str) -> bool {
        let from_base = self.base.as_deref().map(|base| {
            let below = absolute.strip_prefix(base.trim_end_matches('/'));
            below.and_then(|rest| rest.strip_prefix('/')).unwrap_or(absolute)
        });
        let (path, from_base) =
            if glob.is_absolute() { (absolute, None) } else { (path, from_base) };
        if !self.restricts() {
            return glob.matches(from_base.unwrap_or(path));
        }
        // A deny on a folder is about what is in it, and one on `dir/**` about the folder too.
        let covers = |path: &str| {
            let mut above = path.match_indices('/').map(|(at, _)| &path[..at]);
            glob.as_str().strip_suffix("/**").is_some_and(|dir| dir.eq_ignore_ascii_case(path))
                || glob.matches_anywhere(path)
                || above.any(|dir| glob.matches_anywhere(dir))
        };
        covers(path) || from_base.filter(|other| *other != path).is_some_and(covers)
    }
}

impl From<bool> for Fit {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}
