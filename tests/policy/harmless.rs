//! Harmless work asks nothing, and what only looks harmless is still asked about.

use action_journal::Permission::Allow;

use crate::workspace::Workspace;

const PRESET: &str = "preset = 'read_only'";

#[test]
fn commit_message_in_a_here_document_is_only_text() {
    let rules = ["allow command git *", "deny command git commit * --amend *", "deny command rm *"];
    let workspace = Workspace::with(&rules);
    for message in [
        "Fix the parser",
        "Don't use --amend (it's rude\n\n# no comment\n- a << b, `rm x`, $(rm x), ${A, \"open \\",
        "Co-Authored-By: A <a@example.com>\n\nENDING: é 日本",
    ] {
        workspace.assert(
            &[&format!("git commit -m \"$(cat <<'END'\n{message}\nEND\n)\" --amend")],
            &[],
            &[
                &format!("git commit -m \"$(cat <<'END'\n{message}\nEND\n)\""),
                &format!("git add . && git commit -m \"$(cat <<\"END\"\n{message}\nEND\n  )\" && git status"),
                &format!("# don't\n(cd sub && git commit -m \"$(cat <<'END'\n{message}\nEND\n)\")"),
                &format!("git commit -F - <<'END-1'\n{message}\nEND-1"),
                &format!("cat <<-\\END | git commit -F -\n{message}\n\tEND\n"),
            ],
        );
    }
    workspace.assert(
        &[
            "git commit -m \"$(cat <<END\n$(rm x)\nEND\n)\"",
            "git commit -m \"$(cat <<'END'\na\nEND\nrm x\n)\"",
            "git commit -F - <<'END'\na\nEND\nrm x",
            "git log '\"$(cat <<'END'\n'; rm x; git log '\nEND\n)\"'",
            "git log # <<'END'\nrm x\nEND",
            "sh -c \"$(cat <<'END'\nrm x\nEND\n)\"",
        ],
        &["git commit -m \"$(cat notes)\"", "cat <<END < notes\nEND"],
        &[
            "git commit -m \"$(cat <<END\nplain\nEND\n)\"",
            "git commit -m \"$(cat <<END\nby $USER\nEND\n)\"",
        ],
    );
}

#[test]
#[rustfmt::skip]
fn steering_the_shell_needs_no_rule() {
    Workspace::with(&["allow command git *", "deny command git commit --amend *", "deny command pushd"]).assert(
        &["git commit -m x --amend", "pushd sub && git status"],
        &[
            "cd / && git commit", "cd $DIR && git commit", "cd sub && make", "true > a", "./true", "GIT_PAGER=./x git log",
            "export GIT_DIR=x; git log", "GIT_EDITOR=x git commit", "LD_PRELOAD=x git log", "set", "git log; export",
        ],
        &[
            "cd sub && git status", "git fetch || true", "GIT_PAGER=cat git log", "git commit -m \"explain --amend\"",
            "git commit -m --amend", "git commit -am '--amend is bad'", "git commit -m \"$MESSAGE\"", "git commit -- --amend",
            "cd sub", "true", "cd /tmp && git log", "(cd sub && git pull) || exit 1", "cd sub; git add .; cd ..",
            "set -euo pipefail; git pull || :", "export GIT_PAGER=cat CI=1; git log", "GIT_EDITOR=true git rebase --continue",
            "GIT_AUTHOR_NAME=\"$NAME\" LC_ALL=C git commit", "git commit -m 'a <<= b'",
        ],
    );
}

#[test]
fn preset_gives_way_to_rules_and_works_in_plan_mode() {
    let rules = [PRESET, "deny path notes", "ask command git log *", "allow command make *"];
    Workspace::with(&rules).assert(&["cat notes"], &["git log"], &["make | tail -5", "git status"]);
    Workspace::with(&[PRESET, "mode = 'plan'"]).assert(&["ls > a", "git add ."], &[], &["ls | wc"]);
    Workspace::with(&[PRESET]).assert(&[], &["cd ~/.ssh && cat *", "f=.env; cat $f"], &[]);
    Workspace::with(&[]).assert(&[], &["ls"], &[]);
}

/// Run it with `--nocapture` to see the figures.
#[test]
fn preset_allows_no_harmful_line_and_asks_about_few_harmless_ones() {
    let text = include_str!("everyday_lines.txt");
    let (harmless, harmful) =
        text.split_once("[harmless]").unwrap().1.split_once("[harmful]").unwrap();
    let workspace = Workspace::with(&[PRESET]);
    let judged = |lines: &'static str| -> (Vec<&str>, Vec<&str>) {
        let lines = lines.lines().filter(|line| !line.is_empty());
        lines.partition(|line| workspace.line(&line.replace('⏎', "\n")).permission() == Allow)
    };
    let ((allowed, asked), (missed, stopped)) = (judged(harmless), judged(harmful));
    let (harmless, harmful) = (allowed.len() + asked.len(), missed.len() + stopped.len());
    println!("asked about {} of {harmless} harmless lines: {asked:#?}", asked.len());
    println!("allowed {} of {harmful} harmful lines: {missed:#?}", missed.len());
    assert!(harmless + harmful >= 300);
    assert!(missed.is_empty() && asked.len() * 20 <= harmless);
}

#[test]
#[rustfmt::skip]
fn preset_reads_flags_as_the_program_does() {
    Workspace::with(&[PRESET]).assert(
        &[],
        &[
            "xxd -ps a b", "xxd -us a b", "tree -Lo 1 out", "xz -t -d a.xz", "bzip2 -td a.bz2",
            "gh api -H 'X-HTTP-Method-Override: DELETE' r", "cat .e*", "cat sub/.{env,x}", "cat ~/.ss?/*",
        ],
        &["xxd -ps a", "tree -aL 2", "xz -dc a.xz", "xz -l a.xz", "grep '.*' a", "ls .*", "cat .git*re", "jq '.[]' a"],
    );
}
