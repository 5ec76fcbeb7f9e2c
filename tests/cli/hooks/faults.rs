use serde_json::{Value, json};

use super::{Agent, Server};
use crate::support::{Shell, eventually};

#[test]
fn without_its_journal_the_hook_lets_permitted_reads_go_on_and_stops_writes() {
    let shell = Shell::new();
    shell.write("../file", "");
    let agent = Agent { flags: "--journal ../file/journal", ..Agent::start(&shell, "s") };
    let read = |path| agent.decision(&agent.call("Read", json!({ "file_path": path })));
    assert_eq!([read("a"), agent.decision(&agent.shell_call("ls | wc -l"))], ["", ""]);
    let why = agent.bash("touch a").unwrap_err();
    assert!(
        why.contains("To mend it") && why.contains("journal hooks uninstall claude-code"),
        "{why}"
    );
    assert_eq!(agent.decision(&agent.call("Write", json!({ "file_path": "a" }))), "deny");
    let started = agent.hook(&agent.input("SessionStart", json!({ "source": "startup" })));
    assert!(started.exits(0).json()["systemMessage"].as_str().unwrap().contains("To mend it"));

    shell.write("journal.toml", "[[rule]]\ndecision = 'deny'\npath = '.env'");
    assert_eq!([read("a"), read(".env")], ["", "deny"]);
}

#[test]
fn broken_policy_stops_every_call_and_is_named() {
    let shell = Shell::new();
    shell.write("journal.toml", "[[rule]\n");
    let why = Agent::start(&shell, "s").bash("cat .env").unwrap_err();
    assert!(why.contains("journal.toml:1"), "{why}");
}

#[test]
fn input_that_has_changed_stops_the_call_and_half_an_emoji_does_not() {
    let shell = Shell::new();
    let agent = Agent::start(&shell, "s");
    let renamed = agent.input("PreToolUse", agent.call("Bash", json!({ "cmd": "rm a" })));
    for (input, cause) in [(&*renamed, "command"), ("{", "line 1")] {
        // PowerShell would turn the exit code into 1, which stops nothing.
        let why = if cfg!(windows) {
            let reply = agent.hook(input).exits(0).json()["hookSpecificOutput"].take();
            assert_eq!(reply["permissionDecision"], "deny");
            reply["permissionDecisionReason"].to_string()
        } else {
            agent.hook(input).exits(2).stderr
        };
        assert!(why.contains("does not understand") && why.contains(cause), "{why}");
    }

    let mut call = agent.shell_call("make");
    agent.before(&call);
    call["tool_response"] = json!({ "stdout": "HALF", "stderr": "" });
    agent.hook(&agent.input("PostToolUse", call).replace("HALF", r"\ud83d")).exits(0);
    assert_eq!(shell.journal("inspect --json --session s").json()["state"], "done");
}

/// Sends an event to a hook that cannot see the agent's process, and returns the reply. Only a shell
/// is above it. On Linux that is the first process of a container, and on Windows its parent has ended.
fn send_unseen(agent: &Agent<'_>, event: &str, fields: Value) -> String {
    let shell = agent.shell;
    shell.write("../event", &agent.input(event, fields));
    if cfg!(windows) {
        let lines = [
            ":wait",
            "if not exist ..\\go goto wait",
            "journal hook claude-code < ..\\event > ..\\reply 2>&1",
            "del ..\\go",
        ];
        shell.write("../hook.cmd", &format!("@echo off\r\n{}\r\n", lines.join("\r\n")));
        let mut start = shell.program("cmd");
        start.args(r"/d /c start /b cmd /d /c ..\hook.cmd".split(' ')).status().unwrap();
        shell.write("../go", "");
        eventually(|| !shell.home.join("go").exists());
    } else {
        shell.sh("unshare -rpf --mount-proc sh -c 'journal hook claude-code' <../event >../reply 2>&1").exits(0);
    }
    shell.read("../reply")
}

#[test]
fn hook_that_cannot_see_its_agent_lets_work_go_on_and_records_it() {
    let shell = Shell::new();
    if cfg!(unix) && shell.sh("unshare -rpf --mount-proc true").code != 0 {
        return eprintln!("skipped: this needs a container, which `unshare` cannot make here");
    }
    let agent = Agent::start(&shell, "s");
    let mut call = agent.call("Write", json!({ "file_path": shell.cwd.join("a"), "content": "1" }));
    assert_eq!(send_unseen(&agent, "PreToolUse", call.clone()), "");
    shell.write("a", "1");
    call["tool_response"] = json!({});
    assert_eq!(send_unseen(&agent, "PostToolUse", call), "");
    assert_eq!(shell.journal("inspect --json --session s").json()["state"], "done");

    assert_eq!(send_unseen(&agent, "PreToolUse", agent.shell_call("make")), "");
    let told = send_unseen(&agent, "UserPromptSubmit", json!({ "prompt": "go on" }));
    assert!(told.contains("make") && told.contains("interrupted"), "{told}");

    // The agent may have died during this call, so another session must not make it again.
    let post = Server::start().post("hello");
    assert_eq!(send_unseen(&agent, "PreToolUse", agent.shell_call(&post)), "");
    let afresh = Agent::start(&shell, "another");
    assert_eq!(afresh.decision(&afresh.shell_call(&post)), "deny");
}
