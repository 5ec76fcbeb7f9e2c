use std::process::Stdio;

use serde_json::json;

use super::{Agent, Server, needs_a_person};
use crate::support::{Shell, eventually};

#[test]
fn work_that_the_model_has_seen_is_never_held() {
    let (shell, server) = (Shell::new(), Server::start());
    let agent = Agent::start(&shell, "s");
    for round in 1..=3 {
        agent.write("a.txt", &round.to_string());
        agent.bash("echo run >> runs; grep -q 3 a.txt").unwrap();
        agent.bash(&server.post("ping")).unwrap().exits(0);
        agent.bash(&format!("grep -q 3 a.txt && {}", server.post("tests pass"))).unwrap();
    }
    agent.restart("compact");
    agent.bash("echo run >> runs; grep -q 3 a.txt").unwrap().exits(0);
    assert_eq!((shell.read("runs").lines().count(), server.count()), (4, 4));
    assert_eq!(needs_a_person(&shell), 0);
}

#[test]
fn command_lost_to_a_compaction_or_a_resume_is_held_with_its_result_until_released() {
    for source in ["compact", "resume"] {
        let (shell, server) = (Shell::new(), Server::start());
        let (agent, post) = (Agent::start(&shell, "s"), server.post("order=17"));
        agent.bash(&format!("echo a > a && {post}")).unwrap();
        let told = agent.restart(source);
        assert!(told.contains("order=17") && told.contains("receipt-1"), "{told}");
        assert_eq!(agent.prompt("go on"), "");

        let respelled = post.replace("-sf -d", "--max-time 9 --data") + " 2>&1 | tail -1";
        let held = [&post, &respelled, &post].map(|line| agent.bash(line).unwrap_err());
        assert!(
            held.iter().all(|it| it.contains("NOT run") && it.contains("receipt-1")),
            "{held:?}"
        );
        agent.bash(&server.post("order=18")).unwrap();
        assert_eq!(server.count(), 2);

        agent.release(&held[0], "").exits(0);
        agent.bash(&post).unwrap();
        agent.restart(source);
        agent.bash(&post).unwrap_err();
        assert_eq!(server.count(), 3);
    }
}

#[test]
fn killed_agents_command_is_held_while_it_runs_and_afterwards_in_any_session() {
    let (shell, server) = (Shell::new(), Server::start());
    let (agent, post) = (Agent::start(&shell, "s"), server.post("hang"));
    shell.write("../before.json", &agent.input("PreToolUse", agent.shell_call(&post)));
    shell.write(
        "../agent",
        &format!("journal hook claude-code < ../before.json\n{post} &\necho $! > ../pid\nwait"),
    );
    let mut process = shell.program("sh").arg("../agent").stdout(Stdio::null()).spawn().unwrap();
    eventually(|| server.count() == 1 && shell.read("../pid").ends_with('\n'));
    process.kill().unwrap();
    process.wait().unwrap();

    let told = agent.restart("resume");
    // Only Linux shows that the command has outlived the agent.
    if cfg!(target_os = "linux") {
        assert!(told.contains("may still be running"));
        let held = agent.bash(&post).unwrap_err();
        agent.release(&held, "").exits(2).says("may still be running");
        let pid = shell.read("../pid");
        shell.sh(&format!("kill -9 {pid}")).exits(0);
        eventually(|| {
            std::fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default().is_empty()
        });
    }

    let afresh = Agent::start(&shell, "another");
    assert!(afresh.bash(&post).unwrap_err().contains("unknown outcome"));
    let held = agent.bash(&post).unwrap_err();
    assert_eq!((server.count(), needs_a_person(&shell)), (1, 1));
    agent.release(&held, "").exits(0);
    assert_eq!(
        (agent.decision(&agent.shell_call(&post)), needs_a_person(&shell)),
        (String::new(), 0)
    );
}

#[test]
fn interrupted_command_is_reported_once_and_its_reworded_retry_is_held() {
    let (shell, server) = (Shell::new(), Server::start());
    let agent = Agent::start(&shell, "s");
    shell.write("old.txt", "old");
    agent.interrupted(&format!("rm old.txt; {}", server.post("The build is green")));
    // Until the turn is over, it may be waiting for the person's permission.
    let held = agent.bash(&server.post("The build is green")).unwrap_err();
    agent.release(&held, "").exits(2);

    let told = agent.prompt("stop");
    assert!(told.contains("may have run partly") && told.contains("removed old.txt"), "{told}");
    assert_eq!(agent.prompt("and then"), "");

    agent.interrupted(&server.post("Release 7 is out"));
    agent.prompt("again");
    agent.bash(&server.post("Release 8 is out")).unwrap();
    assert!(
        agent
            .bash(&server.post("We have shipped release 7"))
            .unwrap_err()
            .contains("may be a retry")
    );
    assert_eq!(server.count(), 3);
}

