//! One command, with all that the table says about it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::entry::{Entry, ExitCode, Expression, Method};
use crate::policy::programs::Invocation;

#[derive(Debug)]
pub(crate) struct KnownCommand {
    pub(super) argv: Vec<String>,
    pub(super) invocation: Invocation,
    /// The entries that match it, merged.
    pub(super) entry: Entry,
}

impl KnownCommand {
    pub(crate) fn argv(&self) -> &[String] {
        &self.argv
    }

    /// The arguments before the subcommand, such as `-C dir` for git.
    pub(crate) fn leading_arguments(&self) -> &[String] {
        &self.argv[1..self.invocation.subcommand_at.first().copied().unwrap_or(1)]
    }

    pub(crate) fn has(&self, flag: &str) -> bool {
        self.invocation.has(flag)
    }

    pub(crate) fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        self.invocation.values(flag)
    }

    pub(crate) fn operands(&self) -> Vec<&str> {
        self.invocation.operands.iter().map(String::as_str).collect()
    }

    /// Whether the table's exit codes and built-in evidence hold for a command with its flags.
    pub(crate) fn is_understood(&self) -> bool {
        let Some(listed) = &self.entry.flags else { return true };
        let start = self.argv[..1].iter().chain(&self.invocation.subcommand);
        let spells = |listed: &String, name: &str| {
            Invocation::parse(&Vec::from_iter(start.clone().chain([listed]))).has(name)
        };
        // A program that is not described has only unknown flags, and these are taken as written.
        !(self.invocation.has_unknown_flag && self.method() != Method::None)
            && self.invocation.flags.iter().all(|flag| {
                listed.contains(&flag.name) || listed.iter().any(|it| spells(it, &flag.name))
            })
    }

    /// Whether an entry says that it only reads, or that it does not.
    pub(crate) fn only_reads(&self) -> Option<bool> {
        let is_off = self.entry.evidence == Some(Method::None) || self.is_outward();
        let said = self.entry.only_reads.map(|reads| reads && self.is_understood());
        if is_off { Some(false) } else { said }
    }

    pub(crate) fn method(&self) -> Method {
        self.entry.evidence.unwrap_or_default()
    }

    pub(crate) fn ignores_hooks(&self) -> bool {
        self.entry.ignore_hooks.unwrap_or_default()
    }

    /// `before`, `done_if` and `retry_if`.
    pub(crate) fn lines(&self) -> [Option<&str>; 3] {
        let Entry { before, done_if, retry_if, .. } = &self.entry;
        [before, done_if, retry_if].map(|line| line.as_ref().map(|line| &*line.0))
    }

    pub(crate) fn settle(&self) -> Option<Duration> {
        self.entry.settle.map(|time| time.0)
    }

    pub(crate) fn failed_on(&self) -> Vec<u8> {
        self.entry.failed_on.iter().flatten().map(|code| code.0).collect()
    }

    pub(crate) fn failed_on_stderr(&self) -> BTreeMap<u8, Expression> {
        let entries = self.entry.failed_on_stderr.iter().flatten();
        entries.map(|(&ExitCode(code), expression)| (code, expression.clone())).collect()
    }

    pub(super) fn is_outward(&self) -> bool {
        let Entry { outward, outward_with, not_outward_with, .. } = &self.entry;
        let is_rehearsal = self.invocation.flags.iter().any(|flag| {
            matches!(&*flag.name, "--dry-run" | "--help")
                && !matches!(flag.value.as_deref(), Some("false" | "none"))
        });
        let has_any = |expressions: &Option<Vec<Expression>>| {
            expressions
                .as_ref()
                .is_some_and(|list| Expression::any_matches(list, &self.arguments()))
        };
        outward.unwrap_or_else(|| has_any(outward_with))
            && !is_rehearsal
            && !has_any(not_outward_with)
    }

    /// Each operand, each flag, and each flag with `=` and its value.
    fn arguments(&self) -> Vec<String> {
        let flags = self.invocation.flags.iter().flat_map(|flag| {
            let with_value = flag.value.as_ref().map(|value| format!("{}={value}", flag.name));
            with_value.into_iter().chain([flag.name.clone()])
        });
        flags.chain(self.invocation.operands.iter().cloned()).collect()
    }
}
