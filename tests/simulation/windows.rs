//! The disk as Windows has it: a sample of the other searches, and what happens only there.

use std::collections::BTreeSet;
use std::path::Path;
use std::slice::from_ref;

use super::caller::{JOURNAL, ROOT};
use super::disk::{Fault, Item};
use super::effort::{on_windows, seed, share, stride};
use super::random::Random;
use super::tally::Tally;
use super::task::Step::{Append, Create, Delete, DeleteAll, Edit, MoveFolder, Write};
use super::task::Task;
use super::trial::any_crash;
use super::workloads::{PAY, aged, singles, with_journal};
use super::world::{World, settings};
use crate::sys::{Access, Disk as _, Rename};

/// Each kind of scanner, and one in how many of its chances is tried by default.
const SCANNERS: [(Fault, usize); 4] = [
    (Fault::Scanner { takes_all: false, blocks_reading: false }, 2),
    (Fault::Scanner { takes_all: true, blocks_reading: false }, 2),
    (Fault::Scanner { takes_all: false, blocks_reading: true }, 11),
    (Fault::Scanner { takes_all: true, blocks_reading: true }, 11),
];

/// What recovery finds of a replacement, and its verdict. `other` is somebody else's content.
const REPLACEMENT: &str = "
path     stage    aside    verdict  path afterwards
-        -        -        unknown  -
-        -        old      unknown  -
-        new      -        unknown  -
-        new      old      done     new
new      -        -        unknown  new
new      -        old      done     new
old      -        -        unknown  old
old      new      -        failed   old
other    -        -        unknown  other
other    -        old      unknown  other
other    new      -        unknown  other
other    new      old      unknown  other";

/// The single operations, and some on whole folders.
fn operations() -> Vec<(World, Task)> {
    let on_folders = [&[DeleteAll("dir")][..], &[Edit("dir/c"), MoveFolder("dir", "new/dir")]];
    let on_folders = on_folders.map(|steps| (with_journal(false, None), Task::files(1, steps)));
    singles(None).into_iter().chain(on_folders).collect()
}

/// Each second operation needs a file that the first may leave halfway.
fn rivals() -> [[Task; 2]; 2] {
    [[&[Edit("a")][..], &[Append("a")]], [&[Write("a"), Delete("b")], &[Create("b")]]]
        .map(|[first, second]| [Task::files(1, first), Task::files(2, second)])
}

/// The worlds that `run` leaves when each kind of scanner takes hold at each of its chances.
fn with_scanners(start: &World, thinning: usize, run: impl Fn(&mut World)) -> Vec<World> {
    let each = |(fault, usual)| {
        let share = (stride(usual * thinning), seed() + start.past.tasks.len() as u64);
        start.at_each_io(fault, share, &run)
    };
    SCANNERS.into_iter().flat_map(each).collect()
}

#[test]
fn disk_refuses_what_windows_refuses() {
    on_windows(|| {
        let world = with_journal(true, None);
        assert!(world.machine.read(&format!("{JOURNAL}/.journal-lock")).is_some());
        let root = world.machine.start().open_dir(Path::new(ROOT)).unwrap();
        assert_eq!(root.stat("a").unwrap().unwrap().born, None);
        assert!(root.rename("a", &*root, "b", Rename::Exchange).is_err());
        let inside = root.open_dir("dir").unwrap().open("c", Access::Read).unwrap();
        assert!(root.rename("dir", &*root, "x", Rename::NoReplace).is_err());
        drop(inside);
        root.rename("dir", &*root, "x", Rename::NoReplace).unwrap();
    });
}

#[test]
fn one_operation_runs_once_through_a_crash_at_any_io_and_another_in_its_recovery() {
    on_windows(|| {
        let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
        let first = (World::new(false, settings(None)), Task::new(1, PAY));
        for (start, task) in operations().into_iter().chain([first]) {
            for killed in start.kills(false, from_ref(&task), (stride(3), random.next() >> 16)) {
                let crashed = killed.after(any_crash(&mut random));
                for killed in crashed.kills(true, &[], (stride(43), random.next() >> 16)) {
                    killed.after(any_crash(&mut random)).finish_trial(from_ref(&task), &mut tally);
                }
            }
        }
        tally.finish(150);
    });
}

#[test]
fn one_operation_runs_once_and_needs_no_person_after_a_scanner_lets_go() {
    on_windows(|| {
        let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
        for (start, task) in operations() {
            // The second process meets the same scanner.
            let run = |world: &mut World| {
                world.run_process(false, from_ref(&task));
                world.run_process(true, from_ref(&task));
            };
            for world in with_scanners(&start, 2, run) {
                world.after(any_crash(&mut random)).finish_trial(from_ref(&task), &mut tally);
            }
        }
        tally.finish(100);
    });
}

