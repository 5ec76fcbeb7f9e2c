//! The disk against the journal.

use std::fs;

use action_journal::MismatchKind::{Changed, Missing, Unexpected};
use action_journal::{AbortSignal, FileEffect};

use crate::system;
use crate::tree::{plant, survey, tree};
use crate::world::{World, assert_refused};

fn cancel(world: &World, id: &str, effect: FileEffect) {
    let abort = AbortSignal::new();
    abort.abort();
    let outcome = world.journal.run_files(world.operation(id, effect).abort_on(&abort));
    assert_refused(outcome.unwrap(), "cancelled", "");
}

#[test]
fn missing_file_is_named_and_not_written_again() {
    let world = World::with(&[]);
    world.apply("plan", FileEffect::create_file("plan.json", "{}"));
    assert_eq!(world.cli(&["verify"]).0, 0);
    fs::remove_file(world.path("plan.json")).unwrap();

    let before = survey(&world.top);
    let (code, printed) = world.cli(&["verify"]);
    assert!(code == 1 && printed.contains("plan.json is missing"), "{printed}");
    assert!(survey(&world.top) == before);
    world.apply("plan", FileEffect::create_file("plan.json", "{}"));
    world.assert_holds(&[]);
}

#[test]
fn outside_changes_are_found() {
    let world = World::with(&["deleted=1", "log=1", "same=1"]);
    world.apply("1", FileEffect::create_file("changed", "1"));
    world.apply("2", FileEffect::delete_file("deleted"));
    world.apply("3", FileEffect::append_file("log", "2"));
    world.apply("4", FileEffect::write_file("same", "1"));
    assert_eq!(world.mismatches(), []);
    plant(&world.root, &tree(&["changed=2", "deleted=1", "log=13", "same=2"]));
    let expected =
        [("changed", Changed), ("deleted", Unexpected), ("log", Changed), ("same", Changed)];
    assert_eq!(world.mismatches(), expected.map(|(path, kind)| (path.to_owned(), kind)));
}

#[test]
fn one_operation_is_followed_through_later_ones() {
    let world = World::with(&[]);
    world.apply("first", FileEffect::create_file("a", "one"));
    world.apply("edit", FileEffect::edit_file("a", "one", "two"));
    world.apply("move", FileEffect::move_file("a", "b"));
    world.apply("other", FileEffect::create_file("c", ""));
    world.save("c", "changed");
    assert_eq!(world.cli(&["verify", "first"]).0, 0);
    world.save("b", "changed");
    assert_eq!(world.cli(&["verify", "first"]).0, 1);
    assert_eq!(world.cli(&["verify", "none"]).0, 2);
}

#[test]
fn file_whose_create_was_cancelled_or_denied_is_found_in_a_folder() {
    let world = World::with(&[]);
    cancel(&world, "1", FileEffect::create_file("a", "1"));
    assert_refused(world.run("2", FileEffect::create_file("journal.toml", "")), "denied", "");
    assert_eq!(world.mismatches(), []);
    plant(&world.root, &tree(&["a=1", "journal.toml="]));
    assert_eq!(world.mismatches(), ["a", "journal.toml"].map(|path| (path.to_owned(), Unexpected)));
}

#[test]
fn file_that_a_cancelled_batch_would_have_made_anew_is_no_mismatch() {
    let world = World::with(&["a=old"]);
    let steps = [FileEffect::move_file("a", "a.bak"), FileEffect::create_file("a", "new")];
    cancel(&world, "rotate", FileEffect::batch(steps));
    assert_eq!(world.mismatches(), []);
}

#[test]
fn folder_replaced_by_a_link_is_a_mismatch() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["d/"]);
    world.apply("save", FileEffect::create_file("d/a", "1"));
    fs::rename(world.path("d"), world.path("e")).unwrap();
    plant(&world.root, &tree(&["d->e"]));
    assert_eq!(world.mismatches(), [("d/a".to_owned(), Missing)]);
}

#[test]
#[cfg(unix)]
fn folder_above_the_root_need_not_be_listable() {
    let world = World::with(&[]);
    world.apply("save", FileEffect::create_file("a", "1"));
    world.set_mode("..", 0o311);
    let found = world.mismatches();
    world.set_mode("..", 0o700);
    assert_eq!(found, []);
}

#[test]
fn broken_chain_is_not_passed_in_a_folder() {
    let world = World::with(&[]);
    world.apply("first", FileEffect::create_file("a", "1"));
    world.apply("second", FileEffect::create_file("b", "2"));
    let segment = world.journal.path().join("log/0000000001.log");
    let mut bytes = fs::read(&segment).unwrap();
    let at = memchr::memmem::find(&bytes, b"first").unwrap();
    bytes[at] = b'F';
    fs::write(segment, bytes).unwrap();
    assert_eq!(world.cli(&["verify", "second"]).0, 8);
}
