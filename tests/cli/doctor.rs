//! `journal doctor`. `tests/kills` makes the file system fail, and `tests/postgres` a server.

use serde_json::Value;

use crate::support::{Shell, paths_below, per_system};

/// The checks that fail, each with its message and its hint.
fn failures(shell: &Shell) -> String {
    let ran = shell.journal("doctor --json");
    let all = ran.text();
    let all = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let failed = all.filter(|finding| finding["result"] == "fail");
    let failed = failed.map(|it| format!("{}: {} {}\n", it["check"], it["message"], it["hint"]));
    let failed = failed.collect::<String>().replace('"', "");
    ran.exits(i32::from(!failed.is_empty()));
    failed
}

fn with_journal() -> Shell {
    let shell = Shell::new();
    shell.journal("run --id a -- true").exits(0);
    shell
}

#[test]
fn sound_or_missing_journal_passes_and_is_left_as_it_is() {
    let shell = Shell::new();
    assert!(shell.journal("doctor").exits(0).text().contains("there is no journal"));
    shell.journal("status").exits(2);

    shell.journal("run --id a -- true").exits(0);
    let state = || (paths_below(&shell.home), shell.journal("verify").exits(0).text());
    let before = state();
    assert_eq!(failures(&shell), "");
    assert_eq!(state(), before);
}

#[test]
#[cfg(unix)]
fn wrong_permissions_fail_and_the_hint_mends_them_in_a_folder() {
    let shell = with_journal();
    let journal = shell.journal_path().display().to_string();
    let mut breakages = vec![
        ("chmod -R a+rX .", "any user may read"),
        ("chmod 777 .", "any user may change"),
        ("chmod 400 durable", "closed to its own owner"),
    ];
    if rustix::process::geteuid().is_root() {
        breakages.push(("chown 4321 durable", "belongs to user 4321"));
    }
    for (breakage, finding) in breakages {
        shell.sh(&format!("cd {journal}; {breakage}")).exits(0);
        let failed = failures(&shell);
        assert!(failed.starts_with("permissions: ") && failed.contains(finding), "{failed}");
        shell.sh(failed.split('`').nth(1).unwrap()).exits(0);
        assert_eq!(failures(&shell), "", "{breakage}");
    }
}

#[test]
fn process_that_is_stuck_holding_the_log_fails_in_a_folder() {
    let shell = with_journal();
    let log = shell.journal_path().join(per_system("log", "log/.journal-lock"));
    let log = std::fs::File::open(log).unwrap();
    log.lock().unwrap();
    assert!(failures(&shell).starts_with("append lock: "));
}

#[test]
fn backup_damage_and_a_folder_of_other_files_fail_in_a_folder() {
    let shell = with_journal();
    shell.journal("backup copy").exits(0);
    assert!(shell.journal("--journal copy doctor").exits(1).text().contains("--accept-loss"));
    assert!(shell.journal("--journal . doctor").exits(1).text().contains("not a journal"));

    let segment = shell.journal_path().join("log/0000000001.log");
    let log = std::fs::read_to_string(&segment).unwrap();
    std::fs::write(&segment, log.replacen("true", "TRUE", 1)).unwrap();
    assert!(failures(&shell).starts_with("journal: the journal is damaged"));
}
