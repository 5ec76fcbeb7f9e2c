//! A damaged journal gives the right answer or refuses. It never forgets an operation.

use super::caller::{Answer, BankBehavior};
use super::disk::SECTOR;
use super::effort::share;
use super::sample_journal::{MARK, Response, SampleJournal, written_len};
use super::tally::Tally;
use super::task::{Job, Payment, Task};
use super::workloads::{IN_A_BLOB, with_journal};

#[test]
fn flipped_bit_anywhere_in_the_log_forgets_nothing() {
    let mut tally = Tally::default();
    let marked = SampleJournal::interrupted();
    assert_eq!(marked.names_in("log").len(), 2);
    let pruned = SampleJournal::new(3, None).then_pruned().then_interrupted();
    for sample in [marked.with(MARK, None), marked, pruned] {
        for name in sample.names_in("log") {
            let bytes = sample.read(&name);
            let written = written_len(&bytes);
            // Each bit of the records, and one in each byte of the zeros after them.
            let bits = |offset| if offset < written { 0..8 } else { offset % 8..offset % 8 + 1 };
            let places = (0..bytes.len()).flat_map(|at| bits(at).map(move |bit| (at, bit)));
            let ends = (written - 3..bytes.len().min(written + 2)).map(|offset| (offset, 0));
            for (offset, bit) in share(places, 401).chain(ends) {
                let damaged = sample.with_bit_flipped(&name, offset, bit);
                let response = damaged.response(format_args!("bit {bit} at {offset}"), &mut tally);
                assert!(offset >= written || response == Response::Refuses, "{offset} in {name}");
            }
        }
    }
    tally.finish(100);
}

#[test]
fn segment_cut_to_any_length_is_refused() {
    let mut tally = Tally::default();
    let marked = SampleJournal::interrupted();
    for sample in [marked.with(MARK, None), marked] {
        for name in sample.names_in("log") {
            let bytes = sample.read(&name);
            for len in share(0..bytes.len(), 13) {
                let response =
                    sample.with(&name, Some(bytes[..len].to_vec())).response(len, &mut tally);
                assert_eq!(response, Response::Refuses, "{name} cut to {len}");
            }
        }
    }
    tally.finish(100);
}

#[test]
fn log_erased_from_any_point_on_is_refused_while_the_mark_shows_it() {
    let mut tally = Tally::default();
    let sample = SampleJournal::interrupted();
    for name in sample.names_in("log") {
        let bytes = sample.read(&name);
        for len in share(0..written_len(&bytes), 13) {
            let erased = [&bytes[..len], &vec![0; bytes.len() - len]].concat();
            let response = sample.with(&name, Some(erased)).response(len, &mut tally);
            assert_eq!(response, Response::Refuses, "{name} erased from {len}");
        }
    }
    tally.finish(100);
}

#[test]
fn without_the_mark_only_a_hole_in_the_last_record_passes_for_a_tear() {
    let mut tally = Tally::default();
    let mut sample = SampleJournal::interrupted();
    sample.pay(3);
    let sample = sample.with(MARK, None);
    let names = sample.names_in("log");
    for name in &names {
        let bytes = sample.read(name);
        let written = written_len(&bytes);
        let last_record = bytes[..written - 1].iter().rposition(|&byte| byte == b'\n').unwrap();
        for start in (0..written).step_by(SECTOR) {
            if Some(name) != names.last() || start + SECTOR <= last_record + 1 {
                let mut holed = bytes.clone();
                holed[start..start + SECTOR].fill(0);
                let response = sample.with(name, Some(holed)).response(start, &mut tally);
                assert_eq!(response, Response::Refuses, "a hole at {start} in {name}");
            }
        }
    }
    tally.finish(5);
}

#[test]
fn missing_segments_are_refused() {
    let mut tally = Tally::default();
    for index_every in [None, Some(20)] {
        let marked = SampleJournal::new(14, index_every);
        let names = marked.names_in("log");
        assert!(names.len() >= 3);
        for sample in [marked.with(MARK, None), marked] {
            for missing in 1..1_usize << names.len() {
                let names = names.iter().enumerate().filter(|(n, _)| missing >> n & 1 == 1);
                let copy = sample.copy();
                let damaged = names.fold(copy, |damaged, (_, name)| damaged.with(name, None));
                assert_eq!(
                    damaged.response(missing, &mut tally),
                    Response::Refuses,
                    "segments {missing:b}"
                );
            }
        }
    }
    tally.finish(20);
}

