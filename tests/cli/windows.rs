//! What is particular to Windows. Only Windows' own programs are on the `PATH` here.

use std::fs;
use std::os::windows::fs::OpenOptionsExt as _;
use std::os::windows::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{Ran, Shell, binary, eventually, paths_below};

/// A batch file's lines that end when the file `go` appears, or when the test's folder is gone.
const AWAIT_GO: &str = ":wait\nif not exist go if exist wait.cmd goto wait";

/// Whatever `cmd` could take for more than text.
const HOSTILE: [&str; 6] = [
    "a & echo x > pwned",
    r#"a" & echo x > pwned & ""#,
    "%OS% !OS! 100%",
    "^ | < > ( )",
    "退款 é",
    r"two\\ and one\",
];

/// A shell with batch files. `pay` has its effect, and exits with the code in `%CODE%`, or else 3.
/// `wait` runs until it is let go.
struct Cmd(Shell);

impl Cmd {
    fn new() -> Self {
        let cmd = Self(Shell::new());
        cmd.batch("pay", "echo x>> effects\nif defined CODE exit /b %CODE%\nexit /b 3");
        cmd.batch("wait", &format!("echo x> started\n{AWAIT_GO}\necho x> marker"));
        cmd
    }

    fn batch(&self, name: &str, lines: &str) {
        self.0
            .write(&format!("{name}.cmd"), &format!("@echo off\n{lines}\n").replace('\n', "\r\n"));
    }

    fn plain(&self, mut command: Command) -> Command {
        let system = Path::new(&std::env::var_os("SystemRoot").unwrap()).join("System32");
        let path = [binary().with_file_name(""), system, self.0.home.join("bin")];
        command.env("PATH", std::env::join_paths(path).unwrap());
        for name in ["HOME", "MSYSTEM", "TMPDIR", "USER"] {
            command.env_remove(name);
        }
        command
    }

    fn command(&self, line: &str) -> Command {
        self.plain(self.0.command(line))
    }

