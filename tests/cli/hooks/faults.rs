use serde_json::json;

use super::Agent;
use crate::support::Shell;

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
