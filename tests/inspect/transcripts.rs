//! What people read, question by question.

use crate::scene::A_BAD_NIGHT;
use crate::support::Shell;

fn transcript(shell: &Shell, lines: &[&str]) -> String {
    let text = lines.iter().map(|line| {
        let ran = shell.sh(&format!("journal {line} 2>&1"));
        format!("$ journal {line}\n{}[exit {}]\n", ran.text(), ran.code)
    });
    text.collect::<Vec<_>>().join("\n").replace(shell.home.to_str().unwrap(), "~")
}

/// What stands in for a time is as wide as one, so that columns can be seen to line up.
macro_rules! assert_transcript {
    ($shell:expr, $lines:expr) => {
        insta::with_settings!({ omit_expression => true, filters => [
            (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[time]"),
            (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "YYYY-MM-DD hh:mm:ss"),
            (r"ss\.\d{3} UTC +\+[\d.ms]+", "ss.mmm UTC  +[time]"),
            (r"for [\d.ms]+\n", "for [time]\n"),
            (r"process \d+ on [\w.-]+\w", "process [pid] on [host]"),
            (r"group \d+", "group [pid]"),
            (r"Head: \S+", "Head: [head]"),
            (r"\b[0-9a-f]{32,64}\b", "[hash]"),
            (r"\b[0-9a-f]{12}\b", "[token]"),
        ]}, { insta::assert_snapshot!(transcript(&$shell, $lines)) })
    };
}

#[test]
fn what_needs_me() {
    assert_transcript!(Shell::after(A_BAD_NIGHT), &["inspect"]);
}

#[test]
fn what_happened_to_this_one() {
    let lines = [
        "inspect refund:17",
        "inspect edit --diff",
        "inspect deploy",
        "recover",
        "inspect deploy",
        "inspect REFUND17",
        "inspect 17",
        "inspect order-17",
    ];
    assert_transcript!(Shell::after(A_BAD_NIGHT), &lines);
}

#[test]
fn why_two_refunds_and_what_did_that_run_do() {
    let lines = [
        "inspect --grep ORDER-17",
        "inspect --duplicates",
        "inspect --session s2 --since 1h",
        "inspect --agent ops --diff",
        "inspect --state 'Awaiting approval,denied' --state interrupted",
        "inspect --until 1h",
        "inspect --since 1h --until 2h",
    ];
    assert_transcript!(Shell::after(A_BAD_NIGHT), &lines);
}

#[test]
fn what_was_done_to_this_file() {
    let lines = [
        "inspect --path app.conf --diff",
        "inspect --path etc/draft --json --grep rename",
        "inspect --path other",
    ];
    assert_transcript!(Shell::after(A_BAD_NIGHT), &lines);
}

#[test]
fn what_is_left_after_pruning() {
    let shell = Shell::after(A_BAD_NIGHT);
    shell.open().prune(std::time::Duration::ZERO).unwrap();
    shell.journal("run --id refund:17 -- echo refunded order-17").exits(0);
    let lines = ["inspect refund:17", "inspect --duplicates", "inspect --path app.conf", "verify"];
    assert_transcript!(shell, &lines);
}

#[test]
fn what_is_left_after_a_repair() {
    let shell = Shell::after(
        r#"journal call --id make create_file '{"path": "f", "content": "1"}'
        journal call --id vanished write_file '{"path": "f", "content": "2"}'
        journal call --id torn write_file '{"path": "f", "content": "3"}'
        journal run --id after -- true"#,
    );
    let log = std::fs::read_to_string(shell.first_segment()).unwrap();
    let [start, end] = ["vanished", "torn"].map(|id| log.find(&format!(r#""op":"{id}""#)).unwrap());
    shell.zero(start, end - start + 1);
    shell.journal("repair --accept-loss");
    assert_transcript!(
        shell,
        &[
            "inspect",
            "inspect torn",
            "inspect vanished",
            "inspect --grep vanished",
            "inspect --path f"
        ]
    );
}

#[test]
fn long_lists_are_cut_and_say_where_the_rest_is() {
    let shell = Shell::after(
        "for n in $(seq 11); do journal run --id mail:$n -- false; done
         for n in $(seq 14); do journal run --id busy -- true; done",
    );
    assert_transcript!(shell, &["inspect | head -n 8", "inspect busy"]);
}
