//! Nothing is destroyed, and undoing destroys nothing either.

use std::fs;

use action_journal::{ErrorKind, FileEffect, Operation, Outcome};
use serde_json::Value;

use crate::system;
use crate::tree::survey;
use crate::world::{World, assert_refused, blake3, done};

fn run_in(world: &World, session: &str, id: &str, effect: FileEffect) {
    done(world.journal.run_files(world.operation(id, effect).session(session)).unwrap());
}

#[test]
fn every_tool_is_undone_redone_and_undone_again() {
    let start = ["a=old"];
    for effect in [
        FileEffect::create_file("d/e/new", "x"),
        FileEffect::append_file("new", "x"),
        FileEffect::append_file("a", "x"),
        FileEffect::write_file("a", "x"),
        FileEffect::edit_file("a", "l", "d"),
        FileEffect::move_file("a", "d/b"),
        FileEffect::delete_file("a"),
        FileEffect::create_dir("d/e"),
    ] {
        let world = World::with(&start);
        world.apply("change", effect);
        let after = survey(&world.root);
        for _ in 0..2 {
            done(world.undo("change"));
            world.assert_holds(&start);
            done(world.undo("undo:change"));
            assert_eq!(survey(&world.root), after);
        }
        assert_eq!(world.mismatches(), []);
    }
}

#[test]
fn undo_runs_once_and_what_it_undid_does_not_run_again() {
    let world = World::with(&["log=x"]);
    world.apply("line", FileEffect::append_file("log", "x"));
    assert_eq!(world.cli(&["undo", "line"]).0, 0);
    assert!(matches!(world.undo("line"), Outcome::Done(done) if done.replayed()));
    world.apply("line", FileEffect::append_file("log", "x"));
    world.assert_holds(&["log=x"]);
    assert_eq!(world.inspector().history("undo:line").unwrap().summary().tool(), "undo");
}

#[test]
fn undo_refuses_to_overwrite_later_work() {
    let write_both = ["a", "b"].map(|path| FileEffect::write_file(path, "x"));
    for (effect, later) in [
        (FileEffect::create_file("b", "x"), "b"),
        (FileEffect::append_file("a", "x"), "a"),
        (FileEffect::write_file("a", "x"), "a"),
        (FileEffect::delete_file("a"), "a"),
        (FileEffect::move_file("a", "b"), "a"),
        (FileEffect::move_file("a", "b"), "b"),
        (FileEffect::create_dir("d"), "d/f"),
        (FileEffect::batch(write_both), "b"),
    ] {
        let world = World::with(&["a=old"]);
        world.apply("change", effect);
        world.save(later, "later work");
        let before = survey(&world.root);
        assert_refused(world.undo("change"), "failed", "left alone");
        assert_eq!(survey(&world.root), before);
    }
}

#[test]
fn undo_keeps_a_folder_that_others_use_and_a_mode_set_since() {
    let world = World::with(&["a=old"]);
    let steps = ["a", "d/ours"].map(|path| FileEffect::write_file(path, "new"));
    world.apply("change", FileEffect::batch(steps));
    world.save("d/theirs", "1");
    world.set_mode("a", 0o600);
    done(world.undo("change"));
    world.assert_holds(&["a=old", "d/", "d/theirs=1"]);
    assert_eq!(world.mode("a"), 0o600);
}

#[test]
fn damaged_copy_is_never_restored_in_a_folder() {
    let world = World::with(&["a=old"]);
    world.apply("write", FileEffect::write_file("a", "new"));
    fs::write(world.journal.path().join("blobs").join(blake3("old")), "odd").unwrap();
    assert_refused(world.undo("write"), "failed", "does not match its hash");
    world.assert_holds(&["a=new"]);
}

#[test]
fn only_a_done_file_effect_can_be_undone() {
    let world = World::with(&[]);
    let _ = world.run("failed", FileEffect::delete_file("a"));
    let _ = world.journal.run(Operation::new("mail", "send", "hi").unwrap(), |_| Ok(())).unwrap();
    let error = |id| world.journal.undo(Operation::undo(id).unwrap()).unwrap_err().kind();
    assert_eq!(
        ["failed", "mail", "none"].map(error),
        [ErrorKind::WrongState, ErrorKind::WrongState, ErrorKind::NoSuchOperation]
    );
}

#[test]
fn session_undo_is_no_wider_than_the_session() {
    let world = World::with(&["a=old", "b=old", "c=old"]);
    for (session, path) in [("1", "a"), ("1", "c"), ("2", "b")] {
        run_in(&world, session, path, FileEffect::edit_file(path, "old", "new"));
    }
    let run = ["--session", "1", "run", "--id", "command", "--"];
    assert_eq!(world.cli(&[&run[..], &system::shell("exit 0")].concat()).0, 0);
    world.save("c", "person");

    for (flags, last, a) in [(&[][..], "held_back", "a=new"), (&["--keep-going"], "done", "a=old")]
    {
        let (code, printed) = world.cli(&[&["--json", "undo", "--session", "1"], flags].concat());
        let rows: Vec<Value> =
            printed.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
        let verdicts: Vec<_> = rows
            .iter()
            .map(|row| ["undoes", "outcome"].map(|key| row[key].as_str().unwrap()))
            .collect();
        assert_eq!(verdicts, [["command", "not_undoable"], ["c", "failed"], ["a", last]]);
        assert!(rows[1]["message"].as_str().unwrap().contains("changed since"));
        assert_eq!(code, 1);
        world.assert_holds(&[a, "b=new", "c=person"]);
    }
}