#[test]
fn error_holds_a_blind_retry_and_a_timeout_holds_it_even_after_other_work() {
    let (shell, server) = (Shell::new(), Server::start());
    let agent = Agent::start(&shell, "s");
    let (bad, slow) = (server.post("bad"), server.post("hang") + " --max-time 0.3");
    agent.bash(&bad).unwrap().exits(22);
    agent.bash("ls").unwrap();
    agent.bash(&bad).unwrap_err();
    agent.bash(&slow).unwrap().exits(28);
    agent.write("a.txt", "mended");
    agent.bash(&slow.replace("0.3", "1")).unwrap_err();
    agent.bash(&bad).unwrap().exits(22);
    assert_eq!((server.count(), needs_a_person(&shell)), (3, 1));
}

#[test]
fn request_that_never_left_runs_again_at_once() {
    let shell = Shell::new();
    let agent = Agent::start(&shell, "s");
    // The port stays ours, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let post = format!("curl -d x http://{}/", socket.local_addr().unwrap());
    agent.bash(&post).unwrap().exits(7);
    agent.bash(&post).unwrap().exits(7);
    assert_eq!(shell.journal("inspect --json --state failed").text().lines().count(), 2);
}

#[test]
fn push_is_settled_from_the_remote_and_new_commits_make_it_new_work() {
    let shell = Shell::new();
    let script = "git init -q --bare ../remote; git init -qb main; git remote add origin ../remote
        git config user.name a; git config user.email a@example.com; git commit -q --allow-empty -m one";
    shell.sh(script).exits(0);
    let (agent, push) = (Agent::start(&shell, "s"), "git push origin main");
    agent.interrupted(push);
    assert!(agent.restart("resume").contains("`git push origin main` succeeded"));
    assert_eq!(needs_a_person(&shell), 0);
    agent.bash(push).unwrap_err();

    agent.bash("git commit --allow-empty -m two").unwrap();
    agent.bash(push).unwrap().exits(0);
    agent.restart("compact");
    agent.bash(push).unwrap_err();
    shell.sh("git commit --allow-empty -m 'by a person'").exits(0);
    agent.bash(push).unwrap().exits(0);
    agent.restart("compact");
    agent.bash(&format!("git commit --allow-empty -m three && {push}")).unwrap().exits(0);
    assert_eq!(shell.sh("git -C ../remote rev-list --count main").text(), "4\n");
}

#[test]
fn poll_can_be_declared_repeatable_and_a_subagent_has_not_seen_what_others_have() {
    let (shell, server) = (Shell::new(), Server::start());
    let (agent, post) = (Agent::start(&shell, "s"), server.post("poll"));
    agent.bash(&post).unwrap();
    let mut call = agent.shell_call(&post);
    call["agent_id"] = json!("helper");
    let (decision, held) = agent.before(&call);
    assert_eq!(decision, "deny");

    agent.release(&held, " --repeatable").exits(0);
    for _ in 0..2 {
        agent.restart("compact");
        agent.bash(&post).unwrap();
    }
    assert_eq!(server.count(), 3);
}

#[test]
fn of_parallel_identical_commands_one_runs() {
    let (shell, server) = (Shell::new(), Server::start());
    let agent = Agent::start(&shell, "s");
    let inputs = [(); 3].map(|()| agent.input("PreToolUse", agent.shell_call(&server.post("x"))));
    let shell = &shell;
    let denied = std::thread::scope(|scope| {
        let hook = |input: String| {
            scope.spawn(move || shell.journal_with_input("hook claude-code", input.as_bytes()))
        };
        inputs.map(hook).map(|thread| thread.join().unwrap().exits(0).text().contains("deny"))
    });
    assert_eq!(denied.iter().filter(|is_denied| !**is_denied).count(), 1);
}

