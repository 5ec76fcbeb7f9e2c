//! From a folder to the server and back, by `export` and `import`.

use crate::shell::Shell;

/// One operation each that is done, unknown, pruned, and done with a result in a blob.
fn with_folder() -> Shell {
    let shell = Shell::new();
    shell
        .sh("export ACTION_JOURNAL=~/old
        journal run --id pruned -- sh -c 'echo pruned >>effects'; journal prune --older-than 0s
        journal run --id done -- sh -c 'echo done >>effects; seq 20000'
        journal run --id unknown -- sh -c 'echo unknown >>effects; false'")
        .exits(6);
    shell
}

#[track_caller]
fn assert_protects(shell: &Shell, flags: &str) {
    let run = |rest: &str| shell.journal(&format!("{flags} run --id {rest}"));
    run("pruned -- sh -c 'echo pruned >>effects'").exits(0);
    assert!(run("done -- sh -c 'echo done >>effects; seq 20000'").text().ends_with("\n20000\n"));
    run("unknown -- sh -c 'echo unknown >>effects; false'").exits(6);
    run("done -- true").exits(7);
    assert_eq!(shell.read("effects"), "pruned\ndone\nunknown\n");
    shell.journal(&format!("{flags} verify")).exits(0);
}

#[test]
fn every_id_stays_protected_there_and_back() {
    let shell = with_folder();
    let there = "journal --journal ~/old export --unmasked | journal --json import";
    assert_eq!(shell.sh(there).exits(0).json()["operations"], 3);
    assert_protects(&shell, "");
    shell.sh("journal export --unmasked | journal --journal ~/new import").exits(0);
    assert_protects(&shell, "--journal ../new");
}

#[test]
fn folder_does_not_judge_evidence_that_may_be_on_another_machine() {
    let shell = Shell::new();
    let run = "run --id a --retry-if 'test -e elsewhere' -- sh -c 'echo once >>effects; false'";
    shell.journal(run).exits(6);
    shell.sh("journal export --unmasked | journal --journal ~/new import").exits(0);
    shell.write("elsewhere", "");
    shell.journal(&format!("--journal ../new {run}")).exits(6).says("where it ran");
    assert_eq!(shell.read("effects"), "once\n");
}

#[test]
fn import_can_be_repeated_and_reports_an_id_that_ran_in_both() {
    let shell = with_folder();
    shell.sh("journal --journal ~/old export >export.jsonl").exits(0);
    shell.journal("run --id done -- true").exits(0);
    for (new, present) in [(2, 0), (0, 2)] {
        let said = shell.journal("--json import export.jsonl").exits(7).json();
        assert_eq!((&said["operations"], &said["present"]), (&new.into(), &present.into()));
        assert_eq!(said["conflicts"], serde_json::json!(["done"]));
    }
}

#[test]
fn export_that_is_cut_short_or_lacks_a_line_imports_nothing() {
    let shell = with_folder();
    for filter in ["head -n -1", "head -c -20", "sed 3d"] {
        shell.sh(&format!("journal --journal ~/old export | {filter} | journal import")).exits(2);
        shell.journal("inspect").says("no journal");
    }
}

#[test]
fn journals_of_the_first_release_can_be_moved() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    for name in ["format-1", "format-1-rewritten"] {
        let shell = Shell::new();
        let script =
            format!("cp -r {fixtures}/{name} ~/old; journal --journal ~/old export --unmasked");
        shell.sh(&format!("{script} | journal import")).exits(0);
        let states = |flags: &str| {
            let listed = shell.journal(&format!("{flags} --json inspect --all")).exits(0).text();
            let rows = listed.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
            let mut states =
                Vec::from_iter(rows.map(|row| format!("{} {}", row["id"], row["state"])));
            states.sort();
            states
        };
        assert!(states("").len() > 2);
        assert_eq!(states(""), states("--journal ../old"));
    }
}
