//! What each tool does to a file's bytes, and what it says when it will not.

use std::fs;

use action_journal::{FileEffect, Operation, Outcome};
use serde_json::json;

use crate::world::{World, assert_refused, blake3, done};

#[test]
fn each_tool_applies_once_however_often_it_is_called() {
    let world = World::with(&["old=x"]);
    let step = json!({"tool": "append_file", "args": {"path": "d/b", "content": "!"}});
    let calls = [
        ("create_file", json!({"path": "d/a", "content": "one"})),
        ("write_file", json!({"path": "d/a", "content": "two", "expect": blake3("one")})),
        ("append_file", json!({"path": "d/a", "content_base64": "IHR3bw=="})),
        ("edit_file", json!({"path": "d/a", "old": "o t", "new": "o, t"})),
        ("move_file", json!({"from": "d/a", "to": "d/b"})),
        ("delete_file", json!({"path": "old"})),
        ("create_dir", json!({"path": "e/f/"})),
        ("file_batch", json!({"steps": [step, step]})),
    ];
    for replayed in [false, true] {
        for (tool, args) in &calls {
            let (code, printed) = world.call(tool, tool, args.clone());
            assert_eq!((code, &printed["replayed"]), (0, &json!(replayed)), "{printed}");
        }
        world.assert_holds(&["d/", "d/b=two, two!!", "e/", "e/f/"]);
    }
}

#[test]
fn rust_and_json_and_every_spelling_of_a_path_are_one_operation() {
    let world = World::with(&[]);
    world.apply("log", FileEffect::append_file("d/log", "x"));
    for path in ["./d//log", world.path("d/log").to_str().unwrap()] {
        let (_, printed) =
            world.call("log", "append_file", json!({"path": path, "content_base64": "eA=="}));
        assert_eq!(printed["replayed"], true, "{printed}");
    }
    assert_refused(world.run("log", FileEffect::append_file("d/log", "y")), "conflict", "content");
    world.assert_holds(&["d/", "d/log=x"]);
}

#[test]
fn foreign_bytes_survive_an_edit_and_its_undo() {
    for (head, tail) in [
        (&b"caf\xe9 \x80 "[..], &b" na\xefve\n"[..]),
        (b"\xef\xbb\xbfcaf\xc3\xa9 ", b"\n"),
        (b"one\r\ntwo ", b"\r\nmixed\nno end"),
    ] {
        let world = World::with(&[]);
        world.save("a", [head, b"colour", tail].concat());
        world.apply("edit", FileEffect::edit_file("a", "colour", "hue"));
        assert_eq!(fs::read(world.path("a")).unwrap(), [head, b"hue", tail].concat());
        done(world.undo("edit"));
        assert_eq!(fs::read(world.path("a")).unwrap(), [head, b"colour", tail].concat());
    }
}

#[test]
fn edit_that_does_not_match_exactly_once_says_how_often_it_did() {
    let world = World::with(&["a=aaa b\r\nb b"]);
    for (old, saying) in
        [("z", "0 times"), ("b", "3 times"), ("aa", "2 times"), ("a\nb", "0 times")]
    {
        assert_refused(world.run("edit", FileEffect::edit_file("a", old, "new")), "failed", saying);
    }
    assert_refused(world.run("edit", FileEffect::edit_file("a", "", "new")), "invalid", "empty");
    world.assert_holds(&["a=aaa b\r\nb b"]);
}

#[test]
fn edit_finds_a_match_that_straddles_two_reads() {
    let world = World::with(&[]);
    for before in (256 << 10) - 6..=256 << 10 {
        let head = ".".repeat(before);
        world.save("a", format!("{head}needle."));
        world.apply(&before.to_string(), FileEffect::edit_file("a", "needle", "pin"));
        assert!(fs::read_to_string(world.path("a")).unwrap() == format!("{head}pin."));
    }
}

#[test]
fn write_leaves_alone_a_file_that_is_not_as_expected() {
    let world = World::with(&[]);
    let seen = world.apply("1", FileEffect::create_file("a", "one")).changes()[0].blake3().unwrap();
    let write = || FileEffect::write_file_expecting("a", "agent", &seen);
    world.save("a", "person");
    assert_refused(world.run("2", write()), "failed", "has changed since");
    world.assert_holds(&["a=person"]);

    fs::remove_file(world.path("a")).unwrap();
    assert_refused(world.run("2", write()), "failed", "deleted since");

    world.save("a", "one");
    world.apply("2", write());
    world.assert_holds(&["a=agent"]);
}

#[test]
fn write_of_the_same_content_still_gives_the_hash_for_the_next() {
    let world = World::with(&["a=same"]);
    let changes = world.apply("write", FileEffect::write_file("a", "same"));
    assert_eq!(changes.changes().first().and_then(|one| one.blake3()), Some(blake3("same")));
}

#[test]
fn tool_that_does_not_fit_the_files_changes_nothing() {
    let start = ["a=1", "b=2", "d/", "d/c=3"];
    let world = World::with(&start);
    for (effect, saying) in [
        (FileEffect::create_file("a", ""), "exists already"),
        (FileEffect::create_dir("a"), "exists already"),
        (FileEffect::move_file("a", "b"), "exists already"),
        (FileEffect::move_file("z", "y"), "does not exist"),
        (FileEffect::delete_file("z"), "does not exist"),
        (FileEffect::edit_file("z", "1", "2"), "does not exist"),
        (FileEffect::delete_file("d"), "is a folder"),
        (FileEffect::delete_file("."), "\".\" is a folder"),
        (FileEffect::write_file("d", ""), "is a folder"),
        (FileEffect::write_file("a/b", ""), "is not a folder"),
        (FileEffect::write_file(format!("new/{}", "n".repeat(300)), ""), "too long"),
    ] {
        assert_refused(world.run("try", effect), "failed", saying);
        world.assert_holds(&start);
    }
}

#[test]
fn wrong_arguments_are_invalid_and_the_fault_is_named() {
    let world = World::with(&[]);
    for (tool, args, saying) in [
        ("write_file", json!({"path": "a"}), "content"),
        ("write_file", json!({"path": "a", "content": "", "mode": 1}), "mode"),
        ("write_file", json!({"path": "a", "content": "", "expect": "abc"}), "BLAKE3"),
        ("write_file", json!({"path": "a", "content_base64": "?"}), "base64"),
        ("write_file", json!({"path": "a/", "content": ""}), "folder"),
        ("write_file", json!({"path": "~/a", "content": ""}), "shell"),
        ("file_batch", json!({"steps": []}), "1 to 1000"),
        ("file_batch", json!({"steps": [{"tool": "command", "args": {}}]}), "step 1"),
    ] {
        let (code, printed) = world.call("try", tool, args);
        assert!(code == 2 && printed["message"].as_str().unwrap().contains(saying), "{printed}");
    }
    world.assert_holds(&[]);
}

#[test]
fn custom_tool_is_named_by_its_arguments_and_can_be_undone() {
    let world = World::with(&[]);
    let save = |minutes: u32, content: &str| {
        let plan = Operation::new("plan", "save_plan", &json!({"minutes": minutes})).unwrap();
        let effect = FileEffect::create_file("plans/1", content);
        world.journal.run_files(plan.with_files(&world.root, effect)).unwrap()
    };
    done(save(30, "at noon"));
    assert!(matches!(save(30, "at one"), Outcome::Done(done) if done.replayed()));
    assert_refused(save(45, "at noon"), "conflict", "minutes");
    world.assert_holds(&["plans/", "plans/1=at noon"]);
    done(world.undo("plan"));
    world.assert_holds(&[]);
}
