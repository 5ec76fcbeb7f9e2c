//! A journal written by a release opens whole in every later one.
//!
//! `tests/fixtures` has one for each released format. They are never made again, and a change that
//! fails here needs a migration.

use crate::support::Shell;

/// Where the fixtures' operations ran. It is part of their fingerprints, and need not exist.
const ROOT: &str = "--root /tmp/action-journal-fixture";

fn format_1() -> Shell {
    let shell = Shell::new();
    let (from, to) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1"), shell.journal_path());
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    assert!(shell.program("cp").args(["-R", from]).arg(to).status().unwrap().success());
    shell
}

#[test]
fn format_1_tells_the_same_stories() {
    let shell = format_1();
    let list = shell.journal("inspect --json").exits(0).text();
    let stories = list.lines().map(|line| {
        let id = serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].clone();
        let history = shell.journal(&format!("inspect --json {id}")).exits(0).json();
        let events: Vec<_> = history["events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["event"].as_str().unwrap())
            .collect();
        format!("{id} is {}: {}\n", history["state"], events.join(" "))
    });
    insta::assert_snapshot!(stories.collect::<String>());
}

#[test]
fn format_1_repeats_nothing_and_takes_new_work() {
    let shell = format_1();
    let journal = |line: &str| shell.journal(&format!("{ROOT} {line}"));
    assert_eq!(
        journal("run --id done -- seq 9999").exits(0).says("replay").text().lines().count(),
        9999
    );
    journal(r#"call --id create create_file '{"path": "d/a", "content": "one"}'"#)
        .exits(0)
        .says("replay");
    journal("run --id unknown -- false").exits(6);
    journal("run --id denied -- true").exits(3).says("not today");
    assert_eq!(shell.journal("grant list --json").json()["uses_left"], 1);
    assert!(shell.journal("verify").exits(1).text().contains("d/a is missing"));
    shell.journal("run --id new -- true").exits(0);
}
