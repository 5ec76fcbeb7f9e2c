//! A prune that dies at any point.

use std::fs;

use crate::cases::{self, Case};
use crate::scene::{Scene, some_of};

const PRUNE: [&str; 3] = ["prune", "--older-than", "0s"];
const LARGE_RESULT_BYTES: u64 = 1_000_000;

/// Each adds a line to the file `ran` when it really runs.
fn run(id: &str, then: &str) -> [String; 7] {
    ["run", "--id", id, "--", "sh", "-c", &format!("echo {id} >> ran; {then}")].map(str::to_owned)
}

fn large(id: &str) -> [String; 7] {
    run(id, &format!("yes {id} | head -c {LARGE_RESULT_BYTES}"))
}

fn grown(case: &Case) -> Scene<'_> {
    let scene = Scene::new(case);
    scene.succeed(&large("old"));
    assert_eq!(scene.run(&run("doubtful", "exit 1")).status.code(), Some(6));
    scene.succeed(&large("older"));
    scene
}

fn size(scene: &Scene<'_>) -> u64 {
    let files = ["log", "blobs"].map(|name| fs::read_dir(scene.journal().join(name)).unwrap());
    files.into_iter().flatten().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

#[test]
fn killed_prune_forgets_no_id_and_the_next_frees_the_space() {
    let case = cases::create();
    for point in some_of(grown(&case).points(&PRUNE), 6, "kills") {
        let mut scene = grown(&case);
        let before = size(&scene);
        scene.kill(&point, &PRUNE);
        scene.succeed(&large("old"));
        scene.succeed(&PRUNE);
        assert!(size(&scene) < before - LARGE_RESULT_BYTES, "{}", scene.story());

        scene.succeed(&large("older"));
        let doubtful = scene.run(&run("doubtful", "exit 1"));
        assert_eq!(doubtful.status.code(), Some(6), "{}", scene.story());
        let ran = fs::read_to_string(scene.root.join("ran")).unwrap();
        assert_eq!(ran, "old\ndoubtful\nolder\n", "{}", scene.story());
        scene.succeed(&["verify"]);
    }
}
