//! `journal policy`, as a person uses it. Only `changing` runs any of the commands that it judges.

mod changing;
mod checking;
mod denies;
mod harmless;
mod projects;
mod startup_files;
mod workspace;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const USER: &str = "config/action-journal/journal.toml";
const PROJECT: &str = "repo/journal.toml";
const GIT_STATUS: &str = r#"{"argv": ["git", "status"]}"#;

struct Home(TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for folder in ["config/action-journal", "repo/sub"] {
            fs::create_dir_all(dir.path().join(folder)).unwrap();
        }
        files.iter().for_each(|(path, text)| fs::write(dir.path().join(path), text).unwrap());
        Self(dir)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.path().join(path)).unwrap()
    }

    fn command(&self, args: &[&str]) -> Command {
        let home = self.0.path().canonicalize().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_journal"));
        command.env_clear().env("HOME", &home).env("XDG_CONFIG_HOME", home.join("config"));
        command.env("PATH", "/usr/bin:/bin").current_dir(home.join("repo/sub")).args(args);
        command
    }

    fn policy(&self, args: &[&str]) -> (i32, String) {
        self.journal(&[&["policy"], args].concat())
    }

    /// The exit code, then standard output and error, with `~` for the home folder.
    fn journal(&self, args: &[&str]) -> (i32, String) {
        let home = self.0.path().canonicalize().unwrap();
        let output = self.command(args).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text.replace(home.to_str().unwrap(), "~"))
    }

    fn json(&self, args: &[&str]) -> Value {
        let (code, text) = self.policy(&[args, &["--json"]].concat());
        assert_eq!(code, 0, "{text}");
        serde_json::from_str(&text).unwrap()
    }
}

#[test]
fn hidden_precedence_is_explained_and_warned_of() {
    let home = Home::with(&[
        (USER, "[[rule]]\nid = 'careful'\ndecision = 'ask'\ncommand = 'git *'"),
        (PROJECT, "\n[[rule]]\nid = 'status'\ndecision = 'allow'\ncommand = 'git status'"),
    ]);
    let expected = "\
decision:  ask
part:      git status
rule:      careful
source:    user ~/config/action-journal/journal.toml:1
reason:    the policy requires approval for this
beat:      status (allow) from project ~/repo/journal.toml:2
";
    assert_eq!(home.policy(&["explain", "command", GIT_STATUS]), (0, expected.to_owned()));
    let json = home.json(&["explain", "command", GIT_STATUS]);
    assert_eq!([&json["decision"], &json["rule"], &json["source"]], ["ask", "careful", "user"]);
    let (code, text) = home.policy(&["check"]);
    assert_eq!(code, 0);
    assert!(
        text.starts_with("warning: ~/repo/journal.toml:2: rule status can never win"),
        "{text}"
    );
    assert!(!home.0.path().join(".local").exists(), "a journal was created");
}

#[test]
fn show_says_where_each_value_came_from() {
    let home = Home::with(&[(USER, "tools_add = ['mail']"), (PROJECT, "tools = ['command']")]);
    let json = home.json(&["show", "--mode", "plan"]);
    assert_eq!([&json["mode"]["value"], &json["mode"]["source"]], ["plan", "session"]);
    let text = home.policy(&["show"]).1.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("tools command project ~/repo/journal.toml:1 tools mail user"), "{text}");
}

#[test]
fn broken_or_missing_policy_stops_every_subcommand() {
    let home = Home::with(&[(PROJECT, "[[rule]]\ndecision = 'dney'")]);
    for args in [&["check"][..], &["show"], &["explain", "command", GIT_STATUS]] {
        let (code, text) = home.policy(args);
        assert_eq!(code, 2);
        assert!(text.starts_with("error: ~/repo/journal.toml:2: unknown variant `dney`"), "{text}");
    }
    assert_eq!(Home::with(&[]).policy(&["check", "--policy", "missing.toml"]).0, 2);
}

#[test]
fn caller_is_the_authority_until_there_is_a_file_or_a_mode() {
    let (home, args) = (Home::with(&[]), ["explain", "command", GIT_STATUS]);
    assert_eq!(home.json(&args)["source"], "caller");
    assert_eq!(home.json(&[&args[..], &["--mode", "dont_ask"]].concat())["decision"], "deny");
}

#[test]
fn link_to_the_session_policy_is_protected() {
    let home = Home::with(&[("repo/sub/mine.toml", "mode = 'bypass'")]);
    std::os::unix::fs::symlink("mine.toml", home.0.path().join("repo/sub/notes")).unwrap();
    let write = r#"{"path": "notes", "content": ""}"#;
    let json = home.json(&["explain", "--policy", "mine.toml", "write_file", write]);
    assert_eq!([&json["decision"], &json["part"]], ["deny", "mine.toml"]);
}
