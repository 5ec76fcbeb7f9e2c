//! A policy's answer and the reason for it. It is stored in the log, so its JSON is a stable
//! format.

use std::fmt::{self, Write as _};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Mode;
use crate::model::mask_text;

// These limits count bytes of JSON. Together they keep a decision under 8 KiB.
pub(super) const MAX_ID_BYTES: usize = 128;
const MAX_FILE_BYTES: usize = 512;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_BEATEN: usize = 6;

pub(super) const READ_ONLY_TOOL: &str = "the tool is read-only";

/// What a policy says about a call, ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Permission {
    /// The call may run.
    Allow,
    /// The call may run once a person approves it.
    Ask,
    /// The call may not run.
    Deny,
}

/// The kinds of policy file, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Session,
    User,
    Project,
    System,
    BuiltIn,
}

/// Where a rule or a setting was written.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) source: Source,
    pub(super) file: Option<Arc<str>>,
    pub(super) line: Option<u32>,
}

/// What kind of thing decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Basis {
    /// A built-in protection.
    Protection,
    /// The mode, or a list of tools.
    Settings,
    Rule,
}

/// A [`Permission`] and its reason: the rule, where it was written, and the rules that it beat.
///
/// It displays as one line. Secrets in it are masked, and long text is cut.
///
/// ```
/// use action_journal::{Operation, Permission, Policy};
/// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
///
/// let policy = Policy::parse("[[rule]]\nid = 'no-rm'\ndecision = 'deny'\ncommand = 'rm *'")?;
/// let args = r#"{"argv": ["sh", "-c", "make && rm -r build"]}"#;
/// let call = Operation::tool_call("clean:1", root.path(), "command", args)?;
/// let decision = call.explain(&policy, dir.path())?;
/// assert_eq!(decision.permission(), Permission::Deny);
/// assert_eq!((decision.rule(), decision.part()), (Some("no-rm"), Some("rm -r build")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    decision: Permission,
    basis: Basis,
    rule: Option<String>,
    source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    part: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    beaten: Vec<Decision>,
    /// Whether a rule or a protection might deny some part of the call, such as `git $VERB`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) may_hide_a_deny: bool,
}

impl Decision {
    /// A denial by a protection that is built into an effect, such as that no path leaves the root.
    pub(crate) fn protecting(reason: String) -> Self {
        Self::by_protection(Permission::Deny, reason).masked()
    }

    pub(super) fn by_protection(permission: Permission, reason: impl Into<String>) -> Self {
        Self::new(permission, Basis::Protection, &Origin::BUILT_IN, reason.into())
    }

    /// Allow, ask or deny.
    pub fn permission(&self) -> Permission {
        self.decision
    }

    /// The `id` of the rule that decided, or its place in its file (`#3`) if it has none. `None`
    /// if a setting or a built-in protection decided.
    pub fn rule(&self) -> Option<&str> {
        self.rule.as_deref()
    }

