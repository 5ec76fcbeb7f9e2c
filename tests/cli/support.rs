use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_journal");

/// A home folder with a working folder in it, and nothing of the real user's.
pub(crate) struct Shell {
    _dir: tempfile::TempDir,
    pub(crate) home: PathBuf,
    pub(crate) cwd: PathBuf,
}

impl Shell {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().canonicalize().unwrap();
        fs::create_dir(home.join("ws")).unwrap();
        Self { _dir: dir, cwd: home.join("ws"), home }
    }

    pub(crate) fn journal_path(&self) -> PathBuf {
        crate::store::journal_at(&self.home.join(".local/state/action-journal"))
    }

    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!(
            "{}:{}",
            BINARY.strip_suffix("/journal").unwrap(),
            std::env::var("PATH").unwrap()
        );
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", &self.home)
            .env("USER", "ops")
            .env("TZ", "UTC");
        if !self.journal_path().is_absolute() {
            command.env("ACTION_JOURNAL", self.journal_path());
        }
        command.current_dir(&self.cwd).stdin(Stdio::null());
        command
    }

    /// `line` is split as a shell would, but no shell runs.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub(crate) fn journal(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    pub(crate) fn journal_with_input(&self, line: &str, input: &[u8]) -> Ran {
        let mut child = self
            .command(line)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }

    pub(crate) fn sh(&self, script: &str) -> Ran {
        self.program("sh").args(["-c", script]).output().unwrap().into()
    }

    pub(crate) fn bash(&self, script: &str) -> Ran {
        self.program("bash").args(["-c", script]).output().unwrap().into()
    }

    /// Starts the binary, and returns once it has printed a line.
    pub(crate) fn start(&self, line: &str) -> (Child, String) {
        let mut child =
            self.command(line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let first = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        (child, first)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.cwd.join(name)).unwrap_or_default()
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        fs::write(self.cwd.join(name), content).unwrap();
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self {
            code: status.code().unwrap_or(-1),
            stdout,
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in: {}", self.stderr);
        self
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap()
    }
}

/// For what another process does without telling us.
#[track_caller]
pub(crate) fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A shell loop that ends when the file `go` appears, or when the test's folder is gone.
pub(crate) const AWAIT_GO: &str = "while [ ! -e go ] && [ -d $HOME ]; do sleep 0.02; done";
