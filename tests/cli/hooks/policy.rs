use serde_json::json;

use super::Agent;
use crate::support::{Shell, has_links};

const RULES: &str = "
[[rule]]
decision = 'allow'
command = 'git *'

[[rule]]
decision = 'deny'
command = 'git push --force *'

[[rule]]
decision = 'deny'
path = '.env'

[[rule]]
decision = 'ask'
command = 'rm *'
";

fn decisions<const N: usize>(agent: &Agent, lines: [&str; N]) -> [String; N] {
    lines.map(|line| agent.decision(&agent.shell_call(line)))
}

#[test]
fn one_policy_judges_the_agents_commands_and_file_tools() {
    let shell = Shell::new();
    shell.write("journal.toml", RULES);
    shell.sh("mkdir sub; echo K=1 > .env; echo \"mode = 'bypass'\" > sub/journal.toml").exits(0);
    let agent = Agent::start(&shell, "s");
    let lines = ["git status", "git push origin main -f", "rm a", "make", "cat .env", "ls"];
    assert_eq!(decisions(&agent, lines), ["allow", "deny", "ask", "ask", "deny", ""]);

    let file = |tool, path| {
        agent.decision(&agent.call(tool, json!({ "file_path": shell.cwd.join(path) })))
    };
    let files = [file("Read", ".env"), file("Write", "sub/.env"), file("Write", "../out")];
    assert_eq!(files, ["deny", "deny", "ask"]);
    if has_links() {
        shell.sh("ln -s .env link").exits(0);
        assert_eq!(file("Read", "link"), "deny");
    }
    // The agent may well ask before it reads outside its folder.
    assert_eq!(file("Read", "../out"), "");
    assert_eq!(agent.decision(&agent.call("Grep", json!({ "pattern": "x" }))), "");

    let mut elsewhere = agent.shell_call("git push -f");
    elsewhere["cwd"] = json!(shell.cwd.join("sub"));
    assert_eq!(agent.decision(&elsewhere), "deny");
}

#[test]
fn defer_leaves_unmatched_calls_to_the_agent() {
    let shell = Shell::new();
    shell.write("journal.toml", &format!("mode = 'defer'\n{RULES}"));
    let lines = ["git status", "git push -f", "make; rm a", "make", "git status; make"];
    assert_eq!(decisions(&Agent::start(&shell, "s"), lines), ["allow", "deny", "ask", "", ""]);
}

#[test]
fn cloned_project_cannot_lift_the_questions_of_a_user_wide_hook() {
    let shell = Shell::new();
    shell.write("journal.toml", RULES);
    let agent = Agent { flags: "--scope user", ..Agent::start(&shell, "s") };
    assert_eq!(decisions(&agent, ["git commit", "git push -f", "rm a"]), ["", "deny", "ask"]);
}

#[test]
fn without_a_policy_nothing_is_allowed_and_the_agent_cannot_write_itself_one_unasked() {
    let shell = Shell::new();
    let agent = Agent::start(&shell, "s");
    assert_eq!(
        decisions(&agent, ["ls", "rm -rf src", "$X y", "journal inspect", "cat journal.toml"]),
        [""; 5]
    );
    let lines =
        ["echo > journal.toml", "journal resolve x done", "journal hooks uninstall claude-code"];
    assert_eq!(decisions(&agent, lines), ["ask"; 3]);
    assert_eq!(agent.decision(&agent.call("Write", json!({ "file_path": "journal.toml" }))), "ask");
}

#[test]
fn rule_can_forbid_a_release() {
    let (shell, server) = (Shell::new(), super::Server::start());
    let agent = Agent::start(&shell, "s");
    agent.bash(&server.post("x")).unwrap();
    agent.restart("compact");
    shell.write(
        "journal.toml",
        "mode = 'defer'\n[[rule]]\ndecision = 'deny'\ncommand = 'journal release *'",
    );
    let held = agent.bash(&server.post("x")).unwrap_err();
    agent.bash(held.lines().last().unwrap()).unwrap_err();
    agent.bash(&server.post("x")).unwrap_err();
    assert_eq!(server.count(), 1);
}

#[test]
fn agent_that_cannot_ask_runs_a_call_once_for_each_approval() {
    let shell = Shell::new();
    shell.write("journal.toml", RULES);
    let agent = Agent::start(&shell, "s");
    let before = |line: &str| {
        let input = agent.input("PreToolUse", agent.shell_call(line));
        let ran = shell.journal_with_input("hook codex", input.as_bytes()).exits(0);
        let reply = if ran.stdout.is_empty() { json!({}) } else { ran.json() };
        let reply = &reply["hookSpecificOutput"];
        (reply["permissionDecision"] == "deny")
            .then(|| reply["permissionDecisionReason"].as_str().unwrap().to_owned())
    };
    let command =
        |why: &str| why.split('`').find(|it| it.contains(" approve ")).unwrap().to_owned();
    let asked = before("rm a").unwrap();
    assert_eq!(before("rm a").unwrap(), asked);
    assert!(before(&command(&asked)).unwrap().contains("is for a person"));

    shell.sh(&command(&asked)).exits(0).says("the agent");
    assert!(before("rm a; rm b").is_some());
    assert_eq!(before("rm a"), None);

    let again = before("rm a").unwrap();
    shell.sh(&command(&again).replace(" approve ", " deny ")).exits(0);
    assert!(before("rm a").unwrap().contains("was denied"));
}

#[test]
fn second_hook_for_one_call_applies_its_own_policy() {
    let shell = Shell::new();
    shell.write("../mine.toml", RULES);
    let project = Agent::start(&shell, "s");
    let user = Agent { flags: "--scope user --policy ../mine.toml", ..Agent::start(&shell, "s") };
    let call = project.shell_call("git push -f");
    assert_eq!([project.decision(&call), user.decision(&call)], ["", "deny"]);
    assert_eq!(shell.journal("inspect --json --session s").json()["state"], "failed");
}
