//! All that a file is, besides its bytes.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::{FileTypeExt, MetadataExt, chown};

use action_journal::FileEffect;

use crate::system;
use crate::world::{World, assert_refused, done};

#[test]
fn edit_through_a_link_keeps_the_link_and_the_mode() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["bin/", "bin/run=echo old", "run->bin/run"]);
    let mode = if cfg!(windows) { 0o600 } else { 0o755 };
    world.set_mode("bin/run", mode);
    world.apply("edit", FileEffect::edit_file("run", "old", "new"));
    world.assert_holds(&["bin/", "bin/run=echo new", "run->bin/run"]);
    assert_eq!(world.mode("bin/run"), mode);
}

/// Each comes with the path at which the same file is afterwards.
pub(crate) fn every_change_of_a() -> [(FileEffect, Option<&'static str>); 7] {
    let edit = || FileEffect::edit_file("a", "old", "new");
    [
        (FileEffect::write_file("a", "new"), Some("a")),
        (FileEffect::append_file("a", "new"), Some("a")),
        (edit(), Some("a")),
        (FileEffect::move_file("a", "b"), Some("b")),
        (FileEffect::batch([edit(), FileEffect::move_file("a", "b")]), Some("b")),
        (FileEffect::delete_file("a"), None),
        (FileEffect::batch([FileEffect::delete_file("a"), FileEffect::create_file("a", "")]), None),
    ]
}

#[test]
#[cfg(unix)]
fn mode_owner_and_attributes_survive_every_tool_and_its_undo() {
    for (effect, ends_at) in every_change_of_a() {
        let world = World::with(&["a=old"]);
        if rustix::process::geteuid().is_root() {
            chown(world.path("a"), Some(1234), Some(5678)).unwrap();
        }
        world.set_mode("a", 0o4750);
        xattr::set(world.path("a"), "user.origin", b"\xff\0mail").unwrap();
        let identity = |path: &str| {
            let found = fs::metadata(world.path(path)).unwrap();
            let origin = xattr::get(world.path(path), "user.origin").unwrap();
            // The kernel itself clears set-user-ID when an ordinary user appends.
            (found.mode() & 0o777, found.uid(), found.gid(), origin)
        };
        let before = identity("a");

        world.apply("change", effect.clone());
        assert!(ends_at.is_none_or(|path| identity(path) == before), "{effect:?}");
        done(world.undo("change"));
        assert_eq!(identity("a"), before, "{effect:?}");
    }
}

#[test]
fn move_and_delete_take_a_link_itself() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["a=1", "link->a"]);
    world.apply("move", FileEffect::move_file("link", "other"));
    world.assert_holds(&["a=1", "other->a"]);
    world.apply("delete", FileEffect::delete_file("other"));
    world.assert_holds(&["a=1"]);
    done(world.undo("delete"));
    world.assert_holds(&["a=1", "other->a"]);
}

#[test]
fn hard_linked_file_is_kept_linked_or_refused() {
    let world = World::with(&["a=1"]);
    fs::hard_link(world.path("a"), world.path("b")).unwrap();
    for effect in [FileEffect::write_file("a", "2"), FileEffect::edit_file("a", "1", "2")] {
        assert_refused(world.run("replace", effect), "failed", "2 hard links");
    }
    world.apply("move", FileEffect::move_file("a", "c"));
    world.apply("append", FileEffect::append_file("c", "2"));
    world.assert_holds(&["b=12", "c=12"]);
}

/// The path would hold the same file before and after, so a crash would leave no evidence.
#[test]
fn batch_that_puts_a_hard_link_in_its_twins_place_is_refused() {
    let world = World::with(&["a=1"]);
    fs::hard_link(world.path("a"), world.path("b")).unwrap();
    let moves = [FileEffect::move_file("a", "c"), FileEffect::move_file("b", "a")];
    assert_refused(world.run("shift", FileEffect::batch(moves)), "failed", "hard link");
    world.assert_holds(&["a=1", "b=1"]);
}

#[test]
fn read_only_file_is_changed_only_by_one_who_could_write_to_it() {
    let world = World::with(&["a=1"]);
    world.set_mode("a", 0o444);
    let may_write = fs::File::options().write(true).open(world.path("a")).is_ok();
    let outcomes = [
        world.run("write", FileEffect::write_file("a", "2")).name(),
        world.run("append", FileEffect::append_file("a", "3")).name(),
    ];
    assert_eq!(outcomes, [if may_write { "done" } else { "failed" }; 2]);
    world.assert_holds(&[if may_write { "a=23" } else { "a=1" }]);
    assert_eq!(world.mode("a"), 0o444);
}

#[test]
#[cfg(unix)]
fn pipe_is_refused_without_blocking() {
    let world = World::with(&[]);
    let made = std::process::Command::new("mkfifo").arg(world.path("pipe")).status();
    assert!(made.unwrap().success());
    for effect in [
        FileEffect::write_file("pipe", "x"),
        FileEffect::append_file("pipe", "x"),
        FileEffect::edit_file("pipe", "x", "y"),
        FileEffect::move_file("pipe", "other"),
        FileEffect::delete_file("pipe"),
    ] {
        assert_refused(world.run("try", effect), "failed", "is a pipe");
    }
    assert!(fs::metadata(world.path("pipe")).unwrap().file_type().is_fifo());
}
