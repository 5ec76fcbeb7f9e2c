//! A real folder and a policy, for judging calls in this process.

use std::fs;
use std::path::PathBuf;

use action_journal::{Decision, Operation, Permission, Policy};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) struct Workspace {
    dir: TempDir,
    policy: Policy,
}

impl Workspace {
    /// Each rule is a decision, a key and its value: `deny path .env`. Other lines are settings.
    pub(crate) fn with(lines: &[&str]) -> Self {
        let table = |line: &&str| match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [decision @ ("allow" | "ask" | "deny"), key, value] => {
                format!("[[rule]]\ndecision = '{decision}'\n{key} = '''{value}'''\n")
            }
            _ => format!("{line}\n"),
        };
        let policy = Policy::parse(&lines.iter().map(table).collect::<String>()).unwrap();
        let workspace = Self { dir: tempfile::tempdir().unwrap(), policy };
        fs::create_dir_all(workspace.root().join("sub")).unwrap();
        workspace
    }

    pub(crate) fn holding(self, files: &[&str]) -> Self {
        for file in files.iter().map(|file| self.root().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "KEY=1\n").unwrap();
        }
        self
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join("repo")
    }

    pub(crate) fn call(&self, tool: &str, args: Value) -> Decision {
        let call = Operation::tool_call("test", self.root(), tool, &args.to_string()).unwrap();
        call.explain(&self.policy, self.dir.path().join("state")).unwrap()
    }

    pub(crate) fn line(&self, line: &str) -> Decision {
        self.call("command", json!({ "argv": ["sh", "-c", line] }))
    }

    pub(crate) fn write(&self, path: &str) -> Permission {
        self.call("write_file", json!({ "path": path, "content": "" })).permission()
    }

    /// Checks the lines that are to be denied, asked about and allowed, and reports every miss.
    #[track_caller]
    pub(crate) fn assert(&self, denied: &[&str], asked: &[&str], allowed: &[&str]) {
        let groups =
            [(Permission::Deny, denied), (Permission::Ask, asked), (Permission::Allow, allowed)];
        let mut wrong = String::new();
        for (expected, lines) in groups {
            let decisions = lines.iter().map(|line| (line, self.line(line)));
            for (line, decision) in decisions.filter(|(_, it)| it.permission() != expected) {
                wrong += &format!("expected {expected}: {line:?} => {decision}\n");
            }
        }
        assert!(wrong.is_empty(), "{wrong}");
    }
}
