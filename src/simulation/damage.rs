//! A damaged journal gives the right answer or refuses. It never forgets an operation.

use super::caller::{Answer, Caller, JOURNAL};
use super::disk::{Fate, Item, SECTOR};
use super::effort::share;
use super::task::{Job, Task};
use super::workloads::{PAY, with_journal};
use super::world::World;
use crate::ErrorKind;

const INDEX: &str = "index.redb";
const MARK: &str = "durable";
const PAGE: usize = 4096;

/// A journal at rest, and the payments that have been made through it.
struct Specimen {
    world: World,
    tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Response {
    Remembers,
    Refuses,
    Forgets,
}

impl Specimen {
    fn new(payments: usize, index_every: Option<u64>) -> Self {
        let mut specimen = Self { world: with_journal(true, index_every), tasks: Vec::new() };
        specimen.pay(payments);
        specimen
    }

    fn pay(&mut self, payments: usize) {
        let tasks: Vec<_> =
            (self.tasks.len()..).take(payments).map(|n| Task::new(n, PAY)).collect();
        self.world.live(false, &tasks);
        self.world.cut_power(Fate::KeepAll);
        self.tasks.extend(tasks);
    }

    /// Two segments. The last record is the `executing` of a payment that was made.
    fn interrupted() -> Self {
        let (mut specimen, last) = (Self::new(4, None), Task::new("last", PAY));
        let caller = specimen.world.open().unwrap();
        assert!(caller.call(&last, || caller.process.kill()).is_err());
        specimen.tasks.push(last);
        specimen
    }

    fn read(&self, name: &str) -> Vec<u8> {
        self.world.machine.read(&format!("{JOURNAL}/{name}")).unwrap()
    }

    fn names_in(&self, dir: &str) -> Vec<String> {
        let names = self.world.machine.tree(&format!("{JOURNAL}/{dir}")).into_keys();
        names.map(|name| format!("{dir}/{name}")).collect()
    }

    /// A copy in which a file has other content, or is gone.
    fn with(&self, name: &str, bytes: Option<Vec<u8>>) -> Self {
        let world = self.world.copy();
        let item = bytes.map(|bytes| Item::File { mode: 0o600, bytes });
        world.machine.put(&format!("{JOURNAL}/{name}"), item);
        Self { world, tasks: self.tasks.clone() }
    }

    fn with_bit_flipped(&self, name: &str, offset: usize, bit: usize) -> Self {
        let mut bytes = self.read(name);
        bytes[offset] ^= 1 << bit;
        self.with(name, Some(bytes))
    }

