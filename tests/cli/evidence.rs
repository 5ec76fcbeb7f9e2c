//! What lets a command that did not succeed run again.

use crate::support::Shell;

/// Has its effect, and then fails unless the file `ok` exists.
const FLAKY: &str = "-- sh -c 'echo x >> effects; test -e ok || exit 3'";

#[test]
fn nonzero_exit_is_unknown_until_a_person_says() {
    let shell = Shell::new();
    for _ in 0..2 {
        shell.journal(&format!("run --id a {FLAKY}")).exits(6).says("exited 3");
    }
    shell.journal("recover").exits(6);
    assert_eq!(shell.read("effects"), "x\n");
    shell.journal("resolve a failed --reason 'taken back by hand'").exits(0);
    shell.write("ok", "");
    shell.journal(&format!("run --id a {FLAKY}")).exits(0);
    assert_eq!(shell.read("effects"), "x\nx\n");
}

#[test]
fn suggested_command_can_be_pasted_whatever_the_id() {
    let shell = Shell::new();
    for id in ["a b'; touch pwned; $(x)", "-x", "退款"] {
        let ran: crate::support::Ran = shell
            .command("--journal 'my journal' run")
            .args([&format!("--id={id}"), "false"])
            .output()
            .unwrap()
            .into();
        shell.sh(ran.exits(6).stderr.lines().last().unwrap()).exits(0);
    }
    shell.journal("--journal 'my journal' recover").exits(0).says("nothing to recover");
    assert!(!shell.cwd.join("pwned").exists());
}

#[test]
fn listed_exit_code_and_missing_program_are_failed() {
    let shell = Shell::new();
    for _ in 0..2 {
        shell.journal(&format!("run --id a --failed-on 2,3 {FLAKY}")).exits(1);
    }
    assert_eq!(shell.read("effects"), "x\nx\n");
    shell.journal(&format!("run --id b --failed-on 2 {FLAKY}")).exits(6);
    shell.journal("run --id c -- no-such-program").exits(1).says("cannot start");
    shell.journal("run --id c -- true").exits(0);
}

#[test]
fn stored_done_if_runs_in_the_commands_folder_and_never_under_inspect() {
    let shell = Shell::new();
    shell
        .journal(&format!("run --id a --done-if 'touch asked && grep -q x effects' {FLAKY}"))
        .exits(6);
    shell.journal("inspect a").exits(0);
    assert!(!shell.cwd.join("asked").exists());
    assert!(shell.sh("cd / && journal recover --dry-run").exits(0).text().contains("done"));
    assert_eq!(shell.journal("inspect a --json").json()["state"], "unknown");
    assert_eq!(shell.sh("cd / && journal recover --json").exits(0).json()["state"], "done");
    shell.journal(&format!("run --id a {FLAKY}")).exits(0).says("replay");
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn check_that_fails_proves_nothing() {
    let shell = Shell::new();
    for checks in [
        "",
        "--done-if false",
        "--retry-if false",
        &format!("--done-if '{}' --retry-if true", shell.line("kill -9 $$")),
        "--done-if false --retry-if no-such-program",
        "--done-if no-such-program --retry-if true",
    ] {
        shell.journal(&format!("run --id a {checks} {FLAKY}")).exits(6);
    }
    shell.journal(&format!("run --id a --retry-if '' {FLAKY}")).exits(2);
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn retry_if_is_believed_only_after_the_settle_time() {
    let shell = Shell::new();
    for _ in 0..2 {
        shell.journal(&format!("run --id a --retry-if true --settle 1h {FLAKY}")).exits(6);
    }
    shell.journal("recover").exits(6);
    assert_eq!(shell.read("effects"), "x\n");
    shell.write("ok", "");
    shell.journal(&format!("run --id a --settle 300ms --wait 2m {FLAKY}")).exits(0);
    assert_eq!(shell.read("effects"), "x\nx\n");
}

#[test]
fn idempotent_repeat_gets_the_same_key() {
    let shell = Shell::new();
    for flag in ["", "--idempotent", "--idempotent=1d", "--idempotent=0s"] {
        shell
            .journal(&format!(
                "run --id a {flag} -- sh -c 'echo $ACTION_JOURNAL_IDEMPOTENCY_KEY >> keys; false'"
            ))
            .exits(6)
            .says(if ["", "--idempotent=0s"].contains(&flag) {
                "resolve"
            } else {
                "retry is safe"
            });
    }
    let key =
        shell.journal("inspect a --json").json()["idempotency_key"].as_str().unwrap().to_owned();
    assert_eq!(shell.read("keys"), format!("{key}\n").repeat(3));
}

/// The request is still on its way when the sender is ended, and the check finds nothing yet.
#[test]
fn request_that_lands_after_the_timeout_is_not_sent_again_by_default() {
    let shell = Shell::new();
    let checks = "--done-if 'test -e landed' --retry-if 'test ! -e landed'";
    let line = format!("run --id a --timeout 1s {checks} -- sh -c 'echo x >> sent; sleep 30'");
    shell.journal(&line).exits(6).says("timeout");
    shell.journal(&line).exits(6).says("settle time of 60s");
    shell.journal("recover").exits(6);
    shell.write("landed", "");
    shell.journal(&line).exits(0);
    assert_eq!(shell.read("sent"), "x\n");
}

#[test]
fn settle_time_of_zero_is_kept_with_the_attempt_and_can_come_with_the_repeat() {
    for (first, second) in [("--settle 0", ""), ("", "--settle 0")] {
        let shell = Shell::new();
        shell.journal(&format!("run --id a --retry-if true {first} {FLAKY}")).exits(6);
        shell.write("ok", "");
        shell.journal(&format!("run --id a {second} {FLAKY}")).exits(0);
        assert_eq!(shell.read("effects"), "x\nx\n");
    }
}

#[test]
fn call_within_the_settle_time_says_how_long_to_wait() {
    let shell = Shell::new();
    shell.journal("run --id a --retry-if true --settle 1h -- false").exits(6);
    for flags in ["", "--retry-if true"] {
        shell.journal(&format!("run --id a {flags} -- false")).exits(6).says("`--wait 60m`");
    }
    shell.journal("run --id a --settle 2h -- false").exits(6).says("`--wait 120m`");
    for line in ["run --id b -- false", "run --id c --retry-if false --settle 0 -- false"] {
        assert!(!shell.journal(line).exits(6).stderr.contains("--wait"));
    }
}
