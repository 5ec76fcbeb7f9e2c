//! What the public API cannot bring about or see.

use std::time::Duration;

use super::index::{Indexer, Update};
use super::*;
use crate::error::ErrorKind;
use crate::model::State;
use crate::store::locks::Role;
use crate::sys::SystemDisk;
use crate::wait::lock;
use std::cell::Cell;

fn open(dir: &Path) -> LocalStore {
    let schedule = Schedule { while_open: 16, on_close: 16, in_background: false };
    let settings = Settings { schedule, ..Settings::new(Mode::Create) };
    LocalStore::open(&SystemDisk, dir, &settings).unwrap()
}

fn id(number: usize) -> OperationId {
    OperationId::new(&number.to_string()).unwrap()
}

fn append(store: &LocalStore, number: usize) -> Seq {
    let entry = Entry::plain(id(number), Timestamp::UNIX_EPOCH, Some(State::Done), Vec::new());
    Seq(store.append(&entry, Version::ANY, Commit::Durable).unwrap().unwrap().0 as u64)
}

#[test]
fn index_hides_no_id_whoever_wrote_it_and_however_often_it_was_merged() {
    let dir = tempfile::tempdir().unwrap();
    let stores = [open(dir.path()), open(dir.path())];
    for number in 0..400 {
        append(&stores[number / 7 % 2], number);
        for (store, earlier) in stores.iter().zip([number / 2, number.saturating_sub(20)]) {
            assert_eq!(store.load(&id(earlier), Detail::State).unwrap().0.len(), 1, "{earlier}");
            assert!(store.load(&id(number + 1), Detail::State).unwrap().0.is_empty());
        }
    }
    assert!(stores[0].with_view(|view| Ok(view.indexed)).unwrap() > Seq(350));
    assert_eq!(stores[1].state_counts().unwrap().counts[&State::Done], 400);
    assert!(std::fs::read_dir(dir.path().join("index")).unwrap().count() < 8);
}

#[test]
fn long_merge_indexes_what_is_appended_meanwhile() {
    let dir = tempfile::tempdir().unwrap();
    let schedule = Schedule { while_open: 1000, on_close: 1000, in_background: false };
    let settings = Settings { schedule, ..Settings::new(Mode::Create) };
    let store = LocalStore::open(&SystemDisk, dir.path(), &settings).unwrap();
    let LocalStore { folder, segments, locks, journal, .. } = &store;
    let (folder, segments, locks) = (folder.clone(), segments.clone(), locks.clone());
    let (indexer, appended) =
        (Indexer { folder, segments, locks, journal: *journal }, Cell::new(0));
    let append_one = || append(&store, appended.replace(appended.get() + 1));
    for _ in 0..20 {
        (0..9).for_each(|_| _ = append_one());
        indexer.update(Update::up_to(&append_one)).unwrap();
    }
    assert!(appended.get() > 200, "no merge has asked how far the log is durable");
    let (index, checkpoint) = store.index().unwrap();
    let mut rows = 0;
    index.visit_rows(|row| rows += row.changes.len()).unwrap();
    assert_eq!((rows, checkpoint.state_counts.counts[&State::Done]), (appended.get(), rows as u64));
}

#[test]
fn scan_goes_on_from_any_cursor_whether_it_was_taken_before_or_after_a_prune() {
    let dir = tempfile::tempdir().unwrap();
    let journal = crate::Journal::open(dir.path()).unwrap();
    for number in 0..12 {
        let operation = crate::Operation::new(id(number).as_str(), "tool", &number).unwrap();
        let _ = journal.run(operation, |_| if number == 7 { Err("lost".into()) } else { Ok(()) });
    }
    let store = open(dir.path());
    let store: &dyn Store = &store;
    let cursors = |after| Vec::from_iter(store.scan(after).map(|item| item.unwrap().0));
    let before = cursors(Cursor::default());
    assert_eq!(journal.prune(Duration::ZERO).unwrap().operations(), 11);
    let after = cursors(Cursor::default());
    assert_eq!(after.len(), 13);

    for cursor in before.into_iter().chain(after.clone()) {
        let positions = after.iter().map(|it| it.position());
        let (earlier, later): (Vec<_>, Vec<_>) = positions.partition(|&it| it <= cursor.position());
        assert_eq!(Vec::from_iter(cursors(cursor).iter().map(|it| it.position())), later);
        let mapped = store.map_entries(cursor, |entry| Ok(Some(entry.cursor.position())));
        assert_eq!(Vec::from_iter(mapped.map(Result::unwrap)), later);
        let back = store.scan_back(cursor.position() + 1, None).map(|item| item.unwrap().0);
        assert!(back.eq(earlier.into_iter().rev()));
    }
}

#[test]
fn process_that_stops_while_it_syncs_for_the_others_does_not_stop_them() {
    let dir = tempfile::tempdir().unwrap();
    let (stopped, other) = (open(dir.path()), open(dir.path()));
    append(&other, 0);
    append(&stopped, 1);
    let _held = stopped.locks.try_become(Role::Syncer).unwrap().unwrap();
    let seq = append(&other, 2);
    assert!(lock(&other.sync_stats).is_contended);
    assert_eq!(other.mark.seq(), seq);
}

#[test]
fn append_does_not_fail_because_the_indexer_cannot_read_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let (store, segment) = (open(dir.path()), dir.path().join("log/0000000001.log"));
    std::fs::rename(&segment, dir.path().join("moved")).unwrap();
    std::os::unix::fs::symlink("../moved", segment).unwrap();
    assert_eq!((0..40).map(|number| append(&store, number)).last(), Some(Seq(41)));
}

#[test]
fn repair_does_not_rewrite_what_a_backup_is_copying() {
    let dir = tempfile::tempdir().unwrap();
    let _backup = open(dir.path()).locks.share(Role::Pruner, "a prune").unwrap();
    let settings = Settings::new(Mode::Existing);
    let refusal = repair(&SystemDisk, dir.path(), &settings, true, Timestamp::UNIX_EPOCH);
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Busy);
}

#[cfg(target_os = "linux")]
#[test]
fn append_that_gives_up_names_the_holder_of_the_lock() {
    let dir = tempfile::tempdir().unwrap();
    let settings = Settings { lock_limit: Duration::ZERO, ..Settings::new(Mode::Create) };
    let store = LocalStore::open(&SystemDisk, dir.path(), &settings).unwrap();
    let log = std::fs::File::open(dir.path().join("log")).unwrap();
    log.lock().unwrap();
    let entry = Entry::plain(id(1), Timestamp::UNIX_EPOCH, Some(State::Done), Vec::new());
    let error = store.append(&entry, Version::ANY, Commit::Durable).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert!(error.to_string().starts_with(&format!("process {} (", std::process::id())), "{error}");
}
