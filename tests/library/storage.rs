//! The journal's files on a real disk: growth, the index, tears and damage.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use action_journal::{ErrorKind, Journal, Loss, OpenOptions, Operation, Query};
use serde_json::Value;

use crate::support::{World, files_under, is_fresh, is_replay, op};

fn with_operations(count: usize) -> World {
    let world = World::new();
    let journal = world.open();
    std::thread::scope(|scope| {
        for first in 0..8 {
            let (world, journal) = (&world, &journal);
            scope.spawn(move || {
                (first..count)
                    .step_by(8)
                    .for_each(|n| assert!(is_fresh(&world.run(journal, op(&format!("op-{n}"))))))
            });
        }
    });
    world
}

pub(crate) fn segments(world: &World) -> Vec<PathBuf> {
    files_under(&world.path().join("log"))
        .into_iter()
        .filter(|path| path.extension().is_some_and(|e| e == "log"))
        .collect()
}

pub(crate) fn overwrite(path: &PathBuf, offset: usize, bytes: &[u8]) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(bytes, offset as u64).unwrap();
}

pub(crate) fn end_of(segment: &PathBuf) -> usize {
    fs::read(segment).unwrap().iter().position(|&byte| byte == 0).unwrap()
}

#[test]
fn every_operation_is_remembered_across_segments_with_or_without_the_index() {
    let world = with_operations(5000);
    let index = world.path().join("index/checkpoint");
    assert!(segments(&world).len() > 3 && index.exists());
    for spoil in [
        |_: &PathBuf| {},
        |index: &PathBuf| fs::remove_file(index).unwrap(),
        |index: &PathBuf| fs::write(index, "junk").unwrap(),
        |index: &PathBuf| tables(index).iter().for_each(|it| fs::write(it, "junk").unwrap()),
        |index: &PathBuf| tables(index).iter().for_each(|it| fs::remove_file(it).unwrap()),
        // This is how an earlier release left it.
        |index: &PathBuf| {
            fs::remove_dir_all(index.parent().unwrap()).unwrap();
            fs::write(index.parent().unwrap().with_extension("redb"), "old").unwrap();
        },
    ] {
        spoil(&index);
        let journal = world.open();
        assert!(
            (0..5000).step_by(97).all(|n| is_replay(&world.run(&journal, op(&format!("op-{n}")))))
        );
    }
    assert_eq!(world.effects().len(), 5000);
    assert_eq!(world.inspector().history("op-97").unwrap().summary().replays(), 6);
    let bytes: u64 = tables(&index).iter().map(|table| fs::metadata(table).unwrap().len()).sum();
    assert!(bytes > 100_000, "the index was not rebuilt");
    world.open().prune(Duration::ZERO).unwrap();
    assert!(!world.path().join("index.redb").exists());
}

#[test]
fn stray_line_break_after_a_seal_does_not_stop_the_indexer() {
    let world = with_operations(700);
    for segment in &segments(&world)[..2] {
        overwrite(segment, fs::metadata(segment).unwrap().len() as usize - 9, b"\n");
    }
    fs::remove_dir_all(world.path().join("index")).unwrap();
    assert!(is_replay(&world.run(&world.open(), op("op-699"))));
    assert!(world.path().join("index/checkpoint").exists());
}

fn tables(checkpoint: &std::path::Path) -> Vec<PathBuf> {
    let files = fs::read_dir(checkpoint.parent().unwrap()).unwrap().map(|it| it.unwrap().path());
    files.filter(|path| path != checkpoint).collect()
}

