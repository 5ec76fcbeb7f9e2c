use serde_json::json;

use super::*;

#[test]
fn mode_answers_where_no_rule_does() {
    for (mode, expected) in [
        (Mode::Default, [Allow, Ask, Ask, Ask, Ask]),
        (Mode::Plan, [Allow, Deny, Deny, Deny, Deny]),
        (Mode::AcceptEdits, [Allow, Allow, Ask, Ask, Ask]),
        (Mode::Bypass, [Allow, Allow, Ask, Ask, Allow]),
        (Mode::DontAsk, [Allow, Deny, Deny, Deny, Deny]),
    ] {
        let policy = Policy::new().with_mode(mode);
        let answers = ["search", "edit_file", "delete_file", "command", "refund"]
            .map(|tool| policy.unanswered(policy.decide(&call(tool, &[]))).permission());
        assert_eq!(answers, expected, "{mode}");
    }
}

#[test]
fn modes_lift_no_written_rule_and_plan_beats_an_allow() {
    let policy = policy(&[("ask", "tool = 'edit_file'"), ("allow", "tool = 'refund'")]);
    for mode in [Mode::AcceptEdits, Mode::Bypass, Mode::DontAsk] {
        let decision = policy.clone().with_mode(mode).decide(&call("edit_file", &["a"]));
        assert_eq!(decision.permission(), Ask);
    }
    let decision = policy.with_mode(Mode::Plan).decide(&call("refund", &[]));
    assert_eq!((decision.permission(), decision.basis()), (Deny, Basis::Settings));
    assert_eq!(decision.beaten()[0].rule(), Some("#2"));
}

#[test]
fn nearest_source_decides_unless_a_farther_rule_is_locked() {
    let near = rules(&[("allow", "id = 'near', tool = '*'"), ("ask", "tool = 'mail'")]);
    let far = rules(&[("deny", "id = 'far'"), ("deny", "tool = 'wipe', locked = true")]);
    let policy = layered(&[(Source::User, &near), (Source::System, &far)]);
    let decision = policy.decide(&call("refund", &[]));
    assert_eq!(
        decision.to_string(),
        "allow by rule near (user, /user.toml:2): the policy allows this"
    );
    assert_eq!(decision.beaten()[0].rule(), Some("far"));
    assert_eq!(policy.decide(&call("mail", &[])).permission(), Ask);
    assert_eq!(policy.decide(&call("wipe", &[])).permission(), Deny);
}

#[test]
fn missing_or_mistyped_argument_never_loosens() {
    let near = rules(&[
        ("allow", "args = { '/cents' = { minimum = 1, maximum = 9007199254740992 } }"),
        ("ask", "args = { '/cents' = 0 }"),
    ]);
    let policy = layered(&[(Source::User, &near), (Source::Project, "rule = [{decision='deny'}]")]);
    for (args, expected) in [
        (json!({"cents": 9007199254740992u64}), Allow),
        (json!({"cents": 1.5}), Allow),
        (json!({"cents": 0.0}), Ask),
        (json!({"cents": 9007199254740993u64}), Deny),
        (json!({"cents": "5"}), Deny),
        (json!({}), Deny),
    ] {
        let decision = policy.decide(&Subject { args: &args, ..call("refund", &[]) });
        assert_eq!(decision.permission(), expected, "{args}");
    }
}

#[test]
fn every_item_must_be_allowed_and_one_is_enough_to_deny() {
    let policy = policy(&[("allow", "args.'/to' = '*@a.org'"), ("deny", "args.'/to' = 'ceo@*'")]);
    for (to, expected) in [
        (json!(["x@a.org", "y@a.org"]), Allow),
        (json!(["x@a.org", "y@b.org"]), Ask),
        (json!(["x@a.org", "CEO@a.org"]), Deny),
        (json!(null), Deny),
    ] {
        let decision = policy.decide(&Subject { args: &json!({"to": to}), ..call("mail", &[]) });
        assert_eq!(decision.permission(), expected, "{to}");
    }
}

#[test]
fn agent_and_user_narrow_a_rule() {
    let policy = policy(&[("allow", "agent = 'ci-*', user = 'ann'")]);
    let answers = [(Some("ci-1"), Some("ann")), (Some("ci-1"), Some("bo")), (None, Some("ann"))]
        .map(|(agent, user)| {
            policy.decide(&Subject { agent, user, ..call("x", &[]) }).permission()
        });
    assert_eq!(answers, [Allow, Ask, Ask]);
}

