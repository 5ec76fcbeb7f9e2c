//! `journal run`: once, with its input and output.

use crate::support::{AWAIT_GO, Shell, has_links};

#[test]
fn repeated_commit_is_made_once() {
    let shell = Shell::new();
    shell
        .sh("git init -q && git config user.name test && git config user.email test@example.test")
        .exits(0);
    let release = "run --id release:1.0 -- git commit --allow-empty -m 'Release 1.0'";
    let first = shell.journal(release).exits(0).says("created a new journal");
    for _ in 0..2 {
        assert_eq!(shell.journal(release).exits(0).says("replay").stdout, first.stdout);
    }
    assert_eq!(shell.sh("git rev-list --count HEAD").text(), "1\n");
    let story = shell.journal("inspect release:1.0 --json").exits(0).json();
    assert_eq!(
        (&story["state"], &story["attempts"], &story["replays"]),
        (&"done".into(), &1.into(), &2.into())
    );
}

#[test]
fn output_is_streamed_while_the_command_runs_and_a_second_caller_can_wait() {
    let shell = Shell::new();
    let line = |flags| {
        format!(
            "run --id a {flags} -- sh -c 'echo early; {AWAIT_GO}; echo x >> effects; echo late'"
        )
    };
    let (mut first, said) = shell.start(&line(""));
    assert_eq!(said, "early");
    shell.journal(&line("")).exits(5);
    shell.journal(&line("--wait 50ms")).exits(5);
    shell.journal("resolve a failed --reason impatience --force").exits(5);
    shell.journal("recover").exits(0);

    shell.write("go", "");
    assert_eq!(shell.journal(&line("--wait 2m")).exits(0).text(), "early\nlate\n");
    assert!(first.wait().unwrap().success());
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn binary_output_is_replayed_byte_for_byte() {
    let shell = Shell::new();
    for _ in 0..2 {
        let ran =
            shell.journal(r#"run --id a -- sh -c 'printf "\377\000\033[0m"; echo careful >&2'"#);
        assert_eq!(ran.exits(0).says("careful\n").stdout, b"\xff\0\x1b[0m");
    }
}

#[test]
fn closed_pipe_does_not_cut_the_effect_off() {
    let shell = Shell::new();
    shell.sh("journal run --id a -- sh -c 'seq 200000; echo x >> effects' | head -n 1").exits(0);
    let again = shell.sh("journal run --id a -- sh -c 'seq 200000; echo x >> effects' | head -n 1");
    assert!(!again.says("replay").stderr.contains("panic"));
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn input_counts_only_with_the_flag() {
    let shell = Shell::new();
    for (flag, second) in [("", 0), ("--stdin", 7)] {
        let line = format!("run --id=a{flag} {flag} -- cat");
        assert_eq!(shell.journal_with_input(&line, b"one").exits(0).text(), "one");
        shell.journal_with_input(&line, b"two").exits(second);
    }
}

#[test]
fn retry_from_another_folder_finds_the_journal_and_the_folder_counts() {
    let shell = Shell::new();
    shell.journal("run --id a -- sh -c 'echo x >> effects'").exits(0);
    shell.sh("cd .. && journal run --id a -- sh -c 'echo x >> effects'").exits(7).says("cwd:");
    if has_links() {
        shell.sh("cd .. && ln -s ws link && journal --root link/ run --id a -- sh -c 'echo x >> effects'").exits(0);
    }
    shell
        .journal(r#"call --id a command '{"argv": ["sh", "-c", "echo x >> effects"]}'"#)
        .exits(0)
        .says("replay");
    assert_eq!(shell.read("effects"), "x\n");
}

#[test]
fn journal_comes_from_the_flag_then_the_variable_then_the_state_folder() {
    let shell = Shell::new();
    shell
        .sh("XDG_STATE_HOME=$HOME/s ACTION_JOURNAL= journal run --id a -- true")
        .says("/s/action-journal");
    shell
        .sh("XDG_STATE_HOME=$HOME/s ACTION_JOURNAL=var journal run --id a -- true")
        .says("/ws/var");
    shell.sh("ACTION_JOURNAL=var journal run --journal flag --id a -- true").says("/ws/flag");
}

#[test]
fn json_is_one_object_with_the_output_inside() {
    let shell = Shell::new();
    for replayed in [false, true] {
        let object = shell.journal("--json run --id a -- echo hello --json").exits(0).json();
        assert_eq!(object["result"]["stdout"], "hello --json\n");
        assert_eq!(
            (&object["outcome"], &object["replayed"], &object["attempts"]),
            (&"done".into(), &replayed.into(), &1.into())
        );
    }
    let object = shell.journal("run --json --id b -- sh -c 'exit 3'").exits(6).json();
    assert_eq!(
        (&object["outcome"], &object["result"]["exit_code"]),
        (&"unknown".into(), &3.into())
    );
}
