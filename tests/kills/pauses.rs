//! Somebody else acts while a call is paused.

use std::collections::BTreeSet;
use std::fs;

use action_journal::{Journal, Operation};
use serde_json::json;

use crate::cases::{self, Case};
use crate::scene::{Point, Scene, points, some_of};
use crate::system;
use crate::tracer::rename_to;
use crate::tree::{plant, survey, tree};

fn write_of_what_was_seen() -> Case {
    let seen = blake3::hash(b"one").to_string();
    let args = json!({"path": "a", "content": "agent", "expect": seen});
    cases::case("write_file", "write_file", args, &[])
}

/// Returns how often the old file was left under a temporary name.
fn save_at_each_point(case: &Case) -> usize {
    let (mut codes, mut left) = (BTreeSet::new(), 0);
    for point in some_of(points(case), 1, "pauses") {
        let mut scene = Scene::new(case);
        let (file, mut was_missing) = (scene.root.join("a"), false);
        let output = scene.pause(&point, || {
            was_missing = !file.exists();
            fs::write(&file, "person").unwrap();
        });
        codes.insert(output.status.code());
        if was_missing {
            let old = survey(&scene.root).into_keys().find(|name| name.ends_with(".tmp")).unwrap();
            assert_eq!(fs::read(scene.root.join(&old)).unwrap(), b"one", "{}", scene.story());
            let said = String::from_utf8(scene.run(&["inspect", "op"]).stdout).unwrap();
            assert!(said.contains(&old), "{}: {said}", scene.story());
            fs::remove_file(scene.root.join(old)).unwrap();
            left += 1;
        }
        let expected = tree(&["a=person", "b=two", "c=three"]);
        assert_eq!(survey(&scene.root), expected, "{}", scene.story());
    }
    assert_eq!(codes, [Some(0), Some(1)].into());
    left
}

#[test]
fn persons_save_at_any_point_of_a_write_stays() {
    let left = save_at_each_point(&write_of_what_was_seen());
    assert!(cfg!(windows) || left == 0);
}

/// They may have meant to append, so the old content must not be removed.
#[test]
#[cfg(unix)]
fn persons_save_between_two_renames_stays_and_so_does_the_old_file() {
    let case = cases::without_rename_flags("write_file", write_of_what_was_seen());
    assert!(save_at_each_point(&case) > 0);
}

#[test]
fn batch_is_rolled_back_around_a_file_that_a_person_has_made_again() {
    let steps = json!({"steps": [
        {"tool": "delete_file", "args": {"path": "a"}},
        {"tool": "move_file", "args": {"from": "b", "to": "moved"}},
        {"tool": "create_file", "args": {"path": "new", "content": "agent"}},
    ]});
    let case = cases::case("batch", "file_batch", steps, &[]);
    let mut scene = Scene::new(&case);
    let root = scene.root.clone();
    let output = scene.pause(&rename_to(&case, "moved"), || {
        plant(&root, &tree(&["a=person", "new=person"]));
    });
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let old = survey(&root).into_keys().find(|name| name.ends_with(".tmp")).unwrap();
    let expected = tree(&[&format!("{old}=one"), "a=person", "b=two", "c=three", "new=person"]);
    assert_eq!(survey(&root), expected);
}

#[test]
fn persons_file_that_is_put_into_a_folder_at_any_point_of_its_delete_stays() {
    let (case, mut codes) = (cases::delete_folder(), BTreeSet::new());
    // On Windows, opening the journal makes points too. A file that is saved then is there to delete.
    let is_early = |point: &Point| cfg!(windows) && point.call != "flush";
    let begun = points(&case).into_iter().skip_while(is_early);
    for point in some_of(begun.collect(), 3, "pauses") {
        let mut scene = Scene::new(&case);
        let (file, mut is_saved) = (scene.root.join("d/sub/mine"), false);
        let output = scene.pause(&point, || is_saved = fs::write(&file, "person").is_ok());
        assert_eq!(file.exists(), is_saved, "{}", scene.story());
        assert_eq!(output.status.success(), !is_saved, "{}", scene.story());
        codes.insert(is_saved);
    }
    assert_eq!(codes, [false, true].into());
}

#[test]
fn file_is_read_back_once_it_is_in_place() {
    let case = cases::case("create", "create_file", json!({"path": "new", "content": "x"}), &[]);
    let (mut scene, rename) = (Scene::new(&case), rename_to(&case, "new"));
    let output = scene.skip_renames();
    assert_eq!((output.status.code(), survey(&scene.root)), (Some(1), tree(cases::START)));

    let file = scene.root.join("new");
    let output = scene.pause(&rename, || fs::write(file, "y").unwrap());
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("changed or removed new since"), "{said}");
}

/// After a failed write-back the kernel may drop the page, and only a sync tells its writer.
#[test]
fn anothers_sync_does_not_vouch_for_a_record_that_the_disk_lost_before_it() {
    let argv = system::shell("mkdir paid");
    let case = cases::case("command", "command", json!({"argv": argv}), &[]);
    let mut scene = Scene::new(&case);
    let (journal, root) = (scene.journal(), scene.root.clone());
    let segment = journal.join("log/0000000001.log");
    let on_disk = fs::read(&segment).unwrap();
    let output = scene.pause_before_failed_sync(|| {
        assert!(fs::read(&segment).unwrap() != on_disk);
        fs::write(&segment, on_disk).unwrap();
        let other = Operation::new("other", "tool", &()).unwrap();
        let outcome = Journal::open(journal).unwrap().run(other, |_| Ok(()));
        assert_eq!(outcome.unwrap().name(), "done");
    });
    assert_eq!((output.status.code(), root.join("paid").exists()), (Some(8), false));
}

#[test]
fn link_made_at_any_point_of_a_create_does_not_lead_outside() {
    if system::skips_links() {
        return;
    }
    let case = cases::create();
    for point in points(&case) {
        let mut scene = Scene::new(&case);
        let (root, outside) = (scene.root.clone(), scene.root.with_file_name("outside"));
        scene.pause(&point, || {
            if root.join("d").exists() {
                fs::rename(root.join("d"), root.join("aside")).unwrap();
            }
            fs::create_dir(&outside).unwrap();
            plant(&root, &tree(&["d->../outside"]));
        });
        assert_eq!(survey(&outside), tree(&[]), "{}", scene.story());
    }
}
