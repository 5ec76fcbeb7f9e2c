//! `journal run --longest-run`

use crate::support::{AWAIT_GO, Shell, eventually};

/// It ignores `SIGTERM`, and acts only once the file `go` appears.
fn stubborn(shell: &Shell) {
    let script = format!("trap '' TERM; echo $$ >pid; echo started; {AWAIT_GO}; touch effect");
    shell.write("stubborn", &script);
}

#[test]
fn command_is_killed_at_the_end_of_its_longest_run() {
    let shell = Shell::new();
    stubborn(&shell);
    shell.journal("run --id a --longest-run 1s -- sh stubborn").exits(6).says("longest run");
    assert!(!shell.is_running());
    shell.journal("run --id b --longest-run 0 -- true").exits(2).says("above zero");
}

#[test]
fn command_is_killed_even_if_journal_run_was_killed_first() {
    let shell = Shell::new();
    stubborn(&shell);
    let (mut executor, _) = shell.start("run --id a --longest-run 1s -- sh stubborn");
    executor.kill().unwrap();
    executor.wait().unwrap();
    eventually(|| !shell.is_running());
}

#[test]
fn process_that_a_failed_command_leaves_behind_is_killed_too() {
    let shell = Shell::new();
    stubborn(&shell);
    let line = "sh stubborn >/dev/null 2>&1 & until [ -s pid ]; do sleep 0.01; done; exit 1";
    shell.journal(&format!("run --id a --longest-run 1s -- sh -c '{line}'")).exits(6);
    eventually(|| !shell.is_running());
}

#[test]
fn approved_command_keeps_its_longest_run_when_it_is_resumed() {
    let shell = Shell::new();
    stubborn(&shell);
    shell.write("ask.toml", "");
    shell.journal("--policy ask.toml run --id a --longest-run 1s -- sh stubborn").exits(4);
    shell.journal("approve a").exits(0);
    shell.journal("resume a").exits(6).says("longest run");
}
