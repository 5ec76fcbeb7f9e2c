//! Changing a mode, and taking that back.

use action_journal::{FileEffect, MismatchKind};
use serde_json::json;

use crate::system;
use crate::world::{World, assert_refused, done};

#[test]
fn mode_changes_in_place_and_is_shown_verified_and_undone() {
    let world = World::with(&["a=1", "d/", "link->a"]);
    let file = if system::has_links() { "link" } else { "a" };
    let (change, changed) = if cfg!(windows) { ("-w", 0o444) } else { ("+x", 0o755) };
    for (given, path, before, mode, after) in
        [(file, "a", 0o644, change, changed), ("d/", "d", 0o755, "0700", 0o700)]
    {
        #[cfg(windows)]
        if after == 0o700 && system::wine_lacks("a way to stop an access list from inheriting") {
            continue;
        }
        world.set_mode(path, before);
        let inode = system::inode(&world.path(path));
        let (args, words) =
            (json!({"path": given, "mode": mode}), format!("{before:o} to {after:o}"));
        let dry_run =
            world.cli(&["call", "--id", path, "--dry-run", "set_mode", &args.to_string()]);
        let (_, printed) = world.call(path, "set_mode", args);
        assert_eq!(printed["result"]["changes"][0]["change"], "mode_changed", "{printed}");
        assert!(
            dry_run.1.contains(&words) && world.inspector().diff(path).unwrap().contains(&words)
        );
        assert_eq!((world.mode(path), system::inode(&world.path(path))), (after, inode));

        world.set_mode(path, 0o777);
        assert_eq!(world.mismatches(), [(path.to_owned(), MismatchKind::Changed)]);
        assert_refused(world.undo(path), "failed", "has changed since");
        world.set_mode(path, after);
        done(world.undo(path));
        assert_eq!((world.mode(path), world.mismatches()), (before, Vec::new()));
    }
}

#[test]
fn batch_makes_a_script_and_unlocks_a_file_for_its_edit() {
    let world = World::with(&["locked=old"]);
    world.set_mode("locked", 0o444);
    let steps = json!({"steps": [
        {"tool": "create_file", "args": {"path": "run", "content": "#!/bin/sh"}},
        {"tool": "set_mode", "args": {"path": "run", "mode": "750"}},
        {"tool": "set_mode", "args": {"path": "locked", "mode": "u+w"}},
        {"tool": "edit_file", "args": {"path": "locked", "old": "old", "new": "new"}},
    ]});
    let journal = world.give_away();
    let (code, said) = journal(&["call", "--id", "op", "file_batch", &steps.to_string()]);
    let script = if cfg!(windows) { 0o644 } else { 0o750 };
    assert_eq!((code, world.mode("run"), world.mode("locked")), (0, script, 0o644), "{said}");
    assert_eq!((journal(&["undo", "op"]).0, world.mode("locked")), (0, 0o444));
    world.assert_holds(&["locked=old"]);

    let (code, said) =
        journal(&["call", "--id", "x", "set_mode", r#"{"path": "locked", "mode": "000"}"#]);
    assert!(code == 1 && said.contains("must stay readable"), "{said}");
}

#[test]
fn mode_that_is_ambiguous_or_runs_as_the_owner_is_refused() {
    let world = World::with(&["a=1"]);
    assert_eq!(world.call("try", "set_mode", json!({"path": "a", "mode": 755})).0, 2);
    assert_refused(world.run("try", FileEffect::set_mode("a", "rwx")), "invalid", "is not a mode");
    assert_refused(world.run("try", FileEffect::set_mode("a", "4755")), "failed", "set-user-ID");
}

#[test]
#[cfg(unix)]
fn shared_folder_keeps_its_group_bit_as_with_chmod() {
    let world = World::with(&["d/"]);
    world.set_mode("d", 0o2775);
    world.apply("close", FileEffect::set_mode("d", "755"));
    assert_eq!(world.mode("d"), 0o2755);
}
