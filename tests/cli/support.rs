use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_journal");

/// Kills the nearest `journal` above the shell that runs this.
pub(crate) const KILL_JOURNAL: &str = per_system("kill -9 $PPID", "kill -9 journal.exe");

/// The [`Ran::code`] of a process that was killed.
pub(crate) const KILLED: i32 = per_system(-1, 1);

pub(crate) const fn per_system<T: Copy>(unix: T, windows: T) -> T {
    if cfg!(windows) { windows } else { unix }
}

/// A home folder with a working folder in it, and nothing of the real user's.
pub(crate) struct Shell {
    _dir: tempfile::TempDir,
    pub(crate) home: PathBuf,
    pub(crate) cwd: PathBuf,
}

impl Shell {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = as_recorded(&dir.path().canonicalize().unwrap());
        let cwd = as_recorded(&home.join("ws"));
        fs::create_dir(&cwd).unwrap();
        Self { _dir: dir, cwd, home }
    }

    pub(crate) fn journal_path(&self) -> PathBuf {
        crate::store::journal_at(&as_recorded(&self.home.join(".local/state/action-journal")))
    }

    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let inherited = std::env::var_os("PATH").unwrap();
        let first = [binary().with_file_name("")].into_iter().chain(tools());
        let path = std::env::join_paths(first.chain(std::env::split_paths(&inherited))).unwrap();
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", &self.home)
            .env("USER", "ops")
            .env("TZ", "UTC");
        if cfg!(windows) {
            for name in ["ComSpec", "PATHEXT", "ProgramFiles", "SystemRoot"] {
                command.env(name, std::env::var_os(name).unwrap());
            }
            command.envs(["TEMP", "TMP", "TMPDIR"].map(|name| (name, std::env::temp_dir())));
            // Every file is then where it is on Unix, and hints are written for `sh`.
            command.env("USERPROFILE", &self.home).env("MSYSTEM", "MINGW64");
        }
        if !self.journal_path().is_absolute() {
            command.env("ACTION_JOURNAL", self.journal_path());
        }
        command.current_dir(&self.cwd).stdin(Stdio::null());
        command
    }

    /// `line` is split as a shell would, but no shell runs.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(binary().to_str().unwrap());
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

    /// A line for `--done-if` and its like that runs `script` in `sh`. Windows gives a line to `cmd`.
    pub(crate) fn line(&self, script: &str) -> String {
        if cfg!(unix) {
            return script.to_owned();
        }
        let file = self.home.join(format!("line-{:.8}", blake3::hash(script.as_bytes()).to_hex()));
        fs::write(&file, script).unwrap();
        let last = (1..10).rfind(|n| script.contains(&format!("${n}"))).unwrap_or(0);
        let words = (1..=last).map(|n| format!(" \"!JOURNAL_ARG_{n}!\""));
        format!("sh \"{}\"{}", as_recorded(&file).display(), String::from_iter(words))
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

    /// Whether the process whose ID is in the file `pid` still runs.
    pub(crate) fn is_running(&self) -> bool {
        let pid = self.read("pid");
        if cfg!(windows) {
            return self.program("kill").args(["-0", pid.trim()]).status().unwrap().success();
        }
        let state = self.program("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap();
        !matches!(state.stdout.trim_ascii().first(), None | Some(b'Z'))
    }
}

/// Under Wine, [`BINARY`] has no drive, so it would depend on the working folder.
pub(crate) fn binary() -> PathBuf {
    std::path::absolute(BINARY).unwrap()
}

/// The folder that has `sh` and its utilities, if the system does not.
pub(crate) fn tools() -> Option<PathBuf> {
    let folder = || std::env::var_os("TEST_TOOLS").expect("run scripts/test-windows");
    cfg!(windows).then(|| std::path::absolute(folder()).unwrap())
}

/// An absolute path as the journal spells it.
pub(crate) fn as_recorded(path: &Path) -> PathBuf {
    let with_slashes = || path.to_str().unwrap().trim_start_matches(r"\\?\").replace('\\', "/");
    if cfg!(windows) { with_slashes().into() } else { path.to_owned() }
}

/// Whether symbolic links can be made. Wine has none, and Windows allows them only to some users.
pub(crate) fn has_links() -> bool {
    cfg!(unix) || Shell::new().sh("touch a; ln -s a b; test -L b").code == 0
}

/// Every path below `folder`, in order. It follows no link.
pub(crate) fn paths_below(folder: &Path) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        all.push(entry.path());
        if entry.file_type().unwrap().is_dir() {
            all.extend(paths_below(&entry.path()));
        }
    }
    all.sort();
    all
}

/// A line for every path below `folder`, with its type, its mode, and its target or content.
pub(crate) fn listing(folder: &Path) -> String {
    let line = |path: PathBuf| {
        let status = path.symlink_metadata().unwrap();
        let (kind, content) = match status.file_type() {
            it if it.is_symlink() => ('l', path.read_link().unwrap().display().to_string()),
            it if it.is_file() => ('f', blake3::hash(&fs::read(&path).unwrap()).to_string()),
            it => (if it.is_dir() { 'd' } else { '?' }, String::new()),
        };
        #[cfg(unix)]
        let mode = std::os::unix::fs::MetadataExt::mode(&status) & 0o7777;
        #[cfg(windows)]
        let mode = if status.permissions().readonly() { 0o444 } else { 0o644 };
        let name = as_recorded(path.strip_prefix(folder).unwrap());
        format!("{kind} {mode:o} ./{} {content}\n", name.display())
    };
    paths_below(folder).into_iter().map(line).collect()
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
