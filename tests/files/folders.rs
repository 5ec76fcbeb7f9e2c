//! Moving and deleting folders, and taking that back.

use std::fs;
#[cfg(unix)]
use std::os::unix::net::UnixListener;

use action_journal::{FileEffect, MismatchKind, Operation, Policy, Query};
use serde_json::json;

use crate::system;
use crate::tree::{plant, survey, tree};
use crate::world::{World, assert_refused, done};

const START: &[&str] = &[
    "d/",
    "d/a=1",
    "d/broken->nowhere",
    "d/empty/",
    "d/locked/",
    "d/locked/b=2",
    "d/out->../kept",
    "kept/",
    "kept/c=3",
];

const MODES: [(&str, u32); 4] =
    [("d/a", 0o444), ("d/empty", 0o700), ("d/locked", 0o555), ("d", 0o550)];

#[test]
fn folder_with_links_and_read_only_parts_is_deleted_and_comes_back_as_it_was() {
    let world = World::with(START);
    MODES.iter().for_each(|(path, mode)| world.set_mode(path, *mode));
    let modes = || MODES.map(|(path, _)| (path, world.mode(path)));
    let (journal, before) = (world.give_away(), modes());
    let (code, said) = journal(&["call", "--id", "rm", "delete_file", r#"{"path": "d"}"#]);
    assert!(code == 1 && said.contains("\"recursive\": true"), "{said}");

    let delete = ["call", "--id", "rm", "delete_file", r#"{"path": "d/", "recursive": true}"#];
    for (call, undo) in [(&delete[..], "rm"), (&["undo", "undo:rm"], "rm")] {
        for (args, after) in [(call, &START[7..]), (&["undo", undo], START)] {
            for args in [args, &["verify"]] {
                let (code, said) = journal(args);
                assert_eq!(code, 0, "{args:?}: {said}");
            }
            world.assert_holds(after);
        }
        assert_eq!(modes(), before);
    }
    MODES.iter().for_each(|(path, _)| world.set_mode(path, 0o700));
}

#[test]
fn folder_moves_by_one_rename_and_goes_back_with_what_was_added_since() {
    let world = World::with(START);
    #[cfg(unix)]
    let _socket = UnixListener::bind(world.path("d/socket")).unwrap();
    let inode = |path| system::inode(&world.path(path));
    let before = [inode("d"), inode("d/a")];
    let (code, printed) = world.call("mv", "move_file", json!({"from": "d/", "to": "new/e/"}));
    assert_eq!((code, [inode("new/e"), inode("new/e/a")]), (0, before), "{printed}");

    #[cfg(unix)]
    fs::remove_file(world.path("new/e/socket")).unwrap();
    world.save("new/e/mine", "4");
    done(world.undo("mv"));
    world.assert_holds(&[START, &["d/mine=4"]].concat());
}

#[test]
fn verify_and_history_follow_a_file_whose_folder_is_moved() {
    let world = World::with(&[]);
    world.apply("make", FileEffect::create_file("d/sub/a", "1"));
    world.apply("mv", FileEffect::move_file("d", "e"));
    assert_eq!(world.mismatches(), []);
    world.save("e/sub/a", "a person's");
    assert_eq!(world.mismatches(), [("e/sub/a".to_owned(), MismatchKind::Changed)]);
    for path in ["d/sub/a", "e/sub/a"] {
        let history = world.inspector().file_history(world.path(path), &Query::new()).unwrap();
        let told = Vec::from_iter(history.events().iter().map(|event| event.description()));
        assert!(told.ends_with(&["created d/sub/a", "moved d/ to e/"]), "{path}: {told:?}");
        assert!(history.events().iter().any(|event| event.outside_change().is_some()));
    }
}

#[test]
fn large_folder_is_summed_up_and_its_preview_holds_it_to_what_was_shown() {
    let entry = if system::has_links() { "->x" } else { "=x" };
    let count = if system::has_slow_folders() { 120 } else { 2600 };
    let names = Vec::from_iter((0..count).map(|number| format!("d/{number}{entry}")));
    let start = Vec::from_iter(["d/"].into_iter().chain(names.iter().map(String::as_str)));
    let world = World::with(&start);
    let delete = || world.operation("rm", FileEffect::delete_recursively("d"));
    let preview = delete().preview(world.journal.path()).unwrap().unwrap();
    assert!(
        preview.diff().starts_with(&format!("delete d/ with the {count} paths in it:\n  d/0\n"))
    );
    assert!(preview.diff().ends_with(&format!("  and {} more\n", count - 50)));

    world.save("d/new", "");
    assert_refused(
        world.journal.run_files(delete().as_previewed(preview)).unwrap(),
        "failed",
        "d/new",
    );
    fs::remove_file(world.path("d/new")).unwrap();
    let deleted = done(world.journal.run_files(delete()).unwrap());
    assert_eq!(
        deleted.changes()[0].to_string(),
        format!("deleted d/ with the {count} paths in it")
    );
    done(world.undo("rm"));
    assert!(survey(&world.root) == tree(&start));
}

#[test]
fn what_is_protected_or_denied_stays_so_inside_a_folder() {
    let start = ["a/", "a/sub/", "a/sub/journal.toml=", "b/", "b/.env=", "c/", "c/key="];
    let world = World::with(&start);
    let deny = |path| format!("[[rule]]\ndecision = 'deny'\npath = '{path}'\n");
    let policy =
        Policy::parse(&format!("mode = 'accept_edits'\n{}{}", deny("**/.env"), deny("keys/key")))
            .unwrap();
    let moves = |pairs: &[(&str, &str)]| {
        FileEffect::batch(pairs.iter().map(|(from, to)| FileEffect::move_file(*from, *to)))
    };
    for (effect, saying) in [
        (FileEffect::delete_recursively("a"), "policy"),
        (FileEffect::move_file("a", "x"), "policy"),
        (FileEffect::delete_recursively("b"), ".env"),
        (FileEffect::move_file("b", "x"), ".env"),
        (FileEffect::move_file("c", "keys"), "keys/key"),
        (moves(&[("c", "x"), ("x", "keys")]), "keys/key"),
    ] {
        let operation = world.operation("try", effect).policy(&policy);
        assert_refused(world.journal.run_files(operation).unwrap(), "denied", saying);
    }
    assert_refused(world.run("try", FileEffect::delete_recursively("a")), "denied", "policy file");
    let above = world.top.parent().unwrap();
    let delete = FileEffect::delete_recursively(world.top.to_str().unwrap());
    let preview =
        Operation::files("try", above, delete).unwrap().preview(world.top.join("journal"));
    assert_refused(preview.unwrap().unwrap_err(), "denied", "part of the journal");
    world.assert_holds(&start);
}

#[test]
fn undo_of_a_folder_move_is_judged_by_every_path_in_the_folder() {
    let world = World::with(&["d/", "d/sub/", "d/sub/key="]);
    world.apply("mv", FileEffect::move_file("d", "e"));
    let undo = |denied: &str| {
        let policy = format!("mode = 'bypass'\n[[rule]]\ndecision = 'deny'\npath = '{denied}'\n");
        let operation = Operation::undo("mv").unwrap().policy(&Policy::parse(&policy).unwrap());
        world.journal.undo(operation).unwrap()
    };
    for denied in ["e/sub/key", "d/sub/key"] {
        assert_refused(undo(denied), "denied", denied);
    }
    done(undo("other"));
    world.assert_holds(&["d/", "d/sub/", "d/sub/key="]);
}

#[test]
fn empty_folder_is_deleted_with_or_without_a_final_slash() {
    let world = World::with(&["a/", "b/"]);
    for path in ["a", "b/"] {
        world.apply(path, FileEffect::delete_file(path));
    }
    world.assert_holds(&[]);
}

#[test]
fn folder_that_cannot_go_or_come_back_whole_is_left_alone() {
    let world = World::with(&["d/", "d/a=1"]);
    #[cfg(unix)]
    {
        let _socket = UnixListener::bind(world.path("d/socket")).unwrap();
        let outcome = world.run("try", FileEffect::delete_recursively("d"));
        assert_refused(outcome, "failed", "\"d/socket\" is a pipe, a socket");
        fs::remove_file(world.path("d/socket")).unwrap();
    }
    for (effect, outcome, saying) in [
        (FileEffect::delete_recursively("."), "failed", "the root itself"),
        (FileEffect::move_file("d", "d/e"), "failed", "into itself"),
        (FileEffect::move_file("d/a", "e/"), "invalid", "names a folder"),
    ] {
        assert_refused(world.run("try", effect), outcome, saying);
    }
    world.apply("rm", FileEffect::delete_recursively("d"));
    plant(&world.root, &tree(&["d/", "d/mine=2"]));
    assert_refused(world.undo("rm"), "failed", "made again");
    world.assert_holds(&["d/", "d/mine=2"]);
}

#[test]
fn no_file_is_lost_between_writers_and_a_move_of_their_folder() {
    let world = &World::with(&["d/"]);
    std::thread::scope(|scope| {
        for writer in 0..3 {
            scope.spawn(move || {
                for name in (0..5).map(|number| format!("d/{writer}-{number}")) {
                    world.apply(&name, FileEffect::create_file(&name, "x"));
                }
            });
        }
        world.apply("mv", FileEffect::move_file("d", "e"));
    });
    assert_eq!(survey(&world.root).keys().filter(|path| path.contains('/')).count(), 15);
    assert_eq!(world.mismatches(), []);
}
