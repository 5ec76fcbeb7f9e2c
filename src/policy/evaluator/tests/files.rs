use super::*;
use crate::ErrorKind;

#[test]
fn mistake_is_an_error_that_names_its_line() {
    #[rustfmt::skip]
    let settings = [
        "mood = 'plan'", "mode = 'Plan'", "tools = 'command'", "tools = ['[']", "[[rules]]", "[rule]",
        "approval_expires = 'soon'", "approval_expires = '0s'", "mode = ", "[[rule]]",
    ];
    #[rustfmt::skip]
    let fields = [
        "comand = 'rm *'", "locked = 'yes'", "command = 'curl * | sh'", "command = ''", "tool = ''",
        "path = '~/x'", "max_paths = -1", "args = { to = 'x' }", "args = { '/n' = { max = 1 } }",
        "args = { '/n' = { minimum = 2, maximum = 1 } }", "args = { '/n' = nan }", "id = ''",
    ];
    let settings = settings.map(|line| format!("#\n\n{line}"));
    let fields = fields.map(|line| format!("[[rule]]\ndecision = 'deny'\n{line}"));
    for text in settings.iter().chain(&fields) {
        let error = Layer::parse(Source::User, Some("p.toml"), text).expect_err(text);
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().starts_with("p.toml:3: "), "{text}: {error}");
    }
}

#[test]
fn bom_and_crlf_read_the_same() {
    let text =
        "mode = 'plan'\n[[rule]]\ndecision = 'deny'\nreason = '''a\nb'''\nargs.'/n'.maximum = 1\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(
        Policy::parse(&windows).unwrap().snapshot(),
        Policy::parse(text).unwrap().snapshot()
    );
}

#[test]
fn lists_are_replaced_or_extended_as_written() {
    let far = "tools = ['a']\napproval_expires = '1d 2h'\nmodel = 'far'";
    let offered = |near| {
        let policy = layered(&[(Source::User, near), (Source::System, far)]);
        assert_eq!(policy.as_rules().approval_lifetime(), Duration::from_secs(26 * 3600));
        ["a", "b"].map(|tool| policy.offers(tool))
    };
    assert_eq!(offered(""), [true, false]);
    assert_eq!(offered("tools = ['b']"), [false, true]);
    assert_eq!(offered("tools_add = ['b']"), [true, true]);
    assert_eq!(offered("tools = []"), [false, false]);
}

#[test]
fn caller_overrides_every_layer() {
    let policy = Policy::new().with_mode(Mode::Plan).with_model("m");
    let policy = policy.with_session_toml("mode = 'bypass'\nmodel = 'n'").unwrap();
    let snapshot: Value = serde_json::from_str(policy.snapshot()).unwrap();
    assert_eq!(snapshot["mode"], serde_json::json!({"value": "plan", "source": "session"}));
    assert_eq!(snapshot["model"]["value"], "m");
}

#[test]
fn only_rules_that_cannot_win_are_warned_of() {
    let near = rules(&[("ask", "command = 'git *'"), ("allow", "command = 'git log *'")]);
    let far = rules(&[
        ("allow", "command = 'git status'"),
        ("deny", "command = 'git push *', locked = true"),
        ("allow", "command = 'gitk'"),
    ]);
    let warnings = layered(&[(Source::User, &near), (Source::Project, &far)]).warnings();
    let winner = "can never win: rule #1 (ask, /user.toml:2) matches all that it does";
    let expected = ["/user.toml:3: rule #2", "/project.toml:2: rule #1"];
    assert_eq!(warnings, expected.map(|loser| format!("{loser} {winner}")));
}

#[test]
fn fault_in_pasted_text_is_named() {
    for (text, cause) in [
        ("```toml\nmode = 'plan'\n```", "code fence"),
        ("#\nmode =\u{a0}'plan'", "no-break space"),
        ("mode = “plan”", "curly quotes"),
    ] {
        assert!(Policy::parse(text).unwrap_err().hint().contains(cause), "{text}");
    }
}

#[test]
fn deny_holds_however_an_accent_is_encoded() {
    let spellings = ["donn\u{e9}es", "donne\u{301}es"];
    for (written, called) in spellings.iter().flat_map(|a| spellings.map(|b| (a, b))) {
        let (path, command) =
            (format!("path = '{written}/**'"), format!("command = 'cat {written}'"));
        let policy = unguarded(&[("deny", &path), ("deny", &command)]);
        assert_eq!(
            policy.decide(&call("write_file", &[&format!("{called}/a")])).permission(),
            Deny
        );
        assert_lines(&policy, Deny, &[&format!("cat {called}")]);
    }
}
