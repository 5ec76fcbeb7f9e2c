//! One entry of the table, as it is written under `[commands]`.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::policy::programs::Invocation;

/// The entries of one file.
pub(crate) type Section = BTreeMap<Key, Entry>;

/// A program and the words that must follow it, such as `git push`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Key(pub(super) Vec<String>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings, such as `{ failed_on = [2] }`")]
pub(crate) struct Entry {
    pub(super) only_reads: Option<bool>,
    pub(super) routine: Option<bool>,
    pub(super) outward: Option<bool>,
    pub(super) outward_with: Option<Vec<Expression>>,
    pub(super) not_outward_with: Option<Vec<Expression>>,
    pub(super) failed_on: Option<Vec<ExitCode>>,
    pub(super) failed_on_stderr: Option<BTreeMap<ExitCode, Expression>>,
    pub(super) flags: Option<Vec<String>>,
    pub(super) evidence: Option<Method>,
    pub(super) ignore_hooks: Option<bool>,
    pub(super) before: Option<Line>,
    pub(super) done_if: Option<Line>,
    pub(super) retry_if: Option<Line>,
    pub(super) settle: Option<Time>,
}

/// A built-in way to look for evidence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Method {
    #[default]
    None,
    Curl,
    GitCommit,
    GitTag,
    GitPush,
    GhIssueCreate,
    GhPrCreate,
    NpmPublish,
    CargoPublish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct ExitCode(pub(super) u8);

/// A regular expression. It is compiled only when it is used, which is seldom.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Expression(String);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Line(pub(super) String);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Time(pub(super) Duration);

impl Key {
    /// Whether `command` has the key's flags, and starts with its other words. The program is
    /// compared elsewhere.
    pub(super) fn matches(&self, command: &Invocation) -> bool {
        let key = Invocation::parse(&self.0);
        let mut words = command.subcommand.iter().chain(&command.operands);
        key.subcommand.iter().chain(&key.operands).all(|word| words.next() == Some(word))
            && key.flags.iter().all(|flag| match &flag.value {
                Some(value) => command.values(&flag.name).any(|given| given == value),
                None => command.has(&flag.name),
            })
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[commands.{:?}]", self.0.join(" "))
    }
}

impl Entry {
    /// Each setting of `self`, or else that of `farther`.
    pub(super) fn over(self, farther: Self) -> Self {
        Self {
            only_reads: self.only_reads.or(farther.only_reads),
            routine: self.routine.or(farther.routine),
            outward: self.outward.or(farther.outward),
            outward_with: self.outward_with.or(farther.outward_with),
            not_outward_with: self.not_outward_with.or(farther.not_outward_with),
            failed_on: self.failed_on.or(farther.failed_on),
            failed_on_stderr: self.failed_on_stderr.or(farther.failed_on_stderr),
            flags: self.flags.or(farther.flags),
            evidence: self.evidence.or(farther.evidence),
            ignore_hooks: self.ignore_hooks.or(farther.ignore_hooks),
            before: self.before.or(farther.before),
            done_if: self.done_if.or(farther.done_if),
            retry_if: self.retry_if.or(farther.retry_if),
            settle: self.settle.or(farther.settle),
        }
    }

    /// Only the settings that make the journal more careful.
    pub(super) fn tightening(&self) -> Self {
        Self {
            only_reads: self.only_reads.filter(|&is_on| !is_on),
            routine: self.routine.filter(|&is_on| !is_on),
            outward: self.outward.filter(|&is_on| is_on),
            failed_on: self.failed_on.clone().filter(Vec::is_empty),
            evidence: self.evidence.filter(|&method| method == Method::None),
            ignore_hooks: self.ignore_hooks.filter(|&is_on| !is_on),
            ..Self::default()
        }
    }

    /// Without the settings that make the journal run a program.
    pub(super) fn without_programs(&self) -> Self {
        let evidence = self.tightening().evidence;
        Self { before: None, done_if: None, retry_if: None, evidence, ..self.clone() }
    }

    /// Without its exit codes and its evidence.
    pub(super) fn without_proof(&self) -> Self {
        Self { failed_on: None, failed_on_stderr: None, evidence: None, ..self.without_programs() }
    }

