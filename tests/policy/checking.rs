//! `journal policy check` reports every error, and whatever can match nothing.

use crate::{Home, PROJECT, USER};

#[test]
fn every_error_of_every_file_is_reported_at_once() {
    let project = "mood = 'plan'\ntools = ['[', 'a', '']\n[[rule]]\ndecision = 'dney'\npath = '~/x'\n\
        [[rule]]\ncomand = 'a'\ncommand = 'a | b'\n[[rule]]\ndecision = 'deny'\ntool = 'Bash'\n\
        [mcp]\nretry_window = 'soon'\n[mcp.tools.a]\nreadonly = true\n";
    let home =
        Home::with(&[(USER, "mode = plan\nmodel = 'a\npreset = 'all'\n"), (PROJECT, project)]);
    let (code, text) = home.policy(&["check"]);
    let places = text.lines().filter_map(|line| line.strip_prefix("error: ~/")?.split(": ").next());
    let places: Vec<_> =
        places.map(|place| place.replace(USER, "user").replace(PROJECT, "")).collect();
    assert_eq!(places.join(" "), "user:1 user:2 user:3 :1 :2 :2 :4 :5 :6 :7 :8 :13 :15", "{text}");
    assert!(code == 2 && text.contains("13 errors") && text.contains("\"Bash\""), "{text}");
}

#[test]
fn rule_that_matches_nothing_is_reported_with_its_likely_meaning() {
    for (condition, meant) in [
        ("command = 'curl:*'", r#"command = "curl *""#),
        ("command = 'git push:*'", r#"command = "git push *""#),
        ("command = 'rm -rf:*'", r#"command = "rm -rf *""#),
        ("command = 'Bash(git log:*)'", r#"command = "git log *""#),
        ("command = 'git psuh *'", r#"command = "git push *""#),
        ("command = 'git push --froce *'", r#"command = "git push --force *""#),
        ("command = '^rm .*'", r#"command = "rm *""#),
        ("command = 'CI=1 npm test'", r#"command = "npm test""#),
        ("command = 'git*'", r#"command = "git *""#),
        ("command = 'timeout 5 make'", "write a rule for that"),
        ("tool = 'Bash'", r#"mean "command""#),
        ("tool = 'Bash(npm test)'", r#"command = "npm test""#),
        ("tool = 'Read(.env)'", r#"tool = "read_file" with path = ".env""#),
        ("tool = 'Edit|Write'", r#""{edit_file,write_file}""#),
        ("tool = 'wirte_file'", r#"mean "write_file""#),
        ("tool = 'curl'", r#"command = "curl *""#),
        ("tool = 'edit_file'\ncommand = 'sed *'", "runs no command"),
        (r"path = 'src\main'", r#"path = "src/main""#),
    ] {
        let home = Home::with(&[(PROJECT, &format!("[[rule]]\ndecision = 'allow'\n{condition}"))]);
        let (code, text) = home.policy(&["check"]);
        assert!(code == 0 && text.contains(meant) && text.contains("1 warning"), "{text}");
    }
}

#[test]
fn sound_rules_get_no_warning() {
    let conditions = [
        "command = 'npm run test:*'",
        "command = 'yarn test:*'",
        "command = 'git lfs *'",
        "command = 'pnpm lint'",
        "command = 'cargo nextest *'",
        "command = 'rm .*'",
        "tool = 'refund'",
        "tool = '*_file'",
        "tool = 'mcp__a__*'",
    ];
    let rules = conditions.map(|it| format!("[[rule]]\ndecision = 'allow'\n{it}\n")).concat();
    assert_eq!(
        Home::with(&[(PROJECT, &rules)]).policy(&["check"]).1,
        "The policy is valid. 0 warnings.\n"
    );
}

#[test]
fn server_that_no_client_starts_is_reported() {
    let servers = r#"{"mcpServers": {"a": {"args": ["mcp", "--name", "github", "--", "x"]}, "db": {"args": ["mcp"]}}}"#;
    let settings = "[mcp.servers.github]\n[mcp.servers.githbu]\n[mcp.servers.db]\n";
    let home = Home::with(&[(PROJECT, settings), ("repo/sub/.mcp.json", servers)]);
    let text = home.policy(&["check"]).1;
    assert!(
        text.contains(
            ":2: the MCP server \"githbu\" matches no known server; you probably mean \"github\""
        ),
        "{text}"
    );
    assert!(text.contains("`journal mcp --name db`") && text.contains("2 warnings"), "{text}");
}

#[test]
fn path_anchored_as_in_gitignore_is_reported() {
    let policy = "[[rule]]\ndecision = 'deny'\npath = '/notes.txt'";
    let (_, text) = Home::with(&[(PROJECT, policy), ("repo/sub/notes.txt", "")]).policy(&["check"]);
    assert!(text.contains(r#"path = "./notes.txt""#), "{text}");
}
