use super::lacks;
use super::server::{closed_address, serve};
use crate::support::Shell;

const BEFORE: &str = "../remote.git/hooks/pre-receive";
const AFTER: &str = "../remote.git/hooks/post-receive";

/// Has a commit to push. The remote notes each update that it accepts.
fn ahead() -> Shell {
    let shell = Shell::with_repository();
    shell.out("git commit -q --allow-empty -m second");
    shell.script("../remote.git/hooks/post-update", "echo \"$@\" >> ../ws/updates");
    shell
}

/// A commit on the remote's `main` that the repository does not have.
fn move_remote_on(shell: &Shell) {
    shell.out("cd ../remote.git; git update-ref refs/heads/main $(git commit-tree -p main -m theirs main:)");
}

fn remote_log(shell: &Shell) -> String {
    shell.out("git -C ../remote.git log --format=%s main").replace('\n', ",")
}

#[test]
fn push_that_sent_nothing_is_failed_and_its_repeat_runs() {
    if lacks("git") {
        return;
    }
    let shell = ahead();
    let line = "run --id a -- git push origin main topic";
    shell.journal(line).exits(1).says("names nothing");
    shell.out("git checkout -qb topic");
    let denied = serve(|_, _| Some(("401 No\r\nWWW-Authenticate: Basic", Vec::new())));
    let (closed, absent) = (format!("http://{}/a.git main", closed_address()), "origin -d absent");
    for form in
        ["orign main", "", absent, &closed, &format!("{} main", denied.replace("//", "//a:b@"))]
    {
        shell.journal(&format!("run --id b -- git push {form}")).exits(1);
    }
    assert_eq!(shell.read("updates"), "");
    shell.journal(line).exits(0);
    assert_eq!(shell.read("updates"), "refs/heads/main refs/heads/topic\n");

    move_remote_on(&shell);
    shell.journal("run --id c -- git push -q origin main").exits(1).says("[rejected]");
    shell.script(BEFORE, "exit 1");
    shell.journal("run --id c -- git push -f origin main").exits(1).says("[remote rejected]");
}

#[test]
fn push_that_fails_in_part_stays_unknown() {
    if lacks("git") {
        return;
    }
    let shell = ahead();
    shell.out("git branch topic");
    shell.script("../remote.git/hooks/update", "[ $1 != refs/heads/topic ]");
    let line = "run --id a --settle 0 -- git push origin main topic";
    (0..2).for_each(|_| _ = shell.journal(line).exits(6).says("has not"));
    assert_eq!(shell.read("updates"), "refs/heads/main\n");
    shell.out("rm ../remote.git/hooks/update; git push origin topic");
    shell.journal(line).exits(0).says("replay");

    shell.out(
        "git commit -q --allow-empty -m third
        git remote set-url --push origin ../remote.git; git remote set-url --add --push origin ../absent.git",
    );
    (0..2).for_each(|_| _ = shell.journal("run --id b --settle 0 -- git push").exits(6));
    assert_eq!(remote_log(&shell), "third,second,first");
}

#[test]
fn killed_push_is_settled_from_the_remote() {
    if lacks("git") {
        return;
    }
    let forms = [
        ("git tag old HEAD~; git push -q origin old; git tag new", "--tags", "new"),
        ("git push -q; git reset -q --hard HEAD~", "--force origin HEAD:main", "main"),
        ("git push -q origin main:topic", "origin --delete topic", "topic"),
    ];
    for (hook, state) in [(BEFORE, "failed"), (AFTER, "done")] {
        let shell = ahead();
        for (n, (setup, form, name)) in forms.iter().enumerate() {
            shell.out(&format!("{setup}\nrm -f updates"));
            let line = format!("run --id {n} --settle 0 -- git push {form}");
            shell.kill_in_hook(hook, "true", &line);
            assert_eq!(shell.journal("recover --json").exits(0).json()["state"], state, "{form}");
            shell.journal(&line).exits(0);
            let value = |git: &str| shell.sh(&format!("{git} rev-parse -q --verify {name}")).text();
            assert_eq!(value("git -C ../remote.git"), value("git"), "{form}");
        }
    }
}

#[test]
fn push_that_a_stale_tracking_ref_calls_needless_is_done() {
    if lacks("git") {
        return;
    }
    let shell = Shell::with_repository();
    // To the journal, this transport is a remote on the network.
    shell.out(
        "git config protocol.ext.allow always; git remote set-url origin 'ext::git %s ../remote.git'
        git push -q origin main:topic; git -C ../remote.git branch -qD topic",
    );
    shell.kill_in_hook(AFTER, "true", "run --id a --settle 0 -- git push origin main:topic");
    assert_eq!(shell.journal("recover --json").exits(0).json()["state"], "done");
}

#[test]
fn remote_that_lacks_the_push_is_believed_only_after_the_settle_time() {
    if lacks("git") {
        return;
    }
    let shell = ahead();
    shell.kill_in_hook(BEFORE, "true", "run --id a -- git push");
    shell.journal("run --id a -- git push").exits(6).says("settle time of 60s").says("--wait 1m");
    assert_eq!(shell.read("updates"), "");
    shell.journal("run --id a --settle 100ms --wait 1m -- git push").exits(0);
    assert_eq!(shell.read("updates"), "refs/heads/main\n");
}

#[test]
fn remote_that_has_moved_on_is_searched_for_the_push() {
    if lacks("git") {
        return;
    }
    for (hook, flag, state) in
        [(AFTER, "", "done"), (BEFORE, "", "failed"), (BEFORE, "-f", "unknown")]
    {
        let shell = ahead();
        shell.kill_in_hook(hook, "true", &format!("run --id a --settle 0 -- git push {flag}"));
        move_remote_on(&shell);
        let files = shell.out("find .git -type f | sort | xargs cksum");
        assert_eq!(shell.journal("recover --json").json()["state"], state);
        assert_eq!(shell.out("find .git -type f | sort | xargs cksum"), files);
    }
}

#[test]
fn push_is_looked_for_at_its_push_url_and_nothing_prompts() {
    if lacks("git") {
        return;
    }
    let shell = ahead();
    let asks = serve(|_, _| Some(("401 No\r\nWWW-Authenticate: Basic", Vec::new())));
    shell.out(&format!(
        "git remote set-url origin {asks}; git remote set-url --push origin ../remote.git"
    ));
    shell.kill_in_hook(AFTER, "true", "run --id a -- git push");
    shell.journal("run --id a -- git push").exits(0).says("replay");

    shell.script("ask", "echo x >> $HOME/prompts; kill -9 0");
    shell.out(&format!("git remote add other {asks}; git config core.askPass $PWD/ask"));
    (0..2).for_each(|_| _ = shell.journal("run --id b --settle 0 -- git push other main").exits(6));
    assert_eq!(shell.read("../prompts"), "x\n");
}

#[test]
fn password_in_a_remote_is_not_stored() {
    if lacks("git") {
        return;
    }
    let (shell, url) = (ahead(), format!("http://HUSH-user:HUSH-word@{}/a.git", closed_address()));
    shell.out(&format!("git remote set-url origin {url}"));
    shell.journal("run --id a -- git push").exits(1);
    let stored = shell.journal("export --unmasked").exits(0).text();
    assert!(stored.contains("/a.git\"") && !stored.contains("HUSH"), "{stored}");
}
