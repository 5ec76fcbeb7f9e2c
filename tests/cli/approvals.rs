//! Calls under a policy, and answering them from another process.

use crate::support::{Ran, Shell, eventually, has_links};

const EFFECT: &str = "-- sh -c 'echo x >> effects'";

fn under(policy: &str) -> Shell {
    let shell = Shell::new();
    shell.write("journal.toml", policy);
    shell
}

#[test]
fn approval_outlives_a_killed_caller_and_two_resumes_run_once() {
    let shell = under("");
    let mut caller = shell
        .command(&format!("run --id a --wait 2m {EFFECT}"))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| shell.journal("inspect a").text().contains("awaiting approval"));
    caller.kill().unwrap();
    caller.wait().unwrap();

    shell.journal("recover").exits(0);
    assert!(shell.journal("inspect").text().contains("awaiting approval"));
    shell.journal("resume a").exits(4).says("journal approve a --token");
    shell.journal("approve a --reason fine").exits(0);
    shell.journal("approve a").exits(2).says("already decided");
    let resume = |line| shell.sh(line).exits(0);
    let both: [Ran; 2] = std::thread::scope(|scope| {
        ["cd / && journal resume a --wait 2m", "journal resume a --wait 2m"]
            .map(|line| scope.spawn(move || resume(line)))
            .map(|thread| thread.join().unwrap())
    });
    assert!(both.iter().any(|ran| ran.stderr.contains("replay")), "{both:?}");
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn waiting_call_runs_once_it_is_approved() {
    let shell = under("");
    let mut caller = shell
        .command(&format!("run --id a --wait 2m {EFFECT}"))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| shell.journal("approve a").code == 0);
    assert!(caller.wait().unwrap().success());
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn resume_is_judged_by_todays_policy_at_the_stored_root() {
    let shell = under("");
    let question = shell.journal(&format!("--json run --id a {EFFECT}")).exits(4).json();
    shell.journal(&format!("approve a --token {}", question["question"]["token"])).exits(0);
    shell.write("journal.toml", "mode = 'plan'");
    shell.sh("cd / && journal resume a").exits(3).says("plan");
    assert_eq!(shell.read("effects"), "");
}

#[test]
fn policy_that_cannot_be_read_runs_nothing() {
    let shell = under("mode = 'bypas'");
    shell.journal(&format!("run --id a {EFFECT}")).exits(2).says("journal.toml:1");
    shell
        .journal(&format!("--root / --policy missing.toml run --id a {EFFECT}"))
        .exits(2)
        .says("missing.toml");
    assert_eq!(shell.read("effects"), "");
}

#[test]
fn chained_command_is_denied_by_any_part_and_allowed_only_by_all() {
    let shell = under(
        "[[rule]]\nid = 'git'\ndecision = 'allow'\ncommand = 'git *'\n\
         [[rule]]\nid = 'no-clean'\ndecision = 'deny'\ncommand = 'git clean *'",
    );
    shell.sh("git init -q && touch precious").exits(0);
    for (line, code) in [
        ("git status && git clean -fd", 3),
        ("git status $(git clean -fd)", 3),
        ("git status; touch made", 4),
        ("git status && git status -- \"a;b\"", 0),
    ] {
        let ran =
            shell.command("run").args(["--id", line, "--", "sh", "-c", line]).output().unwrap();
        assert_eq!(ran.status.code(), Some(code), "{line}");
    }
    assert!(shell.cwd.join("precious").exists() && !shell.cwd.join("made").exists());
}

#[test]
fn check_is_judged_as_a_command_even_when_a_repeat_brings_it() {
    let shell = under("[[rule]]\nid = 'f'\ndecision = 'allow'\ncommand = 'false'");
    shell.journal("run --id a --done-if 'touch checked' -- false").exits(4).says("touch checked");
    shell.journal("run --id b -- false").exits(6);
    shell.journal("run --id b --done-if 'touch checked' -- false").exits(6);
    shell.journal("recover").exits(6);
    assert!(!shell.cwd.join("checked").exists());

    // What was approved is that check, and no other.
    shell.journal("approve a").exits(0);
    shell.journal("run --id a --done-if 'touch other' -- false").exits(4);
    shell.journal("approve a").exits(2).says("--token");
}

