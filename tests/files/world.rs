//! A root and a journal side by side in a temporary folder.

use std::fs;
#[cfg(unix)]
use std::os::unix::{fs::lchown, process::CommandExt};
use std::path::PathBuf;
use std::process::{Command, Output};

use action_journal::{
    FileChanges, FileEffect, Files, Inspector, Journal, MismatchKind, Operation, Outcome,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::store::journal_at;
use crate::system;
use crate::tree::{Tree, plant, survey, tree};

#[cfg(unix)]
pub(crate) const NOBODY: u32 = 65534;

#[cfg(unix)]
pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) struct World {
    pub(crate) journal: Journal,
    pub(crate) root: PathBuf,
    /// The folder above the root, free of links.
    pub(crate) top: PathBuf,
    _dir: TempDir,
}

impl World {
    pub(crate) fn with(entries: &[&str]) -> Self {
        Self::of(&tree(entries))
    }

    pub(crate) fn of(tree: &Tree) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let top = system::real_path(dir.path());
        let root = top.join("ws");
        plant(&root, tree);
        Self {
            journal: Journal::open(journal_at(&top.join("journal"))).unwrap(),
            root,
            top,
            _dir: dir,
        }
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// Saves a file as a person would, without the journal.
    pub(crate) fn save(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).unwrap();
    }

    pub(crate) fn mode(&self, path: &str) -> u32 {
        system::mode(&self.path(path))
    }

    pub(crate) fn set_mode(&self, path: &str, mode: u32) {
        system::set_mode(&self.path(path), mode);
    }

    #[track_caller]
    pub(crate) fn assert_holds(&self, entries: &[&str]) {
        assert_eq!(survey(&self.root), tree(entries));
    }

    pub(crate) fn operation(&self, id: &str, effect: FileEffect) -> Operation<Files> {
        Operation::files(id, &self.root, effect).unwrap()
    }

    pub(crate) fn run(&self, id: &str, effect: FileEffect) -> Outcome<FileChanges> {
        self.journal.run_files(self.operation(id, effect)).unwrap()
    }

    #[track_caller]
    pub(crate) fn apply(&self, id: &str, effect: FileEffect) -> FileChanges {
        done(self.run(id, effect))
    }

    pub(crate) fn undo(&self, id: &str) -> Outcome<FileChanges> {
        self.journal.undo(Operation::undo(id).unwrap()).unwrap()
    }

    pub(crate) fn inspector(&self) -> Inspector {
        Inspector::of(&self.journal).unwrap()
    }

    /// What `verify` finds, with paths relative to the root.
    pub(crate) fn mismatches(&self) -> Vec<(String, MismatchKind)> {
        let found = self.inspector().verify().unwrap();
        let relative =
            |path: &std::path::Path| system::shown(path.strip_prefix(&self.root).unwrap_or(path));
        found.mismatches().iter().map(|one| (relative(one.path()), one.kind())).collect()
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_journal"));
        command
            .env("ACTION_JOURNAL", journal_at(&self.top.join("journal")))
            .env("XDG_CONFIG_HOME", &self.top);
        command.current_dir(&self.root).args(args);
        command
    }

    /// Lets `nobody` own all that is here, and run `journal ARGS`. It returns standard output and
    /// standard error together. Anyone but root runs it as they are.
    #[cfg(unix)]
    pub(crate) fn give_away(&self) -> impl Fn(&[&str]) -> (i32, String) {
        let program = self.top.join("journal-program");
        fs::hard_link(env!("CARGO_BIN_EXE_journal"), &program)
            .or_else(|_| fs::copy(env!("CARGO_BIN_EXE_journal"), &program).map(drop))
            .unwrap();
        if is_root() {
            for path in survey(&self.root).into_keys().map(|path| self.path(&path)) {
                lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
            for path in [&self.top, &self.root] {
                lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        move |args| {
            let mut command = Command::new(&program);
            command.env("ACTION_JOURNAL", self.top.join("their-journal"));
            command.env("XDG_CONFIG_HOME", &self.top).current_dir(&self.root).args(args);
            if is_root() {
                command.uid(NOBODY).gid(NOBODY);
            }
            let Output { status, stdout, stderr } = command.output().unwrap();
            (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
        }
    }

    /// A read-only file stops an administrator too, so the files keep their owner.
    #[cfg(windows)]
    pub(crate) fn give_away(&self) -> impl Fn(&[&str]) -> (i32, String) {
        move |args| {
            let Output { status, stdout, stderr } = self.command(args).output().unwrap();
            (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
        }
    }

    /// The exit code and standard output of `journal ARGS`.
    pub(crate) fn cli(&self, args: &[&str]) -> (i32, String) {
        let Output { status, stdout, .. } = self.command(args).output().unwrap();
        (status.code().unwrap(), String::from_utf8(stdout).unwrap())
    }

    pub(crate) fn call(&self, id: &str, tool: &str, args: Value) -> (i32, Value) {
        let (code, printed) = self.cli(&["--json", "call", "--id", id, tool, &args.to_string()]);
        (code, serde_json::from_str(&printed).unwrap())
    }
}

#[track_caller]
pub(crate) fn done<T>(outcome: Outcome<T>) -> T {
    match outcome {
        Outcome::Done(done) => done.into_value().unwrap(),
        other => panic!("{}", other.message()),
    }
}

#[track_caller]
pub(crate) fn assert_refused<T>(outcome: Outcome<T>, name: &str, saying: &str) {
    let message = outcome.message();
    assert!(outcome.name() == name && message.contains(saying), "{}: {message}", outcome.name());
}

pub(crate) fn blake3(content: &str) -> String {
    blake3::hash(content.as_bytes()).to_string()
}
