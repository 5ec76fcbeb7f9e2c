//! Each global flag either counts for a subcommand, or is refused by it, unless it only describes
//! the workspace and cannot mislead.

use crate::support::{Ran, Shell};

/// Each subcommand, with the global flags that count for it. `journal` stands for
/// `--allow-network-fs` too, since that goes with the journal's place.
const COUNTS: &[(&str, &str)] = &[
    ("run --id a true", "journal root policy mode session agent user json"),
    ("call --id a create_dir {}", "journal root policy mode session agent user json"),
    #[cfg(feature = "mcp")]
    ("mcp true", "journal root policy mode session agent user"),
    #[cfg(feature = "mcp")]
    ("mcp wrap missing.json", "journal root policy json"),
    #[cfg(feature = "mcp")]
    ("mcp unwrap missing.json", "json"),
    ("resume a", "journal root policy mode json"),
    ("inspect", "journal session agent user json"),
    ("inspect --path p", "journal root session agent user json"),
    ("status", "journal json"),
    ("log", "journal session agent user json"),
    ("log p", "journal root session agent user json"),
    ("show", "journal json"),
    ("watch --once", "journal json"),
    ("metrics", "journal"),
    ("doctor", "journal json"),
    ("recover", "journal root policy json"),
    ("resolve --all --reason r done", "journal session agent user json"),
    ("approve --all", "journal session agent user json"),
    ("deny --all", "journal session agent user json"),
    ("cancel --all", "journal session agent user json"),
    ("reopen a --reason r", "journal user json"),
    ("pause", "journal user json"),
    ("unpause", "journal user json"),
    ("grant add --tool t", "journal session user json"),
    ("grant add --tool t --path p --no-user", "journal root session json"),
    ("grant list", "journal session json"),
    ("grant revoke g", "journal session json"),
    ("policy show", "root policy mode json"),
    ("policy check", "root policy mode json"),
    ("policy explain t {}", "journal root policy mode agent user json"),
    ("undo a", "journal root session agent user json"),
    ("verify", "journal json"),
    ("export", "journal json"),
    ("import missing", "journal json"),
    ("prune --older-than 1d", "journal json"),
    ("backup copy", "journal json"),
    ("repair", "journal json"),
    ("sessions", "journal agent user json"),
    #[cfg(feature = "ui")]
    ("ui", "journal user json"),
    ("release a --reason r", "journal json"),
    ("hook codex", "journal policy user"),
    ("completions bash", ""),
];

/// Each global flag, with a value that lets a subcommand end soon.
const FLAGS: &[&str] = &[
    "--journal=file/j",
    "--root=.",
    "--policy=missing.toml",
    "--mode=plan",
    "--session=s",
    "--agent=a",
    "--user=u",
    "--json",
    "--allow-network-fs",
];

#[test]
fn every_global_flag_counts_or_is_refused_for_every_subcommand() {
    let shell = Shell::new();
    shell.write("file", "");
    for (line, counts) in COUNTS {
        let help = shell.journal(&format!("help {}", subcommand_of(line))).exits(0).text();
        for flag in FLAGS {
            let name = flag.split('=').next().unwrap();
            let listed_as = name[2..].replace("allow-network-fs", "journal");
            let counts = counts.split(' ').any(|word| word == listed_as);
            // With no usable journal, a subcommand that accepts the flag does no work.
            let ran =
                shell.command(&format!("{flag} {line}")).env("ACTION_JOURNAL", "file/j").output();
            let ran = Ran::from(ran.unwrap());
            let is_refused = ran.code == 2 && ran.stderr.contains(&format!("does not take {name}"));
            let could_mislead = [
                "prune root",
                "grant add root",
                "prune mode",
                "undo mode",
                "hook mode",
                "mcp wrap mode",
            ];
            let is_harmless = ["journal", "root", "policy", "mode"].contains(&&*listed_as)
                && !could_mislead.contains(&&*format!("{} {listed_as}", subcommand_of(line)));
            assert_eq!(
                is_refused,
                !counts && !is_harmless,
                "journal {flag} {line}: {}",
                ran.stderr
            );
            assert!(!counts || help.contains(name), "{line}: {help}");
        }
    }

    // The table has every subcommand and every flag.
    let help = shell.journal("--help").text();
    let listed = |heading: &str| -> Vec<String> {
        let section = help.split_once(heading).unwrap().1.split("\n\n").next().unwrap();
        let entries = section.lines().filter(|line| !line.starts_with("       "));
        entries.filter_map(|line| line.split_whitespace().next().map(str::to_owned)).collect()
    };
    for name in listed("Commands:").iter().filter(|name| *name != "help") {
        // Its `--user` is a switch, and `tests/agents` covers its flags.
        let has_row = name == "hooks" || COUNTS.iter().any(|(line, _)| line.starts_with(name));
        assert!(has_row, "{name} has no row");
    }
    assert_eq!(listed("Global options:").len(), FLAGS.len(), "{help}");
    assert!(!shell.journal("recover --help").text().contains("--agent"));
}

fn subcommand_of(line: &str) -> String {
    let words =
        if ["grant", "policy", "mcp wrap", "mcp unwrap"].iter().any(|it| line.starts_with(it)) {
            2
        } else {
            1
        };
    line.split(' ').take(words).collect::<Vec<_>>().join(" ")
}

#[test]
fn user_is_on_record_as_the_person_who_answered() {
    let shell = Shell::new();
    for (id, call, answer) in [
        ("a", "--mode default", "approve a"),
        ("b", "--mode default", "deny b"),
        ("c", "--mode default", "cancel c"),
        ("d", "", "resolve d done --reason checked"),
    ] {
        shell.journal(&format!("{call} run --id {id} -- rmdir missing"));
        shell.journal(&format!("{answer} --user maria")).exits(0);
        let story = shell.journal(&format!("inspect {id} --json")).json();
        assert_eq!(story["events"].as_array().unwrap().last().unwrap()["user"], "maria");
    }
}

#[test]
fn undo_and_resume_work_in_the_root_that_is_given_or_not_at_all() {
    let shell = Shell::new();
    shell.sh("mkdir here there").exits(0);
    let call = r#"--root here --session s --mode default call --id a create_dir '{"path":"d"}'"#;
    shell.journal(call).exits(4);
    shell.journal("--root here approve a").exits(0);
    shell.journal("--root there resume a").exits(2);
    shell.journal("--root here resume a").exits(0);
    shell.journal("--root there undo a").exits(2);
    shell.journal("--root there undo --session s").exits(2);
    shell.sh("test -d here/d").exits(0);
    shell.journal("--root here undo a").exits(0);
    shell.sh("test -d here/d").exits(1);
}
