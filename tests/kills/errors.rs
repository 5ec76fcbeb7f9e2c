//! A disk that is full, or that fails, at any point.

use std::process::Output;

use crate::cases;
use crate::scene::{Fault, Scene, points, some_cases, some_of};
use crate::tracer::DELETES;
use crate::tree::{survey, tree};

fn fail_each_point(fault: Fault, turn: usize) {
    let special = cases::of_special_files().into_iter().map(|case| (case, 23));
    let all = cases::all().into_iter().map(|case| (case, 9)).chain(special);
    for (case, stride) in some_cases(all.collect(), turn) {
        for point in &some_of(points(&case), stride, "failures") {
            let mut scene = Scene::new(&case);
            let output = scene.fail(point, fault);
            let is_done = scene.recover();
            let agrees = match output.status.code() {
                Some(0 | 9) => is_done,
                Some(1) => !is_done,
                code => matches!(code, Some(6 | 8)),
            };
            assert!(agrees, "{}: {output:?}", scene.story());
            scene.repeat();
        }
    }
}

#[test]
fn disk_that_stays_full_leaves_the_files_whole_and_the_journal_agrees() {
    fail_each_point(Fault::StaysFull, 1);
}

#[test]
fn disk_that_fails_once_leaves_the_files_whole_and_the_journal_agrees() {
    fail_each_point(Fault::FailsOnce, 3);
}

#[test]
fn temporary_file_that_cannot_be_removed_is_named_and_the_outcome_stands() {
    let (case, mut strays) = (cases::patch(), 0);
    for point in points(&case).iter().filter(|point| DELETES.contains(&&*point.call)) {
        let mut scene = Scene::new(&case);
        let output = scene.fail(point, Fault::FailsOnce);
        let mut found = survey(&scene.root);
        for name in found.clone().into_keys().filter(|name| name.starts_with(".journal-")) {
            found.remove(&name);
            assert!(String::from_utf8_lossy(&output.stderr).contains(&name), "{output:?}");
            strays += 1;
        }
        let expected = if output.status.success() { case.after } else { cases::START };
        assert_eq!(found, tree(expected), "{}", scene.story());
    }
    assert!(strays > 0);
}

/// No plan can foresee what `disturbed` does to the undo.
fn assert_session_undo_is_put_back(disturbed: impl Fn(&mut Scene<'_>, &[&str]) -> Output) {
    let case = cases::patch();
    let mut scene = Scene::new(&case);
    for name in ["a", "b", "c"] {
        let args = format!(r#"{{"from": "{name}", "to": "{name}2"}}"#);
        scene.succeed(&["--session", "s", "call", "--id", name, "move_file", &args]);
    }
    let (before, undo) = (survey(&scene.root), ["undo", "--session", "s"]);
    let output = disturbed(&mut scene, &undo);
    assert!(!output.status.success(), "{output:?}");
    assert_eq!(survey(&scene.root), before);
    scene.succeed(&undo);
    assert_eq!(survey(&scene.root), tree(cases::START));
}

#[test]
fn session_undo_that_is_refused_halfway_puts_back_what_it_has_undone() {
    assert_session_undo_is_put_back(|scene, undo| scene.deny_second_rename(undo));
}

#[test]
#[cfg(unix)]
fn session_undo_that_gets_a_signal_halfway_puts_back_what_it_has_undone() {
    assert_session_undo_is_put_back(|scene, undo| scene.interrupt_second_rename(undo));
}
