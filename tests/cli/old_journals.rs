//! A journal written by a release opens whole in every later one.
//!
//! `tests/fixtures` has some for each released format. They are never made again, and a change that
//! fails here needs a migration.

use std::fs;
use std::path::Path;

use crate::support::{Shell, paths_below, per_system};

/// Where the fixtures' operations ran. It is part of their fingerprints, and need not exist.
const ROOT: &str = "--root /tmp/action-journal-fixture";

fn fixture(name: &str) -> Shell {
    let shell = Shell::new();
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    fs::create_dir_all(shell.journal_path()).unwrap();
    for path in paths_below(&from) {
        let to = shell.journal_path().join(path.strip_prefix(&from).unwrap());
        if path.is_dir() { fs::create_dir(to) } else { fs::copy(path, to).map(drop) }.unwrap();
    }
    shell
}

/// Repeats a call of a fixture, which must exit with `code` and say `text`. Returns its output.
/// Windows has no name for the fixtures' root, so there the call is another one, and a conflict.
#[track_caller]
fn repeat(shell: &Shell, line: &str, code: i32, text: &str) -> Option<String> {
    let ran = shell.journal(&format!("{ROOT} {line}"));
    if cfg!(windows) {
        ran.exits(7).says("with other arguments");
        return None;
    }
    Some(ran.exits(code).says(text).text())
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
    repeat(&shell, "run --id pruned -- echo pruned", 0, "replay");
    journal("run --id pruned -- true").exits(7);
    journal("run --id lost -- true").exits(6);
    let output = repeat(&shell, "run --id later -- echo later", 0, "replay");
    assert!(output.is_none_or(|text| text == "later\n"));
    assert_eq!(shell.journal("verify --json").exits(0).json()["gaps"].as_array().unwrap().len(), 2);
    shell.journal("run --id new -- true").exits(0);
    shell.journal("prune --older-than 0s").exits(0);
}

#[test]
fn format_1_repeats_nothing_and_takes_new_work() {
    let shell = fixture("format-1");
    let output = repeat(&shell, "run --id done -- seq 9999", 0, "replay");
    assert!(output.is_none_or(|text| text.lines().count() == 9999));
    let create = r#"call --id create create_file '{"path": "d/a", "content": "one"}'"#;
    repeat(&shell, create, 0, "replay");
    repeat(&shell, "run --id unknown -- false", 6, "unknown");
    // A call that differs from a denied one is put to a person.
    let denied = shell.journal(&format!("{ROOT} run --id denied -- true"));
    denied.exits(per_system(3, 4)).says(per_system("not today", "has denied this"));
    assert_eq!(shell.journal("grant list --json").json()["uses_left"], 1);
    // Windows does not take the files of another system for missing ones.
    let report = shell.journal("verify").exits(per_system(1, 0)).text();
    assert_eq!(report.contains("d/a is missing"), cfg!(unix));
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
    repeat(&shell, "run --id pruned -- echo pruned", 0, "replay");
    shell.journal(&format!("{ROOT} run --id pruned -- true")).exits(7);
}

#[test]
fn format_2_protects_each_id_in_its_packs() {
    let shell = fixture("format-2");
    insta::assert_snapshot!(stories(&shell));
    let journal = |line: &str| shell.journal(&format!("{ROOT} {line}"));
    for id in ["first", "second", "last"] {
        repeat(&shell, &format!("run --id {id} -- echo {id}"), 0, "replay");
        journal(&format!("run --id {id} -- true")).exits(7);
    }
    repeat(&shell, "run --id unknown -- false", 6, "unknown");
    shell.journal("verify").exits(0);
}
