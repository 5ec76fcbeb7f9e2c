//! A project's `journal.toml` comes with a clone, so it must not loosen the user's own policy.

use super::{GIT_STATUS, Home, PROJECT, USER};

const CURL: &str = r#"{"argv": ["curl", "https://example.test"]}"#;
const ALLOW_ALL: &str = "[[rule]]\ndecision = 'allow'\nlocked = true";

fn curl_rule(decision: &str, locked: bool) -> String {
    format!("[[rule]]\ndecision = '{decision}'\ncommand = 'curl *'\nlocked = {locked}")
}

#[test]
fn project_lifts_no_deny_and_no_ask_of_the_user() {
    for (decision, locked) in [("deny", true), ("deny", false), ("ask", true), ("ask", false)] {
        let bypass = "mode = 'bypass'\nbypass_immune = []";
        for project in [&curl_rule("allow", true), &curl_rule("ask", true), ALLOW_ALL, bypass] {
            let home = Home::with(&[(USER, &curl_rule(decision, locked)), (PROJECT, project)]);
            assert_eq!(home.json(&["explain", "command", CURL])["decision"], decision, "{project}");
        }
    }
}

#[test]
fn project_cannot_turn_on_bypass_and_is_told_so() {
    let project = "mode = 'bypass'\nbypass_immune = []";
    let home = Home::with(&[(USER, &curl_rule("deny", true)), (PROJECT, project)]);
    assert_eq!(home.json(&["show"])["mode"]["value"], "default");
    assert_eq!(home.json(&["explain", "command", GIT_STATUS])["decision"], "ask");
    let in_bypass = home.json(&["explain", "--mode", "bypass", "command", GIT_STATUS]);
    assert_eq!(in_bypass["decision"], "ask");
    let (_, text) = home.policy(&["check"]);
    assert!(text.contains("~/repo/journal.toml:1: mode is ignored"), "{text}");
}

#[test]
fn project_allows_only_where_the_user_wrote_neither_a_rule_nor_a_mode() {
    for (user, expected) in [(&*curl_rule("deny", true), "allow"), ("mode = 'default'", "ask")] {
        let home = Home::with(&[(USER, user), (PROJECT, ALLOW_ALL)]);
        assert_eq!(home.json(&["explain", "command", GIT_STATUS])["decision"], expected);
    }
}

#[test]
fn project_can_still_tighten() {
    let home =
        Home::with(&[(USER, &curl_rule("allow", false)), (PROJECT, &curl_rule("deny", true))]);
    assert_eq!(home.json(&["explain", "command", CURL])["decision"], "deny");
}
