//! `journal watch`, with pagers that work, fail and hang.

use std::process::{Child, Stdio};

use serde_json::Value;

use crate::support::{KILL_JOURNAL, KILLED, Shell, eventually, per_system};

struct Watching(Child);

impl Drop for Watching {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn watch(shell: &Shell, flags: &str, command: &str) -> Watching {
    let mut watch = shell.command(&format!("watch --interval 20ms {flags} --exec"));
    let errors = std::fs::File::create(shell.cwd.join("errors")).unwrap();
    Watching(watch.arg(command).stdout(Stdio::null()).stderr(errors).spawn().unwrap())
}

/// The kind and the ID of each item that has been written whole to `pages`.
fn pages(shell: &Shell) -> Vec<String> {
    let text = shell.read("pages");
    let items = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    items.map(|item| format!("{} {}", item["kind"], item["id"]).replace('"', "")).collect()
}

fn lose(shell: &Shell, id: &str) {
    // While `watch` looks into an operation, a repeat has to wait for it.
    shell.journal(&format!("run --id {id} --wait 1m -- rmdir missing")).exits(6);
}

fn await_page(shell: &Shell, page: &str) {
    eventually(|| pages(shell).iter().any(|it| it == page));
}

#[test]
fn each_new_item_is_passed_on_once_however_often_it_is_retried() {
    let shell = Shell::new();
    lose(&shell, "before");
    let _watching = watch(&shell, "", "cat >> pages");
    await_page(&shell, "unknown before");
    for _retry in 0..2 {
        lose(&shell, "before");
        shell.journal("run --id before -- rmdir other").exits(7);
        await_page(&shell, "conflict before");
        shell.journal("--mode default run --id asked -- rmdir missing").exits(4);
        await_page(&shell, "awaiting_approval asked");
    }
    shell.journal("approve asked").exits(0);
    lose(&shell, "last");
    await_page(&shell, "unknown last");
    let once = ["unknown before", "conflict before", "awaiting_approval asked", "unknown last"];
    assert_eq!(pages(&shell), once);

    shell.journal("resolve last failed --reason looked").exits(0);
    lose(&shell, "last");
    eventually(|| pages(&shell).len() == 5);
}

#[test]
fn recovery_comes_first_so_that_only_what_it_cannot_settle_is_passed_on() {
    let shell = Shell::new();
    for (id, check) in [("proven", "test -e paid"), ("unproven", "test -e other")] {
        shell.journal(&format!(
            "run --id {id} --done-if '{check}' -- sh -c 'touch paid; {KILL_JOURNAL}'"
        ));
    }
    eventually(|| !shell.journal("status --short").text().contains("running"));
    for _cron in 0..2 {
        shell.journal("watch --once --exec 'cat >> pages'").exits(0);
    }
    assert_eq!(pages(&shell), ["unknown unproven"]);
    assert_eq!(shell.journal("inspect proven --json").json()["state"], "done");
}

#[test]
fn item_is_tried_again_after_a_failure_or_a_hang_and_holds_up_no_other() {
    let shell = Shell::new();
    ["hangs", "fails", "works"].iter().for_each(|id| lose(&shell, id));
    let pager = r#"read -r item
        [ -e mended ] || case $item in *hangs*) sleep 600;; *fails*) exit 3;; esac
        printf '%s\n' "$item" >> pages"#;
    let _watching =
        watch(&shell, per_system("--timeout 500ms", "--timeout 10s"), &shell.line(pager));
    await_page(&shell, "unknown works");
    eventually(|| ["timeout", "3"].iter().all(|why| shell.read("errors").contains(why)));
    shell.write("mended", "");
    await_page(&shell, "unknown hangs");
    await_page(&shell, "unknown fails");
}

#[test]
fn watcher_that_is_killed_during_a_delivery_or_is_down_for_a_while_loses_nothing() {
    let shell = Shell::new();
    lose(&shell, "a");
    let pager =
        shell.line(&format!("if [ -e mended ]; then cat >> pages; else {KILL_JOURNAL}; fi"));
    assert_eq!(watch(&shell, "", &pager).0.wait().unwrap().code().unwrap_or(-1), KILLED);
    shell.journal("run --id a -- rmdir other").exits(7);
    lose(&shell, "b");

    shell.write("mended", "");
    for _restart in 0..2 {
        shell.journal(&format!("watch --once --exec '{pager}'")).exits(0);
        assert_eq!(pages(&shell), ["unknown a", "unknown b", "conflict a"]);
    }
    // Another pager has heard nothing yet.
    shell.journal("watch --once --exec 'exit 3'").exits(1).says("not delivered");
}

#[test]
fn watching_outlasts_a_prune_and_a_journal_that_is_away_in_a_folder() {
    let shell = Shell::new();
    shell.journal("watch").exits(2).says("no journal");
    shell.journal("run --id old -- true").exits(0);
    lose(&shell, "a");
    shell.journal("watch --exec ' '").exits(2);
    let _watching = watch(&shell, "", "cat >> pages");
    await_page(&shell, "unknown a");
    shell.journal("prune --older-than 0").exits(0);

    let away = crate::support::as_recorded(&shell.home.join("away"));
    // Windows moves no folder while a file in it is open.
    eventually(|| std::fs::rename(shell.journal_path(), &away).is_ok());
    eventually(|| shell.read("errors").contains("no journal"));
    shell.journal(&format!("--journal {} run --id b -- rmdir missing", away.display())).exits(6);
    shell.journal(&format!("--journal {} run --id old -- false", away.display())).exits(7);
    std::fs::rename(&away, shell.journal_path()).unwrap();
    await_page(&shell, "conflict old");
    await_page(&shell, "unknown b");
    assert_eq!(pages(&shell).len(), 3);
}

#[test]
fn without_a_command_it_prints_and_ends_with_its_reader() {
    let shell = Shell::new();
    lose(&shell, "a");
    let printed = shell.bash("set -o pipefail; journal watch | head -1").exits(0).text();
    assert!(printed.contains("\"a\" has an unknown outcome"), "{printed}");
}

#[test]
fn each_reopening_is_a_new_item_with_a_key_of_its_own() {
    let shell = Shell::new();
    let round = || shell.journal("watch --once --exec cat").exits(0);
    lose(&shell, "a");
    let mut keys = vec![round().json()["key"].take()];
    for _reopening in 0..2 {
        shell.journal("resolve a done --reason r").exits(0);
        shell.journal("reopen a --reason r").exits(0);
        let key = round().json()["key"].take();
        assert!(!keys.contains(&key), "{key}");
        keys.push(key);
        lose(&shell, "a");
        assert_eq!(round().text(), "");
    }
    // Without a command, nothing is remembered.
    for _round in 0..2 {
        assert_eq!(shell.journal("watch --once --json").json()["key"], keys[2]);
    }
}