#[test]
fn damaged_mark_does_no_harm() {
    let mut tally = Tally::default();
    let sample = SampleJournal::interrupted();
    let mark = sample.read(MARK);
    for at in share(0..mark.len(), 7) {
        let cut = sample.with(MARK, Some(mark[..at].to_vec()));
        for damaged in [sample.with_bit_flipped(MARK, at, at % 8), cut] {
            assert_eq!(damaged.response(at, &mut tally), Response::Remembers, "at {at}");
        }
    }
    tally.finish(20);
}

#[test]
fn damaged_or_missing_result_is_replayed_as_no_result_and_never_as_another() {
    let mut world = with_journal(true, None);
    let tasks = vec![Task::new(1, Job::Pay(Payment::Untraceable, IN_A_BLOB))];
    world.run_process(false, &tasks);
    let sample = SampleJournal { world, tasks };
    let blob = &sample.names_in("blobs")[0];
    let cut = sample.read(blob)[..100].to_vec();
    for mut damaged in
        [sample.with_bit_flipped(blob, 9, 0), sample.with(blob, Some(cut)), sample.with(blob, None)]
    {
        let caller = damaged.world.open().unwrap();
        let answer = caller.call(&damaged.tasks[0], BankBehavior::Good).result.unwrap();
        assert!(matches!(answer, Answer::Done { replayed: true, receipt: None }));
    }
}

type IndexFiles = Vec<(String, Vec<u8>)>;

/// A journal whose index has been written several times, and each version of that index.
fn indexed() -> (SampleJournal, Vec<IndexFiles>) {
    let (mut sample, mut versions) = (SampleJournal::new(0, Some(4)), Vec::new());
    for payments in [2, 2, 8, 2] {
        sample.pay(payments);
        versions.push(sample.index());
    }
    assert!(sample.index().len() > 2, "it has several tables");
    // So that opening and repeating does not write the index, which takes long in a debug build.
    sample.world.settings = super::world::settings(None);
    (sample, versions)
}

#[test]
fn index_that_is_missing_junk_cut_stale_or_foreign_does_no_harm() {
    let mut tally = Tally::default();
    let (sample, mut versions) = indexed();
    versions.push(SampleJournal::new(3, Some(4)).index());
    let mut cases = Vec::from_iter(versions.iter().map(|files| sample.with_index(files)));
    for (name, bytes) in sample.index() {
        let junk = [vec![0; bytes.len()], b"junk".repeat(5000)];
        let cuts = [0, 9, bytes.len() / 2, bytes.len() - 1].map(|len| bytes[..len].to_vec());
        let contents = junk.into_iter().chain(cuts).map(Some).chain([None]);
        cases.extend(contents.map(|content| sample.with(&name, content)));
    }
    for (number, case) in cases.iter().enumerate() {
        assert_eq!(case.response(number, &mut tally), Response::Remembers, "case {number}");
    }
    tally.finish(20);
}

#[test]
fn flipped_bit_in_the_index_does_no_harm() {
    let mut tally = Tally::default();
    let (sample, _) = indexed();
    for (name, bytes) in sample.index() {
        for bit in share(0..8 * bytes.len(), 199) {
            let (damaged, case) =
                (sample.with_bit_flipped(&name, bit / 8, bit % 8), format!("bit {bit} of {name}"));
            assert_eq!(damaged.response(&case, &mut tally), Response::Remembers, "{case}");
        }
    }
    tally.finish(20);
}

/// A write that the disk lost shows what was there before, which may have been another table.
#[test]
fn index_with_part_of_an_old_file_in_place_of_a_new_one_does_no_harm() {
    const PART: usize = 128;
    let mut tally = Tally::default();
    let (sample, versions) = indexed();
    let others =
        std::collections::BTreeSet::from_iter(versions.into_iter().flatten().map(|it| it.1));
    for (name, bytes) in sample.index() {
        let starts = |other: &Vec<u8>| (0..other.len().min(bytes.len())).step_by(PART);
        for (other, start) in
            share(others.iter().flat_map(|it| starts(it).map(move |at| (it, at))), 2)
        {
            let mut mixed = bytes.clone();
            mixed.iter_mut().zip(other).skip(start).take(PART).for_each(|(new, old)| *new = *old);
            let response = sample.with(&name, Some(mixed)).response(start, &mut tally);
            assert_eq!(response, Response::Remembers, "{name} at {start}");
        }
    }
    tally.finish(10);
}

#[test]
fn index_that_is_ahead_of_the_log_is_refused() {
    let mut tally = Tally::default();
    let mut later = SampleJournal::new(2, Some(4));
    let mut earlier = later.with(MARK, None);
    later.pay(2);
    earlier.tasks = later.tasks.clone();
    assert_eq!(earlier.with_index(&later.index()).response("ahead", &mut tally), Response::Refuses);
    tally.finish(1);
}
