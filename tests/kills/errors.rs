//! A disk that is full, or that fails, at any point.

use crate::cases;
use crate::scene::{Scene, points, some_of};
use crate::tree::{survey, tree};

fn fail_each_point(error: &str, when: &str) {
    let special = cases::of_special_files().into_iter().map(|case| (case, 23));
    for (case, stride) in cases::all().into_iter().map(|case| (case, 9)).chain(special) {
        for point in &some_of(points(&case), stride, "failures") {
            let mut scene = Scene::new(&case);
            let output = scene.fail(point, error, when);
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
    fail_each_point("ENOSPC", "+");
}

#[test]
fn disk_that_fails_once_leaves_the_files_whole_and_the_journal_agrees() {
    fail_each_point("EIO", "");
}

#[test]
fn temporary_file_that_cannot_be_removed_is_named_and_the_outcome_stands() {
    let (case, mut strays) = (cases::patch(), 0);
    for point in points(&case).iter().filter(|point| point.call == "unlinkat") {
        let mut scene = Scene::new(&case);
        let output = scene.fail(point, "EIO", "");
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

/// No plan can foresee these.
#[test]
fn session_undo_that_is_refused_or_interrupted_halfway_puts_back_what_it_has_undone() {
    let case = cases::patch();
    for fault in ["error=EACCES", "signal=INT"] {
        let scene = Scene::new(&case);
        for name in ["a", "b", "c"] {
            let args = format!(r#"{{"from": "{name}", "to": "{name}2"}}"#);
            scene.succeed(&["--session", "s", "call", "--id", name, "move_file", &args]);
        }
        let (before, undo) = (survey(&scene.root), ["undo", "--session", "s"]);
        let inject = format!("inject=renameat2:{fault}:when=2");
        let (output, _) = scene.trace(&["-e", "trace=renameat2", "-e", &inject], &undo);
        assert!(!output.status.success(), "{output:?}");
        assert_eq!(survey(&scene.root), before, "{fault}");
        scene.succeed(&undo);
        assert_eq!(survey(&scene.root), tree(cases::START), "{fault}");
    }
}
