//! `inspect --check` and `metrics`, as cron and a scraper use them.

use std::io::{Seek as _, SeekFrom, Write as _};

use action_journal::{Journal, Operation};

use crate::known::lacks;
use crate::support::{AWAIT_GO, Ran, Shell};

fn metric(shell: &Shell, name: &str) -> f64 {
    let text = shell.journal("metrics").exits(0).text();
    let value = text.lines().find_map(|it| it.strip_prefix(&format!("action_journal_{name} ")));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

fn ids(ran: Ran) -> Vec<String> {
    let id = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].to_string();
    ran.text().lines().map(|line| id(line).replace('"', "")).collect()
}

#[test]
fn check_metrics_status_and_watch_agree_on_what_needs_a_person() {
    let shell = Shell::new();
    shell.journal("run --id fine -- true").exits(0);
    shell.journal("run --id refused --failed-on 3 -- sh -c 'touch x; exit 3'").exits(1);
    let (mut running, _) = shell.start(&format!("run --id slow -- sh -c 'echo; {AWAIT_GO}'"));
    let quiet = shell.journal("inspect --check").exits(0);
    assert_eq!(quiet.text() + &quiet.stderr, "");
    assert_eq!(metric(&shell, "needs_person"), 0.0);
    assert_eq!(metric(&shell, "unsettled_operations{status=\"running\"}"), 1.0);
    assert_eq!(metric(&shell, "oldest_needs_person_age_seconds"), 0.0);
    assert!(metric(&shell, "oldest_unsettled_age_seconds") > 0.0);
    assert!(shell.journal("status").exits(0).text().contains("Nothing needs a person"));
    shell.write("go", "");
    running.wait().unwrap();

    shell.journal("--session night run --id lost -- rmdir missing").exits(6);
    shell.journal(r#"--mode default call --id asked create_dir '{"path":"d"}'"#).exits(4);
    assert_eq!(ids(shell.journal("inspect --check --json").exits(6)), ["lost", "asked"]);
    assert_eq!(ids(shell.journal("status --json").exits(0)), ["lost", "asked"]);
    assert_eq!(ids(shell.journal("watch --once --json").exits(0)), ["lost", "asked"]);
    assert_eq!(metric(&shell, "needs_person"), 2.0);
    assert_eq!(metric(&shell, "operations{state=\"done\"}"), 2.0);
    for (filter, code) in [
        ("--tool create_dir", 6),
        ("--tool other", 0),
        ("--session night --grep missing", 6),
        ("--session day", 0),
        ("--state done", 0),
        ("--until 1h", 0),
        ("lost", 6),
        ("fine", 0),
        ("mistyped", 2),
    ] {
        assert_eq!(shell.journal(&format!("inspect --check {filter}")).code, code, "{filter}");
    }

    shell.journal("resolve lost failed --reason looked").exits(0);
    shell.journal("deny asked").exits(0);
    shell.journal("inspect --check").exits(0);
    assert_eq!(metric(&shell, "oldest_unsettled_age_seconds"), 0.0);
}

#[test]
fn age_counts_from_when_the_operation_became_unsettled() {
    let shell = Shell::new();
    let check = shell.line("echo $$ >&2; false");
    let call =
        &format!("run --id a --failed-on 3 --retry-if '{check}' -- sh -c 'exit $(cat code)'");
    shell.write("code", "3");
    shell.journal(call).exits(1);
    let before = std::time::SystemTime::now();
    shell.write("code", "2");
    shell.journal(call).exits(6);
    let after = std::time::SystemTime::now();
    shell.journal("recover").exits(6);

    let inbox = action_journal::Inspector::open(shell.journal_path()).unwrap().unsettled().unwrap();
    assert!((before..after).contains(&inbox[0].unsettled_since().unwrap()));
}

#[test]
fn metrics_pass_promtool_whatever_a_tool_is_called() {
    if lacks("promtool") {
        return;
    }
    let shell = Shell::new();
    let journal = Journal::open(shell.journal_path()).unwrap();
    shell.bash("set -o pipefail; journal metrics | promtool check metrics").exits(0);
    for tool in ["refund", r#"say "hi" \n {a="b"} 1"#, "邮件\u{2028}"] {
        let call = Operation::new(format!("{tool}:1"), tool, &()).unwrap();
        assert_eq!(journal.run::<()>(call, |_| Err("lost".into())).unwrap().name(), "unknown");
    }
    shell.bash("set -o pipefail; journal metrics | promtool check metrics").exits(0);
    assert_eq!(metric(&shell, "needs_person_by_tool{tool=\"refund\"}"), 1.0);
    assert_ne!(shell.sh("journal metrics | tr -d '\\\\' | promtool check metrics").code, 0);
}

#[test]
fn old_records_are_not_read_and_known_damage_is_never_all_clear_in_a_folder() {
    let shell = Shell::new();
    for line in ["inspect --check", "metrics"] {
        assert_eq!(shell.journal(line).exits(2).says("no journal").text(), "");
    }
    let journal = Journal::open(shell.journal_path()).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..16 {
            let journal = &journal;
            let call = move |n| Operation::new(format!("old-{thread}-{n}"), "tool", &()).unwrap();
            scope
                .spawn(move || (0..20).for_each(|n| _ = journal.run(call(n), |_| Ok(())).unwrap()));
        }
    });
    drop(journal);
    let segment = shell.journal_path().join("log/0000000001.log");
    let mut segment = std::fs::File::options().write(true).open(segment).unwrap();
    segment.seek(SeekFrom::Start(2000)).and_then(|_| segment.write_all(b"?")).unwrap();

    // A scan would meet the damage.
    shell.journal("inspect --check --tool tool").exits(0);
    assert_eq!(metric(&shell, "operations{state=\"done\"}"), 320.0);
    shell.journal("verify").exits(8);
    for line in ["inspect --check", "metrics", "watch --once"] {
        assert_eq!(shell.journal(line).exits(8).says("damaged").text(), "", "{line}");
    }
}

#[test]
fn command_line_tells_of_an_unknown_a_conflict_and_a_question_once() {
    let shell = Shell::new();
    for (line, code) in [
        ("run --id a -- rmdir missing", 6),
        ("run --id a -- rmdir other", 7),
        ("--mode default run --id b -- rmdir missing", 4),
    ] {
        let stderr = shell.journal(line).exits(code).stderr;
        assert!(!stderr.contains("warning"), "{stderr}");
    }
}

#[test]
fn restored_backup_needs_a_person_until_its_loss_is_accepted_in_a_folder() {
    let shell = Shell::new();
    shell.journal("run --id fine -- true").exits(0);
    shell.journal("backup copy").exits(0);
    let state = |code, gauge: &str| {
        shell.journal("--journal copy inspect --check").exits(code);
        let metrics = shell.journal("--journal copy metrics").exits(0).text();
        assert!(metrics.contains(&format!("action_journal_loss_not_accepted {gauge}\n")));
    };
    state(6, "1");
    shell.journal("--journal copy repair --accept-loss");
    state(0, "0");
}
