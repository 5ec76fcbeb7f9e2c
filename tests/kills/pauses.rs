//! Somebody else changes the files at any point of a call.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::cases;
use crate::scene::{Scene, points};
use crate::tree::{plant, survey, tree};

#[test]
fn persons_save_at_any_point_of_a_write_stays() {
    let seen = blake3::hash(b"one").to_string();
    let args = json!({"path": "a", "content": "agent", "expect": seen});
    let (case, mut codes) = (cases::case("write_file", "write_file", args, &[]), BTreeSet::new());
    for point in points(&case) {
        let mut scene = Scene::new(&case);
        let file = scene.root.join("a");
        codes.insert(scene.pause(&point, || fs::write(file, "person").unwrap()).status.code());
        let expected = tree(&["a=person", "b=two", "c=three"]);
        assert_eq!(survey(&scene.root), expected, "{}", scene.story());
    }
    assert_eq!(codes, [Some(0), Some(1)].into());
}

#[test]
fn link_made_at_any_point_of_a_create_does_not_lead_outside() {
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
