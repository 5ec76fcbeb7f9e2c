//! Output that is lost or cut never passes for success, and a replay fits into the same pipeline.

use crate::support::Shell;

#[cfg(target_os = "linux")]
const EFFECT: &str = "sh -c 'echo x >> effects; echo out; echo err >&2'";

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_not_exit_0_and_the_effect_is_said_to_be_done() {
    let shell = Shell::new();
    let lines = [
        format!("run --id a -- {EFFECT}"),
        format!("--json run --id b -- {EFFECT}"),
        r#"call --id c command '{"argv": ["echo", "out"]}'"#.to_owned(),
        r#"call --id d append_file '{"path": "effects", "content": "x\n"}'"#.to_owned(),
    ];
    for line in &lines {
        for redirection in ["> /dev/full", "> /dev/full", "1< /dev/null"] {
            shell.sh(&format!("journal {line} {redirection}")).exits(9).says("is done");
        }
        shell.journal(line).exits(0);
    }
    assert_eq!(shell.read("effects"), "x\nx\nx\n");
    for _ in 0..2 {
        shell.sh(&format!("journal run --id e -- {EFFECT} 2> /dev/full")).exits(9);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn every_subcommand_tells_of_lost_output_and_keeps_the_code_of_an_outcome_that_is_not_done() {
    let shell = Shell::new();
    let full = |line: &str| shell.sh(&format!("journal {line} > /dev/full")).says("No space");
    shell.journal("--mode default run --id asks -- echo out").exits(4);
    shell.journal(r#"--session s call --id dir create_dir '{"path": "d"}'"#).exits(0);
    full("--json run --id doubt -- false").exits(6);
    full(r#"call --id noisy command '{"argv": ["sh", "-c", "echo out; false"]}'"#).exits(6);
    full("recover").exits(6);
    for line in [
        "approve asks",
        "resume asks",
        "resolve doubt done --reason checked",
        "undo --session s",
        "undo undo:dir",
        "grant add --session s --tool x",
        "prune --older-than 1d",
    ] {
        full(line).exits(9).says("is done");
    }
    assert_eq!(shell.journal("inspect doubt --json").json()["state"], "done");
    for line in ["inspect --all", "export", "verify", "grant list", "completions bash", "--help"] {
        full(line).exits(8);
    }
}

#[test]
fn output_that_was_too_long_to_store_is_not_exit_0_unless_nobody_wanted_the_rest() {
    let shell = Shell::new();
    let line = "run --id a -- sh -c 'yes | head -c 17000000'";
    assert_eq!(shell.journal(line).exits(0).stdout.len(), 17_000_000);
    let replay = shell.journal(line).exits(9).says("16 MiB").says("is done");
    assert_eq!(replay.stdout.len(), 16 << 20);
    shell.bash(&format!("set -o pipefail; journal {line} | head -n 1")).exits(0);
    shell.sh(&format!("journal --json {line} > /dev/null")).exits(9).says("is done");
}

#[test]
fn replay_whose_output_is_lost_is_not_exit_0_unless_it_was_pruned_in_a_folder() {
    let shell = Shell::new();
    shell.journal("run --id pruned -- seq 9000").exits(0);
    shell.journal("prune --older-than 0s").exits(0);
    shell.journal("run --id pruned -- seq 9000").exits(0);

    shell.journal("run --id lost -- seq 9999").exits(0);
    shell.sh(&format!("rm {}/blobs/*", shell.journal_path().display())).exits(0);
    shell.journal("run --id lost -- seq 9999").exits(9).says("is done");
}

#[test]
#[cfg(unix)]
fn reader_that_has_made_the_output_non_blocking_gets_all_of_it() {
    use std::io::Read as _;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;
    use std::process::Stdio;

    let shell = Shell::new();
    for _ in 0..2 {
        let (mut reader, writer) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        let line = "run --id a -- sh -c 'yes | head -c 2000000'";
        let mut run = shell
            .command(line)
            .stdout(OwnedFd::from(writer))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        crate::support::eventually(|| rustix::io::ioctl_fionread(&reader).unwrap() > 0);
        shell.journal("inspect a").exits(0);
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 2_000_000);
        assert!(run.wait().unwrap().success());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn replay_in_a_pipeline_exits_as_the_first_run_did() {
    let shell = Shell::new();
    for (pipeline, code) in [
        ("journal run --id a -- seq 200000 | head -n 1", 0),
        ("seq 200000 | journal run --id b -- cat | head -n 1", 0),
        ("seq 200000 | journal --json run --id c -- wc -l", 0),
        ("yes | journal run --id d -- head -n 1", 141),
    ] {
        for _ in 0..2 {
            shell.bash(&format!("set -o pipefail; {pipeline}")).exits(code);
        }
    }
}

#[test]
fn replay_leaves_the_input_of_a_loop_around_it_alone() {
    let shell = Shell::new();
    shell.bash("seq 200000 | journal run --id 1 -- wc -l").exits(0);
    let shared = "seq 3 | { read n; journal run --id $n -- wc -l > /dev/null; cat; }";
    assert_eq!(shell.bash(shared).exits(0).text(), "2\n3\n");
}

#[test]
fn endless_program_is_stopped_once_its_output_is_neither_read_nor_stored() {
    let shell = Shell::new();
    // The second program takes a closed pipe for a reason to stop, and exits 0.
    for (id, program) in [("a", "yes"), ("b", "sh -c 'yes; true'")] {
        let line = format!("journal run --id {id} --timeout 20s -- {program} | head -n 1");
        let ran = shell.bash(&format!("set -o pipefail; {line}")).exits(6).says("signal 13");
        assert_eq!(ran.text(), "y\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn long_output_that_meets_a_full_disk_does_not_stop_the_program() {
    let shell = Shell::new();
    let program = "sh -c 'head -c 18000000 /dev/zero && echo x >> effects'";
    shell.sh(&format!("journal run --id a -- {program} > /dev/full")).exits(9);
    assert_eq!(shell.read("effects"), "x\n");
}