    fn journal(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    /// Runs `line` as if it were typed at the prompt.
    fn typed(&self, line: &str) -> Ran {
        run(self.plain(self.0.program("cmd")).raw_arg(format!("/d /s /c \"{line}\"")))
    }

    fn has(&self, name: &str) -> bool {
        self.0.cwd.join(name).exists()
    }

    fn effects(&self) -> usize {
        self.0.read("effects").lines().count()
    }

    fn state(&self, id: &str) -> serde_json::Value {
        self.journal(&format!("inspect {id} --json")).json()["state"].take()
    }

    /// Whether any process has the file open.
    fn is_open(&self, name: &str) -> bool {
        assert!(self.has(name));
        fs::File::options().read(true).share_mode(0).open(self.0.cwd.join(name)).is_err()
    }
}

fn run(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

#[test]
fn checks_are_lines_for_cmd_with_its_quotes_and_variables() {
    let cmd = Cmd::new();
    let done_if = r#"--done-if 'if exist "%LEDGER% & more!" (exit 0) else (exit 1)'"#;
    let retry_if = r#"--retry-if 'if exist "sent back" (exit 0) else (exit 1)' --settle 0"#;
    let at = |ledger, line: &str| run(cmd.command(line).env("LEDGER", ledger));
    let call = format!("run --id a {done_if} {retry_if} -- ./pay");
    (0..2).for_each(|_| _ = at("the books", &call).exits(6));
    assert_eq!(cmd.effects(), 1);

    cmd.0.write("sent back", "");
    at("the books", &call).exits(6);
    assert_eq!(cmd.effects(), 2);

    cmd.0.write("the books & more!", "");
    assert!(at("others", "recover").exits(6).text().contains("LEDGER"));
    at("the books", "recover").exits(0);
    assert_eq!((cmd.state("a"), cmd.effects()), ("done".into(), 2));
}

#[test]
fn check_that_is_not_found_has_not_said_no() {
    let cmd = Cmd::new();
    // The second is what the Store's stand-in for Python does.
    let ended = ["exit -1", "exit 9009"];
    let missing = ["no-such-program", r#""no such program" x"#, "cd . && no-such-program"];
    for check in missing.into_iter().chain(ended) {
        let call =
            format!("run --id a --done-if '{check}' --retry-if 'exit 0' --settle 0 -- ./pay");
        (0..2).for_each(|_| _ = cmd.journal(&call).exits(6));
        assert_eq!(cmd.effects(), 1, "{check}");
    }
    cmd.journal("run --id a --done-if 'exit 1' --retry-if 'exit 0' --settle 0 -- ./pay").exits(6);
    assert_eq!(cmd.effects(), 2);
}

#[test]
fn line_that_cmd_would_misread_is_refused_before_the_effect() {
    let cmd = Cmd::new();
    let two_lines = "'echo x> first\nexit 1'";
    for (line, cause) in [(two_lines, "line break"), (r#"'test ! -e "$OUT"'"#, "%NAME%")] {
        for flag in ["--done-if", "--retry-if", "--undo-with"] {
            cmd.journal(&format!("run --id a {flag} {line} -- ./pay")).exits(2).says(cause);
        }
    }
    cmd.journal(&format!("run --id b -- cmd /c {two_lines}")).exits(1).says("line break");
    assert_eq!((cmd.effects(), cmd.has("first")), (0, false));

    for line in ["awk '{print $1}' a", "pwsh -c $x", "findstr x$ a"] {
        run(cmd.command("run --always-new --done-if").args([line, "--", "./pay"])).exits(6);
    }
}

#[test]
fn shared_check_that_is_written_for_sh_proves_nothing() {
    let cmd = Cmd::new();
    let retry_if = r#"echo "$1""#;
    let entry = format!("[commands.'./pay']\nretry_if = '{retry_if}'\nsettle = '0s'");
    cmd.0.write("../table.toml", &format!("mode = 'bypass'\nbypass_immune = []\n{entry}"));
    let call = "--policy ../table.toml run --id a -- ./pay effects";
    cmd.journal(call).exits(6);
    cmd.journal(call).exits(6).says("%NAME%");
    assert_eq!(cmd.effects(), 1);
}

/// Such a program splits its own command line, and expands what is not in quotes.
#[test]
fn program_of_git_bash_gets_each_argument_in_quotes() {
    let cmd = Cmd::new();
    let folder = cmd.0.home.join("bin");
    fs::create_dir(&folder).unwrap();
    let own = Path::new(&std::env::var_os("SystemRoot").unwrap()).join(r"System32\cmd.exe");
    fs::copy(own, folder.join("show.exe")).unwrap();
    fs::write(folder.join("msys-2.0.dll"), "").unwrap();
    let words = [".en?", "it's", r"a\\b\", r#"{"a":1}"#, r"C:\a b\", "~"];
    let shown = run(cmd.command("run --id a -- show /c echo").args(words)).exits(0).text();
    let expected = r#"".en?" "it's" "a\\\\b\\" "{"'"'"a"'"'":1}" "C:\a b"\ "~""#;
    assert_eq!(shown.trim(), expected);
}

#[test]
fn file_with_the_name_of_a_device_does_not_stop_an_undo() {
    let cmd = Cmd::new();
    cmd.0.write("a", "1");
    let mut call = cmd.command("run --track --id a -- cmd /c");
    run(call.arg(r"del a & echo x> \\?\%CD%\nul")).exits(0);
    assert!(fs::read_dir(&cmd.0.cwd).unwrap().any(|it| it.unwrap().file_name() == "nul"));
    cmd.journal("undo a").exits(0);
    assert_eq!(cmd.0.read("a"), "1");
}

#[test]
fn words_of_a_command_stay_text_in_its_undo_line() {
    let cmd = Cmd::new();
    for (id, word) in HOSTILE.iter().enumerate() {
        let mut call = cmd.command(&format!("run --id {id} --undo-with"));
        call.arg("echo !JOURNAL_ARG_4!> undone")
            .args(["--", "journal", "inspect", "--all", "--grep", word]);
        run(&mut call).exits(0);
        cmd.journal(&format!("undo {id}")).exits(0);
        let undone = fs::read(cmd.0.cwd.join("undone")).unwrap();
        // `cmd` writes in the console's code page.
        assert!(
            !word.is_ascii() || undone == format!("{word}\r\n").as_bytes(),
            "{}",
            undone.escape_ascii()
        );
    }
    assert!(!cmd.has("pwned"));
}

#[test]
fn batch_file_is_found_by_its_stem_and_its_arguments_stay_text() {
    let cmd = Cmd::new();
    fs::create_dir(cmd.0.home.join("bin")).unwrap();
    cmd.batch("../bin/deploy", "echo x>> effects\necho deployed");
    for _ in 0..2 {
        assert_eq!(cmd.journal("run --id a -- deploy").exits(0).text(), "deployed\r\n");
    }
    assert_eq!(cmd.effects(), 1);

    for (id, word) in HOSTILE.iter().enumerate() {
        run(cmd.command(&format!("run --id {id} -- deploy")).arg(word)).exits(0);
    }
    assert_eq!((cmd.effects(), cmd.has("pwned")), (1 + HOSTILE.len(), false));
    // A name alone is never looked for in the working folder.
    cmd.journal("run --id b -- pay").exits(1).says(r"write .\pay");
    cmd.journal("run --id b2 -- del x").exits(1).says("cmd /c");
    // An MCP client passes on few variables.
    run(cmd.command("run --id c -- deploy").env_remove("PATHEXT")).exits(0);
}

#[test]
fn exit_code_of_a_killed_program_is_never_proof() {
    let cmd = Cmd::new();
    let call = |id, code| {
        run(cmd.command(&format!("run --id {id} --failed-on 1,2 -- ./pay")).env("CODE", code))
    };
    (0..2).for_each(|_| _ = call("a", "1").exits(6));
    assert_eq!(cmd.effects(), 1);
    (0..2).for_each(|_| _ = call("b", "2").exits(1));
    assert_eq!(cmd.effects(), 3);
    // Its lowest byte is 2.
    call("c", "258").exits(6);
    call("d", "256").exits(6);
}

#[test]
fn command_that_outlives_a_killed_journal_is_in_progress_and_then_unknown() {
    let cmd = Cmd::new();
    cmd.batch("slow", "echo x>> effects\ncall .\\wait");
    let call = "run --id a -- ./slow";
    let mut first = cmd.command(call).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| cmd.has("started"));
    first.kill().unwrap();
    first.wait().unwrap();

    cmd.journal(call).exits(5).says("still running");
    cmd.journal("resolve a failed --reason impatience").exits(5).says("--force");
    cmd.0.write("go", "");
    cmd.journal(&call.replace("--id a", "--id a --wait 2m")).exits(6);
    assert_eq!((cmd.state("a"), cmd.effects(), cmd.has("marker")), ("unknown".into(), 1, true));
}

/// Starts `wait` as a grandchild whose parent has ended, and waits until it runs. It has `held` open.
const LEAVE_RUNNING: &str =
    "cmd /d /c start /b cmd /d /c .\\held\n:up\nif not exist started goto up";

fn with_grandchild(then: &str) -> Cmd {
    let cmd = Cmd::new();
    cmd.batch("held", "cmd /d /c .\\wait > held");
    cmd.batch("parent", &format!("echo x>> effects\n{LEAVE_RUNNING}\n{then}"));
    cmd
}

#[test]
fn timeout_ends_a_grandchild() {
    let cmd = with_grandchild(AWAIT_GO);
    cmd.journal("run --id a --timeout 5s -- ./parent").exits(6).says("timeout");
    assert!(cmd.has("started") && !cmd.is_open("held"));
    cmd.journal("resolve a failed --reason looked").exits(0);
}

#[test]
fn listed_exit_code_says_nothing_of_a_grandchild_that_was_left_running() {
    let cmd = with_grandchild("exit /b 3");
    let call = "run --id a --failed-on 3 -- ./parent";
    cmd.journal(call).exits(6).says("left processes running");
    cmd.journal(call).exits(5);
    cmd.0.write("go", "");
    cmd.journal(&call.replace("--id a", "--id a --wait 2m")).exits(6);
    assert_eq!((cmd.effects(), cmd.has("marker")), (1, true));
}

#[test]
fn program_left_running_by_a_success_lives_on_and_does_not_hold_the_callers_pipe() {
    let cmd = with_grandchild("echo serving");
    // This returns only once every writer has closed the pipes.
    assert_eq!(cmd.journal("run --id a -- ./parent").exits(0).text(), "serving\r\n");
    cmd.journal("run --id a -- ./parent").exits(0).says("replay");
    assert!(cmd.is_open("held"));
    cmd.0.write("go", "");
    eventually(|| cmd.has("marker"));
}

#[test]
fn default_journal_is_outside_the_folders_that_windows_redirects_for_packaged_apps() {
    let cmd = Cmd::new();
    let call = || cmd.command("run --id a -- cmd /c echo");
    for (command, place) in [
        (call().env("LOCALAPPDATA", cmd.0.home.join("AppData/Local")), ".local/state"),
        (call().env("XDG_STATE_HOME", cmd.0.home.join("state")), "state"),
    ] {
        let place = format!("{}/{place}/action-journal", cmd.0.home.display());
        run(command).exits(0).says(&format!("new journal in {place}"));
        assert!(Path::new(&place).join("log").is_dir());
    }
}

#[test]
fn every_spelling_of_a_path_names_one_journal_and_one_root() {
    let cmd = Cmd::new();
    let spellings: [fn(&str) -> String; 6] = [
        str::to_owned,
        |path| path.replace('/', "\\").to_lowercase(),
        |path| path.to_uppercase() + "\\",
        |path| format!(r"\\?\{}", path.replace('/', "\\")),
        |path| format!("{path}. "),
        |path| path[2..].replace('/', "\\"),
    ];
    let [journal, root] = ["Books", "ws"].map(|it| format!("{}/{it}", cmd.0.home.display()));
    for (n, spell) in spellings.iter().enumerate() {
        let flags = format!("--journal '{}' --root '{}'", spell(&journal), spell(&root));
        for call in [
            "run --id a -- ./pay",
            r#"call --id b append_file '{"path": "effects", "content": "x\n"}'"#,
        ] {
            let mut command = cmd.command(&format!("--json {flags} {call}"));
            let outcome = run(command.env("CODE", "0").current_dir(&cmd.0.home)).exits(0).json();
            assert_eq!(outcome["replayed"], n > 0, "{flags}");
        }
        cmd.journal(&format!("{flags} undo b --dry-run")).exits(0);
        let mut history = cmd.command(&format!("{flags} inspect --json --path"));
        assert_eq!(
            run(history.arg(spell(&format!("{root}/effects")).trim_end_matches('\\')))
                .exits(0)
                .text()
                .lines()
                .count(),
            1,
            "{flags}"
        );
    }
    assert_eq!(cmd.effects(), 2);
}

#[test]
fn rule_on_a_path_holds_for_every_spelling() {
    let cmd = Cmd::new();
    let rules =
        "rule = [{decision = 'deny', path = 'secrets/**'}, {decision = 'deny', path = '.env'}]";
    cmd.0.write("journal.toml", &format!("mode = 'accept_edits'\n{rules}"));
    let write = |path: &str| {
        let args = serde_json::json!({ "path": path, "content": "x" }).to_string();
        run(cmd.command("call --always-new write_file").arg(args))
    };
    let before = paths_below(&cmd.0.cwd);
    for path in [
        r"secrets\k",
        "SECRETS/k",
        "secrets./k",
        ".ENV",
        ".env.",
        ".env ",
        ".env::$DATA",
        "Journal.TOML",
    ] {
        let refused = write(path);
        assert!(matches!(refused.code, 2 | 3), "{path}: {refused:?}");
    }
    assert_eq!(paths_below(&cmd.0.cwd), before);
    write(r"fine\k").exits(0);
}

#[test]
fn line_for_cmd_or_powershell_is_never_allowed_by_a_wildcard() {
    let cmd = Cmd::new();
    let rules = "rule = [{decision = 'allow', command = '*'}, {decision = 'deny', command = 'git clean *'}]";
    cmd.0.write("journal.toml", rules);
    for (argv, expected) in [
        (&["git", "status"][..], &["allow"][..]),
        (&["GIT.EXE", "clean", "-fd"], &["deny"]),
        (&[r"C:\Program Files\Git\cmd\git.exe", "clean", "-fd"], &["deny"]),
        (&["cmd", "/c", "git status & git clean -fd"], &["ask", "deny"]),
        (&["CMD.exe", "/C", "g^it cl^ean -fd"], &["ask", "deny"]),
        (&["cmd", "/c", "git %VERB% -fd"], &["ask", "deny"]),
        (&["powershell", "-Command", "& ('gi' + 't') clean -fd"], &["ask", "deny"]),
        (&["pwsh", "-EncodedCommand", "ZwBpAHQA"], &["ask", "deny"]),
    ] {
        let args = serde_json::json!({ "argv": argv }).to_string();
        let explained = run(cmd.command("policy explain --json command").arg(args)).json();
        assert!(expected.iter().any(|it| explained["decision"] == *it), "{argv:?}: {explained}");
    }
    let checked = cmd.journal("run --id a --done-if 'echo & g^it clean -fd' -- ./pay");
    assert!(matches!(checked.code, 3 | 4) && cmd.effects() == 0, "{checked:?}");
}

#[test]
fn hint_can_be_pasted_into_cmd_and_no_id_becomes_a_command() {
    let cmd = Cmd::new();
    let paste = |id: &str| {
        let mut call = cmd.command("--journal 'my journal' run");
        let ran = run(call.args([&format!("--id={id}"), "./pay"])).exits(6);
        cmd.typed(ran.stderr.lines().last().unwrap().trim())
    };
    for id in ["a", "-x", "it's", "a & echo x > pwned", "^ | < > ( )", "退款 é"] {
        paste(id).exits(0);
    }
    cmd.journal("--journal 'my journal' recover").exits(0).says("nothing to recover");
    // Only PowerShell reads the hints for some of these.
    for id in HOSTILE.into_iter().chain(["$x & echo x > pwned"]) {
        paste(&format!("other {id}"));
    }
    assert!(!cmd.has("pwned"));
}
