//! A batch applies wholly or not at all. `model` tries random ones.

use std::fs;

use action_journal::FileEffect;

use crate::system;
use crate::tree::survey;
use crate::world::{World, assert_refused, done};

#[test]
fn step_that_cannot_apply_stops_those_before_it() {
    let start = ["a=1", "b=2"];
    let world = World::with(&start);
    let patch = FileEffect::batch([
        FileEffect::edit_file("a", "1", "one"),
        FileEffect::delete_file("b"),
        FileEffect::move_file("c", "d"),
    ]);
    assert_refused(world.run("patch", patch.clone()), "failed", "step 3: \"c\" does not exist");
    world.assert_holds(&start);

    world.save("c", "3");
    world.apply("patch", patch);
    world.assert_holds(&["a=one", "d=3"]);
}

#[test]
fn rename_that_is_refused_takes_back_those_before_it() {
    let start = ["a=1", "b=2"];
    let world = World::with(&start);
    let patch = FileEffect::batch([
        FileEffect::edit_file("a", "1", "one"),
        FileEffect::delete_file("b"),
        // Below a folder that does not exist yet, only the last rename finds the name too long.
        FileEffect::create_file(format!("z/{}", "n".repeat(300)), ""),
    ]);
    assert_refused(world.run("patch", patch), "failed", "too long");
    world.assert_holds(&start);
}

#[test]
fn files_trade_places() {
    let world = World::with(&["a=1", "b=2"]);
    let moves = [("a", "t"), ("b", "a"), ("t", "b")];
    world.apply("swap", FileEffect::batch(moves.map(|(a, b)| FileEffect::move_file(a, b))));
    world.assert_holds(&["a=2", "b=1"]);
}

#[test]
fn link_replaced_by_a_folder_is_undone_and_redone() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["d/", "link->d"]);
    let steps = [FileEffect::delete_file("link"), FileEffect::create_file("link/f", "1")];
    world.apply("unlink", FileEffect::batch(steps));
    done(world.undo("unlink"));
    world.assert_holds(&["d/", "link->d"]);
    done(world.undo("undo:unlink"));
    world.assert_holds(&["d/", "link/", "link/f=1"]);
}

#[test]
fn largest_batch_applies_and_is_undone() {
    let world = World::with(&[]);
    let creates = |count| {
        FileEffect::batch((0..count).map(|n| FileEffect::create_file(format!("{n}/f"), "")))
    };
    assert_refused(world.run("many", creates(1001)), "invalid", "1 to 1000 steps");
    let count = if system::has_slow_folders() { 100 } else { 1000 };
    world.apply("many", creates(count));
    assert_eq!(survey(&world.root).len(), 2 * count);
    done(world.undo("many"));
    assert_eq!(fs::read_dir(&world.root).unwrap().count(), 0);
}
