//! Decisions, from the text of a policy to the answer. No command here is ever run.

mod commands;
mod files;
mod other_systems;
mod precedence;
mod protections;
mod windows_lines;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::policy::Permission::{Allow, Ask, Deny};
use crate::policy::{Access, Basis, CommandLine, Decision, Dialect, Permission, Platform, Subject};

/// Rules in short: a decision, then the other fields of an inline table.
fn rules(rules: &[(&str, &str)]) -> String {
    let rule =
        |(decision, rest): &(&str, &str)| format!("{{ decision = '{decision}', {rest} }},\n");
    format!("rule = [\n{}]\n", rules.iter().map(rule).collect::<String>())
}

fn policy(list: &[(&str, &str)]) -> Policy {
    let layer = Layer::parse_on(Platform::Linux, Source::Session, None, &rules(list));
    Policy::of_layers(vec![layer.unwrap()], Vec::new())
}

fn layered(layers: &[(Source, &str)]) -> Policy {
    let layer = |(source, text): &(Source, &str)| {
        Layer::parse_on(Platform::Linux, *source, Some(&format!("/{}.toml", source.name())), text)
            .unwrap()
    };
    Policy::of_layers(layers.iter().map(layer).collect(), vec!["/ws/strict.toml".into()])
}

/// A file system whose one link is `/ws/link`, to the journal.
fn resolve(path: &Path) -> Option<PathBuf> {
    let mut real = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
        if real == Path::new("/ws/link") {
            real = "/ws/state/book".into();
        }
    }
    Some(real)
}

fn call<'a>(tool: &'a str, paths: &[&str]) -> Subject<'a> {
    let access = match tool {
        "search" => Access::ReadOnly,
        _ if tool.contains("file") => Access::EditsFiles,
        _ => Access::Writes,
    };
    Subject {
        platform: Platform::Linux,
        tool,
        access,
        args: &Value::Null,
        agent: None,
        user: None,
        root: Some("/ws"),
        journal: Path::new("/ws/state/book"),
        paths: paths.iter().map(ToString::to_string).collect(),
        commands: Vec::new(),
        steps: Vec::new(),
        offered: None,
        resolve: &resolve,
        is_link: &|_| false,
        folder: None,
        list: &|_| None,
        home: &|| None,
    }
}

fn shell(policy: &Policy, line: &str) -> Decision {
    let argv = ["sh", "-c", line].map(String::from);
    policy.decide(&Subject { commands: vec![CommandLine::Argv(&argv)], ..call("command", &[]) })
}

#[track_caller]
fn assert_lines(policy: &Policy, expected: Permission, lines: &[&str]) {
    let decisions = lines.iter().map(|line| (line, shell(policy, line)));
    let wrong = decisions.filter(|(_, decision)| decision.permission() != expected);
    let wrong: Vec<_> = wrong.map(|(line, decision)| format!("{line:.80} => {decision}")).collect();
    assert!(wrong.is_empty(), "expected {expected}:\n{}", wrong.join("\n"));
}

fn unguarded(list: &[(&str, &str)]) -> Policy {
    let settings = "mode = 'bypass'\nbypass_immune = []\n";
    layered(&[(Source::User, &(settings.to_owned() + &rules(list)))])
}

impl Policy {
    fn decide(&self, call: &Subject<'_>) -> Decision {
        self.as_rules().decide(call)
    }

    fn unanswered(&self, decision: Decision) -> Decision {
        self.as_rules().unanswered(decision)
    }

    fn snapshot(&self) -> &str {
        crate::policy::Rules::snapshot(&*self.0)
    }
}
