use proptest::prelude::*;

use super::*;

fn git() -> Policy {
    policy(&[
        ("allow", "command = 'git *'"),
        ("allow", "command = 'ls *'"),
        ("allow", "command = 'cd *'"),
        ("allow", "command = 'make test'"),
        ("allow", "path = 'out/**'"),
        ("deny", "command = 'git clean *'"),
        ("deny", "command = 'rm'"),
        ("deny", "tool = '*_file', path = 'secrets/**'"),
    ])
}

#[test]
fn chain_of_allowed_parts_asks_nothing() {
    #[rustfmt::skip]
    assert_lines(&git(), Allow, &[
        "ls", "git status && git diff | ls -la; make test &", "git commit -m 'a; rm x'",
        "git log $(git rev-parse HEAD)", "git add \"$FILE\" *.rs ~/x", "ls # ; rm x", "'git' st\\atus",
        "timeout -s KILL 5 nice -n 3 env A=1 nohup git status", "/bin/bash -euo pipefail -c 'ls'",
        "git log 2>&1 >/dev/null", "git log > out/log < in", "git commit -m clean",
        "for f in a b; do ls $f; done", "git apply <<'E'\n$(rm x)\nE\n", "ls $((1 + 2)) ${A:-b}",
    ]);
}

#[test]
fn denied_part_is_found_wherever_it_sits() {
    #[rustfmt::skip]
    assert_lines(&git(), Deny, &[
        "git status && git clean -f", "git clean", "ls $(git clean -f)", "ls \"`rm x`\"", "ls\nrm x",
        "(ls; { rm x; })", "( (rm x) )", "ls <(rm x)", "ls > >(rm x)", "A=$(rm x) ls", "! rm x",
        "if ls; then ls; else rm x; fi", "while ls; do rm x; done", "case a in b) rm x;; esac",
        "f() { rm x; }", "ls <<E\n$(rm x)\nE\n", "ls <<< $(rm x)", "ls ${A:-$(rm x)}",
        "ls $(( $(rm x) ))", "[[ -f $(rm x) ]]", "/usr/bin/rm x", "RM x", "r'm' x", "\\rm x",
        "r\\\nm x", "$HOME/bin/rm x", "env -i A=1 rm x", "sudo -u root rm x", "ls | xargs -n1 rm",
        "find . -exec rm {} +", "eval 'rm x'", "eval -- rm x",
        "trap 'rm x' EXIT", "bash -lc \"sh -c 'rm x'\"",
        "time rm x", "exec rm x", "command rm x", "flock f -c 'rm x'", "./env rm x", "git clean $X",
        "journal run --id a rm x", "journal run --id a --done-if 'rm x' -- ls",
        "ls > secrets/a", "ls >> out/../SECRETS/a", "ls >& secrets/a", "cd secrets && ls > a",
        "{ ls; } 2> secrets/a",
    ]);
}

#[test]
fn allow_is_not_stretched() {
    #[rustfmt::skip]
    assert_lines(&git(), Ask, &[
        "lsof", "./git status", "/tmp/git status", "./env git status", "sudo git status", "",
        "'git status'", "make test all", "make test $X", "PATH=. git status", "PATH=.; ls",
        "env LD_PRELOAD=x ls", "ls > notes", "ls > /out/a", "cd .. && ls > out/a", "sh build.sh",
    ]);
}

#[test]
fn what_cannot_be_read_is_asked_about_even_under_bypass() {
    #[rustfmt::skip]
    let lines = [
        "ls 'open", "$CMD x", "$(ls) x", "{rm,x}", "/bin/r? x", "$'\\x72m' x", "git $VERB -f",
        "git cl{ean,} -f", "git --new sub clean -f", "ls | sh", "sh -c \"$LINE\"", "env -S 'rm x'",
        "timeout $T ls", "ls | xargs git", "ls > $FILE", "cd $DIR; ls > out/a", "ls ${A@P}",
        "ls $((A))", "ls &> out/a rm x", "ls 99999999999> out/a", "alias ls=rm",
    ];
    assert_lines(&git(), Ask, &lines);
    assert_lines(&unguarded(&[("deny", "command = 'git clean *'")]), Ask, &lines[..17]);
    assert_lines(&unguarded(&[]), Allow, &lines[..4]);
    assert_lines(&policy(&[("allow", "tool = 'command'")]), Ask, &lines[..4]);
}

#[test]
fn wrapper_is_stopped_only_by_a_rule_that_names_it() {
    let allow = rules(&[("allow", "command = 'ls *'")]);
    let deny = rules(&[("deny", "tool = 'command'"), ("deny", "command = 'nohup *'")]);
    let policy = layered(&[(Source::User, &allow), (Source::Project, &deny)]);
    assert_lines(&policy, Allow, &["timeout 5 ls"]);
    assert_lines(&policy, Deny, &["nohup ls", "timeout 5 pwd"]);
}