#[test]
fn tool_cannot_answer_for_itself_or_change_the_policy() {
    let shell = under("mode = 'bypass'\nbypass_immune = []");
    for (call, number) in [
        "run --id {} -- journal approve other",
        "run --id {} -- sh -c 'env journal --json grant add --session s --tool x'",
        "run --id {} -- sh -c 'echo >> journal.toml'",
        r#"call --id {} write_file '{"path": "journal.toml", "content": ""}'"#,
        r#"call --id {} --policy mine.toml write_file '{"path": "mine.toml", "content": "x"}'"#,
    ]
    .into_iter()
    .zip(1..)
    {
        shell.write("mine.toml", "");
        shell.journal(&call.replacen("{}", &number.to_string(), 1)).exits(3);
    }
    assert_eq!(
        (shell.read("journal.toml").lines().count(), shell.read("mine.toml")),
        (2, String::new())
    );
}

#[test]
fn grant_is_added_used_listed_and_revoked() {
    let shell = under("");
    let create = |name: &str| {
        shell.journal(&format!(
            r#"--session s call --id {name} create_file '{{"path": "{name}", "content": ""}}'"#
        ))
    };
    shell.journal("grant add --tool create_file").exits(2).says("--session");
    let id = shell
        .journal("grant add --session s --tool create_file --path '*.txt' --max-uses 3 --for 1h")
        .exits(0)
        .text();
    create("a.txt").exits(0);
    create("a.sh").exits(4);
    assert_eq!(shell.journal("grant list --json").json()["uses_left"], 2);
    assert!(shell.journal("inspect a.txt").text().contains(&format!("by the grant {}", id.trim())));
    shell.journal(&format!("grant revoke {id}")).exits(0);
    create("b.txt").exits(4);
    shell.journal("grant list").exits(0).says("no grant");
}

#[test]
fn resume_reads_the_session_policy_file_again() {
    let shell = Shell::new();
    shell.write("mine.toml", "");
    shell.journal(&format!("--policy mine.toml run --id a {EFFECT}")).exits(4);
    shell.journal("approve a").exits(0);
    shell.write("mine.toml", "tools = []");
    shell.sh("cd / && journal resume a").exits(3);
    assert_eq!(shell.read("effects"), "");
}

#[test]
fn deny_on_a_path_holds_from_any_folder_through_a_link_and_below_a_glob() {
    let shell = under(
        "mode = 'accept_edits'\nrule = [{decision = 'deny', path = 'secrets/**'}, {decision = 'deny', path = '**/.git'}, {decision = 'deny', path = 'keys/**'}]",
    );
    shell.sh("mkdir secrets real").exits(0);
    shell.sh(if has_links() { "ln -s real keys" } else { "mkdir keys" }).exits(0);
    for (root, path, code) in [
        ("secrets", "k", 3),
        (".", "a/.git/config", 3),
        (".", "keys/k", 3),
        ("real", "secrets/k", 3),
        (".", "fine", 0),
    ] {
        shell
            .journal(&format!(
                r#"--root {root} call --id {path} write_file '{{"path": "{path}", "content": ""}}'"#
            ))
            .exits(code);
    }
}

#[test]
fn allowed_program_offers_no_way_round_a_deny() {
    let shell = under(
        "rule = [{decision = 'allow', command = '{git,journal} *'}, {decision = 'deny', command = 'git clean *'}]",
    );
    for (line, expected) in [
        ("git -C . $V", "ask"),
        ("git --no-pager $V -f", "ask"),
        ("git log $V", "allow"),
        ("journal undo a", "deny"),
        ("journal --mode bypass call --id a create_dir -", "deny"),
        ("journal call --policy=x --id a create_dir -", "deny"),
        ("journal --root /tmp call --id a create_dir -", "ask"),
        ("journal inspect", "allow"),
    ] {
        let explained = shell.journal(&format!(
            r#"policy explain --json command '{{"argv": ["sh", "-c", "{line}"]}}'"#
        ));
        assert_eq!(explained.json()["decision"], expected, "{line}");
    }
    shell.journal("--mode plan undo a").exits(2).says("not judged");
}

#[test]
fn stored_check_that_todays_policy_denies_is_not_run() {
    let shell = Shell::new();
    shell.journal("run --id a --done-if 'touch checked' -- false").exits(6);
    shell.write("journal.toml", "rule = [{decision = 'allow', command = 'false'}, {decision = 'deny', command = 'touch *'}]");
    shell.journal("run --id a -- false").exits(6);
    assert!(!shell.cwd.join("checked").exists());
}

#[test]
fn command_that_was_given_input_is_not_resumed_without_it() {
    let shell = under("");
    shell.write("input", "new");
    shell.write("output", "old");
    shell.sh("journal run --id a -- tee output < input").exits(4).says("input");
    shell.journal("approve a").exits(0);
    shell.journal("resume a").exits(2).says("input");
    assert_eq!(shell.read("output"), "old");
    shell.sh("journal run --id a -- tee output < input").exits(0);
    assert_eq!(shell.read("output"), "new");
}