#[test]
fn release_never_applies_to_a_business_id() {
    let shell = Shell::new();
    shell.journal("run --id pay:1 -- sh -c 'echo x >> paid; kill -9 $$'").exits(6);
    shell
        .journal("release pay:1 --reason sure")
        .exits(2)
        .says("no command of a coding agent is held");
    shell.journal("run --id pay:1 -- sh -c 'echo x >> paid; kill -9 $$'").exits(6);
    assert_eq!(shell.read("paid"), "x\n");
}

#[test]
fn lost_reply_is_held_although_the_line_exits_0() {
    let (shell, server) = (Shell::new(), Server::start());
    let slow = server.post("hang") + " -m 0.2";
    let lines = [
        format!("{slow} -S 2>&1 | tail -5"),
        format!("{slow} | cat"),
        format!("{slow} || echo failed"),
        format!("{slow} -w '%{{http_code}}' | tail -1"),
        format!("{slow}; echo \"exit: $?\""),
        format!("{slow} >/dev/null 2>&1 &"),
        server.post("gateway").replace("-sf", "-s"),
    ];
    for (number, line) in lines.iter().enumerate() {
        let (line, session) =
            (line.replace("-d ", &format!("-A {number} -d ")), number.to_string());
        let agent = Agent::start(&shell, &session);
        agent.bash(&line).unwrap().exits(0);
        agent.bash(&line).expect_err(&line);
        eventually(|| server.count() == number + 1);
    }
    let (agent, piped) = (Agent::start(&shell, "s"), server.post("fine") + " | cat");
    agent.bash(&piped).unwrap();
    agent.bash(&piped).unwrap();
    assert_eq!(server.count(), lines.len() + 2);
}

#[test]
fn command_that_its_line_may_have_skipped_is_never_said_to_have_succeeded() {
    let (shell, server) = (Shell::new(), Server::start());
    let lines = ["true || POST", "if false; then POST; fi", "test -d . && exit 0; POST"];
    for (number, line) in lines.into_iter().enumerate() {
        let (session, post) = (number.to_string(), server.post(&format!("order={number}")));
        let agent = Agent::start(&shell, &session);
        agent.bash(&line.replace("POST", &post)).unwrap().exits(0);
        let told = agent.restart("compact");
        assert!(told.contains("skipped") && !told.contains("succeeded"), "{told}");

        let post = server.post(&format!("mail={number}"));
        agent.bash(&line.replace("POST", &post)).unwrap().exits(0);
        agent.bash(&post).unwrap().exits(0);
    }
    assert_eq!((server.count(), needs_a_person(&shell)), (lines.len(), 0));
}

#[test]
fn request_is_known_by_what_it_sends() {
    let (shell, server) = (Shell::new(), Server::start());
    let agent = Agent::start(&shell, "s");
    let document = |body| format!("{} <<END\n{body}\nEND", server.post("@-"));
    let (json, file) = (server.post(r#"{"a":1}"#), server.post("@body"));
    shell.write("body", "one");
    [&json, &file, &document("one")].iter().for_each(|line| _ = agent.bash(line).unwrap());
    agent.restart("compact");

    let respelled = json.replace("-d", "-X POST -H 'Accept: */*' --json").replace(":1}", ": 1}");
    [&respelled, &file, &document("one")]
        .iter()
        .for_each(|line| _ = agent.bash(line).expect_err(line));
    agent.bash(&document("one").replace("-sf", "-f")).unwrap_err();
    agent.bash(&format!("echo one > body && {file}")).unwrap_err();
    agent.bash(&format!("B=body; {}", server.post("@X").replace("'@X'", "@$B"))).unwrap_err();
    shell.write("body", "two");
    [&file, &document("two")].iter().for_each(|line| _ = agent.bash(line).unwrap());
    assert_eq!(server.count(), 5);
}

#[test]
fn error_is_protected_by_a_compaction_and_a_tests_words_are_not_the_pushs() {
    let (shell, server) = (Shell::new(), Server::start());
    let agent = Agent::start(&shell, "s");
    agent.bash(&format!("{} && false", server.post("x"))).unwrap();
    agent.restart("compact");
    agent.write("test", "echo it timed out; exit 1");
    agent.bash(&server.post("x")).unwrap_err();

    agent.bash("sh test && git push").unwrap().exits(1);
    agent.write("test", "exit 2");
    agent.bash("sh test && git push").unwrap().exits(2);
    assert_eq!((server.count(), needs_a_person(&shell)), (1, 0));
}
