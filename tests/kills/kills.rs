//! A process that dies at any point.

use std::collections::BTreeSet;
use std::fs;

use crate::cases::{self, Case};
use crate::effort::{share, stride};
use crate::scene::{Point, Scene, points, some_cases, some_of};
use crate::tracer::{APPENDS, COST, DELETES, RENAMES, rename_to};
use crate::tree::{survey, tree};

fn killed<'a>(case: &'a Case, point: &Point) -> Scene<'a> {
    let mut scene = Scene::new(case);
    scene.kill(point, &case.command);
    scene
}

#[test]
fn killed_call_that_is_repeated_takes_effect_exactly_once() {
    for case in some_cases(cases::all(), 0) {
        let points = some_of(points(&case), 7, "kills");
        points.iter().for_each(|point| killed(&case, point).repeat());
    }
}

#[test]
fn killed_call_is_recovered_wholly_applied_or_wholly_not() {
    for case in some_cases(cases::all(), 2) {
        let points = some_of(points(&case), 7, "kills");
        let ends: BTreeSet<_> = points.iter().map(|point| killed(&case, point).recover()).collect();
        assert_eq!(ends, [false, true].into(), "{}", case.name);
    }
}

#[test]
fn killed_call_on_a_folder_a_mode_or_an_unusual_file_is_recovered_whole_and_then_repeated_once() {
    for case in some_cases(cases::of_special_files(), 1) {
        let recover_and_repeat = |point: &Point| {
            let scene = killed(&case, point);
            (scene.recover(), scene.repeat()).0
        };
        let points = some_of(points(&case), 5, "kills");
        let ends: BTreeSet<_> = points.iter().map(recover_and_repeat).collect();
        assert_eq!(ends, [false, true].into(), "{}", case.name);
    }
}

#[test]
fn undo_of_a_change_of_case_is_whole_after_a_kill_at_any_rename() {
    let case = cases::undo_of_a_change_of_case();
    let mut ends = BTreeSet::new();
    for point in points(&case).iter().filter(|point| RENAMES.contains(&&*point.call)) {
        let scene = killed(&case, point);
        ends.insert(scene.recover());
        scene.repeat();
    }
    assert_eq!(ends, [false, true].into());
}

/// The first kill comes just before each change of name. Those between leave the same files.
#[test]
fn recovery_that_is_killed_is_finished_by_the_next() {
    for case in share(cases::all().iter().filter(|case| !case.setup.is_empty()), 3 * COST) {
        let mut pairs = 0;
        let is_telling = |point: &Point| match &*point.call {
            call if RENAMES.contains(&call) || DELETES.contains(&call) => true,
            // An append changes no name.
            call => case.name == "append_file" && APPENDS.contains(&call),
        };
        for first in points(case).into_iter().filter(is_telling).step_by(stride(COST)) {
            let undisturbed = killed(case, &first).recover();
            for second in some_of(killed(case, &first).points(&["recover"]), 5, "kills") {
                let mut scene = killed(case, &first);
                scene.kill(&second, &["recover"]);
                assert_eq!(scene.recover(), undisturbed, "{}", scene.story());
                pairs += 1;
            }
        }
        assert!(pairs > 0, "{}", case.name);
    }
}

#[test]
fn half_a_patch_that_cannot_go_forward_goes_back_through_any_kill() {
    let case = cases::patch();
    let last_rename = rename_to(&case, "d");
    let blocked = || {
        let scene = killed(&case, &last_rename);
        fs::write(scene.root.join("d"), "person").unwrap();
        scene
    };
    for point in some_of(blocked().points(&["recover"]), 2, "kills") {
        let mut scene = blocked();
        scene.kill(&point, &["recover"]);
        scene.succeed(&["recover"]);
        let expected = tree(&["a=one", "b=two", "c=three", "d=person"]);
        assert_eq!(survey(&scene.root), expected, "{}", scene.story());
    }
}

#[test]
fn half_a_patch_that_can_go_neither_way_is_unknown_and_names_each_path() {
    let case = cases::patch();
    let scene = killed(&case, &rename_to(&case, "d"));
    for path in ["a", "d"] {
        fs::write(scene.root.join(path), "person").unwrap();
    }
    let output = scene.run(&["recover"]);
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(6));
    assert!(["\"a\"", "\"b\"", "\"d\""].iter().all(|path| printed.contains(path)), "{printed}");
    for path in ["a", "d"] {
        assert_eq!(fs::read_to_string(scene.root.join(path)).unwrap(), "person");
    }
}