/// Each undo in this session depends on what the one before it would leave.
fn session_of_dependent_changes() -> World {
    let world = World::with(&["first=old", "log=1", "sub/", "sub/n=old"]);
    let effects = [
        FileEffect::write_file("first", "new"),
        FileEffect::append_file("log", "2"),
        FileEffect::append_file("log", "3"),
        FileEffect::edit_file("log", "2", "two"),
        FileEffect::create_file("d/a", "one"),
        FileEffect::move_file("d/a", "b"),
        FileEffect::write_file("sub/n", "outer"),
        FileEffect::delete_file("log"),
    ];
    for (number, effect) in effects.into_iter().enumerate() {
        run_in(&world, "s", &number.to_string(), effect);
    }
    let inner = Operation::files("inner", world.path("sub"), FileEffect::write_file("n", "inner"));
    done(world.journal.run_files(inner.unwrap().session("s")).unwrap());
    world
}

#[test]
fn session_undo_changes_nothing_whichever_file_a_person_has_changed() {
    for path in ["first", "log", "b", "d/a", "sub/n"] {
        let world = session_of_dependent_changes();
        world.save(path, "person");
        let before = survey(&world.root);
        let plan = world.journal.undo_session("s").unwrap();
        assert_eq!((plan.len(), survey(&world.root)), (9, before), "{path}");
        // Nothing was undone and then put back, either.
        assert!(world.inspector().history("undo:inner").is_err(), "{path}");
    }
}

#[test]
fn session_undo_plans_each_step_on_what_the_steps_before_would_leave() {
    let world = session_of_dependent_changes();
    done(world.undo("inner"));
    assert_eq!(world.cli(&["undo", "--session", "s"]).0, 0);
    world.assert_holds(&["first=old", "log=1", "sub/", "sub/n=old"]);
    assert_eq!(world.cli(&["undo", "--session", "undo:s"]).0, 0);
    world.assert_holds(&["b=one", "d/", "first=new", "sub/", "sub/n=outer"]);
}

#[test]
fn session_undo_changes_nothing_if_a_copy_is_damaged_in_a_folder() {
    let world = World::with(&["a=old", "b=older"]);
    run_in(&world, "s", "a", FileEffect::write_file("a", "new"));
    run_in(&world, "s", "b", FileEffect::write_file("b", "new"));
    fs::write(world.journal.path().join("blobs").join(blake3("old")), "odd").unwrap();
    assert_eq!(world.cli(&["undo", "--session", "s"]).0, 1);
    world.assert_holds(&["a=new", "b=new"]);
}

#[test]
fn session_undo_takes_only_the_agent_or_the_user_that_is_named() {
    for flag in ["--agent", "--user"] {
        let world = World::with(&[]);
        for name in ["a", "b"] {
            let create = world.operation(name, FileEffect::create_file(name, "1"));
            done(world.journal.run_files(create.session("s").agent(name).user(name)).unwrap());
        }
        assert_eq!(world.cli(&["undo", "--session", "s", flag, "nobody"]).0, 2);
        assert_eq!(world.cli(&["undo", "--session", "s", flag, "a"]).0, 0);
        world.assert_holds(&["b=1"]);
    }
}

#[test]
fn session_undo_goes_latest_first_and_can_be_undone() {
    let world = World::with(&[]);
    run_in(&world, "s", "1", FileEffect::create_file("d/a", "one"));
    run_in(&world, "s", "2", FileEffect::append_file("d/a", " two"));
    run_in(&world, "s", "3", FileEffect::move_file("d/a", "b"));
    for _ in 0..2 {
        assert_eq!(world.cli(&["undo", "--session", "s"]).0, 0);
        world.assert_holds(&[]);
        assert_eq!(world.cli(&["undo", "--session", "undo:s"]).0, 0);
        world.assert_holds(&["b=one two", "d/"]);
    }
}

#[test]
fn session_undo_leaves_what_the_session_only_replayed() {
    let world = World::with(&[]);
    run_in(&world, "first", "a", FileEffect::create_file("a", "1"));
    run_in(&world, "second", "a", FileEffect::create_file("a", "1"));
    run_in(&world, "second", "b", FileEffect::create_file("b", "2"));
    assert_eq!(world.journal.undo_session("second").unwrap().len(), 1);
    world.assert_holds(&["a=1"]);
}

#[test]
fn session_undo_takes_a_redone_change_in_the_order_of_its_redo() {
    let world = World::with(&["a=old"]);
    let undo = |id| done(world.journal.undo(Operation::undo(id).unwrap().session("s")).unwrap());
    run_in(&world, "s", "edit", FileEffect::write_file("a", "new"));
    undo("edit");
    run_in(&world, "s", "away", FileEffect::move_file("a", "b"));
    run_in(&world, "s", "again", FileEffect::create_file("a", "old"));
    undo("undo:edit");
    assert_eq!(world.cli(&["undo", "--session", "s"]).0, 0);
    world.assert_holds(&["a=old"]);
}

#[test]
fn session_undo_takes_back_a_change_that_was_redone_elsewhere() {
    let world = World::with(&["a=old"]);
    run_in(&world, "s", "edit", FileEffect::write_file("a", "new"));
    done(world.undo("edit"));
    done(world.undo("undo:edit"));
    let all = world.journal.undo_session("s").unwrap();
    assert!(matches!(all[0].outcome(), Ok(Outcome::Done(done)) if !done.replayed()));
    world.assert_holds(&["a=old"]);
}
