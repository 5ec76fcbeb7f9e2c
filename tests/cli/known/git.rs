use super::lacks;
use crate::support::Shell;

const COMMIT: &str = "run --id c --wait 1m -- git commit --allow-empty -m 'Release 1.0'";

/// This hook runs while git holds its locks, and again once the ref has changed.
const TRANSACTION: &str = ".git/hooks/reference-transaction";

fn log(shell: &Shell) -> String {
    shell.out("git log --format=%s").replace('\n', ",")
}

#[test]
fn commit_that_git_refuses_is_failed_and_its_repeat_runs() {
    if lacks("git") {
        return;
    }
    let shell = Shell::with_repository();
    shell.out("mkdir ../plain");
    shell.journal("run --id x --root ../plain -- git commit -m x").exits(1).says("no repository");
    let line = "run --id a --root .. -- git -C ws commit -m second";
    shell.journal(line).exits(1).says("made no commit");
    shell.out("echo a > a; git add a");
    shell.script(".git/hooks/pre-commit", "./lint");
    shell.journal(line).exits(1);
    shell.script("lint", "");
    (0..2).for_each(|_| _ = shell.journal(line).exits(0));
    assert_eq!(log(&shell), "second,first");
    shell.journal("run --id b -- git commit --no-such-flag").exits(6);
    shell.journal("run --id c -- sh -c 'cd ../ws && git commit -m third'").exits(1);
    shell.journal("run --id d -- sh -c 'touch b; git commit -m third'").exits(6);
}

#[test]
fn killed_commit_is_settled_from_the_repository() {
    if lacks("git") {
        return;
    }
    for (hook, moment, state) in
        [(TRANSACTION, "[ $1 = prepared ]", "failed"), (TRANSACTION, "[ $1 = committed ]", "done")]
    {
        let shell = Shell::with_repository();
        shell.kill_in_hook(hook, moment, COMMIT);
        assert_eq!(shell.sh("cd /; journal recover --json").exits(0).json()["state"], state);
        shell.journal(COMMIT).exits(0);
        assert_eq!(log(&shell), "Release 1.0,first");
    }
}

#[test]
fn commit_that_outlasts_its_timeout_is_settled_at_once() {
    if lacks("git") {
        return;
    }
    let shell = Shell::with_repository();
    shell.script(".git/hooks/pre-commit", "sleep 60");
    shell.journal("run --id t --timeout 200ms -- git commit --allow-empty -m t").exits(1);
    assert_eq!(log(&shell), "first");
}

#[test]
fn commit_by_someone_else_is_not_taken_for_the_killed_one() {
    if lacks("git") {
        return;
    }
    let amend = "run --id c --wait 1m -- git commit --amend --allow-empty -m 'Release 1.0'";
    for (line, hook, theirs, code, expected) in [
        (COMMIT, "pre-commit", "other", 0, "Release 1.0,other,first"),
        (COMMIT, "pre-commit", "Release 1.0", 6, "Release 1.0,first"),
        (amend, "pre-commit", "other", 6, "other,first"),
        (amend, "post-commit", "other", 0, "other,Release 1.0"),
    ] {
        let shell = Shell::with_repository();
        shell.kill_in_hook(&format!(".git/hooks/{hook}"), "true", line);
        shell.out(&format!("git commit --allow-empty -m '{theirs}'"));
        shell.journal(line).exits(code);
        assert_eq!(log(&shell), expected);
    }
}

#[test]
fn hook_that_commits_or_sends_something_leaves_the_commit_in_doubt() {
    if lacks("git") {
        return;
    }
    for hook in ["git commit --no-verify --allow-empty -m hook", "git push origin main:copy"] {
        let shell = Shell::with_repository();
        shell.script(".git/hooks/pre-commit", &format!("echo x >> runs; {hook}; exit 1"));
        (0..2).for_each(|_| _ = shell.journal(COMMIT).exits(6));
        assert_eq!(shell.read("runs"), "x\n");
    }
}

