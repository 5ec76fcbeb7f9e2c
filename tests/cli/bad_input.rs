//! Bad input gets a clear error with a next step, and loses nothing.

use std::fs;

use crate::support::{Shell, listing};

const EFFECT: &str = "-- sh -c 'echo x >> effects'";

#[test]
fn bad_id_or_json_is_refused_before_a_journal_is_made() {
    let shell = Shell::new();
    let deep = format!("{}{}", "[".repeat(10_000), "]".repeat(10_000));
    for (line, cause) in [
        (format!("run --id '' {EFFECT}"), "empty"),
        (format!("run --id {} {EFFECT}", "x".repeat(513)), "limit is 512"),
        (format!("run --id 'a\r' {EFFECT}"), "control character"),
        (format!("run --id 'a ' {EFFECT}"), "white space"),
        (format!("run --id a --journal '~/j' {EFFECT}"), "only a shell expands"),
        (r#"call --id a create_file '{"path": '"#.to_owned(), "line 1 column"),
        (r#"call --id a create_file '{"path": "a", "path": "b"}'"#.to_owned(), "twice"),
        (format!("call --id a create_file {deep}"), "64 levels"),
    ] {
        shell.journal(&line).exits(2).says(cause).says("hint: ");
        assert_eq!(shell.journal(&format!("--json {line}")).exits(2).json()["outcome"], "invalid");
    }
    shell
        .journal_with_input("call --id a create_file -", &vec![b' '; (64 << 20) + 1])
        .exits(2)
        .says("64 MiB");
    shell.journal(&format!("run --id a --timeout soon {EFFECT}")).exits(2).says("such as");
    shell.journal(&format!("run --id a --session '' {EFFECT}")).exits(2).says("--session");
    assert!(!shell.journal_path().exists() && fs::read_dir(&shell.cwd).unwrap().next().is_none());
}

#[test]
fn unknown_tool_and_wrong_field_are_on_record_and_can_be_corrected() {
    let shell = Shell::new();
    shell.journal("call --id a make_file {}").exits(2).says("create_file");
    shell
        .journal(r#"call --id a create_file '{"path": "a", "content": "x", "mode": 1}'"#)
        .exits(2)
        .says("no field \"mode\"");
    assert_eq!(shell.journal("inspect a --json").json()["state"], "invalid");
    shell
        .journal_with_input(
            "call --id a create_file -",
            "\u{feff}{\"path\": \"a\",\r\n\"content\": \"x\"}\r\n".as_bytes(),
        )
        .exits(0);
    assert_eq!(shell.read("a"), "x");
}

#[test]
fn only_a_command_that_records_creates_a_journal() {
    let shell = Shell::new();
    for line in ["inspect", "inspect a", "recover", "resolve a done --reason x", "verify", "undo a"]
    {
        shell.journal(line).exits(2).says("there is no journal");
    }
    assert!(!shell.journal_path().exists());
    shell.journal("run --id b -- true").exits(0);
    shell.journal("inspect a").exits(2).says("no operation \"a\"");
}

#[test]
fn folder_that_is_no_journal_is_left_untouched() {
    let shell = Shell::new();
    shell.sh("mkdir -p a b/log && touch a/notes b/log/app.log c").exits(0);
    let before = listing(&shell.cwd);
    for place in ["a", "b", "c", "c/d"] {
        shell.journal(&format!("--journal {place} run --id a {EFFECT}")).exits(8).says("hint: ");
    }
    assert_eq!(listing(&shell.cwd), before);
}

#[test]
fn newer_format_is_refused_and_left_untouched_in_a_folder() {
    let shell = Shell::new();
    shell.journal("run --id a -- true").exits(0);
    let segment = shell.journal_path().join("log/0000000001.log");
    let newer = fs::read_to_string(&segment).unwrap().replacen("\"format\":1", "\"format\":3", 1);
    fs::write(&segment, &newer).unwrap();
    for line in [&format!("run --id b {EFFECT}"), "inspect", "recover"] {
        shell.journal(line).exits(8).says("format 3").says("upgrade");
    }
    assert!(fs::read_to_string(&segment).unwrap() == newer && shell.read("effects").is_empty());
}

#[test]
#[cfg(unix)]
fn journal_without_permission_starts_no_effect_in_a_folder() {
    use std::os::unix::fs::PermissionsExt as _;
    use std::os::unix::process::CommandExt as _;

    use crate::support::{BINARY, Ran};

    let shell = Shell::new();
    shell.journal("run --id a -- true").exits(0);
    let binary = shell.home.join("journal");
    fs::hard_link(BINARY, &binary).or_else(|_| fs::copy(BINARY, &binary).map(drop)).unwrap();
    for (path, mode) in [(&shell.home, 0o755), (&shell.cwd, 0o777), (&shell.journal_path(), 0o000)]
    {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    let mut command = shell.program(binary.to_str().unwrap());
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let ran: Ran = command.args(["run", "--id", "b", "touch", "effects"]).output().unwrap().into();
    fs::set_permissions(shell.journal_path(), fs::Permissions::from_mode(0o700)).unwrap();
    ran.exits(8).says("Permission denied").says("hint: ");
    assert!(!shell.cwd.join("effects").exists());
}

/// A limit on the size of files stands in for a full disk: it lets no new segment be written.
#[test]
#[cfg(unix)]
fn full_disk_starts_no_effect_that_it_cannot_record_in_a_folder() {
    let shell = Shell::new();
    let limited = |kib: u32, line: &str| {
        shell.bash(&format!("trap '' XFSZ; ulimit -f {kib}; journal {line}"))
    };
    limited(64, &format!("run --id a {EFFECT}")).exits(8).says("free some space");
    assert_eq!(shell.read("effects"), "");

    let line = |n| format!("run --id op-{n} -- sh -c 'echo x >> effects; yes | head -c 6000'");
    let done = (0..100).take_while(|&n| limited(256, &line(n)).code == 0).count();
    limited(256, &line(done)).exits(8).says("free some space");
    assert!(done > 10 && shell.read("effects").lines().count() == done);
    limited(256, &line(0)).exits(0).says("replay");

    shell.journal("recover").exits(0).says("nothing to recover");
    for ran in (0..=done).map(|n| shell.journal(&line(n))) {
        // The last outcome to fit may have had no room for its output.
        assert!(matches!((ran.code, ran.stdout.len()), (0, 6000) | (9, 0)), "{}", ran.stderr);
    }
    assert_eq!(shell.read("effects").lines().count(), done + 1);
}

#[test]
fn path_outside_the_root_is_denied_without_ever_being_authorized() {
    let shell = Shell::new();
    shell.journal(r#"call --id a create_dir '{"path": "../x"}'"#).exits(3);
    let events = shell.journal("inspect a --json").json()["events"].clone();
    assert_eq!([&events[0]["event"], &events[1]["event"]], ["intent", "denied"]);
    assert!(!shell.home.join("x").exists());
}
