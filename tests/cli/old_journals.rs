//! A journal written by a release opens whole in every later one.
//!
//! `tests/fixtures` has some for each released format. They are never made again, and a change that
//! fails here needs a migration.

use crate::support::Shell;

/// Where the fixtures' operations ran. It is part of their fingerprints, and need not exist.
const ROOT: &str = "--root /tmp/action-journal-fixture";

fn fixture(name: &str) -> Shell {
    let shell = Shell::new();
    let (from, to) =
        (format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR")), shell.journal_path());
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    assert!(shell.program("cp").args(["-R", &from]).arg(to).status().unwrap().success());
    shell
}

fn stories(shell: &Shell) -> String {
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
    stories.collect()
}

#[test]
fn format_1_tells_the_same_stories() {
    insta::assert_snapshot!(stories(&fixture("format-1")));
}

#[test]
fn format_1_that_was_pruned_and_repaired_still_protects_each_id() {
    let shell = fixture("format-1-rewritten");
    insta::assert_snapshot!(stories(&shell));
    let journal = |line: &str| shell.journal(&format!("{ROOT} {line}"));
    journal("run --id pruned -- echo pruned").exits(0).says("replay");
    journal("run --id pruned -- true").exits(7);
    journal("run --id lost -- true").exits(6);
    assert_eq!(journal("run --id later -- echo later").exits(0).says("replay").text(), "later\n");
    assert_eq!(shell.journal("verify --json").exits(0).json()["gaps"].as_array().unwrap().len(), 2);
    shell.journal("run --id new -- true").exits(0);
    shell.journal("prune --older-than 0s").exits(0);
}

#[test]
fn format_1_repeats_nothing_and_takes_new_work() {
    let shell = fixture("format-1");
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

#[test]
fn tombstones_of_format_1_are_packed_by_the_next_prune_and_still_protect_their_ids() {
    let shell = fixture("format-1-rewritten");
    let pruned = || shell.journal("inspect --json pruned").exits(0).json();
    let before = pruned();
    shell.journal("prune --older-than 0s").exits(0);
    assert_eq!(
        shell
            .sh(&format!(
                "grep -l '\"op\":\"pruned\"' {}/log/*.log",
                shell.journal_path().display()
            ))
            .text(),
        ""
    );
    assert_eq!(pruned(), before);
    shell.journal(&format!("{ROOT} run --id pruned -- echo pruned")).exits(0).says("replay");
    shell.journal(&format!("{ROOT} run --id pruned -- true")).exits(7);
}

#[test]
fn format_2_protects_each_id_in_its_packs() {
    let shell = fixture("format-2");
    insta::assert_snapshot!(stories(&shell));
    let journal = |line: &str| shell.journal(&format!("{ROOT} {line}"));
    for id in ["first", "second", "last"] {
        journal(&format!("run --id {id} -- echo {id}")).exits(0).says("replay");
        journal(&format!("run --id {id} -- true")).exits(7);
    }
    journal("run --id unknown -- false").exits(6);
    shell.journal("verify").exits(0);
}
