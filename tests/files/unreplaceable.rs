//! Files whose place no new file can take. They are overwritten where they are.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

use crate::world::{NOBODY, World, is_root};

const EDIT: [&str; 5] =
    ["call", "--id", "op", "edit_file", r#"{"path": "d/a", "old": "long text", "new": "short"}"#];

fn assert_edited_in_place_and_undone(world: &World, journal: impl Fn(&[&str]) -> (i32, String)) {
    let identity =
        || fs::metadata(world.path("d/a")).map(|it| (it.ino(), it.uid(), it.mode())).ok();
    let before = identity();
    for (args, after) in [(&EDIT[..], "d/a=short"), (&["undo", "op"], "d/a=long text")] {
        for args in [args, &["verify"]] {
            let (code, said) = journal(args);
            assert_eq!(code, 0, "{args:?}: {said}");
        }
        world.assert_holds(&["d/", after]);
        assert_eq!(identity(), before);
    }
}

#[test]
fn writable_file_in_a_read_only_folder_is_edited() {
    let world = World::with(&["d/", "d/a=long text"]);
    world.set_mode("d", 0o555);
    let journal = world.give_away();
    assert_edited_in_place_and_undone(&world, &journal);
    let (code, said) = journal(&["call", "--id", "rm", "delete_file", r#"{"path": "d/a"}"#]);
    assert!(code == 1 && said.contains("Permission denied"), "{said}");
    world.set_mode("d", 0o755);
}

#[test]
fn file_of_another_owner_is_edited_only_if_it_is_writable_and_comes_back_after_a_delete() {
    if !is_root() {
        return eprintln!("skipped: only root can make a file of another owner");
    }
    let world = World::with(&["d/", "d/a=long text"]);
    let journal = world.give_away();
    chown(world.path("d/a"), Some(1234), Some(NOBODY)).unwrap();
    world.set_mode("d/a", 0o644);
    let (code, said) = journal(&EDIT);
    assert!(code == 1 && said.contains("Permission denied"), "{said}");

    world.set_mode("d/a", 0o664);
    assert_edited_in_place_and_undone(&world, &journal);
    let delete = ["call", "--id", "rm", "delete_file", r#"{"path": "d", "recursive": true}"#];
    assert_eq!((journal(&delete).0, journal(&["undo", "rm"]).0), (0, 0));
    world.assert_holds(&["d/", "d/a=long text"]);
}

#[test]
fn bind_mounted_file_is_edited_and_its_folder_is_not_deleted() {
    let world = World::with(&["d/", "d/a=long text"]);
    // The file is mounted on itself, in a mount namespace that ends with each command.
    let mounted = |args: &[&str]| {
        let (journal, mut unshare) = (world.command(args), Command::new("unshare"));
        unshare.args(["-rm", "sh", "-c", r#"mount --bind d/a d/a && exec "$@""#, "sh"]);
        unshare.arg(journal.get_program()).args(args).current_dir(&world.root);
        unshare.envs(journal.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = unshare.output().ok()?;
        Some((output.status.code()?, String::from_utf8_lossy(&output.stderr).into_owned()))
    };
    if !matches!(mounted(&["--version"]), Some((0, _))) {
        return eprintln!(
            "skipped: this needs a mount namespace, which `unshare` cannot make here"
        );
    }
    assert_edited_in_place_and_undone(&world, |args| mounted(args).unwrap());
    let delete = ["call", "--id", "rm", "delete_file", r#"{"path": "d", "recursive": true}"#];
    assert!(mounted(&delete).unwrap().1.contains("is a mount point"));
}
