//! No path leaves the root, or touches what is protected.

use std::sync::atomic::{AtomicBool, Ordering};

use action_journal::{FileEffect, Operation};
use serde_json::json;

use crate::system;
use crate::tree::{plant, survey, tree};
use crate::world::{World, assert_refused, done};

pub(crate) fn every_tool(path: &str) -> [FileEffect; 9] {
    [
        FileEffect::create_file(path, "x"),
        FileEffect::append_file(path, "x"),
        FileEffect::write_file(path, "x"),
        FileEffect::edit_file(path, "kept", "x"),
        FileEffect::move_file(path, "taken"),
        FileEffect::move_file("a", path),
        FileEffect::delete_file(path),
        FileEffect::create_dir(path),
        FileEffect::batch([FileEffect::delete_file("a"), FileEffect::write_file(path, "x")]),
    ]
}

#[test]
fn no_path_leaves_the_root() {
    let start = ["a=1", "out->../ws2"];
    let world = World::with(&start);
    let outside = world.top.join("ws2");
    plant(&outside, &tree(&["f=kept"]));
    let resolved = system::shown(&outside.join("f"));
    let mut paths = vec!["../ws2/f", "new/../../ws2/f", &resolved];
    paths.extend(system::has_links().then_some("out/f"));
    // Windows removes `..` before it looks at any link.
    paths.extend(cfg!(unix).then_some("out/../ws2/f"));
    for path in paths {
        for effect in every_tool(path) {
            assert_refused(world.run("try", effect), "denied", &resolved);
        }
    }
    assert_eq!(survey(&outside), tree(&["f=kept"]));
    world.assert_holds(&start);
}

#[test]
fn link_that_leads_outside_is_denied_showing_the_resolved_path() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["out->../elsewhere"]);
    let (code, printed) = world.call("try", "write_file", json!({"path": "out", "content": ""}));
    let resolved = world.top.join("elsewhere");
    assert_eq!(code, 3);
    assert!(printed["message"].as_str().unwrap().contains(&system::shown(&resolved)));
    assert!(!resolved.exists());
}

#[test]
fn link_moved_by_an_earlier_step_does_not_lead_outside() {
    if system::skips_links() {
        return;
    }
    let start = ["d/", "d/up->.."];
    let world = World::with(&start);
    let steps = [FileEffect::move_file("d/up", "up"), FileEffect::create_file("up/f", "x")];
    assert_refused(world.run("try", FileEffect::batch(steps)), "denied", "outside the root");
    world.assert_holds(&start);
}

#[test]
fn absolute_path_inside_the_root_is_fine() {
    let world = World::with(&[]);
    world.apply("save", FileEffect::create_file(world.path("a").to_str().unwrap(), "1"));
    world.assert_holds(&["a=1"]);
}

#[test]
fn link_repointed_meanwhile_does_not_lead_outside() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["d/", "d/f=kept", "link->../outside"]);
    let outside = world.top.join("outside");
    plant(&outside, &tree(&["f=kept"]));
    let (stop, folder, link) = (AtomicBool::new(false), world.path("d"), world.path("link"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                system::exchange(&folder, &link);
            }
        });
        let effects = (0..20).flat_map(|_| every_tool("d/f"));
        let results: Vec<_> = (effects.zip(0..))
            .map(|(effect, n)| world.journal.run_files(world.operation(&format!("{n}"), effect)))
            .collect();
        stop.store(true, Ordering::Relaxed);
        assert!(results.iter().all(Result::is_ok), "{results:?}");
    });
    assert_eq!(survey(&outside), tree(&["f=kept"]));
}

#[test]
fn undo_does_not_follow_a_link_that_has_appeared_since() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["d/", "d/gone=1"]);
    world.apply("create", FileEffect::create_file("d/new", "2"));
    world.apply("delete", FileEffect::delete_file("d/gone"));
    std::fs::rename(world.path("d"), world.top.join("outside")).unwrap();
    plant(&world.root, &tree(&["d->../outside"]));
    for id in ["create", "delete"] {
        assert_ne!(world.undo(id).name(), "done");
    }
    assert_eq!(survey(&world.top.join("outside")), tree(&["new=2"]));
}

#[test]
fn undo_does_not_follow_a_link_that_has_replaced_the_root() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["gone=1"]);
    world.apply("delete", FileEffect::delete_file("gone"));
    std::fs::remove_dir(&world.root).unwrap();
    plant(&world.top, &tree(&["outside/", "ws->outside"]));
    assert_refused(world.undo("delete"), "denied", "outside the root");
    world.assert_holds(&[]);
}

#[test]
fn journal_inside_the_root_cannot_be_touched() {
    let world = World::with(&["log->../journal/log"]);
    let run =
        |effect| world.journal.run_files(Operation::files("try", &world.top, effect).unwrap());
    plant(&world.top, &tree(&["a=1"]));
    let linked = system::has_links().then_some("ws/log/new");
    for path in ["journal", "journal/.gitignore", "journal/blobs/new"].into_iter().chain(linked) {
        for effect in every_tool(path) {
            assert_refused(run(effect).unwrap(), "denied", "part of the journal");
        }
    }
    done(run(FileEffect::create_file("journal-notes", "")).unwrap());
}

#[test]
fn policy_files_and_stages_cannot_be_touched() {
    let start = ["a=1", "d/", "d/journal.toml->../rules", "rules=kept"];
    let world = World::with(&start);
    for (path, saying) in [
        ("journal.toml", "policy file"),
        ("new/Journal.TOML", "policy file"),
        ("journal.toml/below", "policy file"),
        ("d/journal.toml", "policy file"),
        (".journal-1-0.tmp", "temporary"),
        (".journal-1-0.tmp/below", "temporary"),
    ] {
        for effect in every_tool(path) {
            assert_refused(world.run("try", effect), "denied", saying);
        }
    }
    world.assert_holds(&start);
}
