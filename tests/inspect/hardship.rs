//! Inspecting changes no byte, and works when little else does.

use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::process::CommandExt as _;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use action_journal::Query;
use serde_json::json;

use crate::scene::{A_BAD_NIGHT, VIEWS, done, json_lines};
use crate::support::{BINARY, Ran, Shell};

const SURVEY: &str = "cd; find . -type f -exec cksum {} + | sort; ls -lRi";

#[test]
fn no_view_changes_a_byte_or_runs_a_check_straight_after_a_crash_in_a_folder() {
    let shell = Shell::after(&A_BAD_NIGHT.replace("test -e deployed", "touch checked"));
    // The crash also tore the last record.
    let log = fs::read(shell.first_segment()).unwrap();
    let end = log.iter().position(|&byte| byte == 0).unwrap();
    fs::write(shell.first_segment(), [&log[..end], b"{\"seq\"", &log[end + 6..]].concat()).unwrap();

    let before = shell.sh(SURVEY).text();
    for line in VIEWS.into_iter().chain(["inspect deploy", "inspect edit --diff"]) {
        assert!(!shell.journal(line).exits(0).stdout.is_empty(), "{line}");
    }
    let inside = shell.first_segment().display().to_string();
    shell.journal(&format!("inspect --html {inside}")).exits(2).says("inside the journal");
    assert_eq!(shell.sh(SURVEY).text(), before);
}

#[test]
fn every_view_works_on_a_read_only_copy_without_the_files_or_the_locks_in_a_folder() {
    let (original, shell) = (Shell::after(A_BAD_NIGHT), Shell::new());
    let (from, conf) = (original.journal_path(), original.cwd.join("app.conf"));
    let copy = format!("cp -R {} copy; rm -r copy/locks; chmod -R a=rX copy", from.display());
    shell.sh(&copy).exits(0);
    drop(original);
    let binary = shell.home.join("journal");
    fs::hard_link(BINARY, &binary).or_else(|_| fs::copy(BINARY, &binary).map(drop)).unwrap();
    fs::set_permissions(&shell.home, fs::Permissions::from_mode(0o755)).unwrap();

    let path = format!("--path {}", conf.display());
    for line in VIEWS.into_iter().chain(["inspect edit --diff"]) {
        let mut command = shell.program(binary.to_str().unwrap());
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        command.args(["--journal", "copy"]).args(line.replace("--path .", &path).split(' '));
        let text = Ran::from(command.output().unwrap()).exits(0).text();
        assert!(text.contains("edit") || text.contains("refund:17"), "{line}: {text}");
    }
    shell.sh("chmod -R u+w copy").exits(0);
}

#[test]
fn every_view_of_a_damaged_journal_shows_the_rest_and_says_where_the_damage_is_in_a_folder() {
    let shell = Shell::after(A_BAD_NIGHT);
    let log = fs::read_to_string(shell.first_segment()).unwrap();
    shell.zero(log.find(r#""op":"tweak""#).unwrap(), 100);

    for line in VIEWS.into_iter().chain(["inspect edit --diff", "inspect tweak"]) {
        let text = shell.journal(line).exits(8).says("0000000001.log at offset").text();
        assert!(
            ["edit", "refund:17", "record is lost"].iter().any(|it| text.contains(it)),
            "{line}: {text}"
        );
    }
    assert_eq!(json_lines(&shell.journal("inspect --json").text()).len(), 13);
    let overview = shell.journal("inspect").text();
    assert!(overview.contains("13 operations can be read") && overview.contains("Unknown (1)"));
    // What was lost may be the very record that says that it ran.
    assert!(shell.journal("inspect stale").text().contains("more may have happened"));
    shell.journal("inspect never-heard-of").exits(8);
}

#[test]
fn views_beside_writers_and_a_pruner_miss_nothing_that_was_done_before() {
    let shell = Shell::new();
    let (journal, stop) = (shell.open(), AtomicBool::new(false));
    let run = |id: &str| done(&journal, id, json!(id), json!("x".repeat(17_000)));
    (0..20).for_each(|n| run(&format!("old-{n}")));

    let look = || {
        let inspector = shell.inspector();
        let old = inspector.operations(&Query::new().containing("old-")).map(Result::unwrap);
        assert_eq!(old.count(), 20);
        assert!(inspector.overview().unwrap().damage().is_none());
        assert!(inspector.page(&Query::new()).unwrap().damage().is_none());
        assert!(inspector.history("old-7").unwrap().damage().is_none());
        inspector.export_unmasked(std::io::sink()).unwrap();
    };
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                look();
            }
        });
        for n in 0..60 {
            run(&format!("new-{n}"));
            if n % 6 == 0 {
                journal.prune(Duration::ZERO).unwrap();
            }
        }
        stop.store(true, Ordering::Relaxed);
        reader.join().unwrap();
    });
    look();
}

/// Closing the journal indexes these 300 operations.
fn indexed() -> Shell {
    let shell = Shell::new();
    let journal = shell.open();
    (0..300).for_each(|n| done(&journal, &format!("op-{n}"), json!(n), json!(null)));
    shell
}

/// The look-ups would fail if they read any of what is zeroed here.
#[test]
fn overview_and_look_up_do_not_read_the_rest_of_history_in_a_folder() {
    let shell = indexed();
    shell.zero(8192, 4096);

    assert!(shell.journal("inspect").exits(0).text().starts_with("300 operations: 300 done\n"));
    shell.journal("inspect op-200").exits(0);
    shell.journal("inspect --all").exits(8);
}

#[test]
fn damage_that_verify_has_found_stops_new_effects_and_shows_in_the_overview_in_a_folder() {
    let shell = indexed();
    shell.zero(8192, 4096);
    shell.journal("verify").exits(8);
    shell.journal("inspect").exits(8);
    shell.journal("run --id new -- touch ran").exits(8);
    assert!(!shell.cwd.join("ran").exists());
}

#[test]
fn lost_outcome_is_not_told_as_a_crash_and_a_repair_keeps_what_is_needed_to_ask_about_it() {
    let shell = Shell::after("journal run --id pay -- echo receipt");
    let key = shell.journal("inspect pay --json").json()["idempotency_key"].clone();
    let log = fs::read_to_string(shell.first_segment()).unwrap();
    shell.zero(log.find(r#""event":"done""#).unwrap(), 4);
    let damaged = shell.journal("inspect pay").exits(8);
    assert!(!damaged.text().contains("died") && !damaged.stderr.contains("recover"), "{damaged:?}");

    shell.journal("repair --accept-loss").exits(6);
    let repaired = shell.journal("inspect pay --json").json();
    assert_eq!((&repaired["tool"], &repaired["idempotency_key"]), (&json!("command"), &key));
}

#[test]
fn junk_in_the_index_prints_no_panic_in_a_folder() {
    let shell = indexed();
    // With an entry that the index lacks, counting has to look that operation up.
    shell.journal("run --id later -- true").exits(0);
    for file in fs::read_dir(shell.journal_path().join("index")).unwrap() {
        let path = file.unwrap().path();
        let sound = fs::read(&path).unwrap();
        for start in (0..sound.len()).step_by(4096) {
            let mut junk = sound.clone();
            junk[start..].iter_mut().take(4096).for_each(|byte| *byte = 0xff);
            fs::write(&path, junk).unwrap();
            let ran = shell.journal("inspect").exits(0);
            assert!(ran.text().contains("301 done") && !ran.stderr.contains("panicked"), "{ran:?}");
        }
        fs::write(&path, sound).unwrap();
    }
}
