//! An approval, and a stored check, hold only in the environment that they came from.

use crate::support::{Shell, per_system};

const DEPLOY: &str = "journal --mode default run --id a -- sh -c 'echo $TARGET >> effects'";

fn approved(variables: &str) -> Shell {
    let shell = Shell::new();
    shell.sh(&format!("{variables} {DEPLOY}")).exits(4);
    shell.journal("approve a").exits(0);
    shell
}

#[test]
fn approved_command_is_refused_in_another_environment_and_still_runs_in_its_own() {
    for finish in ["journal resume a", DEPLOY] {
        let shell = approved("TARGET=staging");
        for (variables, named) in [
            ("TARGET=production", "$TARGET"),
            ("", "$TARGET"),
            ("TARGET=staging REGION=us", "$REGION"),
        ] {
            let refused = shell.sh(&format!("{variables} {finish}")).exits(7).says(named);
            assert!(!refused.stderr.contains("$PATH"), "{}", refused.stderr);
        }
        assert_eq!(shell.read("effects"), "");
        shell.sh(&format!("TARGET=staging {finish}")).exits(0);
        shell.sh(&format!("TARGET=production {finish}")).exits(0).says("replay");
        assert_eq!(shell.read("effects"), "staging\n");
    }
}

#[test]
fn approved_command_is_resumed_from_another_terminal_and_folder() {
    let shell = approved("TARGET=staging TERM=xterm TMUX_PANE=%1 SHLVL=3 XDG_SESSION_ID=4");
    shell.sh("cd /; TARGET=staging TERM=linux SSH_TTY=/dev/pts/7 journal resume a").exits(0);
    assert_eq!(shell.read("effects"), "staging\n");
}

#[test]
fn person_can_accept_the_variables_that_they_name_and_no_others() {
    let shell = approved("TARGET=staging TOKEN=old");
    let resume = "TOKEN=new journal resume a --accept-env TOKEN";
    shell.sh(&format!("TARGET=production {resume}")).exits(7).says("$TARGET");
    shell.sh(&format!("TARGET=staging {resume}")).exits(0);
    assert_eq!(shell.read("effects"), "staging\n");
}

#[test]
fn no_value_is_stored_and_a_masked_export_lacks_the_key_for_guessing_one() {
    let shell = approved("TARGET=correct-horse");
    let whole = shell.journal("export --unmasked").exits(0).text();
    assert!(!whole.contains("correct-horse"));
    let key = &whole.split_once(r#""environment_key":""#).unwrap().1[..32];
    assert!(!shell.journal("export").exits(0).text().contains(key));
}

#[test]
fn stored_check_is_not_believed_where_a_variable_that_it_names_differs() {
    let shell = Shell::new();
    let checks = per_system(
        r#"--settle 0 --done-if 'test -e ${TARGET}' --retry-if 'test ! -e "$TARGET"'"#,
        r#"--settle 0 --done-if 'test -e %TARGET%' --retry-if 'test ! -e "%target%"'"#,
    );
    shell
        .sh(&format!("TARGET=staging journal run --id a {checks} -- sh -c 'touch $TARGET; false'"))
        .exits(6);
    assert!(shell.sh("TARGET=production journal recover").exits(6).text().contains("$TARGET"));
    assert!(shell.sh("TARGET=staging OTHER=1 journal recover").exits(0).text().contains("done"));
}

#[test]
fn conflict_suggests_cancelling_only_what_can_be_cancelled() {
    let shell = Shell::new();
    let run =
        "journal --mode default run --id i --idempotent -- sh -c 'touch tried; test -e ready'";
    shell.sh(&format!("TARGET=staging {run}")).exits(4);
    shell.journal("approve i").exits(0);
    shell.sh(&format!("TARGET=production {run}")).exits(7).says("journal cancel i");
    shell.sh(&format!("TARGET=staging {run}")).exits(6);

    let refused = shell.sh(&format!("TARGET=production {run}")).exits(7).says("--accept-env");
    assert!(!refused.stderr.contains("journal cancel"), "{}", refused.stderr);
}
