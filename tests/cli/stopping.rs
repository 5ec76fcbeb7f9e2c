//! `journal pause`, and the undo of a command through `--undo-with`.

use crate::settling::follow;
use crate::support::{KILL_JOURNAL, KILLED, Shell, per_system};

#[test]
fn paused_call_exits_5_keeps_its_approval_and_runs_after_the_hinted_unpause() {
    let shell = Shell::new();
    shell.journal("pause").exits(2);
    shell.journal("run --id earlier -- echo hello").exits(0);
    let create = r#"call --id f create_file '{"path": "f", "content": ""}'"#;
    shell.journal(&format!("--mode default {create}")).exits(4);
    shell.journal("pause --tool refnud").exits(0).says("check its spelling");
    shell.journal("pause --reason 'a runaway agent' --user ann").exits(0);
    shell.journal("approve f").exits(0);

    let paused =
        shell.journal("run --id new -- touch new").exits(5).says("by ann").says("a runaway agent");
    assert_eq!(shell.journal("resume f --json").exits(5).json()["outcome"], "paused");
    assert_eq!(shell.journal("run --id earlier -- echo hello").exits(0).text(), "hello\n");
    assert!(shell.journal("inspect").text().contains("New effects are paused by ann"));
    shell.journal("unpause --tool command").exits(1).says("still, new effects are paused");
    assert_eq!(std::fs::read_dir(&shell.cwd).unwrap().count(), 0);

    follow(&shell, &paused.stderr, "unpause").exits(0);
    shell.journal("unpause").exits(0).says("nothing was paused");
    shell.journal("run --id new -- touch new").exits(0);
    shell.journal("resume f").exits(0);
    assert_eq!(std::fs::read_dir(&shell.cwd).unwrap().count(), 2);
}

#[test]
fn undo_runs_the_declared_line_once_with_the_words_and_the_output_of_the_command() {
    let shell = Shell::new();
    let line = shell.line(r#"echo "$1 $(cat)" | tee -a freed"#);
    let book = &format!("run --id a --session s --undo-with '{line}' -- printf seat-%s 12A");
    shell.journal(book).exits(0);
    let plan = shell.journal("undo a --dry-run").exits(0).text();
    assert!(plan.contains(&format!("would run `{line}")), "{plan}");
    assert_eq!(shell.read("freed"), "");

    let undone = shell.sh("cd / && journal undo a --reason 'the wrong flight'").exits(0);
    assert_eq!(undone.text(), "seat-%s seat-12A\n");
    assert_eq!(shell.journal("undo a --json").exits(0).json()["replayed"], true);
    assert!(shell.journal("undo --session s").exits(0).text().contains("undone already"));
    shell.journal(book).exits(0).says("a new ID runs it afresh");
    assert_eq!(shell.read("freed"), "seat-%s seat-12A\n");
    assert!(shell.journal("inspect a").text().contains("\"undo:a\" has taken it back"));
    assert!(shell.journal("inspect undo:a").text().contains("the wrong flight"));
}

#[test]
fn undo_line_that_is_killed_is_unknown_until_a_person_settles_it() {
    let shell = Shell::new();
    let line = shell.line(&format!("echo x >> freed; [ -e mended ] || {KILL_JOURNAL}"));
    shell.journal(&format!("run --id a --undo-with '{line}' true")).exits(0);
    shell.journal("undo a").exits(KILLED);
    shell.write("mended", "");
    crate::support::eventually(|| shell.journal("undo a").code == 6);
    assert_eq!(shell.read("freed"), "x\n");

    follow(&shell, &shell.journal("undo a").exits(6).stderr, " failed ").exits(0);
    shell.journal("undo a").exits(0);
    assert_eq!(shell.read("freed"), "x\nx\n");
}

#[test]
fn undo_line_is_judged_with_its_command_and_runs_only_as_it_was_meant() {
    let shell = Shell::new();
    for refused in [
        "--undo-with ' '",
        "--undo-with 'login --password=hunter2hunter2'",
        "--track --undo-with true",
    ] {
        shell.journal(&format!("run --id a {refused} touch ran")).exits(2);
    }
    shell.journal("--mode bypass run --id b --undo-with 'journal unpause' touch ran").exits(3);
    assert!(!shell.cwd.join("ran").exists());

    let line = per_system("touch $TARGET", "touch %TARGET%");
    shell.sh(&format!("TARGET=staging journal run --id a --undo-with '{line}' true")).exits(0);
    shell.sh("TARGET=live journal undo a").exits(2).says("TARGET").says("--accept-env");
    shell.sh("TARGET=test journal undo a --accept-env TARGET").exits(0);
    assert!(shell.cwd.join("test").exists() && !shell.cwd.join("live").exists());

    let line = shell.line("touch \"x$1\"");
    shell
        .journal(&format!("run --id c --undo-with '{line}' -- true --password=hunter2hunter2"))
        .exits(0);
    shell.journal("undo c").exits(2).says("needs a secret");
}

#[test]
fn undo_line_does_not_run_without_the_output_that_it_is_to_be_given() {
    let shell = Shell::new();
    let run = format!("run --undo-with '{}'", shell.line(r#"echo "freed $(cat)" >> freed"#));
    shell.journal(&format!("{run} --id person false")).exits(6);
    shell.journal("undo person").exits(2).says("journal recover").says("journal resolve");
    shell.journal("resolve person done --reason r").exits(0);
    shell.journal(&format!("{run} --id check --done-if 'test -e go' -- sh -c '{KILL_JOURNAL}'"));
    shell.write("go", "");
    crate::support::eventually(|| {
        shell.journal("recover");
        shell.journal("inspect check --json").json()["state"] == "done"
    });

    for (id, result) in [("person", "seat-1"), ("check", "")] {
        shell.journal(&format!("undo {id}")).exits(2).says("not on record").says("--result");
        shell.journal(&format!("resolve {id} done --reason r --result '\"{result}\"'")).exits(0);
        shell.journal(&format!("undo {id}")).exits(0);
    }
    assert_eq!(shell.read("freed"), "freed seat-1\nfreed \n");
}
