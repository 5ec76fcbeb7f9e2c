//! What is left for a person, and how they answer.

use super::{DIE, SEPARATOR, lacks};
use crate::support::Shell;

/// The IDs that `journal recover` says need a person.
fn listed(shell: &Shell) -> Vec<String> {
    let id = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].to_string();
    let mut ids: Vec<_> = shell.journal("recover --json").text().lines().map(id).collect();
    ids.sort();
    ids.iter().map(|id| id.trim_matches('"').split(':').take(1).collect()).collect()
}

#[test]
fn program_that_only_reads_is_failed_and_its_repeat_runs() {
    let shell = Shell::new();
    shell.write("notes", "");
    let lines = ["run --id a -- grep word notes", "run --id b -- sh -c 'cat notes | grep word'"];
    lines.iter().for_each(|line| _ = shell.journal(line).exits(1).says("only reads"));
    shell.journal("run --id c --timeout 100ms -- tail -f notes").exits(1);
    shell.write("notes", "word\n");
    lines.iter().for_each(|line| assert_eq!(shell.journal(line).exits(0).text(), "word\n"));

    shell.script("bin/grep", "echo x >> effects; exit 1");
    if cfg!(windows) {
        // It must be found before `grep.exe`, since a compiled program is taken for the real one.
        std::fs::create_dir(shell.cwd.join("first")).unwrap();
        shell.write("first/grep.cmd", "@sh bin/grep");
    }
    let sort = (!lacks("sort")).then_some("sort -o out absent");
    for (n, line) in
        ["bin/grep a", "sh -c 'grep a notes > out'"].into_iter().chain(sort).enumerate()
    {
        shell.journal(&format!("run --id {n} -- {line}")).exits(6);
    }
    let search = format!("PATH=\"$PWD/first{SEPARATOR}$PWD/bin{SEPARATOR}$PATH\"");
    for line in ["--id p -- grep a", "--id q -- sh -c 'cat notes | grep a'"] {
        (0..2).for_each(|_| _ = shell.sh(&format!("{search} journal run {line}")).exits(6));
    }
    // The tests' shell for Windows cannot start a batch file.
    assert_eq!(shell.read("effects"), "x\n".repeat(if cfg!(windows) { 2 } else { 3 }));
}

#[test]
fn failing_tests_and_errors_under_a_new_id_are_history_and_real_doubt_is_listed() {
    let shell = Shell::new();
    shell.script("bin/pytest", "echo x >> runs; echo 'test_timeout failed' >&2; ${1:-exit 1}");
    shell.script("bin/make", "exit 2");
    shell.script("tool", "echo \"$1\" >&2; exit 3");
    for line in [
        "run --id tests -- bin/pytest",
        "run --id built -- bin/make build test -j 4 CC=cc",
        "run --id piped -- sh -c 'cd . && bin/pytest > log'",
        "run --always-new -- ./tool 'no such order'",
        r#"call --always-new command '{"argv": ["./tool"]}'"#,
    ] {
        shell.journal(line).exits(6);
    }
    shell.journal("run --id tests -- bin/pytest").exits(6).says("nothing ran this time");
    assert_eq!((listed(&shell), shell.read("runs")), (vec![], "x\nx\n".to_owned()));

    for line in [
        "run --id business -- ./tool 'no such order'",
        "run --id deployed -- bin/make build deploy",
        "run --id hung --timeout 100ms -- bin/pytest 'sleep 60'",
        &format!("run --id killed -- bin/pytest '{DIE}'"),
        "run --always-new -- ./tool 'connection reset by peer'",
    ] {
        shell.journal(line).exits(6);
    }
    assert_eq!(listed(&shell), ["business", "deployed", "hung", "killed", "run"]);
}

#[test]
fn again_runs_an_unknown_command_once_more_and_never_a_done_one() {
    let shell = Shell::new();
    shell.script("pay", "echo x >> runs; test -e ok");
    let again = "run --id a --again 'the bank shows nothing' -- ./pay";
    for (line, runs) in [(again, 1), ("run --id a -- ./pay", 1), (again, 2)] {
        shell.journal(line).exits(6);
        assert_eq!(shell.read("runs").lines().count(), runs);
    }
    shell.journal("run --id a --again ' ' -- ./pay").exits(2);
    shell.write("ok", "");
    (0..2).for_each(|_| _ = shell.journal(&format!("{again} corrected")).exits(0));
    assert_eq!(shell.read("runs").lines().count(), 3);
    assert!(shell.journal("inspect a").text().contains("the bank shows nothing"));

    shell.journal("run --id b --done-if true -- false").exits(6);
    shell.journal("run --id b --again 'a wrong guess' -- false").exits(0).says("replay");

    shell.journal("run --id c --done-if true -- false").exits(6);
    shell.journal("run --id c --again 'a wrong guess' -- ./pay corrected").exits(7);
    shell.journal("run --id d --retry-if true --settle 0 -- false").exits(6);
    shell.journal("run --id d --again 'a right guess' -- ./pay corrected").exits(0);
    assert_eq!(shell.read("runs").lines().count(), 4);
}

#[test]
#[cfg(unix)]
fn person_at_a_terminal_is_offered_the_choices() {
    for (answers, code, state, runs) in
        [(&["y"][..], 0, "done", 1), (&["n"], 1, "failed", 1), (&["r", ""], 6, "unknown", 2)]
    {
        let shell = Shell::new();
        shell.script("pay", "echo x >> runs; exit 3");
        let mut command = shell.program("sh");
        command
            .args(["-c", "journal run --id a -- ./pay; echo \"code $?\""])
            .stdin(std::process::Stdio::inherit());
        let mut terminal = rexpect::session::spawn_command(command, Some(60_000)).unwrap();
        for answer in answers {
            terminal.exp_string("Enter to decide later:").unwrap();
            terminal.send_line(answer).unwrap();
        }
        terminal.exp_string(&format!("code {code}")).unwrap();
        assert_eq!(shell.journal("inspect a --json").json()["state"], state);
        assert_eq!(shell.read("runs").lines().count(), runs);
    }
}