#[test]
fn each_path_and_step_is_judged() {
    let policy = policy(&[
        ("allow", "tool = '{edit,move}_file', path = 'src/**', max_paths = 2"),
        ("allow", "tool = '{file_batch,tidy}'"),
        ("deny", "path = '/ws/src/keys'"),
    ]);
    let with = |tool, steps| policy.decide(&Subject { steps, ..call(tool, &[]) }).permission();
    let (edit, delete) = (|path| call("edit_file", &[path]), |path| call("delete_file", &[path]));
    assert_eq!(policy.decide(&call("move_file", &["src/a", "b"])).part(), Some("b"));
    assert_eq!(with("file_batch", vec![edit("src/a"), edit("src/b")]), Allow);
    assert_eq!(with("file_batch", vec![edit("src/a"), edit("src/b"), edit("src/c")]), Ask);
    assert_eq!(with("file_batch", vec![edit("src/a"), delete("src/b")]), Ask);
    assert_eq!(with("file_batch", vec![edit("src/a"), edit("src/keys/b")]), Deny);
    assert_eq!(with("tidy", vec![delete("a")]), Allow);
    assert_eq!(with("tidy", vec![delete("src/keys")]), Deny);
}

#[test]
fn tools_list_beats_every_rule_and_reaches_into_a_batch() {
    let text = "tools = ['file_batch', 'tidy']\nrule = [{ decision = 'allow', locked = true }]";
    let policy = Policy::parse(text).unwrap();
    let deleting = |tool| Subject { steps: vec![call("delete_file", &["a"])], ..call(tool, &[]) };
    assert_eq!(policy.decide(&call("search", &[])).permission(), Deny);
    assert_eq!(policy.decide(&deleting("file_batch")).permission(), Deny);
    assert_eq!(policy.decide(&deleting("tidy")).permission(), Allow);
    assert_eq!(
        policy.decide(&Subject { offered: Some(&[]), ..deleting("tidy") }).permission(),
        Deny
    );
}

#[test]
fn project_never_loosens_what_the_user_or_the_system_wrote() {
    #[rustfmt::skip]
    let texts = [
        "mode = 'default'", "mode = 'plan'", "mode = 'dont_ask'", "mode = 'accept_edits'",
        "mode = 'bypass'", "mode = 'bypass'\nbypass_immune = []",
        "mode = 'bypass'\nbypass_immune = ['edit_file']", "mode = 'default'\ntools = ['*_file']",
        "mode = 'default'\ntools = ['*']", "mode = 'default'\ntools_add = ['refund']",
        "mode = 'default'\napproval_expires = '1h'", "mode = 'default'\napproval_expires = '9h'",
        "mode = 'default'\nrule = [{decision = 'allow', locked = true}]",
        "mode = 'accept_edits'\nrule = [{decision = 'allow', tool = 'tidy_files'}]",
        "mode = 'dont_ask'\nrule = [{decision = 'ask', tool = 'search'}]",
        "mode = 'default'\nrule = [{decision = 'ask', locked = true}]",
        "mode = 'bypass'\nrule = [{decision = 'deny', tool = 'refund'}]",
    ];
    let answers = |policy: &Policy| {
        let tidy = Subject { steps: vec![call("delete_file", &["a"])], ..call("tidy_files", &[]) };
        let calls =
            ["search", "edit_file", "delete_file", "command", "refund"].map(|it| call(it, &[]));
        let answer = |call: Subject<'_>| policy.unanswered(policy.decide(&call)).permission();
        calls.into_iter().chain([tidy]).map(answer).collect::<Vec<_>>()
    };
    for (own, project) in texts.iter().flat_map(|own| texts.map(|project| (*own, project))) {
        for source in [Source::User, Source::System] {
            let mut layers = [(source, own), (Source::Project, project)];
            layers.sort();
            let (alone, both) = (layered(&[(source, own)]), layered(&layers));
            let is_as_strict = answers(&both).iter().zip(answers(&alone)).all(|(a, b)| *a >= b);
            assert!(is_as_strict, "{layers:?}");
            assert!(alone.offers("refund") || !both.offers("refund"), "{layers:?}");
            assert!(
                both.as_rules().approval_lifetime() <= alone.as_rules().approval_lifetime(),
                "{layers:?}"
            );
        }
    }
}

#[test]
fn grant_cannot_answer_a_projects_ask_that_may_hide_the_users_deny() {
    let user = rules(&[("deny", "command = 'git clean *'")]);
    let project = rules(&[("ask", "locked = true")]);
    let policy = layered(&[(Source::User, &user), (Source::Project, &project)]);
    assert!(shell(&policy, "git $VERB").may_hide_a_deny());
}