/// A reader written from docs/format.md alone.
#[test]
fn log_is_json_lines_chained_as_documented() {
    let world = with_operations(600);
    let text: String = segments(&world)
        .iter()
        .map(|path| fs::read_to_string(path).unwrap().replace('\0', ""))
        .collect();
    let mut prev = "0".repeat(32);
    for (line, seq) in text.lines().zip(1..) {
        let record: Value = serde_json::from_str(line).unwrap();
        let hash = blake3::hash(&line.as_bytes()[..line.rfind(r#","hash":"#).unwrap()]).to_hex()
            [..32]
            .to_owned();
        assert_eq!(
            (&record["seq"], &record["prev"], &record["hash"]),
            (&seq.into(), &prev.into(), &hash.clone().into())
        );
        assert!(record["durable"].as_u64().unwrap() < seq);
        prev = hash;
    }
    assert_eq!(text.lines().count(), 2 * 600 + 2 * segments(&world).len() - 1);
}

#[test]
fn new_journal_is_small_private_and_ignored_by_git() {
    let world = with_operations(1);
    let files = files_under(&world.path());
    assert!(files.iter().map(|path| fs::metadata(path).unwrap().len()).sum::<u64>() < 1 << 20);
    assert!(
        files.iter().chain([&world.path()]).all(|path| fs::metadata(path)
            .unwrap()
            .permissions()
            .mode()
            & 0o077
            == 0)
    );
    assert_eq!(fs::read_to_string(world.path().join(".gitignore")).unwrap(), "*\n");
}

#[test]
fn torn_tail_is_cut_and_kept_aside() {
    let world = with_operations(3);
    let segment = &segments(&world)[0];
    overwrite(segment, end_of(segment), br#"{"seq":8,"durable":7,"pr"#);
    assert_eq!(world.inspector().operations(&Query::new()).map(Result::unwrap).count(), 3);

    assert!(is_fresh(&world.run(&world.open(), op("next"))));
    let kept = files_under(&world.path().join("log/torn"));
    assert_eq!(fs::read(&kept[0]).unwrap(), br#"{"seq":8,"durable":7,"pr"#);
    assert_eq!(world.inspector().operations(&Query::new()).map(Result::unwrap).count(), 4);
}

#[test]
fn zeros_in_the_middle_stop_new_effects_and_the_rest_can_be_read() {
    let world = with_operations(100);
    overwrite(&segments(&world)[0], 8192, &[0; 4096]);
    let error = Journal::open(world.path()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(error.to_string().contains("0000000001.log at offset"), "{error}");

    let inspector = world.inspector();
    let (readable, damage): (Vec<_>, Vec<_>) =
        inspector.operations(&Query::new()).partition(Result::is_ok);
    assert!(readable.len() > 80 && damage.len() == 1);
    let last = inspector.history(readable.last().unwrap().as_ref().unwrap().id()).unwrap();
    assert!(last.damage().is_some() && last.events().len() == 4);
}

#[test]
fn damage_behind_the_index_stops_every_handle_once_met_until_the_file_is_put_back() {
    let world = with_operations(600);
    let segment = &segments(&world)[0];
    let good = fs::read(segment).unwrap();
    overwrite(segment, String::from_utf8_lossy(&good).find("\"op-7\"").unwrap(), b"X");

    let journal = world.open();
    for id in ["op-7", "new"] {
        assert_eq!(journal.run(op(id), |_| world.act(id)).unwrap_err().kind(), ErrorKind::Damaged);
    }
    assert_eq!(Journal::open(world.path()).unwrap_err().kind(), ErrorKind::Damaged);
    fs::write(segment, good).unwrap();
    assert!(is_replay(&world.run(&world.open(), op("op-7"))));
    assert_eq!(world.effects().len(), 600);
}

#[test]
fn lost_log_is_never_taken_for_an_empty_one() {
    let losses: [fn(&World); 4] = [
        |world| fs::remove_dir_all(world.path().join("log")).unwrap(),
        |world| fs::remove_file(&segments(world)[0]).unwrap(),
        |world| fs::remove_file(segments(world).last().unwrap()).unwrap(),
        |world| {
            let last = segments(world).pop().unwrap();
            overwrite(&last, end_of(&last) - 600, &[0; 600]);
        },
    ];
    for lose in losses {
        let world = with_operations(400);
        lose(&world);
        assert_eq!(Journal::open(world.path()).unwrap_err().kind(), ErrorKind::Damaged);
    }
}

#[test]
fn inspecting_changes_no_byte() {
    let world = with_operations(400);
    world.run_into_doubt(&world.open(), op("open"));
    let snapshot = || {
        files_under(&world.path())
            .into_iter()
            .map(|path| (fs::read(&path).unwrap(), path))
            .collect::<Vec<_>>()
    };
    let before = snapshot();
    let inspector = world.inspector();
    assert_eq!(inspector.operations(&Query::new()).count(), 401);
    assert_eq!(inspector.history("op-1").unwrap().events().len(), 4);
    drop(inspector);
    assert!(before == snapshot());
}

#[test]
fn index_put_back_from_an_old_copy_under_a_live_handle_repeats_nothing() {
    let world = with_operations(300);
    let index = world.path().join("index/checkpoint");
    let old = [&index, &tables(&index)[0]].map(|path| fs::read(path).unwrap());
    let later = || (0..300).map(|n| op(&format!("later-{n}")));
    let journal = world.open();
    assert!(later().all(|operation| is_fresh(&world.run(&journal, operation))));
    drop(journal);

    let journal = world.open();
    fs::write(&index, &old[0]).unwrap();
    tables(&index).iter().for_each(|table| fs::write(table, &old[1]).unwrap());
    assert!(later().all(|operation| is_replay(&world.run(&journal, operation))));
    assert_eq!(world.effects().len(), 600);
}

#[test]
fn record_of_an_unknown_kind_is_a_newer_format_and_is_not_passed_over() {
    let world = with_operations(1);
    let segment = &segments(&world)[0];
    let text = fs::read_to_string(segment).unwrap().replace('\0', "");
    let last: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    let start = format!(r#"{{"seq":4,"durable":3,"prev":{},"gap":{{}}"#, last["hash"]);
    let line = format!("{start},\"hash\":\"{:.32}\"}}\n", blake3::hash(start.as_bytes()).to_hex());
    overwrite(segment, text.len(), line.as_bytes());
    assert_eq!(Journal::open(world.path()).unwrap_err().kind(), ErrorKind::NewerFormat);
}

#[test]
fn default_journal_is_the_same_from_every_folder() {
    if let Some(world) = World::as_worker() {
        return drop(world.run(&Journal::open_default().unwrap(), op("a")));
    }
    let world = World::new();
    let at = |name: &str| world.dir.join(name).into_os_string();
    let cases = [
        (at("named"), at("state"), "named"),
        ("".into(), at("state"), "state/action-journal"),
        ("".into(), "relative".into(), "home/.local/state/action-journal"),
    ];
    for (done, (named, state, expected)) in cases.into_iter().enumerate() {
        for folder in [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()] {
            let mut worker = std::process::Command::new(std::env::current_exe().unwrap());
            worker.args([std::thread::current().name().unwrap(), "--exact"]).current_dir(&folder);
            worker.env("WORKER_OF", &world.dir).env("HOME", at("home"));
            worker.env("ACTION_JOURNAL", &named).env("XDG_STATE_HOME", &state);
            assert!(worker.output().unwrap().status.success());
        }
        assert_eq!(world.effects().len(), done + 1);
        assert!(action_journal::Inspector::open(at(expected)).unwrap().history("a").is_ok());
    }
}

#[test]
fn handle_whose_journal_is_moved_aside_records_its_outcome_and_starts_nothing_more() {
    // What is moved: a folder above the journal, the journal, and all that it holds.
    let cases: [&[&str]; 3] = [&["state"], &["state/j"], &["state/j/log", "state/j/durable"]];
    for moved in cases {
        let world = World::new();
        let (path, aside) =
            (world.dir.join("state/j"), |name: &str| name.replace('/', "-") + ".old");
        let old = Journal::open(&path).unwrap();
        let outcome = old.run(op("running"), |_| {
            for name in moved {
                fs::rename(world.dir.join(name), world.dir.join(aside(name)))?;
            }
            Ok("a long result".repeat(5000))
        });
        assert!(is_fresh(&outcome.unwrap()));
        assert!(is_replay(&world.run(&old, op("running"))));

        let refusal = || old.run(op("a"), |_| world.act("by the old handle")).unwrap_err();
        assert_eq!(refusal().kind(), ErrorKind::StaleHandle);
        assert!(is_fresh(&world.run(&Journal::open(&path).unwrap(), op("a"))));
        assert!(refusal().to_string().contains("was moved or replaced"));
        assert_eq!(world.effects(), ["a"]);
    }
}

#[test]
fn handle_stops_when_the_link_that_it_was_opened_by_leads_to_another_journal() {
    let world = World::new();
    let link = world.dir.join("current");
    symlink("first", &link).unwrap();
    let old = Journal::open(&link).unwrap();
    fs::remove_file(&link).unwrap();
    assert!(is_fresh(&world.run(&old, op("while there is no other journal"))));

    symlink("second", &link).unwrap();
    assert!(is_fresh(&world.run(&Journal::open(&link).unwrap(), op("a"))));
    assert_eq!(old.run(op("a"), |_| world.act("a")).unwrap_err().kind(), ErrorKind::StaleHandle);
    assert_eq!(world.effects().len(), 2);
}

fn tree(path: &Path) -> Vec<PathBuf> {
    let below = fs::read_dir(path).into_iter().flatten();
    below.flat_map(|entry| tree(&entry.unwrap().path())).chain([path.to_owned()]).collect()
}

#[test]
fn whatever_root_makes_in_a_users_journal_belongs_to_that_user() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can work in another user's journal");
    }
    let (world, user) = (with_operations(1), (4321, 8765));
    tree(&world.path()).iter().for_each(|it| chown(it, Some(user.0), Some(user.1)).unwrap());
    let check = |made: &str| {
        assert!(world.path().join(made).exists(), "{made}");
        for path in tree(&world.path()) {
            let found = fs::metadata(&path).unwrap();
            assert_eq!((found.uid(), found.gid()), user, "{}", path.display());
        }
    };
    let last = || segments(&world).pop().unwrap();
    fs::remove_dir_all(world.path().join("locks")).unwrap();
    fs::remove_file(world.path().join("durable")).unwrap();
    overwrite(&last(), end_of(&last()), b"{\"seq");

    let journal = world.open();
    check("log/torn");
    let large = Operation::new("large", "tool", &"x".repeat(20_000)).unwrap();
    assert!(is_fresh(&world.run(&journal, large)));
    assert!((0..300).all(|n| is_fresh(&world.run(&journal, op(&n.to_string())))));
    drop(journal);
    check("index/1.table");
    world.open().prune(Duration::ZERO).unwrap();
    check("log/0000000003.log");

    overwrite(&segments(&world)[0], 2000, b"#");
    assert_eq!(world.inspector().verify().unwrap_err().kind(), ErrorKind::Damaged);
    check("suspect");
    OpenOptions::new().repair(world.path(), Loss::Accept).unwrap();
    check("log/damaged");
}