    /// Opens the journal and repeats every payment.
    fn response(&self) -> Response {
        let refusal = |error: crate::Error| match error.kind() {
            // A changed version number reads as a newer format.
            ErrorKind::Damaged | ErrorKind::NewerFormat => Response::Refuses,
            _ => panic!("{error:?}"),
        };
        let caller = match Caller::open(self.world.machine.start(), self.world.settings) {
            Ok(caller) => caller,
            Err(error) => return refusal(error),
        };
        let mut response = Response::Remembers;
        for task in self.tasks.iter().rev() {
            let (mut has_paid, was_done) =
                (false, self.world.past.oracle.told_done.contains(&task.id));
            match caller.call(task, || has_paid = true) {
                _ if has_paid => return Response::Forgets,
                Ok(Answer::Done { receipt, .. }) if receipt == task.receipt() => {}
                Ok(Answer::Unknown(_)) if !was_done => {}
                Ok(_) => return Response::Forgets,
                Err(error) => response = refusal(error),
            }
        }
        response
    }
}

fn written_len(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

#[test]
fn flipped_bit_anywhere_in_the_log_forgets_nothing() {
    let marked = Specimen::interrupted();
    assert_eq!(marked.names_in("log").len(), 2);
    for specimen in [marked.with(MARK, None), marked] {
        for name in specimen.names_in("log") {
            let bytes = specimen.read(&name);
            let written = written_len(&bytes);
            let places = (0..bytes.len()).flat_map(|offset| (0..8).map(move |bit| (offset, bit)));
            let ends = (written - 3..written + 2).map(|offset| (offset, 0));
            for (offset, bit) in share(places, 401).chain(ends) {
                let response = specimen.with_bit_flipped(&name, offset, bit).response();
                assert_ne!(response, Response::Forgets, "bit {bit} at {offset} in {name}");
                assert!(offset >= written || response == Response::Refuses, "{offset} in {name}");
            }
        }
    }
}

#[test]
fn segment_cut_to_any_length_is_refused() {
    let marked = Specimen::interrupted();
    for specimen in [marked.with(MARK, None), marked] {
        for name in specimen.names_in("log") {
            let bytes = specimen.read(&name);
            for len in share(0..bytes.len(), 13) {
                let response = specimen.with(&name, Some(bytes[..len].to_vec())).response();
                assert_eq!(response, Response::Refuses, "{name} cut to {len}");
            }
        }
    }
}

#[test]
fn log_erased_from_any_point_on_is_refused_while_the_mark_shows_it() {
    let specimen = Specimen::interrupted();
    for name in specimen.names_in("log") {
        let bytes = specimen.read(&name);
        for len in share(0..written_len(&bytes), 13) {
            let erased = [&bytes[..len], &vec![0; bytes.len() - len]].concat();
            let response = specimen.with(&name, Some(erased)).response();
            assert_eq!(response, Response::Refuses, "{name} erased from {len}");
        }
    }
}

#[test]
fn without_the_mark_only_a_hole_in_the_last_record_passes_for_a_tear() {
    let mut specimen = Specimen::interrupted();
    specimen.pay(3);
    let specimen = specimen.with(MARK, None);
    let names = specimen.names_in("log");
    for name in &names {
        let bytes = specimen.read(name);
        let written = written_len(&bytes);
        let last_record = bytes[..written - 1].iter().rposition(|&byte| byte == b'\n').unwrap();
        for start in (0..written).step_by(SECTOR) {
            if Some(name) != names.last() || start + SECTOR <= last_record + 1 {
                let mut holed = bytes.clone();
                holed[start..start + SECTOR].fill(0);
                let response = specimen.with(name, Some(holed)).response();
                assert_eq!(response, Response::Refuses, "a hole at {start} in {name}");
            }
        }
    }
}

#[test]
fn missing_segments_are_refused() {
    for index_every in [None, Some(20)] {
        let marked = Specimen::new(14, index_every);
        let names = marked.names_in("log");
        assert!(names.len() >= 3);
        for specimen in [marked.with(MARK, None), marked] {
            for missing in 1..1_usize << names.len() {
                let names = names.iter().enumerate().filter(|(n, _)| missing >> n & 1 == 1);
                let copy = Specimen { world: specimen.world.copy(), tasks: specimen.tasks.clone() };
                let damaged = names.fold(copy, |damaged, (_, name)| damaged.with(name, None));
                assert_eq!(damaged.response(), Response::Refuses, "segments {missing:b}");
            }
        }
    }
}

#[test]
fn damaged_mark_does_no_harm() {
    let specimen = Specimen::interrupted();
    let mark = specimen.read(MARK);
    for at in share(0..mark.len(), 7) {
        let cut = specimen.with(MARK, Some(mark[..at].to_vec()));
        for damaged in [specimen.with_bit_flipped(MARK, at, at % 8), cut] {
            assert_eq!(damaged.response(), Response::Remembers, "at {at}");
        }
    }
}

#[test]
fn damaged_or_missing_result_is_replayed_as_no_result_and_never_as_another() {
    let mut world = with_journal(true, None);
    let tasks = vec![Task::new(1, Job::Pay { has_reconciler: false, receipt_bytes: 17 << 10 })];
    world.live(false, &tasks);
    let specimen = Specimen { world, tasks };
    let blob = &specimen.names_in("blobs")[0];
    let cut = specimen.read(blob)[..100].to_vec();
    for damaged in [
        specimen.with_bit_flipped(blob, 9, 0),
        specimen.with(blob, Some(cut)),
        specimen.with(blob, None),
    ] {
        let caller = Caller::open(damaged.world.machine.start(), damaged.world.settings).unwrap();
        let answer = caller.call(&damaged.tasks[0], || panic!("it paid again")).unwrap();
        assert!(matches!(answer, Answer::Done { receipt: None, .. }));
    }
}

/// A journal whose index has been written several times, and each version of that index.
fn indexed() -> (Specimen, Vec<Vec<u8>>) {
    let (mut specimen, mut versions) = (Specimen::new(0, Some(4)), Vec::new());
    for _ in 0..4 {
        specimen.pay(2);
        versions.push(specimen.read(INDEX));
    }
    // So that opening and repeating does not write the index, which takes long in a debug build.
    specimen.world.settings = super::world::settings(None);
    (specimen, versions)
}

#[test]
fn index_that_is_missing_junk_cut_stale_or_foreign_does_no_harm() {
    let (specimen, versions) = indexed();
    let index = specimen.read(INDEX);
    let junk = [vec![0; index.len()], b"junk".repeat(5000), Specimen::new(3, Some(4)).read(INDEX)];
    let cuts = [0, 9, 320, PAGE, index.len() / 2, index.len() - 1].map(|len| index[..len].to_vec());
    let all = versions.into_iter().chain(junk).chain(cuts).map(Some).chain([None]);
    for (number, bytes) in all.enumerate() {
        assert_eq!(specimen.with(INDEX, bytes).response(), Response::Remembers, "case {number}");
    }
}

#[test]
fn flipped_bit_in_the_index_does_no_harm() {
    let (specimen, _) = indexed();
    let index = specimen.read(INDEX);
    let pages = index.chunks(PAGE).zip((0..).step_by(PAGE));
    let offsets = pages.flat_map(|(page, start)| start..start + written_len(page).min(SECTOR));
    for (offset, bit) in share(offsets.flat_map(|at| (0..8).map(move |bit| (at, bit))), 499) {
        let response = specimen.with_bit_flipped(INDEX, offset, bit).response();
        assert_eq!(response, Response::Remembers, "bit {bit} at {offset}");
    }
}

/// A write that the disk lost, or a flipped bit in a page number, shows a page that was once right.
#[test]
fn index_with_an_old_page_in_place_of_a_new_one_does_no_harm() {
    let (specimen, versions) = indexed();
    let index = specimen.read(INDEX);
    let pages = versions.iter().flat_map(|version| version.chunks_exact(PAGE).skip(1));
    let pages: std::collections::BTreeSet<_> = pages.filter(|page| page[0] != 0).collect();
    let places = (PAGE..index.len()).step_by(PAGE).filter(|&start| index[start] != 0);
    let cases = places.flat_map(|start| pages.iter().map(move |page| (start, *page)));
    for (start, page) in share(cases, 2) {
        let mut mixed = index.clone();
        mixed[start..start + PAGE].copy_from_slice(page);
        assert_eq!(specimen.with(INDEX, Some(mixed)).response(), Response::Remembers, "at {start}");
    }
}

#[test]
fn index_that_is_ahead_of_the_log_is_refused() {
    let mut later = Specimen::new(2, Some(4));
    let mut earlier = later.with(MARK, None);
    later.pay(2);
    earlier.tasks = later.tasks.clone();
    assert_eq!(earlier.with(INDEX, Some(later.read(INDEX))).response(), Response::Refuses);
}
