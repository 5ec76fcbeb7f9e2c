use serde_json::{Value, json};

use super::{Agent, Server};
use crate::support::Shell;

fn calls(shell: &Shell, session: &str) -> Vec<Value> {
    let text = shell.journal(&format!("inspect --json --session {session}")).exits(0).text();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn call_is_on_record_before_it_runs_and_once_however_often_it_is_announced() {
    let shell = Shell::new();
    let agent = Agent::start(&shell, "s");
    let mut call = agent.call("Read", json!({ "file_path": "a.txt" }));
    assert_eq!([agent.decision(&call), agent.decision(&call)], ["", ""]);
    let [before] = &calls(&shell, "s")[..] else { panic!() };
    assert_eq!(
        json!([before["tool"], before["status"], before["turn"]]),
        json!(["Read", "running", 1])
    );

    // Some agents report an outcome only after the turn has ended.
    agent.send("Stop", json!({}));
    call["tool_response"] = json!({});
    agent.send("PostToolUse", call);
    assert_eq!(calls(&shell, "s")[0]["state"], "done");
}

#[test]
fn session_reads_as_a_story_and_a_turn_can_be_undone() {
    let (shell, server) = (Shell::new(), Server::start());
    shell.sh("mkdir src; echo 1 > src/a; echo 2 > src/b").exits(0);
    let agent = Agent::start(&shell, "s");
    agent.write("notes.txt", "first");
    agent.bash("cat notes.txt").unwrap();
    agent.bash(&server.post("hello")).unwrap();
    agent.restart("compact");
    agent.prompt("Tidy up,\n please");
    agent.bash("rm -rf src; exit 3").unwrap();
    agent.bash(&server.post("hello")).unwrap_err();

    let views = ["inspect --session s", "sessions"].map(|it| shell.journal(it).exits(0).text());
    let home = shell.home.to_string_lossy();
    let filters = vec![
        (&*home, "~"),
        (r"\d\d:\d\d(:\d\d)?", "TIME"),
        (r"\d{4}-\d\d-\d\d", "DAY"),
        (r"1:\d+/", "1:PORT/"),
        (r" +BEGAN", " BEGAN"),
    ];
    insta::with_settings!({ filters => filters }, { insta::assert_snapshot!(views.join("\n")) });

    shell.journal("undo --turn").exits(0);
    assert_eq!([shell.read("src/b"), shell.read("notes.txt")], ["2\n", "first"]);
}

#[test]
fn workspace_stays_the_starting_folder_when_the_model_changes_its_own() {
    let shell = Shell::new();
    shell.sh("mkdir sub; echo 1 > top").exits(0);
    let agent = Agent::start(&shell, "s");
    let mut call = agent.shell_call("rm ../top");
    call["cwd"] = json!(shell.cwd.join("sub"));
    agent.before(&call);
    shell.sh("rm top").exits(0);
    call["tool_response"] = json!({ "stdout": "", "stderr": "" });
    agent.send("PostToolUse", call);
    shell.journal("undo --session s").exits(0);
    assert_eq!(shell.read("top"), "1\n");
}

#[test]
fn secrets_in_prompts_commands_and_output_reach_no_view() {
    let (shell, server) = (Shell::new(), Server::start());
    let (agent, secret) = (Agent::start(&shell, "s"), "ghp_16C7e42F292c6912E7710c838347Ae178B4a");
    shell.write("../plain", "correct horse battery");
    agent.prompt(&format!("{} use {secret}", "x".repeat(80)));
    agent.bash("cat ../plain").unwrap();
    agent.bash(&format!("touch a; echo {secret}")).unwrap();
    let post = format!("{} -H 'Authorization: Bearer {secret}'", server.post("x"));
    agent.bash(&post).unwrap();
    agent.write(".env", "DSN=horse1\n");
    agent.bash("echo 'X=a&b horse2' >> .env; cat .env").unwrap();
    agent.bash("sed -i s/horse1/horse3/ .env; cat >> .env <<END\nY = horse4\nEND").unwrap();
    agent.bash("grep -r DSN .; touch a").unwrap();
    let told = agent.restart("compact");
    // A retry may come with a renewed token.
    let held = agent.bash(&post.replace("B4a", "B4b")).unwrap_err();

    let stored = shell.journal("export").exits(0).text();
    for text in [told, held, stored] {
        assert!(
            text.contains("curl") && !text.contains(&secret[..12]) && !text.contains("horse"),
            "{text}"
        );
    }
}

#[test]
fn pruned_session_goes_on_and_a_call_in_doubt_stays_held() {
    let (shell, server) = (Shell::new(), Server::start());
    let agent = Agent::start(&shell, "s");
    agent.bash("touch a").unwrap();
    agent.interrupted(&server.post("x"));
    agent.prompt("a private matter");
    shell.journal("prune --older-than 0").exits(0);
    assert!(!shell.journal("export --unmasked").text().contains("private matter"));
    agent.bash("touch b").unwrap();
    agent.bash(&server.post("x")).unwrap_err();
    assert_eq!(server.count(), 1);
}
