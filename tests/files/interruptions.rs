//! Crashes and full disks, made with a limit on file size.

use std::fs;
use std::io::{self, Seek, SeekFrom, Write};
use std::process::ExitStatus;

use action_journal::{FileEffect, Outcome, State};
use serde_json::{Value, json};

use crate::size_limit::{AtLimit, died_at_limit, run_within};
use crate::store::await_release;
use crate::world::{World, assert_refused, done};

/// Longer than any file of the journal's, so that a limit just above it hits the append alone.
const LOG_BYTES: u64 = 64 << 20;
const LINE: &str = "shipped\n";

/// Limits that fall in each of the records that a first operation writes.
fn limits() -> impl Iterator<Item = u64> {
    (0..6000).step_by(150)
}

fn call_within(world: &World, limit: u64, then: AtLimit, tool: &str, args: Value) -> ExitStatus {
    run_within(world.command(&["call", "--id", "cut", tool, &args.to_string()]), limit, then)
}

/// A world in which appending [`LINE`] to a long log stopped after `written` bytes.
fn append_cut_after(written: u64, then: AtLimit) -> (World, ExitStatus) {
    let world = World::with(&[]);
    fs::File::create(world.path("log")).unwrap().set_len(LOG_BYTES).unwrap();
    let args = json!({"path": "log", "content": LINE});
    let status = call_within(&world, LOG_BYTES + written, then, "append_file", args);
    assert_eq!(died_at_limit(status), then == AtLimit::Die);
    await_release(&world.inspector(), "cut");
    (world, status)
}

fn appended(world: &World) -> String {
    let mut log = fs::File::open(world.path("log")).unwrap();
    log.seek(SeekFrom::Start(LOG_BYTES)).unwrap();
    io::read_to_string(log).unwrap()
}

fn open_log(world: &World) -> fs::File {
    // On Windows, a file that is open only to append cannot be given a length.
    let mut log = fs::File::options().write(true).open(world.path("log")).unwrap();
    log.seek(SeekFrom::End(0)).unwrap();
    log
}

fn append(world: &World, id: &str) -> Outcome<action_journal::FileChanges> {
    world.run(id, FileEffect::append_file("log", LINE))
}

/// A world in which the process died after its change to `path`, and before recording that.
fn killed_after_publishing(start: &[&str], tool: &str, path: &str) -> World {
    let published = |limit| {
        let world = World::with(start);
        let args = json!({"path": path, "content": "agent"});
        let killed = died_at_limit(call_within(&world, limit, AtLimit::Die, tool, args));
        (killed && fs::read(world.path(path)).is_ok_and(|found| found == b"agent")).then_some(world)
    };
    let world = limits().find_map(published).expect("a limit falls in the outcome's record");
    assert_eq!(world.inspector().history("cut").unwrap().summary().state(), State::Executing);
    world
}

#[test]
fn file_taken_from_outbox_is_not_written_again_in_a_folder() {
    let world = killed_after_publishing(&["outbox/"], "create_file", "outbox/mail");
    fs::remove_file(world.path("outbox/mail")).unwrap();
    let repeat = world.operation("cut", FileEffect::create_file("outbox/mail", "agent"));
    assert_refused(world.journal.run_files(repeat.idempotent()).unwrap(), "unknown", "outbox/mail");
    assert_eq!(world.cli(&["recover"]).0, 6);
    world.assert_holds(&["outbox/"]);
}

#[test]
fn write_that_a_person_built_on_after_a_crash_is_not_made_again_in_a_folder() {
    let world = killed_after_publishing(&["a=old"], "write_file", "a");
    world.save("new", "person");
    fs::rename(world.path("new"), world.path("a")).unwrap();
    // Only an exchange of names leaves proof that the new file was once in place.
    let expected = if cfg!(windows) { "unknown" } else { "done" };
    assert_eq!(world.run("cut", FileEffect::write_file("a", "agent")).name(), expected);
    assert_eq!(fs::read(world.path("a")).unwrap(), b"person");
    #[cfg(unix)]
    world.assert_holds(&["a=person"]);
}

#[test]
fn interrupted_create_is_settled_before_the_next_operation_takes_its_file_in_a_folder() {
    let world = killed_after_publishing(&[], "create_file", "a");
    world.apply("next", FileEffect::delete_file("a"));
    world.apply("cut", FileEffect::create_file("a", "agent"));
    world.assert_holds(&[]);
}

