//! A prune that dies at any point.

use std::fs;

use crate::cases::{self, Case};
use crate::scene::{Scene, some_of};

const PRUNE: [&str; 3] = ["prune", "--older-than", "0s"];
const LARGE_RESULT_BYTES: u64 = 400_000;

/// Each adds a line to the file `ran` when it really runs.
fn run(id: &str, then: &str) -> Vec<String> {
    let line = format!("echo {id} >> ran && {then}");
    cases::run(&["--id", id], &line, &line)
}

/// Prints the file that is named like it.
fn large(id: &str) -> Vec<String> {
    run(id, &format!("{} {id}", if cfg!(windows) { "type" } else { "cat" }))
}

fn grown(case: &Case) -> Scene<'_> {
    let scene = Scene::new(case);
    for id in ["old", "older"] {
        let content = id.bytes().chain(*b"\n").cycle().take(LARGE_RESULT_BYTES as usize);
        fs::write(scene.root.join(id), Vec::from_iter(content)).unwrap();
    }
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
        let ran = Vec::from_iter(ran.split_whitespace());
        assert_eq!(ran, ["old", "doubtful", "older"], "{}", scene.story());
        scene.succeed(&["verify"]);
    }
}
