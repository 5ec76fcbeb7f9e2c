//! What people read: output and exit codes together.

use crate::support::Shell;

fn transcript(lines: &[&str]) -> String {
    let shell = Shell::new();
    let text = lines.iter().map(|line| {
        let ran = shell.sh(&format!("journal {line} 2>&1"));
        format!("$ journal {line}\n{}[exit {}]\n", ran.text(), ran.code)
    });
    text.collect::<Vec<_>>().join("\n").replace(shell.home.to_str().unwrap(), "~")
}

macro_rules! assert_transcript {
    ($lines:expr) => {
        insta::with_settings!({ omit_expression => true, filters => [
            (r"postgres://\S+&locks=", ""),
            (r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z| UTC)?", "[time]"),
            (r"process \d+ on [\w.-]+", "process [pid] on [host]"),
            (r" +\+[\d.]+m?s ", "  [+time] "),
            (r"for [\d.]+m?s\b", "for [time]"),
            (r#""elapsed_ms":\d+"#, r#""elapsed_ms":[ms]"#),
            (r"group \d+", "group [pid]"),
            (r#""pid":\d+"#, r#""pid":[pid]"#),
            (r#""host":"[^"]*""#, r#""host":"[host]""#),
            (r"\b[0-9a-f]{32,64}\b", "[hash]"),
            (r"\b[0-9a-f]{12}\b", "[token]"),
        ]}, { insta::assert_snapshot!(transcript($lines)) })
    };
}

#[test]
fn an_incident() {
    assert_transcript!(&[
        "run --id refund:17 --session s1 --agent billing -- echo refunded 5000",
        "run --id refund:17 --session s2 -- echo refunded 5000",
        "run --id refund:17 -- echo refunded 500",
        "run --id 邮件:17 -- sh -c 'echo no reply; exit 28'",
        "recover",
        "inspect",
        "inspect --state unknown --json",
        "resolve 邮件:17 done --reason \"$(printf 'in the \\033[31mrelay log')\"",
        "inspect refund:17",
        "inspect 邮件:17",
    ]);
}

#[test]
fn json_keys() {
    assert_transcript!(&[
        r#"call --json --id a create_file '{"path": "a.txt", "content": "x"}'"#,
        r#"call --json --id a create_file '{"path": "b.txt", "content": "x"}'"#,
        "run --json --id b -- false",
        "recover --json",
        "resolve --json b failed --reason checked",
        "inspect --json a",
        "run --json --id '' -- true",
    ]);
}

#[test]
fn an_approval() {
    assert_transcript!(&[
        r#"call --id a create_file '{"path": "a.conf", "content": "port 80\n"}'"#,
        r#"--mode default call --id b edit_file '{"path": "a.conf", "old": "80", "new": "8080"}'"#,
        "inspect b",
        "approve b --reason 'as agreed'",
        "resume b",
        "inspect b",
    ]);
}
