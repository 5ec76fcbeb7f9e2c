//! What is particular to Windows: its names for a file, its scanners, its marks and its access lists.

use std::collections::BTreeMap;
use std::fs;
use std::os::windows::fs::OpenOptionsExt;
use std::process::Command;

use action_journal::{FileEffect, Operation, Outcome, Policy, Query, ReadFile};
use serde_json::json;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_ATTRIBUTE_HIDDEN, FILE_ATTRIBUTE_READONLY, FILE_ATTRIBUTE_SYSTEM, FILE_SHARE_READ,
    FILE_SHARE_WRITE,
};

use crate::boundary::every_tool;
use crate::debugger::{Action, Call, debug};
use crate::identity::every_change_of_a;
use crate::system::{self, wine_lacks};
use crate::tree::{plant, survey, tree};
use crate::turns::{THREADS, race};
use crate::world::{World, assert_refused, done};

/// Other ways to write a path that exists below the root.
fn spellings(world: &World, path: &str) -> Vec<String> {
    let absolute = world.path(path).to_str().unwrap().replace('/', r"\");
    let (drive, rest) = absolute.split_at(2);
    let mut all = vec![
        path.replace('/', r"\"),
        path.to_uppercase(),
        path.to_lowercase(),
        format!("{path}."),
        format!("{path} "),
        format!(r".\missing\..\{path}"),
        absolute.replace('\\', "/"),
        format!("{}{rest}", drive.to_lowercase()),
        absolute.to_uppercase(),
        format!(r"\\?\{absolute}"),
        rest.to_owned(),
    ];
    let folder = path.rsplit_once('/').map_or(".", |(folder, _)| folder);
    all.extend(system::short_name(&world.path(path)).map(|name| format!("{folder}/{name}")));
    all
}

#[test]
fn every_spelling_of_a_path_is_one_file_with_one_history() {
    let (world, path) = (World::with(&["Docs/", "Docs/Été notes.txt="]), "Docs/Été notes.txt");
    let all = spellings(&world, path);
    for (n, spelling) in all.iter().enumerate() {
        let (_, printed) =
            world.call(&n.to_string(), "append_file", json!({"path": spelling, "content": "+"}));
        assert_eq!(printed["result"]["changes"][0]["path"], path, "{spelling}: {printed}");
    }
    world.assert_holds(&["Docs/", &format!("{path}={}", "+".repeat(all.len()))]);
    assert_eq!(world.mismatches(), []);
    for spelling in &all {
        let history = world.inspector().file_history(world.path(spelling), &Query::new()).unwrap();
        assert_eq!(history.events().len(), all.len(), "{spelling}");
    }
}

#[test]
fn retry_with_the_other_separator_or_another_spelling_of_the_root_is_a_replay() {
    let world = World::with(&[]);
    world.apply("log", FileEffect::append_file("d/log", "x"));
    let root = world.root.to_str().unwrap();
    for root in [root, &root.to_lowercase(), &root.replace('\\', "/"), &format!(r"\\?\{root}")] {
        for path in [r"d\log", r".\d\\log", &format!(r"{root}\d\log")] {
            let retry = Operation::files("log", root, FileEffect::append_file(path, "x")).unwrap();
            let outcome = world.journal.run_files(retry).unwrap();
            assert!(matches!(&outcome, Outcome::Done(it) if it.replayed()), "{path}: {outcome:?}");
        }
    }
    world.assert_holds(&["d/", "d/log=x"]);
}

#[test]
fn backslash_has_the_meanings_of_a_slash() {
    let world = World::with(&["d/"]);
    for (path, outcome, saying) in [
        (r"a\", "invalid", "folder"),
        (r"~\a", "invalid", "shell"),
        (r"..\a", "denied", "outside the root"),
        (r"d\..\..\a", "denied", "outside the root"),
        (r"\a", "denied", "outside the root"),
    ] {
        assert_refused(world.run("try", FileEffect::write_file(path, "")), outcome, saying);
    }
    world.apply("move", FileEffect::move_file(r"d\", r"e\f\"));
    world.assert_holds(&["e/", "e/f/"]);
}

#[test]
fn operations_take_turns_however_they_spell_a_file_that_exists_or_is_new() {
    let world = World::with(&["Notes=01234567"]);
    let all = spellings(&world, "Notes");
    let edit = |n: usize| FileEffect::edit_file(&all[all.len() - 1 - n], n.to_string(), "+");
    assert_eq!(race(&world, edit), THREADS);
    world.assert_holds(&["Notes=++++++++"]);

    let (world, all) = (World::with(&[]), ["new/é", "NEW/É", r"New\é.", "new./É "]);
    assert_eq!(race(&world, |n| FileEffect::append_file(all[n % 4], "+")), THREADS);
    assert_eq!(fs::read(world.path("new/é")).unwrap(), b"++++++++");
    assert_eq!((survey(&world.root).len(), world.mismatches()), (2, Vec::new()));
}

#[test]
fn change_of_case_alone_is_refused_with_the_way_to_make_it() {
    let start = ["a=1", "d/", "d/f=2"];
    let world = World::with(&start);
    let moves = |pairs: &[(&str, &str)]| {
        FileEffect::batch(pairs.iter().map(|(from, to)| FileEffect::move_file(*from, *to)))
    };
    for effect in [
        FileEffect::move_file("a", "A"),
        FileEffect::move_file("d", "D"),
        moves(&[("a", "t"), ("t", "A")]),
        moves(&[("d", "t"), ("t", "D")]),
        moves(&[("d/f", "t"), ("t", "d/F")]),
        moves(&[("d", "e"), ("e/f", "t"), ("t", "e/F")]),
        FileEffect::batch([FileEffect::delete_file("a"), FileEffect::create_file("A", "1")]),
        FileEffect::batch([
            FileEffect::delete_recursively("d"),
            FileEffect::create_file("D/f", "2"),
        ]),
    ] {
        let outcome = world.run("try", effect.clone());
        assert!(outcome.message().contains("only in case"), "{effect:?}: {outcome:?}");
        assert_refused(outcome, "failed", "two operations");
        world.assert_holds(&start);
    }
    world.apply("away", FileEffect::move_file("a", "t"));
    world.apply("back", FileEffect::move_file("t", "A"));
    world.assert_holds(&["A=1", "d/", "d/f=2"]);
    assert_eq!(world.mismatches(), []);
    done(world.undo("back"));
    done(world.undo("away"));
    world.assert_holds(&start);
    assert_eq!(world.mismatches(), []);
}

#[test]
fn verify_follows_a_file_that_is_made_again_in_another_case() {
    let world = World::with(&[]);
    world.apply("make", FileEffect::create_file("a", "1"));
    world.apply("delete", FileEffect::delete_file("a"));
    world.apply("again", FileEffect::create_file("A", "2"));
    assert_eq!(world.mismatches(), []);
    world.save("A", "person");
    assert_eq!(world.mismatches().len(), 1);
}

#[test]
fn steps_of_a_batch_see_each_other_in_any_spelling_of_a_name_that_exists() {
    let start = ["Dir/", "Dir/File=1", "Old=1"];
    let append = |path| FileEffect::append_file(path, "+");
    for (steps, after) in [
        ([append("old"), append("OLD.")], &["Dir/", "Dir/File=1", "Old=1++"][..]),
        ([FileEffect::move_file("old", "New"), append("New")], &["Dir/", "Dir/File=1", "New=1+"]),
        ([FileEffect::move_file("dir", "E"), append("E/file")], &["E/", "E/File=1+", "Old=1"]),
    ] {
        let world = World::with(&start);
        world.apply("batch", FileEffect::batch(steps));
        world.assert_holds(after);
        assert_eq!(world.mismatches(), []);
        done(world.undo("batch"));
        world.assert_holds(&start);
    }
}

#[test]
fn batch_that_spells_a_new_name_in_two_ways_is_refused_with_the_cause() {
    let world = World::with(&["a=1"]);
    let append = |path| FileEffect::append_file(path, "+");
    for steps in [
        [append("New"), append("new")],
        [append("É/a"), append("é/b")],
        [FileEffect::move_file("a", "New"), append("NEW")],
    ] {
        assert_refused(world.run("try", FileEffect::batch(steps)), "failed", "only in case");
        world.assert_holds(&["a=1"]);
    }
}

#[test]
fn name_of_a_device_or_a_stream_is_refused_with_the_cause() {
    let start = ["a=kept"];
    let world = World::with(&start);
    for (path, saying) in [
        ("NUL", "device"),
        ("new/con.txt", "device"),
        ("aux/below", "device"),
        ("COM1 .log", "device"),
        (r"\\.\NUL", "device"),
        ("./a:stream", "stream"),
        ("new/a:stream", "stream"),
        ("./a::$DATA", "stream"),
        ("a*", "character"),
        ("a<", "character"),
        ("...", "only dots"),
        (r".. \a", "only dots"),
    ] {
        for effect in every_tool(path) {
            assert_refused(world.run("try", effect), "failed", saying);
        }
        let read = Operation::read_file("read", &world.root, ReadFile::new(path)).unwrap();
        assert_refused(world.journal.read_file(read).unwrap(), "failed", saying);
    }
    world.assert_holds(&start);
    world.apply("near", FileEffect::create_file("console/com10.nul", ""));
}

#[test]
fn no_spelling_reaches_the_journal_a_policy_file_or_a_denied_path() {
    let start = ["a=1", "journal.toml=kept", "private keys.txt=kept"];
    let world = World::with(&start);
    let rule = "mode = 'bypass'\n[[rule]]\ndecision = 'deny'\npath = 'private keys.txt'\n";
    let policy = Policy::parse(rule).unwrap();
    let journal = action_journal::Journal::open(world.path("the journal")).unwrap();
    let run = |effect| journal.run_files(world.operation("try", effect).policy(&policy)).unwrap();
    for (path, below, saying) in [
        ("the journal", "", "part of the journal"),
        ("the journal", r"\new", "part of the journal"),
        ("journal.toml", "", "policy"),
        ("private keys.txt", "", "private keys.txt"),
    ] {
        for path in spellings(&world, path).into_iter().map(|path| path + below) {
            for effect in [FileEffect::write_file(&path, "x"), FileEffect::move_file(&path, "b")] {
                assert_refused(run(effect), "denied", saying);
            }
        }
    }
    for path in ["the journal::$INDEX_ALLOCATION/new", "journal.toml::$DATA", "journal.toml:x"] {
        assert_refused(run(FileEffect::write_file(path, "x")), "invalid", "stream");
    }
    for path in ["new/journal.toml.", "new/JOURNAL.TOML "] {
        assert_refused(run(FileEffect::create_file(path, "")), "denied", "policy");
    }
    let mut found = survey(&world.root);
    assert!(!found.contains_key("the journal/new"));
    found.retain(|path, _| !path.starts_with("the journal"));
    assert_eq!(found, tree(&start));
}

#[test]
fn junction_does_not_lead_out_of_the_root_and_is_deleted_without_its_target() {
    if wine_lacks("junctions") {
        return;
    }
    let world = World::with(&["a=1", "d/"]);
    let (outside, junction) = (world.top.join("outside"), world.path(r"d\out"));
    plant(&outside, &tree(&["f=kept"]));
    let made =
        Command::new("cmd").args(["/c", "mklink", "/j"]).args([&junction, &outside]).output();
    assert!(made.unwrap().status.success());
    for effect in every_tool("d/out/f") {
        assert_refused(world.run("try", effect), "denied", &system::shown(&outside));
    }
    world.apply("delete", FileEffect::delete_recursively("d"));
    world.assert_holds(&["a=1"]);
    done(world.undo("delete"));
    assert_eq!(system::real_path(&junction), outside);
    assert_eq!(survey(&outside), tree(&["f=kept"]));
}

#[test]
fn path_of_more_than_260_characters_is_changed_verified_and_undone() {
    let world = World::with(&[]);
    let deep = vec!["n".repeat(100); 4].join("/");
    let [a, b] = ["a", "b"].map(|name| format!("{deep}/{name}"));
    let effects = [
        FileEffect::create_file(&a, "1"),
        FileEffect::append_file(a.to_uppercase(), "2"),
        FileEffect::edit_file(&a, "1", "one"),
        FileEffect::move_file(&a, &b),
    ];
    for (n, effect) in effects.into_iter().enumerate() {
        done(
            world.journal.run_files(world.operation(&n.to_string(), effect).session("s")).unwrap(),
        );
    }
    let before = survey(&world.root);
    let below = Operation::files("root", world.path(&deep), FileEffect::append_file("b", "3"));
    done(world.journal.run_files(below.unwrap()).unwrap());
    assert_eq!(fs::read(world.path(&b)).unwrap(), b"one23");
    done(world.undo("root"));
    world.apply("delete", FileEffect::delete_recursively(&deep[..100]));
    world.assert_holds(&[]);
    done(world.undo("delete"));
    assert_eq!((survey(&world.root), world.mismatches()), (before, Vec::new()));
    assert_eq!(world.cli(&["undo", "--session", "s"]).0, 0);
    world.assert_holds(&[]);
}

/// Writes `new` to a file, and is killed while the file is missing.
fn kill_between_the_two_renames(world: &World, name: &str) {
    let args = json!({"path": name, "content": "new"}).to_string();
    let is_second = |call: &Call<'_>| call.name == "rename" && call.name_given().unwrap() == name;
    let decide = |call: &Call<'_>| if is_second(call) { Action::Kill } else { Action::Allow };
    debug(&mut world.command(&["call", "--id", "op", "write_file", &args]), decide, || {});
    assert!(!world.path(name).exists());
}

#[test]
fn file_is_not_missed_between_the_two_renames_of_its_replacement_in_any_spelling() {
    let name = "long notes.txt";
    let short = system::short_name(&World::with(&["long notes.txt="]).path(name));
    for spelling in short.into_iter().chain([name.to_uppercase()]) {
        let world = World::with(&["long notes.txt=old"]);
        kill_between_the_two_renames(&world, name);
        let read = json!({ "path": spelling }).to_string();
        assert_eq!(world.cli(&["call", "read_file", &read]), (0, "new".to_owned()), "{spelling}");

        let world = World::with(&["long notes.txt=old"]);
        kill_between_the_two_renames(&world, name);
        world.apply("add", FileEffect::append_file(&spelling, "+"));
        world.assert_holds(&["long notes.txt=new+"]);
    }
}

#[test]
fn name_that_only_looks_like_a_short_one_can_be_made() {
    let world = World::with(&[]);
    world.apply("make", FileEffect::create_file("DRAFTS~1/NOTES~1.TXT", "1"));
    world.assert_holds(&["DRAFTS~1/", "DRAFTS~1/NOTES~1.TXT=1"]);
}

/// Opens a file as a scanner does. Others may then do only what `shared` allows.
fn scan(world: &World, name: &str, shared: u32) -> Option<fs::File> {
    fs::File::options().read(true).share_mode(shared).open(world.path(name)).ok()
}

/// The scanner opens each file just before the journal first needs it, and closes it once the
/// journal has tried again.
#[test]
fn scanner_that_holds_each_file_briefly_is_waited_for() {
    let steps = json!({"steps": [
        {"tool": "edit_file", "args": {"path": "a", "old": "1", "new": "one"}},
        {"tool": "delete_file", "args": {"path": "b"}},
        {"tool": "move_file", "args": {"from": "c", "to": "d"}},
    ]});
    for (blocked, shared) in [("open", 0), ("open_to_remove", FILE_SHARE_READ | FILE_SHARE_WRITE)] {
        let (world, mut scans) = (World::with(&["a=1", "b=2", "c=3"]), BTreeMap::new());
        let mut waited_for = Vec::new();
        let scanner = |call: &Call<'_>| {
            if let Some(name) = call.name_given().filter(|_| call.name.starts_with(blocked)) {
                match scans.get_mut(&name) {
                    None => drop(scans.insert(name.clone(), scan(&world, &name, shared))),
                    Some(file) => waited_for.extend(file.take().map(|_: fs::File| name)),
                }
            }
            Action::Allow
        };
        let mut call = world.command(&["call", "--id", "op", "file_batch", &steps.to_string()]);
        let output = debug(&mut call, scanner, || {});
        assert!(output.status.success(), "{output:?}");
        assert!(["a", "b", "c"].iter().all(|name| waited_for.iter().any(|it| it == name)));
        assert!(waited_for.iter().any(|name| name.ends_with(".tmp")), "{waited_for:?}");
        world.assert_holds(&["a=one", "d=3"]);
    }
}

#[test]
fn file_that_stays_open_fails_the_call_with_nothing_changed_until_it_is_closed() {
    let both =
        || FileEffect::batch([FileEffect::delete_file("a"), FileEffect::write_file("b", "2")]);
    for (effect, shared, after) in [
        (FileEffect::append_file("b", "2"), FILE_SHARE_READ, &["a=1", "b=12"][..]),
        (both(), 0, &["b=2"]),
        (both(), FILE_SHARE_READ | FILE_SHARE_WRITE, &["b=2"]),
    ] {
        let world = World::with(&["a=1", "b=1"]);
        let scanner = scan(&world, "b", shared).unwrap();
        assert_refused(world.run("op", effect.clone()), "failed", "os error 32");
        drop(scanner);
        world.assert_holds(&["a=1", "b=1"]);
        world.apply("op", effect);
        world.assert_holds(after);
    }
}

/// `look` must find the same wherever the file is after each change, and after its undo.
fn assert_survives_every_change<T: PartialEq + std::fmt::Debug>(
    prepare: impl Fn(&std::path::Path),
    look: impl Fn(&std::path::Path) -> T,
) {
    for (effect, ends_at) in every_change_of_a() {
        let world = World::with(&["a=old"]);
        let usual = look(&world.path("a"));
        prepare(&world.path("a"));
        let before = look(&world.path("a"));
        assert_ne!(before, usual);
        world.apply("change", effect.clone());
        ends_at.inspect(|path| assert_eq!(look(&world.path(path)), before, "{effect:?}"));
        done(world.undo("change"));
        assert_eq!(look(&world.path("a")), before, "{effect:?}");
        world.assert_holds(&["a=old"]);
    }
}

const HIDDEN: u32 = FILE_ATTRIBUTE_HIDDEN | FILE_ATTRIBUTE_SYSTEM;

#[test]
fn hidden_file_stays_hidden_through_every_tool_and_its_undo() {
    let hide = |path: &_| system::set_attributes(path, HIDDEN);
    assert_survives_every_change(hide, |path| system::attributes(path) & HIDDEN);
}

#[test]
fn access_list_survives_every_tool_and_its_undo() {
    for entries in ["", "(A;;FA;;;WD)"] {
        assert_survives_every_change(
            |path| system::set_access_list(path, entries),
            system::access_list,
        );
    }
}

#[test]
fn mark_of_a_download_survives_every_tool_and_its_undo() {
    if wine_lacks("streams") {
        return;
    }
    let stream = |path: &std::path::Path| format!("{}:Zone.Identifier", path.display());
    let mark = |path: &_| fs::write(stream(path), "[ZoneTransfer]\r\nZoneId=3\r\n").unwrap();
    assert_survives_every_change(mark, |path| fs::read(stream(path)).ok());
}

#[test]
fn read_only_file_is_moved_deleted_or_unlocked_and_replaced_and_comes_back_read_only() {
    let marks = FILE_ATTRIBUTE_READONLY | HIDDEN;
    let mode = |mode| FileEffect::set_mode("a", mode);
    for (effect, after) in [
        (FileEffect::move_file("a", "b"), &["b=old"][..]),
        (FileEffect::delete_file("a"), &[]),
        (
            FileEffect::batch([mode("u+w"), FileEffect::write_file("a", "new"), mode("a-w")]),
            &["a=new"],
        ),
    ] {
        let world = World::with(&["a=old"]);
        system::set_attributes(&world.path("a"), marks);
        let assert_marked = |entries: &[&str]| {
            world.assert_holds(entries);
            for path in tree(entries).keys() {
                assert_eq!(system::attributes(&world.path(path)) & marks, marks, "{effect:?}");
            }
        };
        world.apply("change", effect.clone());
        assert_marked(after);
        done(world.undo("change"));
        assert_marked(&["a=old"]);
    }
}

#[test]
fn journal_and_file_of_mode_600_admit_only_their_owner_in_a_folder_that_admits_everyone() {
    let world = World::with(&["a=old"]);
    system::set_access_list(&world.root, "(A;OICI;FA;;;WD)");
    let journal = action_journal::Journal::open(world.path("journal")).unwrap();
    let steps = [
        FileEffect::write_file("a", "new"),
        FileEffect::create_file("open", ""),
        FileEffect::create_file("key", ""),
        FileEffect::set_mode("key", "600"),
    ];
    done(journal.run_files(world.operation("op", FileEffect::batch(steps))).unwrap());
    // A folder's empty lock file has only what it inherits, and in Wine a new file inherits nothing.
    let is_judged = |path: &String| !(path.ends_with(".journal-lock") && wine_lacks("inheritance"));
    let paths = survey(&world.root).into_keys().filter(is_judged);
    let is_open = |path: &String| system::admits_others(&system::access_list(&world.path(path)));
    let (open, private): (Vec<_>, Vec<_>) = paths.partition(is_open);
    assert_eq!(open, ["a", "open"]);
    assert!(private.iter().any(|path| path.starts_with("journal/blobs/")), "{private:?}");
}