#[test]
fn lock_is_removed_only_if_the_killed_git_left_it_and_no_git_is_at_work() {
    if lacks("git") {
        return;
    }
    let (shell, line) = (Shell::with_repository(), "run --id c -- git commit -am second");
    let lock = shell.cwd.join(".git/index.lock");
    shell.out("echo a > a; git add a; touch .git/index.lock");
    shell.journal(line).exits(1);
    std::fs::remove_file(&lock).unwrap();

    shell.kill_in_hook(".git/hooks/pre-commit", "true", line);
    shell.journal("recover --dry-run").exits(0);
    assert!(lock.exists());
    shell.journal(line).exits(0).says("index.lock");
    assert_eq!(log(&shell), "second,first");

    let line = "run --id d -- git commit -am third";
    shell.write("a", "b");
    shell.kill_in_hook(".git/hooks/pre-commit", "true", line);
    let mut git = shell.program("git");
    let mut other =
        git.args(["cat-file", "--batch"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    shell.journal(line).exits(1);
    assert!(lock.exists());
    drop(other.stdin.take());
    other.wait().unwrap();
}

#[test]
fn killed_tag_is_settled_from_the_repository() {
    if lacks("git") {
        return;
    }
    for (moment, state) in [("[ $1 = prepared ]", "failed"), ("[ $1 = committed ]", "done")] {
        let shell = Shell::with_repository();
        shell.out("git commit -q --allow-empty -m second");
        for (n, (form, tagged)) in
            [("-a v1 -m one HEAD~", "first"), ("-f v1", "second"), ("-d v1", "")].iter().enumerate()
        {
            let line = format!("run --id {n} -- git tag {form}");
            // A deletion has a transaction of its own on the packed refs first.
            shell.kill_in_hook(TRANSACTION, moment, &line);
            let found = shell.journal("recover --json").exits(0).json();
            assert!(found["state"] == state || tagged.is_empty(), "{form}: {found}");
            shell.journal(&line).exits(0);
            assert_eq!(shell.out("git log -1 --format=%s --tags --no-walk"), *tagged, "{form}");
        }
    }
}

#[test]
fn tag_that_existed_or_that_someone_else_made_is_not_taken_for_ours() {
    if lacks("git") {
        return;
    }
    let shell = Shell::with_repository();
    shell.out("git tag v1; git commit -q --allow-empty -m second");
    shell.journal("run --id a -- git tag v1 HEAD~").exits(1).says("existed already");
    shell.journal("run --id b -- git tag v2 nowhere").exits(1);
    shell.journal("run --id b -- git tag 'v 2'").exits(1);
    shell.journal("run --id c -- git tag -d v7").exits(1);
    shell.journal("run --id d -- git tag -d v1 v7").exits(6).says("only some");
    shell.kill_in_hook(TRANSACTION, "true", "run --id e -- git tag v3");
    shell.out("rm .git/refs/tags/v3.lock; git tag v3 HEAD~");
    shell.journal("run --id e -- git tag v3").exits(6).says("something else");
}

#[test]
fn checks_of_the_caller_come_before_the_table() {
    if lacks("git") {
        return;
    }
    let shell = Shell::with_repository();
    let commit = |flags: &str| shell.journal(&format!("run {flags} -- git commit -m x"));
    (0..2).for_each(|_| _ = commit("--id a --retry-if false --settle 0").exits(6));
    commit("--id b --done-if false").exits(1);
    commit("--id c --done-if true").exits(6);
    commit("--id c").exits(0).says("replay");
}

#[test]
fn hook_that_resets_to_a_commit_with_the_same_message_has_made_no_commit() {
    if lacks("git") {
        return;
    }
    let shell = Shell::with_repository();
    shell.script(".git/hooks/pre-commit", "git reset -q --hard HEAD; exit 1");
    shell.journal("run --id a -- git commit --allow-empty -m first").exits(1);
}
