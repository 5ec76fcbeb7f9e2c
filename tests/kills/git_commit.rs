//! The README's `git commit`, with no flags, killed at each system call with which git changes a file.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::scene::{CHANGES, Point, points_in, some_of};

const JOURNAL: &str = env!("CARGO_BIN_EXE_journal");
const README: [&str; 9] =
    ["run", "--id", "release:1.0", "--", "git", "commit", "--allow-empty", "-m", "Release 1.0"];

/// A home folder that is also a repository, with one commit and a staged file.
struct Repository(TempDir);

impl Repository {
    fn new() -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        let settings = "[user]\nname=T\nemail=t@example.com\n[maintenance]\nauto=false\n";
        fs::write(repository.0.path().join(".gitconfig"), settings).unwrap();
        let start =
            "git init -qb main && git commit -q --allow-empty -m first && echo a > a && git add a";
        assert!(repository.run("sh", &["-c", start]).status.success());
        repository
    }

    fn run(&self, program: &str, args: &[&str]) -> Output {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("HOME", self.0.path());
        command.args(args).current_dir(self.0.path()).output().unwrap()
    }

    /// Runs `command` under `strace`, and returns the trace.
    fn trace(&self, options: &[&str], command: &[&str]) -> String {
        self.run("strace", &[&["-f", "-o", "trace"], options, command].concat());
        fs::read_to_string(self.0.path().join("trace")).unwrap()
    }

    /// Repeats the call once, and checks that there is one commit and nothing in the next one's way.
    fn repeat(&self, story: &str) {
        let output = self.run(JOURNAL, &README);
        assert!(output.status.success(), "{story}: {output:?}");
        let check = "git log --format=%s; git ls-tree --name-only HEAD; git status -s -uno; find .git -name '*.lock'";
        let found = String::from_utf8(self.run("sh", &["-c", check]).stdout).unwrap();
        assert_eq!(found, "Release 1.0\nfirst\na\n", "{story}");
    }
}

/// Kills whichever process first reaches `point`, and returns the trace. `strace` counts each
/// process's calls on their own.
fn kill(repository: &Repository, Point { call, nth }: &Point, options: &[&str]) -> String {
    let inject = format!("--inject={call}:signal=KILL:when={nth}");
    let trace = format!("--trace={call}");
    repository.trace(&[&[&*trace, &inject], options].concat(), &[&[JOURNAL], &README[..]].concat())
}

#[test]
fn journal_or_git_that_is_killed_at_any_point_makes_one_commit() {
    let traced = format!("--trace={CHANGES},?link,linkat");
    let trace = Repository::new().trace(&[&traced], &[&[JOURNAL], &README[..]].concat());
    for point in some_of(points_in(&trace), 3, "kills") {
        let repository = Repository::new();
        kill(&repository, &point, &[]);
        repository.repeat(&format!("{point:?}"));
    }
}

/// The journal itself never touches these files, so each kill reaches git while it has a lock.
#[test]
fn git_that_is_killed_with_a_lock_makes_one_commit() {
    let files =
        ["index.lock", "HEAD.lock", "logs/HEAD", "refs/heads/main.lock", "logs/refs/heads/main"];
    let calls = ["write", "close", "?rename,?renameat,renameat2", "?unlink,unlinkat"];
    let mut kills = 0;
    for (file, call) in files.into_iter().flat_map(|file| calls.map(|call| (file, call))) {
        let repository = Repository::new();
        let path = repository.0.path().canonicalize().unwrap().join(".git").join(file);
        let (point, path) = (Point { call: call.to_owned(), nth: 1 }, path.to_str().unwrap());
        let trace = kill(&repository, &point, &["-P", path, "-P", &format!(".git/{file}")]);
        kills += usize::from(trace.contains("killed by SIGKILL"));
        repository.repeat(&format!("{call} of {file}"));
    }
    assert!(kills >= 10, "only {kills} kills");
}