#[test]
fn later_operation_does_not_overtake_one_that_a_scanner_has_stopped_halfway() {
    on_windows(|| {
        let mut tally = Tally::default();
        for tasks in rivals() {
            let start = with_journal(false, None);
            let mut worlds = with_scanners(&start, 1, |world| world.run_process(false, &tasks));
            let killed = start.kills(false, &tasks[..1], (1, 0)).into_iter();
            for halfway in share(killed.filter(|it| !it.files().contains_key("a")), 2) {
                worlds.extend(with_scanners(&halfway, 1, |it| it.run_process(false, &tasks[1..])));
            }
            worlds.into_iter().for_each(|world| world.finish_trial(&tasks, &mut tally));
        }
        tally.finish(30);
    });
}

#[test]
fn scanner_in_the_journals_own_folder_costs_nothing_and_is_not_taken_for_damage() {
    on_windows(|| {
        let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
        let tasks = Vec::from_iter((0..20).map(|number| Task::new(number, PAY)));
        let (new, old) = (World::new(false, settings(Some(8))), aged(Some(25)));
        let prune = |world: &mut World| _ = world.open().map(|caller| world.prune(&caller));
        let back_up = |world: &mut World| {
            let is_made = world.back_up();
            world.check_backup(is_made);
        };
        for world in with_scanners(&new, 7, |world| world.run_process(false, &tasks)) {
            world.after(any_crash(&mut random)).finish_trial(&tasks, &mut tally);
        }
        let tasks = Vec::from_iter(old.past.tasks.values().cloned());
        for world in with_scanners(&old, 3, prune).iter().chain(&with_scanners(&old, 3, back_up)) {
            world.after(any_crash(&mut random)).finish_trial(&tasks, &mut tally);
        }
        tally.finish(15);
    });
}

#[test]
fn lock_that_outlives_its_process_only_delays_a_retry_or_a_later_operation() {
    on_windows(|| {
        let (mut tally, mut random) = (Tally::default(), Random::new(seed()));
        let retries = share(operations(), 3).map(|(start, task)| (start, vec![task]));
        let rivals = rivals().map(|tasks| (with_journal(false, None), tasks.to_vec()));
        for (start, tasks) in retries.chain(rivals) {
            let run = |world: &mut World| {
                world.machine.free_locks_late();
                world.run_process(false, &tasks[..1]);
            };
            for mut world in start.at_each_io(Fault::Kill, (stride(2), seed()), run) {
                world.run_process(random.one_in(2), &tasks[tasks.len() - 1..]);
                tally.count("late_locks", world.clear_faults().into());
                world.after(any_crash(&mut random)).finish_trial(&tasks, &mut tally);
            }
        }
        assert!(tally.get("late_locks") >= 30, "only {tally:?}");
        tally.finish(50);
    });
}

#[test]
fn each_state_of_a_replacement_has_its_verdict() {
    on_windows(|| {
        let (start, task) = (with_journal(false, None), Task::files(1, &[Write("a")]));
        let killed = start.kills(false, from_ref(&task), (1, 0));
        let (old, new) = (start.machine.read("/files/a"), Some(task.text().into_bytes()));
        let found = |world: &World, path: &str| match world.machine.read(path) {
            None => "-",
            bytes if bytes == old => "old",
            bytes if bytes == new => "new",
            Some(_) => "other",
        };
        let path = "/files/a";
        let between = killed.iter().position(|world| found(world, path) == "-").unwrap();
        let after = killed.iter().position(|world| found(world, path) == "new").unwrap();
        let [stage, aside] = [0, 1].map(|n| format!("{ROOT}/{}", killed[between].stages()[n]));
        let other = Item::File { mode: 0o644, bytes: b"other".into() };
        let mut rows = BTreeSet::new();
        for (moment, changes) in
            [between - 1, between, after].into_iter().flat_map(|at| (0..16).map(move |it| (at, it)))
        {
            let mut world = killed[moment].copy();
            for (bit, name) in [path, &stage, &aside].into_iter().enumerate() {
                if changes >> bit & 1 == 1 && world.machine.read(name).is_some() {
                    world.machine.put(name, None);
                }
            }
            if changes >> 3 == 1 {
                world.machine.put(path, Some(other.clone()));
            }
            let mut row =
                [path, &stage, &aside].map(|it| format!("{:9}", found(&world, it))).concat();
            let verdict = world.open().unwrap().journal.recover().unwrap()[0].state().to_string();
            row += &format!("{verdict:9}{}", found(&world, path));
            rows.insert(row);
        }
        assert_eq!(Vec::from_iter(rows), Vec::from_iter(REPLACEMENT.lines().skip(2)));
    });
}
