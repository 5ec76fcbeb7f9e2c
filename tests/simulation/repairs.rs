//! After a repair, no payment is made again unless every record of it was gone and the repair had
//! demanded that this be accepted. A crash or a failing disk in the repair changes nothing of that.

use super::damaged_journal::{DamagedJournal, repair};
use super::disk::{DataLoss, Fault, SECTOR};
use super::effort::{seed, share, stride, tries};
use super::random::Random;
use super::sample_journal::{CHECKPOINT, MARK, SampleJournal, written_len};
use super::tally::Tally;
use super::trial::any_crash;
use super::world::{World, settings};
use crate::Loss;

/// Its index covers all but the last few records.
fn indexed(payments: usize) -> SampleJournal {
    let mut sample = SampleJournal::new(payments, Some(4));
    sample.world.settings = settings(None);
    sample.then_interrupted()
}

fn samples() -> [SampleJournal; 3] {
    [
        SampleJournal::interrupted(),
        indexed(6),
        SampleJournal::new(3, None).then_pruned().then_interrupted(),
    ]
}

/// Damages each segment of each sample journal, at one in `usual` of its written bytes.
fn repair_each(usual: usize, damage: impl Fn(&mut Vec<u8>, usize)) {
    let mut tally = Tally::default();
    for sound in samples() {
        for name in sound.names_in("log") {
            let bytes = sound.read(&name);
            for at in share(0..written_len(&bytes), usual) {
                let mut damaged = bytes.clone();
                damage(&mut damaged, at);
                check(
                    DamagedJournal::new(&sound, sound.with(&name, Some(damaged)), at),
                    &mut tally,
                );
            }
        }
    }
    tally.finish(20);
}

fn check(damaged_journal: Option<DamagedJournal>, tally: &mut Tally) {
    let Some(damaged_journal) = damaged_journal else { return };
    damaged_journal.check(damaged_journal.world.copy(), tally);
    tally.count("trials", 1);
    tally.count("repairs", 1);
    tally.count("repairs_with_loss_accepted", (damaged_journal.loss == Loss::Accept).into());
}

#[test]
fn repair_of_any_changed_byte_forgets_nothing_unasked() {
    repair_each(211, |bytes, at| bytes[at] ^= 1 << (at % 8));
}

#[test]
fn repair_of_a_segment_cut_to_any_length_forgets_nothing_unasked() {
    repair_each(307, Vec::truncate);
}

#[test]
fn repair_of_zeros_at_any_place_forgets_nothing_unasked() {
    repair_each(307, |bytes, at| {
        bytes[at..].iter_mut().take(2 * SECTOR).for_each(|byte| *byte = 0)
    });
}

#[test]
fn repair_of_missing_segments_forgets_nothing_unasked() {
    let mut tally = Tally::default();
    for marked in samples().into_iter().chain([indexed(24)]) {
        let names = marked.names_in("log");
        for sound in [marked.with(MARK, None), marked] {
            for missing in 1..1_usize << names.len() {
                let names = names.iter().enumerate().filter(|(n, _)| missing >> n & 1 == 1);
                let damaged = names.fold(sound.copy(), |it, (_, name)| it.with(name, None));
                check(DamagedJournal::new(&sound, damaged, missing), &mut tally);
            }
        }
    }
    tally.finish(20);
}

#[test]
fn what_the_index_lists_is_repaired_without_loss() {
    let sound = indexed(24);
    let damaged_journal =
        DamagedJournal::new(&sound, sound.with("log/0000000001.log", None), "").unwrap();
    assert_eq!(damaged_journal.loss, Loss::Refuse);
}

#[test]
fn repair_does_not_trust_an_index_that_is_junk_stale_or_foreign() {
    let (mut tally, mut sound) = (Tally::default(), SampleJournal::new(2, Some(4)));
    let stale = sound.index();
    sound.pay(22);
    let junk = vec![(CHECKPOINT.to_owned(), b"junk".repeat(5000))];
    for index in [junk, stale, SampleJournal::new(24, Some(4)).index()] {
        for name in sound.names_in("log") {
            let damaged = sound.with_index(&index).with(&name, None);
            check(DamagedJournal::new(&sound, damaged, ""), &mut tally);
        }
    }
    tally.finish(6);
}

/// One of each way that a repair can go.
fn damaged_journals() -> Vec<DamagedJournal> {
    let (plain, indexed) = (SampleJournal::interrupted(), indexed(9));
    let mut later = SampleJournal::new(2, Some(4));
    let earlier = later.with(MARK, None);
    later.pay(2);
    let mut ahead =
        SampleJournal { tasks: later.tasks.clone(), ..earlier.with_index(&later.index()) };
    // As in any small journal, no new index takes the place of the one that the repair removes.
    ahead.world.settings = super::world::settings(None);
    let (first, second) = ("log/0000000001.log", "log/0000000002.log");
    let damaged_journals = [
        (&indexed, indexed.with(first, None)),
        (&plain, plain.with_bit_flipped(first, 900, 0)),
        (&later, ahead),
        (&plain, plain.with(second, None)),
        (&indexed, indexed.with_bit_flipped(first, 900, 0)),
    ];
    damaged_journals
        .into_iter()
        .zip(1..)
        .map(|((sound, damaged), n)| DamagedJournal::new(sound, damaged, n).unwrap())
        .collect()
}

#[test]
pub(super) fn repair_forgets_no_more_for_a_crash_at_any_io() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for damaged_journal in damaged_journals().iter().take(tries(3, usize::MAX)) {
        let mut repaired = damaged_journal.world.copy();
        repair(&mut repaired, damaged_journal.loss).unwrap();
        for loss in [DataLoss::LoseAll, DataLoss::KeepMetadata] {
            damaged_journal.check_repaired(repaired.after(Some(loss)), &mut tally);
        }
        for killed in damaged_journal
            .world
            .kills_in((1, seed()), |world| drop(repair(world, damaged_journal.loss)))
        {
            for _ in 0..tries(1, 20) {
                let crashed = killed.after(any_crash(&mut random));
                tally.count_trial(&crashed.past);
                damaged_journal.check(crashed, &mut tally);
            }
        }
    }
    tally.finish(50);
}

#[test]
fn repair_forgets_no_more_whichever_io_fails() {
    let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
    for damaged_journal in damaged_journals() {
        let run = |world: &mut World| {
            if repair(world, damaged_journal.loss).is_ok() {
                damaged_journal
                    .check_repaired(world.after(Some(DataLoss::LoseAll)), &mut Tally::default());
            }
        };
        for lasting in [false, true] {
            for (fault, usual) in [(Fault::Io { lasting }, 37), (Fault::NoSpace { lasting }, 11)] {
                for world in damaged_journal.world.at_each_io(fault, (stride(usual), seed()), run) {
                    let crashed = world.after(any_crash(&mut random));
                    tally.count_trial(&crashed.past);
                    damaged_journal.check(crashed, &mut tally);
                }
            }
        }
    }
    tally.finish(30);
}

/// An earlier release would trust it, although the log that it describes was replaced.
#[test]
pub(super) fn index_of_an_earlier_release_does_not_come_back_after_a_power_cut() {
    let mut world = SampleJournal::new(2, None).with("index.redb", Some(b"old".into())).world;
    world.age();
    let caller = world.open().unwrap();
    assert_eq!(world.prune(&caller), Some(2));
    let cut = world.after(Some(super::disk::DataLoss::LoseAll));
    if cut.machine.read(&format!("{}/index.redb", super::caller::JOURNAL)).is_some() {
        cut.fail("the old index is back");
    }
}
