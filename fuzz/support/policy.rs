//! A deny on `rm` is never lost, whatever the shell line or the nearer policy. Nothing is run.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;

use super::choices::Choices;
use super::shell_lines::{self, quoted};
use crate::policy::{
    Access, Basis, CommandLine, Decision, Dialect, Layer, Permission, Platform, Policy, Source,
    Subject,
};

const NO_RM: &str = "[[rule]]\ndecision = 'deny'\ncommand = 'rm'\nlocked = true\n";

/// Allows all else, so that a gap in the reading of a line shows as an allow.
static PERMISSIVE: LazyLock<Policy> =
    LazyLock::new(|| under_no_rm("mode = 'bypass'\nbypass_immune = []").expect("it is a policy"));

/// The first byte says what the rest is: `s` a shell line, `p` a policy, and any other the choices
/// that build a line.
pub fn policy(input: &[u8]) {
    match input.split_first() {
        Some((b's', rest)) => any_line(&String::from_utf8_lossy(rest).replace('\0', " ")),
        Some((b'p', rest)) => any_policy(&String::from_utf8_lossy(rest)),
        _ => built_line(input),
    }
}

fn any_line(line: &str) {
    // A shell runs the first line before it reads the second.
    assert_stopped(&format!("rm x\n{line}"));

    let alone = judge(&PERMISSIVE, line);
    let wrapped = judge(&PERMISSIVE, &format!("nohup sh -c -- {}", quoted(line)));
    assert!(alone == Permission::Allow || wrapped != Permission::Allow, "a wrapper lifted {alone}");
    if alone == Permission::Allow {
        // So it was read to its end, and no quote or here-document is open.
        assert_stopped(&format!("{line}\n\nrm x"));
    }
}

fn built_line(input: &[u8]) {
    let line = shell_lines::around("rm", &mut Choices(input));
    assert_stopped(&line);

    // The reason must be the `rm`, and not a fear of everything.
    let harmless = shell_lines::around("ls", &mut Choices(input));
    let decision = decide(&PERMISSIVE, &harmless);
    let is_by_rule = decision.basis() == Basis::Rule;
    assert!(decision.permission() != Permission::Deny || !is_by_rule, "{harmless:?}: {decision}");
    if decision.permission() == Permission::Allow {
        assert_eq!(judge(&PERMISSIVE, &line), Permission::Deny, "{line:?}");
    }
}

fn any_policy(text: &str) {
    let Some(policy) = under_no_rm(text) else { return };
    for line in ["rm", "git status && /bin/rm -r src", "timeout 5 rm x > out/log"] {
        assert_eq!(judge(&policy, line), Permission::Deny, "{line}");
    }
    let parts = ["git status", "make -j 4 test", "echo a > src/main.rs"];
    let strictest = parts.iter().map(|part| judge(&policy, part)).max();
    let chained = judge(&policy, &parts.join(" && "));
    assert!(Some(chained) >= strictest, "a chain lifted {strictest:?}");

    serde_json::from_str::<Value>(policy.as_rules().snapshot()).expect("the snapshot is JSON");
    for warning in policy.warnings() {
        assert!(!warning.contains(char::is_control), "{warning:?} is not one line of text");
    }
}

fn under_no_rm(text: &str) -> Option<Policy> {
    let nearer = Layer::parse(Source::Session, None, text).ok()?;
    let system = Layer::parse(Source::System, None, NO_RM).expect("it is a policy");
    Some(Policy::of_layers(vec![nearer, system], Vec::new()))
}

fn assert_stopped(line: &str) {
    assert_ne!(judge(&PERMISSIVE, line), Permission::Allow, "{line:?}");
}

fn judge(policy: &Policy, line: &str) -> Permission {
    decide(policy, line).permission()
}

fn decide(policy: &Policy, line: &str) -> Decision {
    policy.as_rules().decide(&Subject {
        tool: "command",
        access: Access::Writes,
        args: &Value::Null,
        agent: None,
        user: None,
        root: Some("/project"),
        journal: Path::new("/state/book"),
        paths: Vec::new(),
        commands: vec![CommandLine::Shell(Dialect::Posix, line)],
        platform: Platform::Linux,
        steps: Vec::new(),
        offered: None,
        resolve: &|path| Some(path.to_owned()),
        is_link: &|_| false,
        folder: None,
        list: &|_| None,
        home: &|| None,
    })
}