    /// Where the rule or the setting came from: `session`, `user`, `project`, `system`, or
    /// `built_in` for a default or a protection.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The policy file that has the rule or the setting, if a file does.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref().map(Path::new)
    }

    /// The line at which the rule or the setting starts, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    /// Why, for a person or a model. It is the rule's own `reason` where it has one.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The part of the call that decided: one simple command, one path or one step. `None` if the
    /// call was judged as a whole.
    pub fn part(&self) -> Option<&str> {
        self.part.as_deref()
    }

    /// Up to six other rules that matched that part. Each is given as the decision that it would
    /// have made, without a reason. Those that disagree come first.
    pub fn beaten(&self) -> &[Decision] {
        &self.beaten
    }

    pub(crate) fn basis(&self) -> Basis {
        self.basis
    }

    /// Whether it is asked about only because no rule matches, in a mode that leaves such calls to
    /// a coding agent.
    pub(crate) fn is_deferred_in(&self, mode: Mode) -> bool {
        (mode, self.decision, self.basis) == (Mode::Defer, Permission::Ask, Basis::Settings)
    }

    /// Whether the mode allowed the call because its tool is read-only.
    pub(crate) fn is_for_a_read_only_tool(&self) -> bool {
        self.basis == Basis::Settings && self.reason.ends_with(READ_ONLY_TOOL)
    }

    /// Masks the text that came from the call.
    pub(crate) fn masked_by(self, mask: impl Fn(&str) -> String) -> Self {
        let part = self.part.as_deref().map(|part| cut(&mask(part), MAX_TEXT_BYTES));
        Self { reason: cut(&mask(&self.reason), MAX_TEXT_BYTES), part, ..self }
    }

    pub(super) fn new(decision: Permission, basis: Basis, origin: &Origin, reason: String) -> Self {
        Self {
            decision,
            basis,
            rule: None,
            source: origin.source.name().to_owned(),
            file: origin.file.as_deref().map(|file| cut(file, MAX_FILE_BYTES)),
            line: origin.line,
            reason,
            part: None,
            beaten: Vec::new(),
            may_hide_a_deny: (decision, basis) == (Permission::Ask, Basis::Protection),
        }
    }

    /// The displayed text without its first word, which is the permission.
    pub(crate) fn grounds(&self) -> String {
        let whole = self.to_string();
        whole[self.decision.to_string().len()..].trim_start_matches([':', ' ']).to_owned()
    }

    /// If so, a person must look at the call, because no grant may lift a deny.
    pub(crate) fn may_hide_a_deny(&self) -> bool {
        self.may_hide_a_deny
    }

    pub(super) fn or_may_hide_a_deny(self, maybe: bool) -> Self {
        Self { may_hide_a_deny: self.may_hide_a_deny || maybe, ..self }
    }

    pub(super) fn by_rule(self, id: &str) -> Self {
        Self { rule: Some(cut(id, MAX_ID_BYTES)), ..self }
    }

    pub(super) fn with_part(self, part: Option<String>) -> Self {
        Self { part, ..self }
    }

    pub(super) fn beating(self, rules: impl Iterator<Item = Self>) -> Self {
        Self { beaten: rules.take(MAX_BEATEN).collect(), ..self }
    }

    /// The short form in which this decision is listed by one that beat it.
    pub(super) fn as_beaten(&self) -> Self {
        Self { reason: String::new(), part: None, beaten: Vec::new(), ..self.clone() }
    }

    /// A deny that keeps the rule and the origin of this decision.
    pub(super) fn into_deny(self, why: &str) -> Self {
        Self { decision: Permission::Deny, reason: format!("{why}: {}", self.reason), ..self }
    }

    /// Masks secrets and cuts long text, so that the decision can be stored and shown.
    pub(super) fn masked(self) -> Self {
        self.masked_by(mask_text)
    }

    /// The stricter of two decisions. A tie goes by precedence, and then to `self`.
    pub(super) fn or_stricter(self, other: Self) -> Self {
        let weight = |decision: &Self| {
            let precedence = match (decision.basis, decision.decision) {
                (Basis::Protection, _) => 3,
                (Basis::Settings, Permission::Deny) => 2,
                (Basis::Rule, _) => 1,
                (Basis::Settings, Permission::Allow | Permission::Ask) => 0,
            };
            (decision.decision, precedence)
        };
        let maybe = self.may_hide_a_deny || other.may_hide_a_deny;
        if weight(&other) > weight(&self) { other } else { self }.or_may_hide_a_deny(maybe)
    }
}

/// Shortens text until its JSON string holds at most `limit` bytes.
fn cut(text: &str, limit: usize) -> String {
    let size = |c: char| match c {
        '"' | '\\' => 2,
        '\0'..='\x1f' => 6,
        _ => c.len_utf8(),
    };
    let (mut used, mut fits) = (0, 0);
    for (at, c) in text.char_indices() {
        if used + '…'.len_utf8() <= limit {
            fits = at;
        }
        used += size(c);
        if used > limit {
            return format!("{}…", &text[..fits]);
        }
    }
    text.to_owned()
}

impl Source {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::User => "user",
            Self::Project => "project",
            Self::System => "system",
            Self::BuiltIn => "built_in",
        }
    }
}

impl Origin {
    pub(super) const BUILT_IN: Self = Self { source: Source::BuiltIn, file: None, line: None };
    /// A flag, or a call of the API.
    pub(super) const CALLER: Self = Self { source: Source::Session, file: None, line: None };
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}"),
            (None, Some(line)) => write!(f, "{} policy, line {line}", self.source.name()),
            (_, None) => f.write_str(self.source.name()),
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.decision.to_string();
        if let Some(part) = &self.part {
            write!(text, " `{part}`")?;
        }
        if let Some(rule) = &self.rule {
            write!(text, " by rule {rule}")?;
        }
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(text, " ({}, {file}:{line})", self.source)?,
            (None, Some(line)) => write!(text, " ({}, line {line})", self.source)?,
            (_, None) => {}
        }
        if !self.reason.is_empty() {
            write!(text, ": {}", self.reason)?;
        }
        text.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}
