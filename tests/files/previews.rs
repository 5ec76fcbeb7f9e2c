//! Showing a change first, and holding the change to what was shown.

use action_journal::{FileEffect, Operation};
use serde_json::{Value, json};

use crate::system;
use crate::tree::survey;
use crate::world::{World, assert_refused, done};

fn diff(world: &World, effect: FileEffect) -> String {
    let preview = world.operation("look", effect).preview(world.journal.path());
    preview.unwrap().unwrap().diff().to_owned()
}

#[test]
fn persons_save_while_a_write_awaits_approval_stays() {
    let world = World::with(&["a=draft"]);
    let write = world.operation("save", FileEffect::write_file("a", "agent"));
    let preview = write.preview(world.journal.path()).unwrap().unwrap();
    let run = || world.journal.run_files(write.clone().as_previewed(preview.clone())).unwrap();
    world.save("a", "person");
    assert_refused(run(), "failed", "\"a\" has changed since the preview");
    world.assert_holds(&["a=person"]);

    world.save("a", "draft"); // A changed time alone is no conflict.
    done(run());
    world.assert_holds(&["a=agent"]);
}

#[test]
fn tool_call_is_held_to_its_preview_too() {
    let world = World::with(&[]);
    let args = r#"{"path": "a", "content": "agent"}"#;
    let write = Operation::tool_call("save", &world.root, "write_file", args).unwrap();
    let preview = write.preview(world.journal.path()).unwrap().unwrap();
    world.save("a", "person");
    let outcome = world.journal.run_tool(write.as_previewed(preview)).unwrap();
    assert_refused(outcome, "failed", "since the preview");
    world.assert_holds(&["a=person"]);
}

#[test]
fn link_repointed_since_the_preview_changes_neither_file() {
    if system::skips_links() {
        return;
    }
    let world = World::with(&["a=same", "b=same", "link->a", "other->b"]);
    let write = world.operation("save", FileEffect::write_file("link", "new"));
    let preview = write.preview(world.journal.path()).unwrap().unwrap();
    std::fs::rename(world.path("other"), world.path("link")).unwrap();
    let outcome = world.journal.run_files(write.as_previewed(preview)).unwrap();
    assert_refused(outcome, "failed", "since the preview");
    world.assert_holds(&["a=same", "b=same", "link->b"]);
}

#[test]
fn dry_run_shows_the_paths_and_a_diff_and_changes_nothing() {
    let world = World::with(&["a=one\ntwo\n", "b=gone\n", "c=3"]);
    let steps = json!({"steps": [
        {"tool": "edit_file", "args": {"path": "a", "old": "two", "new": "2"}},
        {"tool": "delete_file", "args": {"path": "b"}},
        {"tool": "move_file", "args": {"from": "c", "to": "d/c"}},
    ]});
    let args = ["call", "--id", "patch", "--dry-run", "file_batch", &steps.to_string()];
    let before = survey(&world.top);

    let shown = "It would change a, b, c, d, d/c.\n\
        --- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n\
        --- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-gone\n\
        create d/\nmove c to d/c\n";
    assert_eq!(world.cli(&args), (0, shown.to_owned()));
    let (_, printed) = world.cli(&[&["--json", "--journal", "../none"], &args[..]].concat());
    let printed: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(printed["result"]["paths"], json!(["a", "b", "c", "d", "d/c"]));
    assert!(survey(&world.top) == before);
}

#[test]
fn dry_run_exits_as_a_refused_call_would() {
    let world = World::with(&[]);
    for (args, code) in [(r#"{"path": "a"}"#, 1), ("{}", 2), (r#"{"path": "../a"}"#, 3)] {
        assert_eq!(world.cli(&["call", "--id", "try", "--dry-run", "delete_file", args]).0, code);
    }
}

#[test]
fn diff_shows_a_change_between_bytes_that_are_not_utf8() {
    let world = World::with(&[]);
    world.save("a", b"caf\xe9\n");
    let shown = diff(&world, FileEffect::edit_file("a", *b"\xe9", *b"\xe8"));
    assert!(shown.ends_with("-caf\\xe9\n+caf\\xe8\n"), "{shown}");
}

#[test]
fn diff_sums_up_binary_and_large_files() {
    let world = World::with(&["a=\0"]);
    let shown = diff(&world, FileEffect::write_file("a", "text"));
    assert!(shown.ends_with("binary: 1 bytes before, 4 after\n"), "{shown}");
    let shown = diff(&world, FileEffect::create_file("b", vec![b'x'; 2 << 20]));
    assert!(shown.contains("too large to show"));
}
