//! A journal that was written on one system opens on another.
//!
//! `scripts/test-windows` runs the first test on Linux and under Wine, and then the second on both.
//! They meet in the folder `TEST_EXCHANGE`.

use std::fs;
use std::path::{Path, PathBuf};

use action_journal::{Journal, Operation, Outcome};
use serde_json::json;

use crate::support::{KILL_JOURNAL, KILLED, Ran, Shell, as_recorded, listing, per_system};

/// `sh` and `cmd` read these alike. Whoever runs them leaves a file behind, and gets a yes.
const CHECKS: &str = "--settle 0 --done-if 'echo asked > asked' --retry-if 'echo asked > asked'";

fn exchange() -> PathBuf {
    std::path::absolute(std::env::var_os("TEST_EXCHANGE").unwrap()).unwrap()
}

fn journal(shell: &Shell, place: &Path, folder: &Path, line: &str) -> Ran {
    shell.command(line).env("ACTION_JOURNAL", place).current_dir(folder).output().unwrap().into()
}

fn refund(place: &Path, order: u32, reply: Result<String, &str>) -> Outcome<String> {
    let call = Operation::new(format!("refund:{order}"), "refund", &json!({ "order": order }));
    Journal::open(place).unwrap().run(call.unwrap(), |_| Ok(reply?)).unwrap()
}

/// It is too long to be kept in its record.
fn receipt() -> String {
    "re_1 退款\r\n".repeat(3000)
}

/// Each ID, its call, and the exit code of that call.
fn calls() -> [(&'static str, String, i32); 5] {
    let command =
        |flags: &str, end: &str| format!("run {flags} -- sh -c 'echo x >> effects; {end}'");
    [
        ("sent", command("--undo-with 'echo undone > undone'", "true"), 0),
        ("failed", command(CHECKS, "exit 3"), 6),
        ("killed", command(CHECKS, KILL_JOURNAL), KILLED),
        ("approved", command("--mode default", "true"), 4),
        ("cut", r#"call create_file '{"path": "cut", "content": "x"}'"#.to_owned(), 0),
    ]
}

fn with_id(id: &str, call: &str) -> String {
    call.replacen(' ', &format!(" --id {id} "), 1)
}

/// Leaves the journal as if its process had died just before writing its last record.
fn lose_last_record(place: &Path) {
    let segment = place.join("log/0000000001.log");
    let mut log = fs::read(&segment).unwrap();
    let start = (0..log.len()).rev().filter(|&at| log[at] == b'\n').nth(1).unwrap() + 1;
    log[start..].fill(0);
    fs::write(segment, log).unwrap();
    fs::remove_file(place.join("durable")).unwrap();
    let _ = fs::remove_dir_all(place.join("index"));
}

#[test]
#[ignore = "scripts/test-windows runs it"]
fn writes_a_journal_for_the_other_system() {
    let (shell, ours) = (Shell::new(), exchange().join(per_system("unix", "windows")));
    let (place, root) = (ours.join("journal"), ours.join("ws"));
    fs::create_dir_all(&root).unwrap();
    fs::write(ours.join("root"), as_recorded(&root).to_str().unwrap()).unwrap();
    assert_eq!(refund(&place, 1, Ok(receipt())).name(), "done");
    assert_eq!(refund(&place, 2, Err("timed out")).name(), "unknown");
    for (id, call, code) in calls() {
        journal(&shell, &place, &root, &with_id(id, &call)).exits(code);
    }
    lose_last_record(&place);
    journal(&shell, &place, &root, "approve approved").exits(0);
    assert_eq!(journal(&shell, &place, &root, "inspect cut --json").json()["state"], "executing");

    let files = |line| journal(&shell, &ours.join("files"), &root, line).exits(0);
    files(r#"call --id made create_file '{"path": "made", "content": "x"}'"#);
    files("run --id tracked --track -- sh -c 'printf x > tracked'");
}

#[test]
#[ignore = "scripts/test-windows runs it"]
fn journal_of_the_other_system_replays_and_nothing_in_it_is_judged_by_files_here() {
    let (shell, theirs) = (Shell::new(), exchange().join(per_system("windows", "unix")));
    let place = theirs.join("journal");
    // What their root would be, if it were read as a path of this system.
    let lookalike = exchange().join(fs::read_to_string(theirs.join("root")).unwrap());
    fs::create_dir_all(&lookalike).unwrap();
    for name in ["cut", "made", "tracked"].map(|it| lookalike.join(it)) {
        name.exists().then_some(()).or_else(|| fs::write(name, "x").ok()).unwrap();
    }
    let before = listing(&lookalike);
    let run = |line: &str| journal(&shell, &place, &exchange(), line);

    run("verify").exits(0);
    let Outcome::Done(done) = refund(&place, 1, Err("it ran again")) else { panic!() };
    assert!(done.replayed() && *done.value().unwrap() == receipt());
    assert_eq!(refund(&place, 2, Ok("it ran again".into())).name(), "unknown");

    run("recover").exits(6);
    let resumed = run("resume approved");
    assert_ne!(resumed.code, 0, "{resumed:?}");
    let undone = run("undo sent");
    assert_ne!(undone.code, 0, "{undone:?}");
    for (id, call, _) in calls().into_iter().filter(|(id, ..)| *id != "approved") {
        // The folder is part of the call, so a repeat from here is another call.
        journal(&shell, &place, &shell.cwd, &with_id(id, &call)).exits(7);
        let story = run(&format!("inspect {id} --json")).exits(0).json();
        let is_in_doubt = story["state"] == "unknown" || story["state"] == "executing";
        assert!(is_in_doubt == (id != "sent") && story["attempts"] == 1, "{story}");
    }
    for id in ["made", "tracked"] {
        let undone = journal(&shell, &theirs.join("files"), &exchange(), &format!("undo {id}"));
        assert_ne!(undone.code, 0, "{undone:?}");
    }
    assert_eq!((listing(&lookalike), listing(&shell.cwd)), (before, String::new()));

    for id in ["failed", "killed", "cut"] {
        run(&format!("resolve {id} done --reason looked --force")).exits(0);
    }
    journal(&shell, &place, &shell.cwd, "run --id new -- true").exits(0);
    run("prune --older-than 0s").exits(0);
    run("verify").exits(0);
}
