//! Changing a policy: "always allow this" at a prompt, and `journal policy test`.

use std::fs;

use rexpect::session::spawn_command;
use serde_json::json;

use crate::{Home, PROJECT, USER};

/// Makes a call at a terminal and answers its question. Returns what was shown up to the prompt.
fn answer(home: &Home, call: &[&str], typed: &str) -> String {
    let mut session = spawn_command(home.command(call), Some(60_000)).unwrap();
    let shown = session.exp_string("decide later:").unwrap();
    session.send_line(typed).unwrap();
    session.exp_eof().unwrap();
    shown
}

fn run<'a>(id: &'a str, line: &'a str) -> [&'a str; 7] {
    ["run", "--id", id, "--", "sh", "-c", line]
}

#[test]
fn always_allows_that_call_and_no_wider_one() {
    let home = Home::with(&[(PROJECT, "preset = 'read_only'")]);
    let line = "ls && touch 'a *' && echo x >> log";
    assert!(answer(&home, &run("1", line), "a").contains("[a]lways"));
    let expected = "preset = 'read_only'\n\n[[rule]]\ndecision = \"allow\"\ncommand = 'touch a\\ \\*'\n\n\
        [[rule]]\ndecision = \"allow\"\ntool = \"write_file\"\npath = \"sub/log\"\n";
    assert_eq!(home.read(PROJECT), expected);
    assert_eq!(home.journal(&run("2", line)).0, 0);
    assert_eq!(home.read("repo/sub/log"), "x\nx\n");
    for (id, wider) in [("3", "touch 'a b'"), ("4", "touch 'a *' b"), ("5", "echo x > other")] {
        assert_eq!(home.journal(&run(id, wider)).0, 4, "{wider}");
    }
}

#[test]
fn always_in_the_users_file_holds_only_for_that_folder() {
    let home = Home::with(&[(USER, "mode = 'default'\r\n"), (PROJECT, "")]);
    answer(&home, &run("1", "touch a"), "always");
    answer(&home, &["call", "--id", "2", "write_file", r#"{"path": "[b]", "content": ""}"#], "a");
    assert_eq!(
        (home.read(PROJECT), home.read(USER).replace("\r\n", "").contains('\n')),
        (String::new(), false)
    );
    assert_eq!(home.journal(&run("3", "touch a")).0, 0);
    assert_eq!(
        home.journal(&["call", "--id", "4", "write_file", r#"{"path": "[b]", "content": "x"}"#]).0,
        0
    );
    assert_eq!(home.journal(&[&["--root", ".."], &run("5", "touch a")[..]].concat()).0, 4);
}

#[test]
fn always_is_not_offered_where_no_rule_would_do() {
    let policy = "[[rule]]\ndecision = 'ask'\ncommand = 'touch *'";
    let home = Home::with(&[(PROJECT, policy)]);
    for (id, line) in [
        ("1", "touch a"),
        ("2", "mkdir $NAME"),
        ("3", "tool --password hunter2222"),
        ("4", "python3 -"),
        ("5", "echo 'select 1' | psql shop"),
        ("6", "sqlite3 shop <<END\nselect 1;\nEND"),
        ("7", "cd /tmp && rmdir build"),
    ] {
        assert!(!answer(&home, &run(id, line), "a").contains("[a]lways"), "{line}");
    }
    assert_eq!(home.read(PROJECT), policy);
    assert!(!home.0.path().join("repo/sub/a").exists());
}

#[test]
fn test_shows_the_decisions_that_a_changed_policy_would_alter() {
    let home = Home::with(&[(PROJECT, "[[rule]]\ndecision = 'allow'\ncommand = 'touch *'")]);
    let write = ["call", "--id", "write", "write_file", r#"{"path": "w", "content": ""}"#];
    let calls = [run("same", "touch a"), run("denied", "touch .env"), run("allowed", "ls")];
    assert_eq!(calls.map(|call| home.journal(&call).0), [0, 0, 4]);
    assert_eq!(home.journal(&write).0, 4);
    assert_eq!(home.policy(&["test"]), (0, "0 of 4 calls would be decided differently.\n".into()));

    let changed =
        "preset = 'read_only'\nmode = 'accept_edits'\n[[rule]]\ndecision = 'deny'\npath = '.env'";
    fs::write(home.0.path().join("new.toml"), changed).unwrap();
    let text = home.policy(&["test", "--policy", "../../new.toml"]).1;
    let rows = text
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().take(4).collect::<Vec<_>>().join(" "));
    let expected = [
        "denied command allow deny",
        "allowed command ask allow",
        "write write_file ask allow",
        "",
        "3 of 4 calls",
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected, "{text}");
    assert!(!home.0.path().join("repo/sub/w").exists());
}

#[test]
fn test_judges_a_coding_agents_calls_as_its_hook_did() {
    let home = Home::with(&[(PROJECT, "[[rule]]\ndecision = 'allow'\ncommand = 'make *'")]);
    let folder = home.0.path().join("repo/sub");
    for (tool, input) in [
        ("Bash", json!({"command": "make test"})),
        ("Write", json!({"file_path": folder.join("a"), "content": ""})),
        ("TodoWrite", json!({})),
    ] {
        let event = json!({
            "session_id": "s", "cwd": folder, "hook_event_name": "PreToolUse",
            "tool_name": tool, "tool_use_id": tool, "tool_input": input,
        });
        fs::write(home.0.path().join("event"), event.to_string()).unwrap();
        let event = fs::File::open(home.0.path().join("event")).unwrap();
        assert!(
            home.command(&["hook", "claude-code"]).stdin(event).output().unwrap().status.success()
        );
    }
    assert_eq!(home.policy(&["test"]).1, "0 of 3 calls would be decided differently.\n");
    let text = home.policy(&["test", "--mode", "plan"]).1;
    assert!(text.contains("`make test`") && text.contains("2 of 3 calls"), "{text}");
}

#[test]
fn always_for_one_mode_allows_no_other() {
    let home = Home::with(&[(PROJECT, ""), ("repo/sub/a", "")]);
    answer(&home, &["call", "--id", "1", "set_mode", r#"{"path": "a", "mode": "+x"}"#], "a");
    for (mode, expected) in [("+x", "allow"), ("777", "ask")] {
        let args = json!({"path": "a", "mode": mode}).to_string();
        assert_eq!(home.json(&["explain", "set_mode", &args])["decision"], expected);
    }
}
