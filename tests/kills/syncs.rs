//! A kill leaves the page cache whole, so what a power cut needs is read from the trace.

use std::fs;

use crate::cases;
use crate::scene::Scene;
use crate::system;

/// Whoever made the folders may not have synced them, and a power cut would take the file along.
#[test]
fn every_folder_on_the_way_is_synced_before_done() {
    let case = cases::patch();
    for (tool, args) in [
        ("create_file", r#"{"path": "d/e/new", "content": ""}"#),
        ("append_file", r#"{"path": "d/e/log", "content": "+"}"#),
        ("write_file", r#"{"path": "d/e/log", "content": "same"}"#),
        ("move_file", r#"{"from": "a", "to": "d/e/a"}"#),
        ("create_dir", r#"{"path": "d/e/f"}"#),
    ] {
        let scene = Scene::new(&case);
        fs::create_dir_all(scene.root.join("d/e/f")).unwrap();
        fs::write(scene.root.join("d/e/log"), "same").unwrap();
        let synced = scene.synced(&["call", "--id", "op", tool, args]);
        for folder in ["/ws", "/ws/d", "/ws/d/e"] {
            assert!(
                synced.iter().any(|it| it.ends_with(folder)),
                "{tool} skips {folder}: {synced:?}"
            );
        }
    }
}

#[test]
fn allowed_operation_costs_two_syncs_of_the_log() {
    let case = cases::patch();
    let scene = Scene::new(&case);
    let run = |id| [&["run", "--id", id, "--"][..], &system::shell("exit 0")].concat();
    scene.succeed(&run("first"));
    let calls: [&[&str]; 4] = [
        &run("command"),
        &["call", "--id", "create", "create_file", r#"{"path": "new", "content": "x"}"#],
        &["call", "--id", "append", "append_file", r#"{"path": "new", "content": "x"}"#],
        &[
            "--mode=bypass",
            "call",
            "--id",
            "write",
            "write_file",
            r#"{"path": "new", "content": ""}"#,
        ],
    ];
    for args in calls {
        let synced = scene.synced(args);
        assert_eq!(synced.iter().filter(|it| it.ends_with(".log")).count(), 2, "{synced:?}");
        assert!(args[0] != "run" || synced.len() == 2, "{synced:?}");
    }
}

/// On macOS, `/` is a read-only volume that has the same device number as the users' one.
#[test]
#[cfg(unix)]
fn folder_above_a_new_journal_that_is_read_only_need_not_be_synced() {
    let case = cases::patch();
    let scene = Scene::new(&case);
    let top = scene.root.parent().unwrap().parent().unwrap().to_str().unwrap();
    let call = ["--journal", "../new", "run", "--id", "a", "--", "true"];
    let (output, trace) = scene.trace(&["-P", top, "--inject=fsync:error=EROFS"], &call);
    assert!(trace.contains("(INJECTED)") && output.status.success(), "{output:?}");
}
