//! Output suits people and pipes, and stored text stays text.

use std::os::unix::fs::PermissionsExt as _;
use std::process::Stdio;

use rexpect::session::spawn_command;

use crate::scene::{A_BAD_NIGHT, VIEWS};
use crate::support::{Ran, Shell};

fn at_a_terminal(shell: &Shell, line: &str, variables: &[(&str, &str)]) -> String {
    let mut command = shell.command(line);
    command.env("TERM", "xterm").envs(variables.iter().copied());
    spawn_command(command, Some(60_000)).unwrap().exp_eof().unwrap()
}

#[test]
fn colour_is_for_a_terminal_and_never_under_no_color() {
    let shell = Shell::after(A_BAD_NIGHT);
    for line in ["inspect", "inspect --all", "inspect edit --diff", "inspect --path app.conf"] {
        assert!(at_a_terminal(&shell, line, &[]).contains("\x1b[32m"), "{line}");
        for variable in [("NO_COLOR", "1"), ("TERM", "dumb")] {
            assert!(!at_a_terminal(&shell, line, &[variable]).contains('\x1b'), "{line}");
        }
        assert!(!shell.journal(line).text().contains('\x1b'), "{line}");
    }
    assert!(!at_a_terminal(&shell, "inspect --json", &[]).contains('\x1b'));
}

#[test]
fn stored_text_cannot_act_on_a_terminal() {
    let shell = Shell::after(
        r#"bad=$(printf '\033]0;x\007\r\302\233\342\200\256'); flip=$(printf 'a\342\200\256b')
        journal run --id "$flip" --session "$flip" -- sh -c 'printf "$0"; exit 1' "$bad"
        journal run --id twin -- sh -c 'printf "$0"; exit 1' "$bad"
        journal call --id file create_file '{"path": "a\u001b[2Jb", "content": "\u001b[2J\rx\u009b\u202e"}'
        journal run --id outside -- sh -c 'for f in a*; do echo "$0" > "$f"; done' "$bad"
        journal resolve twin done --reason "$bad""#,
    );
    let stories = [
        "inspect twin",
        "inspect twin --json",
        "inspect file --diff",
        "inspect axb",
        "inspect --path . --json --diff",
    ];
    for line in VIEWS
        .into_iter()
        .filter(|line| line.starts_with("inspect") && !line.contains("html"))
        .chain(stories)
    {
        let ran = shell.journal(line);
        let text = ran.text() + &ran.stderr;
        let acts = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        // A suggested command has the shell's own escapes.
        let is_escaped = text.contains("\\u") || text.contains("\\xe2\\x80\\xae");
        assert!(is_escaped && !text.contains(acts), "{line}: {text:?}");
    }
    assert_eq!(shell.ids("--state unknown"), ["a\u{202e}b"]);
}

#[test]
fn closed_pipe_is_no_error_and_a_full_disk_is() {
    let shell = Shell::after(A_BAD_NIGHT);
    for line in VIEWS.into_iter().chain(["inspect refund:17", "completions bash"]) {
        let run = |stdout: Stdio| Ran::from(shell.command(line).stdout(stdout).output().unwrap());
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(run(writer.into()).exits(0).stderr, "", "{line}");
        if cfg!(target_os = "linux") {
            run(std::fs::File::create("/dev/full").unwrap().into()).exits(8).says("No space");
        }
    }
}

#[test]
fn page_is_written_for_its_owner_alone() {
    let shell = Shell::after("journal run --id a -- true");
    shell.journal("inspect --html page.html").exits(0).says("1 operation to page.html");
    assert!(shell.read("page.html").starts_with("<!doctype html>"));
    assert_eq!(shell.cwd.join("page.html").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn bash_completes_subcommands_flags_and_states() {
    let shell = Shell::new();
    for (words, expected) in
        [("insp", "inspect"), ("inspect --dup", "--duplicates"), ("inspect --state unk", "unknown")]
    {
        let script = format!(
            r#"source <(journal completions bash); COMP_WORDS=(journal {words})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _journal journal "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD-1]}}"
            printf %s "${{COMPREPLY[*]}}""#
        );
        let ran = Ran::from(shell.program("bash").args(["-c", &script]).output().unwrap());
        assert_eq!(ran.exits(0).text(), expected);
    }
}

#[test]
fn page_replaces_an_earlier_page_and_no_other_file() {
    let shell = Shell::after("journal run --id a -- true; echo precious > notes");
    shell.journal("inspect --html notes").exits(2).says("is not a page");
    assert_eq!(shell.read("notes"), "precious\n");
    shell.sh("journal inspect --html page && journal run --id second -- true").exits(0);
    shell.journal("inspect --html page").exits(0);
    assert!(shell.read("page").contains("second"));
}