    pub(super) fn may_be_outward(&self) -> bool {
        self.outward == Some(true) || self.outward_with.is_some()
    }

    /// The names of the settings that it has.
    pub(super) fn names(&self) -> Vec<&'static str> {
        let settings = [
            ("only_reads", self.only_reads.is_some()),
            ("routine", self.routine.is_some()),
            ("outward", self.outward.is_some()),
            ("outward_with", self.outward_with.is_some()),
            ("not_outward_with", self.not_outward_with.is_some()),
            ("failed_on", self.failed_on.is_some()),
            ("failed_on_stderr", self.failed_on_stderr.is_some()),
            ("flags", self.flags.is_some()),
            ("evidence", self.evidence.is_some()),
            ("ignore_hooks", self.ignore_hooks.is_some()),
            ("before", self.before.is_some()),
            ("done_if", self.done_if.is_some()),
            ("retry_if", self.retry_if.is_some()),
            ("settle", self.settle.is_some()),
        ];
        settings.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name).collect()
    }

    /// Refuses what its types do not rule out, and returns `key`.
    pub(in crate::policy) fn check(&self, key: &Key) -> crate::error::Result<Key> {
        match &self.errors()[..] {
            [] => Ok(key.clone()),
            errors => Err(Error::invalid(format!("{key} {}", errors.join(", and ")), "correct it")),
        }
    }

    /// Each is a clause.
    pub(super) fn errors(&self) -> Vec<String> {
        let lists = self.outward_with.iter().chain(&self.not_outward_with).flatten();
        let expressions = lists.chain(self.failed_on_stderr.iter().flat_map(BTreeMap::values));
        let mut errors: Vec<String> = expressions
            .filter(|Expression(text)| compile(text).is_err())
            .map(|Expression(text)| format!("has {text:?}, which is not a regular expression"))
            .collect();
        let odd = self.flags.iter().flatten().filter(|flag| !flag.starts_with('-'));
        errors.extend(odd.map(|flag| format!("has the flag {flag:?}, which starts with no dash")));
        if self.only_reads == Some(true) && self.may_be_outward() {
            errors.push("cannot both only read and be outward".to_owned());
        }
        if self.before.is_some() && self.done_if.is_none() && self.retry_if.is_none() {
            errors.push("has `before`, but no `done_if` or `retry_if` to use it".to_owned());
        }
        errors
    }
}

impl Expression {
    pub(crate) fn is_found_in(&self, text: &str) -> bool {
        compile(&self.0).is_ok_and(|regex| regex.is_match(text.as_bytes()))
    }

    /// Whether any of `expressions` matches the whole of any of `texts`.
    pub(super) fn any_matches(expressions: &[Self], texts: &[String]) -> bool {
        let either = Vec::from_iter(expressions.iter().map(|Self(text)| format!("(?:{text})")));
        let regex = compile(&format!(r"(?s)\A(?:{})\z", either.join("|")));
        !either.is_empty()
            && regex.is_ok_and(|regex| texts.iter().any(|text| regex.is_match(text.as_bytes())))
    }
}

fn compile(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).unicode(false).build()
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words: Vec<String> = text.split_whitespace().map(str::to_owned).collect();
        match words.first() {
            _ if text.contains('*') => Err(format!(
                "{text:?} has a `*`; write only the first words, since any others may follow"
            )),
            Some(program) if !program.starts_with('-') => Ok(Self(words)),
            _ => Err(format!("{text:?} does not start with a program")),
        }
    }
}

impl TryFrom<toml::Value> for ExitCode {
    type Error = &'static str;

    /// The key of a table is always text.
    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let number = value.as_integer().or_else(|| value.as_str()?.parse().ok());
        let code = number.and_then(|number| u8::try_from(number).ok()).filter(|&code| code != 0);
        code.map(Self).ok_or("expected an exit code from 1 to 255")
    }
}

impl TryFrom<String> for Line {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // `sh -c ''` exits 0, which would pass for proof.
        if text.trim().is_empty() { Err("this shell line is empty") } else { Ok(Self(text)) }
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let time = text.parse::<jiff::SignedDuration>().ok().and_then(|it| it.try_into().ok());
        time.map(Self).ok_or(format!("{text:?} is not a time such as \"0s\", \"30s\" or \"10m\""))
    }
}
