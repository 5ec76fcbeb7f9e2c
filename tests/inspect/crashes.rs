//! "Died before the effect" and "died after it" read differently, before recovery and after.

use std::fs;

use action_journal::{Query, State, Status};

use crate::support::{AWAIT_GO, Shell, eventually};

/// A batch that made `a` and `b`, whose process died with only some of them published.
fn killed_after_publishing(published: usize) -> Shell {
    let step = |path| {
        format!(r#"{{"tool": "create_file", "args": {{"path": "{path}", "content": "x"}}}}"#)
    };
    let call = format!(
        r#"journal call --id cut file_batch '{{"steps": [{}, {}]}}'"#,
        step("a"),
        step("b")
    );
    let shell = Shell::after(&call);
    shell.forget_last_record();
    let entries = shell.lines("export");
    let events = entries.iter().filter_map(|entry| entry["events"].as_array()).flatten();
    let mut routes =
        events.filter_map(|event| event["witness"]["files"]["json"]["routes"].as_array());
    for route in &routes.next().unwrap()[published..] {
        let path = |name: &str| shell.cwd.join(route[name].as_str().unwrap());
        fs::rename(path("to"), path("via")).unwrap();
    }
    shell
}

fn diagnosis(shell: &Shell) -> String {
    shell.inspector().history("cut").unwrap().diagnosis().to_owned()
}

#[test]
fn files_tell_where_a_process_died_and_looking_at_them_changes_nothing_in_a_folder() {
    for (published, at_first, after_recovery) in [
        (0, "died before the effect", "died before the effect"),
        (1, "stopped halfway", "died in the middle of the effect"),
        (2, "died after the effect", "died after the effect"),
    ] {
        let shell = killed_after_publishing(published);
        let files = shell.sh("ls -ai").stdout;
        assert!(diagnosis(&shell).contains(at_first), "{}", diagnosis(&shell));
        assert!(shell.journal("inspect").text().contains(at_first));
        assert_eq!((shell.sh("ls -ai").stdout, shell.ids("--state interrupted").len()), (files, 1));

        shell.journal("recover").exits(0);
        assert!(diagnosis(&shell).contains(after_recovery), "{}", diagnosis(&shell));
    }
}

#[test]
fn checks_tell_where_a_command_died_and_an_error_is_no_death() {
    for (script, expected) in [
        ("kill -9 $PPID", "Its process died before the effect: --retry-if exited 0."),
        ("touch x; kill -9 $PPID", "Its process died after the effect: --done-if exited 0."),
        ("touch x; exit 1", "The effect applied, recovery found: --done-if exited 0."),
    ] {
        let checks = "--done-if 'test -e x' --retry-if true --settle 0";
        let shell = Shell::after(&format!("journal run --id cut {checks} -- sh -c '{script}'"));
        assert!(diagnosis(&shell).contains("may have applied"), "{}", diagnosis(&shell));
        shell.journal("recover").exits(0);
        assert_eq!(diagnosis(&shell), expected);
    }
}

#[test]
fn live_operation_is_running_and_not_interrupted() {
    let shell = Shell::new();
    let (mut child, _) = shell.start(&format!("run --id cut -- sh -c 'echo; {AWAIT_GO}'"));
    assert_eq!(
        (shell.ids("--state running").len(), shell.ids("--state interrupted").len()),
        (1, 0)
    );
    assert!(diagnosis(&shell).contains(&format!("process {} on", child.id())));
    let overview = shell.journal("inspect").text();
    assert!(overview.contains("Running (1)") && overview.contains("inspect cut --follow"));
    shell.write("go", "");
    assert!(child.wait().unwrap().success());
}

#[test]
fn question_that_ran_out_is_not_offered_for_approval() {
    let shell = Shell::new();
    shell.write("journal.toml", "approval_expires = '1s'");
    shell.journal("run --id cut -- touch a").exits(4);

    let (inspector, expired) = (shell.inspector(), Query::new().status(Status::Expired));
    eventually(|| inspector.operations(&expired).count() == 1);
    assert_eq!(inspector.overview().unwrap().counts()[&State::Intent], 1);
    let overview = shell.journal("inspect").text();
    assert!(overview.contains("journal recover") && !overview.contains("approve"), "{overview}");
}

#[test]
fn next_commands_can_be_pasted_whatever_the_id() {
    let shell = Shell::after(
        r#"journal --journal 'my book' run --id="-it's \$(touch pwned)" -- false; journal run --id a true"#,
    );
    let overview = shell.journal("--journal 'my book' inspect").exits(0).text();
    shell.sh(overview.lines().find_map(|line| line.trim().strip_prefix("next:")).unwrap()).exits(0);
    assert_eq!(shell.ids("--journal 'my book' --state done"), ["-it's $(touch pwned)"]);
    assert!(!shell.cwd.join("pwned").exists());
}
