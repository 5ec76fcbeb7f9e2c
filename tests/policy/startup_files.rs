//! An edit that makes another program run code is a command in disguise, so it is asked about.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::Home;

impl Home {
    fn decides(&self, mode: &str, tool: &str, args: &Value) -> Value {
        self.json(&["explain", "--mode", mode, tool, &args.to_string()])["decision"].take()
    }

    fn decides_write(&self, path: &str) -> Value {
        self.decides("accept_edits", "write_file", &json!({"path": path, "content": ""}))
    }
}

#[test]
fn accept_edits_asks_about_files_that_make_a_tool_run_code() {
    let home = Home::with(&[]);
    #[rustfmt::skip]
    let asked = [
        ".git/hooks/pre-commit", ".git/config", ".git", ".mcp.json", ".envrc", ".bashrc", ".zshenv",
        ".config/fish/config.fish", ".claude/settings.local.json", ".codex/config.toml",
        ".cursor/hooks.json", ".vscode/tasks.json", ".husky/pre-push", ".pre-commit-config.yaml",
        "lefthook.yml", "a/b/.git/hooks/x", "a/.envrc", ".GIT/Config", ".MCP.json", "a/../.envrc",
        "backup.git/hooks/update", ".g\u{200c}it/config", ".claude/worktrees/a/.envrc",
    ];
    for path in asked {
        assert_eq!(home.decides_write(path), "ask", "{path}");
    }
    #[rustfmt::skip]
    let allowed = [
        "src/git/config", ".gitignore", ".env", "docs/mcp.json.md", "hooks/use_form.ts",
        ".claude/worktrees/a/src/main.rs",
    ];
    for path in allowed {
        assert_eq!(home.decides_write(path), "allow", "{path}");
    }
}

#[test]
fn every_file_tool_is_asked_about() {
    let home = Home::with(&[]);
    let append = json!({"path": ".envrc", "content": "x"});
    for (tool, args) in [
        ("create_file", append.clone()),
        ("append_file", append.clone()),
        ("edit_file", json!({"path": ".envrc", "old": "a", "new": "b"})),
        ("move_file", json!({"from": "a", "to": ".git/hooks/pre-commit"})),
        ("move_file", json!({"from": ".git/hooks/pre-commit", "to": "a"})),
        ("delete_file", json!({"path": ".git/hooks/pre-commit"})),
        ("file_batch", json!({"steps": [{"tool": "append_file", "args": append}]})),
    ] {
        for mode in ["accept_edits", "bypass"] {
            assert_eq!(home.decides(mode, tool, &args), "ask", "{mode} {tool} {args}");
        }
    }
}

#[test]
fn link_is_no_way_round_from_either_end() {
    let home = Home::with(&[]);
    let root = home.0.path().join("repo/sub");
    for folder in [".git/hooks", "scripts", "editor", "app"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    for (link, target) in [
        ("tools", ".git/hooks"),
        (".git/hooks/pre-commit", "../../scripts/lint"),
        (".vscode", "editor"),
        ("app/.envrc", "../shared.sh"),
    ] {
        symlink(target, root.join(link)).unwrap();
    }
    for path in ["tools/pre-push", "scripts/lint", "editor/tasks.json", "app/.envrc"] {
        assert_eq!(home.decides_write(path), "ask", "{path}");
    }
    assert_eq!(home.decides_write("scripts/build"), "allow");
}

#[test]
fn rule_can_allow_such_a_file_but_an_allowed_command_cannot_redirect_into_it() {
    let rules =
        "rule = [{decision = 'allow', path = '.envrc'}, {decision = 'allow', command = 'echo *'}]";
    let home = Home::with(&[(super::USER, rules)]);
    assert_eq!(home.decides_write(".envrc"), "allow");
    let redirect = json!({"argv": ["sh", "-c", "echo x > .git/hooks/pre-commit"]});
    assert_eq!(home.decides("accept_edits", "command", &redirect), "ask");
}
