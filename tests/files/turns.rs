//! Operations on one path take turns.

use std::fs;
use std::sync::Barrier;

use action_journal::{FileEffect, Outcome};

use crate::system;
use crate::tree::survey;
use crate::world::{World, blake3};

pub(crate) const THREADS: usize = 8;

/// Runs one operation on each thread, all at once, and counts those that are done.
pub(crate) fn race(world: &World, effect: impl Fn(usize) -> FileEffect + Sync) -> usize {
    let start = Barrier::new(THREADS);
    let run = |n: usize| {
        start.wait();
        match world.run(&n.to_string(), effect(n)) {
            Outcome::Done(_) => 1,
            Outcome::Failed(_) => 0,
            other => panic!("{}", other.message()),
        }
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|n| scope.spawn(move || run(n))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

#[test]
fn no_edit_or_append_is_lost_to_another() {
    let world = World::with(&["a=<0><2><4><6>", "link->a"]);
    let alias = if system::has_links() { "link" } else { "A" };
    let effect = |n| match n % 2 {
        0 => FileEffect::edit_file("a", format!("<{n}>"), "edited "),
        _ => FileEffect::append_file(alias, "+"),
    };
    assert_eq!(race(&world, effect), THREADS);
    world.assert_holds(&["a=edited edited edited edited ++++", "link->a"]);
    assert_eq!(world.mismatches(), []);
}

#[test]
fn appends_that_each_find_no_file_all_land() {
    let world = World::with(&[]);
    assert_eq!(race(&world, |_| FileEffect::append_file("new/log", "+")), THREADS);
    world.assert_holds(&["new/", "new/log=++++++++"]);
}

#[test]
fn creates_share_a_new_folder() {
    let world = World::with(&[]);
    assert_eq!(race(&world, |n| FileEffect::create_file(format!("d/e/{n}"), "")), THREADS);
    assert_eq!(survey(&world.root).len(), THREADS + 2);
}

#[test]
fn one_of_the_writes_that_expect_the_same_content_wins() {
    let world = World::with(&["a=seen"]);
    let write = |n: usize| FileEffect::write_file_expecting("a", n.to_string(), blake3("seen"));
    assert_eq!(race(&world, write), 1);
    assert_eq!(world.mismatches(), []);
}

#[test]
fn batches_that_name_paths_in_opposite_orders_do_not_interleave() {
    let world = World::with(&["a=", "b="]);
    let both = |n: usize| {
        let paths = if n.is_multiple_of(2) { ["a", "b"] } else { ["b", "a"] };
        FileEffect::batch(paths.map(|path| FileEffect::append_file(path, n.to_string())))
    };
    assert_eq!(race(&world, both), THREADS);
    let [a, b] = ["a", "b"].map(|path| fs::read_to_string(world.path(path)).unwrap());
    assert_eq!((a.len(), a), (THREADS, b));
}
