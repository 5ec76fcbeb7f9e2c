//! The story of a file.

use std::fs;

use action_journal::{FileEffect, FileHistory, MismatchKind, Operation, Query};

use crate::support::Shell;

fn apply(shell: &Shell, id: &str, effect: FileEffect) {
    let outcome = shell.open().run_files(Operation::files(id, &shell.cwd, effect).unwrap());
    assert_eq!(outcome.unwrap().name(), "done");
}

fn history(shell: &Shell, path: &str, query: &Query) -> FileHistory {
    shell.inspector().file_history_with_diffs(shell.cwd.join(path), query).unwrap()
}

/// Each operation's ID, and after it any change from outside.
fn story(shell: &Shell, path: &str) -> String {
    let history = history(shell, path, &Query::new());
    let words = history.events().iter().map(|event| match event.outside_change() {
        Some(change) => format!("{} {:?}", event.id(), change.kind()),
        None => event.id().to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn file_is_followed_through_moves_and_a_later_file_under_its_old_name_is_not() {
    let shell = Shell::new();
    apply(&shell, "make", FileEffect::create_file("a", "1"));
    apply(&shell, "a-b", FileEffect::move_file("a", "b"));
    apply(&shell, "other", FileEffect::create_file("a", "2"));
    apply(&shell, "b-c", FileEffect::move_file("b", "d/c"));
    apply(&shell, "edit", FileEffect::write_file("d/c", "3"));
    apply(&shell, "gone", FileEffect::delete_file("d/c"));
    apply(&shell, "again", FileEffect::create_file("d/c", "4"));

    assert_eq!(story(&shell, "b"), "make a-b b-c edit gone");
    assert_eq!(story(&shell, "d/c"), "make a-b b-c edit gone again");
    assert_eq!(story(&shell, "a"), "make a-b other b-c edit gone");
    assert_eq!(story(&shell, "d"), "make a-b b-c b-c edit gone again");
}

#[test]
fn files_that_trade_places_are_no_outside_change() {
    let shell = Shell::new();
    apply(&shell, "a", FileEffect::create_file("a", "1"));
    apply(&shell, "b", FileEffect::create_file("b", "2"));
    let swap =
        [("a", "t"), ("b", "a"), ("t", "b")].map(|(from, to)| FileEffect::move_file(from, to));
    apply(&shell, "swap", FileEffect::batch(swap));
    apply(&shell, "edit", FileEffect::edit_file("a", "2", "3"));
    assert_eq!(story(&shell, "a"), "a b swap swap edit");
}

#[test]
fn every_kind_of_outside_change_is_marked_where_it_happened() {
    let shell = Shell::new();
    let write = |id| apply(&shell, id, FileEffect::write_file("f", "ours\n"));
    let append = |id| apply(&shell, id, FileEffect::append_file("f", "more\n"));
    write("1");
    shell.write("f", "OURS\n");
    write("2");
    fs::remove_file(shell.cwd.join("f")).unwrap();
    write("3");
    append("4");
    append("5");
    shell.write("f", "ours\nMORE\nmore\n");
    write("6");
    shell.write("f", "ours\ntheirs\n");
    append("7");
    apply(&shell, "8", FileEffect::delete_file("f"));
    shell.write("f", "back\n");
    assert_eq!(story(&shell, "f"), "1 Changed 2 Missing 3 4 5 Changed 6 Changed 7 8 Unexpected");

    let history = history(&shell, "f", &Query::new());
    let outside = |n: usize| history.events()[n].outside_change().unwrap();
    assert!(outside(0).diff().unwrap().ends_with("-ours\n+OURS\n"));
    assert!(outside(7).diff().unwrap().ends_with("+back\n"));
    assert!(outside(0).noticed_at().is_some() && outside(7).noticed_at().is_none());
}

#[test]
fn suspects_are_the_commands_in_between_and_one_that_names_the_file_is_never_crowded_out() {
    let shell = Shell::after(
        r#"journal run --id before -- true notes.txt
        journal call --id make create_file '{"path": "notes.txt", "content": "1"}'
        journal run --id culprit -- sh -c 'echo 2 > notes.txt'
        for n in 1 2 3 4 5 6; do journal run --id c$n -- true; done
        journal call --id write write_file '{"path": "notes.txt", "content": "3"}'
        journal run --id after -- true notes.txt"#,
    );
    let history = history(&shell, "notes.txt", &Query::new());
    let change = history.events()[0].outside_change().unwrap();
    let named: Vec<_> = change.commands().iter().map(|command| command.id()).collect();
    assert_eq!((change.command_count(), named), (7, vec!["culprit", "c3", "c4", "c5", "c6"]));

    // The change may fall within a period that the operation before it does not.
    let since = Query::new().since(change.commands()[0].at());
    assert_eq!(self::history(&shell, "notes.txt", &since).events().len(), 2);
    let since = Query::new().since(std::time::SystemTime::now());
    assert!(self::history(&shell, "notes.txt", &since).events().is_empty());
}

#[test]
fn effect_in_doubt_is_not_taken_for_an_outside_change_in_a_folder() {
    let shell = Shell::new();
    apply(&shell, "make", FileEffect::create_file("f", "1"));
    apply(&shell, "cut", FileEffect::append_file("f", "2"));
    shell.forget_last_record();
    assert_eq!(story(&shell, "f"), "make cut");
    assert_eq!(
        history(&shell, "f", &Query::new()).events()[1].description(),
        "may have appended to f"
    );
}

#[test]
fn path_is_found_however_it_is_typed() {
    let shell = Shell::new();
    apply(&shell, "make", FileEffect::create_file("d/f", "1"));
    shell.sh("ln -s d link; ln -s d/f alias").exits(0);
    let absolute = shell.cwd.join("d/f").display().to_string();
    for flags in ["d/f", "./d//f", "d/../d/f", "link/f", "alias", "f --root d", &absolute] {
        assert_eq!(shell.ids(&format!("--path {flags}")), ["make"], "{flags}");
    }
}

#[test]
fn diff_is_rebuilt_from_the_record_when_the_file_is_long_gone() {
    let shell = Shell::new();
    shell.sh("printf 'a\\nb\\n' > f; ln -s f link; echo x > g").exits(0);
    apply(&shell, "link", FileEffect::edit_file("link", "a", "A"));
    shell.write("f", "one\ntwo\n");
    let steps = [
        FileEffect::edit_file("f", "one", "1"),
        FileEffect::move_file("f", "moved"),
        FileEffect::append_file("moved", "three\n"),
        FileEffect::delete_file("g"),
    ];
    apply(&shell, "batch", FileEffect::batch(steps));
    shell.journal("undo batch").exits(0);
    apply(&shell, "binary", FileEffect::create_file("bin", [0, 1]));
    apply(&shell, "large", FileEffect::create_file("large", vec![b'x'; (1 << 20) + 1]));
    let own = Operation::new("own", "save", &())
        .unwrap()
        .with_files(&shell.cwd, FileEffect::create_file("plan", "p\n"));
    assert_eq!(shell.open().run_files(own).unwrap().name(), "done");

    let diff = |id| shell.inspector().diff(id).unwrap();
    assert!(diff("own").ends_with("+p\n"));
    shell.sh("rm -r *").exits(0);
    for (id, expected) in [
        ("link", "-a\n+A\n b\n"),
        ("batch", "+++ b/moved\n@@ -0,0 +1,3 @@\n+1\n+two\n+three\n"),
        ("undo:batch", "+++ b/g\n@@ -0,0 +1 @@\n+x\n"),
        ("binary", "binary: 0 bytes before, 2 after"),
        ("large", "too large to show"),
        ("own", "no copy is kept"),
    ] {
        assert!(diff(id).contains(expected), "{}", diff(id));
    }
}

#[test]
fn look_up_says_whether_the_disk_still_agrees() {
    let shell = Shell::new();
    shell.write("log", "old\n");
    apply(&shell, "append", FileEffect::append_file("log", "ours\n"));
    apply(&shell, "make", FileEffect::create_file("a", "1"));
    apply(&shell, "move", FileEffect::move_file("a", "b"));
    let found = |id| {
        let history = shell.inspector().history(id).unwrap();
        history.files().iter().map(|file| file.mismatch()).collect::<Vec<_>>()
    };
    shell.write("log", "old\nours\ntheirs\n");
    assert_eq!((found("append"), found("move")), (vec![None], vec![None, None]));
    assert_eq!(found("make"), [Some(MismatchKind::Missing)]);

    shell.sh("echo old > log; touch a; rm b; mkfifo b").exits(0);
    assert_eq!(found("append"), [Some(MismatchKind::Changed)]);
    assert_eq!(found("move"), [Some(MismatchKind::Unexpected), Some(MismatchKind::Changed)]);
    assert_eq!(story(&shell, "b"), "make move Changed");
}
