//! The README's `git commit`, killed at each system call with which the journal or git changes a file.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::scene::{JOURNAL, Point, some_of};
use crate::tracer::{CHANGES, points_in};

#[rustfmt::skip]
const README: [&str; 10] = [
    JOURNAL, "run", "--id", "release:1.0", "--", "git", "commit", "--allow-empty", "-m", "Release 1.0",
];

/// A home folder that is also a repository, with one commit and a staged file.
struct Repository(TempDir);

impl Repository {
    fn new() -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        repository.sh("printf '[user]\nname=T\nemail=t@example.com\n' > .gitconfig
            git init -q; git commit -q --allow-empty -m first; echo a > a; git add a");
        repository
    }

    fn run(&self, argv: &[&str]) -> Output {
        let (mut command, home) = (Command::new(argv[0]), self.0.path());
        let path = format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap());
        command.env_clear().env("PATH", path).env("HOME", home);
        command.args(&argv[1..]).current_dir(home).output().unwrap()
    }

    fn sh(&self, script: &str) -> String {
        let output = self.run(&["sh", "-ec", script]);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn trace(&self) -> String {
        fs::read_to_string(self.0.path().join("trace")).unwrap()
    }

    /// Repeats the call once, and checks that there is one commit and nothing in the next one's way.
    fn repeat(&self, point: &Point) {
        assert!(self.trace().contains("killed by SIGKILL"), "{point:?}");
        // A git that has outlived its journal needs a moment to end.
        let output = self.run(&[&README[..4], &["--wait", "1m"], &README[4..]].concat());
        assert!(output.status.success(), "{point:?}: {output:?}");
        let found = self.sh(
            "git log --format=%s; git ls-tree --name-only HEAD; git status -s -uno; find .git -name '*.lock'",
        );
        assert_eq!(found, "Release 1.0\nfirst\na\n", "{point:?}");
    }
}

/// Where `argv` itself, and none of its children, changes a file.
fn points(argv: &[&str]) -> Vec<Point> {
    let (repository, calls) = (Repository::new(), format!("--trace={CHANGES},?link,linkat"));
    // With timestamps, each line has a field before the call, as it has with `-f`.
    repository.run(&[&["strace", "-t", "-o", "trace", &calls], argv].concat());
    points_in(&repository.trace())
}

fn killing(Point { call, nth }: &Point) -> String {
    format!("--inject={call}:signal=KILL:when={nth}")
}

#[test]
fn journal_that_is_killed_at_any_point_makes_one_commit() {
    for point in some_of(points(&README), 4, "kills") {
        let repository = Repository::new();
        repository.run(&[&["strace", "-o", "trace", &killing(&point)], &README[..]].concat());
        repository.repeat(&point);
    }
}

/// Only the git that commits is to be killed, so a script stands in for git, and the table is told
/// that it is the real one.
#[test]
fn git_that_is_killed_at_any_point_makes_one_commit() {
    let mut locks_left = 0;
    for (n, point) in some_of(points(&README[5..]), 1, "kills").iter().enumerate() {
        let repository = Repository::new();
        // Every other time the journal dies too, so that recovery has to settle it.
        let also = if n % 2 == 0 { r"\$PPID" } else { "" };
        repository.sh(&format!(
            r#"real=$(command -v git); mkdir -p bin .config/action-journal
            echo 'commands."git commit".evidence = "git-commit"' > .config/action-journal/journal.toml
            cat > bin/git <<END
#!/bin/sh
[ \$1 = commit ] || exec $real "\$@"
strace -o trace {} $real "\$@"; find .git -name '*.lock' > locks; kill -9 {also} \$\$
END
            chmod +x bin/git"#,
            killing(point)
        ));
        repository.run(&README);
        locks_left += repository.sh("rm -r bin .config; cat locks").matches("index.lock").count();
        repository.repeat(point);
    }
    assert!(locks_left > 0);
}