#[test]
fn evidence_commands_are_judged_too() {
    let argv = ["git", "push"].map(String::from);
    let commands = vec![CommandLine::Argv(&argv), CommandLine::Shell(Dialect::Posix, "ls || rm x")];
    let decision = git().decide(&Subject { commands, ..call("command", &[]) });
    assert_eq!((decision.permission(), decision.part()), (Deny, Some("rm x")));
}

#[test]
fn deep_or_long_lines_are_never_allowed_unread() {
    #[rustfmt::skip]
    let nestings = [
        ("$(", ")"), ("\"$(", ")\""), ("( ", " )"), ("{ ", "; }"), ("${a[", ""), ("$((", ""),
        ("${a:-", "}"), ("if ls; then ", "; fi"), ("case a in a) ", " ;; esac"), ("nohup ", ""),
        ("eval ", ""), ("ls; ", ""), ("a[", ""), ("ls <(", ""), ("$(ls ')' ", ""), ("[[ ! ", ""),
    ];
    let policy = git();
    for (open, close) in nestings {
        for depth in [3, 4, 6, 12, 24, 60, 2000, 100_000] {
            let line = format!("{}rm x{}", open.repeat(depth), close.repeat(depth));
            assert_ne!(shell(&policy, &line).permission(), Allow, "{open} × {depth}");
        }
    }
}

#[test]
fn here_document_with_an_empty_tag_is_asked_about() {
    assert_lines(
        &git(),
        Ask,
        &["ls <<'' ", "ls <<${<<-$( <<-<<-$(", "ls $(ls <<  E", "ls <\\\n<'' "],
    );
    assert_lines(&git(), Allow, &["git commit -m \"$(git show << 'E'\nFix (it)\nE\n)\""]);
}

#[test]
fn command_that_the_parser_would_misread_is_not_allowed() {
    let policy = unguarded(&[("deny", "command = 'rm'")]);
    #[rustfmt::skip]
    assert_lines(&policy, Ask, &[
        "{fd}</dev/null rm x", r"echo \$'\'; rm x; echo \$'\'", r"echo $$'\'; rm x; echo $$'\'",
        "cat <(:)#; rm x", "A=(a)#; rm x", "echo ${A:-<<E }\nrm x\nE\n", "A[1<<9 ]=1\nrm x\n9\n",
        "((:) ); cat <<E\n'\nE\nrm x #'", "cat <<E\na\\\nE\n'\nE\nrm x #'", "cat <<EF\nE\\\nF\nrm x\nEF\n",
        "cat <<'E' $(rm x)\nE\n", "cat <<E \"a\n$(rm x)\"\nE\n", "cat <<E\"\n$[ ",
        "echo \"$( # )\nrm x\n)\"", "echo \"$( # \\\nrm x\n)\"",
    ]);
    #[rustfmt::skip]
    assert_lines(&policy, Allow, &[
        r"grep 'a\$' f", "git commit -m 'fix(a)#12'", "python -c 'print(x[f(1)]<<2)'", "xargs -I{} ls {}<in",
        "[ -f \"${A}\" ] && cat <<E | tee 'a b'\n$(date) \\\nmore\nE\n", "echo \"$(grep ' #' f)\"",
    ]);
}

#[test]
fn decision_is_masked_bounded_and_survives_the_log() {
    let decision = shell(&git(), "rm --password hunter2222 https://me:s3cr3t@example.com");
    let json = serde_json::to_string(&decision).unwrap();
    assert!(!json.contains("hunter2222") && !json.contains("s3cr3t"), "{json}");
    assert_eq!(serde_json::from_str::<Decision>(&json).unwrap(), decision);

    let long = "\\u0001".repeat(3000);
    let rule = |n| format!("[[rule]]\nid='{n}{:\"<120}'\ndecision='deny'\nreason=\"{long}\"\n", "");
    let text: String = (0..20).map(rule).collect();
    let layer = Layer::parse(Source::Project, Some(&"\u{1}".repeat(4000)), &text).unwrap();
    let decision = shell(&Policy::of_layers(vec![layer], vec![]), &"\u{1}é".repeat(9000));
    assert!(serde_json::to_string(&decision).unwrap().len() < 8192);
    assert!(!decision.to_string().contains(char::is_control));
}

proptest! {
    #[test]
    fn nothing_after_a_denied_command_gets_it_allowed(
        rest in r#"(ls|E|<<|<<E|<< E|<<-'E'|\nE\n|\$\(|\$\{|[ \n;&|<>(){}\[\]'"`$\\#~*=1é]){0,14}"#,
    ) {
        prop_assert_ne!(shell(&git(), &format!("rm x\n{rest}")).permission(), Allow);
    }
}
