//! Timeouts, signals, and processes that outlive `journal run`. `windows.rs` has those of Windows.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{AWAIT_GO, Shell, eventually};

#[test]
fn surviving_child_is_ended_by_the_timeout_and_writes_no_marker() {
    let mut starts = vec!["", "trap \"\" TERM;"];
    starts.extend(cfg!(target_os = "linux").then_some("setsid"));
    for start in starts {
        let shell = Shell::new();
        shell.write("child", "echo $$ > pid; sleep 30; touch marker");
        shell
            .journal(&format!("run --id a --timeout 1s -- sh -c '({start} sh child &); sleep 30'"))
            .exits(6)
            .says("timeout");
        assert!(!shell.read("pid").is_empty() && !shell.is_running(), "{start}");
        assert!(!shell.cwd.join("marker").exists());
    }
}

#[test]
fn exit_0_after_the_timeout_is_not_done() {
    let shell = Shell::new();
    shell
        .journal("run --id a --timeout 300ms -- sh -c 'trap \"exit 0\" TERM; sleep 30 & wait'")
        .exits(6);
}

#[test]
fn orphan_keeps_the_operation_in_progress_by_its_lock_or_by_its_group() {
    for shed in ["", "exec 100<&-;"] {
        let shell = Shell::new();
        let script = format!(
            "{shed} exec env -i HOME=$HOME PATH=\"$PATH\" sh -c \"echo started; {AWAIT_GO}; echo x >> effects\""
        );
        let line =
            format!("run --id a --done-if 'test -e effects' --retry-if true -- bash -c '{script}'");
        let (mut run, _) = shell.start(&line);
        eventually(|| crate::store::stored(&shell.journal_path()).contains("\"spawned\""));
        run.kill().unwrap();
        run.wait().unwrap();

        shell.journal(&line).exits(5).says("still running");
        shell.journal("resolve a failed --reason impatience").exits(5).says("--force");
        assert_eq!(shell.journal("inspect a --json").json()["running"], true);
        shell.write("go", "");
        shell.journal(&line.replace("--id a", "--id a --wait 2m")).exits(0).says("replay");
        assert_eq!(shell.read("effects"), "x\n");
    }
}

#[test]
fn listed_exit_code_says_nothing_of_a_child_that_was_left_running() {
    let shell = Shell::new();
    let line =
        format!("run --id a --failed-on 3 -- sh -c 'echo x >> effects; ({AWAIT_GO}) & exit 3'");
    shell.journal(&line).exits(6).says("left processes running");
    shell.journal(&line).exits(5);
    shell.write("go", "");
    shell.journal(&line.replace("--id a", "--id a --wait 2m")).exits(6);
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn exit_0_is_done_at_once_and_a_server_left_running_lives_on() {
    let shell = Shell::new();
    let line =
        format!("run --id a -- sh -c '({AWAIT_GO}; echo serving; touch alive) & echo started'");
    assert_eq!(shell.journal(&line).exits(0).text(), "started\n");
    shell.journal(&line).exits(0).says("replay");
    shell.write("go", "");
    eventually(|| shell.cwd.join("alive").exists());
}

#[test]
fn signal_is_forwarded_and_the_outcome_recorded_and_then_the_process_dies_of_it() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT] {
        let (shell, number) = (Shell::new(), signal.as_raw());
        let (mut run, _) = shell.start(&format!(
            "run --id a -- sh -c 'ulimit -c 0; trap \"touch got; exit 9\" {number}; echo ready; {AWAIT_GO}'"
        ));
        kill_process(Pid::from_child(&run), signal).unwrap();
        assert_eq!(run.wait().unwrap().signal(), Some(number));
        assert!(shell.cwd.join("got").exists());
        assert_eq!(shell.journal("inspect a --json").json()["result"]["exit_code"], 9);
    }
}

#[test]
fn call_and_resume_and_a_waiting_call_die_of_the_signal_too() {
    let shell = Shell::new();
    let argv = r#"'{"argv": ["sh", "-c", "kill -INT $PPID; exec sleep 30"]}'"#;
    shell.journal(&format!("--mode default call --id b command {argv}")).exits(4);
    shell.journal("approve b").exits(0);
    for (id, line) in [("a", format!("call --id a command {argv}")), ("b", "resume b".to_owned())] {
        assert_eq!(shell.command(&line).output().unwrap().status.signal(), Some(libc::SIGINT));
        assert_eq!(shell.journal(&format!("inspect {id} --json")).json()["state"], "unknown");
    }

    let mut waiting = shell
        .command("--mode default run --id c --wait 2m -- true")
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| shell.journal("inspect c").code == 0);
    kill_process(Pid::from_child(&waiting), Signal::INT).unwrap();
    assert_eq!(waiting.wait().unwrap().signal(), Some(libc::SIGINT));
}

#[test]
fn interrupted_recovery_ends_the_check_that_it_was_running() {
    let shell = Shell::new();
    let check = "echo $$ > pid; kill -INT $PPID; exec sleep 30";
    shell.journal(&format!("run --id a --done-if '{check}' -- false")).exits(6);
    assert_eq!(shell.command("recover").output().unwrap().status.signal(), Some(libc::SIGINT));
    assert!(!shell.is_running());
    assert_eq!(shell.journal("inspect a --json").json()["state"], "unknown");
}

#[test]
fn hang_up_that_nohup_ignores_stays_ignored() {
    let shell = Shell::new();
    shell.sh("nohup journal run --id a -- sh -c 'kill -HUP $PPID $$; sleep 0.1'").exits(0);
}

#[test]
fn exit_code_in_answer_to_a_signal_is_neither_failed_nor_done() {
    for code in [0, 1] {
        let shell = Shell::new();
        let (mut run, _) = shell.start(&format!(
            "run --id a --failed-on 1 -- sh -c 'trap \"exit {code}\" TERM; echo ready; {AWAIT_GO}'"
        ));
        kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
        run.wait().unwrap();
        assert_eq!(shell.journal("inspect a --json").json()["state"], "unknown");
    }
}

#[test]
fn stalled_reader_holds_up_neither_the_outcome_nor_a_timeout_nor_a_signal() {
    let shell = Shell::new();
    let (mut run, _) = shell.start("run --id a -- sh -c 'yes | head -c 100000'");
    eventually(|| shell.journal("inspect a --json").json()["state"] == "done");
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert_eq!(run.wait().unwrap().signal(), Some(libc::SIGTERM));

    let (mut run, _) = shell.start("run --id b --timeout 200ms -- yes");
    assert_eq!(run.wait().unwrap().code(), Some(6));
}

#[test]
fn odd_inheritance_does_not_break_commands() {
    let shell = Shell::new();
    for (id, setting) in [("a", "trap '' CHLD"), ("b", "ulimit -n 64")] {
        let script = format!("{setting}; exec journal run --id {id} -- true");
        assert!(
            shell.program("bash").args(["-c", &script]).output().unwrap().status.success(),
            "{setting}"
        );
    }
}

#[test]
fn helper_that_ends_just_after_a_failed_program_leaves_no_doubt() {
    let line = "run --id a --failed-on 3 -- sh -c 'sleep 0.1 >/dev/null 2>&1 & exit 3'";
    Shell::new().journal(line).exits(1);
}