#[test]
fn torn_append_is_finished() {
    for written in 1..LINE.len() {
        let (world, _) = append_cut_after(written as u64, AtLimit::Die);
        assert_eq!(world.cli(&["recover", "--dry-run"]).0, 6);
        assert_eq!(appended(&world), LINE[..written]);
        done(append(&world, "cut"));
        assert_eq!(appended(&world), LINE);
    }
}

#[test]
fn append_that_came_back_as_zeros_is_finished() {
    let (world, _) = append_cut_after(0, AtLimit::Die);
    open_log(&world).set_len(LOG_BYTES + LINE.len() as u64).unwrap();
    assert_eq!(world.cli(&["recover"]).0, 0);
    assert_eq!(appended(&world), LINE);
}

#[test]
fn interrupted_append_is_settled_before_the_next() {
    for written in [0, 3] {
        let (world, _) = append_cut_after(written, AtLimit::Die);
        done(append(&world, "next"));
        done(append(&world, "cut"));
        assert_eq!(appended(&world), LINE.repeat(2));
    }
}

#[test]
fn torn_append_that_another_has_written_after_is_left_alone() {
    let (world, _) = append_cut_after(3, AtLimit::Die);
    open_log(&world).write_all(b"other\n").unwrap();
    assert_refused(append(&world, "cut"), "unknown", "changed since");
    assert_eq!(appended(&world), "shiother\n");
}

/// An append that is `unknown`, and a later one whose identical line is just where its own would be.
fn unknown_append_and_its_twin() -> World {
    let (world, _) = append_cut_after(3, AtLimit::Die);
    fs::rename(world.path("log"), world.path("aside")).unwrap();
    assert_eq!(append(&world, "cut").name(), "unknown");
    fs::rename(world.path("aside"), world.path("log")).unwrap();
    open_log(&world).set_len(LOG_BYTES).unwrap();
    done(append(&world, "twin"));
    world
}

#[test]
fn later_identical_line_does_not_pass_for_an_unknown_appends_own() {
    let world = unknown_append_and_its_twin();
    assert_eq!(append(&world, "cut").name(), "unknown");
    assert_eq!(world.cli(&["recover"]).0, 6);
    assert_eq!(appended(&world), LINE);
}

#[test]
fn later_identical_line_is_not_undone_in_place_of_an_appends_own() {
    let world = unknown_append_and_its_twin();
    assert_eq!(world.cli(&["resolve", "cut", "done", "--reason", "it was rotated away"]).0, 0);
    assert_ne!(world.cli(&["undo", "cut"]).0, 0);
    assert_eq!(appended(&world), LINE);
}

#[test]
fn append_that_fills_the_disk_is_taken_back() {
    let (world, status) = append_cut_after(3, AtLimit::Fail);
    assert_eq!((status.code(), &*appended(&world)), (Some(1), ""));
    done(append(&world, "cut"));
    assert_eq!(appended(&world), LINE);
}

#[test]
fn full_disk_leaves_a_file_wholly_old_or_wholly_new_and_the_journal_agrees_in_a_folder() {
    let mut seen = std::collections::BTreeSet::new();
    // A short file lets the journal's records reach the limit. A long one reaches it first.
    for (limit, bytes) in limits().flat_map(|limit| [(limit, 1), (limit, 4000)]) {
        let [old, new] = ["-", "n"].map(|start| format!("a={start:.<bytes$}"));
        let world = World::with(&[&old]);
        let args = json!({"path": "a", "old": "-", "new": "n"});
        let status = call_within(&world, limit, AtLimit::Fail, "edit_file", args);
        world.journal.recover().unwrap();
        let state = world.inspector().history("cut").ok().map(|found| found.summary().state());
        let is_done = state == Some(State::Done);
        assert!(is_done || !status.success(), "limit {limit}");
        assert_ne!(state, Some(State::Unknown), "limit {limit}");
        world.assert_holds(&[if is_done { &new } else { &old }]);
        seen.insert((status.success(), is_done));
    }
    assert_eq!(seen, [(false, false), (false, true), (true, true)].into());
}
