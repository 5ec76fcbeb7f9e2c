//! Watching the log.

use std::io::{BufRead as _, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, SystemTime};

use action_journal::{Follow, Query};
use serde_json::{Value, json};

use crate::scene::done;
use crate::support::{AWAIT_GO, Shell};

/// Returns once it says that it is following.
fn follower(shell: &Shell, flags: &str) -> Child {
    let mut command = shell.command(&format!("inspect --follow {flags}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("following")));
    child
}

fn news(follow: &mut Follow<'_>) -> String {
    let updates = follow.map(Result::unwrap).map(|update| {
        let events: Vec<_> = update.events().iter().map(|event| event.name()).collect();
        format!("{}: {}", update.summary().id(), events.join(" "))
    });
    updates.collect::<Vec<_>>().join("; ")
}

#[test]
fn follower_prints_what_matches_from_now_on_and_ends_with_its_reader() {
    let shell = Shell::after("journal run --id old --session s1 -- true");
    let mut child = follower(&shell, "--json --session s1");
    shell.sh("journal run --id other -- true; journal run --id new --session s1 -- false").exits(6);

    let lines = BufReader::new(child.stdout.take().unwrap()).lines().take(2);
    let lines: Vec<Value> =
        lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    let facts = |line: &Value| json!([line["id"], line["tool"], line["state"], line["attempts"]]);
    assert_eq!(facts(&lines[0]), json!(["new", "command", "executing", 1]));
    assert_eq!(facts(&lines[1]), json!(["new", "command", "unknown", 1]));
    assert!(child.wait().unwrap().success());
}

#[test]
fn following_one_operation_ends_when_it_is_settled() {
    let shell = Shell::new();
    let (mut running, _) = shell.start(&format!("run --id slow -- sh -c 'echo; {AWAIT_GO}'"));
    let child = follower(&shell, "slow");
    shell.sh("journal run --id other -- true; touch go").exits(0);
    let text = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(text.contains("attempt 1 finished") && !text.contains("other"), "{text}");
    assert!(running.wait().unwrap().success());
}

#[test]
fn follower_of_one_operation_says_when_its_process_dies() {
    let shell = Shell::new();
    let line = format!("run --id slow -- sh -c 'echo; {AWAIT_GO}; kill -9 $PPID'");
    let (mut running, _) = shell.start(&line);
    let mut child = follower(&shell, "slow");
    shell.write("go", "");
    assert!(!running.wait().unwrap().success());
    let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("journal recover")));
    shell.journal("resolve slow failed --reason 'it did nothing'").exits(0);
    assert!(child.wait().unwrap().success());
}

#[test]
fn each_event_comes_once_through_new_segments_and_a_prune() {
    let shell = Shell::new();
    let (journal, inspector) = (shell.open(), shell.inspector());
    let run = |id: &str| done(&journal, id, json!("x".repeat(15_000)), json!(null));
    run("a");
    let mut all = inspector.follow(&Query::new().since(SystemTime::UNIX_EPOCH)).unwrap();
    assert_eq!(news(&mut all), "a: intent authorized executing; a: done");

    (0..30).for_each(|n| run(&n.to_string()));
    assert_eq!(all.by_ref().map(Result::unwrap).count(), 60);
    assert_eq!(journal.prune(Duration::ZERO).unwrap().operations(), 31);
    ["a", "b"].into_iter().for_each(run);
    assert_eq!(news(&mut all), "a: replayed; b: intent authorized executing; b: done");
    assert_eq!(news(&mut all), "");
}
